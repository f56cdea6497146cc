"""Column readers for count tables, models and comparisons, stored as Parquet or as delimited text."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from smalti.core import limits
from smalti.core.errors import InputError, Source, translate_read_errors
from smalti.genome import bases
from smalti.io.delimited import read_delimited_table
from smalti.io.tables import FileFormat, read_parquet
from smalti.rates.contexts import MAX_K

# In an integer, a separator before exactly three digits can only be a thousands separator.
_GROUPED_INTEGER = re.compile(r"[1-9]\d{0,2}([,.' \u00a0\u202f])\d{3}(\1\d{3})*")
_FORMAT_METADATA_KEYS = ("kind", "format_version", "smalti_version")
_MAX_QUOTED_CHARACTERS = 40


def is_parquet(path: Source) -> bool:
    """Return whether a file starts with Parquet's magic number."""
    with translate_read_errors(path, "a table"), Path(path).open("rb") as file:
        return file.read(4) == b"PAR1"


def is_parquet_count_table(path: Source) -> bool:
    """Return whether a file is a count table in Parquet, as opposed to a model."""
    with translate_read_errors(path, "Parquet"):
        return is_parquet(path) and "n_A" in pq.read_schema(path).names


def read_context_table(
    path: Source, file_format: FileFormat, required_columns: Sequence[str]
) -> tuple[pa.Table, dict[str, Any]]:
    """Read a table and its provenance. Delimited text has no provenance, and its fields stay strings.

    Args:
        path: A Parquet or delimited text file.
        file_format: The format that a Parquet file's metadata must declare, if it declares one.
        required_columns: Columns that must be present. Text headers are matched case-insensitively.
    """
    limits.CONTEXT_TABLE_SIZE.check_file_size(path)
    if is_parquet(path):
        table, metadata = read_parquet(path, file_format)
        if missing_columns := [name for name in required_columns if name not in table.column_names]:
            raise InputError(
                path, f"has no column {missing_columns[0]}; expected a {file_format.content_type} table"
            )
        return table, {key: value for key, value in metadata.items() if key not in _FORMAT_METADATA_KEYS}
    canonical_names = {name.lower(): name for name in required_columns}
    rows = read_delimited_table(path, canonical_names)
    header = rows[0].fields if rows else canonical_names
    columns = {canonical_names.get(name, name): [row.fields[name] for row in rows] for name in header}
    return pa.table({name: pa.array(fields, pa.string()) for name, fields in columns.items()}), {}


def _parse_number(field: str, is_integer: bool) -> float:
    if is_integer and (match := _GROUPED_INTEGER.fullmatch(field)):
        return float(field.replace(match[1], ""))
    # A spreadsheet displays a large count as 1.11E+09, and exports the displayed value.
    if is_integer and "e" in field.lower():
        raise ValueError("scientific notation may have lost digits; export it as a plain integer")
    try:
        return float(field.replace(",", ".") or "nan")
    except ValueError:
        raise ValueError("not a number") from None


def parse_numeric_column(
    path: Source, table: pa.Table, name: str, is_integer: bool = False
) -> NDArray[np.float64]:
    """Convert a column to floats, with NaN for an empty field.

    Args:
        path: The table's file, for error messages.
        table: A table with a `context` column.
        name: The column to convert.
        is_integer: Accept thousands separators and reject scientific notation.
    """
    column = table[name]
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column.to_numpy().astype(np.float64)
    values = np.empty(len(column))
    for row, field in enumerate(column.to_pylist()):
        try:
            values[row] = _parse_number(str(field), is_integer)
        except ValueError as error:
            raise InputError(path, f"context {table['context'][row]}: {name} is {field!r}: {error}") from None
    return values


def build_string_column(strings: NDArray[np.bytes_]) -> pa.Array:
    """Convert fixed-width ASCII strings to an Arrow array without a Python loop."""
    offsets = np.arange(len(strings) + 1, dtype=np.int32) * strings.itemsize
    return pa.StringArray.from_buffers(len(strings), pa.py_buffer(offsets), pa.py_buffer(strings.tobytes()))


def parse_context_column(path: Source, column: pa.ChunkedArray) -> NDArray[np.uint8]:
    """Convert contexts of equal length to base codes, as (context, base).

    Args:
        path: The column's file, for error messages.
        column: The contexts as strings, in either case.
    """
    if not len(column):
        raise InputError(path, "has no rows")
    contexts = column.cast(pa.large_string()).combine_chunks()
    _, offset_buffer, character_buffer = contexts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[contexts.offset :][: len(contexts) + 1]

    def build_error(row: int, message: str) -> InputError:
        return InputError(path, f"context {str(contexts[row])[:_MAX_QUOTED_CHARACTERS]!r} {message}")

    k = int(offsets[1] - offsets[0])
    if not 1 <= k <= MAX_K:
        raise build_error(0, f"must have 1 to {MAX_K} bases")
    if (has_other_length := np.diff(offsets) != k).any():
        raise build_error(int(has_other_length.argmax()), f"differs in length from {contexts[0]}")
    codes = bases.encode_bases(character_buffer.to_pybytes()[offsets[0] : offsets[-1]].decode("latin-1"))
    if (is_unknown := codes == bases.N).any():
        raise build_error(int(is_unknown.argmax()) // k, "has a base other than A, C, G or T")
    return codes.reshape(-1, k)
