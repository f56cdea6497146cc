"""A sample's top-ranked calls, and the Parquet file that stores them with their pileup plots.

A genome's table of calls has millions of rows. With this file, the report reads neither them nor the BAM.
"""

import hashlib
import os
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from smalti.alignment.alignments import Alignments
from smalti.alignment.platforms import Platform
from smalti.calling.output.calls import (
    CALLS_SCHEMA,
    REQUIRED_CALL_COLUMNS,
    USER_TEXT_COLUMNS,
    complete_calls_table,
)
from smalti.core.errors import InputError, Source, translate_read_errors
from smalti.core.progress import track_progress
from smalti.genome.bases import decode_bases
from smalti.genome.reference import Reference
from smalti.io.site_notation import resolve_site
from smalti.io.tables import FileFormat, open_parquet_writer, read_parquet, unescape_formulas
from smalti.report.pileup.drawing import render_svg
from smalti.report.pileup.fragments import collect_pileup
from smalti.report.pileup.layout import draw_pileup

PILEUPS_FORMAT = FileFormat("pileups", 1)

FLANK_COLUMNS = ("left_flank", "right_flank")
EXTRA_COLUMNS = ("svg", *FLANK_COLUMNS)
"""The string columns that follow those of CALLS_SCHEMA. Each is null in the lower-ranked rows."""

_FLANK_LENGTH = 200
"""In bases: enough to place the primers of a Sanger or amplicon assay."""
_MAX_FLANKED_ROW_COUNT = 2000
"""Limits the size of the report, in which a row's flanks take about 170 bytes."""

_RANK_ORDER = [("qual", "descending"), ("chrom", "ascending"), ("pos", "ascending"), ("alt", "ascending")]
_TSV_DESCRIPTION = "a table of calls"

_FINGERPRINT_BYTE_COUNT = 1 << 20
"""The TSV is identified by its size and the hash of this prefix, since it may be hundreds of MB."""


def read_top_calls(tsv_path: Source, min_count: int) -> pa.Table:
    """Read all PASS calls by descending QUAL, then the best filtered records up to `min_count` rows."""
    passing_tables = [CALLS_SCHEMA.empty_table()]
    filtered_calls = CALLS_SCHEMA.empty_table()
    with translate_read_errors(tsv_path, _TSV_DESCRIPTION), pa.input_stream(os.fspath(tsv_path)) as stream:
        reader = pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(use_threads=False),
            pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=CALLS_SCHEMA, null_values=[""], strings_can_be_null=True),
        )
        if missing_columns := [name for name in REQUIRED_CALL_COLUMNS if name not in reader.schema.names]:
            raise InputError(
                tsv_path, f"has no column {missing_columns[0]}; specify the TSV that was written with the VCF"
            )
        for batch in reader:
            calls = complete_calls_table(pa.table(batch))
            is_passing = pc.equal(calls["filter"], "PASS")
            passing_tables.append(calls.filter(is_passing))
            filtered_calls = pa.concat_tables([filtered_calls, calls.filter(pc.invert(is_passing))])
            if len(filtered_calls) > min_count:
                filtered_calls = filtered_calls.take(
                    pc.select_k_unstable(filtered_calls, min_count, _RANK_ORDER)
                )
    passing_calls = pa.concat_tables(passing_tables).sort_by(_RANK_ORDER)
    filtered_count = max(min_count - len(passing_calls), 0)
    top_calls = pa.concat_tables([passing_calls, filtered_calls.sort_by(_RANK_ORDER)[:filtered_count]])
    for column in USER_TEXT_COLUMNS:
        values = unescape_formulas(top_calls[column])
        top_calls = top_calls.set_column(CALLS_SCHEMA.get_field_index(column), column, values)
    return top_calls


def compute_fingerprint(tsv_path: Source) -> str:
    """Return a text that changes whenever the table of calls is rewritten with other rows."""
    with translate_read_errors(tsv_path, _TSV_DESCRIPTION), Path(tsv_path).open("rb") as tsv_file:
        digest = hashlib.sha256(tsv_file.read(_FINGERPRINT_BYTE_COUNT)).hexdigest()
        return f"{Path(tsv_path).stat().st_size}:{digest}"


def _fetch_flanks(reference: Reference, row: dict[str, Any]) -> tuple[str, str]:
    """Return the forward-strand sequences before and after a call's REF, clipped to its contig."""
    contig = reference.contigs.resolve_alias(row["chrom"]) or row["chrom"]
    start = row["pos"] - 1
    end = start + len(row["ref"])
    return (
        decode_bases(reference.fetch(contig, max(start - _FLANK_LENGTH, 0), start)),
        decode_bases(reference.fetch(contig, end, min(end + _FLANK_LENGTH, reference.lengths[contig]))),
    )


def append_missing_columns(calls: pa.Table) -> pa.Table:
    """Return a table of CALLS_SCHEMA and EXTRA_COLUMNS, with nulls in the columns that `calls` lacks."""
    table = complete_calls_table(calls)
    for name in EXTRA_COLUMNS:
        values = calls[name] if name in calls.column_names else pa.nulls(len(calls), pa.string())
        table = table.append_column(name, values)
    return table


def write_pileups(
    alignments: Alignments, platform: Platform, tsv_path: Source, output_path: Source, max_plot_count: int
) -> int:
    """Write the result of `read_top_calls` with EXTRA_COLUMNS, and return the number of plots.

    Args:
        alignments: The reads that the calls were made from.
        tsv_path: The sample's table of calls.
        output_path: The Parquet file to write.
        max_plot_count: The number of top rows to plot. `svg` is null in the other rows.
    """
    calls = read_top_calls(tsv_path, max_plot_count)
    rows = calls[: max(max_plot_count, _MAX_FLANKED_ROW_COUNT)].to_pylist()
    # A record without QUAL has no reads, or is not a small variant of this reference.
    row_indexes = [row_index for row_index, row in enumerate(rows) if row["qual"] is not None]
    row_indexes.sort(key=lambda row_index: (rows[row_index]["chrom"], rows[row_index]["pos"]))
    columns: dict[str, list[str | None]] = {name: [None] * len(calls) for name in EXTRA_COLUMNS}
    for row_index in track_progress(row_indexes, len(row_indexes), "plotting pileups"):
        row = rows[row_index]
        site = resolve_site(alignments.reference, row["chrom"], row["pos"], row["ref"], row["alt"])
        if row_index < max_plot_count:
            pileup = collect_pileup(alignments, site, platform=platform)
            columns["svg"][row_index] = render_svg(draw_pileup(pileup))
        for name, flank in zip(FLANK_COLUMNS, _fetch_flanks(alignments.reference, row), strict=True):
            columns[name][row_index] = flank
    for name, values in columns.items():
        calls = calls.append_column(name, pa.array(values, pa.string()))
    provenance = {"calls": compute_fingerprint(tsv_path)}
    with open_parquet_writer(output_path, calls.schema, PILEUPS_FORMAT, provenance) as writer:
        writer.write_table(calls)
    return len(calls) - calls["svg"].null_count


def read_pileups(path: Source, tsv_path: Source) -> pa.Table | None:
    """Read the output of `write_pileups`, or return None if `tsv_path` exists and has changed since."""
    calls, provenance = read_parquet(path, PILEUPS_FORMAT)
    if not provenance:
        raise InputError(path, "was not written by smalti-mosaic pileups")
    is_stale = Path(tsv_path).exists() and provenance["calls"] != compute_fingerprint(tsv_path)
    return None if is_stale else append_missing_columns(calls)
