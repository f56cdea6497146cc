"""The likelihood of covariate effects, in which each context has a free intercept that is profiled out."""

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit

from smalti.core.jit import njit
from smalti.rates.counts import CountTable
from smalti.rates.covariates.bins import GC_CONTENT, SEQUENCE_STRATUM_COUNT
from smalti.rates.covariates.classes import (
    ALT_SLOT_COUNT,
    SITE_CLASS_COUNT,
    convert_to_slots,
    get_site_classes,
)
from smalti.rates.covariates.effects import get_term_starts
from smalti.rates.covariates.strata import StratumCounts
from smalti.rates.inference.shrinkage import (
    Derivatives,
)
from smalti.rates.inference.vector_math import VECTORISING_FLAGS

PROBABILITY_MARGIN = 1e-6
"""Keeps the odds of a saturated context finite."""
_MIN_PROBABILITY = 1e-15
_MAX_INTERCEPT_ITERATIONS = 60
_INTERCEPT_TOLERANCE = 1e-3
"""The relative size of the last Newton step; the remaining error is about its square."""


@njit(fastmath=VECTORISING_FLAGS)
def solve_context_odds(
    sites: NDArray[np.float64], odds_ratios: NDArray[np.float64], mutation_counts: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the baseline odds at which each context expects its mutation count.

    Args:
        sites: (context, stratum).
        odds_ratios: Each stratum's factor on the odds.
        mutation_counts: Positive, and below each context's number of sites.
    """
    context_odds = np.zeros(len(sites))
    for context in range(len(sites)):
        # The expected count is concave in the odds, so Newton's method converges monotonically from 0.
        odds = 0.0
        for _ in range(_MAX_INTERCEPT_ITERATIONS):
            expected_per_odds = 0.0
            slope = 0.0
            for stratum in range(len(odds_ratios)):
                complement = 1 / (1 + odds * odds_ratios[stratum])
                term = sites[context, stratum] * odds_ratios[stratum] * complement
                expected_per_odds += term
                slope += term * complement
            step = (mutation_counts[context] - odds * expected_per_odds) / slope
            odds += step
            if step < _INTERCEPT_TOLERANCE * odds:
                break
        context_odds[context] = odds
    return context_odds


def _compute_logits(mutation_counts: ArrayLike, site_counts: ArrayLike) -> NDArray[np.float64]:
    probabilities = np.divide(mutation_counts, np.maximum(site_counts, 1))
    return logit(np.clip(probabilities, _MIN_PROBABILITY, 1 - PROBABILITY_MARGIN))


class ClassLikelihood:
    """The binomial profile likelihood of one mutation class in one table.

    Its rows are the strata that have sites. Given the site class and the sequence stratum, a track is taken
    to be independent of the context; without tracks the likelihood is exact.
    """

    def __init__(
        self,
        strata: StratumCounts,
        mutation_class: int,
        context_sites: NDArray[np.float64],
        context_mutations: NDArray[np.int64],
    ) -> None:
        """Select the class's rows.

        Args:
            context_sites: (context, sequence stratum), for the contexts of the class.
            context_mutations: The class's mutation count in each of those contexts.
        """
        site_class, slot = divmod(mutation_class, ALT_SLOT_COUNT)
        bins = np.nonzero(strata.sites[site_class])
        term_starts = get_term_starts(strata.covariates)
        terms = np.column_stack(bins) + term_starts[:-1]
        self._design = scipy.sparse.csr_array(
            (np.ones(terms.size), terms.ravel(), np.arange(len(terms) + 1) * len(bins)),
            shape=(len(terms), term_starts[-1]),
        )
        self._row_sites = strata.sites[site_class][bins].astype(np.float64)
        self._row_mutations = strata.mutations[site_class, ..., slot][bins].astype(np.float64)
        cpg_bins, gc_bins, *_ = bins
        self._row_strata = cpg_bins * GC_CONTENT.bin_count + gc_bins
        self._stratum_sites = self._sum_by_stratum(self._row_sites)
        self._context_sites = context_sites[context_mutations > 0]
        self._context_mutations = np.minimum(
            context_mutations[context_mutations > 0],
            (1 - PROBABILITY_MARGIN) * self._context_sites.sum(axis=1),
        )
        self.mean_logit = float(_compute_logits(self._row_mutations.sum(), self._row_sites.sum()))
        # What the contexts of each sequence stratum add to the logit of its rows; refined at each evaluation.
        self._stratum_intercepts = np.full(SEQUENCE_STRATUM_COUNT, self.mean_logit)

    def _sum_by_stratum(self, row_values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.bincount(self._row_strata, row_values, SEQUENCE_STRATUM_COUNT)

    def _normalise_by_stratum(self, row_values: NDArray[np.float64]) -> NDArray[np.float64]:
        return row_values / self._sum_by_stratum(row_values)[self._row_strata]

    def _predict_rows(self, effects: NDArray[np.float64]) -> NDArray[np.float64]:
        return expit(self._stratum_intercepts[self._row_strata] + self._design @ effects)

    def compute_stratum_effects(self, effects: NDArray[np.float64]) -> NDArray[np.float64]:
        """Compute the log odds ratio of each sequence stratum, averaged over the tracks; 0 if it is empty."""
        expected_counts = self._sum_by_stratum(self._row_sites * self._predict_rows(effects))
        logits = logit(expected_counts / np.maximum(self._stratum_sites, 1))
        return np.where(self._stratum_sites > 0, logits - self._stratum_intercepts, 0)

    def compute_derivatives(self, effects: NDArray[np.float64]) -> Derivatives:
        """Compute the derivatives with respect to the class's `effects`, one for each term."""
        stratum_effects = self.compute_stratum_effects(effects)
        odds_ratios = np.exp(stratum_effects)
        context_odds = solve_context_odds(self._context_sites, odds_ratios, self._context_mutations)
        cell_odds = np.outer(context_odds, odds_ratios)
        cell_complements = 1 / (1 + cell_odds)
        cell_means = self._context_sites * cell_odds * cell_complements
        cell_variances = cell_means * cell_complements
        stratum_means = cell_means.sum(axis=0)
        self._stratum_intercepts = _compute_logits(stratum_means, self._stratum_sites) - stratum_effects

        probabilities = self._predict_rows(effects)
        mean_fractions = self._normalise_by_stratum(self._row_sites * probabilities)
        variance_fractions = self._normalise_by_stratum(mean_fractions * (1 - probabilities))
        gradient = self._design.T @ (self._row_mutations - stratum_means[self._row_strata] * mean_fractions)
        row_variances = cell_variances.sum(axis=0)[self._row_strata] * variance_fractions
        information = (self._design.T @ (self._design * row_variances[:, None])).toarray()
        # Estimating the contexts' intercepts uses up part of the information.
        averaging_matrix = scipy.sparse.csr_array(
            (variance_fractions, (self._row_strata, np.arange(len(self._row_strata)))),
            shape=(SEQUENCE_STRATUM_COUNT, len(self._row_strata)),
        )
        cross_information = cell_variances @ (averaging_matrix @ self._design).toarray()
        information -= cross_information.T @ (cross_information / cell_variances.sum(axis=1, keepdims=True))
        return gradient, information


def get_strata(counts: CountTable) -> StratumCounts:
    """Return the strata of a table that must have them."""
    if counts.strata is None:
        raise ValueError("expected a count table with covariate strata")
    return counts.strata


def build_likelihoods(counts: CountTable) -> list[ClassLikelihood]:
    """Build the likelihood of each mutation class."""
    strata = get_strata(counts)
    context_sites = strata.get_context_sites()
    context_mutations = convert_to_slots(counts.aggregate_to_level(strata.level).mutations)
    likelihoods = []
    for site_class in range(SITE_CLASS_COUNT):
        is_in_class = get_site_classes(strata.level) == site_class
        class_sites = context_sites[is_in_class].astype(np.float64)
        likelihoods += [
            ClassLikelihood(strata, site_class * ALT_SLOT_COUNT + slot, class_sites, slot_mutations)
            for slot, slot_mutations in enumerate(context_mutations[is_in_class].T)
        ]
    return likelihoods
