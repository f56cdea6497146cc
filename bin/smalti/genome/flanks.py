"""Reference bases at many positions, fetched with few reads of the FASTA."""

import itertools

import numpy as np
from numpy.typing import NDArray

from smalti.genome.reference import Reference
from smalti.genome.regions import merge_intervals

_BLOCK_LENGTH = 1 << 15
"""In bases. The positions within one block of a contig share one read of the FASTA."""

_MAX_BRIDGED_GAP = 500
"""In bases. A shorter gap between two neighborhoods costs less than another read of the FASTA."""


def fetch_neighborhoods(
    reference: Reference, contig: str, positions: NDArray[np.int64], flank_length: int
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return a sequence that has each of `positions` with its flanks, and the index of each position in it.

    Args:
        positions: 0-based, and at least one.
        flank_length: The number of bases on either side of a position.
    """
    spans = np.column_stack([positions - flank_length, positions + flank_length + 1])
    intervals = merge_intervals(spans, _MAX_BRIDGED_GAP)
    starts, ends = intervals.T
    sequence = np.concatenate([reference.fetch(contig, start, end) for start, end in intervals.tolist()])
    shifts = np.cumsum(ends - starts) - ends
    return sequence, positions + shifts[np.searchsorted(ends, positions, side="right")]


def fetch_flanking_bases(
    reference: Reference, contig: str, positions: NDArray[np.int64], flank_length: int
) -> NDArray[np.uint8]:
    """Return base codes of shape (2 * flank_length + 1, position), with N outside the contig.

    Args:
        positions: 0-based, in any order. Each is the center of its column.
        flank_length: The number of bases on either side of a position.
    """
    offsets = np.arange(2 * flank_length + 1)[:, None]
    windows = np.empty((len(offsets), len(positions)), np.uint8)
    order = np.argsort(positions, kind="stable")
    sorted_positions = positions[order]
    _, block_starts = np.unique(sorted_positions // _BLOCK_LENGTH, return_index=True)
    for start, end in itertools.pairwise([*block_starts.tolist(), len(positions)]):
        block = sorted_positions[start:end]
        sequence = reference.fetch(contig, block[0] - flank_length, block[-1] + flank_length + 1)
        windows[:, order[start:end]] = sequence[block - block[0] + offsets]
    return windows


def fetch_bases(reference: Reference, contig: str, positions: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Return the base code at each 0-based position, with N outside the contig."""
    return fetch_flanking_bases(reference, contig, positions, 0).ravel()
