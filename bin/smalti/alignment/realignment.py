"""Local realignment of a read to the REF and the ALT haplotype of an indel or an MNV.

The aligner's CIGAR only places the read. It is then compared, without gaps, with both haplotypes, anchored on
either side of the variant. So soft-clipped bases count, and equivalent alignments give the same allele.
"""

from typing import NamedTuple

from smalti.alignment.cigar import consumes_query, consumes_reference
from smalti.alignment.records import MIN_BASE_QUALITY, ReadBuffer, Record, get_operation, seek_operation
from smalti.alignment.window import ReadWindow
from smalti.core.jit import as_int64, njit_inline, njit_no_refcount
from smalti.core.simd import find_mismatch
from smalti.genome.bases import N

# What a read or a fragment shows at a variant.
REF_ALLELE = 0
ALT_ALLELE = 1
OTHER_ALLELE = 2
NO_ALLELE = 3

MAX_REPEAT_LENGTH = 200
"""In bases. No short read spans a longer tandem repeat with its flanks."""

SEARCH_DISTANCE = 20
"""In bases. An aligner may start a soft clip this far before the variant that caused it."""

_FLANK_LENGTH = 10
"""Bases that are compared on each side of the variant and its repeat."""

_MIN_FLANK_LENGTH = 3
"""Bases that a read needs on each side to be counted."""

_MIN_DIAGNOSTIC_LENGTH = 6
"""A read must show this many bases of a longer indel. A higher limit would discard clipped reads."""

_MAX_MISMATCH_COST = 40
"""Phred-scaled. No single base is trusted further."""

_BASES_PER_TOLERATED_MISMATCH = 16
"""A long allele or repeat may contain a sequencing error or an SNV."""

_MAX_FLANK_MISMATCHES = 3

_MAX_MARGIN = 60
"""Phred-scaled. It exceeds any base quality that is trusted, so a larger margin need not be measured."""

_NO_COST_LIMIT = 1 << 30


class Locus(NamedTuple):
    """The extent of a variant, as distances in bases from its first position.

    Attributes:
        first_difference: Where the two haplotypes first differ. For an indel that is past any tandem repeat.
        diagnostic_end: A read must reach this to be counted. It is the same for both alleles, so that the
            VAF is unbiased.
        comparison_end: The end of the sequence that is compared.
    """

    first_difference: int
    diagnostic_end: int
    comparison_end: int


class Realignment(NamedTuple):
    """The best alignment of one read.

    Attributes:
        allele: REF_ALLELE or ALT_ALLELE.
        anchor_index: The index in `ReadBuffer.bases` that aligns to the variant's first position. It is
            outside the read if the read does not cover that position.
        cost: The summed quality of the mismatches.
        margin: The Phred-scaled likelihood ratio over the other allele.
        left_index: The index of the variant's first position according to the CIGAR.
        cigar_length_change: The net number of bases that the CIGAR inserts across the variant and its repeat.
    """

    allele: int
    anchor_index: int
    cost: int
    margin: int
    left_index: int
    cigar_length_change: int


@njit_inline
def _get_haplotype_base(window: ReadWindow, variant: Record, allele: int, distance: int) -> int:
    """Return the base of the REF or the ALT haplotype at a `distance` from the variant's first position."""
    if allele == ALT_ALLELE and distance >= 0:
        if distance < variant.alt_length:
            return as_int64(variant.alleles[variant.ref_length + distance])
        distance += variant.ref_length - variant.alt_length
    offset = variant.pos - window.start + distance
    return as_int64(window.reference[offset]) if 0 <= offset < len(window.reference) else N


@njit_no_refcount
def find_locus(window: ReadWindow, variant: Record) -> Locus:
    """Return the extent of a variant that is not an SNV."""
    distance = 0
    while distance < MAX_REPEAT_LENGTH and (
        _get_haplotype_base(window, variant, REF_ALLELE, distance)
        == _get_haplotype_base(window, variant, ALT_ALLELE, distance)
    ):
        distance += 1
    length_change = abs(variant.alt_length - variant.ref_length)
    substituted_end = as_int64(min(variant.ref_length, variant.alt_length))
    diagnostic_end = max(distance + min(length_change, _MIN_DIAGNOSTIC_LENGTH), substituted_end)
    return Locus(distance, diagnostic_end, max(distance, substituted_end) + length_change + _FLANK_LENGTH)


@njit_no_refcount
def measure_repeat(variant: Record, locus: Locus) -> tuple[int, int]:
    """Return the length of an indel's repeat unit, and that of the reference's tract of it, in bases.

    The unit is the shortest sequence that the inserted or deleted bases are copies of. The tract is empty for
    an insertion of new sequence. Both are 0 for a variant that is not a pure indel.
    """
    length_change = variant.alt_length - variant.ref_length
    if min(variant.ref_length, variant.alt_length) > 1 or not locus.first_difference:
        return 0, 0
    bases = variant.alleles[1 + (length_change > 0) :][: abs(length_change)]
    unit_length = 1
    index = 1
    while index < len(bases):
        if len(bases) % unit_length == 0 and bases[index] == bases[index - unit_length]:
            index += 1
        else:
            unit_length += 1
            index = unit_length
    return unit_length, locus.first_difference - 1 - min(length_change, 0)


@njit_inline
def _project_position(reads: ReadBuffer, read: Record, position: int) -> int:
    """Return the base index at `position` by the CIGAR, extended without gaps beyond the alignment's ends."""
    if read.is_gapless:
        return read.base_offset + read.leading_clip + position - read.start
    first_index, block_start, base_index = seek_operation(reads, read, position)
    projected_index = base_index
    for operation_index in range(first_index, read.operation_count):
        operation, length = get_operation(reads, read, operation_index)
        if consumes_reference(operation):
            projected_index = base_index + (position - block_start) * consumes_query(operation)
            block_start += length
            if position < block_start:
                break
        base_index += length * consumes_query(operation)
    return projected_index


@njit_inline
def _skip_matches(
    window: ReadWindow, variant: Record, allele: int, anchor_index: int, start_index: int, end_index: int
) -> int:
    """Return the first base index in a range that may differ from a haplotype, or `end_index`."""
    shift = variant.pos - window.start - anchor_index
    if allele == ALT_ALLELE:
        if start_index >= anchor_index + variant.alt_length:
            shift += variant.ref_length - variant.alt_length
        else:
            end_index = min(end_index, anchor_index)
    end_index = min(end_index, len(window.reference) - shift)
    if start_index >= end_index or start_index + shift < 0:
        return start_index
    return find_mismatch(window.reads.bases, window.reference, shift, start_index, end_index)


@njit_inline
def _sum_mismatches(
    window: ReadWindow,
    variant: Record,
    allele: int,
    anchor_index: int,
    base_range: tuple[int, int],
    max_cost: int,
) -> tuple[int, int]:
    cost = 0
    mismatch_count = 0
    base_index, end_index = base_range
    while cost < max_cost:
        base_index = _skip_matches(window, variant, allele, anchor_index, base_index, end_index)
        if base_index >= end_index:
            break
        base = window.reads.bases[base_index]
        expected_base = _get_haplotype_base(window, variant, allele, base_index - anchor_index)
        if base != expected_base and max(base, expected_base) < N:
            quality = as_int64(window.reads.qualities[base_index])
            cost += min(quality, _MAX_MISMATCH_COST)
            mismatch_count += quality >= MIN_BASE_QUALITY
        base_index += 1
    return cost, mismatch_count


@njit_no_refcount
def score_alignment(
    window: ReadWindow, variant: Record, allele: int, anchor_index: int, start_index: int, end_index: int
) -> tuple[int, int]:
    """Return the summed quality of the mismatches in a range of bases, and the count of high-quality ones."""
    base_range = (start_index, end_index)
    return _sum_mismatches(window, variant, allele, anchor_index, base_range, as_int64(_NO_COST_LIMIT))


@njit_no_refcount
def is_near_locus(read: Record, variant: Record, locus: Locus) -> bool:
    """Return whether a counted read, with its soft clips, may overlap the variant."""
    return (
        read.is_counted
        and read.end > variant.pos - SEARCH_DISTANCE
        and read.start < variant.pos + locus.comparison_end + SEARCH_DISTANCE
    )


@njit_inline
def realign_read(
    window: ReadWindow, read: Record, variant: Record, locus: Locus, max_margin: int
) -> Realignment:
    """Return the allele whose haplotype fits a read better. A tie goes to REF.

    Args:
        max_margin: The comparison with ALT stops once REF is better by this much.
    """
    length_change = variant.alt_length - variant.ref_length
    right_distance = max(locus.first_difference - min(length_change, 0), as_int64(variant.ref_length))
    left_index = _project_position(window.reads, read, variant.pos)
    right_index = _project_position(window.reads, read, variant.pos + right_distance) - right_distance
    # A longer gap, such as an intron, says nothing of where the other side of the variant is.
    if abs(right_index - left_index) > MAX_REPEAT_LENGTH // 2:
        right_index = left_index
    shifted_index = right_index - length_change
    start_index = max(min(left_index, right_index, shifted_index) - _FLANK_LENGTH, read.base_offset)
    end_index = max(left_index, right_index, shifted_index) + locus.comparison_end
    end_index = min(end_index, read.base_offset + read.length)
    base_range = (start_index, end_index)

    ref_cost, ref_index = _align_allele(
        window, variant, as_int64(REF_ALLELE), (left_index, right_index), base_range, as_int64(_NO_COST_LIMIT)
    )
    alt_cost, alt_index = _align_allele(
        window, variant, as_int64(ALT_ALLELE), (left_index, shifted_index), base_range, ref_cost + max_margin
    )
    cigar_length_change = right_index - left_index
    if alt_cost < ref_cost:
        return Realignment(
            ALT_ALLELE, alt_index, alt_cost, ref_cost - alt_cost, left_index, cigar_length_change
        )
    return Realignment(REF_ALLELE, ref_index, ref_cost, alt_cost - ref_cost, left_index, cigar_length_change)


@njit_inline
def _align_allele(
    window: ReadWindow,
    variant: Record,
    allele: int,
    anchor_indexes: tuple[int, int],
    base_range: tuple[int, int],
    max_cost: int,
) -> tuple[int, int]:
    """Return the lowest cost of a haplotype, anchored on the left or on the right, and that anchor index."""
    left_index, right_index = anchor_indexes
    left_cost, _ = _sum_mismatches(window, variant, allele, left_index, base_range, max_cost)
    if left_cost and right_index != left_index:
        right_cost, _ = _sum_mismatches(
            window, variant, allele, right_index, base_range, min(left_cost, max_cost)
        )
        if right_cost < left_cost:
            return right_cost, right_index
    return left_cost, left_index


@njit_no_refcount
def classify_read(window: ReadWindow, read: Record, variant: Record, locus: Locus) -> tuple[int, int, int]:
    """Return the allele that a read shows, its Phred quality, and the base index of the variant's position.

    The allele is NO_ALLELE if the read does not span the locus, and OTHER_ALLELE if neither haplotype fits.
    """
    if not is_near_locus(read, variant, locus):
        return NO_ALLELE, 0, 0
    realignment = realign_read(window, read, variant, locus, as_int64(_MAX_MARGIN))
    allele, anchor_index, cost, margin, _, cigar_length_change = realignment
    read_end = read.base_offset + read.length
    diagnostic_end = anchor_index + locus.diagnostic_end
    if anchor_index - _MIN_FLANK_LENGTH < read.base_offset or diagnostic_end + _MIN_FLANK_LENGTH > read_end:
        return NO_ALLELE, 0, 0

    start_index = max(anchor_index - _FLANK_LENGTH, read.base_offset)
    end_index = min(anchor_index + locus.comparison_end, read_end)
    mismatch_count = (
        score_alignment(window, variant, allele, anchor_index, start_index, end_index)[1] if cost else 0
    )
    quality_sum = 0
    for base_index in range(anchor_index, diagnostic_end):
        quality_sum += window.reads.qualities[base_index]
    quality = quality_sum // locus.diagnostic_end
    if mismatch_count:
        _, inner_count = score_alignment(window, variant, allele, anchor_index, anchor_index, diagnostic_end)
        length_change = (variant.alt_length - variant.ref_length) * (allele == ALT_ALLELE)
        if (
            inner_count > locus.diagnostic_end // _BASES_PER_TOLERATED_MISMATCH
            or mismatch_count - inner_count > _MAX_FLANK_MISMATCHES
            or cigar_length_change not in (0, length_change)
        ):
            return OTHER_ALLELE, quality, anchor_index
    return allele, min(quality, margin), anchor_index
