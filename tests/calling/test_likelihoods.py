"""The count model, checked against numerical integration, and the QUAL score that is derived from it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from smalti.alignment.sites import MIN_VAF, create_sites
from smalti.calling.genotyping.genotyper import combine_log_odds, compute_default_burden, compute_qual
from smalti.calling.genotyping.hypotheses import HYPOTHESIS_INDEXES, compute_log_likelihoods
from smalti.calling.genotyping.likelihoods import MIN_BURDEN_VAF, AlleleBalance, SiteEvidence
from smalti.calling.genotyping.site_errors import compute_site_errors
from smalti.calling.sample.allele_balance import GermlineNoise
from smalti.calling.sample.depth import DepthModel
from smalti.calling.sample.error_rates import ErrorRates
from smalti.calling.sample.statistics import merge_statistics

Q30_ERROR_RATE = 1e-3 / 3


def create_error_rates(f1r2_rate, f2r1_rate):
    error_rates = ErrorRates(merge_statistics([]))
    error_rates.by_context[:] = [f1r2_rate, f2r1_rate]
    return error_rates


CALIBRATED_ERROR_RATES = create_error_rates(Q30_ERROR_RATE, Q30_ERROR_RATE)


def evaluate_site(
    alt_count, depth, error_rates=CALIBRATED_ERROR_RATES, contamination=0, minor_fraction=0.5, **site_fields
):
    """Return the log likelihoods of one site whose bases are all Q30, by hypothesis."""
    site = create_sites(np.zeros(1), np.ones(1))
    site["alt_count"] = alt_count
    site["depth"] = depth
    site["ref_count"] = depth - alt_count
    site["ploidy"] = 2
    site["alt_f1r2"] = alt_count // 2
    site["alt_quality"] = 30
    site["error"] = Q30_ERROR_RATE
    for name, value in site_fields.items():
        site[name] = value
    evidence = SiteEvidence(
        sites=site,
        errors=compute_site_errors(site, error_rates),
        balance=AlleleBalance(*np.array([[0.5], [0.02], [0.002]]), np.array([[minor_fraction, 0.5]])),
        noise=GermlineNoise(0.001, Q30_ERROR_RATE, 2, contamination),
        extra_copy_log_ratio=np.zeros(1),
    )
    return dict(zip(HYPOTHESIS_INDEXES, compute_log_likelihoods(evidence)[0], strict=True))


def compute_mosaic_log_ratio(alternative_hypothesis, alt_count, depth, **options):
    log_likelihoods = evaluate_site(alt_count, depth, **options)
    return log_likelihoods["mosaic"] - log_likelihoods[alternative_hypothesis]


@st.composite
def draw_fragment_counts(draw):
    depth = draw(st.integers(10, 5000))
    return draw(st.integers(0, depth // 2)), depth


@given(draw_fragment_counts(), st.sampled_from([1, 2]))
def test_mosaic_likelihood_matches_numerical_integration(fragment_counts, ploidy):
    alt_count, depth = fragment_counts
    max_vaf = {1: 0.97, 2: 0.5}[ploidy]
    log_vafs = np.linspace(np.log(MIN_VAF), np.log(max_vaf), 50_001)
    alt_probability = np.exp(log_vafs) + Q30_ERROR_RATE * (1 - np.exp(log_vafs))
    log_density = alt_count * np.log(alt_probability) + (depth - alt_count) * np.log1p(-alt_probability)
    scaled_integral = integrate.trapezoid(np.exp(log_density - log_density.max()), log_vafs)
    expected = log_density.max() + np.log(scaled_integral / np.log(max_vaf / MIN_BURDEN_VAF))
    # Far below the minimum VAF the integrand is too steep for 16 points, and the error hypothesis dominates.
    tolerance = 0.1 if alt_count >= MIN_VAF * depth else 3
    assert evaluate_site(alt_count, depth, ploidy=ploidy)["mosaic"] == pytest.approx(expected, abs=tolerance)


@given(draw_fragment_counts())
def test_heterozygous_likelihood_is_beta_binomial_with_more_overdispersed_outliers(fragment_counts):
    alt_count, depth = fragment_counts
    log_coefficient = special.gammaln([depth + 1, alt_count + 1, depth - alt_count + 1]) @ [1, -1, -1]
    log_components = [
        stats.betabinom.logpmf(alt_count, depth, 999.5, 999.5),
        stats.betabinom.logpmf(alt_count, depth, 249.5, 249.5),
    ]
    expected = special.logsumexp(log_components, b=[0.98, 0.02]) - log_coefficient
    assert evaluate_site(alt_count, depth)["heterozygous"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("alt_count", "depth"), [(0, 30), (2, 30), (3, 200), (9, 5000)])
def test_error_likelihood_integrates_over_a_site_specific_rate(alt_count, depth):
    def compute_integrand(scale):
        likelihood = scale**alt_count * (1 - scale * Q30_ERROR_RATE) ** (depth - alt_count)
        return stats.gamma.pdf(scale, 2, scale=1 / 2) * likelihood

    integral, _ = integrate.quad(compute_integrand, 0, 40)
    expected = alt_count * np.log(Q30_ERROR_RATE) + np.log(integral)
    assert evaluate_site(alt_count, depth)["error"] == pytest.approx(expected, abs=0.01)


def test_three_haplotypes_support_a_mosaic_and_two_support_a_germline_variant():
    unphased = compute_mosaic_log_ratio("heterozygous", 12, 50)
    three_haplotypes = compute_mosaic_log_ratio(
        "heterozygous", 12, 50, alt_on_first=8, others_on_first=8, others_on_second=16
    )
    two_haplotypes = compute_mosaic_log_ratio("heterozygous", 12, 50, alt_on_first=8, others_on_second=24)
    assert two_haplotypes < unphased - 3 < unphased + 3 < three_haplotypes


@pytest.mark.parametrize("alt_count", [20, 180])
def test_imbalanced_segment_explains_either_haplotype_as_heterozygous(alt_count):
    balanced = evaluate_site(alt_count, 200)["heterozygous"]
    imbalanced = evaluate_site(alt_count, 200, minor_fraction=0.1)["heterozygous"]
    expected = stats.binom.logpmf(20, 200, 0.1) - np.log(special.comb(200, 20) * 2)
    assert balanced + 30 < imbalanced == pytest.approx(expected, abs=0.5)


def test_third_allele_explains_the_low_vaf_of_the_germline_allele_that_it_replaces():
    assert compute_mosaic_log_ratio("heterozygous", 300, 1000) > 20
    assert compute_mosaic_log_ratio("heterozygous", 300, 1000, ref_count=500) < 0
    assert compute_mosaic_log_ratio("heterozygous", 200, 1000, ref_count=500) > 20


def test_damage_explains_only_alleles_in_the_damaged_orientation():
    damaged_rates = create_error_rates(0.02, Q30_ERROR_RATE)
    assert compute_mosaic_log_ratio("error", 8, 200, alt_f1r2=8) > 15
    assert compute_mosaic_log_ratio("error", 8, 200, error_rates=damaged_rates, alt_f1r2=8) < 3
    assert compute_mosaic_log_ratio("error", 8, 200, error_rates=damaged_rates, alt_f1r2=4) > 10


@pytest.mark.parametrize(("spike_in_vaf", "expected_ratio"), [(0, 1), (0.005, 1.5)])
def test_site_does_not_inflate_its_own_error_rate(spike_in_vaf, expected_ratio):
    statistics = merge_statistics([])
    statistics.totals["read_bases"] = 200_000
    statistics.totals["errors"] = 10
    site = create_sites(np.zeros(1), np.ones(1))
    fields = {"context": 0, "depth": 4000, "alt_count": 20, "alt_f1r2": 10, "spike_in_vaf": spike_in_vaf}
    for name, value in fields.items():
        site[name] = value
    background_rate = ErrorRates(statistics).by_context[0, 1, 0]
    statistics.totals[0]["errors"][0, 1] += 10
    rates = ErrorRates(statistics).look_up_rates(site)
    assert rates == pytest.approx(np.full((2, 1), expected_ratio * background_rate), rel=0.05)


def test_contamination_explains_only_alleles_at_the_matching_vaf():
    assert compute_mosaic_log_ratio("heterozygous_contaminant", 10, 500, contamination=0.04) < 0
    assert compute_mosaic_log_ratio("heterozygous_contaminant", 75, 500, contamination=0.04) > 30
    assert evaluate_site(10, 500)["heterozygous_contaminant"] == -np.inf


@given(st.floats(-1e5, 1e5), st.floats(1e-3, 0.1))
def test_qual_is_strictly_increasing_in_float32(log_odds, relative_step):
    higher_log_odds = log_odds + relative_step * max(abs(log_odds), 1)
    lower_qual, higher_qual = compute_qual(np.array([log_odds, higher_log_odds])).astype(np.float32)
    assert 0 < lower_qual < higher_qual < np.inf


def test_qual_is_the_phred_scaled_probability_of_not_being_mosaic():
    assert compute_qual(special.logit(np.array([0.5, 0.9, 0.999]))) == pytest.approx(
        [3.0103, 10, 30], rel=1e-4
    )


@given(st.floats(-30, 300), st.floats(-30, 30))
def test_combined_odds_are_bounded_by_each_component(count_log_odds, network_log_odds):
    unfiltered, filtered = combine_log_odds(
        np.full(2, count_log_odds), np.full(2, network_log_odds), np.array([0, 1])
    )
    upper_bound = min(count_log_odds, network_log_odds)
    assert upper_bound - np.log(2) - 1e-9 <= unfiltered <= upper_bound
    assert filtered <= min(unfiltered, -10)


@pytest.mark.parametrize(
    ("genome_length", "burden"), [(3_100_000_000, 100), (16 * 10**9, 100), (30_000_000, 1)]
)
def test_default_burden_is_scaled_down_for_a_partial_genome(genome_length, burden):
    assert compute_default_burden(genome_length) == burden


@pytest.mark.parametrize(("ploidy", "normal_depth", "paralog_depth"), [(2, 250, 375), (1, 125, 250)])
def test_collapsed_paralog_requires_a_matching_vaf_and_depth(ploidy, normal_depth, paralog_depth):
    sites = create_sites(np.zeros(2), np.ones(2))
    sites["ploidy"] = ploidy
    sites["coverage"] = [normal_depth, paralog_depth]
    genome_depth = DepthModel(250, 20, True)
    targeted_depth = DepthModel(250, 0, False)
    normal_log_ratio, paralog_log_ratio = genome_depth.compute_extra_copy_log_ratio("chr1", sites)
    assert normal_log_ratio < -10 < 10 < paralog_log_ratio
    assert (targeted_depth.compute_extra_copy_log_ratio("chr1", sites) == -np.inf).all()
    assert compute_mosaic_log_ratio("collapsed_paralog", 300 // (ploidy + 1), 300, ploidy=ploidy) < 0
    assert compute_mosaic_log_ratio("collapsed_paralog", 63, 300, ploidy=ploidy) > 5


def test_copy_number_is_judged_by_the_local_coverage_rather_than_the_site():
    sites = create_sites(np.zeros(2), np.ones(2))
    sites["ploidy"] = 2
    sites["coverage"] = [43, 33]
    sites["local_coverage"] = [31, 45]
    normal_log_ratio, paralog_log_ratio = DepthModel(30, 5.5, True).compute_extra_copy_log_ratio(
        "chr1", sites
    )
    assert normal_log_ratio < -3 < 3 < paralog_log_ratio


@pytest.mark.parametrize(
    ("others_on_first", "others_on_second", "favors_paralog"),
    [(20, 20, True), (0, 40, True), (10, 30, False)],
)
def test_collapsed_paralog_has_three_copies_of_equal_depth(others_on_first, others_on_second, favors_paralog):
    haplotype_counts = {
        "alt_on_first": 20,
        "others_on_first": others_on_first,
        "others_on_second": others_on_second,
    }
    phased_log_ratio = compute_mosaic_log_ratio("collapsed_paralog", 20, 60, **haplotype_counts)
    assert (phased_log_ratio < compute_mosaic_log_ratio("collapsed_paralog", 20, 60)) == favors_paralog


def test_other_bases_at_a_site_count_against_a_weak_allele_but_not_a_second_clone():
    clean_log_ratio, noisy_log_ratio, clone_log_ratio = (
        compute_mosaic_log_ratio("error", alt_count, 40, ref_count=40 - alt_count - other_count)
        for alt_count, other_count in ((4, 0), (4, 4), (10, 10))
    )
    assert noisy_log_ratio < clean_log_ratio - 2
    assert clone_log_ratio > 30
