"""A site's own error distribution, from its counts in unrelated samples.

The site's error rate varies among samples as a beta distribution, which is described by its mean and its
squared coefficient of variation (CV2).
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.sites import SiteArray
from smalti.calling.genotyping.likelihoods import compute_phase_log_ratio
from smalti.calling.genotyping.site_errors import SiteErrors
from smalti.calling.sample.distributions import compute_log_beta_binomial, compute_log_rising_factorial

_BASELINE_CV2 = 0.25
"""Added to the observed CV2: a new library may differ from the panel's by more than they differ."""

# These keep the beta distribution proper.
_MAX_MEAN_VAF = 0.99
_MAX_OVERDISPERSION = 0.5

_ERROR_PRONE_SITE_PRIOR = 1e-3
"""The probability that an allele has a systematic error that its sequence context does not predict."""

_ERROR_PRONE_LOG_RANGE = math.log(1e4)
"""The rate of such an error is log-uniform over four orders of magnitude."""


def estimate_cv2(observed_cv2: NDArray[np.float64] | float, alt_count: NDArray[Any]) -> NDArray[np.float64]:
    """Return the CV2 of the error rate in a new sample, which includes the uncertainty of the mean.

    Args:
        observed_cv2: Among the samples, beyond binomial sampling; its estimate may be negative.
        alt_count: The ALT fragments that the mean is estimated from.
    """
    return _BASELINE_CV2 + np.maximum(observed_cv2, 0) + 1 / alt_count


def compute_recurrent_error_log_likelihood(
    alt_count: NDArray[np.integer],
    depth: NDArray[np.integer],
    mean_vaf: NDArray[np.float64],
    cv2: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return the log likelihood of a sequence of fragments, under each site's error distribution."""
    mean_vaf = np.minimum(mean_vaf, _MAX_MEAN_VAF)
    overdispersion = np.minimum(cv2 * mean_vaf / (1 - mean_vaf), _MAX_OVERDISPERSION)
    return compute_log_beta_binomial(alt_count, depth, mean_vaf, overdispersion)


def _compute_error_prone_log_probability(
    alt_count: NDArray[np.float64], expected_count: NDArray[np.float64], gamma_shape: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the log posterior that a site is error-prone, given the panel's pooled ALT count.

    Args:
        expected_count: The mean of the negative binomial count at an ordinary site of this context.
    """
    log_ordinary = (
        compute_log_rising_factorial(gamma_shape, alt_count)
        - compute_log_rising_factorial(1, alt_count)
        - alt_count * np.log1p(gamma_shape / expected_count)
        - gamma_shape * np.log1p(expected_count / gamma_shape)
    )
    log_error_prone = np.log(_ERROR_PRONE_SITE_PRIOR / (alt_count * _ERROR_PRONE_LOG_RANGE))
    return -np.logaddexp(0, log_ordinary - log_error_prone)


def compute_panel_log_joint(
    sites: SiteArray, errors: SiteErrors, annotations: Mapping[str, NDArray[Any]]
) -> NDArray[np.float64]:
    """Return the log prior plus log likelihood of the panel's error; -inf where it has no counts.

    Args:
        errors: The sample's own error model, which predicts the panel's counts at an ordinary site.
        annotations: The annotator's columns.
    """
    has_counts = annotations["normal_af"] > 0
    mean_vaf = annotations["normal_af"][has_counts]
    pooled_depth = annotations["normal_pooled_depth"][has_counts]
    log_joint = np.full(len(sites), -np.inf)
    log_joint[has_counts] = _compute_error_prone_log_probability(
        mean_vaf * pooled_depth, errors.mean[has_counts] * pooled_depth, errors.gamma_shape[has_counts]
    ) + compute_recurrent_error_log_likelihood(
        sites["alt_count"][has_counts],
        sites["depth"][has_counts],
        mean_vaf,
        annotations["normal_af_cv2"][has_counts],
    )
    # A recurrent error may be linked to a haplotype, as misalignment is, so phase cannot count against it.
    listed_sites = sites[has_counts]
    vafs = listed_sites["alt_count"] / (listed_sites["depth"] + 1)
    phase_log_ratio = compute_phase_log_ratio(listed_sites, errors.select_sites(has_counts), vafs[None])[0]
    log_joint[has_counts] += np.maximum(phase_log_ratio, 0)
    return log_joint
