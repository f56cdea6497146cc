"""The default encoding, for variants of any type: the ALT fragments, set against the site's other fragments.

It reads each fragment's allele label and never its bases, and does not depend on strand or read order.
Trained networks depend on every constant in this module.
"""

import math

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import MARGIN
from smalti.alignment.phasing import is_heterozygous
from smalti.alignment.pileup import (
    DELETED,
    HIGH_QUALITY,
    LOW_BASE_QUALITY,
    LOW_MAPQ,
    MATES_DISAGREE,
    FragmentArray,
    allocate_pileup,
)
from smalti.alignment.realignment import ALT_ALLELE, OTHER_ALLELE, REF_ALLELE
from smalti.alignment.records import REVERSE, ReadArray, Record, compute_duplicate_key
from smalti.alignment.sites import SiteArray
from smalti.alignment.support import fill_variant_pileup
from smalti.alignment.window import ReadWindow
from smalti.core.jit import as_int64, njit_no_refcount
from smalti.features import summary
from smalti.features.allele_contrasts import CONTRAST_NAMES, allocate_properties, fill_contrasts
from smalti.features.fragment_rows import (
    MIN_GERMLINE_VAF,
    ROW_DTYPE,
    ROW_FEATURE_NAMES,
    fill_row,
    is_gap_at_site,
)
from smalti.features.summary import create_feature_dtype, quantize, quantize_fraction
from smalti.genome.bases import N, T

ALT_ROW_COUNT = 16
"""The ALT fragments that are described one by one."""

_BASELINE_ROW_COUNT = 16
"""The other fragments whose features are averaged."""

_MAX_GROUP_SIZE = 200
"""Fragments of each group in the contrasts. More would add time but no precision."""

# The rows of the keys by which fragments' ends are compared.
_DUPLICATE_KEY = 0
_START_KEY = 1

_FEATURE_GROUPS = {
    "variant": (
        "insertion",
        "deletion",
        "mnv",
        "allele_length",
        "repeat_unit_length",
        "repeat_length",
        "short_period_identity",
        "long_period_identity",
        "inverted_template",
        "direct_template",
    ),
    "counts": (
        "alt_fragments",
        "vaf",
        "low_quality_alt",
        "low_quality_others",
        "low_mapq_alt",
        "low_mapq_others",
        "third_allele_vaf",
        "third_allele_ratio",
        "low_quality_third_allele",
        "mates_disagree",
        "deleted",
    ),
    "flank": (
        "heterozygous_sites",
        "germline_gap_proximity",
        "regional_depth",
        "close_linked_allele_count",
    ),
    "linkage": summary.LINKAGE_FEATURE_NAMES,
    "depth": summary.DEPTH_FEATURE_NAMES,
    "repeat": summary.REPEAT_FEATURE_NAMES,
}
_SUMMARY_DTYPE = np.dtype([(group, create_feature_dtype(names)) for group, names in _FEATURE_GROUPS.items()])

SITE_FEATURE_NAMES = tuple(name for names in _FEATURE_GROUPS.values() for name in names)

TENSOR_DTYPE = np.dtype(
    [
        ("read_features", "u1", (ALT_ROW_COUNT, len(ROW_FEATURE_NAMES))),
        ("baseline", "u1", len(ROW_FEATURE_NAMES)),  # the mean row of the other fragments
        ("contrasts", "u1", len(CONTRAST_NAMES)),
        ("site_features", "u1", len(SITE_FEATURE_NAMES)),
    ]
)

FEATURE_NAMES = {
    "read_features": ROW_FEATURE_NAMES,
    "baseline": ROW_FEATURE_NAMES,
    "contrasts": CONTRAST_NAMES,
    "site_features": SITE_FEATURE_NAMES,
}
"""The names along the last axis of each field of TENSOR_DTYPE."""

# The extents of the sequence and coverage features, in bases.
_MAX_SHORT_PERIOD = 6
_MAX_LONG_PERIOD = 70
_SHORT_PERIOD_RADIUS = 12
_LONG_PERIOD_RADIUS = 20
_TEMPLATE_RADIUS = 60
_MAX_TEMPLATE_ARM = 16
_FLANK_RADIUS = 100
_DEPTH_STEP = 50


@njit_no_refcount
def _measure_periodicity(
    reference_bases: NDArray[np.uint8], offset: int, radius: int, min_period: int, max_period: int
) -> float:
    """Return the highest identity of the sequence around `offset` with a shifted copy of itself."""
    bases = reference_bases[offset - radius : offset + radius]
    max_match_count = 0
    for period in range(min_period, max_period + 1):
        for shift in (-period, period):
            shifted_bases = reference_bases[offset - radius + shift : offset + radius + shift]
            match_count = 0
            for index in range(len(bases)):
                match_count += (bases[index] == shifted_bases[index]) & (bases[index] < N)
            max_match_count = max(max_match_count, match_count)
    return max_match_count / len(bases)


@njit_no_refcount
def _get_alt_haplotype_base(window: ReadWindow, site: Record, distance: int) -> int:
    if 0 <= distance < site.alt_length:
        return int(site.alt if site.alt != N else site.alleles[site.ref_length + distance])
    shift = int(site.ref_length) - int(site.alt_length) if distance > 0 else 0
    return int(window.reference[site.pos - window.start + distance + shift])


@njit_no_refcount
def _measure_template(window: ReadWindow, site: Record, direction: int) -> int:
    """Return the longest match of the ALT haplotype, across the variant, to the reference nearby.

    A fragment end that anneals there and is extended, as in a hairpin, acquires the ALT allele.

    Args:
        direction: 1 for a match to the same strand, and -1 for one to the reverse complement.
    """
    site_offset = site.pos - window.start
    max_length = 0
    for offset in range(site_offset - _TEMPLATE_RADIUS, site_offset + _TEMPLATE_RADIUS + 1):
        length = 0
        for step in (1, -1):
            distance = min(step, 0)
            while abs(distance) < _MAX_TEMPLATE_ARM:
                base = int(window.reference[offset + direction * distance])
                if base >= N or _get_alt_haplotype_base(window, site, distance) != (
                    base if direction > 0 else T - base
                ):
                    break
                distance += step
                length += 1
            if step > 0 and length < min(
                site.alt_length + (site.alt_length != site.ref_length) * 3, _MAX_TEMPLATE_ARM
            ):
                length = 0
                break
        max_length = max(max_length, length)
    return max_length


@njit_no_refcount
def _fill_variant_features(window: ReadWindow, site: Record, features: Record) -> None:
    offset = site.pos - window.start
    features.insertion = quantize(site.alt_length > site.ref_length)
    features.deletion = quantize(site.alt_length < site.ref_length)
    features.mnv = quantize(min(site.alt_length, site.ref_length) > 1)
    features.allele_length = quantize(math.log(max(site.alt_length, site.ref_length)) / 4)
    if site.alt_length != site.ref_length:
        features.repeat_unit_length = quantize(math.log1p(site.repeat_unit_length) / 3)
        features.repeat_length = quantize(math.log1p(site.repeat_length) / 4)
    features.inverted_template = quantize(
        _measure_template(window, site, as_int64(-1)) / (2 * _MAX_TEMPLATE_ARM)
    )
    features.direct_template = quantize(
        _measure_template(window, site, as_int64(1)) / (2 * _MAX_TEMPLATE_ARM)
    )
    features.short_period_identity = quantize(
        _measure_periodicity(window.reference, offset, _SHORT_PERIOD_RADIUS, 1, _MAX_SHORT_PERIOD)
    )
    features.long_period_identity = quantize(
        _measure_periodicity(
            window.reference, offset, _LONG_PERIOD_RADIUS, _MAX_SHORT_PERIOD + 1, _MAX_LONG_PERIOD
        )
    )


@njit_no_refcount
def _fill_count_features(pileup: FragmentArray, features: Record) -> None:
    alt_count = 0
    ref_count = 0
    third_count = 0
    low_quality_alt_count = 0
    low_quality_ref_count = 0
    low_quality_third_count = 0
    low_mapq_alt_count = 0
    low_mapq_count = 0
    disagreement_count = 0
    deletion_count = 0
    for fragment in pileup:
        if fragment.state == HIGH_QUALITY:
            alt_count += fragment.allele == ALT_ALLELE
            ref_count += fragment.allele == REF_ALLELE
            third_count += fragment.allele == OTHER_ALLELE
        elif fragment.state == LOW_BASE_QUALITY:
            low_quality_alt_count += fragment.allele == ALT_ALLELE
            low_quality_ref_count += fragment.allele == REF_ALLELE
            low_quality_third_count += fragment.allele == OTHER_ALLELE
        elif fragment.state == LOW_MAPQ:
            low_mapq_alt_count += fragment.allele == ALT_ALLELE
            low_mapq_count += fragment.allele != ALT_ALLELE
        disagreement_count += fragment.state == MATES_DISAGREE
        deletion_count += fragment.state == DELETED
    other_count = ref_count + third_count
    depth = alt_count + other_count
    features.alt_fragments = quantize(math.log(max(alt_count, 1)) / math.log(32))
    features.vaf = quantize_fraction(alt_count, depth)
    features.low_quality_alt = quantize_fraction(low_quality_alt_count, low_quality_alt_count + alt_count)
    features.low_quality_others = quantize_fraction(low_quality_ref_count, low_quality_ref_count + ref_count)
    features.low_mapq_alt = quantize_fraction(low_mapq_alt_count, low_mapq_alt_count + alt_count)
    features.low_mapq_others = quantize_fraction(low_mapq_count, low_mapq_count + other_count)
    features.third_allele_vaf = quantize_fraction(third_count, depth)
    features.third_allele_ratio = quantize_fraction(third_count, third_count + alt_count)
    features.low_quality_third_allele = quantize_fraction(
        low_quality_third_count, low_quality_third_count + third_count + alt_count
    )
    features.mates_disagree = quantize_fraction(disagreement_count, disagreement_count + alt_count)
    features.deleted = quantize_fraction(deletion_count, len(pileup))


@njit_no_refcount
def _fill_flank_features(window: ReadWindow, site: Record, expected_depth: float, features: Record) -> None:
    site_offset = site.pos - window.start
    heterozygous_count = 0
    gap_distance = _FLANK_RADIUS
    for distance in range(-_FLANK_RADIUS, _FLANK_RADIUS + 1):
        coverage = window.coverage[site_offset + distance]
        heterozygous_count += not 0 <= distance < site.ref_length and is_heterozygous(coverage)
        is_common_gap = coverage.indels >= max(2, MIN_GERMLINE_VAF * coverage.high_mapq_depth)
        if is_common_gap and not is_gap_at_site(site, site.pos + distance):
            gap_distance = min(gap_distance, abs(distance))
    features.heterozygous_sites = quantize(math.log1p(heterozygous_count) / 2.5)
    features.germline_gap_proximity = quantize(1 - math.log1p(gap_distance) / math.log1p(_FLANK_RADIUS))
    features.close_linked_allele_count = quantize(site.close_linked_allele_count / 3)

    depth_ratio = 1.0
    if expected_depth:
        offsets = range(site_offset - MARGIN + _DEPTH_STEP, site_offset + MARGIN, _DEPTH_STEP)
        depth_sum = 0
        for offset in offsets:
            depth_sum += window.coverage[offset].depth
        depth_ratio = depth_sum / len(offsets) / (expected_depth * site.ploidy / 2)
    features.regional_depth = quantize(depth_ratio - 0.7)


@njit_no_refcount
def _sample_fragments(
    records: ReadArray, pileup: FragmentArray, is_alt: bool, sampled_fragments: FragmentArray
) -> int:
    """Copy the high-quality ALT, or non-ALT, fragments with the lowest name hashes, in ascending order.

    Returns:
        Their count, which is at most the length of `sampled_fragments`.
    """
    capacity = len(sampled_fragments)
    sampled_count = 0
    for fragment in pileup:
        if fragment.state != HIGH_QUALITY or (fragment.allele == ALT_ALLELE) != is_alt:
            continue
        name_hash = records[fragment.read_index].name
        slot = sampled_count
        while slot > 0 and records[sampled_fragments[slot - 1].read_index].name > name_hash:
            if slot < capacity:
                sampled_fragments[slot] = sampled_fragments[slot - 1]
            slot -= 1
        if slot < capacity:
            sampled_fragments[slot] = fragment
            sampled_count = min(sampled_count + 1, capacity)
    return sampled_count


@njit_no_refcount
def _quantize_key_sharing(
    keys: NDArray[np.uint64], fragment_index: int, group_start: int, group_end: int
) -> int:
    """Quantize the fraction of the other fragments in a range of `keys` that have one fragment's key."""
    match_count = -1
    for index in range(group_start, group_end):
        match_count += keys[index] == keys[fragment_index]
    return quantize_fraction(match_count, group_end - group_start - 1)


@njit_no_refcount
def _fill_rows(
    window: ReadWindow,
    site: Record,
    fragments: FragmentArray,
    keys: NDArray[np.uint64],
    group_start: int,
    group_end: int,
    rows: NDArray[np.void],
) -> None:
    """Fill `rows` from the first of `fragments[group_start:group_end]`, which are one allele's.

    Args:
        keys: Two rows: each fragment's duplicate key, and the strand and 5' end of its read.
    """
    duplicate_keys = keys[_DUPLICATE_KEY]
    start_keys = keys[_START_KEY]
    first_index = as_int64(0)
    for row_index in range(min(group_end - group_start, len(rows))):
        index = group_start + row_index
        fill_row(window, site, fragments[index], rows[row_index])
        features = rows[row_index].fragment
        features.duplicates = _quantize_key_sharing(duplicate_keys, index, first_index, len(fragments))
        features.duplicates_with_allele = _quantize_key_sharing(duplicate_keys, index, group_start, group_end)
        features.same_start = _quantize_key_sharing(start_keys, index, first_index, len(fragments))
        features.same_start_with_allele = _quantize_key_sharing(start_keys, index, group_start, group_end)


@njit_no_refcount
def _encode_sites(
    window: ReadWindow,
    sites: SiteArray,
    expected_depth: float,
    rows: NDArray[np.void],
    contrasts: NDArray[np.uint8],
    summaries: NDArray[np.void],
    pileup_buffer: FragmentArray,
    sample_buffer: FragmentArray,
    keys: NDArray[np.uint64],
    property_buffer: tuple[NDArray[np.void], NDArray[np.float32]],
) -> None:
    records = window.reads.records
    for site_index in range(len(sites)):
        site = sites[site_index]
        pileup = pileup_buffer[: fill_variant_pileup(window, site, pileup_buffer)]
        features = summaries[site_index]
        _fill_variant_features(window, site, features.variant)
        _fill_count_features(pileup, features.counts)
        _fill_flank_features(window, site, expected_depth, features.flank)
        summary.fill_linkage_features(site, features.linkage)
        summary.fill_depth_features(site, expected_depth, features.depth)
        summary.fill_repeat_features(window.reference, site.pos - window.start, site.alt, features.repeat)

        alt_count = _sample_fragments(records, pileup, True, sample_buffer[:_MAX_GROUP_SIZE])
        other_count = _sample_fragments(
            records, pileup, False, sample_buffer[alt_count : alt_count + _MAX_GROUP_SIZE]
        )
        fragments = sample_buffer[: alt_count + other_count]
        fill_contrasts(window, site, fragments, alt_count, property_buffer, contrasts[site_index])
        for index in range(len(fragments)):
            read = records[fragments[index].read_index]
            keys[_DUPLICATE_KEY, index] = compute_duplicate_key(read)
            keys[_START_KEY, index] = 2 * read.end + 1 if read.flag & REVERSE else 2 * read.start
        site_rows = rows[site_index]
        for group_start, group_end, group_rows in (
            (as_int64(0), alt_count, site_rows[:ALT_ROW_COUNT]),
            (alt_count, len(fragments), site_rows[ALT_ROW_COUNT:]),
        ):
            _fill_rows(window, site, fragments, keys, group_start, group_end, group_rows)


def _average_rows(rows: NDArray[np.uint8]) -> NDArray[np.floating]:
    """Average each site's present rows, given an array indexed by [site, row, feature]."""
    row_counts = np.count_nonzero(rows[:, :, ROW_FEATURE_NAMES.index("present")], axis=1)
    return np.rint(rows.sum(axis=1, dtype=np.uint16) / np.maximum(row_counts, 1)[:, None])


def encode_sites(window: ReadWindow, sites: SiteArray, expected_depth: float) -> NDArray[np.uint8]:
    """Encode each site as one row of bytes, laid out as TENSOR_DTYPE.

    Args:
        window: The window in which the sites were counted.
        sites: Sites with their fragment counts and their linkage counts.
        expected_depth: The sample's read depth at a diploid position, or 0 if coverage is not uniform.
    """
    rows = np.zeros((len(sites), ALT_ROW_COUNT + _BASELINE_ROW_COUNT), ROW_DTYPE)
    contrasts = np.zeros((len(sites), len(CONTRAST_NAMES)), np.uint8)
    summaries = np.zeros(len(sites), _SUMMARY_DTYPE)
    pileup_buffer = allocate_pileup(window.reads)
    sample_size = 2 * _MAX_GROUP_SIZE
    _encode_sites(
        window,
        sites,
        float(expected_depth),
        rows,
        contrasts,
        summaries,
        pileup_buffer,
        np.empty(sample_size, pileup_buffer.dtype),
        np.empty((2, sample_size), np.uint64),
        allocate_properties(sample_size),
    )
    row_bytes = rows[..., None].view(np.uint8)
    tensors = np.zeros(len(sites), TENSOR_DTYPE)
    tensors["read_features"] = row_bytes[:, :ALT_ROW_COUNT]
    tensors["baseline"] = _average_rows(row_bytes[:, ALT_ROW_COUNT:])
    tensors["contrasts"] = contrasts
    tensors["site_features"] = summaries[..., None].view(np.uint8)
    return tensors.view(np.uint8).reshape(len(sites), TENSOR_DTYPE.itemsize)
