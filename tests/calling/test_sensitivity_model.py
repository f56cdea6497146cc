"""The sensitivity model against a caller whose behaviour is known, the depth track, and target selection."""

import numpy as np
import pytest
from scipy.stats import binom

from smalti.calling.sample.depth_track import (
    DepthTrack,
    compute_depth_track,
    merge_block_depths,
    split_into_blocks,
)
from smalti.calling.sample.sensitivity import (
    SPIKE_IN_RESULT_DTYPE,
    VAF_GRID,
    SensitivityModel,
    classify_depths,
    find_vaf_range,
)
from smalti.calling.targets import merge_records, select_targets
from smalti.genome.regions import build_interval_mask, clip_intervals, find_mask_intervals
from smalti.io.interval_files import IntervalRecord

FRAGMENTS_PER_READ = 0.8
BINOMIAL_SHAPE = 1e4


def passes_counts(alt_counts, depths, error_rate):
    return (binom.sf(alt_counts - 1, depths, error_rate) < 1e-9) & (binom.cdf(alt_counts, depths, 0.5) < 1e-6)


def draw_spike_ins(read_depth, error_rate, plateau, rng):
    spike_ins = np.zeros(920, SPIKE_IN_RESULT_DTYPE)
    spike_ins["vaf"] = np.resize([0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4], len(spike_ins))
    spike_ins["read_depth"] = read_depth * rng.uniform(0.8, 1.2, len(spike_ins))
    spike_ins["depth"] = FRAGMENTS_PER_READ * spike_ins["read_depth"]
    spike_ins["alt_count"] = rng.binomial(spike_ins["depth"], spike_ins["vaf"])
    spike_ins["error_rate"] = error_rate
    spike_ins["error_shape"] = BINOMIAL_SHAPE
    spike_ins["ploidy"] = 2
    spike_ins["is_pass"] = passes_counts(spike_ins["alt_count"], spike_ins["depth"], error_rate)
    spike_ins["is_pass"] &= rng.random(len(spike_ins)) < plateau
    return spike_ins


def fit_model(spike_ins):
    return SensitivityModel(spike_ins, spike_ins["is_pass"])


def compute_true_sensitivity(read_depth, vaf, error_rate, plateau):
    depth = round(FRAGMENTS_PER_READ * read_depth)
    alt_counts = np.arange(depth + 1)
    return plateau * binom.pmf(alt_counts, depth, vaf) @ passes_counts(alt_counts, depth, error_rate)


@pytest.mark.parametrize(("read_depth", "error_rate"), [(250, 3e-4), (800, 1e-4), (800, 1e-3), (5000, 3e-4)])
def test_variants_at_both_limits_are_found_at_the_claimed_rate(read_depth, error_rate):
    model = fit_model(draw_spike_ins(read_depth, error_rate, 0.99, np.random.default_rng(0)))
    for vaf in find_vaf_range(model.predict(classify_depths(np.array(read_depth)), 2), 0.95):
        assert 0.92 < compute_true_sensitivity(read_depth, vaf, error_rate, 0.99) < 0.99


def test_prediction_carries_over_to_a_depth_without_spike_ins():
    model = fit_model(draw_spike_ins(800, 3e-4, 0.99, np.random.default_rng(0)))
    expected = [compute_true_sensitivity(150, vaf, 3e-4, 0.99) for vaf in VAF_GRID]
    assert model.predict(classify_depths(np.array(150)), 2) == pytest.approx(expected, abs=0.15)
    assert model.predict(classify_depths(np.array(20)), 2).max() < 0.25
    assert model.predict(classify_depths(np.array(60)), 1)[-1] > 0.95


@pytest.mark.parametrize("cause", ["few fragments", "many errors"])
def test_a_few_hard_sites_count_at_every_vaf(cause):
    rng = np.random.default_rng(0)
    spike_ins = draw_spike_ins(300, 1e-4, 1, rng)
    is_hard = rng.random(len(spike_ins)) < 0.08
    if cause == "few fragments":
        spike_ins["depth"][is_hard] //= 8
    else:
        spike_ins["error_rate"][is_hard] = 0.04
    spike_ins["alt_count"] = rng.binomial(spike_ins["depth"], spike_ins["vaf"])
    spike_ins["is_pass"] = passes_counts(spike_ins["alt_count"], spike_ins["depth"], spike_ins["error_rate"])
    sensitivities = fit_model(spike_ins).predict(classify_depths(np.array(300)), 2)
    assert sensitivities[VAF_GRID == 0.07] == pytest.approx(1 - is_hard.mean(), abs=0.02)


def test_caller_that_loses_a_tenth_has_no_limit():
    model = fit_model(draw_spike_ins(800, 3e-4, 0.9, np.random.default_rng(0)))
    assert find_vaf_range(model.predict(classify_depths(np.array(800)), 2), 0.95) == (None, None)


@pytest.mark.parametrize("is_uniform_coverage", [False, True])
def test_depth_track_is_independent_of_batches_and_preserves_sums(is_uniform_coverage):
    rng = np.random.default_rng(0)
    depths = rng.integers(10, 500, 5001, np.int32)
    intervals = find_mask_intervals(np.repeat(rng.random(100) < 0.7, 50))
    blocks = split_into_blocks(intervals, is_uniform_coverage)
    tracks = [
        compute_depth_track(depths[start:], start, clip_intervals(intervals, start, end), is_uniform_coverage)
        for start, end in ((0, 1001), (1001, 3333), (3333, 5000))
    ]
    block_depths = merge_block_depths(tracks, intervals, is_uniform_coverage)
    assert block_depths.tolist() == [round(depths[start:end].mean()) for start, end in blocks]

    queries = np.array([[7, 900], [500, 501], [800, 4999]])
    parts, query_indexes = DepthTrack(blocks, block_depths).select(queries)
    is_covered = build_interval_mask(intervals, 0, 5000)
    assert np.bincount(query_indexes, parts.get_lengths(), 3).tolist() == [
        is_covered[start:end].sum() for start, end in queries
    ]


def test_targets_are_bed_names_or_else_overlapped_genes_or_else_intervals():
    genes = [("chr1", "A", np.array([[10, 20], [90, 95]])), ("chr1", "B", np.array([[50, 60]]))]
    unnamed_records = merge_records([IntervalRecord("chr1", 0, 15, "."), IntervalRecord("chr1", 5, 50, "")])
    named_records = merge_records([IntervalRecord("chr1", 0, 15, "X"), IntervalRecord("chr1", 5, 50, "X")])
    assert select_targets(named_records, genes) == [("chr1", 0, 50, "X")]
    assert select_targets(unnamed_records, genes) == [("chr1", 10, 20, "A"), ("chr1", 90, 95, "A")]
    assert select_targets(unnamed_records, []) == [("chr1", 0, 50, "chr1:1-50")]
    assert {record.name for record in select_targets([], genes)} == {"A", "B"}
