"""The VCF reader: VCF and BCF, local or remote, as chunks of record text, whole or by indexed region.

`vcf_parser` turns a chunk into numeric arrays, and `vcf_columns` into Arrow columns.
"""

import ctypes
import glob
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from smalti.core import limits
from smalti.core.errors import InputError, Source
from smalti.core.jit import njit, njit_inline, njit_no_refcount
from smalti.io import htslib
from smalti.io.completeness import MAX_POSITION, find_indexed_end, is_index_stale, read_tail
from smalti.io.hts_file import HtsFile, list_index_paths, load_first_index
from smalti.io.remote import to_htslib_path
from smalti.io.vcf_header import VcfHeader

type TextChunk = NDArray[np.uint8]
"""The bytes of whole record lines, each of which ends in a line feed."""

type _LineBuffer = NDArray[np.void]
"""One element of `htslib.STRING_DTYPE`, whose text htslib allocates."""

TAB = ord("\t")
NEWLINE = ord("\n")

_BYTE_ORDER_MARK_START = 0xEF
_BYTE_ORDER_MARK_LENGTH = 3
_CHUNK_BYTES = 1 << 21
"""A chunk ends with the line that reaches this size: enough to amortize a call from Python."""
_CHUNK_SLACK_BYTES = 1 << 16
"""Spare capacity for that last line. A longer one costs a reallocation."""
_MAX_UNTERMINATED_BYTES = 1 << 14
"""A larger VCF was not typed, and programs end every line, so without a final line feed it was cut short."""
_FIELD_SEPARATORS = b"\t;="
_FORMATTING_FAILED = htslib.END_OF_FILE - 1
_INDEX_SUFFIXES = (".tbi", ".csi", ".fai", ".gzi", ".idx")
# htslib takes a VCF that has no header for plain text, or for BED if its ID column is numeric.
_TEXT_FORMATS = (htslib.FORMAT_VCF, htslib.FORMAT_TEXT, htslib.FORMAT_BED)
_ALL_POSITIONS = np.empty(0, np.int64)


def expand_globs(patterns: Iterable[Source]) -> list[str]:
    """Return the files that paths, globs and URLs name, each once. A glob does not match index files."""
    sources = []
    for pattern in map(str, patterns):
        if htslib.is_url(pattern) or Path(pattern).exists():
            sources.append(pattern)
        elif matches := [name for name in glob.glob(pattern) if not name.endswith(_INDEX_SUFFIXES)]:  # noqa: PTH207
            sources += sorted(matches)
        else:
            raise InputError(pattern, "no such file")
    return list(dict.fromkeys(sources))


class _FilePointers(NamedTuple):
    """The addresses that a kernel needs to read a file. The last two are 0 unless it is BCF."""

    file: int
    bgzf: int
    bcf_header: int
    bcf_record: int


class _RegionQuery(NamedTuple):
    """An `hts_itr_t`, or 0 to read sequentially; a `tbx_t`, or 0 for BCF; and the positions to select."""

    iterator: int = 0
    tabix: int = 0
    positions: NDArray[np.int64] = _ALL_POSITIONS


class _VcfHandle:
    """An open file, for one thread at a time. It closes when it is garbage-collected."""

    def __init__(self, source: str, decode_genotypes: bool) -> None:
        self.file = HtsFile(source, "VCF or BCF")
        is_bcf = self.file.format == htslib.FORMAT_BCF
        self.is_bgzf = self.file.compression == htslib.COMPRESSION_BGZF
        self.is_compressed = bool(self.file.compression)
        self.line_buffer: _LineBuffer = np.zeros(1, htslib.STRING_DTYPE)
        with self.file.raise_io_errors():
            self.pointers = _FilePointers(
                file=self.file.address,
                bgzf=htslib.hts_get_bgzfp(self.file.address) or 0,
                bcf_header=(htslib.bcf_hdr_read(self.file.address) or 0) if is_bcf else 0,
                bcf_record=htslib.bcf_init() if is_bcf else 0,
            )
            weakref.finalize(self, _close_file, self.pointers, self.line_buffer)

        is_text = self.file.format in _TEXT_FORMATS and self.file.compression <= htslib.COMPRESSION_BGZF
        if not is_text and not self.pointers.bcf_header:
            raise InputError(source, "is empty, or is neither VCF nor BCF")
        if is_bcf and not decode_genotypes:
            htslib.bcf_hdr_set_samples(self.pointers.bcf_header, None, 0)

    def _decode_line_buffer(self) -> str:
        string = self.line_buffer[0]
        return ctypes.string_at(int(string["s"]), int(string["l"])).decode("utf-8-sig", "replace")

    def read_header_lines(self) -> Iterator[str]:
        """Yield the header's lines. In a text file this also consumes the first record."""
        buffer_address = self.line_buffer.ctypes.data
        if self.pointers.bcf_header:
            htslib.bcf_hdr_format(self.pointers.bcf_header, 0, buffer_address)
            yield from self._decode_line_buffer().splitlines()
            return
        header_size = 0
        while htslib.hts_getline(self.pointers.file, htslib.KS_SEP_LINE, buffer_address) >= 0:
            line = self._decode_line_buffer()
            if line.strip() and not line.startswith("#"):
                return
            header_size += len(line) + 1
            limits.VCF_HEADER_SIZE.check_size(self.file.source, header_size)
            yield line


def _close_file(pointers: _FilePointers, line_buffer: _LineBuffer) -> None:
    htslib.hts_free(int(line_buffer[0]["s"]))
    if pointers.bcf_header:
        htslib.bcf_hdr_destroy(pointers.bcf_header)
    if pointers.bcf_record:
        htslib.bcf_destroy(pointers.bcf_record)
    htslib.hts_close(pointers.file)


@njit_no_refcount
def _read_line(pointers: _FilePointers, query: _RegionQuery, line_buffer: _LineBuffer) -> int:
    """Read the next line, or format the next BCF record as one, and return htslib's status."""
    buffer_address = line_buffer.ctypes.data
    if not pointers.bcf_record:
        if query.iterator:
            return htslib.kernel_hts_itr_next(pointers.bgzf, query.iterator, buffer_address, query.tabix)
        return htslib.kernel_hts_getline(pointers.file, htslib.KS_SEP_LINE, buffer_address)

    if query.iterator:
        status = htslib.kernel_hts_itr_next(pointers.bgzf, query.iterator, pointers.bcf_record, 0)
    else:
        status = htslib.kernel_bcf_read(pointers.file, pointers.bcf_header, pointers.bcf_record)
    if status < 0:
        return status
    line_buffer[0]["l"] = 0
    htslib.kernel_bcf_subset_format(pointers.bcf_header, pointers.bcf_record)
    if htslib.kernel_vcf_format(pointers.bcf_header, pointers.bcf_record, buffer_address) < 0:
        return _FORMATTING_FAILED
    line_buffer[0]["l"] -= 1  # The line feed, which the text readers also drop.
    return 0


@njit_inline
def find_byte(text: TextChunk, start: int, end: int, byte: int) -> int:
    """Return the first offset in `[start, end)` that holds `byte`, or else `max(start, end)`."""
    offset = start
    # An unsigned index spares numba's check for a negative one.
    while offset < end and text[np.uint64(offset)] != byte:
        offset += 1
    return offset


@njit_no_refcount
def _ref_covers_any(line: TextChunk, positions: NDArray[np.int64]) -> bool:
    """Return whether the record's REF covers one of the sorted, 0-based `positions`."""
    offset = find_byte(line, 0, len(line), TAB) + 1
    one_based_start = 0
    while offset < len(line) and ord("0") <= line[offset] <= ord("9"):
        one_based_start = 10 * one_based_start + line[offset] - ord("0")
        offset += 1
    ref_offset = find_byte(line, offset + 1, len(line), TAB) + 1
    ref_length = find_byte(line, ref_offset, len(line), TAB) - ref_offset
    start = one_based_start - 1
    index = np.searchsorted(positions, start)
    return bool(index < len(positions) and positions[index] < start + ref_length)


@njit_no_refcount
def _is_record(line: TextChunk) -> bool:
    """Return whether the line is neither blank nor a header line."""
    for byte in line:
        if byte > ord(" "):
            return byte != ord("#")
    return False


@njit_no_refcount
def _copy_bytes(source: TextChunk, destination: TextChunk) -> None:
    # numba's slice assignment takes seconds to compile, and is slower.
    for offset in range(len(source)):
        destination[offset] = source[offset]


@njit
def _read_chunk(
    pointers: _FilePointers, query: _RegionQuery, line_buffer: _LineBuffer
) -> tuple[TextChunk, int]:
    """Return the next chunk of record lines, and the status of htslib's last read."""
    chunk = np.empty(_CHUNK_BYTES + _CHUNK_SLACK_BYTES, np.uint8)
    size = 0
    status = 0
    while size < _CHUNK_BYTES:
        status = _read_line(pointers, query, line_buffer)
        if status < 0:
            break
        line = numba.carray(htslib.cast_to_pointer(line_buffer[0]["s"]), line_buffer[0]["l"], np.uint8)
        if len(line) >= _BYTE_ORDER_MARK_LENGTH and line[0] == _BYTE_ORDER_MARK_START:
            line = line[_BYTE_ORDER_MARK_LENGTH:]
        if not _is_record(line) or (len(query.positions) > 0 and not _ref_covers_any(line, query.positions)):
            continue
        if size + len(line) >= len(chunk):
            larger_chunk = np.empty(size + len(line) + 1, np.uint8)
            _copy_bytes(chunk[:size], larger_chunk)
            chunk = larger_chunk
        _copy_bytes(line, chunk[size:])
        size += len(line) + 1
        chunk[size - 1] = NEWLINE
    return chunk[:size], status


def _check_final_line_feed(source: str) -> None:
    """Raise an InputError if a plain file's last line is unterminated, unless it looks typed and whole."""
    tail = read_tail(source)
    *lines, last_line = tail.split(b"\n")
    if not last_line.strip():
        return
    separator_counts = [
        len(line) - len(line.translate(None, _FIELD_SEPARATORS))
        for line in (*lines, last_line)
        if line.strip() and not line.startswith(b"#")
    ]
    is_shortest = len(separator_counts) > 1 and separator_counts[-1] < min(separator_counts[:-1])
    if is_shortest or len(tail) > _MAX_UNTERMINATED_BYTES:
        raise InputError(source, "is truncated: its last line has no line feed; add one if the file is whole")


def _check_last_record(source: str, chunk: TextChunk) -> None:
    """Raise an InputError if the chunk's last record has fewer columns than the one before it."""
    text = chunk.tobytes()
    last_start = text.rfind(b"\n", 0, -1) + 1
    previous_start = text.rfind(b"\n", 0, max(last_start - 1, 0)) + 1
    expected_count = text[previous_start:last_start].rstrip().count(b"\t") + 1
    column_count = text.count(b"\t", last_start) + 1
    if column_count < expected_count:
        raise InputError(source, f"is truncated: a record has {column_count} of {expected_count} columns")


class VcfReader:
    """A VCF or BCF that any number of threads may read. Records come as VCF text, whatever the format.

    Attributes:
        decode_genotypes: If false, a BCF's sample columns are skipped, which is faster.
        is_indexed: Whether the file has a TBI or CSI index, which reading by region requires.
        record_counts: For each contig that has records in the index, their number; None where an old
            index does not state it.
    """

    def __init__(self, source: Source, decode_genotypes: bool = True) -> None:
        self.source = str(source)
        self.decode_genotypes = decode_genotypes
        handle = _VcfHandle(self.source, decode_genotypes=True)
        is_seekable = handle.is_bgzf and handle.file.check_end_of_file()
        with handle.file.raise_io_errors():
            self.header = VcfHeader(handle.read_header_lines())
        if any("\r" in line.rstrip() for line in self.header.lines):
            raise InputError(
                source, "its lines end in a bare carriage return; save it with Unix or Windows line endings"
            )
        self.is_indexed = False
        self.record_counts: dict[str, int | None] = {}
        self._idle_handles: list[_VcfHandle] = []
        if is_seekable:
            self._load_index(handle.pointers.bcf_header)
        if self.is_indexed:
            with handle.file.raise_io_errors():
                self._check_index(handle)
        elif not handle.is_compressed and not handle.pointers.bcf_header:
            _check_final_line_feed(self.source)

    def _check_index(self, handle: _VcfHandle) -> None:
        contig_ids = [self._contig_ids[contig] for contig in self.record_counts]
        # A tabix index numbers the contigs in file order, and a BCF in header order.
        last_ids = contig_ids[-1:] if self._tabix else contig_ids
        end_offset = max((find_indexed_end(self._index, contig_id) for contig_id in last_ids), default=0)
        if is_index_stale(handle.pointers.bgzf, end_offset):
            raise InputError(
                self.source,
                "its index is stale: the file changed after indexing; run `bcftools index --force`",
            )

    def _load_index(self, bcf_header: int) -> None:
        load_index = htslib.bcf_index_load3 if bcf_header else htslib.tbx_index_load3
        address, _ = load_first_index(
            list_index_paths(self.source, [".csi", ".tbi"]),
            lambda path: load_index(to_htslib_path(self.source), path, htslib.HTS_IDX_SILENT_FAIL),
        )
        if not address:
            return
        weakref.finalize(self, htslib.hts_idx_destroy if bcf_header else htslib.tbx_destroy, address)
        self.is_indexed = True

        name_count = ctypes.c_int()
        if bcf_header:
            self._tabix = 0
            self._index = address
            names = htslib.bcf_hdr_seqnames(bcf_header, ctypes.byref(name_count))
        else:
            self._tabix = address
            self._index = int(htslib.read_struct(address, htslib.TABIX_DTYPE)["idx"])
            names = htslib.tbx_seqnames(address, ctypes.byref(name_count))
        # A BCF's contig ids have gaps where contigs were removed from its header.
        contig_ids = {
            name.decode(): htslib.bcf_hdr_id2int(bcf_header, htslib.BCF_DT_CTG, name) if bcf_header else index
            for index, name in enumerate(names[: name_count.value])
        }
        indexed_count = htslib.hts_idx_nseq(self._index)
        self._contig_ids = {
            name: contig_id for name, contig_id in contig_ids.items() if contig_id < indexed_count
        }
        htslib.hts_free(names)

        record_count = ctypes.c_uint64()
        for contig, contig_id in self._contig_ids.items():
            status = htslib.hts_idx_get_stat(self._index, contig_id, record_count, ctypes.c_uint64())
            if status == 0 and record_count.value:
                self.record_counts[contig] = record_count.value
            elif not bcf_header:  # A tabix index lists only contigs that have records.
                self.record_counts[contig] = None

    def _read_query(self, handle: _VcfHandle, query: _RegionQuery) -> Iterator[TextChunk]:
        status = 0
        while status >= 0:
            with handle.file.raise_io_errors():
                chunk, status = _read_chunk(handle.pointers, query, handle.line_buffer)
            if status < htslib.END_OF_FILE:
                index_hint = ", or its index is stale" if query.iterator else ""
                raise InputError(self.source, f"is corrupt or truncated{index_hint}")
            if status == htslib.END_OF_FILE and self.header.samples and not len(query.positions):
                _check_last_record(self.source, chunk)
            if len(chunk):
                yield chunk

    def read_chunks(self) -> Iterator[TextChunk]:
        """Yield every record, in file order."""
        return self._read_query(_VcfHandle(self.source, self.decode_genotypes), _RegionQuery())

    def read_region_chunks(
        self,
        contig: str,
        start: int = 0,
        end: int = MAX_POSITION,
        positions: NDArray[np.int64] = _ALL_POSITIONS,
    ) -> Iterator[TextChunk]:
        """Yield the records that overlap the 0-based `[start, end)`. One may start before it.

        Args:
            contig: A key of `record_counts`.
            positions: Sorted and 0-based. If there are any, a record's REF must cover one of them.
        """
        try:
            handle = self._idle_handles.pop()
        except IndexError:
            handle = _VcfHandle(self.source, self.decode_genotypes)
        record_reader = htslib.tbx_readrec if self._tabix else htslib.bcf_readrec
        iterator = htslib.hts_itr_query(self._index, self._contig_ids[contig], start, end, record_reader)
        if not iterator:
            raise InputError(self.source, f"the index query for contig {contig} failed")
        try:
            yield from self._read_query(handle, _RegionQuery(iterator, self._tabix, positions))
        finally:
            htslib.hts_itr_destroy(iterator)
        self._idle_handles.append(handle)

    def close_idle_handles(self) -> None:
        """Release the file descriptors that region queries left open. The file can still be read."""
        self._idle_handles.clear()
