"""Sites, each one ALT allele of any type, and their fragment counts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smalti.alignment.allele_counts import AlleleCountsArray, count_alleles
from smalti.alignment.pileup import HIGH_QUALITY, LOW_MAPQ, FragmentArray, allocate_pileup
from smalti.alignment.realignment import ALT_ALLELE, REF_ALLELE, find_locus, measure_repeat
from smalti.alignment.records import REVERSE, is_f1r2
from smalti.alignment.support import fill_variant_pileup
from smalti.alignment.variant_arrays import (
    VARIANT_FIELDS,
    VariantArray,
    convert_variants,
    create_snvs,
    is_snv,
)
from smalti.alignment.window import DEPTH_COLUMN, MISMATCHES_COLUMN, ReadWindow
from smalti.core.jit import njit_no_refcount
from smalti.genome.bases import A, C, G, N, T

MIN_ALT_FRAGMENTS = 2
"""One fragment cannot be distinguished from a sequencing error."""

MIN_VAF = 0.005
"""The lower bound of the caller's prior on a mosaic variant's VAF."""

LOCAL_COVERAGE_RADIUS = 400
"""In bases; under MARGIN. The mean coverage within it shows copy number better than one position's does."""

UNKNOWN_CONTEXT = 64
"""The context code of a trinucleotide that contains an N."""

_MIN_SCORED_LOG_LIKELIHOOD_RATIO = 8.0
"""In nats, against sequencing error. Below it a site cannot pass at any mutation burden."""

# An allele is germline beyond doubt at these VAFs. A diploid one must also be within three standard
# deviations of 0.5, or above it.
_MIN_HETEROZYGOUS_VAF = 0.35
_MIN_HEMIZYGOUS_VAF = 0.97

# Fragments without ALT on ALT's haplotype form a third haplotype, if they reach both limits.
_MIN_THIRD_HAPLOTYPE_COUNT = 4
_MIN_THIRD_HAPLOTYPE_FRACTION = 0.06  # of that haplotype's fragments

SITE_DTYPE = np.dtype(
    [
        *VARIANT_FIELDS,
        ("context", "u1"),  # the reference trinucleotide as a base-4 number, or UNKNOWN_CONTEXT
        ("repeat_unit_length", "u1"),  # of an indel, in bases; see `measure_repeat`
        ("repeat_length", "u1"),
        ("ploidy", "u1"),
        ("is_downsampled", "?"),  # the reads were downsampled
        ("is_hotspot", "?"),  # the user listed the allele as known
        ("spike_in_vaf", "f4"),  # the spike-in VAF; 0 at a site that was not edited
        ("coverage", "i4"),  # reads, at any MAPQ and base quality
        ("local_coverage", "f4"),  # its mean within LOCAL_COVERAGE_RADIUS; 0 for long reads, or if unknown
        ("target_depth", "f4"),  # the typical coverage of the site's target; 0 unless a panel has a deep one
        ("fragments", "i4"),  # fragments, at any MAPQ and base quality
        ("low_mapq", "i4"),
        ("depth", "i4"),  # high-quality fragments, as are all the counts below
        ("ref_count", "i4"),
        ("alt_count", "i4"),
        ("ref_forward", "i4"),
        ("ref_f1r2", "i4"),
        ("alt_forward", "i4"),
        ("alt_f1r2", "i4"),  # F1R2
        ("alt_quality", "f4"),  # the mean base quality, or the mean quality of the realignments
        ("error", "f4"),  # the mean probability, from base quality, of one specific miscall; SNVs only
        ("alt_on_first", "i4"),  # fragments on each haplotype of the nearest phase block
        ("alt_on_second", "i4"),
        ("others_on_first", "i4"),
        ("others_on_second", "i4"),
        ("linked_allele_count", "i4"),  # nearby minor alleles that are linked to ALT
        ("close_linked_allele_count", "i4"),  # those of them that one mutational event may have caused
        ("unlinked_allele_count", "i4"),  # nearby minor alleles that are not linked
        ("is_encoded", "?"),
        ("score", "f4"),  # the network's log odds of a true allele, minus its threshold; NaN if not scored
    ]
)

type SiteArray = NDArray[np.void]
"""An array of SITE_DTYPE, on one contig."""

NO_SITES = np.empty(0, SITE_DTYPE)


def concatenate_sites(site_arrays: Sequence[SiteArray]) -> SiteArray:
    """Join arrays of sites. Without the dtype, numpy would derive it field by field, in Python."""
    return np.concatenate(site_arrays, dtype=SITE_DTYPE)


def convert_to_sites(variants: VariantArray) -> SiteArray:
    """Create a site with no counts and no score for each variant."""
    sites = convert_variants(variants, SITE_DTYPE)
    sites["score"] = np.nan
    sites["context"] = UNKNOWN_CONTEXT
    return sites


def create_sites(positions: NDArray[np.int64], alts: ArrayLike) -> SiteArray:
    """Create SNV sites with no counts and no score. Counting them sets their REF.

    Args:
        positions: 0-based positions on one contig.
        alts: The base code of each site's ALT allele.
    """
    return convert_to_sites(create_snvs(positions, 0, alts))


def find_alleles(window: ReadWindow, start: int, end: int, min_vaf: float = 0.0) -> SiteArray:
    """Create an uncounted site for each SNV with at least MIN_ALT_FRAGMENTS high-quality reads.

    Args:
        window: Must contain `[start, end)`.
        start: The first 0-based position to search.
        end: The position after the last.
        min_vaf: The minimum fraction of the reads that must have the allele.
    """
    mismatch_counts = window.columns[MISMATCHES_COLUMN, start - window.start : end - window.start]
    offsets = start - window.start + np.flatnonzero(mismatch_counts >= MIN_ALT_FRAGMENTS)
    coverage = window.coverage.take(offsets)
    min_read_counts = np.maximum(MIN_ALT_FRAGMENTS, min_vaf * coverage["high_mapq_depth"])[:, None]
    row_indexes, alts = np.nonzero(
        coverage["f1r2_allele_counts"] + coverage["f2r1_allele_counts"] >= min_read_counts
    )
    return create_sites(offsets[row_indexes] + window.start, alts)


def count_fragments(window: ReadWindow, sites: SiteArray) -> None:
    """Set the REF base, the sequence context and the fragment counts of uncounted `sites`, in place."""
    is_snv_site = is_snv(sites)
    _copy_reference_fields(window, sites)
    snv_indexes = np.flatnonzero(is_snv_site)
    _copy_counts(sites, snv_indexes, count_alleles(window, sites["pos"][snv_indexes]))
    if len(snv_indexes) < len(sites):
        _count_realigned_fragments(window, sites, np.flatnonzero(~is_snv_site), allocate_pileup(window.reads))


@njit_no_refcount
def get_context(reference_bases: NDArray[np.uint8], offset: int) -> int:
    """Return the code of the trinucleotide centred on `offset`, or UNKNOWN_CONTEXT."""
    left_base = int(reference_bases[offset - 1])
    centre_base = int(reference_bases[offset])
    right_base = int(reference_bases[offset + 1])
    if max(left_base, centre_base, right_base) == N:
        return UNKNOWN_CONTEXT
    return 16 * left_base + 4 * centre_base + right_base


@njit_no_refcount
def _copy_reference_fields(window: ReadWindow, sites: SiteArray) -> None:
    for site in sites:
        offset = site.pos - window.start
        site.ref = window.reference[offset]
        site.context = get_context(window.reference, offset)
        site.coverage = window.coverage[offset].depth
        if not window.is_phased:
            start_offset = max(offset - LOCAL_COVERAGE_RADIUS, 0)
            depths = window.columns[DEPTH_COLUMN][start_offset : offset + LOCAL_COVERAGE_RADIUS + 1]
            site.local_coverage = depths.sum() / len(depths)


@njit_no_refcount
def _count_realigned_fragments(
    window: ReadWindow, sites: SiteArray, site_indexes: NDArray[np.int64], pileup_buffer: FragmentArray
) -> None:
    for site_index in site_indexes:
        site = sites[site_index]
        site.repeat_unit_length, site.repeat_length = measure_repeat(site, find_locus(window, site))
        site.fragments = fill_variant_pileup(window, site, pileup_buffer)
        alt_quality_sum = 0
        for fragment in pileup_buffer[: site.fragments]:
            site.low_mapq += fragment.state == LOW_MAPQ
            if fragment.state != HIGH_QUALITY:
                continue
            read = window.reads.records[fragment.read_index]
            site.depth += 1
            if fragment.allele == REF_ALLELE:
                site.ref_count += 1
                site.ref_forward += not read.flag & REVERSE
                site.ref_f1r2 += is_f1r2(read)
            elif fragment.allele == ALT_ALLELE:
                site.alt_count += 1
                site.alt_forward += not read.flag & REVERSE
                site.alt_f1r2 += is_f1r2(read)
                alt_quality_sum += fragment.quality
        site.alt_quality = alt_quality_sum / max(site.alt_count, 1)


@njit_no_refcount
def _copy_counts(sites: SiteArray, site_indexes: NDArray[np.int64], allele_counts: AlleleCountsArray) -> None:
    for index in range(len(site_indexes)):
        site = sites[site_indexes[index]]
        counts = allele_counts[index]
        base_counts = counts.base_counts
        site.fragments = counts.fragment_count
        site.low_mapq = counts.low_mapq_count
        site.depth = base_counts[A] + base_counts[C] + base_counts[G] + base_counts[T]
        if site.ref != N:
            site.ref_count = base_counts[site.ref]
            site.ref_forward = counts.forward_counts[site.ref]
            site.ref_f1r2 = counts.f1r2_counts[site.ref]
        site.alt_count = base_counts[site.alt]
        site.alt_forward = counts.forward_counts[site.alt]
        site.alt_f1r2 = counts.f1r2_counts[site.alt]
        site.alt_quality = counts.quality_sums[site.alt] / max(site.alt_count, 1)
        site.error = counts.error_sum / max(site.depth, 1)


def count_other_fragments(sites: SiteArray) -> NDArray[np.int32]:
    """Count each site's high-quality fragments that have neither REF nor ALT."""
    return sites["depth"] - sites["ref_count"] - sites["alt_count"]


def _has_third_haplotype(sites: SiteArray) -> NDArray[np.bool_]:
    is_on_first = sites["alt_on_first"] > sites["alt_on_second"]
    alt_count = np.where(is_on_first, sites["alt_on_first"], sites["alt_on_second"])
    other_count = np.where(is_on_first, sites["others_on_first"], sites["others_on_second"])
    return (np.minimum(alt_count, other_count) >= _MIN_THIRD_HAPLOTYPE_COUNT) & (
        other_count >= _MIN_THIRD_HAPLOTYPE_FRACTION * (alt_count + other_count)
    )


def is_clearly_germline(sites: SiteArray) -> NDArray[np.bool_]:
    """Return a mask of the sites whose VAF is too high for a mosaic variant, unless phase shows one.

    Args:
        sites: Counted sites; reads alt_count, depth, ploidy and any haplotype counts.
    """
    alt_count = sites["alt_count"]
    depth = sites["depth"]
    is_germline_if_diploid = (alt_count >= _MIN_HETEROZYGOUS_VAF * depth) & (
        depth - 2 * alt_count < 3 * np.sqrt(depth)
    )
    is_germline_if_diploid &= ~_has_third_haplotype(sites)
    is_germline_if_haploid = alt_count >= _MIN_HEMIZYGOUS_VAF * depth
    return (alt_count > 0) & np.where(sites["ploidy"] == 2, is_germline_if_diploid, is_germline_if_haploid)


def select_sites_to_score(sites: SiteArray) -> NDArray[np.bool_]:
    """Return a mask of the sites that neither germline variation nor sequencing error explains.

    Args:
        sites: Counted sites; reads alt_count, depth, alt_quality and ploidy.
    """
    alt_count = sites["alt_count"]
    depth = sites["depth"]
    vaf = np.maximum(alt_count / np.maximum(depth, 1), MIN_VAF)
    error_rate = 10 ** (-sites["alt_quality"] / 10) / 3
    log_likelihood_ratio = alt_count * np.log1p(vaf / error_rate) - depth * vaf
    exceeds_error = log_likelihood_ratio > _MIN_SCORED_LOG_LIKELIHOOD_RATIO
    return (alt_count >= MIN_ALT_FRAGMENTS) & exceeds_error & ~is_clearly_germline(sites)
