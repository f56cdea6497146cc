"""Pedigrees, from files in PLINK's PED or FAM format."""

import csv
import re
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from smalti.core.errors import InputError, Source
from smalti.genome.ploidy import Sex, parse_sex
from smalti.io.delimited import read_lines
from smalti.io.samplesheet import is_missing_value, normalize_identifier

PARENT_ROLES = ("father", "mother")
PARENT_SEXES: tuple[Sex, Sex] = ("male", "female")

_MIN_COLUMN_COUNT = 5  # family, individual, father, mother and sex; the phenotype is ignored
_DELIMITERS = "\t,;"  # in order of precedence; otherwise any whitespace
_MISSING_CODES = ("0", "-9")
_UNKNOWN_SEX_CODES = ("-9", "other")
_SEX_COLUMN_NAMES = ("sex", "gender")
_MOTHER_COLUMN_PATTERN = re.compile(r"mother|mat|mid|mom|dam", re.IGNORECASE)
_COLUMNS_DESCRIPTION = "family, individual, father, mother and sex"


class PedigreeEntry(NamedTuple):
    """One individual.

    Attributes:
        parents: The keys of the father and the mother in the pedigree; None for one who is unknown.
    """

    name: str
    parents: tuple[str | None, str | None]
    sex: Sex


type Pedigree = Mapping[str, PedigreeEntry]
"""By `normalize_identifier` of the name. Each parent has an entry, which precedes those of the children."""


def _split_fields(line: str) -> list[str]:
    for delimiter in _DELIMITERS:
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        if len(fields) >= _MIN_COLUMN_COUNT:
            return [field.strip() for field in fields]
    return line.split()


def _parse_parent(text: str) -> str | None:
    return None if is_missing_value(text) or text in _MISSING_CODES else text


def _parse_entry(fields: list[str]) -> PedigreeEntry | None:
    """Return the individual that a line's `fields` describe, or None for a header, a comment or no text.

    Raises:
        ValueError: The fields are not those of a PED file, in its order.
    """
    family, name, father, mother, sex_text = (fields + [""] * _MIN_COLUMN_COUNT)[:_MIN_COLUMN_COUNT]
    is_header = sex_text.lower() in _SEX_COLUMN_NAMES
    if is_header and _MOTHER_COLUMN_PATTERN.match(father):
        raise ValueError(f"expected {_COLUMNS_DESCRIPTION} in that order, found {father} as column 3")
    if is_header or family.startswith("#") or not any(fields):
        return None
    if len(fields) < _MIN_COLUMN_COUNT:
        raise ValueError(f"expected {_COLUMNS_DESCRIPTION}, found {len(fields)} columns")
    if name in ("", *_MISSING_CODES):
        raise ValueError(f"expected {_COLUMNS_DESCRIPTION}, found {name!r} as the individual")
    sex = parse_sex("" if sex_text.lower() in _UNKNOWN_SEX_CODES else sex_text)
    return PedigreeEntry(name, (_parse_parent(father), _parse_parent(mother)), sex)


def _read_rows(path: Source) -> dict[str, PedigreeEntry]:
    """Return the file's entries by key, with the parents' names as they are spelled."""
    entries: dict[str, PedigreeEntry] = {}
    for line_number, line in enumerate(read_lines(path), 1):
        fields = _split_fields(line)
        # A spreadsheet pads a title with empty fields.
        if not entries and not any(fields[1:]):
            continue
        try:
            entry = _parse_entry(fields)
        except ValueError as error:
            raise InputError(path, f"line {line_number}: {error}") from None
        if entry is None:
            continue
        if entries.setdefault(normalize_identifier(entry.name), entry) != entry:
            message = f"the individual {entry.name} is duplicated; IDs must be unique across families"
            raise InputError(path, f"line {line_number}: {message}")
    if not entries:
        raise InputError(path, "has no individuals")
    return entries


def read_pedigree(path: Source) -> Pedigree:
    """Read a PED file. A parent needs no row, and has the sex of its role.

    Raises:
        InputError: A row is malformed, a parent has the wrong sex, or an individual is its own ancestor.
    """
    entries = _read_rows(path)
    for key, entry in list(entries.items()):
        father, mother = (name and normalize_identifier(name) for name in entry.parents)
        entries[key] = entries[key]._replace(parents=(father, mother))
        for name, role, sex in zip(entry.parents, PARENT_ROLES, PARENT_SEXES, strict=True):
            if name is None:
                continue
            parent = entries.get(normalize_identifier(name), PedigreeEntry(name, (None, None), sex))
            if parent.sex not in (sex, "unknown"):
                raise InputError(path, f"{name} is the {role} of {entry.name}, but is {parent.sex}")
            entries[normalize_identifier(name)] = parent._replace(sex=sex)
    graph = {key: [parent for parent in entry.parents if parent] for key, entry in entries.items()}
    try:
        return {key: entries[key] for key in TopologicalSorter(graph).static_order()}
    except CycleError as error:
        _, cycle = error.args
        raise InputError(path, f"{entries[cycle[0]].name} is their own ancestor") from None
