"""Simulation studies of the method: the coverage of credible intervals, and the power of comparisons."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.genome.bases import C, G
from smalti.rates.analysis.compare import compute_differences
from smalti.rates.contexts import MUTATION_TYPES, count_nodes, get_level_slice
from smalti.rates.counts import CountTable
from smalti.rates.inference.centres import predict_recurring_shifts
from smalti.rates.inference.fit import FitOptions, fit_model
from smalti.rates.model import RateModel

type TypeRates = NDArray[np.float64]
"""The mutation probabilities of one level, as (mutation type, node), for all of `MUTATION_TYPES`."""

POWER_THRESHOLD = 0.8
"""An edge is `powered` if its shift is detected in more than this fraction of replicates."""
MIN_POWER_LEVEL = 3

_TYPE_REFS = np.array([mutation_type.ref for mutation_type in MUTATION_TYPES])
_COLUMN_SUFFIX_BY_PERCENT = {90: "_90", 95: "", 99: "_99"}
_NODES_PER_SPIKE_IN = 16
"""Shifting at most one node in this many leaves a level's alpha nearly unchanged."""


class _TestedEdge(NamedTuple):
    type_index: int
    node: int
    sites_quartile: int


def draw_counts(
    sites: NDArray[np.number], rates: TypeRates, rng: np.random.Generator, joint: bool = False
) -> CountTable:
    """Simulate a count table.

    Args:
        sites: Site counts, as (focal base, node).
        rates: The true rates.
        rng: The source of random numbers.
        joint: Draw one multinomial per context, instead of an independent binomial per mutation type.
    """
    mutations = np.zeros((*sites.shape, 4), np.int64)
    remaining_sites = sites.astype(np.int64)
    remaining_probabilities = np.ones(sites.shape)
    for (ref, alt), type_rates in zip(MUTATION_TYPES, rates, strict=True):
        conditional_rates = np.minimum(type_rates / remaining_probabilities[ref], 1)
        mutations[ref, :, alt] = rng.binomial(remaining_sites[ref], conditional_rates)
        if joint:
            remaining_sites[ref] -= mutations[ref, :, alt]
            remaining_probabilities[ref] = np.maximum(remaining_probabilities[ref] - type_rates, 1e-12)
    return CountTable(sites.astype(np.int64), mutations)


def draw_jittered_rates(model: RateModel, rng: np.random.Generator) -> TypeRates:
    """Add normal noise with SD `p**1.5` to a model's leaf rates, as the Baymer paper's simulations do."""
    rates = model.get_column("p_mean", model.k).astype(np.float64)
    return np.clip(rng.normal(rates, rates**1.5), rates / 100, 1)


def draw_prior_rates(model: RateModel, options: FitOptions, rng: np.random.Generator) -> TypeRates:
    """Draw leaf rates from the prior of `options`, given the roots, alphas and centres of `model`."""
    rates = model.get_column("p_mean", 1).astype(np.float64)
    for level in range(2, model.k + 1):
        alphas = model.get_column("pip", level).mean(axis=1, keepdims=True)
        in_slab = rng.random((len(MUTATION_TYPES), count_nodes(level))) < alphas
        shifts = rng.normal(0, np.where(in_slab, options.slab_sd, options.spike_sd))
        if options.prior == "shared":
            sites = model.get_column("n_sites", level).astype(float)
            mutations = model.get_column("n_mutations", level).astype(float)
            shifts += [centres for centres, _ in map(predict_recurring_shifts, sites, mutations)]
        rates = np.minimum(rates.repeat(4, axis=1) * np.exp(shifts), 1)
    return rates


def pool_rates(leaf_sites: NDArray[np.number], leaf_rates: TypeRates, level: int) -> TypeRates:
    """Average leaf rates into the contexts of `level`, weighted by `leaf_sites`; NaN without sites."""
    weights = leaf_sites[_TYPE_REFS].reshape(len(MUTATION_TYPES), count_nodes(level), -1)
    with np.errstate(invalid="ignore"):
        return (weights * leaf_rates.reshape(weights.shape)).sum(axis=2) / weights.sum(axis=2)


def _draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**32))


def simulate_coverage(
    model: RateModel, options: FitOptions, truth: Literal["model", "prior"], replicates: int, threads: int = 1
) -> pa.Table:
    """Tabulate the percentage of 90, 95 and 99% intervals that contain the true rate, by level and overall.

    Args:
        model: The source of the site counts and of the true rates.
        options: The options of each fit, and the seed of the simulation.
        truth: Whether true rates come from `draw_jittered_rates` or from `draw_prior_rates`.
        replicates: The number of simulated tables.
        threads: The number of threads, which does not affect the result.
    """
    sites = model.get_leaf_sites()
    levels = range(1, model.k + 1)

    def run_replicate(replicate: int) -> list[list[int]]:
        """Count, for each level, all intervals and then those of each width that contain the truth."""
        rng = np.random.default_rng([options.seed, replicate])
        rates = draw_jittered_rates(model, rng) if truth == "model" else draw_prior_rates(model, options, rng)
        fit_options = replace(options, seed=_draw_seed(rng), more_intervals=(90, 99))
        fitted = fit_model(draw_counts(sites, rates, rng, options.joint), fit_options)
        level_counts = []
        for level in levels:
            true_rates = pool_rates(sites, rates, level)
            coverage_masks = [
                (fitted.get_column(f"p_lo{suffix}", level) <= true_rates)
                & (true_rates <= fitted.get_column(f"p_hi{suffix}", level))
                for suffix in _COLUMN_SUFFIX_BY_PERCENT.values()
            ]
            level_counts.append([int(mask.sum()) for mask in (np.isfinite(true_rates), *coverage_masks)])
        return level_counts

    results = track_progress(
        map_in_order(run_replicate, range(replicates), threads), replicates, "Simulating"
    )
    counts_by_level = np.sum(list(results), axis=0)
    interval_counts, *covered_counts = np.vstack([counts_by_level, counts_by_level.sum(axis=0)]).T
    percentages = {
        f"within_{percent}": (100 * counts / interval_counts).round(2)
        for percent, counts in zip(_COLUMN_SUFFIX_BY_PERCENT, covered_counts, strict=True)
    }
    return pa.table({"level": [*map(str, levels), "all"], "intervals": interval_counts} | percentages)


def _aggregate_sites(leaf_sites: NDArray[np.float64], level: int) -> NDArray[np.float64]:
    return leaf_sites.reshape(2, count_nodes(level), -1).sum(axis=2)


def _select_edges(leaf_sites: NDArray[np.float64], level: int, max_count: int) -> list[_TestedEdge]:
    """Select up to `max_count` CpG edges and as many others, at evenly spaced ranks of their site counts."""
    sites = _aggregate_sites(leaf_sites, level)[_TYPE_REFS]
    order = np.argsort(sites, axis=None, kind="stable")
    type_indexes, nodes = np.unravel_index(order[sites.ravel()[order] > 0], sites.shape)
    is_cpg = (_TYPE_REFS[type_indexes] == C) & (nodes >> 2 * (level - 2) == G)
    edges = []
    for candidates in (np.flatnonzero(is_cpg), np.flatnonzero(~is_cpg)):
        count = min(max_count, len(candidates))
        for rank in (2 * np.arange(count) + 1) * len(candidates) // max(2 * count, 1):
            index = candidates[rank]
            quartile = int(4 * rank // len(candidates)) + 1
            edges.append(_TestedEdge(int(type_indexes[index]), int(nodes[index]), quartile))
    return edges


def _batch_edges(edges: Sequence[_TestedEdge], level: int) -> Iterator[NDArray[np.int64]]:
    """Yield the indexes of the edges to shift in one fit: a bounded number per type, and no two siblings."""
    capacity = max(count_nodes(level) // _NODES_PER_SPIKE_IN, 1)
    pending_indexes = list(range(len(edges)))
    while pending_indexes:
        parents_by_type: list[set[int]] = [set() for _ in MUTATION_TYPES]
        batch = []
        for index in pending_indexes:
            used_parents = parents_by_type[edges[index].type_index]
            parent = edges[index].node // 4
            if len(used_parents) < capacity and parent not in used_parents:
                used_parents.add(parent)
                batch.append(index)
        pending_indexes = [index for index in pending_indexes if index not in batch]
        yield np.array(batch)


def _detect_spike_ins(
    sites: NDArray[np.float64],
    rates: TypeRates,
    edges: Sequence[_TestedEdge],
    effects: Sequence[float],
    options: FitOptions,
    rng: np.random.Generator,
) -> NDArray[np.bool_]:
    """Simulate one replicate of one level, and return which shifts were detected, as (effect, edge)."""

    def fit_simulated_cohort(cohort_rates: TypeRates, type_indexes: NDArray[np.int64]) -> RateModel:
        counts = draw_counts(sites, np.minimum(cohort_rates, 1), rng, options.joint)
        types = [MUTATION_TYPES[index] for index in type_indexes]
        return fit_model(counts, replace(options, seed=_draw_seed(rng)), types)

    all_type_indexes = np.arange(len(MUTATION_TYPES))
    null_model = fit_simulated_cohort(rates, all_type_indexes)
    level = null_model.k
    is_detected = np.empty((len(effects), len(edges)), np.bool_)
    for batch in _batch_edges(edges, level):
        type_indexes, nodes, _ = np.array(edges)[batch].T
        fitted_type_indexes = all_type_indexes if options.joint else np.unique(type_indexes)
        model_rows = np.searchsorted(fitted_type_indexes, type_indexes)
        for effect_index, effect in enumerate(effects):
            shifted_rates = rates.copy()
            shifted_rates[type_indexes, nodes] *= np.exp(effect)
            shifted_model = fit_simulated_cohort(shifted_rates, fitted_type_indexes)
            differences = compute_differences(
                shifted_model, null_model.select_edges(shifted_model.types, level), 0
            )
            is_detected[effect_index, batch] = differences["different"][
                model_rows, get_level_slice(level).start + nodes
            ]
    return is_detected


def simulate_power(
    model: RateModel,
    options: FitOptions,
    effects: Sequence[float],
    contexts: int,
    replicates: int,
    threads: int = 1,
) -> pa.Table:
    """Tabulate how often a comparison detects a shift spiked into one of two cohorts.

    Edges are grouped by effect, quartile of site count and level, as in Table 2 of the Baymer paper.

    Args:
        model: The source of the site counts and of the true rates.
        options: The options of each fit, and the seed of the simulation.
        effects: The log ratios to spike in.
        contexts: The number of CpG edges, and of other edges, to test at each level.
        replicates: The number of simulated tables for each edge and effect.
        threads: The number of threads, which does not affect the result.
    """
    leaf_sites = model.get_leaf_sites()
    levels = range(MIN_POWER_LEVEL, model.k + 1)
    leaf_rates = draw_jittered_rates(model, np.random.default_rng(options.seed))
    edges_by_level = {level: _select_edges(leaf_sites, level, contexts) for level in levels}

    def run_replicate(task: tuple[int, int]) -> NDArray[np.bool_]:
        level, replicate = task
        rng = np.random.default_rng([options.seed, level, replicate])
        rates = np.nan_to_num(pool_rates(leaf_sites, leaf_rates, level))
        return _detect_spike_ins(
            _aggregate_sites(leaf_sites, level), rates, edges_by_level[level], effects, options, rng
        )

    tasks = [(level, replicate) for level in levels for replicate in range(replicates)]
    detections = track_progress(map_in_order(run_replicate, tasks, threads), len(tasks), "Simulating")
    rows = []
    for level, level_detections in zip(levels, batched(detections, replicates), strict=True):
        quartiles = np.array([edge.sites_quartile for edge in edges_by_level[level]])
        for effect, edge_powers in zip(effects, np.mean(level_detections, axis=0), strict=True):
            for quartile in np.unique(quartiles).tolist():
                powers = edge_powers[quartiles == quartile]
                rows.append(
                    {
                        "effect": effect,
                        "sites_quartile": quartile,
                        "level": level,
                        "edges": len(powers),
                        "power": powers.mean().round(3),
                        "powered": (powers > POWER_THRESHOLD).mean().round(3),
                    }
                )
    return pa.Table.from_pylist(sorted(rows, key=lambda row: tuple(row.values())))
