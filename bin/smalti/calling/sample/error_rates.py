"""A sample's substitution error rates, DNA damage included, by context, allele and pair orientation."""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.platforms import ILLUMINA, Platform
from smalti.alignment.sites import SiteArray
from smalti.calling.sample.indel_error_rates import IndelErrorRates
from smalti.calling.sample.repeat_substitutions import estimate_homopolymer_rates
from smalti.calling.sample.statistics import F1R2, F2R1, SampleStatistics, is_counted_as_error
from smalti.genome.bases import C, G, T

_PRIOR_ERROR_RATE = 1e-4  # per base, for one substitution; has the weight of one observed error
_CONTEXT_PSEUDOCOUNT = 10  # errors; the weight of a substitution's mean rate in each of its contexts
_CENTRAL_BASE_BY_CONTEXT = np.arange(64) // 4 % 4
_FLANK_AXES = (0, 2)  # of a context axis that is reshaped to (5' base, central base, 3' base)


def _compute_high_quality_fractions(statistics: SampleStatistics) -> NDArray[np.float64]:
    """Return the fraction of all bases that are of high quality and in each orientation.

    Without counts, as in a file of format 1, each is a half.
    """
    totals = statistics.totals[0]
    fractions: NDArray[np.float64] = (totals["high_quality_bases"] + 1) / (totals["sampled_bases"] + 2)
    return fractions


class ErrorRates:
    """Error probabilities per high-quality base.

    Attributes:
        by_substitution: Indexed by [ref, alt, orientation].
        by_context: Indexed by [trinucleotide, alt, orientation], and shrunk towards `by_substitution`.
            The last row is for trinucleotides that contain N.
        by_homopolymer: For long reads, indexed by the `repeat_length` of an SNV.
        orientation_fractions: The fraction of the high-quality bases in each orientation.
        overall: The probability of any substitution error at a base.
        indels: The rates of insertion and deletion errors.
    """

    def __init__(self, statistics: SampleStatistics, platform: Platform = ILLUMINA) -> None:
        self.platform = platform
        self.by_homopolymer = estimate_homopolymer_rates(
            statistics.totals[0]["homopolymer_reads"], statistics.totals[0]["homopolymer_errors"]
        )
        self.indels = IndelErrorRates(
            statistics.totals[0]["repeat_reads"], statistics.totals[0]["indel_errors"], platform
        )
        error_counts = statistics.totals[0]["errors"]
        high_quality_fractions = _compute_high_quality_fractions(statistics)
        self.orientation_fractions = high_quality_fractions / high_quality_fractions.sum()
        base_counts = statistics.totals[0]["read_bases"][:, None, None] * high_quality_fractions
        substitution_errors = error_counts.reshape(4, 4, 4, 4, 2).sum(axis=_FLANK_AXES)
        substitution_bases = base_counts.reshape(4, 4, 4, 1, 2).sum(axis=_FLANK_AXES)
        # An error in one orientation is the complementary error in the other, which may not be sequenced.
        template_rates = (substitution_errors + np.flip(substitution_errors) + 1) / (
            substitution_bases + np.flip(substitution_bases) + 1 / _PRIOR_ERROR_RATE
        )
        self.by_substitution = (substitution_errors + 1) / (substitution_bases + 1 / template_rates)
        prior_rates = self.by_substitution[_CENTRAL_BASE_BY_CONTEXT]
        self._error_counts = np.concatenate([error_counts, np.zeros((1, 4, 2), np.int64)])
        context_rates = (error_counts + _CONTEXT_PSEUDOCOUNT) / (
            base_counts + _CONTEXT_PSEUDOCOUNT / prior_rates
        )
        unknown_context_rates = np.full((1, 4, 2), self.by_substitution.max())
        self.by_context = np.concatenate([context_rates, unknown_context_rates])
        self.overall = float(error_counts.sum() / max(base_counts.sum(), 1))

    def look_up_rates(self, sites: SiteArray) -> NDArray[np.float64]:
        """Return the rates of counted SNVs, indexed by [orientation, site], without their own ALT fragments.

        In a small, deep panel a true variant would otherwise double the rate of its own context.
        """
        own_counts = np.empty((2, len(sites)))
        own_counts[F1R2] = sites["alt_f1r2"]
        own_counts[F2R1] = sites["alt_count"] - sites["alt_f1r2"]
        error_counts = self._error_counts[sites["context"], sites["alt"]].T
        other_counts = np.maximum(error_counts - own_counts * is_counted_as_error(sites), 0)
        rates = self.by_context[sites["context"], sites["alt"]].T
        return rates * (other_counts + _CONTEXT_PSEUDOCOUNT) / (error_counts + _CONTEXT_PSEUDOCOUNT)

    def sum_other_rates(self, sites: SiteArray) -> NDArray[np.float64]:
        """Return the probability that a fragment at each counted SNV is misread as neither REF nor ALT."""
        bases = np.arange(4)
        is_other_base = (bases != sites["ref"][:, None]) & (bases != sites["alt"][:, None])
        rates = self.by_context[sites["context"]] @ self.orientation_fractions
        return np.asarray((rates * is_other_base).sum(axis=1))

    def _compute_orientation_bias(self, ref: int, alt: int) -> float:
        """Return the excess rate of `ref`>`alt` on the template strand over its complement."""
        rates = self.by_substitution[ref, alt]
        complement_rates = self.by_substitution[3 - ref, 3 - alt]
        excess = rates[F1R2] + complement_rates[F2R1] - rates[F2R1] - complement_rates[F1R2]
        return max(0.0, float(excess) / 2)

    @property
    def oxidation(self) -> float:
        """The fraction of guanines that are read as thymine because of 8-oxoguanine."""
        return self._compute_orientation_bias(G, T)

    @property
    def deamination(self) -> float:
        """The fraction of cytosines that are read as thymine because of deamination."""
        return self._compute_orientation_bias(C, T)
