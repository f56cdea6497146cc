"""Trinucleotide counts of callable sites, with each site counted once per individual."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit
from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.genome.reference import Reference
from smalti.genome.regions import NO_INTERVALS, IntervalArray, Regions, clip_intervals, merge_regions
from smalti.rates.counting.kmers import ANY_PARITY, encode_kmers, fold_sites, split_into_windows

CONTEXT_LENGTH = 3
"""In bases: a spectrum's contexts are trinucleotides."""

_FLANK_LENGTH = CONTEXT_LENGTH // 2
# Every trinucleotide, and a last element for the sites whose context is unknown.
_KMER_CODE_COUNT = 4**CONTEXT_LENGTH + 1


def count_callable_contexts(
    reference: Reference, callable_regions: Sequence[Regions], threads: int = 1
) -> NDArray[np.int64]:
    """Return site counts of shape (focal base, node), from a single pass over the reference.

    Args:
        callable_regions: One element per individual.
    """

    def count_window(window: tuple[str, IntervalArray]) -> NDArray[np.int64]:
        contig, union_intervals = window
        start = int(union_intervals[0, 0])
        end = int(union_intervals[-1, 1])
        base_codes = reference.fetch(contig, start - _FLANK_LENGTH, end + _FLANK_LENGTH)
        kmer_codes = encode_kmers(base_codes, _FLANK_LENGTH, union_intervals, ANY_PARITY)
        intervals = [
            clip_intervals(regions.get(contig, NO_INTERVALS), start, end) for regions in callable_regions
        ]
        return _count_covered_kmers(kmer_codes, np.vstack(intervals) - start)

    union_windows = list(split_into_windows(merge_regions(callable_regions)))
    window_counts = map_in_order(count_window, union_windows, threads)
    window_counts = track_progress(window_counts, len(union_windows), "counting contexts")
    return fold_sites(sum(window_counts, np.zeros(_KMER_CODE_COUNT, np.int64)), CONTEXT_LENGTH)


@njit
def _count_covered_kmers(kmer_codes: NDArray[np.integer], intervals: IntervalArray) -> NDArray[np.int64]:
    """Count each k-mer code once per interval that covers its index. The intervals may overlap."""
    coverage_changes = np.zeros(len(kmer_codes) + 1, np.int32)
    for interval_index in range(len(intervals)):
        coverage_changes[intervals[interval_index, 0]] += 1
        coverage_changes[intervals[interval_index, 1]] -= 1
    kmer_counts = np.zeros(_KMER_CODE_COUNT, np.int64)
    coverage = 0
    for offset in range(len(kmer_codes)):
        coverage += coverage_changes[offset]
        kmer_counts[kmer_codes[offset]] += coverage
    return kmer_counts
