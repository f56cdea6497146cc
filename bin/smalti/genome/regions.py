"""Set operations on genomic intervals."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from smalti.genome.reference import Reference

type IntervalArray = NDArray[np.int64]
"""Shape (interval, 2): 0-based half-open (start, end) pairs, sorted and disjoint unless stated otherwise."""

type Regions = dict[str, IntervalArray]
"""The intervals of each contig."""

NO_INTERVALS: IntervalArray = np.empty((0, 2), np.int64)


def merge_intervals(intervals: IntervalArray, gap: int = 0) -> IntervalArray:
    """Return the union of intervals that may be unsorted, overlapping or empty.

    Args:
        gap: Intervals at most this many bases apart are joined.
    """
    intervals = intervals[intervals[:, 0] < intervals[:, 1]]
    if not len(intervals):
        return NO_INTERVALS
    starts, ends = intervals[np.argsort(intervals[:, 0], kind="stable")].T
    max_ends = np.maximum.accumulate(ends)
    is_boundary = starts[1:] > max_ends[:-1] + gap
    return np.column_stack([starts[np.r_[True, is_boundary]], max_ends[np.r_[is_boundary, True]]])


def contains_positions(intervals: IntervalArray, positions: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Return a mask of the 0-based `positions` that are within `intervals`."""
    return np.searchsorted(intervals.ravel(), positions, side="right") % 2 == 1


def overlaps_spans(intervals: IntervalArray, spans: IntervalArray) -> NDArray[np.bool_]:
    """Return a mask of the `spans`, which are nonempty and in any order, with a base in `intervals`."""
    bounds = intervals.ravel()
    start_indexes = np.searchsorted(bounds, spans[:, 0], side="right")
    return (start_indexes % 2 == 1) | (np.searchsorted(bounds, spans[:, 1]) > start_indexes)


def convert_offsets_to_positions(intervals: IntervalArray, offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the genomic position of each offset into the concatenation of `intervals`."""
    starts, ends = intervals.T
    cumulative_lengths = np.cumsum(ends - starts)
    return offsets + (ends - cumulative_lengths)[np.searchsorted(cumulative_lengths, offsets, side="right")]


def intersect_intervals(intervals: IntervalArray, other: IntervalArray) -> IntervalArray:
    """Return the positions that are in both `intervals` and `other`."""
    return _select_segments(intervals, other, is_in_other=True)


def subtract_intervals(intervals: IntervalArray, other: IntervalArray) -> IntervalArray:
    """Return the positions that are in `intervals` but not in `other`."""
    return _select_segments(intervals, other, is_in_other=False)


def _select_segments(intervals: IntervalArray, other: IntervalArray, is_in_other: bool) -> IntervalArray:
    boundaries = np.unique(np.concatenate([intervals.ravel(), other.ravel()]))
    starts = boundaries[:-1]
    is_selected = contains_positions(intervals, starts) & (contains_positions(other, starts) == is_in_other)
    return merge_intervals(np.column_stack([starts, boundaries[1:]])[is_selected])


def clip_intervals(intervals: IntervalArray, start: int, end: int) -> IntervalArray:
    """Return the part of `intervals` within `[start, end)`."""
    start_index = np.searchsorted(intervals[:, 1], start, side="right")
    end_index = np.searchsorted(intervals[:, 0], end)
    return intervals[start_index:end_index].clip(start, end)


def sum_interval_lengths(intervals: IntervalArray) -> int:
    """Return the number of bases in `intervals`."""
    return int((intervals[:, 1] - intervals[:, 0]).sum())


def find_mask_intervals(mask: NDArray[np.bool_], offset: int = 0) -> IntervalArray:
    """Return the runs of True in `mask`, whose first element is at position `offset`."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2) + offset


def build_interval_mask(intervals: IntervalArray, start: int, end: int) -> NDArray[np.bool_]:
    """Return a mask of the positions of `[start, end)` that are within `intervals`."""
    boundaries = np.concatenate([[start], clip_intervals(intervals, start, end).ravel(), [end]])
    return np.repeat(np.arange(len(boundaries) - 1) % 2 == 1, np.diff(boundaries))


def get_genome_regions(reference: Reference, contigs: Iterable[str] | None = None) -> Regions:
    """Return regions that cover each of `contigs`, or by default every contig of `reference`."""
    contigs = reference.lengths if contigs is None else contigs
    return {contig: np.array([[0, reference.lengths[contig]]]) for contig in contigs}


def stack_intervals(region_sets: Sequence[Regions], contig: str) -> IntervalArray:
    """Return the intervals that all of `region_sets` have on `contig`, neither sorted nor merged."""
    return np.vstack([regions.get(contig, NO_INTERVALS) for regions in region_sets])


def merge_regions(region_sets: Sequence[Regions]) -> Regions:
    """Return the positions that are in any of `region_sets`."""
    contigs = dict.fromkeys(contig for regions in region_sets for contig in regions)
    return {contig: merge_intervals(stack_intervals(region_sets, contig)) for contig in contigs}


def intersect_regions(region_sets: Sequence[Regions]) -> Regions:
    """Return the positions that are in all of `region_sets`, of which there must be at least one."""
    intersection = {}
    for contig in region_sets[0]:
        # All n sets contain a position if n more of their intervals start before it than end before it.
        starts, ends = np.sort(stack_intervals(region_sets, contig).T)
        shared_starts = starts[len(region_sets) - 1 :]
        intersection[contig] = merge_intervals(np.column_stack([shared_starts, ends[: len(shared_starts)]]))
    return intersection
