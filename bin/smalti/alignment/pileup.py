"""The fragments that cover one position. Overlapping mates are one fragment and are counted once."""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import MARGIN
from smalti.alignment.records import (
    IN_DELETION,
    MIN_BASE_QUALITY,
    MIN_MAPQ,
    NOT_COVERED,
    ReadBuffer,
    Record,
    compute_duplicate_key,
    find_base_index,
    find_first_overlap,
    is_trusted,
)
from smalti.core.jit import njit_inline, njit_no_refcount
from smalti.genome.bases import N

# The values of a fragment's `state`. Only HIGH_QUALITY fragments count towards an allele.
HIGH_QUALITY = 0
LOW_BASE_QUALITY = 1
LOW_MAPQ = 2
MATES_DISAGREE = 3
DELETED = 4

UNPHASED = -1

_DUPLICATE_SEARCH_DISTANCE = 8
"""In fragments. Duplicates share a start, so they are close together in a pileup."""

_MAPQ_RANK = 256
"""Exceeds any base quality, so that passing MIN_MAPQ decides first which mate represents a fragment."""

FRAGMENT_DTYPE = np.dtype(
    [
        ("read_index", "i4"),  # the record of the mate with the better base
        ("base_index", "i4"),  # of that base in ReadBuffer.bases, or IN_DELETION
        ("mate_base_index", "i4"),  # of the other mate's base; negative if it has none at this position
        ("base", "u1"),  # N at a variant that is not an SNV
        ("allele", "u1"),  # REF_ALLELE, ALT_ALLELE or OTHER_ALLELE; set by `fill_variant_pileup`
        ("quality", "u1"),
        ("state", "u1"),
        ("haplotype", "i1"),  # 0 or 1 in the nearest phase block, 2 or 3 in any other, or UNPHASED
    ]
)

type FragmentArray = NDArray[np.void]
"""An array of FRAGMENT_DTYPE."""


def allocate_pileup(reads: ReadBuffer) -> FragmentArray:
    """Allocate a buffer that is large enough for the pileup at any position of `reads`."""
    return np.empty(len(reads.records), FRAGMENT_DTYPE)


@njit_no_refcount
def _rank_base(reads: ReadBuffer, read: Record, base_index: int) -> int:
    if base_index < 0:
        return base_index
    base_quality = int(reads.qualities[base_index]) * (reads.bases[base_index] != N)
    return base_quality + _MAPQ_RANK * (read.mapq >= MIN_MAPQ)


@njit_no_refcount
def _is_high_quality(reads: ReadBuffer, read: Record, base_index: int) -> bool:
    return (
        base_index >= 0
        and read.mapq >= MIN_MAPQ
        and reads.qualities[base_index] >= MIN_BASE_QUALITY
        and reads.bases[base_index] != N
    )


@njit_inline
def fill_fragment(reads: ReadBuffer, read_index: int, position: int, fragment: Record) -> bool:
    """Merge a read and its mate at `position` into `fragment`, an element of FRAGMENT_DTYPE.

    Returns:
        False, leaving `fragment` unchanged, if the read is not counted, does not cover `position`,
        or has an earlier mate that does.
    """
    records = reads.records
    read = records[read_index]
    if not read.is_counted or not is_trusted(read, position):
        return False
    base_index = find_base_index(reads, read, position)
    if base_index == NOT_COVERED:
        return False
    best_read_index = read_index
    mate_base_index = NOT_COVERED
    mates_disagree = False
    if read.mate >= 0 and is_trusted(records[read.mate], position):
        mate = records[read.mate]
        mate_base_index = find_base_index(reads, mate, position)
        if mate_base_index != NOT_COVERED:
            if read.mate < read_index:
                return False
            mates_disagree = (
                _is_high_quality(reads, read, base_index)
                and _is_high_quality(reads, mate, mate_base_index)
                and reads.bases[base_index] != reads.bases[mate_base_index]
            )
            if _rank_base(reads, mate, mate_base_index) > _rank_base(reads, read, base_index):
                best_read_index = read.mate
                base_index, mate_base_index = mate_base_index, base_index

    fragment.read_index = best_read_index
    fragment.base_index = base_index
    fragment.mate_base_index = mate_base_index
    fragment.haplotype = UNPHASED
    fragment.base = N if base_index == IN_DELETION else reads.bases[base_index]
    fragment.quality = 0 if base_index == IN_DELETION else reads.qualities[base_index]
    if records[best_read_index].mapq < MIN_MAPQ:
        fragment.state = LOW_MAPQ
    elif base_index == IN_DELETION:
        fragment.state = DELETED
    elif mates_disagree:
        fragment.state = MATES_DISAGREE
    elif _is_high_quality(reads, records[best_read_index], base_index):
        fragment.state = HIGH_QUALITY
    else:
        fragment.state = LOW_BASE_QUALITY
    return True


@njit_no_refcount
def fill_pileup(reads: ReadBuffer, position: int, pileup_buffer: FragmentArray) -> int:
    """Write the fragments that cover `position` to the start of `pileup_buffer`, and return their count."""
    records = reads.records
    fragment_count = 0
    for read_index in range(find_first_overlap(records, position), len(records)):
        if records[read_index].start > position:
            break
        fragment_count += fill_fragment(reads, read_index, position, pileup_buffer[fragment_count])
    return fragment_count


@njit_no_refcount
def find_nearby_mate(reads: ReadBuffer, read: Record, position: int) -> int:
    """Return the index of the mate if it is within MARGIN of `position`, and otherwise -1.

    Whether a more distant mate is buffered depends on the batch boundaries, so results must not use it.
    """
    if read.mate < 0:
        return -1
    mate = reads.records[read.mate]
    return read.mate if mate.start <= position + MARGIN and mate.end > position - MARGIN else -1


@njit_inline
def get_fragment_base(reads: ReadBuffer, fragment: Record, position: int) -> int:
    """Return the high-quality base that either mate of `fragment` has at any `position`, or N."""
    read = reads.records[fragment.read_index]
    base_index = find_base_index(reads, read, position)
    if not _is_high_quality(reads, read, base_index) and read.mate >= 0:
        read = reads.records[read.mate]
        base_index = find_base_index(reads, read, position)
    return int(reads.bases[base_index]) if _is_high_quality(reads, read, base_index) else N


@njit_no_refcount
def estimate_duplicate_fraction(reads: ReadBuffer, pileup: FragmentArray) -> float:
    """Estimate the fraction of fragments with an earlier one's duplicate key. It is near 1 in amplicons."""
    duplicate_count = 0
    for index in range(1, len(pileup)):
        duplicate_key = compute_duplicate_key(reads.records[pileup[index].read_index])
        for earlier_index in range(max(index - _DUPLICATE_SEARCH_DISTANCE, 0), index):
            if compute_duplicate_key(reads.records[pileup[earlier_index].read_index]) == duplicate_key:
                duplicate_count += 1
                break
    return duplicate_count / max(len(pileup), 1)
