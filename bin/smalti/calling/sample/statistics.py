"""Additive statistics of a genomic region, from which error rates and contamination are estimated."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.platforms import ILLUMINA, Platform
from smalti.alignment.records import MIN_BASE_QUALITY, MIN_MAPQ, Record, is_f1r2
from smalti.alignment.sites import UNKNOWN_CONTEXT, SiteArray, get_context
from smalti.alignment.window import (
    HIGH_MAPQ_DEPTH_COLUMN,
    MISMATCHES_COLUMN,
    CoverageArray,
    ReadWindow,
    find_most_common_alt,
)
from smalti.calling.sample.indel_statistics import CHANGE_COUNT, REPEAT_CLASS_SHAPE, add_indel_statistics
from smalti.calling.sample.repeat_substitutions import HOMOPOLYMER_CLASS_COUNT, count_homopolymer_errors
from smalti.core.jit import njit, njit_no_refcount
from smalti.core.simd import count_below

# Indexes of the read pair orientation axis.
F1R2 = 0
F2R1 = 1

GERMLINE_SITE = np.dtype(
    [
        ("depth", "i4"),
        ("alt_count", "i4"),
        ("ref_count", "i4"),
        ("ref", "u1"),
        ("alt", "u1"),
        ("is_isolated", "?"),  # far from indels, and shares no fragments with the previous site
        ("pos", "i8"),  # 0-based; negative if unknown
    ]
)

type GermlineSiteArray = NDArray[np.void]
"""An array of dtype GERMLINE_SITE."""

REGION_TOTALS = np.dtype(
    [
        ("callable_bases", "i8"),
        ("callable_depth", "i8"),  # summed over the callable bases
        ("germline_alleles", "i8"),  # alleles that are omitted from the VCF as germline
        ("read_bases", "i8", UNKNOWN_CONTEXT),  # at invariant positions, by trinucleotide
        ("errors", "i8", (UNKNOWN_CONTEXT, 4, 2)),  # high-quality mismatches there, by allele and orientation
        ("repeat_reads", "i8", REPEAT_CLASS_SHAPE),  # see `add_indel_statistics`
        ("indel_errors", "i8", (*REPEAT_CLASS_SHAPE, CHANGE_COUNT)),
        ("sampled_bases", "i8"),  # of the gapless, well-mapped reads that are centred on a callable base
        ("high_quality_bases", "i8", 2),  # those of MIN_BASE_QUALITY or more, by orientation
        ("homopolymer_reads", "i8", HOMOPOLYMER_CLASS_COUNT),  # long reads only
        ("homopolymer_errors", "i8", HOMOPOLYMER_CLASS_COUNT),
    ]
)

type RegionTotalsArray = NDArray[np.void]
"""An array of dtype REGION_TOTALS."""

# An allele within either limit is counted as sequencing error.
_MAX_ERROR_COUNT = 2
_MAX_ERROR_VAF = 0.02
# An allele within both limits is counted as DNA damage.
_MAX_DAMAGE_VAF = 0.2
_MIN_DAMAGE_ORIENTATION_RATIO = 10  # all its fragments over those in the minor orientation
_MIN_ORIENTATION_FRACTION = 0.25  # of all reads, for that orientation to count as sequenced

_MIN_GERMLINE_DEPTH = 12
_MIN_FRAGMENTS_PER_LOW_MAPQ = 20
_MIN_DEPTH_PER_INDEL = 10
_MIN_SITE_SPACING = 100  # bases; closer sites share most of their fragments
_INDEL_SEARCH_OFFSETS = np.arange(-20, 21)


class SampleStatistics(NamedTuple):
    """The statistics of one or more regions.

    Attributes:
        totals: One element.
        germline_sites: The well-mapped diploid sites with a VAF of at least 0.5.
    """

    totals: RegionTotalsArray
    germline_sites: GermlineSiteArray


def merge_statistics(region_statistics: Iterable[SampleStatistics]) -> SampleStatistics:
    """Sum the totals and concatenate the germline sites of disjoint regions."""
    totals = np.zeros(1, REGION_TOTALS)
    site_chunks = [np.empty(0, GERMLINE_SITE)]
    for statistics in region_statistics:
        totals.view(np.int64)[:] += statistics.totals.view(np.int64)
        site_chunks.append(statistics.germline_sites)
    return SampleStatistics(totals, np.concatenate(site_chunks, dtype=GERMLINE_SITE))


def is_counted_as_error(sites: SiteArray) -> NDArray[np.bool_]:
    """Return a mask of the counted SNVs whose ALT reads are too few to be excluded from the error totals."""
    max_counts = np.maximum(_MAX_ERROR_COUNT, _MAX_ERROR_VAF * sites["depth"])
    return (sites["alt_count"] <= max_counts) & (sites["spike_in_vaf"] == 0)


@njit_no_refcount
def _is_possible_variant(coverage: Record) -> bool:
    """Return whether neither sequencing error nor DNA damage explains the most frequent ALT allele."""
    allele = find_most_common_alt(coverage)
    f1r2_count = coverage.f1r2_allele_counts[allele]
    f2r1_count = coverage.f2r1_allele_counts[allele]
    alt_count = f1r2_count + f2r1_count
    if alt_count <= max(_MAX_ERROR_COUNT, _MAX_ERROR_VAF * coverage.high_mapq_depth):
        return False
    # An amplicon may be sequenced in one orientation only, and then every allele is biased.
    min_read_count = _MIN_ORIENTATION_FRACTION * coverage.high_mapq_depth
    has_both_orientations = min_read_count <= coverage.f1r2_depth <= coverage.high_mapq_depth - min_read_count
    is_biased = _MIN_DAMAGE_ORIENTATION_RATIO * min(f1r2_count, f2r1_count) < alt_count
    return not (
        has_both_orientations and is_biased and alt_count <= _MAX_DAMAGE_VAF * coverage.high_mapq_depth
    )


@njit
def _count_read_bases(
    window: ReadWindow, start_offset: int, is_callable: NDArray[np.bool_], output: RegionTotalsArray
) -> None:
    """Add the depth of every callable position, whether or not it is invariant."""
    depths = window.columns[HIGH_MAPQ_DEPTH_COLUMN][start_offset:]
    depth_by_context = np.zeros(UNKNOWN_CONTEXT + 1, np.int64)
    for index in range(len(is_callable)):
        if is_callable[index]:
            depth_by_context[get_context(window.reference, start_offset + index)] += depths[index]
    totals = output[0]
    totals.callable_bases += is_callable.sum()
    totals.callable_depth += depth_by_context.sum()
    for context in range(UNKNOWN_CONTEXT):
        totals.read_bases[context] += depth_by_context[context]


@njit_no_refcount
def _count_errors(
    reference: NDArray[np.uint8],
    offsets: NDArray[np.intp],
    offset_coverage: CoverageArray,
    output: RegionTotalsArray,
) -> None:
    """Add the mismatches at `offsets` as errors, or else subtract the depth of a possible variant."""
    totals = output[0]
    for index in range(len(offsets)):
        coverage = offset_coverage[index]
        context = get_context(reference, offsets[index])
        if context == UNKNOWN_CONTEXT:
            continue
        if _is_possible_variant(coverage):
            totals.read_bases[context] -= coverage.high_mapq_depth
            continue
        for allele in range(4):
            totals.errors[context, allele, F1R2] += coverage.f1r2_allele_counts[allele]
            totals.errors[context, allele, F2R1] += coverage.f2r1_allele_counts[allele]


@njit_no_refcount
def _count_high_quality_bases(
    window: ReadWindow, start: int, is_callable: NDArray[np.bool_], output: RegionTotalsArray
) -> None:
    totals = output[0]
    for read in window.reads.records:
        centre_index = (read.start + read.end) // 2 - start
        is_sampled = read.is_counted and read.is_gapless and read.mapq >= MIN_MAPQ
        if not (is_sampled and 0 <= centre_index < len(is_callable) and is_callable[centre_index]):
            continue
        start_index = read.base_offset + read.leading_clip
        length = read.end - read.start
        low_quality_count = count_below(
            window.reads.qualities, start_index, start_index + length, MIN_BASE_QUALITY
        )
        totals.sampled_bases += length
        totals.high_quality_bases[F1R2 if is_f1r2(read) else F2R1] += length - low_quality_count


def collect_window_statistics(
    window: ReadWindow,
    start: int,
    is_callable: NDArray[np.bool_],
    sites: SiteArray,
    platform: Platform = ILLUMINA,
) -> SampleStatistics:
    """Collect the statistics of a window's callable positions.

    Args:
        start: The 0-based position of the first element of `is_callable`.
        sites: Counted sites within the span of `is_callable`, sorted by position.
    """
    totals = np.zeros(1, REGION_TOTALS)
    start_offset = start - window.start
    _count_read_bases(window, start_offset, is_callable, totals)
    has_mismatches = window.columns[MISMATCHES_COLUMN, start_offset : start_offset + len(is_callable)] > 0
    offsets = start_offset + np.flatnonzero(is_callable & has_mismatches)
    # A loop that only copies overlaps its cache misses.
    _count_errors(window.reference, offsets, window.coverage.take(offsets), totals)
    if platform.has_long_reads:
        totals["homopolymer_reads"], totals["homopolymer_errors"] = count_homopolymer_errors(
            window, start, is_callable
        )
    else:
        _count_high_quality_bases(window, start, is_callable, totals)
    if platform.calls_indels:
        add_indel_statistics(
            window, start, is_callable, totals["repeat_reads"][0], totals["indel_errors"][0], platform
        )
    selected_sites = sites[
        (2 * sites["alt_count"] >= sites["depth"])
        & (sites["depth"] >= _MIN_GERMLINE_DEPTH)
        & (sites["ploidy"] == 2)
        & (_MIN_FRAGMENTS_PER_LOW_MAPQ * sites["low_mapq"] <= sites["fragments"])
        & is_callable[sites["pos"] - start]
    ]
    germline_sites = np.empty(len(selected_sites), GERMLINE_SITE)
    for field_name in ("depth", "alt_count", "ref_count", "ref", "alt", "pos"):
        germline_sites[field_name] = selected_sites[field_name]
    nearby_offsets = selected_sites["pos"][:, None] - window.start + _INDEL_SEARCH_OFFSETS
    indel_counts = window.coverage["indels"][nearby_offsets].sum(axis=1)
    is_spaced = np.diff(selected_sites["pos"], prepend=-np.inf) > _MIN_SITE_SPACING
    germline_sites["is_isolated"] = is_spaced & (
        _MIN_DEPTH_PER_INDEL * indel_counts < selected_sites["depth"]
    )
    return SampleStatistics(totals, germline_sites)
