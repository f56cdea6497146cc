"""A table of calls as the lines of a VCF and of a TSV. Arrow joins the text, outside the interpreter."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from smalti.annotation.gene_files import ESCAPED_COMMA
from smalti.calling.genotyping.filters import FILTER_DESCRIPTIONS
from smalti.calling.genotyping.genotyper import CLASSES
from smalti.calling.genotyping.reasons import REASON_NAMES
from smalti.calling.output.calls import CALLS_SCHEMA, USER_TEXT_COLUMNS
from smalti.calling.tiles import Tile
from smalti.genome.reference import Reference
from smalti.io.tables import escape_formulas
from smalti.io.vcf_header import (
    FieldDefinition,
    encode_lines,
    format_field_lines,
    format_filter_lines,
    format_header,
)

type TextColumns = Mapping[str, pa.StringArray]
"""The columns of a table of calls, by name, cast to strings."""


class CallField(NamedTuple):
    """An INFO or FORMAT key's declaration, and the columns of the table of calls that hold its values."""

    definition: FieldDefinition
    columns: tuple[str, ...]


def define_field(number: str, value_type: str, description: str, *columns: str) -> CallField:
    """Declare a key whose values are in `columns`."""
    return CallField(FieldDefinition(number, value_type, description), columns)


INFO_FIELDS = {
    "CLASS": define_field("1", "String", f"One of {', '.join(CLASSES)}", "class"),
    "REASON": define_field(
        "1", "String", f"Why the record is LowQual: {', '.join(filter(None, REASON_NAMES))}", "reason"
    ),
    "AF_CI": define_field("2", "Float", "95% Wilson interval of the VAF", "af_lo", "af_hi"),
    "ALT_FORWARD": define_field("1", "Integer", "ALT fragments read on the forward strand", "alt_forward"),
    "CONTEXT": define_field("1", "String", "Reference trinucleotide", "context"),
    "RATE": define_field(
        "1",
        "Float",
        "Prior rate of this substitution in its context, relative to the genome-wide mean",
        "rate",
    ),
    "COUNT_ODDS": define_field(
        "1",
        "Float",
        "Log10 odds of a mosaic variant, from counts, phase and prior; PASS requires over 0",
        "count_odds",
    ),
    "NETWORK_ODDS": define_field(
        "1", "Float", "Log10 odds of a true allele, from the network; PASS requires 0 or more", "network_odds"
    ),
    "HAPLOTYPES": define_field(
        "1",
        "Integer",
        "Haplotypes observed with nearby heterozygous sites; 3 supports a mosaic variant",
        "haplotypes",
    ),
    "NEARBY": define_field(
        "1", "Integer", "Minor alleles within 100 bases that other fragments carry", "nearby"
    ),
    "POPULATION_AF": define_field("1", "Float", "Population allele frequency", "population_af"),
    "NORMALS": define_field("1", "Integer", "Samples with the allele in the panel of normals", "normals"),
    "NORMAL_AF": define_field("1", "Float", "Mean VAF in the panel of normals", "normal_af"),
    "GENE": define_field(".", "String", "Overlapping genes", "gene"),
    "REGION": define_field("1", "String", "Region of the gene", "region"),
    "TRANSCRIPT": define_field(
        "1", "String", "Transcript of CONSEQUENCE and HGVS: MANE Select or canonical first", "transcript"
    ),
    "TRANSCRIPT_GENE": define_field("1", "String", "Gene of that transcript", "transcript_gene"),
    "CONSEQUENCE": define_field(
        "1", "String", "Sequence Ontology terms joined by &, the most severe first", "consequence"
    ),
    "HGVS_C": define_field("1", "String", "HGVS description on the transcript", "hgvs_c"),
    "HGVS_P": define_field("1", "String", "HGVS description of the predicted protein change", "hgvs_p"),
    "HOMOPOLYMER": define_field("0", "Flag", "Four consecutive equal bases within 4 bases", "homopolymer"),
    "DINUCLEOTIDE": define_field("0", "Flag", "Four consecutive equal 2-mers within 8 bases", "dinucleotide"),
    "HOTSPOT": define_field(
        "0", "Flag", "Listed in --hotspots; if it is not called, AF_CI bounds its VAF", "hotspot"
    ),
    "SAMPLED": define_field("0", "Flag", "Counts are from a randomly downsampled pileup", "sampled"),
}

ALLELE_DEPTH_FIELDS = {
    "DP": FieldDefinition("1", "Integer", "High-quality fragments"),
    "AD": FieldDefinition("R", "Integer", "High-quality fragments with each allele"),
    "AF": FieldDefinition("A", "Float", "VAF: the fraction of high-quality fragments with the ALT allele"),
}
"""The FORMAT fields that follow GT in every VCF of fragment counts."""

READ_COUNT_FIELDS = {
    "ADF": define_field("R", "Integer", "AD on the forward strand", "ref_forward", "alt_forward"),
    "ADR": define_field("R", "Integer", "AD on the reverse strand", "ref_reverse", "alt_reverse"),
    "F1R2": define_field("R", "Integer", "AD in F1R2 pair orientation", "ref_f1r2", "alt_f1r2"),
    "F2R1": define_field("R", "Integer", "AD in F2R1 pair orientation", "ref_f2r1", "alt_f2r1"),
    "RAW_DP": define_field(
        "1", "Integer", "Reads at POS, of any MAPQ and base quality, counting both mates", "raw_depth"
    ),
}
"""The FORMAT fields that end a call's record."""

SAMPLE_FIELDS = {
    "GT": define_field("1", "String", "Genotype; 0/1 for a mosaic variant", "genotype"),
    "DP": CallField(ALLELE_DEPTH_FIELDS["DP"], ("depth",)),
    "AD": CallField(ALLELE_DEPTH_FIELDS["AD"], ("ref_count", "alt_count")),
    "AF": CallField(ALLELE_DEPTH_FIELDS["AF"], ("af",)),
    **READ_COUNT_FIELDS,
}
"""The FORMAT fields of a call's record."""

type CallFields = Mapping[str, CallField]
"""By INFO or FORMAT key, in the order of a record."""

# In the order of CLASSES.
_DIPLOID_GENOTYPES = pa.array(["0/1", "0/0", "0/1", "1/1", "0/0", "./."])
_HAPLOID_GENOTYPES = pa.array(["0/1", "0", "0/1", "1", "0", "."])

_RESERVED_INFO_CHARACTERS = "%;= \t"  # The percent sign is first, so that no escape is escaped again.
_ENCODED_INFO_COLUMNS = ("gene", "transcript", "transcript_gene", "hgvs_p")

TSV_HEADER = encode_lines(["\t".join(CALLS_SCHEMA.names)])


def list_header_contigs(reference: Reference, tiles: Iterable[Tile]) -> dict[str, int | None]:
    """Return each contig's length, and None for a contig that only uncalled candidates have."""
    unknown_contigs = (tile.contig for tile in tiles if tile.contig not in reference.lengths)
    return {**reference.lengths, **dict.fromkeys(unknown_contigs)}


def format_calls_header(
    samples: Sequence[str],
    contig_lengths: Mapping[str, int | None],
    metadata: Iterable[tuple[str, object]],
    info_fields: CallFields,
    sample_fields: CallFields,
) -> bytes:
    """Return the header of the calls of one or more samples.

    Args:
        contig_lengths: None for a contig whose length is unknown.
        metadata: Each item is written as `##smalti_KEY=VALUE`.
    """
    declaration_lines = [
        *format_filter_lines(FILTER_DESCRIPTIONS),
        *format_field_lines("INFO", {key: field.definition for key, field in info_fields.items()}),
        *format_field_lines("FORMAT", {key: field.definition for key, field in sample_fields.items()}),
    ]
    return format_header(contig_lengths, declaration_lines, samples, metadata)


def format_vcf_header(
    sample: str, contig_lengths: Mapping[str, int | None], metadata: Iterable[tuple[str, object]]
) -> bytes:
    """Return `format_calls_header` for one sample that is called on its own."""
    return format_calls_header([sample], contig_lengths, metadata, INFO_FIELDS, SAMPLE_FIELDS)


def cast_columns_to_text(calls: pa.Table) -> TextColumns:
    """Return the columns as strings, for both `format_vcf_records` and `format_tsv_rows`."""
    return {name: calls[name].combine_chunks().cast(pa.string()) for name in calls.column_names}


def format_sample_values(columns: TextColumns, sample_fields: CallFields) -> pa.StringArray:
    """Return one sample's column of the VCF. The genotype is derived from `class` and `ploidy`."""
    class_indexes = pc.index_in(columns["class"], pa.array(CLASSES))
    is_haploid = pc.fill_null(pc.equal(columns["ploidy"], "1"), False)
    genotypes = pc.if_else(
        is_haploid, _HAPLOID_GENOTYPES.take(class_indexes), _DIPLOID_GENOTYPES.take(class_indexes)
    )
    columns = {**columns, "genotype": genotypes}
    values = (
        _join_columns((columns[name] for name in field.columns), ",", None if key == "AD" else ".")
        for key, field in sample_fields.items()
    )
    return _join_columns(values, ":", null_text=".")


def format_vcf_lines(
    columns: TextColumns,
    info_fields: CallFields,
    sample_fields: CallFields,
    samples: Sequence[pa.StringArray],
) -> bytes:
    """Return the VCF lines of one or more calls, given `format_sample_values` of each sample."""
    encoded_columns = {name: percent_encode(columns[name]) for name in _ENCODED_INFO_COLUMNS}
    fields = [
        columns["chrom"],
        columns["pos"],
        ".",
        columns["ref"],
        columns["alt"],
        columns["qual"],
        columns["filter"],
        _format_info({**columns, **encoded_columns}, info_fields),
        ":".join(sample_fields),
        *samples,
    ]
    return _concatenate_lines(_join_columns(fields, "\t", null_text="."))


def format_vcf_records(columns: TextColumns) -> bytes:
    """Return the VCF lines of one or more calls of one sample."""
    return format_vcf_lines(
        columns, INFO_FIELDS, SAMPLE_FIELDS, [format_sample_values(columns, SAMPLE_FIELDS)]
    )


def format_tsv_rows(columns: TextColumns) -> bytes:
    """Return the TSV lines of one or more calls. Users' text that a spreadsheet would evaluate is escaped."""
    escaped_columns = {name: escape_formulas(columns[name]) for name in USER_TEXT_COLUMNS}
    return _concatenate_lines(_join_columns({**columns, **escaped_columns}.values(), "\t", null_text=""))


def _format_info(columns: TextColumns, info_fields: CallFields) -> pa.StringArray:
    items = []
    for key, field in info_fields.items():
        values = _join_columns((columns[name] for name in field.columns), ",")
        if field.definition.type == "Flag":
            items.append(pc.if_else(pc.equal(values, "true"), key, pa.scalar(None, pa.string())))
        else:
            items.append(_join_columns([key, values], "="))
    # Arrow omits a row whose items are all null, so each row starts with an empty one.
    info = pc.binary_join_element_wise("", *items, ";", null_handling="skip")
    return pc.if_else(pc.equal(info, ""), ".", pc.binary_replace_slice(info, 0, 1, ""))


def percent_encode(text: pa.StringArray, extra_characters: str = "") -> pa.StringArray:
    """Escape `extra_characters`, and those that are reserved in a list of INFO values."""
    for character in _RESERVED_INFO_CHARACTERS + extra_characters:
        text = pc.replace_substring(text, character, f"%{ord(character):02X}")
    # A comma within a name is encoded already.
    return pc.replace_substring(text, ESCAPED_COMMA.replace("%", "%25"), ESCAPED_COMMA)


def _join_columns(
    columns: Iterable[pa.StringArray | str], separator: str, null_text: str | None = None
) -> pa.StringArray:
    """Join row by row. A null becomes `null_text`; without that, it makes the joined row null."""
    options = {} if null_text is None else {"null_handling": "replace", "null_replacement": null_text}
    return pc.binary_join_element_wise(*columns, separator, **options)


def _concatenate_lines(rows: pa.StringArray) -> bytes:
    lines = _join_columns([rows, "\n"], "")
    _, _, text_buffer = lines.buffers()
    return text_buffer.slice(0, pc.sum(pc.binary_length(lines)).as_py()).to_pybytes()
