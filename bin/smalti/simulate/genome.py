"""The genome of a simulation: either generated, or read from a user's FASTA."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pysam
from numpy.typing import NDArray

from smalti.core.errors import InputError
from smalti.core.files import write_atomically
from smalti.genome.bases import N, decode_bases
from smalti.genome.reference import Reference
from smalti.genome.regions import (
    IntervalArray,
    Regions,
    find_mask_intervals,
    get_genome_regions,
    intersect_intervals,
    merge_intervals,
)
from smalti.simulate.draws import create_rng
from smalti.simulate.sequences import ContigBuilder, add_repeats, draw_sequence

MIN_CONTIG_LENGTH = 2000
_FASTA_LINE_LENGTH = 60


@dataclass(frozen=True)
class Genome:
    """A reference, and the annotations that the simulator needs.

    Attributes:
        seed: Also determines the population that individuals are drawn from.
        target_regions: Where variants and reads are drawn.
        low_mappability: Where an aligner may map a read to another copy of its sequence.
    """

    reference: Reference
    seed: int
    target_regions: Regions
    low_mappability: Regions
    repeats: Regions = field(default_factory=dict)
    segdups: Regions = field(default_factory=dict)

    def fetch_bases(self, contig: str) -> NDArray[np.uint8]:
        """Return the base codes of the whole of `contig`."""
        return self.reference.fetch(contig, 0, self.reference.lengths[contig])


def make_genome(fasta: Path, lengths: Mapping[str, int], seed: int = 0, repeats: float = 1.0) -> Genome:
    """Generate a random genome, and write it as an indexed FASTA.

    Args:
        fasta: The output path.
        lengths: The length of each contig, by name.
        repeats: The density of repeats, as a multiple of the human genome's.
    """
    for contig, length in lengths.items():
        if length < MIN_CONTIG_LENGTH:
            raise InputError(contig, f"a contig needs at least {MIN_CONTIG_LENGTH} bases, found {length}")
    if not repeats >= 0:
        raise InputError("repeats", f"must be 0 or more, found {repeats}")
    builders = {
        contig: ContigBuilder(draw_sequence(length, create_rng(seed, contig)))
        for contig, length in lengths.items()
    }
    add_repeats(list(builders.values()), repeats, create_rng(seed, "repeats"))
    _write_fasta(fasta, builders)
    reference = Reference(fasta)
    return Genome(
        reference,
        seed,
        target_regions=get_genome_regions(reference),
        low_mappability={
            contig: _merge_pairs(builder.low_mappability) for contig, builder in builders.items()
        },
        repeats={contig: _merge_pairs(builder.repeats) for contig, builder in builders.items()},
        segdups={contig: _merge_pairs(builder.segdups) for contig, builder in builders.items()},
    )


def _write_fasta(path: Path, builders: Mapping[str, ContigBuilder]) -> None:
    with write_atomically(path) as temporary_path:
        with temporary_path.open("w") as fasta_file:
            for contig, builder in builders.items():
                sequence = decode_bases(builder.bases)
                fasta_file.write(f">{contig}\n")
                for start in range(0, len(sequence), _FASTA_LINE_LENGTH):
                    fasta_file.write(f"{sequence[start : start + _FASTA_LINE_LENGTH]}\n")
        pysam.faidx(str(temporary_path))


def _merge_pairs(intervals: list[tuple[int, int]]) -> IntervalArray:
    return merge_intervals(np.array(intervals, np.int64).reshape(-1, 2))


def load_genome(reference: Reference, regions: Regions | None = None, seed: int = 0) -> Genome:
    """Return a genome that targets the non-N bases of `reference`, within `regions` if specified.

    Its repeats are unknown, so all of it is treated as having low mappability.
    """
    whole_genome = get_genome_regions(reference)
    target_regions = {}
    for contig, intervals in (whole_genome if regions is None else regions).items():
        non_n_intervals = find_mask_intervals(reference.fetch(contig, 0, reference.lengths[contig]) != N)
        if len(target_intervals := intersect_intervals(non_n_intervals, intervals)):
            target_regions[contig] = target_intervals
    if not target_regions:
        raise InputError(reference.path, "has only N bases in the regions to simulate")
    return Genome(reference, seed, target_regions, low_mappability=whole_genome)


def write_bed(regions: Regions, path: Path) -> None:
    """Write `regions` as a three-column BED file, atomically."""
    with write_atomically(path) as temporary_path, temporary_path.open("w") as bed_file:
        for contig, intervals in regions.items():
            bed_file.writelines(f"{contig}\t{start}\t{end}\n" for start, end in intervals.tolist())
