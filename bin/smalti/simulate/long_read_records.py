"""The BAM record of a simulated long read: its true alignment, with gaps as minimap2 would report them."""

from array import array

import numpy as np
import pysam
from numpy.typing import NDArray

from smalti.alignment.cigar import DELETION, INSERTION, MATCH, SOFT_CLIP
from smalti.core.jit import njit_no_refcount
from smalti.genome.bases import decode_bases
from smalti.simulate.long_read_errors import LongRead
from smalti.simulate.molecules import NO_POSITION
from smalti.simulate.records import READ_GROUP_ID

_MAPQ = 60  # minimap2's value for a unique alignment


@njit_no_refcount
def _normalize_gaps(
    bases: NDArray[np.uint8], positions: NDArray[np.int32], reference_bases: NDArray[np.uint8]
) -> None:
    """Cancel adjacent insertions and deletions, and left-align every gap.

    Args:
        positions: Those of `bases`; the first and the last are not NO_POSITION.
    """
    right_index = len(positions) - 1
    while right_index > 0:
        left_index = right_index - 1
        while positions[left_index] == NO_POSITION:
            left_index -= 1
        position = positions[right_index] - 1
        is_insertion = left_index < right_index - 1
        is_deletion = positions[left_index] < position
        if is_insertion and is_deletion:
            left_index = right_index - 1
            positions[left_index] = position
        elif left_index > 0 and is_insertion and bases[left_index] == bases[right_index - 1]:
            positions[left_index] = NO_POSITION
            left_index = right_index - 1
            positions[left_index] = position
        elif left_index > 0 and is_deletion and bases[left_index] == reference_bases[position]:
            positions[left_index] = position
        right_index = left_index


def _build_cigar(
    aligned_indexes: NDArray[np.intp], positions: NDArray[np.int32], length: int
) -> list[list[int]]:
    """Return the [operation, length] pairs of a read whose bases `aligned_indexes` are at `positions`."""
    insertion_lengths = np.diff(aligned_indexes) - 1
    deletion_lengths = np.diff(positions) - 1
    gap_lengths = insertion_lengths + deletion_lengths
    gap_indexes = np.flatnonzero(gap_lengths)
    cigar = np.empty((2 * len(gap_indexes) + 3, 2), np.int64)
    operations, lengths = cigar.T
    operations[::2] = np.r_[
        SOFT_CLIP, np.where(insertion_lengths[gap_indexes], INSERTION, DELETION), SOFT_CLIP
    ]
    lengths[::2] = np.r_[aligned_indexes[0], gap_lengths[gap_indexes], length - aligned_indexes[-1] - 1]
    operations[1::2] = MATCH
    lengths[1::2] = np.diff(np.r_[-1, gap_indexes, len(positions) - 1])
    pairs: list[list[int]] = cigar[lengths > 0].tolist()
    return pairs


def build_record(
    read: LongRead, reference_bases: NDArray[np.uint8], header: pysam.AlignmentHeader
) -> pysam.AlignedSegment:
    """Return the alignment of a read with at least one aligned base. Its name, contig and flag are unset.

    Args:
        reference_bases: The whole contig.
    """
    first_index, last_index = np.flatnonzero(read.positions != NO_POSITION)[[0, -1]]
    aligned_span = slice(first_index, last_index + 1)
    _normalize_gaps(read.bases[aligned_span], read.positions[aligned_span], reference_bases)
    aligned_indexes = np.flatnonzero(read.positions != NO_POSITION)
    positions = read.positions.take(aligned_indexes)
    mismatch_count = np.count_nonzero(read.bases.take(aligned_indexes) != reference_bases.take(positions))
    gap_length = last_index - first_index + positions[-1] - positions[0] - 2 * (len(positions) - 1)

    record = pysam.AlignedSegment(header)
    record.reference_start = positions[0]
    record.mapping_quality = _MAPQ
    record.cigartuples = _build_cigar(aligned_indexes, positions, len(read.bases))  # type: ignore[assignment]
    record.query_sequence = decode_bases(read.bases)
    record.query_qualities = array("B", read.qualities.tobytes())
    record.set_tags([("RG", READ_GROUP_ID), ("NM", int(mismatch_count + gap_length))])
    return record
