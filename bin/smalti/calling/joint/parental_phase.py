"""The parent on whose haplotype an allele lies, from the reads that link it to an inherited SNV."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import MARGIN
from smalti.alignment.pileup import HIGH_QUALITY, allocate_pileup, get_fragment_base
from smalti.alignment.realignment import ALT_ALLELE
from smalti.alignment.sites import MIN_ALT_FRAGMENTS
from smalti.alignment.support import fill_variant_pileup
from smalti.alignment.window import CoverageArray
from smalti.calling.joint.group import FATHER, MOTHER, Group, Member
from smalti.calling.scan import DiscoveredBatch

_MIN_DEPTH = 12  # reads; a heterozygous site shows one allele alone in 1 of 2,000 such pileups
_MIN_HETEROZYGOUS_FRACTION = 0.25  # of the reads, for each allele
_MAX_ABSENT_FRACTION = 0.05
_MAX_PARENTAL_VAF = 0.25  # an allele that a parent has at a higher VAF is inherited, and is not phased


def _count_bases(coverage: CoverageArray, reference_bases: NDArray[np.uint8]) -> NDArray[np.int32]:
    """Return the reads with each base, indexed by [position, base code]."""
    counts = np.pad(coverage["f1r2_allele_counts"] + coverage["f2r1_allele_counts"], ((0, 0), (0, 1)))
    counts[np.arange(len(counts)), reference_bases] = coverage["high_mapq_depth"] - coverage["mismatches"]
    return counts


def _count_nearby_bases(batch: DiscoveredBatch, position: int) -> NDArray[np.int32]:
    """Return `_count_bases` of the positions within MARGIN of `position`."""
    offset = position - batch.window.start
    span = slice(offset - MARGIN, offset + MARGIN + 1)
    return _count_bases(batch.window.coverage[span], batch.window.reference[span])


def _find_informative_snvs(
    child_counts: NDArray[np.int32], parent_counts: NDArray[np.int32]
) -> list[tuple[int, int, int]]:
    """Return the offset, the paternal base and the maternal base of each SNV whose phase the parents show.

    Args:
        child_counts: Indexed by [offset, base].
        parent_counts: Indexed by [parent, offset, base].
    """
    depths = child_counts.sum(axis=1, keepdims=True)
    has_base = (child_counts >= _MIN_HETEROZYGOUS_FRACTION * depths) & (depths >= _MIN_DEPTH)
    snvs = []
    for offset in np.flatnonzero(has_base.sum(axis=1) == 2).tolist():
        first_base, second_base = np.flatnonzero(has_base[offset]).tolist()
        parent_depths = parent_counts[:, offset].sum(axis=1, keepdims=True)
        may_have = (parent_counts[:, offset] > _MAX_ABSENT_FRACTION * parent_depths) | (
            parent_depths < _MIN_DEPTH
        )
        assignments = [
            (offset, paternal_base, maternal_base)
            for paternal_base, maternal_base in ((first_base, second_base), (second_base, first_base))
            if may_have[FATHER, paternal_base] and may_have[MOTHER, maternal_base]
        ]
        if len(assignments) == 1:
            snvs += assignments
    return snvs


def _count_site_fragments(
    batch: DiscoveredBatch, site: np.void, parent_batches: Sequence[Sequence[DiscoveredBatch]]
) -> NDArray[np.int32]:
    """Return the number of ALT fragments on each parent's haplotype."""
    position = int(site["pos"])
    child_counts = _count_nearby_bases(batch, position)
    child_counts[MARGIN : MARGIN + int(site["ref_length"])] = 0
    parent_counts = np.zeros((len(parent_batches), *child_counts.shape), np.int32)
    for counts, batches in zip(parent_counts, parent_batches, strict=True):
        for parent_batch in batches:
            if parent_batch.reads.start <= position:
                counts += _count_nearby_bases(parent_batch, position)
    fragment_counts = np.zeros(len(parent_batches), np.int32)
    if snvs := _find_informative_snvs(child_counts, parent_counts):
        pileup = allocate_pileup(batch.window.reads)
        pileup = pileup[: fill_variant_pileup(batch.window, site, pileup)]
        for fragment in pileup[(pileup["state"] == HIGH_QUALITY) & (pileup["allele"] == ALT_ALLELE)]:
            matches = np.zeros(len(parent_batches), bool)
            for offset, *parental_bases in snvs:
                base = get_fragment_base(batch.window.reads, fragment, position - MARGIN + offset)
                matches |= np.equal(parental_bases, base)
            fragment_counts += matches & ~matches.all()
    return fragment_counts


def count_parental_haplotypes(
    group: Group, batches: Sequence[DiscoveredBatch | None], sites: NDArray[np.void]
) -> NDArray[np.int32]:
    """Return the ALT fragments on each parent's haplotype, indexed by [sample, site, parent].

    Args:
        batches: Each sample's, which must not end before the last site.
        sites: Counted sites, indexed by [sample, site].
    """

    def get_batches(member: Member) -> list[DiscoveredBatch]:
        return [batch for index in member.sample_indexes if (batch := batches[index])]

    counts = np.zeros((*sites.shape, 2), np.int32)
    is_inherited_allele = sites["alt_count"] > _MAX_PARENTAL_VAF * sites["depth"]
    for family in group.families:
        for child in (member for member in family if member.parent_indexes):
            parents = [family[index] for index in child.parent_indexes]
            parent_samples = [index for parent in parents for index in parent.sample_indexes]
            is_phaseable = (sites["alt_count"] >= MIN_ALT_FRAGMENTS) & (sites["ploidy"] == 2)
            is_phaseable &= ~is_inherited_allele[parent_samples].any(axis=0)
            for index in child.sample_indexes:
                if batch := batches[index]:
                    for site_index in np.flatnonzero(is_phaseable[index]):
                        counts[index, site_index] = _count_site_fragments(
                            batch, sites[index, site_index], list(map(get_batches, parents))
                        )
    return counts
