"""Rendering of the report: one self-contained HTML file that makes no network request."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from smalti.calling.genotyping.filters import FILTER_DESCRIPTIONS
from smalti.calling.genotyping.reasons import REASON_DESCRIPTIONS
from smalti.core.errors import Source
from smalti.core.files import write_atomically
from smalti.core.progress import track_progress
from smalti.report.call_table import build_call_columns
from smalti.report.compression import compress_text
from smalti.report.contents import ReportContents, read_contents
from smalti.report.formatting import TEMPLATE_FILTERS
from smalti.report.pileup.fragments import DEFAULT_FLANK_LENGTH
from smalti.report.pileup.layout import compute_site_x
from smalti.report.plots.figures import Plot, SvgRenderer, use_report_style
from smalti.report.provenance import (
    collect_calling_settings,
    collect_versions,
    summarize_provenance,
    write_versions,
)
from smalti.report.summary import group_problems, iter_findings
from smalti.report.views.family import ORIGIN_LABELS

_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"


class RenderedPlot(NamedTuple):
    """A plot, and its SVG as the page embeds it."""

    plot: Plot
    compressed_svg: str


def _render_plots(contents: ReportContents) -> dict[int, list[RenderedPlot]]:
    """Render every view's plots, keyed by the `id` of the view."""
    views = contents.plotted_views
    renderer = SvgRenderer()
    with use_report_style():
        return {
            id(view): [
                RenderedPlot(plot, compress_text(renderer.render(plot))) for plot in view.build_plots()
            ]
            for view in track_progress(views, len(views), "plotting")
        }


def _read_asset(name: str) -> str:
    return (_TEMPLATE_DIRECTORY / name).read_text(encoding="utf-8")


def _load_page_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(TEMPLATE_FILTERS)
    return environment.get_template("page.html.j2")


def write_report(
    input_paths: Sequence[Path],
    output_path: Source,
    title: str,
    threads: int = 1,
    versions_path: Source | None = None,
) -> int:
    """Write the HTML report, and return the number of distinct problems that it lists.

    Args:
        input_paths: Directories of results, or single output files.
        output_path: The HTML file to write.
        title: The page's title and heading.
        threads: The number of threads that read results.
        versions_path: A YAML file to write the software versions to.
    """
    contents = read_contents(input_paths, threads)
    plots_by_view_id = _render_plots(contents)
    problem_groups = group_problems(contents)
    versions = collect_versions(contents)
    script = "".join(map(_read_asset, ("page.js", "calls.js", "families.js")))
    page = _load_page_template().stream(
        vars(contents),
        title=title,
        findings=list(iter_findings(contents)),
        problem_groups=problem_groups,
        get_plots=lambda view: plots_by_view_id[id(view)],
        call_columns=build_call_columns(contents.samples, contents.carrier_counts),
        filter_descriptions=FILTER_DESCRIPTIONS,
        reason_descriptions=REASON_DESCRIPTIONS,
        origin_labels=ORIGIN_LABELS,
        pileup_site_x=compute_site_x(DEFAULT_FLANK_LENGTH),
        provenance=summarize_provenance(contents),
        calling_settings=collect_calling_settings(contents),
        versions=versions,
        stylesheet=Markup(_read_asset("report.css")),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with write_atomically(output_path) as temporary_path:
        page.dump(str(temporary_path), encoding="utf-8", errors="replace")
    if versions_path:
        write_versions(versions, versions_path)
    return len(problem_groups)
