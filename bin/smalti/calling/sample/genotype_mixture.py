"""The distribution of REF counts at germline sites: heterozygous, homozygous or an outlier.

Only sites with a VAF of at least 0.5 are recorded. Mosaic variants lie below that, so they cannot
affect any estimate. The heterozygous component is folded accordingly.
"""

import numpy as np
from numpy.typing import NDArray

from smalti.calling.sample.distributions import compute_log_beta_binomial
from smalti.calling.sample.statistics import GermlineSiteArray

_HETEROZYGOUS_FRACTION = 0.45  # of the recorded sites of a whole genome
# A small region can have nearly any fraction, and a wrong one would bias the other parameters.
_HETEROZYGOUS_FRACTION_GRID = np.array([0.05, 0.25, _HETEROZYGOUS_FRACTION, 0.75, 0.95])
_OUTLIER_WEIGHT = 0.02
_UNIFORM_OVERDISPERSION = 1 / 3  # with a mean of 0.5, the beta distribution is then uniform

# The probability that another individual has 0, 1 or 2 REF alleles where the sample has none.
_CONTAMINANT_GENOTYPE_PRIOR = (0.58, 0.30, 0.12)
_CONTAMINANT_SHAPE = 20  # of the beta distribution of the REF fraction, given that genotype

_COUNT_BITS = 32


class GenotypeMixture:
    """The likelihoods of germline sites, each relative to that of a uniform REF fraction.

    Its arrays have one row for each distinct pair of counts, of which a genome has a few thousand.

    Attributes:
        row_indexes: The row of each site.
    """

    def __init__(self, sites: GermlineSiteArray) -> None:
        keys = sites["ref_count"].astype(np.int64) << _COUNT_BITS | sites["alt_count"]
        unique_keys, self.row_indexes, self._multiplicities = np.unique(
            keys, return_inverse=True, return_counts=True
        )
        self._ref_count, alt_count = np.divmod(unique_keys, 1 << _COUNT_BITS)
        self._depth = self._ref_count + alt_count
        self._log_uniform = compute_log_beta_binomial(
            self._ref_count, self._depth, 0.5, _UNIFORM_OVERDISPERSION
        )
        # A site with equal counts is its own mirror image.
        self._fold_weight = np.where(self._ref_count == alt_count, 0.5, 1)

    def _compute_likelihood(self, ref_fraction: float, overdispersion: float) -> NDArray[np.float64]:
        log_likelihood = compute_log_beta_binomial(self._ref_count, self._depth, ref_fraction, overdispersion)
        return np.exp(log_likelihood - self._log_uniform)

    def compute_heterozygous(self, minor_fraction: float, overdispersion: float) -> NDArray[np.float64]:
        """Return the likelihood of a heterozygous site, if one haplotype is `minor_fraction` of the DNA."""
        return self._fold_weight * (
            self._compute_likelihood(minor_fraction, overdispersion)
            + self._compute_likelihood(1 - minor_fraction, overdispersion)
        )

    def compute_homozygous(
        self, noise_rate: float, noise_shape: float, contamination: float = 0.0
    ) -> NDArray[np.float64]:
        """Return the likelihood of a homozygous site.

        Args:
            noise_rate: The mean fraction of the sample's own fragments that show REF.
            noise_shape: The shape of that fraction's distribution across sites; lower is more variable.
            contamination: The fraction of the DNA that is from another individual.
        """
        uncontaminated = self._compute_likelihood(noise_rate, noise_rate / noise_shape)
        if not contamination:
            return uncontaminated
        likelihood = _CONTAMINANT_GENOTYPE_PRIOR[0] * uncontaminated
        for ref_copies in (1, 2):
            ref_fraction = noise_rate + contamination * ref_copies / 2
            weight = _CONTAMINANT_GENOTYPE_PRIOR[ref_copies]
            likelihood += weight * self._compute_likelihood(ref_fraction, ref_fraction / _CONTAMINANT_SHAPE)
        return likelihood

    def mix_components(
        self,
        heterozygous: NDArray[np.float64],
        homozygous: NDArray[np.float64],
        heterozygous_fraction: NDArray[np.float64] | float = _HETEROZYGOUS_FRACTION,
    ) -> NDArray[np.float64]:
        """Return each row's log likelihood, from the likelihoods of the two genotypes."""
        genotyped = heterozygous_fraction * heterozygous + (1 - heterozygous_fraction) * homozygous
        return np.log((1 - _OUTLIER_WEIGHT) * genotyped + _OUTLIER_WEIGHT * 2 * self._fold_weight)

    def sum_log_likelihoods(
        self, heterozygous: NDArray[np.float64], homozygous: NDArray[np.float64]
    ) -> float:
        """Return the log likelihood of all the sites, at the best-fitting ratio of the two genotypes."""
        log_likelihoods = self.mix_components(heterozygous, homozygous, _HETEROZYGOUS_FRACTION_GRID[:, None])
        return float((self._multiplicities * log_likelihoods).sum(axis=1).max())
