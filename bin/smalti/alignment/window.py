"""A batch of reads with its reference sequence and per-position coverage."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import MARGIN, ReadBatch
from smalti.alignment.cigar import (
    DELETION,
    INSERTION,
    SOFT_CLIP,
    consumes_query,
    consumes_reference,
    is_alignment_match,
)
from smalti.alignment.records import (
    MIN_BASE_QUALITY,
    MIN_MAPQ,
    SAME_AS_REFERENCE,
    ReadBuffer,
    Record,
    get_operation,
    is_f1r2,
)
from smalti.core.jit import njit_inline, njit_no_refcount
from smalti.core.simd import find_mismatch
from smalti.genome.bases import N
from smalti.genome.reference import Reference

MIN_CLIP_LENGTH = 8
"""In bases. Aligners soft-clip a few bases at any mismatch near a read end, so shorter clips are ignored."""

_CLEARED_BLOCK_LENGTH = 256
"""In positions. Their coverage fits in a processor's first-level cache."""

# Counts of reads, not of fragments. Only `depth` and `clips` include reads below MIN_MAPQ.
COVERAGE_DTYPE = np.dtype(
    [
        ("depth", "i4"),
        ("high_mapq_depth", "i4"),  # the depth at MIN_MAPQ or above
        ("f1r2_depth", "i4"),  # the F1R2 part of that depth
        ("mismatches", "i4"),  # at any base quality
        ("indels", "i4"),
        ("clips", "i4"),
        ("f1r2_allele_counts", "i4", 4),  # high-quality mismatches in F1R2 reads, by base code
        ("f2r1_allele_counts", "i4", 4),  # the same in F2R1 reads
    ]
)

type CoverageArray = NDArray[np.void]
"""An array of COVERAGE_DTYPE, with one element for each consecutive position."""


# The rows of `ReadWindow.columns`, each a field of COVERAGE_DTYPE.
DEPTH_COLUMN = 0
HIGH_MAPQ_DEPTH_COLUMN = 1
MISMATCHES_COLUMN = 2
_COLUMN_COUNT = 3


class ReadWindow(NamedTuple):
    """A batch's reads, with arrays that extend at least MARGIN beyond the batch on each side.

    Attributes:
        start: The 0-based contig position of offset 0 in `reference` and `coverage`.
        reference: The reference's base codes.
        coverage: The read counts at each position.
        columns: Contiguous copies of three fields of `coverage`, for passes over every position, which are
            bound by memory. Spike-ins do not update them.
        reads: The batch's reads.
        is_phased: Whether the reads are long, and their records have a `haplotype`.
    """

    start: int
    reference: NDArray[np.uint8]
    coverage: CoverageArray
    columns: NDArray[np.int32]
    reads: ReadBuffer
    is_phased: bool = False


def build_window(batch: ReadBatch, reference: Reference, margin: int = MARGIN) -> ReadWindow:
    """Fetch a batch's reference sequence and compute its coverage, in one pass over its bases."""
    window_start = batch.start - margin
    reference_bases = reference.fetch(batch.contig, window_start, batch.end + margin + 1)
    coverage = np.empty(len(reference_bases), COVERAGE_DTYPE)
    columns = np.zeros((_COLUMN_COUNT, len(coverage)), np.int32)
    window = ReadWindow(window_start, reference_bases, coverage, columns, batch.reads)
    _compute_coverage(window, coverage.view(np.uint8))
    return window


@njit_no_refcount
def count_allele_reads(coverage: Record, base: int) -> int:
    """Count the high-quality reads with a non-reference `base`, given one element of COVERAGE_DTYPE."""
    return coverage.f1r2_allele_counts[base] + coverage.f2r1_allele_counts[base]


@njit_no_refcount
def find_most_common_alt(coverage: Record) -> int:
    """Return the non-reference base with the most high-quality reads in one element of COVERAGE_DTYPE."""
    best_base = 0
    for base in range(1, N):
        if count_allele_reads(coverage, base) > count_allele_reads(coverage, best_base):
            best_base = base
    return best_base


@njit_no_refcount
def _add_depth(coverage: Record, read: Record, weight: int) -> None:
    passes_mapq = read.mapq >= MIN_MAPQ
    coverage.depth += weight
    coverage.high_mapq_depth += weight * passes_mapq
    coverage.f1r2_depth += weight * (passes_mapq and is_f1r2(read))


@njit_inline
def _add_mismatches(
    window: ReadWindow, read: Record, start_offset: int, end_offset: int, shift: int, weight: int
) -> None:
    """Count the mismatches of an aligned block, in which offset + `shift` is the index of the read's base."""
    reference = window.reference
    bases = window.reads.bases
    offset = start_offset - 1
    while True:
        offset = find_mismatch(reference, bases, shift, offset + 1, end_offset)
        if offset == end_offset:
            return
        base = bases[offset + shift]
        if base == SAME_AS_REFERENCE:
            bases[offset + shift] = reference[offset]
        elif read.mapq >= MIN_MAPQ and base != N and reference[offset] != N:
            coverage = window.coverage[offset]
            coverage.mismatches += weight
            allele_weight = weight * (window.reads.qualities[offset + shift] >= MIN_BASE_QUALITY)
            coverage.f1r2_allele_counts[base] += allele_weight * is_f1r2(read)
            coverage.f2r1_allele_counts[base] += allele_weight * (not is_f1r2(read))


@njit_inline
def _add_read(window: ReadWindow, read: Record, weight: int, has_differences: bool) -> None:
    """Count a read `weight` times. With `has_differences`, each depth is relative to the previous one."""
    coverage = window.coverage
    offset = read.start - window.start
    base_index = int(read.base_offset)
    for operation_index in range(read.operation_count if read.is_counted else 0):
        operation, length = get_operation(window.reads, read, operation_index)
        start_offset = max(offset, 0)
        end_offset = min(offset + length, len(coverage) - 1)
        if is_alignment_match(operation) and start_offset < end_offset:
            if has_differences:
                _add_depth(coverage[start_offset], read, weight)
                _add_depth(coverage[end_offset], read, -weight)
            else:
                for block_offset in range(start_offset, end_offset):
                    _add_depth(coverage[block_offset], read, weight)
            _add_mismatches(window, read, start_offset, end_offset, base_index - offset, weight)
        elif 0 <= offset < len(coverage):
            coverage[offset].indels += weight * (operation in (INSERTION, DELETION) and read.mapq >= MIN_MAPQ)
            coverage[offset].clips += weight * (operation == SOFT_CLIP and length >= MIN_CLIP_LENGTH)
        offset += length * consumes_reference(operation)
        base_index += length * consumes_query(operation)


@njit_no_refcount
def add_read_coverage(window: ReadWindow, read: Record, weight: int) -> None:
    """Add a counted read to the window's coverage, or with a `weight` of -1 remove it."""
    _add_read(window, read, weight, False)


@njit_inline
def _accumulate_depths(window: ReadWindow, start_offset: int, end_offset: int) -> None:
    """Turn the differences in a range of offsets into depths, by prefix sums, and fill the columns."""
    depth = high_mapq_depth = f1r2_depth = 0
    if 0 < start_offset < end_offset:
        previous = window.coverage[start_offset - 1]
        depth, high_mapq_depth, f1r2_depth = previous.depth, previous.high_mapq_depth, previous.f1r2_depth
    for offset in range(np.uintp(start_offset), np.uintp(end_offset)):
        coverage = window.coverage[offset]
        depth += coverage.depth
        high_mapq_depth += coverage.high_mapq_depth
        f1r2_depth += coverage.f1r2_depth
        coverage.depth = window.columns[DEPTH_COLUMN, offset] = depth
        coverage.high_mapq_depth = window.columns[HIGH_MAPQ_DEPTH_COLUMN, offset] = high_mapq_depth
        coverage.f1r2_depth = f1r2_depth
        window.columns[MISMATCHES_COLUMN, offset] = coverage.mismatches


@njit_no_refcount
def _clear_bytes(values: NDArray[np.uint8]) -> None:
    for index in range(len(values)):
        values[index] = 0


@njit_no_refcount
def _compute_coverage(window: ReadWindow, coverage_bytes: NDArray[np.uint8]) -> None:
    """Fill the uninitialized coverage. Each element is cleared, counted and summed while it is cached."""
    coverage = window.coverage
    summed_end = 0
    cleared_end = 0
    for read in window.reads.records:
        if cleared_end <= min(read.end - window.start, len(coverage) - 1):
            # No later read changes the positions before this one. A gap in coverage needs no sums.
            start_offset = min(max(read.start - window.start, 0), len(coverage))
            _accumulate_depths(window, summed_end, min(start_offset, cleared_end))
            summed_end = start_offset
            clear_end = min(max(read.end - window.start, 0) + _CLEARED_BLOCK_LENGTH, len(coverage))
            _clear_bytes(coverage_bytes[cleared_end * coverage.itemsize : clear_end * coverage.itemsize])
            cleared_end = clear_end
        _add_read(window, read, 1, True)
    _accumulate_depths(window, summed_end, cleared_end)
    _clear_bytes(coverage_bytes[cleared_end * coverage.itemsize :])
