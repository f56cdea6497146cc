"""Estimates from a sample's germline sites: contamination, heterozygosity and overdispersion."""

import itertools
from dataclasses import dataclass

import numpy as np

from smalti.calling.sample.allele_balance import BALANCED, GermlineNoise, infer_minor_fractions
from smalti.calling.sample.error_rates import ErrorRates
from smalti.calling.sample.genotype_mixture import GenotypeMixture
from smalti.calling.sample.statistics import GermlineSiteArray, SampleStatistics

_CONTAMINATION_GRID = np.geomspace(0.001, 0.3, 36)
_OVERDISPERSION_GRID = np.geomspace(0.0005, 0.05, 24)
# In nats, for contamination against the best fit of library noise. Neither model is exact, so the
# threshold grows with the number of sites.
_MIN_LOG_LIKELIHOOD_RATIO = 4.0
_MIN_LOG_LIKELIHOOD_RATIO_PER_SITE = 0.002

_MISMAPPED_FRACTION = 1e-4  # of the reads at a homozygous site
_MAX_NOISE_RATE = 0.1
# Alignment favors errors towards REF, and more so in a noisy library. In real samples, REF at homozygous
# sites is up to twice as frequent as a third allele at an error rate of 1e-4, and 13 times at 7e-4.
_NOISE_MULTIPLIER_PER_ERROR_RATE = 2e4
_NOISE_MULTIPLIER_RANGE = (2, 16)
_NOISE_RATE_COUNT = 20
_NOISE_SHAPES = (2.0, 1.0, 0.5)

# Medians of the log-normal prior on the overdispersion.
_GENOME_OVERDISPERSION = 0.002
_TARGETED_OVERDISPERSION = 0.008

_MIN_HOMOZYGOUS_VAF = 0.85
_MIN_BIALLELIC_FRACTION = 0.9  # of the fragments, REF and ALT together

HUMAN_HETEROZYGOSITY = 7e-4
"""Heterozygous sites per base: the prior mean."""

_HETEROZYGOSITY_PRIOR_BASES = 300_000  # the weight of that mean


@dataclass(frozen=True)
class GermlineEstimate:
    """Sample-wide parameters of the count model.

    Attributes:
        noise: The contamination, and the variation of the allele counts at germline sites.
        heterozygosity: Heterozygous sites per base.
        homozygous_site_count: The number of sites that inform the contamination.
    """

    noise: GermlineNoise
    heterozygosity: float
    homozygous_site_count: int


def select_independent_sites(sites: GermlineSiteArray) -> GermlineSiteArray:
    """Return the biallelic sites that are far from indels and share few fragments with each other."""
    is_biallelic = sites["alt_count"] + sites["ref_count"] >= _MIN_BIALLELIC_FRACTION * sites["depth"]
    return sites[sites["is_isolated"] & is_biallelic]


def _estimate_error_rate(homozygous_sites: GermlineSiteArray, error_rates: ErrorRates) -> float:
    """Return the rate of one specific substitution error at variant sites.

    Variant sites are noisier than average. The bases that match neither allele measure the excess.
    """
    depth = homozygous_sites["depth"].sum()
    third_allele_count = depth - homozygous_sites["alt_count"].sum() - homozygous_sites["ref_count"].sum()
    expected_count = depth * error_rates.overall * 2 / 3
    noise_ratio = max((third_allele_count + 2) / (expected_count + 2), 1)
    return float(error_rates.overall / 3 * noise_ratio)


def _fit_homozygous_sites(
    sites: GermlineSiteArray, error_rate: float, overdispersion: float
) -> GermlineNoise:
    """Fit the REF fragments at homozygous sites, given the overdispersion of the heterozygous ones.

    Contamination is 0 unless it explains them better than any level of library noise does. Noise adds REF
    fragments at every site, whereas another individual adds none where the two share a genotype.
    """
    mixture = GenotypeMixture(sites)
    heterozygous = mixture.compute_heterozygous(BALANCED, overdispersion)

    def compute_fit(parameters: tuple[float, float, float]) -> float:
        return mixture.sum_log_likelihoods(heterozygous, mixture.compute_homozygous(*parameters))

    max_multiplier = np.clip(_NOISE_MULTIPLIER_PER_ERROR_RATE * error_rate, *_NOISE_MULTIPLIER_RANGE)
    multipliers = np.geomspace(1, max_multiplier, _NOISE_RATE_COUNT)
    noise_rates = np.minimum((error_rate + _MISMAPPED_FRACTION) * multipliers, _MAX_NOISE_RATE).tolist()
    noise_only = max(itertools.product(noise_rates, _NOISE_SHAPES, [0.0]), key=compute_fit)
    contaminated = max(
        itertools.product(noise_rates[:1], _NOISE_SHAPES[:1], _CONTAMINATION_GRID.tolist()), key=compute_fit
    )
    threshold = _MIN_LOG_LIKELIHOOD_RATIO + _MIN_LOG_LIKELIHOOD_RATIO_PER_SITE * len(sites)
    is_contaminated = compute_fit(contaminated) - compute_fit(noise_only) > threshold
    return GermlineNoise(overdispersion, *(contaminated if is_contaminated else noise_only))


def _estimate_overdispersion(sites: GermlineSiteArray, prior_noise: GermlineNoise) -> float:
    """Return the posterior geometric mean, under a log-normal prior around `prior_noise.overdispersion`."""
    mixture = GenotypeMixture(sites)
    homozygous = mixture.compute_homozygous(
        prior_noise.noise_rate, prior_noise.noise_shape, prior_noise.contamination
    )
    log_posterior = np.array(
        [
            mixture.sum_log_likelihoods(mixture.compute_heterozygous(BALANCED, value), homozygous)
            for value in _OVERDISPERSION_GRID
        ]
    )
    log_posterior -= np.log(_OVERDISPERSION_GRID / prior_noise.overdispersion) ** 2 / 2
    weights = np.exp(log_posterior - log_posterior.max())
    return float(np.exp(np.average(np.log(_OVERDISPERSION_GRID), weights=weights)))


def estimate_germline(
    statistics: SampleStatistics, error_rates: ErrorRates, is_uniform_coverage: bool
) -> GermlineEstimate:
    """Estimate contamination, overdispersion and heterozygosity.

    Sites in segments of allelic imbalance are excluded from the first two, which they would inflate.
    """
    sites = statistics.germline_sites
    is_homozygous = sites["alt_count"] >= _MIN_HOMOZYGOUS_VAF * sites["depth"]
    # Only the half of the heterozygous sites with VAF >= 0.5 is recorded.
    heterozygous_count = 2 * (~is_homozygous).sum()
    heterozygosity = (heterozygous_count + HUMAN_HETEROZYGOSITY * _HETEROZYGOSITY_PRIOR_BASES) / (
        statistics.totals[0]["callable_bases"] + _HETEROZYGOSITY_PRIOR_BASES
    )
    error_rate = _estimate_error_rate(sites[is_homozygous], error_rates)
    prior_overdispersion = _GENOME_OVERDISPERSION if is_uniform_coverage else _TARGETED_OVERDISPERSION

    sites = select_independent_sites(sites)
    noise = _fit_homozygous_sites(sites, error_rate, prior_overdispersion)
    # That fit may have mistaken LOH for contamination, so the segmentation assumes none.
    fractions = infer_minor_fractions(sites, noise._replace(contamination=0.0))
    is_imbalanced = (fractions > 0) & (fractions < BALANCED)
    if is_imbalanced.any():
        noise = _fit_homozygous_sites(sites[~is_imbalanced], error_rate, prior_overdispersion)
    noise = noise._replace(overdispersion=_estimate_overdispersion(sites[fractions == BALANCED], noise))
    return GermlineEstimate(noise, float(heterozygosity), int(is_homozygous.sum()))
