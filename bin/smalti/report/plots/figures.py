"""The definition of a plot, the shared style, and rendering to SVG, PNG and PDF."""

import io
import logging
import textwrap
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from smalti.core.errors import Source
from smalti.core.files import write_atomically
from smalti.report.pileup.drawing import SANS_SERIF

TEXT_COLOR = "#1d2530"
MUTED_COLOR = "#5d6773"
ACCENT_COLOR = "#17697f"
ALERT_COLOR = "#c2410c"
SERIES_COLORS = (ACCENT_COLOR, ALERT_COLOR, "#6a9a3b", "#7b2cbf", "#b8860b", "#d1569b", MUTED_COLOR)
DASHED_LINE = (0, (4, 3))

# Lengths are in inches. A plot spans the page's content column, or half of it.
FULL_WIDTH = 11.2
HALF_WIDTH = 5.5
_RIGHT_MARGIN = 0.25
_X_LABEL_OFFSET = 0.3
_Y_LABEL_INSET = 0.2
_HEADER_HEIGHT = 0.7
_IMAGE_PADDING = 0.1
_TITLE_OFFSET = 0.2
_CAPTION_OFFSET = 0.42
_CAPTION_CHARACTERS_PER_INCH = 16.5

_STYLE: dict[Any, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": 9,
    "text.color": TEXT_COLOR,
    "text.parse_math": False,  # sample names can contain dollar signs
    "axes.edgecolor": "#b4bbc4",
    "axes.labelcolor": MUTED_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.titley": 1.0,
    "grid.color": "#e6e9ed",
    "xtick.color": MUTED_COLOR,
    "ytick.color": MUTED_COLOR,
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.pad": 5,
    "lines.linewidth": 1.6,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "savefig.dpi": 192,
    "svg.fonttype": "none",
    "svg.hashsalt": "smalti",
}

# matplotlib warns about a read-only home directory, which is normal in a container.
logging.getLogger("matplotlib").setLevel(logging.ERROR)


class AxesTemplate(NamedTuple):
    """Ticks, labels and limits that depend only on `parameters`, and so can be cached across samples."""

    configure: Callable[[Any, Axes], None]
    parameters: Hashable


class Plot(NamedTuple):
    """One set of axes. Lengths are in inches; margins are fixed, since a computed layout doubles the time."""

    title: str
    caption: str
    draw: Callable[[Axes], None]
    width: float = HALF_WIDTH
    height: float = 2.3
    left_margin: float = 0.7
    top_margin: float = 0.15
    bottom_margin: float = 0.5
    template: AxesTemplate | None = None
    """If it is set, `draw` must add only data artists: lines, collections and text."""

    @property
    def is_full_width(self) -> bool:
        """Whether the plot needs a row of its own."""
        return self.width > HALF_WIDTH

    def create_axes(self, figure: Figure, left: float = 0, bottom: float = 0) -> Axes:
        """Add empty axes to `figure`, with the plot's lower left corner at (`left`, `bottom`) inches."""
        figure_width, figure_height = figure.get_size_inches()
        axes_width = self.width - self.left_margin - _RIGHT_MARGIN
        axes_height = self.height - self.top_margin - self.bottom_margin
        axes = figure.add_axes(
            (
                (left + self.left_margin) / figure_width,
                (bottom + self.bottom_margin) / figure_height,
                axes_width / figure_width,
                axes_height / figure_height,
            )
        )
        axes.xaxis.set_label_coords(0.5, -_X_LABEL_OFFSET / axes_height)
        axes.yaxis.set_label_coords((_Y_LABEL_INSET - self.left_margin) / axes_width, 0.5)
        if self.template:
            self.template.configure(self.template.parameters, axes)
        return axes


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the report's matplotlib style within the context, overriding any matplotlibrc."""
    with mpl.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        yield


def _render_figure_svg(figure: Figure) -> str:
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return buffer.getvalue().replace("'DejaVu Sans'", SANS_SERIF)


def _remove_data_artists(axes: Axes) -> None:
    for artist in (*axes.lines, *axes.collections, *axes.texts):
        artist.remove()


class SvgRenderer:
    """Renders plots as SVG, without titles or captions. It must be used within `use_report_style`.

    Axes and text take most of matplotlib's time, so each AxesTemplate is rendered once, and the data artists
    of each plot are appended to its SVG.
    """

    def __init__(self) -> None:
        self._template_cache: dict[AxesTemplate, tuple[Figure, Axes, str]] = {}

    def render(self, plot: Plot) -> str:
        """Return `plot` as an SVG document."""
        if plot.template not in self._template_cache:
            figure = Figure((plot.width, plot.height), frameon=False)
            axes = plot.create_axes(figure)
            if plot.template is None:
                plot.draw(axes)
                return _render_figure_svg(figure)
            template_svg = _render_figure_svg(figure).removesuffix("</svg>\n")
            self._template_cache[plot.template] = (figure, axes, template_svg)
            axes.set_axis_off()
            _remove_data_artists(axes)
        figure, axes, template_svg = self._template_cache[plot.template]
        plot.draw(axes)
        data_svg = _render_figure_svg(figure)
        _remove_data_artists(axes)
        content_offset = data_svg.index(">", data_svg.index("<svg")) + 1
        return template_svg + data_svg[content_offset:]


def write_figure(figure: Figure, path: Source) -> None:
    """Write `figure` as PNG, SVG or PDF according to the suffix of `path`, without a timestamp."""
    image_format = Path(path).suffix.lower().removeprefix(".")
    with write_atomically(path) as temporary_path:
        if image_format == "svg":
            temporary_path.write_text(_render_figure_svg(figure), encoding="utf-8")
        else:
            metadata = {"CreationDate": None} if image_format == "pdf" else None
            figure.savefig(temporary_path, format=image_format, metadata=metadata)


def _arrange_in_rows(plots: Sequence[Plot]) -> list[list[Plot]]:
    rows: list[list[Plot]] = []
    for plot in plots:
        if not rows or sum(previous.width for previous in rows[-1]) + plot.width > FULL_WIDTH:
            rows.append([])
        rows[-1].append(plot)
    return rows


def _draw_with_header(figure: Figure, plot: Plot, left: float, top: float) -> None:
    text_style: dict[str, Any] = {"va": "top", "transform": figure.dpi_scale_trans}
    text_left = left + _IMAGE_PADDING
    caption = textwrap.fill(plot.caption, int(_CAPTION_CHARACTERS_PER_INCH * plot.width))
    figure.text(text_left, top - _TITLE_OFFSET, plot.title, size=10, weight="bold", **text_style)
    figure.text(text_left, top - _CAPTION_OFFSET, caption, size=8, color=MUTED_COLOR, **text_style)
    plot.draw(plot.create_axes(figure, left, top - _HEADER_HEIGHT - plot.height))


def save_plots(plots: Sequence[Plot], path: Source) -> None:
    """Write one image of `plots` with their titles and captions, arranged as in the report."""
    rows = _arrange_in_rows(plots)
    row_heights = [max(plot.height for plot in row) + _HEADER_HEIGHT for row in rows]
    top = sum(row_heights) + _IMAGE_PADDING
    with use_report_style():
        figure = Figure((FULL_WIDTH, top))
        for row, row_height in zip(rows, row_heights, strict=True):
            for left, plot in zip((0, FULL_WIDTH - HALF_WIDTH), row, strict=False):
                _draw_with_header(figure, plot, left, top)
            top -= row_height
        write_figure(figure, path)
