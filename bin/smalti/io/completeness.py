"""Checks that a file was not cut short, and that its index describes all of it."""

import ctypes
import io
import os
from pathlib import Path
from typing import BinaryIO

import numpy as np

from smalti.core.errors import InputError, Source
from smalti.io import htslib

MAX_POSITION = 1 << 40
"""The end of an index query for a whole contig."""

_BGZF_MAGIC = b"\x1f\x8b\x08\x04"
_BGZF_SUBFIELD = b"BC\x02\x00"
_BGZF_SUBFIELD_OFFSET = 12
_BGZF_END_BLOCK = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_BLOCK_OFFSET_BITS = 16
"""The low bits of a virtual offset, which address a byte within a decompressed block."""
_CHUNK_DTYPE = np.dtype([("start", "u8"), ("end", "u8"), ("max", "u8")])
"""`hts_pair64_max_t`."""
_PEEKED_BYTES = 8
_UNPLACED_CONTIG_ID = b"\xff" * 4
"""Bytes 4 to 7 of a BAM record without a position. Such records are last, and no bin holds them."""
_TAIL_BYTES = 1 << 16
_MAX_CONTAINER_HEADER_BYTES = 1 << 12
_INT32_BYTES = 4
_CONTAINER_FIELD_MAX_BYTES = (5, 5, 5, 5, 9, 9, 5)
"""Contig, start, span, records, record counter, bases and blocks: ITF-8 has up to 5 bytes, and LTF-8 9."""
_ITF8_MAX_BYTES = 5


def read_tail(path: Source) -> bytes:
    """Return the last 64 KiB of a regular file, or nothing for a pipe or a URL."""
    if not Path(path).is_file():
        return b""
    with Path(path).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        return file.read()


def check_bgzf_end(path: Source) -> None:
    """Raise an InputError for a BGZF file that ends between two blocks, which gzip readers accept."""
    if not Path(path).is_file():
        return
    with Path(path).open("rb") as file:
        header = file.read(len(_BGZF_END_BLOCK))
    is_bgzf = header.startswith(_BGZF_MAGIC) and header.startswith(_BGZF_SUBFIELD, _BGZF_SUBFIELD_OFFSET)
    if is_bgzf and not read_tail(path).endswith(_BGZF_END_BLOCK):
        raise InputError(path, "is truncated: the BGZF end-of-file block is missing")


def find_indexed_end(index: int, contig_id: int) -> int:
    """Return the virtual offset after a contig's last indexed record, or 0 if it has none."""
    iterator_address = htslib.hts_itr_query(index, contig_id, 0, MAX_POSITION, None)
    if not iterator_address:
        return 0
    iterator = htslib.read_struct(iterator_address, htslib.ITERATOR_DTYPE)
    chunk_bytes = ctypes.string_at(int(iterator["off"]), int(iterator["n_off"]) * _CHUNK_DTYPE.itemsize)
    htslib.hts_itr_destroy(iterator_address)
    return int(np.frombuffer(chunk_bytes, _CHUNK_DTYPE)["end"].max(initial=0))


def _peek_bytes(bgzf: int, virtual_offset: int, is_raw: bool) -> bytes | None:
    """Return the bytes at an offset, compressed if `is_raw`; None if they cannot be read."""
    buffer = ctypes.create_string_buffer(_PEEKED_BYTES)
    if htslib.bgzf_seek(bgzf, virtual_offset, os.SEEK_SET) < 0:
        return None
    byte_count = (htslib.bgzf_raw_read if is_raw else htslib.bgzf_read)(bgzf, buffer, _PEEKED_BYTES)
    return buffer.raw[:byte_count] if byte_count >= 0 else None


def is_index_stale(bgzf: int, end_offset: int) -> bool:
    """Return whether a BAM, BCF or VCF does not end where its index's last record does.

    Modification times are not compared, since copying changes them. A failed read is not evidence.

    Args:
        bgzf: The address of the open file's `BGZF`, whose position this changes.
        end_offset: The result of `find_indexed_end` for the contig that is last in the file.
    """
    if not end_offset:
        return False
    block_address = end_offset >> _BLOCK_OFFSET_BITS
    block_start = _peek_bytes(bgzf, block_address << _BLOCK_OFFSET_BITS, is_raw=True)
    is_at_file_end = block_start == b""
    if is_at_file_end:  # Some indexers include the end-of-file block.
        end_block_address = max(block_address - len(_BGZF_END_BLOCK), 0)
        block_start = _peek_bytes(bgzf, end_block_address << _BLOCK_OFFSET_BITS, is_raw=True)
    if block_start is not None and not block_start.startswith(_BGZF_MAGIC):
        return True
    remainder = None if is_at_file_end else _peek_bytes(bgzf, end_offset, is_raw=False)
    if not remainder or remainder.endswith(_UNPLACED_CONTIG_ID):
        return False
    return not remainder.isspace() and not remainder.startswith(b"##")


def _peek_stream(stream: int, offset: int, max_size: int) -> bytes:
    buffer = ctypes.create_string_buffer(max_size)
    if htslib.hseek(stream, offset, os.SEEK_SET) < 0:
        return b""
    byte_count = htslib.hpeek(stream, buffer, max_size)
    return buffer.raw[: max(byte_count, 0)]


def _read_variable_integer(header: BinaryIO, max_byte_count: int) -> int:
    """Read an ITF-8 or LTF-8, whose leading one bits count its further bytes. It is exact below 2**28."""
    first_byte = int.from_bytes(header.read(1))
    further_count = min(8 - (first_byte ^ 0xFF).bit_length(), max_byte_count - 1)
    return int.from_bytes(bytes([first_byte & 0x7F >> further_count]) + header.read(further_count))


def is_cram_index_stale(stream: int, last_container_offset: int) -> bool:
    """Return whether anything but unplaced reads or the end-of-file container follows the last indexed one.

    Args:
        stream: The address of the CRAM's `hFILE`, whose position this changes.
    """
    header = io.BytesIO(_peek_stream(stream, last_container_offset, _MAX_CONTAINER_HEADER_BYTES))
    body_length = int.from_bytes(header.read(_INT32_BYTES), "little")
    for max_byte_count in _CONTAINER_FIELD_MAX_BYTES:
        _read_variable_integer(header, max_byte_count)
    slice_count = _read_variable_integer(header, _ITF8_MAX_BYTES)
    for _ in range(min(slice_count, _MAX_CONTAINER_HEADER_BYTES)):
        _read_variable_integer(header, _ITF8_MAX_BYTES)
    # From CRAM 3 a header ends with a CRC, which shifts the next container's length and contig.
    next_contig_offset = last_container_offset + header.tell() + body_length + _INT32_BYTES
    return _UNPLACED_CONTIG_ID not in _peek_stream(stream, next_contig_offset, 2 * _INT32_BYTES)
