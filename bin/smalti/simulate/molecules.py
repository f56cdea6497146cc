"""The DNA molecules of a library: copied from a haplotype, then modified by library preparation."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit
from smalti.genome.bases import A, C, G, N, T
from smalti.genome.variants import MAX_INDEL_LENGTH
from smalti.simulate.draws import draw_different_bases
from smalti.simulate.sequences import choose_strand, draw_sequence, reverse_complement_codes
from smalti.simulate.variants import SimulatedVariantArray

NO_POSITION = -1
"""The reference position of an inserted or adapter base."""

# An aligner may prefer mismatches or a clip to a gap that is within this many bases of a read's end.
_MIN_GAP_ANCHOR_LENGTH = 15

_MIN_CHIMERIC_LENGTH = 5
_CHIMERA_TYPES = ("foreign", "ligation", "hairpin")


class Molecules(NamedTuple):
    """A batch of molecules, concatenated and oriented along the reference's forward strand.

    Attributes:
        origins: For each base, the position that it was copied from, or NO_POSITION.
        bounds: Molecule i occupies `bounds[i]:bounds[i + 1]` of the per-base arrays.
        is_f2r1: Whether the template is the reverse strand, so that read 1 starts at the right end.
        needs_alignment: Whether an aligner's result may differ from the true alignment.
        is_complete: Whether the molecule lies within the contig and contains no N.
    """

    bases: NDArray[np.uint8]
    origins: NDArray[np.int32]
    bounds: NDArray[np.int64]
    is_f2r1: NDArray[np.bool_]
    needs_alignment: NDArray[np.bool_]
    is_complete: NDArray[np.bool_]


def copy_molecules(
    reference_bases: NDArray[np.uint8],
    variants: SimulatedVariantArray,
    starts: NDArray[np.int64],
    lengths: NDArray[np.int64],
    haplotypes: NDArray[np.int64],
    read_length: int,
    rng: np.random.Generator,
) -> Molecules:
    """Copy molecules from a contig, and apply the variants of each molecule's haplotype.

    Args:
        variants: Sorted by position.
        haplotypes: For each molecule, the bit of `haplotype_mask` that selects its variants.
        read_length: Determines whether an indel is near enough to a read's end to need alignment.
    """
    molecules = Molecules(
        np.empty(lengths.sum(), np.uint8),
        np.empty(lengths.sum(), np.int32),
        np.r_[0, np.cumsum(lengths)],
        is_f2r1=rng.random(len(starts)) < 0.5,
        needs_alignment=np.zeros(len(starts), bool),
        is_complete=np.ones(len(starts), bool),
    )
    _fill_molecules(reference_bases, variants, starts, haplotypes, read_length, molecules, rng)
    return molecules


@njit
def _find_first_variant(variants: SimulatedVariantArray, min_position: int) -> int:
    """Return the index of the first variant at or after `min_position`, by binary search."""
    low = 0
    high = len(variants)
    while low < high:
        middle = (low + high) // 2
        if variants[middle]["pos"] < min_position:
            low = middle + 1
        else:
            high = middle
    return low


@njit
def _fill_molecules(
    reference_bases: NDArray[np.uint8],
    variants: SimulatedVariantArray,
    starts: NDArray[np.int64],
    haplotypes: NDArray[np.int64],
    read_length: int,
    molecules: Molecules,
    rng: np.random.Generator,
) -> None:
    for molecule_index in range(len(starts)):
        span = slice(molecules.bounds[molecule_index], molecules.bounds[molecule_index + 1])
        bases = molecules.bases[span]
        positions = molecules.origins[span]
        length = len(bases)
        offset = 0
        position = starts[molecule_index]
        variant_index = _find_first_variant(variants, position - MAX_INDEL_LENGTH)
        while offset < length:
            has_next_variant = variant_index < len(variants)
            run_end = variants[variant_index]["pos"] if has_next_variant else len(reference_bases)
            run_length = max(min(run_end - position, length - offset), 0)
            # With slices these loops index from zero, which LLVM needs to vectorize them.
            source_bases = reference_bases[position : position + run_length]
            target_bases = bases[offset:]
            target_positions = positions[offset:]
            base_code_union = np.uint8(0)
            for index in range(run_length):
                target_bases[index] = source_bases[index]
                base_code_union |= source_bases[index]
            for index in range(run_length):
                target_positions[index] = position + index
            offset += run_length
            position += run_length
            if base_code_union & N or (offset < length and not has_next_variant):
                molecules.is_complete[molecule_index] = False
                bases[:] = A
                positions[:] = NO_POSITION
                break
            if offset == length:
                break

            variant = variants[variant_index]
            variant_index += 1
            is_carrier = variant["haplotype_mask"] >> haplotypes[molecule_index] & 1
            if not is_carrier or (variant["cell_fraction"] < 1 and rng.random() >= variant["cell_fraction"]):
                continue
            length_change = variant["length_change"]
            if variant["pos"] < position:
                if offset == 0:  # a molecule cannot start within a deletion
                    position = max(position, variant["pos"] - length_change)
            elif length_change == 0:
                # An aligner may clip an MNV that is near a read's end.
                molecules.needs_alignment[molecule_index] |= variant["new_base_count"] > 1
                for index in range(min(variant["new_base_count"], length - offset)):
                    bases[offset] = variant["new_bases"][index]
                    positions[offset] = position
                    offset += 1
                    position += 1
            else:
                margin = _MIN_GAP_ANCHOR_LENGTH + 2 * abs(length_change)
                for read_boundary in (0, read_length, length - read_length, length):
                    if offset - margin < read_boundary < offset + variant["max_shift"] + margin:
                        molecules.needs_alignment[molecule_index] = True
                for index in range(min(length_change, length - offset)):
                    bases[offset] = variant["new_bases"][index]
                    positions[offset] = NO_POSITION
                    offset += 1
                position -= min(length_change, 0)


def _draw_base_indexes(molecules: Molecules, rate: float, rng: np.random.Generator) -> NDArray[np.int64]:
    base_count = len(molecules.bases)
    return rng.integers(max(base_count, 1), size=rng.poisson(base_count * rate))


def add_oxidation(molecules: Molecules, rate: float, rng: np.random.Generator) -> None:
    """Change each G of the template strand to T with probability `rate`: G>T in read 1, C>A in read 2."""
    base_indexes = _draw_base_indexes(molecules, rate, rng)
    is_f2r1 = molecules.is_f2r1[np.searchsorted(molecules.bounds, base_indexes, side="right") - 1]
    is_guanine = molecules.bases[base_indexes] == np.where(is_f2r1, C, G)
    molecules.bases[base_indexes[is_guanine]] = np.where(is_f2r1[is_guanine], A, T)


def add_polymerase_errors(molecules: Molecules, rate: float, rng: np.random.Generator) -> None:
    """Add `rate` substitutions per base, which both mates and every duplicate of a molecule share."""
    base_indexes = _draw_base_indexes(molecules, rate, rng)
    molecules.bases[base_indexes] = draw_different_bases(molecules.bases[base_indexes], rng)


def add_chimeras(molecules: Molecules, fraction: float, read_length: int, rng: np.random.Generator) -> None:
    """Replace one end of a `fraction` of the molecules with foreign DNA, another molecule or a hairpin."""
    for molecule_index in np.flatnonzero(rng.random(len(molecules.is_f2r1)) < fraction):
        bases = molecules.bases[molecules.bounds[molecule_index] : molecules.bounds[molecule_index + 1]]
        if rng.random() < 0.5:
            bases = bases[::-1]  # a view, so that the right end is replaced
        length = int(rng.integers(_MIN_CHIMERIC_LENGTH, min(read_length, len(bases) // 2)))
        match _CHIMERA_TYPES[rng.integers(len(_CHIMERA_TYPES))]:
            case "foreign":
                bases[:length] = draw_sequence(length, rng)
            case "ligation":
                start = rng.integers(len(molecules.bases) - length)
                bases[:length] = choose_strand(molecules.bases[start : start + length], rng)
            case "hairpin":
                bases[:length] = reverse_complement_codes(bases[length : 2 * length])
        molecules.needs_alignment[molecule_index] = True
