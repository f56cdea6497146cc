"""Encoding of simulated reads as BAM records, at their true positions and soft-clipped as by bwa mem."""

from typing import NamedTuple

import numpy as np
import pysam
from numpy.typing import NDArray

from smalti.alignment.bwa_scores import (
    CLIP_PENALTY,
    GAP_EXTENSION_PENALTY,
    GAP_OPEN_PENALTY,
    MATCH_SCORE,
    MISMATCH_PENALTY,
)
from smalti.alignment.cigar import DELETION, INSERTION, MATCH, OPERATION_MASK, SOFT_CLIP, pack_operation
from smalti.core.jit import njit
from smalti.simulate.molecules import NO_POSITION
from smalti.simulate.sequencer import FORWARD_READ, REVERSE_READ, ReadPairs

READ_GROUP_ID = "1"
_NAME_LENGTH = 14  # hexadecimal digits
_MAPQ = 60  # bwa's value for a unique alignment

_UNCLIPPED_END_BONUS = CLIP_PENALTY - 0.5  # bwa clips an end only if that gains CLIP_PENALTY or more
_CIGAR_ELEMENT_SIZE = 4  # bytes

# The fixed-length start of a record (SAM specification, section 4.2), and the read name after it.
_RECORD_PREFIX_DTYPE = np.dtype(
    [
        ("block_size", "<i4"),  # excludes this field
        ("contig_index", "<i4"),
        ("pos", "<i4"),
        ("name_size", "u1"),
        ("mapq", "u1"),
        ("bin", "<u2"),
        ("operation_count", "<u2"),
        ("flag", "<u2"),
        ("read_length", "<i4"),
        ("mate_contig_index", "<i4"),
        ("mate_pos", "<i4"),
        ("template_length", "<i4"),
        ("name", f"S{_NAME_LENGTH + 1}"),
    ]
)
# The last byte is a placeholder for the value of NM.
_TAG_BYTES = np.frombuffer(f"RGZ{READ_GROUP_ID}\0NMC\0".encode(), np.uint8)
_MAX_EDIT_DISTANCE = 255  # NM is stored in one byte
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


class EncodedRecords(NamedTuple):
    """Concatenated BAM records, with each record's size in bytes and its 0-based position."""

    buffer: NDArray[np.uint8]
    sizes: NDArray[np.int64]
    positions: NDArray[np.int64]

    def select_records(self, indexes: NDArray[np.intp]) -> "EncodedRecords":
        """Return a copy of the records at `indexes`, in that order."""
        offsets = np.cumsum(self.sizes) - self.sizes
        sizes = self.sizes[indexes]
        buffer = np.empty(sizes.sum(), np.uint8)
        _gather_records(self.buffer, offsets[indexes], sizes, buffer)
        return EncodedRecords(buffer, sizes, self.positions[indexes])


NO_RECORDS = EncodedRecords(np.empty(0, np.uint8), np.empty(0, np.int64), np.empty(0, np.int64))


class _ReadAlignments(NamedTuple):
    """Alignments, indexed by read. The first `operation_counts` elements of a row of `cigars` are set."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    operation_counts: NDArray[np.int64]
    edit_distances: NDArray[np.int64]
    cigars: NDArray[np.uint32]


def format_read_names(pair_ids: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Return each ID as a row of hexadecimal ASCII digits."""
    shifts = 4 * np.arange(_NAME_LENGTH)[::-1]
    return _HEX_DIGITS[pair_ids[:, None] >> shifts & 0xF]


def encode_pairs(
    read_pairs: ReadPairs, pair_ids: NDArray[np.int64], contig_index: int, reference_bases: NDArray[np.uint8]
) -> EncodedRecords:
    """Encode each pair as two BAM records, with the forward read first.

    Args:
        pair_ids: Unique numbers, which become the read names.
        contig_index: The index of the contig in the BAM header.
        reference_bases: The whole contig.
    """
    pair_count, _, read_length = read_pairs.bases.shape
    read_count = 2 * pair_count
    bases = read_pairs.bases.reshape(read_count, read_length)
    # A gap costs more than several matches gain, so a CIGAR has fewer operations than the read has bases.
    cigars = np.empty((read_count, read_length), "<u4")
    starts, ends, operation_counts, edit_distances = np.empty((4, read_count), np.int64)
    alignments = _ReadAlignments(starts, ends, operation_counts, edit_distances, cigars)
    _align_reads(bases, read_pairs.reference_positions.reshape(bases.shape), reference_bases, alignments)
    fixed_size = _RECORD_PREFIX_DTYPE.itemsize + (read_length + 1) // 2 + read_length + len(_TAG_BYTES)
    sizes = fixed_size + _CIGAR_ELEMENT_SIZE * operation_counts

    pair_starts = starts.reshape(-1, 2)
    template_lengths = ends.reshape(-1, 2)[:, REVERSE_READ] - pair_starts[:, FORWARD_READ]
    is_read1 = read_pairs.read1_sides[:, None] == [FORWARD_READ, REVERSE_READ]
    mate_flags = np.where(is_read1, pysam.FREAD1, pysam.FREAD2)
    strand_flags = np.array([pysam.FMREVERSE, pysam.FREVERSE])
    prefixes = np.empty((pair_count, 2), _RECORD_PREFIX_DTYPE)
    prefixes["block_size"] = sizes.reshape(-1, 2) - _RECORD_PREFIX_DTYPE["block_size"].itemsize
    prefixes["contig_index"] = contig_index
    prefixes["pos"] = pair_starts
    prefixes["name_size"] = _NAME_LENGTH + 1
    prefixes["mapq"] = _MAPQ
    prefixes["bin"] = _compute_index_bins(starts, ends).reshape(-1, 2)
    prefixes["operation_count"] = operation_counts.reshape(-1, 2)
    prefixes["flag"] = mate_flags | strand_flags | int(pysam.FPAIRED | pysam.FPROPER_PAIR)
    prefixes["read_length"] = read_length
    prefixes["mate_contig_index"] = contig_index
    prefixes["mate_pos"] = pair_starts[:, ::-1]
    prefixes["template_length"] = template_lengths[:, None] * [1, -1]
    prefixes["name"] = np.ascontiguousarray(format_read_names(pair_ids)).view(f"S{_NAME_LENGTH}")

    buffer = np.empty(sizes.sum(), np.uint8)
    _serialize_records(
        prefixes.view(np.uint8).reshape(read_count, _RECORD_PREFIX_DTYPE.itemsize),
        cigars.view(np.uint8),
        operation_counts,
        bases,
        read_pairs.qualities.reshape(bases.shape),
        edit_distances,
        buffer,
    )
    return EncodedRecords(buffer, sizes, starts)


def _compute_index_bins(starts: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the smallest BAI bin that contains each interval (SAM specification, section 5.3)."""
    bins = np.zeros_like(starts)
    for level in range(1, 6):
        shift = 29 - 3 * level
        first_bin = (8**level - 1) // 7
        bins = np.where(starts >> shift == (ends - 1) >> shift, first_bin + (starts >> shift), bins)
    return bins


@njit
def _find_unclipped_range(
    bases: NDArray[np.uint8], positions: NDArray[np.int32], reference_bases: NDArray[np.uint8]
) -> tuple[int, int]:
    """Return the [start, end) offsets of the highest-scoring segment of a read's true alignment."""
    best_score = -np.inf
    best_start = 0
    best_end = 0
    score = -np.inf
    start = 0
    previous_offset = 0
    for offset in range(len(bases)):
        if positions[offset] == NO_POSITION:
            continue
        inserted_length = offset - previous_offset - 1
        deleted_length = positions[offset] - positions[previous_offset] - 1
        for gap_length in (inserted_length, deleted_length):
            if gap_length > 0:
                score -= GAP_OPEN_PENALTY + GAP_EXTENSION_PENALTY * gap_length
        if score <= 0:
            score = 0.0 if offset else _UNCLIPPED_END_BONUS
            start = offset
        score += MATCH_SCORE if bases[offset] == reference_bases[positions[offset]] else -MISMATCH_PENALTY
        final_score = score + _UNCLIPPED_END_BONUS * (offset == len(bases) - 1)
        if final_score > best_score:
            best_score = final_score
            best_start = start
            best_end = offset + 1
        previous_offset = offset
    return best_start, best_end


@njit
def _align_complex_read(
    bases: NDArray[np.uint8],
    positions: NDArray[np.int32],
    reference_bases: NDArray[np.uint8],
    alignments: _ReadAlignments,
    read_index: int,
) -> None:
    """Fill row `read_index` of `alignments`, for a read that may have gaps or clips."""
    start_offset, end_offset = _find_unclipped_range(bases, positions, reference_bases)
    cigar = alignments.cigars[read_index]
    operation_count = 0
    edit_distance = 0
    previous_position = positions[start_offset] - 1
    for offset in range(len(bases)):
        if not start_offset <= offset < end_offset:
            operation = SOFT_CLIP
        elif positions[offset] == NO_POSITION:
            operation = INSERTION
            edit_distance += 1
        else:
            operation = MATCH
            deleted_length = positions[offset] - previous_position - 1
            if deleted_length:
                cigar[operation_count] = pack_operation(DELETION, deleted_length)
                operation_count += 1
            edit_distance += deleted_length + (bases[offset] != reference_bases[positions[offset]])
            previous_position = positions[offset]
        if operation_count and cigar[operation_count - 1] & OPERATION_MASK == operation:
            cigar[operation_count - 1] += pack_operation(0, 1)  # adds a base to its length
        else:
            cigar[operation_count] = pack_operation(operation, 1)
            operation_count += 1
    alignments.starts[read_index] = positions[start_offset]
    alignments.ends[read_index] = previous_position + 1
    alignments.operation_counts[read_index] = operation_count
    alignments.edit_distances[read_index] = edit_distance


@njit
def _align_reads(
    bases: NDArray[np.uint8],
    positions: NDArray[np.int32],
    reference_bases: NDArray[np.uint8],
    alignments: _ReadAlignments,
) -> None:
    read_count, read_length = bases.shape
    for read_index in range(read_count):
        read_bases = bases[read_index]
        read_positions = positions[read_index]
        start = read_positions[0]
        has_gap = np.int32(start == NO_POSITION)  # an integer, so that the loop vectorizes
        for offset in range(read_length):
            has_gap |= np.int32(read_positions[offset] - start - offset)
        mismatch_count = 0
        if not has_gap:
            expected_bases = reference_bases[start:]
            for offset in range(read_length):
                mismatch_count += read_bases[offset] != expected_bases[offset]
        if has_gap or mismatch_count > 1:
            _align_complex_read(read_bases, read_positions, reference_bases, alignments, read_index)
        else:  # the fast path: a single mismatch is never clipped
            alignments.cigars[read_index, 0] = pack_operation(MATCH, read_length)
            alignments.starts[read_index] = start
            alignments.ends[read_index] = start + read_length
            alignments.operation_counts[read_index] = 1
            alignments.edit_distances[read_index] = mismatch_count


@njit(inline="always")
def _copy_bytes(source: NDArray[np.uint8], size: int, buffer: NDArray[np.uint8], offset: int) -> int:
    """Copy `size` bytes to `buffer` at `offset`, and return the offset after them."""
    target = buffer[offset:]
    for index in range(size):
        target[index] = source[index]
    return offset + size


@njit
def _serialize_records(
    prefix_bytes: NDArray[np.uint8],
    cigar_bytes: NDArray[np.uint8],
    operation_counts: NDArray[np.int64],
    bases: NDArray[np.uint8],
    qualities: NDArray[np.uint8],
    edit_distances: NDArray[np.int64],
    buffer: NDArray[np.uint8],
) -> None:
    read_count, read_length = bases.shape
    offset = 0
    for read_index in range(read_count):
        offset = _copy_bytes(prefix_bytes[read_index], prefix_bytes.shape[1], buffer, offset)
        offset = _copy_bytes(
            cigar_bytes[read_index], _CIGAR_ELEMENT_SIZE * operation_counts[read_index], buffer, offset
        )
        # BAM packs two bases per byte, each as a one-hot nibble.
        read_bases = bases[read_index]
        packed_bases = buffer[offset:]
        for index in range(read_length // 2):
            packed_bases[index] = 0x10 << read_bases[2 * index] | 1 << read_bases[2 * index + 1]
        if read_length % 2:
            packed_bases[read_length // 2] = 0x10 << read_bases[read_length - 1]
        offset += (read_length + 1) // 2
        offset = _copy_bytes(qualities[read_index], read_length, buffer, offset)
        offset = _copy_bytes(_TAG_BYTES, len(_TAG_BYTES), buffer, offset)
        buffer[offset - 1] = min(edit_distances[read_index], _MAX_EDIT_DISTANCE)


@njit
def _gather_records(
    source: NDArray[np.uint8],
    source_offsets: NDArray[np.int64],
    sizes: NDArray[np.int64],
    buffer: NDArray[np.uint8],
) -> None:
    offset = 0
    for index in range(len(source_offsets)):
        offset = _copy_bytes(source[source_offsets[index] :], sizes[index], buffer, offset)
