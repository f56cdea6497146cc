"""Short windows of reads, sampled across the covered part of the genome.

Each window is drawn from the largest unsampled gap. That covers a whole genome uniformly, and finds the
few targets of a panel within a few index queries.
"""

import heapq
import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import Alignments, ReadBatch, round_down_to_index_bin
from smalti.alignment.platforms import ILLUMINA, Platform
from smalti.alignment.sites import count_fragments, find_alleles
from smalti.alignment.window import ReadWindow, build_window
from smalti.calling.sample.depth import MIN_CALLABLE_DEPTH, MIN_COVERED_DEPTH, find_interior_positions
from smalti.calling.sample.statistics import SampleStatistics, collect_window_statistics
from smalti.calling.sample.unusable_reads import ReadUsability, assess_reads
from smalti.genome import regions
from smalti.genome.assembly import AssemblyMismatchError
from smalti.genome.bases import N
from smalti.genome.regions import Regions

_WINDOW_LENGTH = 8000  # bases
_MAX_READS_PER_WINDOW = 15_000
_MAX_WINDOW_COUNT = 400
_MAX_READ_COUNT = 200_000
_MIN_WINDOW_COUNT = 8  # before _MAX_READ_COUNT applies, so that one very deep locus cannot end the sampling
_SPLIT_FRACTION_RANGE = (0.3, 0.7)  # of a gap's length
_MIN_VARIANT_VAF = 0.25  # at which a position counts as a germline variant

_MAX_MISMATCH_RATE = 0.25  # between reads and their reference; unrelated sequence has 0.75
_MIN_COMPARED_BASES = 500


class SampledWindow(NamedTuple):
    """The summary of one window. Its arrays have one element for each position from `start`.

    Attributes:
        depth: Read depth; 0 outside the target regions.
        reference: The reference's base codes.
        is_invariant: Whether the position is callable and has no germline variant.
        interior_base_count: The number of positions far from any coverage gap.
    """

    contig: str
    start: int
    depth: NDArray[np.int32]
    reference: NDArray[np.uint8]
    is_invariant: NDArray[np.bool_]
    interior_base_count: int
    read_count: int
    usability: ReadUsability
    statistics: SampleStatistics


def _summarize_window(
    batch: ReadBatch, window: ReadWindow, target_intervals: NDArray[np.int64], platform: Platform
) -> SampledWindow:
    span = slice(batch.start - window.start, batch.end - window.start)
    coverage = window.coverage[span]
    reference_bases = window.reference[span]
    is_target = regions.build_interval_mask(target_intervals, batch.start, batch.end) & (reference_bases != N)
    is_callable = is_target & (coverage["high_mapq_depth"] >= MIN_CALLABLE_DEPTH)
    sites = find_alleles(window, batch.start, batch.end, min_vaf=_MIN_VARIANT_VAF)
    sites["ploidy"] = 2
    count_fragments(window, sites)
    is_interior = find_interior_positions(window.coverage["depth"])[span] & is_target
    return SampledWindow(
        contig=batch.contig,
        start=batch.start,
        depth=coverage["depth"] * is_target,
        reference=reference_bases,
        is_invariant=is_callable & (coverage["mismatches"] < _MIN_VARIANT_VAF * coverage["high_mapq_depth"]),
        interior_base_count=int(is_interior.sum()),
        read_count=len(batch.reads.records),
        usability=assess_reads(batch.reads, batch.start, batch.end),
        statistics=collect_window_statistics(window, batch.start, is_callable, sites, platform),
    )


def check_reference_bases(alignments: Alignments, batch: ReadBatch, window: ReadWindow) -> None:
    """Raise an error if the reads of `batch` mismatch the reference too often to be aligned to it."""
    coverage = window.coverage[(window.coverage["high_mapq_depth"] > 0) & (window.reference != N)]
    if len(coverage) < _MIN_COMPARED_BASES:
        return
    mismatch_rate = float(np.mean(coverage["mismatches"] / coverage["high_mapq_depth"]))
    if mismatch_rate > _MAX_MISMATCH_RATE:
        region = f"{batch.contig}:{batch.start + 1}-{batch.end}"
        raise AssemblyMismatchError(
            alignments.path,
            f"{mismatch_rate:.0%} of its bases at {region} differ from {alignments.reference.path}",
        )


def _iterate_windows(
    alignments: Alignments, target_regions: Regions, platform: Platform
) -> Iterator[SampledWindow]:
    # The windows do not depend on --seed. The jitter only avoids splitting at every centromere.
    rng = random.Random(0)
    split_fraction = rng.uniform(*_SPLIT_FRACTION_RANGE)
    gap_heap: list[tuple[int, str, int, int]] = []

    def push_gap(contig: str, start: int, end: int) -> None:
        if start >= end:
            return
        length = regions.sum_interval_lengths(regions.clip_intervals(target_regions[contig], start, end))
        if length and alignments.may_have_reads(contig, start, end):
            heapq.heappush(gap_heap, (-length, contig, start, end))

    for contig in target_regions:
        push_gap(contig, 0, alignments.reference.lengths[contig])
    while gap_heap:
        negated_length, contig, gap_start, gap_end = heapq.heappop(gap_heap)
        gap_length = -negated_length
        intervals = regions.clip_intervals(target_regions[contig], gap_start, gap_end)
        window_start = gap_start
        if gap_length > _WINDOW_LENGTH:
            split_offset = np.array(int(gap_length * split_fraction))
            split_position = int(regions.convert_offsets_to_positions(intervals, split_offset))
            window_start = max(round_down_to_index_bin(split_position), gap_start)
            push_gap(contig, gap_start, window_start)
        intervals = regions.clip_intervals(intervals, window_start, gap_end)
        batch = next(alignments.read_batches(contig, intervals, _MAX_READS_PER_WINDOW, _WINDOW_LENGTH), None)
        if batch is not None:
            # A gap without reads draws nothing, since a BAM's index and a CRAM's rule out different ones.
            if gap_length > _WINDOW_LENGTH:
                split_fraction = rng.uniform(*_SPLIT_FRACTION_RANGE)
            push_gap(contig, batch.end, gap_end)
            window = build_window(batch, alignments.reference)
            check_reference_bases(alignments, batch, window)
            yield _summarize_window(batch, window, intervals, platform)


def sample_windows(
    alignments: Alignments, target_regions: Regions, covered_base_goal: int, platform: Platform = ILLUMINA
) -> list[SampledWindow]:
    """Sample windows from `target_regions`, and check each against the reference.

    Args:
        covered_base_goal: Sampling stops at this many covered positions, or earlier if the regions are
            exhausted or the limit on windows or reads is reached.
        platform: Affects only the windows' `statistics`.
    """
    windows: list[SampledWindow] = []
    covered_base_count = 0
    read_count = 0
    for window in _iterate_windows(alignments, target_regions, platform):
        windows.append(window)
        covered_base_count += int((window.depth >= MIN_COVERED_DEPTH).sum())
        read_count += window.read_count
        is_over_read_limit = read_count >= _MAX_READ_COUNT and len(windows) >= _MIN_WINDOW_COUNT
        if covered_base_count >= covered_base_goal or len(windows) >= _MAX_WINDOW_COUNT or is_over_read_limit:
            break
    return windows
