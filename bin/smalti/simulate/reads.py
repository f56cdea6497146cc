"""Simulation of an individual's reads, from DNA fragments to an indexed BAM."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from smalti.core.files import write_atomically
from smalti.core.progress import track_progress
from smalti.genome.regions import (
    IntervalArray,
    convert_offsets_to_positions,
    merge_intervals,
    overlaps_spans,
    sum_interval_lengths,
)
from smalti.simulate import molecules as molecule_model
from smalti.simulate.aligner import BwaAligner
from smalti.simulate.artifacts import draw_noisy_sites, draw_paralogs
from smalti.simulate.bam import SortedBamWriter, index_bam
from smalti.simulate.draws import create_rng
from smalti.simulate.genome import Genome
from smalti.simulate.instruments import create_instrument
from smalti.simulate.molecules import Molecules
from smalti.simulate.people import Individual
from smalti.simulate.records import encode_pairs
from smalti.simulate.sequencer import NO_NOISY_SITES, NoisySiteArray, ReadPairs, sequence_molecules
from smalti.simulate.settings import MIN_READ_LENGTH, NO_ARTIFACTS, Artifacts, Library
from smalti.simulate.specimen import Specimen
from smalti.simulate.variants import NO_VARIANTS, SimulatedVariantArray

_PAIRS_PER_BATCH = 4096
_MAX_INSERT_Z_SCORE = 4


def simulate_reads(
    genome: Genome,
    person: Individual,
    library: Library,
    bam: Path,
    sample: str = "sample",
    seed: int = 0,
    artifacts: Artifacts | None = None,
    compression: int = 1,
    threads: int = 1,
) -> int:
    """Write a sorted, indexed BAM, and return the number of read pairs.

    Args:
        bam: The output path.
        sample: The SM tag of the read group.
        artifacts: With None, each read is written at its true position. Otherwise, the pairs that could
            be misaligned are aligned with bwa mem.
        compression: The BGZF level. 0 is the fastest, and suits temporary files.
        threads: For bwa mem. The output does not depend on it.
    """
    reference = genome.reference
    with (
        write_atomically(bam) as output_path,
        tempfile.TemporaryDirectory(dir=output_path.parent) as work_directory,
    ):
        aligner = BwaAligner(reference, library, Path(work_directory)) if artifacts else None
        direct_path = Path(work_directory, "direct.bam") if aligner else output_path
        with SortedBamWriter(direct_path, reference, sample, 0 if aligner else compression) as writer:
            run = _SequencingRun(genome, person, library, artifacts or NO_ARTIFACTS, seed, writer, aligner)
            for contig_index, contig in enumerate(reference.lengths):
                if contig in genome.target_regions:
                    run.sequence_contig(contig_index, contig)
        if aligner:
            aligner.align_and_merge(direct_path, output_path, compression, threads)
        index_bam(output_path, reference)
    return run.pair_count


@dataclass(frozen=True)
class _Template:
    """A sequence that fragments are drawn from, with the variants and the noisy sites on it."""

    bases: NDArray[np.uint8]
    variants: SimulatedVariantArray
    noisy_sites: NoisySiteArray


class _SequencingRun:
    """The state of one library's simulation."""

    def __init__(
        self,
        genome: Genome,
        individual: Individual,
        library: Library,
        artifacts: Artifacts,
        seed: int,
        writer: SortedBamWriter,
        aligner: BwaAligner | None,
    ) -> None:
        self.pair_count = 0
        self._genome = genome
        self._individual = individual
        self._library = library
        self._artifacts = artifacts
        self._seed = seed
        self._writer = writer
        self._aligner = aligner
        self._instrument = create_instrument(library, create_rng(seed, "instrument"))
        self._max_insert_size = library.insert_size + _MAX_INSERT_Z_SCORE * library.insert_sd
        self._rng = create_rng(seed, "reads")
        # Read names start from a random number, so that they stay unique when two samples are merged.
        self._first_pair_id = int(self._rng.integers(2**55))
        self._specimen = Specimen(genome, individual, library.contamination, self._rng)

    def sequence_contig(self, contig_index: int, contig: str) -> None:
        """Simulate the reads of `contig`, and pass each pair to the writer or the aligner."""
        template = self._build_template(contig)
        for starts, lengths in self._draw_fragments(
            self._genome.target_regions[contig], self._library.depth, contig
        ):
            haplotypes, has_haplotype = self._specimen.draw_haplotypes(contig, starts)
            starts = starts[has_haplotype]
            lengths = lengths[has_haplotype]
            molecules = self._prepare_molecules(template, starts, lengths, haplotypes[has_haplotype])
            is_direct = molecules.is_complete
            if self._aligner:
                has_low_mappability = overlaps_spans(
                    self._genome.low_mappability[contig], np.column_stack([starts, starts + lengths])
                )
                needs_alignment = molecules.needs_alignment | has_low_mappability
                self._aligner.add_pairs(
                    *self._sequence_pairs(template, molecules, is_direct & needs_alignment)
                )
                is_direct = is_direct & ~needs_alignment
            read_pairs, pair_ids = self._sequence_pairs(template, molecules, is_direct)
            self._writer.add_records(encode_pairs(read_pairs, pair_ids, contig_index, template.bases))
            self._writer.flush_records(int(starts.max(initial=0)))
        self._writer.flush_records()
        if self._aligner:
            self._sequence_paralogs(contig, template.bases, self._aligner)

    def _sequence_paralogs(self, contig: str, bases: NDArray[np.uint8], aligner: BwaAligner) -> None:
        rng = create_rng(self._seed, "paralogs", contig)
        for paralog, copy_number in draw_paralogs(
            bases, self._genome.target_regions[contig], self._artifacts.paralogs, rng
        ):
            template = _Template(paralog, NO_VARIANTS, NO_NOISY_SITES)
            intervals = np.array([[0, len(paralog)]])
            for starts, lengths in self._draw_fragments(
                intervals, self._library.depth * copy_number / 2, "paralog"
            ):
                molecules = self._prepare_molecules(template, starts, lengths, np.zeros_like(starts))
                aligner.add_pairs(*self._sequence_pairs(template, molecules, molecules.is_complete))

    def _build_template(self, contig: str) -> _Template:
        bases = self._genome.fetch_bases(contig)
        intervals = self._genome.target_regions[contig]
        variants = self._specimen.collect_variants(contig, bases, self._artifacts.slippage)
        noisy_sites = draw_noisy_sites(
            bases,
            intervals,
            self._individual.germline[contig],
            self._artifacts.noisy_sites,
            self._instrument,
            create_rng(self._seed, "noisy sites", contig),
        )
        return _Template(bases, variants, noisy_sites)

    def _draw_fragments(
        self, intervals: IntervalArray, depth: float, progress_label: str
    ) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
        """Yield batches of the sorted starts and the lengths of fragments that overlap `intervals`."""
        library = self._library
        fragments_per_base = depth * (1 - self._artifacts.duplicates) / (2 * library.read_length)
        start_intervals = merge_intervals(np.maximum(intervals - [self._max_insert_size, 0], 0))
        total_length = sum_interval_lengths(start_intervals)
        # With batches much shorter than a fragment, the writer would buffer more records than it flushes.
        batch_length = max(int(_PAIRS_PER_BATCH / fragments_per_base), library.insert_size // 2)
        batch_starts = range(0, total_length, batch_length)
        for batch_start in track_progress(batch_starts, len(batch_starts), f"Sequencing {progress_label}"):
            batch_end = min(batch_start + batch_length, total_length)
            fragment_count = self._rng.poisson((batch_end - batch_start) * fragments_per_base)
            offsets = self._rng.integers(batch_start, batch_end, fragment_count)
            starts = convert_offsets_to_positions(start_intervals, np.sort(offsets))
            starts -= starts % max(library.amplicon_spacing, 1)
            insert_sizes = self._rng.normal(library.insert_size, library.insert_sd, fragment_count)
            lengths = insert_sizes.round().clip(MIN_READ_LENGTH, self._max_insert_size).astype(np.int64)
            is_on_target = overlaps_spans(intervals, np.column_stack([starts, starts + lengths]))
            yield starts[is_on_target], lengths[is_on_target]

    def _prepare_molecules(
        self,
        template: _Template,
        starts: NDArray[np.int64],
        lengths: NDArray[np.int64],
        haplotypes: NDArray[np.int64],
    ) -> Molecules:
        read_length = self._library.read_length
        molecules = molecule_model.copy_molecules(
            template.bases, template.variants, starts, lengths, haplotypes, read_length, self._rng
        )
        molecule_model.add_oxidation(molecules, self._library.oxidation, self._rng)
        molecule_model.add_polymerase_errors(molecules, self._artifacts.pcr_errors, self._rng)
        molecule_model.add_chimeras(molecules, self._artifacts.chimeras, read_length, self._rng)
        return molecules

    def _sequence_pairs(
        self, template: _Template, molecules: Molecules, is_selected: NDArray[np.bool_]
    ) -> tuple[ReadPairs, NDArray[np.int64]]:
        """Return the read pairs of the selected molecules, duplicates included, and their unique IDs."""
        molecule_indexes = np.flatnonzero(is_selected)
        copy_counts = self._rng.geometric(1 - self._artifacts.duplicates, len(molecule_indexes))
        molecule_indexes = np.repeat(molecule_indexes, copy_counts)
        pair_ids = self._first_pair_id + self.pair_count + np.arange(len(molecule_indexes))
        self.pair_count += len(molecule_indexes)
        read_pairs = sequence_molecules(
            molecules, molecule_indexes, self._instrument, template.noisy_sites, self._rng
        )
        return read_pairs, pair_ids
