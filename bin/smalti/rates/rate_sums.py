"""Sums of rates, and the kernels that compute their posterior variance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit, njit_no_refcount
from smalti.rates.covariates.classes import ALT_SLOT_COUNT


@dataclass(frozen=True)
class RateSum:
    """A weighted sum of rates, with its derivatives with respect to the model's log-scale parameters."""

    mean: float
    contexts: NDArray[np.int32]
    """Sorted, distinct values of `SiteFeatures.contexts`."""
    context_gradients: NDArray[np.float64]
    """(context, ALT slot): with respect to each context's log rate."""
    effect_gradients: NDArray[np.float64]
    """(mutation class, term): with respect to each covariate effect."""

    def __add__(self, other: "RateSum") -> "RateSum":
        contexts, rows = np.unique(np.concatenate([self.contexts, other.contexts]), return_inverse=True)
        context_gradients = np.zeros((len(contexts), ALT_SLOT_COUNT))
        context_gradients[rows[: len(self.contexts)]] = self.context_gradients
        context_gradients[rows[len(self.contexts) :]] += other.context_gradients
        effect_gradients = self.effect_gradients + other.effect_gradients
        return RateSum(self.mean + other.mean, contexts, context_gradients, effect_gradients)


@njit
def compute_tree_variance(
    contexts: NDArray[np.int32], gradients: NDArray[np.float64], added_variances: NDArray[np.float64]
) -> float:
    """Compute the variance that the tree gives a sum. All contexts below an edge share its error.

    Sorted contexts of one length that have a common ancestor are adjacent. The few shorter ones, near an N,
    are thereby treated as independent of the rest.
    """
    edge_count = len(added_variances) // 2
    ancestors = contexts.astype(np.int64)
    totals = gradients.copy()
    variance = 0.0
    count = len(ancestors)
    while count:
        parent_count = 0
        for index in range(count):
            context = ancestors[index]
            for slot in range(ALT_SLOT_COUNT):
                variance += totals[index, slot] ** 2 * added_variances[context, slot]
            edge = context % edge_count
            if edge == 0:
                continue
            parent = context - edge + (edge - 1) // 4
            is_new_parent = parent_count == 0 or ancestors[parent_count - 1] != parent
            parent_count += is_new_parent
            ancestors[parent_count - 1] = parent
            for slot in range(ALT_SLOT_COUNT):
                previous_total = 0.0 if is_new_parent else totals[parent_count - 1, slot]
                totals[parent_count - 1, slot] = previous_total + totals[index, slot]
        count = parent_count
    return variance


@njit_no_refcount
def compute_quadratic_form(vector: NDArray[np.float64], matrix: NDArray[np.float64]) -> float:
    """Compute `vector @ matrix @ vector`, skipping the zeros, of which a short region has many."""
    total = 0.0
    for row in range(len(vector)):
        if vector[row]:
            for column in range(len(vector)):
                total += vector[row] * matrix[row, column] * vector[column]
    return total
