"""The depth of the callable bases, averaged over short blocks, from which sensitivity is estimated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit_no_refcount
from smalti.genome.regions import NO_INTERVALS, IntervalArray

_UNIFORM_BLOCK_LENGTH = 128
"""In bases. Depth varies little within a read's length, and a human genome's track takes under 100 MB."""

_TARGETED_BLOCK_LENGTH = 16
"""In bases. Depth falls steeply at the edge of a bait or an amplicon."""


class DepthTrack(NamedTuple):
    """Sorted, disjoint blocks of one contig, and the mean number of well-mapped reads in each."""

    blocks: IntervalArray
    depths: NDArray[np.floating]

    def select(self, intervals: IntervalArray) -> tuple["DepthTrack", NDArray[np.intp]]:
        """Return the parts of the blocks in each of `intervals`, and for each part its interval's index."""
        first_indexes = np.searchsorted(self.blocks[:, 1], intervals[:, 0], side="right")
        block_counts = np.searchsorted(self.blocks[:, 0], intervals[:, 1]) - first_indexes
        block_indexes = _expand_ranges(first_indexes, block_counts)
        interval_indexes = np.arange(len(intervals)).repeat(block_counts)
        bounds = intervals[interval_indexes]
        parts = self.blocks[block_indexes].clip(bounds[:, :1], bounds[:, 1:])
        return DepthTrack(parts, self.depths[block_indexes]), interval_indexes

    def get_lengths(self) -> NDArray[np.int64]:
        """Return the number of bases in each block."""
        return np.diff(self.blocks).ravel()


NO_DEPTH_TRACK = DepthTrack(NO_INTERVALS, np.empty(0, np.float32))

type BlockDepthArray = NDArray[np.uint16]
"""The rounded depth of each block that `split_into_blocks` makes of some intervals."""

NO_BLOCK_DEPTHS = np.empty(0, np.uint16)


def concatenate_tracks(tracks: Sequence[DepthTrack]) -> DepthTrack:
    """Join consecutive tracks of one contig."""
    return DepthTrack(*map(np.concatenate, zip(NO_DEPTH_TRACK, *tracks, strict=True)))


def _expand_ranges(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Concatenate `range(start, start + length)` for each pair."""
    return np.arange(lengths.sum()) + (starts - np.cumsum(lengths) + lengths).repeat(lengths)


def split_into_blocks(intervals: IntervalArray, is_uniform_coverage: bool) -> IntervalArray:
    """Split merged `intervals` at each multiple of the assay's block length."""
    block_length = _UNIFORM_BLOCK_LENGTH if is_uniform_coverage else _TARGETED_BLOCK_LENGTH
    first_numbers = intervals[:, 0] // block_length
    block_counts = (intervals[:, 1] - 1) // block_length + 1 - first_numbers
    starts = block_length * _expand_ranges(first_numbers, block_counts)
    bounds = intervals.repeat(block_counts, axis=0)
    return np.column_stack([starts, starts + block_length]).clip(bounds[:, :1], bounds[:, 1:])


@njit_no_refcount
def _average_blocks(depths: NDArray[np.int32], blocks: IntervalArray, means: NDArray[np.float64]) -> None:
    for index in range(len(blocks)):
        means[index] = depths[blocks[index, 0] : blocks[index, 1]].mean()


def compute_depth_track(
    depths: NDArray[np.int32], origin: int, intervals: IntervalArray, is_uniform_coverage: bool
) -> DepthTrack:
    """Average `depths`, which starts at `origin` and contains `intervals`, over their blocks."""
    blocks = split_into_blocks(intervals, is_uniform_coverage)
    means = np.empty(len(blocks))
    _average_blocks(depths, blocks - origin, means)
    return DepthTrack(blocks, means)


def merge_block_depths(
    tracks: Sequence[DepthTrack], intervals: IntervalArray, is_uniform_coverage: bool
) -> BlockDepthArray:
    """Return the depths of the blocks of `intervals`, given consecutive tracks that cover them in parts."""
    blocks = split_into_blocks(intervals, is_uniform_coverage)
    parts = concatenate_tracks(tracks)
    block_indexes = np.searchsorted(blocks[:, 1], parts.blocks[:, 0], side="right")
    depth_sums = np.bincount(block_indexes, np.rint(parts.depths * parts.get_lengths()), len(blocks))
    return np.rint(depth_sums / np.diff(blocks).ravel()).clip(max=np.iinfo(np.uint16).max).astype(np.uint16)
