"""Kernels that decode BAM and CRAM records into a bounded ReadBuffer, with the GIL released."""

import numba
import numpy as np
from numpy.typing import NDArray

from smalti.alignment.bam_stream import (
    CIGAR_OPERATION_SIZE,
    STREAM_END,
    STREAM_OK,
    read_next_record,
    view_bytes,
    view_record,
)
from smalti.alignment.cigar import (
    SOFT_CLIP,
    consumes_query,
    consumes_reference,
    is_alignment_match,
    unpack_operation,
)
from smalti.alignment.hashing import hash_integer
from smalti.alignment.records import (
    MATE_UNMAPPED,
    READ_DTYPE,
    SAME_AS_REFERENCE,
    ReadBuffer,
    Record,
    find_first_overlap,
    get_operation,
)
from smalti.core.jit import njit
from smalti.core.simd import copy_bytes, create_nibble_decoder
from smalti.genome.bases import A, C, G, N, T
from smalti.io import htslib

# The reasons for which `fill_buffer` returns.
BATCH_COMPLETE = 0
BUFFER_FULL = 1
QUERY_EXHAUSTED = 2
FILE_CORRUPT = 3
RECORDS_CONSUMED = 4

DEFAULT_READ_CAPACITY = 1 << 20
"""The number of reads that one thread buffers. With their bases they take at most 400 MB."""

# The buffer's budget for an average short read. Longer reads fill it with fewer records.
_BASES_PER_READ = 152
_OPERATIONS_PER_READ = 4

_MISSING_QUALITY = 0xFF
"""BAM's encoding of `*` in QUAL."""

MISSING_NAME_HASH = 0
"""The `name` of a read whose QNAME is `*`. Its mate cannot be found, so it is not counted."""

# A tag's value starts with a type character. That of an array continues with its elements' type and count.
_TAG_TYPE_SIZE = 1
_ARRAY_COUNT_OFFSET = 2
_ARRAY_ELEMENTS_OFFSET = 6
_READ_GROUP_TAG = np.frombuffer(b"RG", np.uint8)
_LONG_CIGAR_TAG = np.frombuffer(b"CG", np.uint8)
_BAM_RECORD_SIZE = htslib.BAM_RECORD_DTYPE.itemsize

CURSOR_DTYPE = np.dtype(
    [
        ("stream_address", "i8"),  # BAM only: from BamStream.start_query
        ("next_record_address", "i8"),  # CRAM only: the unread part of an array of decoded records
        ("records_end_address", "i8"),
        ("record_address", "i8"),  # the bam1_t of the current record
        ("read_count", "i8"),  # the used lengths of the buffer's arrays
        ("operation_count", "i8"),
        ("base_count", "i8"),
        ("pending_start", "i8"),  # the start of a record that is read but not yet buffered, or -1
        ("max_end", "i8"),  # of all records buffered so far
        ("excluded_flags", "i8"),
        ("downsampling_mask", "u8"),  # a fragment is dropped if its name hash has any of these bits
    ]
)

type CursorArray = NDArray[np.void]
"""One element of CURSOR_DTYPE: the state of a query, in an array so that kernels can update it."""

# BAM packs two bases into a byte, each as an index into =ACMGRSVTWYHKDBN.
_BASE_BY_NIBBLE = np.array([SAME_AS_REFERENCE, A, C, N, G, N, N, N, T, N, N, N, N, N, N, N], np.uint8)
_decode_bases = create_nibble_decoder(_BASE_BY_NIBBLE)


def allocate_buffer(read_capacity: int) -> ReadBuffer:
    """Allocate a buffer for up to `read_capacity` reads. Pages that are never written use no memory."""
    base_capacity = read_capacity * _BASES_PER_READ
    return ReadBuffer(
        records=np.empty(read_capacity, READ_DTYPE),
        cigars=np.empty(read_capacity * _OPERATIONS_PER_READ, np.uint32),
        bases=np.empty(base_capacity, np.uint8),
        qualities=np.empty(base_capacity, np.uint8),
    )


@njit
def hash_string(address: int, length: int) -> np.uint64:
    """Hash the `length` bytes at `address`."""
    string_bytes = view_bytes(address, length)
    string_hash = np.uint64(length)
    for word in numba.carray(htslib.cast_to_pointer(address), length // 8, np.uint64):
        string_hash = hash_integer(string_hash ^ word)
    for index in range(length & ~7, length):
        string_hash ^= np.uint64(string_bytes[index]) << np.uint64(8 * (index & 7))
    return hash_integer(string_hash)


@njit
def _hash_read_name(bam_record: Record) -> np.uint64:
    name_length = int(bam_record.l_qname) - 1
    name_bytes = view_bytes(bam_record.data, name_length)
    # htslib pads a CRAM record's name with extra NULs.
    while name_length > 0 and name_bytes[name_length - 1] == 0:
        name_length -= 1
    if name_length == 0 or (name_length == 1 and name_bytes[0] == ord("*")):
        return np.uint64(MISSING_NAME_HASH)
    return hash_string(bam_record.data, name_length)


@njit
def _is_in_read_groups(
    record_address: int, bam_record: Record, read_group_hashes: NDArray[np.uint64]
) -> bool:
    value_address = htslib.kernel_bam_aux_get(record_address, _READ_GROUP_TAG.ctypes.data)
    if not value_address:
        return False
    id_address = value_address + _TAG_TYPE_SIZE
    remaining_bytes = view_bytes(id_address, bam_record.data + bam_record.l_data - id_address)
    id_length = 0
    while id_length < len(remaining_bytes) and remaining_bytes[id_length]:
        id_length += 1
    return hash_string(id_address, id_length) in read_group_hashes


@njit
def _view_cigar(record_address: int, bam_record: Record) -> NDArray[np.uint32]:
    """Return a record's packed CIGAR operations.

    BAM stores over 65,535 of them in the CG tag, behind a placeholder that clips the whole read (SAM
    specification, section 4.2.2).
    """
    cigar_address = bam_record.data + bam_record.l_qname
    cigar = numba.carray(htslib.cast_to_pointer(cigar_address), int(bam_record.n_cigar), np.uint32)
    if not len(cigar) or unpack_operation(int(cigar[0])) != (SOFT_CLIP, bam_record.l_qseq):
        return cigar
    value_address = htslib.kernel_bam_aux_get(record_address, _LONG_CIGAR_TAG.ctypes.data)
    if not value_address:
        return cigar
    value_type = view_bytes(value_address, _ARRAY_COUNT_OFFSET)
    if value_type[0] != ord("B") or value_type[1] not in (ord("I"), ord("i")):
        return cigar
    operation_count = numba.carray(htslib.cast_to_pointer(value_address + _ARRAY_COUNT_OFFSET), 1, np.uint32)[
        0
    ]
    elements = htslib.cast_to_pointer(value_address + _ARRAY_ELEMENTS_OFFSET)
    return numba.carray(elements, int(operation_count), np.uint32)


@njit(forceinline=True)
def _append_record(
    bam_record: Record, cigar: NDArray[np.uint32], name_hash: np.uint64, cursor: Record, buffer: ReadBuffer
) -> None:
    read = buffer.records[cursor.read_count]
    read.start = bam_record.pos
    read.name = name_hash
    read.flag = bam_record.flag
    read.mapq = bam_record.qual
    read.template_length = bam_record.isize
    is_mate_on_contig = bam_record.mtid == bam_record.tid and not bam_record.flag & MATE_UNMAPPED
    read.mate_start = bam_record.mpos if is_mate_on_contig else -1
    read.cigar_offset = cursor.operation_count
    read.operation_count = len(cigar)
    read.base_offset = cursor.base_count
    read.length = bam_record.l_qseq

    reference_length = 0
    query_length = 0
    block_count = 0
    for index in range(len(cigar)):
        buffer.cigars[cursor.operation_count + index] = cigar[index]
        operation, length = get_operation(buffer, read, index)
        if consumes_reference(operation):
            # A gap counts twice, so that a CIGAR with a gap and no match is not gapless.
            block_count += 1 if is_alignment_match(operation) else 2
            read.leading_clip = query_length
        reference_length += length * consumes_reference(operation)
        query_length += length * consumes_query(operation)
    read.is_gapless = block_count == 1
    read.has_cigar_index = False
    read.end = read.start + max(reference_length, 1)

    sequence_address = bam_record.data + bam_record.l_qname + CIGAR_OPERATION_SIZE * int(bam_record.n_cigar)
    packed_bases = view_bytes(sequence_address, (bam_record.l_qseq + 1) // 2)
    _decode_bases(packed_bases, buffer.bases[cursor.base_count :])
    stored_qualities = view_bytes(sequence_address + len(packed_bases), int(bam_record.l_qseq))
    qualities = buffer.qualities[cursor.base_count :]
    has_qualities = len(stored_qualities) > 0 and stored_qualities[0] != _MISSING_QUALITY
    if has_qualities:
        copy_bytes(stored_qualities, qualities)
    else:
        qualities[: len(stored_qualities)] = 0
    read.is_counted = (
        not bam_record.flag & cursor.excluded_flags
        and reference_length > 0
        and query_length == bam_record.l_qseq
        and has_qualities
        and name_hash != MISSING_NAME_HASH
    )

    cursor.read_count += 1
    cursor.operation_count += read.operation_count
    cursor.base_count += 2 * len(packed_bases)
    cursor.max_end = max(cursor.max_end, read.end)
    read.max_end = cursor.max_end


@njit
def _is_dropped(name_hash: np.uint64, downsampling_mask: np.uint64) -> bool:
    """Return whether downsampling drops a read. It drops every unnamed one, which is never counted."""
    return downsampling_mask != 0 and (name_hash & downsampling_mask != 0 or name_hash == MISSING_NAME_HASH)


@njit
def fill_buffer(
    cursor_array: CursorArray,
    buffer: ReadBuffer,
    read_group_hashes: NDArray[np.uint64],
    target_read_count: int,
    min_span: int,
    max_span: int,
    max_gap: int,
) -> int:
    """Append the query's next records to `buffer` until a batch is complete.

    Args:
        cursor_array: The state of the query, updated in place.
        buffer: Holds the cursor's `read_count` reads already.
        read_group_hashes: The `hash_string` of each read group to keep; empty to keep every record.
        target_read_count: The batch is complete at this many reads.
        min_span: The batch is never complete until the read starts span this many bases.
        max_span: The batch is complete when the read starts span this many bases.
        max_gap: The batch is complete before a gap in coverage of more than this many bases.

    Returns:
        BATCH_COMPLETE, BUFFER_FULL, QUERY_EXHAUSTED or FILE_CORRUPT; or RECORDS_CONSUMED, if the cursor of
        a CRAM needs its next array of records.
    """
    cursor = cursor_array[0]
    while True:
        if cursor.pending_start < 0 and not cursor.stream_address:
            if cursor.next_record_address == cursor.records_end_address:
                return RECORDS_CONSUMED
            cursor.record_address = cursor.next_record_address
            cursor.next_record_address += _BAM_RECORD_SIZE
        record_address = cursor.record_address
        bam_record = view_record(record_address)
        if cursor.pending_start < 0:
            status = (
                read_next_record(cursor.stream_address, bam_record) if cursor.stream_address else STREAM_OK
            )
            if status != STREAM_OK:
                return QUERY_EXHAUSTED if status == STREAM_END else FILE_CORRUPT
            if len(read_group_hashes) and not _is_in_read_groups(
                record_address, bam_record, read_group_hashes
            ):
                continue
            cursor.pending_start = bam_record.pos
        if cursor.read_count:
            if bam_record.pos < buffer.records[cursor.read_count - 1].start:
                return FILE_CORRUPT
            span = bam_record.pos - buffer.records[0].start
            if span >= min_span and (
                cursor.read_count >= target_read_count
                or span >= max_span
                or bam_record.pos > cursor.max_end + max_gap
            ):
                return BATCH_COMPLETE
        name_hash = _hash_read_name(bam_record)
        if not _is_dropped(name_hash, cursor.downsampling_mask):
            cigar = _view_cigar(record_address, bam_record)
            if (
                cursor.read_count == len(buffer.records)
                or cursor.base_count + bam_record.l_qseq >= len(buffer.bases)
                or cursor.operation_count + len(cigar) > len(buffer.cigars)
            ):
                return BUFFER_FULL
            _append_record(bam_record, cigar, name_hash, cursor, buffer)
        cursor.pending_start = -1


@njit
def compact_buffer(cursor_array: CursorArray, buffer: ReadBuffer, min_position: int) -> None:
    """Remove the reads that lie entirely before `min_position` or match the cursor's `downsampling_mask`."""
    cursor = cursor_array[0]
    previous_read_count = cursor.read_count
    cursor.read_count = 0
    cursor.operation_count = 0
    cursor.base_count = 0
    first_index = find_first_overlap(buffer.records[:previous_read_count], min_position)
    for read_index in range(first_index, previous_read_count):
        candidate = buffer.records[read_index]
        if candidate.end <= min_position or _is_dropped(candidate.name, cursor.downsampling_mask):
            continue
        buffer.records[cursor.read_count] = candidate
        read = buffer.records[cursor.read_count]
        for offset in range(read.operation_count):
            buffer.cigars[cursor.operation_count + offset] = buffer.cigars[read.cigar_offset + offset]
        for offset in range(read.length):
            buffer.bases[cursor.base_count + offset] = buffer.bases[read.base_offset + offset]
            buffer.qualities[cursor.base_count + offset] = buffer.qualities[read.base_offset + offset]
        read.cigar_offset = cursor.operation_count
        read.base_offset = cursor.base_count
        cursor.read_count += 1
        cursor.operation_count += read.operation_count
        # Bases are written in pairs, so every read starts at an even offset.
        cursor.base_count += read.length + read.length % 2
