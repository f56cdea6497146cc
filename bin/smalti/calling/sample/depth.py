"""A sample's expected read depth, and the detection of positions that deviate from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.sites import SiteArray
from smalti.core.jit import njit
from smalti.genome import regions
from smalti.genome.ploidy import is_mitochondrion

MIN_COVERED_DEPTH = 5
"""Reads. A position with fewer is treated as off target."""

MIN_CALLABLE_DEPTH = 10
"""Well-mapped reads. A position with fewer is not callable."""

# Coverage is uniform, as in a whole genome, if both of these hold.
_MAX_UNIFORM_QUARTILE_RATIO = 2.2  # third quartile of depth over first quartile
_MIN_UNIFORM_INTERIOR_FRACTION = 0.5  # of the covered positions
_INTERIOR_MARGIN = 250  # bases: half the length of a typical fragment

_MAX_UNIFORM_Z_SCORE = 4
_MIN_COEFFICIENT_OF_VARIATION = 0.1  # of depth in uniform coverage, in addition to Poisson noise
_LOCAL_SAMPLING_VARIANCE_RATIO = 0.25  # of `local_coverage` to `coverage`: it spans about four read lengths
_MAX_TARGETED_DEPTH_RATIO = 5  # to the target's depth; capture efficiency alone varies severalfold
_IQR_PER_STANDARD_DEVIATION = 1.349  # of a normal distribution


@njit
def _fill_medians(
    values: NDArray[np.int32], intervals: NDArray[np.int64], output: NDArray[np.float32]
) -> None:
    for start, end in intervals:
        output[start:end] = np.median(values[start:end])


@dataclass(frozen=True)
class DepthModel:
    """The distribution of read depth at a diploid position.

    Attributes:
        expected_depth: The typical depth, in reads.
        standard_deviation: A robust estimate, in reads; 0 for a targeted assay.
        is_uniform_coverage: True for a whole genome, False for a targeted assay.
    """

    expected_depth: float
    standard_deviation: float
    is_uniform_coverage: bool

    def get_contig_depth(self, contig: str) -> float:
        """Return the diploid depth on `contig`, or 0 where depth does not indicate copy number."""
        return self.expected_depth if self.is_uniform_coverage and not is_mitochondrion(contig) else 0.0

    def compute_target_depths(
        self, coverage: NDArray[np.integer], is_in_regions: NDArray[np.bool_]
    ) -> NDArray[np.float32]:
        """Return the median depth of each position's target: its run of covered positions in the regions.

        It is 0 wherever `is_abnormal` does not depend on it.

        Args:
            coverage: The number of reads at each of some consecutive positions.
        """
        target_depths = np.zeros(len(coverage), np.float32)
        max_depth = _MAX_TARGETED_DEPTH_RATIO * self.expected_depth
        if not self.is_uniform_coverage and coverage.max(initial=0) > max_depth:
            targets = regions.find_mask_intervals(is_in_regions & (coverage >= MIN_COVERED_DEPTH))
            _fill_medians(np.ascontiguousarray(coverage, np.int32), targets, target_depths)
        return target_depths

    def is_abnormal(
        self,
        contig: str,
        coverage: NDArray[np.integer],
        ploidy: NDArray[np.integer],
        target_depths: NDArray[np.float32] | float = 0.0,
    ) -> NDArray[np.bool_]:
        """Return a mask of the positions too deep for unique sequence or too shallow for an intact locus.

        The lower bound applies to uniform coverage only.

        Args:
            coverage: The number of reads at each position, at any MAPQ.
            ploidy: 1 or 2 for each position.
            target_depths: From `compute_target_depths`. A target may be designed to be deeper than the rest.
        """
        if is_mitochondrion(contig):
            return np.zeros(len(coverage), bool)
        if not self.is_uniform_coverage:
            return coverage > _MAX_TARGETED_DEPTH_RATIO * np.maximum(target_depths, self.expected_depth)
        is_outlier = self._is_outlier(coverage, 2)
        is_haploid = ploidy == 1
        is_outlier[is_haploid] = self._is_outlier(coverage[is_haploid], 1)
        return is_outlier

    def compute_extra_copy_log_ratio(self, contig: str, sites: SiteArray) -> NDArray[np.float64]:
        """Return the log likelihood ratio of the coverage around each site, for one extra copy against none.

        The ratio is -inf where depth does not indicate copy number.
        """
        diploid_depth = self.get_contig_depth(contig)
        if not diploid_depth:
            return np.full(len(sites), -np.inf)
        is_local = sites["local_coverage"] > 0
        coverage = np.where(is_local, sites["local_coverage"], sites["coverage"])
        sampling_variance_ratio = np.where(is_local, _LOCAL_SAMPLING_VARIANCE_RATIO, 1)
        regional_variance = np.maximum(
            self.standard_deviation**2 - diploid_depth,
            is_local * (_MIN_COEFFICIENT_OF_VARIATION * diploid_depth) ** 2,
        )

        def compute_log_density(copy_number: NDArray[np.float64]) -> NDArray[np.float64]:
            mean = diploid_depth * copy_number / 2
            # Poisson noise, plus sequence-dependent variation whose deviation is proportional to the depth.
            variance = sampling_variance_ratio * mean + regional_variance * (copy_number / 2) ** 2
            return -((coverage - mean) ** 2 / variance + np.log(variance)) / 2

        ploidy = sites["ploidy"].astype(float)
        return compute_log_density(ploidy + 1) - compute_log_density(ploidy)

    def _is_outlier(self, coverage: NDArray[np.integer], ploidy: int) -> NDArray[np.bool_]:
        mean = self.expected_depth * ploidy / 2
        min_deviation = math.sqrt(mean + (_MIN_COEFFICIENT_OF_VARIATION * mean) ** 2)
        margin = _MAX_UNIFORM_Z_SCORE * max(min_deviation, self.standard_deviation * ploidy / 2)
        # This runs on every base of a genome, and integer comparisons are several times faster.
        return (coverage > math.floor(mean + margin)) | (coverage < math.ceil(mean - margin))


def find_interior_positions(depth: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Return a mask of the positions far from any coverage gap, which are rare in a targeted assay."""
    gaps = regions.find_mask_intervals(depth < MIN_COVERED_DEPTH)
    padded_gaps = gaps + np.array([-_INTERIOR_MARGIN, _INTERIOR_MARGIN])
    return ~regions.build_interval_mask(regions.merge_intervals(padded_gaps), 0, len(depth))


def compute_targeted_depth(depths: NDArray[np.number]) -> float:
    """Return the median of `depths`, weighted by the sequenced bases, since depth tapers around targets."""
    sorted_depths = np.sort(depths)
    cumulative_bases = np.cumsum(sorted_depths)
    return float(sorted_depths[np.searchsorted(cumulative_bases, cumulative_bases[-1] / 2)])


def estimate_depth(
    depth_tracks: Sequence[NDArray[np.integer]],
    interior_base_count: int,
    specified_depth: float | None = None,
) -> DepthModel:
    """Fit a depth model to sampled windows.

    Args:
        depth_tracks: The per-base depth of each window, doubled at haploid positions.
        interior_base_count: The number of their positions that `find_interior_positions` selects.
        specified_depth: Overrides the estimate of the expected depth.
    """
    depths = np.sort(np.concatenate(depth_tracks))
    min_depth = MIN_COVERED_DEPTH if depths[-1] >= MIN_COVERED_DEPTH else 1
    depths = depths[depths >= min_depth]
    first_quartile, median, third_quartile = np.quantile(depths, [0.25, 0.5, 0.75])
    if (
        interior_base_count > _MIN_UNIFORM_INTERIOR_FRACTION * len(depths)
        and third_quartile < _MAX_UNIFORM_QUARTILE_RATIO * first_quartile
    ):
        expected_depth = specified_depth or float(median)
        deviation = (third_quartile - first_quartile) / _IQR_PER_STANDARD_DEVIATION
        return DepthModel(
            expected_depth, float(deviation * expected_depth / median), is_uniform_coverage=True
        )
    return DepthModel(specified_depth or compute_targeted_depth(depths), 0.0, is_uniform_coverage=False)
