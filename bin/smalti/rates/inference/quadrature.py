"""Gauss-Hermite quadrature of edges' posteriors under the spike and the slab, vectorised over the edges."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit
from smalti.rates.inference.laplace import (
    MAX_NEWTON_ITERATIONS,
    compute_newton_step,
    guess_mode,
    is_large_step,
)
from smalti.rates.inference.level import SLAB, SPIKE, LevelData
from smalti.rates.inference.likelihood import (
    Binomial,
    compute_log_density,
    compute_log_reference,
    evaluate_likelihood,
)
from smalti.rates.inference.vector_math import ONE, ORDER_PRESERVING_FLAGS, ZERO, exp_and_expm1, log, log1p

NODES_PER_CHUNK = 1024
"""The integrals of this many nodes, at 16 parent values, fit in a core's cache."""

_MOMENT_COUNT = 5
LOG_P_MEAN, LOG_P_VARIANCE, LOG_P_THIRD_MOMENT, P_LOG_MEAN, P_RELATIVE_VARIANCE = range(_MOMENT_COUNT)
"""The third moment is central, and a relative variance is over the squared mean."""

_MAX_LOG_BAYES_FACTOR = 40
_MAX_DEVIATION = np.float32(40)
"""In log units. The square of its exponential is finite."""
_HERMITE_POINTS, _HERMITE_WEIGHTS = np.array(np.polynomial.hermite_e.hermegauss(7), np.float32)
_HERMITE_WEIGHTS *= np.exp(_HERMITE_POINTS**2 / 2)


class EdgeIntegrals(NamedTuple):
    """The posteriors of some nodes, given each of several values of the parent."""

    bayes_factors: NDArray[np.float32]
    """(parent value, node): slab over spike. A product of 16 cannot overflow a float64."""
    moments: NDArray[np.float32]
    """(component, parent value, moment, node). The log means exclude `log_references`."""
    log_references: NDArray[np.float64]
    """(node)."""


def integrate_edges(
    level: LevelData, type_index: int, nodes: slice, parent_log_p: NDArray[np.floating], with_moments: bool
) -> EdgeIntegrals:
    """Integrate the posteriors of one mutation type's `nodes`, given each of several values of the parent.

    Args:
        parent_log_p: (parent value, node). Consecutive values should be close, since each one's mode is
            the initial value for the next.
        with_moments: If false, `moments` is empty, which halves the cost.
    """
    mutation_counts = level.mutations[type_index, nodes]
    unmutated_counts = level.sites[nodes] - mutation_counts
    log_references = compute_log_reference(mutation_counts, unmutated_counts)
    centres = level.centres[type_index, nodes] - log_references
    value_count, node_count = parent_log_p.shape
    log_evidence = np.empty((2, value_count, node_count), np.float32)
    moments = np.zeros((2, value_count, _MOMENT_COUNT if with_moments else 0, node_count), np.float32)
    _integrate_posteriors(
        mutation_counts.astype(np.float32),
        unmutated_counts.astype(np.float32),
        np.add(parent_log_p, centres, dtype=np.float32, order="C"),
        np.reciprocal(level.variances[type_index, nodes].T, dtype=np.float32, order="C"),
        log_evidence,
        moments,
    )
    log_factors = (log_evidence[SLAB] - log_evidence[SPIKE]).clip(
        -_MAX_LOG_BAYES_FACTOR, _MAX_LOG_BAYES_FACTOR
    )
    return EdgeIntegrals(np.exp(log_factors), moments, log_references)


@njit(fastmath=ORDER_PRESERVING_FLAGS)
def _integrate_posteriors(
    mutation_counts: NDArray[np.float32],
    unmutated_counts: NDArray[np.float32],
    prior_means: NDArray[np.float32],
    prior_precisions: NDArray[np.float32],
    log_evidence: NDArray[np.float32],
    moments: NDArray[np.float32],
) -> None:
    """Fill `log_evidence` (component, value, node), up to a constant for each node, and the zeroed `moments`.

    Args:
        prior_means: (value, node).
        prior_precisions: (component, node).
    """
    node_count = len(mutation_counts)
    modes = np.empty(node_count, np.float32)
    scales = np.empty_like(modes)
    peaks = np.empty_like(modes)
    weights = np.empty((len(_HERMITE_POINTS), node_count), np.float32)
    log_ratios = np.empty_like(weights)
    totals = np.empty_like(modes)
    for component in range(SPIKE, SLAB + 1):
        precisions = prior_precisions[component]
        for node in range(node_count):
            counts = Binomial(mutation_counts[node], unmutated_counts[node])
            modes[node] = guess_mode(counts, prior_means[0, node])
        for value in range(len(prior_means)):
            means = prior_means[value]
            for _ in range(MAX_NEWTON_ITERATIONS):
                is_unconverged = False
                for node in range(node_count):
                    counts = Binomial(mutation_counts[node], unmutated_counts[node])
                    step, scale, peaks[node] = compute_newton_step(
                        counts, modes[node], means[node], precisions[node]
                    )
                    modes[node] += step
                    scales[node] = scale
                    is_unconverged |= is_large_step(step, scale)
                if not is_unconverged:
                    break

            totals.fill(ZERO)
            for index in range(len(_HERMITE_POINTS)):
                for node in range(node_count):
                    counts = Binomial(mutation_counts[node], unmutated_counts[node])
                    point = evaluate_likelihood(counts, modes[node] + scales[node] * _HERMITE_POINTS[index])
                    log_ratios[index, node] = point.log_ratio
                    weights[index, node] = compute_log_density(point, means[node], precisions[node])
                for node in range(node_count):
                    # The cap only bounds the rounding error of a component that the counts exclude.
                    density, _ = exp_and_expm1(min(weights[index, node] - peaks[node], ONE))
                    weights[index, node] = _HERMITE_WEIGHTS[index] * density
                    totals[node] += weights[index, node]
            for node in range(node_count):
                relative_width = totals[node] * scales[node] * np.sqrt(precisions[node])
                log_evidence[component, value, node] = peaks[node] + log(np.float64(relative_width))
            if moments.size:
                _compute_moments(weights, totals, log_ratios, moments[component, value])


@njit(fastmath=ORDER_PRESERVING_FLAGS)
def _compute_moments(
    weights: NDArray[np.float32],
    totals: NDArray[np.float32],
    log_ratios: NDArray[np.float32],
    moments: NDArray[np.float32],
) -> None:
    """Fill the zeroed `moments` (moment, node) from weighted `log_ratios` (point, node)."""
    point_count, node_count = weights.shape
    means = moments[LOG_P_MEAN]
    variances = moments[LOG_P_VARIANCE]
    third_moments = moments[LOG_P_THIRD_MOMENT]
    # Until the last loop, these are the mean and mean square of p's relative excess over its geometric mean.
    p_means = moments[P_LOG_MEAN]
    p_variances = moments[P_RELATIVE_VARIANCE]
    for index in range(point_count):
        for node in range(node_count):
            weights[index, node] /= totals[node]
            means[node] += weights[index, node] * log_ratios[index, node]
    for index in range(point_count):
        for node in range(node_count):
            weight = weights[index, node]
            deviation = log_ratios[index, node] - means[node]
            _, excess = exp_and_expm1(min(deviation, _MAX_DEVIATION))
            variances[node] += weight * deviation * deviation
            third_moments[node] += weight * deviation * deviation * deviation
            p_means[node] += weight * excess
            p_variances[node] += weight * excess * excess
    for node in range(node_count):
        excess = p_means[node]
        p_variances[node] = (p_variances[node] - excess * excess) / ((ONE + excess) * (ONE + excess))
        p_means[node] = means[node] + log1p(excess)
