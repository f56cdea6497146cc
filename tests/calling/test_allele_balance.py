"""The segmentation of germline sites by allele balance, on simulated counts."""

import numpy as np
import pytest

from smalti.calling.sample.allele_balance import (
    BALANCED,
    GermlineNoise,
    find_segments,
    look_up_minor_fractions,
)
from smalti.calling.sample.error_rates import ErrorRates
from smalti.calling.sample.germline import estimate_germline
from smalti.calling.sample.statistics import GERMLINE_SITE, merge_statistics

SITE_SPACING = 1000
NOISE = GermlineNoise(overdispersion=0.002, noise_rate=3e-4, noise_shape=2, contamination=0)


def simulate_sites(minor_fractions, depth, seed=0, noise_rates=3e-4):
    """Return the recorded sites, given the minor haplotype's fraction at each; 40% are homozygous."""
    rng = np.random.default_rng(seed)
    site_count = len(minor_fractions)
    ref_fractions = np.where(rng.random(site_count) < 0.5, minor_fractions, 1 - minor_fractions)
    is_homozygous = (rng.random(site_count) < 0.4) | (minor_fractions == 0)
    sites = np.zeros(site_count, GERMLINE_SITE)
    sites["pos"] = np.arange(site_count) * SITE_SPACING
    sites["is_isolated"] = True
    sites["depth"] = rng.poisson(depth, site_count)
    sites["ref_count"] = rng.binomial(sites["depth"], np.where(is_homozygous, noise_rates, ref_fractions))
    sites["alt_count"] = sites["depth"] - sites["ref_count"]
    return sites[sites["alt_count"] >= sites["ref_count"]]


@pytest.mark.parametrize("depth", [30, 300])
def test_balanced_genome_with_runs_of_homozygosity_has_no_segment(depth):
    minor_fractions = np.where(np.arange(100_000) // 500 % 10, BALANCED, 0)
    assert not len(find_segments(simulate_sites(minor_fractions, depth), NOISE))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("minor_fraction", "depth"), [(0.1, 60), (1 / 3, 60), (0.05, 300), (0.4, 300)])
def test_segment_covers_every_imbalanced_site_and_little_else(minor_fraction, depth, seed):
    minor_fractions = np.repeat([BALANCED, minor_fraction, BALANCED], [1000, 300, 1000])
    segments = find_segments(simulate_sites(minor_fractions, depth, seed), NOISE)
    assert segments["minor_fraction"] == pytest.approx([minor_fraction], abs=0.03)
    positions = np.arange(len(minor_fractions)) * SITE_SPACING
    is_covered = look_up_minor_fractions({"1": segments}, "1", positions).min(axis=1) < BALANCED
    assert is_covered[minor_fractions < BALANCED].all()
    assert is_covered.sum() < 400


def estimate_noise(sites, error_rate):
    statistics = merge_statistics([])._replace(germline_sites=sites)
    error_rates = ErrorRates(statistics)
    error_rates.overall = error_rate
    return estimate_germline(statistics, error_rates, is_uniform_coverage=True).noise


def test_loh_inflates_neither_contamination_nor_overdispersion():
    minor_fractions = np.repeat([BALANCED, 0.1, 0.25], 1000)
    noise = estimate_noise(simulate_sites(minor_fractions, 200), 1e-3)
    assert noise.contamination == 0
    assert noise.overdispersion < 0.002


def test_uneven_ref_noise_in_a_noisy_library_is_not_contamination():
    noise_rates = np.random.default_rng(1).gamma(0.5, 0.008 / 0.5, 20_000)
    noise = estimate_noise(simulate_sites(np.full(20_000, BALANCED), 60, noise_rates=noise_rates), 2e-3)
    assert noise.contamination == 0
    assert noise.noise_rate == pytest.approx(0.008, rel=0.3)
