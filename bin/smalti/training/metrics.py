"""Classification metrics for mosaics: overall, by depth, by VAF and by variant type."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.io.json_files import round_to_digits
from smalti.io.tables import write_tsv

METRIC_NAMES = ("accuracy", "f1", "mcc", "roc_auc", "average_precision")
"""The metrics by which `--choose-by` can select an epoch."""

# The lower edges of the strata.
_DEPTH_EDGES = (0, 30, 60, 120, 250, 500)
_VAF_PERCENT_EDGES = (0, 2, 5, 10, 20, 35)
# Percentages are rounded to this many decimals, so that a float32 VAF on an edge falls in the upper stratum.
_VAF_PERCENT_DECIMALS = 4
_MAX_CURVE_POINTS = 200

_round_metric = partial(round_to_digits, digit_count=6)


class Predictions(NamedTuple):
    """Truth and prediction, with one row for each site.

    A `score` of minus infinity passes at no threshold. An unknown depth or VAF is NaN.
    `variant_class` is from `classify_alleles`.
    """

    is_mosaic: NDArray[np.bool_]
    score: NDArray[np.floating]
    is_pass: NDArray[np.bool_]
    depth: NDArray[np.number]
    vaf: NDArray[np.floating]
    variant_class: NDArray[np.str_]

    def select_rows(self, mask: NDArray[np.bool_]) -> "Predictions":
        """Return the rows that `mask` selects."""
        return Predictions._make(column[mask] for column in self)


class Evaluation(NamedTuple):
    """The predictions of one model or VCF on one split."""

    model: str
    split: str
    predictions: Predictions


class _RocCurve(NamedTuple):
    """Each distinct score in descending order, with the cumulative counts at or above it."""

    thresholds: NDArray[np.floating]
    true_positives: NDArray[np.int64]
    false_positives: NDArray[np.int64]


def classify_alleles(alleles: pa.Table) -> NDArray[np.str_]:
    """Return `SNV`, `MNV` or `indel` for each row of a table with trimmed `ref` and `alt` columns."""
    ref_lengths, alt_lengths = (pc.binary_length(alleles[name]).to_numpy() for name in ("ref", "alt"))
    return np.select([ref_lengths != alt_lengths, ref_lengths > 1], ["indel", "MNV"], "SNV")


def _compute_roc_curve(predictions: Predictions) -> _RocCurve:
    order = np.argsort(-predictions.score)
    scores = predictions.score[order]
    last_tie_indexes = np.flatnonzero(np.r_[scores[1:] != scores[:-1], True])
    true_positives = np.cumsum(predictions.is_mosaic[order])[last_tie_indexes]
    return _RocCurve(scores[last_tie_indexes], true_positives, last_tie_indexes + 1 - true_positives)


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return _round_metric(numerator / denominator) if denominator else None


def compute_metrics(predictions: Predictions) -> dict[str, Any]:
    """Return counts and metrics by their columns in `evaluation.tsv`. An undefined metric is None."""
    positives = int(predictions.is_mosaic.sum())
    negatives = len(predictions.is_mosaic) - positives
    tp = int((predictions.is_pass & predictions.is_mosaic).sum())
    fp = int((predictions.is_pass & ~predictions.is_mosaic).sum())
    fn = positives - tp
    tn = negatives - fp

    curve = _compute_roc_curve(predictions)
    tp_increments = np.diff(curve.true_positives, prepend=0)
    roc_area = np.sum(np.diff(curve.false_positives, prepend=0) * (curve.true_positives - tp_increments / 2))
    precision_terms = tp_increments * curve.true_positives / (curve.true_positives + curve.false_positives)
    # A mosaic that passes at no threshold adds nothing to the precision-recall area.
    precision_sum = np.sum(precision_terms[curve.thresholds > -np.inf])
    return {
        "positives": positives,
        "negatives": negatives,
        "tp": tp,
        "fp": fp,
        "sensitivity": _divide_or_none(tp, positives),
        "precision": _divide_or_none(tp, tp + fp),
        "accuracy": _divide_or_none(tp + tn, positives + negatives),
        "f1": _divide_or_none(2 * tp, 2 * tp + fp + fn),
        "mcc": _divide_or_none(tp * tn - fp * fn, math.sqrt((tp + fp) * positives * negatives * (tn + fn))),
        "roc_auc": _divide_or_none(roc_area, positives * negatives),
        "average_precision": _divide_or_none(precision_sum, positives),
    }


def _sample_curve_points(predictions: Predictions) -> Iterator[dict[str, Any]]:
    thresholds, true_positives, false_positives = _compute_roc_curve(predictions)
    # Half of the points are log-spaced over the first false positives, where a caller operates.
    point_count = _MAX_CURVE_POINTS // 2
    indexes = np.r_[
        np.linspace(0, len(thresholds) - 1, point_count),
        np.searchsorted(false_positives, np.geomspace(1, max(false_positives[-1], 1), point_count)) - 1,
    ]
    for index in np.unique(indexes.clip(0).astype(int)).tolist():
        yield {
            "threshold": _round_metric(thresholds[index]),
            "tpr": _divide_or_none(true_positives[index], true_positives[-1]),
            "fpr": _divide_or_none(false_positives[index], false_positives[-1]),
            "precision": _divide_or_none(
                true_positives[index], true_positives[index] + false_positives[index]
            ),
        }


def _stratify_predictions(predictions: Predictions) -> Iterator[tuple[str, str, Predictions]]:
    """Yield the stratifying variable, the name and the rows of each non-empty stratum."""
    yield "all", "all", predictions
    depth_names = [f"{low}-{high - 1}" for low, high in pairwise(_DEPTH_EDGES)] + [f"{_DEPTH_EDGES[-1]}+"]
    vaf_names = [f"{low}-{high}%" for low, high in pairwise((*_VAF_PERCENT_EDGES, 100))]
    vaf_percents = (100 * predictions.vaf).round(_VAF_PERCENT_DECIMALS)
    for variable, values, edges, names in (
        ("depth", predictions.depth, _DEPTH_EDGES, depth_names),
        ("fraction", vaf_percents, _VAF_PERCENT_EDGES, vaf_names),
    ):
        stratum_indexes = np.where(
            np.isnan(values), len(edges), np.searchsorted(edges, values, side="right") - 1
        )
        for index, name in enumerate([*names, "unknown"]):
            if (in_stratum := stratum_indexes == index).any():
                yield variable, name, predictions.select_rows(in_stratum)
    for name in np.unique(predictions.variant_class).tolist():
        yield "type", name, predictions.select_rows(predictions.variant_class == name)


def write_evaluations(evaluations: Sequence[Evaluation], output_directory: Path) -> None:
    """Write `evaluation.tsv` and `curves.tsv`."""
    metric_rows = []
    curve_rows = []
    for model, split, predictions in evaluations:
        for variable, stratum_name, stratum in _stratify_predictions(predictions):
            key_columns = {"model": model, "split": split, "by": variable, "group": stratum_name}
            metric_rows.append(key_columns | compute_metrics(stratum))
            curve_rows += [key_columns | point for point in _sample_curve_points(stratum)]
    write_tsv(pa.Table.from_pylist(metric_rows), output_directory / "evaluation.tsv")
    write_tsv(pa.Table.from_pylist(curve_rows), output_directory / "curves.tsv")


def format_ranking(evaluations: Sequence[Evaluation]) -> str:
    """Format the overall metrics as a table, by descending MCC and then average precision."""
    rows: list[dict[str, Any]] = [
        {"model": evaluation.model} | compute_metrics(evaluation.predictions) for evaluation in evaluations
    ]
    rows.sort(key=lambda row: (-(row["mcc"] or 0), -(row["average_precision"] or 0)))
    lines = ["\t".join("" if value is None else str(value) for value in row.values()) for row in rows]
    return "\n".join(["\t".join(rows[0]), *lines])
