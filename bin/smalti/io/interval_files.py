"""Interval files: BED, also as spreadsheets export it, Picard and GATK interval lists, and UCSC tables."""

import csv
import itertools
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from smalti.core import limits
from smalti.core.errors import InputError, Source
from smalti.genome.assembly import AssemblyMismatchError, check_declared_lengths, check_shared_contig
from smalti.genome.contigs import format_names
from smalti.genome.reference import Reference
from smalti.genome.regions import IntervalArray, Regions, merge_intervals
from smalti.io.completeness import MAX_POSITION
from smalti.io.delimited import is_gzipped, open_text, read_lines
from smalti.io.interval_layouts import (
    COMMENT_OR_EMPTY_PATTERN,
    IntervalLayout,
    detect_layout,
    has_suffix,
    parse_sequence_dictionary,
)
from smalti.io.vcf_reader import expand_globs

# R writes 100000 as 1e+05, which is exact and accepted. A spreadsheet's 1.23E+08 may have been rounded.
_COORDINATE_PATTERN = re.compile(
    r"(\d{1,18}|\d{1,3}(,\d{3}){1,5})(\.0)?|\d(\.\d{1,5})?e\+(0[5-9]|10)", re.ASCII
)
# A whole field with spaces as thousands separators, which would otherwise be split at them.
_SPACED_NUMBER_PATTERN = re.compile(r'(?<=[\t;,"])\d{1,3}([ \u00a0\u202f]\d{3})+(?=[\t;,"]|\s*$)')
# Distinguishes a malformed first record from a title or a header line.
_MALFORMED_RECORD_PATTERN = re.compile(r"[\s,;:]\W*\d[\d.,eE+]*[\s,;-]+\W*\d|^\S+\t([^\t]*\t)?\d+(\t|\s*$)")
_REGION_STRING_PATTERN = re.compile(
    r"(?P<contig>\S+):(?P<start>\d[\d,]*)(?:-(?P<end>\d[\d,]*)|(?P<is_open>\+))?", re.ASCII
)
_UNQUOTED_CONTIG_PATTERN = re.compile(r'[^\s,;"#]+')
# A file with a longer header is read by the line parser. GRCh38's sequence dictionary has 600,000.
_MAX_HEADER_CHARACTERS = 1 << 20
# Bounds the search for the first record, so that a large file of another type fails quickly.
_MAX_TITLE_LINES = 20
_MAX_EXCERPT_LENGTH = 60

logger = logging.getLogger(__name__)


class IntervalRecord(NamedTuple):
    """One 0-based half-open interval. `name` is a BED's fourth column or its equivalent, or empty."""

    contig: str
    start: int
    end: int
    name: str


class _FileIntervals(NamedTuple):
    """A file's unmerged intervals by the reference's contig name, and their number on each other contig."""

    by_contig: dict[str, list[IntervalArray]]
    unknown_contig_counts: Counter[str]


def read_regions(path: Source, reference: Reference) -> Regions:
    """Return the union of a file's records (see `read_interval_records`), in the reference's contig order."""
    return _merge_files(path, [path], reference)


def read_masks(patterns: Sequence[Source], reference: Reference) -> Regions:
    """Return the union of the interval files that paths and globs name."""
    if not patterns:
        return {}
    return _merge_files(format_names(map(str, patterns)), expand_globs(patterns), reference)


def _merge_files(source: Source, paths: Iterable[Source], reference: Reference) -> Regions:
    """Return the union of files, of which some may be empty or have only contigs that the reference lacks."""
    chunks_by_contig: dict[str, list[IntervalArray]] = defaultdict(list)
    unknown_contig_counts: Counter[str] = Counter()
    for path in paths:
        intervals = _read_standard_table(path, reference) or _read_any_dialect(path, reference)
        unknown_contig_counts += intervals.unknown_contig_counts
        for contig, chunks in intervals.by_contig.items():
            chunks_by_contig[contig] += chunks
    _report_unknown_contigs(source, reference, unknown_contig_counts, bool(chunks_by_contig))
    return {
        contig: merge_intervals(np.vstack(chunks_by_contig[contig]))
        for contig in reference.lengths
        if contig in chunks_by_contig
    }


def _read_any_dialect(path: Source, reference: Reference) -> _FileIntervals:
    records, unknown_contig_counts = _read_records(path, reference)
    rows_by_contig = defaultdict(list)
    for record in records:
        rows_by_contig[record.contig].append((record.start, record.end))
    by_contig = {contig: [np.array(rows)] for contig, rows in rows_by_contig.items()}
    return _FileIntervals(by_contig, unknown_contig_counts)


def read_interval_records(path: Source, reference: Reference) -> list[IntervalRecord]:
    """Return a file's records in file order, with the reference's contig names and clipped to contig ends.

    Records on contigs that the reference lacks are skipped, and their count is logged.
    """
    records, unknown_contig_counts = _read_records(path, reference)
    _report_unknown_contigs(path, reference, unknown_contig_counts, has_known_contig=bool(records))
    return records


def _read_records(path: Source, reference: Reference) -> tuple[list[IntervalRecord], Counter[str]]:
    records = []
    unknown_contig_counts: Counter[str] = Counter()
    for line_number, (contig_alias, start, end, name) in _parse_lines(path, reference):
        if start < 0:
            raise InputError(path, f"line {line_number}: the start is 0, but this format is 1-based")
        if end < start:
            raise InputError(path, f"line {line_number}: the end, {end}, is before the start")
        contig = reference.contigs.resolve_alias(contig_alias)
        if contig is None:
            unknown_contig_counts[contig_alias] += 1
            continue
        contig_length = reference.lengths[contig]
        if start > contig_length:
            evidence = f"the start, {start}, is past the end of {contig} in {reference.path}, {contig_length}"
            raise AssemblyMismatchError(path, f"line {line_number}: {evidence}")
        records.append(IntervalRecord(contig, start, min(end, contig_length), name))
    return records, unknown_contig_counts


def _inspect_header(path: Source, lines: Sequence[str], reference: Reference) -> tuple[IntervalLayout, int]:
    """Return the layout, and the number of leading comment lines, whose contig lengths are checked."""
    comment_lines = list(itertools.takewhile(COMMENT_OR_EMPTY_PATTERN.match, lines))
    check_declared_lengths(path, parse_sequence_dictionary(comment_lines), reference)
    return detect_layout(path, lines[: len(comment_lines) + _MAX_TITLE_LINES]), len(comment_lines)


def _parse_lines(path: Source, reference: Reference) -> Iterator[tuple[int, IntervalRecord]]:
    """Yield each record with its 1-based line number. Only a title or a header may precede the first."""
    lines = read_lines(path)
    layout, comment_count = _inspect_header(path, lines, reference)
    _check_last_line(path, lines[comment_count:][-2:])
    is_gatk_list = has_suffix(path, ".list", ".intervals")
    is_in_header = True
    for line_number, line in enumerate(lines, 1):
        if COMMENT_OR_EMPTY_PATTERN.match(line):
            continue
        if record := _parse_record(line, layout) or _parse_region_string(line, reference, is_gatk_list):
            is_in_header = False
            yield line_number, record
        elif (
            not is_in_header
            or line_number > comment_count + _MAX_TITLE_LINES
            or _MALFORMED_RECORD_PATTERN.search(line)
        ):
            message = f"expected a contig, a start and an end, found {line.strip()[:_MAX_EXCERPT_LENGTH]!r}"
            raise InputError(path, f"line {line_number}: {message}")


def _check_last_line(path: Source, last_lines: Sequence[str]) -> None:
    """Raise an InputError if the second of two lines is unterminated, and lacks columns of the first."""
    match last_lines:
        case [previous_line, line] if not line.endswith("\n") and "\t" in line:
            if len(line.split("\t")) < len(previous_line.rstrip().split("\t")):
                raise InputError(path, "is truncated: its last line has fewer columns, and no line feed")


def _parse_record(line: str, layout: IntervalLayout) -> IntervalRecord | None:
    line = _SPACED_NUMBER_PATTERN.sub(lambda match: "".join(match[0].split()), line)
    for delimiter in "\t;, ":
        reader = csv.reader([line.strip()], delimiter=delimiter, skipinitialspace=True)
        fields = dict(enumerate(field.strip() for field in next(reader)))
        coordinates = [fields.get(layout.start_column, ""), fields.get(layout.end_column, "")]
        contig = fields.get(layout.contig_column, "")
        # Split at its commas, chr1:1,000-2,000,000 would pass for a record.
        if all(map(_COORDINATE_PATTERN.fullmatch, coordinates)) and not (delimiter == "," and ":" in contig):
            start, end = map(_parse_coordinate, coordinates)
            return IntervalRecord(
                contig, start - layout.first_coordinate, end, fields.get(layout.name_column, "")
            )
    # The line may mix tabs and spaces as delimiters.
    return _parse_record(" ".join(line.split()), layout) if "\t" in line else None


def _parse_coordinate(text: str) -> int:
    return int(Decimal(text.replace(",", "")))


def _parse_region_string(line: str, reference: Reference, accepts_contig: bool) -> IntervalRecord | None:
    """Parse GATK's 1-based `chr1:100-200`, `chr1:100` or `chr1:100+`.

    Args:
        accepts_contig: Whether a contig name alone stands for the whole contig.
    """
    text = line.strip().strip('"')
    match = _REGION_STRING_PATTERN.fullmatch(text)
    # A contig's name may itself look like a region, as HLA-A*01:01 does.
    if not match or text in reference.lengths:
        is_contig = accepts_contig and len(text.split()) == 1
        return IntervalRecord(text, 0, MAX_POSITION, "") if is_contig else None
    start = _parse_coordinate(match["start"])
    end = MAX_POSITION if match["is_open"] else _parse_coordinate(match["end"] or match["start"])
    return IntervalRecord(match["contig"], start - 1, end, "")


def _report_unknown_contigs(
    path: Source, reference: Reference, unknown_contig_counts: Mapping[str, int], has_known_contig: bool
) -> None:
    if not has_known_contig:
        check_shared_contig(path, unknown_contig_counts, reference.path, reference.lengths)
        raise InputError(path, "contains no intervals")
    if unknown_contig_counts:
        logger.warning(
            "%s: skipped %d intervals on contigs that are not in the reference (%s)",
            path,
            sum(unknown_contig_counts.values()),
            format_names(unknown_contig_counts),
        )


def read_numeric_records(
    path: Source, reference: Reference
) -> dict[str, tuple[IntervalArray, NDArray[np.float32]]] | None:
    """Return each contig's intervals in file order, with the numbers in their name column.

    Returns:
        None unless the file is a valid, tab-separated table with a number in every such field.
    """
    intervals = _read_standard_table(path, reference, with_values=True)
    if intervals is None:
        return None
    _report_unknown_contigs(path, reference, intervals.unknown_contig_counts, bool(intervals.by_contig))
    records = {}
    for contig in list(intervals.by_contig):
        rows = np.vstack(intervals.by_contig.pop(contig))
        records[contig] = rows[:, :2], rows[:, 2].view(np.float64).astype(np.float32)
    return records


def _read_standard_table(
    path: Source, reference: Reference, with_values: bool = False
) -> _FileIntervals | None:
    """Return a file's intervals; None unless it is a valid, tab-separated table.

    This is the fast path: Arrow reads millions of records about 30 times as fast as `_parse_lines`.

    Args:
        with_values: Append a column with the bits of the float64 in each record's name field.
    """
    # A pipe can be read only once, so it goes directly to the line parser.
    if not Path(path).is_file():
        return None
    with open_text(path) as file:
        first_lines = file.read(_MAX_HEADER_CHARACTERS).splitlines()
    layout, comment_count = _inspect_header(path, first_lines, reference)
    try:
        intervals_by_alias = _read_with_arrow(path, layout, comment_count, with_values)
    except (OSError, ValueError, KeyError):
        return None
    result = _FileIntervals(defaultdict(list), Counter())
    for contig_alias, intervals in intervals_by_alias.items():
        starts, ends = intervals.T[:2]
        contig = reference.contigs.resolve_alias(contig_alias)
        contig_length = reference.lengths[contig] if contig else np.inf
        is_invalid = (starts < 0) | (ends < starts) | (starts > contig_length)
        if is_invalid.any() or not _UNQUOTED_CONTIG_PATTERN.fullmatch(contig_alias):
            return None
        if contig:
            ends[ends > contig_length] = contig_length
            result.by_contig[contig].append(intervals)
        else:
            result.unknown_contig_counts[contig_alias] = len(intervals)
    return result


def _read_with_arrow(
    path: Source, layout: IntervalLayout, comment_count: int, with_values: bool
) -> dict[str, IntervalArray]:
    """Return the unvalidated intervals of each contig name in the file."""
    column_types = {
        f"f{layout.contig_column}": pa.dictionary(pa.int32(), pa.string()),
        f"f{layout.start_column}": pa.int64(),
        f"f{layout.end_column}": pa.int64(),
    }
    if with_values:
        column_types[f"f{layout.name_column}"] = pa.float64()
    batches = pyarrow.csv.open_csv(
        pa.input_stream(str(path), "gzip" if is_gzipped(path) else None),
        pyarrow.csv.ReadOptions(autogenerate_column_names=True, skip_rows=comment_count, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
        pyarrow.csv.ConvertOptions(
            column_types=column_types, include_columns=list(column_types), null_values=[]
        ),
    )
    chunks_by_alias = defaultdict(list)
    interval_count = 0
    for batch in batches:
        interval_count += len(batch)
        limits.INTERVAL_COUNT.check_size(path, interval_count)
        contigs, starts, ends, *values = batch.columns
        value_bits = [column.view(pa.int64()) for column in values]
        intervals = np.column_stack([starts.to_numpy() - layout.first_coordinate, ends, *value_bits])
        contig_indexes = contigs.indices.to_numpy()
        group_ends = np.cumsum(np.bincount(contig_indexes))
        row_groups = np.split(np.argsort(contig_indexes, kind="stable"), group_ends[:-1])
        for contig_alias, row_indexes in zip(contigs.dictionary.to_pylist(), row_groups, strict=True):
            chunks_by_alias[contig_alias].append(intervals[row_indexes])
    # Popping frees each contig's chunks before the next is concatenated.
    return {alias: np.concatenate(chunks_by_alias.pop(alias)) for alias in list(chunks_by_alias)}
