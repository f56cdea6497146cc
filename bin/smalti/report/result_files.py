"""Discovery of a run's output files, and readers for the JSON and TSV files among them."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv

from smalti.core.errors import InputError, Source, translate_read_errors
from smalti.io.tables import FileFormat, read_content_type, unescape_formulas

type Record = dict[str, Any]
"""A JSON object, or a table row by column name."""

_MAX_JSON_FORMAT_VERSION = 1
_RESULT_SUFFIXES = (".json", ".parquet", ".tsv")
_VCF_SIDECAR_SUFFIXES = (".qc.json", ".joint.json", ".tissues.json", ".spectrum.json")


class ResultFile(NamedTuple):
    """An output file, and its name without the suffix that identifies its type."""

    path: Path
    stem: str

    def get_sidecar(self, suffix: str) -> Path:
        """Return the path in the same directory that has the same stem and `suffix`."""
        return self.path.with_name(self.stem + suffix)


class ResultIndex:
    """The files that a list of input paths expands to, in natural order of their names."""

    def __init__(self, input_paths: Sequence[Path]) -> None:
        unique_paths = {
            path.absolute(): path
            for input_path in input_paths
            for path in _expand_input_path(input_path)
            if path.is_file()
        }
        self._paths = sorted(unique_paths.values(), key=lambda path: (_get_natural_sort_key(path.name), path))
        self._content_types = {
            path: read_content_type(path) for path in self._paths if path.suffix == ".parquet"
        }

    def find_by_suffix(self, suffix: str) -> list[ResultFile]:
        """Return the files whose names end in `suffix`."""
        matches = (path for path in self._paths if path.name.endswith(suffix))
        return [ResultFile(path, path.name.removesuffix(suffix)) for path in matches]

    def find_by_format(self, file_format: FileFormat) -> list[ResultFile]:
        """Return the Parquet files whose metadata declares `file_format`, whatever their names."""
        matches = (
            path
            for path, content_type in self._content_types.items()
            if content_type == file_format.content_type
        )
        return [ResultFile(path, path.stem.removesuffix(f".{file_format.content_type}")) for path in matches]

    def find_latest_date(self) -> date | None:
        """Return the day in UTC on which a result file was last written; None if there is no such file."""
        timestamps = [path.stat().st_mtime for path in self._paths if path.suffix in _RESULT_SUFFIXES]
        return datetime.fromtimestamp(max(timestamps), UTC).date() if timestamps else None

    def find_by_name(self, name: str) -> list[Path]:
        """Return the files named `name`, in any directory."""
        return [path for path in self._paths if path.name == name]


def _expand_input_path(input_path: Path) -> list[Path]:
    """Expand a directory to its entries and its subdirectories' entries, and a VCF to its sidecars."""
    if input_path.is_dir():
        # Hidden directories hold temporary files; `._NAME` is metadata that macOS writes on shared disks.
        paths = (*input_path.glob("*"), *input_path.glob("[!.]*/*"))
        return [path for path in paths if not path.name.startswith("._")]
    if not input_path.exists():
        raise InputError(input_path, "no such file or directory")
    prefix = str(input_path).removesuffix(".vcf.gz")
    return [input_path, *(Path(prefix + suffix) for suffix in _VCF_SIDECAR_SUFFIXES)]


def _get_natural_sort_key(name: str) -> list[str | int]:
    """Return a key that compares runs of digits as numbers, so that S2 precedes S10."""
    tokens = re.split(r"([0-9]+)", name.casefold())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def disambiguate_names(names: Sequence[str], result_files: Sequence[ResultFile]) -> list[str]:
    """Append the corresponding file's path prefix to each name that is duplicated."""
    name_counts = Counter(names)
    return [
        name if name_counts[name] == 1 else f"{name} ({result_file.path.parent / result_file.stem})"
        for name, result_file in zip(names, result_files, strict=True)
    ]


def read_json(path: Source, required_keys: Collection[str]) -> Record:
    """Read a JSON object, and check its format version and that it has every key in `required_keys`."""
    with translate_read_errors(path, "JSON"):
        content = json.loads(Path(path).read_text(encoding="utf-8"))
    if not isinstance(content, dict):
        raise InputError(path, f"expected a JSON object, found {type(content).__name__}")
    format_version = content.get("format_version", 1)
    if format_version not in range(_MAX_JSON_FORMAT_VERSION + 1):
        raise InputError(
            path,
            f"unsupported format_version: expected at most {_MAX_JSON_FORMAT_VERSION}, "
            f"found {format_version!r}; upgrade smalti to read it",
        )
    if missing_keys := [key for key in required_keys if key not in content]:
        raise InputError(path, f"missing required key {missing_keys[0]!r}")
    return content


def has_tsv_column(path: Path, column_name: str) -> bool:
    """Return whether the header line of a TSV file contains `column_name`."""
    with translate_read_errors(path, "a table"), path.open("rb") as file:
        return column_name.encode() in file.readline().rstrip().split(b"\t")


def read_tsv(path: Path, text_columns: Sequence[str], numeric_columns: Sequence[str]) -> pa.Table:
    """Read columns of a TSV file that Smalti wrote, removing its escaping of spreadsheet formulas.

    Args:
        path: The TSV file.
        text_columns: Names of the columns to read as strings.
        numeric_columns: Names of the columns to read as float64, which follow the text columns.
    """
    column_types = dict.fromkeys(text_columns, pa.string()) | dict.fromkeys(numeric_columns, pa.float64())
    escaped_column_types = {f"'{name}": column_type for name, column_type in column_types.items()}
    with translate_read_errors(path, "a table"):
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(use_threads=False),
            pyarrow.csv.ParseOptions(delimiter="\t"),
            pyarrow.csv.ConvertOptions(column_types=column_types | escaped_column_types),
        )
    table = table.rename_columns(unescape_formulas(pa.array(table.column_names)).to_pylist())
    if missing_columns := [name for name in column_types if name not in table.column_names]:
        raise InputError(path, f"missing required column {missing_columns[0]!r}")
    return pa.table(
        {
            name: unescape_formulas(table[name]) if name in text_columns else table[name]
            for name in column_types
        }
    )
