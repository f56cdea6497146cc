"""Normalized variants of one contig as structured arrays, the form that kernels take."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from smalti.genome.bases import BASE_SYMBOLS, N, encode_bases
from smalti.genome.variants import MAX_ALLELE_BASES, VariantType

VARIANT_FIELDS = [
    ("pos", "i8"),  # 0-based position of the first base of REF; for an indel, that is its anchor
    ("ref", "u1"),  # the first base of REF
    ("alt", "u1"),  # the ALT base of an SNV; N for every other type
    ("ref_length", "i1"),
    ("alt_length", "i1"),
    ("alleles", "u1", MAX_ALLELE_BASES),  # the base codes of REF and then of ALT; unused for an SNV
]
VARIANT_DTYPE = np.dtype(VARIANT_FIELDS)

type VariantArray = NDArray[np.void]
"""An array of VARIANT_DTYPE, or of a dtype that begins with VARIANT_FIELDS."""

NO_VARIANTS = np.empty(0, VARIANT_DTYPE)

_SYMBOL_BYTES = np.frombuffer(BASE_SYMBOLS.encode(), np.uint8)


def create_snvs(positions: ArrayLike, refs: ArrayLike, alts: ArrayLike) -> VariantArray:
    """Create SNVs from 0-based positions and base codes."""
    variants = np.zeros(np.size(positions), VARIANT_DTYPE)
    variants["pos"] = positions
    variants["ref"] = refs
    variants["alt"] = alts
    variants["ref_length"] = 1
    variants["alt_length"] = 1
    return variants


def create_variants(positions: ArrayLike, refs: list[str], alts: list[str]) -> VariantArray:
    """Create variants from 0-based positions and normalized alleles that pass `is_small_variant`."""
    padded_alleles = "".join(
        (ref + alt).ljust(MAX_ALLELE_BASES, "A") for ref, alt in zip(refs, alts, strict=True)
    )
    alleles = encode_bases(padded_alleles).reshape(-1, MAX_ALLELE_BASES)
    variants = create_snvs(positions, alleles[:, 0], alleles[:, 1])
    variants["ref_length"] = [len(ref) for ref in refs]
    variants["alt_length"] = [len(alt) for alt in alts]
    is_longer = ~is_snv(variants)
    variants["alt"][is_longer] = N
    variants["alleles"][is_longer] = alleles[is_longer]
    return variants


def convert_allele_table(alleles: pa.Table) -> VariantArray:
    """Create variants from the columns `pos`, `ref` and `alt`, as `create_variants` takes them."""
    return create_variants(alleles["pos"].to_numpy(), alleles["ref"].to_pylist(), alleles["alt"].to_pylist())


def convert_variants(variants: NDArray[np.void], dtype: np.dtype) -> NDArray[np.void]:
    """Return an array of `dtype` with the fields that it shares with `variants`, and zeros in the others."""
    converted = np.zeros(len(variants), dtype)
    for name in set(dtype.names or ()) & set(variants.dtype.names or ()):
        converted[name] = variants[name]
    return converted


def is_snv(variants: VariantArray) -> NDArray[np.bool_]:
    """Return a mask of the single-base substitutions."""
    return (variants["ref_length"] == 1) & (variants["alt_length"] == 1)


def get_length_changes(variants: VariantArray) -> NDArray[np.int64]:
    """Return the length of ALT less that of REF: positive for an insertion, negative for a deletion."""
    return variants["alt_length"].astype(np.int64) - variants["ref_length"]


def get_variant_types(variants: VariantArray) -> NDArray[np.uint8]:
    """Return each variant's `VariantType`."""
    length_changes = get_length_changes(variants)
    first_alt_bases = np.take_along_axis(variants["alleles"], variants["ref_length"][:, None], axis=1)[:, 0]
    has_anchor = (np.minimum(variants["ref_length"], variants["alt_length"]) == 1) & (
        first_alt_bases == variants["ref"]
    )
    return np.select(
        [is_snv(variants), length_changes == 0, ~has_anchor, length_changes > 0],
        [VariantType.SNV, VariantType.MNV, VariantType.COMPLEX, VariantType.INSERTION],
        VariantType.DELETION,
    ).astype(np.uint8)


def get_changed_spans(variants: VariantArray) -> NDArray[np.int64]:
    """Return the half-open span of each variant's replaced or deleted bases, or of an insertion's flanks."""
    variant_types = get_variant_types(variants)
    starts = variants["pos"] + (variant_types == VariantType.DELETION)
    ends = variants["pos"] + variants["ref_length"] + (variant_types == VariantType.INSERTION)
    return np.column_stack([starts, ends])


def split_mnvs(variants: VariantArray) -> tuple[VariantArray, NDArray[np.intp]]:
    """Return an SNV for each changed base of the MNVs among `variants`, and the index of its MNV."""
    mnv_indexes = np.flatnonzero(get_variant_types(variants) == VariantType.MNV)
    lengths = variants["ref_length"][mnv_indexes]
    rows, offsets = np.nonzero(np.arange(lengths.max(initial=0)) < lengths[:, None])
    indexes = mnv_indexes[rows]
    refs = variants["alleles"][indexes, offsets]
    alts = variants["alleles"][indexes, offsets + lengths[rows]]
    is_changed = refs != alts
    return create_snvs(variants["pos"][indexes] + offsets, refs, alts)[is_changed], indexes[is_changed]


def format_alleles(variants: VariantArray) -> tuple[pa.StringArray, pa.StringArray]:
    """Return REF and ALT as text."""
    lengths = np.column_stack([variants["ref_length"], variants["alt_length"]])
    pair_lengths = lengths.sum(axis=1)
    codes = variants["alleles"][:, : pair_lengths.max(initial=2)].copy()
    snv_rows = is_snv(variants)
    codes[snv_rows, 0] = variants["ref"][snv_rows]
    codes[snv_rows, 1] = variants["alt"][snv_rows]
    text = _SYMBOL_BYTES[codes[np.arange(codes.shape[1]) < pair_lengths[:, None]]]
    offsets = np.cumulative_sum(lengths.ravel(), dtype=np.int32, include_initial=True)
    alleles = pa.StringArray.from_buffers(lengths.size, pa.py_buffer(offsets), pa.py_buffer(text))
    ref_indexes = np.arange(0, len(alleles), 2)
    return alleles.take(ref_indexes), alleles.take(ref_indexes + 1)


def join_variant_keys(positions: pa.Array | pa.ChunkedArray, refs: pa.Array, alts: pa.Array) -> pa.Array:
    """Return a text key for each variant, from its position and its alleles as text."""
    return pc.binary_join_element_wise(positions.cast(pa.string()), refs, alts, ":")


def format_variant_keys(variants: VariantArray) -> pa.StringArray:
    """Return `join_variant_keys` of `variants`."""
    return join_variant_keys(pa.array(variants["pos"]), *format_alleles(variants))


def find_variants(variants: VariantArray, queries: VariantArray) -> NDArray[np.int64]:
    """Return the index in `variants` of each of `queries`, or -1."""
    indexes = np.full(len(queries), -1)
    rows = np.flatnonzero(np.isin(queries["pos"], variants["pos"]))
    if len(rows):
        indexes[rows] = pc.index_in(
            format_variant_keys(queries[rows]), format_variant_keys(variants)
        ).fill_null(-1)
    return indexes


def argsort_variants(variants: VariantArray) -> NDArray[np.intp]:
    """Return the stable order by position: SNVs first, by base, and then the other types."""
    alleles = np.ascontiguousarray(variants["alleles"]).view(f"S{MAX_ALLELE_BASES}").ravel()
    return np.lexsort((alleles, *(variants[name] for name in ("alt_length", "ref_length", "alt", "pos"))))
