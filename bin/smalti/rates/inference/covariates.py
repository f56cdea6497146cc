"""Fitting of covariate effects, from the differences between the strata of each context.

Each context has a free intercept, which is profiled out. The effects therefore do not depend on the tree,
and every shard of a fit finds the same ones.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from smalti.rates.contexts import MUTATION_TYPES
from smalti.rates.counts import CountTable
from smalti.rates.covariates.bins import Covariate
from smalti.rates.covariates.classes import (
    ALT_SLOT_COUNT,
    CPG_TRANSITION,
    MUTATION_CLASS_COUNT,
    SITE_CLASS_COUNT,
)
from smalti.rates.covariates.effects import CovariateEffects, get_term_starts
from smalti.rates.inference.shrinkage import (
    Derivatives,
    PriorComponent,
    factor_covariance,
    fit_with_shrinkage,
)
from smalti.rates.inference.strata_likelihood import (
    build_likelihoods,
    get_strata,
)

_DEFAULT_SCALE = 0.04
_DEFAULT_CPG_TRANSITION_SCALE = 0.12
"""The typical SD of the difference between adjacent bins, in log units, in a curve's smooth part."""
_MIN_COMMON_SCALE = 0.05
_MIN_SITE_CLASS_SCALE = 0.025
"""Lower bounds for the smooth parts of the shared curves.

Opposite effects of correlated covariates nearly cancel, so few mutations would otherwise suggest a scale
near 0, and intervals that are too narrow.
"""
_ROUGHNESS = 1 / 3
"""The default scale of a curve's rough part, relative to that of its smooth part."""
_SMOOTHING_LENGTH = 2.0
"""In bins: the SD of the Gaussian correlation between the differences of a curve's smooth part."""
_MIN_SMOOTH_EIGENVALUE = 1e-5
"""Relative to the largest. Smaller ones are negligible beside the rough part, and would only cost time."""
_MISSING_BIN_VARIANCE = 9.0
"""The prior variance of the effect of a missing value, in squared steps between bins."""
STORED_DECIMALS = 5
"""Rounding removes the lowest bits, which depend on the BLAS library and its thread count."""


def _build_curve_bases(covariate: Covariate) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the bases, as (bin, column), of the smooth part of a curve and of its rough part.

    The rough part is a random walk. The smooth part is a linear trend plus a walk with correlated steps,
    and the effect of a missing value. Both have mean 0 over the bins of values.
    """
    bin_count = covariate.value_bin_count
    walk = np.zeros((covariate.bin_count, bin_count))
    walk[:bin_count] = np.tri(bin_count) - np.tri(bin_count).mean(axis=0)
    distances = np.subtract.outer(np.arange(bin_count), np.arange(bin_count))
    smooth_covariance = walk @ (1 + np.exp(-((distances / _SMOOTHING_LENGTH) ** 2) / 2)) @ walk.T
    if covariate.is_track:
        smooth_covariance[-1, -1] = _MISSING_BIN_VARIANCE
    return factor_covariance(smooth_covariance, _MIN_SMOOTH_EIGENVALUE), walk[:, 1:]


def build_prior_components(covariates: Sequence[Covariate]) -> list[PriorComponent]:
    """Give each covariate a curve common to all classes, one for each site class, and one for each class."""
    identity = np.eye(MUTATION_CLASS_COUNT)
    class_components = [
        PriorComponent(np.ones((MUTATION_CLASS_COUNT, 1)), _DEFAULT_SCALE, _MIN_COMMON_SCALE),
        PriorComponent(
            np.eye(SITE_CLASS_COUNT).repeat(ALT_SLOT_COUNT, axis=0), _DEFAULT_SCALE, _MIN_SITE_CLASS_SCALE
        ),
        PriorComponent(np.delete(identity, CPG_TRANSITION, axis=1), _DEFAULT_SCALE),
        PriorComponent(identity[:, [CPG_TRANSITION]], _DEFAULT_CPG_TRANSITION_SCALE),
    ]
    term_starts = get_term_starts(covariates)
    components = []
    for covariate, start, end in zip(covariates, term_starts, term_starts[1:], strict=False):
        padding = ((start, term_starts[-1] - end), (0, 0))
        smooth_basis, rough_basis = (np.pad(basis, padding) for basis in _build_curve_bases(covariate))
        components += [
            component._replace(basis=np.kron(component.basis, smooth_basis).astype(np.float64))
            for component in class_components
        ]
        components += [
            PriorComponent(
                np.kron(component.basis, rough_basis).astype(np.float64), _ROUGHNESS * component.default_scale
            )
            for component in class_components
        ]
    return components


def _sum_by_term(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Convert (class, *bin of each covariate) to (class, term)."""
    bin_axes = range(1, counts.ndim)
    return np.hstack(
        [counts.sum(axis=tuple(other for other in bin_axes if other != axis)) for axis in bin_axes]
    )


def fit_effects(tables: Sequence[CountTable]) -> CovariateEffects:
    """Fit the effects that count tables with the same covariates share. The offsets are left empty.

    Args:
        tables: Tables with strata. Each has its own context rates, so they may be of different cohorts.
    """
    strata = [get_strata(counts) for counts in tables]
    covariates = strata[0].covariates
    term_starts = get_term_starts(covariates)
    shape = (MUTATION_CLASS_COUNT, term_starts[-1])
    table_likelihoods = [build_likelihoods(counts) for counts in tables]

    def compute_derivatives(coefficients: NDArray[np.float64]) -> Derivatives:
        gradient = np.zeros(shape)
        information = np.zeros(shape * 2)
        for likelihoods in table_likelihoods:
            for index, effects in enumerate(coefficients.reshape(shape)):
                class_gradient, class_information = likelihoods[index].compute_derivatives(effects)
                gradient[index] += class_gradient
                information[index, :, index] += class_information
        return gradient.ravel(), information.reshape(gradient.size, -1)

    posterior = fit_with_shrinkage(compute_derivatives, build_prior_components(covariates))
    sites = np.sum([_sum_by_term(table_strata.sites) for table_strata in strata], axis=0)
    class_mutations = [
        np.moveaxis(table_strata.mutations, -1, 1).reshape(
            MUTATION_CLASS_COUNT, *table_strata.sites.shape[1:]
        )
        for table_strata in strata
    ]
    means, jacobian = _centre_effects(posterior.mean.reshape(shape), sites, term_starts)
    covariance = jacobian @ posterior.covariance @ jacobian.T
    return CovariateEffects(
        covariates=covariates,
        means=means.round(STORED_DECIMALS),
        covariance=covariance.round(2 * STORED_DECIMALS).astype(np.float32).reshape(shape * 2),
        sites=sites,
        mutations=np.sum([_sum_by_term(mutations) for mutations in class_mutations], axis=0),
        offsets=np.zeros((len(MUTATION_TYPES), 0), np.float32),
    )


def _centre_effects(
    effects: NDArray[np.float64], sites: NDArray[np.int64], term_starts: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Scale each covariate's odds ratios to mean 1 over a class's sites. Return them and the Jacobian."""
    centred_effects = effects.copy()
    jacobian = np.eye(effects.size).reshape(effects.shape * 2)
    for mutation_class in range(MUTATION_CLASS_COUNT):
        for terms in map(slice, term_starts, term_starts[1:]):
            # The constant weights the bins equally in a class without sites.
            site_counts = sites[mutation_class // ALT_SLOT_COUNT, terms] + 1e-9
            exposures = site_counts * np.exp(effects[mutation_class, terms])
            centred_effects[mutation_class, terms] -= np.log(exposures.sum() / site_counts.sum())
            jacobian[mutation_class, terms, mutation_class, terms] -= exposures / exposures.sum()
    return centred_effects, jacobian.reshape(effects.size, -1)
