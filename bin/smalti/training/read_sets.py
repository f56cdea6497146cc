"""The default model's training reads: public real read sets, and simulated ones for what those lack."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pysam

from smalti.alignment.alignments import Alignments
from smalti.genome import regions
from smalti.genome.bases import decode_bases
from smalti.genome.reference import Reference
from smalti.simulate.genome import Genome, load_genome, make_genome
from smalti.simulate.people import draw_person
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Artifacts, Library
from smalti.simulate.variants import find_tandem_repeats

# Human tandem repeats come from an interval of chromosome 20 that no real read set covers.
_TANDEM_SOURCE_FASTA = "population/grch37_chr20/ref.fa.gz"
_TANDEM_SOURCE_REGION = ("20", 1_000_000, 18_000_000)
_MIN_TANDEM_LENGTH = 20
_TANDEM_FLANK_LENGTH = 200
# Simulated genomes have this multiple of the default repeat density.
_REPEAT_MULTIPLIER = 1.5
# Collapsed paralogs are rare, but are the artifact that most resembles a mosaic.
_PARALOG_MULTIPLIER = 4


@dataclass(frozen=True)
class RealReadSet:
    """One individual's reads, and their cross-validation fold. Sets of one dataset cover the same regions.

    Attributes:
        contigs: If any, the set is only this part of the reads, and is held out by region alone. That is for
            an assay of which there is a single sample.
    """

    dataset: str
    individual: str
    fold: int
    contigs: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "/".join([self.dataset, self.individual, *self.contigs])

    def includes_contig(self, contig: str) -> bool:
        """Return whether the reads on `contig` belong to this set."""
        return not self.contigs or contig in self.contigs

    def _get_path(self, data_directory: Path, file_name: str) -> Path:
        return data_directory / "reads" / self.dataset / file_name

    def get_fasta_path(self, data_directory: Path) -> Path:
        """Return the path of the dataset's reference."""
        return self._get_path(data_directory, "ref.fa.gz")

    def get_regions_path(self, data_directory: Path) -> Path:
        """Return the path of the BED file of the regions that the reads cover."""
        return self._get_path(data_directory, "regions.bed")

    def open_alignments(self, data_directory: Path) -> Alignments:
        """Open the individual's BAM or CRAM."""
        bam_path = self._get_path(data_directory, f"{self.individual}.bam")
        return Alignments(
            bam_path if bam_path.exists() else bam_path.with_suffix(".cram"),
            Reference(self.get_fasta_path(data_directory)),
        )


REAL_READ_SETS = (
    RealReadSet("hg002_linked_chr20", "HG002", fold=0),
    RealReadSet("hg002_linked_chr1", "HG002", fold=0),
    RealReadSet("hg002_300x_chr1", "HG002", fold=0),
    RealReadSet("na12878_haloplex", "NA12878", fold=0, contigs=("chr1", "chr2", "chr4", "chrX")),
    RealReadSet("giab_trio_novaseq_chr21", "HG002", fold=1),
    RealReadSet("giab_trio_novaseq_chr21", "HG003", fold=1),
    RealReadSet("giab_trio_novaseq_chr21", "HG004", fold=1),
    RealReadSet("hg005_2x250_chr1", "HG005", fold=1),
    RealReadSet("na12878_haloplex", "NA12878", fold=1, contigs=("chr3", "chr5")),
    RealReadSet("na12878_novaseq_chr21_22", "NA12878", fold=2),
    RealReadSet("na12878_hiseq_chr1", "NA12878", fold=2),
    RealReadSet("na12878_hiseq2000_chr20_21", "NA12878", fold=2),
    RealReadSet("na12878_exome", "NA12878", fold=2),
    RealReadSet("platinum_three_sv_loci", "NA12878", fold=2),
    RealReadSet("platinum_three_sv_loci", "NA12889", fold=2),
    RealReadSet("platinum_three_sv_loci", "NA12890", fold=2),
)


def find_fold(dataset: str, individual: str, contig: str) -> int | None:
    """Return the fold that holds out these reads, or None if no model was trained on them."""
    for read_set in REAL_READ_SETS:
        if (read_set.dataset, read_set.individual) == (dataset, individual) and read_set.includes_contig(
            contig
        ):
            return read_set.fold
    return None


def select_training_sets(fold: int, read_sets: tuple[RealReadSet, ...] = REAL_READ_SETS) -> list[RealReadSet]:
    """Return the sets of other folds that share no individual or dataset with a whole set in `fold`."""
    held_out_sets = [read_set for read_set in read_sets if read_set.fold == fold and not read_set.contigs]
    return [
        read_set
        for read_set in read_sets
        if read_set.fold != fold
        and all(
            read_set.individual != held_out.individual and read_set.dataset != held_out.dataset
            for held_out in held_out_sets
        )
    ]


def build_tandem_genome(data_directory: Path, fasta_path: Path, length: int, seed: int) -> Genome:
    """Concatenate human tandem repeats with their flanks; they are more complex than simulated repeats."""
    bases = Reference(data_directory / _TANDEM_SOURCE_FASTA).fetch(*_TANDEM_SOURCE_REGION)
    starts, _, lengths = find_tandem_repeats(bases, np.array([[_TANDEM_FLANK_LENGTH, len(bases)]]))
    loci = np.column_stack([starts - _TANDEM_FLANK_LENGTH, starts + lengths + _TANDEM_FLANK_LENGTH])
    loci = np.random.default_rng(seed).permutation(
        regions.merge_intervals(loci[lengths >= _MIN_TANDEM_LENGTH])
    )
    sequence = decode_bases(np.concatenate([bases[start:end] for start, end in loci])[:length])
    fasta_path.write_text(f">chr1\n{sequence}\n")
    pysam.faidx(str(fasta_path))
    return load_genome(Reference(fasta_path), seed=seed)


@dataclass(frozen=True)
class SimulatedReadSet:
    """The reads of a simulated individual with no mosaics.

    Attributes:
        genome_length: The length of its one contig, in bases.
        library: The sequencing library.
        artifact_multiplier: The multiple of the default artifact rates.
        uses_human_tandems: Whether the genome is made of human tandem repeats.
    """

    genome_length: int
    library: Library
    artifact_multiplier: float
    uses_human_tandems: bool = False

    def open_alignments(self, data_directory: Path, cache_directory: Path, seed: int) -> Alignments:
        """Open the reads in `cache_directory`, simulating them first if they are missing."""
        fasta_path = cache_directory / "ref.fa"
        bam_path = cache_directory / "reads.bam"
        if not bam_path.exists():
            cache_directory.mkdir(parents=True, exist_ok=True)
            if self.uses_human_tandems:
                genome = build_tandem_genome(data_directory, fasta_path, self.genome_length, seed)
            else:
                genome = make_genome(
                    fasta_path, {"chr1": self.genome_length}, seed, repeats=_REPEAT_MULTIPLIER
                )
            artifacts = Artifacts().scale_rates(self.artifact_multiplier)
            artifacts = replace(artifacts, paralogs=artifacts.paralogs * _PARALOG_MULTIPLIER)
            simulate_reads(
                genome, draw_person(genome, seed), self.library, bam_path, seed=seed, artifacts=artifacts
            )
        return Alignments(bam_path, Reference(fasta_path))


SIMULATED_READ_SETS = (
    SimulatedReadSet(1_500_000, Library(30, instrument="novaseq"), 6),
    SimulatedReadSet(700_000, Library(30, 100, 320, 70, "hiseq"), 6),
    SimulatedReadSet(500_000, Library(60, instrument="hiseq"), 5),
    SimulatedReadSet(300_000, Library(60, 100, 200, 60, "novaseq", oxidation=0.002), 5),
    SimulatedReadSet(300_000, Library(45, instrument="novaseq"), 2, uses_human_tandems=True),
    SimulatedReadSet(400_000, Library(120, instrument="novaseq"), 4),
    SimulatedReadSet(250_000, Library(250, instrument="hiseq"), 4),
    SimulatedReadSet(100_000, Library(200, instrument="constant", quality=33), 2),
    SimulatedReadSet(100_000, Library(500, instrument="novaseq"), 3),
    SimulatedReadSet(20_000, Library(3000, 150, 250, 60, "novaseq"), 2),
    SimulatedReadSet(4_000_000, Library(30, instrument="novaseq"), 6),
    SimulatedReadSet(2_000_000, Library(35, instrument="hiseq"), 4),
    SimulatedReadSet(400_000, Library(60, 250, 450, 100, "hiseq"), 5),
    SimulatedReadSet(40_000, Library(500, 150, 250, 0, "novaseq", amplicon_spacing=330), 3),
    SimulatedReadSet(60_000, Library(200, 100, 170, 0, "hiseq", amplicon_spacing=190), 3),
)
