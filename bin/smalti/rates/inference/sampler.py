"""An independence Metropolis-Hastings sampler for the nodes of one level.

Proposals do not depend on the chain's state, so all of a node's proposals are generated in vectorised loops,
and only the cheap acceptance step is sequential.
"""

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit, njit_inline, njit_no_refcount
from smalti.rates.inference.level import LevelData
from smalti.rates.inference.proposals import NodeDraws, RandomPool, allocate_draws, get_window, propose_draws
from smalti.rates.inference.summaries import CHAIN_COUNT, PIP_INDEX, summarise_draws

_MAX_SWEEPS = 5
_MAX_REPEAT_FRACTION = 0.06
"""A node gets another sweep while more than this fraction of its draws repeat their predecessor."""


@njit_inline
def _copy_draw(source: NodeDraws, source_index: int, target: NodeDraws, target_index: int) -> None:
    target.log_weights[target_index] = source.log_weights[source_index]
    for type_index in range(len(source.log_ratios)):
        target.log_ratios[type_index, target_index] = source.log_ratios[type_index, source_index]
        target.shifts[type_index, target_index] = source.shifts[type_index, source_index]
        target.in_slab[type_index, target_index] = source.in_slab[type_index, source_index]


@njit_no_refcount
def _run_chains(state: NodeDraws, log_uniforms: NDArray[np.float32], repeats: NDArray[np.int64]) -> int:
    """Turn the proposals in `state` into chains. List the rejected ones in `repeats`; return their count."""
    log_weights = state.log_weights
    chain_length = len(log_weights) // CHAIN_COUNT
    repeat_count = 0
    for chain_start in range(0, len(log_weights), chain_length):
        chain_weights = log_weights[chain_start:]
        chain_uniforms = log_uniforms[chain_start:]
        current_weight = chain_weights[0]
        for draw in range(1, chain_length):
            if chain_uniforms[draw] > chain_weights[draw] - current_weight:
                repeats[repeat_count] = chain_start + draw
                repeat_count += 1
            else:
                current_weight = chain_weights[draw]
    for draw in repeats[:repeat_count]:
        _copy_draw(state, draw - 1, state, draw)
    return repeat_count


@njit_no_refcount
def _advance_states(
    state: NodeDraws, proposals: NodeDraws, log_uniforms: NDArray[np.float32], repeats: NDArray[np.int64]
) -> int:
    """Take one more Metropolis-Hastings step from every state.

    The draws in `repeats` that do not move are compacted at its start, and their count is returned.
    """
    repeat_count = 0
    for draw in repeats:
        if log_uniforms[draw] > proposals.log_weights[draw] - state.log_weights[draw]:
            repeats[repeat_count] = draw
            repeat_count += 1
    for draw in range(len(state.log_weights)):
        if log_uniforms[draw] <= proposals.log_weights[draw] - state.log_weights[draw]:
            _copy_draw(proposals, draw, state, draw)
    return repeat_count


@njit
def sample_nodes(
    level: LevelData,
    nodes: NDArray[np.int64],
    alphas: NDArray[np.float64],
    pool: RandomPool,
    quantile_probabilities: NDArray[np.float64],
    summaries: NDArray[np.float64],
    log_p_draws: NDArray[np.float32],
) -> None:
    """Sample the posteriors of some nodes of a level.

    Args:
        level: The level's counts and priors.
        nodes: The nodes to sample.
        alphas: The prior probability of the slab, for each draw.
        pool: The level's random numbers.
        quantile_probabilities: The quantiles of `p` to compute.
        summaries: Receives the output of `summarise_draws`, as (type, node, statistic).
        log_p_draws: Receives the draws as (type, node, draw), unless it is empty.
    """
    type_count = len(level.mutations)
    draw_count = len(alphas)
    state = allocate_draws(type_count, draw_count)
    proposals = allocate_draws(type_count, draw_count)
    repeats = np.empty(draw_count, np.int64)
    single_alphas = alphas.astype(np.float32)
    for node in nodes:
        repeat_count = 0
        for sweep in range(_MAX_SWEEPS):
            propose_draws(level, node, single_alphas, pool, sweep, proposals if sweep else state)
            log_uniforms = pool.acceptance_log_uniforms[get_window(pool, node, sweep, draw_count)]
            if sweep:
                repeat_count = _advance_states(state, proposals, log_uniforms, repeats[:repeat_count])
            else:
                repeat_count = _run_chains(state, log_uniforms, repeats)
            if repeat_count <= _MAX_REPEAT_FRACTION * draw_count:
                break
        for type_index in range(type_count):
            log_reference = state.log_references[type_index]
            log_ratios = state.log_ratios[type_index]
            in_slab = state.in_slab[type_index]
            summary = summaries[type_index, node]
            summarise_draws(
                log_reference, log_ratios, state.shifts[type_index], in_slab, quantile_probabilities, summary
            )
            # The proposals' probability of the slab is the more precise, unless types compete for sites.
            summary[PIP_INDEX] = in_slab.mean() if type_count > 1 and sweep else state.pips[type_index]
            if log_p_draws.size:
                stored_draws = log_p_draws[type_index, node]
                for draw in range(draw_count):
                    stored_draws[draw] = np.float32(log_reference) + log_ratios[draw]
