"""Paired-end sequencing of molecules, with errors at the rates that the base qualities report."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit
from smalti.genome.bases import N, encode_bases
from smalti.simulate.instruments import Instrument
from smalti.simulate.molecules import NO_POSITION, Molecules

# Indexes of the side axis of ReadPairs.
FORWARD_READ = 0
REVERSE_READ = 1

# Bits of a noisy site's `strand_mask`.
FORWARD_STRAND = 1 << FORWARD_READ
REVERSE_STRAND = 1 << REVERSE_READ

RANDOM_BASE = N

NOISY_SITE_DTYPE = np.dtype(
    [
        ("pos", np.int64),  # 0-based
        ("error_rate", np.float64),  # per read, on an affected strand
        ("strand_mask", np.uint8),
        ("alt", np.uint8),  # the base that is called in error, or RANDOM_BASE
        ("max_quality", np.uint8),  # of an affected base call
    ],
    align=True,
)

type NoisySiteArray = NDArray[np.void]
"""An array of dtype NOISY_SITE_DTYPE."""

NO_NOISY_SITES = np.empty(0, NOISY_SITE_DTYPE)

_ADAPTER = encode_bases("AGATCGGAAGAGCACACGTCTGAACTCCAGTCAC")  # Illumina TruSeq
_CROSSTALK_XOR = 1  # on a base code, swaps A with C and G with T


class ReadPairs(NamedTuple):
    """Read pairs, indexed by [pair, side, offset] and oriented along the reference, as in a BAM.

    Attributes:
        reference_positions: The true position of each base, or NO_POSITION.
        read1_sides: For each pair, FORWARD_READ or REVERSE_READ.
    """

    bases: NDArray[np.uint8]
    qualities: NDArray[np.uint8]
    reference_positions: NDArray[np.int32]
    read1_sides: NDArray[np.int64]


def sequence_molecules(
    molecules: Molecules,
    molecule_indexes: NDArray[np.intp],
    instrument: Instrument,
    noisy_sites: NoisySiteArray,
    rng: np.random.Generator,
) -> ReadPairs:
    """Return one read pair for each of `molecule_indexes`. A repeated index gives duplicates.

    Args:
        noisy_sites: Sorted by position.
    """
    _, string_count, read_length = instrument.qualities.shape
    pair_count = len(molecule_indexes)
    shape = (pair_count, 2, read_length)
    read_pairs = ReadPairs(
        bases=np.empty(shape, np.uint8),
        qualities=np.empty(shape, np.uint8),
        reference_positions=np.empty(shape, np.int32),
        read1_sides=molecules.is_f2r1[molecule_indexes].astype(np.int64),
    )
    string_indexes = rng.integers(string_count, size=(pair_count, 2))
    _copy_molecule_ends(molecules, molecule_indexes, read_pairs)
    _add_qualities_and_errors(read_pairs, instrument, string_indexes, rng)
    if len(noisy_sites):
        starts = molecules.origins[molecules.bounds[molecule_indexes]]
        _add_systematic_errors(read_pairs, noisy_sites, np.searchsorted(noisy_sites["pos"], starts), rng)
    return read_pairs


@njit
def _copy_molecule_ends(
    molecules: Molecules, molecule_indexes: NDArray[np.intp], read_pairs: ReadPairs
) -> None:
    """Fill the bases and positions of `read_pairs`. A read longer than its molecule ends in adapter."""
    pair_count, _, read_length = read_pairs.bases.shape
    for pair_index in range(pair_count):
        molecule_start = molecules.bounds[molecule_indexes[pair_index]]
        molecule_end = molecules.bounds[molecule_indexes[pair_index] + 1]
        copied_length = min(read_length, molecule_end - molecule_start)
        for side in range(2):
            is_reverse = side == REVERSE_READ
            source_offset = molecule_end - copied_length if is_reverse else molecule_start
            target_offset = read_length - copied_length if is_reverse else 0
            source_bases = molecules.bases[source_offset:]
            target_bases = read_pairs.bases[pair_index, side, target_offset:]
            for index in range(copied_length):
                target_bases[index] = source_bases[index]
            source_positions = molecules.origins[source_offset:]
            target_positions = read_pairs.reference_positions[pair_index, side, target_offset:]
            for index in range(copied_length):
                target_positions[index] = source_positions[index]
            for cycle in range(copied_length, read_length):
                adapter_base = _ADAPTER[(cycle - copied_length) % len(_ADAPTER)]
                offset = read_length - 1 - cycle if is_reverse else cycle
                read_pairs.bases[pair_index, side, offset] = 3 - adapter_base if is_reverse else adapter_base
                read_pairs.reference_positions[pair_index, side, offset] = NO_POSITION


@njit
def _add_qualities_and_errors(
    read_pairs: ReadPairs, instrument: Instrument, string_indexes: NDArray[np.int64], rng: np.random.Generator
) -> None:
    pair_count, _, read_length = read_pairs.bases.shape
    for pair_index in range(pair_count):
        for side in range(2):
            is_reverse = side == REVERSE_READ
            mate_index = side ^ read_pairs.read1_sides[pair_index]
            string_index = string_indexes[pair_index, side]
            cycle_qualities = instrument.qualities[mate_index, string_index]
            qualities = read_pairs.qualities[pair_index, side]
            if is_reverse:
                for offset in range(read_length):
                    # An unsigned index skips numba's check for negative indexes.
                    qualities[offset] = cycle_qualities[np.uint64(read_length - 1 - offset)]
            else:
                for offset in range(read_length):
                    qualities[offset] = cycle_qualities[offset]

            cumulative_hazards = instrument.cumulative_hazards[mate_index, string_index]
            cycle = 0
            next_error_hazard = -np.log(rng.random())
            while next_error_hazard < cumulative_hazards[read_length - 1]:
                while cumulative_hazards[cycle] <= next_error_hazard:
                    cycle += 1
                error_xor = (
                    _CROSSTALK_XOR if rng.random() < instrument.crosstalk else 2 + (rng.random() < 0.5)
                )
                read_pairs.bases[pair_index, side, read_length - 1 - cycle if is_reverse else cycle] ^= (
                    error_xor
                )
                next_error_hazard = cumulative_hazards[cycle] - np.log(rng.random())


@njit
def _add_systematic_errors(
    read_pairs: ReadPairs,
    sites: NoisySiteArray,
    first_site_indexes: NDArray[np.intp],
    rng: np.random.Generator,
) -> None:
    pair_count, _, read_length = read_pairs.bases.shape
    positions = read_pairs.reference_positions
    for pair_index in range(pair_count):
        last_position = max(positions[pair_index, FORWARD_READ, -1], positions[pair_index, REVERSE_READ, -1])
        for site_index in range(first_site_indexes[pair_index], len(sites)):
            site = sites[site_index]
            if site["pos"] > last_position:
                break
            for side in range(2):
                # Twice `error_rate` of the reads are affected. All lose quality, and half get the error.
                if not site["strand_mask"] >> side & 1 or rng.random() >= 2 * site["error_rate"]:
                    continue
                for offset in range(read_length):
                    if positions[pair_index, side, offset] != site["pos"]:
                        continue
                    quality = read_pairs.qualities[pair_index, side, offset]
                    read_pairs.qualities[pair_index, side, offset] = min(quality, site["max_quality"])
                    if rng.random() < 0.5:
                        alt = int(4 * rng.random()) if site["alt"] == RANDOM_BASE else site["alt"]
                        read_pairs.bases[pair_index, side, offset] = alt
