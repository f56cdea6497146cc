"""The count model's hypotheses about a site. Each has one likelihood and one prior, both defined here."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.calling.genotyping import likelihoods
from smalti.calling.genotyping.likelihoods import SiteEvidence
from smalti.calling.genotyping.priors import SitePriors
from smalti.calling.genotyping.reasons import Reason

# Priors of one allele at one site, relative to that of a heterozygous genotype.
_HOMOZYGOUS_RATIO = 0.6
_CONTAMINANT_HETEROZYGOUS_RATIO = 0.6
_CONTAMINANT_HOMOZYGOUS_RATIO = 0.17


class Hypothesis(NamedTuple):
    """One explanation of a site's fragments.

    Attributes:
        site_class: INFO/CLASS of a site that it explains best; `reason` is INFO/REASON.
    """

    name: str
    site_class: str
    reason: Reason
    compute_log_likelihood: Callable[[SiteEvidence], NDArray[np.float64]]
    compute_prior: Callable[[SitePriors], NDArray[np.float64]]


def _compute_carrier_prior(priors: SitePriors, germline_ratio: float, copy_count: int) -> NDArray[np.float64]:
    """Return the probability that a diploid individual has `copy_count` copies of the allele."""
    frequency = priors.population_frequency
    genotype_frequency = 2 * frequency * (1 - frequency) if copy_count == 1 else frequency**2
    return np.maximum(germline_ratio * priors.germline, genotype_frequency)


HYPOTHESES = (
    Hypothesis(
        "mosaic",
        "mosaic",
        Reason.NONE,
        lambda evidence: likelihoods.compute_mosaic_log_likelihood(evidence.sites, evidence.errors),
        lambda priors: priors.mosaic,
    ),
    Hypothesis(
        "error",
        "reference_homozygous",
        Reason.WEAK_EVIDENCE,
        lambda evidence: likelihoods.compute_error_log_likelihood(evidence.sites, evidence.errors),
        lambda priors: np.ones_like(priors.mosaic),
    ),
    Hypothesis(
        "heterozygous",
        "heterozygous",
        Reason.GERMLINE,
        likelihoods.compute_heterozygous_log_likelihood,
        lambda priors: _compute_carrier_prior(priors, 1, 1) * priors.clustering_factor * (priors.ploidy == 2),
    ),
    Hypothesis(
        "homozygous",
        "alternative_homozygous",
        Reason.GERMLINE,
        likelihoods.compute_homozygous_log_likelihood,
        lambda priors: np.maximum(
            _HOMOZYGOUS_RATIO * priors.germline, priors.population_frequency**priors.ploidy
        ),
    ),
    Hypothesis(
        "heterozygous_contaminant",
        "artifact",
        Reason.CONTAMINATION,
        partial(likelihoods.compute_contaminant_log_likelihood, alt_copies=1),
        partial(_compute_carrier_prior, germline_ratio=_CONTAMINANT_HETEROZYGOUS_RATIO, copy_count=1),
    ),
    Hypothesis(
        "homozygous_contaminant",
        "artifact",
        Reason.CONTAMINATION,
        partial(likelihoods.compute_contaminant_log_likelihood, alt_copies=2),
        partial(_compute_carrier_prior, germline_ratio=_CONTAMINANT_HOMOZYGOUS_RATIO, copy_count=2),
    ),
    Hypothesis(
        "collapsed_paralog",
        "artifact",
        Reason.PARALOG,
        likelihoods.compute_paralog_log_likelihood,
        lambda priors: priors.collapsed_paralog,
    ),
)

HYPOTHESIS_INDEXES = {hypothesis.name: index for index, hypothesis in enumerate(HYPOTHESES)}
"""Indexes of the hypothesis axis, by name."""


def compute_log_likelihoods(evidence: SiteEvidence) -> NDArray[np.float64]:
    """Return the log likelihoods, indexed by [site, hypothesis]."""
    return np.column_stack([hypothesis.compute_log_likelihood(evidence) for hypothesis in HYPOTHESES])


def compute_log_priors(priors: SitePriors) -> NDArray[np.float64]:
    """Return the log priors, indexed by [site, hypothesis]."""
    with np.errstate(divide="ignore"):
        return np.log(np.column_stack([hypothesis.compute_prior(priors) for hypothesis in HYPOTHESES]))
