"""The header of a VCF: parsing the one that was read, and formatting one to write."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from smalti import __version__

FILE_FORMAT_LINE = "##fileformat=VCFv4.3"
"""The first version that defines the percent-encoding of INFO values, and UTF-8."""

_FIXED_COLUMNS = ("#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO")
_FIRST_SAMPLE_COLUMN = len(_FIXED_COLUMNS) + 1
_ATTRIBUTE = re.compile(r'(\w+)=(?:"((?:[^"\\]|\\.)*)"|([^,>]*))')


class FieldDefinition(NamedTuple):
    """The `Number`, `Type` and `Description` of an INFO or FORMAT key."""

    number: str
    type: str
    description: str


class VcfHeader:
    """The lines of a header, and what they declare. A file that was written by hand may declare nothing.

    Attributes:
        lines: Without their line ends.
        contig_lengths: None for a contig that is declared without a length.
    """

    def __init__(self, lines: Iterable[str]) -> None:
        self.lines = list(lines)
        self.column_line = next(
            (line for line in self.lines if line.startswith("#CHROM")), format_column_line()
        )
        self.samples = self.column_line.split("\t")[_FIRST_SAMPLE_COLUMN:]
        self.info_fields = self._parse_fields("INFO")
        self.format_fields = self._parse_fields("FORMAT")
        self.contig_lengths = {
            name: int(length) if (length := attributes.get("length", "")).isdecimal() else None
            for name, attributes in self._parse_declarations("contig")
        }

    def _parse_declarations(self, section: str) -> Iterator[tuple[str, dict[str, str]]]:
        prefix = f"##{section}=<"
        for line in self.lines:
            if line.startswith(prefix):
                matches = _ATTRIBUTE.findall(line, len(prefix))
                attributes = {key: quoted or unquoted for key, quoted, unquoted in matches}
                if "ID" in attributes:
                    yield attributes["ID"], attributes

    def _parse_fields(self, section: str) -> dict[str, FieldDefinition]:
        return {
            key: FieldDefinition(
                attributes.get("Number", "."),
                attributes.get("Type", "String"),
                attributes.get("Description", ""),
            )
            for key, attributes in self._parse_declarations(section)
        }


def format_column_line(samples: Sequence[str] = ()) -> str:
    """Return the `#CHROM` line, which has a FORMAT column only if there are samples."""
    return "\t".join([*_FIXED_COLUMNS, "FORMAT", *samples] if samples else _FIXED_COLUMNS)


def format_field_lines(section: str, fields: Mapping[str, FieldDefinition]) -> list[str]:
    """Return the lines that declare `fields`, by key, in `section`, which is "INFO" or "FORMAT"."""
    return [
        f'##{section}=<ID={key},Number={field.number},Type={field.type},Description="{field.description}">'
        for key, field in fields.items()
    ]


def format_filter_lines(descriptions: Mapping[str, str]) -> list[str]:
    """Return the lines that declare PASS and then each filter of `descriptions`."""
    return [
        f'##FILTER=<ID={name},Description="{description}">'
        for name, description in {"PASS": "All filters passed", **descriptions}.items()
    ]


def encode_lines(lines: Iterable[str]) -> bytes:
    """Return the lines as UTF-8, each with a line feed."""
    return "".join(f"{line}\n" for line in lines).encode()


def _escape_unprintable(text: str) -> str:
    """Replace each line break, tab or undecodable byte by its escape sequence."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_header(
    contig_lengths: Mapping[str, int | None],
    declaration_lines: Iterable[str],
    samples: Sequence[str] = (),
    metadata: Iterable[tuple[str, object]] = (),
) -> bytes:
    """Return the whole header of a VCF that Smalti writes.

    Args:
        contig_lengths: None for a contig whose length is unknown.
        declaration_lines: The FILTER, INFO and FORMAT lines.
        metadata: Keys and values, each written as `##smalti_KEY=VALUE`. A key may repeat.
    """
    return encode_lines(
        [
            FILE_FORMAT_LINE,
            f"##source=smalti {__version__}",
            *(f"##smalti_{key}={_escape_unprintable(str(value))}" for key, value in metadata),
            *(
                f"##contig=<ID={name},length={length}>" if length else f"##contig=<ID={name}>"
                for name, length in contig_lengths.items()
            ),
            *declaration_lines,
            format_column_line(samples),
        ]
    )
