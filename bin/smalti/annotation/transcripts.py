"""The transcripts of one contig, and the conversion of genomic coordinates to theirs.

A *key* is a transcript's index in the high bits and a coordinate along its strand in the low bits. Keys
ascend from 5' to 3' on both strands, so one binary search locates any number of sites in any transcripts.
"""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.annotation.gene_files import COORDINATE_BITS, TranscriptRank
from smalti.annotation.protein_changes import CODON_LENGTH, CodingSequence
from smalti.genome.bases import decode_bases, reverse_complement
from smalti.genome.ploidy import is_mitochondrion
from smalti.genome.reference import Reference
from smalti.genome.regions import IntervalArray

SPLICE_SITE_LENGTH = 2
"""In bases: the canonical GT and AG at the ends of an intron."""

_KEY_BITS = COORDINATE_BITS + 2  # room for a sign, and for offsets beyond either end of a contig
_CACHED_SEQUENCE_COUNT = 16

type IndexArray = NDArray[np.int64]
"""Indices of transcripts in a `TranscriptIndex`."""

type KeyArray = NDArray[np.int64]
"""Keys, as the module's docstring defines them."""


class TranscriptPositions(NamedTuple):
    """Bases as HGVS numbers them: by the nearest exonic base, and the signed distance from it."""

    exonic_offsets: NDArray[np.int64]
    """0-based in the spliced transcript. Beyond either end of it, the numbering continues."""
    intronic_offsets: NDArray[np.int64]


def _sort_by_preference(transcripts: pa.Table) -> pa.Table:
    """Sort by gene, and then by tag, length of the CDS and span."""
    sort_keys = pa.table(
        {
            "gene_id": transcripts["gene_id"],
            "is_non_coding": pc.equal(transcripts["coding_length"], 0),
            "rank": transcripts["rank"],
            "coding_length": pc.negate(transcripts["coding_length"]),
            "span": pc.subtract(transcripts["start"], transcripts["end"]),
            "transcript": transcripts["transcript"],
        }
    )
    return transcripts.take(
        pc.sort_indices(sort_keys, [(name, "ascending") for name in sort_keys.column_names])
    )


class TranscriptIndex:
    """The transcripts of one contig, sorted by gene with the preferred transcript first.

    Attributes:
        table: The transcripts in `gene_files.TRANSCRIPT_SCHEMA`; the other attributes have its order.
        gene_indexes: Ascending from 0.
        exons: Shape (exon, 2), by transcript and from 5' to 3', in genomic coordinates.
        exon_transcript_indexes: The transcript of each exon.
        donor_keys: The first base of each intron.
        acceptor_keys: The first exonic base after each intron.
        coding_offsets: Shape (transcript, 2): the bounds of the CDS in the spliced transcript.
        codon_paddings: The number of bases that the first codon lacks.
    """

    def __init__(self, transcripts: pa.Table, reference: Reference, contig: str) -> None:
        self.reference = reference
        self.contig = contig
        has_exons = pc.greater(pc.list_value_length(transcripts["exon_starts"]), 0)
        self.table = _sort_by_preference(transcripts.filter(has_exons)).combine_chunks()
        self.gene_indexes = pc.dictionary_encode(self.table["gene_id"].combine_chunks()).indices.to_numpy()
        self.ranks = self.table["rank"].to_numpy()
        self.is_reverse = self.table["is_reverse"].to_numpy()
        self.is_coding = self.table["coding_length"].to_numpy() > 0
        self.spans = np.column_stack([self.table["start"], self.table["end"]])
        self.coding_spans = np.column_stack([self.table["coding_start"], self.table["coding_end"]])
        self.codon_paddings = -self.table["phase"].to_numpy().astype(np.int64) % CODON_LENGTH
        self._index_exons()
        coding_keys = self.compute_keys(np.arange(len(self.table)), self.coding_spans)
        coding_starts = self.locate_keys(coding_keys[:, 0]).exonic_offsets
        coding_ends = self.locate_keys(coding_keys[:, 1] - 1).exonic_offsets + 1
        self.coding_offsets = np.column_stack([coding_starts, coding_ends]) * self.is_coding[:, None]
        self.get_coding_sequence = functools.lru_cache(_CACHED_SEQUENCE_COUNT)(self._read_coding_sequence)

    def _index_exons(self) -> None:
        indexes = pc.list_parent_indices(self.table["exon_starts"]).to_numpy()
        exons = np.column_stack([pc.list_flatten(self.table[name]) for name in ("exon_starts", "exon_ends")])
        keys = self.compute_keys(indexes, exons)
        order = np.argsort(keys[:, 0], kind="stable")
        self.exons = exons[order]
        self.exon_transcript_indexes = indexes
        self._exon_start_keys = keys[order, 0]
        self._exon_end_keys = keys[order, 1]
        self._first_exon_indexes = np.searchsorted(indexes, np.arange(len(self.table) + 1))
        total_lengths = np.cumulative_sum(np.diff(self.exons).ravel(), include_initial=True)
        self._exon_offsets = total_lengths[:-1] - total_lengths[self._first_exon_indexes[indexes]]
        has_intron = indexes[1:] == indexes[:-1]
        self.donor_keys = self._exon_end_keys[:-1][has_intron]
        self.acceptor_keys = self._exon_start_keys[1:][has_intron]

    def get_preferred_indexes(self) -> IndexArray:
        """Return the preferred transcript of each gene."""
        return np.flatnonzero(np.diff(self.gene_indexes, prepend=-1))

    def get_exons(self, index: int) -> IntervalArray:
        """Return the genomic intervals of a transcript's exons, in ascending order."""
        exons = self.exons[self._first_exon_indexes[index] : self._first_exon_indexes[index + 1]]
        return exons[::-1] if self.is_reverse[index] else exons

    def get_coding_exons(self, index: int) -> IntervalArray:
        """Return the genomic intervals of a transcript's CDS, in ascending order."""
        exons = self.get_exons(index).clip(*self.coding_spans[index])
        return exons[exons[:, 0] < exons[:, 1]]

    def compute_keys(self, indexes: IndexArray, intervals: IntervalArray) -> KeyArray:
        """Return the half-open 5' and 3' bounds of one genomic interval in each of the transcripts."""
        coordinates = np.where(self.is_reverse[indexes, None], -intervals[:, ::-1], intervals)
        return (indexes.astype(np.int64)[:, None] << _KEY_BITS) + (1 << (_KEY_BITS - 1)) + coordinates

    def locate_keys(self, keys: KeyArray) -> TranscriptPositions:
        """Return the position in its transcript of the base at each key."""
        indexes = keys >> _KEY_BITS
        first_exons = self._first_exon_indexes[indexes]
        last_exons = self._first_exon_indexes[indexes + 1] - 1
        exons = np.maximum(np.searchsorted(self._exon_start_keys, keys, side="right") - 1, first_exons)
        next_exons = np.minimum(exons + 1, last_exons)
        donor_offsets = keys - self._exon_end_keys[exons] + 1
        acceptor_offsets = keys - self._exon_start_keys[next_exons]
        # The central base of an intron of odd length is numbered from the preceding exon.
        intronic_offsets = np.where(donor_offsets <= -acceptor_offsets, donor_offsets, acceptor_offsets)
        intronic_offsets[(donor_offsets <= 0) | (exons == last_exons)] = 0
        exons += intronic_offsets < 0
        exonic_offsets = self._exon_offsets[exons] + keys - intronic_offsets - self._exon_start_keys[exons]
        return TranscriptPositions(exonic_offsets, intronic_offsets)

    def find_overlaps(self, intervals: IntervalArray) -> tuple[NDArray[np.int64], IndexArray]:
        """Pair each interval with the most preferred transcript of each gene that it overlaps.

        A MANE Plus Clinical transcript is paired in addition to that one.

        Args:
            intervals: At least one, in any order.

        Returns:
            The interval index and the transcript index of each pair.
        """
        order = np.argsort(intervals[:, 0], kind="stable")
        starts, ends = intervals[order].T
        max_ends = np.maximum.accumulate(ends)
        candidates = np.flatnonzero((self.spans[:, 0] < max_ends[-1]) & (self.spans[:, 1] > starts[0]))
        first_rows = np.searchsorted(max_ends, self.spans[candidates, 0], side="right")
        row_counts = np.maximum(np.searchsorted(starts, self.spans[candidates, 1]) - first_rows, 0)
        indexes = np.repeat(candidates, row_counts)
        rows = np.arange(len(indexes)) + np.repeat(first_rows + row_counts - row_counts.cumsum(), row_counts)
        is_overlap = ends[rows] > self.spans[indexes, 0]
        rows = rows[is_overlap]
        indexes = indexes[is_overlap]
        gene_keys = self.gene_indexes[indexes].astype(np.int64) * len(intervals) + rows
        is_selected = self.ranks[indexes] == TranscriptRank.MANE_PLUS_CLINICAL
        is_selected[np.unique(gene_keys, return_index=True)[1]] = True
        return order[rows[is_selected]], indexes[is_selected]

    def _read_coding_sequence(self, index: int) -> CodingSequence | None:
        """Return None if the CDS skips exonic bases, as at a ribosomal frameshift."""
        coding_start, coding_end = self.coding_offsets[index].tolist()
        if coding_end - coding_start != self.table["coding_length"][index].as_py():
            return None
        exon_bases = [self.reference.fetch(self.contig, *exon) for exon in self.get_exons(index).tolist()]
        bases = decode_bases(np.concatenate(exon_bases))
        if self.is_reverse[index]:
            bases = reverse_complement(bases)
        padding = int(self.codon_paddings[index])
        return CodingSequence(
            "N" * padding + bases[coding_start:],
            padding + coding_end - coding_start,
            has_start_codon=not padding and self.table["has_start_codon"][index].as_py(),
            is_mitochondrial=is_mitochondrion(self.contig),
        )
