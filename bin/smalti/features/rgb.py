"""DeepMosaic's encoding: an RGB image with one row for each record that overlaps the site, unfiltered."""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.cigar import consumes_query, consumes_reference, is_alignment_match
from smalti.alignment.hashing import hash_integer
from smalti.alignment.records import (
    REVERSE,
    SAME_AS_REFERENCE,
    Record,
    find_base_index,
    find_first_overlap,
    get_operation,
)
from smalti.alignment.sites import SiteArray
from smalti.alignment.window import ReadWindow
from smalti.core.jit import njit
from smalti.genome.bases import N

# The image's size and intensities are DeepMosaic's, so that its trained networks apply.
HEIGHT = 500
WIDTH = 300
_INTENSITY_PER_BASE_CODE = 50
_FORWARD_INTENSITY = 200
_REVERSE_INTENSITY = 100

BASE_CHANNEL = 0
QUALITY_CHANNEL = 1
STRAND_CHANNEL = 2
CHANNEL_COUNT = 3

RECORD_COUNTS_DTYPE = np.dtype([("overlapping", "i4"), ("ref", "i4"), ("alt", "i4")])
"""Counts of all records that overlap a site, including those beyond the image's HEIGHT."""

TENSOR_DTYPE = np.dtype([("image", "u1", (HEIGHT, WIDTH, CHANNEL_COUNT)), ("records", RECORD_COUNTS_DTYPE)])

_OVERLAP_DTYPE = np.dtype([("read_index", "i8"), ("base", "i8"), ("sampling_key", "i8")])

_NO_BASE = N + 1
"""The base code of a record that has a gap at the site, or no SEQ."""


@njit
def _get_base(window: ReadWindow, base_index: int, position: int) -> int:
    base = window.reads.bases[base_index]
    return window.reference[position - window.start] if base == SAME_AS_REFERENCE else base


@njit
def _draw_read(window: ReadWindow, read: Record, image_start: int, row: NDArray[np.uint8]) -> None:
    block_start = read.start
    query_offset = 0
    for operation_index in range(read.operation_count):
        operation, length = get_operation(window.reads, read, operation_index)
        if is_alignment_match(operation):
            # A secondary record may have a CIGAR but no SEQ.
            block_end = block_start + min(length, read.length - query_offset)
            for position in range(max(block_start, image_start), min(block_end, image_start + WIDTH)):
                base_index = read.base_offset + query_offset + position - block_start
                column = position - image_start
                base = _get_base(window, base_index, position)
                row[column, BASE_CHANNEL] = _INTENSITY_PER_BASE_CODE * (base + 1)
                row[column, QUALITY_CHANNEL] = window.reads.qualities[base_index]
                row[column, STRAND_CHANNEL] = (
                    _REVERSE_INTENSITY if read.flag & REVERSE else _FORWARD_INTENSITY
                )
        block_start += length * consumes_reference(operation)
        query_offset += length * consumes_query(operation)


@njit
def _find_overlaps(window: ReadWindow, position: int, overlap_buffer: NDArray[np.void]) -> int:
    """Write an element of _OVERLAP_DTYPE for each record that overlaps `position`, and return the count."""
    records = window.reads.records
    overlap_count = 0
    for read_index in range(find_first_overlap(records, position), len(records)):
        read = records[read_index]
        if read.start > position:
            break
        if read.end > position:
            base_index = find_base_index(window.reads, read, position)
            has_base = 0 <= base_index < read.base_offset + read.length
            overlap = overlap_buffer[overlap_count]
            overlap.read_index = read_index
            overlap.base = _get_base(window, base_index, position) if has_base else _NO_BASE
            overlap.sampling_key = hash_integer(read.name + read.flag)
            overlap_count += 1
    return overlap_count


@njit
def _draw_image(
    window: ReadWindow, position: int, read_indexes: NDArray[np.int64], image: NDArray[np.uint8]
) -> None:
    for row_index in range(len(read_indexes)):
        read = window.reads.records[read_indexes[row_index]]
        _draw_read(window, read, position - WIDTH // 2, image[row_index])


def _argsort_by_allele(bases: NDArray[np.int64], ref: int, alt: int) -> NDArray[np.int64]:
    """Return the row order: REF, ALT, the other bases by descending count, N, then _NO_BASE."""
    base_counts = np.bincount(bases, minlength=_NO_BASE + 1)
    ordered_bases = sorted(
        range(_NO_BASE + 1), key=lambda base: (base != ref, base != alt, -base_counts[base] * (base < N))
    )
    base_ranks = np.argsort(ordered_bases)
    return np.argsort(base_ranks[bases], kind="stable")


def encode_sites(window: ReadWindow, sites: SiteArray, expected_depth: float) -> NDArray[np.uint8]:
    """Encode each site as one row of bytes, laid out as TENSOR_DTYPE.

    Args:
        window: A window that contains the sites.
        sites: Reads pos, ref and alt.
        expected_depth: Unused; all encoders have the same signature.
    """
    tensors = np.zeros(len(sites), TENSOR_DTYPE)
    overlap_buffer = np.empty(len(window.reads.records), _OVERLAP_DTYPE)
    for site_index, (position, ref, alt) in enumerate(sites[["pos", "ref", "alt"]].tolist()):
        overlaps = overlap_buffer[: _find_overlaps(window, position, overlap_buffer)]
        bases = overlaps["base"]
        tensors["records"][site_index] = (len(bases), np.sum(bases == ref), np.sum(bases == alt))
        sampled_indexes = np.sort(np.argsort(overlaps["sampling_key"], kind="stable")[:HEIGHT])
        row_order = sampled_indexes[_argsort_by_allele(bases[sampled_indexes], ref, alt)]
        _draw_image(window, position, overlaps["read_index"][row_order], tensors["image"][site_index])
    return tensors.view(np.uint8).reshape(len(sites), TENSOR_DTYPE.itemsize)
