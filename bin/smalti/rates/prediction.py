"""A model's rates at positions of a genome, with covariates applied, and the uncertainty of their sums."""

import itertools
import logging
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import InputError
from smalti.core.statistics import Z_95
from smalti.genome.bases import G, N
from smalti.genome.contigs import format_names
from smalti.genome.reference import Reference
from smalti.rates.contexts import (
    MUTATION_TYPES,
    count_nodes,
    get_level_slice,
    get_level_starts,
    locate_mutations,
)
from smalti.rates.counting.kmers import ANY_PARITY, NO_SITE, encode_kmers, get_folding_table
from smalti.rates.covariates.bins import COVARIATE_FLANK, BinArray, compute_sequence_bins
from smalti.rates.covariates.classes import ALT_SLOT_COUNT, MUTATION_CLASS_COUNT, get_site_classes
from smalti.rates.covariates.effects import get_term_starts
from smalti.rates.covariates.tracks import Tracks, fetch_track_bins
from smalti.rates.model import MAX_PROBABILITY, EdgeArray, RateModel
from smalti.rates.rate_sums import RateSum, compute_quadratic_form, compute_tree_variance
from smalti.rates.site_rates import RateTables, SiteFeatures, accumulate_rates, fill_rates

_BLOCK_LENGTH = 1 << 15
"""In bases. The positions within one block of a contig share one read of the FASTA."""

logger = logging.getLogger(__name__)


def _arrange_by_context[Value: np.generic](values: NDArray[Value]) -> NDArray[Value]:
    """Convert (mutation type, edge) to (context, ALT slot)."""
    return values.reshape(2, ALT_SLOT_COUNT, -1).transpose(0, 2, 1).reshape(-1, ALT_SLOT_COUNT).copy()


def _extend_to_level(values: EdgeArray, k: int) -> EdgeArray:
    """Truncate values by edge to level `k`, or extend them to it with each edge's ancestor's value."""
    levels = [values[:, get_level_slice(1)]]
    for level in range(2, k + 1):
        is_stored = get_level_slice(level).stop <= values.shape[1]
        levels.append(values[:, get_level_slice(level)] if is_stored else levels[-1].repeat(4, axis=1))
    return np.hstack(levels)


class RatePredictor:
    """Predicts the rate of every substitution at any position. Its methods are thread-safe.

    Attributes:
        model: The model that it evaluates.
        is_per_generation: Whether the rates are per generation.
        indel_rates: The model's indel rates on the same scale, if it has any.
        flank: The number of bases on each side of a position that its rates depend on.
    """

    def __init__(self, model: RateModel, tracks: Tracks | None = None, per_generation: bool = False) -> None:
        """Prepare a model that has all six mutation types.

        Args:
            tracks: The model's track covariates. One that is absent is held at its mean effect.
            per_generation: Give mutations per haploid genome per generation, for which the model must be
                calibrated, instead of the probability of a variant in the fitted cohort.
        """
        self.model = model.check_contents("the model", all_types=True)
        self._tracks = tracks or {}
        track_names = model.effects.track_names if model.effects else []
        if unknown_names := [name for name in self._tracks if name not in track_names]:
            raise InputError(
                "--covariate",
                f"the model has no covariate {unknown_names[0]}; "
                f"its tracks are: {format_names(track_names) or 'none'}",
            )
        if absent_names := [name for name in track_names if name not in self._tracks]:
            logger.warning(
                "--covariate specifies no track for %s, so the rates use the mean effect",
                format_names(absent_names),
            )
        if per_generation and model.calibration is None:
            raise InputError("the model", "has no rates per generation; run `smalti-rates calibrate` first")
        self._calibration = model.calibration if per_generation else None
        self.is_per_generation = per_generation
        self.indel_rates = model.indels
        if model.indels and self._calibration:
            self.indel_rates = model.indels.scale_by(self._calibration.scale)
        self._effects = model.effects.select_tracks(self._tracks) if model.effects else None
        self._covariates = self._effects.covariates if self._effects else ()
        self.flank = COVARIATE_FLANK if self._effects else model.k // 2

        means = model.columns["p_mean"]
        offsets = _extend_to_level(self._effects.offsets, model.k) if self._effects else np.zeros_like(means)
        self._tables = RateTables(
            means=_arrange_by_context(means),
            offset_factors=_arrange_by_context(np.exp(offsets)),
            site_classes=np.hstack([get_site_classes(level) for level in range(1, model.k + 1)]).ravel(),
            odds_ratios=np.exp(self._effects.means if self._effects else np.zeros((MUTATION_CLASS_COUNT, 0))),
            term_starts=get_term_starts(self._covariates),
            generation_scale=self._calibration.scale if self._calibration else 0.0,
        )
        self._edge_count = means.shape[1]
        focal_bases, nodes = np.divmod(get_folding_table(model.k), count_nodes(model.k))
        leaf_contexts = focal_bases * self._edge_count + get_level_slice(model.k).start + nodes
        # The appended element is the context of the code `NO_SITE`.
        self._contexts_by_kmer_code = np.append(leaf_contexts, NO_SITE).astype(np.int32)

    def encode_range(self, reference: Reference, contig: str, start: int, end: int) -> SiteFeatures:
        """Encode every position of the non-empty 0-based range `[start, end)`."""
        sequence = reference.fetch(contig, start - self.flank, end + self.flank)
        return self.encode_sequence(
            sequence, fetch_track_bins(self._covariates, self._tracks, contig, start, end)
        )

    def encode_positions(
        self, reference: Reference, contig: str, positions: NDArray[np.integer]
    ) -> SiteFeatures:
        """Encode 0-based positions, which may be in any order and may repeat."""
        sites = SiteFeatures(
            np.empty(len(positions), np.uint8),
            np.empty(len(positions), np.int32),
            np.empty((len(self._covariates), len(positions)), np.uint8),
        )
        order = np.argsort(positions, kind="stable")
        _, block_starts = np.unique(positions[order] // _BLOCK_LENGTH, return_index=True)
        for block_start, block_end in itertools.pairwise([*block_starts.tolist(), len(positions)]):
            rows = order[block_start:block_end]
            start = int(positions[rows[0]])
            range_sites = self.encode_range(reference, contig, start, int(positions[rows[-1]]) + 1)
            sites.refs[rows], sites.contexts[rows], sites.bins[:, rows] = range_sites.take(
                positions[rows] - start
            )
        return sites

    def encode_sequence(
        self, sequence: NDArray[np.uint8], track_bins: BinArray | None = None
    ) -> SiteFeatures:
        """Encode every position of `sequence` but the first and last `flank`.

        Args:
            sequence: Base codes.
            track_bins: The bins of the predictor's tracks at those positions, if it has any.
        """
        k = self.model.k
        site_count = len(sequence) - 2 * self.flank
        refs = sequence[self.flank : self.flank + site_count]
        kmer_codes = encode_kmers(
            sequence[self.flank - k // 2 :], k // 2, np.array([[0, site_count]]), ANY_PARITY
        )
        contexts = self._contexts_by_kmer_code[kmer_codes]
        indexes = np.flatnonzero((kmer_codes == NO_SITE) & (refs != N))
        if len(indexes):
            locations = locate_mutations(sequence, indexes + self.flank, refs[indexes], 3 - refs[indexes], k)
            edges = get_level_starts(k)[locations.level] + locations.node
            contexts[indexes] = locations.ref.astype(np.int64) * self._edge_count + edges
        bins = compute_sequence_bins(sequence) if self._effects else np.empty((0, site_count), np.uint8)
        return SiteFeatures(refs, contexts, bins if track_bins is None else np.vstack([bins, track_bins]))

    def get_context_lengths(self, sites: SiteFeatures) -> NDArray[np.int64]:
        """Return the length of each site's context, which is below the model's near an N, and 0 at one."""
        levels = np.searchsorted(
            get_level_starts(self.model.k)[1:], sites.contexts % self._edge_count, "right"
        )
        return np.where(sites.contexts == NO_SITE, 0, levels)

    def predict_rates(self, sites: SiteFeatures) -> NDArray[np.float64]:
        """Predict the rates as (site, new base on the reference strand), with 0 for REF and at an N."""
        rates = np.zeros((len(sites.refs), 4))
        fill_rates(self._tables, sites, rates)
        return rates

    def predict_intervals(self, sites: SiteFeatures, alts: NDArray[np.uint8]) -> NDArray[np.float64]:
        """Predict one substitution at each site. The model must have `p_sd`, or `p_lo` and `p_hi`.

        Args:
            sites: Sites that are not N.
            alts: The code of each new base, which differs from the reference base.

        Returns:
            Three rows: the rates, and the lower and upper bounds of their 95% intervals.
        """
        is_reversed = sites.refs >= G
        folded_alts = np.where(is_reversed, 3 - alts, alts)
        slots = folded_alts - (folded_alts > np.where(is_reversed, 3 - sites.refs, sites.refs))
        estimates = np.array(
            [values[sites.contexts, slots] for values in (self._tables.means, *self._context_bounds)],
            np.float64,
        )
        if self._effects:
            classes = self._tables.site_classes[sites.contexts] * ALT_SLOT_COUNT + slots
            terms = sites.bins + self._tables.term_starts[:-1, None]
            covariances = self._effects.covariance[classes, terms[:, None], classes, terms]
            probabilities = np.clip(estimates, np.finfo(np.float32).tiny, MAX_PROBABILITY)
            odds = probabilities / (1 - probabilities) * self._tables.offset_factors[sites.contexts, slots]
            odds = _widen_interval(
                odds * self._tables.odds_ratios[classes, terms].prod(axis=0), covariances.sum(axis=(0, 1))
            )
            estimates = odds / (1 + odds)
        if self._calibration:
            events = -np.log1p(-np.minimum(estimates, MAX_PROBABILITY))
            estimates = _widen_interval(self._calibration.scale * events, self._calibration.log_sd**2)
        return estimates

    def sum_rates(self, sites: SiteFeatures, weights: NDArray[np.number | np.bool_] | None = None) -> RateSum:
        """Sum the rates of the sites' substitutions.

        Args:
            weights: (site, new base on the reference strand): a mask, or a factor on each rate. Default: 1.
        """
        sorted_contexts = np.sort(sites.contexts)
        contexts = sorted_contexts[np.diff(sorted_contexts, prepend=NO_SITE) > 0]
        context_rows = np.empty(len(self._tables.means), np.int32)
        context_rows[contexts] = np.arange(len(contexts))
        context_gradients = np.zeros((len(contexts), ALT_SLOT_COUNT))
        effect_gradients = np.zeros_like(self._tables.odds_ratios)
        weights = (
            np.ones((len(sites.refs), 4)) if weights is None else np.ascontiguousarray(weights, np.float64)
        )
        mean = accumulate_rates(
            self._tables, sites, weights, context_rows, context_gradients, effect_gradients
        )
        return RateSum(mean, contexts, context_gradients, effect_gradients)

    def compute_variance(self, total: RateSum) -> float:
        """Compute the posterior variance of a sum, by the delta method. The model must have `p_sd`.

        The errors of the tree, of the covariate effects and of the calibration are independent.
        """
        variance = compute_tree_variance(total.contexts, total.context_gradients, self._added_variances)
        if self._effects:
            variance += compute_quadratic_form(total.effect_gradients.ravel(), self._effect_covariance)
        if self._calibration:
            variance += (total.mean * self._calibration.log_sd) ** 2
        return variance

    @cached_property
    def _context_bounds(self) -> list[NDArray[np.float32]]:
        return [_arrange_by_context(bounds) for bounds in self.model.get_credible_interval()]

    @cached_property
    def _effect_covariance(self) -> NDArray[np.float64]:
        size = self._tables.odds_ratios.size
        return (
            self._effects.covariance.reshape(size, size).astype(np.float64)
            if self._effects
            else np.empty((0, 0))
        )

    @cached_property
    def _added_variances(self) -> NDArray[np.float64]:
        """(context, ALT slot): each rate's relative variance in excess of its parent's."""
        columns = self.model.columns
        relative_variances = np.square(columns["p_sd"] / columns["p_mean"], dtype=np.float64)
        added_variances = relative_variances.copy()
        parent_count = get_level_slice(self.model.k).start
        added_variances[:, 1:] -= relative_variances[:, :parent_count].repeat(4, axis=1)
        return _arrange_by_context(np.maximum(added_variances, 0).reshape(len(MUTATION_TYPES), -1))


def _widen_interval(
    estimates: NDArray[np.float64], log_variances: NDArray[np.floating] | float
) -> NDArray[np.float64]:
    """Add an independent error on the log scale to rows of estimates, lower bounds and upper bounds."""
    half_widths = np.hypot(np.log(estimates[1:] / estimates[0]), Z_95 * np.sqrt(np.maximum(log_variances, 0)))
    return estimates[0] * np.exp([np.zeros_like(half_widths[0]), -half_widths[0], half_widths[1]])
