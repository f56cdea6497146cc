"""Stored tables: Parquet with its content type, format version and provenance as metadata, or TSV or CSV."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from smalti import __version__
from smalti.core.errors import InputError, Source, translate_read_errors
from smalti.core.files import write_atomically

_METADATA_KEY = b"smalti"
_DELIMITERS_BY_SUFFIX = {".tsv": "\t", ".csv": ","}
# The suffixes that name a format other than Parquet. Any other, such as `.profile`, names none.
_OTHER_FORMAT_SUFFIXES = (
    *(".tsv", ".csv", ".tab", ".txt", ".json", ".jsonl", ".yaml", ".xml", ".html", ".md"),
    *(".xls", ".xlsx", ".ods", ".pdf", ".png", ".svg", ".vcf", ".bcf", ".bed", ".bam"),
    *(".gz", ".bgz", ".bz2", ".xz", ".zst", ".zip", ".tar"),
    *(".arrow", ".feather", ".h5", ".hdf5", ".npy", ".npz", ".pkl", ".rds", ".db", ".sqlite"),
)
# A spreadsheet evaluates a field that starts with one of these, or with a quote that encloses one.
_FORMULA_PREFIXES = tuple('=+@"\t\r-')
_FORMULA_PREFIX_PATTERN = f"([{''.join(_FORMULA_PREFIXES)}])"
# Bounds the memory of the Python objects that a TSV's rows are converted to.
_TSV_BATCH_ROW_COUNT = 1 << 16


@dataclass(frozen=True)
class FileFormat:
    """A type of stored file, and the newest version of it that this release reads and writes."""

    content_type: str
    version: int

    def build_metadata(self, provenance: Mapping[str, Any]) -> str:
        """Return the JSON metadata of a new file: its content type, the versions and `provenance`."""
        metadata = {"kind": self.content_type, "format_version": self.version, "smalti_version": __version__}
        return json.dumps(metadata | dict(provenance), default=str)

    def parse_metadata(self, path: Source, metadata_json: str | bytes) -> dict[str, Any]:
        """Parse the metadata of the file at `path`, which must have this type and a supported version."""
        metadata = json.loads(metadata_json)
        if metadata["kind"] != self.content_type:
            raise InputError(
                path, f"content type mismatch: expected {self.content_type}, found {metadata['kind']}"
            )
        if metadata["format_version"] > self.version:
            writer = f"smalti {metadata['smalti_version']}"
            raise InputError(path, f"was written by {writer} in a newer format; upgrade to read it")
        return metadata


def is_delimited(path: Source) -> bool:
    """Return whether the suffix of `path` is `.tsv` or `.csv`, in any letter case."""
    return Path(path).suffix.lower() in _DELIMITERS_BY_SUFFIX


def check_table_suffix(path: Source, text_suffixes: Sequence[str] = tuple(_DELIMITERS_BY_SUFFIX)) -> None:
    """Raise an InputError if the suffix of `path` names a format other than Parquet and `text_suffixes`."""
    suffix = Path(path).suffix.lower()
    if suffix in _OTHER_FORMAT_SUFFIXES and suffix not in text_suffixes:
        expected = " or ".join([".parquet", *text_suffixes])
        raise InputError(path, f"cannot be written as {suffix}; expected a name ending in {expected}")


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_PREFIXES) else text


def escape_formulas(values: pa.StringArray) -> pa.StringArray:
    """Apply `escape_formula` to each value."""
    return pc.replace_substring_regex(values, f"^{_FORMULA_PREFIX_PATTERN}", r"'\1")


def unescape_formulas(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove the apostrophe that `escape_formula` adds."""
    return pc.replace_substring_regex(values, f"^'{_FORMULA_PREFIX_PATTERN}", r"\1")


def write_tsv(table: pa.Table, path: Source) -> None:
    """Write `table` atomically as TSV, or as CSV to a `.csv`, escaping text that resembles a formula."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(
            file, delimiter=_DELIMITERS_BY_SUFFIX.get(Path(path).suffix.lower(), "\t"), lineterminator="\n"
        )
        writer.writerow(map(escape_formula, table.column_names))
        for batch in table.to_batches(_TSV_BATCH_ROW_COUNT):
            writer.writerows(zip(*map(_format_column, batch.columns), strict=True))


def _format_column(column: pa.Array) -> list[Any]:
    if pa.types.is_floating(column.type):
        # Arrow prints the shortest representation of a float32, whereas Python would widen it first.
        return column.cast(pa.string()).to_pylist()
    return [escape_formula(value) if isinstance(value, str) else value for value in column.to_pylist()]


@contextmanager
def open_parquet_writer(
    path: Source, schema: pa.Schema, file_format: FileFormat, provenance: Mapping[str, Any], **options: Any
) -> Iterator[pq.ParquetWriter]:
    """Yield a writer of row groups, whose file appears at `path` only on success.

    Args:
        provenance: JSON-serializable values to store in the file's metadata.
        options: Passed to `pyarrow.parquet.ParquetWriter`.
    """
    check_table_suffix(path, ())
    schema = schema.with_metadata({_METADATA_KEY: file_format.build_metadata(provenance)})
    with (
        write_atomically(path) as temporary_path,
        pq.ParquetWriter(temporary_path, schema, compression="zstd", **options) as writer,
    ):
        yield writer


def write_table(
    table: pa.Table, path: Source, file_format: FileFormat, provenance: Mapping[str, Any]
) -> None:
    """Write TSV or CSV if `path` has that suffix, and otherwise Parquet with `provenance` as metadata."""
    check_table_suffix(path)
    if is_delimited(path):
        write_tsv(table, path)
        return
    with open_parquet_writer(path, table.schema, file_format, provenance) as writer:
        writer.write_table(table)


def open_parquet(path: Source, file_format: FileFormat) -> tuple[pq.ParquetFile, dict[str, Any]]:
    """Open a Parquet file and return it with its metadata, which is empty if another program wrote it."""
    with translate_read_errors(path, "Parquet"):
        file = pq.ParquetFile(path)
    metadata_json = (file.schema_arrow.metadata or {}).get(_METADATA_KEY)
    return file, file_format.parse_metadata(path, metadata_json) if metadata_json else {}


def read_content_type(path: Source) -> str | None:
    """Return the `content_type` of a Parquet file, or None if another program wrote it."""
    with translate_read_errors(path, "Parquet"):
        metadata_json = (pq.read_schema(path).metadata or {}).get(_METADATA_KEY)
    return json.loads(metadata_json)["kind"] if metadata_json else None


def read_parquet(path: Source, file_format: FileFormat) -> tuple[pa.Table, dict[str, Any]]:
    """Read a whole Parquet file and its metadata; see `open_parquet`."""
    file, metadata = open_parquet(path, file_format)
    with file, translate_read_errors(path, "Parquet"):
        return file.read(use_threads=False), metadata
