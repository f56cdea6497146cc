"""Covariates as bins of a value, and the two covariates that the sequence alone defines."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit, njit_no_refcount
from smalti.genome.bases import C, G, N

type BinArray = NDArray[np.uint8]
"""(covariate, position): the bin of each covariate, the sequence covariates first."""

COVARIATE_FLANK = 250
"""In bases, on each side of a site. A window of this size resolves a CpG island."""

_WINDOW_LENGTH = 2 * COVARIATE_FLANK + 1


class Covariate(NamedTuple):
    """A binned covariate. A value equal to a boundary is in the bin above it."""

    name: str
    boundaries: tuple[float, ...]
    is_track: bool = False
    """Whether the values come from a file. A track has one more bin, the last, for missing values."""

    @property
    def value_bin_count(self) -> int:
        """The number of bins that hold values."""
        return len(self.boundaries) + 1

    @property
    def bin_count(self) -> int:
        """The number of bins, including that of missing values."""
        return self.value_bin_count + self.is_track

    def assign_bins(self, values: NDArray[np.floating]) -> NDArray[np.uint8]:
        """Return the bin of each value; NaN is a missing value."""
        bins = np.searchsorted(self.boundaries, values, side="right")
        return np.where(np.isnan(values), self.value_bin_count, bins).astype(np.uint8)


# Stored tables depend on these boundaries. The human means are 0.01 and 0.41; islands exceed 0.05 and 0.55.
CPG_DENSITY = Covariate(
    "cpg_density", (0.004, 0.008, 0.014, 0.022, 0.032, 0.044, 0.058, 0.074, 0.092, 0.116, 0.144)
)
"""The fraction of the window's dinucleotides that are CpG."""
GC_CONTENT = Covariate("gc_content", (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7))
"""The fraction of the window's known bases that are C or G."""

SEQUENCE_COVARIATES = (CPG_DENSITY, GC_CONTENT)
SEQUENCE_STRATUM_COUNT = CPG_DENSITY.bin_count * GC_CONTENT.bin_count
"""A *sequence stratum* is a flat index into (CpG density bin, GC content bin)."""

# The bin of each count in a window without an N.
_CPG_BINS = CPG_DENSITY.assign_bins(np.arange(_WINDOW_LENGTH) / (_WINDOW_LENGTH - 1))
_GC_BINS = GC_CONTENT.assign_bins(np.arange(_WINDOW_LENGTH + 1) / _WINDOW_LENGTH)

# One 32-bit sum has three counts, each in a field that holds a window's length.
_FIELD_BITS = 10
_KNOWN_SHIFT, _GC_SHIFT, _CPG_SHIFT = range(0, 3 * _FIELD_BITS, _FIELD_BITS)
_FIELD_MASK = (1 << _FIELD_BITS) - 1
_BLOCK_LENGTH = 1 << 13
"""The sums of this many positions fit in a core's cache."""


def encode_covariates(covariates: Sequence[Covariate]) -> NDArray[np.str_]:
    """Convert covariates to an array that an attachment can store."""
    return np.array(json.dumps(covariates))


def decode_covariates(array: NDArray[np.str_]) -> tuple[Covariate, ...]:
    """Invert `encode_covariates`."""
    return tuple(
        Covariate(name, tuple(boundaries), is_track) for name, boundaries, is_track in json.loads(str(array))
    )


@njit
def compute_sequence_bins(sequence: NDArray[np.uint8]) -> BinArray:
    """Compute the bins of `SEQUENCE_COVARIATES`, except within `COVARIATE_FLANK` of either end.

    Args:
        sequence: Base codes. A window with N is scaled to its known bases.
    """
    bins = np.empty((2, len(sequence) - 2 * COVARIATE_FLANK), np.uint8)
    sums = np.empty(_BLOCK_LENGTH + _WINDOW_LENGTH, np.uint32)
    cpg_counts = np.empty(_BLOCK_LENGTH, np.uint16)
    gc_counts = np.empty(_BLOCK_LENGTH, np.uint16)
    for start in range(0, bins.shape[1], _BLOCK_LENGTH):
        bases = sequence[start : start + _BLOCK_LENGTH + 2 * COVARIATE_FLANK]
        site_count = len(bases) - 2 * COVARIATE_FLANK
        _accumulate_counts(bases, sums)
        for index in range(site_count):
            # Overflow cancels in a difference. A window has one dinucleotide fewer than it has bases.
            base_counts = sums[index + _WINDOW_LENGTH] - sums[index]
            dinucleotide_counts = sums[index + _WINDOW_LENGTH] - sums[index + 1]
            known_count = _extract_count(base_counts, _KNOWN_SHIFT)
            gc_count = _extract_count(base_counts, _GC_SHIFT) * np.float32(_WINDOW_LENGTH)
            cpg_count = _extract_count(dinucleotide_counts, _CPG_SHIFT) * np.float32(_WINDOW_LENGTH - 1)
            gc_counts[index] = np.int32(gc_count / max(known_count, np.float32(1)))
            cpg_counts[index] = np.int32(cpg_count / max(known_count - np.float32(1), np.float32(1)))
        cpg_bins = bins[0, start:]
        gc_bins = bins[1, start:]
        for index in range(site_count):
            cpg_bins[index] = _CPG_BINS[cpg_counts[index]]
            gc_bins[index] = _GC_BINS[gc_counts[index]]
    return bins


@njit(forceinline=True)
def _extract_count(counts: int, shift: int) -> np.float32:
    return np.float32(np.int32(counts >> shift & _FIELD_MASK))


@njit_no_refcount
def _accumulate_counts(bases: NDArray[np.uint8], sums: NDArray[np.uint32]) -> None:
    """Fill `sums` with the counts before each index: of known bases, of C or G, and of the G of a CpG."""
    sums[0] = 0
    for index in range(len(bases)):
        is_gc = (bases[index] == C) | (bases[index] == G)
        sums[index + 1] = (bases[index] != N) << _KNOWN_SHIFT | is_gc << _GC_SHIFT
    for index in range(len(bases) - 1):
        sums[index + 2] |= ((bases[index] == C) & (bases[index + 1] == G)) << _CPG_SHIFT
    total = np.uint32(0)
    for index in range(len(bases) + 1):
        total = np.uint32(total + sums[index])
        sums[index] = total
