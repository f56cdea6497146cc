"""The rules of every samplesheet: column aliases, missing values, names, paths, sex, depth and individual."""

import difflib
import math
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from smalti.core.errors import InputError, Source
from smalti.genome.ploidy import Sex, parse_sex
from smalti.io.delimited import TableRow, read_delimited_table

MISSING_VALUES = frozenset({"", "-", ".", "na", "n/a", "#n/a"})
"""Lower-case spellings of "no value" that spreadsheets, R and users write."""

COLUMN_ALIASES = {"patient": "individual", "cram": "reads", "bam": "reads", "crai": "index", "bai": "index"}
"""The columns of nf-core/sarek's samplesheets. An alias applies only if the header lacks its target."""

MAX_NAME_BYTES = 100
"""Two names and a suffix, as in a comparison of cohorts, must fit the 255 bytes of a file name."""

MAX_CONTAMINATION = 0.5
"""Above this fraction, the contaminant would be the sample."""

BOOLEAN_VALUES = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0"], False),
}
"""By lower-case spelling."""

# Rows with equal values in one of these columns are analyzed together.
_GROUPING_COLUMNS = ("individual", "group", "match")
# The difflib ratio from which an unknown column is taken for a misspelling: one edit in five characters.
_MIN_MISSPELLING_SIMILARITY = 0.8


def read_samplesheet(
    path: Source, required_columns: Collection[str] = (), name_column: str = "sample"
) -> list[TableRow]:
    """Return a samplesheet's rows, of which there is at least one, each with a name.

    `COLUMN_ALIASES` are resolved. Values of a grouping column (`individual`, `group`, `match`) that differ
    only in letter case or whitespace take their first spelling. Read optional fields with `get_field`.

    Args:
        path: A delimited text file.
        required_columns: The columns that the header must have, besides `name_column`.
        name_column: The column that identifies a row. Its values are verbatim, so `NA` is a valid name.
    """
    table_rows = read_delimited_table(path, [name_column, *required_columns], COLUMN_ALIASES)
    if not table_rows:
        raise InputError(path, "has no rows after its header")
    rows = [_resolve_aliases(path, row) for row in table_rows]
    for row in rows:
        if not row.fields[name_column]:
            raise InputError(path, f"line {row.line_number}: the {name_column} has no name")
    for column in _GROUPING_COLUMNS:
        _unify_spellings(path, rows, column)
    return rows


def _resolve_aliases(samplesheet: Source, row: TableRow) -> TableRow:
    fields: dict[str, str] = {}
    for column, value in row.fields.items():
        target_column = COLUMN_ALIASES.get(column)
        if target_column is None or target_column in row.fields:
            fields[column] = value
        elif is_missing_value(fields.get(target_column, "")):
            fields[target_column] = value
        elif not is_missing_value(value):
            message = f"expected one value for {target_column}, found {fields[target_column]} and {value}"
            raise InputError(samplesheet, f"line {row.line_number}: {message}")
    return TableRow(row.line_number, fields)


def _unify_spellings(samplesheet: Source, rows: Iterable[TableRow], column: str) -> None:
    first_spellings: dict[str, str] = {}
    for row in rows:
        if value := get_field(row, column):
            # An invisible character would split one individual in two.
            if not normalize_identifier(value).isprintable():
                message = f"the {column} {value!r} has an unprintable character"
                raise InputError(samplesheet, f"line {row.line_number}: {message}")
            row.fields[column] = first_spellings.setdefault(normalize_identifier(value), value)


def normalize_identifier(identifier: str) -> str:
    """Return the comparison key of an individual or a group: `Ann Lee` and `ann  lee` have the same."""
    return " ".join(unicodedata.normalize("NFC", identifier).casefold().split())


def is_missing_value(text: str) -> bool:
    """Return whether `text` is one of `MISSING_VALUES`, in any letter case."""
    return text.lower() in MISSING_VALUES


def get_field(row: TableRow, column: str) -> str:
    """Return the value of `column`, or an empty string if the column is absent or the value is missing."""
    value = row.fields.get(column, "")
    return "" if is_missing_value(value) else value


def get_individual(row: TableRow) -> str:
    """Return the row's `individual`, which defaults to its `sample`."""
    return get_field(row, "individual") or row.fields["sample"]


def resolve_path_field(samplesheet: Source, row: TableRow, column: str) -> str | None:
    """Return the URL or existing path in `column`, or None if the value is missing.

    A relative path is resolved against the directory of `samplesheet`, and then the working directory.
    """
    value = get_field(row, column)
    if not value or "://" in value:
        return value or None
    for directory in (Path(samplesheet).parent, Path()):
        path = directory / Path(value).expanduser()
        if path.exists():
            return str(path)
    raise InputError(samplesheet, f"line {row.line_number}: there is no file {value} (column {column})")


def _parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def parse_depth_field(samplesheet: Source, row: TableRow) -> float | None:
    """Return the row's `depth`, such as `51.3` or `200x`, or None if the value is missing."""
    value = get_field(row, "depth")
    if not value:
        return None
    depth = _parse_number(value.lower().removesuffix("x"))
    if not 0 < depth < math.inf:
        message = f"{value!r} is not a depth; expected a positive number, such as 200 or 51.3"
        raise InputError(samplesheet, f"line {row.line_number}: {message}")
    return depth


def parse_contamination_field(samplesheet: Source, row: TableRow) -> float | None:
    """Return the row's `contamination`, or None if the value is missing."""
    value = get_field(row, "contamination")
    if value and not 0 <= _parse_number(value) <= MAX_CONTAMINATION:
        message = f"expected a contamination from 0 to {MAX_CONTAMINATION}, such as 0.02, found {value!r}"
        raise InputError(samplesheet, f"line {row.line_number}: {message}")
    return float(value) if value else None


def parse_sex_field(samplesheet: Source, row: TableRow) -> Sex:
    """Return the row's `sex`, which is `unknown` if the value is missing."""
    try:
        return parse_sex(get_field(row, "sex"))
    except ValueError as error:
        raise InputError(samplesheet, f"line {row.line_number}: {error}") from None


def parse_flag_field(samplesheet: Source, row: TableRow, column: str, default: bool = False) -> bool:
    """Return the boolean in `column`, or `default` if the value is missing."""
    value = get_field(row, column)
    if value and value.lower() not in BOOLEAN_VALUES:
        message = f"expected true or false for {column}, found {value!r}"
        raise InputError(samplesheet, f"line {row.line_number}: {message}")
    return BOOLEAN_VALUES.get(value.lower(), default)


def parse_choice_field(
    samplesheet: Source, row: TableRow, column: str, choices: Sequence[str], default: str
) -> str:
    """Return the value in `column` in lower case, which must be one of `choices`, or `default` if missing."""
    value = get_field(row, column).lower() or default
    if value not in choices:
        message = f"expected a {column} among {', '.join(choices)}, found {value}"
        raise InputError(samplesheet, f"line {row.line_number}: {message}")
    return value


def check_unique_names(samplesheet: Source, rows: Iterable[TableRow], name_column: str = "sample") -> None:
    """Raise InputError if two rows have the same value in `name_column`."""
    for name, (first_row, *duplicate_rows) in group_rows_by_name(rows, name_column).items():
        if duplicate_rows:
            message = f"the {name_column} {name} is duplicated; it is also on line {first_row.line_number}"
            raise InputError(samplesheet, f"line {duplicate_rows[0].line_number}: {message}")


def check_file_name(name: str, location: str) -> None:
    """Raise InputError unless `name` is valid as the prefix of an output file's name.

    Args:
        name: The name of a sample, a cohort, an individual or a group.
        location: The samplesheet and line that the error cites.
    """
    if not name.isprintable() or "/" in name or name.startswith("."):
        message = (
            "a name is used for files, so it cannot start with a dot or contain a slash or a control code"
        )
        raise InputError(location, f"{name!r}: {message}")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(location, f"the name is longer than {MAX_NAME_BYTES} bytes")


def find_unknown_columns(
    samplesheet: Source, columns: Collection[str], known_columns: Collection[str]
) -> list[str]:
    """Return the `columns` that are not in `known_columns`.

    Raises:
        InputError: One of them is probably a misspelling of a known column that is absent.
    """
    unknown_columns = [column for column in columns if column not in known_columns]
    absent_columns = [column for column in known_columns if column not in columns]
    for column in unknown_columns:
        if matches := difflib.get_close_matches(column, absent_columns, 1, _MIN_MISSPELLING_SIMILARITY):
            raise InputError(samplesheet, f"unknown column {column}; did you mean {matches[0]}?")
    return unknown_columns


def group_rows_by_name(rows: Iterable[TableRow], name_column: str = "sample") -> dict[str, list[TableRow]]:
    """Return the rows of each value of `name_column`, in order of first occurrence."""
    rows_by_name: dict[str, list[TableRow]] = {}
    for row in rows:
        rows_by_name.setdefault(row.fields[name_column], []).append(row)
    return rows_by_name


def find_defining_row(samplesheet: Source, sample_rows: Sequence[TableRow], column: str) -> TableRow:
    """Return the first of one sample's rows that has a value in `column`, or the first row if none has.

    Raises:
        InputError: Two of `sample_rows` have different values in `column`.
    """
    rows_with_value = [row for row in sample_rows if get_field(row, column)]
    defining_row = (rows_with_value or sample_rows)[0]
    for row in rows_with_value:
        if row.fields[column] != defining_row.fields[column]:
            message = f"{row.fields['sample']} has another {column} on line {defining_row.line_number}"
            raise InputError(samplesheet, f"line {row.line_number}: {message}: {defining_row.fields[column]}")
    return defining_row


def merge_sample_rows(
    samplesheet: Source, sample_rows: Sequence[TableRow], columns: Iterable[str]
) -> TableRow:
    """Return one row with a sample's name and the values of `columns`, on which its rows must agree."""
    first_row = sample_rows[0]
    fields = {
        column: get_field(find_defining_row(samplesheet, sample_rows, column), column) for column in columns
    }
    return TableRow(first_row.line_number, fields | {"sample": first_row.fields["sample"]})


def read_individuals(samplesheet: Source, samples: Iterable[str]) -> dict[str, str]:
    """Return the individual of each sample in `samplesheet`, which must have a row for all of `samples`."""
    individuals = {
        sample: get_individual(find_defining_row(samplesheet, sample_rows, "individual"))
        for sample, sample_rows in group_rows_by_name(read_samplesheet(samplesheet)).items()
    }
    for sample in samples:
        if sample not in individuals:
            raise InputError(samplesheet, f"has no row for the sample {sample}")
    return individuals
