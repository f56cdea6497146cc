"""The Baymer paper's fractional overlap of two posteriors, computed from a model's stored summaries."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit
from smalti.rates.inference.level import SLAB, SPIKE
from smalti.rates.inference.vector_math import VECTORISING_FLAGS, exp
from smalti.rates.model import RateModel

type MixtureArray = NDArray[np.float32]
"""Mixtures of two normals, as (..., `SPIKE` or `SLAB`, `WEIGHT` or `MEAN` or `SD`)."""

WEIGHT, MEAN, SD = range(3)

MIN_OVERLAP = 1e-8
"""The stored summaries cannot resolve smaller overlaps, which are reported as 0."""

_GRID_POINTS = np.linspace(-6, 6, 80)
"""In standard deviations from a component's mean."""
_GRID_WEIGHTS = np.exp(-(_GRID_POINTS**2) / 2) / np.exp(-(_GRID_POINTS**2) / 2).sum()


def build_mixtures(model: RateModel, quantity: Literal["log_p", "phi"]) -> MixtureArray:
    """Approximate the posterior of `quantity` for each (type, edge) by a mixture of two normals.

    If the model does not store the components, one normal has all the weight.
    """
    columns = model.columns
    mixtures = np.empty((*columns["p_mean"].shape, 2, 3), np.float32)
    if f"{quantity}_slab_mean" in columns:
        mixtures[..., SPIKE, WEIGHT] = 1 - columns["pip"]
        mixtures[..., SLAB, WEIGHT] = columns["pip"]
        for component, name in ((SPIKE, "spike"), (SLAB, "slab")):
            mixtures[..., component, MEAN] = columns[f"{quantity}_{name}_mean"]
            mixtures[..., component, SD] = columns[f"{quantity}_{name}_sd"]
        return mixtures
    mean, sd = (columns["phi_mean"], columns["phi_sd"]) if quantity == "phi" else model.compute_log_moments()
    mixtures[..., WEIGHT] = (1, 0)
    mixtures[..., MEAN] = mean[..., None]
    mixtures[..., SD] = sd[..., None]
    return mixtures


@njit(fastmath=VECTORISING_FLAGS, forceinline=True)
def _evaluate_gaussian(value: float, mean: float, inverse_sd: float) -> float:
    return exp(-0.5 * ((value - mean) * inverse_sd) ** 2)


@njit(fastmath=VECTORISING_FLAGS)
def _integrate_overlaps(first: MixtureArray, second: MixtureArray, overlaps: NDArray[np.float64]) -> None:
    """Integrate the minimum of the two densities, on one grid for each of the four normals.

    Where grids overlap, a partition of unity divides the integrand, mostly in favour of the finest grid.
    """
    means = np.empty(4)
    inverse_sds = np.empty(4)
    heights = np.empty(4)
    priorities = np.empty(4)
    for edge in range(len(overlaps)):
        for normal in range(4):
            parameters = first[edge, normal] if normal < 2 else second[edge, normal - 2]
            means[normal] = parameters[MEAN]
            inverse_sds[normal] = 1 / max(parameters[SD], 1e-12)
            heights[normal] = parameters[WEIGHT] * inverse_sds[normal]
            priorities[normal] = inverse_sds[normal] ** 4 if parameters[WEIGHT] >= MIN_OVERLAP else 0.0
        area = 0.0
        for normal in range(4):
            if priorities[normal] == 0:
                continue
            for point in range(len(_GRID_POINTS)):
                value = means[normal] + _GRID_POINTS[point] / inverse_sds[normal]
                first_spike = _evaluate_gaussian(value, means[0], inverse_sds[0])
                first_slab = _evaluate_gaussian(value, means[1], inverse_sds[1])
                second_spike = _evaluate_gaussian(value, means[2], inverse_sds[2])
                second_slab = _evaluate_gaussian(value, means[3], inverse_sds[3])
                min_density = min(
                    heights[0] * first_spike + heights[1] * first_slab,
                    heights[2] * second_spike + heights[3] * second_slab,
                )
                fraction = priorities[normal] / (
                    priorities[0] * first_spike
                    + priorities[1] * first_slab
                    + priorities[2] * second_spike
                    + priorities[3] * second_slab
                )
                area += _GRID_WEIGHTS[point] / inverse_sds[normal] * fraction * min_density
        # The areas under the minimum and under the maximum sum to 2.
        overlaps[edge] = min(area / (2 - area), 1.0)


def compute_overlap(first: MixtureArray, second: MixtureArray) -> NDArray[np.float64]:
    """Compute the area under the minimum of each pair of densities over the area under their maximum."""
    overlaps = np.empty(first.shape[:-2])
    _integrate_overlaps(first.reshape(-1, 2, 3), second.reshape(-1, 2, 3), overlaps.reshape(-1))
    return np.where(overlaps < MIN_OVERLAP, 0, overlaps)
