"""The kernels that evaluate a model at encoded sites."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit_inline, njit_no_refcount
from smalti.rates.counting.kmers import NO_SITE
from smalti.rates.covariates.bins import BinArray
from smalti.rates.covariates.classes import ALT_SLOT_COUNT, SLOT_ALTS
from smalti.rates.model import MAX_PROBABILITY

# (reference base, ALT slot): the new base on the reference strand.
_STRAND_ALTS = np.vstack([SLOT_ALTS, 3 - SLOT_ALTS[::-1]])


class SiteFeatures(NamedTuple):
    """What a model's rates depend on, for each of several positions."""

    refs: NDArray[np.uint8]
    """The reference base's code."""
    contexts: NDArray[np.int32]
    """A flat index into (focal base, edge) of the longest context without an N; `NO_SITE` at an N."""
    bins: BinArray

    def take(self, indexes: NDArray[np.integer] | NDArray[np.bool_] | slice) -> "SiteFeatures":
        """Return the sites that an index array, a mask or a slice selects."""
        return SiteFeatures(
            np.ascontiguousarray(self.refs[indexes]),
            np.ascontiguousarray(self.contexts[indexes]),
            np.ascontiguousarray(self.bins[:, indexes]),
        )


class RateTables(NamedTuple):
    """A model in the form that kernels take."""

    means: NDArray[np.float32]
    """(context, ALT slot): `p_mean`."""
    offset_factors: NDArray[np.float32]
    """(context, ALT slot): the exponential of the covariates' offset."""
    site_classes: NDArray[np.uint8]
    odds_ratios: NDArray[np.float64]
    """(mutation class, term)."""
    term_starts: NDArray[np.int64]
    generation_scale: float
    """Converts the expected number of mutation events at a site to a rate per generation; 0 not to."""


@njit_inline
def _predict_probability(
    tables: RateTables, sites: SiteFeatures, index: int, slot: int
) -> tuple[float, float]:
    """Return a substitution's probability, and the derivative of its logit with respect to `log p_mean`."""
    context = np.uint32(sites.contexts[index])
    mutation_class = np.uint32(tables.site_classes[context] * ALT_SLOT_COUNT + slot)
    odds_ratio = np.float64(tables.offset_factors[context, slot])
    for covariate in range(len(sites.bins)):
        term = np.uint32(tables.term_starts[covariate] + sites.bins[covariate, index])
        odds_ratio *= tables.odds_ratios[mutation_class, term]
    mean = np.float64(tables.means[context, slot])
    return mean * odds_ratio / (1 + mean * (odds_ratio - 1)), 1 / (1 - min(mean, MAX_PROBABILITY))


@njit_inline
def _convert_probability(probability: float, generation_scale: float) -> tuple[float, float]:
    """Return the rate on the predictor's scale, and its derivative with respect to the logit."""
    bounded_probability = min(probability, MAX_PROBABILITY)
    if generation_scale:
        return -generation_scale * np.log1p(-bounded_probability), generation_scale * bounded_probability
    return probability, bounded_probability * (1 - bounded_probability)


@njit_no_refcount
def fill_rates(tables: RateTables, sites: SiteFeatures, rates: NDArray[np.float64]) -> None:
    """Write each site's rates to the zeroed `rates`, as (site, new base on the reference strand)."""
    for index in range(len(rates)):
        if sites.contexts[index] != NO_SITE:
            for slot in range(ALT_SLOT_COUNT):
                probability, _ = _predict_probability(tables, sites, index, slot)
                rate, _ = _convert_probability(probability, tables.generation_scale)
                rates[index, _STRAND_ALTS[sites.refs[index], slot]] = rate


@njit_no_refcount
def accumulate_rates(
    tables: RateTables,
    sites: SiteFeatures,
    weights: NDArray[np.float64],
    context_rows: NDArray[np.int32],
    context_gradients: NDArray[np.float64],
    effect_gradients: NDArray[np.float64],
) -> float:
    """Return the weighted sum, and add to its gradients. `context_rows` indexes `context_gradients`."""
    total = 0.0
    for index in range(len(weights)):
        context = sites.contexts[index]
        if context == NO_SITE:
            continue
        for slot in range(ALT_SLOT_COUNT):
            weight = weights[index, _STRAND_ALTS[sites.refs[index], slot]]
            probability, logit_slope = _predict_probability(tables, sites, index, slot)
            rate, rate_slope = _convert_probability(probability, tables.generation_scale)
            total += weight * rate
            context_gradients[context_rows[context], slot] += weight * rate_slope * logit_slope
            mutation_class = tables.site_classes[context] * ALT_SLOT_COUNT + slot
            for covariate in range(len(sites.bins)):
                term = tables.term_starts[covariate] + sites.bins[covariate, index]
                effect_gradients[mutation_class, term] += weight * rate_slope
    return total
