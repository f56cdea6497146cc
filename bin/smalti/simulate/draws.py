"""Random number streams and the distributions that the simulator's modules share."""

import zlib

import numpy as np
from numpy.typing import NDArray

from smalti.genome.regions import IntervalArray, convert_offsets_to_positions, sum_interval_lengths

MEGABASE = 1_000_000


def create_rng(seed: int, *labels: str) -> np.random.Generator:
    """Return an independent generator for each combination of `seed` and `labels`.

    With one for each purpose and contig, changing one setting leaves the other draws unchanged. The labels
    are part of the seed, so renaming one changes the simulated data.
    """
    return np.random.default_rng([seed, *(zlib.crc32(label.encode()) for label in labels)])


def draw_poisson_positions(
    intervals: IntervalArray, rate_per_base: float, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return the sorted positions of a homogeneous Poisson process over `intervals`."""
    length = sum_interval_lengths(intervals)
    offsets = rng.integers(max(length, 1), size=rng.poisson(length * rate_per_base))
    return convert_offsets_to_positions(intervals, np.sort(offsets))


def draw_log_uniform(low: float, high: float, count: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return `count` values from [low, high) whose logarithms are uniformly distributed."""
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


def draw_different_bases(bases: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Return one of the other three base codes, chosen uniformly, for each of `bases`."""
    return bases ^ rng.integers(1, 4, len(bases), np.uint8)
