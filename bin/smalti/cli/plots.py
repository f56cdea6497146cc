"""The `--plot` option of the analysis commands."""

__lazy_modules__ = ["smalti.report.contents", "smalti.report.plots.figures"]

from pathlib import Path
from typing import Annotated

import typer

from smalti.report.contents import build_result_plots
from smalti.report.plots.figures import save_plots

_IMAGE_SUFFIXES = (".png", ".svg", ".pdf")


def check_image_path(path: Path | None) -> Path | None:
    """Return `path` if its suffix is that of a supported image format."""
    if path and path.suffix.lower() not in _IMAGE_SUFFIXES:
        raise typer.BadParameter(f"the name must end in one of {', '.join(_IMAGE_SUFFIXES)}")
    return path


PlotFile = Annotated[
    Path | None,
    typer.Option(callback=check_image_path, help="Also save the result's plots: .png, .svg or .pdf."),
]


def plot_results(results_path: Path, plot_path: Path | None) -> None:
    """Save the report's plots of the results that a command wrote, unless `plot_path` is None."""
    if plot_path:
        save_plots(build_result_plots(results_path), plot_path)
