"""A chunk of VCF records as numeric arrays, with one row for each ALT allele."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source
from smalti.core.jit import njit_inline, njit_no_refcount
from smalti.genome import bases
from smalti.genome.assembly import RefComparison
from smalti.genome.bases import N
from smalti.genome.reference import Reference
from smalti.genome.variants import VariantType, compare_alleles
from smalti.io.vcf_header import FieldDefinition
from smalti.io.vcf_reader import NEWLINE, TAB, TextChunk, VcfReader, find_byte

GROUP_COUNT = 2
"""Genotypes are counted for two groups of samples: the selected ones, and all others."""

ALLELE_COUNT, ALLELE_NUMBER, CARRIER_COUNT = range(3)
"""Indexes on the last axis of `ParsedAlleles.genotype_counts`: AC, AN, and the samples with the allele."""

_CHROM, _POS, _ID, _REF, _ALT, _QUAL, _FILTER, _INFO = range(8)
_COLUMN_COUNT = _INFO + 1
_COMMA, _DOT, _PLUS, _MINUS, _SEMICOLON, _COLON, _PIPE, _SLASH = b",.+-;:|/"
_LOWER_CASE_BIT = 0x20
_PASS_IN_LOWER_CASE = tuple(b"pass")
_BASE_CODE_BY_BYTE = bases.encode_bases("".join(map(chr, range(256))))
_MAX_POS_DIGITS = 15
"""A float64, in which digits are accumulated, holds this many exactly."""
_MAX_QUOTED_BYTES = 80
_NO_LINE = -1
_PER_ALT, _PER_ALLELE, _PER_RECORD_OR_ALT = range(3)
"""How many values an INFO key has: Number=A, Number=R, or else either one or one for each ALT."""
_PER_ALT_KEY_PATTERN = re.compile(r"A[CF](_.+)?")
"""The keys that are Number=A by convention, where the header states no number."""


class ParsedAlleles(NamedTuple):
    """The ALT alleles of a chunk. A record without an ALT also has one row."""

    line_index: NDArray[np.int64]
    """The record's index within the chunk."""
    position: NDArray[np.int64]
    """0-based: that of an SNV after trimming, and otherwise that of the record."""
    ref: NDArray[np.uint8]
    """The code of REF's base at `position`."""
    alt: NDArray[np.uint8]
    """The base code of an SNV between two of A, C, G and T; N for any other allele."""
    allele_bounds: NDArray[np.int32]
    """Shape (allele, 4): the offsets in the chunk at which REF starts and ends, and ALT starts and ends."""
    is_passing: NDArray[np.bool_]
    """Whether FILTER is `PASS` or missing."""
    ancestral_byte: NDArray[np.uint8]
    """The ASCII character in `INFO/AA`, or 0."""
    info_values: NDArray[np.float64]
    """Shape (allele, key): the requested INFO numbers, NaN where missing."""
    genotype_counts: NDArray[np.int32]
    """Shape (allele, sample group, 3): copies of the allele, called alleles and carriers; -1 without GT."""
    contig_offset: NDArray[np.int64]
    """The line's offset in the chunk if the row's contig differs from the previous row's; otherwise -1."""


class ContigRun(NamedTuple):
    """Consecutive rows of `ParsedAlleles` on one contig, under the file's name for it."""

    contig: str
    rows: slice


class _InfoKeys(NamedTuple):
    """The prefixes to search INFO for: `KEY=` for each numeric key, then `AA=` if that is requested."""

    text: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    numbers: NDArray[np.int64]
    """For each numeric key, `_PER_ALT`, `_PER_ALLELE` or `_PER_RECORD_OR_ALT`."""


@njit_inline
def _has_equal_bytes(
    text: TextChunk, start: int, other_text: TextChunk, other_start: int, length: int
) -> bool:
    offset = 0
    while offset < length and text[start + offset] == other_text[other_start + offset]:
        offset += 1
    return offset == length


@njit_inline
def _count_commas(text: TextChunk, start: int, end: int) -> int:
    comma_count = 0
    for offset in range(start, end):
        comma_count += text[offset] == _COMMA
    return comma_count


@njit_inline
def _parse_digits(text: TextChunk, offset: int, end: int, value: float) -> tuple[float, int]:
    """Append the digits at `offset` to `value`. Return it, and the offset after them."""
    while offset < end and ord("0") <= text[offset] <= ord("9"):
        value = 10 * value + (text[offset] - ord("0"))
        offset += 1
    return value, offset


@njit_inline
def _parse_sign(text: TextChunk, offset: int) -> tuple[float, int]:
    """Return 1 or -1, and the offset after the optional sign."""
    if text[offset] == _MINUS:
        return -1.0, offset + 1
    return 1.0, offset + (text[offset] == _PLUS)


@njit_inline
def _parse_float(text: TextChunk, start: int, end: int) -> float:
    """Return the number in `[start, end)`, or NaN if that is not one."""
    sign, digits_start = _parse_sign(text, start)
    if digits_start < end and text[digits_start] | _LOWER_CASE_BIT == ord("i"):
        return sign * np.inf
    mantissa, offset = _parse_digits(text, digits_start, end, 0.0)
    digit_count = offset - digits_start
    decimal_places = 0.0
    if offset < end and text[offset] == _DOT:
        fraction_start = offset + 1
        mantissa, offset = _parse_digits(text, fraction_start, end, mantissa)
        decimal_places = offset - fraction_start
        digit_count += offset - fraction_start
    if offset + 1 < end and text[offset] | _LOWER_CASE_BIT == ord("e"):
        exponent_sign, offset = _parse_sign(text, offset + 1)
        exponent, offset = _parse_digits(text, offset, end, 0.0)
        decimal_places -= exponent_sign * exponent
    if digit_count == 0 or offset < end:
        return np.nan
    return sign * mantissa if decimal_places == 0 else sign * mantissa / 10.0**decimal_places


@njit_inline
def _parse_allele_values(
    text: TextChunk, start: int, end: int, number: int, values: NDArray[np.float64]
) -> bool:
    """Fill `values`, one for each ALT allele. Return False if the list has another length than `number`."""
    value_count = _count_commas(text, start, end) + 1
    is_shared = value_count == 1 and (
        number == _PER_RECORD_OR_ALT or (end == start + 1 and text[start] == _DOT)
    )
    if not is_shared and value_count != len(values) + (number == _PER_ALLELE):
        return False
    if value_count > len(values):
        start = find_byte(text, start, end, _COMMA) + 1
    for allele in range(len(values)):
        value_end = find_byte(text, start, end, _COMMA)
        values[allele] = _parse_float(text, start, value_end)
        if value_count > 1:
            start = value_end + 1
    return True


@njit_inline
def _parse_info(
    text: TextChunk,
    start: int,
    line_end: int,
    keys: _InfoKeys,
    info_values: NDArray[np.float64],
    ancestral_bytes: NDArray[np.uint8],
) -> bool:
    """Fill one record's rows from the INFO column at `start`. Return False for a list of a wrong length."""
    is_valid = True
    key_count = len(keys.offsets) - 1
    found_count = 0
    offset = start
    while found_count < key_count and offset < line_end and (offset == start or text[offset - 1] != TAB):
        field_end = offset
        # Both terminators of the column, tab and line feed, are at most NEWLINE.
        while text[np.uint64(field_end)] != _SEMICOLON and text[np.uint64(field_end)] > NEWLINE:
            field_end += 1
        for key in range(key_count):
            prefix_length = keys.offsets[key + 1] - keys.offsets[key]
            value_start = offset + prefix_length
            if value_start <= field_end and _has_equal_bytes(
                text, offset, keys.text, keys.offsets[key], prefix_length
            ):
                found_count += 1
                if key < len(keys.numbers):
                    is_valid &= _parse_allele_values(
                        text, value_start, field_end, keys.numbers[key], info_values[:, key]
                    )
                elif value_start + 1 == field_end or (
                    value_start < field_end and text[value_start + 1] == _PIPE
                ):
                    for allele in range(len(ancestral_bytes)):
                        ancestral_bytes[allele] = text[value_start]
        offset = field_end + 1
    return is_valid


@njit_no_refcount
def _count_genotypes(
    text: TextChunk, start: int, line_end: int, sample_groups: NDArray[np.uint8], counts: NDArray[np.int32]
) -> bool:
    """Fill a record's `counts` from the FORMAT column at `start`. Return False if it is malformed."""
    has_genotypes = (
        line_end - start > len("GT")
        and text[start] == ord("G")
        and text[start + 1] == ord("T")
        and text[start + 2] in (TAB, _COLON)
    )
    if not has_genotypes:
        return True
    counts[:] = 0
    separator = find_byte(text, start, line_end, TAB)
    for group in sample_groups:
        if separator >= line_end:
            return False
        previous_alt_index = 0.0
        while True:
            allele_index, digits_end = _parse_digits(text, separator + 1, line_end, 0.0)
            if digits_end > separator + 1:
                counts[0, group, ALLELE_NUMBER] += 1
                if allele_index > len(counts):
                    return False
                if allele_index > 0:
                    counts[int(allele_index) - 1, group, ALLELE_COUNT] += 1
                    counts[int(allele_index) - 1, group, CARRIER_COUNT] += allele_index != previous_alt_index
                    previous_alt_index = allele_index
            separator = digits_end + (text[digits_end] == _DOT)
            if text[separator] != _SLASH and text[separator] != _PIPE:
                break
        separator = find_byte(text, separator, line_end, TAB)
    for allele in range(1, len(counts)):
        for group in range(GROUP_COUNT):
            counts[allele, group, ALLELE_NUMBER] = counts[0, group, ALLELE_NUMBER]
    return separator >= line_end - 1


@njit_inline
def _is_passing(text: TextChunk, start: int, end: int) -> bool:
    """Return whether the FILTER column in `[start, end)` is missing, or is PASS in either case."""
    if end - start != len(_PASS_IN_LOWER_CASE):
        return bool(end - start == 1 and text[start] == _DOT)
    is_passing = True
    for offset, byte in enumerate(_PASS_IN_LOWER_CASE):
        is_passing &= text[start + offset] | _LOWER_CASE_BIT == byte
    return is_passing


@njit_inline
def _encode_snv(ref: TextChunk, alt: TextChunk) -> tuple[int, int, int]:
    """Return an allele's offset from POS and its base codes, as `ParsedAlleles` holds them."""
    variant_type, offset, _ = compare_alleles(ref, alt)
    if variant_type == VariantType.SNV.value:
        ref_code = _BASE_CODE_BY_BYTE[ref[offset]]
        return offset, ref_code, _BASE_CODE_BY_BYTE[alt[offset]] if ref_code != N else N
    return 0, _BASE_CODE_BY_BYTE[ref[0]] if len(ref) else N, N


@njit_no_refcount
def _find_columns(text: TextChunk, line_ends: NDArray[np.int64], column_starts: NDArray[np.int64]) -> int:
    """Fill `column_starts`, of shape (line, column), and return the number of ALT alleles."""
    allele_count = 0
    offset = 0
    for line in range(len(line_ends)):
        column_starts[line, _CHROM] = offset
        for column in range(_POS, _COLUMN_COUNT):
            offset = find_byte(text, offset, line_ends[line], TAB) + 1
            column_starts[line, column] = offset
        allele_count += _count_commas(text, column_starts[line, _ALT], column_starts[line, _QUAL] - 1) + 1
        offset = line_ends[line] + 1
    return allele_count


@njit_no_refcount
def _parse_records(
    text: TextChunk,
    line_ends: NDArray[np.int64],
    column_starts: NDArray[np.int64],
    keys: _InfoKeys,
    sample_groups: NDArray[np.uint8],
    alleles: ParsedAlleles,
) -> int:
    """Fill `alleles`. Return the index of the first malformed line, or `_NO_LINE`."""
    row = 0
    for line in range(len(line_ends)):
        starts = column_starts[line]
        line_end = line_ends[line]
        one_based_position, digits_end = _parse_digits(text, starts[_POS], line_end, 0.0)
        has_valid_position = (
            digits_end == starts[_ID] - 1 and 0 < digits_end - starts[_POS] <= _MAX_POS_DIGITS
        )
        if starts[_INFO] > line_end or not has_valid_position:
            return line
        if line == 0 or not _has_equal_bytes(
            text, column_starts[line - 1, _CHROM], text, starts[_CHROM], starts[_POS] - starts[_CHROM]
        ):
            alleles.contig_offset[row] = starts[_CHROM]

        is_passing = _is_passing(text, starts[_FILTER], starts[_INFO] - 1)
        ref = text[starts[_REF] : starts[_ALT] - 1]
        first_row = row
        alt_start = starts[_ALT]
        while alt_start < starts[_QUAL]:
            alt_end = find_byte(text, alt_start, starts[_QUAL] - 1, _COMMA)
            offset, alleles.ref[row], alleles.alt[row] = _encode_snv(ref, text[alt_start:alt_end])
            for index, bound in enumerate((starts[_REF], starts[_ALT] - 1, alt_start, alt_end)):
                alleles.allele_bounds[row, index] = bound
            alleles.line_index[row] = line
            alleles.position[row] = int(one_based_position) - 1 + offset
            alleles.is_passing[row] = is_passing
            alt_start = alt_end + 1
            row += 1

        rows = slice(first_row, row)
        if not _parse_info(
            text, starts[_INFO], line_end, keys, alleles.info_values[rows], alleles.ancestral_byte[rows]
        ):
            return line
        if len(sample_groups):
            format_start = find_byte(text, starts[_INFO], line_end, TAB) + 1
            if not _count_genotypes(
                text, format_start, line_end, sample_groups, alleles.genotype_counts[rows]
            ):
                return line
    return _NO_LINE


def _get_value_number(key: str, info_fields: Mapping[str, FieldDefinition]) -> int:
    number = info_fields[key].number if key in info_fields else "."
    if number == "A" or (number == "." and _PER_ALT_KEY_PATTERN.fullmatch(key)):
        return _PER_ALT
    return _PER_ALLELE if number == "R" else _PER_RECORD_OR_ALT


def _encode_info_keys(
    numeric_keys: Sequence[str], parse_ancestral: bool, info_fields: Mapping[str, FieldDefinition]
) -> _InfoKeys:
    prefixes = [f"{key}=".encode() for key in numeric_keys]
    if parse_ancestral:
        prefixes.append(b"AA=")
    text = np.array(list(b"".join(prefixes)), np.uint8)
    numbers = np.array([_get_value_number(key, info_fields) for key in numeric_keys], np.int64)
    return _InfoKeys(text, np.cumsum([0, *map(len, prefixes)]), numbers)


def parse_alleles(
    source: Source,
    text: TextChunk,
    info_keys: Sequence[str] = (),
    parse_ancestral: bool = False,
    sample_groups: NDArray[np.uint8] | None = None,
    info_fields: Mapping[str, FieldDefinition] | None = None,
) -> tuple[ParsedAlleles, list[ContigRun]]:
    """Return the alleles of a chunk, and its runs of rows on one contig.

    Args:
        source: The file that `text` is from, for error messages.
        info_keys: The numeric INFO keys to parse.
        parse_ancestral: Whether to parse `INFO/AA`.
        sample_groups: The group, 0 or 1, of each sample. Without it, genotypes are not counted.
        info_fields: The header's declarations, which say how many values each key must have.
    """
    line_ends = np.flatnonzero(text == NEWLINE)
    column_starts = np.empty((len(line_ends), _COLUMN_COUNT), np.int64)
    row_count = _find_columns(text, line_ends, column_starts)
    sample_groups = np.empty(0, np.uint8) if sample_groups is None else sample_groups.astype(np.uint8)
    alleles = ParsedAlleles(
        line_index=np.empty(row_count, np.int64),
        position=np.empty(row_count, np.int64),
        ref=np.empty(row_count, np.uint8),
        alt=np.empty(row_count, np.uint8),
        allele_bounds=np.empty((row_count, 4), np.int32),
        is_passing=np.empty(row_count, np.bool_),
        ancestral_byte=np.zeros(row_count, np.uint8),
        info_values=np.full((row_count, len(info_keys)), np.nan),
        genotype_counts=np.full(
            (row_count if len(sample_groups) else 0, GROUP_COUNT, CARRIER_COUNT + 1), -1, np.int32
        ),
        contig_offset=np.full(row_count, -1),
    )
    keys = _encode_info_keys(info_keys, parse_ancestral, info_fields or {})
    malformed_line = _parse_records(text, line_ends, column_starts, keys, sample_groups, alleles)
    if malformed_line != _NO_LINE:
        line = text[column_starts[malformed_line, _CHROM] : line_ends[malformed_line]]
        expected = "eight tab-separated columns and an integer POS"
        if info_keys:
            expected += f", as many values in INFO/{', '.join(info_keys)} as the header's Number requires"
        if len(sample_groups):
            expected += f", and genotypes of the record's alleles for {len(sample_groups)} samples"
        excerpt = line[:_MAX_QUOTED_BYTES].tobytes().decode(errors="replace")
        raise InputError(source, f"malformed record: expected {expected}; found {excerpt!r}")

    runs = []
    run_starts = np.flatnonzero(alleles.contig_offset >= 0).tolist()
    for start, end in itertools.pairwise([*run_starts, row_count]):
        name = text[alleles.contig_offset[start] : column_starts[alleles.line_index[start], _POS] - 1]
        runs.append(ContigRun(name.tobytes().decode(errors="replace"), slice(start, end)))
    return alleles, runs


def check_vcf_assembly(source: Source, reference: Reference) -> None:
    """Raise an AssemblyMismatchError if most REF bases in a VCF's first chunk differ from `reference`."""
    comparison = RefComparison(reference)
    for text in itertools.islice(VcfReader(source, decode_genotypes=False).read_chunks(), 1):
        alleles, runs = parse_alleles(source, text)
        for contig, rows in runs:
            positions, first_rows = np.unique(alleles.position[rows], return_index=True)
            comparison.add_sites(contig, positions, alleles.ref[rows][first_rows])
    comparison.check_mismatches(source)
