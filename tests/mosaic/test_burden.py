import numpy as np
import pytest
from scipy.stats import chi2

from smalti.calling.sample.detection import SPIKE_IN_VAFS
from smalti.mosaic.spectrum.burden import (
    SensitivityCurve,
    average_estimates,
    estimate_mosaic_count,
    intersect_vaf_ranges,
)

VAFS = np.array(SPIKE_IN_VAFS)
FULL_SENSITIVITY = SensitivityCurve(VAFS, np.full(len(VAFS), 10**6), np.full(len(VAFS), 10**6))


def simulate_calls(vafs, mean_depth, rng):
    """Return the counts of the variants with five ALT fragments and a VAF significantly below 0.5."""
    depths = rng.poisson(mean_depth, len(vafs))
    alt_counts = rng.binomial(depths, vafs)
    is_called = (alt_counts >= 5) & (depths - 2 * alt_counts > 3.5 * np.sqrt(depths))
    return alt_counts[is_called], depths[is_called]


def simulate_estimate(vafs, mean_depth, rng):
    detected_counts = [len(simulate_calls(np.full(100, vaf), mean_depth, rng)[0]) for vaf in VAFS]
    sensitivity = SensitivityCurve(VAFS, np.full(len(VAFS), 100), np.array(detected_counts))
    alt_counts, depths = simulate_calls(vafs, mean_depth, rng)
    vaf_range = sensitivity.find_detectable_range()
    return estimate_mosaic_count(alt_counts, depths, sensitivity, vaf_range, rng), vaf_range


def estimate_at_full_sensitivity(call_count, seed=0):
    alt_counts = np.full(call_count, 100)
    depths = np.full(call_count, 1000)
    return estimate_mosaic_count(
        alt_counts, depths, FULL_SENSITIVITY, (0.01, 0.3), np.random.default_rng(seed)
    )


def get_interval_width(estimate):
    lower_bound, upper_bound = estimate.interval()
    return upper_bound - lower_bound


@pytest.mark.parametrize("call_count", [0, 1, 10, 200])
def test_full_sensitivity_gives_poisson_interval(call_count):
    expected_lower_bound = chi2.ppf(0.025, 2 * call_count) / 2 if call_count else 0
    expected_upper_bound = chi2.ppf(0.975, 2 * call_count + 2) / 2
    estimate = estimate_at_full_sensitivity(call_count)
    assert estimate.value == pytest.approx(call_count, rel=1e-3)
    assert estimate.interval() == pytest.approx(
        (expected_lower_bound, expected_upper_bound), rel=0.12, abs=0.02
    )


@pytest.mark.parametrize("exponent", [0, 1], ids=["log-uniform", "neutral growth"])
@pytest.mark.parametrize("mean_depth", [50, 200])
def test_burden_is_corrected_for_sensitivity(mean_depth, exponent):
    rng = np.random.default_rng(mean_depth)
    vafs = np.geomspace(0.005, 0.45, 500)
    mean_counts = vafs**-exponent / (vafs**-exponent)[vafs > 0.05].sum() * 200
    ratios = []
    is_covered = []
    for _ in range(20):
        estimate, (min_vaf, max_vaf) = simulate_estimate(
            vafs.repeat(rng.poisson(mean_counts)), mean_depth, rng
        )
        expected_count = mean_counts[(vafs >= min_vaf) & (vafs <= max_vaf)].sum()
        lower_bound, upper_bound = estimate.interval()
        ratios.append(estimate.value / expected_count)
        is_covered.append(lower_bound <= expected_count <= upper_bound)
    assert np.mean(ratios) == pytest.approx(1, abs=0.12)
    assert np.mean(is_covered) >= 0.85


def test_second_individual_narrows_interval_but_second_tissue_does_not():
    first = estimate_at_full_sensitivity(50, seed=1)
    second = estimate_at_full_sensitivity(50, seed=2)
    rng = np.random.default_rng(0)
    single_width = get_interval_width(first)
    two_tissues = average_estimates([[first, second]], rng)
    two_individuals = average_estimates([[first], [second]], rng)
    assert get_interval_width(two_tissues) == pytest.approx(single_width, rel=0.1)
    assert get_interval_width(two_individuals) == pytest.approx(single_width / 2**0.5, rel=0.1)


@pytest.mark.parametrize(
    ("vaf_ranges", "expected_range"),
    [([(0.01, 0.3), (0.1, 0.2)], (0.1, 0.2)), ([(0.01, 0.05), (0.1, 0.2)], None), ([], None)],
)
def test_vaf_ranges_intersect(vaf_ranges, expected_range):
    assert intersect_vaf_ranges(vaf_ranges) == expected_range


def test_low_sensitivity_has_no_detectable_range():
    sensitivity = FULL_SENSITIVITY._replace(detected_counts=FULL_SENSITIVITY.detected_counts // 10)
    assert sensitivity.find_detectable_range() is None
