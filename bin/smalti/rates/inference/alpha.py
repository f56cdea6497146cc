"""The posterior of alpha, the fraction of a level's edges that are in the slab.

The Baymer paper's Gibbs step moves alpha by about its conditional SD, which is tiny when the data are
uninformative about each indicator, so that chain mixes very slowly. Here the shifts and indicators are
integrated out, and alpha is drawn from a grid.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit
from smalti.rates.inference.level import LevelData
from smalti.rates.inference.quadrature import NODES_PER_CHUNK, integrate_edges
from smalti.rates.inference.vector_math import VECTORISING_FLAGS, log

_MAX_ABS_LOGIT = 20.0
_GRID_POINT_COUNT = 24
_GRID_REFINEMENT_COUNT = 4
_NEGLIGIBLE_LOG_MASS = -9.0
"""Relative to the mode, in nats. The next, finer grid excludes the points below it."""

_MIN_PARENT_DRAWS = 16
_BAYES_FACTORS_PER_LEVEL = 1 << 14
"""The target for edges times parent draws, which bounds the cost of a level."""

_FACTORS_PER_PRODUCT = 16
"""A product of this many capped Bayes factors cannot overflow, and is much faster than a sum of logs."""


def _tabulate_bayes_factors(level: LevelData, stride: int) -> Iterator[NDArray[np.float32]]:
    """Yield slab over spike for every `stride`th parent draw, as chunks of (draw, edge).

    The Laplace estimate of the evidence would be off by a fraction of a percent, which summed over a
    level's edges would dominate the likelihood of alpha.
    """
    for type_index, parent_draws in enumerate(level.parent_draws):
        for start in range(0, len(level.sites), NODES_PER_CHUNK):
            end = start + NODES_PER_CHUNK
            parent_log_p = parent_draws[start // 4 : end // 4, ::stride].T.repeat(4, axis=1)
            yield integrate_edges(
                level, type_index, slice(start, end), parent_log_p, with_moments=False
            ).bayes_factors


@njit(fastmath=VECTORISING_FLAGS)
def _compute_log_likelihoods(
    bayes_factors: NDArray[np.float32], alphas: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Compute the log likelihood of `alphas` (draw, point), from `bayes_factors` (draw, factor, product)."""
    log_likelihoods = np.empty(alphas.shape)
    for draw in range(len(alphas)):
        for point in range(alphas.shape[1]):
            alpha = alphas[draw, point]
            total = 0.0
            for index in range(bayes_factors.shape[2]):
                product = 1.0
                for factor in range(_FACTORS_PER_PRODUCT):
                    product *= 1 - alpha + alpha * bayes_factors[draw, factor, index]
                total += log(product)
            log_likelihoods[draw, point] = total
    return log_likelihoods


def draw_alpha(levels: Sequence[LevelData], sparsity: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """Draw one alpha for each parent draw.

    A large level's posterior barely depends on the parent draw, so it is computed for a subset of them.

    Args:
        levels: The same level of all trees that share alpha.
        sparsity: Alpha's prior is Beta(1, `sparsity`).
        rng: The source of random numbers.
    """
    draw_count = levels[0].parent_draws.shape[2]
    edge_count = sum(level.mutations.size for level in levels)
    stride = max(draw_count // max(_MIN_PARENT_DRAWS, _BAYES_FACTORS_PER_LEVEL // edge_count), 1)
    subset_size = -(-draw_count // stride)
    chunks = [chunk for level in levels for chunk in _tabulate_bayes_factors(level, stride)]
    padding = np.ones((subset_size, -edge_count % _FACTORS_PER_PRODUCT), np.float32)
    bayes_factors = np.hstack([*chunks, padding]).reshape(subset_size, _FACTORS_PER_PRODUCT, -1)

    min_logits = np.full(subset_size, -_MAX_ABS_LOGIT)
    max_logits = np.full(subset_size, _MAX_ABS_LOGIT)
    for _ in range(_GRID_REFINEMENT_COUNT):
        logit_grid = np.ascontiguousarray(np.linspace(min_logits, max_logits, _GRID_POINT_COUNT, axis=1))
        spacings = (max_logits - min_logits) / (_GRID_POINT_COUNT - 1)
        alphas = 1 / (1 + np.exp(-logit_grid))
        log_mass = (
            _compute_log_likelihoods(bayes_factors, alphas) + np.log(alphas) + sparsity * np.log1p(-alphas)
        )
        log_mass -= log_mass.max(axis=1, keepdims=True)
        supported_logits = np.where(log_mass > _NEGLIGIBLE_LOG_MASS, logit_grid, np.nan)
        min_logits = np.maximum(np.nanmin(supported_logits, axis=1) - spacings, -_MAX_ABS_LOGIT)
        max_logits = np.minimum(np.nanmax(supported_logits, axis=1) + spacings, _MAX_ABS_LOGIT)

    grid_rows = np.arange(draw_count) // stride
    cumulative_mass = np.exp(log_mass).cumsum(axis=1)[grid_rows]
    points = (cumulative_mass < rng.random((draw_count, 1)) * cumulative_mass[:, -1:]).sum(axis=1)
    jitter = spacings[grid_rows] * (rng.random(draw_count) - 0.5)
    return 1 / (1 + np.exp(-logit_grid[grid_rows, points] - jitter))
