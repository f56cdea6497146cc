"""The `fit` command, and the shared prior."""

import logging

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.linalg import hadamard

from smalti.core.errors import InputError
from smalti.rates.analysis.calibration import draw_counts, pool_rates
from smalti.rates.analysis.evaluate import compute_log_likelihood
from smalti.rates.contexts import MUTATION_TYPES, count_nodes, parse_mutation_types
from smalti.rates.counts import CountTable, write_counts
from smalti.rates.inference import centres as centres_module
from smalti.rates.inference.centres import compute_shared_centres, predict_recurring_shifts
from smalti.rates.inference.fit import SLAB_SD, SPIKE_SD, FitOptions, compute_converged_fraction, fit_model
from smalti.rates.inference.linear_algebra import (
    estimate_inverse_diagonal,
    invert_from_cholesky,
    solve_by_cholesky,
)
from smalti.rates.inference.walsh import apply_hadamard_transform
from smalti.rates.model import read_model
from tests.rates.support import run_rates, simulate_counts
from tests.support import run_command

FIT_VARIANTS = [FitOptions(prior, joint) for prior in ("shared", "baymer") for joint in (False, True)]


@pytest.fixture(scope="module")
def counts_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "counts.parquet"
    write_counts(simulate_counts(4)[0], path)
    return path


def run_fit(counts_path, output_name, *options):
    output_path = counts_path.with_name(output_name)
    run_rates("fit", counts_path, "--out", output_path, *options)
    return pq.read_table(output_path)


def test_fit_writes_one_row_per_edge(counts_path, tmp_path):
    model_path = tmp_path / "model.parquet"
    process = run_command("smalti-rates", "fit", counts_path, "--out", model_path)
    table = pq.read_table(model_path)
    documented_columns = "level context ref alt p_mean p_sd p_lo p_hi phi_mean phi_sd pip rhat ess"
    assert table.column_names[:13] == documented_columns.split()
    assert len(table) == 6 * (1 + 4 + 16 + 64)
    assert all(row["context"][(row["level"] - 1) // 2] == row["ref"] for row in table.to_pylist())
    assert "510 edges to level 4" in process.stderr
    assert read_model(model_path).provenance["fit"]["prior"] == "shared"


@pytest.mark.parametrize("joint_option", [[], ["--joint"]])
def test_model_depends_on_seed_but_not_on_thread_count(tmp_path, joint_option):
    counts_path = tmp_path / "counts.parquet"
    write_counts(simulate_counts(6)[0], counts_path)
    options = ("--types", "A>C,C>A,C>T", *joint_option)
    expected = run_fit(counts_path, "expected.parquet", *options)
    assert run_fit(counts_path, "actual.parquet", *options, "--threads", 2) == expected
    assert run_fit(counts_path, "actual.parquet", *options, "--threads", 7) == expected
    assert run_fit(counts_path, "actual.parquet", *options, "--seed", 1) != expected


def test_gathered_per_type_fits_equal_the_unsharded_fit(counts_path):
    for index, mutation_type in enumerate(MUTATION_TYPES):
        run_fit(counts_path, f"{index}.parquet", "--types", mutation_type)
    shard_paths = [counts_path.with_name(f"{index}.parquet") for index in (3, 1, 5, 0, 2, 4)]
    output_path = counts_path.with_name("gathered")
    run_rates("gather", *shard_paths, "--out", output_path)
    assert pq.read_table(output_path).equals(run_fit(counts_path, "unsharded.parquet"), check_metadata=True)
    with pytest.raises(InputError, match="is duplicated"):
        run_rates("gather", *shard_paths, shard_paths[0], "--out", output_path)
    run_fit(counts_path, "0.parquet", "--types", "A>C", "--seed", 1)
    with pytest.raises(InputError, match="different counts or options"):
        run_rates("gather", *shard_paths, "--out", output_path)


@settings(max_examples=40, phases=[Phase.generate])
@given(
    seed=st.integers(0, 1000),
    site_count=st.sampled_from([1, 30, 10**4, 10**11]),
    rate=st.sampled_from([0, 1e-9, 1e-3, 0.3, 0.999, 1]),
    empty_fraction=st.sampled_from([0, 0.5, 0.95]),
    options=st.sampled_from(FIT_VARIANTS),
)
def test_empty_and_saturated_contexts_give_valid_estimates(seed, site_count, rate, empty_fraction, options):
    rng = np.random.default_rng(seed)
    true_rates = rate * rng.choice([1, 1, 1, 0.01, 0], (6, 16))
    sites = site_count * (rng.random((2, 16)) >= empty_fraction)
    model = fit_model(draw_counts(sites, true_rates, rng, options.joint), options)
    columns = model.columns
    assert all(np.isfinite(values).all() for values in columns.values())
    assert ((columns["p_lo"] > 0) & (columns["p_lo"] <= columns["p_hi"]) & (columns["p_hi"] <= 1)).all()
    assert ((columns["p_mean"] > 0) & (columns["p_mean"] <= 1) & (columns["p_sd"] > 0)).all()
    is_data_rich = columns["n_mutations"] > 2000
    observed_rates = columns["n_mutations"][is_data_rich] / columns["n_sites"][is_data_rich]
    assert columns["p_mean"][is_data_rich] == pytest.approx(observed_rates, rel=0.1)
    if options.joint:
        assert (model.get_rates().sum(axis=2) <= 1 + 1e-6).all()
    else:
        assert compute_converged_fraction(model) >= 0.99


def test_unconverged_fit_is_retried_with_more_draws(caplog):
    with caplog.at_level(logging.INFO):
        model = fit_model(simulate_counts(3)[0], FitOptions(draws=100), MUTATION_TYPES[:1])
    assert "retrying with twice as many" in caplog.text
    assert compute_converged_fraction(model) >= 0.99


def test_narrower_spike_or_slab_shrinks_the_shifts(counts_path):
    def measure_shifts(*options):
        table = run_fit(counts_path, "shrunk.parquet", "--prior", "baymer", *options)
        return {
            "median_sd": np.median(table["phi_sd"].to_numpy()),
            "max": abs(table["phi_mean"].to_numpy()).max(),
        }

    defaults = measure_shifts()
    assert measure_shifts("--spike-sd", 0.005)["median_sd"] < 0.7 * defaults["median_sd"]
    assert measure_shifts("--slab-sd", 0.05)["max"] < 0.9 * defaults["max"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--types", "C>C"], "not one of"),
        (["--spike-sd", 1], "--spike-sd < --slab-sd .* found 1.0 and"),
        (["--slab-sd", "nan"], "--spike-sd < --slab-sd .* and nan"),
    ],
)
def test_invalid_option_is_reported(counts_path, options, message):
    with pytest.raises(InputError, match=message):
        run_fit(counts_path, "unwritten.parquet", *options)


def test_mutation_types_are_parsed_in_any_case_strand_and_separator():
    assert list(map(str, parse_mutation_types(" g>a; A > G,c>t,"))) == ["A>G", "C>T"]


def test_table_without_sites_is_rejected(tmp_path):
    counts_path = tmp_path / "empty.tsv"
    write_counts(CountTable.zeros(3), counts_path)
    process = run_command("smalti-rates", "fit", counts_path, "--out", tmp_path / "model.parquet", status=1)
    assert process.stderr == f"error: {counts_path}: has no sites\n"


@given(st.integers(1, 150))
def test_cholesky_solution_and_inverse_match_numpy(size):
    factor = np.random.default_rng(size).standard_normal((size, size))
    matrix = factor @ factor.T + np.eye(size)
    triangle = np.triu(matrix)
    solution = solve_by_cholesky(triangle, factor[0])
    np.testing.assert_allclose(solution, np.linalg.solve(matrix, factor[0]), rtol=0, atol=1e-11)
    invert_from_cholesky(triangle)
    np.testing.assert_allclose(triangle, np.triu(np.linalg.inv(matrix)), rtol=0, atol=1e-12)


def test_estimated_inverse_diagonal_is_accurate_for_weak_correlations():
    design = np.random.default_rng(0).standard_normal((300, 30))
    matrix = design.T @ design
    expected = np.linalg.inv(matrix).diagonal()
    assert np.median(expected * matrix.diagonal()) > 1.08
    solve_by_cholesky(matrix, np.ones(30))
    np.testing.assert_allclose(estimate_inverse_diagonal(matrix), expected, rtol=0.03)


def test_indefinite_matrix_is_rejected():
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        solve_by_cholesky(np.array([[1.0, 2.0], [2.0, 1.0]]), np.ones(2))


@pytest.mark.parametrize("size", [1, 4, 256])
def test_hadamard_transform_matches_the_matrix_product(size):
    values = np.random.default_rng(0).standard_normal((2, 3, size))
    np.testing.assert_allclose(apply_hadamard_transform(values), values @ hadamard(size), atol=1e-12)


def build_recurring_effect(k):
    """Return log rates by node, in which a T added last doubles the rate if the base added first is A."""
    nodes = np.arange(count_nodes(k))
    return np.log(2) * ((nodes % 4 == 3) & (nodes >> 2 * (k - 2) == 0))


def test_centres_capture_a_recurring_effect_and_ignore_an_isolated_shift():
    effect = build_recurring_effect(6)
    sites = np.full(1024, 1e5)
    true_rates = 1e-3 * np.exp(effect)
    true_rates[1000] *= 20
    mutations = np.random.default_rng(0).poisson(sites * true_rates).astype(float)
    centres, variances = predict_recurring_shifts(sites, mutations)
    expected = effect - np.log(np.exp(effect).reshape(-1, 4).mean(axis=1)).repeat(4)
    assert abs(centres - expected).max() < 0.06
    assert 0.3 < np.sqrt(np.mean((centres - expected) ** 2 / variances)) < 1.5


@pytest.mark.parametrize("mean_site_count", [100, 100_000])
def test_approximate_iterations_barely_change_the_centres(monkeypatch, mean_site_count):
    rng = np.random.default_rng(0)
    sites = rng.poisson(mean_site_count * rng.gamma(1, size=count_nodes(7))).astype(float)
    mutations = rng.poisson(sites * 1e-2 * np.exp(build_recurring_effect(7))).astype(float)
    expected_centres, expected_variances = predict_recurring_shifts(sites, mutations)
    monkeypatch.setattr(centres_module, "_MIN_APPROXIMATED_LEVEL", 7)
    centres, variances = predict_recurring_shifts(sites, mutations)
    expected_sds = np.sqrt(expected_variances + SPIKE_SD**2)
    assert 0 < np.quantile(abs(centres - expected_centres) / expected_sds, 0.99) < 0.03
    np.testing.assert_allclose(np.sqrt(variances + SPIKE_SD**2), expected_sds, rtol=0.01)


def test_large_shift_moves_the_centres_of_its_siblings_only():
    mutations = np.full(256, 10_000.0)
    mutations[0] *= 5
    centres, _ = compute_shared_centres(np.full(256, 1e7), mutations, np.square([SPIKE_SD, SLAB_SD]), 8)
    assert centres[:8] == pytest.approx([0, *[-np.log(2)] * 3, 0, 0, 0, 0], abs=0.03)


def test_shared_prior_predicts_a_recurring_effect_better_than_baymer_prior():
    rng = np.random.default_rng(0)
    true_rates = np.tile(1e-3 * np.exp(build_recurring_effect(5)), (6, 1))
    training_counts = draw_counts(np.full((2, 256), 20_000), true_rates, rng)
    test_counts = draw_counts(np.full((2, 256), 10**6), true_rates, rng)
    optimum, _ = compute_log_likelihood(test_counts.mutations / test_counts.sites[:, :, None], test_counts)
    deficits = {
        prior: optimum
        - compute_log_likelihood(fit_model(training_counts, FitOptions(prior)).get_rates(), test_counts)[0]
        for prior in ("shared", "baymer")
    }
    assert deficits["shared"] < 0.7 * deficits["baymer"]


def test_sparse_mutations_do_not_inflate_the_deep_levels():
    counts = draw_counts(np.full((2, 1024), 10_000), np.full((6, 1024), 5e-6), np.random.default_rng(0))
    expected_counts = fit_model(counts).get_rates().sum(axis=2) * counts.sites
    assert expected_counts.sum() == pytest.approx(counts.mutations.sum(), rel=0.08)


def test_default_prior_intervals_have_nominal_coverage():
    counts, leaf_rates = simulate_counts(6, sites=100_000)
    model = fit_model(counts, FitOptions(more_intervals=(90, 99)))
    true_rates = pool_rates(counts.sites, leaf_rates, 6)
    for suffix, nominal_coverage in (("_90", 0.9), ("", 0.95), ("_99", 0.99)):
        is_covered = (model.get_column(f"p_lo{suffix}", 6) <= true_rates) & (
            true_rates <= model.get_column(f"p_hi{suffix}", 6)
        )
        assert is_covered.mean() == pytest.approx(nominal_coverage, abs=0.02)
