"""The sampler's proposals for one node.

A proposal takes a parent draw, selects spike or slab by their approximate evidence, and draws a value from
that component's Laplace approximation.

Mutation types that share a multinomial are proposed in turn: each is binomial among the sites that the
earlier types leave unmutated, which keeps the sum of their probabilities below 1.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit
from smalti.rates.inference.laplace import APPROXIMATION_ROW_COUNT, MODE, PEAK, SCALE, approximate_posterior
from smalti.rates.inference.level import SLAB, SPIKE, LevelData
from smalti.rates.inference.likelihood import (
    Binomial,
    compute_log_density,
    compute_log_reference,
    evaluate_likelihood,
)
from smalti.rates.inference.vector_math import (
    ONE,
    ORDER_PRESERVING_FLAGS,
    VECTORISING_FLAGS,
    ZERO,
    exp_and_expm1,
    log,
)

_WIDE_STEP_FRACTION = 0.015
_WIDE_STEP_SD = 3.0
"""A few wide steps bound the importance weights in a heavy tail."""
_POOL_WINDOW_COUNT = 32
"""The number of disjoint windows, of one number per draw, that fit in a level's pool of random numbers."""
_SATURATION_SITE_COUNT = 20
"""A node is saturated if it has fewer unmutated sites, and more mutated sites, than this."""
_MIN_SKEWNESS = np.float32(1e-3)


class RandomPool(NamedTuple):
    """A level's random numbers. Each node reads from its own offset, so results do not depend on threads."""

    steps: NDArray[np.float32]
    """Standardised proposal steps, from a mixture of two normals."""
    step_log_densities: NDArray[np.float32]
    component_uniforms: NDArray[np.float32]
    acceptance_log_uniforms: NDArray[np.float32]
    node_offsets: NDArray[np.int64]


def draw_random_pool(node_count: int, draw_count: int, rng: np.random.Generator) -> RandomPool:
    """Draw the random numbers for a level of `node_count` nodes with `draw_count` draws each."""
    size = (_POOL_WINDOW_COUNT + 1) * draw_count
    steps = rng.standard_normal(size) * np.where(rng.random(size) < _WIDE_STEP_FRACTION, _WIDE_STEP_SD, 1)
    narrow_densities = (1 - _WIDE_STEP_FRACTION) * np.exp(-(steps**2) / 2)
    wide_densities = _WIDE_STEP_FRACTION / _WIDE_STEP_SD * np.exp(-((steps / _WIDE_STEP_SD) ** 2) / 2)
    node_offsets = rng.integers(size - draw_count, size=node_count)
    return RandomPool(
        steps=steps.astype(np.float32),
        step_log_densities=np.log(narrow_densities + wide_densities).astype(np.float32),
        component_uniforms=rng.random(size).astype(np.float32),
        acceptance_log_uniforms=-rng.standard_exponential(size).astype(np.float32),
        node_offsets=node_offsets,
    )


@njit(forceinline=True)
def get_window(pool: RandomPool, node: int, window_index: int, draw_count: int) -> slice:
    """Return one of a node's disjoint ranges of the pool's arrays."""
    start = (pool.node_offsets[node] + window_index * draw_count) % (len(pool.steps) - draw_count)
    return slice(start, start + draw_count)


class NodeDraws(NamedTuple):
    """The states of one node. Its arrays are (type, draw) unless stated."""

    log_ratios: NDArray[np.float32]
    """`log p`, less `log_references`."""
    shifts: NDArray[np.float32]
    in_slab: NDArray[np.float32]
    log_weights: NDArray[np.float32]
    """(draw): the log importance weight."""
    log_references: NDArray[np.float64]
    """(type)."""
    pips: NDArray[np.float64]
    """(type): the proposals' mean probability of the slab."""


@njit
def allocate_draws(type_count: int, draw_count: int) -> NodeDraws:
    """Allocate uninitialised draws."""
    shape = (type_count, draw_count)
    return NodeDraws(
        log_ratios=np.empty(shape, np.float32),
        shifts=np.empty(shape, np.float32),
        in_slab=np.empty(shape, np.float32),
        log_weights=np.empty(draw_count, np.float32),
        log_references=np.empty(type_count),
        pips=np.empty(type_count),
    )


class _Edge(NamedTuple):
    """One mutation type of a node, among the sites that the earlier types leave unmutated."""

    counts: Binomial
    log_reference: float
    complement_log_reference: float
    parent_draws: NDArray[np.float32]
    centre: float
    spike_precision: np.float32
    slab_precision: np.float32


class _Mixture(NamedTuple):
    """An edge's approximate posterior, given each draw of its parent."""

    prior_means: NDArray[np.float32]
    spike: NDArray[np.float32]
    """(`MODE` or `SCALE` or `PEAK`, draw)."""
    slab: NDArray[np.float32]
    slab_probabilities: NDArray[np.float32]


@njit(forceinline=True)
def _get_edge(level: LevelData, type_index: int, node: int) -> _Edge:
    mutation_count = level.mutations[type_index, node]
    unmutated_count = level.sites[node] - level.mutations[: type_index + 1, node].sum()
    return _Edge(
        counts=Binomial(np.float32(mutation_count), np.float32(unmutated_count)),
        log_reference=compute_log_reference(mutation_count, unmutated_count),
        complement_log_reference=compute_log_reference(unmutated_count, mutation_count),
        parent_draws=level.parent_draws[type_index, node // 4],
        centre=level.centres[type_index, node],
        spike_precision=np.float32(1 / level.variances[type_index, node, SPIKE]),
        slab_precision=np.float32(1 / level.variances[type_index, node, SLAB]),
    )


@njit(fastmath=VECTORISING_FLAGS)
def _approximate_mixture(
    edge: _Edge, log_remaining: NDArray[np.float32], alphas: NDArray[np.float32]
) -> _Mixture:
    """Approximate the posterior, given the log fraction of sites that the earlier types leave unmutated."""
    draw_count = len(alphas)
    prior_means = np.empty(draw_count, np.float32)
    centre = np.float32(edge.centre - edge.log_reference)
    # A single-precision sum would depend on the processor's vector width.
    total = 0.0
    for draw in range(draw_count):
        prior_means[draw] = edge.parent_draws[draw] + centre - log_remaining[draw]
        total += prior_means[draw]
    average_mean = np.float32(total / draw_count)
    spike = np.empty((APPROXIMATION_ROW_COUNT, draw_count), np.float32)
    slab = np.empty_like(spike)
    approximate_posterior(edge.counts, prior_means, average_mean, edge.spike_precision, spike)
    approximate_posterior(edge.counts, prior_means, average_mean, edge.slab_precision, slab)

    slab_probabilities = np.empty(draw_count, np.float32)
    sd_ratio = np.sqrt(edge.slab_precision / edge.spike_precision)
    for draw in range(draw_count):
        peak_ratio, _ = exp_and_expm1(slab[PEAK, draw] - spike[PEAK, draw])
        slab_mass = alphas[draw] * sd_ratio * slab[SCALE, draw] * peak_ratio
        slab_probabilities[draw] = slab_mass / (slab_mass + (ONE - alphas[draw]) * spike[SCALE, draw])
    return _Mixture(prior_means, spike, slab, slab_probabilities)


@njit(fastmath=ORDER_PRESERVING_FLAGS)
def _add_log_evidence(mixture: _Mixture, sign: np.float32, log_weights: NDArray[np.float32]) -> None:
    """Add `sign` times the log evidence of spike and slab together, up to a constant for each draw."""
    for draw in range(len(log_weights)):
        # The total is the slab's evidence over its probability, which never underflows: its tails are wider.
        log_scale = log(np.float64(mixture.slab[SCALE, draw]) / mixture.slab_probabilities[draw])
        log_weights[draw] += sign * (mixture.slab[PEAK, draw] + log_scale)


@njit(fastmath=ORDER_PRESERVING_FLAGS)
def _add_modal_log_complements(edge: _Edge, mixture: _Mixture, log_remaining: NDArray[np.float32]) -> None:
    """Add `log(1 - p)` at each draw's weighted mean of the components' modes."""
    for draw in range(len(log_remaining)):
        spike_mode = mixture.spike[MODE, draw]
        mode = spike_mode + mixture.slab_probabilities[draw] * (mixture.slab[MODE, draw] - spike_mode)
        point = evaluate_likelihood(edge.counts, mode)
        log_remaining[draw] += np.float32(edge.complement_log_reference) + point.complement_log_ratio


@njit(fastmath=VECTORISING_FLAGS)
def _select_components(
    mixture: _Mixture, uniforms: NDArray[np.float32], in_slab: NDArray[np.float32]
) -> float:
    """Fill `in_slab`, and return its expectation. `mixture.spike` receives the selected approximations."""
    total_probability = ZERO
    for draw in range(len(in_slab)):
        total_probability += mixture.slab_probabilities[draw]
        in_slab[draw] = uniforms[draw] < mixture.slab_probabilities[draw]
    for draw in range(len(in_slab)):
        if in_slab[draw]:
            mixture.spike[MODE, draw] = mixture.slab[MODE, draw]
            mixture.spike[SCALE, draw] = mixture.slab[SCALE, draw]
            mixture.spike[PEAK, draw] = mixture.slab[PEAK, draw]
    return min(float(total_probability) / len(in_slab), 1.0)


@njit(fastmath=ORDER_PRESERVING_FLAGS)
def _skew_steps(
    steps: NDArray[np.float32],
    log_densities: NDArray[np.float32],
    scales: NDArray[np.float32],
    unmutated_count: np.float32,
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return steps and log densities for a saturated node, whose `logit p` has an exponential upper tail."""
    skewed_steps = np.empty_like(steps)
    skewed_log_densities = np.empty_like(steps)
    for draw in range(len(steps)):
        skewness = scales[draw] * scales[draw] * scales[draw] * (unmutated_count + ONE)
        bend = min(max(skewness, _MIN_SKEWNESS), ONE) / np.float32(3)
        _, excess = exp_and_expm1(bend * steps[draw])
        skewed_steps[draw] = excess / bend
        skewed_log_densities[draw] = log_densities[draw] - bend * steps[draw]
    return skewed_steps, skewed_log_densities


@njit(fastmath=ORDER_PRESERVING_FLAGS)
def _propose_type(
    edge: _Edge,
    mixture: _Mixture,
    pool: RandomPool,
    window: slice,
    log_remaining: NDArray[np.float32],
    proposals: NodeDraws,
    type_index: int,
) -> None:
    """Fill one type of `proposals`, and update their weights and `log_remaining`."""
    in_slab = proposals.in_slab[type_index]
    proposals.log_references[type_index] = edge.log_reference
    proposals.pips[type_index] = _select_components(mixture, pool.component_uniforms[window], in_slab)
    selected = mixture.spike
    steps = pool.steps[window]
    step_log_densities = pool.step_log_densities[window]
    mutation_count, unmutated_count = edge.counts
    if unmutated_count < _SATURATION_SITE_COUNT < mutation_count:
        steps, step_log_densities = _skew_steps(steps, step_log_densities, selected[SCALE], unmutated_count)

    log_ratios = proposals.log_ratios[type_index]
    shifts = proposals.shifts[type_index]
    for draw in range(len(in_slab)):
        point = evaluate_likelihood(edge.counts, selected[MODE, draw] + selected[SCALE, draw] * steps[draw])
        precision = edge.slab_precision if in_slab[draw] else edge.spike_precision
        log_density = compute_log_density(point, mixture.prior_means[draw], precision)
        proposals.log_weights[draw] += log_density - selected[PEAK, draw] - step_log_densities[draw]
        log_ratios[draw] = point.log_ratio + log_remaining[draw]
        log_remaining[draw] += np.float32(edge.complement_log_reference) + point.complement_log_ratio
    for draw in range(len(in_slab)):
        shifts[draw] = np.float32(edge.log_reference) - edge.parent_draws[draw] + log_ratios[draw]


@njit(fastmath=ORDER_PRESERVING_FLAGS)
def propose_draws(
    level: LevelData,
    node: int,
    alphas: NDArray[np.float32],
    pool: RandomPool,
    sweep: int,
    proposals: NodeDraws,
) -> None:
    """Fill `proposals` for one node. Each `sweep` reads other random numbers from `pool`."""
    type_count, draw_count = proposals.log_ratios.shape
    # The log fraction of sites that the earlier types leave unmutated: as proposed, and at the posterior
    # mode. Weights are relative to the latter, which depends only on the parent draw, so that children do
    # not update their parent.
    log_remaining = np.zeros(draw_count, np.float32)
    modal_log_remaining = np.zeros(draw_count, np.float32)
    for draw in range(draw_count):
        proposals.log_weights[draw] = ZERO
    for type_index in range(type_count):
        edge = _get_edge(level, type_index, node)
        mixture = _approximate_mixture(edge, log_remaining, alphas)
        if type_index > 0:
            _add_log_evidence(mixture, ONE, proposals.log_weights)
            modal_mixture = _approximate_mixture(edge, modal_log_remaining, alphas)
            _add_log_evidence(modal_mixture, -ONE, proposals.log_weights)
        if type_index + 1 < type_count:
            _add_modal_log_complements(edge, mixture, modal_log_remaining)
        window = get_window(pool, node, sweep * type_count + type_index, draw_count)
        _propose_type(edge, mixture, pool, window, log_remaining, proposals, type_index)
