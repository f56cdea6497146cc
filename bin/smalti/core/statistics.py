"""Statistical functions that several packages share."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Z_95 = 1.959964
"""The 97.5th percentile of the standard normal distribution."""


def compute_wilson_interval(
    success_count: ArrayLike, trial_count: ArrayLike
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the lower and upper bounds of the 95% Wilson score interval of a proportion.

    The interval is [0, 1] where `trial_count` is 0.
    """
    successes = np.asarray(success_count, float)
    trials = np.asarray(trial_count, float)
    center = successes + Z_95**2 / 2
    half_width = Z_95 * np.sqrt(successes * (trials - successes) / np.maximum(trials, 1) + Z_95**2 / 4)
    denominator = trials + Z_95**2
    lower_bound = np.maximum(center - half_width, 0) / denominator
    upper_bound = np.minimum((center + half_width) / denominator, 1)
    return lower_bound, upper_bound
