"""An open BAM or CRAM file with its header and index, held as htslib pointers."""

import ctypes
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from smalti.alignment import decoder
from smalti.alignment.bam_stream import BamStream
from smalti.alignment.cram_stream import (
    BamRecordArray,
    CorruptContainerError,
    CramIndex,
    CramStream,
    load_cram_index,
)
from smalti.alignment.records import ReadBuffer
from smalti.core.errors import InputError
from smalti.genome.regions import IntervalArray
from smalti.io import htslib
from smalti.io.completeness import find_indexed_end, is_cram_index_stale, is_index_stale
from smalti.io.hts_file import HtsFile, list_index_paths, load_first_index
from smalti.io.remote import to_htslib_path

# Bits of htslib's `sam_fields`. Skipping the other tags makes a CRAM faster to decode.
_MANDATORY_FIELDS = 0x7FF
_READ_GROUP_FIELD = 0x1000


class ReadCursor:
    """A query that returns each record overlapping its intervals exactly once.

    Attributes:
        state: The state that the decoder's kernels update.
    """

    def __init__(
        self, file: HtsFile, read_group_ids: Sequence[str], records: int | Iterator[BamRecordArray]
    ) -> None:
        """Start at the first of `records`: the address of a BAM's query, or a CRAM's decoded records."""
        self._file = file
        id_arrays = [np.frombuffer(read_group_id.encode(), np.uint8) for read_group_id in read_group_ids]
        self._read_group_hashes = np.array(
            [decoder.hash_string(id_array.ctypes.data, len(id_array)) for id_array in id_arrays], np.uint64
        )
        self._current_records = np.zeros(1, htslib.BAM_RECORD_DTYPE)
        self._record_arrays = iter(()) if isinstance(records, int) else records
        self.state: decoder.CursorArray = np.zeros(1, decoder.CURSOR_DTYPE)
        self.state["stream_address"] = records if isinstance(records, int) else 0
        self.state["record_address"] = self._current_records.ctypes.data
        self.state["pending_start"] = -1

    def fill_buffer(self, buffer: ReadBuffer, *batch_limits: int) -> int:
        """Append records to `buffer`, with the limits and the result of `decoder.fill_buffer`."""
        with self._file.raise_io_errors():
            while True:
                status = decoder.fill_buffer(self.state, buffer, self._read_group_hashes, *batch_limits)
                if status != decoder.RECORDS_CONSUMED:
                    return status
                try:
                    self._current_records = next(self._record_arrays)
                except StopIteration:
                    return decoder.QUERY_EXHAUSTED
                except CorruptContainerError:
                    return decoder.FILE_CORRUPT
                records_address = self._current_records.ctypes.data
                self.state["next_record_address"] = records_address
                self.state["records_end_address"] = records_address + self._current_records.nbytes


class AlignmentHandle:
    """A BAM or CRAM file that is open for one thread. It is closed when it is garbage-collected.

    Args:
        path: A local path or a URL.
        index_path: The index's path or URL, or None to look for it under the conventional names.
        cram_index: That of another handle of the same file, to share.
    """

    def __init__(self, path: str, index_path: str | None, cram_index: CramIndex | None = None) -> None:
        self.path = path
        cleanup = ExitStack()
        weakref.finalize(self, cleanup.close)

        self._file = HtsFile(path, "BAM or CRAM")
        cleanup.callback(self._file.close)
        if self._file.format not in (htslib.FORMAT_BAM, htslib.FORMAT_CRAM):
            raise InputError(path, "is not a BAM or CRAM file")
        self.is_cram = self._file.format == htslib.FORMAT_CRAM
        self._file.check_end_of_file()

        with self._file.raise_io_errors():
            self._header_address = htslib.sam_hdr_read(self._file.address)
            if not self._header_address:
                raise InputError(path, "is corrupt: its header cannot be read")
            cleanup.callback(htslib.sam_hdr_destroy, self._header_address)

        self.cram_index = None
        self.index_path = index_path or ""
        if self.is_cram:
            self.cram_index = cram_index or self._load_index(index_path, [".crai"], load_cram_index)
            record_address = htslib.bam_init1()
            cleanup.callback(htslib.bam_destroy1, record_address)
            self._cram_stream = CramStream(self._file, self._header_address, record_address, self.cram_index)
        else:
            self._bam_index_address = self._load_index(index_path, [".csi", ".bai"], self._load_bam_index)
            cleanup.callback(htslib.hts_idx_destroy, self._bam_index_address)
            self._bam_stream = BamStream(htslib.hts_get_bgzfp(self._file.address), self._bam_index_address)
        with self._file.raise_io_errors():
            if not cram_index and self._is_index_stale():
                raise InputError(
                    path, "its index is stale: the file changed after indexing; run `samtools index`"
                )

    def _is_index_stale(self) -> bool:
        if self.cram_index:
            offset = self.cram_index.last_container_offset
            return offset > 0 and is_cram_index_stale(self._file.stream_address, offset)
        contig_ids = reversed(range(htslib.hts_idx_nseq(self._bam_index_address)))
        end_offsets = (find_indexed_end(self._bam_index_address, contig_id) for contig_id in contig_ids)
        return is_index_stale(htslib.hts_get_bgzfp(self._file.address), next(filter(None, end_offsets), 0))

    def _load_bam_index(self, index_path: bytes) -> int | None:
        index_address: int | None = htslib.sam_index_load3(
            self._file.address, to_htslib_path(self.path), index_path, htslib.HTS_IDX_SILENT_FAIL
        )
        return index_address

    def _load_index[Index](
        self, index_path: str | None, suffixes: Sequence[str], load_index: Callable[[bytes], Index | None]
    ) -> Index:
        paths = [index_path] if index_path else list_index_paths(self.path, suffixes)
        index, self.index_path = load_first_index(paths, load_index)
        if index is None:
            subject = f"its index, {index_path}," if index_path else "its index"
            raise InputError(self.path, f"{subject} is missing or corrupt; create it with `samtools index`")
        return index

    def configure_cram(self, fasta_path: str, decode_read_groups: bool) -> None:
        """Set the FASTA that a CRAM is decoded with; `fasta_path` may have htslib's `##idx##` suffix."""
        required_fields = _MANDATORY_FIELDS | _READ_GROUP_FIELD * decode_read_groups
        options_address = ctypes.c_void_p()
        for option in ("decode_md=0", f"required_fields={required_fields}"):
            htslib.hts_opt_add(ctypes.byref(options_address), option.encode())
        error_code = htslib.hts_opt_apply(self._file.address, options_address)
        htslib.hts_opt_free(options_address)
        if error_code or htslib.hts_set_fai_filename(self._file.address, os.fsencode(fasta_path)):
            raise InputError(self.path, f"cannot be decoded with {fasta_path}")

    def get_header_lines(self) -> list[str]:
        """Return the lines of the SAM header."""
        header_bytes = htslib.sam_hdr_str(self._header_address) or b""
        return header_bytes.decode(errors="replace").splitlines()

    def get_contig_lengths(self) -> dict[str, int]:
        """Return the length of each contig, under its name in the header and in header order."""
        header = self._header_address
        return {
            htslib.sam_hdr_tid2name(header, contig_id).decode(): htslib.sam_hdr_tid2len(header, contig_id)
            for contig_id in range(htslib.sam_hdr_nref(header))
        }

    def _get_contig_id(self, contig: str) -> int:
        contig_id: int = htslib.sam_hdr_name2tid(self._header_address, contig.encode())
        return contig_id

    def may_have_reads(self, contig: str, start: int, end: int) -> bool:
        """Return False if a quick look-up shows that no read overlaps the 0-based `[start, end)`."""
        contig_id = self._get_contig_id(contig)
        if self.cram_index:
            with self._file.raise_io_errors():
                return self._cram_stream.may_have_records(contig_id, start, end)
        iterator_address = htslib.sam_itr_queryi(self._bam_index_address, contig_id, start, end)
        if not iterator_address:
            raise InputError(self.path, f"its index cannot be queried for contig {contig}")
        iterator = htslib.read_struct(iterator_address, htslib.ITERATOR_DTYPE)
        htslib.hts_itr_destroy(iterator_address)
        return not iterator["flags"] & htslib.ITERATOR_FINISHED_FLAG

    def open_cursor(self, contig: str, intervals: IntervalArray, read_group_ids: Sequence[str]) -> ReadCursor:
        """Start a query, which replaces any previous one.

        Args:
            contig: The name in this file's header.
            intervals: Sorted and disjoint. A negative start is clipped to 0.
            read_group_ids: The read groups to keep; empty to keep every record.
        """
        start_query = self._cram_stream.read_records if self.is_cram else self._bam_stream.start_query
        return ReadCursor(self._file, read_group_ids, start_query(self._get_contig_id(contig), intervals))
