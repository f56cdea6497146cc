"""Sites as k-mer codes: the unfolded window of odd length around a position, packed at two bits per base."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit
from smalti.genome.bases import G, N
from smalti.genome.regions import Regions, clip_intervals
from smalti.rates.contexts import count_nodes, get_flank_offsets
from smalti.rates.counting.cohort import WINDOW_LENGTH

NO_SITE = -1
"""The k-mer code of a position that is not counted. As an index, it selects an array's last element."""
ANY_PARITY = -1

_BLOCK_LENGTH = 1 << 12
"""The codes of this many positions fit in the level 1 cache."""


def split_into_windows(regions: Regions) -> Iterator[tuple[str, NDArray[np.int64]]]:
    """Split `regions` at each multiple of the window size, and yield each window's contig and intervals."""
    for contig, intervals in regions.items():
        if len(intervals):
            for start in range(
                intervals[0, 0] // WINDOW_LENGTH * WINDOW_LENGTH, intervals[-1, 1], WINDOW_LENGTH
            ):
                if len(window_intervals := clip_intervals(intervals, start, start + WINDOW_LENGTH)):
                    yield contig, window_intervals


@njit
def encode_kmers(
    sequence: NDArray[np.uint8], flank: int, intervals: NDArray[np.int64], parity: int
) -> NDArray[np.int32]:
    """Return the k-mer code, or `NO_SITE`, of each position in the range that `intervals` spans.

    Args:
        sequence: The base codes of that range, extended by `flank` on each side.
        flank: The number of bases on each side of the focal base.
        intervals: The sorted 0-based intervals whose positions are sites.
        parity: The remainder modulo 2 of the 0-based positions that are sites, or `ANY_PARITY`.
    """
    window_start = intervals[0, 0]
    kmer_codes = np.full(intervals[-1, 1] - window_start, NO_SITE, np.int32)
    for interval in range(len(intervals)):
        start = intervals[interval, 0]
        end = intervals[interval, 1]
        interval_codes = kmer_codes[start - window_start : end - window_start]
        for block_start in range(0, len(interval_codes), _BLOCK_LENGTH):
            block_codes = interval_codes[block_start : block_start + _BLOCK_LENGTH]
            for index in range(len(block_codes)):
                block_codes[index] = 0
            # One pass per base of the k-mer vectorises, whereas a rolling code would not.
            for offset in range(2 * flank + 1):
                offset_bases = sequence[start - window_start + block_start + offset :]
                bit_shift = np.int32(2 * (2 * flank - offset))
                for index in range(len(block_codes)):
                    base = offset_bases[index]
                    block_codes[index] |= np.int32(NO_SITE if base == N else np.int32(base) << bit_shift)
        if parity != ANY_PARITY:
            for index in range((start + parity + 1) % 2, len(interval_codes), 2):
                interval_codes[index] = NO_SITE
    return kmer_codes


@njit
def add_kmer_counts(kmer_codes: NDArray[np.int32], kmer_counts: NDArray[np.integer]) -> None:
    """Increment `kmer_counts` at each code. Its last element is padding that absorbs `NO_SITE`."""
    for code in kmer_codes:
        kmer_counts[code] += 1


@cache
def get_folding_table(k: int) -> NDArray[np.int32]:
    """Return the flat index into (focal base, node) of the `k`-mer context of each code of `k | 1` bases."""
    flank = k // 2
    kmer_codes = np.arange(4 ** (2 * flank + 1), dtype=np.int32)

    def extract_bases(offset: int) -> NDArray[np.int32]:
        return kmer_codes >> 2 * (flank - offset) & 3

    is_reversed = extract_bases(0) >= G
    context_indexes = np.zeros_like(kmer_codes)
    for offset in (0, *get_flank_offsets(k)):
        folded_bases = np.where(is_reversed, 3 - extract_bases(-offset), extract_bases(offset))
        context_indexes = 4 * context_indexes + folded_bases
    return context_indexes


def fold_sites(kmer_counts: NDArray[np.integer], k: int) -> NDArray[np.int64]:
    """Fold counts by k-mer code, which end with the `NO_SITE` padding, into (focal base, node)."""
    site_counts = np.bincount(get_folding_table(k), kmer_counts[:-1], 2 * count_nodes(k))
    return site_counts.astype(np.int64).reshape(2, -1)


def fold_mutations(kmer_codes: NDArray[np.integer], alts: NDArray[np.integer], k: int) -> NDArray[np.int64]:
    """Return the flat index into (focal base, node, new base) of each substitution.

    Args:
        kmer_codes: The code of each site.
        alts: The new base at each site, on the reference strand.
        k: The context length.
    """
    is_reversed = (kmer_codes >> 2 * (k // 2) & 3) >= G
    return 4 * get_folding_table(k)[kmer_codes].astype(np.int64) + np.where(is_reversed, 3 - alts, alts)
