"""Downsampling of one count table, and matching of several."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smalti.core.errors import InputError
from smalti.rates.counting.downsampling import downsample_counts, match_cohorts
from smalti.rates.counts import FREQUENCY_BIN_COUNT, CountTable, FrequencySpectrum, read_counts, write_counts
from tests.rates.support import run_rates


def simulate_cohort(mutation_count, seed, lowest_bin_fraction):
    """Simulate 3-mer counts of C>T with a geometric frequency spectrum."""
    rng = np.random.default_rng(seed)
    counts = CountTable.zeros(3)
    counts.sites[:] = 10**6
    mutation_indexes = 4 * rng.integers(16, 32, mutation_count) + 3
    np.add.at(counts.mutations.ravel(), mutation_indexes, 1)
    bins = np.minimum(rng.geometric(lowest_bin_fraction, mutation_count), FREQUENCY_BIN_COUNT) - 1
    return replace(
        counts, spectrum=FrequencySpectrum.from_cells([mutation_indexes * FREQUENCY_BIN_COUNT + bins])
    )


def count_by_bin(counts):
    return np.bincount(
        counts.spectrum.cells % FREQUENCY_BIN_COUNT, counts.spectrum.counts, FREQUENCY_BIN_COUNT
    )


@given(st.integers(1, 500), st.integers(0, 99))
def test_downsampling_keeps_all_sites_and_a_subset_of_mutations(total, seed):
    original = simulate_cohort(500, seed, 0.3)
    downsampled = downsample_counts(original, total, seed)
    assert downsampled.mutations.sum() == total == count_by_bin(downsampled).sum()
    assert (downsampled.mutations <= original.mutations).all()
    assert (count_by_bin(downsampled) <= count_by_bin(original)).all()
    assert np.array_equal(downsampled.sites, original.sites)
    without_spectrum = downsample_counts(replace(original, spectrum=None), total, seed)
    assert np.array_equal(downsampled.mutations, without_spectrum.mutations)


def test_downsampling_is_uniform():
    original = simulate_cohort(100_000, 0, 0.3)
    downsampled = downsample_counts(original, 20_000)
    assert downsampled.mutations[1, :, 3] == pytest.approx(original.mutations[1, :, 3] / 5, rel=0.1)
    assert count_by_bin(downsampled)[:4] == pytest.approx(count_by_bin(original)[:4] / 5, rel=0.07)


def test_matched_cohorts_have_equal_spectra_in_any_input_order(tmp_path):
    cohorts = {"a.parquet": simulate_cohort(3000, 1, 0.5), "b.parquet": simulate_cohort(2000, 2, 0.1)}
    for name, counts in cohorts.items():
        write_counts(counts, tmp_path / name)
    input_paths = [tmp_path / name for name in cohorts]
    run_rates("match", *input_paths, "--out-dir", tmp_path / "matched")
    for name, expected in zip(reversed(cohorts), match_cohorts(list(cohorts.items())[::-1]), strict=True):
        actual = read_counts(tmp_path / "matched" / name)
        assert np.array_equal(count_by_bin(actual), np.minimum(*map(count_by_bin, cohorts.values())))
        assert actual.compute_digest() == expected.compute_digest()
    with pytest.raises(InputError, match="is an input"):
        run_rates("match", *input_paths, "--out-dir", tmp_path)


def test_tables_without_spectra_are_matched_by_total():
    large_counts = replace(simulate_cohort(900, 900, 0.5), spectrum=None)
    small_counts = replace(simulate_cohort(200, 200, 0.5), spectrum=None)
    matched_tables = match_cohorts([("a", large_counts), ("b", small_counts)])
    assert [counts.mutations.sum() for counts in matched_tables] == [200, 200]
    with pytest.raises(InputError, match="a: has no frequency spectrum"):
        match_cohorts([("a", large_counts), ("b", simulate_cohort(10, 0, 0.5))])
