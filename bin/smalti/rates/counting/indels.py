"""Counting of a window's indels, and of the repeat tracts in which they could occur."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from smalti.core.jit import as_int64, njit, njit_inline, njit_no_refcount
from smalti.genome.bases import N
from smalti.rates.counting.kmers import NO_SITE
from smalti.rates.counting.scanner import ScannedWindow
from smalti.rates.counting.selection import AlleleArray
from smalti.rates.covariates.bins import COVARIATE_FLANK
from smalti.rates.indels import (
    MIN_TRACT_LENGTHS_BY_UNIT,
    NON_REPEAT_CONTEXT,
    IndelCounts,
    IndelRates,
    classify_indels,
    classify_tracts,
)

_BITS_PER_WORD = 64
_PLANE_COUNT = N.bit_length()
_UNKNOWN_PLANE = _PLANE_COUNT - 1
_MAX_UNIT_LENGTH = max(MIN_TRACT_LENGTHS_BY_UNIT)


def count_indels(window: ScannedWindow) -> IndelCounts:
    """Count a window's indels and tracts. Each belongs to the site of the base before it."""
    counts = IndelCounts.zeros()
    counts.sites[NON_REPEAT_CONTEXT] = window.gap_sites.sum()
    _, tract_contexts = _locate_tracts(window)
    counts.sites[:] += np.bincount(tract_contexts, minlength=len(counts.sites))
    indexes = window.indels["position"] + COVARIATE_FLANK - window.start
    np.add.at(counts.mutations.ravel(), classify_alleles(window.padded_sequence, indexes, window.indels), 1)
    return counts


def predict_site_indels(window: ScannedWindow, rates: IndelRates) -> NDArray[np.float64]:
    """Predict the number of indels that belong to each of a window's positions."""
    context_rates = rates.compute_context_rates()
    site_rates = (window.kmer_codes != NO_SITE) * context_rates[NON_REPEAT_CONTEXT]
    offsets, contexts = _locate_tracts(window)
    np.add.at(site_rates, offsets, context_rates[contexts])
    return site_rates


def classify_alleles(
    sequence: NDArray[np.uint8], indexes: NDArray[np.int64], indels: AlleleArray
) -> NDArray[np.int64]:
    """Return the class of each of `indels`, whose positions are at `indexes` in `sequence`."""
    tract_lengths = np.empty(len(indels), np.int64)
    _measure_tracts(sequence, indexes, indels, tract_lengths)
    return classify_indels(indels["length_change"], indels["unit_length"], tract_lengths)


def _locate_tracts(window: ScannedWindow) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the offset in the window of the site before each tract, and the tract's context."""
    offset_chunks = []
    context_chunks = []
    planes = pack_bit_planes(window.padded_sequence)
    for unit_length, (min_length, *_) in MIN_TRACT_LENGTHS_BY_UNIT.items():
        starts, ends = find_tracts(window.padded_sequence, planes, unit_length, min_length).T
        offsets = starts - 1 - COVARIATE_FLANK
        is_counted = (offsets >= 0) & (offsets < len(window.kmer_codes))
        is_counted &= window.kmer_codes.take(offsets, mode="clip") != NO_SITE
        offset_chunks.append(offsets[is_counted])
        context_chunks.append(classify_tracts(unit_length, (ends - starts)[is_counted]))
    return np.concatenate(offset_chunks), np.concatenate(context_chunks)


def pack_bit_planes(sequence: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Return (bit of the base code, word): that bit of 64 bases in each word, padded with words of N."""
    padded_sequence = np.full((len(sequence) // _BITS_PER_WORD + 3) * _BITS_PER_WORD, N, np.uint8)
    padded_sequence[: len(sequence)] = sequence
    planes = [np.packbits(padded_sequence & 1 << bit, bitorder="little") for bit in range(_PLANE_COUNT)]
    return np.array(planes).view("<u8")


@njit_inline
def _shift_words(low_word: np.uint64, high_word: np.uint64, bit_count: int) -> np.uint64:
    """Return the word that starts at bit `bit_count`, from 0 to 63, of `low_word`."""
    return low_word >> np.uint64(bit_count) | high_word << np.uint64(1) << np.uint64(63 - bit_count)


@njit_inline
def _find_matches(planes: NDArray[np.uint64], word_index: int, unit_length: int) -> np.uint64:
    """Return a word with a bit for each base, which is set if the base is known and recurs one unit later."""
    mismatches = planes[_UNKNOWN_PLANE, word_index]
    for plane in range(_PLANE_COUNT):
        word = planes[plane, word_index]
        mismatches |= word ^ _shift_words(word, planes[plane, word_index + 1], unit_length)
    return ~mismatches


@njit
def find_tracts(
    sequence: NDArray[np.uint8], planes: NDArray[np.uint64], unit_length: int, min_length: int
) -> NDArray[np.int64]:
    """Find the intervals of the maximal tracts of `min_length` bases or more, with a unit of up to four.

    A tract at the first base, whose start is unknown, is left out.

    Args:
        planes: The result of `pack_bit_planes` for `sequence`.
    """
    min_run_length = min_length - unit_length
    tracts = np.empty((len(sequence) // (min_run_length + 1) + 1, 2), np.int64)
    tract_count = 0
    # Up to four bases, a unit that repeats a shorter one repeats that of half its length, rounded down.
    period = unit_length // 2
    previous_word = ~np.uint64(0)
    next_word = _find_matches(planes, 0, unit_length)
    for word_index in range(planes.shape[1] - 2):
        word = next_word
        next_word = _find_matches(planes, word_index + 1, unit_length)
        start_bits = ~_shift_words(previous_word, word, _BITS_PER_WORD - 1)
        previous_word = word
        for offset in range(min_run_length):
            start_bits &= _shift_words(word, next_word, offset)
        while start_bits:
            bit = as_int64(trailing_zeros(start_bits))
            start_bits &= start_bits - np.uint64(1)
            start = word_index * _BITS_PER_WORD + bit
            end = start + unit_length + as_int64(trailing_zeros(~_shift_words(word, next_word, bit)))
            # Only a run that is longer than a word continues.
            while end < len(sequence) and sequence[end] == sequence[end - unit_length]:
                end += 1
            is_primitive = period == 0
            for unit_index in range(start, start + unit_length - period):
                is_primitive |= sequence[unit_index] != sequence[unit_index + period]
            tracts[tract_count, 0] = start
            tracts[tract_count, 1] = end
            tract_count += is_primitive
    return tracts[:tract_count]


@njit_no_refcount
def _measure_tracts(
    sequence: NDArray[np.uint8],
    indexes: NDArray[np.int64],
    indels: AlleleArray,
    tract_lengths: NDArray[np.int64],
) -> None:
    """Fill `tract_lengths`."""
    for row in range(len(indels)):
        indel = indels[row]
        origin = indexes[row] + indel.indel_offset
        tract_lengths[row] = 0
        if indel.unit_length > _MAX_UNIT_LENGTH:
            continue
        for direction in (1, -1):
            index = origin + min(direction, 0)
            while 0 <= index < len(sequence):
                unit_index = (index - origin) % indel.unit_length
                if sequence[index] != indel.indel_bases >> 2 * unit_index & 3:
                    break
                tract_lengths[row] += 1
                index += direction
