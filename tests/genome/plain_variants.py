"""Trimming and classification of sequence alleles in plain Python, as a reference for the kernels."""

from smalti.genome.variants import VariantType


def trim_alleles(start, ref, alt):
    if ref == alt:
        return start, ref, alt
    while min(len(ref), len(alt)) > 1 and ref[-1] == alt[-1]:
        ref = ref[:-1]
        alt = alt[:-1]
    while min(len(ref), len(alt)) > 1 and ref[0] == alt[0]:
        ref = ref[1:]
        alt = alt[1:]
        start += 1
    return start, ref, alt


def classify_alleles(ref, alt):
    if len(ref) == len(alt):
        mismatch_count = sum(ref_base != alt_base for ref_base, alt_base in zip(ref, alt, strict=True))
        return {0: VariantType.NO_CHANGE, 1: VariantType.SNV}.get(mismatch_count, VariantType.MNV)
    shorter, longer = sorted((ref, alt), key=len)
    gap_length = len(longer) - len(shorter)
    if any(longer[:offset] + longer[offset + gap_length :] == shorter for offset in range(len(shorter) + 1)):
        return VariantType.INSERTION if longer == alt else VariantType.DELETION
    return VariantType.COMPLEX
