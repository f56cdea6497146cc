"""The records of a VCF as Arrow columns of text. It tolerates a file that a spreadsheet has saved."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source, translate_read_errors
from smalti.genome.variants import build_variant_table, standardize_alleles
from smalti.io.vcf_reader import NEWLINE, TextChunk, VcfReader

COLUMNS = ("contig", "pos", "id", "ref", "alt", "qual", "filter", "info", "format", "sample")
"""`pos` is a 0-based int64, and the others are strings. `sample` is one sample's column."""

_PADDING_CHARACTERS = ' \t\n"'  # A spreadsheet quotes any field that has a comma.
_PASSING_FILTERS = pa.array(["PASS", ".", ""])
_MAX_POS_DIGITS = 17
"""Any number of this length fits an int64."""
_MAX_QUOTED_CHARACTERS = 60


def read_vcf_columns(path: Source, last_column: str, sample_index: int = 0) -> Iterator[pa.Table]:
    """Yield the records of a VCF or BCF in batches. A file of zero bytes has none.

    Args:
        last_column: The tables hold `COLUMNS` up to this one; a record need have no more.
        sample_index: Of the sample whose column is `sample`.
    """
    names = COLUMNS[: COLUMNS.index(last_column) + 1]
    if Path(path).is_file() and not Path(path).stat().st_size:
        return
    for chunk in VcfReader(path, decode_genotypes="format" in names).read_chunks():
        if len(lines := _split_record_lines(chunk)):
            yield _split_columns(path, lines, names, sample_index)


def split_chunk_columns(path: Source, chunk: TextChunk, last_column: str) -> pa.Table:
    """Return a nonempty chunk of the file `path` as a table of `COLUMNS` up to `last_column`."""
    return _split_columns(path, _split_record_lines(chunk), COLUMNS[: COLUMNS.index(last_column) + 1])


def _split_record_lines(chunk: TextChunk) -> pa.StringArray:
    text = chunk.tobytes().replace(b"\r", b"\n")
    line_ends = np.flatnonzero(np.frombuffer(text, np.uint8) == NEWLINE) + 1
    offsets = np.r_[0, line_ends].astype(np.int32)
    lines = pa.StringArray.from_buffers(len(line_ends), pa.py_buffer(offsets), pa.py_buffer(text))
    lines = pc.ascii_trim(lines, _PADDING_CHARACTERS)
    is_header = pc.or_(pc.starts_with(lines, "#"), pc.starts_with(lines, "CHROM\tPOS"))
    return lines.filter(pc.and_not(pc.greater(pc.binary_length(lines), 0), is_header))


def _split_columns(
    path: Source, lines: pa.StringArray, names: tuple[str, ...], sample_index: int = 0
) -> pa.Table:
    field_count = len(names) + sample_index
    fields = pc.split_pattern(lines, "\t", max_splits=field_count)
    is_tab_separated = pc.greater_equal(pc.list_value_length(fields), field_count)
    if not pc.all(is_tab_separated).as_py():
        fields = pc.if_else(
            is_tab_separated, fields, pc.ascii_split_whitespace(lines, max_splits=field_count)
        )
        _check_lines(path, lines, pc.greater_equal(pc.list_value_length(fields), field_count))
    columns = {
        name: pc.ascii_trim(
            pc.list_element(fields, field_count - 1 if name == "sample" else index), _PADDING_CHARACTERS
        )
        for index, name in enumerate(names)
    }
    fits_int64 = pc.less_equal(pc.binary_length(columns["pos"]), _MAX_POS_DIGITS)
    _check_lines(path, lines, pc.and_(pc.ascii_is_decimal(columns["pos"]), fits_int64))
    table = pa.table(columns | {"pos": pc.subtract(columns["pos"].cast(pa.int64()), 1)})
    with translate_read_errors(path, "a VCF"):
        table.validate(full=True)
    return table


def _check_lines(path: Source, lines: pa.StringArray, is_valid: pa.BooleanArray) -> None:
    if not pc.all(is_valid).as_py():
        line = lines.view(pa.binary()).filter(pc.invert(is_valid))[0].as_py().decode(errors="replace")
        raise InputError(path, f"expected a VCF record, found {line[:_MAX_QUOTED_CHARACTERS]!r}")


def select_passing_records(records: pa.Table) -> pa.ChunkedArray:
    """Return a mask of the records whose FILTER is missing, or is PASS in either case."""
    return pc.is_in(pc.ascii_upper(records["filter"]), _PASSING_FILTERS)


def split_alleles(records: pa.Table) -> pa.Table:
    """Return a variant table, with one trimmed row for each ALT allele of a batch of records.

    After the columns of `VARIANT_SCHEMA` come `record_index`, the row in `records`; `alt_index`, the 0-based
    index in its ALT column; and `untrimmed_ref` and `untrimmed_alt`.
    """
    alt_lists = pc.split_pattern(records["alt"].combine_chunks(), ",")
    record_indexes = pc.list_parent_indices(alt_lists).to_numpy()
    refs = standardize_alleles(records["ref"].combine_chunks().take(record_indexes))
    alts = standardize_alleles(pc.list_flatten(alt_lists))
    starts = records["pos"].to_numpy()[record_indexes]
    variants = build_variant_table(records["contig"].take(record_indexes), starts, refs, alts)
    extra_columns = {
        "record_index": pa.array(record_indexes),
        "alt_index": pa.array(np.arange(len(alts)) - alt_lists.offsets.to_numpy()[record_indexes]),
        "untrimmed_ref": refs,
        "untrimmed_alt": alts,
    }
    for name, column in extra_columns.items():
        variants = variants.append_column(name, column)
    return variants


def _extract_value(text: pa.ChunkedArray, pattern: str) -> pa.StringArray:
    """Return the group `value` of `pattern` in each row; null where it does not match or is `.`."""
    values = pc.struct_field(pc.extract_regex(text, pattern), "value").combine_chunks()
    return pc.if_else(pc.equal(values, "."), None, values)


def extract_info_values(records: pa.Table, key: str) -> pa.StringArray:
    """Return the text of INFO/`key` in each record, or null where it is missing."""
    return _extract_value(records["info"], rf"(?:^|;){re.escape(key)}=(?P<value>[^;]*)")


def extract_format_values(records: pa.Table, key: str, index: int | NDArray[np.int64] = 0) -> pa.StringArray:
    """Return one item of the sample's FORMAT/`key` in each record, or null where it is missing.

    Args:
        index: The 0-based index in the comma-separated list: one for all records, or one for each.
    """
    values = pa.nulls(len(records), pa.string())
    for format_text in pc.unique(records["format"]).to_pylist():
        keys = format_text.split(":")
        if key not in keys:
            continue
        has_format = pc.equal(records["format"], format_text).to_numpy()
        for item_index in np.unique(index).tolist():
            is_selected = has_format & (index == item_index)
            pattern = rf"^(?:[^:]*:){{{keys.index(key)}}}(?:[^:,]*,){{{item_index}}}(?P<value>[^:,]*)"
            items = _extract_value(records["sample"].filter(is_selected), pattern)
            values = pc.replace_with_mask(values, is_selected, items)
    return values


def parse_floats(text: pa.Array | pa.ChunkedArray) -> NDArray[np.float64]:
    """Return the decimal number that each string begins with, or NaN."""
    matches = pc.extract_regex(text, r"^(?P<number>-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
    return np.array(pc.struct_field(matches, "number").cast(pa.float64()).fill_null(np.nan), np.float64)
