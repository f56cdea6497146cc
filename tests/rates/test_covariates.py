"""Covariates, from counting to prediction, on a simulated genome with known effects."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pysam
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smalti.core.errors import InputError
from smalti.genome.bases import C, G, N, T
from smalti.genome.reference import Reference
from smalti.rates.contexts import MUTATION_TYPES, get_level_starts, locate_mutations
from smalti.rates.counts import read_counts
from smalti.rates.covariates.bins import COVARIATE_FLANK, CPG_DENSITY, GC_CONTENT, compute_sequence_bins
from smalti.rates.covariates.classes import CPG_CYTOSINE, CPG_TRANSITION, convert_to_slots
from smalti.rates.covariates.effects import get_term_starts
from smalti.rates.covariates.strata import StratumCounts
from smalti.rates.covariates.tracks import define_covariates, open_tracks
from smalti.rates.inference.covariates import fit_effects
from smalti.rates.inference.shrinkage import PriorComponent, fit_with_shrinkage
from smalti.rates.model import read_model
from smalti.rates.prediction import RatePredictor
from tests.rates import covariate_simulation as simulation
from tests.rates.support import run_rates, write_bed

LENGTH = 420_000


def simulate_cohort(directory, base_rate, with_track):
    rng = np.random.default_rng(1)
    sequence = simulation.draw_island_sequence(LENGTH, rng)
    true_rates = simulation.compute_true_rates(sequence, base_rate, with_track)
    cohort = SimpleNamespace(
        sequence=sequence,
        true_rates=true_rates,
        fasta=simulation.write_fasta(directory / "ref.fa", {"chr1": sequence}),
        vcf=simulation.write_mutations(directory / "cohort.vcf", "chr1", sequence, true_rates, rng),
        track_options=[f"timing={simulation.write_track(directory / 'timing.bg', '1', LENGTH)}"] * with_track,
        counts=directory / "counts.parquet",
        model=directory / "model.parquet",
    )
    cohort.reference = Reference(cohort.fasta)
    cohort.count_arguments = ["count", "--fasta", cohort.fasta, "--vcf", cohort.vcf]
    cohort.count_arguments += [f"--covariate={option}" for option in cohort.track_options]
    run_rates(*cohort.count_arguments, "--k", 3, "--out", cohort.counts)
    run_rates("fit", cohort.counts, "--out", cohort.model)
    cohort.predictor = RatePredictor(
        read_model(cohort.model), open_tracks(cohort.track_options, cohort.reference)
    )
    cohort.sites = cohort.predictor.encode_range(cohort.reference, "chr1", 0, LENGTH)
    return cohort


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return simulate_cohort(tmp_path_factory.mktemp("covariates"), base_rate=0.01, with_track=True)


def assert_same_arrays(actual, expected):
    for name, values in expected.to_arrays().items():
        np.testing.assert_array_equal(actual.to_arrays()[name], values, err_msg=name)


def compute_cpg_ratios(cohort):
    """Return predicted over true CpG transitions, well inside the islands and well outside."""
    rates = cohort.predictor.predict_rates(cohort.sites)
    phases = np.arange(LENGTH)[:, None] % simulation.ISLAND_PERIOD
    is_transition = simulation.find_cpg_transitions(cohort.sequence)
    masks = [is_transition & (phases > start) & (phases < end) for start, end in [(250, 1750), (2250, 9750)]]
    return [rates[mask].sum() / cohort.true_rates[mask].sum() for mask in masks]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), unknown_fraction=st.sampled_from([0, 0.001, 0.5, 1]))
def test_sequence_bins_match_a_plain_computation(seed, unknown_fraction):
    rng = np.random.default_rng(seed)
    sequence = rng.choice(4, 600, p=rng.dirichlet([3] * 4)).astype(np.uint8)
    sequence[rng.random(600) < unknown_fraction] = N
    windows = np.lib.stride_tricks.sliding_window_view(sequence, 2 * COVARIATE_FLANK + 1)
    known_counts = (windows != N).sum(axis=1)
    cpg_counts = ((windows[:, :-1] == C) & (windows[:, 1:] == G)).sum(axis=1)
    gc_counts = np.isin(windows, (C, G)).sum(axis=1)
    expected = [
        CPG_DENSITY.assign_bins(cpg_counts * 500 // np.maximum(known_counts - 1, 1) / 500),
        GC_CONTENT.assign_bins(gc_counts * 501 // np.maximum(known_counts, 1) / 501),
    ]
    np.testing.assert_array_equal(compute_sequence_bins(sequence), expected)


@pytest.mark.parametrize("k", [1, 2, 7, 8])
def test_strata_hold_the_sites_and_mutations_of_the_contexts(cohort, tmp_path, k):
    run_rates(*cohort.count_arguments, "--k", k, "--parity", "odd", "--out", tmp_path / "counts.parquet")
    counts = read_counts(tmp_path / "counts.parquet")
    strata = counts.strata
    level_counts = counts.aggregate_to_level(strata.level)
    np.testing.assert_array_equal(strata.context_sites.sum(axis=0), level_counts.sites)
    np.testing.assert_array_equal(
        strata.sites.sum(axis=(0, 3)).ravel(), strata.context_sites.sum(axis=(1, 2))
    )
    slot_totals = convert_to_slots(counts.mutations).sum(axis=(0, 1))
    np.testing.assert_array_equal(strata.mutations.sum(axis=(0, 1, 2, 3)), slot_totals)
    assert strata.sites[CPG_CYTOSINE].any() == (k > 1)


def test_covariates_change_no_row_of_the_counts_or_of_the_baymer_model(cohort, tmp_path):
    plain_counts = tmp_path / "plain.parquet"
    run_rates(*cohort.count_arguments[:-1], "--k", 3, "--no-covariates", "--out", plain_counts)
    assert read_counts(plain_counts).strata is None
    assert pq.read_table(plain_counts).equals(pq.read_table(cohort.counts))
    for options in (["--prior", "baymer"], ["--no-covariates"]):
        run_rates("fit", plain_counts, *options, "--out", tmp_path / "expected.parquet")
        run_rates("fit", cohort.counts, *options, "--out", tmp_path / "actual.parquet")
        assert pq.read_table(tmp_path / "actual.parquet").equals(pq.read_table(tmp_path / "expected.parquet"))
        assert read_model(tmp_path / "actual.parquet").effects is None


def test_shards_give_the_strata_and_the_effects_of_one_run(cohort, tmp_path):
    for shard in (1, 2, 3):
        run_rates(
            *cohort.count_arguments,
            "--k",
            3,
            "--shard",
            f"{shard}/3",
            "--threads",
            2,
            "--out",
            tmp_path / f"c{shard}",
        )
    run_rates("gather", *tmp_path.glob("c?"), "--out", tmp_path / "counts.parquet")
    assert_same_arrays(read_counts(tmp_path / "counts.parquet").strata, read_counts(cohort.counts).strata)
    for index, types in enumerate(["C>T,A>C", "A>G", "A>T,C>A,C>G"]):
        run_rates("fit", tmp_path / "counts.parquet", "--types", types, "--out", tmp_path / f"m{index}")
    run_rates("gather", *tmp_path.glob("m?"), "--out", tmp_path / "model.parquet")
    assert pq.read_table(tmp_path / "model.parquet").equals(pq.read_table(cohort.model))
    assert_same_arrays(read_model(tmp_path / "model.parquet").effects, read_model(cohort.model).effects)


def test_fit_recovers_the_island_and_track_effects(cohort):
    assert compute_cpg_ratios(cohort) == pytest.approx([1, 1], abs=0.15)
    effects = cohort.predictor.model.effects
    track_start = get_term_starts(effects.covariates)[-2]
    track_effects = np.exp(effects.means[:CPG_TRANSITION, track_start : track_start + 3])
    expected_effects = simulation.TRACK_EFFECTS / simulation.TRACK_EFFECTS.mean()
    np.testing.assert_allclose(track_effects, np.tile(expected_effects, (CPG_TRANSITION, 1)), rtol=0.12)
    (row,) = [
        row
        for row in effects.to_table().to_pylist()
        if (row["covariate"], row["bin_start"], row["mutation"]) == ("timing", 2, "A>G")
    ]
    assert (
        row["effect_lo"] < row["effect"] == pytest.approx(track_effects[1, 2])
        and row["effect"] < row["effect_hi"]
    )


def test_saturated_cpgs_keep_their_island_effect(tmp_path):
    saturated_cohort = simulate_cohort(tmp_path, base_rate=0.1, with_track=False)
    assert compute_cpg_ratios(saturated_cohort) == pytest.approx([1, 1], abs=0.05)


def test_effects_shrink_to_nothing_with_few_mutations(cohort, tmp_path):
    run_rates(*cohort.count_arguments, "--k", 3, "--downsample", 12, "--out", tmp_path / "few.parquet")
    counts = read_counts(tmp_path / "few.parquet")
    assert counts.strata.mutations.sum() == 12
    effects = fit_effects([counts])
    site_weights = effects.sites.repeat(3, axis=0)
    assert np.average(np.abs(effects.means), weights=site_weights) < 0.05
    empty_counts = replace(
        counts,
        mutations=0 * counts.mutations,
        strata=replace(counts.strata, mutations=0 * counts.strata.mutations),
    )
    assert not fit_effects([empty_counts]).means.any()


def test_site_rates_average_to_the_context_rates(cohort):
    model = cohort.predictor.model
    expected_total = (model.get_rates().sum(axis=2) * model.get_leaf_sites()).sum()
    assert cohort.predictor.predict_rates(cohort.sites).sum() == pytest.approx(expected_total, rel=2e-3)


def test_prediction_matches_a_plain_computation_on_both_strands_and_near_an_n(cohort):
    model = cohort.predictor.model
    predictor = RatePredictor(model)
    sequence = cohort.sequence[1200:3000].copy()
    sequence[[600, 603]] = N
    sites = predictor.encode_sequence(sequence)
    rates = predictor.predict_rates(sites)
    reversed_sequence = np.where(sequence == N, N, 3 - sequence).astype(np.uint8)[::-1].copy()
    np.testing.assert_array_equal(
        rates, predictor.predict_rates(predictor.encode_sequence(reversed_sequence))[::-1, ::-1]
    )

    indexes, alts = np.nonzero(rates)
    assert len(indexes) == 3 * (len(rates) - 2)
    positions = indexes + predictor.flank
    refs, folded_alts, levels, nodes = locate_mutations(
        sequence, positions, sequence[positions], alts, model.k
    )
    types = np.array([MUTATION_TYPES.index(pair) for pair in zip(refs, folded_alts, strict=True)])
    edges = get_level_starts(model.k)[levels] + nodes
    classes = types + 3 * ((refs == C) & (levels > 1) & (nodes >> 2 * np.maximum(levels - 2, 0) == G))
    terms = compute_sequence_bins(sequence)[:, indexes] + np.array([[0], [CPG_DENSITY.bin_count]])
    means = model.columns["p_mean"][types, edges]
    log_ratios = model.effects.offsets[types, edges] + model.effects.means[classes, terms].sum(axis=0)
    odds = means / (1 - means) * np.exp(log_ratios)
    np.testing.assert_allclose(rates[indexes, alts], odds / (1 + odds), rtol=1e-5)
    estimates, lower_bounds, upper_bounds = predictor.predict_intervals(
        sites.take(indexes), alts.astype(np.uint8)
    )
    np.testing.assert_allclose(estimates, rates[indexes, alts], rtol=1e-5)
    assert ((lower_bounds < estimates) & (estimates < upper_bounds)).all()
    np.testing.assert_array_equal(predictor.get_context_lengths(sites)[indexes], levels)


def test_scattered_positions_and_partial_sums_agree_with_a_range(cohort):
    predictor = cohort.predictor
    positions = np.random.default_rng(0).integers(0, LENGTH, 300)
    sites = predictor.encode_positions(cohort.reference, "chr1", positions)
    np.testing.assert_array_equal(
        predictor.predict_rates(sites), predictor.predict_rates(cohort.sites)[positions]
    )
    total = predictor.sum_rates(sites)
    summed_parts = predictor.sum_rates(sites.take(slice(100))) + predictor.sum_rates(
        sites.take(slice(100, None))
    )
    assert summed_parts.mean == pytest.approx(total.mean) == predictor.predict_rates(sites).sum()
    assert predictor.compute_variance(summed_parts) == pytest.approx(predictor.compute_variance(total))


def test_variance_of_one_rate_agrees_with_its_interval(cohort):
    is_transition = simulation.find_cpg_transitions(cohort.sequence)
    site = cohort.sites.take(np.flatnonzero(is_transition[:, T])[40:41])
    total = cohort.predictor.sum_rates(site, np.arange(4)[None] == T)
    _, lower_bound, upper_bound = cohort.predictor.predict_intervals(site, np.array([T], np.uint8))[:, 0]
    assert cohort.predictor.compute_variance(total) ** 0.5 == pytest.approx(
        (upper_bound - lower_bound) / 3.92, rel=0.1
    )


def test_annotate_applies_the_covariates(cohort, tmp_path):
    options = [cohort.model, "--fasta", cohort.fasta, "--covariate", *cohort.track_options]
    rates = cohort.predictor.predict_rates(cohort.sites)
    run_rates(
        "annotate",
        *options,
        "--regions",
        write_bed(tmp_path / "a.bed", [("chr1", 10_300, 11_700)]),
        "--out",
        tmp_path / "a",
    )
    assert pq.read_table(tmp_path / "a")["expected"].to_pylist() == pytest.approx(
        [rates[10_300:11_700].sum()]
    )
    run_rates("annotate", *options, "--vcf", cohort.vcf, "--out", tmp_path / "a.vcf")
    records = list(pysam.VariantFile(tmp_path / "a.vcf"))[::50]
    expected = [rates[record.start, "ACGT".index(record.alts[0])] for record in records]
    assert [record.info["MR"][0] for record in records] == pytest.approx(expected, rel=1e-3)


def test_calibration_gives_the_mean_or_the_de_novo_count(cohort, tmp_path):
    def sum_calibrated_rates(*options):
        run_rates("calibrate", cohort.model, *options, "--out", tmp_path / "calibrated.parquet")
        tracks = open_tracks(cohort.track_options, cohort.reference)
        predictor = RatePredictor(read_model(tmp_path / "calibrated.parquet"), tracks, per_generation=True)
        total = predictor.sum_rates(cohort.sites)
        return total.mean, predictor.compute_variance(total) ** 0.5

    assert sum_calibrated_rates("--mean", 1.2e-8)[0] / LENGTH == pytest.approx(1.2e-8, rel=0.02)
    lines = cohort.vcf.read_text().splitlines(keepends=True)
    (tmp_path / "de_novo.vcf").write_text("".join(lines[:2] + 2 * lines[10:-10:400]))
    mutation_count = 2 * len(lines[10:-10:400])
    mean, sd = sum_calibrated_rates(
        "--vcf",
        tmp_path / "de_novo.vcf",
        "--trios",
        500,
        "--fasta",
        cohort.fasta,
        "--covariate",
        *cohort.track_options,
    )
    assert 2 * 500 * mean == pytest.approx(mutation_count, rel=1e-3)
    assert sd / mean == pytest.approx(mutation_count**-0.5, rel=0.05)
    with pytest.raises(InputError, match="calibrate"):
        RatePredictor(cohort.predictor.model, per_generation=True)


def test_tied_values_waste_no_bins_and_a_bed_is_an_indicator(cohort, tmp_path):
    values = [0] * 900 + list(range(1, 101))
    bedgraph = write_bed(
        tmp_path / "a.bg", [("chr1", index, index + 1, value) for index, value in enumerate(values)]
    )
    bed = write_bed(tmp_path / "b.bed", [("chr1", 5, 50, "peak"), ("chr1", 20, 70, "peak")])
    covariates = define_covariates(
        open_tracks([f"b={bed}", f"a={bedgraph}"], cohort.reference), cohort.reference
    )
    assert [covariate.name for covariate in covariates[2:]] == ["a", "b"]
    assert np.bincount(covariates[2].assign_bins(np.array(values))).tolist() == pytest.approx(
        [900] + [100 / 7] * 7, abs=1
    )
    assert covariates[3].boundaries == (1,)


@pytest.mark.parametrize(
    ("name", "fields", "is_indicator"),
    [
        ("a.bed", (7, 3, 12), True),
        ("a.bed", (7, 3, 7), False),
        ("a.bed", (7, 3, 0.5), False),
        ("a.bg", (7, 3, 12), False),
    ],
)
def test_only_distinct_integers_in_a_bed_are_names(cohort, tmp_path, name, fields, is_indicator):
    rows = [("chr1", 100 * index, 100 * index + 50, field) for index, field in enumerate(fields)]
    track = open_tracks([f"a={write_bed(tmp_path / name, rows)}"], cohort.reference)["a"]
    assert track.is_indicator == is_indicator
    assert track.fetch_intervals("chr1", 0, 300).values.tolist() == (
        [1] * 3 if is_indicator else list(fields)
    )


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["timing.bg"], "expected NAME=TRACK"),
        (["a=x", "a=y"], "a is duplicated"),
        (["gc_content=x"], "computed from the FASTA"),
        (["a=absent.bg"], "no such file"),
        ([f"t{index}=x" for index in range(9)], "at most 8"),
    ],
)
def test_invalid_covariate_is_refused(cohort, assignments, message):
    with pytest.raises(InputError, match=message):
        open_tracks(assignments, cohort.reference)


def test_track_that_the_model_lacks_is_refused(cohort):
    tracks = open_tracks([cohort.track_options[0].replace("timing=", "other=")], cohort.reference)
    with pytest.raises(InputError, match="no covariate other; its tracks are: timing"):
        RatePredictor(cohort.predictor.model, tracks)


def test_strata_with_different_bins_cannot_be_added():
    strata = StratumCounts.zeros((CPG_DENSITY, GC_CONTENT), 3)
    shifted_bins = GC_CONTENT._replace(boundaries=(0.25, *GC_CONTENT.boundaries[1:]))
    with pytest.raises(ValueError, match="expected the covariates"):
        strata + StratumCounts.zeros((CPG_DENSITY, shifted_bins), 3)


def test_unconverged_regression_is_reported(caplog):
    def compute_derivatives(coefficients):
        return 1e3 * (1e3 - coefficients), np.full((1, 1), 1e3)

    fit_with_shrinkage(compute_derivatives, [PriorComponent(np.ones((1, 1)), 1.0)])
    assert "did not converge in 100 iterations" in caplog.text
