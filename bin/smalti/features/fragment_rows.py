"""The features of single fragments in the contrast encoding, each quantized to a byte.

They describe a fragment's qualities and alignment apart from the site's own allele, so they mean the same
for every variant type and for both alleles. Trained networks depend on every constant in this module.
"""

import math

import numpy as np

from smalti.alignment.alignments import MARGIN
from smalti.alignment.cigar import (
    DELETION,
    INSERTION,
    SOFT_CLIP,
    consumes_query,
    consumes_reference,
    is_alignment_match,
)
from smalti.alignment.pileup import find_nearby_mate
from smalti.alignment.records import (
    MIN_BASE_QUALITY,
    PAIRED,
    REVERSE,
    Record,
    get_end_distance,
    get_operation,
    is_improper_pair,
)
from smalti.alignment.window import ReadWindow, count_allele_reads
from smalti.core.jit import as_int64, njit_no_refcount
from smalti.core.simd import count_below, find_mismatch
from smalti.features.summary import MAX_MAPQ, create_feature_dtype, quantize
from smalti.genome.bases import N

MAX_BASE_QUALITY = 40
"""Higher qualities are clipped, since instruments differ in their maximum."""

MIN_GERMLINE_VAF = 0.3
"""Another mismatch or gap in a read is taken as germline if this fraction of the other reads has it."""

_MIN_MINOR_ALLELE_VAF = 0.02
_NEAR_DISTANCE = 12  # bases from the variant
_QUALITY_RADIUS = 5  # bases

_FRAGMENT_FEATURE_NAMES = (
    "present",
    "quality",
    "flank_quality",
    "mapq",
    "mate_mapq",
    "cycle",
    "end_distance",
    "start_distance",
    "fragment_end_distance",
    "improper_pair",
    "misoriented_pair",
    "mate_agrees",
    "mate_disagrees",
    "duplicates_with_allele",
    "duplicates",
    "same_start_with_allele",
    "same_start",
    "follows_alt_base",
    "precedes_alt_base",
)
_ALIGNMENT_FEATURE_NAMES = (
    "private_mismatches",
    "minor_alleles",
    "germline_alleles",
    "low_quality_mismatches",
    "near_private_mismatches",
    "near_minor_alleles",
    "gap_at_site",
    "near_gaps",
    "rare_gaps",
    "clipped_bases",
    "low_quality_bases",
)

ROW_DTYPE = np.dtype(
    [
        ("fragment", create_feature_dtype(_FRAGMENT_FEATURE_NAMES)),
        ("alignment", create_feature_dtype(_ALIGNMENT_FEATURE_NAMES)),
        ("mate_alignment", create_feature_dtype(_ALIGNMENT_FEATURE_NAMES)),
    ]
)

ROW_FEATURE_NAMES = (
    *_FRAGMENT_FEATURE_NAMES,
    *_ALIGNMENT_FEATURE_NAMES,
    *(f"mate_{name}" for name in _ALIGNMENT_FEATURE_NAMES),
)
"""The name of each byte of ROW_DTYPE."""

_TRUE = 255
_MATE_REVERSE = 0x20  # the SAM flag


@njit_no_refcount
def _quantize_count(count: int) -> int:
    """Quantize a count on a logarithmic scale that saturates at 11."""
    return quantize(math.log1p(count) / 2.5) if count else 0


@njit_no_refcount
def _get_variant_distance(site: Record, position: int) -> int:
    """Return the distance in bases from `position` to the REF allele, or 0 inside it."""
    return max(site.pos - position, position - (site.pos + site.ref_length - 1), 0)


@njit_no_refcount
def is_gap_at_site(site: Record, position: int) -> bool:
    """Return whether a gap that starts at `position` may be an alignment of the site's own indel."""
    return (
        site.ref_length != site.alt_length
        and site.pos <= position <= site.pos + site.ref_length + site.repeat_length
    )


@njit_no_refcount
def get_cycle_fraction(read: Record, base_index: int) -> float:
    """Return the fraction of the read that was sequenced before the base at `base_index`."""
    query_offset = base_index - read.base_offset
    return (read.length - 1 - query_offset if read.flag & REVERSE else query_offset) / read.length


@njit_no_refcount
def is_misoriented(read: Record) -> bool:
    """Return whether a read and its mate on the same contig do not face each other."""
    is_reverse = read.flag & REVERSE != 0
    if read.mate_start < 0 or not read.flag & PAIRED:
        return False
    is_outward = read.mate_start >= read.end if is_reverse else read.mate_start + read.length <= read.start
    return is_outward or is_reverse == (read.flag & _MATE_REVERSE != 0)


@njit_no_refcount
def get_fragment_end_distance(read: Record, position: int) -> int:
    """Return the distance in bases from `position` to the nearer end of the read's fragment, as aligned."""
    distance = read.end - 1 - position if read.flag & REVERSE else position - read.start
    if abs(read.template_length) > distance:
        distance = min(distance, abs(read.template_length) - 1 - distance)
    return max(distance, 0)


@njit_no_refcount
def _fill_alignment_features(window: ReadWindow, site: Record, read: Record, features: Record) -> None:
    """Count a read's differences from the reference near the site, by how many reads share them."""
    reads = window.reads
    private_count = 0
    minor_count = 0
    germline_count = 0
    low_quality_count = 0
    near_private_count = 0
    near_minor_count = 0
    near_gap_count = 0
    rare_gap_count = 0
    clipped_base_count = 0
    block_start = read.start
    base_index = int(read.base_offset)
    for operation_index in range(read.operation_count):
        operation, length = get_operation(reads, read, operation_index)
        if is_alignment_match(operation):
            shift = base_index - (block_start - window.start)
            offset = max(block_start, site.pos - MARGIN) - window.start - 1
            end = min(block_start + length, site.pos + MARGIN + 1) - window.start
            while True:
                offset = find_mismatch(window.reference, reads.bases, shift, offset + 1, end)
                if offset == end:
                    break
                base = reads.bases[offset + shift]
                distance = _get_variant_distance(site, window.start + offset)
                if not distance or max(base, window.reference[offset]) >= N:
                    continue
                coverage = window.coverage[offset]
                is_high_quality = reads.qualities[offset + shift] >= MIN_BASE_QUALITY
                other_read_count = count_allele_reads(coverage, base) - is_high_quality
                vaf = other_read_count / max(coverage.high_mapq_depth, 1)
                if vaf >= MIN_GERMLINE_VAF:
                    germline_count += 1
                elif not is_high_quality:
                    low_quality_count += 1
                elif other_read_count >= 2 and vaf >= _MIN_MINOR_ALLELE_VAF:
                    near_minor_count += distance <= _NEAR_DISTANCE
                    minor_count += distance > _NEAR_DISTANCE
                else:
                    near_private_count += distance <= _NEAR_DISTANCE
                    private_count += distance > _NEAR_DISTANCE
        elif operation in (INSERTION, DELETION) and abs(block_start - site.pos) <= MARGIN:
            coverage = window.coverage[block_start - window.start]
            if is_gap_at_site(site, block_start):
                features.gap_at_site = _TRUE
            else:
                near_gap_count += _get_variant_distance(site, block_start) <= _NEAR_DISTANCE
                rare_gap_count += coverage.indels < MIN_GERMLINE_VAF * coverage.high_mapq_depth
        elif operation == SOFT_CLIP:
            clipped_base_count += length
        block_start += length * consumes_reference(operation)
        base_index += length * consumes_query(operation)

    end_index = read.base_offset + read.length
    low_quality_base_count = count_below(
        reads.qualities, as_int64(read.base_offset), end_index, MIN_BASE_QUALITY
    )
    features.private_mismatches = _quantize_count(private_count)
    features.minor_alleles = _quantize_count(minor_count)
    features.germline_alleles = _quantize_count(germline_count)
    features.low_quality_mismatches = _quantize_count(low_quality_count)
    features.near_private_mismatches = _quantize_count(near_private_count)
    features.near_minor_alleles = _quantize_count(near_minor_count)
    features.near_gaps = quantize(near_gap_count / 2)
    features.rare_gaps = quantize(rare_gap_count / 2)
    features.clipped_bases = quantize(math.sqrt(clipped_base_count / read.length))
    features.low_quality_bases = quantize(math.sqrt(low_quality_base_count / read.length))


@njit_no_refcount
def compute_flank_quality(window: ReadWindow, read: Record, base_index: int) -> float:
    """Return the mean quality of the read's bases around `base_index`."""
    start_index = max(base_index - _QUALITY_RADIUS, read.base_offset)
    end_index = min(base_index + _QUALITY_RADIUS + 1, read.base_offset + read.length)
    quality_sum = 0
    for index in range(start_index, end_index):
        quality_sum += min(window.reads.qualities[index], MAX_BASE_QUALITY)
    return quality_sum / max(end_index - start_index, 1)


@njit_no_refcount
def fill_row(window: ReadWindow, site: Record, fragment: Record, row: Record) -> None:
    """Compute a fragment's features, except the four that compare its ends with other fragments'.

    Args:
        fragment: A high-quality fragment of the site's pileup.
        row: The output, an element of ROW_DTYPE that is all zeros.
    """
    reads = window.reads
    read = reads.records[fragment.read_index]
    mate_index = find_nearby_mate(reads, read, site.pos)
    mate = reads.records[mate_index] if mate_index >= 0 else read
    direction = -1 if read.flag & REVERSE else 1
    site_offset = site.pos - window.start
    is_snv = site.alt != N
    has_mate_allele = fragment.mate_base_index >= 0
    mate_disagrees = has_mate_allele and is_snv and reads.bases[fragment.mate_base_index] != fragment.base

    features = row.fragment
    features.present = _TRUE
    features.quality = quantize(fragment.quality / MAX_BASE_QUALITY)
    features.flank_quality = quantize(
        compute_flank_quality(window, read, fragment.base_index) / MAX_BASE_QUALITY
    )
    features.mapq = quantize(read.mapq / MAX_MAPQ)
    features.mate_mapq = quantize(mate.mapq / MAX_MAPQ)
    features.cycle = quantize(get_cycle_fraction(read, fragment.base_index))
    features.end_distance = quantize(math.log1p(max(get_end_distance(read, site.pos), 0)) / 4)
    features.start_distance = quantize(
        math.log1p(get_cycle_fraction(read, fragment.base_index) * read.length) / 5
    )
    features.fragment_end_distance = quantize(math.log1p(get_fragment_end_distance(read, site.pos)) / 5)
    features.misoriented_pair = _TRUE * is_misoriented(read)
    features.improper_pair = _TRUE * is_improper_pair(read)
    features.mate_agrees = _TRUE * (has_mate_allele and not mate_disagrees)
    features.mate_disagrees = _TRUE * mate_disagrees
    features.follows_alt_base = _TRUE * (is_snv and window.reference[site_offset - direction] == site.alt)
    features.precedes_alt_base = _TRUE * (is_snv and window.reference[site_offset + direction] == site.alt)
    _fill_alignment_features(window, site, read, row.alignment)
    if mate_index >= 0:
        _fill_alignment_features(window, site, mate, row.mate_alignment)
