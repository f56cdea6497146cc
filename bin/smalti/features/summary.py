"""Site-level features, computed from all fragments and the flanking positions, each quantized to a byte.

Depth and VAF are deliberately excluded. The count model evaluates them, and the network must generalise
to depths for which there are no real training reads.

The divisors below scale each feature's useful range to [0, 1]. They are part of the encoding: trained
networks depend on every one of them.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.phasing import is_heterozygous
from smalti.alignment.pileup import (
    DELETED,
    HIGH_QUALITY,
    LOW_BASE_QUALITY,
    LOW_MAPQ,
    MATES_DISAGREE,
    FragmentArray,
    estimate_duplicate_fraction,
)
from smalti.alignment.records import REVERSE, Record, get_end_distance, is_f1r2, is_improper_pair
from smalti.alignment.window import ReadWindow
from smalti.core.jit import njit_no_refcount

MAX_MAPQ = 60
"""The highest MAPQ that bwa assigns. Higher values are clipped to it."""

# The radii of the two flanking regions, in bases.
_NEAR_RADIUS = 10
_FAR_RADIUS = 100


def create_feature_dtype(feature_names: Sequence[str]) -> np.dtype[np.void]:
    """Create a structured dtype with one byte for each feature, so that kernels assign features by name."""
    return np.dtype([(feature_name, "u1") for feature_name in feature_names])


_FRAGMENT_FEATURE_NAMES = (
    "alt_fragments",
    "low_quality_alt",
    "low_quality",
    "low_mapq_alt",
    "low_mapq",
    "third_allele",
    "mates_disagree",
    "deleted",
    "improper_pairs",
    "duplicate_fraction",
    "strand_bias",
    "orientation_bias",
    "quality_deficit",
    "mapq_deficit",
    "end_bias",
    "offset_spread",
    "one_strand",
    "one_orientation",
    "excess_third_allele",
)
LINKAGE_FEATURE_NAMES = ("both_haplotypes", "one_haplotype", "linked_allele_count", "unlinked_allele_count")
DEPTH_FEATURE_NAMES = ("excess_depth", "collapsed_paralog")
_FLANK_FEATURE_NAMES = ("indels", "clips", "noise", "heterozygosity")
REPEAT_FEATURE_NAMES = ("alt_run", "ref_run", "nearby_run", "tandem_repeat")

SITE_FEATURES_DTYPE = np.dtype(
    [
        ("fragment", create_feature_dtype(_FRAGMENT_FEATURE_NAMES)),
        ("linkage", create_feature_dtype(LINKAGE_FEATURE_NAMES)),
        ("depth", create_feature_dtype(DEPTH_FEATURE_NAMES)),
        ("near_flank", create_feature_dtype(_FLANK_FEATURE_NAMES)),
        ("far_flank", create_feature_dtype(_FLANK_FEATURE_NAMES)),
        ("repeat", create_feature_dtype(REPEAT_FEATURE_NAMES)),
    ]
)

SITE_FEATURE_NAMES = (
    *_FRAGMENT_FEATURE_NAMES,
    *LINKAGE_FEATURE_NAMES,
    *DEPTH_FEATURE_NAMES,
    *(f"{name}_within_{_NEAR_RADIUS}" for name in _FLANK_FEATURE_NAMES),
    *(f"{name}_within_{_FAR_RADIUS}" for name in _FLANK_FEATURE_NAMES),
    *REPEAT_FEATURE_NAMES,
)
"""The name of each byte of SITE_FEATURES_DTYPE."""

# The properties in which ALT fragments are compared with all fragments.
_IS_FORWARD = 0
_IS_F1R2 = 1
_BASE_QUALITY = 2
_MAPQ = 3
_LOG_END_DISTANCE = 4

_MIN_STANDARD_DEVIATIONS = (0.1, 0.1, 2.0, 4.0, 0.3)
"""By property. The floor keeps a z-score finite where all fragments have the same value."""

_OPPOSITE_STRAND_FRACTION = 0.02
"""The fraction of a strand-specific artifact's fragments that are on the other strand."""

# The extent of the search for repeats, in bases.
_REPEAT_SEARCH_RADIUS = 8
_MAX_REPEAT_PERIOD = 6
_MAX_REPEAT_EXTENSION = 39


@njit_no_refcount
def quantize(value: float) -> int:
    """Clip `value` to [0, 1] and round it to a byte."""
    return int(255 * min(max(value, 0.0), 1.0) + 0.5)


@njit_no_refcount
def quantize_fraction(numerator: float, denominator: float) -> int:
    """Quantize the square root of a fraction, which resolves small fractions better."""
    return quantize(math.sqrt(numerator / max(denominator, 1.0)))


@njit_no_refcount
def _quantize_log_ratio(log_likelihood_ratio: float) -> int:
    return quantize(0.5 + log_likelihood_ratio / 10)


@njit_no_refcount
def _quantize_strand_specificity(alt_strand_count: int, alt_count: int, strand_depth: int, depth: int) -> int:
    """Quantize the log-likelihood ratio of an allele on one strand, or orientation, against one on both."""
    strand_fraction = (strand_depth + 0.5) / (depth + 1)
    alt_opposite_count = alt_count - alt_strand_count
    majority_count = max(alt_strand_count, alt_opposite_count)
    unbiased_log_likelihood = alt_strand_count * math.log(strand_fraction)
    unbiased_log_likelihood += alt_opposite_count * math.log(1 - strand_fraction)
    biased_log_likelihood = (
        majority_count * math.log(1 - _OPPOSITE_STRAND_FRACTION)
        + (alt_count - majority_count) * math.log(_OPPOSITE_STRAND_FRACTION)
        - math.log(2)
    )
    return _quantize_log_ratio(biased_log_likelihood - unbiased_log_likelihood)


@njit_no_refcount
def _compute_alt_z_score(
    window: ReadWindow, site: Record, pileup: FragmentArray, property_index: int
) -> float:
    """Compute the z-score of a property's mean in ALT fragments, against all high-quality fragments."""
    value_sum = 0.0
    square_sum = 0.0
    alt_value_sum = 0.0
    for fragment in pileup:
        if fragment.state != HIGH_QUALITY:
            continue
        read = window.reads.records[fragment.read_index]
        if property_index == _IS_FORWARD:
            value = 0.0 if read.flag & REVERSE else 1.0
        elif property_index == _IS_F1R2:
            value = 1.0 if is_f1r2(read) else 0.0
        elif property_index == _BASE_QUALITY:
            value = float(fragment.quality)
        elif property_index == _MAPQ:
            value = float(min(read.mapq, MAX_MAPQ))
        else:
            value = math.log1p(get_end_distance(read, site.pos))
        value_sum += value
        square_sum += value * value
        alt_value_sum += value * (fragment.base == site.alt)
    depth = max(site.depth, 1)
    alt_count = max(site.alt_count, 1)
    mean = value_sum / depth
    variance = max(square_sum / depth - mean * mean, _MIN_STANDARD_DEVIATIONS[property_index] ** 2)
    return (alt_value_sum / alt_count - mean) / math.sqrt(variance / alt_count)


@njit_no_refcount
def _fill_bias_features(window: ReadWindow, site: Record, pileup: FragmentArray, features: Record) -> None:
    # A loop over the properties compiles `_compute_alt_z_score` once, not once for each constant.
    for property_index in range(len(_MIN_STANDARD_DEVIATIONS)):
        z_score = _compute_alt_z_score(window, site, pileup, property_index)
        two_sided_bias = quantize(abs(z_score) / 5)
        deficit = quantize(0.3 - z_score / 10)
        if property_index == _IS_FORWARD:
            features.strand_bias = two_sided_bias
        elif property_index == _IS_F1R2:
            features.orientation_bias = two_sided_bias
        elif property_index == _BASE_QUALITY:
            features.quality_deficit = deficit
        elif property_index == _MAPQ:
            features.mapq_deficit = deficit
        elif property_index == _LOG_END_DISTANCE:
            features.end_bias = deficit


@njit_no_refcount
def _fill_count_features(window: ReadWindow, site: Record, pileup: FragmentArray, features: Record) -> None:
    low_quality_count = 0
    low_quality_alt_count = 0
    low_mapq_alt_count = 0
    third_allele_count = 0
    disagreement_count = 0
    deletion_count = 0
    improper_pair_count = 0
    forward_count = 0
    f1r2_count = 0
    min_alt_offset = 1 << 30
    max_alt_offset = 0
    for fragment in pileup:
        read = window.reads.records[fragment.read_index]
        is_alt = fragment.base == site.alt
        is_high_quality = fragment.state == HIGH_QUALITY
        low_quality_count += fragment.state == LOW_BASE_QUALITY
        low_quality_alt_count += fragment.state == LOW_BASE_QUALITY and is_alt
        low_mapq_alt_count += fragment.state == LOW_MAPQ and is_alt
        third_allele_count += is_high_quality and not is_alt and fragment.base != site.ref
        disagreement_count += fragment.state == MATES_DISAGREE
        deletion_count += fragment.state == DELETED
        improper_pair_count += is_improper_pair(read)
        forward_count += is_high_quality and not read.flag & REVERSE
        f1r2_count += is_high_quality and is_f1r2(read)
        if is_high_quality and is_alt:
            min_alt_offset = min(min_alt_offset, site.pos - read.start)
            max_alt_offset = max(max_alt_offset, site.pos - read.start)
    alt_count = site.alt_count
    features.alt_fragments = quantize(math.log(max(alt_count, 1)) / math.log(16))
    features.low_quality_alt = quantize_fraction(low_quality_alt_count, low_quality_alt_count + alt_count)
    features.low_quality = quantize_fraction(low_quality_count, len(pileup))
    features.low_mapq_alt = quantize_fraction(low_mapq_alt_count, low_mapq_alt_count + alt_count)
    features.low_mapq = quantize_fraction(site.low_mapq, len(pileup))
    features.third_allele = quantize_fraction(third_allele_count, third_allele_count + alt_count)
    features.mates_disagree = quantize_fraction(disagreement_count, disagreement_count + alt_count)
    features.deleted = quantize_fraction(deletion_count, len(pileup))
    features.improper_pairs = quantize_fraction(improper_pair_count, len(pileup))
    features.duplicate_fraction = quantize(estimate_duplicate_fraction(window.reads, pileup))
    features.offset_spread = quantize(math.log1p(max(max_alt_offset - min_alt_offset, 0)) / math.log(80))
    features.one_strand = _quantize_strand_specificity(site.alt_forward, alt_count, forward_count, site.depth)
    features.one_orientation = _quantize_strand_specificity(site.alt_f1r2, alt_count, f1r2_count, site.depth)
    # Sequencing error produces each of the two other bases at the rate `site.error`.
    excess_third_allele_count = max(third_allele_count - 2 * site.error * site.depth, 0)
    features.excess_third_allele = quantize(math.log1p(excess_third_allele_count) / 2)


@njit_no_refcount
def fill_linkage_features(site: Record, features: Record) -> None:
    """Compute the features of LINKAGE_FEATURE_NAMES from a site's linkage counts."""
    minor_haplotype_count = min(site.alt_on_first, site.alt_on_second)
    haplotype_difference = abs(site.alt_on_first - site.alt_on_second)
    features.both_haplotypes = quantize_fraction(2 * minor_haplotype_count, site.alt_count)
    features.one_haplotype = quantize(math.log1p(haplotype_difference) / 2.5) * (minor_haplotype_count == 0)
    features.linked_allele_count = quantize(math.log1p(site.linked_allele_count) / 2.2)
    features.unlinked_allele_count = quantize(math.log1p(site.unlinked_allele_count) / 3)


@njit_no_refcount
def fill_depth_features(site: Record, expected_diploid_depth: float, features: Record) -> None:
    """Compute the features of DEPTH_FEATURE_NAMES. They are constant if `expected_diploid_depth` is 0."""
    expected_depth = expected_diploid_depth * site.ploidy / 2
    # The variance is Poisson, plus a coefficient of variation of 10%.
    inverse_sd = 1 / math.sqrt(expected_depth + (0.1 * expected_depth) ** 2) if expected_depth else 0.0
    depth_z_score = (site.coverage - expected_depth) * inverse_sd
    # A mosaic variant's reads replace REF reads, whereas those of a collapsed paralog add to the depth.
    non_alt_z_score = depth_z_score - site.coverage * site.alt_count / max(site.depth, 1) * inverse_sd
    features.excess_depth = quantize(0.4 + depth_z_score / 12)
    features.collapsed_paralog = _quantize_log_ratio((depth_z_score**2 - non_alt_z_score**2) / 2)


@njit_no_refcount
def _fill_flank_features(window: ReadWindow, site_offset: int, radius: int, features: Record) -> None:
    indel_rate_sum = 0.0
    clip_rate_sum = 0.0
    mismatch_rate_sum = 0.0
    heterozygous_count = 0
    for offset in range(site_offset - radius, site_offset + radius + 1):
        coverage = window.coverage[offset]
        # The floor keeps a single read at a low-coverage edge from giving a high rate.
        depth = max(coverage.depth, window.coverage[site_offset].depth // 2, 1)
        indel_rate_sum += coverage.indels / depth
        clip_rate_sum += coverage.clips / depth
        if offset == site_offset:
            continue
        if is_heterozygous(coverage):
            heterozygous_count += 1
        elif coverage.mismatches < 0.75 * coverage.high_mapq_depth:
            mismatch_rate_sum += coverage.mismatches / depth
    features.indels = quantize_fraction(indel_rate_sum, 1.0)
    features.clips = quantize_fraction(clip_rate_sum, 1.0)
    features.noise = quantize_fraction(mismatch_rate_sum, 0.2 * radius)
    features.heterozygosity = quantize(math.log1p(heterozygous_count) / 2.5)


@njit_no_refcount
def _measure_repeat(reference_bases: NDArray[np.uint8], offset: int, base: int, period: int) -> int:
    """Return the length of the repeat with `period` through `offset`, with `base` substituted there."""
    length = 1
    for direction in (-1, 1):
        for step in range(1, _MAX_REPEAT_EXTENSION + 1):
            previous_step = step - period
            expected_base = (
                base if previous_step == 0 else reference_bases[offset + direction * previous_step]
            )
            if previous_step >= 0 and reference_bases[offset + direction * step] != expected_base:
                break
            length += previous_step >= 0
    return length


@njit_no_refcount
def fill_repeat_features(
    reference_bases: NDArray[np.uint8], site_offset: int, alt: int, features: Record
) -> None:
    """Compute the features of REPEAT_FEATURE_NAMES, around the base code `alt` at `site_offset`."""
    max_homopolymer_length = 0
    max_tandem_length = 0
    for offset in range(site_offset - _REPEAT_SEARCH_RADIUS, site_offset + _REPEAT_SEARCH_RADIUS + 1):
        base = reference_bases[offset]
        max_homopolymer_length = max(
            max_homopolymer_length, _measure_repeat(reference_bases, offset, base, 1)
        )
        for period in range(2, _MAX_REPEAT_PERIOD + 1):
            max_tandem_length = max(max_tandem_length, _measure_repeat(reference_bases, offset, base, period))
    ref = reference_bases[site_offset]
    features.alt_run = quantize(math.log(_measure_repeat(reference_bases, site_offset, alt, 1)) / 3)
    features.ref_run = quantize(math.log(_measure_repeat(reference_bases, site_offset, ref, 1)) / 3)
    features.nearby_run = quantize(math.log(max_homopolymer_length) / 3)
    features.tandem_repeat = quantize(math.log(max_tandem_length) / 4)


@njit_no_refcount
def fill_site_features(
    window: ReadWindow, site: Record, pileup: FragmentArray, expected_depth: float, features: Record
) -> None:
    """Compute all site-level features of one site.

    Args:
        window: The window in which the site was counted.
        site: An element of SITE_DTYPE, with its fragment counts and its linkage counts.
        pileup: The fragments that cover the site.
        expected_depth: The sample's read depth at a diploid position, or 0 if coverage is not uniform.
        features: The output, an element of SITE_FEATURES_DTYPE.
    """
    site_offset = site.pos - window.start
    _fill_count_features(window, site, pileup, features.fragment)
    _fill_bias_features(window, site, pileup, features.fragment)
    fill_linkage_features(site, features.linkage)
    fill_depth_features(site, expected_depth, features.depth)
    for radius, flank_features in ((_NEAR_RADIUS, features.near_flank), (_FAR_RADIUS, features.far_flank)):
        _fill_flank_features(window, site_offset, radius, flank_features)
    fill_repeat_features(window.reference, site_offset, site.alt, features.repeat)
