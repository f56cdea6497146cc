"""Adjustment of the shared prior's centres for the shifts of a node's siblings.

A parent's rate is the mean of its four children's. If one child has a large shift, the parent moves with
it, and the other three deviate from their centres without any effect of their own. Ignoring this makes
intervals too narrow. So each node's centre is adjusted by the shifts inferred from its three siblings'
counts, compared only with each other. Log counts are approximated as normal, and the result is averaged
over all eight assignments of the siblings to spike or slab.
"""

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit
from smalti.rates.inference.vector_math import VECTORISING_FLAGS, exp, log

_SIBLING_COUNT = 3
_ASSIGNMENT_COUNT = 1 << _SIBLING_COUNT
"""Bit `i` of an assignment is set if sibling `i` is in the slab."""
_SLAB_COUNTS = np.array([assignment.bit_count() for assignment in range(_ASSIGNMENT_COUNT)])
_EM_ITERATIONS = 10
_PSEUDOCOUNT = 0.5


@njit(fastmath=VECTORISING_FLAGS)
def _infer_sibling_deviations(
    fractions: NDArray[np.float64],
    log_ratios: NDArray[np.float64],
    sampling_variances: NDArray[np.float64],
    centre_variances: NDArray[np.float64],
    component_variances: NDArray[np.float64],
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """Infer the log ratio of the siblings' combined rate to the rate that their centres predict.

    Args:
        fractions: Each sibling's expected fraction of the three's mutations, as (sibling, node).
        log_ratios: The log of its observed over its expected mutations.
        sampling_variances: The variance of that.
        centre_variances: The variance of its centre.
        component_variances: The variances of the spike and of the slab.

    Returns:
        The log evidence, and the mean and variance of the combined log ratio, as (assignment, node).
    """
    node_count = fractions.shape[1]
    log_evidence = np.empty((_ASSIGNMENT_COUNT, node_count))
    means = np.empty_like(log_evidence)
    variances = np.empty_like(log_evidence)
    for assignment in range(_ASSIGNMENT_COUNT):
        assigned_variances = (
            component_variances[assignment & 1],
            component_variances[assignment >> 1 & 1],
            component_variances[assignment >> 2],
        )
        for node in range(node_count):
            precision = 0.0
            common_shift = 0.0
            weighted_squares = 0.0
            weight_product = 1.0
            for sibling in range(_SIBLING_COUNT):
                prior_variance = assigned_variances[sibling] + centre_variances[sibling, node]
                weight = 1 / (prior_variance + sampling_variances[sibling, node])
                precision += weight
                common_shift += weight * log_ratios[sibling, node]
                weighted_squares += weight * log_ratios[sibling, node] ** 2
                weight_product *= weight
            common_shift /= precision
            rate = 0.0
            independent_variance = 0.0
            common_shift_slope = 0.0
            for sibling in range(_SIBLING_COUNT):
                prior_variance = assigned_variances[sibling] + centre_variances[sibling, node]
                shrinkage = prior_variance * (1 / (prior_variance + sampling_variances[sibling, node]))
                posterior_variance = prior_variance * (1 - shrinkage)
                contribution = fractions[sibling, node] * exp(
                    shrinkage * (log_ratios[sibling, node] - common_shift) + posterior_variance / 2
                )
                rate += contribution
                independent_variance += contribution * contribution * posterior_variance
                common_shift_slope += contribution * shrinkage
            log_evidence[assignment, node] = (
                log(weight_product / precision) - weighted_squares + precision * common_shift * common_shift
            ) / 2
            means[assignment, node] = log(rate) - independent_variance / rate**2 / 2
            variances[assignment, node] = (independent_variance + common_shift_slope**2 / precision) / rate**2
    return log_evidence, means, variances


def compute_sibling_adjustments(
    fractions: NDArray[np.float64],
    mutations: NDArray[np.float64],
    centre_variances: NDArray[np.float64],
    component_variances: NDArray[np.float64],
    sparsity: float,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Compute the amounts to add to each node's centre and to that centre's variance.

    Args:
        fractions: Each node's expected fraction of its parent's mutations.
        mutations: Each node's mutation count.
        centre_variances: The variance of each node's unadjusted centre.
        component_variances: The variances of the spike and of the slab.
        sparsity: Alpha's prior is Beta(1, `sparsity`).
    """
    # The siblings of a node differ from it in the two lowest bits.
    siblings = np.arange(len(fractions)) ^ np.arange(1, _SIBLING_COUNT + 1)[:, None]
    sibling_fractions = fractions[siblings]
    sibling_fractions /= sibling_fractions.sum(axis=0)
    sibling_mutations = mutations[siblings]
    observed = sibling_mutations + _PSEUDOCOUNT
    expected = sibling_mutations.sum(axis=0) * sibling_fractions + _PSEUDOCOUNT
    sampling_variances = 1 / (np.sqrt(observed * expected) - _PSEUDOCOUNT + 1e-9)
    log_evidence, means, variances = _infer_sibling_deviations(
        sibling_fractions,
        np.log(observed / expected),
        sampling_variances,
        centre_variances[siblings],
        component_variances,
    )
    evidence = np.exp(log_evidence - log_evidence.max(axis=0))
    alpha = 1 / (1 + sparsity)
    for _ in range(_EM_ITERATIONS):
        prior_weights = (alpha / (1 - alpha)) ** _SLAB_COUNTS
        slab_count = (
            (prior_weights * _SLAB_COUNTS) @ evidence / (prior_weights @ evidence)
        ).sum() / _SIBLING_COUNT
        alpha = (slab_count + 1) / (len(fractions) + 1 + sparsity)
    probabilities = evidence * prior_weights[:, None] / (prior_weights @ evidence)
    mean = (probabilities * means).sum(axis=0)
    variance = (probabilities * (variances + (means - mean) ** 2)).sum(axis=0)
    return -np.log(fractions + (1 - fractions) * np.exp(mean)), (1 - fractions) ** 2 * variance
