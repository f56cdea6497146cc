"""Plots of a network's training and evaluation."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from smalti.report.plots.figures import DASHED_LINE, MUTED_COLOR, SERIES_COLORS, TEXT_COLOR, Plot

_LOSS_LABELS = {"train_loss": "Training", "validation_loss": "Validation"}
_METRIC_LABELS = {"mcc": "MCC", "f1": "F1", "roc_auc": "ROC AUC", "average_precision": "Average precision"}
_AXIS_LABELS = {"fpr": "False positive rate", "tpr": "Sensitivity", "precision": "Precision"}
_STRATIFICATION_LABELS = {"fraction": "VAF", "depth": "depth"}
_CURVE_COLUMNS = {"ROC": ("fpr", "tpr"), "Precision and recall": ("tpr", "precision")}


def _draw_history(history: pa.Table, series_labels: Mapping[str, str], y_label: str, axes: Axes) -> None:
    epochs = history["epoch"].to_numpy()
    for (column, label), color in zip(series_labels.items(), SERIES_COLORS, strict=False):
        axes.plot(epochs, history[column].to_numpy(), "o-", ms=3, color=color, label=label)
    for best_epoch in history.filter(pc.field("best") == "true")["epoch"].to_pylist():
        axes.axvline(best_epoch, color=MUTED_COLOR, lw=0.8, ls=DASHED_LINE)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.set(xlabel="Epoch", ylabel=y_label)
    axes.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=len(series_labels), borderaxespad=0, columnspacing=1
    )


def build_learning_curves(history: pa.Table) -> list[Plot]:
    """Plot the losses and the validation metrics by epoch, from the table in history.tsv."""
    build_plot = partial(Plot, height=2.7, top_margin=0.35)
    return [
        build_plot(
            "Loss",
            "Epoch 0 is before training. The dashed line marks the selected epoch.",
            partial(_draw_history, history, _LOSS_LABELS, "Loss"),
        ),
        build_plot(
            "Validation metrics",
            "On sites that were held out from training.",
            partial(_draw_history, history, _METRIC_LABELS, "Score"),
        ),
    ]


def _draw_curves(curves: pa.Table, x_column: str, y_column: str, axes: Axes) -> None:
    def draw_curve(points: pa.Table, **style: Any) -> None:
        axes.plot(points[x_column].to_numpy(), points[y_column].to_numpy(), **style)

    stratified_curves = curves.filter(pc.field("by") != "all")
    strata = stratified_curves["group"].unique().to_pylist()
    for index, stratum in enumerate(strata):
        color = colormaps["viridis"](0.9 - 0.7 * index / max(len(strata) - 1, 1))
        points = stratified_curves.filter(pc.field("group") == stratum)
        draw_curve(points, color=color, label=stratum, lw=1.3, zorder=3)
    draw_curve(curves.filter(pc.field("by") == "all"), color=TEXT_COLOR, label="All", lw=2.5)
    axes.set(xlim=(-0.01, 1.01), ylim=(0, 1.02), xlabel=_AXIS_LABELS[x_column], ylabel=_AXIS_LABELS[y_column])
    axes.legend(loc="lower right" if x_column == "fpr" else "lower left", ncols=2)


def build_evaluation_plots(curves: pa.Table, caption: str) -> list[Plot]:
    """Plot the ROC and precision-recall curves, stratified by VAF and by depth.

    Args:
        curves: The rows of curves.tsv for one model on one split.
        caption: The caption of every plot.
    """
    plots = []
    for stratification, label in _STRATIFICATION_LABELS.items():
        selected_curves = curves.filter(pc.field("by").isin(["all", stratification]))
        for title, (x_column, y_column) in _CURVE_COLUMNS.items():
            # A VCF is evaluated against a truth set without true negatives, so its FPR is null.
            if selected_curves[x_column].null_count < len(selected_curves):
                draw = partial(_draw_curves, selected_curves, x_column, y_column)
                plots.append(Plot(f"{title}, by {label}", caption, draw, height=2.9))
    return plots
