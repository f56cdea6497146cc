"""Inference of a sample's sex from the depth and heterozygosity of its sex chromosomes."""

import numpy as np

from smalti.calling.sample.depth import MIN_COVERED_DEPTH, DepthModel, compute_targeted_depth
from smalti.calling.sample.sampled_windows import SampledWindow
from smalti.calling.sample.statistics import merge_statistics
from smalti.genome.contigs import normalize_contig_name
from smalti.genome.ploidy import Sex

_MIN_X_BASES = 5000
_MIN_Y_BASES = 1000
# Depth on X relative to the autosomes: ideally 1 in a female and 0.5 in a male.
_MIN_FEMALE_DEPTH_RATIO = 0.8
_MIN_MALE_DEPTH_RATIO = 0.3
_MAX_MALE_DEPTH_RATIO = 0.65
_Y_DEPTH_DIVISOR = 5  # a position of Y counts as covered above the autosomal depth divided by this

_MAX_HETEROZYGOUS_VAF = 0.8
# Paralogs give a male X a few false heterozygous sites, so a diploid X must have more than these.
_MIN_HETEROZYGOUS_COUNT = 4
_MIN_HETEROZYGOUS_FRACTION = 0.25  # of the germline sites
# In a targeted assay with no reads on Y. One site may be a mosaic variant.
_MAX_MALE_HETEROZYGOUS_COUNT = 1
_MAX_MALE_HETEROZYGOUS_FRACTION = 0.1


def _count_genotypes(windows: list[SampledWindow]) -> tuple[int, int]:
    """Return the number of heterozygous sites, and that of all germline sites."""
    sites = merge_statistics(window.statistics for window in windows).germline_sites
    return int((sites["alt_count"] < _MAX_HETEROZYGOUS_VAF * sites["depth"]).sum()), len(sites)


def estimate_sex(windows: list[SampledWindow], autosomal_depth: DepthModel | None) -> Sex:
    """Infer the sex. Ambiguous evidence gives "unknown", which is called as diploid.

    Args:
        windows: Sampled from X and Y, outside the pseudoautosomal regions.
        autosomal_depth: None if no autosome has reads.
    """
    x_windows = [window for window in windows if normalize_contig_name(window.contig) == "X"]
    y_windows = [window for window in windows if normalize_contig_name(window.contig) == "Y"]
    x_depths = np.concatenate(
        [np.empty(0), *(window.depth[window.depth >= MIN_COVERED_DEPTH] for window in x_windows)]
    )
    heterozygous_count, site_count = _count_genotypes(x_windows)
    is_x_heterozygous = heterozygous_count >= max(
        _MIN_HETEROZYGOUS_COUNT, _MIN_HETEROZYGOUS_FRACTION * site_count
    )

    if autosomal_depth and autosomal_depth.is_uniform_coverage and len(x_depths) >= _MIN_X_BASES:
        depth_ratio = np.median(x_depths) / autosomal_depth.expected_depth
        if depth_ratio > _MIN_FEMALE_DEPTH_RATIO:
            return "female"
        if depth_ratio < _MAX_MALE_DEPTH_RATIO and not is_x_heterozygous:
            return "male"
    if is_x_heterozygous:
        return "female"
    if autosomal_depth and not autosomal_depth.is_uniform_coverage and len(x_depths) >= _MIN_X_BASES:
        # Capture efficiency also lowers depth, so X must have half the depth and almost no heterozygous site.
        depth_ratio = compute_targeted_depth(x_depths) / autosomal_depth.expected_depth
        is_homozygous = heterozygous_count <= max(
            _MAX_MALE_HETEROZYGOUS_COUNT, _MAX_MALE_HETEROZYGOUS_FRACTION * site_count
        )
        if _MIN_MALE_DEPTH_RATIO < depth_ratio < _MAX_MALE_DEPTH_RATIO and is_homozygous:
            return "male"
    if autosomal_depth:
        min_y_depth = autosomal_depth.expected_depth / _Y_DEPTH_DIVISOR
        if (
            sum((window.is_invariant & (window.depth > min_y_depth)).sum() for window in y_windows)
            >= _MIN_Y_BASES
        ):
            return "male"
    return "unknown"
