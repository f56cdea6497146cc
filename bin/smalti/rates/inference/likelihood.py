"""An edge's binomial likelihood and normal prior, in coordinates that single precision resolves.

Single precision doubles the lanes of a vector, but a log likelihood of 1e9 nats would lose every digit that
matters. So all values are relative to a *reference* rate, the edge's smoothed observed rate: an *offset* is
`logit p` minus the reference's, and a *log ratio* is `log p` minus the reference's. Within a few SDs of the
reference, the rounding error of a log density is about `1e-6 * sqrt(mutation_count)` nats.
"""

from typing import NamedTuple

import numpy as np

from smalti.core.jit import njit
from smalti.rates.inference.vector_math import HALF, ONE, ORDER_PRESERVING_FLAGS, ZERO, exp_and_expm1, log1p


class Binomial(NamedTuple):
    """The counts of one edge."""

    mutation_count: np.float32
    unmutated_count: np.float32


class LikelihoodPoint(NamedTuple):
    """A rate `p`, and its likelihood. The logarithms are relative to those at the reference."""

    p: np.float32
    complement: np.float32
    """`1 - p`."""
    log_ratio: np.float32
    complement_log_ratio: np.float32
    log_likelihood: np.float32
    """Includes the Jacobian of `log p` with respect to `logit p`."""


@njit
def compute_log_reference[Counts](count: Counts, other_count: Counts) -> Counts:
    """Compute the log reference probability of an outcome from its count and the other outcome's."""
    return -np.log1p((other_count + 1) / (count + 1))  # type: ignore[operator]


@njit(fastmath=ORDER_PRESERVING_FLAGS)
def evaluate_likelihood(counts: Binomial, offset: np.float32) -> LikelihoodPoint:
    """Evaluate the likelihood at `offset`. It is expanded in the rarer outcome, to avoid cancellation."""
    mutation_count, unmutated_count = counts
    total_count = mutation_count + unmutated_count + ONE
    rare_reference = (min(mutation_count, unmutated_count) + ONE) / (total_count + ONE)
    is_mutation_rare = mutation_count <= unmutated_count
    rare_offset = offset if is_mutation_rare else -offset
    odds_ratio, odds_excess = exp_and_expm1(rare_offset)
    log_normaliser = log1p(rare_reference * odds_excess)
    inverse_normaliser = ONE / (ONE + rare_reference * odds_excess)
    rare_probability = rare_reference * odds_ratio * inverse_normaliser
    common_probability = (ONE - rare_reference) * inverse_normaliser
    rare_count = mutation_count if is_mutation_rare else unmutated_count + ONE
    return LikelihoodPoint(
        p=rare_probability if is_mutation_rare else common_probability,
        complement=common_probability if is_mutation_rare else rare_probability,
        log_ratio=(rare_offset if is_mutation_rare else ZERO) - log_normaliser,
        complement_log_ratio=(ZERO if is_mutation_rare else rare_offset) - log_normaliser,
        log_likelihood=rare_count * rare_offset - total_count * log_normaliser,
    )


@njit(fastmath=ORDER_PRESERVING_FLAGS)
def compute_log_density(
    point: LikelihoodPoint, prior_mean: np.float32, prior_precision: np.float32
) -> np.float32:
    """Add a normal prior on the log ratio to the log likelihood, without its normalising constant."""
    deviation = point.log_ratio - prior_mean
    return point.log_likelihood - deviation * deviation * (HALF * prior_precision)
