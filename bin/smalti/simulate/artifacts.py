"""Artifacts that recur at fixed loci: polymerase slippage, systematic errors and collapsed paralogs."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smalti.genome.bases import A, C, G, N, T
from smalti.genome.regions import IntervalArray
from smalti.simulate.draws import MEGABASE, draw_different_bases, draw_log_uniform, draw_poisson_positions
from smalti.simulate.instruments import Instrument
from smalti.simulate.sequencer import (
    FORWARD_STRAND,
    NO_NOISY_SITES,
    NOISY_SITE_DTYPE,
    RANDOM_BASE,
    REVERSE_STRAND,
    NoisySiteArray,
)
from smalti.simulate.sequences import draw_sequence, mutate_sequence
from smalti.simulate.variants import (
    BOTH_HAPLOTYPES,
    NO_VARIANTS,
    SimulatedVariantArray,
    create_indels,
    find_tandem_repeats,
    select_anchored_indels,
)

_MAX_SLIPPAGE_PERIOD = 4
_REFERENCE_UNIT_COUNT = 8  # the repeat length at which `Artifacts.slippage` applies
_SLIPPAGE_EXPONENT = 4  # of the number of units
_MAX_SLIPPAGE_PROBABILITY = 0.15
_SLIPPAGE_DELETION_FRACTION = 0.75

# The probability that a candidate of each type becomes a noisy site, relative to the overall rate per base.
_GGT_WEIGHT = 20
_HOMOPOLYMER_WEIGHT = 500
_STRAND_BIASED_WEIGHT = 0.2
_UNBIASED_WEIGHT = 0.1
_GERMLINE_SNV_WEIGHT = 50
_NOISY_ERROR_RATE_RANGE = (0.02, 0.4)
_MIN_NOISY_QUALITY = 10

_PARALOG_LENGTH_RANGE = (300, 10_000)
_PARALOG_DIVERGENCE_RANGE = (0.002, 0.1)
_SINGLE_PARALOG_PROBABILITY = 0.7  # that a family has one member
_PARALOG_FLANK_LENGTH = 600  # bases of unrelated sequence on each side


def create_slippage_indels(
    bases: NDArray[np.uint8], intervals: IntervalArray, rate: float
) -> SimulatedVariantArray:
    """Return a one-unit deletion and insertion for each short tandem repeat, each in a few molecules.

    Args:
        rate: The probability of slippage per molecule, in a repeat of eight units.
    """
    if not rate:
        return NO_VARIANTS
    repeats = np.array(find_tandem_repeats(bases, intervals))
    _, all_periods, _ = repeats
    starts, periods, lengths = repeats[:, all_periods <= _MAX_SLIPPAGE_PERIOD]
    relative_lengths = lengths / periods / _REFERENCE_UNIT_COUNT
    probabilities = np.minimum(rate * relative_lengths**_SLIPPAGE_EXPONENT, _MAX_SLIPPAGE_PROBABILITY)
    indels = create_indels(bases, np.r_[starts, starts], np.r_[-periods, periods])
    indels["cell_fraction"] = np.r_[
        _SLIPPAGE_DELETION_FRACTION * probabilities, (1 - _SLIPPAGE_DELETION_FRACTION) * probabilities
    ]
    indels["haplotype_mask"] = BOTH_HAPLOTYPES
    return select_anchored_indels(indels, bases)


def _create_noisy_sites(
    positions: NDArray[np.int64], strand_mask: ArrayLike, alt: ArrayLike
) -> NoisySiteArray:
    sites = np.zeros(len(positions), NOISY_SITE_DTYPE)
    sites["pos"] = positions
    sites["strand_mask"] = strand_mask
    sites["alt"] = alt
    return sites


def _draw_ggt_sites(
    bases: NDArray[np.uint8], intervals: IntervalArray, rate: float, rng: np.random.Generator
) -> Iterator[NoisySiteArray]:
    """Yield sites where the T of GGT is read as G. On the reverse strand, that is the A of ACC."""
    positions = draw_poisson_positions(intervals, _GGT_WEIGHT * rate, rng)
    ending_trinucleotides = bases.take(positions[:, None] + np.arange(-2, 1), mode="clip")
    starting_trinucleotides = bases.take(positions[:, None] + np.arange(3), mode="clip")
    yield _create_noisy_sites(positions[(ending_trinucleotides == [G, G, T]).all(axis=1)], FORWARD_STRAND, G)
    yield _create_noisy_sites(
        positions[(starting_trinucleotides == [A, C, C]).all(axis=1)], REVERSE_STRAND, C
    )


def _draw_homopolymer_sites(
    bases: NDArray[np.uint8], intervals: IntervalArray, rate: float, rng: np.random.Generator
) -> Iterator[NoisySiteArray]:
    """Yield sites where a homopolymer's signal carries over into the next cycle."""
    starts, periods, lengths = find_tandem_repeats(bases, intervals)
    is_noisy = (periods == 1) & (rng.random(len(starts)) < _HOMOPOLYMER_WEIGHT * rate)
    starts = starts[is_noisy]
    yield _create_noisy_sites(starts + lengths[is_noisy], FORWARD_STRAND, bases[starts])
    yield _create_noisy_sites(starts - 1, REVERSE_STRAND, bases[starts])


def _draw_motif_free_sites(
    bases: NDArray[np.uint8], intervals: IntervalArray, rate: float, rng: np.random.Generator
) -> Iterator[NoisySiteArray]:
    """Yield sites with one false allele on one strand, and sites with random errors on both."""
    biased_positions = draw_poisson_positions(intervals, _STRAND_BIASED_WEIGHT * rate, rng)
    unbiased_positions = draw_poisson_positions(intervals, _UNBIASED_WEIGHT * rate, rng)
    strands = rng.choice([FORWARD_STRAND, REVERSE_STRAND], len(biased_positions))
    yield _create_noisy_sites(biased_positions, strands, draw_different_bases(bases[biased_positions], rng))
    yield _create_noisy_sites(unbiased_positions, FORWARD_STRAND | REVERSE_STRAND, RANDOM_BASE)


def _draw_third_allele_sites(
    germline: SimulatedVariantArray, rate: float, rng: np.random.Generator
) -> NoisySiteArray:
    """Return germline SNVs that are misread on one strand."""
    snvs = germline[
        (germline["length_change"] == 0) & (rng.random(len(germline)) < _GERMLINE_SNV_WEIGHT * rate)
    ]
    strands = rng.choice([FORWARD_STRAND, REVERSE_STRAND], len(snvs))
    return _create_noisy_sites(snvs["pos"], strands, draw_different_bases(snvs["new_bases"][:, 0], rng))


def draw_noisy_sites(
    bases: NDArray[np.uint8],
    intervals: IntervalArray,
    germline: SimulatedVariantArray,
    sites_per_megabase: float,
    instrument: Instrument,
    rng: np.random.Generator,
) -> NoisySiteArray:
    """Return the sites of systematic sequencing error on the contig `bases`, sorted by position.

    Args:
        germline: The individual's variants on the contig, some of which gain a third allele.
        instrument: Supplies the base qualities that a site can be limited to.
    """
    if not sites_per_megabase:
        return NO_NOISY_SITES
    rate = sites_per_megabase / MEGABASE
    site_arrays = [
        *_draw_ggt_sites(bases, intervals, rate, rng),
        *_draw_homopolymer_sites(bases, intervals, rate, rng),
        *_draw_motif_free_sites(bases, intervals, rate, rng),
        _draw_third_allele_sites(germline, rate, rng),
    ]
    sites = np.concatenate(site_arrays, dtype=NOISY_SITE_DTYPE)
    sites["error_rate"] = draw_log_uniform(*_NOISY_ERROR_RATE_RANGE, len(sites), rng)
    qualities = np.flatnonzero(np.bincount(instrument.qualities.ravel()))
    sites["max_quality"] = rng.choice(
        qualities[qualities >= min(_MIN_NOISY_QUALITY, int(qualities.max()))], len(sites)
    )
    return sites[np.argsort(sites["pos"], kind="stable")]


def draw_paralog_loci(
    intervals: IntervalArray, families_per_megabase: float, rng: np.random.Generator
) -> Iterator[tuple[int, int, float]]:
    """Return the start, the length and the divergence of each locus that has a family of paralogs."""
    starts = draw_poisson_positions(intervals, families_per_megabase / MEGABASE, rng)
    lengths = draw_log_uniform(*_PARALOG_LENGTH_RANGE, len(starts), rng).astype(np.int64)
    divergences = draw_log_uniform(*_PARALOG_DIVERGENCE_RANGE, len(starts), rng)
    return zip(starts, lengths, divergences, strict=True)


def draw_paralogs(
    bases: NDArray[np.uint8], intervals: IntervalArray, families_per_megabase: float, rng: np.random.Generator
) -> Iterator[tuple[NDArray[np.uint8], int]]:
    """Yield diverged copies of parts of the contig `bases`, each with its copy number of 1 or 2."""
    for start, length, divergence in draw_paralog_loci(intervals, families_per_megabase, rng):
        source = bases[start : start + length]
        # The members of a family also differ from each other, so its alleles appear at several VAFs.
        ancestor = mutate_sequence(source[source != N], divergence / 2, rng)
        member_count = rng.geometric(_SINGLE_PARALOG_PROBABILITY) if len(ancestor) else 0
        for _ in range(member_count):
            left_flank = draw_sequence(_PARALOG_FLANK_LENGTH, rng)
            right_flank = draw_sequence(_PARALOG_FLANK_LENGTH, rng)
            paralog = np.r_[left_flank, mutate_sequence(ancestor, divergence / 2, rng), right_flank]
            yield paralog, int(rng.integers(1, 3))
