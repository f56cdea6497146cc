"""The substitution errors of long reads in homopolymers and tandem repeats.

A long read often miscounts a repeat. Where two such errors meet, or one meets a germline indel, the aligner
reports a substitution. So the rate is far higher in and beside a repeat than the trinucleotide predicts.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from smalti.alignment.sites import SiteArray
from smalti.alignment.variant_arrays import is_snv
from smalti.alignment.window import ReadWindow
from smalti.calling.sample.indel_statistics import MAX_SLIPPAGE_VAF, MAX_TRACT_LENGTH

HOMOPOLYMER_CLASS_COUNT = MAX_TRACT_LENGTH + 1
"""A position's class is the length of the longest homopolymer that contains it or adjoins it."""

_MIN_ERROR_PRONE_LENGTH = 5
"""In bases. The trinucleotide accounts for a shorter homopolymer."""

_MAX_SAMPLED_BASES = 100_000  # of each window, which bounds the cost in a genome
_ERROR_PSEUDOCOUNT = 1

# An SNV is in a tandem repeat if a nearby stretch of this many bases nearly equals a shifted copy of itself.
_MAX_PERIOD = 6
_PERIODIC_LENGTH = 14
_MIN_PERIODIC_MATCHES = 12

# The repeat is gapped if this fraction of the reads open a gap within this many bases.
_MIN_GAPPED_FRACTION = 0.25
_GAP_RADIUS = 12


def _classify_positions(bases: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Return the class of each element along the last axis but the first and the last."""
    is_run_start = np.ones(bases.shape, bool)
    is_run_start[..., 1:] = bases[..., 1:] != bases[..., :-1]
    run_indexes = np.cumsum(is_run_start) - 1
    lengths = np.bincount(run_indexes).clip(max=MAX_TRACT_LENGTH)[run_indexes].reshape(bases.shape)
    return np.maximum(np.maximum(lengths[..., :-2], lengths[..., 2:]), lengths[..., 1:-1])


def _find_periods(flanks: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Return the shortest period of a tandem repeat in each row, or 0 if it has none."""
    periods = np.zeros(len(flanks), np.intp)
    for period in range(_MAX_PERIOD, 0, -1):
        is_match = flanks[:, period:] == flanks[:, :-period]
        match_counts = sliding_window_view(is_match, _PERIODIC_LENGTH, axis=1).sum(axis=2)
        periods[(match_counts >= _MIN_PERIODIC_MATCHES).any(axis=1)] = period
    return periods


def measure_snv_repeats(window: ReadWindow, sites: SiteArray) -> None:
    """Set two fields of each SNV, in place.

    `repeat_length` is its position's class. `repeat_unit_length` is the period of a gapped tandem repeat
    around it, or 0.
    """
    snv_indexes = np.flatnonzero(is_snv(sites))
    offsets = sites["pos"][snv_indexes, None] - window.start

    def get_flanks(values: NDArray[Any], radius: int) -> NDArray[Any]:
        return values[offsets + np.arange(-radius, radius + 1)]

    classes = _classify_positions(get_flanks(window.reference, MAX_TRACT_LENGTH))
    sites["repeat_length"][snv_indexes] = classes[:, MAX_TRACT_LENGTH - 1]
    gap_counts = get_flanks(window.coverage["indels"], _GAP_RADIUS).sum(axis=1)
    is_gapped = gap_counts >= _MIN_GAPPED_FRACTION * sites["coverage"][snv_indexes]
    periods = _find_periods(get_flanks(window.reference, _PERIODIC_LENGTH + _MAX_PERIOD))
    sites["repeat_unit_length"][snv_indexes] = periods * is_gapped


def count_homopolymer_errors(
    window: ReadWindow, start: int, is_callable: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the reads and their high-quality mismatches by class, at a window's first callable positions.

    Args:
        start: The 0-based position of the first element of `is_callable`.
    """
    offsets = start - window.start + np.flatnonzero(is_callable)[:_MAX_SAMPLED_BASES]
    first_offset = offsets.min(initial=len(window.reference)) - MAX_TRACT_LENGTH
    bases = window.reference[first_offset : offsets.max(initial=0) + MAX_TRACT_LENGTH + 1]
    classes = _classify_positions(bases)[offsets - first_offset - 1]
    is_error_prone = classes >= _MIN_ERROR_PRONE_LENGTH
    coverage = window.coverage[offsets[is_error_prone]]
    mismatch_counts = (coverage["f1r2_allele_counts"] + coverage["f2r1_allele_counts"]).sum(axis=1)
    is_invariant = mismatch_counts <= MAX_SLIPPAGE_VAF * coverage["high_mapq_depth"]
    read_counts, error_counts = (
        np.bincount(classes[is_error_prone], counts * is_invariant, HOMOPOLYMER_CLASS_COUNT).astype(np.int64)
        for counts in (coverage["high_mapq_depth"], mismatch_counts)
    )
    return read_counts, error_counts


def estimate_homopolymer_rates(
    read_counts: NDArray[np.int64], error_counts: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return the error probability in each class, which is 0 in those of short homopolymers.

    One substitution takes most of a position's errors, so the rate is not divided among the three. It never
    falls with length, so that a class with few reads takes the rate of a shorter one.
    """
    rates = (error_counts + _ERROR_PSEUDOCOUNT * (read_counts > 0)) / np.maximum(read_counts, 1)
    return np.maximum.accumulate(rates)
