"""The columns and the coordinate convention of an interval file, detected from its first lines."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from smalti.core.errors import Source


class IntervalLayout(NamedTuple):
    """The 0-based column indexes of a tab-separated interval table, and the coordinate of a first base."""

    contig_column: int
    start_column: int
    end_column: int
    name_column: int
    first_coordinate: int = 0


BED = IntervalLayout(0, 1, 2, 3)
PICARD = IntervalLayout(0, 1, 2, 4, first_coordinate=1)
UCSC_BINNED = IntervalLayout(1, 2, 3, 4)
"""A BED after a `bin` column, as in genomicSuperDups and simpleRepeat."""
UCSC_REPEAT_MASKER = IntervalLayout(5, 6, 7, 10)

COMMENT_OR_EMPTY_PATTERN = re.compile(r'"?(#|track\s|browser\s|@[A-Z]{2}[\s,;"])|[\s,;"]*$')

_SAM_HEADER_PATTERN = re.compile(r'"?@(HD|SQ)[\s,;"]')
_PICARD_RECORD_PATTERN = re.compile(r"\S+\t\d+\t\d+\t[+-]\t[^\t]*$")
_PATTERNS_BY_UCSC_LAYOUT = {
    UCSC_REPEAT_MASKER: re.compile(r"(\d+\t){5}\S+\t\d+\t\d+\t-?\d+\t[+-]\t"),
    UCSC_BINNED: re.compile(r"\d+\t[A-Za-z]\S*\t\d+\t\d+(\t|\s*$)"),
}
_COORDINATE_COLUMNS = (
    ("chr", "chrom", "chromosome", "contig", "seqnames", "genoname"),
    ("start", "chromstart", "genostart"),
    ("end", "chromend", "genoend"),
)
"""The lower-case names of the contig, start and end columns."""
_NAME_COLUMNS = ("repname", "name")
_ROW_INDEX_COLUMNS = ("", "bin")
_GRANGES_COLUMNS = ["seqnames", "start", "end", "width", "strand"]
"""Those of a Bioconductor GRanges as a data frame, which is 1-based. Its metadata columns follow them."""


def has_suffix(path: Source, *suffixes: str) -> bool:
    """Return whether `path` ends in one of `suffixes`, in any letter case and before any `.gz`."""
    return str(path).lower().removesuffix(".gz").removesuffix(".bgz").endswith(suffixes)


def _convert_to_tabs(line: str) -> str:
    """Return a line that a spreadsheet may have exported with quotes, commas or semicolons, as TSV."""
    line = line.replace('"', "")
    return line if "\t" in line else re.sub(r"[,;]", "\t", line)


def _parse_header(line: str) -> IntervalLayout | None:
    """Return the layout that a header line names, as in an export of the Table Browser, R or pandas."""
    columns = line.lstrip("#").rstrip().lower().split("\t")
    matching_indexes = [
        [index for index, column in enumerate(columns) if column in names] for names in _COORDINATE_COLUMNS
    ]
    if not all(matching_indexes):
        return None
    indexes = list(map(min, matching_indexes))
    contig_index, start_index, end_index = indexes
    metadata_index = contig_index + len(_GRANGES_COLUMNS)
    if columns[contig_index:metadata_index] == _GRANGES_COLUMNS:
        return IntervalLayout(contig_index, start_index, end_index, metadata_index, first_coordinate=1)
    if (contig_index, start_index, end_index) == BED[:3]:
        # R omits the heading of its row names, so the records decide unless the names are UCSC's.
        return None if columns[start_index] == "start" else BED
    return IntervalLayout(contig_index, start_index, end_index, _find_name_column(columns, indexes))


def _find_name_column(columns: Sequence[str], coordinate_indexes: Sequence[int]) -> int:
    """Return the index of a name column, else of another column, preferably after the coordinates."""
    last_index = max(coordinate_indexes)
    name_indexes = [columns.index(name) for name in _NAME_COLUMNS if name in columns]
    other_indexes = [
        index
        for index in (*range(last_index, len(columns)), *range(last_index))
        if index not in coordinate_indexes and columns[index] not in _ROW_INDEX_COLUMNS
    ]
    return next(iter(name_indexes + other_indexes), len(columns))


def detect_layout(path: Source, first_lines: Sequence[str]) -> IntervalLayout:
    """Return the layout of a file from its header and its first record; BED unless they show another."""
    if has_suffix(path, ".interval_list") or any(map(_SAM_HEADER_PATTERN.match, first_lines)):
        return PICARD
    for line in map(_convert_to_tabs, first_lines):
        if layout := _parse_header(line):
            return layout
        if _PICARD_RECORD_PATTERN.match(line) and not has_suffix(path, ".bed"):
            return PICARD
        for layout, pattern in _PATTERNS_BY_UCSC_LAYOUT.items():
            if pattern.match(line):
                return layout
    return BED


def parse_sequence_dictionary(lines: Iterable[str]) -> dict[str, int]:
    """Return the contig lengths that the `@SQ` lines of a Picard interval list declare."""
    matches = (
        re.match(r"@SQ(?=.*\sSN:(\S+))(?=.*\sLN:(\d+))", line) for line in map(_convert_to_tabs, lines)
    )
    return {match[1]: int(match[2]) for match in matches if match}
