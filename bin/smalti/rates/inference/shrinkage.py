"""Log-linear regression with a normal prior whose component scales are learned from the data.

Each scale has a heavy-tailed prior, and its posterior is computed on a grid with the other scales fixed.
A scale is set to its posterior's geometric mean, not its mode: few data put the mode too low.
"""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_MAX_NEWTON_ITERATIONS = 100
_MAX_STEP = 1.0
"""In log units. A full Newton step overshoots a large increase in a rate."""
_TOLERANCE = 2e-3
"""In log units: the largest change of a coefficient at convergence."""
_INITIAL_SCALE_FACTOR = 2.0
_SCALE_FACTORS = np.geomspace(1 / 100, 100, 47)
"""The grid of a scale, relative to its default."""
_LOG_SCALE_PRIOR = 0.5 * np.log(_SCALE_FACTORS) - 1.75 * np.log1p(_SCALE_FACTORS**2 / 4)
"""The log density of a scale's logarithm, if the squared factor over 4 is BetaPrime(1/4, 3/2).

The mass near 0 lets an absent component vanish, and the upper tail is heavy but has a finite variance.
"""
_RANK_TOLERANCE = 1e-10
_MIN_DETERMINANT = 1e-12

logger = logging.getLogger(__name__)


class PriorComponent(NamedTuple):
    """A summand of the prior: `scale * basis @ z`, where `z` is a vector of standard normals."""

    basis: NDArray[np.float64]
    default_scale: float
    """The unit of the scale's prior, near its mode on a log axis."""
    min_scale: float = 0.0
    """A lower bound, which is added to the scale in quadrature."""


class NormalPosterior(NamedTuple):
    """A Laplace approximation."""

    mean: NDArray[np.float64]
    covariance: NDArray[np.float64]


type Derivatives = tuple[NDArray[np.float64], NDArray[np.float64]]
"""The gradient of a log likelihood, and its Fisher information."""


def factor_covariance(
    covariance: NDArray[np.float64], tolerance: float = _RANK_TOLERANCE
) -> NDArray[np.float64]:
    """Return a basis whose product with its transpose is `covariance`.

    Args:
        tolerance: Eigenvalues below this fraction of the largest get no column.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    is_in_range = eigenvalues > tolerance * eigenvalues[-1]
    return eigenvectors[:, is_in_range] * np.sqrt(eigenvalues[is_in_range])


class _ScalePosterior:
    """The posterior of one scale, in a rotated basis whose coordinates the scale acts on separately.

    Attributes:
        basis: (coefficient, coordinate).
        projection: The marginal precision times `basis`.
        scores: The weights times `basis`.
        grid_variances: The squared scales of the grid.
        probabilities: The posterior probability of each.
    """

    def __init__(
        self,
        component: PriorComponent,
        variance: float,
        weights: NDArray[np.float64],
        marginal_precision: NDArray[np.float64],
    ) -> None:
        """Compute the posterior from the state of a `_NormalModel` whose squared scale is `variance`."""
        projection = marginal_precision @ component.basis
        self._precisions, rotation = np.linalg.eigh(component.basis.T @ projection)
        self._variance = variance
        self.basis = component.basis @ rotation
        self.projection = projection @ rotation
        self.scores = weights @ self.basis
        self.grid_variances = (component.default_scale * _SCALE_FACTORS) ** 2 + component.min_scale**2
        gains = self.compute_gains(self.grid_variances[:, None])
        log_determinants = np.log(self._compute_determinants(self.grid_variances[:, None]))
        log_mass = (gains * self.scores**2 - log_determinants).sum(axis=1) / 2 + _LOG_SCALE_PRIOR
        mass = np.exp(log_mass - log_mass.max())
        self.probabilities = mass / mass.sum()

    def _compute_determinants(self, variances: NDArray[np.float64]) -> NDArray[np.float64]:
        # The product of the current variance and a precision is below 1, up to rounding.
        return np.maximum(1 + (variances - self._variance) * self._precisions, _MIN_DETERMINANT)

    def compute_gains(self, variances: NDArray[np.float64]) -> NDArray[np.float64]:
        """Compute each coordinate's factor in the Woodbury identity for a change to `variances`."""
        return (variances - self._variance) / self._compute_determinants(variances)


class _NormalModel:
    """The prior and a normal approximation of the likelihood. Neither need be of full rank."""

    def __init__(
        self, components: Sequence[PriorComponent], variances: NDArray[np.float64], derivatives: Derivatives
    ) -> None:
        """Combine the prior with `derivatives`, extrapolated to coefficients of 0.

        Args:
            variances: The squared scale of each component, which `update_scales` overwrites.
        """
        self._components = components
        self._variances = variances
        gradient, information = derivatives
        system = np.eye(len(gradient)) + information @ self._compute_prior_covariance()
        solution = np.linalg.solve(system, np.column_stack([gradient, information]))
        # The prior's precision times the posterior mean, and the precision of the maximum-likelihood
        # coefficients under the prior.
        self._weights = solution[:, 0].copy()
        self._marginal_precision = solution[:, 1:].copy()

    def _compute_prior_covariance(self) -> NDArray[np.float64]:
        basis = np.hstack(
            [
                component.basis * np.sqrt(variance)
                for component, variance in zip(self._components, self._variances, strict=True)
            ]
        )
        return basis @ basis.T

    def _infer_scale(self, index: int) -> _ScalePosterior:
        return _ScalePosterior(
            self._components[index], self._variances[index], self._weights, self._marginal_precision
        )

    def update_scales(self) -> None:
        """Set each scale in turn to the geometric mean of its posterior."""
        for index in range(len(self._components)):
            scale = self._infer_scale(index)
            self._variances[index] = np.exp(scale.probabilities @ np.log(scale.grid_variances))
            gains = scale.compute_gains(self._variances[index])
            self._weights -= scale.projection @ (gains * scale.scores)
            self._marginal_precision -= (scale.projection * gains) @ scale.projection.T

    def compute_mean(self) -> NDArray[np.float64]:
        """Compute the posterior mean at the current scales."""
        return self._compute_prior_covariance() @ self._weights

    def integrate_scales(self) -> NormalPosterior:
        """Compute the mean at the current scales, and the second moment about it as each scale varies.

        Averaging the mean too would let the upper tail of a scale's prior undo the shrinkage of few data.
        """
        prior_covariance = self._compute_prior_covariance()
        mean = prior_covariance @ self._weights
        covariance = prior_covariance - prior_covariance @ self._marginal_precision @ prior_covariance
        for index in range(len(self._components)):
            scale = self._infer_scale(index)
            directions = scale.basis - prior_covariance @ scale.projection
            gains = scale.compute_gains(scale.grid_variances[:, None])
            deviations = directions @ (gains * scale.scores).T
            covariance += (directions * (scale.probabilities @ gains)) @ directions.T
            covariance += (deviations * scale.probabilities) @ deviations.T
        # A negative gain can leave a direction that the data determine with a variance just below 0.
        basis = factor_covariance(covariance)
        return NormalPosterior(mean, basis @ basis.T)


def fit_with_shrinkage(
    compute_derivatives: Callable[[NDArray[np.float64]], Derivatives], components: Sequence[PriorComponent]
) -> NormalPosterior:
    """Alternate Newton steps in the coefficients with updates of the prior's scales.

    Args:
        compute_derivatives: Evaluates the log likelihood's derivatives at a vector of coefficients.
        components: The summands of the prior, whose covariance may be singular.
    """
    variances = np.square([_INITIAL_SCALE_FACTOR * component.default_scale for component in components])
    coefficients = np.zeros(len(components[0].basis))
    for _ in range(_MAX_NEWTON_ITERATIONS):
        gradient, information = compute_derivatives(coefficients)
        model = _NormalModel(components, variances, (gradient + information @ coefficients, information))
        model.update_scales()
        step = model.compute_mean() - coefficients
        step_size = np.abs(step).max()
        coefficients += step * (_MAX_STEP / max(step_size, _MAX_STEP))
        if step_size < _TOLERANCE:
            break
    else:
        logger.warning(
            "A regression of covariates or indels did not converge in %d iterations; "
            "its last step was %.2g log units",
            _MAX_NEWTON_ITERATIONS,
            step_size,
        )
    return model.integrate_scales()
