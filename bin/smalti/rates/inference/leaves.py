"""Summaries of leaves by quadrature. No level reads a leaf's draws, so none need be generated.

A parent's sorted draws are divided into bins, which are narrower in the tails. Given a bin and a component
of the prior, a leaf's posterior is nearly normal in `log p`. The leaf's posterior is the mixture of those.
"""

from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit
from smalti.rates.inference.level import SLAB, SPIKE, LevelData
from smalti.rates.inference.quadrature import (
    LOG_P_MEAN,
    LOG_P_THIRD_MOMENT,
    LOG_P_VARIANCE,
    P_LOG_MEAN,
    P_RELATIVE_VARIANCE,
    integrate_edges,
)
from smalti.rates.inference.summaries import BISECTION_STEPS, FIRST_BISECTION_STEP, SUMMARY_COLUMNS
from smalti.rates.inference.vector_math import HALF, ONE, VECTORISING_FLAGS, ZERO

_BIN_BOUNDARIES = np.linspace(-2.7, 2.7, 13)
"""As z-scores of the draws' ranks."""
_MAX_SKEWNESS = 0.6
_MAX_LOG_P_VARIANCE = 4.0
_MAX_NON_NORMAL_MASS = 0.002
"""A leaf's summaries are inaccurate if more of its posterior than this exceeds either limit above."""
_MIN_VARIANCE = 1e-24
"""The cube of its square root is a normal float32."""
_MAX_LOG_RATIO = 20
"""Bounds the rate of a bin, relative to its leaf's geometric mean, so that its square is finite."""
_MAX_SKEWED_Z_SCORE = np.float32(1e4)
_MAX_Z_SCORE = np.float32(6)
_TAIL_COEFFICIENTS = np.array(
    [5.383e-6, 4.88906e-5, 3.80036e-5, 3.2776263e-3, 2.11410061e-2, 4.9867347e-2, 1], np.float32
)
"""The normal tail is half this polynomial to the power -16 (Abramowitz and Stegun, 26.2.19)."""


class _BinnedDraws(NamedTuple):
    """Each row of draws as a mixture."""

    weights: NDArray[np.float32]
    """(bin)."""
    means: NDArray[np.float64]
    """(bin, row)."""
    variances: NDArray[np.float32]


@cache
def _compute_bin_ranks(draw_count: int) -> NDArray[np.int64]:
    """Return the first rank of each bin, followed by `draw_count`."""
    probabilities = np.array([0, *map(NormalDist().cdf, _BIN_BOUNDARIES), 1])
    return np.unique((draw_count * probabilities).round().astype(np.int64))


def _bin_draws(draws: NDArray[np.floating]) -> _BinnedDraws:
    """Divide each row of `draws` into bins by rank."""
    return _summarise_bins(np.sort(draws), _compute_bin_ranks(draws.shape[1]))


@njit(fastmath=VECTORISING_FLAGS)
def _summarise_bins(sorted_draws: NDArray[np.floating], ranks: NDArray[np.int64]) -> _BinnedDraws:
    bin_count = len(ranks) - 1
    weights = np.empty(bin_count, np.float32)
    means = np.empty((bin_count, len(sorted_draws)))
    variances = np.empty(means.shape, np.float32)
    for row in range(len(sorted_draws)):
        for bin_index in range(bin_count):
            draws = sorted_draws[row, ranks[bin_index] : ranks[bin_index + 1]]
            total = 0.0
            sum_of_squares = 0.0
            for index in range(len(draws)):
                deviation = np.float64(draws[index] - draws[0])
                total += deviation
                sum_of_squares += deviation * deviation
            weights[bin_index] = len(draws) / ranks[-1]
            means[bin_index, row] = draws[0] + total / len(draws)
            variances[bin_index, row] = max(sum_of_squares / len(draws) - (total / len(draws)) ** 2, 0.0)
    return _BinnedDraws(weights, means, variances)


def _mix_moments(
    weights: NDArray[np.floating], means: NDArray[np.floating], variances: NDArray[np.floating]
) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """Return the mean and variance of mixtures along the second last axis, whose weights sum to 1."""
    mean = np.einsum("...bn,...bn->...n", weights, means)
    squares = np.square(means - mean[..., None, :]) + variances
    return mean, np.einsum("...bn,...bn->...n", weights, squares).clip(_MIN_VARIANCE)


def integrate_leaves(
    level: LevelData,
    nodes: slice,
    alphas: NDArray[np.float64],
    quantile_probabilities: NDArray[np.float64],
    summaries: NDArray[np.float64],
) -> NDArray[np.bool_]:
    """Summarise leaves of one mutation type, and return a mask of those whose summaries are accurate.

    Args:
        level: A level with so many parents that alpha is independent of any one of them.
        nodes: The children of consecutive parents.
        alphas: Draws of the prior probability of the slab.
        quantile_probabilities: The quantiles of `p` to compute.
        summaries: Receives those of `summarise_draws`, except `rhat` and `ess`, as (node, statistic).
    """
    parents = _bin_draws(level.parent_draws[0, nodes.start // 4 : nodes.stop // 4])
    parent_means = parents.means.repeat(4, axis=1)
    parent_variances = parents.variances.repeat(4, axis=1)
    bayes_factors, moments, log_references = integrate_edges(level, 0, nodes, parent_means, with_moments=True)

    # These arrays are (component, parent's bin, node).
    binned_alphas = _bin_draws(alphas[None])
    weights = parents.weights[:, None] * _compute_component_probabilities(
        bayes_factors, binned_alphas.means.ravel(), binned_alphas.weights
    )
    means = np.ascontiguousarray(moments[:, :, LOG_P_MEAN])
    conditional_variances = moments[:, :, LOG_P_VARIANCE]
    # Within a bin, the posterior mean is linear in the parent's value, with this slope.
    slopes = conditional_variances / level.variances[0, nodes].T[:, None].astype(np.float32, order="C")
    added_variances = np.square(slopes) * parent_variances
    variances = np.maximum(conditional_variances + added_variances, _MIN_VARIANCE)
    sds = np.sqrt(variances)
    skewnesses = moments[:, :, LOG_P_THIRD_MOMENT] / (variances * sds)
    shift_means = means - (parent_means - log_references).astype(np.float32)
    shift_variances = conditional_variances + np.square(1 - slopes) * parent_variances

    columns = {"pip": np.minimum(weights[SLAB].sum(axis=0), 1)}
    columns |= _mix_components("phi", weights, shift_means, shift_variances)
    columns |= _mix_components("log_p", weights, means, variances)
    mean_log_ratios = columns["log_p_mean"]
    for name in ("log_p_spike_mean", "log_p_slab_mean"):
        columns[name] = columns[name] + log_references
    p_mean, p_sd = _mix_rates(
        weights,
        moments[:, :, P_LOG_MEAN] - mean_log_ratios,
        moments[:, :, P_RELATIVE_VARIANCE],
        added_variances,
    )
    geometric_means = np.exp(log_references + mean_log_ratios)
    columns["p_mean"] = np.minimum(geometric_means * p_mean, 1)
    columns["p_sd"] = geometric_means * p_sd

    for index, name in enumerate(SUMMARY_COLUMNS):
        if name in columns:
            summaries[:, index] = columns[name]
    inverse_sds = np.reciprocal(sds)
    for index, probability in enumerate(quantile_probabilities, len(SUMMARY_COLUMNS)):
        log_ratios = mean_log_ratios.copy()
        _find_quantiles(weights, means, inverse_sds, skewnesses, probability, columns["log_p_sd"], log_ratios)
        summaries[:, index] = np.exp(np.minimum(log_references + log_ratios, 0))
    is_normal = (np.abs(skewnesses) < _MAX_SKEWNESS) & (variances < _MAX_LOG_P_VARIANCE)
    return (weights * is_normal).sum(axis=(0, 1)) > 1 - _MAX_NON_NORMAL_MASS


def _mix_rates(
    weights: NDArray[np.floating],
    log_means: NDArray[np.floating],
    relative_variances: NDArray[np.floating],
    added_variances: NDArray[np.floating],
) -> tuple[NDArray[np.float64], NDArray[np.floating]]:
    """Return each node's mean and SD of a rate near 1, from arrays of (component, bin, node).

    Args:
        log_means: The log of the rate's mean, given the parent's mean in the bin.
        relative_variances: The rate's variance over its squared mean, given the same.
        added_variances: What the parent's variance within the bin adds to that of the log rate.
    """
    # The excess over 1 keeps its digits if the posterior is narrow.
    excesses = np.expm1((log_means + added_variances / 2).clip(max=_MAX_LOG_RATIO))
    inflation = np.expm1(added_variances.clip(max=_MAX_LOG_P_VARIANCE))
    variances = (relative_variances + (1 + relative_variances) * inflation) * np.square(1 + excesses)
    shape = (-1, weights.shape[-1])
    mean, variance = _mix_moments(weights.reshape(shape), excesses.reshape(shape), variances.reshape(shape))
    return 1 + mean.astype(np.float64), np.sqrt(variance)


def _mix_components(
    quantity: str, weights: NDArray[np.floating], means: NDArray[np.floating], variances: NDArray[np.floating]
) -> dict[str, NDArray[np.floating]]:
    """Return the mean and SD of `quantity` in each component and in both, from (component, bin, node)."""
    component_weights = weights.sum(axis=1)
    component_means, component_variances = _mix_moments(
        weights / component_weights[:, None], means, variances
    )
    mean, variance = _mix_moments(component_weights, component_means, component_variances)
    columns = {f"{quantity}_mean": mean, f"{quantity}_sd": np.sqrt(variance)}
    for component, name in ((SPIKE, "spike"), (SLAB, "slab")):
        columns[f"{quantity}_{name}_mean"] = component_means[component]
        columns[f"{quantity}_{name}_sd"] = np.sqrt(component_variances[component])
    return columns


@njit(fastmath=VECTORISING_FLAGS)
def _compute_component_probabilities(
    bayes_factors: NDArray[np.float32], alphas: NDArray[np.float64], alpha_weights: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Average the posterior probabilities of spike and slab over `alphas`, as (component, bin, node)."""
    bin_count, node_count = bayes_factors.shape
    probabilities = np.zeros((2, bin_count, node_count), np.float32)
    for bin_index in range(bin_count):
        for index in range(len(alphas)):
            prior_odds = np.float32(alphas[index] / (1 - alphas[index]))
            weight = alpha_weights[index]
            for node in range(node_count):
                odds = prior_odds * bayes_factors[bin_index, node]
                spike_probability = weight / (ONE + odds)
                probabilities[SPIKE, bin_index, node] += spike_probability
                probabilities[SLAB, bin_index, node] += spike_probability * odds
    return probabilities


@njit(fastmath=VECTORISING_FLAGS)
def _compute_skewed_cdf(z_score: np.float32, skewness: np.float32) -> np.float32:
    """Approximate the CDF of a nearly normal distribution with mean 0 and SD 1."""
    # Hall's monotone cubic transformation removes the skewness.
    bend = skewness * np.float32(1 / 6)
    z_score = min(max(z_score, -_MAX_SKEWED_Z_SCORE), _MAX_SKEWED_Z_SCORE)
    z_score = bend + z_score * (ONE - bend * z_score * (ONE - bend * z_score * np.float32(1 / 3)))
    distance = min(np.abs(z_score), _MAX_Z_SCORE)
    power = ZERO
    for index in range(len(_TAIL_COEFFICIENTS)):
        power = power * distance + _TAIL_COEFFICIENTS[index]
    for _ in range(4):
        power *= power
    return HALF / power if z_score < ZERO else ONE - HALF / power


@njit(fastmath=VECTORISING_FLAGS)
def _find_quantiles(
    weights: NDArray[np.float32],
    means: NDArray[np.float32],
    inverse_sds: NDArray[np.float32],
    skewnesses: NDArray[np.float32],
    probability: float,
    mixture_sds: NDArray[np.float32],
    quantiles: NDArray[np.float32],
) -> None:
    """Move `quantiles` from each node's mean to its mixture's quantile, by bisection."""
    cumulative_probabilities = np.empty_like(quantiles)
    step = FIRST_BISECTION_STEP
    for _ in range(BISECTION_STEPS):
        cumulative_probabilities.fill(ZERO)
        for component in range(weights.shape[0]):
            for bin_index in range(weights.shape[1]):
                for node in range(len(quantiles)):
                    index = (component, bin_index, node)
                    z_score = (quantiles[node] - means[index]) * inverse_sds[index]
                    cumulative_probabilities[node] += weights[index] * _compute_skewed_cdf(
                        z_score, skewnesses[index]
                    )
        for node in range(len(quantiles)):
            is_too_low = cumulative_probabilities[node] < probability
            quantiles[node] += mixture_sds[node] * (step if is_too_low else -step)
        step /= 2
