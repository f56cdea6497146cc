"""Variants as minimal edits, and their description along a transcript in HGVS nomenclature."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.annotation.transcripts import IndexArray, KeyArray, TranscriptIndex
from smalti.genome.bases import BASE_SYMBOLS, decode_bases, reverse_complement
from smalti.genome.reference import Reference
from smalti.genome.regions import IntervalArray
from smalti.genome.variants import encode_alleles

_INITIAL_WINDOW_LENGTH = 64
"""Bases fetched to find the end of an indel's repeat; doubled until that suffices."""

# Indexed by strand, REF code and ALT code.
_SUBSTITUTIONS = pa.array(
    [
        f"{ref}>{alt}"
        for symbols in (BASE_SYMBOLS, reverse_complement(BASE_SYMBOLS)[::-1])
        for ref in symbols
        for alt in symbols
    ]
)


class Edits(NamedTuple):
    """Normalized variants without their anchor bases: each replaces an interval, which may be empty."""

    intervals: IntervalArray
    deleted_bases: pa.StringArray
    inserted_bases: pa.StringArray

    def take(self, rows: NDArray[np.int64]) -> "Edits":
        """Return the edits at the indexes `rows`."""
        return Edits(self.intervals[rows], self.deleted_bases.take(rows), self.inserted_bases.take(rows))


def create_edits(starts: NDArray[np.int64], refs: pa.StringArray, alts: pa.StringArray) -> Edits:
    """Create the edits of trimmed, left-aligned variants, given their 0-based starts and VCF alleles."""
    first_bases = [pc.utf8_slice_codeunits(alleles, 0, 1) for alleles in (refs, alts)]
    has_anchor = pc.equal(*first_bases)
    deleted_bases, inserted_bases = (
        pc.if_else(has_anchor, pc.utf8_slice_codeunits(alleles, 1), alleles) for alleles in (refs, alts)
    )
    ends = starts + pc.binary_length(refs).to_numpy()
    return Edits(np.column_stack([starts + np.asarray(has_anchor), ends]), deleted_bases, inserted_bases)


def _measure_shift(reference: Reference, contig: str, end: int, unit: str) -> int:
    """Return the number of bases from `end` that continue a tandem repeat of `unit`."""
    window_length = _INITIAL_WINDOW_LENGTH
    while True:
        for shift, base in enumerate(decode_bases(reference.fetch(contig, end, end + window_length))):
            if base != unit[shift % len(unit)] or base == "N":
                return shift
        window_length *= 2


def compute_max_shifts(edits: Edits, reference: Reference, contig: str) -> NDArray[np.int64]:
    """Return how far each edit can move to the right and give the same haplotype; 0 except for indels."""
    is_indel = pc.or_(pc.equal(edits.deleted_bases, ""), pc.equal(edits.inserted_bases, ""))
    rows = np.flatnonzero(is_indel)
    indels = edits.take(rows)
    units = pc.binary_join_element_wise(indels.deleted_bases, indels.inserted_bases, "").to_pylist()
    shifts = np.zeros(len(edits.intervals), np.int64)
    shifts[rows] = [
        _measure_shift(reference, contig, end, unit)
        for end, unit in zip(indels.intervals[:, 1].tolist(), units, strict=True)
    ]
    return shifts


def orient_bases(bases: str, shift: int, is_reverse: bool) -> str:
    """Return an edit's inserted bases along a transcript, after the edit moves right by `shift` bases."""
    if shift and bases:
        shift %= len(bases)
        bases = bases[shift:] + bases[:shift]
    return reverse_complement(bases) if is_reverse else bases


def _describe_operation(deleted_bases: str, inserted_bases: str, max_shift: int, is_reverse: bool) -> str:
    """Return the HGVS operation of an edit that is not an SNV, at its most 3' position."""
    if not inserted_bases:
        return "del"
    if inserted_bases == reverse_complement(deleted_bases):
        return "inv"
    if max_shift >= len(inserted_bases):
        return "dup"
    oriented_bases = orient_bases(inserted_bases, 0 if is_reverse else max_shift, is_reverse)
    return f"delins{oriented_bases}" if deleted_bases else f"ins{oriented_bases}"


def _format_positions(transcripts: TranscriptIndex, indexes: IndexArray, keys: KeyArray) -> pa.StringArray:
    """Return positions such as `88`, `-14`, `*37`, `87+1` and `88-2`."""
    offsets, intronic_offsets = transcripts.locate_keys(keys)
    coding_starts, coding_ends = transcripts.coding_offsets[indexes].T
    is_after_stop = transcripts.is_coding[indexes] & (offsets >= coding_ends)
    # There is no position 0.
    numbers = offsets - np.where(is_after_stop, coding_ends, coding_starts) + (offsets >= coding_starts)
    return pc.binary_join_element_wise(
        pc.if_else(is_after_stop, "*", ""),
        pa.array(numbers).cast(pa.string()),
        pc.if_else(intronic_offsets > 0, "+", ""),
        pa.array(intronic_offsets, mask=intronic_offsets == 0).cast(pa.string()),
        "",
        null_handling="skip",
    )


def format_dna_changes(
    transcripts: TranscriptIndex, indexes: IndexArray, edits: Edits, max_shifts: NDArray[np.int64]
) -> pa.StringArray:
    """Return the `c.` or `n.` description of each edit on the transcript at the same row of `indexes`."""
    is_reverse = transcripts.is_reverse[indexes]
    start_keys, end_keys = transcripts.compute_keys(indexes, edits.intervals).T + max_shifts * ~is_reverse
    inserted_lengths = pc.binary_length(edits.inserted_bases).to_numpy()
    is_insertion = start_keys == end_keys
    is_duplication = is_insertion & (max_shifts >= inserted_lengths)
    # A duplication is located by its original copy, and any other insertion by the bases on either side.
    first_keys = start_keys - np.where(is_duplication, inserted_lengths, is_insertion)
    last_keys = end_keys - 1 + (is_insertion & ~is_duplication)
    locations = _format_positions(transcripts, indexes, first_keys)
    is_range = first_keys < last_keys
    last_positions = _format_positions(transcripts, indexes[is_range], last_keys[is_range])
    ranges = pc.binary_join_element_wise(locations.filter(is_range), last_positions, "_")

    allele_codes = (encode_alleles(edits.deleted_bases), encode_alleles(edits.inserted_bases))
    shape = (2, len(BASE_SYMBOLS), len(BASE_SYMBOLS))
    substitutions = _SUBSTITUTIONS.take(np.ravel_multi_index((is_reverse, *allele_codes), shape))
    is_longer = (end_keys - start_keys != 1) | (inserted_lengths != 1)
    longer_operations = map(
        _describe_operation,
        edits.deleted_bases.filter(is_longer).to_pylist(),
        edits.inserted_bases.filter(is_longer).to_pylist(),
        max_shifts[is_longer].tolist(),
        is_reverse[is_longer].tolist(),
    )
    return pc.binary_join_element_wise(
        pc.if_else(transcripts.is_coding[indexes], "c.", "n."),
        pc.replace_with_mask(locations, is_range, ranges),
        pc.replace_with_mask(substitutions, is_longer, pa.array(longer_operations, pa.string())),
        "",
    )
