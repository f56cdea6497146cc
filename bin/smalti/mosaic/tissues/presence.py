"""Classification of an allele in each tissue as present, absent, or covered too shallowly to decide."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from smalti.alignment.sites import MIN_ALT_FRAGMENTS
from smalti.calling.genotyping.likelihoods import compute_error_log_likelihood, compute_mosaic_log_likelihood
from smalti.calling.genotyping.site_errors import compute_site_errors
from smalti.mosaic.tissues.counting import TissueCounts

STATUSES = ("present", "absent", "too_shallow")
PRESENT, ABSENT, TOO_SHALLOW = range(len(STATUSES))

DEFAULT_ABSENT_BELOW = 0.05
"""The VAF that must be excluded for an allele to be absent. That requires a depth of at least 72."""

MIN_VALIDATED_VAF = 0.005
"""A validated allele's VAF exceeds this, as in the DeepMosaic paper."""

# The site was chosen in advance, so it needs far less evidence than a site in a genome-wide scan.
_MIN_LOG_BAYES_FACTOR = math.log(100)


class AllelePresence(NamedTuple):
    """Arrays of shape (sample, site)."""

    sites: NDArray[np.void]
    """The counted sites."""
    vafs: NDArray[np.float64]
    """The VAF, which is 0 at a depth of 0."""
    lower_bounds: NDArray[np.float64]
    """The lower bound of the VAF's exact 95% interval."""
    upper_bounds: NDArray[np.float64]
    """The upper bound of the VAF's exact 95% interval."""
    statuses: NDArray[np.int64]
    """An index into `STATUSES`."""


def compute_exact_interval(
    success_counts: NDArray[np.integer], trial_counts: NDArray[np.integer]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the bounds of the 95% Clopper-Pearson interval, which are 0 and 1 where there are no trials."""
    failure_counts = trial_counts - success_counts
    lower_bounds = betaincinv(np.maximum(success_counts, 1), failure_counts + 1, 0.025)
    upper_bounds = betaincinv(success_counts + 1, np.maximum(failure_counts, 1), 0.975)
    return np.where(success_counts > 0, lower_bounds, 0), np.where(failure_counts > 0, upper_bounds, 1)


def classify_presence(
    sample_counts: Sequence[TissueCounts], absent_below: float = DEFAULT_ABSENT_BELOW
) -> AllelePresence:
    """Classify each allele in each sample.

    Args:
        absent_below: An allele that is not present is absent if its VAF's interval is below both this and
            its lowest VAF in a sample where it is present.
    """
    sites = np.stack([counts.sites for counts in sample_counts])
    is_present = np.stack([_exceeds_error_rate(counts) for counts in sample_counts])
    vafs = sites["alt_count"] / np.maximum(sites["depth"], 1)
    lower_bounds, upper_bounds = compute_exact_interval(sites["alt_count"], sites["depth"])
    min_present_vafs = np.where(is_present, vafs, 1).min(axis=0)
    is_absent = upper_bounds < np.minimum(min_present_vafs, absent_below)
    statuses = np.select([is_present, is_absent], [PRESENT, ABSENT], TOO_SHALLOW)
    return AllelePresence(sites, vafs, lower_bounds, upper_bounds, statuses)


def _exceeds_error_rate(counts: TissueCounts) -> NDArray[np.bool_]:
    sites = counts.sites.copy()
    # At a ploidy of 1 a mosaic variant may have any VAF, so the individual's sex is not needed.
    sites["ploidy"] = 1
    errors = compute_site_errors(sites, counts.error_rates)
    log_bayes_factors = compute_mosaic_log_likelihood(sites, errors) - compute_error_log_likelihood(
        sites, errors
    )
    return (sites["alt_count"] >= MIN_ALT_FRAGMENTS) & (log_bayes_factors >= _MIN_LOG_BAYES_FACTOR)


def validate_against_control(presence: AllelePresence) -> NDArray[np.bool_]:
    """Return a mask of shape (sample, site) by DeepMosaic's rule, with the last sample as the control.

    An allele is validated if its interval is above the control's and its VAF exceeds `MIN_VALIDATED_VAF`.
    """
    return (presence.lower_bounds > presence.upper_bounds[-1]) & (presence.vafs > MIN_VALIDATED_VAF)
