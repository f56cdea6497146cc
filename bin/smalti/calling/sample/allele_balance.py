"""Segments of allelic imbalance, such as LOH and copy-number changes, from a sample's germline sites.

A hidden Markov model runs along the sites. Its state is the minor haplotype's fraction of the DNA.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.calling.sample.distributions import compute_log_beta_binomial
from smalti.calling.sample.genotype_mixture import GenotypeMixture
from smalti.calling.sample.statistics import GermlineSiteArray
from smalti.core.jit import njit

BALANCED = 0.5
"""The minor haplotype's fraction outside the segments."""

# The states. The first is BALANCED. The last is a run of homozygosity, which has no site to misclassify.
_MINOR_FRACTIONS = np.r_[BALANCED, np.linspace(0.45, 0.05, 17), 0.03, 0.015, 0]
# In nats, for entering any state but the first. A site contributes at most about 4.
_ENTRY_PENALTY = 14.0
# Expected at a heterozygous site. Fewer are noise or contamination in a run of homozygosity.
_MIN_MINOR_FRAGMENTS = 2.5

_MIN_HETEROZYGOUS_MINOR_RATIO = 0.5  # of a site's REF fraction to its segment's, for the QC's site count
# A segment may extend until the sites beyond its end favor another balance by this many nats.
_BOUNDARY_LOG_LIKELIHOOD_RATIO = 10.0
_MAX_BOUNDARY_SITES = 200
_UNBOUNDED = np.iinfo(np.int64).max

SEGMENT_DTYPE = np.dtype(
    [
        ("start", "i8"),  # 0-based and half-open: the span of the segment's sites
        ("end", "i8"),
        ("outer_start", "i8"),  # the span in which the true breakpoints may lie
        ("outer_end", "i8"),
        ("minor_fraction", "f8"),
        ("heterozygous_site_count", "i8"),
    ]
)

type SegmentArray = NDArray[np.void]
"""An array of SEGMENT_DTYPE, on one contig and sorted by position."""


class GermlineNoise(NamedTuple):
    """The parameters of `GenotypeMixture` that do not vary along the genome."""

    overdispersion: float
    noise_rate: float
    noise_shape: float
    contamination: float


@njit
def _decode_states(log_emissions: NDArray[np.float64], row_indexes: NDArray[np.intp]) -> NDArray[np.uint8]:
    """Return the Viterbi path, which starts in the first state.

    Args:
        log_emissions: Indexed by [row, state].
        row_indexes: The row of each site.
    """
    state_count = log_emissions.shape[1]
    scores = np.full(state_count, -np.inf)
    scores[0] = 0
    predecessors = np.empty((len(row_indexes), state_count), np.uint8)
    for site_index, row_index in enumerate(row_indexes):
        best_state = scores.argmax()
        best_score = scores[best_state]
        for state in range(state_count):
            transition_score = best_score - (_ENTRY_PENALTY if state else 0.0)
            predecessors[site_index, state] = state if scores[state] >= transition_score else best_state
            scores[state] = max(scores[state], transition_score) + log_emissions[row_index, state]
    states = np.empty(len(row_indexes), np.uint8)
    path_state = int(scores.argmax())
    for site_index in range(len(row_indexes) - 1, -1, -1):
        states[site_index] = path_state
        path_state = int(predecessors[site_index, path_state])
    return states


def infer_minor_fractions(sites: GermlineSiteArray, noise: GermlineNoise) -> NDArray[np.float64]:
    """Return the minor haplotype's fraction at each of `sites`, which are independent and in order.

    The fraction is 0 in a run of homozygosity.
    """
    mixture = GenotypeMixture(sites)
    homozygous = mixture.compute_homozygous(noise.noise_rate, noise.noise_shape, noise.contamination)
    log_emissions = [
        mixture.mix_components(
            mixture.compute_heterozygous(fraction, noise.overdispersion) if fraction else homozygous,
            homozygous,
        )
        for fraction in _MINOR_FRACTIONS
    ]
    fractions = _MINOR_FRACTIONS[_decode_states(np.column_stack(log_emissions), mixture.row_indexes)]
    mean_depth = sites["depth"].sum() / max(len(sites), 1)
    return np.where(fractions * mean_depth < _MIN_MINOR_FRAGMENTS, 0, fractions)


def _find_boundary(
    flanking_sites: GermlineSiteArray, minor_fraction: float, overdispersion: float, default: int
) -> int:
    """Return the position by which a segment has ended, given the sites beyond it, nearest first."""
    sites = flanking_sites[:_MAX_BOUNDARY_SITES]
    ref_count = sites["ref_count"]
    depth = ref_count + sites["alt_count"]
    log_likelihood_ratios = compute_log_beta_binomial(ref_count, depth, BALANCED, overdispersion)
    log_likelihood_ratios -= compute_log_beta_binomial(ref_count, depth, minor_fraction, overdispersion)
    is_beyond = np.cumsum(np.maximum(log_likelihood_ratios, 0)) > _BOUNDARY_LOG_LIKELIHOOD_RATIO
    is_beyond[_MAX_BOUNDARY_SITES - 1 :] = True
    return int(sites["pos"][is_beyond.argmax()]) if is_beyond.any() else default


def find_segments(sites: GermlineSiteArray, noise: GermlineNoise) -> SegmentArray:
    """Return the segments of allelic imbalance among one contig's sites, which are independent and sorted."""
    fractions = infer_minor_fractions(sites, noise)
    run_bounds = np.flatnonzero(np.diff(fractions, prepend=-1, append=-1))
    segments = []
    for start_index, end_index in itertools.pairwise(run_bounds):
        fraction = fractions[start_index]
        members = sites[start_index:end_index]
        if fraction in (0, BALANCED):
            continue
        is_heterozygous = members["ref_count"] >= _MIN_HETEROZYGOUS_MINOR_RATIO * fraction * members["depth"]
        segments.append(
            (
                members["pos"][0],
                members["pos"][-1] + 1,
                _find_boundary(sites[:start_index][::-1], fraction, noise.overdispersion, 0),
                _find_boundary(sites[end_index:], fraction, noise.overdispersion, _UNBOUNDED),
                fraction,
                is_heterozygous.sum(),
            )
        )
    return np.array(segments, SEGMENT_DTYPE)


def look_up_minor_fractions(
    segments_by_contig: Mapping[str, SegmentArray], contig: str, positions: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return the minor haplotype's fractions that are possible at each position, indexed by [position, side].

    A position between two segments may belong to either. Side 0 is for the segment that starts at or
    before it, and side 1 for the next. A side whose segment cannot reach the position is BALANCED.
    """
    segments = segments_by_contig.get(contig, np.empty(0, SEGMENT_DTYPE))
    if not len(segments):
        return np.full((len(positions), 2), BALANCED)
    next_indexes = np.searchsorted(segments["start"], positions, side="right")
    nearest = segments.take(np.column_stack([next_indexes - 1, next_indexes]), mode="clip")
    is_reached = (nearest["outer_start"] <= positions[:, None]) & (positions[:, None] < nearest["outer_end"])
    return np.where(is_reached, nearest["minor_fraction"], BALANCED)
