"""The aligned reads that can give no evidence, counted by reason."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from smalti.alignment.decoder import MISSING_NAME_HASH
from smalti.alignment.records import (
    DUPLICATE,
    FAILED_QC,
    MIN_BASE_QUALITY,
    SECONDARY,
    SUPPLEMENTARY,
    UNMAPPED,
    ReadArray,
    ReadBuffer,
)
from smalti.calling.sample.depth import MIN_CALLABLE_DEPTH
from smalti.core.errors import InputError, Source

REASON_DESCRIPTIONS = {
    "no_name": "have no name (QNAME is *), so that mates cannot be paired",
    "failed_qc": "are marked as failing quality control",
    "duplicate": "are marked as duplicates (amplicon reads must be left unmarked)",
    "no_qualities": "have no bases or no base qualities (SEQ or QUAL is *)",
    "low_qualities": f"have no base of quality {MIN_BASE_QUALITY} or more",
}
"""A read is counted under the first reason that applies. The keys are stored in profiles and QC reports."""

MIN_REPORTED_FRACTION = 0.5
"""Of the reads. A reason that affects fewer is ordinary: half of an exome's reads may be duplicates."""

_MIN_REJECTED_FRACTION = 0.8
"""Of the reads. With this many unusable, a sample is rejected unless the rest are deep enough to call."""


class ReadUsability(NamedTuple):
    """The primary alignments of a window.

    Attributes:
        unusable_counts: By key of REASON_DESCRIPTIONS.
        deep_position_count: The positions at which all reads reach the callable depth.
        usable_position_count: Those at which the usable reads do.
    """

    read_count: int
    unusable_counts: Counter[str]
    deep_position_count: int
    usable_position_count: int


def _count_deep_positions(records: ReadArray, start: int, end: int) -> int:
    length = end - start
    start_counts = np.bincount((records["start"] - start).clip(0, length), minlength=length + 1)
    end_counts = np.bincount((records["end"] - start).clip(0, length), minlength=length + 1)
    return int(np.count_nonzero(np.cumsum(start_counts - end_counts) >= MIN_CALLABLE_DEPTH))


def assess_reads(reads: ReadBuffer, start: int, end: int) -> ReadUsability:
    """Classify the reads of a batch that spans the 0-based `[start, end)`."""
    records = reads.records[reads.records["flag"] & (UNMAPPED | SECONDARY | SUPPLEMENTARY) == 0]
    base_ranges = np.column_stack([records["base_offset"], records["base_offset"] + records["length"]])
    used_qualities = reads.qualities[: base_ranges.max(initial=0) + 1]
    max_qualities = np.maximum.reduceat(used_qualities, base_ranges.ravel())[::2]
    is_excluded = ~records["is_counted"]
    masks_by_reason = {
        "no_name": records["name"] == MISSING_NAME_HASH,
        "failed_qc": records["flag"] & FAILED_QC != 0,
        "duplicate": is_excluded & (records["flag"] & DUPLICATE != 0),
        "no_qualities": is_excluded,
        "low_qualities": max_qualities < MIN_BASE_QUALITY,
    }
    is_usable = np.ones(len(records), bool)
    unusable_counts: Counter[str] = Counter()
    for reason, is_affected in masks_by_reason.items():
        unusable_counts[reason] = int(np.count_nonzero(is_affected & is_usable))
        is_usable &= ~is_affected
    return ReadUsability(
        len(records),
        unusable_counts,
        _count_deep_positions(records, start, end),
        _count_deep_positions(records[is_usable], start, end),
    )


def describe_unusable_reads(reason: str, fraction: float) -> str:
    """Return a clause such as "95% of the reads are marked as duplicates"."""
    return f"{fraction:.0%} of the reads {REASON_DESCRIPTIONS[reason]}"


def compute_unusable_fractions(windows: Iterable[ReadUsability]) -> dict[str, float]:
    """Return the fraction of the reads under each reason that occurs, the most frequent first."""
    counts: Counter[str] = Counter()
    read_count = 0
    for window in windows:
        counts += window.unusable_counts
        read_count += window.read_count
    return {reason: count / read_count for reason, count in counts.most_common()}


def check_usable_reads(path: Source, windows: list[ReadUsability]) -> None:
    """Raise an InputError that names the reason if nearly all reads are unusable, and too few remain."""
    fractions = compute_unusable_fractions(windows)
    usable_position_count = sum(window.usable_position_count for window in windows)
    deep_position_count = sum(window.deep_position_count for window in windows)
    if sum(fractions.values()) >= _MIN_REJECTED_FRACTION and 2 * usable_position_count <= deep_position_count:
        reason, fraction = next(iter(fractions.items()))
        raise InputError(path, f"has too few usable reads: {describe_unusable_reads(reason, fraction)}")
