"""Sites and variants as users write them, in an option or in a table row, validated against the reference."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from smalti.core.errors import InputError, Source
from smalti.genome.bases import BASE_SYMBOLS, N, decode_bases
from smalti.genome.contigs import format_names
from smalti.genome.reference import Reference
from smalti.genome.variants import (
    MAX_INDEL_LENGTH,
    Variant,
    build_variant_table,
    is_small_variant,
    left_align_variants,
)
from smalti.io.delimited import TableRow

_SITE_PATTERN = re.compile(
    r"(?P<contig>.+?)[:\s-]+(?P<pos>\d[\d,]{0,15})(?:[:\s-]*(?:(?P<ref>[ACGT]+)[>:/\s-]+)?(?P<alt>[ACGT]+))?",
    re.IGNORECASE,
)
_RANGE_PATTERN = re.compile(r":[\d,]+-\d")
# A spreadsheet may add thousands separators or a decimal point.
_POSITION_PATTERN = re.compile(r"(\d{1,12}|\d{1,3}(,\d{3}){1,3})(\.0)?", re.ASCII)


class RequestedSite(NamedTuple):
    """A site to plot or to explain."""

    contig: str
    position: int
    """0-based."""
    alt: int | None = None
    """A base code; None selects the most frequent base other than the reference's."""


def resolve_site(
    reference: Reference, contig_alias: str, one_based_position: int, ref: str | None, alt: str | None
) -> RequestedSite | Variant:
    """Return the site under the reference's contig name, or raise an InputError if they disagree.

    Args:
        ref: Upper-case bases, or None to accept the reference's base.
        alt: Upper-case bases, or None. If either allele has several, the result is the normalized variant.
    """
    if alt and max(len(ref or ""), len(alt)) > 1:
        try:
            return parse_variant(reference, contig_alias, str(one_based_position), ref or "", alt)
        except ValueError as error:
            raise InputError(f"{contig_alias}:{one_based_position:,}", str(error)) from None
    contig = reference.contigs.resolve_alias(contig_alias)
    if contig is None:
        raise InputError(
            reference.path, f"has no contig {contig_alias}; it has {format_names(reference.lengths)}"
        )
    locus = f"{contig_alias}:{one_based_position:,}"
    position = one_based_position - 1
    if not 0 <= position < reference.lengths[contig]:
        raise InputError(
            reference.path, f"has no {locus}: the contig has {reference.lengths[contig]:,} bases"
        )
    reference_base = BASE_SYMBOLS[reference.fetch(contig, position, position + 1)[0]]
    if ref not in (None, reference_base):
        raise InputError(reference.path, f"has {reference_base} at {locus}, not {ref}")
    if alt == reference_base:
        raise InputError(reference.path, f"has {reference_base} at {locus}, so ALT must be another base")
    return RequestedSite(contig, position, None if alt is None else BASE_SYMBOLS.index(alt))


def parse_site(text: str, reference: Reference) -> RequestedSite | Variant:
    """Parse `chr1:12,345`, `chr1:12345:T`, `chr1:12345:C>T` or `1-12345-CA-C`."""
    match = _SITE_PATTERN.fullmatch(text.strip())
    if not match or _RANGE_PATTERN.search(text):
        raise InputError("--site", f"{text!r} is not one position, such as chr1:12345 or chr1:12345:C:T")
    ref, alt = (base and base.upper() for base in match.group("ref", "alt"))
    return resolve_site(reference, match["contig"], int(match["pos"].replace(",", "")), ref, alt)


def parse_variant(reference: Reference, contig_alias: str, position_text: str, ref: str, alt: str) -> Variant:
    """Return the normalized small variant that four text fields describe, or raise a ValueError.

    Args:
        position_text: 1-based.
        ref: If empty, the reference's base.
    """
    contig = reference.contigs.resolve_alias(contig_alias)
    if contig is None:
        raise ValueError(f"{reference.path} has no contig {contig_alias!r}")
    if not _POSITION_PATTERN.fullmatch(position_text):
        raise ValueError(f"{position_text!r} is not a position")
    position = int(position_text.replace(",", "").removesuffix(".0")) - 1
    if not 0 <= position < reference.lengths[contig]:
        raise ValueError(f"{contig} has no position {position_text}")
    if "-" in (ref, alt):
        raise ValueError(f"{ref}>{alt} lacks the base before the indel; write both alleles as in a VCF")

    reference_bases = decode_bases(reference.fetch(contig, position, position + max(len(ref), 1)))
    if BASE_SYMBOLS[N] in reference_bases or ref.upper() not in ("", reference_bases):
        raise ValueError(
            f"{reference.path} has {reference_bases} at {contig}:{position + 1}, not {ref or 'a base'}; "
            "positions are 1-based"
        )
    if not ref and len(alt) > 1:
        raise ValueError(f"ALT {alt} has several bases, so REF is required")
    variants = build_variant_table(
        pa.array([contig]), np.array([position]), pa.array([reference_bases]), pa.array([alt.upper()])
    )
    if not is_small_variant(variants)[0] or not set(alt.upper()) <= set(BASE_SYMBOLS[:N]):
        raise ValueError(
            f"{reference_bases}>{alt} is not a substitution, or an indel of up to {MAX_INDEL_LENGTH} bases"
        )
    (row,) = left_align_variants(variants, reference).select(Variant._fields).to_pylist()
    return Variant(**row)


def parse_variant_row(path: Source, row: TableRow, reference: Reference) -> Variant:
    """Return the variant in the columns `chrom`, `pos`, `ref` and `alt` of a row of the table at `path`."""
    try:
        return parse_variant(
            reference, *(row.fields.get(name, "") for name in ("chrom", "pos", "ref", "alt"))
        )
    except ValueError as error:
        raise InputError(path, f"line {row.line_number}: {error}") from None
