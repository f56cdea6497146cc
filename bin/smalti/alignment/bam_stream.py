"""A stream of the BAM records that overlap some intervals, decompressed with libdeflate.

pysam's wheels decompress with zlib, which would dominate the run time. So htslib opens the file, queries
the index and reads the raw bytes, and this module parses the BGZF blocks and the records' fixed fields
(SAM specification, sections 4.1 and 4.2).
"""

import ctypes
import os
import weakref

import deflate._deflate
import numba
import numpy as np
from numba.types import int32, intp
from numpy.typing import NDArray

from smalti.alignment.cigar import consumes_reference, unpack_operation
from smalti.alignment.records import UNMAPPED, Record
from smalti.core.jit import njit
from smalti.io import htslib

# The status of a read operation, with the values that htslib's iterators return.
STREAM_OK = 0
STREAM_END = htslib.END_OF_FILE
STREAM_ERROR = -2

_LIBDEFLATE = ctypes.CDLL(deflate._deflate.__file__)
_allocate_decompressor = htslib.bind_function(
    "libdeflate_alloc_decompressor", ctypes.c_void_p, library=_LIBDEFLATE
)
_free_decompressor = htslib.bind_function(
    "libdeflate_free_decompressor", None, ctypes.c_void_p, library=_LIBDEFLATE
)
_decompress_gzip = htslib.bind_kernel_function(
    "libdeflate_gzip_decompress", int32(intp, intp, intp, intp, intp, intp), _LIBDEFLATE
)

# The layout of a BGZF block, in bytes.
_MAX_BLOCK_SIZE = 1 << 16
_BLOCK_HEADER_SIZE = 18
_BLOCK_FOOTER_SIZE = 8
_BSIZE_OFFSET = 16
_ISIZE_OFFSET_FROM_END = 4

_VIRTUAL_OFFSET_BITS = 16
"""A virtual offset has the block's file offset in its high bits, and an offset into the block in these."""

_MAX_RECORD_SIZE = 1 << 26
"""In bytes. A larger `block_size` is treated as corruption; this allows a read of about 40 Mb."""

# A record's fixed-size fields, under their names in the SAM specification.
_RECORD_HEADER_DTYPE = np.dtype(
    [
        ("block_size", "<i4"),  # excludes this field
        ("ref_id", "<i4"),
        ("pos", "<i4"),
        ("l_read_name", "u1"),
        ("mapq", "u1"),
        ("bin", "<u2"),
        ("n_cigar_op", "<u2"),
        ("flag", "<u2"),
        ("l_seq", "<i4"),
        ("next_ref_id", "<i4"),
        ("next_pos", "<i4"),
        ("tlen", "<i4"),
    ]
)
_RECORD_HEADER_SIZE = _RECORD_HEADER_DTYPE.itemsize
_BLOCK_SIZE_FIELD_SIZE = 4

CIGAR_OPERATION_SIZE = 4
"""In bytes."""

_STREAM_DTYPE = np.dtype(
    [
        ("bgzf_address", "i8"),
        ("index_address", "i8"),
        ("decompressor_address", "i8"),
        ("block_address", "i8"),  # a buffer for one compressed block
        ("data_address", "i8"),  # a buffer for decompressed blocks
        ("unread_start", "i8"),  # the unconsumed bytes of that buffer
        ("unread_end", "i8"),
        ("next_block_offset", "i8"),  # in the file; 0 before the first seek
        ("contig_id", "i8"),
        ("intervals_address", "i8"),  # (start, end) pairs of int64
        ("interval_count", "i8"),
        ("next_interval_index", "i8"),
        ("interval_start", "i8"),  # of the current interval
        ("interval_end", "i8"),
    ]
)


class BamStream:
    """The owner of the buffers and the state that `read_next_record` accesses by address."""

    def __init__(self, bgzf_address: int, index_address: int) -> None:
        self._bgzf_address = bgzf_address
        self._index_address = index_address
        self._decompressor_address = _allocate_decompressor()
        weakref.finalize(self, _free_decompressor, self._decompressor_address)
        self._block_buffer = np.empty(_MAX_BLOCK_SIZE, np.uint8)
        self._data_buffer = np.empty(_MAX_RECORD_SIZE + _MAX_BLOCK_SIZE, np.uint8)

    def start_query(self, contig_id: int, intervals: NDArray[np.int64]) -> int:
        """Start a query, replacing any previous one, and return the address for `read_next_record`.

        Args:
            contig_id: The contig's index in the BAM header.
            intervals: Sorted, disjoint, 0-based (start, end) rows.
        """
        self._intervals = np.ascontiguousarray(intervals.clip(min=0), np.int64)
        self._state = np.zeros(1, _STREAM_DTYPE)
        self._state["bgzf_address"] = self._bgzf_address
        self._state["index_address"] = self._index_address
        self._state["decompressor_address"] = self._decompressor_address
        self._state["block_address"] = self._block_buffer.ctypes.data
        self._state["data_address"] = self._data_buffer.ctypes.data
        self._state["contig_id"] = contig_id
        self._state["intervals_address"] = self._intervals.ctypes.data
        self._state["interval_count"] = len(intervals)
        return self._state.ctypes.data


@njit
def view_bytes(address: int, byte_count: int) -> NDArray[np.uint8]:
    """Return the memory at `address` as an array, without copying it."""
    return numba.carray(htslib.cast_to_pointer(address), byte_count, np.uint8)


@njit
def view_record(address: int) -> Record:
    """Return the `bam1_t` at `address`, without copying it."""
    return numba.carray(htslib.cast_to_pointer(address), 1, htslib.BAM_RECORD_DTYPE)[0]


@njit
def _view_record_header(stream: Record) -> Record:
    address = stream.data_address + stream.unread_start
    return numba.carray(htslib.cast_to_pointer(address), 1, _RECORD_HEADER_DTYPE)[0]


@njit
def _decompress_next_block(stream: Record) -> int:
    """Append the next block's data to the unread bytes, and return a status."""
    block = view_bytes(stream.block_address, _MAX_BLOCK_SIZE)
    header_size = htslib.kernel_bgzf_raw_read(stream.bgzf_address, stream.block_address, _BLOCK_HEADER_SIZE)
    block_size = int(block[_BSIZE_OFFSET]) + (int(block[_BSIZE_OFFSET + 1]) << 8) + 1
    if header_size != _BLOCK_HEADER_SIZE or block_size < _BLOCK_HEADER_SIZE + _BLOCK_FOOTER_SIZE:
        return STREAM_ERROR if header_size else STREAM_END
    body_address = stream.block_address + _BLOCK_HEADER_SIZE
    body_size = block_size - _BLOCK_HEADER_SIZE
    if htslib.kernel_bgzf_raw_read(stream.bgzf_address, body_address, body_size) != body_size:
        return STREAM_ERROR
    # A block is a gzip member: libdeflate verifies its CRC and its uncompressed size, ISIZE.
    isize_offset = block_size - _ISIZE_OFFSET_FROM_END
    data_size = 0
    for byte_index in range(3):
        data_size += int(block[isize_offset + byte_index]) << (8 * byte_index)
    output_address = stream.data_address + stream.unread_end
    if data_size > _MAX_BLOCK_SIZE or _decompress_gzip(
        stream.decompressor_address, stream.block_address, block_size, output_address, data_size, 0
    ):
        return STREAM_ERROR
    stream.unread_end += data_size
    stream.next_block_offset += block_size
    return STREAM_OK


@njit
def _buffer_bytes(stream: Record, byte_count: int) -> int:
    """Decompress blocks until at least `byte_count` unread bytes are buffered, and return a status."""
    if stream.unread_end - stream.unread_start >= byte_count:
        return STREAM_OK
    data = view_bytes(stream.data_address, stream.unread_end)
    stream.unread_end -= stream.unread_start
    for index in range(stream.unread_end):
        data[index] = data[stream.unread_start + index]
    stream.unread_start = 0
    while stream.unread_end < byte_count:
        status = _decompress_next_block(stream)
        if status != STREAM_OK:
            return STREAM_ERROR if stream.unread_end else status
    return STREAM_OK


@njit
def _seek_next_interval(stream: Record) -> int:
    """Advance to the next interval that has records, seeking only if they are beyond the buffered blocks."""
    intervals = numba.carray(
        htslib.cast_to_pointer(stream.intervals_address), (stream.interval_count, 2), np.int64
    )
    virtual_offset = -1
    while virtual_offset < 0:
        if stream.next_interval_index == stream.interval_count:
            return STREAM_END
        stream.interval_start = intervals[stream.next_interval_index, 0]
        stream.interval_end = intervals[stream.next_interval_index, 1]
        stream.next_interval_index += 1
        iterator_address = htslib.kernel_sam_itr_queryi(
            stream.index_address, stream.contig_id, stream.interval_start, stream.interval_end
        )
        if not iterator_address:
            return STREAM_ERROR
        iterator = numba.carray(htslib.cast_to_pointer(iterator_address), 1, htslib.ITERATOR_DTYPE)[0]
        if iterator.n_off:
            virtual_offset = numba.carray(htslib.cast_to_pointer(iterator.off), 1, np.int64)[0]
        htslib.kernel_hts_itr_destroy(iterator_address)
    block_offset = virtual_offset >> _VIRTUAL_OFFSET_BITS
    if block_offset < stream.next_block_offset:
        return STREAM_OK
    stream.unread_start = virtual_offset - (block_offset << _VIRTUAL_OFFSET_BITS)
    stream.unread_end = 0
    stream.next_block_offset = block_offset
    if (
        htslib.kernel_bgzf_seek(stream.bgzf_address, block_offset << _VIRTUAL_OFFSET_BITS, os.SEEK_SET) < 0
        or _decompress_next_block(stream) != STREAM_OK
        # The index points to a record of this contig. Anything else means that it is another file's index.
        or stream.unread_start > stream.unread_end
        or _buffer_bytes(stream, _RECORD_HEADER_SIZE) != STREAM_OK
        or _view_record_header(stream).ref_id != stream.contig_id
    ):
        return STREAM_ERROR
    return STREAM_OK


@njit
def _compute_record_end(header: Record, cigar_address: int) -> int:
    reference_length = 0
    cigar = numba.carray(htslib.cast_to_pointer(cigar_address), int(header.n_cigar_op), np.uint32)
    for packed_operation in cigar:
        operation, length = unpack_operation(int(packed_operation))
        reference_length += length * consumes_reference(operation)
    return header.pos + (1 if header.flag & UNMAPPED else max(reference_length, 1))


@njit
def _has_valid_sizes(header: Record, record_size: int) -> bool:
    cigar_size = CIGAR_OPERATION_SIZE * header.n_cigar_op
    # SEQ has half a byte for each base, and QUAL has one.
    min_record_size = _RECORD_HEADER_SIZE + header.l_read_name + cigar_size + (3 * header.l_seq + 1) // 2
    return header.l_seq >= 0 and header.l_read_name > 0 and min_record_size <= record_size <= _MAX_RECORD_SIZE


@njit
def read_next_record(stream_address: int, bam_record: Record) -> int:
    """Read the next record that overlaps any of the query's intervals.

    Args:
        stream_address: The result of `BamStream.start_query`.
        bam_record: The output, an element of htslib.BAM_RECORD_DTYPE. Its `data` points into the stream's
            buffer, and is valid until the next call.

    Returns:
        STREAM_OK, STREAM_END or STREAM_ERROR.
    """
    stream = numba.carray(htslib.cast_to_pointer(stream_address), 1, _STREAM_DTYPE)[0]
    status = STREAM_OK if stream.next_block_offset else _seek_next_interval(stream)
    while status == STREAM_OK:
        status = _buffer_bytes(stream, _RECORD_HEADER_SIZE)
        if status != STREAM_OK:
            break
        header = _view_record_header(stream)
        if header.ref_id != stream.contig_id:
            return STREAM_END
        if header.pos >= stream.interval_end:
            status = _seek_next_interval(stream)
            continue
        record_size = _BLOCK_SIZE_FIELD_SIZE + int(header.block_size)
        if not _has_valid_sizes(header, record_size) or _buffer_bytes(stream, record_size) != STREAM_OK:
            return STREAM_ERROR
        # Buffering may have moved the record.
        header = _view_record_header(stream)
        name_address = stream.data_address + stream.unread_start + _RECORD_HEADER_SIZE
        stream.unread_start += record_size
        if (
            header.pos >= stream.interval_start
            or _compute_record_end(header, name_address + header.l_read_name) > stream.interval_start
        ):
            bam_record.tid = header.ref_id
            bam_record.pos = header.pos
            bam_record.qual = header.mapq
            bam_record.flag = header.flag
            bam_record.mtid = header.next_ref_id
            bam_record.mpos = header.next_pos
            bam_record.isize = header.tlen
            bam_record.l_qname = header.l_read_name
            bam_record.n_cigar = header.n_cigar_op
            bam_record.l_qseq = header.l_seq
            bam_record.data = name_address
            bam_record.l_data = record_size - _RECORD_HEADER_SIZE
            break
    return status
