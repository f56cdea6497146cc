"""One sample's nuisance parameters, and their values at its sites."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from smalti.alignment.sites import SiteArray, count_other_fragments
from smalti.alignment.variant_arrays import get_length_changes
from smalti.calling.genotyping.likelihoods import AlleleBalance, SiteEvidence
from smalti.calling.genotyping.site_errors import compute_site_errors
from smalti.calling.profile import Profile
from smalti.calling.sample.allele_balance import find_segments, look_up_minor_fractions
from smalti.calling.sample.error_rates import ErrorRates
from smalti.calling.sample.germline import estimate_germline, select_independent_sites
from smalti.calling.sample.statistics import SampleStatistics, merge_statistics

# The mean VAF of heterozygous SNVs. Capture and amplification add to the reference bias of alignment.
_GENOME_ALLELE_BALANCE = 0.495
_TARGETED_ALLELE_BALANCE = 0.48

# Counts at heterozygous SNVs are more overdispersed than the rest at this fraction of them.
_OUTLIER_WEIGHT = 0.02
_OUTLIER_OVERDISPERSION_RATIO = 2  # to the overdispersion that fits all of the sample's sites

# Heterozygous indels in real genomes have a lower VAF, even after realignment. It is also more
# variable in a long tract, and for a long indel at which some fragments match neither allele.
_INDEL_REFERENCE_BIAS = 0.02
_MIN_LONG_INDEL_LENGTH = 5
_MIN_UNMATCHED_FRACTION = 0.05
_MIN_LONG_TRACT_LENGTH = 7  # in bases, after the first unit
_VARIABLE_INDEL_OUTLIER_WEIGHT = 0.1
_VARIABLE_INDEL_EXTRA_OVERDISPERSION = 0.005


class CountModel:
    """The parameters of one sample's likelihoods.

    Attributes:
        scan_statistics: Summed over the scanned tiles.
        germline: The estimates, including that of the contamination.
        noise: `germline.noise`, with the contamination that the likelihoods assume.
        segments_by_contig: The segments of allelic imbalance.
        germline_sites_by_contig: The scan's independent germline SNVs.
    """

    def __init__(
        self, profile: Profile, tile_statistics: Iterable[SampleStatistics], contamination: float | None
    ) -> None:
        """Estimate the parameters.

        Args:
            tile_statistics: Those of `profile.tiles`, in order; empty to use the profile's windows alone.
            contamination: Overrides the estimate.
        """
        self._depth_model = profile.sample.depth
        statistics_by_contig = defaultdict(list)
        for tile, statistics in zip(profile.tiles, tile_statistics, strict=False):
            statistics_by_contig[tile.contig].append(statistics)
        contig_statistics = {
            contig: merge_statistics(parts) for contig, parts in statistics_by_contig.items()
        }
        self.scan_statistics = merge_statistics(contig_statistics.values())
        # The profile's windows cover more bases than a scan of small regions or supplied candidates.
        statistics = max(
            self.scan_statistics,
            profile.statistics,
            key=lambda source: int(source.totals[0]["callable_bases"]),
        )
        self.error_rates = ErrorRates(statistics, profile.sample.platform)
        self.germline = estimate_germline(statistics, self.error_rates, self._depth_model.is_uniform_coverage)
        self.noise = self.germline.noise
        if contamination is not None:
            self.noise = self.noise._replace(contamination=contamination)
        self.segments_by_contig = {}
        self.germline_sites_by_contig = {}
        for contig, (_, sites) in contig_statistics.items():
            independent_sites = select_independent_sites(sites[sites["pos"] >= 0])
            self.germline_sites_by_contig[contig] = independent_sites
            if len(independent_sites):
                self.segments_by_contig[contig] = find_segments(independent_sites, self.germline.noise)

    def _compute_allele_balance(self, contig: str, sites: SiteArray) -> AlleleBalance:
        mean = _GENOME_ALLELE_BALANCE if self._depth_model.is_uniform_coverage else _TARGETED_ALLELE_BALANCE
        overdispersion = _OUTLIER_OVERDISPERSION_RATIO * self.noise.overdispersion
        lengths = np.abs(get_length_changes(sites))
        unmatched_count = count_other_fragments(sites)
        is_variable = (lengths >= _MIN_LONG_INDEL_LENGTH) & (
            unmatched_count >= _MIN_UNMATCHED_FRACTION * sites["depth"]
        )
        is_variable |= (
            sites["repeat_length"].astype(int) - sites["repeat_unit_length"] >= _MIN_LONG_TRACT_LENGTH
        )
        return AlleleBalance(
            mean=mean - _INDEL_REFERENCE_BIAS * (lengths > 0),
            outlier_weight=np.where(is_variable, _VARIABLE_INDEL_OUTLIER_WEIGHT, _OUTLIER_WEIGHT),
            outlier_overdispersion=overdispersion + _VARIABLE_INDEL_EXTRA_OVERDISPERSION * is_variable,
            minor_fractions=look_up_minor_fractions(self.segments_by_contig, contig, sites["pos"]),
        )

    def build_evidence(self, contig: str, sites: SiteArray) -> SiteEvidence:
        """Return what the likelihoods need of `sites`, which are counted and phased."""
        return SiteEvidence(
            sites=sites,
            errors=compute_site_errors(sites, self.error_rates),
            balance=self._compute_allele_balance(contig, sites),
            noise=self.noise,
            extra_copy_log_ratio=self._depth_model.compute_extra_copy_log_ratio(contig, sites),
            is_third_allele_error=(get_length_changes(sites) != 0) & self.error_rates.platform.has_long_reads,
        )
