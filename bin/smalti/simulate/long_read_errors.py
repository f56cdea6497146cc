"""The base qualities and the sequencing errors of PacBio HiFi and Nanopore R10 reads.

The constants are rounded from public reads of chromosome 20: HG002 on a Sequel II, and HG003 on R10 flow
cells. benchmarks/long_read_simulation.py prints the same statistics for the real and the simulated reads.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.simulate.draws import draw_different_bases
from smalti.simulate.molecules import NO_POSITION
from smalti.simulate.sequences import reverse_complement_codes

_CONTEXT_LENGTH = 5  # bases, centred on the one that is called
_SITE_PERIOD = 262_147  # bases after which the sequence of site factors repeats
_TRANSITION_XOR = 2  # on a base code, swaps A with G and C with T

# Qualities are looked up by a standard normal score, which is quantized over this range.
_MAX_SCORE = 5
_SCORE_STEP_COUNT = 1024
_SCORE_KERNEL_LENGTH = 11  # bases over which the scores of a read are correlated; NumPy is fastest up to 11

_HOMOPOLYMER_LENGTHS = (1, 2, 3, 4, 6, 8, 10, 14)
_MAX_HOMOPOLYMER_LENGTH = _HOMOPOLYMER_LENGTHS[-1]  # longer ones have the same error rates
_MAX_INDEL_PROBABILITY = 0.4  # of an insertion in one homopolymer, and of a deletion
_INDEL_QUALITY_RANGE = (3, 15)
_FALSE_ALARMS_PER_INDEL = 0.5  # correct homopolymers that get the low quality of an incorrect one


@dataclass(frozen=True)
class ErrorProfile:
    """The statistics of one platform's reads.

    Attributes:
        quality_quantiles: (cumulative fraction of bases, quality) points, to interpolate between.
        substitution_qualities: (reported quality, Phred-scaled substitution rate) points, likewise.
        read_variance_fraction: The part of the variance of quality scores that lies between reads.
        score_correlation: Between the quality scores of adjacent bases of a read.
        transition_weight: The rate of a transition, relative to each transversion.
        context_log_sd: Of the substitution rates of different contexts, as the read's strand has them.
        site_log_sd: Of the substitution rates of different sites with one context.
        insertion_rates: Per homopolymer, for each of _HOMOPOLYMER_LENGTHS.
        deletion_rates: Likewise.
        indel_read_log_sd: Of the indel rates of different reads.
        indel_context_log_sd: Of the indel rates of different contexts.
        extension_probabilities: That an indel is a base longer, in the shortest and the longest homopolymer.
        random_insertion_rate: Per base, of insertions that do not extend a homopolymer.
    """

    quality_quantiles: tuple[tuple[float, int], ...]
    substitution_qualities: tuple[tuple[int, int], ...]
    read_variance_fraction: float
    score_correlation: float
    transition_weight: float
    context_log_sd: float
    site_log_sd: float
    insertion_rates: tuple[float, ...]
    deletion_rates: tuple[float, ...]
    indel_read_log_sd: float
    indel_context_log_sd: float
    extension_probabilities: tuple[float, float]
    random_insertion_rate: float


HIFI_ERRORS = ErrorProfile(
    quality_quantiles=((0, 2), (0.002, 10), (0.009, 20), (0.025, 30), (0.095, 50), (0.25, 75), (0.375, 93)),
    substitution_qualities=((3, 14), (7, 18), (12, 23), (17, 28), (27, 33), (45, 39), (67, 43), (93, 50)),
    read_variance_fraction=0.45,
    score_correlation=0,
    transition_weight=1,
    context_log_sd=0.7,
    site_log_sd=1.6,
    insertion_rates=(0.0004, 0.0016, 0.0048, 0.01, 0.031, 0.07, 0.12, 0.2),
    deletion_rates=(0.0001, 0.0014, 0.0046, 0.007, 0.018, 0.03, 0.045, 0.09),
    indel_read_log_sd=1.2,
    indel_context_log_sd=0.3,
    extension_probabilities=(0.02, 0.06),
    random_insertion_rate=1.3e-4,
)

NANOPORE_ERRORS = ErrorProfile(
    quality_quantiles=((0, 2), (0.004, 5), (0.036, 10), (0.105, 20), (0.23, 30), (0.72, 40), (0.97, 50)),
    substitution_qualities=((3, 7), (7, 10), (12, 13), (17, 18), (22, 23), (27, 28), (35, 38), (50, 50)),
    read_variance_fraction=0.2,
    score_correlation=0.75,
    transition_weight=2,
    context_log_sd=1.0,
    site_log_sd=0.7,
    insertion_rates=(0.0007, 0.002, 0.0055, 0.008, 0.021, 0.075, 0.17, 0.3),
    deletion_rates=(0.003, 0.0048, 0.011, 0.025, 0.05, 0.12, 0.19, 0.3),
    indel_read_log_sd=0.7,
    indel_context_log_sd=0.7,
    extension_probabilities=(0.25, 0.5),
    random_insertion_rate=1.9e-3,
)


class LongRead(NamedTuple):
    """A read. `positions` has each base's true position on the contig, or NO_POSITION."""

    bases: NDArray[np.uint8]
    qualities: NDArray[np.uint8]
    positions: NDArray[np.int32]


def _draw_unit_mean_factors(
    log_sd: float, shape: int | tuple[int, ...], rng: np.random.Generator
) -> NDArray[np.float64]:
    return rng.lognormal(-(log_sd**2) / 2, log_sd, shape)


def _encode_contexts(bases: NDArray[np.uint8]) -> NDArray[np.uint16]:
    """Return the k-mer code of the _CONTEXT_LENGTH bases around each base."""
    padded_bases = np.pad(bases, _CONTEXT_LENGTH // 2).astype(np.uint16)
    codes = np.zeros(len(bases), np.uint16)
    for offset in range(_CONTEXT_LENGTH):
        codes <<= 2
        codes |= padded_bases[offset : offset + len(bases)]
    return codes


class LongReadSequencer:
    """Reads molecules with the errors of `profile`. `context_rng` draws the rates by context and site."""

    def __init__(self, profile: ErrorProfile, context_rng: np.random.Generator) -> None:
        self._profile = profile
        scores = np.linspace(-_MAX_SCORE, _MAX_SCORE, _SCORE_STEP_COUNT)
        fractions = [NormalDist().cdf(score) for score in scores]
        self._qualities = np.interp(fractions, *np.transpose(profile.quality_quantiles)).astype(np.uint8)
        phred_rates = np.interp(self._qualities, *np.transpose(profile.substitution_qualities))
        self._substitution_rates = 10 ** (-phred_rates / 10)
        kernel = profile.score_correlation ** np.arange(_SCORE_KERNEL_LENGTH)
        self._score_kernel = kernel * np.sqrt((1 - profile.read_variance_fraction) / (kernel**2).sum())

        context_count = 4**_CONTEXT_LENGTH
        weights = _draw_unit_mean_factors(profile.context_log_sd, (context_count, 3), context_rng)
        weights[..., _TRANSITION_XOR - 1] *= profile.transition_weight
        self._cumulative_substitution_weights = np.cumsum(weights / (2 + profile.transition_weight), axis=1)
        self._substitution_factors = self._cumulative_substitution_weights[..., -1].copy()
        self._indel_factors = _draw_unit_mean_factors(
            profile.indel_context_log_sd, context_count, context_rng
        )
        self._site_factors = _draw_unit_mean_factors(profile.site_log_sd, _SITE_PERIOD, context_rng)

        lengths = np.arange(_MAX_HOMOPOLYMER_LENGTH + 1)
        self._insertion_rates = np.interp(lengths, _HOMOPOLYMER_LENGTHS, profile.insertion_rates)
        self._deletion_rates = np.interp(lengths, _HOMOPOLYMER_LENGTHS, profile.deletion_rates)
        self._extension_probabilities = np.linspace(*profile.extension_probabilities, len(lengths))

    def sequence_molecule(
        self,
        bases: NDArray[np.uint8],
        positions: NDArray[np.int32],
        is_reverse: bool,
        rng: np.random.Generator,
    ) -> LongRead:
        """Return a read of the whole molecule `bases` at `positions`, oriented along the reference."""
        if not is_reverse:
            return self._sequence_strand(bases, positions, rng)
        read = self._sequence_strand(reverse_complement_codes(bases), positions[::-1], rng)
        return LongRead(
            reverse_complement_codes(read.bases), read.qualities[::-1], read.positions[::-1].copy()
        )

    def _sequence_strand(
        self, bases: NDArray[np.uint8], positions: NDArray[np.int32], rng: np.random.Generator
    ) -> LongRead:
        contexts = _encode_contexts(bases)
        read_score = rng.standard_normal()
        score_steps = self._draw_score_steps(len(bases), read_score, rng)
        read = LongRead(bases.copy(), self._qualities.take(score_steps), positions)

        rates = self._substitution_rates.take(score_steps) * self._substitution_factors.take(contexts)
        rates *= self._site_factors.take(positions % _SITE_PERIOD)
        error_indexes = np.flatnonzero(rng.random(len(bases)) < rates)
        weights = self._cumulative_substitution_weights[contexts[error_indexes]]
        thresholds = rng.random((len(error_indexes), 1)) * weights[:, -1:]
        read.bases[error_indexes] ^= 1 + (weights < thresholds).sum(axis=1, dtype=np.uint8)

        log_sd = self._profile.indel_read_log_sd
        read_factor = np.exp(-log_sd * read_score - log_sd**2 / 2)
        run_starts = np.flatnonzero(np.r_[True, bases[1:] != bases[:-1]])
        run_factors = read_factor * self._indel_factors.take(contexts.take(run_starts))
        copy_counts = self._draw_copy_counts(read, run_starts, run_factors, rng)
        return self._add_indels(read, copy_counts, read_factor, rng)

    def _draw_score_steps(self, length: int, read_score: float, rng: np.random.Generator) -> NDArray[np.intp]:
        """Return each base's quality score, as an index into the tables of qualities and their rates."""
        noise = rng.standard_normal(length + _SCORE_KERNEL_LENGTH - 1)
        scores = np.convolve(noise, self._score_kernel, "valid")
        scores += _MAX_SCORE + read_score * np.sqrt(self._profile.read_variance_fraction)
        scores *= _SCORE_STEP_COUNT / (2 * _MAX_SCORE)
        return scores.clip(0, _SCORE_STEP_COUNT - 1).astype(np.intp)

    def _draw_copy_counts(
        self,
        read: LongRead,
        run_starts: NDArray[np.intp],
        run_factors: NDArray[np.float64],
        rng: np.random.Generator,
    ) -> NDArray[np.int64]:
        """Return how often each base is read, and lower the qualities of the uncertain homopolymers.

        Args:
            run_starts: The index of the first base of each homopolymer, including those of one base.
            run_factors: Multiply each homopolymer's indel rates.
        """
        lengths = np.diff(run_starts, append=len(read.bases)).clip(max=_MAX_HOMOPOLYMER_LENGTH)
        insertion_rates = (self._insertion_rates.take(lengths) * run_factors).clip(max=_MAX_INDEL_PROBABILITY)
        deletion_rates = (self._deletion_rates.take(lengths) * run_factors).clip(max=_MAX_INDEL_PROBABILITY)
        indel_rates = insertion_rates + deletion_rates
        draws = rng.random(len(run_starts))
        uncertain_starts = run_starts[draws < indel_rates * (1 + _FALSE_ALARMS_PER_INDEL)]
        read.qualities[uncertain_starts] = rng.integers(*_INDEL_QUALITY_RANGE, len(uncertain_starts))

        run_indexes = np.flatnonzero(draws < indel_rates)
        starts = run_starts[run_indexes]
        indel_lengths = rng.geometric(1 - self._extension_probabilities[lengths[run_indexes]])
        is_insertion = draws[run_indexes] < insertion_rates[run_indexes]
        copy_counts = np.ones(len(read.bases), np.int64)
        copy_counts[starts[is_insertion]] += indel_lengths[is_insertion]
        for distance in range(indel_lengths.max(initial=0)):
            deleted_indexes = starts[~is_insertion & (indel_lengths > distance)] + distance
            copy_counts.put(deleted_indexes, 0, mode="clip")
        # The base after a deletion reports its uncertainty.
        following_indexes = (starts + indel_lengths)[~is_insertion]
        read.qualities.put(following_indexes, read.qualities[starts[~is_insertion]], mode="clip")
        return copy_counts

    def _add_indels(
        self, read: LongRead, copy_counts: NDArray[np.int64], read_factor: float, rng: np.random.Generator
    ) -> LongRead:
        """Return the read with each base repeated `copy_counts` times, and with random insertions."""
        length = len(read.bases)
        random_indexes = rng.integers(
            length, size=rng.poisson(length * self._profile.random_insertion_rate * read_factor)
        )
        extension_probability, _ = self._profile.extension_probabilities
        copy_counts[random_indexes] += rng.geometric(1 - extension_probability, len(random_indexes))
        source_indexes = np.repeat(np.arange(length), copy_counts)
        read = LongRead._make(array.take(source_indexes) for array in read)
        inserted_indexes = np.flatnonzero(source_indexes[:-1] == source_indexes[1:])
        read.positions[inserted_indexes] = NO_POSITION
        changed_indexes = inserted_indexes[np.isin(source_indexes[inserted_indexes], random_indexes)]
        read.bases[changed_indexes] = draw_different_bases(read.bases[changed_indexes], rng)
        read.qualities[changed_indexes] = rng.integers(*_INDEL_QUALITY_RANGE, len(changed_indexes))
        return read
