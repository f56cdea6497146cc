"""Delimited text tables, in the dialects that spreadsheets export and users type."""

import csv
import gzip
import io
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TextIO

from smalti.core import limits
from smalti.core.errors import InputError, Source, translate_read_errors
from smalti.io.completeness import check_bgzf_end

# In order of precedence: a field is far more likely to contain a space than a tab.
_DELIMITERS = "\t,;| "
# Bounds the header search, so that a large file with no header fails quickly.
_MAX_HEADER_LINE_NUMBER = 100


@dataclass(frozen=True)
class TableRow:
    """One data row: its 1-based line number, and its stripped text fields by normalized column name."""

    line_number: int
    fields: dict[str, str]


class _TableHeader(NamedTuple):
    line_number: int
    delimiter: str
    columns: list[str]


def is_gzipped(path: Source) -> bool:
    """Return whether the suffix of `path` is `.gz` or `.bgz`, in any letter case."""
    return str(path).lower().endswith((".gz", ".bgz"))


@contextmanager
def open_text(path: Source, description: str = "text") -> Iterator[TextIO]:
    """Open a plain or gzipped UTF-8 file, and raise an InputError if reading it fails.

    Args:
        description: What the error says that the file was read as, such as "a GTF".
    """
    open_file = gzip.open if is_gzipped(path) else open
    with translate_read_errors(path, description), open_file(path, "rt", encoding="utf-8-sig") as file:
        check_bgzf_end(path)
        yield file


def read_lines(path: Source) -> list[str]:
    """Return the lines of a plain or gzipped UTF-8 file, with their terminators."""
    with open_text(path) as file:
        text = file.read(limits.TEXT_TABLE_SIZE.maximum + 1)
    limits.TEXT_TABLE_SIZE.check_size(path, len(text))
    return io.StringIO(text).readlines()


def read_delimited_table(
    path: Source, required_columns: Collection[str], column_aliases: Mapping[str, str] | None = None
) -> list[TableRow]:
    """Return the rows after the first line that names all of `required_columns`.

    That header line determines the delimiter. Preceding lines, empty rows and repeated headers are skipped.

    Args:
        path: A plain or gzipped UTF-8 file.
        required_columns: Normalized column names: lower case, with underscores for spaces and hyphens.
        column_aliases: For each alias, the required column that it satisfies. Rows keep the alias as key.
    """
    lines = read_lines(path)
    try:
        header = _find_header(path, lines, required_columns, column_aliases or {})
        return list(_parse_rows(path, lines, header))
    except csv.Error as error:
        raise InputError(path, f"cannot be read as a table: {error}") from error


def _split_fields(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's 1-based index in `lines` and its stripped fields."""
    if delimiter == " ":
        lines = [line.strip() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for fields in reader:
        yield reader.line_num, [field.strip() for field in fields]


def _normalize_columns(fields: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", field.lstrip("# ").lower()) for field in fields]


def _find_header(
    path: Source, lines: list[str], required_columns: Collection[str], column_aliases: Mapping[str, str]
) -> _TableHeader:
    min_missing_columns = set(required_columns)
    for line_number, line in enumerate(lines[:_MAX_HEADER_LINE_NUMBER], 1):
        for delimiter in sorted(_DELIMITERS, key=lambda character: character not in line):
            _, fields = next(_split_fields([line], delimiter))
            columns = _normalize_columns(fields)
            missing_columns = set(required_columns).difference(columns, map(column_aliases.get, columns))
            if not missing_columns:
                return _TableHeader(line_number, delimiter, columns)
            min_missing_columns = min(min_missing_columns, missing_columns, key=len)
    raise InputError(path, f"no header line has the column {', '.join(sorted(min_missing_columns))}")


def _parse_rows(path: Source, lines: list[str], header: _TableHeader) -> Iterator[TableRow]:
    columns = header.columns
    for column in columns:
        if column and columns.count(column) > 1:
            raise InputError(path, f"line {header.line_number}: the column {column} is duplicated")
    for line_offset, fields in _split_fields(lines[header.line_number :], header.delimiter):
        line_number = header.line_number + line_offset
        if not any(fields) or _normalize_columns(fields) == columns:
            continue
        if any(fields[len(columns) :]):
            raise InputError(path, f"line {line_number}: expected {len(columns)} fields, found {len(fields)}")
        fields += [""] * (len(columns) - len(fields))
        yield TableRow(
            line_number, {column: field for column, field in zip(columns, fields, strict=False) if column}
        )
