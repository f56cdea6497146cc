"""Alignment records in flat arrays, and the kernels that access a single read."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.cigar import (
    DELETION,
    consumes_query,
    consumes_reference,
    is_alignment_match,
    unpack_operation,
)
from smalti.alignment.hashing import hash_integer
from smalti.core.jit import as_int64, njit_no_refcount

# SAM flags.
PAIRED = 0x1
PROPER_PAIR = 0x2
UNMAPPED = 0x4
MATE_UNMAPPED = 0x8
REVERSE = 0x10
SECOND_IN_PAIR = 0x80
SECONDARY = 0x100
FAILED_QC = 0x200
DUPLICATE = 0x400
SUPPLEMENTARY = 0x800

EXCLUDED_FLAGS = UNMAPPED | SECONDARY | FAILED_QC | DUPLICATE | SUPPLEMENTARY
"""By default, a record with any of these flags is decoded but not counted."""

SAME_AS_REFERENCE = 5
"""The base code of `=` in SEQ. Computing a window's coverage replaces it with the reference base."""

# What `find_base_index` returns where a read has no base.
NOT_COVERED = -1
IN_DELETION = -2

# Phred-scaled thresholds for a high-quality base: each allows an error probability of 1%.
MIN_MAPQ = 20
MIN_BASE_QUALITY = 20

CHECKPOINT_SPACING = 64
"""The reference bases between the checkpoints of an indexed CIGAR."""

CHECKPOINT_SIZE = 3
"""In elements: the index of an operation, and the reference and the query bases before it."""

Record = Any
"""One element of a structured array. Inside a kernel its fields are attributes."""

READ_DTYPE = np.dtype(
    [
        ("start", "i8"),  # 0-based
        ("end", "i8"),  # exclusive
        ("max_end", "i8"),  # the running maximum of `end`, for binary search by position
        ("trusted_start", "i8"),  # `start` and `end`, less any end that is misaligned across an indel
        ("trusted_end", "i8"),
        ("name", "u8"),  # the hash of QNAME
        ("mate_start", "i8"),  # -1 if the mate is unmapped or on another contig
        ("template_length", "i8"),
        ("base_offset", "i4"),  # into ReadBuffer.bases and ReadBuffer.qualities
        ("length", "i4"),  # of SEQ
        ("cigar_offset", "i4"),  # into ReadBuffer.cigars
        ("operation_count", "i4"),
        ("mate", "i4"),  # the index of the mate's record, or -1
        ("leading_clip", "i4"),  # unaligned bases before the aligned block; valid only if `is_gapless`
        ("flag", "u2"),
        ("mapq", "u1"),
        ("is_counted", "?"),  # has aligned bases and no excluded flag
        ("is_gapless", "?"),  # aligns in a single block
        ("has_cigar_index", "?"),  # checkpoints precede its CIGAR; see `seek_operation`
        ("haplotype", "i2"),  # valid only in a phased ReadWindow: 2 * phase block + (0 or 1), or -1
    ],
    align=True,
)

type ReadArray = NDArray[np.void]
"""An array of READ_DTYPE, sorted by `start`."""


class ReadBuffer(NamedTuple):
    """All records that overlap a region of one contig, in file order.

    Attributes:
        records: The fixed-size fields, with offsets into the other arrays.
        cigars: Packed CIGAR operations, concatenated.
        bases: Base codes, concatenated.
        qualities: The Phred quality of each base.
    """

    records: ReadArray
    cigars: NDArray[np.uint32]
    bases: NDArray[np.uint8]
    qualities: NDArray[np.uint8]


@njit_no_refcount
def get_operation(reads: ReadBuffer, read: Record, operation_index: int) -> tuple[int, int]:
    """Return the code and the length of one of a read's CIGAR operations."""
    return unpack_operation(as_int64(reads.cigars[read.cigar_offset + operation_index]))


@njit_no_refcount
def seek_operation(reads: ReadBuffer, read: Record, position: int) -> tuple[int, int, int]:
    """Return a CIGAR operation at or before `position`, from which a search of a long read is short.

    Returns:
        Its index in the CIGAR, its reference position, and the index of its first base in `reads.bases`.
    """
    if not read.has_cigar_index or position <= read.start:
        return as_int64(0), read.start, as_int64(read.base_offset)
    checkpoint_number = (min(position, read.end - 1) - read.start) // CHECKPOINT_SPACING + 1
    offset = read.cigar_offset - CHECKPOINT_SIZE * checkpoint_number
    return (
        as_int64(reads.cigars[offset]),
        read.start + as_int64(reads.cigars[offset + 1]),
        read.base_offset + as_int64(reads.cigars[offset + 2]),
    )


@njit_no_refcount
def find_base_index(reads: ReadBuffer, read: Record, position: int) -> int:
    """Return the index in `reads.bases` of the base aligned to `position`, NOT_COVERED or IN_DELETION."""
    if not read.start <= position < read.end:
        return NOT_COVERED
    if read.is_gapless:
        return read.base_offset + read.leading_clip + position - read.start
    first_index, block_start, base_index = seek_operation(reads, read, position)
    for operation_index in range(first_index, read.operation_count):
        operation, length = get_operation(reads, read, operation_index)
        if consumes_reference(operation):
            if position < block_start + length:
                if is_alignment_match(operation):
                    return base_index + position - block_start
                return IN_DELETION if operation == DELETION else NOT_COVERED
            block_start += length
        if consumes_query(operation):
            base_index += length
    return NOT_COVERED


@njit_no_refcount
def is_trusted(read: Record, position: int) -> bool:
    """Return whether a read covers `position`, and not with an end that is misaligned across an indel."""
    return read.trusted_start <= position < read.trusted_end


@njit_no_refcount
def find_first_overlap(records: ReadArray, position: int) -> int:
    """Return the index of the first record that ends after `position`. Requires `link_mates`."""
    low = 0
    high = len(records)
    while low < high:
        middle = (low + high) // 2
        if records[middle].max_end > position:
            high = middle
        else:
            low = middle + 1
    return low


@njit_no_refcount
def is_f1r2(read: Record) -> bool:
    """Return whether the pair orientation is F1R2. Single-strand DNA damage shows in one orientation."""
    return (read.flag & REVERSE != 0) == (read.flag & SECOND_IN_PAIR != 0)


@njit_no_refcount
def is_improper_pair(read: Record) -> bool:
    """Return whether a read is paired but lacks the proper-pair flag."""
    return read.flag & (PAIRED | PROPER_PAIR) == PAIRED


@njit_no_refcount
def get_end_distance(read: Record, position: int) -> int:
    """Return the distance in reference bases from `position` to the nearer end of the alignment."""
    return min(position - read.start, read.end - 1 - position)


@njit_no_refcount
def compute_duplicate_key(read: Record) -> np.uint64:
    """Hash the fragment's start, length and orientation, which PCR duplicates share."""
    fragment_start = min(read.start, read.mate_start) if read.mate_start >= 0 else read.start
    return hash_integer((fragment_start << 24) + (abs(read.template_length) << 1) + is_f1r2(read))


def link_mates(records: ReadArray) -> None:
    """Set `mate`, `max_end` and the trusted range of every record, in place."""
    hash_table = np.full(2 << len(records).bit_length(), -1, np.int32)
    _link_mates(records, hash_table)


@njit_no_refcount
def _link_mates(records: ReadArray, hash_table: NDArray[np.int32]) -> None:
    """Pair records by name, with linear probing in a table whose size is a power of two."""
    max_end = 0
    slot_mask = len(hash_table) - 1
    for read_index in range(len(records)):
        read = records[read_index]
        max_end = max(max_end, read.end)
        read.max_end = max_end
        read.mate = -1
        read.trusted_start = read.start
        read.trusted_end = read.end
        if not read.is_counted or not read.flag & PAIRED:
            continue
        # Downsampling selects on the low bits of the hash, so the high bits choose the slot.
        slot = int(read.name >> np.uint64(32)) & slot_mask
        while hash_table[slot] >= 0 and records[hash_table[slot]].name != read.name:
            slot = (slot + 1) & slot_mask
        if hash_table[slot] >= 0 and records[hash_table[slot]].mate < 0:
            read.mate = hash_table[slot]
            records[hash_table[slot]].mate = read_index
        else:
            hash_table[slot] = read_index
