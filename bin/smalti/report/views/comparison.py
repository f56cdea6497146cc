"""The view of a comparison of two rate models."""

from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.compute as pc

from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.rates.analysis.compare import COMPARISON_FORMAT
from smalti.rates.columns import read_context_table
from smalti.report.plots.channels import add_substitution_names
from smalti.report.plots.figures import Plot
from smalti.report.plots.rates import build_comparison_plots, select_top_differences
from smalti.report.result_files import Record, ResultIndex
from smalti.report.views.base import Problem

_EDGE_COLUMNS = (
    *("level", "context", "ref", "alt", "log_ratio", "log_ratio_sd"),
    *("p_overlap", "phi_overlap", "different"),
)


@dataclass
class ComparisonView:
    """An output of `smalti-rates compare`."""

    name: str
    first_name: str
    second_name: str
    edge_count: int
    different_edge_count: int
    top_edges: list[Record]
    """The displayed edges that differ, most significant first."""
    plots: list[Plot]
    problems: list[Problem] = field(default_factory=list)

    @property
    def ratio_plot(self) -> Plot:
        """The plot of rate ratios by trinucleotide."""
        return self.plots[-1]

    def build_plots(self) -> list[Plot]:
        """Return the plots of the listed differences and of the rate ratios."""
        return self.plots


def read_comparison_view(path: Path) -> ComparisonView:
    """Read one comparison table in Parquet format."""
    edges, provenance = read_context_table(path, COMPARISON_FORMAT, _EDGE_COLUMNS)
    first_name = provenance.get("a", "A")
    second_name = provenance.get("b", "B")
    different_edges = edges.filter(pc.field("different"))
    return ComparisonView(
        name=f"{first_name} versus {second_name}",
        first_name=first_name,
        second_name=second_name,
        edge_count=len(edges),
        different_edge_count=len(different_edges),
        top_edges=add_substitution_names(select_top_differences(edges).to_pylist()),
        plots=build_comparison_plots(edges, first_name, second_name),
    )


def read_comparison_views(index: ResultIndex, threads: int) -> list[ComparisonView]:
    """Read each comparison in `index`, except those that a spectrum's panel displays."""
    spectrum_paths = {
        summary_file.get_sidecar(".germline.parquet")
        for summary_file in index.find_by_suffix(".spectrum.json")
    }
    paths = [path for path, _ in index.find_by_format(COMPARISON_FORMAT) if path not in spectrum_paths]
    return list(
        track_progress(map_in_order(read_comparison_view, paths, threads), len(paths), "reading comparisons")
    )
