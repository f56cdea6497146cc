"""Fragment counts by allele at many positions, accumulated read by read.

In a deep panel nearly every position has a candidate. A pileup for each position would load every read
from memory once for each of its bases.
"""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.pileup import FRAGMENT_DTYPE, HIGH_QUALITY, LOW_MAPQ, FragmentArray, fill_fragment
from smalti.alignment.records import (
    MIN_BASE_QUALITY,
    MIN_MAPQ,
    REVERSE,
    ReadBuffer,
    Record,
    find_first_overlap,
    is_f1r2,
)
from smalti.alignment.window import ReadWindow
from smalti.core.jit import njit_no_refcount
from smalti.genome.bases import N

ALLELE_COUNTS_DTYPE = np.dtype(
    [
        ("fragment_count", "i4"),  # at any quality
        ("low_mapq_count", "i4"),
        # The other fields cover high-quality fragments only. Arrays are indexed by base code.
        ("error_sum", "f8"),  # of the probability, from base quality, of a miscall as one specific base
        ("base_counts", "i4", 4),
        ("forward_counts", "i4", 4),
        ("f1r2_counts", "i4", 4),
        ("quality_sums", "i4", 4),  # incomplete for the reference base
    ]
)

type AlleleCountsArray = NDArray[np.void]
"""An array of ALLELE_COUNTS_DTYPE."""

_BASE_QUALITIES = np.arange(256)
_ERROR_BY_QUALITY = 10 ** (-_BASE_QUALITIES / 10) / 3
"""A fragment's contribution to `error_sum`."""


@njit_no_refcount
def _add_fragment(reads: ReadBuffer, fragment: Record, counts: Record) -> None:
    counts.fragment_count += 1
    counts.low_mapq_count += fragment.state == LOW_MAPQ
    if fragment.state == HIGH_QUALITY:
        counts.error_sum += _ERROR_BY_QUALITY[fragment.quality]
        counts.base_counts[fragment.base] += 1
        read = reads.records[fragment.read_index]
        counts.forward_counts[fragment.base] += not read.flag & REVERSE
        counts.f1r2_counts[fragment.base] += is_f1r2(read)
        counts.quality_sums[fragment.base] += fragment.quality


@njit_no_refcount
def _is_simple_alignment(read: Record) -> bool:
    is_untrimmed = read.trusted_start == read.start and read.trusted_end == read.end
    return read.is_gapless and is_untrimmed and read.mapq >= MIN_MAPQ


@njit_no_refcount
def _accumulate_counts(
    reads: ReadBuffer,
    positions: NDArray[np.int64],
    reference_bases: NDArray[np.uint8],
    allele_counts: AlleleCountsArray,
    fragment_buffer: FragmentArray,
) -> None:
    records = reads.records
    first_position_index = 0
    for read_index in range(find_first_overlap(records, positions[0]), len(records)):
        read = records[read_index]
        while positions[first_position_index] < read.start:
            first_position_index += 1
            if first_position_index == len(positions):
                return
        if not read.is_counted or positions[first_position_index] >= read.end:
            continue
        # Local copies keep these fields in registers throughout the inner loop.
        mate = records[read.mate] if read.mate >= 0 else read
        mate_start = mate.start
        mate_end = mate.end
        read_end = read.end
        # In a gapless read, position + shift is the index of the aligned base.
        read_shift = read.base_offset + read.leading_clip - read.start
        mate_shift = mate.base_offset + mate.leading_clip - mate.start
        is_later_mate = 0 <= read.mate < read_index
        is_forward = not read.flag & REVERSE
        is_mate_forward = not mate.flag & REVERSE
        is_read_f1r2 = is_f1r2(read)
        is_mate_f1r2 = is_f1r2(mate)
        allows_fast_path = _is_simple_alignment(read) and _is_simple_alignment(mate)
        for position_index in range(first_position_index, len(positions)):
            position = positions[position_index]
            ref = reference_bases[position_index]
            counts = allele_counts[position_index]
            if position >= read_end:
                break
            if allows_fast_path and ref != N:
                # Most fragments have the reference base, and need none of the branches of `fill_fragment`.
                mates_overlap = mate_start <= position < mate_end
                if mates_overlap and is_later_mate:
                    continue
                base_index = np.uintp(read_shift + position)
                mate_base_index = np.uintp((mate_shift if mates_overlap else read_shift) + position)
                if reads.bases[base_index] == ref and reads.bases[mate_base_index] == ref:
                    quality = max(reads.qualities[base_index], reads.qualities[mate_base_index])
                    is_mate_better = quality > reads.qualities[base_index]
                    counts.fragment_count += 1
                    if quality >= MIN_BASE_QUALITY:
                        counts.error_sum += _ERROR_BY_QUALITY[quality]
                        counts.base_counts[ref] += 1
                        counts.forward_counts[ref] += is_mate_forward if is_mate_better else is_forward
                        counts.f1r2_counts[ref] += is_mate_f1r2 if is_mate_better else is_read_f1r2
                    continue
            if fill_fragment(reads, read_index, position, fragment_buffer[0]):
                _add_fragment(reads, fragment_buffer[0], counts)


def count_alleles(window: ReadWindow, positions: NDArray[np.int64]) -> AlleleCountsArray:
    """Count the fragments of each allele at each of `positions`, which are 0-based and may repeat."""
    unique_positions, inverse_indexes = np.unique(positions, return_inverse=True)
    allele_counts = np.zeros(len(unique_positions), ALLELE_COUNTS_DTYPE)
    if len(unique_positions):
        reference_bases = window.reference[unique_positions - window.start]
        fragment_buffer = np.empty(1, FRAGMENT_DTYPE)
        _accumulate_counts(window.reads, unique_positions, reference_bases, allele_counts, fragment_buffer)
    return allele_counts[inverse_indexes]
