"""The shared prior's centres: effects of the added base that recur across a level's branches.

A multinomial regression, with the terms of `walsh`, predicts how each parent's mutations divide among its
four children.
"""

import numpy as np
from numpy.typing import NDArray

from smalti.rates.contexts import infer_level
from smalti.rates.inference.linear_algebra import (
    estimate_inverse_diagonal,
    invert_from_cholesky,
    solve_by_cholesky,
)
from smalti.rates.inference.siblings import compute_sibling_adjustments
from smalti.rates.inference.walsh import (
    CONTRAST_COUNT,
    CONTRASTS,
    RegressionTerms,
    add_blocks,
    apply_hadamard_transform,
    expand_blocks,
    list_terms,
)

_MIN_LEVEL = 3
"""Level 2 has one parent, so no effect can recur."""
_ITERATION_COUNT = 6
_MIN_APPROXIMATED_LEVEL = 8
"""From this level on, where inversion would dominate a fit, only the last iteration inverts the precision."""
_INITIAL_TERM_VARIANCE = 0.005
_VARIANCE_DECAY_PER_BASE = 12.0
"""A term's initial prior variance is divided by this for each earlier base that it involves."""
_PSEUDO_TERM_COUNT = 2.0
"""The weight, in degrees of freedom, that shrinks each variance factor towards 1."""
_INITIAL_RANDOM_EFFECT_VARIANCE = 0.01
_MIN_RANDOM_EFFECT_VARIANCE = 1e-4
_RANDOM_EFFECT_DOF = 4.0
_EPSILON = 1e-100


class _MultinomialRegression:
    """Penalised quasi-likelihood, with ridge penalties learned by MacKay's evidence updates.

    Each child also has a Student-t random effect, so that one large shift is not mistaken for a recurring
    one. Arrays are (child, parent), (contrast, parent) or (contrast, contrast, parent).
    """

    def __init__(
        self, terms: RegressionTerms, sites: NDArray[np.float64], mutations: NDArray[np.float64]
    ) -> None:
        self.terms = terms
        self.sites = sites
        self.mutations = mutations
        self.workspace = np.empty((CONTRAST_COUNT * len(terms.orders),) * 2)
        self.term_variances = _INITIAL_TERM_VARIANCE / _VARIANCE_DECAY_PER_BASE**terms.orders
        self.group_factors = np.ones(len(terms.groups))
        self.pooled_random_variance = _INITIAL_RANDOM_EFFECT_VARIANCE
        self.random_variances = np.full(sites.shape, _INITIAL_RANDOM_EFFECT_VARIANCE)
        self.linear_predictor = np.zeros(sites.shape)
        self.covariance = np.zeros((CONTRAST_COUNT, CONTRAST_COUNT, sites.shape[1]))

    def predict_left_out_effects(
        self, is_approximate: bool
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Fit the regression, and return each parent's leave-one-out effects and their covariance.

        Args:
            is_approximate: Until the last iteration, estimate the coefficients' variances from the Cholesky
                factor, and leave `covariance` at 0. That suits many more parents than coefficients.
        """
        for iteration in range(1, _ITERATION_COUNT + 1):
            self._linearise_likelihood()
            coefficients = self._solve_effects()
            if is_approximate and iteration < _ITERATION_COUNT:
                variances = estimate_inverse_diagonal(self.workspace)
            else:
                variances = self._invert_precision()
            self._update_penalties(coefficients, variances.reshape(coefficients.shape))
            self._update_random_effects()
        # Each parent's matrices are symmetric.
        system = np.eye(CONTRAST_COUNT) - self.covariance.T @ self.information.T
        covariance = np.ascontiguousarray(np.linalg.solve(system, self.covariance.T).T)
        residual_scores = self.scores - np.einsum("ijp,jp->ip", self.information, self.effects)
        return self.effects - np.einsum("ijp,jp->ip", covariance, residual_scores), covariance

    def _linearise_likelihood(self) -> None:
        """Set the children's working weights and weighted responses, and the contrasts' information."""
        fractions = _normalise_children(self.sites * np.exp(self.linear_predictor))
        expected = self.mutations.sum(axis=0) * fractions
        discount = 1 / (1 + self.random_variances * expected)
        residuals = np.minimum(self.mutations - expected, 2 * expected + 2)
        self.weights = expected * discount
        self.weight_fractions = _normalise_children(self.weights)
        self.responses = (expected * self.linear_predictor + residuals) * discount
        self.contrasts = _centre_contrasts(self.weight_fractions)
        self.information = np.einsum("cip,cjp->ijp", self.contrasts * self.weights[:, None], self.contrasts)
        self.scores = np.einsum("cp,cip->ip", self.responses, self.contrasts)

    def _solve_effects(self) -> NDArray[np.float64]:
        """Set each parent's effects, and return the coefficients as (term, contrast).

        `workspace` receives the Cholesky factor of the coefficients' precision.
        """
        walsh_indexes = self.terms.walsh_indexes
        precision = self.workspace
        expand_blocks(
            np.ascontiguousarray(apply_hadamard_transform(self.information).T), walsh_indexes, precision
        )
        precision[np.diag_indices_from(precision)] += 1 / self.term_variances.repeat(CONTRAST_COUNT)
        term_scores = apply_hadamard_transform(self.scores).T[walsh_indexes]
        coefficients = solve_by_cholesky(precision, term_scores.ravel()).reshape(term_scores.shape)
        padded_coefficients = np.zeros(self.scores.shape)
        padded_coefficients[:, walsh_indexes] = coefficients.T
        self.effects = apply_hadamard_transform(padded_coefficients)
        return coefficients

    def _invert_precision(self) -> NDArray[np.float64]:
        """Set the covariance of each parent's effects, and return the variance of each coefficient."""
        covariance = self.workspace
        invert_from_cholesky(covariance)
        block_sums = np.zeros(self.covariance.shape[::-1])
        add_blocks(covariance, self.terms.walsh_indexes, block_sums)
        # A term's product with itself has index 0.
        diagonal_sum = np.einsum("titj->ij", covariance.reshape((len(self.terms.orders), CONTRAST_COUNT) * 2))
        block_sums[0] = np.triu(diagonal_sum) - np.diag(diagonal_sum.diagonal()) / 2
        transformed_sums = apply_hadamard_transform(block_sums.T)
        self.covariance = transformed_sums + transformed_sums.swapaxes(0, 1)
        return covariance.diagonal()

    def _update_penalties(
        self, coefficients: NDArray[np.float64], coefficient_variances: NDArray[np.float64]
    ) -> None:
        """Update the terms' prior variances, each a product of one factor for each of the term's groups."""
        sums_of_squares = (coefficients**2).sum(axis=1)
        effective_dof = (1 - coefficient_variances / self.term_variances[:, None]).clip(0).sum(axis=1)
        for group, is_member in enumerate(self.terms.groups):
            group_dof = effective_dof[is_member].sum() + _PSEUDO_TERM_COUNT
            update = (
                (sums_of_squares / self.term_variances)[is_member].sum() + _PSEUDO_TERM_COUNT
            ) / group_dof
            update = np.clip(update / self.group_factors[group] ** (_PSEUDO_TERM_COUNT / group_dof), 0.1, 10)
            self.group_factors[group] *= update
            self.term_variances[is_member] *= update

    def _update_random_effects(self) -> None:
        fixed_effects = CONTRASTS @ self.effects
        residuals = self.responses - self.weights * fixed_effects
        random_effects = self.random_variances * (residuals - self.weight_fractions * residuals.sum(axis=0))
        leverage = self.weight_fractions + self.weights * _compute_child_variances(
            self.contrasts, self.covariance
        )
        effective_dof = self.random_variances * self.weights * (1 - leverage)
        update = ((random_effects**2 / self.random_variances).sum() + 1) / (effective_dof.sum() + 1)
        self.pooled_random_variance = max(
            self.pooled_random_variance * np.clip(update, 0.2, 5), _MIN_RANDOM_EFFECT_VARIANCE
        )
        sums_of_squares = _RANDOM_EFFECT_DOF * self.pooled_random_variance + random_effects**2
        self.random_variances = sums_of_squares / (_RANDOM_EFFECT_DOF + effective_dof)
        self.linear_predictor = fixed_effects + random_effects


def _group_children(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert (node) to (child, parent), in which numpy's inner loops are long. `.T.ravel()` inverts it."""
    return np.ascontiguousarray(values.reshape(-1, 4).T)


def _normalise_children(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each child's fraction of its parent's total weight; equal fractions if the total is zero."""
    weights = weights + _EPSILON
    return weights / weights.sum(axis=0)


def _centre_contrasts(fractions: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the derivative of each child's log fraction by each contrast, as (child, contrast, parent)."""
    return CONTRASTS[:, :, None] - CONTRASTS.T @ fractions


def _compute_child_variances(
    contrasts: NDArray[np.float64], covariance: NDArray[np.float64]
) -> NDArray[np.float64]:
    return np.einsum("cip,cip->cp", np.einsum("cjp,ijp->cip", contrasts, covariance), contrasts)


def predict_recurring_shifts(
    sites: NDArray[np.float64], mutations: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Predict the shift of each node of a level, and return the predictions and their variances.

    A node's shift is predicted from the other branches only, so that its own counts are not used twice.

    Args:
        sites: Each node's site count.
        mutations: Each node's mutation count, for one mutation type.
    """
    level = infer_level(len(sites))
    if level < _MIN_LEVEL:
        return np.zeros(len(sites)), np.zeros(len(sites))
    regression = _MultinomialRegression(list_terms(level), _group_children(sites), _group_children(mutations))
    effects, covariance = regression.predict_left_out_effects(level >= _MIN_APPROXIMATED_LEVEL)
    shifts = CONTRASTS @ effects
    site_fractions = _normalise_children(regression.sites)
    contrasts = _centre_contrasts(_normalise_children(site_fractions * np.exp(shifts)))
    variances = _compute_child_variances(contrasts, covariance)
    # The children's expected rates must average to their parent's.
    shifts -= np.log((site_fractions * np.exp(shifts + variances / 2)).sum(axis=0))
    return shifts.T.ravel(), variances.T.ravel()


def compute_shared_centres(
    sites: NDArray[np.float64],
    mutations: NDArray[np.float64],
    component_variances: NDArray[np.float64],
    sparsity: float,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Compute the centre of each node's spike and slab, and the variance that it adds to both.

    Args:
        sites: Each node's site count.
        mutations: Each node's mutation count, for one mutation type.
        component_variances: The variances of the spike and of the slab.
        sparsity: Alpha's prior is Beta(1, `sparsity`).
    """
    centres, variances = predict_recurring_shifts(sites, mutations)
    if infer_level(len(sites)) >= _MIN_LEVEL:
        fractions = _normalise_children(_group_children(sites * np.exp(centres))).T.ravel()
        offsets, added_variances = compute_sibling_adjustments(
            fractions, mutations, variances, component_variances, sparsity
        )
        centres = centres + offsets
        variances = variances + added_variances
    # Rounding removes the lowest bits, which depend on the BLAS library and its thread count.
    return centres.round(6), variances.round(8)
