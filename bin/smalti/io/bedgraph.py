"""bedGraph files: intervals with a number in the fourth column."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pysam
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source
from smalti.core.files import write_atomically
from smalti.core.jit import as_int64, njit_inline, njit_no_refcount
from smalti.genome.reference import Reference
from smalti.genome.regions import IntervalArray
from smalti.io.bigwig import ValuedIntervals
from smalti.io.interval_files import IntervalRecord, read_interval_records, read_numeric_records

BEDGRAPH_SUFFIXES = (".bedgraph", ".bdg", ".bg")

_MISSING_VALUES = ("", ".", "na", "n/a")
_THOUSANDS_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
"""A number whose comma may be a decimal mark or a thousands separator."""
_SIGNIFICANT_DIGITS = 4
_MAX_FIELD_BYTES = 52
"""Those of a line after its contig: two 64-bit coordinates, a value and their separators."""

type ContigRecords = tuple[IntervalArray, NDArray[np.float32] | None]
"""A contig's intervals in file order, and their values: NaN where missing, and None for a BED."""

logger = logging.getLogger(__name__)


def _parse_value(field: str) -> float | None:
    """Return the number in `field`, NaN if it is missing, or None if it is other text. `12%` is 0.12."""
    if field.lower() in _MISSING_VALUES:
        return np.nan
    try:
        value = float(field.removesuffix("%").replace(",", "."))
    except ValueError:
        return None
    return value / 100 if field.endswith("%") else value


def _check_decimal_commas(path: Source, fields: Iterable[str]) -> None:
    """Raise an InputError if each comma in the numbers `fields` could be a thousands separator."""
    comma_fields = [field for field in fields if "," in field]
    if comma_fields and all(map(_THOUSANDS_PATTERN.fullmatch, comma_fields)):
        message = "write the values with a decimal point and no thousands separator"
        raise InputError(path, f"the comma in {comma_fields[0]!r} is ambiguous; {message}")


def read_bedgraph_records(path: Source, reference: Reference) -> Mapping[str, ContigRecords]:
    """Read a bedGraph or a BED.

    A file without a bedGraph's suffix is a BED if its fourth column has no number, or has a different
    integer in every record, as numbered peaks do.
    """
    is_bedgraph = any(suffix.lower() in BEDGRAPH_SUFFIXES for suffix in Path(path).suffixes)
    records = _read_records(path, reference, is_bedgraph)
    value_chunks = [values for _, values in records.values() if values is not None]
    if is_bedgraph or not value_chunks:
        return records
    all_values = np.concatenate(value_chunks)
    if (all_values == all_values.round()).all() and len(np.unique(all_values)) == len(all_values):
        logger.warning(
            "%s: the fourth column is read as names, since it has distinct integers; "
            "to read it as values, give the file the suffix .bedgraph",
            path,
        )
        return {contig: (intervals, None) for contig, (intervals, _) in records.items()}
    logger.info("%s: the fourth column is read as values; remove it to read the file as a mask", path)
    return records


def _read_records(path: Source, reference: Reference, is_bedgraph: bool) -> Mapping[str, ContigRecords]:
    if numeric_records := read_numeric_records(path, reference):
        return numeric_records
    records_by_contig: dict[str, list[IntervalRecord]] = defaultdict(list)
    for record in read_interval_records(path, reference):
        records_by_contig[record.contig].append(record)
    values_by_field = {
        record.name: _parse_value(record.name) for records in records_by_contig.values() for record in records
    }
    has_values = is_bedgraph or any(
        value is not None and not np.isnan(value) for value in values_by_field.values()
    )
    if has_values and (text_fields := [field for field, value in values_by_field.items() if value is None]):
        raise InputError(path, f"expected a number in the fourth column, found {text_fields[0]!r}")
    if has_values:
        _check_decimal_commas(path, values_by_field)
    return {
        contig: (
            np.array([(record.start, record.end) for record in records]),
            np.array([values_by_field[record.name] for record in records], np.float32)
            if has_values
            else None,
        )
        for contig, records in records_by_contig.items()
    }


def write_bedgraph(path: Source, chunks: Iterable[tuple[str, ValuedIntervals]]) -> None:
    """Write positive values with four significant digits, as BGZF if the suffix of `path` is `.gz`.

    Args:
        chunks: Each has a contig's name and at least one of its intervals.
    """
    with write_atomically(path) as temporary_path:
        is_compressed = temporary_path.suffix.lower() == ".gz"
        with (
            pysam.BGZFile(str(temporary_path), "wb", None)
            if is_compressed
            else temporary_path.open("wb") as file
        ):
            for contig, intervals in chunks:
                prefix = np.frombuffer(f"{contig}\t".encode(), np.uint8)
                text = np.empty(len(intervals.starts) * (len(prefix) + _MAX_FIELD_BYTES), np.uint8)
                mantissas, exponents = _round_values(intervals.values)
                start = _format_lines(prefix, intervals.starts, intervals.ends, mantissas, exponents, text)
                file.write(text[start:].tobytes())


def _round_values(values: NDArray[np.float32]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return the significant digits of each value as an integer, and the decimal exponent of the first."""
    exponents = np.floor(np.log10(values)).astype(np.int32)
    min_exponent = int(exponents.min())
    factors = 10.0 ** (_SIGNIFICANT_DIGITS - 1 - np.arange(min_exponent, exponents.max() + 1))
    mantissas = np.rint(values * factors[exponents - min_exponent]).astype(np.int32)
    has_carry = mantissas >= 10**_SIGNIFICANT_DIGITS
    mantissas[has_carry] //= 10
    return mantissas, exponents + has_carry


@njit_inline
def _prepend_byte(text: NDArray[np.uint8], end: int, byte: int) -> int:
    text[np.uint64(end - 1)] = byte
    return end - 1


@njit_inline
def _prepend_integer(text: NDArray[np.uint8], end: int, value: int) -> int:
    remainder = np.uint64(value)
    while True:
        end = _prepend_byte(text, end, ord("0") + as_int64(remainder % np.uint64(10)))
        remainder //= np.uint64(10)
        if not remainder:
            return end


@njit_no_refcount
def _format_lines(
    prefix: NDArray[np.uint8],
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    mantissas: NDArray[np.int32],
    exponents: NDArray[np.int32],
    text: NDArray[np.uint8],
) -> int:
    """Fill `text` from its end, since digits are found last first. Return the offset of the first line."""
    offset = len(text)
    for row in range(len(starts) - 1, -1, -1):
        offset = _prepend_byte(text, offset, ord("\n"))
        offset = _prepend_integer(text, offset, abs(exponents[row]))
        offset = _prepend_byte(text, offset, ord("-") if exponents[row] < 0 else ord("+"))
        offset = _prepend_byte(text, offset, ord("e"))
        offset = _prepend_integer(text, offset, mantissas[row])
        leading_digit = text[offset]
        text[offset] = ord(".")
        offset = _prepend_byte(text, offset, leading_digit)
        offset = _prepend_integer(text, _prepend_byte(text, offset, ord("\t")), ends[row])
        offset = _prepend_integer(text, _prepend_byte(text, offset, ord("\t")), starts[row])
        for index in range(len(prefix) - 1, -1, -1):
            offset = _prepend_byte(text, offset, prefix[index])
    return offset
