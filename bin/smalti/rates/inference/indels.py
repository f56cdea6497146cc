"""Fitting of indel rates: a Poisson regression that shares strength between similar classes."""

import numpy as np
from numpy.typing import NDArray

from smalti.rates.indels import (
    CONTEXT_MIN_TRACT_LENGTHS,
    CONTEXT_UNIT_LENGTHS,
    INDEL_CLASS_SHAPE,
    LENGTH_BIN_WIDTHS,
    MIN_LENGTHS,
    IndelCounts,
    IndelRates,
    find_possible_classes,
)
from smalti.rates.inference.shrinkage import (
    Derivatives,
    PriorComponent,
    factor_covariance,
    fit_with_shrinkage,
)

# The prior mean: a rate proportional to a tract's length, and to an inverse power of the indel's length.
_LENGTH_EXPONENT = -1.5
_MAIN_EFFECT_SCALE = 1.0
_INTERACTION_SCALE = 0.3
"""Typical prior SDs, in log units."""
_STORED_DECIMALS = 4
"""Rounding removes the lowest bits, which depend on the BLAS library and its thread count."""


def _build_prior_components(
    types: NDArray[np.int64], contexts: NDArray[np.int64], length_bins: NDArray[np.int64]
) -> list[PriorComponent]:
    """Build the prior of the classes with these indexes, from random walks in log length."""

    def compare_groups(labels: NDArray[np.generic]) -> NDArray[np.float64]:
        return (labels[:, None] == labels).astype(np.float64)

    def build_curve(distances: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.minimum.outer(distances, distances) + np.outer(distances, distances)

    unit_lengths = CONTEXT_UNIT_LENGTHS[contexts]
    same_type = compare_groups(types)
    same_unit = compare_groups(unit_lengths)
    same_repeat_status = compare_groups(unit_lengths > 0)
    shortest_tract = CONTEXT_MIN_TRACT_LENGTHS[1:].min()
    tract_curve = build_curve(np.log(np.maximum(CONTEXT_MIN_TRACT_LENGTHS[contexts] / shortest_tract, 1)))
    length_curve = build_curve(np.log(MIN_LENGTHS[length_bins]))
    main_effects = [1 + same_type + same_unit, tract_curve, length_curve * same_repeat_status]
    interactions = [
        same_type * same_unit,
        tract_curve * (same_type + same_unit),
        length_curve * same_type * same_unit,
        length_curve * tract_curve,
        np.eye(len(types)),
    ]
    return [
        PriorComponent(factor_covariance(covariance), _MAIN_EFFECT_SCALE) for covariance in main_effects
    ] + [PriorComponent(factor_covariance(covariance), _INTERACTION_SCALE) for covariance in interactions]


def fit_indel_rates(counts: IndelCounts) -> IndelRates:
    """Fit the rate of every class to counts that have at least one indel."""
    _, context_grid, length_grid = np.indices(INDEL_CLASS_SHAPE)
    is_possible = find_possible_classes()
    sites = counts.sites[context_grid][is_possible]
    mutations = counts.mutations[is_possible]
    prior_rates = (
        np.maximum(CONTEXT_MIN_TRACT_LENGTHS, 1)[context_grid]
        * (LENGTH_BIN_WIDTHS * (MIN_LENGTHS + (LENGTH_BIN_WIDTHS - 1) / 2) ** _LENGTH_EXPONENT)[length_grid]
    )
    prior_rates *= counts.mutations.sum() / (sites @ prior_rates[is_possible])
    prior_counts = sites * prior_rates[is_possible]

    def compute_derivatives(log_ratios: NDArray[np.float64]) -> Derivatives:
        expected_counts = prior_counts * np.exp(log_ratios)
        return mutations - expected_counts, np.diag(expected_counts)

    posterior = fit_with_shrinkage(compute_derivatives, _build_prior_components(*np.nonzero(is_possible)))
    log_means = np.log(prior_rates)
    log_means[is_possible] += posterior.mean
    log_sds = np.zeros(INDEL_CLASS_SHAPE)
    log_sds[is_possible] = np.sqrt(np.diag(posterior.covariance).clip(0))
    return IndelRates(counts, log_means.round(_STORED_DECIMALS), log_sds.round(_STORED_DECIMALS))
