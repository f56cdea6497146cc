"""Random sequence, with the types of repeats that cause mismapping."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from smalti.genome.bases import A, C, G, T
from smalti.simulate.draws import MEGABASE, draw_different_bases, draw_log_uniform

# Indexed by a random byte. After CpG depletion, the GC content is the human genome's 41%.
_BASE_BY_BYTE = np.repeat(np.array([A, C, G, T], np.uint8), [72, 56, 56, 72])
_CPG_DEPLETION = 0.78  # the fraction of CpGs that become TpG or CpA

# Repeats per megabase, roughly as in the human genome.
_LONG_ELEMENT_DENSITY = 100
_SHORT_ELEMENT_DENSITY = 350
_MICROSATELLITE_DENSITY = 250
_MINISATELLITE_DENSITY = 10
_SEGDUP_DENSITY = 4

# Lengths in bases. The two interspersed elements resemble Alu and L1.
_SHORT_ELEMENT_LENGTH = 285
_LONG_ELEMENT_LENGTH = 6000
_MIN_TRUNCATED_ELEMENT_LENGTH = 150
_MICROSATELLITE_PERIODS = (1, 2, 2, 2, 3, 4, 4, 5)  # equally likely entries
_MINISATELLITE_PERIOD_RANGE = (8, 40)
_MINISATELLITE_LENGTH_RANGE = (80, 800)
_SEGDUP_LENGTH_RANGE = (1000, 20_000)

# A read has too few distinguishing bases to be mapped uniquely among copies that are this similar or long.
_MIN_MAPPABLE_DIVERGENCE = 0.03
_MIN_UNMAPPABLE_TANDEM_LENGTH = 70

_YOUNG_ELEMENT_FRACTION = 0.03
_YOUNG_DIVERGENCE_RANGE = (0.002, _MIN_MAPPABLE_DIVERGENCE / 2)  # from the consensus
_OLD_DIVERGENCE_RANGE = (0.05, 0.2)
_TANDEM_DIVERGENCE_RANGE = (0, 0.05)
_SEGDUP_DIVERGENCE_RANGE = (0.002, 0.1)
_INDEL_FRACTION = 0.1  # of the differences between two copies


def draw_sequence(length: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Return random base codes with the GC content and CpG depletion of the human genome."""
    bases = _BASE_BY_BYTE[rng.integers(256, size=length, dtype=np.uint8)]
    cpg_positions = np.flatnonzero((bases[:-1] == C) & (bases[1:] == G))
    uniform_draws = rng.random(len(cpg_positions))
    bases[cpg_positions[uniform_draws < _CPG_DEPLETION / 2]] = T
    bases[cpg_positions[uniform_draws > 1 - _CPG_DEPLETION / 2] + 1] = A
    return bases


def mutate_sequence(
    bases: NDArray[np.uint8], divergence: float, rng: np.random.Generator
) -> NDArray[np.uint8]:
    """Return a copy of `bases` with about `divergence` substitutions and indels per base."""
    length = len(bases)
    mutated = bases.copy()
    substituted_positions = rng.integers(
        length, size=rng.poisson(length * divergence * (1 - _INDEL_FRACTION))
    )
    mutated[substituted_positions] = draw_different_bases(mutated[substituted_positions], rng)
    copy_counts = np.ones(length, np.int64)
    for position in rng.integers(length, size=rng.poisson(length * divergence * _INDEL_FRACTION)):
        is_deletion = rng.random() < 0.5
        copy_counts[position : position + rng.geometric(0.5)] = 0 if is_deletion else 2
    return np.repeat(mutated, copy_counts)


def reverse_complement_codes(bases: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the reverse complement along the last axis of base codes that include no N."""
    return 3 - bases[..., ::-1]


def choose_strand(bases: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Return `bases` or their reverse complement, with equal probability."""
    return bases if rng.random() < 0.5 else reverse_complement_codes(bases)


@dataclass
class ContigBuilder:
    """A contig under construction, and the [start, end) intervals of its repeats."""

    bases: NDArray[np.uint8]
    repeats: list[tuple[int, int]] = field(default_factory=list)
    segdups: list[tuple[int, int]] = field(default_factory=list)
    low_mappability: list[tuple[int, int]] = field(default_factory=list)

    def overwrite_random_interval(
        self, sequence: NDArray[np.uint8], rng: np.random.Generator
    ) -> tuple[int, int]:
        """Write `sequence` at a random position and strand, and return its interval."""
        sequence = sequence[: len(self.bases)]
        start = int(rng.integers(len(self.bases) - len(sequence) + 1))
        end = start + len(sequence)
        self.bases[start:end] = choose_strand(sequence, rng)
        return start, end

    def add_repeat(
        self, sequence: NDArray[np.uint8], has_low_mappability: bool, rng: np.random.Generator
    ) -> None:
        """Write `sequence` at a random position, and record it as a repeat."""
        interval = self.overwrite_random_interval(sequence, rng)
        self.repeats.append(interval)
        if has_low_mappability:
            self.low_mappability.append(interval)


def add_repeats(contigs: list[ContigBuilder], density: float, rng: np.random.Generator) -> None:
    """Add repeats to `contigs`, at `density` times their density in the human genome."""
    short_element = draw_sequence(_SHORT_ELEMENT_LENGTH, rng)
    long_element = draw_sequence(_LONG_ELEMENT_LENGTH, rng)
    for contig in contigs:
        scale = density * len(contig.bases) / MEGABASE
        long_element_count = rng.poisson(_LONG_ELEMENT_DENSITY * scale)
        for length in draw_log_uniform(
            _MIN_TRUNCATED_ELEMENT_LENGTH, _LONG_ELEMENT_LENGTH, long_element_count, rng
        ):
            _add_interspersed_repeat(contig, long_element[-int(length) :], rng)
        for _ in range(rng.poisson(_SHORT_ELEMENT_DENSITY * scale)):
            _add_interspersed_repeat(contig, short_element, rng)
        for period in rng.choice(_MICROSATELLITE_PERIODS, rng.poisson(_MICROSATELLITE_DENSITY * scale)):
            mean_extra_length = 5 if period == 1 else 18
            _add_tandem_repeat(contig, period, 10 + rng.geometric(1 / mean_extra_length), rng)
        minisatellite_count = rng.poisson(_MINISATELLITE_DENSITY * scale)
        for length in draw_log_uniform(*_MINISATELLITE_LENGTH_RANGE, minisatellite_count, rng):
            _add_tandem_repeat(contig, int(rng.integers(*_MINISATELLITE_PERIOD_RANGE)), int(length), rng)
    # Segmental duplications come last, so that both copies contain the same repeats.
    for contig in contigs:
        segdup_count = rng.poisson(_SEGDUP_DENSITY * density * len(contig.bases) / MEGABASE)
        for length in draw_log_uniform(*_SEGDUP_LENGTH_RANGE, segdup_count, rng):
            _add_segdup(contig, contigs[rng.integers(len(contigs))], int(length), rng)


def _add_interspersed_repeat(
    contig: ContigBuilder, consensus: NDArray[np.uint8], rng: np.random.Generator
) -> None:
    is_young = rng.random() < _YOUNG_ELEMENT_FRACTION
    divergence = rng.uniform(*(_YOUNG_DIVERGENCE_RANGE if is_young else _OLD_DIVERGENCE_RANGE))
    poly_a_tail = np.full(5 + rng.geometric(1 / 12), A, np.uint8)
    element = np.r_[
        mutate_sequence(consensus, divergence, rng), mutate_sequence(poly_a_tail, divergence / 4, rng)
    ]
    contig.add_repeat(element, is_young, rng)


def _add_tandem_repeat(contig: ContigBuilder, period: int, length: int, rng: np.random.Generator) -> None:
    unit = rng.integers(4, size=period, dtype=np.uint8)
    sequence = mutate_sequence(np.resize(unit, length), rng.uniform(*_TANDEM_DIVERGENCE_RANGE), rng)
    contig.add_repeat(sequence, length >= _MIN_UNMAPPABLE_TANDEM_LENGTH, rng)


def _add_segdup(source: ContigBuilder, target: ContigBuilder, length: int, rng: np.random.Generator) -> None:
    length = min(length, len(source.bases) // 4, len(target.bases) // 4)
    start = int(rng.integers(len(source.bases) - length))
    end = start + length
    (divergence,) = draw_log_uniform(*_SEGDUP_DIVERGENCE_RANGE, 1, rng)
    target_interval = target.overwrite_random_interval(
        mutate_sequence(source.bases[start:end], divergence, rng), rng
    )
    for contig, interval in ((source, (start, end)), (target, target_interval)):
        contig.segdups.append(interval)
        if divergence < _MIN_MAPPABLE_DIVERGENCE:
            contig.low_mappability.append(interval)
