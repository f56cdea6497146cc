"""Summaries of an edge's draws: moments, quantiles, moments by component, and convergence diagnostics."""

import math

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit
from smalti.rates.inference.vector_math import VECTORISING_FLAGS, ZERO, exp_and_expm1

CHAIN_COUNT = 4
"""An edge's draws are this many chains of equal length, concatenated."""

SUMMARY_COLUMNS = (
    *("p_mean", "p_sd", "phi_mean", "phi_sd", "pip", "rhat", "ess"),
    *("log_p_spike_mean", "log_p_spike_sd", "log_p_slab_mean", "log_p_slab_sd"),
    *("phi_spike_mean", "phi_spike_sd", "phi_slab_mean", "phi_slab_sd"),
)
"""The leading elements of a summary. The requested quantiles of `p` follow them."""

PIP_INDEX = SUMMARY_COLUMNS.index("pip")
RHAT_INDEX = SUMMARY_COLUMNS.index("rhat")
ESS_INDEX = SUMMARY_COLUMNS.index("ess")
_P_MEAN_INDEX = SUMMARY_COLUMNS.index("p_mean")
_P_SD_INDEX = SUMMARY_COLUMNS.index("p_sd")
_PHI_MEAN_INDEX = SUMMARY_COLUMNS.index("phi_mean")
_PHI_SD_INDEX = SUMMARY_COLUMNS.index("phi_sd")
_LOG_P_COMPONENTS_START = SUMMARY_COLUMNS.index("log_p_spike_mean")
_PHI_COMPONENTS_START = SUMMARY_COLUMNS.index("phi_spike_mean")
_QUANTILES_START = len(SUMMARY_COLUMNS)

_MIN_COMPONENT_DRAWS = 3
"""A component with fewer draws gets the moments of all draws."""
_MIN_VARIANCE = 1e-40
_WINSORISING_LIMIT = np.float32(3)
"""In standard deviations."""
FIRST_BISECTION_STEP = 8.0
BISECTION_STEPS = 13
"""In standard deviations, from the mean. These steps resolve a quantile to 0.002."""


@njit(fastmath=VECTORISING_FLAGS)
def _compute_moments(draws: NDArray[np.float32]) -> tuple[float, float]:
    """Compute the mean and SD of `draws`."""
    # A sum of deviations keeps the digits that a sum of the draws would lose.
    total = ZERO
    for draw in range(len(draws)):
        total += draws[draw] - draws[0]
    mean = np.float32(draws[0] + total / np.float32(len(draws)))
    sum_of_squares = ZERO
    for draw in range(len(draws)):
        deviation = draws[draw] - mean
        sum_of_squares += deviation * deviation
    return float(mean), math.sqrt(max(np.float64(sum_of_squares) / (len(draws) - 1), _MIN_VARIANCE))


@njit(fastmath=VECTORISING_FLAGS)
def _standardise_draws(draws: NDArray[np.float32], z_scores: NDArray[np.float32]) -> tuple[float, float]:
    """Fill `z_scores`, and return the mean and SD of `draws`."""
    mean, sd = _compute_moments(draws)
    for draw in range(len(draws)):
        z_scores[draw] = (draws[draw] - np.float32(mean)) * np.float32(1 / sd)
    return mean, sd


@njit(fastmath=VECTORISING_FLAGS)
def _sum_products(first: NDArray[np.float32], second: NDArray[np.float32]) -> float:
    total = ZERO
    for draw in range(min(len(first), len(second))):
        total += first[draw] * second[draw]
    return float(total)


@njit(fastmath=VECTORISING_FLAGS)
def compute_split_rhat(z_scores: NDArray[np.float32]) -> float:
    """Compute the Gelman-Rubin statistic over half chains, from draws with mean 0 and SD 1."""
    half_count = 2 * CHAIN_COUNT
    half_length = len(z_scores) // half_count
    between_squares = 0.0
    for half in range(half_count):
        half_chain = z_scores[half * half_length : (half + 1) * half_length]
        total = ZERO
        for draw in range(half_length):
            total += half_chain[draw]
        between_squares += np.float64(total) ** 2 / half_length
    within_variance = max(len(z_scores) - 1 - between_squares, 1e-9) / (half_count * (half_length - 1))
    return math.sqrt((half_length - 1 + between_squares / (half_count - 1) / within_variance) / half_length)


@njit(fastmath=VECTORISING_FLAGS)
def estimate_effective_size(z_scores: NDArray[np.float32]) -> float:
    """Estimate the ESS by Geyer's initial monotone sequence, from draws with mean 0 and SD 1."""
    draw_count = len(z_scores)
    pair_sum = 1 + _sum_products(z_scores, z_scores[1:]) / draw_count
    autocorrelation_time = 2 * pair_sum - 1
    for lag in range(2, draw_count // 2, 2):
        lagged_products = _sum_products(z_scores, z_scores[lag:]) + _sum_products(
            z_scores, z_scores[lag + 1 :]
        )
        pair_sum = min(pair_sum, lagged_products / draw_count)
        if pair_sum <= 0:
            break
        autocorrelation_time += 2 * pair_sum
    return draw_count / max(autocorrelation_time, 1.0)


@njit(fastmath=VECTORISING_FLAGS)
def _diagnose_convergence(z_scores: NDArray[np.float32]) -> tuple[float, float]:
    """Return the bulk R-hat and ESS. `z_scores` is winsorised in place, since one outlier would dominate."""
    total = ZERO
    sum_of_squares = ZERO
    for draw in range(len(z_scores)):
        z_scores[draw] = min(max(z_scores[draw], -_WINSORISING_LIMIT), _WINSORISING_LIMIT)
        total += z_scores[draw]
        sum_of_squares += z_scores[draw] * z_scores[draw]
    mean = np.float32(total / len(z_scores))
    scale = np.float32(math.sqrt((len(z_scores) - 1) / max(np.float64(sum_of_squares - total * mean), 1e-9)))
    for draw in range(len(z_scores)):
        z_scores[draw] = (z_scores[draw] - mean) * scale
    return compute_split_rhat(z_scores), estimate_effective_size(z_scores)


@njit(fastmath=VECTORISING_FLAGS)
def find_quantile(z_scores: NDArray[np.float32], probability: float) -> float:
    """Find an order statistic of draws with mean 0 and SD 1. Branch-free bisection outruns quickselect."""
    rank = min(max(round(probability * (len(z_scores) + 1)), 1), len(z_scores))
    quantile = ZERO
    step = np.float32(FIRST_BISECTION_STEP)
    for _ in range(BISECTION_STEPS):
        count_below = np.int32(0)
        for draw in range(len(z_scores)):
            count_below = np.int32(count_below + (z_scores[draw] <= quantile))
        quantile += step if count_below < rank else -step
        step *= np.float32(0.5)
    return float(quantile)


@njit(fastmath=VECTORISING_FLAGS)
def _summarise_components(
    z_scores: NDArray[np.float32],
    in_slab: NDArray[np.float32],
    mean: float,
    sd: float,
    moments: NDArray[np.float64],
) -> None:
    """Write the mean and SD of the spike's draws, then those of the slab's draws, to `moments`."""
    slab_count = ZERO
    slab_total = ZERO
    slab_squares = ZERO
    for draw in range(len(z_scores)):
        slab_count += in_slab[draw]
        slab_total += in_slab[draw] * z_scores[draw]
        slab_squares += in_slab[draw] * z_scores[draw] * z_scores[draw]
    # All z-scores sum to 0 and their squares to n - 1, which gives the spike's sums.
    for is_slab in range(2):
        count = int(slab_count) if is_slab else len(z_scores) - int(slab_count)
        z_mean = 0.0
        z_variance = 1.0
        if count >= _MIN_COMPONENT_DRAWS:
            z_mean = np.float64(slab_total if is_slab else -slab_total) / count
            sum_of_squares = np.float64(slab_squares if is_slab else len(z_scores) - 1 - slab_squares)
            z_variance = (sum_of_squares - count * z_mean * z_mean) / (count - 1)
        moments[2 * is_slab] = mean + sd * z_mean
        moments[2 * is_slab + 1] = sd * math.sqrt(max(z_variance, 1e-6))


@njit(fastmath=VECTORISING_FLAGS)
def summarise_draws(
    log_reference: float,
    log_ratios: NDArray[np.float32],
    shifts: NDArray[np.float32],
    in_slab: NDArray[np.float32],
    quantile_probabilities: NDArray[np.float64],
    summary: NDArray[np.float64],
) -> None:
    """Summarise the draws of one edge.

    Args:
        log_reference: A value near the draws of `log p`.
        log_ratios: Draws of `log p`, less `log_reference`.
        shifts: Draws of `phi`.
        in_slab: 1 for a draw from the slab and 0 for one from the spike.
        quantile_probabilities: The quantiles of `p` to compute.
        summary: The output: `SUMMARY_COLUMNS`, then the quantiles. `pip` is left to the caller.
    """
    z_scores = np.empty_like(log_ratios)
    summary[_PHI_MEAN_INDEX], summary[_PHI_SD_INDEX] = _standardise_draws(shifts, z_scores)
    _summarise_components(
        z_scores, in_slab, summary[_PHI_MEAN_INDEX], summary[_PHI_SD_INDEX], summary[_PHI_COMPONENTS_START:]
    )
    phi_rhat, phi_ess = _diagnose_convergence(z_scores)

    mean_log_ratio, log_sd = _standardise_draws(log_ratios, z_scores)
    log_mean = log_reference + mean_log_ratio
    _summarise_components(z_scores, in_slab, log_mean, log_sd, summary[_LOG_P_COMPONENTS_START:])
    for index in range(len(quantile_probabilities)):
        log_quantile = log_mean + log_sd * find_quantile(z_scores, quantile_probabilities[index])
        summary[_QUANTILES_START + index] = math.exp(min(log_quantile, 0.0))
    log_p_rhat, log_p_ess = _diagnose_convergence(z_scores)
    summary[RHAT_INDEX] = max(log_p_rhat, phi_rhat)
    summary[ESS_INDEX] = min(log_p_ess, phi_ess)

    # Relative deviations from the geometric mean avoid cancellation in the variance.
    for draw in range(len(z_scores)):
        _, z_scores[draw] = exp_and_expm1(log_ratios[draw] - np.float32(mean_log_ratio))
    mean_deviation, relative_sd = _compute_moments(z_scores)
    geometric_mean = math.exp(log_mean)
    summary[_P_MEAN_INDEX] = min(geometric_mean * (1 + mean_deviation), 1.0)
    summary[_P_SD_INDEX] = geometric_mean * relative_sd
