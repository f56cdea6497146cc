"""The commands `compare`, `specific`, `graft`, `evaluate` and `simulate`."""

import csv
import io
import itertools

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from scipy import stats

from smalti.core.errors import InputError
from smalti.rates.analysis.calibration import draw_counts
from smalti.rates.analysis.compare import compare_models
from smalti.rates.analysis.evaluate import compute_log_likelihood, estimate_ml_rates
from smalti.rates.analysis.overlap import compute_overlap
from smalti.rates.contexts import MUTATION_TYPES, get_level_slice
from smalti.rates.counts import CountTable, write_counts
from smalti.rates.inference.fit import FitOptions, fit_model
from smalti.rates.model import read_model, write_model
from tests.rates.support import draw_leaf_rates, find_edge, run_rates

SITES = np.full((2, 64), 2_000_000)
TRUE_RATES = draw_leaf_rates(4, 0.2, np.random.default_rng(0))
C_TO_T_INDEX = 5
TCC_LEAVES = slice(28, 32)

NORMAL_PARAMETERS = st.tuples(st.floats(-2, 2), st.floats(0.05, 1))


def simulate_cohort(seed, scale=1.0, tcc_shift=0.0) -> CountTable:
    rates = scale * TRUE_RATES
    rates[C_TO_T_INDEX, TCC_LEAVES] *= np.exp(tcc_shift)
    return draw_counts(SITES, rates, np.random.default_rng(seed))


@pytest.fixture(scope="module")
def model_paths(tmp_path_factory):
    """Fit three cohorts, of which only `eur` has an elevated TCC>T rate."""
    directory = tmp_path_factory.mktemp("models")
    cohorts = {
        "eur": simulate_cohort(1, tcc_shift=0.5),
        "afr": simulate_cohort(2, 3),
        "eas": simulate_cohort(3),
    }
    paths = {name: directory / f"{name}.model.parquet" for name in cohorts}
    for name, counts in cohorts.items():
        write_model(fit_model(counts), paths[name])
    return paths


def run_and_parse_stdout(capsys, *arguments):
    run_rates(*arguments)
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out), delimiter="\t"))


@settings(phases=[Phase.explicit, Phase.generate])
@given(st.lists(st.tuples(st.floats(0, 1), NORMAL_PARAMETERS, NORMAL_PARAMETERS), min_size=2, max_size=2))
@example([(0.6, (0, 0.05), (0, 0.49)), (0.6, (0, 0.49), (0, 0.49))])
def test_overlap_matches_numerical_integration(posteriors):
    mixtures = np.array([[(1 - pip, *spike), (pip, *slab)] for pip, spike, slab in posteriors], np.float32)
    grid = np.linspace(-8, 8, 8000)
    densities = [
        sum(weight * stats.norm.pdf(grid, mean, sd) for weight, mean, sd in mixture) for mixture in mixtures
    ]
    expected = np.minimum(*densities).sum() / np.maximum(*densities).sum()
    assert compute_overlap(mixtures[:1], mixtures[1:])[0] == pytest.approx(expected, abs=0.001, rel=0.02)


def test_compare_ranks_a_spiked_shift_first_despite_different_totals(model_paths, tmp_path):
    run_rates("compare", model_paths["eur"], model_paths["afr"], "--out", tmp_path / "comparison.parquet")
    table = pq.read_table(tmp_path / "comparison.parquet")
    first_row = table.to_pylist()[0]
    assert (
        " ".join(table.column_names[:8]) == "level context ref alt log_ratio p_overlap phi_overlap different"
    )
    assert (first_row["context"], first_row["alt"], first_row["different"]) == ("TCC", "T", True)
    assert first_row["log_ratio"] == pytest.approx(0.5, abs=0.04)
    assert all(row["level"] < 4 for row in table.filter(table["different"]).to_pylist())


@pytest.mark.parametrize("scale", [30, 4, 1, 0.03, 1e-3, 1e-4])
def test_cohorts_of_any_size_with_equal_relative_rates_do_not_differ(scale):
    table = compare_models(fit_model(simulate_cohort(5, 30)), fit_model(simulate_cohort(6, scale)))
    assert table["different"].to_numpy().sum() <= 1


def test_shift_is_detected_between_a_small_and_a_large_cohort():
    small_model = fit_model(simulate_cohort(6, 0.01, tcc_shift=1.5))
    large_model = fit_model(simulate_cohort(5, 30))
    assert find_edge(compare_models(small_model, large_model), "TCC", "T")["different"]


def test_specific_reports_only_the_cohort_that_differs_from_all_others(model_paths, tmp_path):
    comparison_paths = []
    for name_a, name_b in itertools.combinations(("afr", "eur", "eas"), 2):
        comparison_paths.append(tmp_path / f"{name_a}_{name_b}.parquet")
        run_rates("compare", model_paths[name_a], model_paths[name_b], "--out", comparison_paths[-1])
    run_rates("specific", *comparison_paths, "--out", tmp_path / "specific.parquet")
    table = pq.read_table(tmp_path / "specific.parquet")
    assert set(table["cohort"].to_pylist()) == {"eur"}
    assert find_edge(table, "TCC", "T")["log_ratio"] == pytest.approx(0.5, abs=0.05)


def test_comparison_is_restricted_to_shared_edges():
    counts = simulate_cohort(1)
    shallow_model = fit_model(simulate_cohort(2).aggregate_to_level(2), types=MUTATION_TYPES[:5])
    assert len(compare_models(fit_model(counts, types=MUTATION_TYPES[4:]), shallow_model)) == 5
    with pytest.raises(InputError, match="no mutation type in common"):
        compare_models(
            fit_model(counts, types=MUTATION_TYPES[:1]), fit_model(counts, types=MUTATION_TYPES[1:2])
        )


def test_graft_combines_shallow_rates_with_deep_shifts(model_paths, tmp_path):
    input_paths = (model_paths["eur"], model_paths["afr"])
    output_path = tmp_path / "graft.model.parquet"
    run_rates("graft", *input_paths, "--out", output_path)
    shallow, deep, grafted = (read_model(path).to_table() for path in (*input_paths, output_path))
    shallow_row_count = len(MUTATION_TYPES) * get_level_slice(3).stop
    assert grafted.slice(0, shallow_row_count) == shallow.slice(0, shallow_row_count)
    leaf = find_edge(grafted, "TCCG", "T")
    deep_ratio = find_edge(deep, "TCCG", "T")["p_mean"] / find_edge(deep, "TCC", "T")["p_mean"]
    assert leaf["p_mean"] == pytest.approx(find_edge(shallow, "TCC", "T")["p_mean"] * deep_ratio, rel=1e-5)
    assert leaf["phi_mean"] == find_edge(deep, "TCCG", "T")["phi_mean"]
    assert leaf["p_lo"] < leaf["p_mean"] < leaf["p_hi"]
    with pytest.raises(InputError, match="--level"):
        run_rates("graft", *input_paths, "--level", 4, "--out", output_path)


def test_log_likelihood_is_multinomial():
    test_counts = simulate_cohort(4).aggregate_to_level(2)
    rates = estimate_ml_rates(simulate_cohort(5), 2)
    expected = 0.0
    for ref, node in np.ndindex(2, 4):
        outcome_counts = test_counts.mutations[ref, node].copy()
        outcome_counts[ref] = test_counts.sites[ref, node] - outcome_counts.sum()
        probabilities = rates[ref, node].copy()
        probabilities[ref] = 1 - probabilities.sum()
        expected += outcome_counts @ np.log(probabilities)
    assert compute_log_likelihood(rates, test_counts)[0] == pytest.approx(expected, rel=1e-12)


def test_held_out_likelihood_is_reported_by_model_and_level_after_rescaling(model_paths, tmp_path, capsys):
    write_counts(simulate_cohort(4, 0.5), tmp_path / "test.tsv")
    command = (
        "evaluate",
        "likelihood",
        model_paths["afr"],
        model_paths["eur"],
        "--test",
        tmp_path / "test.tsv",
    )
    rows = {(row["model"], row["level"]): row for row in run_and_parse_stdout(capsys, *command)}
    gains = {key: float(row["gain"]) for key, row in rows.items()}
    assert float(rows["afr", "3"]["ml_gain"]) == 0
    assert float(rows["afr", "4"]["scale"]) == pytest.approx(0.5 / 3, rel=0.01)
    assert gains["afr", "1"] < gains["afr", "2"] < gains["afr", "3"] < gains["eur", "4"] < gains["afr", "4"]
    unscaled_row = run_and_parse_stdout(capsys, *command, "--no-rescale")[3]
    assert float(unscaled_row["log_likelihood"]) < float(rows["afr", "4"]["log_likelihood"]) - 10_000


def test_agreement_reports_spearman_rho_and_perpendicular_error(model_paths, capsys):
    paths = (model_paths["eur"], model_paths["eas"])
    row = run_and_parse_stdout(capsys, "evaluate", "agreement", *paths, "--no-rescale")[-1]
    log_rates_a, log_rates_b = (np.log10(read_model(path).get_column("p_mean", 4).ravel()) for path in paths)
    assert float(row["spearman"]) == pytest.approx(
        stats.spearmanr(log_rates_a, log_rates_b).statistic, rel=1e-3
    )
    assert float(row["rmspe"]) == pytest.approx(
        np.sqrt(np.mean((log_rates_a - log_rates_b) ** 2 / 2)), rel=1e-3
    )


def test_inclusion_counts_edges_with_and_without_the_sparsity_filter(tmp_path, capsys):
    sites = np.full((2, 16), 10**6)
    sites[1, 5] = 49_999
    rates = np.full((6, 16), 0.01)
    rates[C_TO_T_INDEX, [5, 9]] = 0.02
    model = fit_model(draw_counts(sites, rates, np.random.default_rng(0)), FitOptions("baymer"))
    write_model(model, tmp_path / "model.parquet")
    row = run_and_parse_stdout(capsys, "evaluate", "inclusion", tmp_path / "model.parquet")[-2]
    included_count = int((model.get_column("pip", 3)[C_TO_T_INDEX] > 0.95).sum())
    assert included_count >= 2
    assert list(row.values()) == list(map(str, (3, "C>T", 16, included_count, 15, included_count - 1)))


@pytest.mark.parametrize("truth", ["model", "prior"])
def test_simulated_coverage_is_near_nominal(model_paths, capsys, truth):
    command = ("simulate", "coverage", model_paths["eas"], "--truth", truth, "--replicates", 4)
    rows = run_and_parse_stdout(capsys, *command)
    assert [row["level"] for row in rows] == ["1", "2", "3", "4", "all"]
    coverages = [float(rows[-1][f"within_{percent}"]) for percent in (90, 95, 99)]
    assert coverages == pytest.approx([90, 95, 99], abs=3)
    assert run_and_parse_stdout(capsys, *command, "--threads", 2) == rows


def test_simulated_power_increases_with_effect_size(model_paths, capsys):
    options = ("--effects", "0.01,1", "--contexts", 2, "--replicates", 2, "--k", 3)
    rows = run_and_parse_stdout(capsys, "simulate", "power", model_paths["eas"], *options)
    assert {(row["effect"], row["power"]) for row in rows} == {("0.01", "0"), ("1", "1")}
