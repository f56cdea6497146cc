"""Long reads cropped to the surroundings of some sites, so that an edit does not cost a whole read."""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import MARGIN
from smalti.alignment.cigar import consumes_query, consumes_reference, is_alignment_match, pack_operation
from smalti.alignment.records import (
    ReadBuffer,
    Record,
    find_first_overlap,
    get_operation,
    link_mates,
    seek_operation,
)
from smalti.alignment.window import ReadWindow
from smalti.core.jit import njit_no_refcount

CROP_RADIUS = MARGIN // 2
"""In bases. The crops of positions that are over MARGIN apart do not overlap."""


@njit_no_refcount
def _crop_read(
    reads: ReadBuffer, read: Record, start: int, end: int, crop: Record, cigar: NDArray[np.uint32]
) -> None:
    """Narrow `crop`, a copy of `read`, to its aligned bases in `[start, end)`, and write its CIGAR."""
    first_index, block_start, base_index = seek_operation(reads, read, start)
    crop.operation_count = 0
    written_count = 0
    for operation_index in range(first_index, read.operation_count):
        if block_start >= end:
            break
        operation, length = get_operation(reads, read, operation_index)
        match_start = max(block_start, start)
        match_end = min(block_start + length, end)
        if is_alignment_match(operation) and match_start < match_end:
            if not written_count:
                crop.start = match_start
                crop.base_offset = base_index + match_start - block_start
            cigar[written_count] = pack_operation(operation, match_end - match_start)
            written_count += 1
            crop.operation_count = written_count
            crop.end = match_end
            crop.length = base_index + match_end - block_start - crop.base_offset
        elif written_count:
            cigar[written_count] = pack_operation(operation, length)
            written_count += 1
        block_start += length * consumes_reference(operation)
        base_index += length * consumes_query(operation)
    crop.is_gapless = crop.operation_count == 1
    crop.leading_clip = 0
    crop.has_cigar_index = False


@njit_no_refcount
def _crop_reads(reads: ReadBuffer, positions: NDArray[np.int64], radius: int, crops: ReadBuffer) -> int:
    crop_count = 0
    cigar_offset = 0
    for position in positions:
        for read_index in range(find_first_overlap(reads.records, position), len(reads.records)):
            read = reads.records[read_index]
            if read.start > position:
                break
            if read.is_counted and read.end > position:
                crops.records[crop_count] = read
                crop = crops.records[crop_count]
                _crop_read(
                    reads, read, position - radius, position + radius, crop, crops.cigars[cigar_offset:]
                )
                crop.cigar_offset = cigar_offset
                cigar_offset += crop.operation_count
                crop_count += crop.operation_count > 0
    return crop_count


def crop_long_reads(
    window: ReadWindow, positions: NDArray[np.int64], radius: int = CROP_RADIUS
) -> ReadWindow:
    """Return a window in which each phased read has one record for each of `positions` that it covers.

    It shares the bases, the qualities and the coverage. A window of short reads is returned unchanged.

    Args:
        positions: Sorted, and over MARGIN apart.
        radius: In bases; at most CROP_RADIUS.
    """
    if not window.is_phased:
        return window
    records = window.reads.records
    max_count = (
        np.searchsorted(positions, records["end"]) - np.searchsorted(positions, records["start"])
    ).sum()
    crops = window.reads._replace(
        records=np.empty(max_count, records.dtype),
        cigars=np.empty(records["operation_count"].sum() + max_count, np.uint32),
    )
    cropped_records = crops.records[: _crop_reads(window.reads, positions, radius, crops)]
    cropped_records = cropped_records[np.argsort(cropped_records["start"], kind="stable")]
    link_mates(cropped_records)
    return window._replace(reads=crops._replace(records=cropped_records))
