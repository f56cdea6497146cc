"""Counts of a region's indel errors by tandem repeat class, and of the reads that could have had one."""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.discovery import count_indel_reads
from smalti.alignment.platforms import ILLUMINA, Platform
from smalti.alignment.realignment import MAX_REPEAT_LENGTH, find_locus, measure_repeat
from smalti.alignment.variant_arrays import VariantArray, get_length_changes
from smalti.alignment.window import ReadWindow
from smalti.core.jit import njit_no_refcount
from smalti.genome.bases import N

MAX_UNIT_LENGTH = 4
"""In bases. Polymerases rarely slip by a longer unit."""

MAX_TRACT_LENGTH = 23
"""In bases. Longer tracts share its class."""

REPEAT_CLASS_SHAPE = (MAX_UNIT_LENGTH + 1, MAX_TRACT_LENGTH + 1)
"""A repeat class is a unit length and a tract length. Class (0, 0) is every base outside the repeats."""

# Indexes of the change axis; each insertion follows its deletion.
# A step is one repeat unit, or one base outside the repeats.
ONE_STEP_DELETION = 0
LONGER_DELETION = 2
CHANGE_COUNT = 4

_MAX_SAMPLED_BASES = 20_000  # of each window, which bounds the cost in a genome
_MAX_SAMPLED_LONG_READ_BASES = 160_000  # their windows are several times as long
_MIN_REPEATED_BASES = 4  # in a tract, after its first unit
# An indel within either limit is counted as an error. Slippage reaches a higher VAF in a long tract,
# and in a homopolymer that long reads miscount.
_MAX_ERROR_COUNT = 2
_MAX_ERROR_VAF = 0.02
MAX_SLIPPAGE_VAF = 0.25
_MIN_SLIPPING_TRACT_LENGTH = 9
MIN_MISCOUNTED_LENGTH = 4


def classify_repeats(
    unit_lengths: NDArray[np.integer], tract_lengths: NDArray[np.integer], platform: Platform = ILLUMINA
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the repeat class of each indel, from the two lengths that `measure_repeat` gives."""
    unit_lengths = unit_lengths.astype(np.intp)
    min_lengths = np.where(
        unit_lengths == 1, platform.min_homopolymer_length, unit_lengths + _MIN_REPEATED_BASES
    )
    is_repeat = (unit_lengths > 0) & (unit_lengths <= MAX_UNIT_LENGTH) & (tract_lengths >= min_lengths)
    return unit_lengths * is_repeat, np.minimum(tract_lengths, MAX_TRACT_LENGTH).astype(np.intp) * is_repeat


def count_steps(length_changes: NDArray[np.int64], unit_classes: NDArray[np.intp]) -> NDArray[np.int64]:
    """Return each indel's length in steps, given the unit length of its repeat class."""
    return np.abs(length_changes) // np.maximum(unit_classes, 1)


def classify_changes(length_changes: NDArray[np.int64], unit_classes: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return each indel's index on the change axis."""
    is_longer = count_steps(length_changes, unit_classes) > 1
    return np.where(is_longer, LONGER_DELETION, ONE_STEP_DELETION) + (length_changes > 0)


@njit_no_refcount
def _is_primitive_unit(bases: NDArray[np.uint8], offset: int, unit_length: int) -> bool:
    """Return whether the tract at `offset` has no shorter period than `unit_length`, which is at most 4."""
    shorter_period = unit_length // 2
    for index in range(offset, offset + unit_length):
        if bases[index] != bases[index + shorter_period]:
            return True
    return unit_length == 1


@njit_no_refcount
def _count_repeat_reads(
    window: ReadWindow,
    start_offset: int,
    is_callable: NDArray[np.bool_],
    min_homopolymer_length: int,
    output: NDArray[np.int64],
) -> None:
    """Add the depth before each tract to its class, if that position is callable."""
    bases = window.reference[: start_offset + len(is_callable) + MAX_REPEAT_LENGTH]
    for unit_length in range(1, MAX_UNIT_LENGTH + 1):
        min_repeated_count = min_homopolymer_length - 1 if unit_length == 1 else _MIN_REPEATED_BASES
        repeated_count = 0
        for offset in range(max(start_offset - MAX_REPEAT_LENGTH, unit_length), len(bases)):
            is_repeated = bases[offset] == bases[offset - unit_length]
            # The rare condition is first, so that the branch is predictable.
            if repeated_count >= min_repeated_count and not is_repeated:
                tract_length = repeated_count + unit_length
                tract_offset = offset - tract_length
                anchor_index = tract_offset - 1 - start_offset
                if (
                    0 <= anchor_index < len(is_callable)
                    and is_callable[anchor_index]
                    and bases[tract_offset] != N
                    and _is_primitive_unit(bases, tract_offset, unit_length)
                ):
                    depth = window.coverage[tract_offset - 1].high_mapq_depth
                    output[unit_length, min(tract_length, MAX_TRACT_LENGTH)] += depth
            repeated_count = (repeated_count + 1) * is_repeated


@njit_no_refcount
def _measure_repeats(
    window: ReadWindow,
    indels: VariantArray,
    unit_lengths: NDArray[np.int64],
    tract_lengths: NDArray[np.int64],
) -> None:
    for index in range(len(indels)):
        unit_lengths[index], tract_lengths[index] = measure_repeat(
            indels[index], find_locus(window, indels[index])
        )


def is_indel_error(
    read_counts: NDArray[np.integer],
    depths: NDArray[np.integer],
    unit_classes: NDArray[np.intp],
    tract_classes: NDArray[np.intp],
    platform: Platform,
) -> NDArray[np.bool_]:
    """Return a mask of the indels whose reads count towards the error rate of their repeat class."""
    is_miscounted = (unit_classes == 1) & (tract_classes >= MIN_MISCOUNTED_LENGTH) & platform.has_long_reads
    may_slip = (tract_classes >= _MIN_SLIPPING_TRACT_LENGTH) | is_miscounted
    max_vafs = np.where(may_slip, MAX_SLIPPAGE_VAF, _MAX_ERROR_VAF)
    return np.asarray(read_counts <= np.maximum(_MAX_ERROR_COUNT, max_vafs * depths))


def add_indel_statistics(
    window: ReadWindow,
    start: int,
    is_callable: NDArray[np.bool_],
    repeat_reads: NDArray[np.int64],
    indel_errors: NDArray[np.int64],
    platform: Platform = ILLUMINA,
) -> None:
    """Add the counts of a window's first callable positions to two arrays.

    Args:
        start: The 0-based position of the first element of `is_callable`.
        repeat_reads: The reads at the tracts of each repeat class, or at every base for class (0, 0).
        indel_errors: The reads with an indel error, by repeat class and change.
    """
    first_index = int(is_callable.argmax())
    start += first_index
    max_length = _MAX_SAMPLED_LONG_READ_BASES if platform.has_long_reads else _MAX_SAMPLED_BASES
    is_callable = is_callable[first_index : first_index + max_length]
    start_offset = start - window.start
    repeat_reads[0, 0] += window.coverage["high_mapq_depth"][start_offset:][: len(is_callable)][
        is_callable
    ].sum()
    _count_repeat_reads(window, start_offset, is_callable, platform.min_homopolymer_length, repeat_reads)
    indels, read_counts = count_indel_reads(window, start, start + len(is_callable))
    unit_lengths, tract_lengths = np.empty((2, len(indels)), np.int64)
    _measure_repeats(window, indels, unit_lengths, tract_lengths)
    unit_classes, tract_classes = classify_repeats(unit_lengths, tract_lengths, platform)
    depths = window.coverage["high_mapq_depth"][indels["pos"] - window.start]
    is_error = is_callable[indels["pos"] - start] & is_indel_error(
        read_counts, depths, unit_classes, tract_classes, platform
    )
    changes = classify_changes(get_length_changes(indels), unit_classes)
    np.add.at(indel_errors, (unit_classes, tract_classes, changes), read_counts * is_error)
