"""The DNA that a library is made from: an individual's two haplotypes, and those of any contaminant."""

import numpy as np
from numpy.typing import NDArray

from smalti.simulate.artifacts import create_slippage_indels
from smalti.simulate.genome import Genome
from smalti.simulate.people import Individual, count_haplotypes, draw_person
from smalti.simulate.variants import SimulatedVariantArray, merge_variants

FIRST_CONTAMINANT_HAPLOTYPE = 2
"""The individual's own haplotypes are 0 and 1."""


class Specimen:
    """An individual, mixed with a second one that contributes a fraction `contamination` of the DNA."""

    def __init__(
        self, genome: Genome, individual: Individual, contamination: float, rng: np.random.Generator
    ) -> None:
        self._genome = genome
        self._individual = individual
        self._contamination = contamination
        self._rng = rng
        # Above the range of --seed, so that the contaminant is never the individual.
        contaminant_seed = int(rng.integers(2**32, 2**63))
        self._contaminant = draw_person(genome, contaminant_seed, individual.sex) if contamination else None

    def collect_variants(
        self, contig: str, bases: NDArray[np.uint8], slippage: float
    ) -> SimulatedVariantArray:
        """Return the sorted variants of every haplotype of the contig `bases`.

        Args:
            slippage: The rate of `create_slippage_indels`, whose indels are included.
        """
        slippage_indels = create_slippage_indels(bases, self._genome.target_regions[contig], slippage)
        variant_arrays = [self._individual.get_variants(contig), slippage_indels]
        if self._contaminant:
            contaminant_variants = self._contaminant.get_variants(contig)
            contaminant_variants["haplotype_mask"] <<= FIRST_CONTAMINANT_HAPLOTYPE
            variant_arrays.append(contaminant_variants)
        return merge_variants(*variant_arrays)

    def draw_haplotypes(
        self, contig: str, positions: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Return a haplotype for the fragment at each position, and a mask of those that exist there."""
        haplotypes = self._rng.integers(2, size=len(positions))
        has_haplotype = haplotypes < count_haplotypes(self._genome, contig, positions, self._individual.sex)
        is_contaminant = self._rng.random(len(positions)) < self._contamination
        return haplotypes + FIRST_CONTAMINANT_HAPLOTYPE * is_contaminant, has_haplotype
