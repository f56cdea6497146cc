"""Fitting of the context tree to a count table, level by level."""

__lazy_modules__ = [
    "smalti.rates.inference.adjustment",
    "smalti.rates.inference.covariates",
    "smalti.rates.inference.indels",
]

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import InputError
from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.rates.contexts import MUTATION_TYPES, MutationType
from smalti.rates.counting.selection import get_cohort_record_count
from smalti.rates.counts import CountTable
from smalti.rates.indels import IndelRates
from smalti.rates.inference.adjustment import ContextAdjustment
from smalti.rates.inference.alpha import draw_alpha
from smalti.rates.inference.centres import compute_shared_centres
from smalti.rates.inference.covariates import fit_effects
from smalti.rates.inference.indels import fit_indel_rates
from smalti.rates.inference.leaves import integrate_leaves
from smalti.rates.inference.level import LevelData
from smalti.rates.inference.proposals import draw_random_pool
from smalti.rates.inference.quadrature import NODES_PER_CHUNK
from smalti.rates.inference.sampler import sample_nodes
from smalti.rates.inference.summaries import (
    CHAIN_COUNT,
    ESS_INDEX,
    PIP_INDEX,
    RHAT_INDEX,
    SUMMARY_COLUMNS,
    summarise_draws,
)
from smalti.rates.model import RateModel, merge_models

SLAB_SD = 0.8540486
SPIKE_SD = 0.038194
"""The Baymer paper's prior SDs of a shift, in log units: the slab has the higher density above 10%."""

MIN_CONVERGED_ESS = 400
MAX_CONVERGED_RHAT = 1.02
"""An edge has converged if it meets both limits."""
MIN_CONVERGED_FRACTION = 0.99
"""A fit in which fewer edges have converged is repeated with twice the draws."""

_MIN_SPIKE_SD = 1e-4
_MAX_SLAB_SD = 5
_MAX_DOUBLED_DRAWS = 8000
_MIN_QUADRATURE_LEVEL = 8
"""Leaves from this level on are integrated. Fewer leaves are sampled in under a second."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FitOptions:
    """The options of a fit. The field names are keys in a stored model's provenance."""

    prior: Literal["shared", "baymer"] = "shared"
    """Centre the shifts on effects shared across branches, or on zero."""
    joint: bool = False
    """Use one multinomial likelihood per focal base, and one alpha for all mutation types."""
    slab_sd: float = SLAB_SD
    spike_sd: float = SPIKE_SD
    draws: int = 1000
    seed: int = 0
    more_intervals: tuple[int, ...] = ()
    """Credible levels besides 95%, in percent. 90 adds the columns `p_lo_90` and `p_hi_90`."""

    def __post_init__(self) -> None:
        if not _MIN_SPIKE_SD <= self.spike_sd < self.slab_sd <= _MAX_SLAB_SD:
            raise InputError(
                "--spike-sd",
                f"expected {_MIN_SPIKE_SD} <= --spike-sd < --slab-sd <= {_MAX_SLAB_SD}, "
                f"found {self.spike_sd} and {self.slab_sd}",
            )

    def get_sparsity(self, level: int) -> float:
        """Return the second parameter of alpha's Beta(1, sparsity) prior.

        Under a flat prior, a few mutations can assign a whole deep level to the slab.
        """
        return 2.0 ** (level - 2) if self.prior == "shared" else 1.0

    @property
    def quantiles(self) -> dict[str, float]:
        """The probability of each interval bound, by column name."""
        percent_by_suffix = {"": 95} | {f"_{percent}": percent for percent in self.more_intervals}
        return {
            f"p_{bound}{suffix}": 0.5 + sign * percent / 200
            for suffix, percent in percent_by_suffix.items()
            for bound, sign in (("lo", -1), ("hi", 1))
        }


class _TreeSampler:
    """Samples, one level at a time, the trees of mutation types that share a focal base and a likelihood."""

    def __init__(
        self,
        counts: CountTable,
        types: Sequence[MutationType],
        options: FitOptions,
        relative_exposures: NDArray[np.float64] | None = None,
    ) -> None:
        """Prepare the trees of `types`.

        Args:
            relative_exposures: (each of the six types, leaf node): the relative rates that the covariates
                predict. The shared prior centres the shifts on them.
        """
        ref = types[0].ref
        # Proposing the most frequent type last keeps the proposals nearly independent.
        self.types = sorted(
            types, key=lambda mutation_type: counts.mutations[ref, :, mutation_type.alt].sum()
        )
        self.options = options
        self.leaf_mutations = np.array([counts.mutations[ref, :, alt] for _, alt in self.types], float)
        self.leaf_sites = np.maximum(counts.sites[ref], self.leaf_mutations.sum(axis=0))
        type_indexes = [MUTATION_TYPES.index(mutation_type) for mutation_type in self.types]
        self.leaf_exposures = self.leaf_sites * (
            np.ones((len(types), 1)) if relative_exposures is None else relative_exposures[type_indexes]
        )
        self.quantile_probabilities = np.array(list(options.quantiles.values()))
        self.log_p_draws = np.empty((0, 0, 0), np.float32)
        """(type, node, draw) of the level sampled last."""
        self.level_summaries: list[NDArray[np.float64]] = []

    def _aggregate_counts(self, node_count: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the sites (node) and mutations (type, node) of the level that has `node_count` nodes."""
        mutations = self.leaf_mutations.reshape(len(self.types), node_count, -1).sum(axis=2)
        return self.leaf_sites.reshape(node_count, -1).sum(axis=1), mutations

    def _allocate_summaries(self, node_count: int) -> NDArray[np.float64]:
        statistic_count = len(SUMMARY_COLUMNS) + len(self.quantile_probabilities)
        self.level_summaries.append(np.empty((len(self.types), node_count, statistic_count)))
        return self.level_summaries[-1]

    def sample_root(self, rng: np.random.Generator) -> None:
        """Draw directly from the root's posterior, which is a Dirichlet under a flat prior."""
        sites, mutations = self._aggregate_counts(1)
        outcome_counts = np.r_[mutations[:, 0], sites - mutations.sum()]
        rates = np.ascontiguousarray(rng.dirichlet(outcome_counts + 1, self.options.draws).T[:-1])
        in_slab = np.ones(self.options.draws, np.float32)
        for type_rates, summary in zip(rates, self._allocate_summaries(1)[:, 0], strict=True):
            log_reference = np.log(type_rates[0])
            log_ratios = (np.log(type_rates) - log_reference).astype(np.float32)
            shifts = type_rates.astype(np.float32)
            summarise_draws(log_reference, log_ratios, shifts, in_slab, self.quantile_probabilities, summary)
            summary[PIP_INDEX] = 1
        self.log_p_draws = np.log(rates)[:, None].astype(np.float32)

    def prepare_next_level(self, sparsity: float) -> LevelData:
        """Compute the counts and priors of the children of the level sampled last."""
        sites, mutations = self._aggregate_counts(4 * self.log_p_draws.shape[1])
        centres = np.zeros(mutations.shape)
        centre_variances = np.zeros(mutations.shape)
        component_variances = np.square([self.options.spike_sd, self.options.slab_sd])
        if self.options.prior == "shared":
            exposures = self.leaf_exposures.reshape(*mutations.shape, -1).sum(axis=2)
            for type_index, type_mutations in enumerate(mutations):
                centres[type_index], centre_variances[type_index] = compute_shared_centres(
                    exposures[type_index], type_mutations, component_variances, sparsity
                )
            centres += _compute_exposure_shifts(sites, exposures)
        variances = centre_variances[:, :, None] + component_variances
        return LevelData(sites, mutations, self.log_p_draws, centres, variances)

    def sample_level(
        self,
        level: LevelData,
        alphas: NDArray[np.float64],
        rng: np.random.Generator,
        threads: int,
        show_progress: bool,
    ) -> None:
        """Summarise every node of `level`, and store the draws of those that have children."""
        node_count = len(level.sites)
        pool = draw_random_pool(node_count, len(alphas), rng)
        parent_summaries = self.level_summaries[-1]
        summaries = self._allocate_summaries(node_count)
        is_leaf_level = node_count == len(self.leaf_sites)
        uses_quadrature = (
            is_leaf_level and len(self.types) == 1 and len(self.level_summaries) >= _MIN_QUADRATURE_LEVEL
        )
        stored_node_count = 0 if is_leaf_level else node_count
        self.log_p_draws = np.empty((len(self.types), stored_node_count, len(alphas)), np.float32)

        def summarise_chunk(start_node: int) -> None:
            chunk = slice(start_node, min(start_node + NODES_PER_CHUNK, node_count))
            nodes = np.arange(chunk.start, chunk.stop)
            if uses_quadrature:
                for index in (RHAT_INDEX, ESS_INDEX):
                    summaries[0, chunk, index] = parent_summaries[0, nodes // 4, index]
                nodes = nodes[
                    ~integrate_leaves(level, chunk, alphas, self.quantile_probabilities, summaries[0, chunk])
                ]
            sample_nodes(level, nodes, alphas, pool, self.quantile_probabilities, summaries, self.log_p_draws)

        start_nodes = range(0, node_count, NODES_PER_CHUNK)
        tasks = map_in_order(summarise_chunk, start_nodes, threads)
        if show_progress:
            tasks = track_progress(tasks, len(start_nodes), f"Fitting level {len(self.level_summaries)}")
        list(tasks)

    def to_model(self) -> RateModel:
        """Collect the summaries and counts of all sampled levels."""
        statistics = np.concatenate(self.level_summaries, axis=1, dtype=np.float32).transpose(2, 0, 1)
        columns = dict(zip((*SUMMARY_COLUMNS, *self.options.quantiles), statistics, strict=True))
        level_counts = [self._aggregate_counts(summaries.shape[1]) for summaries in self.level_summaries]
        sites, mutations = zip(*level_counts, strict=True)
        columns["n_sites"] = np.tile(np.concatenate(sites), (len(self.types), 1)).astype(np.int64)
        columns["n_mutations"] = np.concatenate(mutations, axis=1).astype(np.int64)
        return RateModel(tuple(self.types), columns)


def _compute_exposure_shifts(
    sites: NDArray[np.float64], exposures: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Compute the log ratio of each node's exposure per site to its parent's, as (type, node); 0 if empty."""
    parent_sites = sites.reshape(-1, 4).sum(axis=1).repeat(4)
    parent_exposures = exposures.reshape(len(exposures), -1, 4).sum(axis=2).repeat(4, axis=1)
    ratios = np.divide(
        exposures * parent_sites, parent_exposures * sites, np.ones_like(exposures), where=sites > 0
    )
    return np.log(ratios).round(6)


def compute_converged_fraction(model: RateModel) -> float:
    """Compute the fraction of edges whose `ess` and `rhat` meet the convergence limits."""
    has_converged = (model.columns["ess"] >= MIN_CONVERGED_ESS) & (model.columns["rhat"] < MAX_CONVERGED_RHAT)
    return float(np.mean(has_converged))


def _fit_type_group(
    counts: CountTable,
    relative_exposures: NDArray[np.float64] | None,
    options: FitOptions,
    threads: int,
    show_progress: bool,
    types: Sequence[MutationType],
) -> RateModel:
    """Fit mutation types that share an alpha at each level, doubling the draws until they converge."""
    rng = np.random.default_rng([options.seed, *map(MUTATION_TYPES.index, types)])
    samplers = [
        _TreeSampler(
            counts,
            [mutation_type for mutation_type in types if mutation_type.ref == ref],
            options,
            relative_exposures,
        )
        for ref in sorted({mutation_type.ref for mutation_type in types})
    ]
    for sampler in samplers:
        sampler.sample_root(rng)
    for sparsity in map(options.get_sparsity, range(2, counts.k + 1)):
        levels = [sampler.prepare_next_level(sparsity) for sampler in samplers]
        alphas = draw_alpha(levels, sparsity, rng)
        for sampler, level in zip(samplers, levels, strict=True):
            sampler.sample_level(level, alphas, rng, threads, show_progress)
    model = merge_models([sampler.to_model() for sampler in samplers])

    converged_fraction = compute_converged_fraction(model)
    if converged_fraction >= MIN_CONVERGED_FRACTION:
        return model
    type_names = ", ".join(map(str, types))
    if 2 * options.draws > _MAX_DOUBLED_DRAWS:
        logger.warning(
            "%s: only %.1f%% of edges converged; see rhat and ess", type_names, 100 * converged_fraction
        )
        return model
    logger.info("%s: not converged with %d draws; retrying with twice as many", type_names, options.draws)
    return _fit_type_group(
        counts, relative_exposures, replace(options, draws=2 * options.draws), threads, show_progress, types
    )


def _fit_regressions(
    counts: CountTable, has_effects: bool, threads: int
) -> "tuple[ContextAdjustment | None, IndelRates | None]":
    """Fit the covariate effects and, concurrently, the indel rates."""
    with ThreadPoolExecutor(threads) as pool:
        effects = pool.submit(fit_effects, [counts]) if has_effects else None
        indels = None
        if counts.indels and counts.indels.mutations.any():
            indels = pool.submit(fit_indel_rates, counts.indels)
        adjustment = ContextAdjustment(counts, effects.result()) if effects else None
        return adjustment, indels.result() if indels else None


def fit_model(
    counts: CountTable,
    options: FitOptions | None = None,
    types: Sequence[MutationType] = MUTATION_TYPES,
    threads: int = 1,
    show_progress: bool = False,
) -> RateModel:
    """Sample and summarise the posterior of every edge.

    Args:
        counts: The training table, whose `k` is the depth of the tree. If it has strata, the shared prior
            also fits covariate effects.
        options: The prior and the sampler's settings. `draws` is rounded up to fill equal half chains.
        types: The mutation types to fit. Unless `options.joint`, each is independent of the others.
        threads: The number of threads, which does not affect the result.
        show_progress: Report progress on stderr.
    """
    options = options or FitOptions()
    half_chain_count = 2 * CHAIN_COUNT
    options = replace(options, draws=-(-options.draws // half_chain_count) * half_chain_count)
    if options.joint and (context_count := int((counts.mutations.sum(axis=2) > counts.sites).sum())):
        logger.warning(
            "%d contexts have more alleles than sites; a joint fit counts one site per allele", context_count
        )
    groups = [sorted(types)] if options.joint else [[mutation_type] for mutation_type in sorted(types)]
    concurrent_groups = max(divisor for divisor in range(1, threads + 1) if len(groups) % divisor == 0)
    # Only one progress bar can be displayed: over the groups if there are several, else over each level.
    show_level_progress = show_progress and len(groups) == 1
    has_effects = counts.strata is not None and options.prior == "shared"
    adjustment, indels = _fit_regressions(counts, has_effects, threads)
    exposures = adjustment.compute_relative_exposures() if adjustment else None
    fit_group = partial(
        _fit_type_group, counts, exposures, options, threads // concurrent_groups, show_level_progress
    )
    models = map_in_order(fit_group, groups, concurrent_groups)
    if show_progress and not show_level_progress:
        models = track_progress(models, len(groups), "Fitting")
    provenance: dict[str, object] = {"fit": asdict(options), "counts_sha256": counts.compute_digest()}
    if record_count := get_cohort_record_count(counts):
        provenance["cohort_records"] = record_count
    if has_effects and counts.strata:
        provenance["strata_sha256"] = counts.strata.compute_digest()
    model = replace(merge_models(list(models)), provenance=provenance, indels=indels)
    return adjustment.attach_effects(model) if adjustment else model
