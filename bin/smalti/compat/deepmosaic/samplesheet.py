"""DeepMosaic's `input.txt`: one line per sample, with its name, BAM, VCF, depth and sex in that order."""

import csv
import re

from smalti.core.errors import InputError, Source
from smalti.io.delimited import TableRow, read_lines
from smalti.io.samplesheet import check_unique_names

COLUMNS = ("sample", "reads", "candidates", "depth", "sex")
"""The samplesheet columns that correspond to the five positional fields."""

_FIELDS_DESCRIPTION = "a sample, a BAM, a VCF, a depth and a sex"
_SAMPLESHEET_HINT = "specify it as the pipeline's --input, or run `smalti-mosaic joint` for related samples"
_DATA_FILE_PATTERN = re.compile(r"\.(bam|cram|vcf|bcf)\b", re.IGNORECASE)
_READS_THEN_VCF_PATTERN = re.compile(r"\.(bam|cram)\b.*\.(vcf|bcf)\b", re.IGNORECASE)
_COMMENT_OR_EMPTY_PATTERN = re.compile(r'[\s"]*#|[\s;|,"]*$')


def is_input_txt(path: Source) -> bool:
    """Return whether `path` has DeepMosaic's positional columns, rather than a samplesheet's named ones."""
    for line in read_lines(path):
        if _DATA_FILE_PATTERN.search(line) and not _COMMENT_OR_EMPTY_PATTERN.match(line):
            return _READS_THEN_VCF_PATTERN.search(line) is not None
        if _is_samplesheet_header(line):
            break
    return False


def read_input_txt(path: Source) -> list[TableRow]:
    """Return the rows of an `input.txt` as samplesheet rows with `COLUMNS`. A title may precede them."""
    rows: list[TableRow] = []
    lines = read_lines(path)
    for line_number, line in enumerate(lines, 1):
        is_title = not rows and not _DATA_FILE_PATTERN.search(line)
        if is_title or _COMMENT_OR_EMPTY_PATTERN.match(line):
            continue
        fields = _split_fields(line)
        if len(fields) != len(COLUMNS):
            message = f"line {line_number}: expected {_FIELDS_DESCRIPTION}, found {len(fields)} fields"
            if any(map(_is_samplesheet_header, lines[: line_number - 1])):
                message = f"is a samplesheet, not a DeepMosaic input.txt; {_SAMPLESHEET_HINT}"
            raise InputError(path, message)
        rows.append(TableRow(line_number, dict(zip(COLUMNS, fields, strict=True))))
    if not rows:
        raise InputError(path, f"has no line with {_FIELDS_DESCRIPTION}")
    check_unique_names(path, rows)
    return rows


def _is_samplesheet_header(line: str) -> bool:
    """Return whether `line` is the header of a Smalti or an nf-core/sarek samplesheet."""
    tokens = set(re.findall(r"\w+", line.lower()))
    return "sample" in tokens and not tokens.isdisjoint({"reads", "patient"})


def _split_fields(line: str) -> list[str]:
    for delimiter in "\t;|,":
        fields = next(csv.reader([line.rstrip()], delimiter=delimiter, skipinitialspace=True))
        nonempty_fields = [field.strip() for field in fields if field.strip()]
        if len(nonempty_fields) == len(COLUMNS):
            return nonempty_fields
    return line.split()
