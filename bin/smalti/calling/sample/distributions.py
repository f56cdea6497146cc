"""Distributions of allele counts.

Each probability is of one ordered sequence of fragments, so it has no binomial coefficient.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smalti.core.jit import njit_no_refcount


@njit_no_refcount
def _fill_log_rising_factorials(
    bases: NDArray[np.float64], counts: NDArray[np.float64], output: NDArray[np.float64]
) -> None:
    for index in range(len(output)):
        if counts[index]:
            output[index] = math.lgamma(bases[index] + counts[index]) - math.lgamma(bases[index])


def compute_log_rising_factorial(base: ArrayLike, count: ArrayLike) -> NDArray[np.float64]:
    """Return log(Gamma(base + count) / Gamma(base)), with broadcasting.

    A kernel computes it, since importing scipy.special takes longer than calling a small panel.
    """
    bases, counts = (np.array(values, float, order="C") for values in np.broadcast_arrays(base, count))
    output = np.zeros(bases.shape)
    _fill_log_rising_factorials(bases.ravel(), counts.ravel(), output.ravel())
    return output


def compute_log_beta_binomial(
    success_count: NDArray[np.integer],
    trial_count: NDArray[np.integer],
    mean: NDArray[np.floating] | float,
    overdispersion: NDArray[np.floating] | float,
) -> NDArray[np.float64]:
    """Return the log probability of a sequence of trials that share a beta-distributed probability.

    Args:
        overdispersion: The intraclass correlation of the trials, between 0 and 1.
    """
    concentration = 1 / overdispersion - 1
    return (
        compute_log_rising_factorial(mean * concentration, success_count)
        + compute_log_rising_factorial((1 - mean) * concentration, trial_count - success_count)
        - compute_log_rising_factorial(concentration, trial_count)
    )


def mix_log_likelihoods(
    core: NDArray[np.float64], outlier: NDArray[np.float64], outlier_weight: NDArray[np.floating] | float
) -> NDArray[np.float64]:
    """Return the log likelihood of a two-component mixture, from the log likelihood of each component."""
    return np.logaddexp(core + np.log1p(-outlier_weight), outlier + np.log(outlier_weight))
