"""Rendering of a pileup plot with matplotlib, for PNG and PDF output."""

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from smalti.core.errors import Source
from smalti.report.pileup.drawing import Drawing
from smalti.report.plots.figures import use_report_style, write_figure

_PIXELS_PER_INCH = 96
_POINTS_PER_INCH = 72
_HORIZONTAL_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}
_FONT_SCALE = 0.92
"""Compensates for DejaVu Sans, which is wider than the browser fonts that the layout assumes."""


def _draw_boxes(axes: Axes, drawing: Drawing) -> None:
    for color, boxes in drawing.get_layers():
        polygons = [
            [(left, top), (left + width, top), (left + width, top + height), (left, top + height)]
            for left, top, width, height in boxes
        ]
        axes.add_collection(PolyCollection(polygons, fc=color, lw=0, antialiased=False))


def _draw_labels(axes: Axes, drawing: Drawing) -> None:
    for font, labels in drawing.labels.items():
        for left, baseline, text in labels:
            # A fixed-pitch label is positioned one character at a time.
            for index, substring in enumerate(text if font.pitch else [text]):
                axes.text(
                    left + index * font.pitch,
                    baseline,
                    substring,
                    size=_FONT_SCALE * font.size * _POINTS_PER_INCH / _PIXELS_PER_INCH,
                    color=font.color,
                    ha=_HORIZONTAL_ALIGNMENTS[font.anchor],
                    weight="bold" if font.bold else "normal",
                    family="DejaVu Sans Mono" if font.pitch else "DejaVu Sans",
                )


def save_drawing(drawing: Drawing, path: Source) -> None:
    """Write `drawing` as an image in the format that the suffix of `path` specifies."""
    with use_report_style():
        figure = Figure((drawing.width / _PIXELS_PER_INCH, drawing.height / _PIXELS_PER_INCH))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, drawing.width), ylim=(drawing.height, 0))
        axes.set_axis_off()
        _draw_boxes(axes, drawing)
        _draw_labels(axes, drawing)
        write_figure(figure, path)
