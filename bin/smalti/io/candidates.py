"""Another caller's variants, one row for each allele: a callable variant, or the reason that it is not."""

import itertools
import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.core.errors import Source
from smalti.genome.assembly import ASSEMBLY_HINT, check_shared_contig
from smalti.genome.bases import N, encode_bases
from smalti.genome.flanks import fetch_bases
from smalti.genome.reference import Reference
from smalti.genome.variants import MAX_INDEL_LENGTH, VariantType, is_small_variant, left_align_variants
from smalti.io.vcf_columns import read_vcf_columns, select_passing_records, split_alleles

NOT_SNV = "NotSNV"
UNCALLABLE_REASONS = {
    "UnknownContig": "The reference has no such contig",
    "OutsideContig": "The position is outside the reference's contig",
    "NoAlt": "The record has no alternative allele, like a gVCF's reference block",
    NOT_SNV: f"The allele is symbolic or over {MAX_INDEL_LENGTH} bases, or the model scores only SNVs",
    "UnknownBase": "A base of REF, of ALT or of the reference is not A, C, G or T",
    "RefMismatch": "REF differs from the reference",
}
"""FILTER names and their descriptions. A row has the first that applies."""

_ALLELE_SCHEMA = pa.schema(
    {"contig": pa.string(), "pos": pa.int64(), "ref": pa.string(), "alt": pa.string(), "type": pa.uint8()}
)
_PLACEHOLDER_ALLELES = pa.array(["<NON_REF>", "<*>", "."])
_REASON_NAMES = ("", *UNCALLABLE_REASONS)

logger = logging.getLogger(__name__)


def read_candidates(path: Source, reference: Reference, passing_only: bool = False) -> pa.Table:
    """Return `contig`, 0-based `pos`, `ref`, `alt` and `reason`, which is empty for a callable variant.

    The rows are distinct and in the reference's order. Contigs that it lacks come last, under the file's
    names. Alleles are trimmed and left-aligned.

    Args:
        passing_only: Whether to omit the records that failed a filter. The schema metadata `filtered`
            holds their number.
    """
    batches = [_ALLELE_SCHEMA.empty_table()]
    filtered_count = 0
    for records in read_vcf_columns(path, "filter" if passing_only else "alt"):
        selected_records = records.filter(select_passing_records(records)) if passing_only else records
        filtered_count += len(records) - len(selected_records)
        if len(selected_records):
            batches.append(_list_alleles(selected_records, reference))
    alleles = pa.concat_tables(batches)

    aliases = pc.unique(alleles["contig"])
    check_shared_contig(path, aliases.to_pylist(), reference.path, reference.lengths)
    names = [reference.contigs.resolve_alias(alias) or alias for alias in aliases.to_pylist()]
    contigs = pa.array(dict.fromkeys([*reference.lengths, *names]), pa.string())
    rank_by_alias = pc.index_in(pa.array(names, pa.string()), contigs)
    contig_ranks = rank_by_alias.take(pc.index_in(alleles["contig"], aliases))
    alleles = _sort_distinct_rows(alleles.set_column(0, "contig_rank", contig_ranks))

    reason_indexes = _find_reasons(alleles, reference)
    reason_counts = dict(
        zip(_REASON_NAMES, np.bincount(reason_indexes, minlength=len(_REASON_NAMES)), strict=True)
    )
    if reason_counts["RefMismatch"] > reason_counts[""]:
        logger.warning("%s: most REF alleles differ from %s; %s", path, reference.path, ASSEMBLY_HINT)
    elif reason_counts["UnknownBase"] + reason_counts[NOT_SNV] > reason_counts[""]:
        logger.warning(
            "%s: most alleles are not short sequences of A, C, G and T, so they cannot be called; "
            "expected the columns CHROM, POS, ID, REF and ALT",
            path,
        )
    columns = {
        "contig": contigs.take(alleles["contig_rank"]),
        **{name: alleles[name] for name in ("pos", "ref", "alt")},
        "reason": pa.array(_REASON_NAMES).take(reason_indexes),
    }
    return pa.table(columns, metadata={"filtered": str(filtered_count)})


def _list_alleles(records: pa.Table, reference: Reference) -> pa.Table:
    """Return the alleles of a batch of records as a table of `_ALLELE_SCHEMA`."""
    variants = left_align_variants(split_alleles(records), reference)
    record_indexes = variants["record_index"].to_numpy()
    columns = {name: variants["start" if name == "pos" else name] for name in _ALLELE_SCHEMA.names}
    # A gVCF adds a placeholder to every record; it needs a row only where the record has no other ALT.
    is_variant_allele = ~pc.is_in(variants["alt"], _PLACEHOLDER_ALLELES).to_numpy()
    has_variant_allele = np.bincount(record_indexes, is_variant_allele)[record_indexes] > 0
    return pa.table(columns, schema=_ALLELE_SCHEMA).filter(is_variant_allele | ~has_variant_allele)


def _sort_distinct_rows(table: pa.Table) -> pa.Table:
    table = table.combine_chunks().sort_by([(name, "ascending") for name in table.column_names])
    is_distinct = np.arange(len(table)) == 0
    for column in table.columns:
        is_distinct[1:] |= np.array(pc.not_equal(column[1:], column[:-1]), bool)
    return table if is_distinct.all() else table.filter(is_distinct)


def _find_reasons(alleles: pa.Table, reference: Reference) -> NDArray[np.int64]:
    """Return each row's index in `_REASON_NAMES`. The rows are sorted by `contig_rank`."""
    contig_ranks = alleles["contig_rank"].to_numpy()
    positions = alleles["pos"].to_numpy()
    variant_types = alleles["type"].to_numpy()
    contig_count = len(reference.lengths)
    contig_lengths = np.array([*reference.lengths.values(), 0])[np.minimum(contig_ranks, contig_count)]
    is_in_contig = (positions >= 0) & (positions < contig_lengths)
    is_small = is_small_variant(alleles)

    has_unknown_base = ~np.array(
        pc.match_substring_regex(
            pc.binary_join_element_wise(alleles["ref"], alleles["alt"], ""), "^[ACGT]+$"
        ),
        bool,
    )
    differs_from_reference = np.zeros(len(alleles), bool)
    contig_bounds = itertools.pairwise(np.searchsorted(contig_ranks, np.arange(contig_count + 1)))
    for contig, (start, end) in zip(reference.lengths, contig_bounds, strict=True):
        rows = start + np.flatnonzero(is_in_contig[start:end] & is_small[start:end])
        if len(rows):
            refs = alleles["ref"].take(rows)
            ref_lengths = pc.binary_length(refs).to_numpy()
            base_rows = rows.repeat(ref_lengths)
            offsets = np.arange(len(base_rows)) - (ref_lengths.cumsum() - ref_lengths).repeat(ref_lengths)
            reference_codes = fetch_bases(reference, contig, positions[base_rows] + offsets)
            has_unknown_base[base_rows[reference_codes == N]] = True
            differs_from_reference[base_rows[reference_codes != encode_bases("".join(refs.to_pylist()))]] = (
                True
            )
    is_placeholder = np.array(pc.is_in(alleles["alt"], _PLACEHOLDER_ALLELES), bool)
    masks = {
        "UnknownContig": contig_ranks >= contig_count,
        "OutsideContig": ~is_in_contig,
        "NoAlt": is_placeholder | (variant_types == VariantType.NO_CHANGE),
        NOT_SNV: ~is_small,
        "UnknownBase": has_unknown_base,
        "RefMismatch": differs_from_reference,
    }
    return np.select([masks[name] for name in UNCALLABLE_REASONS], range(1, len(_REASON_NAMES)))
