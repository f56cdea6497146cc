"""Minor alleles far along a site's ALT reads, which show that those reads are from a collapsed paralog."""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import MARGIN
from smalti.alignment.pileup import HIGH_QUALITY, FragmentArray, allocate_pileup, get_fragment_base
from smalti.alignment.realignment import ALT_ALLELE
from smalti.alignment.records import Record
from smalti.alignment.sites import SiteArray
from smalti.alignment.support import fill_variant_pileup
from smalti.alignment.window import ReadWindow, count_allele_reads, find_most_common_alt
from smalti.core.jit import njit_no_refcount
from smalti.genome.bases import N

_MAX_DISTANCE = 5000
"""In bases. A paralog that is 99.9% identical has about ten other alleles within it."""

_MAX_MINOR_VAF = 0.45

# A paralog's reads can take the place of one haplotype, and the heterozygous sites there then look mosaic.
# They still share their reads, so an allele in this range of VAFs is also compared with the others in it.
_MIN_BALANCED_VAF = 0.35
_MAX_BALANCED_VAF = 0.7

# Two unrelated variants on one haplotype rarely meet these limits, and three hardly ever.
_MIN_SHARED_READS = 3
_MAX_DISCORDANT_FRACTION = 0.2  # of the reads with both alleles
_MIN_LINKED_ALLELES = 2


@njit_no_refcount
def _has_same_reads(window: ReadWindow, pileup: FragmentArray, offset: int) -> bool:
    """Return whether the minor allele at a window offset is on the ALT fragments, and only on them."""
    minor_base = find_most_common_alt(window.coverage[offset])
    shared_count = 0
    discordant_count = 0
    for fragment in pileup:
        base = get_fragment_base(window.reads, fragment, window.start + offset)
        if fragment.state == HIGH_QUALITY and base != N:
            allele_count = (fragment.allele == ALT_ALLELE) + (base == minor_base)
            shared_count += allele_count == 2
            discordant_count += allele_count == 1
    return shared_count >= _MIN_SHARED_READS and discordant_count <= _MAX_DISCORDANT_FRACTION * shared_count


@njit_no_refcount
def _is_on_part_of_haplotype(site: Record) -> bool:
    """Return whether ALT spares enough of its haplotype that no heterozygous site has the same reads."""
    other_count = site.others_on_first if site.alt_on_first > site.alt_on_second else site.others_on_second
    return other_count > 2 * _MAX_DISCORDANT_FRACTION * site.alt_count


@njit_no_refcount
def _count_alleles(
    window: ReadWindow,
    sites: SiteArray,
    site_indexes: NDArray[np.int64],
    variant_offsets: NDArray[np.int64],
    ranges: NDArray[np.intp],
    pileup_buffer: FragmentArray,
) -> None:
    for index in range(len(site_indexes)):
        site = sites[site_indexes[index]]
        offsets = variant_offsets[ranges[index, 0] : ranges[index, 1]]
        if len(offsets) < _MIN_LINKED_ALLELES or not _is_on_part_of_haplotype(site):
            continue
        pileup = pileup_buffer[: fill_variant_pileup(window, site, pileup_buffer)]
        linked_count = 0
        max_vaf = _MAX_BALANCED_VAF if site.alt_count >= _MIN_BALANCED_VAF * site.depth else _MAX_MINOR_VAF
        for offset in offsets:
            coverage = window.coverage[offset]
            read_count = count_allele_reads(coverage, find_most_common_alt(coverage))
            if not _MIN_SHARED_READS <= read_count < max_vaf * coverage.high_mapq_depth:
                continue
            is_distant = abs(window.start + offset - site.pos) > MARGIN
            linked_count += is_distant and _has_same_reads(window, pileup, offset)
            if linked_count == _MIN_LINKED_ALLELES:
                site.linked_allele_count += linked_count
                break


def count_distant_linkage(window: ReadWindow, sites: SiteArray, site_indexes: NDArray[np.int64]) -> None:
    """Add to `linked_allele_count` of the sites whose ALT reads share several alleles beyond MARGIN.

    The arguments are those of `count_linkage`, which must be called first.
    """
    site_offsets = sites["pos"][site_indexes] - window.start
    start_offset = max(site_offsets.min(initial=len(window.coverage)) - _MAX_DISTANCE, 0)
    coverage = window.coverage[start_offset : site_offsets.max(initial=0) + _MAX_DISTANCE]
    variant_offsets = start_offset + np.flatnonzero(coverage["mismatches"] >= _MIN_SHARED_READS)
    ranges = np.searchsorted(
        variant_offsets, site_offsets[:, None] + np.array([-_MAX_DISTANCE, _MAX_DISTANCE])
    )
    _count_alleles(window, sites, site_indexes, variant_offsets, ranges, allocate_pileup(window.reads))
