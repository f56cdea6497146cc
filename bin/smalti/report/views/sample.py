"""The view of one sample: its QC, top calls and pileup plots."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from smalti.alignment.platforms import ILLUMINA, PLATFORMS
from smalti.core.errors import InputError
from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.genome.bases import reverse_complement
from smalti.report.compression import compress_text
from smalti.report.pileup.top_calls import (
    EXTRA_COLUMNS,
    FLANK_COLUMNS,
    append_missing_columns,
    read_pileups,
    read_top_calls,
)
from smalti.report.plots.calls import build_sensitivity_plot, build_spectrum_plot, build_vaf_plot
from smalti.report.plots.channels import format_substitution
from smalti.report.plots.figures import Plot
from smalti.report.result_files import (
    Record,
    ResultFile,
    ResultIndex,
    disambiguate_names,
    read_json,
    read_tsv,
)
from smalti.report.views.base import Problem
from smalti.report.views.spectrum import SpectrumView

_MIN_RECORD_COUNT = 50
"""A sample with fewer PASS calls is filled up to this many rows with its top filtered records."""
_QC_KEYS = (
    *("sample", "smalti_version", "assay", "depth", "depth_given", "sex", "sex_given", "callable_bases"),
    *("contamination", "error_rate", "oxidation", "deamination", "records", "pass"),
    *("by_filter", "by_class", "detection_limit", "sensitivity", "warnings"),
)
_OPTIONAL_QC_VALUES: Record = {
    **dict.fromkeys(("lod95", "max_vaf95", "lod95_indel", "max_vaf95_indel", "max_callable_vaf", "lod_goal")),
    **dict.fromkeys(("sensitivity_indel", "targets_below_goal", "allelic_imbalance", "segdup_only"), ()),
    "contamination_assessed": True,
    "platform": ILLUMINA.name,
    "platform_given": False,
    "settings": {},
    "target_count": 0,
    "target_count_below_goal": 0,
}
"""For the keys that release 0.1.0 did not write, and those that need targets."""
_TARGET_COLUMNS = ("bases", "callable_bases", "depth", "lod95", "lod95_indel", "sensitivity_0.1")
_STALE_PILEUPS_WARNING = "The pileup plots are from an earlier call set, and are omitted. Run pileups again."


@dataclass
class SampleView:
    """A called sample."""

    name: str
    qc: Record
    calls: pa.Table
    """The PASS calls by descending QUAL, then the top filtered records, with a `has_pileup` column."""
    compressed_pileups: str
    """A compressed JSON object that maps a row index of `calls` to its pileup plot as SVG."""
    compressed_flanks: str
    """A compressed JSON object that maps a row index of `calls` to its left and right flanking sequences."""
    targets_below_goal: list[Record]
    """The targets that the QC lists, with their rows of NAME.targets.tsv."""
    spectrum: SpectrumView | None
    problems: list[Problem]

    @cached_property
    def passing_calls(self) -> pa.Table:
        """The rows of `calls` whose FILTER is PASS."""
        return self.calls.filter(pc.field("filter") == "PASS")

    @property
    def platform_label(self) -> str:
        """The display name of the sequencing platform."""
        name = str(self.qc["platform"])
        return PLATFORMS[name].label if name in PLATFORMS else name

    @property
    def peak_sensitivity(self) -> Record | None:
        """The QC's row for the VAF of highest sensitivity; above it, mosaics are called heterozygous."""
        return max(self.qc["sensitivity"], key=lambda row: row["sensitivity"], default=None)

    @property
    def burden(self) -> Record | None:
        """The genome-wide mutation burden, if `spectrum` was run on this sample alone."""
        return self.spectrum.summary["burden"].get(self.qc["sample"]) if self.spectrum else None

    def build_plots(self) -> list[Plot]:
        """Return the sensitivity curve, the VAF histogram and the spectrum, where there are data."""
        plots = []
        if self.qc["sensitivity"]:
            plots.append(build_sensitivity_plot(self.qc["sensitivity"], self.qc["sensitivity_indel"]))
        if len(calls := self.passing_calls):
            channels = self.spectrum.summary["channels"] if self.spectrum else _count_channels(calls)
            plots.append(build_vaf_plot(calls["af"].to_numpy()))
            plots.append(build_spectrum_plot(channels))
        return plots


def _count_channels(calls: pa.Table) -> list[Record]:
    """Count the SNVs by SBS96 channel, which is named on the strand where REF is a pyrimidine."""
    channel_counts: Counter[str] = Counter()
    for context, ref, alt in zip(*calls.select(["context", "ref", "alt"]).to_pydict().values(), strict=True):
        if not context or len(ref) > 1 or len(alt) > 1:
            continue
        if context[1] in "AG":
            channel_counts[format_substitution(reverse_complement(context), reverse_complement(alt))] += 1
        else:
            channel_counts[format_substitution(context, alt)] += 1
    return [{"channel": channel, "calls": count} for channel, count in channel_counts.items()]


def _read_targets(path: Path, names: Sequence[str]) -> list[Record]:
    """Return the row of NAME.targets.tsv for each of `names`. Without that file, its values are None."""
    rows_by_name = {}
    if names and path.exists():
        table = read_tsv(path, ["name"], _TARGET_COLUMNS).filter(pc.field("name").isin(names))
        table = table.append_column("callable_fraction", pc.divide(table["callable_bases"], table["bases"]))
        rows_by_name = {row["name"]: row for row in table.to_pylist()}
    empty_row = dict.fromkeys((*_TARGET_COLUMNS, "callable_fraction"))
    return [rows_by_name.get(name, empty_row | {"name": name}) for name in names]


def _compress_flanks(calls: pa.Table) -> str:
    flanks = zip(*calls.select(FLANK_COLUMNS).to_pydict().values(), strict=True)
    return compress_text(json.dumps({row_index: pair for row_index, pair in enumerate(flanks) if any(pair)}))


def _read_sample_view(
    qc_file: ResultFile, name: str, qc: Record, spectrum: SpectrumView | None
) -> SampleView:
    tsv_path = qc_file.get_sidecar(".tsv")
    pileups_path = qc_file.get_sidecar(".pileups.parquet")
    warnings = [*qc["warnings"], *(spectrum.summary["warnings"] if spectrum else ())]
    calls = read_pileups(pileups_path, tsv_path) if pileups_path.exists() else None
    if calls is None:
        if pileups_path.exists():
            warnings.append(_STALE_PILEUPS_WARNING)
        calls = append_missing_columns(read_top_calls(tsv_path, _MIN_RECORD_COUNT))
    svg_by_row = {row_index: svg for row_index, svg in enumerate(calls["svg"].to_pylist()) if svg}
    view = SampleView(
        name=name,
        qc=qc,
        calls=calls.append_column("has_pileup", calls["svg"].is_valid()).drop_columns(list(EXTRA_COLUMNS)),
        compressed_pileups=compress_text(json.dumps(svg_by_row)),
        compressed_flanks=_compress_flanks(calls),
        targets_below_goal=_read_targets(qc_file.get_sidecar(".targets.tsv"), qc["targets_below_goal"]),
        spectrum=spectrum,
        problems=[Problem(name, warning) for warning in warnings],
    )
    if len(view.passing_calls) != qc["pass"]:
        raise InputError(
            qc_file.path,
            f"PASS call count mismatch: expected {qc['pass']:,}, "
            f"found {len(view.passing_calls):,} in the sample's calls",
        )
    return view


def _find_sample_spectrum(sample_name: str, spectra: Sequence[SpectrumView]) -> SpectrumView | None:
    """Return a spectrum of that sample alone, preferring one that is named after the sample."""
    matches = [spectrum for spectrum in spectra if spectrum.summary["samples"] == [sample_name]]
    return max(matches, key=lambda spectrum: spectrum.name == sample_name, default=None)


def read_sample_views(index: ResultIndex, spectra: Sequence[SpectrumView], threads: int) -> list[SampleView]:
    """Read each sample that has a QC file in `index`, and attach its single-sample spectrum."""
    qc_files = index.find_by_suffix(".qc.json")
    qc_records = [_OPTIONAL_QC_VALUES | read_json(qc_file.path, _QC_KEYS) for qc_file in qc_files]
    names = disambiguate_names([qc["sample"] for qc in qc_records], qc_files)
    sample_spectra = [_find_sample_spectrum(name, spectra) for name in names]
    jobs = zip(qc_files, names, qc_records, sample_spectra, strict=True)
    views = map_in_order(lambda job: _read_sample_view(*job), jobs, threads)
    return list(track_progress(views, len(names), "reading calls"))
