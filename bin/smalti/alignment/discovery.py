"""Candidate indels, from the gaps and the soft clips of the reads in a window."""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import MARGIN
from smalti.alignment.cigar import DELETION, INSERTION, SOFT_CLIP, consumes_query, consumes_reference
from smalti.alignment.hashing import hash_integer
from smalti.alignment.realignment import MAX_REPEAT_LENGTH
from smalti.alignment.records import (
    MIN_BASE_QUALITY,
    MIN_MAPQ,
    ReadArray,
    Record,
    find_first_overlap,
    get_operation,
)
from smalti.alignment.support import MAX_MISALIGNED_LENGTH, find_redundant_indels, trim_misaligned_ends
from smalti.alignment.variant_arrays import (
    VARIANT_DTYPE,
    VariantArray,
    argsort_variants,
    get_length_changes,
)
from smalti.alignment.window import ReadWindow
from smalti.core.jit import as_int64, njit_no_refcount
from smalti.core.simd import find_mismatch
from smalti.genome.bases import N
from smalti.genome.variants import MAX_INDEL_LENGTH, count_left_shift

_SEED_LENGTH = 14
"""Clipped bases that must match the reference. A random match within reach has a probability of 4e-7."""

_MAX_OVERHANG = 10
"""Bases by which an alignment may run past an insertion before the aligner clips it."""

_MIN_SINGLE_READ_LENGTH = 8
"""In bases. Most reads of a longer indel are clipped, so one read with the gap makes it a candidate."""


@njit_no_refcount
def _write_indel(window: ReadWindow, offset: int, base_index: int, length_change: int, indel: Record) -> bool:
    """Write the left-aligned form of a gap to `indel`. Return False if it cannot be called.

    Args:
        offset: In the window, of the first deleted base or of the base after the insertion.
        base_index: Of the first inserted base in `ReadBuffer.bases`.
        length_change: Positive for an insertion, and negative for a deletion.
    """
    reference = window.reference
    length = abs(length_change)
    if length > MAX_INDEL_LENGTH or not MAX_REPEAT_LENGTH < offset < len(reference) - length:
        return False
    is_insertion = length_change > 0
    bases = window.reads.bases[base_index:] if is_insertion else reference[offset:]
    shift = count_left_shift(reference[offset - MAX_REPEAT_LENGTH : offset], bases[:length])
    anchor_offset = offset - shift - 1
    indel.pos = window.start + anchor_offset
    indel.ref = reference[anchor_offset]
    indel.alt = N
    indel.ref_length = 1 + length * (not is_insertion)
    indel.alt_length = 1 + length * is_insertion
    indel.alleles[:] = 0
    indel.alleles[0] = indel.ref
    indel.alleles[indel.ref_length] = indel.ref
    is_known = indel.ref != N
    for index in range(length):
        base = bases[(index - shift) % length]
        indel.alleles[1 + is_insertion + index] = base
        is_known &= base < N
    return is_known and shift < MAX_REPEAT_LENGTH


@njit_no_refcount
def _count_matches(window: ReadWindow, base_index: int, offset: int, step: int, max_count: int) -> int:
    count = 0
    while (
        count < max_count
        and window.reads.bases[base_index + step * count] == window.reference[offset + step * count]
    ):
        count += 1
    return count


@njit_no_refcount
def _write_clipped_indel(
    window: ReadWindow, base_index: int, offset: int, clip_length: int, step: int, indel: Record
) -> bool:
    """Write the indel under which a soft clip matches the reference. Return False if there is none.

    Args:
        base_index: Of the clipped base next to the alignment.
        offset: In the window, of the reference base that it would align to without a gap.
        step: 1 for a clip after the alignment, and -1 for a clip before it.
    """
    seed_distance = min(clip_length - _SEED_LENGTH, MAX_INDEL_LENGTH)
    reach = 2 * MAX_INDEL_LENGTH + _SEED_LENGTH
    if seed_distance < 0 or not reach <= offset < len(window.reference) - reach:
        return False
    seed_index = base_index + step * seed_distance
    if window.reads.qualities[seed_index] < MIN_BASE_QUALITY:
        return False
    # The seed is compared in the reference's direction, from its lowest index.
    seed_start = min(seed_index, seed_index + step * (_SEED_LENGTH - 1))
    seed_end = seed_start + _SEED_LENGTH
    match_count = 0
    length_change = 0
    for candidate in range(-MAX_INDEL_LENGTH, min(seed_distance + _MAX_OVERHANG, MAX_INDEL_LENGTH) + 1):
        shift = offset - step * candidate - base_index
        if find_mismatch(window.reads.bases, window.reference, shift, seed_start, seed_end) == seed_end:
            match_count += 1
            length_change = candidate
    if match_count != 1 or not length_change:
        return False

    inserted_length = max(length_change, 0)
    breakpoint_distance = min(seed_distance - inserted_length, 0)
    unverified_length = seed_distance - inserted_length - breakpoint_distance
    seed_offset = offset + step * (seed_distance - length_change)
    if (
        _count_matches(window, seed_index - step, seed_offset - step, -step, unverified_length)
        < unverified_length
    ):
        return False
    base_index += step * breakpoint_distance
    offset += step * breakpoint_distance
    if step < 0:
        base_index += 1 - inserted_length
        offset += 1 + min(length_change, 0)
    return _write_indel(window, offset, base_index, length_change, indel)


@njit_no_refcount
def _select_nearby_records(records: ReadArray, start: int, end: int) -> tuple[int, int, int]:
    """Return the index range of the records near `[start, end)`, and the most indels that they can have."""
    first_index = find_first_overlap(records, start - MARGIN)
    end_index = first_index
    max_indel_count = 0
    while end_index < len(records) and records[end_index].start < end + MARGIN:
        # A read needs one operation that is no indel.
        max_indel_count += max(records[end_index].operation_count - 1, 0)
        end_index += 1
    return first_index, end_index, max_indel_count


@njit_no_refcount
def _collect_indels(window: ReadWindow, records: ReadArray, indels: VariantArray) -> int:
    """Write one element of `indels` for each indel in each of `records`, and return their count."""
    reads = window.reads
    count = 0
    for read in records:
        if read.operation_count == 1 or not read.is_counted or read.mapq < MIN_MAPQ:
            continue
        offset = read.start - window.start
        base_index = as_int64(read.base_offset)
        for operation_index in range(read.operation_count):
            operation, length = get_operation(reads, read, operation_index)
            if operation == INSERTION:
                count += _write_indel(window, offset, base_index, length, indels[count])
            elif operation == DELETION:
                count += _write_indel(window, offset, base_index, -length, indels[count])
            elif operation == SOFT_CLIP and read.length - length > _MAX_OVERHANG:
                if base_index == read.base_offset:
                    count += _write_clipped_indel(
                        window, base_index + length - 1, offset - 1, length, -1, indels[count]
                    )
                else:
                    count += _write_clipped_indel(window, base_index, offset, length, 1, indels[count])
            offset += length * consumes_reference(operation)
            base_index += length * consumes_query(operation)
    return count


@njit_no_refcount
def _hash_indels(indels: VariantArray, keys: NDArray[np.uint64]) -> None:
    for index in range(len(indels)):
        indel = indels[index]
        key = hash_integer((indel.pos << 16) + (indel.ref_length << 8) + indel.alt_length)
        for base_index in range(indel.alt_length):
            key = hash_integer(key + indel.alleles[indel.ref_length + base_index])
        keys[index] = key


def count_indel_reads(window: ReadWindow, start: int, end: int) -> tuple[VariantArray, NDArray[np.intp]]:
    """Return the distinct left-aligned indels with an anchor in `[start, end)`, and their read counts.

    The counts are of the reads with the gap in their CIGAR or in a soft clip, before any realignment.
    """
    records = window.reads.records
    first_index, end_index, max_count = _select_nearby_records(records, start, end)
    indels = np.empty(max_count + 1, VARIANT_DTYPE)  # the last element is scratch space
    indels = indels[: _collect_indels(window, records[first_index:end_index], indels)]
    indels = indels[(indels["pos"] >= start) & (indels["pos"] < end)]
    keys = np.empty(len(indels), np.uint64)
    _hash_indels(indels, keys)
    _, first_indexes, read_counts = np.unique(keys, return_index=True, return_counts=True)
    order = argsort_variants(indels[first_indexes])
    return indels[first_indexes[order]], read_counts[order]


def discover_indels(window: ReadWindow, start: int, end: int) -> VariantArray:
    """Return the candidate indels in `[start, end)`, and trim the read ends that nearby ones misalign.

    Call it once on a window, before any SNV is counted there.
    """
    reach = MAX_MISALIGNED_LENGTH + MAX_INDEL_LENGTH
    indels, read_counts = count_indel_reads(window, start - reach, end + reach)
    indels = indels[(read_counts > 1) | (np.abs(get_length_changes(indels)) >= _MIN_SINGLE_READ_LENGTH)]
    indels = indels[~find_redundant_indels(window, indels)]
    trim_misaligned_ends(window, indels)
    return indels[(indels["pos"] >= start) & (indels["pos"] < end)]
