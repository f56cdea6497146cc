"""The genes that overlap a variant, the type of its region, and its consequence."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.annotation.consequences import CONSEQUENCE_SCHEMA, predict_consequences
from smalti.annotation.gene_files import escape_commas, merge_intervals_by_group, read_transcripts
from smalti.annotation.protein_changes import CODON_LENGTH
from smalti.annotation.transcripts import SPLICE_SITE_LENGTH, TranscriptIndex
from smalti.core.errors import InputError, Source
from smalti.genome.assembly import AssemblyMismatchError, check_shared_contig
from smalti.genome.bases import decode_bases, reverse_complement
from smalti.genome.reference import Reference
from smalti.genome.regions import IntervalArray, contains_positions, merge_intervals

REGION_TYPES = ("exonic", "splicing", "UTR5", "UTR3", "ncRNA_exonic", "intronic", "intergenic")
"""ANNOVAR's names, in order of precedence where transcripts disagree."""

_MIN_CHECKED_START_CODONS = 50
_MAX_CHECKED_START_CODONS = 300
_MIN_ATG_FRACTION = 0.25
"""Of annotated start codons. Even bacteria have over half, and random positions have 1 in 64."""

type StringArray = NDArray[np.object_]
"""An array of `str` objects."""


class GeneAnnotation:
    """The gene models on a reference's contigs. Only the contig in use is indexed. Not thread-safe."""

    def __init__(self, path: Source | None, reference: Reference) -> None:
        """Read a file that `gene_files.read_transcripts` accepts; with None, there are no genes."""
        self.reference = reference
        self._tables_by_contig = _read_tables_by_contig(path, reference) if path else {}
        self._get_index = functools.lru_cache(maxsize=1)(self._build_index)

    def _build_index(self, contig: str) -> "_ContigGeneIndex":
        return _ContigGeneIndex(self._tables_by_contig[contig], self.reference, contig)

    def iterate_transcript_indexes(self) -> Iterator[TranscriptIndex]:
        """Yield the transcripts of each contig that has genes, in the reference's order."""
        for contig, table in self._tables_by_contig.items():
            yield TranscriptIndex(table, self.reference, contig)

    def get_gene_targets(self) -> Iterator[tuple[str, str, IntervalArray]]:
        """Yield each gene's contig, name and intervals.

        These are the CDS of its preferred transcript with the splice sites within it, or else its exons.
        """
        for transcripts in self.iterate_transcript_indexes():
            indexes = transcripts.get_preferred_indexes()
            for index, name in zip(indexes, transcripts.table["gene"].take(indexes).to_pylist(), strict=True):
                intervals = transcripts.get_exons(index)
                if transcripts.is_coding[index]:
                    padding = [-SPLICE_SITE_LENGTH, SPLICE_SITE_LENGTH]
                    padded_exons = transcripts.get_coding_exons(index) + padding
                    intervals = merge_intervals(padded_exons.clip(*transcripts.coding_spans[index]))
                yield transcripts.contig, name, intervals

    def annotate_positions(
        self, contig: str, positions: NDArray[np.int64]
    ) -> tuple[StringArray, StringArray]:
        """Return each position's comma-separated gene names, and its type among `REGION_TYPES`.

        Both are empty strings on a contig that has no features.

        Args:
            positions: 0-based, in any order.
        """
        if contig not in self._tables_by_contig:
            return np.full(len(positions), "", object), np.full(len(positions), "", object)
        index = self._get_index(contig)
        return index.find_gene_names(positions), index.find_region_types(positions)

    def annotate_variants(
        self, contig: str, starts: NDArray[np.int64], refs: pa.StringArray, alts: pa.StringArray
    ) -> pa.Table:
        """Return a table of CONSEQUENCE_SCHEMA for normalized variants, in the order given.

        Args:
            starts: The 0-based position of each REF.
        """
        if contig not in self._tables_by_contig or not len(starts):
            return pa.table(dict.fromkeys(CONSEQUENCE_SCHEMA.names, pa.nulls(len(starts), pa.string())))
        return predict_consequences(self._get_index(contig).transcripts, starts, refs, alts)


def _read_tables_by_contig(path: Source, reference: Reference) -> dict[str, pa.Table]:
    transcripts = read_transcripts(path)
    contig_counts = pc.value_counts(transcripts["contig"])
    aliases = contig_counts.field("values").to_pylist()
    check_shared_contig(path, aliases, reference.path, reference.lengths)
    if not aliases:
        raise InputError(path, "contains no gene, exon or CDS")
    slices_by_contig: dict[str | None, list[pa.Table]] = {}
    offset = 0
    for alias, row_count in zip(aliases, contig_counts.field("counts").to_pylist(), strict=True):
        contig = reference.contigs.resolve_alias(alias)
        slices_by_contig.setdefault(contig, []).append(transcripts.slice(offset, row_count))
        offset += row_count
    tables_by_contig = {
        contig: pa.concat_tables(slices_by_contig[contig])
        for contig in reference.lengths
        if contig in slices_by_contig
    }
    _check_start_codons(path, pa.concat_tables(tables_by_contig.values()), reference)
    return tables_by_contig


def _check_start_codons(path: Source, transcripts: pa.Table, reference: Reference) -> None:
    """Raise an AssemblyMismatchError if few of the annotated start codons are ATG in the reference."""
    cds_spans = transcripts.select(["contig", "is_reverse", "coding_start", "coding_end"])
    cds_spans = cds_spans.filter(
        pc.and_(transcripts["has_start_codon"], pc.greater(transcripts["coding_length"], 0))
    )
    step = len(cds_spans) // _MAX_CHECKED_START_CODONS + 1
    codons = []
    for row in cds_spans.take(np.arange(0, len(cds_spans), step)).to_pylist():
        start = row["coding_end"] - CODON_LENGTH if row["is_reverse"] else row["coding_start"]
        contig = reference.contigs.resolve_alias(row["contig"]) or row["contig"]
        codon = decode_bases(reference.fetch(contig, start, start + CODON_LENGTH))
        if "N" not in codon:
            codons.append(reverse_complement(codon) if row["is_reverse"] else codon)
    atg_count = codons.count("ATG")
    if len(codons) >= _MIN_CHECKED_START_CODONS and atg_count < _MIN_ATG_FRACTION * len(codons):
        raise AssemblyMismatchError(
            path, f"{atg_count} of {len(codons)} start codons are ATG in {reference.path}"
        )


class _ContigGeneIndex:
    def __init__(self, table: pa.Table, reference: Reference, contig: str) -> None:
        self.transcripts = TranscriptIndex(table, reference, contig)
        names = escape_commas(table["gene"])
        sorted_names = pc.unique(names).sort()
        name_indexes, self._gene_spans = merge_intervals_by_group(
            pc.index_in(names, sorted_names).to_numpy(), np.column_stack([table["start"], table["end"]])
        )
        self._span_gene_names = sorted_names.take(name_indexes).to_pylist()
        intervals_by_type = _find_exon_parts(self.transcripts) | {"intronic": self._gene_spans}
        self._intervals_by_type = {
            region_type: merge_intervals(intervals_by_type[region_type]) for region_type in REGION_TYPES[:-1]
        }

    def find_gene_names(self, positions: NDArray[np.int64]) -> StringArray:
        order = np.argsort(positions, kind="stable")
        gene_names = np.full(len(positions), "", object)
        start_indexes, end_indexes = np.searchsorted(positions[order], self._gene_spans).T
        for span_index in np.flatnonzero(start_indexes < end_indexes):
            if gene_name := self._span_gene_names[span_index]:
                names_in_span = gene_names[start_indexes[span_index] : end_indexes[span_index]]
                names_in_span[names_in_span != ""] += ","
                names_in_span += gene_name
        return gene_names[np.argsort(order, kind="stable")]

    def find_region_types(self, positions: NDArray[np.int64]) -> StringArray:
        masks = [contains_positions(intervals, positions) for intervals in self._intervals_by_type.values()]
        type_indexes = np.select(masks, range(len(masks)), REGION_TYPES.index("intergenic"))
        return np.array(REGION_TYPES, object)[type_indexes]


def _find_exon_parts(transcripts: TranscriptIndex) -> dict[str, IntervalArray]:
    """Return the unmerged intervals of the exons and splice sites, by region type; some are empty."""
    indexes = transcripts.exon_transcript_indexes
    starts, ends = transcripts.exons.T
    transcript_starts, transcript_ends = transcripts.spans[indexes].T
    left_sites = np.column_stack([starts - SPLICE_SITE_LENGTH, starts])[starts > transcript_starts]
    right_sites = np.column_stack([ends, ends + SPLICE_SITE_LENGTH])[ends < transcript_ends]
    coding_starts, coding_ends = transcripts.coding_spans[indexes].T
    is_coding = transcripts.is_coding[indexes]
    is_reverse = transcripts.is_reverse[indexes, None]
    left_utrs = np.column_stack([starts, np.minimum(ends, coding_starts)])
    right_utrs = np.column_stack([np.maximum(starts, coding_ends), ends])
    return {
        "exonic": np.column_stack([np.maximum(starts, coding_starts), np.minimum(ends, coding_ends)]),
        "splicing": np.concatenate([left_sites, right_sites]),
        "UTR5": np.where(is_reverse, right_utrs, left_utrs)[is_coding],
        "UTR3": np.where(is_reverse, left_utrs, right_utrs)[is_coding],
        "ncRNA_exonic": transcripts.exons[~is_coding],
    }
