"""Plots of rate models and of their comparisons."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from numpy.typing import NDArray

from smalti.core.statistics import Z_95
from smalti.rates.inference.fit import MAX_CONVERGED_RHAT, MIN_CONVERGED_ESS
from smalti.rates.model import INCLUSION_THRESHOLD, RateModel, build_edge_table
from smalti.report.plots.channels import SUBSTITUTION_COLORS, format_substitution, label_channel_axis
from smalti.report.plots.covariates import build_effect_plots, build_indel_plot
from smalti.report.plots.figures import (
    ACCENT_COLOR,
    ALERT_COLOR,
    DASHED_LINE,
    FULL_WIDTH,
    MUTED_COLOR,
    TEXT_COLOR,
    Plot,
)

MAX_SHIFT_COUNT = 15
"""The number of shifts that a plot or a list displays."""

_MAX_DIFFERENCE_COUNT = 50
_LABEL_CHARACTER_WIDTH = 0.075  # inches
_TRINUCLEOTIDE_LEVEL = 3
_ROOT_EDGE_INDEX = 0
_HISTOGRAM_BIN_COUNT = 60
_FOLD_TICKS = ((1.05, 1.1), (1.1, 1.25), (1.25, 1.5), (1.5, 2), (2, 4), (3, 10), (10, 100), (100, 10_000))
"""Alternative pairs of inner and outer ticks above 1 on a fold-change axis."""


def select_strongest_shifts(model: RateModel) -> pa.Table:
    """Return the edges with the largest `min_effect`: the distance of phi's 95% interval from 0."""
    columns = {name: model.columns[name] for name in ("phi_mean", "phi_sd")}
    min_effect = abs(columns["phi_mean"]) - Z_95 * columns["phi_sd"]
    min_effect[:, _ROOT_EDGE_INDEX] = 0  # a root has no parent
    edges = build_edge_table(model.types, model.k, columns | {"min_effect": min_effect})
    edges = edges.filter(pc.field("min_effect") > 0)
    return edges.take(np.argsort(-edges["min_effect"].to_numpy(), kind="stable")[:MAX_SHIFT_COUNT])


def _select_channel_edges(edges: pa.Table) -> pa.Table:
    """Return the trinucleotide edges, or the deepest of a shallower model, by substitution and context."""
    level = min(pc.max(edges["level"]).as_py(), _TRINUCLEOTIDE_LEVEL)
    sort_keys = [(name, "ascending") for name in ("ref", "alt", "context")]
    return edges.filter(pc.field("level") == level).sort_by(sort_keys)


def _list_substitutions(edges: pa.Table) -> list[str]:
    return [f"{edge['ref']}>{edge['alt']}" for edge in edges.select(["ref", "alt"]).to_pylist()]


def _draw_channel_intervals(
    axes: Axes,
    edges: pa.Table,
    lower_bounds: NDArray[np.floating],
    means: NDArray[np.floating],
    upper_bounds: NDArray[np.floating],
) -> None:
    substitutions = _list_substitutions(edges)
    colors = [SUBSTITUTION_COLORS[substitution] for substitution in substitutions]
    indexes = np.arange(len(edges))
    axes.vlines(indexes, lower_bounds, upper_bounds, colors=colors, lw=1.2)
    axes.scatter(indexes, means, 14, colors, lw=0, zorder=3)
    axes.set_yscale("log")
    axes.yaxis.set_minor_locator(NullLocator())
    label_channel_axis(axes, substitutions, edges["context"].to_pylist())


def _build_channel_plot(title: str, caption: str, draw: Callable[[Axes], None]) -> Plot:
    return Plot(title, caption, draw, FULL_WIDTH, height=3, left_margin=0.8, top_margin=0.4)


def _set_fold_ticks(axis: Axis, max_abs_log_ratio: float) -> tuple[float, float]:
    """Set ticks symmetric about 1, and return axis limits that contain exp(±`max_abs_log_ratio`)."""
    max_ratio = float(np.exp(max_abs_log_ratio))
    upper_ticks = next(
        ((inner, outer) for inner, outer in _FOLD_TICKS if max_ratio < 1.5 * outer - 0.5), _FOLD_TICKS[-1]
    )
    ticks = sorted({1, *upper_ticks, *(1 / tick for tick in upper_ticks)})
    axis.set_ticks(ticks, [f"{tick:,g}" if tick >= 1 else f"{tick:.2g}" for tick in ticks])
    axis.set_minor_locator(NullLocator())
    upper_limit = max(max_ratio, *upper_ticks) ** 1.05
    return 1 / upper_limit, upper_limit


def _draw_rates(edges: pa.Table, axes: Axes) -> None:
    lower_bounds = 1000 * edges["lower"].to_numpy()
    upper_bounds = 1000 * edges["upper"].to_numpy()
    _draw_channel_intervals(axes, edges, lower_bounds, 1000 * edges["mean"].to_numpy(), upper_bounds)
    fold_range = upper_bounds.max() / lower_bounds.min()
    if fold_range > 5:
        axes.yaxis.set_major_locator(LogLocator(subs=(1,) if fold_range > 1000 else (1, 2, 5)))
    else:
        axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.set_ylabel("Mutations per 1,000 sites")


def _build_rate_plot(model: RateModel) -> Plot:
    truncated_model = model.select_edges(model.types, min(model.k, _TRINUCLEOTIDE_LEVEL))
    lower_bounds, upper_bounds = truncated_model.get_credible_interval()
    columns = {"lower": lower_bounds, "mean": truncated_model.columns["p_mean"], "upper": upper_bounds}
    edges = build_edge_table(truncated_model.types, truncated_model.k, columns)
    caption = "Posterior mean and 95% credible interval by substitution and context, on a log scale."
    return _build_channel_plot("Rates", caption, partial(_draw_rates, _select_channel_edges(edges)))


def _draw_shifts(edges: pa.Table, axes: Axes) -> None:
    log_shifts = edges["phi_mean"].to_numpy()
    half_widths = Z_95 * edges["phi_sd"].to_numpy()
    colors = [SUBSTITUTION_COLORS[substitution] for substitution in _list_substitutions(edges)]
    indexes = np.arange(len(edges))
    axes.axvline(1, color=MUTED_COLOR, lw=0.8)
    axes.hlines(
        indexes, np.exp(log_shifts - half_widths), np.exp(log_shifts + half_widths), colors=colors, lw=1.2
    )
    axes.scatter(np.exp(log_shifts), indexes, 22, colors, lw=0, zorder=3)
    axes.set(xscale="log", xlabel="Fold change", ylim=(len(edges), -1))
    axes.set_xlim(_set_fold_ticks(axes.xaxis, np.max(abs(log_shifts) + half_widths)))
    labels = map(format_substitution, edges["context"].to_pylist(), edges["alt"].to_pylist())
    axes.set_yticks(indexes, labels, family="monospace", color=TEXT_COLOR)


def _build_shift_plot(edges: pa.Table) -> Plot:
    caption = "The rate relative to that of the parent context, one base shorter, ± 1.96 SD."
    return Plot("Strongest shifts", caption, partial(_draw_shifts, edges), height=3.4, left_margin=1.3)


def _draw_inclusion(type_names: list[str], included_counts: NDArray[np.int64], axes: Axes) -> None:
    """Draw a heatmap of `included_counts`, with a row per level from 2 and a column per mutation type."""
    edge_counts = 4 ** np.arange(1, len(included_counts) + 1)
    intensities = np.sqrt(included_counts / edge_counts[:, None])
    colormap = LinearSegmentedColormap.from_list("inclusion", ["#f4f6f8", ACCENT_COLOR])
    axes.pcolormesh(intensities, cmap=colormap, vmin=0, vmax=1, edgecolors="white", lw=1)
    for (row, column), count in np.ndenumerate(included_counts):
        color = "white" if intensities[row, column] > 0.65 else TEXT_COLOR if count else MUTED_COLOR
        axes.text(column + 0.5, row + 0.5, f"{count:,}", ha="center", va="center", color=color)
    axes.set_xticks(np.arange(len(type_names)) + 0.5, type_names, color=TEXT_COLOR)
    level_labels = [f"{level}-mers, of {count:,}" for level, count in enumerate(edge_counts.tolist(), 2)]
    axes.set_yticks(np.arange(len(level_labels)) + 0.5, level_labels)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.grid(False)


def _build_inclusion_plot(model: RateModel) -> Plot:
    included_counts = np.array(
        [
            (model.get_column("pip", level) > INCLUSION_THRESHOLD).sum(axis=1)
            for level in range(2, model.k + 1)
        ]
    )
    caption = f"Edges with a posterior inclusion probability over {INCLUSION_THRESHOLD}, shaded by fraction."
    draw = partial(_draw_inclusion, [str(mutation_type) for mutation_type in model.types], included_counts)
    return Plot("Inclusion by level", caption, draw, height=3.4, left_margin=1.4)


def _draw_diagnostic(
    label: str, threshold: float, counts: NDArray[np.int64], bin_edges: NDArray[np.float64], axes: Axes
) -> None:
    axes.stairs(counts, bin_edges, fill=True, color=ACCENT_COLOR)
    axes.axvline(threshold, color=ALERT_COLOR, lw=1, ls=DASHED_LINE)
    axes.set(xlabel=label, ylabel="Edges")
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.yaxis.set_major_formatter("{x:,.0f}")


def _build_diagnostic_plot(values: NDArray[np.floating], label: str, relation: str, threshold: float) -> Plot:
    """Plot a histogram of an MCMC diagnostic, which is `relation` `threshold` for a converged edge."""
    finite_values = values[np.isfinite(values)].astype(float)
    value_range = (finite_values.min(initial=threshold), finite_values.max(initial=threshold))
    counts, bin_edges = np.histogram(finite_values, _HISTOGRAM_BIN_COUNT, value_range)
    draw = partial(_draw_diagnostic, label, threshold, counts, bin_edges)
    caption = f"A converged edge has {label} {relation} {threshold:,}."
    return Plot(f"Convergence: {label}", caption, draw, height=2, left_margin=0.9)


def build_model_plots(model: RateModel) -> list[Plot]:
    """Return every plot for which `model` has the columns."""
    plots = [_build_rate_plot(model)]
    if model.effects:
        plots += build_effect_plots(model.effects)
    if model.indels:
        plots.append(build_indel_plot(model.indels))
    if "phi_sd" in model.columns and len(shifts := select_strongest_shifts(model)):
        plots.append(_build_shift_plot(shifts))
    if "pip" in model.columns and model.k > 1:
        plots.append(_build_inclusion_plot(model))
    if "rhat" in model.columns:
        plots.append(_build_diagnostic_plot(model.columns["rhat"], "R-hat", "below", MAX_CONVERGED_RHAT))
        plots.append(_build_diagnostic_plot(model.columns["ess"], "ESS", "above", MIN_CONVERGED_ESS))
    return plots


def _draw_rate_ratios(edges: pa.Table, axes: Axes) -> None:
    log_ratios = edges["log_ratio"].to_numpy()
    half_widths = Z_95 * edges["log_ratio_sd"].to_numpy()
    ratios = np.exp(log_ratios)
    _draw_channel_intervals(
        axes, edges, np.exp(log_ratios - half_widths), ratios, np.exp(log_ratios + half_widths)
    )
    axes.axhline(1, color=MUTED_COLOR, lw=0.8, zorder=1)
    different_indexes = np.flatnonzero(edges["different"])
    axes.plot(different_indexes, ratios[different_indexes], "o", ms=7, mfc="none", mec=TEXT_COLOR, mew=0.7)
    axes.set(ylim=_set_fold_ticks(axes.yaxis, np.max(abs(log_ratios) + half_widths)), ylabel="Rate ratio")


def build_rate_ratio_plot(comparison: pa.Table, first_name: str, second_name: str) -> Plot:
    """Plot the first model's rates over the second's, from a table of `smalti-rates compare`."""
    caption = (
        "By substitution and context of up to three bases, ± 1.96 SD, after scaling to equal totals. "
        "A ring marks a significant difference."
    )
    draw = partial(_draw_rate_ratios, _select_channel_edges(comparison))
    return _build_channel_plot(f"{first_name} over {second_name}", caption, draw)


def select_top_differences(comparison: pa.Table) -> pa.Table:
    """Return the most significant of the edges that differ, from a table of `smalti-rates compare`."""
    return comparison.filter(pc.field("different"))[:_MAX_DIFFERENCE_COUNT]


def _draw_differences(edges: pa.Table, labels: list[str], axes: Axes) -> None:
    log_ratios = edges["log_ratio"].to_numpy()
    half_widths = Z_95 * edges["log_ratio_sd"].to_numpy()
    colors = [SUBSTITUTION_COLORS[substitution] for substitution in _list_substitutions(edges)]
    indexes = np.arange(len(edges))
    axes.axhline(1, color=MUTED_COLOR, lw=0.8)
    axes.vlines(
        indexes, np.exp(log_ratios - half_widths), np.exp(log_ratios + half_widths), colors=colors, lw=1.2
    )
    axes.scatter(indexes, np.exp(log_ratios), 22, colors, lw=0, zorder=3)
    axes.set(yscale="log", ylabel="Rate ratio", xlim=(-1, len(edges)))
    axes.set_ylim(_set_fold_ticks(axes.yaxis, np.max(abs(log_ratios) + half_widths)))
    axes.set_xticks(indexes, labels, rotation=90, family="monospace", color=TEXT_COLOR)


def build_comparison_plots(comparison: pa.Table, first_name: str, second_name: str) -> list[Plot]:
    """Return a plot of `select_top_differences` if any edge differs, then the plot of rate ratios."""
    ratio_plot = build_rate_ratio_plot(comparison, first_name, second_name)
    if not len(edges := select_top_differences(comparison)):
        return [ratio_plot]
    labels = list(map(format_substitution, edges["context"].to_pylist(), edges["alt"].to_pylist()))
    bottom_margin = _LABEL_CHARACTER_WIDTH * (max(map(len, labels)) + 3)
    difference_plot = Plot(
        "Contexts that differ",
        f"The rate in {first_name} over that in {second_name}, ± 1.96 SD, most significant first.",
        partial(_draw_differences, edges, labels),
        FULL_WIDTH,
        height=2 + bottom_margin,
        left_margin=ratio_plot.left_margin,
        bottom_margin=bottom_margin,
    )
    return [difference_plot, ratio_plot]
