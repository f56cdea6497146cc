"""Base codes: A, C, G and T are 0 to 3, so the complement of a code is `3 - code`; anything else is N."""

import numpy as np
from numpy.typing import NDArray

A, C, G, T, N = range(5)

BASE_SYMBOLS = "ACGTN"
"""The character of each base code."""

# Translation tables from an ASCII byte to its base code.
_UPPER_CASE_CODES = bytes(BASE_SYMBOLS.index(chr(byte)) if byte in b"ACGT" else N for byte in range(256))
_ANY_CASE_CODES = bytes(_UPPER_CASE_CODES[byte] for byte in bytes(range(256)).upper())
_COMPLEMENTS = str.maketrans("ACGT", "TGCA")


def encode_bases(sequence: str, upper_case_only: bool = False) -> NDArray[np.uint8]:
    """Return the base code of each character of `sequence`.

    Args:
        upper_case_only: Encode lower-case (soft-masked or low-confidence) bases as N.
    """
    translation_table = _UPPER_CASE_CODES if upper_case_only else _ANY_CASE_CODES
    return np.frombuffer(bytearray(sequence, "ascii", "replace").translate(translation_table), np.uint8)


def decode_bases(base_codes: NDArray[np.integer]) -> str:
    """Return the upper-case sequence of `base_codes`."""
    return np.frombuffer(BASE_SYMBOLS.encode(), np.uint8)[base_codes].tobytes().decode()


def reverse_complement(sequence: str) -> str:
    """Return the reverse complement of an upper-case sequence."""
    return sequence.translate(_COMPLEMENTS)[::-1]
