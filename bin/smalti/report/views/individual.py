"""The view of one individual: the variants that `recount` counted in each tissue."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from smalti.core.statistics import compute_wilson_interval
from smalti.report.result_files import (
    Record,
    ResultFile,
    ResultIndex,
    read_json,
    read_tsv,
)
from smalti.report.views.base import Problem

_SUMMARY_KEYS = ("individual", "samples", "control", "pairs", "by_filter", "warnings")
_NUMERIC_SAMPLE_FIELDS = ("alt_count", "depth")
_MAX_TABLE_CELLS = 2000
"""Limits the size of the variant-by-tissue table, all of which is in the HTML."""


@dataclass
class IndividualView:
    """The recounted samples of one individual."""

    name: str
    summary: Record
    variants: list[Record]
    """The displayed rows of the variant-by-tissue table, by descending number of tissues."""
    sharing_histogram: Counter[int]
    """Maps a number of tissues to the number of variants that are present in that many."""

    @property
    def has_sample_swap(self) -> bool:
        """Whether any two samples have discordant germline genotypes."""
        return any(pair["verdict"] == "swap" for pair in self.summary["pairs"])

    @property
    def variant_count(self) -> int:
        """The number of recounted variants, displayed or not."""
        return self.sharing_histogram.total()

    @property
    def shared_variant_count(self) -> int:
        """The number of variants that are present in more than one tissue."""
        return sum(count for tissue_count, count in self.sharing_histogram.items() if tissue_count > 1)

    @property
    def problems(self) -> list[Problem]:
        """The warnings of `recount`, which are critical after a sample swap."""
        return [Problem(self.name, warning, self.has_sample_swap) for warning in self.summary["warnings"]]


def _list_tissue_cells(table: pa.Table, sample: str) -> list[Record]:
    """Return the sample's counts in each row, with the interval that a call with those counts has.

    The interval in the file is the exact one, which decides the status, and is slightly wider.
    """
    columns = {field: table[f"{sample}:{field}"] for field in ("status", *_NUMERIC_SAMPLE_FIELDS)}
    alt_counts, depths = (columns[field].fill_null(0).to_numpy() for field in _NUMERIC_SAMPLE_FIELDS)
    is_uncovered = depths == 0
    columns["af"] = pa.array(alt_counts / np.maximum(depths, 1), mask=is_uncovered)
    for field, bounds in zip(("af_lo", "af_hi"), compute_wilson_interval(alt_counts, depths), strict=True):
        # A sample's TSV has four significant digits.
        columns[field] = pa.array(np.strings.mod("%.4g", bounds.round(8)).astype(float), mask=is_uncovered)
    return pa.table(columns).to_pylist()


def _read_individual_view(summary_file: ResultFile) -> IndividualView:
    summary = read_json(summary_file.path, _SUMMARY_KEYS)
    samples = summary["samples"]
    table = read_tsv(
        summary_file.get_sidecar(".tsv"),
        ["chrom", "ref", "alt", "filter", *(f"{sample}:status" for sample in samples)],
        [
            "pos",
            "present_in",
            *(f"{sample}:{field}" for sample in samples for field in _NUMERIC_SAMPLE_FIELDS),
        ],
    ).sort_by([("present_in", "descending")])
    displayed_rows = table[: _MAX_TABLE_CELLS // len(samples)]
    cells_by_sample = [_list_tissue_cells(displayed_rows, sample) for sample in samples]
    variants = [
        variant | {"tissues": cells}
        for variant, *cells in zip(displayed_rows.to_pylist(), *cells_by_sample, strict=True)
    ]
    sharing_histogram = Counter(int(tissue_count or 0) for tissue_count in table["present_in"].to_pylist())
    return IndividualView(summary["individual"], summary, variants, sharing_histogram)


def read_individual_views(index: ResultIndex) -> list[IndividualView]:
    """Read each output of `recount` in `index`."""
    return [_read_individual_view(summary_file) for summary_file in index.find_by_suffix(".tissues.json")]
