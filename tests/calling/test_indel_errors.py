"""The indel error model: its counts against a plain reference, and its effect on slippage."""

import re

import numpy as np
import pytest

from smalti.alignment.sites import convert_to_sites
from smalti.alignment.variant_arrays import create_variants
from smalti.calling.genotyping.indel_rates import estimate_germline_rates, estimate_mosaic_rates
from smalti.calling.genotyping.likelihoods import compute_error_log_likelihood, compute_mosaic_log_likelihood
from smalti.calling.genotyping.site_errors import compute_site_errors
from smalti.calling.sample.error_rates import ErrorRates
from smalti.calling.sample.indel_error_rates import IndelErrorRates
from smalti.calling.sample.indel_statistics import (
    CHANGE_COUNT,
    MAX_TRACT_LENGTH,
    ONE_STEP_DELETION,
    REPEAT_CLASS_SHAPE,
    add_indel_statistics,
)
from smalti.calling.sample.statistics import merge_statistics
from smalti.rates.prior import load_prior
from tests.alignment.bams import BamBuilder, build_full_window


def count_window(bam):
    window = build_full_window(bam)
    totals = merge_statistics([]).totals[0]
    is_callable = np.ones(len(bam.sequence), bool)
    add_indel_statistics(window, 0, is_callable, totals["repeat_reads"], totals["indel_errors"])
    return window.coverage["high_mapq_depth"][-window.start :], totals


@pytest.mark.parametrize("seed", range(3))
def test_repeat_reads_match_a_regular_expression(tmp_path, seed):
    bam = BamBuilder(tmp_path, 3000, seed=seed)
    units = ("".join(bam.rng.choices("ACGT", k=bam.rng.randint(1, 5))) for _ in range(1000))
    bam.sequence = "".join(unit * bam.rng.choice([1, 1, 2, 3, 9]) for unit in units)[:3000]
    for start in range(0, 2900, 7):
        bam.add_read(start)
    depths, totals = count_window(bam)
    expected = np.zeros(REPEAT_CLASS_SHAPE, int)
    expected[0, 0] = depths[:3000].sum()
    for unit_length in range(1, 5):
        is_repeated = "".join(
            "x" if left == right else "."
            for left, right in zip(bam.sequence, bam.sequence[unit_length:], strict=False)
        )
        for match in re.finditer("x{4,}", is_repeated):
            unit = bam.sequence[match.start() :][:unit_length]
            if match.start() and unit not in (unit * 2)[1:-1]:
                tract_length = min(len(match[0]) + unit_length, MAX_TRACT_LENGTH)
                expected[unit_length, tract_length] += depths[match.start() - 1]
    np.testing.assert_array_equal(totals["repeat_reads"], expected)


@pytest.mark.parametrize(("deletion_count", "expected_count"), [(10, 10), (90, 0)])
def test_slippage_is_counted_and_a_germline_indel_is_not(tmp_path, deletion_count, expected_count):
    bam = BamBuilder(tmp_path)
    bam.sequence = bam.sequence[:999] + "C" + "A" * 12 + "G" + bam.sequence[1013:]
    bam.cover_position(1000, 90)
    for start in (0, 2900):
        bam.add_read(start)
    for _ in range(deletion_count):
        bam.add_read(950, cigar="55M1D45M")
    _, totals = count_window(bam)
    assert totals["indel_errors"][1, 12, ONE_STEP_DELETION] == totals["indel_errors"].sum() == expected_count


def create_deletion(tract_length):
    site = convert_to_sites(create_variants([0], ["CA"], ["C"]))
    fields = {"repeat_unit_length": 1, "repeat_length": tract_length, "ploidy": 2, "alt_quality": 37}
    for name, value in (fields | {"depth": 200, "ref_count": 184, "alt_count": 16, "alt_f1r2": 8}).items():
        site[name] = value
    return site


def test_slippage_rate_of_the_sample_decides_an_indel_in_its_own_repeat_class_only():
    def compute_log_ratio(tract_length, slippage_rate):
        statistics = merge_statistics([])
        statistics.totals[0]["repeat_reads"][1, 12] = 100_000
        statistics.totals[0]["indel_errors"][1, 12, ONE_STEP_DELETION] = 100_000 * slippage_rate
        site = create_deletion(tract_length)
        errors = compute_site_errors(site, ErrorRates(statistics))
        return (compute_mosaic_log_likelihood(site, errors) - compute_error_log_likelihood(site, errors))[0]

    assert compute_log_ratio(12, 0.05) < 3 < 25 < compute_log_ratio(12, 0.0005)
    assert compute_log_ratio(1, 0.05) > 50


@pytest.mark.parametrize(("tract_length", "is_explained"), [(1, False), (6, True)])
def test_another_germline_allele_explains_an_indel_only_in_a_tract(tract_length, is_explained):
    site = create_deletion(tract_length)
    site["ref_count"] -= 90
    errors = compute_site_errors(site, ErrorRates(merge_statistics([])))
    log_ratio = compute_mosaic_log_likelihood(site, errors) - compute_error_log_likelihood(site, errors)
    assert (log_ratio[0] < 10) == is_explained


def test_long_tract_raises_the_germline_prior_more_than_the_mosaic_prior():
    sites = np.concatenate([create_deletion(tract_length) for tract_length in (1, 6, 14)])
    germline_rates = estimate_germline_rates(sites)
    assert (np.diff(germline_rates) > 0).all()
    assert (np.diff(estimate_mosaic_rates(load_prior(), sites) / germline_rates) < 0).all()


def test_added_errors_raise_a_rate_as_counted_errors_do():
    repeat_reads = np.full(REPEAT_CLASS_SHAPE, 10**6)
    repeat_reads[3, 12] = 1000
    indel_errors = np.full((*REPEAT_CLASS_SHAPE, CHANGE_COUNT), 1000)
    indel_errors[3, 12] = 0
    indel = (np.array([3]), np.array([12]), np.array([-3]))
    rates = IndelErrorRates(repeat_reads, indel_errors)
    actual_rate = rates.look_up_rates(*indel, np.array([25]))
    indel_errors[3, 12, ONE_STEP_DELETION] = 25
    assert actual_rate == pytest.approx(
        IndelErrorRates(repeat_reads, indel_errors).look_up_rates(*indel), rel=0.01
    )
    assert actual_rate > 10 * rates.look_up_rates(*indel)
