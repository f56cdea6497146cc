"""The CRAM records that overlap some intervals, from a cache of decoded containers.

A container of about 10,000 records is CRAM's unit of decoding. In a targeted assay one spans megabases, and
htslib's iterators would decode it again, and reload that much reference, for every query that touches it.
"""

import gzip
import os
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.bam_stream import view_bytes, view_record
from smalti.core.jit import njit
from smalti.genome.regions import IntervalArray
from smalti.io import htslib
from smalti.io.hts_file import HtsFile, read_file_bytes

_CACHE_BYTES = 96 << 20
"""Holds the reads that a profile samples, so that the scan of a small file decodes none of them again."""

_MIN_SPARSE_SLICE_SPAN = 10_000_000
"""In bases. A genome has room for few such slices, and each would give dozens of tiles with no reads."""

_REFERENCE_BASES_PER_BYTE = 2
"""Loading and checksumming this much reference takes as long as decoding one byte of records."""

_INITIAL_BYTES_PER_RECORD = 320
"""Enough for the name, CIGAR, bases and qualities of a read of 150 bases."""

_RECORD_ALIGNMENT = 8

# The columns of a CRAI file (CRAM specification, section 12). `start` is 1-based.
_CRAI_DTYPE = np.dtype(
    [
        (name, "i8")
        for name in ("contig_id", "start", "span", "container_offset", "slice_offset", "slice_size")
    ]
)

type BamRecordArray = NDArray[np.void]
"""An array of htslib.BAM_RECORD_DTYPE."""


class DecodedContainer(NamedTuple):
    """The records of one container.

    Attributes:
        records: Their `data` members point into `data`.
        ends: The position after each record's alignment.
        reference_span: The number of reference bases that htslib loads to decode them.
    """

    records: BamRecordArray
    ends: NDArray[np.int64]
    data: NDArray[np.uint8]
    reference_span: int


class _CacheEntry(NamedTuple):
    container: DecodedContainer
    priority: float


def _overlaps_any(
    intervals: IntervalArray, starts: NDArray[np.int64], ends: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Return a mask of the `[starts, ends)` that overlap one of the sorted, disjoint `intervals`."""
    interval_starts, interval_ends = intervals.T
    return np.searchsorted(interval_ends, starts, side="right") < np.searchsorted(interval_starts, ends)


class CramIndex:
    """A CRAM's index and its cache of decoded containers, which all threads share.

    The eviction policy is GreedyDual-Size. Among containers of equal cost it is LRU, but it retains a sparse
    one for longer, since decoding that loads megabases of reference.
    """

    def __init__(self, slices: NDArray[np.void]) -> None:
        self._slices = slices[np.argsort(slices["contig_id"], kind="stable")]
        self.last_container_offset = int(slices["container_offset"].max(initial=0))
        self._contig_ids = self._slices["contig_id"].copy()
        self._cache: dict[int, _CacheEntry] = {}
        self._evicted_priority = 0.0
        self._cached_bytes = 0
        self._cache_lock = threading.Lock()

    def find_slices(self, contig_id: int, intervals: IntervalArray) -> NDArray[np.void]:
        """Return the rows of the index whose span overlaps `intervals`."""
        slices = self._slices[slice(*np.searchsorted(self._contig_ids, [contig_id, contig_id + 1]))]
        starts = slices["start"] - 1
        return slices[_overlaps_any(intervals, starts, starts + np.maximum(slices["span"], 1))]

    def get_container(self, offset: int, decode: Callable[[int], DecodedContainer]) -> DecodedContainer:
        """Return the container at a file offset, which `decode` provides unless it was used recently."""
        with self._cache_lock:
            entry = self._cache.get(offset)
        container = entry.container if entry else decode(offset)
        relative_cost = 1 + container.reference_span / _REFERENCE_BASES_PER_BYTE / _count_bytes(container)
        with self._cache_lock:
            if replaced_entry := self._cache.pop(offset, None):
                self._cached_bytes -= _count_bytes(replaced_entry.container)
            self._cached_bytes += _count_bytes(container)
            while self._cached_bytes > _CACHE_BYTES and self._cache:
                evicted_entry = self._cache.pop(min(self._cache, key=lambda key: self._cache[key].priority))
                self._evicted_priority = evicted_entry.priority
                self._cached_bytes -= _count_bytes(evicted_entry.container)
            self._cache[offset] = _CacheEntry(container, self._evicted_priority + relative_cost)
        return container


def _count_bytes(container: DecodedContainer) -> int:
    return container.records.nbytes + container.ends.nbytes + container.data.nbytes


def load_cram_index(path: bytes) -> CramIndex | None:
    """Read a CRAI file, or return None if it is missing or corrupt."""
    content = read_file_bytes(path)
    if not content:
        return None
    try:
        return CramIndex(np.array(gzip.decompress(content).split(), np.int64).view(_CRAI_DTYPE))
    except (OSError, EOFError, ValueError, OverflowError, zlib.error):
        return None


@njit
def _decode_records(
    file_address: int,
    header_address: int,
    record_address: int,
    records: BamRecordArray,
    ends: NDArray[np.int64],
) -> tuple[NDArray[np.uint8], bool]:
    """Fill `records` and `ends` from the file's position, and return the records' data and the success."""
    decoded_record = view_record(record_address)
    data = np.empty(len(records) * _INITIAL_BYTES_PER_RECORD, np.uint8)
    size = 0
    for index in range(len(records)):
        if htslib.kernel_sam_read1(file_address, header_address, record_address) < 0:
            return data, False
        if size + decoded_record.l_data > len(data):
            data = np.concatenate(
                (data, np.empty(len(data) // 2 + decoded_record.l_data + _RECORD_ALIGNMENT, np.uint8))
            )
        source = view_bytes(decoded_record.data, int(decoded_record.l_data))
        destination = data[size:]
        for offset in range(len(source)):
            destination[offset] = source[offset]
        records[index] = decoded_record
        records[index].data = size
        ends[index] = htslib.kernel_bam_endpos(record_address)
        size += len(source) + -len(source) % _RECORD_ALIGNMENT
    return data, True


class CorruptContainerError(Exception):
    """A container cannot be decoded with the reference, or the index points to no container."""


class CramStream:
    """One thread's decoder of a CRAM.

    Args:
        record_address: A `bam1_t` for htslib to decode into.
    """

    def __init__(self, file: HtsFile, header_address: int, record_address: int, index: CramIndex) -> None:
        self._file = file
        self._header_address = header_address
        self._record_address = record_address
        self._index = index

    def read_records(self, contig_id: int, intervals: IntervalArray) -> Iterator[BamRecordArray]:
        """Yield each container's records that overlap `intervals`. They are valid until the next yield."""
        for offset in sorted(set(self._index.find_slices(contig_id, intervals)["container_offset"].tolist())):
            container = self._index.get_container(offset, self._decode_container)
            records = container.records
            is_selected = _overlaps_any(intervals, records["pos"], container.ends)
            yield records[is_selected & (records["tid"] == contig_id)]

    def may_have_records(self, contig_id: int, start: int, end: int) -> bool:
        """Return False if no record overlaps `[start, end)`, by the index or by a sparse slice around it."""
        slices = self._index.find_slices(contig_id, np.array([[start, end]]))
        if len(slices) != 1:
            return len(slices) > 0
        slice_start, span, offset = slices[["start", "span", "container_offset"]].item()
        if span < _MIN_SPARSE_SLICE_SPAN or start < slice_start or end >= slice_start - 1 + span:
            return True
        try:
            container = self._index.get_container(offset, self._decode_container)
        except CorruptContainerError:
            return True  # reading the interval reports the error
        records = container.records
        return bool(np.any((container.ends > start) & (records["pos"] < end) & (records["tid"] == contig_id)))

    def _seek(self, offset: int) -> None:
        if htslib.hseek(self._file.stream_address, offset, os.SEEK_SET) < 0:
            raise CorruptContainerError

    def _read_record_count(self, offset: int) -> int:
        self._seek(offset)
        cram_address = int(htslib.read_struct(self._file.address, htslib.FILE_DTYPE)["fp"])
        container_address = htslib.cram_read_container(cram_address)
        if not container_address:
            raise CorruptContainerError
        record_count: int = htslib.cram_container_get_num_records(container_address)
        htslib.cram_free_container(container_address)
        return record_count

    def _decode_container(self, offset: int) -> DecodedContainer:
        # Having returned a container's last record, htslib reads the next one from wherever the stream is.
        records = np.empty(self._read_record_count(offset), htslib.BAM_RECORD_DTYPE)
        ends = np.empty(len(records), np.int64)
        self._seek(offset)
        data, is_decoded = _decode_records(
            self._file.address, self._header_address, self._record_address, records, ends
        )
        if not is_decoded or not len(records):
            raise CorruptContainerError
        records["data"] += data.ctypes.data
        return DecodedContainer(records, ends, data, self._measure_reference_span(records))

    def _measure_reference_span(self, records: BamRecordArray) -> int:
        contig_ids = np.unique(records["tid"]).tolist()
        if len(contig_ids) == 1:
            return int(np.ptp(records["pos"]))
        # For a slice of several contigs, htslib loads the whole of each.
        return sum(htslib.sam_hdr_tid2len(self._header_address, contig_id) for contig_id in contig_ids)
