"""Evaluation metrics, and the choice of a network's decision threshold."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smalti.training.metrics import (
    Evaluation,
    Predictions,
    compute_metrics,
    format_ranking,
    write_evaluations,
)
from smalti.training.threshold import choose_miss_rate, choose_threshold, read_default_miss_rate
from tests.support import read_tsv
from tests.training.support import create_examples


def make_predictions(labels, scores, depths=50, vafs=0.1, variant_classes="SNV"):
    scores = np.array(scores, float)
    return Predictions(
        np.array(labels),
        scores,
        scores >= 0,
        *(np.resize(values, len(scores)) for values in (depths, vafs, variant_classes)),
    )


def simulate_validation_set(mosaic_count, artifact_count, **columns):
    """Return examples and their logits: N(6, 1) for mosaic variants, then N(0, 1) for artifacts."""
    generator = np.random.default_rng(0)
    logits = np.r_[generator.normal(6, 1, mosaic_count), generator.normal(0, 1, artifact_count)]
    return create_examples(["mosaic"] * mosaic_count + ["artifact"] * artifact_count, **columns), logits


@given(st.lists(st.tuples(st.booleans(), st.integers(-4, 4)), max_size=40))
def test_metrics_match_their_definitions(sites):
    labels, scores = map(np.array, zip(*sites, (True, 1), (False, -1), strict=True))
    is_passing = scores >= 0
    precision = labels[is_passing].mean()
    recall = is_passing[labels].mean()
    score_pairs = itertools.product(scores[labels], scores[~labels])
    expected = {
        "accuracy": np.mean(is_passing == labels),
        "f1": 2 / (1 / precision + 1 / recall),
        "mcc": np.corrcoef(is_passing, labels)[0, 1],
        "roc_auc": np.mean(
            [(positive > negative) + (positive == negative) / 2 for positive, negative in score_pairs]
        ),
        "average_precision": np.mean([labels[scores >= score].mean() for score in scores[labels]]),
    }
    metrics = compute_metrics(make_predictions(labels, scores))
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-5)


def test_tables_are_stratified_by_depth_vaf_and_type_with_undefined_metrics_empty(tmp_path):
    predictions = make_predictions(
        [True, True, False, True],
        [2, -np.inf, 1, 3],
        [29, 30, 59, np.nan],
        [0.05, 0.049, 0.02, 1],
        ["SNV", "SNV", "indel"],
    )
    write_evaluations([Evaluation("=model", "test", predictions)], tmp_path)

    rows = {row["group"]: row for row in read_tsv(tmp_path / "evaluation.tsv")}
    site_counts = {group: int(row["positives"]) + int(row["negatives"]) for group, row in rows.items()}
    assert site_counts == {
        "all": 4,
        "0-29": 1,
        "30-59": 2,
        "unknown": 1,
        "2-5%": 2,
        "5-10%": 1,
        "35-100%": 1,
        "SNV": 3,
        "indel": 1,
    }
    assert rows["0-29"]["roc_auc"] == ""
    assert rows["all"]["average_precision"] == "0.666667"
    assert rows["all"]["model"] == "'=model"
    curve = [(row["tpr"], row["fpr"]) for row in read_tsv(tmp_path / "curves.tsv") if row["by"] == "all"]
    assert curve == [("0.333333", "0"), ("0.666667", "0"), ("0.666667", "1"), ("1", "1")]


def test_best_model_is_listed_first():
    evaluations = [
        Evaluation(name, "all", make_predictions([True, False], scores))
        for name, scores in (("worse", [-1, 1]), ("better", [1, -1]))
    ]
    assert [line.split("\t")[0] for line in format_ranking(evaluations).splitlines()] == [
        "model",
        "better",
        "worse",
    ]


def test_threshold_meets_the_false_positive_rate_given_many_artifacts():
    threshold = choose_threshold(*simulate_validation_set(500, 20_000), false_pass_rate=0.01)
    assert threshold.log_odds == pytest.approx(2.326, abs=0.08)  # The 99th percentile of N(0, 1).
    assert not threshold.get_warnings(0.01)


def test_threshold_is_conservative_and_warns_given_few_artifacts():
    examples, logits = simulate_validation_set(1000, 20)
    threshold = choose_threshold(examples, logits, miss_rate=0.2)
    assert threshold.log_odds > logits[1000:].max()
    assert threshold.sensitivity == pytest.approx(0.8, abs=0.003)
    assert "rests on 20 held-out artifacts" in threshold.get_warnings(0.001)[0]

    logits[-1] = 7
    threshold = choose_threshold(examples, logits)
    assert threshold.log_odds > 7
    assert "keeps" in threshold.get_warnings(0.001)[1]


def test_uninformative_network_gets_a_strict_threshold():
    examples, _ = simulate_validation_set(500, 500, passable=np.arange(1000) < 500)
    threshold = choose_threshold(examples, np.random.default_rng(0).normal(size=1000))
    assert threshold.artifact_count == 0
    assert threshold.sensitivity < 0.15


@pytest.mark.parametrize(
    ("parent_miss_count", "expected_fraction"), [(0, 0.01), (3, 0.03), (60, read_default_miss_rate())]
)
def test_fine_tuned_model_loses_no_more_sensitivity_than_its_parent(parent_miss_count, expected_fraction):
    examples, _ = simulate_validation_set(100, 5)
    assert choose_miss_rate(examples, np.arange(105) >= parent_miss_count) == pytest.approx(expected_fraction)


def test_unpassable_artifacts_and_unlabeled_mosaic_variants_do_not_raise_the_threshold():
    expected_mosaic_counts = np.r_[np.full(1000, 0.05), np.zeros(5000)]
    examples, logits = simulate_validation_set(
        1000, 5000, stands_for=expected_mosaic_counts, passable=np.arange(6000) < 5900
    )
    logits[5850:] += 6
    assert choose_threshold(examples, logits).sensitivity > 0.98
