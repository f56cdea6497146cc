"""The calls of all samples, as the columns that calls.js sorts and filters."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from smalti.report.result_files import ResultIndex, has_tsv_column, read_tsv
from smalti.report.views.sample import SampleView

MAX_CALL_COUNT = 200_000
"""Limits the rows embedded in the page, so that a browser can still sort and filter them."""

_CALL_COLUMNS = (
    *("chrom", "pos", "ref", "alt", "qual", "filter", "reason", "class"),
    *("depth", "alt_count", "af", "af_lo", "af_hi"),
    *("context", "rate", "count_odds", "network_odds", "haplotypes", "population_af", "gene", "region"),
    *("transcript", "transcript_gene", "consequence", "hgvs_c", "hgvs_p"),
    *("homopolymer", "dinucleotide", "has_pileup"),
)


class CarrierCounts(NamedTuple):
    """The unrelated individuals in whom a call's allele passed, and those with reads that support it."""

    unrelated_carriers: int
    unrelated_with_reads: int


type CarrierCountsByCall = dict[tuple[str, str, int, str, str], CarrierCounts]
"""Keyed by sample name, contig, position, REF and ALT."""


def read_carrier_counts(index: ResultIndex) -> CarrierCountsByCall:
    """Read the carrier counts from each calls.tsv in `index`, the output of `smalti-mosaic table`.

    A hotspot has none, since its recurrence is no sign of an artifact.
    """
    counts_by_call = {}
    for path in index.find_by_name("calls.tsv"):
        if not has_tsv_column(path, "unrelated_carriers"):
            continue  # the table of a sample or an individual that is named "calls"
        table = read_tsv(path, ["sample", "chrom", "ref", "alt"], ["pos", *CarrierCounts._fields])
        if has_tsv_column(path, "hotspot"):
            table = table.filter(
                pc.not_equal(pc.ascii_lower(read_tsv(path, ["hotspot"], [])["hotspot"]), "true")
            )
        for sample, contig, ref, alt, position, *counts in zip(*table.to_pydict().values(), strict=True):
            counts_by_call[sample, contig, int(position), ref, alt] = CarrierCounts(*map(int, counts))
    return counts_by_call


def _compute_row_limit(row_counts: Sequence[int]) -> int:
    """Return the largest per-sample row limit that keeps the total within MAX_CALL_COUNT."""
    remaining_capacity = MAX_CALL_COUNT
    for index, row_count in enumerate(sorted(row_counts)):
        equal_quota = remaining_capacity // (len(row_counts) - index)
        if row_count > equal_quota:
            return equal_quota
        remaining_capacity -= row_count
    return MAX_CALL_COUNT


def _convert_to_json_values(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_floating(column.type):
        # JSON has no infinity. The cast through strings keeps the shortest decimal form of a float32.
        finite_values = pc.if_else(pc.is_finite(column), column, None)
        return finite_values.cast(pa.string()).cast(pa.float64()).to_pylist()
    return (column.cast(pa.int8()) if pa.types.is_boolean(column.type) else column).to_pylist()


def build_call_columns(
    samples: Sequence[SampleView], carrier_counts: CarrierCountsByCall
) -> dict[str, list[Any]]:
    """Concatenate the samples' calls into JSON-serialisable columns.

    `sample_index` indexes `samples`. `row_index` indexes that sample's calls and pileup plots.
    """
    if not samples:
        return {"sample_index": []}
    row_limit = _compute_row_limit([len(sample.calls) for sample in samples])
    tables = [sample.calls.select(_CALL_COLUMNS)[:row_limit] for sample in samples]
    calls = pa.concat_tables(tables)
    columns = {name: _convert_to_json_values(calls[name]) for name in _CALL_COLUMNS}
    columns["sample_index"] = [index for index, table in enumerate(tables) for _ in range(len(table))]
    columns["row_index"] = [row_index for table in tables for row_index in range(len(table))]
    sample_names = (samples[index].name for index in columns["sample_index"])
    call_keys = zip(
        sample_names, columns["chrom"], columns["pos"], columns["ref"], columns["alt"], strict=True
    )
    counts_by_row = [carrier_counts.get(call_key) for call_key in call_keys]
    for name in CarrierCounts._fields:
        columns[name] = [None if counts is None else getattr(counts, name) for counts in counts_by_row]
    return columns
