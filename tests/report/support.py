"""Writers of output files with specified values, and helpers that build a report from them."""

import json

import pyarrow as pa

from smalti.calling.output import records
from smalti.calling.output.calls import CALLS_SCHEMA
from smalti.report.contents import read_contents
from smalti.report.summary import iter_findings
from tests.calling.calls import run_mosaic

_DEFAULT_CALL = {
    "chrom": "chr1",
    "ref": "C",
    "alt": "T",
    "qual": 50,
    "filter": "PASS",
    "class": "mosaic",
    "context": "ACG",
    "depth": 200,
    "alt_count": 20,
    "af_lo": 0.001,
    "af_hi": 0.6,
}

_DEFAULT_QC = {
    "format_version": 1,
    "smalti_version": "0.0.1",
    "assay": "genome",
    "depth": 200,
    "depth_given": False,
    "sex": "female",
    "sex_given": False,
    "callable_bases": 2_700_000_000,
    **dict.fromkeys(["contamination", "error_rate", "oxidation", "deamination"], 0.0001),
    "by_filter": {},
    "by_class": {},
    "detection_limit": 0.05,
    "sensitivity": [
        {
            "fraction": vaf,
            "sensitivity": sensitivity,
            "sensitivity_lo": 0.9 * sensitivity,
            "sensitivity_hi": sensitivity,
        }
        for vaf, sensitivity in ((0.01, 0.1), (0.05, 0.7), (0.2, 1))
    ],
    "warnings": [],
}


def write_calls(path, calls):
    """Write a TSV of calls and return its rows. Each of `calls` overrides fields of a default PASS call."""
    rows = [_DEFAULT_CALL | {"pos": position} | call for position, call in enumerate(calls, 1)]
    table = pa.Table.from_pylist(
        [row | {"af": row["alt_count"] / row["depth"]} for row in rows], CALLS_SCHEMA
    )
    path.write_bytes(
        records.TSV_HEADER + (records.format_tsv_rows(records.cast_columns_to_text(table)) if rows else b"")
    )
    return rows


def write_sample(directory, stem, calls=(), **qc_overrides):
    """Write a sample's TSV of calls and its QC file."""
    directory.mkdir(parents=True, exist_ok=True)
    rows = write_calls(directory / f"{stem}.tsv", calls)
    counts = {"sample": stem, "records": len(rows), "pass": sum(row["filter"] == "PASS" for row in rows)}
    (directory / f"{stem}.qc.json").write_text(json.dumps(_DEFAULT_QC | counts | qc_overrides))


def write_run_file(directory, **overrides):
    run = {"failures": {}, "parameters": {}, "versions": {}} | overrides
    (directory / "run.json").write_text(json.dumps(run))


def read_results(*input_paths):
    return read_contents(input_paths, threads=1)


def list_findings(*input_paths):
    return [f"{finding.headline}. {finding.detail}" for finding in iter_findings(read_results(*input_paths))]


def render_report(directory, **options):
    run_mosaic("report", directory, out=directory / "report.html", **options)
    return (directory / "report.html").read_text()
