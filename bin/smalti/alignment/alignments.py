"""A sample's indexed BAM or CRAM, read in batches and addressed by the reference's contig names."""

import copy
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from smalti.alignment import decoder
from smalti.alignment.cigar_index import index_cigars
from smalti.alignment.handle import AlignmentHandle
from smalti.alignment.read_groups import parse_read_groups, select_sample
from smalti.alignment.records import DUPLICATE, EXCLUDED_FLAGS, ReadBuffer, link_mates
from smalti.core.errors import InputError, Source
from smalti.core.temporary_files import create_temporary_directory
from smalti.genome import regions
from smalti.genome.assembly import check_contig_length, check_shared_contig
from smalti.genome.reference import Reference

MARGIN = 500
"""In bases. Every count and feature of a site depends only on the reads within this distance of it."""

INDEX_BIN_SIZE = 1 << 14
"""The resolution of a BAM index, in bases. A query decodes from the start of the bin that it begins in."""

INDEX_BIN_OFFSET = 1024
"""How far into a bin a region should start, in bases, so that its margin and reads begin in that bin."""

_TARGET_BATCH_READ_COUNT = 60_000
"""Enough reads that the per-batch overhead in Python is negligible."""

_MAX_BATCH_SPAN = 1 << 19
"""In bases. Bounds the size of a window's coverage array at low depth."""

_MAX_COVERAGE_GAP = 20_000
"""In bases. A longer gap between reads ends a batch, so that no coverage array is allocated for it."""

_MIN_BATCH_SPAN = 200
"""In bases. If a full buffer completes fewer positions than this, the reads are downsampled by half."""

_DOWNSAMPLING_RESET_DIVISOR = 8
"""Downsampling stops once the buffered reads take less than 1/8 of the capacity."""


def round_down_to_index_bin(position: int) -> int:
    """Return the greatest position up to `position` from which a query decodes no unneeded reads."""
    return position - (position - INDEX_BIN_OFFSET) % INDEX_BIN_SIZE


class ReadBatch(NamedTuple):
    """The reads of one region. The next batch of the same thread overwrites them.

    Attributes:
        contig: The name in the reference.
        start: The region's first position, 0-based.
        end: The position after its last.
        reads: Includes every read within MARGIN of the queried positions in the region.
        is_downsampled: Whether the reads exceeded the buffer, and were downsampled at random by fragment.
    """

    contig: str
    start: int
    end: int
    reads: ReadBuffer
    is_downsampled: bool


class Alignments:
    """A sample's aligned reads. It is thread-safe: each thread has its own file handle and buffer.

    Args:
        path: The path or URL of a coordinate-sorted BAM or CRAM.
        reference: The genome that the reads were aligned to. Contig aliases such as `1` for `chr1` match.
        index: The index's path or URL, or None to look for it under the conventional names.
        capacity: The maximum number of reads that a thread buffers. Deeper regions are downsampled.
        keep_duplicates: Whether reads that are marked as duplicates are counted, as amplicons require.
        sample: The sample's name. Where the file has several `SM` values, it is required and selects one.
        pool_read_groups: Whether all reads are one sample, whatever their `SM` values.

    Attributes:
        sample: The sample's name and read groups.
        index_path: The path or URL of the index that was found.
        contig_lengths: The length of each contig in the file's header, under its name there.
        cram_reference: The FASTA argument with which htslib decodes a CRAM; None for a BAM.
    """

    def __init__(
        self,
        path: Source,
        reference: Reference,
        index: Source | None = None,
        capacity: int = decoder.DEFAULT_READ_CAPACITY,
        keep_duplicates: bool = False,
        sample: str | None = None,
        pool_read_groups: bool = False,
    ) -> None:
        self.path = os.fspath(path)
        self.reference = reference
        self._read_capacity = capacity
        self._excluded_flags = EXCLUDED_FLAGS & ~DUPLICATE if keep_duplicates else EXCLUDED_FLAGS
        self._thread_state = threading.local()

        handle = AlignmentHandle(self.path, None if index is None else os.fspath(index))
        self.index_path = handle.index_path
        self._cram_index = handle.cram_index
        self.sample = select_sample(self.path, handle.get_header_lines(), sample, pool_read_groups)
        self.contig_lengths = handle.get_contig_lengths()
        if not self.contig_lengths:
            raise InputError(path, "is not aligned: its header has no contigs")
        check_shared_contig(path, self.contig_lengths, reference.path, reference.lengths)
        self._header_names = self._map_header_names()
        self.cram_reference = self._prepare_cram_reference() if handle.is_cram else None
        self._initialize_thread_state(handle)

    def _map_header_names(self) -> dict[str, str]:
        """Map the reference's contig names to the header's. An exact match takes precedence over an alias."""
        header_names: dict[str, str] = {}
        for header_name in sorted(self.contig_lengths, key=lambda name: name not in self.reference.lengths):
            if contig := self.reference.contigs.resolve_alias(header_name):
                header_names.setdefault(contig, header_name)
        return header_names

    def _prepare_cram_reference(self) -> str:
        # With an empty search path, htslib cannot fetch a sequence from anywhere but the FASTA.
        os.environ["REF_PATH"] = os.devnull
        os.environ["REF_CACHE"] = os.devnull
        fasta_path = self.reference.path
        if all(contig == header_name for contig, header_name in self._header_names.items()):
            return str(fasta_path)
        # htslib looks up sequences by the CRAM's contig names, so it needs a FASTA index that uses them.
        cleanup = ExitStack()
        weakref.finalize(self, cleanup.close)
        index_path = cleanup.enter_context(create_temporary_directory()) / "aliases.fai"
        with index_path.open("w") as index_file:
            for line in Path(f"{fasta_path}.fai").read_text().splitlines():
                contig, other_fields = line.split("\t", 1)
                print(self._header_names.get(contig, contig), other_fields, sep="\t", file=index_file)
        return f"{fasta_path}##idx##{index_path}"

    def _initialize_thread_state(self, handle: AlignmentHandle) -> None:
        if self.cram_reference:
            handle.configure_cram(self.cram_reference, decode_read_groups=bool(self.sample.read_group_ids))
        self._thread_state.handle = handle
        self._thread_state.buffer = decoder.allocate_buffer(self._read_capacity)

    def _get_handle(self) -> AlignmentHandle:
        if not hasattr(self._thread_state, "handle"):
            self._initialize_thread_state(AlignmentHandle(self.path, self.index_path, self._cram_index))
        return self._thread_state.handle

    def get_cram_size(self) -> int:
        """Return the size of a CRAM in bytes, less its last container. It is 0 for a BAM."""
        return self._cram_index.last_container_offset if self._cram_index else 0

    def open_bam_copy(self, path: Path) -> Self:
        """Open an indexed BAM that has this file's header and records, with the same options."""
        alignments = copy.copy(self)
        handle = AlignmentHandle(str(path), None)
        alignments.path = handle.path
        alignments.index_path = handle.index_path
        alignments.cram_reference = None
        alignments._cram_index = None
        alignments._thread_state = threading.local()
        alignments._initialize_thread_state(handle)
        return alignments

    def list_read_groups(self) -> list[dict[str, str]]:
        """Return the header's tags of each read group of the sample."""
        selected_ids = self.sample.read_group_ids
        read_groups = parse_read_groups(self._get_handle().get_header_lines())
        return [tags for tags in read_groups if not selected_ids or tags.get("ID") in selected_ids]

    def may_have_reads(self, contig: str, start: int, end: int) -> bool:
        """Return False if a quick look-up shows that no read overlaps the 0-based `[start, end)`."""
        if contig not in self._header_names:
            return False
        return self._get_handle().may_have_reads(self._header_names[contig], start, end)

    def find_contigs_with_reads(self) -> list[str]:
        """Return the reference's contigs that have reads, in reference order.

        Raises:
            AssemblyMismatchError: If one of them has a different length in the file's header.
        """
        reference = self.reference
        contigs = [
            contig for contig, length in reference.lengths.items() if self.may_have_reads(contig, 0, length)
        ]
        for contig in contigs:
            header_length = self.contig_lengths[self._header_names[contig]]
            check_contig_length(self.path, contig, header_length, reference.path, reference.lengths[contig])
        return contigs

    def find_contigs_without_reference(self) -> list[str]:
        """Return the header's contigs that have reads but are missing from the reference."""
        matched_names = set(self._header_names.values())
        return [
            header_name
            for header_name, length in self.contig_lengths.items()
            if header_name not in matched_names and self._get_handle().may_have_reads(header_name, 0, length)
        ]

    def read_batches(
        self,
        contig: str,
        intervals: NDArray[np.int64],
        target_read_count: int = _TARGET_BATCH_READ_COUNT,
        max_span: int = _MAX_BATCH_SPAN,
    ) -> Iterator[ReadBatch]:
        """Yield disjoint batches that contain every covered position of `intervals`, decoding each read once.

        Args:
            contig: The name in the reference.
            intervals: Sorted, disjoint, 0-based (start, end) rows.
            target_read_count: The number of reads at which a batch ends.
            max_span: The approximate maximum span of a batch, in bases.
        """
        if contig not in self._header_names or not len(intervals):
            return
        handle = self._get_handle()
        buffer = self._thread_state.buffer
        next_position = int(intervals[0, 0])
        query_end = int(intervals[-1, 1])
        padded_intervals = regions.merge_intervals(intervals + np.array([-MARGIN, MARGIN]))
        downsampled_end = 0
        query = handle.open_cursor(self._header_names[contig], padded_intervals, self.sample.read_group_ids)
        cursor = query.state[0]
        cursor["excluded_flags"] = self._excluded_flags
        while next_position < query_end:
            records = buffer.records[: cursor["read_count"]]
            # The decoder measures spans from the first buffered read, which starts before the batch.
            lead_span = max(next_position - int(records[0]["start"]), 0) if len(records) else 2 * MARGIN
            status = query.fill_buffer(
                buffer,
                target_read_count,
                lead_span + 2 * MARGIN,
                lead_span + max_span,
                _MAX_COVERAGE_GAP,
            )
            max_read_end = int(cursor["max_end"])
            if status == decoder.FILE_CORRUPT:
                raise self._create_decoding_error(contig, max(next_position, max_read_end))
            records = buffer.records[: cursor["read_count"]]
            # Every position before `complete_end` has all reads within MARGIN buffered.
            is_exhausted = status == decoder.QUERY_EXHAUSTED
            complete_end = query_end if is_exhausted else int(cursor["pending_start"]) - MARGIN
            batch_start = max(next_position, int(records[0]["start"])) if len(records) else next_position
            if status == decoder.BUFFER_FULL and complete_end < batch_start + _MIN_BATCH_SPAN:
                cursor["downsampling_mask"] = cursor["downsampling_mask"] * 2 + 1
                decoder.compact_buffer(query.state, buffer, 0)
                continue
            if cursor["downsampling_mask"]:
                downsampled_end = max_read_end
            batch_end = min(complete_end, query_end, max_read_end)
            if batch_start < batch_end:
                link_mates(records)
                reads = index_cigars(buffer._replace(records=records))
                yield ReadBatch(contig, batch_start, batch_end, reads, batch_start < downsampled_end)
            next_position = max(next_position, complete_end)
            decoder.compact_buffer(query.state, buffer, next_position - MARGIN)
            is_shallow = cursor["read_count"] < self._read_capacity // _DOWNSAMPLING_RESET_DIVISOR
            if status == decoder.BATCH_COMPLETE and is_shallow:
                cursor["downsampling_mask"] = 0

    def _create_decoding_error(self, contig: str, position: int) -> InputError:
        message = f"cannot be read beyond {contig}:{position + 1}: it is corrupt, or its index is stale"
        if self.cram_reference:
            message += f", or it was not created with {self.reference.path}"
        return InputError(self.path, message)
