"""The expected SNVs of each coding gene, by their effect on its preferred transcript."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.annotation.consequence_terms import SPLICE_SITE_TERMS, Consequence
from smalti.annotation.consequences import classify_possible_snvs
from smalti.annotation.transcripts import TranscriptIndex
from smalti.genome.contigs import normalize_contig_name
from smalti.genome.ploidy import get_ploidies
from smalti.genome.regions import IntervalArray, contains_positions
from smalti.rates.prediction import RatePredictor

_PATERNAL_FRACTION = 0.8
"""Of human de novo SNVs. A son has only a maternal X, and only a paternal Y."""


class MutationGroup(IntEnum):
    """The SNVs of a gene that are counted together. The last two are unions of the others."""

    SYNONYMOUS = 0
    MISSENSE = 1
    NONSENSE = 2
    SPLICE = 3
    LOF = 4
    NONSYNONYMOUS = 5


_MISSENSE_TERMS = Consequence.MISSENSE_VARIANT | Consequence.START_LOST | Consequence.STOP_LOST
_LOF_TERMS = Consequence.STOP_GAINED | SPLICE_SITE_TERMS
GROUP_TERMS = {
    MutationGroup.SYNONYMOUS: Consequence.SYNONYMOUS_VARIANT | Consequence.STOP_RETAINED_VARIANT,
    MutationGroup.MISSENSE: _MISSENSE_TERMS,
    MutationGroup.NONSENSE: Consequence.STOP_GAINED,
    MutationGroup.SPLICE: SPLICE_SITE_TERMS,
    MutationGroup.LOF: _LOF_TERMS,
    MutationGroup.NONSYNONYMOUS: _MISSENSE_TERMS | _LOF_TERMS,
}


class TrioCounts(NamedTuple):
    """The size of a de novo study: its trios, and those whose child is male."""

    total: int
    male: float

    def count_genomes(
        self, contig: str, contig_length: int, positions: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """Return the transmitted copies of each position, weighted by the parent's relative mutation rate."""
        chromosome = normalize_contig_name(contig)
        if chromosome == "MT":
            return np.zeros(len(positions))  # A rate per nuclear generation does not apply.
        paternal_copies = (
            2 * _PATERNAL_FRACTION * (self.male if chromosome == "Y" else self.total - self.male)
        )
        maternal_copies = 2 * (1 - _PATERNAL_FRACTION) * (0 if chromosome == "Y" else self.total)
        is_haploid_in_males = get_ploidies(contig, contig_length, "male", positions) == 1
        return np.where(is_haploid_in_males, paternal_copies + maternal_copies, 2.0 * self.total)


class GeneSites(NamedTuple):
    """The counted positions of one gene."""

    positions: NDArray[np.int64]
    """Ascending and 0-based."""
    group_masks: NDArray[np.bool_]
    """Shape (MutationGroup, position, ALT code on the reference strand)."""


class GeneExpectation(NamedTuple):
    """The posterior mean and variance of a gene's expected count, by `MutationGroup`."""

    means: list[float]
    variances: list[float]


def find_gene_sites(
    transcripts: TranscriptIndex, index: int, within: IntervalArray | None = None
) -> GeneSites:
    """Return the CDS and splice sites of a coding transcript; only those in `within`, if it is specified."""
    positions, terms = classify_possible_snvs(transcripts, index)
    rows = slice(None) if within is None else contains_positions(within, positions)
    group_masks = np.array([terms[rows] & GROUP_TERMS[group].value != 0 for group in MutationGroup])
    return GeneSites(positions[rows], group_masks)


def compute_gene_expectation(
    predictor: RatePredictor, transcripts: TranscriptIndex, sites: GeneSites, trios: TrioCounts | None
) -> GeneExpectation:
    """Sum the rates of a gene's SNVs.

    Args:
        predictor: It must give rates per generation if `trios` is specified.
        trios: If None, the sums are on the predictor's own scale.
    """
    reference = transcripts.reference
    contig = transcripts.contig
    encoded_sites = predictor.encode_positions(reference, contig, sites.positions)
    weights = (
        trios.count_genomes(contig, reference.lengths[contig], sites.positions)[:, None] if trios else 1.0
    )
    sums = [predictor.sum_rates(encoded_sites, mask * weights) for mask in sites.group_masks]
    return GeneExpectation([total.mean for total in sums], list(map(predictor.compute_variance, sums)))
