"""Read-backed phasing of a site's fragments, and linkage of its ALT allele to nearby minor alleles."""

import math

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import MARGIN
from smalti.alignment.pileup import (
    HIGH_QUALITY,
    UNPHASED,
    FragmentArray,
    allocate_pileup,
    get_fragment_base,
)
from smalti.alignment.realignment import ALT_ALLELE, OTHER_ALLELE
from smalti.alignment.records import ReadArray, Record, is_trusted
from smalti.alignment.sites import SiteArray, is_clearly_germline
from smalti.alignment.support import MAX_MISALIGNED_LENGTH, fill_variant_pileup
from smalti.alignment.window import ReadWindow, count_allele_reads, find_most_common_alt
from smalti.core.jit import njit_no_refcount
from smalti.genome.bases import N

UNLINKED_ALLELE_RADIUS = 100
"""In bases. Unlinked minor alleles measure local noise, so distant ones are not counted."""

_MAX_SAME_EVENT_DISTANCE = 10
"""In bases. One mutational event often changes several bases within this distance."""

# Both limits bound the time spent on one site.
_MAX_PHASING_SITES = 6
_MAX_LINKED_ALLELES = 8

MAX_MINOR_VAF = 0.3
"""An allele at this VAF or above may be heterozygous."""

_MIN_HIGH_VAF_DEPTH = 40
"""Fewer short fragments cannot show a third haplotype at a VAF that is close to 0.5."""

# The first of the two haplotype numbers of a phase block; see FRAGMENT_DTYPE.
_NEAREST_BLOCK = 0
_OTHER_BLOCK = 2


@njit_no_refcount
def is_heterozygous(coverage: Record) -> bool:
    """Return whether one element of COVERAGE_DTYPE has a single ALT allele at a VAF consistent with 0.5."""
    # Both counts include bases of any quality, so their ratio is unbiased.
    mismatch_count = coverage.mismatches
    depth = coverage.high_mapq_depth
    if mismatch_count < 4 or not 0.25 * depth <= mismatch_count <= 0.75 * depth:
        return False
    # Three binomial standard deviations, plus an allowance for reference bias.
    is_balanced = abs(mismatch_count - depth / 2) <= 1.5 * math.sqrt(depth) + 0.03 * depth
    return (
        is_balanced and count_allele_reads(coverage, find_most_common_alt(coverage)) >= 0.7 * mismatch_count
    )


@njit_no_refcount
def _get_allele_index(window: ReadWindow, fragment: Record, offset: int, alt: int) -> int:
    """Return 1 if the fragment has `alt` at a window offset, 0 if it has REF, and otherwise UNPHASED."""
    base = get_fragment_base(window.reads, fragment, window.start + offset)
    if base == alt:
        return 1
    return 0 if base == window.reference[offset] else UNPHASED


@njit_no_refcount
def _extend_phase(window: ReadWindow, pileup: FragmentArray, offset: int, has_block: bool) -> bool:
    """Phase more fragments by the heterozygous site at `offset`.

    Returns:
        False if no fragment covers the site, or if the site conflicts with the existing phase.
    """
    alt = find_most_common_alt(window.coverage[offset])
    cis_count = 0
    trans_count = 0
    nearest_block_count = 0
    informative_count = 0
    for fragment in pileup:
        allele_index = _get_allele_index(window, fragment, offset, alt)
        if allele_index == UNPHASED:
            continue
        informative_count += 1
        if fragment.haplotype != UNPHASED:
            cis_count += allele_index == fragment.haplotype % 2
            trans_count += allele_index != fragment.haplotype % 2
            nearest_block_count += fragment.haplotype < _OTHER_BLOCK
    if not informative_count or 4 * min(cis_count, trans_count) > max(cis_count, trans_count):
        return False
    block = _NEAREST_BLOCK if not has_block or nearest_block_count >= 2 else _OTHER_BLOCK
    for fragment in pileup:
        if fragment.haplotype == UNPHASED:
            allele_index = _get_allele_index(window, fragment, offset, alt)
            if allele_index != UNPHASED:
                fragment.haplotype = block + (allele_index ^ (trans_count > cis_count))
    return True


@njit_no_refcount
def _copy_read_haplotypes(records: ReadArray, pileup: FragmentArray) -> None:
    """Set `haplotype` from whole reads. The block of most of them, by majority vote, is the nearest."""
    nearest_block = UNPHASED
    vote_count = 0
    for fragment in pileup:
        haplotype = records[fragment.read_index].haplotype
        if haplotype != UNPHASED:
            nearest_block = nearest_block if vote_count else haplotype // 2
            vote_count += 1 if haplotype // 2 == nearest_block else -1
    for fragment in pileup:
        haplotype = records[fragment.read_index].haplotype
        if haplotype != UNPHASED:
            block = _NEAREST_BLOCK if haplotype // 2 == nearest_block else _OTHER_BLOCK
            fragment.haplotype = block + haplotype % 2


@njit_no_refcount
def phase_fragments(window: ReadWindow, position: int, pileup: FragmentArray, ref_length: int = 1) -> None:
    """Set `haplotype` in the pileup at `position`, from heterozygous sites within MARGIN, nearest first.

    Long reads are already phased, across their whole length.

    Args:
        ref_length: The length of the variant at `position`, whose own bases must not phase it.
    """
    if window.is_phased:
        _copy_read_haplotypes(window.reads.records, pileup)
        return
    site_offset = position - window.start
    phasing_site_count = 0
    for step in range(2, 2 * MARGIN + 2):
        # The distances are -1, +1, -2, +2 and so on.
        offset = site_offset + (step // 2 if step % 2 else -(step // 2))
        if is_heterozygous(window.coverage[offset]) and not site_offset < offset < site_offset + ref_length:
            phasing_site_count += _extend_phase(window, pileup, offset, phasing_site_count > 0)
            if phasing_site_count == _MAX_PHASING_SITES:
                return


@njit_no_refcount
def _is_misaligned(window: ReadWindow, site: Record, fragment: Record, position: int) -> bool:
    """Return whether a fragment's read has `position` in an end that is misaligned across a nearby indel."""
    read = window.reads.records[fragment.read_index]
    is_near = abs(position - site.pos) <= MAX_MISALIGNED_LENGTH
    return is_near and read.start <= position < read.end and not is_trusted(read, position)


@njit_no_refcount
def _count_carriers(
    window: ReadWindow, site: Record, pileup: FragmentArray, is_alt: bool, offset: int, minor_base: int
) -> tuple[int, int]:
    """Count the ALT, or non-ALT, fragments with any base at `offset`, and those with `minor_base`."""
    position = window.start + offset
    depth = 0
    carrier_count = 0
    for fragment in pileup:
        is_selected = fragment.state == HIGH_QUALITY and (fragment.allele == ALT_ALLELE) == is_alt
        if is_selected and not _is_misaligned(window, site, fragment, position):
            base = get_fragment_base(window.reads, fragment, position)
            depth += base != N
            carrier_count += base == minor_base
    return depth, carrier_count


@njit_no_refcount
def _is_linked(window: ReadWindow, site: Record, pileup: FragmentArray, offset: int, minor_base: int) -> bool:
    """Return whether most ALT fragments, and few of the others, have `minor_base` at `offset`."""
    alt_depth, alt_carrier_count = _count_carriers(window, site, pileup, True, offset, minor_base)
    if alt_carrier_count < max(2, 0.7 * alt_depth):
        return False
    other_depth, other_carrier_count = _count_carriers(window, site, pileup, False, offset, minor_base)
    return other_carrier_count <= 0.1 * other_depth and other_depth >= 4


@njit_no_refcount
def _count_haplotypes(window: ReadWindow, site: Record, pileup: FragmentArray) -> None:
    # A long read that fits neither allele of an indel usually has an error, and may well be of ALT.
    ignores_other_alleles = window.is_phased and site.ref_length != site.alt_length
    site.alt_on_first = site.alt_on_second = site.others_on_first = site.others_on_second = 0
    for fragment in pileup:
        if fragment.state == HIGH_QUALITY and not (ignores_other_alleles and fragment.allele == OTHER_ALLELE):
            is_alt = fragment.allele == ALT_ALLELE
            site.alt_on_first += is_alt and fragment.haplotype == 0
            site.alt_on_second += is_alt and fragment.haplotype == 1
            site.others_on_first += not is_alt and fragment.haplotype == 0
            site.others_on_second += not is_alt and fragment.haplotype == 1


@njit_no_refcount
def _count_minor_alleles(window: ReadWindow, site: Record, pileup: FragmentArray) -> None:
    site_offset = site.pos - window.start
    min_read_count = max(2, site.alt_count // 3)
    for offset in range(site_offset - MARGIN, site_offset + MARGIN + 1):
        coverage = window.coverage[offset]
        is_minor = min_read_count <= coverage.mismatches < MAX_MINOR_VAF * coverage.high_mapq_depth
        if site_offset <= offset < site_offset + site.ref_length or not is_minor:
            continue
        minor_base = find_most_common_alt(coverage)
        if count_allele_reads(coverage, minor_base) < min_read_count:
            continue
        if site.linked_allele_count < _MAX_LINKED_ALLELES and _is_linked(
            window, site, pileup, offset, minor_base
        ):
            site.linked_allele_count += 1
            distance = max(site_offset - offset, offset - (site_offset + site.ref_length - 1))
            site.close_linked_allele_count += distance <= _MAX_SAME_EVENT_DISTANCE
        elif abs(offset - site_offset) <= UNLINKED_ALLELE_RADIUS:
            site.unlinked_allele_count += 1


@njit_no_refcount
def _count_linkage(
    window: ReadWindow,
    sites: SiteArray,
    site_indexes: NDArray[np.int64],
    pileup_buffer: FragmentArray,
    counts_minor_alleles: bool,
) -> None:
    for site_index in site_indexes:
        site = sites[site_index]
        pileup = pileup_buffer[: fill_variant_pileup(window, site, pileup_buffer)]
        phase_fragments(window, site.pos, pileup, site.ref_length)
        _count_haplotypes(window, site, pileup)
        if counts_minor_alleles:
            _count_minor_alleles(window, site, pileup)


def count_linkage(window: ReadWindow, sites: SiteArray, site_indexes: NDArray[np.int64]) -> None:
    """Set the haplotype counts and the linked and unlinked allele counts of some sites, in place.

    Args:
        window: The window in which the sites were counted.
        sites: Counted sites whose linked and unlinked allele counts are still 0.
        site_indexes: The indexes in `sites` to process.
    """
    _count_linkage(window, sites, site_indexes, allocate_pileup(window.reads), True)


def phase_high_vaf_sites(window: ReadWindow, sites: SiteArray) -> None:
    """Set the haplotype counts of the counted `sites` that only phase can distinguish from germline."""
    is_deep = (sites["depth"] >= _MIN_HIGH_VAF_DEPTH) | window.is_phased
    is_deep_minor_allele = is_deep & (2 * sites["alt_count"] < sites["depth"])
    site_indexes = np.flatnonzero(is_deep_minor_allele & is_clearly_germline(sites))
    if len(site_indexes):
        _count_linkage(window, sites, site_indexes, allocate_pileup(window.reads), False)
