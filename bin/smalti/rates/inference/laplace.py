"""Laplace approximations of one edge's posterior under the spike or the slab, for many parent draws at once.

The edge has a binomial likelihood and a normal prior on `log p`. The posterior is approximated on
`logit p`, where it is unimodal and has no boundary even if every site is mutated. Modes are offsets and
prior means are log ratios, as `likelihood` defines them.
"""

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit
from smalti.rates.inference.likelihood import Binomial, compute_log_density, evaluate_likelihood
from smalti.rates.inference.vector_math import HALF, ONE, ORDER_PRESERVING_FLAGS, log1p

APPROXIMATION_ROW_COUNT = 3
MODE, SCALE, PEAK = range(APPROXIMATION_ROW_COUNT)
"""The rows of an approximation: the mode and SD of `logit p`, and the log density at the mode."""

MAX_NEWTON_ITERATIONS = 200

_MAX_INITIAL_EXCESS = np.float32(3)
"""In logits. Newton's method descends slowly from far above the mode."""
_MAX_FINAL_STEP = np.float32(0.05)
"""In logits. A final step is also below half an SD."""


@njit(fastmath=ORDER_PRESERVING_FLAGS)
def compute_newton_step(
    counts: Binomial, offset: np.float32, prior_mean: np.float32, prior_precision: np.float32
) -> tuple[np.float32, np.float32, np.float32]:
    """Return a step from `offset` towards the mode, the posterior's SD, and its predicted log peak."""
    point = evaluate_likelihood(counts, offset)
    unmutated_term = (counts.unmutated_count + ONE) * point.p
    prior_term = (point.log_ratio - prior_mean) * prior_precision
    scale = ONE / np.sqrt(point.complement * point.complement * prior_precision + unmutated_term)
    z_score = ((counts.mutation_count - prior_term) * point.complement - unmutated_term) * scale
    peak = compute_log_density(point, prior_mean, prior_precision) + HALF * z_score * z_score
    return min(z_score * scale, ONE), scale, peak


@njit(fastmath=ORDER_PRESERVING_FLAGS)
def guess_mode(counts: Binomial, prior_mean: np.float32) -> np.float32:
    """Return an initial offset for Newton's method: that whose `logit p` is the prior mean of `log p`."""
    reference_odds = (counts.mutation_count + ONE) / (counts.unmutated_count + ONE)
    return min(prior_mean - log1p(reference_odds), _MAX_INITIAL_EXCESS)


@njit(fastmath=ORDER_PRESERVING_FLAGS)
def is_large_step(step: np.float32, scale: np.float32) -> bool:
    """Return whether another Newton step must follow this one."""
    return bool(np.abs(step) > min(HALF * scale, _MAX_FINAL_STEP))


@njit(fastmath=ORDER_PRESERVING_FLAGS)
def approximate_posterior(
    counts: Binomial,
    prior_means: NDArray[np.float32],
    average_mean: np.float32,
    prior_precision: np.float32,
    approximation: NDArray[np.float32],
) -> None:
    """Compute the Laplace approximation for each prior mean.

    Args:
        counts: The edge's counts.
        prior_means: The prior mean of the log ratio for each draw.
        average_mean: The mean of `prior_means`.
        prior_precision: The prior precision of the log ratio.
        approximation: The output, as (`MODE` or `SCALE` or `PEAK`, draw).
    """
    # The mode at the average prior mean, extrapolated linearly, leaves most draws one Newton step.
    mode = guess_mode(counts, average_mean)
    scale = ONE
    for _ in range(MAX_NEWTON_ITERATIONS):
        step, scale, _ = compute_newton_step(counts, mode, average_mean, prior_precision)
        mode += step
        if not is_large_step(step, scale):
            break
    mode_slope = evaluate_likelihood(counts, mode).complement * prior_precision * scale * scale
    modes = approximation[MODE]
    scales = approximation[SCALE]
    peaks = approximation[PEAK]
    for draw in range(len(prior_means)):
        modes[draw] = mode + min(mode_slope * (prior_means[draw] - average_mean), _MAX_INITIAL_EXCESS)

    for _ in range(MAX_NEWTON_ITERATIONS):
        is_unconverged = False
        for draw in range(len(prior_means)):
            step, scale, peaks[draw] = compute_newton_step(
                counts, modes[draw], prior_means[draw], prior_precision
            )
            modes[draw] += step
            scales[draw] = scale
            is_unconverged |= is_large_step(step, scale)
        if not is_unconverged:
            break
