"""Plots of the mosaic calls of a sample or a group."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.path import Path
from matplotlib.ticker import NullLocator
from numpy.typing import NDArray

from smalti.report.plots.channels import SUBSTITUTION_COLORS, format_substitution, label_channel_axis
from smalti.report.plots.figures import (
    ACCENT_COLOR,
    ALERT_COLOR,
    DASHED_LINE,
    FULL_WIDTH,
    MUTED_COLOR,
    TEXT_COLOR,
    AxesTemplate,
    Plot,
)

_SBS96 = [
    (ref, alt, five_prime + ref + three_prime)
    for ref, alt in ("CA", "CG", "CT", "TA", "TC", "TG")
    for five_prime, three_prime in itertools.product("ACGT", repeat=2)
]
_SBS96_SUBSTITUTIONS = [f"{ref}>{alt}" for ref, alt, _ in _SBS96]
_SBS96_CONTEXTS = [context for _, _, context in _SBS96]
_SBS96_NAMES = [format_substitution(context, alt) for _, alt, context in _SBS96]

_VAF_BIN_WIDTHS = {10: 0.25, 50: 1, 100: 2}
"""Maps the upper limit of the VAF axis to the histogram's bin width, both in percent."""


def _configure_count_axis(max_count: int, axes: Axes) -> None:
    axes.set(ylim=(0, 1.1 * max_count), yticks=sorted({0, max_count // 2, max_count}), ylabel="PASS calls")


def _round_up_count(count: float) -> int:
    """Round up to 1, 2, 4 or 6 times a power of ten, so that samples share an AxesTemplate."""
    limits = (multiplier * 10**exponent for exponent in itertools.count() for multiplier in (1, 2, 4, 6))
    return next(limit for limit in limits if limit >= count)


def _draw_bars(
    axes: Axes, centers: NDArray[np.number], heights: NDArray[np.number], width: float, colors: Sequence[str]
) -> None:
    """Draw one compound path per color, which is faster than the artist per bar of `Axes.bar`."""
    left = centers - width / 2
    right = centers + width / 2
    baseline = np.zeros_like(heights)
    corners = np.array([[left, baseline], [left, heights], [right, heights], [right, baseline]])
    polygons = corners.transpose(2, 0, 1)
    unique_colors = list(dict.fromkeys(colors))
    paths = [
        Path.make_compound_path_from_polys(polygons[(np.array(colors) == color) & (heights > 0)])
        for color in unique_colors
    ]
    axes.add_collection(PathCollection(paths, fc=unique_colors, lw=0), autolim=False)


def _configure_sensitivity_axes(vaf_percents: tuple[float, ...], axes: Axes) -> None:
    axes.axhline(95, color=MUTED_COLOR, lw=0.8, ls=DASHED_LINE)
    axes.set(xscale="log", xlim=(vaf_percents[0] / 1.2, vaf_percents[-1] * 1.2), ylim=(0, 100))
    axes.set(xlabel="VAF", ylabel="Sensitivity")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(vaf_percents, [f"{percent:g}%" for percent in vaf_percents])
    axes.set_yticks((0, 50, 95), ("0%", "50%", "95%"))


def build_sensitivity_plot(
    snv_rows: Sequence[Mapping[str, float]], indel_rows: Sequence[Mapping[str, float]]
) -> Plot:
    """Plot sensitivity against VAF.

    Args:
        snv_rows: The `sensitivity` list of a sample's QC file.
        indel_rows: Its `sensitivity_indel` list, which may be empty.
    """

    def get_percents(rows: Sequence[Mapping[str, float]], key: str) -> NDArray[np.float64]:
        return 100 * np.array([row[key] for row in rows])

    vaf_percents = get_percents(snv_rows, "fraction")

    def draw_curve(axes: Axes) -> None:
        lower_bounds = get_percents(snv_rows, "sensitivity_lo")
        upper_bounds = get_percents(snv_rows, "sensitivity_hi")
        axes.fill_between(vaf_percents, lower_bounds, upper_bounds, color=ACCENT_COLOR, alpha=0.2, lw=0)
        for rows, style, color in ((snv_rows, "o-", ACCENT_COLOR), (indel_rows, "s:", ALERT_COLOR)):
            if rows:
                sensitivities = get_percents(rows, "sensitivity")
                axes.plot(get_percents(rows, "fraction"), sensitivities, style, color=color, clip_on=False)

    caption = "The fraction of spike-in SNVs in this sample's reads that pass, with a 95% interval."
    if indel_rows:
        caption += " Squares are indels."
    template = AxesTemplate(_configure_sensitivity_axes, tuple(vaf_percents))
    return Plot("Limit of detection", caption, draw_curve, template=template)


def _configure_vaf_axes(limits: tuple[int, int], axes: Axes) -> None:
    max_percent, max_count = limits
    _configure_count_axis(max_count, axes)
    axes.set(xlim=(0, max_percent), xlabel="VAF")
    ticks = np.linspace(0, max_percent, 6)
    axes.set_xticks(ticks, [f"{tick:g}%" for tick in ticks])


def build_vaf_plot(vafs: NDArray[np.floating]) -> Plot:
    """Plot a histogram of `vafs`, which are fractions from 0 to 1."""
    vaf_percents = np.round(100 * vafs.astype(float), 4)
    max_percent = next(limit for limit in _VAF_BIN_WIDTHS if vaf_percents.max(initial=0) <= limit)
    bin_width = _VAF_BIN_WIDTHS[max_percent]
    counts, bin_edges = np.histogram(vaf_percents, np.arange(0, max_percent + bin_width / 2, bin_width))

    def draw_histogram(axes: Axes) -> None:
        _draw_bars(
            axes, bin_edges[:-1] + bin_width / 2, counts, 0.85 * bin_width, [ACCENT_COLOR] * len(counts)
        )

    caption = "A peak at one low VAF suggests contamination; a peak near 50%, germline variants."
    template = AxesTemplate(_configure_vaf_axes, (max_percent, _round_up_count(int(counts.max()))))
    return Plot("VAF distribution", caption, draw_histogram, template=template)


def _configure_spectrum_axes(max_count: int, axes: Axes) -> None:
    _configure_count_axis(max_count, axes)
    label_channel_axis(axes, _SBS96_SUBSTITUTIONS, _SBS96_CONTEXTS)


def build_spectrum_plot(channel_rows: Sequence[Mapping[str, Any]]) -> Plot:
    """Plot call counts by SBS96 channel.

    Args:
        channel_rows: Rows with `channel` and `calls`, and optionally `expected` and `excess`.
    """
    rows_by_channel = {row["channel"]: row for row in channel_rows}

    def get_values(key: str) -> NDArray[np.float64]:
        return np.array([rows_by_channel.get(name, {}).get(key) or 0 for name in _SBS96_NAMES], float)

    call_counts = get_values("calls")
    expected_counts = get_values("expected")
    is_in_excess = get_values("excess") > 0
    indexes = np.arange(len(_SBS96))
    max_count = _round_up_count(max(call_counts.max(), expected_counts.max()))

    def draw_spectrum(axes: Axes) -> None:
        colors = [SUBSTITUTION_COLORS[substitution] for substitution in _SBS96_SUBSTITUTIONS]
        _draw_bars(axes, indexes, call_counts, 0.7, colors)
        if expected_counts.any():
            axes.plot(
                indexes,
                expected_counts,
                "o",
                ms=3,
                mfc="white",
                mec=TEXT_COLOR,
                mew=0.7,
                clip_on=False,
                zorder=3,
            )
        if is_in_excess.any():
            marker_heights = call_counts[is_in_excess] + 0.06 * max_count
            axes.plot(indexes[is_in_excess], marker_heights, "v", ms=5, color=ALERT_COLOR)

    caption = "Calls by substitution and trinucleotide context."
    if expected_counts.any():
        caption += (
            " Circles are the counts expected from germline rates; a triangle marks a significant excess."
        )
    template = AxesTemplate(_configure_spectrum_axes, max_count)
    return Plot(
        "Spectrum", caption, draw_spectrum, FULL_WIDTH, height=2.4, top_margin=0.35, template=template
    )
