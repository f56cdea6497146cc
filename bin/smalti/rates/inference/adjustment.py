"""The link between fitted covariate effects and the tree: exposures for its prior, and offsets after it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from smalti.rates.contexts import MUTATION_TYPES, count_nodes, get_level_slice
from smalti.rates.counts import CountTable
from smalti.rates.covariates.bins import SEQUENCE_STRATUM_COUNT
from smalti.rates.covariates.classes import (
    ALT_SLOT_COUNT,
    get_site_classes,
)
from smalti.rates.covariates.effects import CovariateEffects
from smalti.rates.inference.covariates import STORED_DECIMALS
from smalti.rates.inference.strata_likelihood import (
    PROBABILITY_MARGIN,
    build_likelihoods,
    get_strata,
    solve_context_odds,
)
from smalti.rates.model import RateModel


class ContextAdjustment:
    """Relates fitted effects to the contexts of one table, whose sites lie in different strata."""

    def __init__(self, counts: CountTable, effects: CovariateEffects) -> None:
        self._effects = effects
        self._counts = counts
        strata = get_strata(counts)
        likelihoods = build_likelihoods(counts)
        self._mean_logits = np.array([likelihood.mean_logit for likelihood in likelihoods])
        self._stratum_effects = np.array(
            [
                likelihood.compute_stratum_effects(class_effects)
                for likelihood, class_effects in zip(likelihoods, effects.means, strict=True)
            ]
        )
        # By level, (focal base, node, sequence stratum). Each context gets one more site, distributed as its
        # parent's, so that a context without sites has a distribution.
        self._stratum_fractions: dict[int, NDArray[np.float64]] = {}
        level_sites = {strata.level: strata.get_context_sites()}
        for level in range(strata.level - 1, 0, -1):
            level_sites[level] = level_sites[level + 1].reshape(2, -1, 4, SEQUENCE_STRATUM_COUNT).sum(axis=2)
        parent_fractions = np.array(1 / SEQUENCE_STRATUM_COUNT)
        for level in range(1, strata.level + 1):
            weights = level_sites[level] + parent_fractions
            self._stratum_fractions[level] = weights / weights.sum(axis=2, keepdims=True)
            if level < strata.level:
                parent_fractions = self._stratum_fractions[level].repeat(4, axis=1)

    def compute_relative_exposures(self) -> NDArray[np.float64]:
        """Compute each leaf's rate as the covariates alone predict it, relative to its class's mean.

        Returns:
            (mutation type, leaf node).
        """
        level = max(self._stratum_fractions)
        fractions = self._stratum_fractions[level]
        sites = self._counts.aggregate_to_level(level).sites
        exposures = np.ones((2, count_nodes(level), ALT_SLOT_COUNT))
        for mutation_class, stratum_effects in enumerate(self._stratum_effects):
            site_class, slot = divmod(mutation_class, ALT_SLOT_COUNT)
            is_in_class = get_site_classes(level) == site_class
            if sites[is_in_class].any():
                rates = fractions[is_in_class] @ expit(self._mean_logits[mutation_class] + stratum_effects)
                exposures[is_in_class, slot] = rates / np.average(rates, weights=sites[is_in_class])
        type_exposures = exposures.transpose(0, 2, 1).reshape(len(MUTATION_TYPES), -1).round(STORED_DECIMALS)
        return type_exposures.repeat(count_nodes(self._counts.k) // count_nodes(level), axis=1)

    def attach_effects(self, model: RateModel) -> RateModel:
        """Return `model` with the effects, and with offsets that preserve each context's mean rate."""
        max_level = min(max(self._stratum_fractions), model.k)
        offsets = np.zeros((len(MUTATION_TYPES), get_level_slice(max_level).stop))
        for level in range(1, max_level + 1):
            for mutation_type, rates in zip(model.types, model.get_column("p_mean", level), strict=True):
                type_index = MUTATION_TYPES.index(mutation_type)
                site_classes = get_site_classes(level)[mutation_type.ref]
                for site_class in np.unique(site_classes):
                    nodes = np.flatnonzero(site_classes == site_class)
                    mean_rates = np.minimum(rates[nodes].astype(np.float64), 1 - PROBABILITY_MARGIN)
                    odds = solve_context_odds(
                        self._stratum_fractions[level][mutation_type.ref, nodes],
                        np.exp(
                            self._stratum_effects[site_class * ALT_SLOT_COUNT + type_index % ALT_SLOT_COUNT]
                        ),
                        mean_rates,
                    )
                    offsets[type_index, get_level_slice(level).start + nodes] = np.log(odds) - logit(
                        mean_rates
                    )
        effects = replace(self._effects, offsets=offsets.round(STORED_DECIMALS).astype(np.float32))
        return replace(model, effects=effects)
