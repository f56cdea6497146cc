"""Names, colors and the x-axis of substitution channels, as in plots of mutational signatures."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D, offset_copy

from smalti.rates.contexts import get_focal_index
from smalti.report.plots.figures import MUTED_COLOR

SUBSTITUTION_COLORS = {
    "C>A": "#2aa7d6",
    "C>G": "#2b303a",
    "C>T": "#d9403a",
    **dict.fromkeys(("T>A", "A>T"), "#a3a7ad"),
    **dict.fromkeys(("T>C", "A>G"), "#86b84e"),
    **dict.fromkeys(("T>G", "A>C"), "#e3a6a2"),
}
"""COSMIC's hues. A substitution has the same color as its reverse complement."""

_BASE_FONT_SIZE = 7  # points
_FIRST_BASE_OFFSET = 10  # points below the axis
_GLYPH_CENTER = (0.3, 0.365)  # em, in DejaVu Sans Mono
_BAND_Y = 1.03  # axes coordinates
_BAND_LABEL_Y = 1.07


def format_substitution(context: str, alt: str) -> str:
    """Format the substitution of the focal base of `context` by `alt`, such as `T[C>T]C`."""
    index = get_focal_index(len(context))
    return f"{context[:index]}[{context[index]}>{alt}]{context[index + 1 :]}"


def add_substitution_names(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return copies of `rows` with a `name` key, formatted from their `context` and `alt`."""
    return [row | {"name": format_substitution(row["context"], row["alt"])} for row in rows]


@functools.cache
def _get_glyph_path(base: str) -> Path:
    outline = TextPath((0, 0), base, 1, FontProperties(family="DejaVu Sans Mono"))
    return outline.transformed(Affine2D().translate(*np.negative(_GLYPH_CENTER)))


def _draw_substitution_bands(axes: Axes, substitutions: Sequence[str]) -> None:
    transform = axes.get_xaxis_transform()
    segments_by_color = {}
    for substitution in dict.fromkeys(substitutions):
        first_index = substitutions.index(substitution)
        last_index = first_index + substitutions.count(substitution) - 1
        segment = ((first_index - 0.3, _BAND_Y), (last_index + 0.3, _BAND_Y))
        segments_by_color[SUBSTITUTION_COLORS[substitution]] = segment
        center = (first_index + last_index) / 2
        axes.text(center, _BAND_LABEL_Y, substitution, ha="center", weight="bold", transform=transform)
    bands = LineCollection(
        [*segments_by_color.values()], colors=[*segments_by_color], lw=4, transform=transform, clip_on=False
    )
    axes.add_collection(bands, autolim=False)


def _draw_context_labels(axes: Axes, contexts: Sequence[str]) -> None:
    """Draw the bases as markers, which takes a tenth of the time of 96 tick labels."""
    bases_by_offset = np.array([list(context) for context in contexts]).T
    figure = axes.get_figure(root=True)
    for offset, bases in enumerate(bases_by_offset):
        y_offset = -_FIRST_BASE_OFFSET - (_BASE_FONT_SIZE + 1) * offset
        transform = offset_copy(axes.get_xaxis_transform(), figure, y=y_offset, units="points")
        for base in np.unique(bases):
            channel_indexes = np.flatnonzero(bases == base)
            axes.plot(
                channel_indexes,
                np.zeros(len(channel_indexes)),
                ls="",
                marker=_get_glyph_path(base),
                markersize=0.75 * _BASE_FONT_SIZE,
                markeredgewidth=0,
                color=MUTED_COLOR,
                transform=transform,
                clip_on=False,
            )


def label_channel_axis(axes: Axes, substitutions: Sequence[str], contexts: Sequence[str]) -> None:
    """Draw a colored band above each substitution's channels, and each channel's context below it.

    Args:
        axes: Axes on which channel `i` is at x = `i`.
        substitutions: Each channel's substitution, such as `C>T`; equal values must be adjacent.
        contexts: Each channel's sequence context.
    """
    _draw_substitution_bands(axes, substitutions)
    _draw_context_labels(axes, contexts)
    axes.set(xlim=(-1, len(substitutions)), xticks=[])
