"""A group's PASS calls, and the Parquet file that stores each sample's pileup plots of the top ones."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from smalti.alignment.alignments import Alignments
from smalti.alignment.platforms import Platform
from smalti.core.errors import InputError, Source
from smalti.core.progress import track_progress
from smalti.io.site_notation import resolve_site
from smalti.io.tables import FileFormat, read_parquet, write_table
from smalti.report.pileup.drawing import render_svg
from smalti.report.pileup.fragments import collect_pileup
from smalti.report.pileup.layout import draw_pileup
from smalti.report.pileup.top_calls import compute_fingerprint
from smalti.report.result_files import Record, read_tsv

JOINT_PILEUPS_FORMAT = FileFormat("a group's pileups", 1)

_MAX_PLOTTED_FRAGMENTS = 8  # for each allele, so that a trio's plots fit on one screen
_SCHEMA = pa.schema({"rank": pa.int32(), "sample": pa.string(), "svg": pa.string()})


def read_ranked_calls(
    tsv_path: Path, max_count: int, text_columns: Sequence[str] = (), numeric_columns: Sequence[str] = ()
) -> list[Record]:
    """Return the top rows of NAME.joint.tsv, with the variant, its origin and QUAL, and the listed columns.

    The origins alternate, each by descending QUAL, so that a common one does not displace a rare one.
    """
    table = read_tsv(
        tsv_path, ["chrom", "ref", "alt", "origin", *text_columns], ["pos", "qual", *numeric_columns]
    )
    table = table.sort_by([("qual", "descending")])
    origin_counts: Counter[str] = Counter()
    ranks_in_origin = []
    for origin in table["origin"].to_pylist():
        ranks_in_origin.append(origin_counts[origin])
        origin_counts[origin] += 1
    row_indexes = sorted(range(len(table)), key=ranks_in_origin.__getitem__)[:max_count]
    return table.take(pa.array(row_indexes, pa.int64())).to_pylist()


def write_joint_pileups(
    alignments: Sequence[Alignments],
    platforms: Sequence[Platform],
    tsv_path: Path,
    output_path: Source,
    max_call_count: int,
) -> int:
    """Plot each sample at the top `max_call_count` rows of `read_ranked_calls`, and return the plot count."""
    calls = read_ranked_calls(tsv_path, max_call_count)
    ranks = sorted(range(len(calls)), key=lambda rank: (calls[rank]["chrom"], calls[rank]["pos"]))
    rows = []
    for rank in track_progress(ranks, len(ranks), "plotting pileups"):
        call = calls[rank]
        site = resolve_site(
            alignments[0].reference, call["chrom"], int(call["pos"]), call["ref"], call["alt"]
        )
        for sample_alignments, platform in zip(alignments, platforms, strict=True):
            name = sample_alignments.sample.name
            pileup = collect_pileup(
                sample_alignments, site, max_rows=_MAX_PLOTTED_FRAGMENTS, platform=platform
            )
            rows.append({"rank": rank, "sample": name, "svg": render_svg(draw_pileup(pileup, name))})
    provenance = {"calls": compute_fingerprint(tsv_path)}
    write_table(pa.Table.from_pylist(rows, _SCHEMA), output_path, JOINT_PILEUPS_FORMAT, provenance)
    return len(rows)


def read_joint_pileups(path: Path, tsv_path: Path) -> dict[int, list[tuple[str, str]]] | None:
    """Return each sample's name and SVG by the rank of the call, or None if `tsv_path` has changed since."""
    table, provenance = read_parquet(path, JOINT_PILEUPS_FORMAT)
    if not provenance:
        raise InputError(path, "was not written by smalti-mosaic joint-pileups")
    if provenance["calls"] != compute_fingerprint(tsv_path):
        return None
    plots_by_rank: dict[int, list[tuple[str, str]]] = {}
    for row in table.to_pylist():
        plots_by_rank.setdefault(row["rank"], []).append((row["sample"], row["svg"]))
    return plots_by_rank
