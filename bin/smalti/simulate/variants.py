"""Simulated variants, in the representation that molecules are built from."""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.realignment import MAX_REPEAT_LENGTH
from smalti.alignment.variant_arrays import VariantArray, get_length_changes
from smalti.core.jit import njit
from smalti.genome.bases import N, decode_bases
from smalti.genome.regions import IntervalArray, contains_positions
from smalti.genome.variants import MAX_INDEL_LENGTH

SIMULATED_VARIANT_DTYPE = np.dtype(
    [
        ("pos", np.int64),  # 0-based
        # 0 substitutes `new_bases` from `pos` on; -n deletes n bases from `pos`; +n inserts them before it.
        ("length_change", np.int32),
        # An indel gives the same sequence when shifted right by up to this many bases.
        ("max_shift", np.int32),
        # The probability that a molecule of a carrier haplotype has the variant: 1 in the germline.
        ("cell_fraction", np.float64),
        ("new_base_count", np.uint8),
        ("new_bases", np.uint8, MAX_INDEL_LENGTH),
        ("haplotype_mask", np.uint8),  # one bit for each carrier haplotype
    ],
    align=True,
)

type SimulatedVariantArray = NDArray[np.void]
"""An array of dtype SIMULATED_VARIANT_DTYPE."""

NO_VARIANTS = np.empty(0, SIMULATED_VARIANT_DTYPE)
BOTH_HAPLOTYPES = 0b11
MAX_GERMLINE_INDEL_LENGTH = 40
_MIN_TANDEM_MATCH_LENGTH = 7  # consecutive bases that equal the base one period later


def create_snvs(positions: NDArray[np.int64], alts: NDArray[np.uint8]) -> SimulatedVariantArray:
    """Return SNVs with a cell fraction of 1 and no carrier haplotype."""
    variants = np.zeros(len(positions), SIMULATED_VARIANT_DTYPE)
    variants["pos"] = positions
    variants["new_base_count"] = 1
    variants["new_bases"][:, 0] = alts
    variants["cell_fraction"] = 1
    return variants


def create_indels(
    bases: NDArray[np.uint8], positions: NDArray[np.int64], length_changes: NDArray[np.int64]
) -> SimulatedVariantArray:
    """Return deletions and tandem duplications, left-aligned on the contig `bases`, with no carrier."""
    variants = np.zeros(len(positions), SIMULATED_VARIANT_DTYPE)
    variants["pos"] = positions
    variants["length_change"] = length_changes
    variants["cell_fraction"] = 1
    _left_align_indels(bases, variants)
    variants["new_base_count"] = np.maximum(length_changes, 0)
    for distance in range(length_changes.max(initial=0)):
        variants["new_bases"][:, distance] = bases.take(variants["pos"] + distance, mode="clip")
    return variants


def import_variants(bases: NDArray[np.uint8], variants: VariantArray) -> SimulatedVariantArray:
    """Convert normalized MNVs, insertions and deletions on the contig `bases`. They have no carrier."""
    imported = np.zeros(len(variants), SIMULATED_VARIANT_DTYPE)
    imported["length_change"] = get_length_changes(variants)
    imported["cell_fraction"] = 1
    for variant, target in zip(variants, imported, strict=True):
        anchor_length = int(target["length_change"] != 0)
        ref, alt, _ = np.split(variant["alleles"], np.cumsum([variant["ref_length"], variant["alt_length"]]))
        target["pos"] = variant["pos"] + anchor_length
        target["new_base_count"] = len(alt) - anchor_length
        target["new_bases"][: target["new_base_count"]] = alt[anchor_length:]
        if anchor_length:
            changed_bases = max(ref, alt, key=len)[1:]
            following_bases = bases[variant["pos"] + len(ref) :][:MAX_REPEAT_LENGTH]
            is_repeated = following_bases == np.resize(changed_bases, len(following_bases))
            target["max_shift"] = np.logical_and.accumulate(is_repeated).sum()
    return imported


def select_anchored_indels(indels: SimulatedVariantArray, bases: NDArray[np.uint8]) -> SimulatedVariantArray:
    """Return the indels that have a non-N base of the contig `bases` on each side."""
    left_anchors = indels["pos"] - 1
    right_anchors = indels["pos"] + abs(indels["length_change"]) + indels["max_shift"]
    is_in_bounds = (left_anchors >= 0) & (right_anchors < len(bases))
    has_known_anchors = (bases.take(left_anchors, mode="clip") != N) & (
        bases.take(right_anchors, mode="clip") != N
    )
    return indels[is_in_bounds & has_known_anchors]


def compute_variant_intervals(variants: SimulatedVariantArray) -> IntervalArray:
    """Return the reference interval that each variant affects, including an indel's anchor base."""
    starts = variants["pos"] - (variants["length_change"] != 0)
    ends = variants["pos"] + np.maximum(-variants["length_change"], 0) + variants["max_shift"]
    ends += np.where(variants["length_change"] == 0, variants["new_base_count"], 1)
    return np.column_stack([starts, ends])


def merge_variants(*variant_arrays: SimulatedVariantArray) -> SimulatedVariantArray:
    """Concatenate and stably sort by position. Of variants at one position, a molecule takes the first."""
    variants = np.concatenate(variant_arrays, dtype=SIMULATED_VARIANT_DTYPE)
    return variants[np.argsort(variants["pos"], kind="stable")]


def format_vcf_alleles(
    bases: NDArray[np.uint8], variants: SimulatedVariantArray
) -> list[tuple[int, str, str]]:
    """Return the 0-based position, REF and ALT of each variant on the contig `bases`."""
    alleles = []
    for position, length_change, new_base_count, new_bases in zip(
        *(variants[name].tolist() for name in ("pos", "length_change", "new_base_count")),
        variants["new_bases"],
        strict=True,
    ):
        start = position - (length_change != 0)
        ref = decode_bases(bases[start : position + new_base_count - length_change])
        alleles.append((start, ref, ref[: position - start] + decode_bases(new_bases[:new_base_count])))
    return alleles


def find_tandem_repeats(
    bases: NDArray[np.uint8], intervals: IntervalArray
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Return the starts, periods and lengths of the exact tandem repeats that start within `intervals`."""
    starts, periods, lengths = np.array(_scan_tandem_repeats(bases, intervals), np.int64).reshape(-1, 3).T
    # A repeat is reported at each multiple of its period. The first report has the shortest period.
    _, indexes = np.unique(starts, return_index=True)
    indexes = indexes[contains_positions(intervals, starts[indexes])]
    return starts[indexes], periods[indexes], lengths[indexes]


@njit
def _scan_tandem_repeats(bases: NDArray[np.uint8], intervals: IntervalArray) -> list[tuple[int, int, int]]:
    repeats = []
    for interval_start, interval_end in intervals:
        for period in range(1, MAX_GERMLINE_INDEL_LENGTH + 1):
            # Seeds are `min_match_length` apart, so every long enough run of matches contains one.
            min_match_length = max(_MIN_TANDEM_MATCH_LENGTH, period)
            limit = len(bases) - period
            seed_position = interval_start
            while seed_position < min(interval_end, limit):
                end = seed_position
                while end < limit and bases[end] == bases[end + period] and bases[end] != N:
                    end += 1
                start = seed_position
                while (
                    end > seed_position and start > 0 and bases[start - 1] == bases[start - 1 + period] != N
                ):
                    start -= 1
                if end - start >= min_match_length:
                    repeats.append((start, period, end - start + period))
                seed_position = end + min_match_length
    return repeats


@njit
def _left_align_indels(bases: NDArray[np.uint8], indels: SimulatedVariantArray) -> None:
    for index in range(len(indels)):
        indel = indels[index]
        length = abs(indel["length_change"])
        if indel["pos"] + length > len(bases):
            continue
        leftmost = indel["pos"]
        while leftmost > 0 and bases[leftmost - 1] == bases[leftmost - 1 + length] != N:
            leftmost -= 1
        rightmost = indel["pos"]
        while rightmost + length < len(bases) and bases[rightmost] == bases[rightmost + length] != N:
            rightmost += 1
        indel["pos"] = leftmost
        indel["max_shift"] = rightmost - leftmost + max(indel["length_change"], 0)
