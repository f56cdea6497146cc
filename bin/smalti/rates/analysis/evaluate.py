"""Evaluation of fitted models: held-out likelihood, agreement between two models, and included shifts."""

__lazy_modules__ = ["scipy.special", "scipy.stats"]

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import xlogy
from scipy.stats import spearmanr

from smalti.rates.contexts import infer_level
from smalti.rates.counts import CountTable
from smalti.rates.model import INCLUSION_THRESHOLD, RateModel, compute_log_total_ratio, intersect_models

MIN_RICH_SITES = 50_000
MIN_RICH_MUTATIONS = 50
"""The Baymer paper's sparsity filter: an edge is data-rich if it meets both limits."""

_BASELINE_LEVEL = 3
_MAX_TOTAL_RATE = 1 - 1e-9
"""Keeps the probability that a site is unmutated positive."""


class _LevelScore(NamedTuple):
    model_name: str
    level: int
    scale: float
    log_likelihood: float
    ml_log_likelihood: float


def compute_log_likelihood(
    rates: NDArray[np.float64], test_counts: CountTable, rescale: bool = False
) -> tuple[float, float]:
    """Compute the multinomial log likelihood, without its constant, and the scale factor applied.

    Args:
        rates: Probabilities as (focal base, node, new base).
        test_counts: Counts in contexts at least as long as those of `rates`.
        rescale: First scale `rates` so that the expected total equals the observed total.
    """
    test_counts = test_counts.aggregate_to_level(infer_level(rates.shape[1]))
    expected_total = (rates.sum(axis=2) * test_counts.sites).sum()
    scale = float(test_counts.mutations.sum() / expected_total) if rescale and expected_total else 1.0
    rates = rates * scale
    rates *= _MAX_TOTAL_RATE / np.maximum(rates.sum(axis=2, keepdims=True), _MAX_TOTAL_RATE)
    unmutated_counts = np.maximum(test_counts.sites - test_counts.mutations.sum(axis=2), 0)
    mutated_term = xlogy(test_counts.mutations, rates).sum()
    unmutated_term = (unmutated_counts * np.log1p(-rates.sum(axis=2))).sum()
    return float(mutated_term + unmutated_term), scale


def estimate_ml_rates(counts: CountTable, level: int) -> NDArray[np.float64]:
    """Estimate the rates of one level by maximum likelihood, as (focal base, node, new base)."""
    counts = counts.aggregate_to_level(level)
    return counts.mutations / np.maximum(counts.sites, 1)[:, :, None]


def evaluate_held_out(
    models: Mapping[str, RateModel], test_counts: CountTable, rescale: bool = True
) -> pa.Table:
    """Tabulate the log likelihood by level of each model, and of maximum likelihood on its training counts.

    Args:
        models: Models by name. `gain` is relative to the first model's 3-mers: their maximum-likelihood
            estimates, or the fitted rates if that log likelihood is not finite.
        test_counts: Counts that no model was fitted on.
        rescale: Scale each model to the total of `test_counts`.
    """
    scores = []
    for name, model in models.items():
        training_counts = model.get_training_counts()
        for level in range(1, min(model.k, test_counts.k) + 1):
            log_likelihood, scale = compute_log_likelihood(model.get_rates(level), test_counts, rescale)
            ml_log_likelihood = np.nan
            if training_counts:
                ml_rates = estimate_ml_rates(training_counts, level)
                ml_log_likelihood, _ = compute_log_likelihood(ml_rates, test_counts, rescale)
            scores.append(_LevelScore(name, level, scale, log_likelihood, ml_log_likelihood))
    first_model = next(iter(models.values()))
    baseline_score = scores[min(_BASELINE_LEVEL, first_model.k, test_counts.k) - 1]
    baseline = baseline_score.ml_log_likelihood
    if not np.isfinite(baseline):
        baseline = baseline_score.log_likelihood
    names, levels, scales, log_likelihoods, ml_log_likelihoods = zip(*scores, strict=True)
    return pa.table(
        {
            "model": names,
            "level": levels,
            "scale": scales,
            "log_likelihood": log_likelihoods,
            "gain": np.subtract(log_likelihoods, baseline),
            "ml_log_likelihood": pa.array(ml_log_likelihoods, from_pandas=True),
            "ml_gain": pa.array(np.subtract(ml_log_likelihoods, baseline), from_pandas=True),
        }
    )


def _measure_agreement(
    rates_a: NDArray[np.floating], rates_b: NDArray[np.floating]
) -> dict[str, float | None]:
    """Compute Spearman's rho, and the root-mean-square perpendicular error (RMSPE) of the log10 rates."""
    if len(rates_a) < 2 or np.ptp(rates_a) == 0 or np.ptp(rates_b) == 0:
        return {"edges": len(rates_a), "spearman": None, "rmspe": None}
    perpendicular_errors = (np.log10(rates_a) - np.log10(rates_b)) / np.sqrt(2)
    return {
        "edges": len(rates_a),
        "spearman": float(spearmanr(rates_a, rates_b).statistic),
        "rmspe": float(np.sqrt(np.mean(perpendicular_errors**2))),
    }


def evaluate_agreement(model_a: RateModel, model_b: RateModel, rescale: bool = True) -> pa.Table:
    """Tabulate by level how closely two models agree.

    If both store their counts, the `ml_` columns compare maximum-likelihood rates on the edges that have
    mutations in both. `rescale` first matches the models' totals.
    """
    models = intersect_models(model_a, model_b)
    scale = np.exp(compute_log_total_ratio(*models)) if rescale else 1.0
    rows = []
    for level in range(1, models[0].k + 1):
        rates_a, rates_b = (model.get_column("p_mean", level).ravel() for model in models)
        row = {"level": level, **_measure_agreement(rates_a / scale, rates_b)}
        if all("n_mutations" in model.columns for model in models):
            rates_a, rates_b = (
                model.get_column("n_mutations", level) / np.maximum(model.get_column("n_sites", level), 1)
                for model in models
            )
            is_observed = (rates_a > 0) & (rates_b > 0)
            ml_agreement = _measure_agreement(rates_a[is_observed] / scale, rates_b[is_observed])
            row |= {f"ml_{name}": value for name, value in ml_agreement.items()}
        rows.append(row)
    return pa.Table.from_pylist(rows)


def count_included_edges(model: RateModel) -> pa.Table:
    """Count the edges whose `pip` exceeds `INCLUSION_THRESHOLD` by level and type: all, and the data-rich."""
    selectors: dict[str, int | slice] = {
        str(mutation_type): row for row, mutation_type in enumerate(model.types)
    }
    selectors["all"] = slice(None)
    rows = []
    for level in range(2, model.k + 1):
        is_included = model.get_column("pip", level) > INCLUSION_THRESHOLD
        has_enough_sites = model.get_column("n_sites", level) >= MIN_RICH_SITES
        is_rich = has_enough_sites & (model.get_column("n_mutations", level) >= MIN_RICH_MUTATIONS)
        for type_name, selector in selectors.items():
            rows.append(
                {
                    "level": level,
                    "type": type_name,
                    "edges": is_included[selector].size,
                    "included": int(is_included[selector].sum()),
                    "rich_edges": int(is_rich[selector].sum()),
                    "rich_included": int((is_included & is_rich)[selector].sum()),
                }
            )
    return pa.Table.from_pylist(rows)
