"""Random small variants of each type, for spike-ins and simulated mosaics.

The proportions of the indels are rounded from 1,063 de novo indels of chromosome 20 (An et al. 2018,
Halldorsson et al. 2019, Yuen et al. 2017).
"""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.variant_arrays import (
    VariantArray,
    argsort_variants,
    create_snvs,
    create_variants,
)
from smalti.genome.bases import N, decode_bases
from smalti.genome.variants import MAX_INDEL_LENGTH, VariantType, count_left_shift

SUBSTITUTION_MASKS = (1, 2, 2, 3)
"""XOR with a base code gives ALT. 2 is the transition, drawn half of the time, roughly as in humans."""

_DELETION_FRACTION = 0.6
_REPEAT_FRACTION = 0.25  # of the indels, which add or remove whole units of a tandem repeat
_DUPLICATION_FRACTION = 0.4  # of the other insertions, which copy the bases that follow them
_SINGLE_UNIT_PROBABILITY = 0.75  # the parameter of the geometric distribution of the number of units
_REPEAT_LENGTH_EXPONENT = 1.5  # a repeat's mutation rate is proportional to this power of its length

_MIN_REPEAT_LENGTH = 6  # bases
_MIN_REPEAT_COPIES = 3
_MAX_REPEAT_PERIOD = 6  # bases

_INDEL_LENGTH_WEIGHTS = np.arange(1, MAX_INDEL_LENGTH + 1) ** -1.5
_INDEL_LENGTH_PROBABILITIES = _INDEL_LENGTH_WEIGHTS / _INDEL_LENGTH_WEIGHTS.sum()
"""From length 1 on. 43% of the indels outside repeats have one base, and 14% have over ten."""

_MNV_LENGTH_PROBABILITIES = {2: 0.8, 3: 0.15, 4: 0.05}

_MAX_DRAWS_PER_VARIANT = 20

type _Alleles = tuple[int, NDArray[np.uint8], NDArray[np.uint8]]
"""An offset in the reference, and the base codes of REF and ALT."""


def _find_repeats(reference_bases: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Return the (start, period, length) of each exact short tandem repeat, with its shortest period."""
    chunks = []
    for period in range(1, _MAX_REPEAT_PERIOD + 1):
        is_match = reference_bases[period:] == reference_bases[:-period]
        starts, ends = np.flatnonzero(np.diff(is_match, prepend=False, append=False)).reshape(-1, 2).T
        lengths = ends - starts + period
        is_repeat = lengths >= max(_MIN_REPEAT_LENGTH, _MIN_REPEAT_COPIES * period)
        chunks.append(np.column_stack([starts, np.full_like(starts, period), lengths])[is_repeat])
    repeats = np.concatenate(chunks)
    _, first_indexes = np.unique(repeats[:, 0], return_index=True)
    return repeats[first_indexes]


class _VariantSampler:
    """Draws alleles whose first position is eligible before left-alignment."""

    def __init__(
        self, reference_bases: NDArray[np.uint8], is_eligible: NDArray[np.bool_], rng: np.random.Generator
    ) -> None:
        self._bases = reference_bases
        self._offsets = np.flatnonzero(is_eligible)
        self._rng = rng
        repeats = _find_repeats(reference_bases)
        starts, _, lengths = repeats.T
        is_usable = is_eligible[starts - 1] & (starts > 0)
        self._repeats = repeats[is_usable]
        self._cumulative_weights = np.cumsum(lengths[is_usable] ** _REPEAT_LENGTH_EXPONENT)

    def _draw_offset(self) -> int:
        return int(self._offsets[self._rng.integers(len(self._offsets))])

    def draw_mnv(self) -> _Alleles:
        """Draw a substitution of several consecutive bases."""
        offset = self._draw_offset()
        length = self._rng.choice(list(_MNV_LENGTH_PROBABILITIES), p=list(_MNV_LENGTH_PROBABILITIES.values()))
        ref = self._bases[offset : offset + length]
        return offset, ref, ref ^ self._rng.choice(SUBSTITUTION_MASKS, len(ref)).astype(np.uint8)

    def draw_indel(self, is_deletion: bool) -> _Alleles:
        """Draw a left-aligned indel. Its offset is -1 if it has no anchor base."""
        rng = self._rng
        if len(self._repeats) and rng.random() < _REPEAT_FRACTION:
            index = np.searchsorted(self._cumulative_weights, rng.random() * self._cumulative_weights[-1])
            start, period, repeat_length = self._repeats[index].tolist()
            max_unit_count = min(repeat_length, MAX_INDEL_LENGTH) // period
            length = period * min(rng.geometric(_SINGLE_UNIT_PROBABILITY), max_unit_count)
            changed_bases = self._bases[start : start + length]
        else:
            start = self._draw_offset() + 1
            length = 1 + rng.choice(MAX_INDEL_LENGTH, p=_INDEL_LENGTH_PROBABILITIES)
            changed_bases = self._bases[start : start + length]
            if not is_deletion and rng.random() >= _DUPLICATION_FRACTION:
                changed_bases = rng.integers(N, size=length, dtype=np.uint8)
        shift = count_left_shift(self._bases[:start], changed_bases) if len(changed_bases) else 0
        offset = start - shift - 1
        anchor = self._bases[offset : offset + 1]
        long_allele = np.concatenate([anchor, np.roll(changed_bases, shift)])
        return (offset, long_allele, anchor) if is_deletion else (offset, anchor, long_allele)


def draw_variants(
    reference_bases: NDArray[np.uint8],
    origin: int,
    is_eligible: NDArray[np.bool_],
    count: int,
    variant_type: VariantType | None,
    rng: np.random.Generator,
    allows_overlap: bool = False,
) -> VariantArray:
    """Draw normalized variants, and return them sorted.

    Args:
        reference_bases: A part of one contig.
        origin: The 0-based position of its first base.
        is_eligible: For each of its bases, whether REF may include it.
        count: Fewer variants are returned only if the eligible positions do not fit this many.
        variant_type: SNV, MNV, INSERTION or DELETION, or None for indels of both types.
        allows_overlap: Draw indels and MNVs independently. Otherwise each repeat has at most one.
    """
    is_eligible = is_eligible & (reference_bases != N)
    if variant_type == VariantType.SNV or not count or not is_eligible.any():
        eligible_offsets = np.flatnonzero(is_eligible)
        offsets = np.sort(rng.choice(eligible_offsets, min(count, len(eligible_offsets)), replace=False))
        bases = reference_bases[offsets]
        return create_snvs(origin + offsets, bases, bases ^ rng.choice(SUBSTITUTION_MASKS, len(bases)))

    sampler = _VariantSampler(reference_bases, is_eligible, rng)
    deletion_fraction = _DELETION_FRACTION if variant_type is None else variant_type == VariantType.DELETION
    positions = []
    refs = []
    alts = []
    for _ in range(_MAX_DRAWS_PER_VARIANT * count):
        if variant_type == VariantType.MNV:
            offset, ref, alt = sampler.draw_mnv()
        else:
            offset, ref, alt = sampler.draw_indel(rng.random() < deletion_fraction)
        end_offset = offset + len(ref)
        is_inside = offset >= 0 and end_offset < len(reference_bases)
        if is_inside and is_eligible[offset:end_offset].all() and alt.max() < N:
            positions.append(origin + offset)
            refs.append(decode_bases(ref))
            alts.append(decode_bases(alt))
            is_eligible[offset:end_offset] = allows_overlap
        if len(positions) == count:
            break
    variants = create_variants(positions, refs, alts)
    return variants[argsort_variants(variants)]
