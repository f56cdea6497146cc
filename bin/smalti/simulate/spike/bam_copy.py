"""Copies all records to a sorted BAM, with edited records in place of the originals."""

import heapq
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam

from smalti.alignment.alignments import Alignments
from smalti.alignment.platforms import Platform
from smalti.alignment.records import ReadArray
from smalti.alignment.variant_arrays import VariantArray, is_snv
from smalti.core.errors import translate_read_errors
from smalti.core.progress import track_progress
from smalti.genome.regions import merge_intervals
from smalti.io.remote import raise_network_errors, to_htslib_path
from smalti.io.vcf_writer import requires_csi_index
from smalti.simulate.spike.record_editing import edit_long_record, edit_record, realign_records, replace_tags

_READS_PER_PROGRESS_STEP = 1000
_SEGMENT_FLAGS = pysam.FREAD1 | pysam.FREAD2


class ReadKey(NamedTuple):
    """Identifies a record on its contig. `occurrence` counts the earlier records with equal other fields."""

    start: int
    end: int
    flag: int
    occurrence: int


type VariantsByRead = Mapping[ReadKey, VariantArray]


class _Realignment(NamedTuple):
    """What a record's mate stores of it. `shift` is the displacement of its 5' end, in bases."""

    start: int
    cigar: str
    shift: int


def _get_five_prime_position(read: pysam.AlignedSegment) -> int:
    return (read.reference_end or 0) if read.is_reverse else read.reference_start


def _get_sort_key(read: pysam.AlignedSegment) -> tuple[bool, int, int]:
    return read.reference_id < 0, read.reference_id, read.reference_start


def _assign_key(read: pysam.AlignedSegment, occurrence_counts: Counter[tuple[int, ...]]) -> ReadKey:
    key_fields = (read.reference_start, read.reference_end or 0, read.flag)
    occurrence_counts[read.reference_id, *key_fields] += 1
    return ReadKey(*key_fields, occurrence_counts[read.reference_id, *key_fields] - 1)


def get_read_key(records: ReadArray, read_index: int) -> ReadKey:
    """Return the key of a decoded record."""
    start, end, flag = records[["start", "end", "flag"]][read_index].item()
    first_index = read_index
    while first_index and records["start"][first_index - 1] == start:
        first_index -= 1
    earlier_records = records[first_index:read_index]
    occurrence = np.count_nonzero((earlier_records["end"] == end) & (earlier_records["flag"] == flag))
    return ReadKey(start, end, flag, int(occurrence))


def _is_selected(read: pysam.AlignedSegment, read_group_ids: Sequence[str]) -> bool:
    """Return whether a record is of the spiked sample. Those of other samples are copied unchanged."""
    return not read_group_ids or (read.has_tag("RG") and read.get_tag("RG") in read_group_ids)


def iterate_keyed_reads(
    reads: Iterable[pysam.AlignedSegment], read_group_ids: Sequence[str]
) -> Iterator[tuple[ReadKey, pysam.AlignedSegment]]:
    """Yield the key and the record of each of the sample's reads in the result of one query."""
    occurrence_counts: Counter[tuple[int, ...]] = Counter()
    for read in reads:
        if _is_selected(read, read_group_ids):
            yield _assign_key(read, occurrence_counts), read


def list_reference_contigs(alignments: Alignments, input_file: pysam.AlignmentFile) -> list[str]:
    """Return the reference's name of each contig in the header, or "" for one that it lacks."""
    return [alignments.reference.contigs.resolve_alias(name) or "" for name in input_file.references]


class _EditedRecords:
    """The edited records of one file, which are held in memory."""

    def __init__(self, read_group_ids: Sequence[str], platform: Platform) -> None:
        self._edit_record = edit_long_record if platform.has_long_reads else edit_record
        self._read_group_ids = read_group_ids
        self._records: dict[tuple[int, ReadKey], pysam.AlignedSegment] = {}
        self._realignments: dict[str | None, dict[int, _Realignment]] = {}

    def add_contig(
        self,
        input_file: pysam.AlignmentFile,
        alignments: Alignments,
        contig_id: int,
        variants_by_read: VariantsByRead,
        realign: bool,
    ) -> None:
        """Fetch and edit the records that `variants_by_read` lists."""
        reference = alignments.reference
        contig = reference.contigs.resolve_alias(input_file.references[contig_id]) or ""
        spans = np.array([(key.start, key.end) for key in variants_by_read], np.int64).reshape(-1, 2)
        rewritten_reads = []
        previous_positions = []
        for start, end in merge_intervals(spans).tolist():
            reads = input_file.fetch(tid=contig_id, start=start, stop=end)
            for key, read in iterate_keyed_reads(reads, self._read_group_ids):
                position = _get_five_prime_position(read)
                if key in variants_by_read and self._edit_record(
                    read, variants_by_read[key], reference, contig
                ):
                    self._records[contig_id, key] = read
                    if not is_snv(variants_by_read[key]).all():
                        rewritten_reads.append(read)
                        previous_positions.append(position)
        if realign:
            realign_records(rewritten_reads, reference, contig)
        for read, position in zip(rewritten_reads, previous_positions, strict=True):
            shift = _get_five_prime_position(read) - position
            realignment = _Realignment(read.reference_start, read.cigarstring or "", shift)
            self._realignments.setdefault(read.query_name, {})[read.flag & _SEGMENT_FLAGS] = realignment

    def _update_mate_fields(self, read: pysam.AlignedSegment) -> pysam.AlignedSegment:
        """Set PNEXT, TLEN and MC, if either mate's alignment has changed."""
        realignments = self._realignments.get(read.query_name)
        if realignments is None or not read.is_paired or not _is_selected(read, self._read_group_ids):
            return read
        segment = read.flag & _SEGMENT_FLAGS
        shift = 0
        if mate := realignments.get(segment ^ _SEGMENT_FLAGS):
            read.next_reference_start = mate.start
            replace_tags(read, {"MC": mate.cigar})
            shift += mate.shift
        if segment in realignments and not (read.is_secondary or read.is_supplementary):
            shift -= realignments[segment].shift
        if read.template_length:
            read.template_length += shift
        return read

    def _replace_unmoved(self, reads: Iterable[pysam.AlignedSegment]) -> Iterator[pysam.AlignedSegment]:
        """Yield `reads` as edited, less those whose start has changed."""
        edited_starts = {(contig_id, key.start) for contig_id, key in self._records}
        occurrence_counts: Counter[tuple[int, ...]] = Counter()
        for read in reads:
            if (read.reference_id, read.reference_start) not in edited_starts or not _is_selected(
                read, self._read_group_ids
            ):
                yield read
                continue
            edited_read = self._records.get((read.reference_id, _assign_key(read, occurrence_counts)), read)
            if edited_read.reference_start == read.reference_start:
                yield edited_read

    def merge_into(self, reads: Iterable[pysam.AlignedSegment]) -> Iterator[pysam.AlignedSegment]:
        """Return all records in sorted order, given the original ones."""
        moved_reads = [read for (_, key), read in self._records.items() if read.reference_start != key.start]
        merged_reads = heapq.merge(
            self._replace_unmoved(reads), sorted(moved_reads, key=_get_sort_key), key=_get_sort_key
        )
        return map(self._update_mate_fields, merged_reads)


@contextmanager
def open_input(alignments: Alignments) -> Iterator[pysam.AlignmentFile]:
    """Open the reads with pysam, which decodes every tag. Its errors become InputErrors."""
    with (
        translate_read_errors(alignments.path, "aligned reads"),
        raise_network_errors(),
        pysam.AlignmentFile(
            os.fsdecode(to_htslib_path(alignments.path)),
            index_filename=os.fsdecode(to_htslib_path(alignments.index_path)),
            reference_filename=alignments.cram_reference,
        ) as input_file,
    ):
        yield input_file


def copy_with_edits(
    alignments: Alignments,
    platform: Platform,
    edits_by_contig: Mapping[str, VariantsByRead],
    output_path: Path,
    realign: bool,
    threads: int,
    compression_level: int,
) -> None:
    """Copy all records of `alignments` to an indexed BAM, with the edits applied.

    Args:
        edits_by_contig: Keyed by the reference's contig names.
        realign: Whether bwa mem aligns the reads that receive an indel or an MNV.
        compression_level: From 0, uncompressed, to 9.
    """
    edited_records = _EditedRecords(alignments.sample.read_group_ids, platform)
    with open_input(alignments) as input_file:
        for contig_id, contig in enumerate(list_reference_contigs(alignments, input_file)):
            if variants_by_read := edits_by_contig.get(contig):
                edited_records.add_contig(input_file, alignments, contig_id, variants_by_read, realign)
    with (
        open_input(alignments) as input_file,
        pysam.AlignmentFile(
            str(output_path),
            "wb",
            template=input_file,
            threads=threads,
            format_options=[f"level={compression_level}"],
        ) as output_file,
    ):
        read_chunks = batched(edited_records.merge_into(input_file), _READS_PER_PROGRESS_STEP)
        for read in chain.from_iterable(track_progress(read_chunks, None, "copying, in thousands of reads")):
            output_file.write(read)
    index_option = "-c" if requires_csi_index(alignments.contig_lengths) else "-b"
    pysam.index(index_option, "-@", str(threads - 1), str(output_path))
