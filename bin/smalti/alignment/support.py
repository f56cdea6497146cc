"""Allele support: the fragments at a variant of any type, each labelled with the allele that it shows."""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.pileup import (
    HIGH_QUALITY,
    LOW_BASE_QUALITY,
    LOW_MAPQ,
    MATES_DISAGREE,
    UNPHASED,
    FragmentArray,
    fill_pileup,
)
from smalti.alignment.realignment import (
    ALT_ALLELE,
    NO_ALLELE,
    OTHER_ALLELE,
    REF_ALLELE,
    SEARCH_DISTANCE,
    Locus,
    classify_read,
    find_locus,
    is_near_locus,
    realign_read,
    score_alignment,
)
from smalti.alignment.records import MIN_BASE_QUALITY, MIN_MAPQ, NOT_COVERED, Record, find_first_overlap
from smalti.alignment.variant_arrays import VariantArray
from smalti.alignment.window import ReadWindow
from smalti.core.jit import as_int64, njit, njit_no_refcount
from smalti.genome.bases import N

MAX_MISALIGNED_LENGTH = 100
"""In bases. An aligner opens a gap or clips, rather than misalign a longer end of a read."""


@njit_no_refcount
def _find_nearby_reads(window: ReadWindow, variant: Record, locus: Locus) -> range:
    records = window.reads.records
    first_index = find_first_overlap(records, variant.pos - SEARCH_DISTANCE)
    end_index = first_index
    max_start = variant.pos + locus.comparison_end + SEARCH_DISTANCE
    while end_index < len(records) and records[end_index].start < max_start:
        end_index += 1
    return range(first_index, end_index)


@njit_no_refcount
def _fill_realigned_fragment(
    window: ReadWindow, read_index: int, variant: Record, locus: Locus, fragment: Record
) -> bool:
    """Merge a read and its mate into `fragment`. Return False if it has no allele, or an earlier mate has."""
    records = window.reads.records
    read = records[read_index]
    allele, quality, base_index = classify_read(window, read, variant, locus)
    if allele == NO_ALLELE:
        return False
    fragment.mate_base_index = NOT_COVERED
    mates_disagree = False
    if read.mate >= 0:
        mate = records[read.mate]
        mate_allele, mate_quality, mate_base_index = classify_read(window, mate, variant, locus)
        if mate_allele != NO_ALLELE:
            if read.mate < read_index:
                return False
            mates_disagree = (
                allele != mate_allele
                and min(quality, mate_quality) >= MIN_BASE_QUALITY
                and min(read.mapq, mate.mapq) >= MIN_MAPQ
            )
            fragment.mate_base_index = mate_base_index
            if (int(mate.mapq >= MIN_MAPQ), mate_quality) > (int(read.mapq >= MIN_MAPQ), quality):
                fragment.mate_base_index = base_index
                read_index = read.mate
                allele = mate_allele
                quality = mate_quality
                base_index = mate_base_index

    fragment.read_index = read_index
    fragment.base_index = base_index
    fragment.base = N
    fragment.allele = allele
    fragment.quality = quality
    fragment.haplotype = UNPHASED
    if records[read_index].mapq < MIN_MAPQ:
        fragment.state = LOW_MAPQ
    elif mates_disagree:
        fragment.state = MATES_DISAGREE
    else:
        fragment.state = HIGH_QUALITY if quality >= MIN_BASE_QUALITY else LOW_BASE_QUALITY
    return True


@njit_no_refcount
def fill_variant_pileup(window: ReadWindow, variant: Record, pileup_buffer: FragmentArray) -> int:
    """Write the fragments that span a variant to the start of `pileup_buffer`, and return their count.

    Each fragment's `allele` is set: by its base at an SNV, and by realignment at any other type.

    Args:
        variant: An element with VARIANT_FIELDS, such as a site.
    """
    if variant.ref_length == variant.alt_length == 1:
        fragment_count = fill_pileup(window.reads, variant.pos, pileup_buffer)
        ref = window.reference[variant.pos - window.start]
        for fragment in pileup_buffer[:fragment_count]:
            if fragment.base == variant.alt:
                fragment.allele = ALT_ALLELE
            else:
                fragment.allele = REF_ALLELE if fragment.base == ref else OTHER_ALLELE
        return fragment_count
    locus = find_locus(window, variant)
    fragment_count = 0
    for read_index in _find_nearby_reads(window, variant, locus):
        fragment_count += _fill_realigned_fragment(
            window, read_index, variant, locus, pileup_buffer[fragment_count]
        )
    return fragment_count


@njit
def _list_alt_reads(window: ReadWindow, indel: Record) -> NDArray[np.int64]:
    """Return the indexes of the reads that show `indel`."""
    locus = find_locus(window, indel)
    nearby_reads = _find_nearby_reads(window, indel, locus)
    read_indexes = np.empty(len(nearby_reads), np.int64)
    count = 0
    for read_index in nearby_reads:
        read_indexes[count] = read_index
        count += classify_read(window, window.reads.records[read_index], indel, locus)[0] == ALT_ALLELE
    return read_indexes[:count].copy()


@njit_no_refcount
def _is_explained_by(
    window: ReadWindow, indel: Record, alt_reads: NDArray[np.int64], other: Record, loses_ties: bool
) -> bool:
    """Return whether most `alt_reads` of `indel` also have `other`, and fit its haplotype better."""
    locus = find_locus(window, indel)
    other_locus = find_locus(window, other)
    shared_count = 0
    excess_cost = 0
    for read_index in alt_reads:
        read = window.reads.records[read_index]
        other_allele, _, other_index = classify_read(window, read, other, other_locus)
        if other_allele == ALT_ALLELE:
            allele, _, anchor_index = classify_read(window, read, indel, locus)
            shared_count += 1
            start_index = min(anchor_index, other_index)
            end_index = max(anchor_index + locus.comparison_end, other_index + other_locus.comparison_end)
            end_index = min(end_index, read.base_offset + read.length)
            excess_cost += score_alignment(window, indel, allele, anchor_index, start_index, end_index)[0]
            excess_cost -= score_alignment(window, other, allele, other_index, start_index, end_index)[0]
    return 2 * shared_count > len(alt_reads) and (excess_cost > 0 or (excess_cost == 0 and loses_ties))


@njit
def find_redundant_indels(window: ReadWindow, indels: VariantArray) -> NDArray[np.bool_]:
    """Return a mask of the sorted `indels` that are a worse description of the reads of an overlapping one.

    A miscalled base in a long insertion, or a complex event, gives several alleles that the same reads fit.
    """
    is_redundant = np.zeros(len(indels), np.bool_)
    # Most indels overlap no other, and in deep reads some overlap hundreds. So reads are listed on demand.
    alt_reads = [np.empty(0, np.int64)] * len(indels)
    is_listed = np.zeros(len(indels), np.bool_)
    for index in range(len(indels)):
        indel = indels[index]
        end = indel.pos + find_locus(window, indel).comparison_end
        for other_index in range(index + 1, len(indels)):
            other = indels[other_index]
            if other.pos >= end:
                break
            # Realignment already tells apart the lengths of one repeat.
            length_difference = indel.alt_length - indel.ref_length - (other.alt_length - other.ref_length)
            if other.pos == indel.pos and length_difference:
                continue
            for listed_index in (index, other_index):
                if not is_listed[listed_index]:
                    alt_reads[listed_index] = _list_alt_reads(window, indels[listed_index])
                    is_listed[listed_index] = True
            if _is_explained_by(window, other, alt_reads[other_index], indel, True):
                is_redundant[other_index] = True
            elif _is_explained_by(window, indel, alt_reads[index], other, False):
                is_redundant[index] = True
    return is_redundant


@njit_no_refcount
def trim_misaligned_ends(window: ReadWindow, indels: VariantArray) -> None:
    """Narrow the trusted range of each read that has one of `indels` but was aligned without its gap.

    The mismatches in such a read's end are not SNVs.
    """
    records = window.reads.records
    for indel in indels:
        locus = find_locus(window, indel)
        for read_index in _find_nearby_reads(window, indel, locus):
            read = records[read_index]
            right_length = read.end - (indel.pos + locus.first_difference)
            left_length = indel.pos + indel.ref_length - read.start
            if min(left_length, right_length) > MAX_MISALIGNED_LENGTH or not is_near_locus(
                read, indel, locus
            ):
                continue
            realignment = realign_read(window, read, indel, locus, as_int64(0))
            if realignment.allele != ALT_ALLELE or realignment.cigar_length_change:
                continue
            if realignment.anchor_index != realignment.left_index:
                if left_length <= MAX_MISALIGNED_LENGTH:
                    read.trusted_start = max(read.trusted_start, read.start + left_length)
            elif right_length <= MAX_MISALIGNED_LENGTH:
                read.trusted_end = min(read.trusted_end, read.end - right_length)
