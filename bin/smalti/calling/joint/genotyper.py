"""Classification of a group's sites by origin."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.sites import MIN_ALT_FRAGMENTS, SiteArray
from smalti.calling.genotyping import genotyper as single_sample
from smalti.calling.genotyping.filters import FilterMasks
from smalti.calling.genotyping.genotyper import Genotyper, SiteCalls, classify_sites, combine_log_odds
from smalti.calling.genotyping.hypotheses import HYPOTHESES, compute_log_likelihoods, compute_log_priors
from smalti.calling.genotyping.panel_errors import compute_panel_log_joint
from smalti.calling.genotyping.priors import SitePriors, compute_relative_rates
from smalti.calling.joint import tissues
from smalti.calling.joint.artifacts import compute_specificity_log_ratio, weigh_shared_artifact
from smalti.calling.joint.group import Group, Member, find_inherited_copies, list_sample_indexes
from smalti.calling.joint.imbalance import ImbalanceMap
from smalti.calling.joint.inheritance import MemberEvidence, compute_family_terms
from smalti.calling.joint.metadata import ARTIFACT, INHERITED
from smalti.calling.joint.scan import SiteMatrix
from smalti.calling.joint.tissues import CONTAMINANTS, ERROR, HETEROZYGOUS, HOMOZYGOUS, MOSAIC, PARALOG

_MAX_TRAINED_VAF = 0.6  # the network has seen no true variant above it, so a negative score there is ignored

_ALT_PSEUDOCOUNT = 0.3  # gives about the posterior mean VAF under the log-uniform prior
_MIN_PRESENT_LOG_RATIO = math.log(100)  # against error, for a sample's genotype to show a new allele


class JointCalls(NamedTuple):
    """The calls of one tile.

    Attributes:
        lead_calls: With the group's odds and filters, and the sites of the sample with the most evidence.
        origins: Indexes into ORIGINS.
        origin_probabilities: Indexed by [site, origin].
        family_indexes: Of the family that `origins` describes.
        member_indexes: In that family, of the individual in whom the allele arose if it is new.
        sample_classes: Indexes into CLASSES, by [sample, site].
    """

    lead_calls: SiteCalls
    origins: NDArray[np.intp]
    origin_probabilities: NDArray[np.float64]
    family_indexes: NDArray[np.intp]
    member_indexes: NDArray[np.intp]
    sample_classes: NDArray[np.int64]


class _SampleTerms(NamedTuple):
    """Each sample's own model. Every array is indexed by [sample, site] first.

    Attributes:
        log_ratios: The log likelihood of each hypothesis, less `error_log_likelihoods`.
        panel_log_ratios: The same for the panel of normals' errors, with their prior.
        priors: By sample.
    """

    log_ratios: NDArray[np.float64]
    error_log_likelihoods: NDArray[np.float64]
    panel_log_ratios: NDArray[np.float64]
    relative_rates: NDArray[np.float64]
    priors: Sequence[SitePriors]


class _FamilyWeights(NamedTuple):
    """One family's log posterior weights, relative to that of error alone.

    Attributes:
        log_joint: By [site, hypothesis]: "mosaic" has every new origin, and "heterozygous" any inherited one.
        new: By [site, new origin].
        member_indexes: By [site, new origin]: the likeliest individual for the allele to have arisen in.
        total: The sum of all weights, given that another family has the allele.
    """

    log_joint: NDArray[np.float64]
    panel: NDArray[np.float64]
    new: NDArray[np.float64]
    member_indexes: NDArray[np.intp]
    total: NDArray[np.float64]
    lead_sample_indexes: NDArray[np.intp]


def _select_rows[Scalar: np.generic](
    values: NDArray[Scalar] | Sequence[NDArray[Scalar]], row_indexes: NDArray[np.intp]
) -> NDArray[Scalar]:
    """Return `values[row_indexes[site], site]` for each site."""
    return np.asarray(values)[row_indexes, np.arange(len(row_indexes))]


def _select_families(weights: Sequence[_FamilyWeights]) -> NDArray[np.intp]:
    """Return the family that each record describes: one with a new variant, or else the most evidence."""
    new_weights = np.array([family.log_joint[:, MOSAIC] for family in weights])
    totals = np.array([np.logaddexp.reduce(family.log_joint, axis=1) for family in weights])
    is_new = new_weights > totals - math.log(2)
    return np.where(is_new | ~is_new.any(axis=0), totals, -np.inf).argmax(axis=0)


def _pool_scores(sites: SiteMatrix, is_in_family: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the mean score of the family's scored samples, weighted by ALT fragments, or NaN."""
    scores = np.nan_to_num(sites["score"])
    if len(sites) > 1:
        is_untrained = sites["alt_count"] > _MAX_TRAINED_VAF * sites["depth"]
        scores = np.where(is_untrained, np.maximum(scores, 0), scores)
    weights = sites["alt_count"] * (sites["is_encoded"] & is_in_family)
    with np.errstate(invalid="ignore"):
        return (scores * weights).sum(axis=0) / weights.sum(axis=0)


def _classify_samples(
    sites: SiteMatrix,
    log_ratios: NDArray[np.float64],
    origins: NDArray[np.intp],
    is_carrier: NDArray[np.bool_],
) -> NDArray[np.int64]:
    """Return the class of each sample's own counts, given the site's origin.

    Args:
        is_carrier: Marks the samples that have the allele however weak their own evidence is.
    """
    heterozygous = np.where(sites["ploidy"] == 2, log_ratios[..., HETEROZYGOUS], -np.inf)
    mosaic = np.where(origins < INHERITED, log_ratios[..., MOSAIC], -np.inf)
    non_homozygous = np.maximum(heterozygous, mosaic)
    is_present = np.maximum(non_homozygous, log_ratios[..., HOMOZYGOUS]) > _MIN_PRESENT_LOG_RATIO
    is_present &= (sites["alt_count"] >= MIN_ALT_FRAGMENTS) & (origins != ARTIFACT)
    is_present |= is_carrier
    classes = single_sample.CLASSES
    return np.select(
        [sites["depth"] == 0, ~is_present, log_ratios[..., HOMOZYGOUS] > non_homozygous],
        [
            single_sample.NO_CALL,
            classes.index("reference_homozygous"),
            classes.index("alternative_homozygous"),
        ],
        single_sample.MOSAIC,
    )


class GroupGenotyper:
    """Classifies the sites of a group. For a group of one sample, it passes what `Genotyper` does."""

    def __init__(
        self, group: Group, genotypers: Sequence[Genotyper], imbalance_maps: Sequence[ImbalanceMap]
    ) -> None:
        self._imbalance_maps = imbalance_maps
        self._group = group
        self._genotypers = genotypers
        self._resources = genotypers[0].resources
        self._family_indexes = np.zeros(len(genotypers), np.intp)
        for family_index, family in enumerate(group.families):
            self._family_indexes[list_sample_indexes(family)] = family_index

    def __call__(self, contig: str, sites: SiteMatrix) -> JointCalls:
        """Annotate, classify and filter `sites`."""
        annotations = self._genotypers[0].annotate_sites(contig, sites[0])
        terms = self._compute_sample_terms(contig, sites, annotations)
        weights = [
            self._weigh_family(family_index, contig, sites, terms)
            for family_index in range(len(self._group.families))
        ]
        family_indexes = _select_families(weights)
        selected = _FamilyWeights(
            *(_select_rows(rows, family_indexes) for rows in zip(*weights, strict=True))
        )

        lead_indexes = selected.lead_sample_indexes
        lead_sites = _select_rows(sites, lead_indexes)
        scores = _pool_scores(sites, self._family_indexes[:, None] == family_indexes)
        lead_sites["is_encoded"] = ~np.isnan(scores)
        true_log_likelihoods = terms.error_log_likelihoods + np.maximum(terms.log_ratios[..., MOSAIC], 0)
        lead_sites["score"] = scores + compute_specificity_log_ratio(
            self._group, sites, true_log_likelihoods, lead_indexes
        )
        relative_rate = _select_rows(terms.relative_rates, lead_indexes)
        other_family_totals = np.sum([family.total for family in weights], axis=0) - selected.total
        shared_artifact = weigh_shared_artifact(
            self._group, sites, terms.error_log_likelihoods, relative_rate
        )
        shared_artifact -= other_family_totals
        hard_filters = self._compute_lead_filters(contig, sites, annotations, lead_indexes)
        # A common allele fails a filter because it is inherited, not because it is an artifact.
        artifact_filter_count = np.sum(list(hard_filters.values()), axis=0) - hard_filters["Population"]
        classify = partial(
            classify_sites,
            lead_sites,
            annotations,
            relative_rate,
            selected.log_joint,
            selected.panel,
            hard_filters,
        )
        # The other samples overrule the network only if a new variant is then likelier than not.
        is_rejected = (scores < 0) & (classify(shared_artifact).log_odds < 0)
        lead_sites["score"][is_rejected] = scores[is_rejected]
        lead_calls = classify(shared_artifact)
        probabilities = self._compute_origin_probabilities(
            selected, shared_artifact, lead_sites, artifact_filter_count
        )
        new_origins = selected.new.argmax(axis=1)
        origins = np.where(lead_calls.is_pass, new_origins, probabilities.argmax(axis=1))
        is_lead = np.arange(len(sites))[:, None] == lead_indexes
        return JointCalls(
            lead_calls,
            origins,
            probabilities,
            family_indexes,
            _select_rows(selected.member_indexes.T, new_origins),
            _classify_samples(sites, terms.log_ratios, origins, is_lead & lead_calls.is_pass),
        )

    def _compute_sample_terms(
        self, contig: str, sites: SiteMatrix, annotations: dict[str, NDArray[np.generic]]
    ) -> _SampleTerms:
        rows = []
        priors = []
        for genotyper, sample_sites in zip(self._genotypers, sites, strict=True):
            evidence = genotyper.count_model.build_evidence(contig, sample_sites)
            log_likelihoods = compute_log_likelihoods(evidence)
            error = log_likelihoods[:, ERROR]
            panel = compute_panel_log_joint(sample_sites, evidence.errors, annotations)
            rates = compute_relative_rates(
                self._resources.rate_prior, self._resources.reference, contig, sample_sites
            )
            rows.append((log_likelihoods - error[:, None], error, panel - error, rates))
            priors.append(genotyper.compute_site_priors(contig, sample_sites, rates, annotations))
        log_ratios, errors, panel_log_ratios, relative_rates = map(np.array, zip(*rows, strict=True))
        return _SampleTerms(log_ratios, errors, panel_log_ratios, relative_rates, priors)

    def _compute_lead_filters(
        self,
        contig: str,
        sites: SiteMatrix,
        annotations: dict[str, NDArray[np.generic]],
        lead_indexes: NDArray[np.intp],
    ) -> FilterMasks:
        """Return each site's hard filters in its sample of `lead_indexes`."""
        sample_filters = [
            genotyper.compute_hard_filters(contig, sample_sites, annotations)
            for genotyper, sample_sites in zip(self._genotypers, sites, strict=True)
        ]
        return {
            name: _select_rows([filters[name] for filters in sample_filters], lead_indexes)
            for name in sample_filters[0]
        }

    def _build_member_evidence(
        self,
        member: Member,
        contig: str,
        sites: SiteMatrix,
        terms: _SampleTerms,
    ) -> MemberEvidence:
        indexes = list(member.sample_indexes)
        positions = sites[0]["pos"]
        imbalance_probabilities = np.array(
            [self._imbalance_maps[index].look_up_probabilities(contig, positions) for index in indexes]
        )
        log_ratios = tissues.combine_tissues(
            terms.log_ratios[indexes],
            sites[indexes],
            terms.error_log_likelihoods[indexes],
            imbalance_probabilities,
        )
        alt_counts = sites["alt_count"][indexes].sum(axis=0)
        vafs = (alt_counts + _ALT_PSEUDOCOUNT) / (sites["depth"][indexes].sum(axis=0) + 1)
        contig_length = self._resources.reference.lengths[contig]
        return MemberEvidence(
            log_ratios, find_inherited_copies(contig, contig_length, member.sex, positions), vafs
        )

    def _weigh_family(
        self,
        family_index: int,
        contig: str,
        sites: SiteMatrix,
        terms: _SampleTerms,
    ) -> _FamilyWeights:
        family = self._group.families[family_index]
        sample_indexes = np.flatnonzero(self._family_indexes == family_index)
        log_ratios = terms.log_ratios[sample_indexes]
        lead_indexes = sample_indexes[
            np.where(sites["depth"][sample_indexes] > 0, log_ratios[..., MOSAIC], -np.inf).argmax(axis=0)
        ]
        priors = SitePriors(*(_select_rows(rows, lead_indexes) for rows in zip(*terms.priors, strict=True)))
        members = [self._build_member_evidence(member, contig, sites, terms) for member in family]
        family_terms = compute_family_terms(
            family, members, priors, _select_rows(terms.relative_rates, lead_indexes)
        )
        new = np.logaddexp.reduce(family_terms.new, axis=1).T
        log_joint = np.full((len(lead_indexes), len(HYPOTHESES)), -np.inf)
        log_joint[:, ERROR] = 0
        log_joint[:, MOSAIC] = np.logaddexp.reduce(new, axis=1)
        log_joint[:, HETEROZYGOUS] = family_terms.inherited
        log_joint[:, PARALOG] = family_terms.paralog
        contaminant_log_odds = (log_ratios + compute_log_priors(priors))[..., CONTAMINANTS]
        log_joint[:, CONTAMINANTS] = tissues.compute_log_any(contaminant_log_odds)
        panel = tissues.compute_log_any(terms.panel_log_ratios[sample_indexes])
        total = np.logaddexp.reduce(
            np.column_stack([log_joint, panel, family_terms.inherited_if_known]), axis=1
        )
        return _FamilyWeights(log_joint, panel, new, family_terms.new.argmax(axis=1).T, total, lead_indexes)

    @staticmethod
    def _compute_origin_probabilities(
        weights: _FamilyWeights,
        shared_artifact: NDArray[np.float64],
        lead_sites: SiteArray,
        failed_filter_count: NDArray[np.int64],
    ) -> NDArray[np.float64]:
        # The network and the filters give the odds of an artifact that has the counts of a new variant.
        true_allele_log_odds = combine_log_odds(
            np.full(len(lead_sites), np.inf),
            np.nan_to_num(lead_sites["score"].astype(float)),
            failed_filter_count,
        )
        artifacts = [
            weights.log_joint[:, [ERROR, PARALOG, *CONTAMINANTS]],
            weights.panel,
            shared_artifact,
            weights.log_joint[:, MOSAIC] - true_allele_log_odds,
        ]
        artifact = np.logaddexp.reduce(np.column_stack(artifacts), axis=1)
        log_weights = np.column_stack([weights.new, weights.log_joint[:, HETEROZYGOUS], artifact])
        return np.exp(log_weights - np.logaddexp.reduce(log_weights, axis=1, keepdims=True))
