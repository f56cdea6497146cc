"""Rewrites one read as if its molecule had a variant, and aligns it as bwa mem would.

The read keeps its 5' end, its length and its sequencing errors. So an insertion pushes bases off the 3' end,
and a deletion adds reference bases there. Three alignments then compete by bwa's default scores: the one with
the variant's gap, and the gapless extension of either flank, which ends in mismatches or a soft clip.
"""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.bwa_scores import (
    CLIP_PENALTY,
    GAP_EXTENSION_PENALTY,
    GAP_OPEN_PENALTY,
    MATCH_SCORE,
    MAX_SCORE_DROP,
    MISMATCH_PENALTY,
)
from smalti.alignment.cigar import (
    DELETION,
    HARD_CLIP,
    INSERTION,
    MATCH,
    REFERENCE_SKIP,
    SOFT_CLIP,
    consumes_query,
    consumes_reference,
    is_alignment_match,
    pack_operation,
    unpack_operation,
)
from smalti.alignment.records import REVERSE, SAME_AS_REFERENCE, Record, find_base_index, get_operation
from smalti.alignment.window import ReadWindow
from smalti.core.jit import njit, njit_no_refcount
from smalti.genome.bases import N

MAX_ADDED_OPERATIONS = 5
"""By one variant to a CIGAR: two clips, a gap that splits a block, and a second gap next to it."""

_UNALIGNED = -1

_COLUMN_DTYPE = np.dtype(
    [
        ("position", "i8"),  # on the contig; _UNALIGNED for an inserted or a clipped base
        ("base", "u1"),
        ("quality", "u1"),
        ("is_after_intron", "?"),  # a gap before this base is an N operation, not a deletion
    ],
    align=True,
)

type _ColumnArray = NDArray[np.void]
"""An array of _COLUMN_DTYPE: an alignment with one element for each base of the read."""


@njit_no_refcount
def _get_reference_base(window: ReadWindow, position: int) -> int:
    offset = position - window.start
    return int(window.reference[offset]) if 0 <= offset < len(window.reference) else N


@njit_no_refcount
def _load_columns(window: ReadWindow, read: Record, columns: _ColumnArray) -> None:
    position = read.start
    index = 0
    is_after_intron = False
    for operation_index in range(read.operation_count):
        operation, length = get_operation(window.reads, read, operation_index)
        if consumes_query(operation):
            for step in range(length):
                column = columns[index]
                column.position = position + step if is_alignment_match(operation) else _UNALIGNED
                column.base = window.reads.bases[read.base_offset + index]
                column.quality = window.reads.qualities[read.base_offset + index]
                column.is_after_intron = is_after_intron and step == 0
                index += 1
        is_after_intron = operation == REFERENCE_SKIP
        position += length * consumes_reference(operation)


@njit_no_refcount
def _find_aligned_range(columns: _ColumnArray) -> tuple[int, int]:
    """Return the index of the first aligned base and the index after the last; equal if there is none."""
    start_index = 0
    end_index = len(columns)
    while start_index < end_index and columns[start_index].position == _UNALIGNED:
        start_index += 1
    while start_index < end_index and columns[end_index - 1].position == _UNALIGNED:
        end_index -= 1
    return start_index, end_index


@njit_no_refcount
def _count_anchor_bases(variant: Record) -> int:
    return int(variant.alleles[0] == variant.alleles[variant.ref_length])


@njit_no_refcount
def _set_new_base(column: Record, position: int, base: int) -> None:
    """Overwrite a column but for its quality, which belongs to the sequencing cycle."""
    column.position = position
    column.base = base
    column.is_after_intron = False


@njit_no_refcount
def _splice_allele(
    window: ReadWindow, variant: Record, original: _ColumnArray, edited: _ColumnArray, step: int
) -> tuple[int, int]:
    """Replace REF by ALT in `edited`, and return the range of the ALT bases in it.

    Args:
        original: The aligned part of the read, from its 5' end.
        edited: A copy of `original`.
        step: 1 if positions increase along `original`, and -1 if they decrease.
    """
    anchor_length = _count_anchor_bases(variant)
    start = variant.pos + anchor_length
    end = variant.pos + variant.ref_length
    alt_bases = variant.alleles[variant.ref_length + anchor_length : variant.ref_length + variant.alt_length]
    first_position = start if step > 0 else end - 1
    next_position = end if step > 0 else start - 1

    allele_index = 0
    while allele_index < len(original) and (
        original[allele_index].position == _UNALIGNED
        or step * (original[allele_index].position - first_position) < 0
    ):
        allele_index += 1
    index = allele_index
    for count in range(len(alt_bases)):
        distance = count if step > 0 else len(alt_bases) - 1 - count
        position = start + distance if start + distance < end else _UNALIGNED
        is_in_molecule = position == _UNALIGNED or step * (position - original[0].position) >= 0
        if is_in_molecule and index < len(edited):
            _set_new_base(edited[index], position, alt_bases[distance])
            index += 1
    flank_index = index

    is_past_variant = False
    for source_index in range(allele_index, len(original)):
        position = original[source_index].position
        if position != _UNALIGNED and step * (position - next_position) >= 0:
            is_past_variant = True
            next_position = position + step
        if is_past_variant and index < len(edited):
            edited[index] = original[source_index]
            index += 1
    for column in edited[index:]:
        base = _get_reference_base(window, next_position)
        _set_new_base(column, _UNALIGNED if base == N else next_position, base)
        next_position += step
    return allele_index, flank_index


@njit_no_refcount
def _score_base(window: ReadWindow, base: int, position: int) -> int:
    reference_base = _get_reference_base(window, position)
    if base >= N or reference_base == N:
        return 0
    return MATCH_SCORE if base == reference_base else -MISMATCH_PENALTY


@njit_no_refcount
def _score_gap(length: int) -> int:
    return -(GAP_OPEN_PENALTY + GAP_EXTENSION_PENALTY * length) if length else 0


@njit_no_refcount
def _score_columns(window: ReadWindow, columns: _ColumnArray, start_index: int, end_index: int) -> int:
    """Score a range of a read's alignment. Each end of the read that it aligns adds CLIP_PENALTY."""
    score = 0
    previous_index = -1
    for index in range(start_index, end_index):
        column = columns[index]
        if column.position == _UNALIGNED:
            continue
        score += _score_base(window, column.base, column.position)
        score += CLIP_PENALTY * (index in (0, len(columns) - 1))
        if previous_index >= 0 and not column.is_after_intron:
            score += _score_gap(index - previous_index - 1)
            score += _score_gap(column.position - columns[previous_index].position - 1)
        previous_index = index
    return score


@njit_no_refcount
def _extend_flank(
    window: ReadWindow, columns: _ColumnArray, index: int, position: int, step: int, max_length: int
) -> tuple[int, int]:
    """Return the score and the length of the best gapless alignment from `index` at `position`."""
    score = 0
    best_score = 0
    best_length = 0
    for distance in range(max_length):
        column_index = index + step * distance
        column_position = position + step * distance
        if score < best_score - MAX_SCORE_DROP or _get_reference_base(window, column_position) == N:
            break
        score += _score_base(window, columns[column_index].base, column_position)
        score += CLIP_PENALTY * (column_index in (0, len(columns) - 1))
        if score > best_score:
            best_score = score
            best_length = distance + 1
    return best_score, best_length


@njit_no_refcount
def _align_gaplessly(columns: _ColumnArray, position: int, step: int, aligned_length: int) -> None:
    """Align the first `aligned_length` of `columns` from `position` on, and clip the others."""
    for distance in range(len(columns)):
        columns[distance].position = position + step * distance if distance < aligned_length else _UNALIGNED
        columns[distance].is_after_intron = False


@njit_no_refcount
def _choose_alignment(
    window: ReadWindow,
    variant: Record,
    columns: _ColumnArray,
    aligned_range: tuple[int, int],
    allele_range: tuple[int, int],
) -> None:
    """Replace the alignment through the variant by a flank's gapless extension, unless that scores less."""
    start_index, end_index = aligned_range
    allele_index, flank_index = allele_range
    first_position = variant.pos + _count_anchor_bases(variant)
    last_position = variant.pos + variant.ref_length - 1
    # Past an MNV the extension would be the read's own alignment, whose clipping is its aligner's choice.
    is_mnv = variant.ref_length == variant.alt_length
    max_right_length = (flank_index if is_mnv else end_index) - allele_index
    max_left_length = flank_index - (allele_index if is_mnv else start_index)

    left_score, right_length = _extend_flank(
        window, columns, allele_index, first_position, 1, max_right_length
    )
    left_score += _score_columns(window, columns, 0, allele_index)
    right_score, left_length = _extend_flank(
        window, columns, flank_index - 1, last_position, -1, max_left_length
    )
    right_score += _score_columns(window, columns, flank_index, len(columns))
    full_score = _score_columns(window, columns, 0, len(columns))
    has_left_flank = allele_index > start_index
    has_right_flank = flank_index < end_index
    if has_left_flank and left_score >= full_score and (left_score >= right_score or not has_right_flank):
        _align_gaplessly(columns[allele_index:], first_position, 1, right_length)
    elif has_right_flank and right_score >= full_score:
        _align_gaplessly(columns[:flank_index][::-1], last_position, -1, left_length)


@njit_no_refcount
def _append_operation(cigar: NDArray[np.uint32], count: int, operation: int, length: int) -> int:
    """Append to the first `count` operations of `cigar`, merging with the last, and return the new count."""
    if not length:
        return count
    if count:
        last_operation, last_length = unpack_operation(int(cigar[count - 1]))
        if last_operation == operation:
            length += last_length
            count -= 1
    cigar[count] = pack_operation(operation, length)
    return count + 1


@njit_no_refcount
def _store_columns(window: ReadWindow, read: Record, columns: _ColumnArray, cigar_offset: int) -> None:
    reads = window.reads
    cigar = reads.cigars[cigar_offset:]
    start_index, end_index = _find_aligned_range(columns)
    first_operation, first_length = get_operation(reads, read, 0)
    last_operation, last_length = get_operation(reads, read, read.operation_count - 1)
    count = _append_operation(cigar, 0, HARD_CLIP, first_length * (first_operation == HARD_CLIP))
    read.start = columns[start_index].position
    read.end = read.start
    for index in range(len(columns)):
        column = columns[index]
        reads.bases[read.base_offset + index] = column.base
        reads.qualities[read.base_offset + index] = column.quality
        if column.position == _UNALIGNED:
            count = _append_operation(
                cigar, count, INSERTION if start_index < index < end_index else SOFT_CLIP, 1
            )
        else:
            gap_operation = REFERENCE_SKIP if column.is_after_intron else DELETION
            count = _append_operation(cigar, count, gap_operation, column.position - read.end)
            count = _append_operation(cigar, count, MATCH, 1)
            read.end = column.position + 1
    read.operation_count = _append_operation(
        cigar, count, HARD_CLIP, last_length * (last_operation == HARD_CLIP)
    )
    read.cigar_offset = cigar_offset
    read.has_cigar_index = False
    read.leading_clip = start_index
    read.is_gapless = True
    for operation_index in range(read.operation_count):
        operation, _ = get_operation(reads, read, operation_index)
        read.is_gapless &= operation not in (INSERTION, DELETION, REFERENCE_SKIP)


@njit_no_refcount
def is_changed_by(window: ReadWindow, read: Record, variant: Record) -> bool:
    """Return whether a variant replaces an aligned base of a read, or lies between two.

    An SNV leaves a sequencing error unchanged.
    """
    if variant.ref_length == variant.alt_length == 1:
        base_index = find_base_index(window.reads, read, variant.pos)
        ref = _get_reference_base(window, variant.pos)
        return base_index >= 0 and window.reads.bases[base_index] in (ref, SAME_AS_REFERENCE)
    return read.start < variant.pos + variant.ref_length and read.end > variant.pos + _count_anchor_bases(
        variant
    )


@njit
def rewrite_read(window: ReadWindow, read: Record, variant: Record, cigar_offset: int) -> bool:
    """Edit a variant into one read of a window, in place, and return whether the read changed.

    An SNV changes one base and nothing else, since bwa never clips a single mismatch. Neither the window's
    coverage, nor the order of its records, nor the read's mate is updated.

    Args:
        read: An element of `window.reads.records`.
        variant: A normalized element with VARIANT_FIELDS.
        cigar_offset: Where to write the new CIGAR in `window.reads.cigars`, which must have space there for
            MAX_ADDED_OPERATIONS more operations than the read has.
    """
    if not is_changed_by(window, read, variant):
        return False
    if variant.ref_length == variant.alt_length == 1:
        window.reads.bases[find_base_index(window.reads, read, variant.pos)] = variant.alt
        return True
    original = np.empty(read.length, _COLUMN_DTYPE)
    _load_columns(window, read, original)
    edited = original.copy()
    start_index, end_index = _find_aligned_range(original)
    step = -1 if read.flag & REVERSE else 1
    allele_start, allele_end = _splice_allele(
        window, variant, original[start_index:end_index][::step], edited[start_index:end_index][::step], step
    )
    if step > 0:
        allele_range = (start_index + allele_start, start_index + allele_end)
    else:
        allele_range = (end_index - allele_end, end_index - allele_start)
    _choose_alignment(window, variant, edited, (start_index, end_index), allele_range)
    start_index, end_index = _find_aligned_range(edited)
    if start_index == end_index:
        return False
    _store_columns(window, read, edited, cigar_offset)
    return True
