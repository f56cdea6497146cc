"""Models of the base qualities that each type of instrument reports.

They approximate public HiSeq 2000, HiSeq 2500 and NovaSeq 6000 runs of NA12878: low qualities are
concentrated in a few reads, in late cycles and in read 2.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.simulate.settings import Library

_QUALITY_STRING_COUNT = 4096  # for each mate
_ILLUMINA_CROSSTALK = 0.5
_UNBIASED_CROSSTALK = 1 / 3

_NOVASEQ_HIGH_QUALITY = 37
_NOVASEQ_LOW_QUALITIES = (2, 12, 23)
_NOVASEQ_LOW_QUALITY_PROBABILITIES = (0.002, 0.4, 0.598)

# The highest quality along a HiSeq read is interpolated between these points.
_HISEQ_CYCLE_FRACTIONS = (0, 0.03, 0.1, 0.35, 0.6, 1)
_HISEQ_PEAK_QUALITIES = (34, 37, 41, 41, 36, 35)
_HISEQ_MASKED_QUALITY = 2  # the base caller's indicator for an unreliable read end


class Instrument(NamedTuple):
    """A pool of quality strings, from which each read takes one at random.

    Attributes:
        qualities: Phred qualities, indexed by [mate, string, cycle].
        cumulative_hazards: The running sum of -log(1 - error probability) along each string. One
            exponential draw then locates a read's next error, so most reads need no per-base draw.
        crosstalk: The fraction of errors that are A/C or G/T swaps, whose dyes have similar spectra.
    """

    qualities: NDArray[np.uint8]
    cumulative_hazards: NDArray[np.float64]
    crosstalk: float


def create_instrument(library: Library, rng: np.random.Generator) -> Instrument:
    """Draw the quality strings of `library.instrument`."""
    if library.instrument == "constant":
        qualities = np.full((2, 1, library.read_length), library.quality)
        crosstalk = _UNBIASED_CROSSTALK
    else:
        draw_qualities = _draw_hiseq_qualities if library.instrument == "hiseq" else _draw_novaseq_qualities
        qualities = np.stack(
            [draw_qualities(library.read_length, read_number, rng) for read_number in (1, 2)]
        )
        crosstalk = _ILLUMINA_CROSSTALK
    qualities = qualities.astype(np.uint8)
    hazards_from_q1 = -np.log1p(-(10 ** (-np.arange(1, 256) / 10)))
    return Instrument(qualities, np.cumsum(hazards_from_q1[qualities - 1], axis=2), crosstalk)


def _draw_low_quality_probabilities(
    read_length: int, mean_probability: float, dropout_probability: float, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return the probability of a low-quality call, indexed by [string, cycle].

    Args:
        dropout_probability: That a read has a low-quality tail from a random cycle onwards.
    """
    shape = (_QUALITY_STRING_COUNT, 1)
    cycle_fraction = np.linspace(0, 1, read_length)
    read_factor = rng.lognormal(-0.85, 1.3, shape)  # has a mean of 1
    has_dropout = rng.random(shape) < dropout_probability
    dropout_start = np.where(has_dropout, rng.random(shape) ** 0.5, np.inf)
    baseline_probability = np.minimum(mean_probability * read_factor * (0.3 + 1.4 * cycle_fraction), 0.5)
    return np.where(cycle_fraction > dropout_start, 0.6, baseline_probability)


def _draw_hiseq_qualities(
    read_length: int, read_number: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    probabilities = _draw_low_quality_probabilities(read_length, 0.015 * read_number, 0.05 * read_number, rng)
    peak_qualities = np.interp(np.linspace(0, 1, read_length), _HISEQ_CYCLE_FRACTIONS, _HISEQ_PEAK_QUALITIES)
    quality_loss = rng.standard_exponential(probabilities.shape) * (1.5 + 10 * probabilities)
    high_qualities = np.maximum(peak_qualities - quality_loss, 20)
    low_qualities = rng.triangular(4, 7, 26, probabilities.shape)
    qualities = np.where(
        rng.random(probabilities.shape) < probabilities, low_qualities, high_qualities
    ).round()
    has_masked_end = rng.random(_QUALITY_STRING_COUNT) < 0.004 * read_number
    mask_start = rng.uniform(0.6, 1, (_QUALITY_STRING_COUNT, 1)) * read_length
    qualities[has_masked_end[:, None] & (np.arange(read_length) > mask_start)] = _HISEQ_MASKED_QUALITY
    return qualities


def _draw_novaseq_qualities(
    read_length: int, read_number: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    probabilities = _draw_low_quality_probabilities(
        read_length, 0.02 + 0.015 * read_number, 0.01 * read_number, rng
    )
    low_qualities = rng.choice(
        _NOVASEQ_LOW_QUALITIES, probabilities.shape, p=_NOVASEQ_LOW_QUALITY_PROBABILITIES
    )
    return np.where(rng.random(probabilities.shape) < probabilities, low_qualities, _NOVASEQ_HIGH_QUALITY)
