"""Simulation of an individual's PacBio HiFi or Nanopore reads, from DNA molecules to an indexed BAM."""

import tempfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pysam
from numpy.typing import NDArray

from smalti.core.files import write_atomically
from smalti.core.progress import track_progress
from smalti.genome.bases import A, N
from smalti.genome.regions import (
    IntervalArray,
    find_mask_intervals,
    intersect_intervals,
    merge_intervals,
    overlaps_spans,
)
from smalti.simulate.artifacts import draw_paralog_loci
from smalti.simulate.bam import format_header, index_bam
from smalti.simulate.draws import create_rng, draw_different_bases, draw_poisson_positions
from smalti.simulate.genome import Genome
from smalti.simulate.long_read_errors import HIFI_ERRORS, NANOPORE_ERRORS, ErrorProfile, LongReadSequencer
from smalti.simulate.long_read_records import build_record
from smalti.simulate.molecules import NO_POSITION, add_polymerase_errors, copy_molecules
from smalti.simulate.people import Individual, count_haplotypes
from smalti.simulate.sequences import draw_sequence
from smalti.simulate.settings import NO_ARTIFACTS, Artifacts, LongReadLibrary
from smalti.simulate.specimen import FIRST_CONTAMINANT_HAPLOTYPE, Specimen
from smalti.simulate.variants import BOTH_HAPLOTYPES, SimulatedVariantArray, create_snvs

_MAX_LENGTH_Z_SCORE = 4
_MIN_ALIGNED_LENGTH = 100  # bases; an aligner would not report a shorter part of a read
_MAX_CLIP_LENGTH = 5000  # bases of foreign sequence at the end of a chimeric or a paralogous read
_PHASE_SET = 1  # each contig is one phase set
_SORT_MEMORY = "256M"


@dataclass(frozen=True)
class _Instrument:
    """What a platform's reads look like.

    Attributes:
        read_group_fields: Its fields of the @RG line.
        read_length: The default mean, in bases.
        length_log_sd: Of the log-normal distribution of read lengths.
        format_read_name: Makes a name in the platform's style from a unique number.
    """

    read_group_fields: str
    read_length: int
    length_log_sd: float
    errors: ErrorProfile
    format_read_name: Callable[[int], str]


_INSTRUMENTS = {
    "hifi": _Instrument(
        "PL:PACBIO\tDS:READTYPE=CCS", 13_000, 0.1, HIFI_ERRORS, "m00000_000000_000000/{}/ccs".format
    ),
    "ont": _Instrument(
        "PL:ONT", 25_000, 0.9, NANOPORE_ERRORS, lambda read_id: str(uuid.UUID(int=read_id, version=4))
    ),
}


def simulate_long_reads(
    genome: Genome,
    person: Individual,
    library: LongReadLibrary,
    bam: Path,
    sample: str = "sample",
    seed: int = 0,
    artifacts: Artifacts | None = None,
    compression: int = 1,
) -> int:
    """Write a sorted, indexed BAM of reads at their true positions, and return the number of reads.

    Args:
        bam: The output path.
        sample: The SM tag of the read group.
        artifacts: Its paralogs, slippage, chimeras and PCR errors apply, and need no aligner.
        compression: The BGZF level. 0 is the fastest, and suits temporary files.
    """
    header_text = format_header(genome.reference, sample, _INSTRUMENTS[library.platform].read_group_fields)
    header = pysam.AlignmentHeader.from_text(header_text)
    run = _LongReadRun(genome, person, library, artifacts or NO_ARTIFACTS, seed, header)
    with (
        write_atomically(bam) as output_path,
        tempfile.TemporaryDirectory(dir=output_path.parent) as work_directory,
    ):
        unsorted_path = str(Path(work_directory, "unsorted.bam"))
        with pysam.AlignmentFile(unsorted_path, "wbu", header=header) as unsorted_file:
            for contig in genome.target_regions:
                for record in run.sequence_contig(contig):
                    unsorted_file.write(record)
        options = ["--no-PG", "-m", _SORT_MEMORY, "-l", str(compression), "-T", work_directory, "-O", "bam"]
        pysam.sort(*options, "-o", str(output_path), unsorted_path)
        index_bam(output_path, genome.reference)
    return run.read_count


class _LongReadRun:
    """The state of one long-read library's simulation."""

    def __init__(
        self,
        genome: Genome,
        individual: Individual,
        library: LongReadLibrary,
        artifacts: Artifacts,
        seed: int,
        header: pysam.AlignmentHeader,
    ) -> None:
        self.read_count = 0
        self._genome = genome
        self._individual = individual
        self._library = library
        self._artifacts = artifacts
        self._seed = seed
        self._header = header
        self._instrument = _INSTRUMENTS[library.platform]
        # Samples of one genome share the error-prone contexts, as real samples of one platform do.
        context_rng = create_rng(genome.seed, "error contexts", library.platform)
        self._sequencer = LongReadSequencer(self._instrument.errors, context_rng)
        self._rng = create_rng(seed, "reads", library.platform)
        # Read names start from a random number, so that they stay unique when two samples are merged.
        self._first_read_id = int(self._rng.integers(2**55))
        self._specimen = Specimen(genome, individual, library.contamination, self._rng)

    def sequence_contig(self, contig: str) -> Iterator[pysam.AlignedSegment]:
        """Yield the records of `contig`, in no particular order."""
        bases = self._genome.fetch_bases(contig)
        blocks = find_mask_intervals(bases != N)
        variants = self._specimen.collect_variants(contig, bases, self._artifacts.slippage)
        # A molecule that deletions carry past the end of its block is copied whole, and trimmed afterwards.
        padding_length = 1 - int(variants["length_change"].clip(max=0).sum())
        bases = np.pad(np.where(bases == N, np.uint8(A), bases), (0, padding_length))
        for block in blocks:
            yield from self._sequence_block(contig, bases, variants, block)
        rng = create_rng(self._seed, "paralogs", contig)
        loci = draw_paralog_loci(self._genome.target_regions[contig], self._artifacts.paralogs, rng)
        for start, length, divergence in loci:
            locus = intersect_intervals(blocks, np.array([[start, start + length]]))[:1]
            positions = np.unique(draw_poisson_positions(locus, divergence, rng))
            differences = create_snvs(positions, draw_different_bases(bases[positions], rng))
            differences["haplotype_mask"] = BOTH_HAPLOTYPES
            yield from self._sequence_paralog(contig, bases, differences, locus[0], int(rng.integers(1, 3)))

    def _draw_fragments(
        self, contig: str, block: NDArray[np.int64], depth: float
    ) -> tuple[IntervalArray, IntervalArray]:
        """Return fragments that overlap the target regions within `block`: whole, and cut to `block`."""
        targets = intersect_intervals(self._genome.target_regions[contig], block[None])
        mean_length = self._library.read_length or self._instrument.read_length
        log_sd = self._instrument.length_log_sd
        log_mean = np.log(mean_length) - log_sd**2 / 2
        max_length = int(np.exp(log_mean + _MAX_LENGTH_Z_SCORE * log_sd))
        # Positions are shifted by max_length, so that a fragment can start before its contig.
        start_intervals = merge_intervals(targets + np.array([0, max_length]))
        starts = draw_poisson_positions(start_intervals, depth / mean_length, self._rng) - max_length
        lengths = self._rng.lognormal(log_mean, log_sd, len(starts)).clip(max=max_length).astype(np.int64)
        fragments = np.column_stack([starts, starts + lengths])
        spans = fragments.clip(*block)
        is_selected = overlaps_spans(targets, fragments) & (np.diff(spans)[:, 0] >= _MIN_ALIGNED_LENGTH)
        return fragments[is_selected], spans[is_selected]

    def _sequence_block(
        self, contig: str, bases: NDArray[np.uint8], variants: SimulatedVariantArray, block: NDArray[np.int64]
    ) -> Iterator[pysam.AlignedSegment]:
        """Yield the individual's reads of `block`, a [start, end) interval with no N."""
        _, spans = self._draw_fragments(contig, block, self._library.depth)
        haplotypes, has_haplotype = self._specimen.draw_haplotypes(contig, spans[:, 0])
        is_diploid = count_haplotypes(self._genome, contig, spans[:, 0], self._individual.sex) == 2
        is_tagged = is_diploid & (haplotypes < FIRST_CONTAMINANT_HAPLOTYPE) & self._library.haplotype_tags
        indexes = np.flatnonzero(has_haplotype)
        for index in track_progress(indexes, len(indexes), f"Sequencing {contig}"):
            clip_lengths = np.zeros(2, np.int64)
            if self._rng.random() < self._artifacts.chimeras:
                clip_lengths[self._rng.integers(2)] = self._rng.integers(_MAX_CLIP_LENGTH)
            molecule = self._copy_molecule(bases, variants, spans[index], haplotypes[index], block)
            record = self._sequence_molecule(contig, bases, *molecule, clip_lengths)
            if is_tagged[index]:
                record.set_tag("HP", int(haplotypes[index]) + 1)
                record.set_tag("PS", _PHASE_SET)
            yield record

    def _sequence_paralog(
        self,
        contig: str,
        bases: NDArray[np.uint8],
        differences: SimulatedVariantArray,
        locus: NDArray[np.int64],
        copy_number: int,
    ) -> Iterator[pysam.AlignedSegment]:
        """Yield the reads of a diverged copy of the interval `locus`, which are clipped at its ends."""
        fragments, spans = self._draw_fragments(contig, locus, self._library.depth * copy_number / 2)
        for span, clip_lengths in zip(spans, abs(fragments - spans).clip(max=_MAX_CLIP_LENGTH), strict=True):
            molecule = self._copy_molecule(bases, differences, span, 0, locus)
            yield self._sequence_molecule(contig, bases, *molecule, clip_lengths)

    def _copy_molecule(
        self,
        bases: NDArray[np.uint8],
        variants: SimulatedVariantArray,
        span: NDArray[np.int64],
        haplotype: int,
        block: NDArray[np.int64],
    ) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
        """Return the bases of one molecule within `block`, and their reference positions."""
        molecule = copy_molecules(
            bases, variants, span[:1], np.diff(span), np.array([haplotype]), 0, self._rng
        )
        add_polymerase_errors(molecule, self._artifacts.pcr_errors, self._rng)
        is_in_block = molecule.origins < block[1]
        return molecule.bases[is_in_block], molecule.origins[is_in_block]

    def _sequence_molecule(
        self,
        contig: str,
        reference_bases: NDArray[np.uint8],
        bases: NDArray[np.uint8],
        positions: NDArray[np.int32],
        clip_lengths: NDArray[np.int64],
    ) -> pysam.AlignedSegment:
        """Return the record of a molecule, with `clip_lengths` of foreign sequence on its left and right."""
        if clip_lengths.any():
            left_bases, right_bases = np.split(
                draw_sequence(int(clip_lengths.sum()), self._rng), clip_lengths[:1]
            )
            bases = np.r_[left_bases, bases, right_bases]
            positions = np.pad(positions, clip_lengths, constant_values=NO_POSITION)
        is_reverse = self._rng.random() < 0.5
        read = self._sequencer.sequence_molecule(bases, positions, is_reverse, self._rng)
        record = build_record(read, reference_bases, self._header)
        record.query_name = self._instrument.format_read_name(self._first_read_id + self.read_count)
        record.reference_name = contig
        record.is_reverse = is_reverse
        self.read_count += 1
        return record
