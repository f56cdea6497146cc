"""The view of a mutation spectrum. A group's has its own panel; a single sample's is in the sample's."""

from dataclasses import dataclass, field

from smalti.report.plots.calls import build_spectrum_plot
from smalti.report.plots.figures import Plot
from smalti.report.result_files import Record, ResultFile, ResultIndex, read_json, read_tsv
from smalti.report.views.base import Problem
from smalti.report.views.comparison import read_comparison_view

_SUMMARY_KEYS = ("name", "samples", "calls", "channels", "excess", "burden", "mean_burden", "warnings")
_ENRICHMENT_COLUMNS = ("n_sites", "expected", "observed", "ratio", "ratio_lo", "ratio_hi")
_MAX_FEATURE_ROWS = 200


@dataclass(eq=False)
class SpectrumView:
    """The outputs of one `spectrum` command."""

    summary_file: ResultFile
    name: str
    summary: Record
    enriched_features: list[Record] = field(default_factory=list)
    """The displayed rows of `spectrum --features`, by descending lower bound of the enrichment."""
    feature_count: int = 0

    @property
    def problems(self) -> list[Problem]:
        """The warnings of `spectrum`."""
        return [Problem(self.name, warning) for warning in self.summary["warnings"]]

    @property
    def notes(self) -> list[str]:
        """The reasons why an estimate is missing. Release 0.1.0 wrote them as warnings."""
        return list(self.summary.get("notes", ()))

    def build_plots(self) -> list[Plot]:
        """Return the spectrum and its rate ratios over the germline model, where there are data."""
        plots = [build_spectrum_plot(self.summary["channels"])] if self.summary["calls"] else []
        comparison_path = self.summary_file.get_sidecar(".germline.parquet")
        if comparison_path.exists():
            plots.append(read_comparison_view(comparison_path).ratio_plot)
        return plots


def _read_spectrum_view(summary_file: ResultFile) -> SpectrumView:
    summary = read_json(summary_file.path, _SUMMARY_KEYS)
    enrichment_path = summary_file.get_sidecar(".enrichment.tsv")
    if not enrichment_path.exists():
        return SpectrumView(summary_file, summary["name"], summary)
    features = read_tsv(enrichment_path, ["name"], _ENRICHMENT_COLUMNS)
    top_features = features.sort_by([("ratio_lo", "descending")])[:_MAX_FEATURE_ROWS]
    return SpectrumView(summary_file, summary["name"], summary, top_features.to_pylist(), len(features))


def read_spectrum_views(index: ResultIndex) -> list[SpectrumView]:
    """Read each output of `spectrum` in `index`."""
    return [_read_spectrum_view(summary_file) for summary_file in index.find_by_suffix(".spectrum.json")]
