"""The estimated error and damage rates, against those that the reads were generated with."""

import numpy as np
import pytest

from smalti.calling.profile import profile_sample
from smalti.calling.sample.error_rates import ErrorRates
from smalti.genome.bases import G, T
from tests.alignment.bams import READ_LENGTH, BamBuilder

CONTIG_LENGTH = 15_000
HIGH_QUALITY = 27
LOW_QUALITY = 12
ERROR_RATE = 10 ** (-HIGH_QUALITY / 10)


def estimate_error_rates(directory, low_quality_fraction=0, f1r2_fraction=0.5, oxidation=0):
    """Profile 50x of single-end reads, whose errors have the rate that each base's quality states."""
    bam = BamBuilder(directory, CONTIG_LENGTH)
    rng = np.random.default_rng(0)
    reference_bases = np.array(list(bam.sequence))
    for start in range(0, CONTIG_LENGTH - READ_LENGTH, 2):
        is_f1r2 = rng.random() < f1r2_fraction
        qualities = np.where(rng.random(READ_LENGTH) < low_quality_fraction, LOW_QUALITY, HIGH_QUALITY)
        error_positions = start + np.flatnonzero(rng.random(READ_LENGTH) < 10 ** (-qualities / 10))
        errors = {position: bam.get_alt(position, rng.integers(1, 4)) for position in error_positions}
        guanine, thymine = "GT" if is_f1r2 else "CA"
        is_oxidized = (reference_bases[start:][:READ_LENGTH] == guanine) & (
            rng.random(READ_LENGTH) < oxidation
        )
        errors |= dict.fromkeys(start + np.flatnonzero(is_oxidized), thymine)
        bam.add_read(start, errors, query_qualities=qualities.tolist(), is_reverse=not is_f1r2)
    return ErrorRates(profile_sample(bam.open()).statistics)


@pytest.mark.parametrize("low_quality_fraction", [0, 0.5])
@pytest.mark.parametrize("f1r2_fraction", [0.5, 0.9, 1, 0])
def test_error_rate_is_that_of_the_high_quality_bases(tmp_path, low_quality_fraction, f1r2_fraction):
    rates = estimate_error_rates(tmp_path, low_quality_fraction, f1r2_fraction)
    assert rates.overall == pytest.approx(ERROR_RATE, rel=0.1)
    is_substitution = ~np.eye(4, dtype=bool)
    assert rates.by_substitution[is_substitution].mean(axis=0) == pytest.approx(
        [ERROR_RATE / 3] * 2, rel=0.25
    )
    assert rates.orientation_fractions == pytest.approx([f1r2_fraction, 1 - f1r2_fraction], abs=0.02)
    assert max(rates.oxidation, rates.deamination) < ERROR_RATE / 5


@pytest.mark.parametrize("f1r2_fraction", [0.5, 1, 0])
def test_oxidation_is_estimated_from_either_orientation(tmp_path, f1r2_fraction):
    oxidation = 0.004
    rates = estimate_error_rates(tmp_path, 0.3, f1r2_fraction, oxidation)
    assert rates.oxidation == pytest.approx(oxidation, rel=0.15)
    assert rates.by_substitution[G, T] == pytest.approx([oxidation + ERROR_RATE / 3, ERROR_RATE / 3], rel=0.3)
