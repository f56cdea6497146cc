"""The likelihoods of an individual's tissues, which share a germline genotype and have their own VAFs."""

import math

import numpy as np
from numpy.typing import NDArray

from smalti.calling.genotyping.hypotheses import HYPOTHESIS_INDEXES
from smalti.calling.sample.distributions import compute_log_beta_binomial, mix_log_likelihoods

MOSAIC = HYPOTHESIS_INDEXES["mosaic"]
ERROR = HYPOTHESIS_INDEXES["error"]
HETEROZYGOUS = HYPOTHESIS_INDEXES["heterozygous"]
HOMOZYGOUS = HYPOTHESIS_INDEXES["homozygous"]
PARALOG = HYPOTHESIS_INDEXES["collapsed_paralog"]
CONTAMINANTS = [HYPOTHESIS_INDEXES["heterozygous_contaminant"], HYPOTHESIS_INDEXES["homozygous_contaminant"]]

_TISSUE_SHARING_PROBABILITY = 0.5  # that a mosaic variant of one tissue is also in another

# Weights of two more components of a mosaic variant's VAF: uniform from 0 to 1, as in a clonal expansion,
# and close to 1, as with loss of the other haplotype.
_CLONAL_WEIGHT = 0.2
_FIXED_WEIGHT = 0.02
_UNIFORM_VAF = (0.5, 1 / 3)  # the mean and overdispersion of Beta(1, 1)

# The VAF of a heterozygous allele in a tissue with a copy-number change, and the probability of that change.
_GAINED_VAF = (0.8, 0.12)
_GAIN_PROBABILITY = 1e-3
_IMBALANCED_VAF = (0.5, 0.6)  # U-shaped: either haplotype may be lost


def compute_log_any(log_odds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the log odds that any of several independent events occurs, from those of each along axis 0."""
    total = np.full(log_odds.shape[1:], -np.inf)
    for event_log_odds in log_odds:
        total = np.logaddexp(total + np.logaddexp(0, event_log_odds), event_log_odds)
    return total


def combine_tissues(
    log_ratios: NDArray[np.float64],
    sites: NDArray[np.void],
    error_log_likelihoods: NDArray[np.float64],
    imbalance_probabilities: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return an individual's log likelihood ratios against error, indexed by [site, hypothesis].

    Every argument is indexed by [tissue, site] first. With no tissue the ratios are 0.

    Args:
        log_ratios: Each tissue's, with the hypothesis as the last axis.
        imbalance_probabilities: That the tissue has lost or gained a haplotype at the site.
    """
    combined = log_ratios.sum(axis=0)
    if len(sites) < 2:
        return combined

    def compute_log_ratio(mean_vaf: float, overdispersion: float) -> NDArray[np.float64]:
        log_likelihoods = compute_log_beta_binomial(
            sites["alt_count"], sites["depth"], mean_vaf, overdispersion
        )
        return log_likelihoods - error_log_likelihoods

    mosaic = np.logaddexp.reduce(
        [
            log_ratios[..., MOSAIC],
            math.log(_CLONAL_WEIGHT) + compute_log_ratio(*_UNIFORM_VAF),
            math.log(_FIXED_WEIGHT) + log_ratios[..., HOMOZYGOUS],
        ]
    )
    # The scale gives each tissue the burden that it has on its own.
    sharing = _TISSUE_SHARING_PROBABILITY
    log_scale = len(sites) * math.log1p(-sharing) - math.log(sharing)
    combined[:, MOSAIC] = log_scale + compute_log_any(mosaic + math.log(sharing / (1 - sharing)))

    heterozygous = mix_log_likelihoods(
        log_ratios[..., HETEROZYGOUS], compute_log_ratio(*_GAINED_VAF), _GAIN_PROBABILITY
    )
    with np.errstate(divide="ignore"):
        heterozygous = mix_log_likelihoods(
            heterozygous, compute_log_ratio(*_IMBALANCED_VAF), imbalance_probabilities
        )
    combined[:, HETEROZYGOUS] = heterozygous.sum(axis=0)
    return combined
