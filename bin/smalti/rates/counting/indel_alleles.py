"""Extraction of indels from the text of a VCF, as the fields of an `AlleleArray`."""

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit_no_refcount
from smalti.genome.bases import N, encode_bases
from smalti.genome.variants import MAX_INDEL_LENGTH, VariantType, compare_alleles
from smalti.io.vcf_reader import TextChunk
from smalti.rates.counting.selection import ALLELE_DTYPE, AlleleArray

_BASE_CODE_BY_BYTE = encode_bases("".join(map(chr, range(256))))
_PACKED_BASE_COUNT = 4 * ALLELE_DTYPE["indel_bases"].itemsize
_MAX_OFFSET = np.iinfo(ALLELE_DTYPE["indel_offset"]).max


@njit_no_refcount
def _find_unit_length(bases: TextChunk) -> int:
    """Return the length of the shortest sequence that `bases` are copies of; 0 if one of them is unknown."""
    for byte in bases:
        if _BASE_CODE_BY_BYTE[byte] == N:
            return 0
    for unit_length in range(1, len(bases)):
        is_periodic = len(bases) % unit_length == 0
        for index in range(unit_length, len(bases)):
            is_periodic &= _BASE_CODE_BY_BYTE[bases[index]] == _BASE_CODE_BY_BYTE[bases[index - unit_length]]
        if is_periodic:
            return unit_length
    return len(bases)


@njit_no_refcount
def describe_indels(
    text: TextChunk, allele_bounds: NDArray[np.int32], rows: NDArray[np.int64], alleles: AlleleArray
) -> None:
    """Fill the indel fields of those of `rows` that are pure indels of up to `MAX_INDEL_LENGTH` bases.

    Args:
        allele_bounds: As `ParsedAlleles` has them.
    """
    for row in rows:
        ref_start, ref_end, alt_start, alt_end = allele_bounds[row]
        ref = text[ref_start:ref_end]
        alt = text[alt_start:alt_end]
        variant_type, _, _ = compare_alleles(ref, alt)
        length_change = len(alt) - len(ref)
        is_indel = variant_type == VariantType.INSERTION.value or variant_type == VariantType.DELETION.value
        if not is_indel or abs(length_change) > MAX_INDEL_LENGTH:
            continue
        offset = 0
        while (
            offset < min(len(ref), len(alt))
            and _BASE_CODE_BY_BYTE[ref[offset]] == _BASE_CODE_BY_BYTE[alt[offset]]
        ):
            offset += 1
        changed_bases = (alt if length_change > 0 else ref)[offset : offset + abs(length_change)]
        unit_length = _find_unit_length(changed_bases)
        if unit_length and offset <= _MAX_OFFSET:
            allele = alleles[row]
            allele.length_change = length_change
            allele.unit_length = unit_length
            allele.indel_offset = offset
            for index in range(min(len(changed_bases), _PACKED_BASE_COUNT)):
                allele.indel_bases |= np.int64(_BASE_CODE_BY_BYTE[changed_bases[index]]) << 2 * index
