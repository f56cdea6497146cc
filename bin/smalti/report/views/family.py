"""The view of one joint call: the new variants of a family or an individual, by origin."""

import json
from dataclasses import dataclass
from typing import NamedTuple

from smalti.calling.joint.metadata import NEW_ORIGINS
from smalti.report.compression import compress_text
from smalti.report.formatting import format_list
from smalti.report.pileup.joint_calls import read_joint_pileups, read_ranked_calls
from smalti.report.result_files import Record, ResultFile, ResultIndex, disambiguate_names, read_json
from smalti.report.views.base import Problem

ORIGIN_LABELS = dict(zip(NEW_ORIGINS, ("Post-zygotic", "De novo", "Parental mosaic"), strict=True))

_SUMMARY_KEYS = ("samples", "pass", "pass_by_origin", "parentage", "pairs", "warnings")
_TEXT_COLUMNS = ("individual", "parent", "gene", "consequence", "hgvs_c", "hgvs_p", "hotspot")
_NUMERIC_COLUMNS = ("father_af_hi", "mother_af_hi", *(f"{origin}_probability" for origin in NEW_ORIGINS))
_NUMERIC_SAMPLE_COLUMNS = ("alt_count", "depth", "af", "af_lo", "af_hi")
_MAX_TABLE_CELLS = 2000
"""Limits the size of the variant-by-sample tables, all of which are in the HTML."""
_STALE_PILEUPS_WARNING = (
    "The pileup plots are from an earlier joint call, and are omitted. Run joint-pileups again."
)


class OriginTable(NamedTuple):
    """The PASS calls with one origin.

    Attributes:
        call_count: Of the displayed `calls` and the others.
        calls: By descending QUAL. `rank` is a call's key in the pileup plots, and `samples` has its counts.
    """

    origin: str
    label: str
    call_count: int
    calls: list[Record]


@dataclass
class FamilyView:
    """The samples that `joint` called together."""

    name: str
    summary: Record
    origin_tables: list[OriginTable]
    compressed_pileups: str
    """A compressed JSON object that maps the rank of a call to each sample's name and pileup plot as SVG."""
    problems: list[Problem]

    @property
    def verdicts(self) -> set[str]:
        """The results of the checks of parentage and of identity."""
        return {pair["verdict"] for pair in (*self.summary["parentage"], *self.summary["pairs"])}


def _read_family_view(summary_file: ResultFile, name: str, summary: Record) -> FamilyView:
    samples = [sample["sample"] for sample in summary["samples"]]
    tsv_path = summary_file.get_sidecar(".joint.tsv")
    calls = read_ranked_calls(
        tsv_path,
        _MAX_TABLE_CELLS // len(samples),
        [*_TEXT_COLUMNS, *(f"{sample}:has_allele" for sample in samples)],
        [
            *_NUMERIC_COLUMNS,
            *(f"{sample}:{column}" for sample in samples for column in _NUMERIC_SAMPLE_COLUMNS),
        ],
    )
    has_swap = any(pair["verdict"] == "swap" for pair in summary["pairs"])
    problems = [Problem(name, warning, has_swap) for warning in summary["warnings"]]
    pileups_path = summary_file.get_sidecar(".joint.pileups.parquet")
    plots_by_rank = read_joint_pileups(pileups_path, tsv_path) if pileups_path.exists() else {}
    if plots_by_rank is None:
        problems.append(Problem(name, _STALE_PILEUPS_WARNING))
        plots_by_rank = {}
    for rank, call in enumerate(calls):
        call["rank"] = rank
        call["has_pileups"] = rank in plots_by_rank
        call["samples"] = [
            {column: call[f"{sample}:{column}"] for column in ("has_allele", *_NUMERIC_SAMPLE_COLUMNS)}
            for sample in samples
        ]
    origin_tables = [
        OriginTable(
            origin,
            label,
            summary["pass_by_origin"][origin],
            [call for call in calls if call["origin"] == origin],
        )
        for origin, label in ORIGIN_LABELS.items()
    ]
    return FamilyView(name, summary, origin_tables, compress_text(json.dumps(plots_by_rank)), problems)


def read_family_views(index: ResultIndex) -> list[FamilyView]:
    """Read each output of `joint` in `index`. A view is named after the first individual of each family."""
    summary_files = index.find_by_suffix(".joint.json")
    summaries = [read_json(summary_file.path, _SUMMARY_KEYS) for summary_file in summary_files]
    names = [
        format_list(list(dict.fromkeys(sample["family"] for sample in summary["samples"])))
        for summary in summaries
    ]
    return list(map(_read_family_view, summary_files, disambiguate_names(names, summary_files), summaries))
