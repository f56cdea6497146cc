"""The count model: the likelihood of a site's fragments, base qualities and phase under each hypothesis.

Each likelihood is of the ordered sequence of fragments, so it has no binomial coefficient. Each function
returns natural logarithms, with one element for each site.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.sites import MIN_VAF, SiteArray, count_other_fragments
from smalti.calling.genotyping.site_errors import SiteErrors
from smalti.calling.sample.allele_balance import BALANCED, GermlineNoise
from smalti.calling.sample.distributions import (
    compute_log_beta_binomial,
    compute_log_rising_factorial,
    mix_log_likelihoods,
)

MIN_BURDEN_VAF = 0.02
"""The burden counts mosaic variants at this VAF or above, which a 200x genome can detect."""

_MAX_MOSAIC_VAF_BY_PLOIDY = np.array([np.nan, 0.97, 0.5])
_QUADRATURE_POINT_COUNT = 16
_QUADRATURE_HALF_WIDTH = 5  # standard deviations of log VAF
_QUADRATURE_LEFT_TAIL = 4  # variances of log VAF; the likelihood of a few ALT fragments is left-skewed
_ALT_PSEUDOCOUNT = 0.1  # keeps log VAF finite at a site with no ALT fragment

_MOSAIC_PHASING_SITE_RATIO = 3e-3
"""The probability that the phasing site is a mosaic variant of some given VAF, over that of a false phase."""

# To the overdispersion that fits all of a sample's heterozygous sites, which their outliers inflate.
_CORE_OVERDISPERSION_RATIO = 0.5
_MIN_SEGMENT_OVERDISPERSION = 0.005  # represents the uncertainty of a segment's minor fraction
# A third allele that is at least this common may have arisen on the haplotype of a germline ALT allele.
_MIN_THIRD_ALLELE_VAF = 0.05
_MIN_THIRD_ALLELE_COUNT = 3
_MIN_GERMLINE_VAF = 0.01  # keeps a likelihood finite

_ERROR_ALLELE_COUNT = 3  # the alleles that an error can produce: other bases, or other repeat lengths
_MAX_HOMOZYGOUS_OTHER_FRACTION = 0.25
# Homozygous sites at which mismapped or misaligned reads show REF.
_HOMOZYGOUS_OUTLIER_WEIGHT = 0.01
_HOMOZYGOUS_OUTLIER_REF_FRACTION = 0.01
_HOMOZYGOUS_OUTLIER_OVERDISPERSION = 0.02

_CONTAMINATION_MULTIPLIERS = np.array([0.6, 1.0, 1.6])  # equally likely; the estimate's uncertainty


class AlleleBalance(NamedTuple):
    """The distribution of each site's VAF, if the site is heterozygous.

    Attributes:
        mean: The expected VAF where the haplotypes are balanced. Reference bias lowers it from 0.5.
        outlier_weight: The probability that the counts are more overdispersed than at most sites.
        outlier_overdispersion: The intraclass correlation if they are.
        minor_fractions: From `look_up_minor_fractions`.
    """

    mean: NDArray[np.float64]
    outlier_weight: NDArray[np.float64]
    outlier_overdispersion: NDArray[np.float64]
    minor_fractions: NDArray[np.float64]


class SiteEvidence(NamedTuple):
    """One sample's counted sites, and the nuisance parameters of their likelihoods.

    Attributes:
        noise: The sample-wide parameters, with the contamination to assume.
        extra_copy_log_ratio: The log likelihood ratio of each site's depth, for one extra copy.
        is_third_allele_error: Whether a fragment with neither allele is likely an error. If so, it is not
            among the haplotype counts.
    """

    sites: SiteArray
    errors: SiteErrors
    balance: AlleleBalance
    noise: GermlineNoise
    extra_copy_log_ratio: NDArray[np.float64]
    is_third_allele_error: NDArray[np.bool_] | bool = False


def _compute_haplotype_log_ratio(
    sites: SiteArray,
    phase_errors: NDArray[np.float64],
    cis: str,
    trans: str,
    ref_cis_probability: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return the log likelihood ratio of the haplotypes against random assignment, if ALT is on `cis`."""
    return (
        sites[f"alt_on_{cis}"] * np.log(2 - 2 * phase_errors)
        + sites[f"alt_on_{trans}"] * np.log(2 * phase_errors)
        + sites[f"others_on_{cis}"] * np.log(2 * ref_cis_probability)
        + sites[f"others_on_{trans}"] * np.log(2 - 2 * ref_cis_probability)
    )


def compute_phase_log_ratio(
    sites: SiteArray, errors: SiteErrors, vafs: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the log likelihood ratio of the fragments' haplotypes, against random assignment.

    The ALT allele lies on one haplotype. At a VAF of 0.5, every fragment of that haplotype carries it.
    At a lower VAF, the REF fragments of that haplotype form a third haplotype.

    Args:
        vafs: Indexed by [point, site], as the result is.
    """
    is_phased = (sites["ploidy"] == 2) & (sites["others_on_first"] + sites["others_on_second"] > 0)
    phased_sites = sites[is_phased]
    phased_vafs = vafs[:, is_phased]
    phase_errors = errors.phase[is_phased]
    ref_cis_probability = np.maximum((0.5 - phased_vafs) / (1 - phased_vafs), phase_errors)
    log_phased = mix_log_likelihoods(
        _compute_haplotype_log_ratio(phased_sites, phase_errors, "first", "second", ref_cis_probability),
        _compute_haplotype_log_ratio(phased_sites, phase_errors, "second", "first", ref_cis_probability),
        0.5,
    )
    log_ratio = np.zeros(vafs.shape)
    log_ratio[:, is_phased] = mix_log_likelihoods(log_phased, np.zeros(1), errors.false_phase[is_phased])
    return log_ratio


def _compute_heterozygous_phase_log_ratio(sites: SiteArray, errors: SiteErrors) -> NDArray[np.float64]:
    """Return `compute_phase_log_ratio` for an allele that occupies a whole haplotype.

    A third haplotype also appears if the phasing site is itself mosaic, on the other haplotype. ALT then
    lies with that site's REF allele, which is the first haplotype, and only the VAFs tell the two apart.
    """
    phased_count = np.maximum(sites["others_on_first"] + sites["others_on_second"], 1)
    ref_cis_probability = np.clip(sites["others_on_first"] / phased_count, errors.phase, 0.5)
    return mix_log_likelihoods(
        compute_phase_log_ratio(sites, errors, np.full((1, len(sites)), 0.5))[0],
        _compute_haplotype_log_ratio(sites, errors.phase, "first", "second", ref_cis_probability),
        _MOSAIC_PHASING_SITE_RATIO * errors.false_phase,
    )


def _compute_count_log_likelihoods(
    sites: SiteArray, errors: SiteErrors, vafs: NDArray[np.float64]
) -> NDArray[np.float64]:
    return (
        sites["alt_f1r2"] * np.log(vafs + errors.f1r2 * (1 - vafs))
        + (sites["alt_count"] - sites["alt_f1r2"]) * np.log(vafs + errors.f2r1 * (1 - vafs))
        + (sites["depth"] - sites["alt_count"]) * np.log((1 - vafs) * (1 - errors.mean))
    )


def compute_log_likelihoods_at_vafs(
    sites: SiteArray, errors: SiteErrors, vafs: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the log likelihood of a true allele on one haplotype, at each of `vafs`.

    Args:
        vafs: Indexed by [point, site], as the result is; either axis may be broadcast.
    """
    vafs = np.broadcast_to(vafs, (len(vafs), len(sites)))
    return _compute_count_log_likelihoods(sites, errors, vafs) + compute_phase_log_ratio(sites, errors, vafs)


def _sum_over_points(log_values: NDArray[np.float64]) -> NDArray[np.float64]:
    largest = log_values.max(axis=0)
    return largest + np.log(np.exp(log_values - largest).sum(axis=0))


def compute_mosaic_log_likelihood(sites: SiteArray, errors: SiteErrors) -> NDArray[np.float64]:
    """Integrate the likelihood over a log-uniform prior on the VAF, by the midpoint rule."""
    min_log_vaf = math.log(MIN_VAF)
    max_log_vaf = np.log(_MAX_MOSAIC_VAF_BY_PLOIDY[sites["ploidy"]])
    # The points are centered on the likelihood, which at high depth is far narrower than the prior.
    alt_count = sites["alt_count"] + _ALT_PSEUDOCOUNT
    center = np.clip(np.log(alt_count / np.maximum(sites["depth"], 1)), min_log_vaf, max_log_vaf)
    variance = (1 - np.exp(center)) / alt_count
    half_width = _QUADRATURE_HALF_WIDTH * np.sqrt(variance)
    start = np.maximum(center - half_width - _QUADRATURE_LEFT_TAIL * variance, min_log_vaf)
    step = (np.minimum(center + half_width, max_log_vaf) - start) / _QUADRATURE_POINT_COUNT
    vafs = np.exp(start + (np.arange(_QUADRATURE_POINT_COUNT)[:, None] + 0.5) * step)
    log_sum = _sum_over_points(compute_log_likelihoods_at_vafs(sites, errors, vafs))
    return log_sum + np.log(step / (max_log_vaf - math.log(MIN_BURDEN_VAF)))


def compute_error_log_likelihood(sites: SiteArray, errors: SiteErrors) -> NDArray[np.float64]:
    """Integrate the likelihood of errors alone over a gamma-distributed site-specific rate."""
    alt_count = sites["alt_count"]
    shape = errors.gamma_shape
    return (
        sites["alt_f1r2"] * np.log(errors.f1r2)
        + (alt_count - sites["alt_f1r2"]) * np.log(errors.f2r1)
        + compute_log_rising_factorial(shape, alt_count)
        + shape * np.log(shape)
        - (alt_count + shape) * np.log(shape + (sites["depth"] - alt_count) * errors.mean)
    )


def _compute_balanced_log_likelihood(
    evidence: SiteEvidence, mean: NDArray[np.float64]
) -> NDArray[np.float64]:
    alt_count = evidence.sites["alt_count"]
    depth = evidence.sites["depth"]
    core_overdispersion = _CORE_OVERDISPERSION_RATIO * evidence.noise.overdispersion
    return mix_log_likelihoods(
        compute_log_beta_binomial(alt_count, depth, mean, core_overdispersion),
        compute_log_beta_binomial(alt_count, depth, mean, evidence.balance.outlier_overdispersion),
        evidence.balance.outlier_weight,
    )


def _compute_imbalanced_log_likelihood(evidence: SiteEvidence) -> NDArray[np.float64]:
    """Return the likelihood that ALT is on either haplotype of a segment; -inf outside the segments."""
    site_indexes, sides = np.nonzero(evidence.balance.minor_fractions != BALANCED)
    sites = evidence.sites[site_indexes]
    minor_fraction = evidence.balance.minor_fractions[site_indexes, sides]
    haplotype_fractions = np.array([minor_fraction, 1 - minor_fraction])
    # Reference bias scales the odds of the ALT allele.
    mean = evidence.balance.mean[site_indexes]
    vafs = haplotype_fractions * mean / (haplotype_fractions * mean + (1 - haplotype_fractions) * (1 - mean))
    overdispersion = max(evidence.noise.overdispersion, _MIN_SEGMENT_OVERDISPERSION)
    on_minor, on_major = compute_log_beta_binomial(sites["alt_count"], sites["depth"], vafs, overdispersion)
    log_likelihood = np.full(len(evidence.sites), -np.inf)
    np.maximum.at(log_likelihood, site_indexes, mix_log_likelihoods(on_minor, on_major, 0.5))
    return log_likelihood


def compute_heterozygous_log_likelihood(evidence: SiteEvidence) -> NDArray[np.float64]:
    """Return the likelihood of an allele on every copy of one haplotype.

    It is the best of three explanations of the VAF: balanced haplotypes, a segment of allelic imbalance,
    and a third allele that has replaced ALT on part of its haplotype.
    """
    sites = evidence.sites
    mean = evidence.balance.mean
    log_likelihood = np.maximum(
        _compute_balanced_log_likelihood(evidence, mean), _compute_imbalanced_log_likelihood(evidence)
    )
    phase_log_ratio = _compute_heterozygous_phase_log_ratio(sites, evidence.errors)
    log_likelihood += phase_log_ratio

    third_allele_count = count_other_fragments(sites)
    third_allele_vaf = third_allele_count / np.maximum(sites["depth"], 1)
    may_be_replaced = (
        (third_allele_count >= _MIN_THIRD_ALLELE_COUNT)
        & (third_allele_vaf >= _MIN_THIRD_ALLELE_VAF)
        & ((third_allele_count <= sites["alt_count"]) | evidence.is_third_allele_error)
    )
    if may_be_replaced.any():
        # The third allele's fragments form a third haplotype, so the phase is that of a mosaic variant.
        remaining_vaf = np.maximum(mean - third_allele_vaf, _MIN_GERMLINE_VAF)
        log_replaced = _compute_balanced_log_likelihood(evidence, remaining_vaf)
        mosaic_log_ratio = compute_phase_log_ratio(sites, evidence.errors, remaining_vaf[None])[0]
        log_replaced += np.where(evidence.is_third_allele_error, phase_log_ratio, mosaic_log_ratio)
        log_likelihood = np.where(may_be_replaced, np.maximum(log_likelihood, log_replaced), log_likelihood)
    return log_likelihood


def compute_homozygous_log_likelihood(evidence: SiteEvidence) -> NDArray[np.float64]:
    """Return the likelihood of an allele on every haplotype. Only noise and contamination show another."""
    depth = evidence.sites["depth"]
    other_count = depth - evidence.sites["alt_count"]
    noise = evidence.noise
    error_fraction = np.maximum(noise.noise_rate, _ERROR_ALLELE_COUNT * evidence.errors.mean)
    core_fraction = np.minimum(error_fraction + noise.contamination / 2, _MAX_HOMOZYGOUS_OTHER_FRACTION)
    outlier_fraction = core_fraction + _HOMOZYGOUS_OUTLIER_REF_FRACTION
    return mix_log_likelihoods(
        compute_log_beta_binomial(other_count, depth, core_fraction, core_fraction / noise.noise_shape),
        compute_log_beta_binomial(other_count, depth, outlier_fraction, _HOMOZYGOUS_OUTLIER_OVERDISPERSION),
        _HOMOZYGOUS_OUTLIER_WEIGHT,
    )


def compute_contaminant_log_likelihood(evidence: SiteEvidence, alt_copies: int) -> NDArray[np.float64]:
    """Return the likelihood that a contaminating individual has `alt_copies` of the allele."""
    if evidence.noise.contamination <= 0:
        return np.full(len(evidence.sites), -np.inf)
    vafs = _CONTAMINATION_MULTIPLIERS[:, None] * evidence.noise.contamination * alt_copies / 2
    return _sum_over_points(
        compute_log_likelihoods_at_vafs(evidence.sites, evidence.errors, vafs)
    ) - math.log(len(vafs))


def compute_paralog_log_likelihood(evidence: SiteEvidence) -> NDArray[np.float64]:
    """Return the likelihood of an allele on one copy of a locus that has one more than the reference shows.

    A phasing site separates one of three copies from the other two. If that is ALT's copy, the phase is
    that of a VAF of 0.5. Otherwise the REF fragments are split evenly, as at a VAF of 0.
    """
    sites = evidence.sites
    phase_vafs = np.broadcast_to([[0.0], [0.5]], (2, len(sites)))
    other_copy_log_ratio, own_copy_log_ratio = compute_phase_log_ratio(sites, evidence.errors, phase_vafs)
    return (
        _compute_count_log_likelihoods(sites, evidence.errors, 1 / (sites["ploidy"] + 1.0))
        + mix_log_likelihoods(other_copy_log_ratio, own_copy_log_ratio, 1 / 3)
        + evidence.extra_copy_log_ratio
    )
