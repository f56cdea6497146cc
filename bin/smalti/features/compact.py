"""The SNV encoding of release 0.1.0: a sample of each allele's fragments, and the site-level features.

Each row is one high-quality fragment. The ALT rows come first, then those of all other alleles, each
sampled by the hash of the read name. Rows run in the direction of sequencing and do not contain the
bases, so the encoding does not depend on strand, read order or depth.

Trained networks depend on every constant in this module.
"""

import math

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import MARGIN
from smalti.alignment.cigar import (
    DELETION,
    INSERTION,
    SOFT_CLIP,
    consumes_query,
    consumes_reference,
    is_alignment_match,
)
from smalti.alignment.pileup import (
    HIGH_QUALITY,
    FragmentArray,
    allocate_pileup,
    fill_pileup,
    find_nearby_mate,
)
from smalti.alignment.records import (
    MIN_BASE_QUALITY,
    PROPER_PAIR,
    REVERSE,
    SECOND_IN_PAIR,
    Record,
    compute_duplicate_key,
    get_end_distance,
    get_operation,
    is_f1r2,
    is_improper_pair,
)
from smalti.alignment.sites import SiteArray
from smalti.alignment.window import MIN_CLIP_LENGTH, ReadWindow, count_allele_reads
from smalti.core.jit import njit_no_refcount
from smalti.features.summary import (
    MAX_MAPQ,
    SITE_FEATURE_NAMES,
    SITE_FEATURES_DTYPE,
    create_feature_dtype,
    fill_site_features,
    quantize,
)
from smalti.genome.bases import N

ROWS_PER_ALLELE = 12
WIDTH = 32
"""The number of reference positions in a row. The site is in column WIDTH // 2."""

QUALITY_CHANNEL = 0
NON_GERMLINE_MISMATCH_CHANNEL = 1
MISMATCH_VAF_CHANNEL = 2
GAP_CHANNEL = 3
CHANNEL_COUNT = 4

_FRAGMENT_FEATURE_NAMES = (
    "present",
    "quality",
    "mapq",
    "mate_mapq",
    "reverse",
    "f1r2",
    "second_in_pair",
    "cycle",
    "to_nearest_end",
    "improper_pair",
    "insert",
    "mate_agrees",
    "mate_disagrees",
    "duplicated",
    "follows_same_base",
    "precedes_same_base",
)
_ALIGNMENT_FEATURE_NAMES = ("mismatches", "minor_alleles", "indels", "clipped", "low_quality_bases")

_READ_FEATURES_DTYPE = np.dtype(
    [
        ("fragment", create_feature_dtype(_FRAGMENT_FEATURE_NAMES)),
        ("alignment", create_feature_dtype(_ALIGNMENT_FEATURE_NAMES)),
        ("mate_alignment", create_feature_dtype(_ALIGNMENT_FEATURE_NAMES)),
    ]
)

READ_FEATURE_NAMES = (
    *_FRAGMENT_FEATURE_NAMES,
    *_ALIGNMENT_FEATURE_NAMES,
    *(f"mate_{name}" for name in _ALIGNMENT_FEATURE_NAMES),
)
"""The name of each byte that describes a row's fragment as a whole."""

TENSOR_DTYPE = np.dtype(
    [
        ("image", "u1", (2 * ROWS_PER_ALLELE, WIDTH, CHANNEL_COUNT)),
        ("read_features", "u1", (2 * ROWS_PER_ALLELE, len(READ_FEATURE_NAMES))),
        ("site_features", "u1", len(SITE_FEATURE_NAMES)),
    ]
)

FEATURE_NAMES = {"read_features": READ_FEATURE_NAMES, "site_features": SITE_FEATURE_NAMES}
"""The names along the last axis of each field of TENSOR_DTYPE but the image."""

type _ImageRow = NDArray[np.uint8]
"""One fragment's pixels, with shape (WIDTH, CHANNEL_COUNT)."""

_TRUE = 255
"""The byte of a boolean feature that is set."""

# The values of GAP_CHANNEL.
_INDEL_INTENSITY = 255
_SOFT_CLIP_INTENSITY = 128

_UNKNOWN_INSERT_SIZE = 128
"""The `insert` feature of a fragment that is not a proper pair: the middle of the range."""

_MAX_BASE_QUALITY = 40
"""Higher qualities are clipped, since instruments differ in their maximum."""

# A mismatch is classified by its VAF in the other reads: a germline variant, a minor allele, or private.
_MIN_GERMLINE_VAF = 0.3
_MIN_MINOR_ALLELE_VAF = 0.02


@njit_no_refcount
def _quantize_base_quality(quality: int) -> int:
    """Map a base quality to 15..255, so that 0 means no base."""
    return 15 + 6 * min(quality, _MAX_BASE_QUALITY)


@njit_no_refcount
def _get_column(read: Record, distance: int) -> int:
    """Return the column at a signed reference `distance` from the site, or -1 if it is outside the row."""
    column = WIDTH // 2 + (-distance if read.flag & REVERSE else distance)
    return column if 0 <= column < WIDTH else -1


@njit_no_refcount
def _draw_gap(row: _ImageRow, read: Record, start_distance: int, length: int, intensity: int) -> None:
    for distance in range(max(start_distance, -WIDTH), min(start_distance + length, WIDTH)):
        column = _get_column(read, distance)
        if column >= 0:
            row[column, GAP_CHANNEL] = intensity


@njit_no_refcount
def _encode_alignment(
    window: ReadWindow, read: Record, position: int, row: _ImageRow, features: Record
) -> None:
    """Compute a read's alignment features, and draw the read into `row` unless `row` is empty."""
    reads = window.reads
    site_offset = position - window.start
    block_offset = read.start - window.start
    base_index = int(read.base_offset)
    mismatch_count = 0
    minor_allele_count = 0
    indel_count = 0
    clipped_base_count = 0
    low_quality_count = 0
    for operation_index in range(read.operation_count):
        operation, length = get_operation(reads, read, operation_index)
        if is_alignment_match(operation):
            start_offset = max(block_offset, site_offset - MARGIN)
            end_offset = min(block_offset + length, site_offset + MARGIN + 1)
            for offset in range(start_offset, end_offset):
                base = reads.bases[base_index + offset - block_offset]
                quality = reads.qualities[base_index + offset - block_offset]
                column = _get_column(read, offset - site_offset) if len(row) else -1
                low_quality_count += quality < MIN_BASE_QUALITY
                if column >= 0:
                    row[column, QUALITY_CHANNEL] = _quantize_base_quality(quality)
                ref = window.reference[offset]
                if base == ref or offset == site_offset or max(base, ref) >= N:
                    continue
                coverage = window.coverage[offset]
                other_read_count = count_allele_reads(coverage, base) - (quality >= MIN_BASE_QUALITY)
                vaf = other_read_count / max(coverage.high_mapq_depth, 1)
                if vaf < _MIN_GERMLINE_VAF and quality >= MIN_BASE_QUALITY:
                    mismatch_count += 1
                    minor_allele_count += other_read_count >= 2 and vaf >= _MIN_MINOR_ALLELE_VAF
                if column >= 0:
                    row[column, NON_GERMLINE_MISMATCH_CHANNEL] = _TRUE * (vaf < _MIN_GERMLINE_VAF)
                    row[column, MISMATCH_VAF_CHANNEL] = quantize(math.sqrt(vaf))
        elif operation in (INSERTION, DELETION):
            indel_count += 1
            if len(row):
                gap_length = length if operation == DELETION else 1
                _draw_gap(row, read, block_offset - site_offset, gap_length, _INDEL_INTENSITY)
        elif operation == SOFT_CLIP and length >= MIN_CLIP_LENGTH:
            clipped_base_count += length
            if len(row):
                is_leading_clip = block_offset == read.start - window.start
                clip_offset = block_offset - length if is_leading_clip else block_offset
                _draw_gap(row, read, clip_offset - site_offset, length, _SOFT_CLIP_INTENSITY)
        block_offset += length * consumes_reference(operation)
        base_index += length * consumes_query(operation)
    features.mismatches = quantize(math.log1p(mismatch_count) / 2.5)
    features.minor_alleles = quantize(math.log1p(minor_allele_count) / 2.5)
    features.indels = quantize(indel_count / 3)
    features.clipped = quantize(math.sqrt(clipped_base_count / read.length))
    features.low_quality_bases = quantize(math.sqrt(low_quality_count / read.length))


@njit_no_refcount
def _encode_fragment(
    window: ReadWindow, site: Record, fragment: Record, row: _ImageRow, read_features: Record
) -> None:
    """Draw one row and compute its features, except `duplicated`, which depends on the other rows."""
    reads = window.reads
    read = reads.records[fragment.read_index]
    mate_index = find_nearby_mate(reads, read, site.pos)
    is_reverse = read.flag & REVERSE != 0
    query_offset = fragment.base_index - read.base_offset
    cycle = read.length - 1 - query_offset if is_reverse else query_offset
    direction = -1 if is_reverse else 1
    site_offset = site.pos - window.start
    mate_has_base = fragment.mate_base_index >= 0
    mate_agrees = mate_has_base and reads.bases[fragment.mate_base_index] == fragment.base

    features = read_features.fragment
    features.present = _TRUE
    features.quality = _quantize_base_quality(fragment.quality)
    features.mapq = quantize(read.mapq / MAX_MAPQ)
    features.mate_mapq = quantize(
        (reads.records[mate_index].mapq if mate_index >= 0 else read.mapq) / MAX_MAPQ
    )
    features.reverse = _TRUE * is_reverse
    features.f1r2 = _TRUE * is_f1r2(read)
    features.second_in_pair = _TRUE * (read.flag & SECOND_IN_PAIR != 0)
    features.cycle = quantize(cycle / read.length)
    features.to_nearest_end = quantize(math.log1p(get_end_distance(read, site.pos)) / 4)
    features.improper_pair = _TRUE * is_improper_pair(read)
    if read.flag & PROPER_PAIR:
        features.insert = quantize(abs(read.template_length) / 800)
    else:
        features.insert = _UNKNOWN_INSERT_SIZE
    features.mate_agrees = _TRUE * mate_agrees
    features.mate_disagrees = _TRUE * (mate_has_base and not mate_agrees)
    features.follows_same_base = _TRUE * (window.reference[site_offset - direction] == site.alt)
    features.precedes_same_base = _TRUE * (window.reference[site_offset + direction] == site.alt)
    _encode_alignment(window, read, site.pos, row, read_features.alignment)
    if mate_index >= 0:
        _encode_alignment(window, reads.records[mate_index], site.pos, row[:0], read_features.mate_alignment)


@njit_no_refcount
def _sample_fragments(
    window: ReadWindow, site: Record, pileup: FragmentArray, is_alt: bool, sampled_indexes: NDArray[np.int64]
) -> int:
    """Select the high-quality ALT, or non-ALT, fragments with the lowest name hashes, by insertion sort.

    Returns:
        The number of pileup indexes written to `sampled_indexes`, in ascending order of hash.
    """
    records = window.reads.records
    sampled_count = 0
    for fragment_index in range(len(pileup)):
        fragment = pileup[fragment_index]
        if fragment.state != HIGH_QUALITY or (fragment.base == site.alt) != is_alt:
            continue
        name_hash = records[fragment.read_index].name
        slot = sampled_count
        while slot > 0 and records[pileup[sampled_indexes[slot - 1]].read_index].name > name_hash:
            if slot < len(sampled_indexes):
                sampled_indexes[slot] = sampled_indexes[slot - 1]
            slot -= 1
        if slot < len(sampled_indexes):
            sampled_indexes[slot] = fragment_index
            sampled_count = min(sampled_count + 1, len(sampled_indexes))
    return sampled_count


@njit_no_refcount
def _encode_sites(
    window: ReadWindow,
    sites: SiteArray,
    expected_depth: float,
    tensors: NDArray[np.void],
    read_features: NDArray[np.void],
    site_features: NDArray[np.void],
    pileup_buffer: FragmentArray,
    sampled_indexes: NDArray[np.int64],
) -> None:
    """Fill the images of `tensors`, and each site's `read_features` and `site_features`."""
    records = window.reads.records
    for site_index in range(len(sites)):
        site = sites[site_index]
        image = tensors[site_index].image
        pileup = pileup_buffer[: fill_pileup(window.reads, site.pos, pileup_buffer)]
        fill_site_features(window, site, pileup, expected_depth, site_features[site_index])
        for first_row in (0, ROWS_PER_ALLELE):
            for rank in range(_sample_fragments(window, site, pileup, first_row == 0, sampled_indexes)):
                fragment = pileup[sampled_indexes[rank]]
                row_features = read_features[site_index, first_row + rank]
                _encode_fragment(window, site, fragment, image[first_row + rank], row_features)
                duplicate_key = compute_duplicate_key(records[fragment.read_index])
                for earlier_rank in range(rank):
                    earlier_read = records[pileup[sampled_indexes[earlier_rank]].read_index]
                    if compute_duplicate_key(earlier_read) == duplicate_key:
                        row_features.fragment.duplicated = _TRUE


def encode_sites(window: ReadWindow, sites: SiteArray, expected_depth: float) -> NDArray[np.uint8]:
    """Encode each site as one row of bytes, laid out as TENSOR_DTYPE.

    Args:
        window: The window in which the sites were counted.
        sites: Sites with their fragment counts and their linkage counts.
        expected_depth: The sample's read depth at a diploid position, or 0 if coverage is not uniform.
    """
    tensors = np.zeros(len(sites), TENSOR_DTYPE)
    # Views into `tensors` would be contiguous for one site and strided for more, and numba would compile
    # the kernel for both layouts. So the features are computed in separate arrays and then copied.
    read_features = np.zeros((len(sites), 2 * ROWS_PER_ALLELE), _READ_FEATURES_DTYPE)
    site_features = np.zeros(len(sites), SITE_FEATURES_DTYPE)
    pileup_buffer = allocate_pileup(window.reads)
    sampled_indexes = np.empty(ROWS_PER_ALLELE, np.int64)
    _encode_sites(
        window, sites, expected_depth, tensors, read_features, site_features, pileup_buffer, sampled_indexes
    )
    tensors["read_features"] = read_features[..., None].view(np.uint8)
    tensors["site_features"] = site_features[..., None].view(np.uint8)
    return tensors.view(np.uint8).reshape(len(sites), TENSOR_DTYPE.itemsize)
