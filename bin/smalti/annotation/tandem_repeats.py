"""Homopolymers and dinucleotide repeats in the reference near a site, as DeepMosaic defines them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from smalti.genome.bases import N
from smalti.genome.flanks import fetch_flanking_bases
from smalti.genome.reference import Reference

_MIN_COPY_COUNT = 4
_MAX_UNIT_LENGTH = 2
_FLANK_LENGTH = _MAX_UNIT_LENGTH * _MIN_COPY_COUNT


def find_short_repeats(
    reference: Reference, contig: str, positions: NDArray[np.int64]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return masks of the 0-based positions near a homopolymer, and of those near a dinucleotide repeat.

    A homopolymer is four equal bases within 4 bases; a dinucleotide repeat is four equal 2-mers within 8.
    """
    windows = fetch_flanking_bases(reference, contig, positions, _FLANK_LENGTH)
    return _has_tandem_repeat(windows, unit_length=1), _has_tandem_repeat(windows, unit_length=2)


def _has_tandem_repeat(windows: NDArray[np.uint8], unit_length: int) -> NDArray[np.bool_]:
    repeat_length = _MIN_COPY_COUNT * unit_length
    sequences = windows[_FLANK_LENGTH - repeat_length : _FLANK_LENGTH + repeat_length + 1]
    repeats_previous_unit = (sequences[unit_length:] == sequences[:-unit_length]) & (
        sequences[unit_length:] != N
    )
    spans = sliding_window_view(repeats_previous_unit, repeat_length - unit_length, axis=0)
    return np.asarray(spans.all(axis=2).any(axis=0))
