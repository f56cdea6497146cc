"""The definition of a variant: its type, its normal form, and a table of variants of any length.

A variant is normalized when it is trimmed and left-aligned. Trimming removes the bases common to both
alleles, from the right and then from the left, and leaves at least one in each; so `CAT>CGT` is the SNV
`A>G`. Left-aligning moves an indel to the first position at which it gives the same haplotype.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.core.jit import njit_inline, njit_no_refcount
from smalti.genome.bases import BASE_SYMBOLS, N, decode_bases, encode_bases
from smalti.genome.reference import Reference

MAX_INDEL_LENGTH = 50
"""In bases. Longer insertions and deletions are structural variants by convention."""

MAX_ALLELE_BASES = 64
"""The limit on the summed lengths of REF and ALT of a small variant."""

_LOWER_CASE_BIT = 0x20
_MISSING_ALLELE = ord(".")
_SHIFT_WINDOW_LENGTH = 64
"""Bases fetched at a time while left-aligning; few tandem repeats are longer."""


class VariantType(IntEnum):
    """The type of one REF and ALT pair, after trimming."""

    SNV = 0
    MNV = 1
    """Alleles of the same length, over one base."""
    INSERTION = 2
    DELETION = 3
    COMPLEX = 4
    """Alleles of different lengths that no single insertion or deletion relates."""
    SYMBOLIC = 5
    """An allele that is not a sequence: `<DEL>`, `*` or a breakend."""
    NO_CHANGE = 6
    """ALT is missing, or is equal to REF."""


VARIANT_SCHEMA = pa.schema(
    {
        "contig": pa.string(),
        "start": pa.int64(),
        "end": pa.int64(),
        "type": pa.uint8(),
        "ref": pa.string(),
        "alt": pa.string(),
    }
)
"""One row for each ALT allele. REF spans the 0-based `[start, end)`, and `type` is a `VariantType`."""


class Variant(NamedTuple):
    """One ALT allele of any length. `start` is the 0-based position of the first base of `ref`."""

    contig: str
    start: int
    ref: str
    alt: str

    def __str__(self) -> str:
        return f"{self.contig}:{self.start + 1} {self.ref}>{self.alt}"


@njit_inline
def _is_sequence(allele: NDArray[np.uint8]) -> bool:
    is_sequence = len(allele) > 0
    for byte in allele:
        is_sequence &= ord("a") <= byte | _LOWER_CASE_BIT <= ord("z")
    return is_sequence


@njit_inline
def _is_same_base(byte: int, other_byte: int) -> bool:
    return byte | _LOWER_CASE_BIT == other_byte | _LOWER_CASE_BIT


@njit_inline
def compare_alleles(ref: NDArray[np.uint8], alt: NDArray[np.uint8]) -> tuple[int, int, int]:
    """Return a pair's `VariantType` value, and the numbers of bases to trim on the left and on the right.

    Args:
        ref: The ASCII text of REF, in either case.
        alt: The ASCII text of one ALT allele.
    """
    if len(alt) == 0 or (len(alt) == 1 and alt[0] == _MISSING_ALLELE):
        return VariantType.NO_CHANGE.value, 0, 0
    if not _is_sequence(ref) or not _is_sequence(alt):
        return VariantType.SYMBOLIC.value, 0, 0

    max_trimmed = min(len(ref), len(alt)) - 1
    suffix_length = 0
    while suffix_length < max_trimmed and _is_same_base(ref[-1 - suffix_length], alt[-1 - suffix_length]):
        suffix_length += 1
    prefix_length = 0
    while prefix_length + suffix_length < max_trimmed and _is_same_base(
        ref[prefix_length], alt[prefix_length]
    ):
        prefix_length += 1

    has_single_base_allele = prefix_length + suffix_length == max_trimmed
    has_anchor = _is_same_base(ref[prefix_length], alt[prefix_length]) or _is_same_base(
        ref[-1 - suffix_length], alt[-1 - suffix_length]
    )
    if len(ref) == len(alt):
        if has_anchor:
            return VariantType.NO_CHANGE.value, 0, 0
        variant_type = VariantType.SNV.value if has_single_base_allele else VariantType.MNV.value
    elif has_anchor:
        variant_type = VariantType.INSERTION.value if len(alt) > len(ref) else VariantType.DELETION.value
    else:
        variant_type = VariantType.COMPLEX.value
    return variant_type, prefix_length, suffix_length


class _StringBuffers(NamedTuple):
    """The memory of an Arrow string array: string `i` is `text[offsets[i] : offsets[i + 1]]`."""

    text: NDArray[np.uint8]
    offsets: NDArray[np.int32]


def _get_buffers(strings: pa.StringArray) -> _StringBuffers:
    _, offsets, text = strings.buffers()
    return _StringBuffers(
        np.array(np.frombuffer(text, np.uint8)),
        np.array(np.frombuffer(offsets, np.int32)[strings.offset : strings.offset + len(strings) + 1]),
    )


@njit_no_refcount
def _compare_all_alleles(refs: _StringBuffers, alts: _StringBuffers, results: NDArray[np.int32]) -> None:
    """Fill column `i` of `results` with what `compare_alleles` returns for pair `i`."""
    for row in range(results.shape[1]):
        ref = refs.text[refs.offsets[row] : refs.offsets[row + 1]]
        alt = alts.text[alts.offsets[row] : alts.offsets[row + 1]]
        results[0, row], results[1, row], results[2, row] = compare_alleles(ref, alt)


def _trim_strings(
    strings: _StringBuffers, prefix_lengths: NDArray[np.int32], suffix_lengths: NDArray[np.int32]
) -> pa.StringArray:
    # Read as offsets, the new bounds give the trimmed strings at even indexes and the gaps at odd ones.
    bounds = np.column_stack([strings.offsets[:-1] + prefix_lengths, strings.offsets[1:] - suffix_lengths])
    segments = pa.StringArray.from_buffers(bounds.size - 1, pa.py_buffer(bounds), pa.py_buffer(strings.text))
    return segments.take(np.arange(0, len(segments), 2))


def standardize_alleles(alleles: pa.StringArray) -> pa.StringArray:
    """Return the alleles with bases in upper case and `.` for an empty one. A breakend keeps its case."""
    alleles = pc.ascii_trim_whitespace(alleles)
    alleles = pc.if_else(pc.ascii_is_alpha(alleles), pc.ascii_upper(alleles), alleles)
    return pc.if_else(pc.equal(alleles, ""), ".", alleles)


def build_variant_table(
    contigs: pa.Array | pa.ChunkedArray,
    starts: NDArray[np.int64],
    refs: pa.StringArray,
    alts: pa.StringArray,
) -> pa.Table:
    """Return the trimmed and typed variants as a table of `VARIANT_SCHEMA`, in the order given.

    Args:
        starts: 0-based.
        refs: As `standardize_alleles` returns them.
        alts: Likewise, with one allele in each row.
    """
    if not len(starts):
        return VARIANT_SCHEMA.empty_table()
    ref_buffers = _get_buffers(refs)
    alt_buffers = _get_buffers(alts)
    results = np.empty((3, len(starts)), np.int32)
    _compare_all_alleles(ref_buffers, alt_buffers, results)
    variant_types, prefix_lengths, suffix_lengths = results
    columns = {
        "contig": contigs,
        "start": starts + prefix_lengths,
        "end": starts + np.diff(ref_buffers.offsets) - suffix_lengths,
        "type": variant_types.astype(np.uint8),
        "ref": _trim_strings(ref_buffers, prefix_lengths, suffix_lengths),
        "alt": _trim_strings(alt_buffers, prefix_lengths, suffix_lengths),
    }
    return pa.table(columns, schema=VARIANT_SCHEMA)


def is_small_variant(variants: pa.Table) -> NDArray[np.bool_]:
    """Return a mask of the rows whose `type`, `ref` and `alt` are those of a variant that can be called."""
    ref_lengths = pc.binary_length(variants["ref"]).to_numpy()
    alt_lengths = pc.binary_length(variants["alt"]).to_numpy()
    return (
        (variants["type"].to_numpy() < VariantType.SYMBOLIC)
        & (np.abs(ref_lengths - alt_lengths) <= MAX_INDEL_LENGTH)
        & (ref_lengths + alt_lengths <= MAX_ALLELE_BASES)
    )


def encode_alleles(alleles: pa.Array | pa.ChunkedArray) -> NDArray[np.uint8]:
    """Return the base code of each upper-case allele; N unless it is exactly A, C, G or T."""
    return np.array(pc.index_in(alleles, pa.array(BASE_SYMBOLS)).fill_null(N), np.uint8)


def pack_snv_keys(
    positions: NDArray[np.int64], ref_codes: NDArray[np.uint8], alt_codes: NDArray[np.uint8]
) -> NDArray[np.int64]:
    """Return one integer for each SNV of a contig. The keys sort by position, then by REF, then by ALT."""
    return np.asarray((positions * len(BASE_SYMBOLS) + ref_codes) * len(BASE_SYMBOLS) + alt_codes, np.int64)


@njit_no_refcount
def count_left_shift(upstream_bases: NDArray[np.uint8], indel_bases: NDArray[np.uint8]) -> int:
    """Return how many bases an indel can move to the left and still give the same haplotype.

    Args:
        upstream_bases: The codes of the reference bases before the gap; their count limits the shift.
        indel_bases: The codes of the inserted or deleted bases.
    """
    shift = 0
    while shift < len(upstream_bases) and (
        upstream_bases[-1 - shift] == indel_bases[-1 - shift % len(indel_bases)] != N
    ):
        shift += 1
    return shift


def _left_align_indel(indel: Variant, reference: Reference) -> Variant:
    """Shift a trimmed indel to the left, unless its contig or its REF is not the reference's."""
    _, start, ref, alt = indel
    contig = reference.contigs.resolve_alias(indel.contig)
    if contig is None or start <= 0 or decode_bases(reference.fetch(contig, start, start + len(ref))) != ref:
        return indel
    is_anchored_left = ref[0] == alt[0]
    gap_start = start + is_anchored_left
    longer_allele = max(ref, alt, key=len)
    gap_bases = longer_allele[1:] if is_anchored_left else longer_allele[:-1]
    window_length = 0
    shift = 0
    while shift == window_length:
        window_length = max(2 * window_length, _SHIFT_WINDOW_LENGTH)
        upstream_bases = reference.fetch(contig, gap_start - window_length, gap_start)
        shift = count_left_shift(upstream_bases, encode_bases(gap_bases))
    shift = min(shift, gap_start - 1)
    longer_allele = (decode_bases(upstream_bases[-shift - 1 :]) + gap_bases)[: len(longer_allele)]
    anchor = longer_allele[0]
    alleles = (longer_allele, anchor) if len(ref) > len(alt) else (anchor, longer_allele)
    return Variant(indel.contig, gap_start - shift - 1, *alleles)


def left_align_variants(variants: pa.Table, reference: Reference) -> pa.Table:
    """Return the table with its indels left-aligned, so that equal haplotypes have equal rows.

    An indel whose contig or REF is not the reference's is left unchanged. The rows keep their order.

    Args:
        variants: A table that `build_variant_table` returned.
    """
    is_indel = np.isin(variants["type"].to_numpy(), (VariantType.INSERTION, VariantType.DELETION))
    indels = [
        _left_align_indel(Variant(**row), reference)
        for row in variants.select(Variant._fields).filter(is_indel).to_pylist()
    ]
    aligned_columns = {
        "start": [indel.start for indel in indels],
        "end": [indel.start + len(indel.ref) for indel in indels],
        "ref": [indel.ref for indel in indels],
        "alt": [indel.alt for indel in indels],
    }
    for name, values in aligned_columns.items():
        column = variants[name].combine_chunks()
        column = pc.replace_with_mask(column, is_indel, pa.array(values, column.type))
        variants = variants.set_column(variants.schema.get_field_index(name), name, column)
    return variants
