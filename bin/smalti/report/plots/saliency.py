"""The saliency plot of `explain`: each input of the network, with its guided gradient."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from numpy.typing import NDArray

from smalti.core.files import write_atomically
from smalti.features.compact import ROWS_PER_ALLELE
from smalti.report.plots.figures import (
    ACCENT_COLOR,
    ALERT_COLOR,
    FULL_WIDTH,
    TEXT_COLOR,
    use_report_style,
    write_figure,
)
from smalti.training.explain import Explanation

_FIGURE_HEIGHT = 8  # inches
_MAX_FEATURE_COUNT = 12
_MIN_ROW_COUNT = 50
_GRADIENT_CLIP_QUANTILE = 0.999


class _ImageLayout(NamedTuple):
    """How to display the `image` input of an encoder."""

    channel_names: tuple[str, ...]
    row_group_names: tuple[str, ...] = ()
    """Blocks of ROWS_PER_ALLELE rows. An image without them is cropped to the rows that contain reads."""
    max_value: int | None = None
    """The value that is drawn in black; by default each channel's maximum."""


_IMAGE_LAYOUTS = (
    _ImageLayout(("base", "base quality", "strand")),
    _ImageLayout(
        ("base quality", "private mismatch", "shared mismatch", "indel or clip"), ("ALT", "non-ALT"), 255
    ),
)
_IMAGE_LAYOUTS_BY_CHANNEL_COUNT = {len(layout.channel_names): layout for layout in _IMAGE_LAYOUTS}

_FEATURE_TITLES = {
    "read_features": "ALT fragment features",
    "contrasts": "ALT against other fragments",
    "site_features": "site features",
}
"""The title of the plot of each input whose gradients are ranked."""


def _draw_image_channels(figure: SubFigure, image: NDArray[np.uint8], gradient: NDArray[np.float32]) -> None:
    """Draw each channel of `image` above that of `gradient`; both have shape (row, position, channel)."""
    row_count, width, channel_count = image.shape
    layout = _IMAGE_LAYOUTS_BY_CHANNEL_COUNT[channel_count]
    if not layout.row_group_names:
        last_read_row = int(np.flatnonzero(image.any(axis=(1, 2))).max(initial=0))
        row_count = min(max(last_read_row + 1, _MIN_ROW_COUNT), row_count)
        image = image[:row_count]
        gradient = gradient[:row_count]
    limit = np.quantile(np.abs(gradient), _GRADIENT_CLIP_QUANTILE) or 1
    extent = (-width // 2 - 0.5, width // 2 - 0.5, row_count, 0)
    grid = figure.subplots(2, channel_count, sharex=True, sharey=True)
    input_row, gradient_row = grid
    for channel, name in enumerate(layout.channel_names):
        values = image[..., channel]
        max_value = layout.max_value or values.max()
        input_row[channel].imshow(values, "Greys", vmin=0, vmax=max_value, aspect="auto", extent=extent)
        input_row[channel].set_title(name)
        heatmap = gradient_row[channel].imshow(
            gradient[..., channel], "RdBu", vmin=-limit, vmax=limit, aspect="auto", extent=extent
        )
        gradient_row[channel].set_xlabel("offset from the site (bp)")
    group_starts = ROWS_PER_ALLELE * np.arange(len(layout.row_group_names))
    for axes in grid.flat:
        axes.grid(False)
        for boundary in group_starts[1:]:
            axes.axhline(boundary, color=TEXT_COLOR, linewidth=0.6)
        if layout.row_group_names:
            axes.set_yticks(group_starts + ROWS_PER_ALLELE / 2, layout.row_group_names)
    input_row[0].set_ylabel("input")
    gradient_row[0].set_ylabel("guided gradient")
    figure.colorbar(heatmap, ax=gradient_row, ticks=[-limit, limit]).set_ticklabels(["negative", "positive"])


def _draw_fragment_rows(figure: SubFigure, explanation: Explanation) -> None:
    """Draw the features of each ALT fragment and the other fragments' mean, above their gradients."""
    alt_rows = explanation.inputs["read_features"].any(axis=1)
    values, gradient = (
        np.vstack([arrays["read_features"][alt_rows], arrays["baseline"]])
        for arrays in (explanation.inputs, explanation.gradients)
    )
    limit = np.abs(gradient).max() or 1
    input_axes, gradient_axes = figure.subplots(2, sharex=True, sharey=True)
    input_axes.imshow(values, "Greys", vmin=0, vmax=255, aspect="auto")
    heatmap = gradient_axes.imshow(gradient, "RdBu", vmin=-limit, vmax=limit, aspect="auto")
    for axes, label in ((input_axes, "input"), (gradient_axes, "guided gradient")):
        axes.grid(False)
        axes.axhline(len(values) - 1.5, color=TEXT_COLOR, linewidth=0.6)
        axes.set(ylabel=label, yticks=[len(values) / 2 - 1, len(values) - 1], yticklabels=["ALT", "others"])
    labels = [name.replace("_", " ") for name in explanation.feature_names["read_features"]]
    gradient_axes.set_xticks(
        range(len(labels)), labels, rotation=60, ha="right", rotation_mode="anchor", size="x-small"
    )
    figure.colorbar(heatmap, ax=gradient_axes, ticks=[-limit, limit]).set_ticklabels(["negative", "positive"])


def _draw_feature_gradients(
    axes: Axes, title: str, feature_names: Sequence[str], totals: NDArray[np.float32]
) -> None:
    """Draw the largest of `totals`, the gradient of each feature."""
    top_indexes = np.argsort(np.abs(totals))[-_MAX_FEATURE_COUNT:]
    labels = [feature_names[index].replace("_", " ") for index in top_indexes]
    axes.barh(labels, totals[top_indexes], color=np.where(totals[top_indexes] > 0, ACCENT_COLOR, ALERT_COLOR))
    axes.set(title=title, xlabel="effect on the score", xticks=[0], xticklabels=[""])
    axes.grid(False)


def _build_saliency_figure(explanation: Explanation) -> Figure:
    figure = Figure((FULL_WIDTH, _FIGURE_HEIGHT), layout="constrained")
    outcome = "passes" if explanation.score >= 0 else "fails"
    figure.suptitle(f"{explanation.site} {outcome} the network, with a score of {explanation.score:.3g}")
    input_names = [name for name in _FEATURE_TITLES if name in explanation.feature_names]
    input_panel, *feature_panels = figure.subfigures(2 if input_names else 1, squeeze=False).flat
    if "image" in explanation.inputs:
        _draw_image_channels(input_panel, explanation.inputs["image"], explanation.gradients["image"])
        alt_rows = slice(ROWS_PER_ALLELE)
    else:
        _draw_fragment_rows(input_panel, explanation)
        alt_rows = slice(None)
    for panel in feature_panels:
        for axes, name in zip(
            panel.subplots(1, len(input_names), squeeze=False).flat, input_names, strict=True
        ):
            totals = np.atleast_2d(explanation.gradients[name])[alt_rows].sum(axis=0)
            _draw_feature_gradients(axes, _FEATURE_TITLES[name], explanation.feature_names[name], totals)
    return figure


def save_explanation(explanation: Explanation, path: Path) -> None:
    """Write the saliency plot to `path`, and each input and its gradient to the sidecar NAME.npz."""
    gradients = {f"{name}_gradient": values for name, values in explanation.gradients.items()}
    with use_report_style(), write_atomically(path) as temporary_path:
        write_figure(_build_saliency_figure(explanation), temporary_path)
        np.savez_compressed(
            temporary_path.with_suffix(".npz"), allow_pickle=False, **explanation.inputs, **gradients
        )
