"""Classification of sites from the count model, the network score and the hard filters."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.sites import SiteArray
from smalti.calling.config import CallingResources
from smalti.calling.genotyping import priors
from smalti.calling.genotyping.count_model import CountModel
from smalti.calling.genotyping.filters import (
    LOW_QUAL,
    NO_COVERAGE,
    PANEL_OF_NORMALS,
    FilterMasks,
    compute_annotation_filters,
    compute_read_filters,
    is_uniquely_mapped,
)
from smalti.calling.genotyping.hypotheses import (
    HYPOTHESES,
    HYPOTHESIS_INDEXES,
    compute_log_likelihoods,
    compute_log_priors,
)
from smalti.calling.genotyping.novelty import estimate_novel_fraction
from smalti.calling.genotyping.panel_errors import compute_panel_log_joint
from smalti.calling.genotyping.reasons import Reason, refine_reasons
from smalti.calling.hotspots import compute_hotspot_prior, raise_hotspot_priors
from smalti.calling.profile import Profile
from smalti.calling.sample.statistics import SampleStatistics
from smalti.genome.ploidy import is_mitochondrion

CLASSES = ("mosaic", "reference_homozygous", "heterozygous", "alternative_homozygous", "artifact", "no_call")
"""The values of INFO/CLASS."""

MOSAIC = CLASSES.index("mosaic")
ARTIFACT = CLASSES.index("artifact")
NO_CALL = CLASSES.index("no_call")

_MOSAIC_HYPOTHESIS = HYPOTHESIS_INDEXES["mosaic"]
# The last element of each is for the error distribution in the panel of normals.
_CLASS_BY_HYPOTHESIS = np.array(
    [*(CLASSES.index(hypothesis.site_class) for hypothesis in HYPOTHESES), ARTIFACT]
)
_REASON_BY_HYPOTHESIS = np.array([*(hypothesis.reason for hypothesis in HYPOTHESES), Reason.ARTIFACT])

_HUMAN_BURDEN = 100.0  # mosaic SNVs per genome
_HUMAN_GENOME_LENGTH = 3e9  # bases

# In filtered regions about 100 sites per megabase pass on counts, against a few mosaics per gigabase.
_FILTERED_ARTIFACT_LOG_ODDS = 10
_MIN_UNCOMPRESSED_LOG_ODDS = -60


class SiteCalls(NamedTuple):
    """The calls of one tile. Each array has one element for each site.

    Attributes:
        annotations: The annotator's columns.
        relative_rate: The prior rate of the substitution, relative to the genome-wide mean.
        count_log_odds: The natural log odds of a mosaic variant, from the count model and the prior.
        log_odds: The same odds, with the network score and the hard filters included.
        classes: Indexes into CLASSES.
        reasons: Values of `Reason`.
    """

    sites: SiteArray
    annotations: dict[str, NDArray[Any]]
    relative_rate: NDArray[np.float64]
    count_log_odds: NDArray[np.float64]
    log_odds: NDArray[np.float64]
    classes: NDArray[np.int64]
    reasons: NDArray[np.int64]
    filters: FilterMasks

    @property
    def is_pass(self) -> NDArray[np.bool_]:
        """A mask of the sites that fail no filter."""
        return ~np.logical_or.reduce(list(self.filters.values()))


def compute_default_burden(genome_length: int) -> float:
    """Return the expected number of mosaic SNVs in a reference of `genome_length` bases.

    The burden of a partial genome is scaled down, since an inflated prior would let errors pass.
    """
    return _HUMAN_BURDEN * min(genome_length / _HUMAN_GENOME_LENGTH, 1)


def combine_log_odds(
    count_log_odds: NDArray[np.float64],
    network_log_odds: NDArray[np.float64],
    failed_filter_count: NDArray[np.int64],
) -> NDArray[np.float64]:
    """Return the log odds of a mosaic variant, with an artifact as one more alternative hypothesis.

    Args:
        count_log_odds: For a mosaic variant, against the count model's other hypotheses.
        network_log_odds: For a true allele, against an artifact.
        failed_filter_count: The number of hard filters that each site fails. Any makes an artifact likely.
    """
    filtered_log_odds = np.logaddexp(-network_log_odds, _FILTERED_ARTIFACT_LOG_ODDS + failed_filter_count)
    artifact_log_odds = np.where(failed_filter_count, filtered_log_odds, -network_log_odds)
    return -np.logaddexp(-count_log_odds, artifact_log_odds)


def compute_qual(log_odds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return QUAL: the Phred-scaled probability that a site is not mosaic.

    Very low odds are compressed monotonically, so that QUAL does not underflow a VCF reader's float32.
    """
    excess = np.maximum(_MIN_UNCOMPRESSED_LOG_ODDS - log_odds, 0)
    return np.logaddexp(0, log_odds + excess - np.log1p(excess)) * 10 / math.log(10)


def classify_sites(
    sites: SiteArray,
    annotations: dict[str, NDArray[Any]],
    relative_rate: NDArray[np.float64],
    log_joint: NDArray[np.float64],
    panel_log_joint: NDArray[np.float64],
    hard_filters: FilterMasks,
    artifact_log_joint: NDArray[np.float64] | float = -np.inf,
) -> SiteCalls:
    """Call each site from the weights of its hypotheses, its network score and its hard filters.

    Args:
        log_joint: The log of the prior times the likelihood, indexed by [site, hypothesis].
        panel_log_joint: The same for the errors in the panel of normals.
        artifact_log_joint: The same for any other recurrent error.
    """
    alternatives = np.column_stack([log_joint, np.logaddexp(panel_log_joint, artifact_log_joint)])
    alternatives[:, _MOSAIC_HYPOTHESIS] = -np.inf
    count_log_odds = log_joint[:, _MOSAIC_HYPOTHESIS] - np.logaddexp.reduce(alternatives, axis=1)
    # An unscored site gets log odds of 0, which is the network's threshold.
    network_log_odds = np.nan_to_num(sites["score"].astype(float))
    failed_filter_count = np.sum(list(hard_filters.values()), axis=0)
    log_odds = combine_log_odds(count_log_odds, network_log_odds, failed_filter_count)

    passes_count_model = (count_log_odds > 0) & sites["is_encoded"]
    outcomes = [sites["depth"] == 0, ~passes_count_model, network_log_odds < 0]
    best_alternatives = alternatives.argmax(axis=1)
    classes = np.select(outcomes, [NO_CALL, _CLASS_BY_HYPOTHESIS[best_alternatives], ARTIFACT], MOSAIC)
    reasons = np.select(
        outcomes, [Reason.NONE, _REASON_BY_HYPOTHESIS[best_alternatives], Reason.ARTIFACT], Reason.NONE
    )
    reasons = refine_reasons(sites, reasons)
    filters = {
        LOW_QUAL: (classes != MOSAIC) & (classes != NO_CALL),
        NO_COVERAGE: classes == NO_CALL,
        **hard_filters,
    }
    filters[PANEL_OF_NORMALS] |= (panel_log_joint > log_joint[:, _MOSAIC_HYPOTHESIS]) & (
        sites["alt_count"] > 0
    )
    return SiteCalls(sites, annotations, relative_rate, count_log_odds, log_odds, classes, reasons, filters)


class Genotyper:
    """Classifies the sites of one sample."""

    def __init__(
        self, profile: Profile, tile_statistics: Iterable[SampleStatistics], resources: CallingResources
    ) -> None:
        """Fit the count model to `tile_statistics`, which are those of `profile.tiles`, or empty."""
        self.sample = profile.sample
        self.resources = resources
        self.count_model = CountModel(profile, tile_statistics, resources.config.contamination)
        self.contamination = self.count_model.noise.contamination
        self.burden = resources.config.burden or compute_default_burden(self.sample.genome_length)
        self.novel_fraction = estimate_novel_fraction(
            self.count_model.germline_sites_by_contig, resources.annotator
        )
        self._hotspot_prior = compute_hotspot_prior(profile.count_hotspots())

    def annotate_sites(self, contig: str, sites: SiteArray) -> dict[str, NDArray[Any]]:
        """Return the annotator's columns. The bundled mask does not apply to a hotspot."""
        annotations = self.resources.annotator.annotate_variants(contig, sites)
        annotations["bundled_segdup"] &= ~sites["is_hotspot"]
        return annotations

    def compute_site_priors(
        self,
        contig: str,
        sites: SiteArray,
        relative_rate: NDArray[np.float64],
        annotations: Mapping[str, NDArray[Any]],
    ) -> priors.SitePriors:
        """Return the priors of `sites` in this sample, given their relative rates and annotation columns."""
        mosaic_prior = self.burden / (3 * self.sample.genome_length)
        if is_mitochondrion(contig):
            mosaic_prior = max(mosaic_prior, priors.HETEROPLASMY_PRIOR)
        site_priors = priors.compute_site_priors(
            sites,
            mosaic_prior,
            self.count_model.germline.heterozygosity / 3,
            relative_rate,
            annotations["population_af"],
            annotations["segdup"] | annotations["bundled_segdup"],
            self.novel_fraction,
        )
        if self.sample.platform.has_long_reads:
            site_priors = priors.adapt_to_long_reads(site_priors)
        return raise_hotspot_priors(site_priors, self._hotspot_prior * sites["is_hotspot"])

    def compute_hard_filters(
        self, contig: str, sites: SiteArray, annotations: Mapping[str, NDArray[Any]]
    ) -> FilterMasks:
        """Return a mask of the sites that fail each filter other than LowQual and NoCoverage."""
        filters = compute_read_filters(self.sample, contig, sites) | compute_annotation_filters(annotations)
        filters["SegDup"] = filters["SegDup"] | (annotations["bundled_segdup"] & ~is_uniquely_mapped(sites))
        # Where the panel has counts, they are weighed against the sample's instead. A hotspot truly recurs.
        filters[PANEL_OF_NORMALS] &= (annotations["normal_af"] == 0) & ~sites["is_hotspot"]
        return filters

    def __call__(self, contig: str, sites: SiteArray) -> SiteCalls:
        """Annotate, classify and filter `sites`, which are counted, scored and sorted by position."""
        return self.call_annotated_sites(contig, sites, self.annotate_sites(contig, sites))

    def call_annotated_sites(
        self, contig: str, sites: SiteArray, annotations: dict[str, NDArray[Any]]
    ) -> SiteCalls:
        """Classify and filter `sites`, given the columns of `annotate_sites`."""
        resources = self.resources
        relative_rate = priors.compute_relative_rates(
            resources.rate_prior, resources.reference, contig, sites
        )
        evidence = self.count_model.build_evidence(contig, sites)
        log_joint = compute_log_likelihoods(evidence)
        log_joint += compute_log_priors(self.compute_site_priors(contig, sites, relative_rate, annotations))
        panel_log_joint = compute_panel_log_joint(sites, evidence.errors, annotations)
        hard_filters = self.compute_hard_filters(contig, sites, annotations)
        return classify_sites(sites, annotations, relative_rate, log_joint, panel_log_joint, hard_filters)
