"""The training reads of the long-read networks: two thirds of each real set, and simulated sets."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pysam

from smalti.alignment.alignments import Alignments
from smalti.alignment.platforms import HIFI, ONT, Platform
from smalti.genome.reference import Reference
from smalti.genome.regions import IntervalArray
from smalti.simulate.genome import make_genome
from smalti.simulate.long_reads import simulate_long_reads
from smalti.simulate.people import draw_person
from smalti.simulate.settings import Artifacts, LongReadLibrary
from smalti.training.read_sets import RealReadSet, build_tandem_genome

_MINIMAP2_PRESETS = {HIFI.name: "map-hifi", ONT.name: "map-ont"}
_PARALOGS_PER_MEGABASE = 12


@dataclass(frozen=True)
class RealLongReadSet:
    """One individual's reads over one span of a contig. The middle third of the span is held out."""

    files: RealReadSet
    platform: Platform
    contig: str
    start: int
    end: int

    def get_held_out_intervals(self) -> IntervalArray:
        """Return the third that only benchmarks read."""
        third = (self.end - self.start) // 3
        return np.array([[self.start + third, self.end - third]])

    def get_training_intervals(self) -> IntervalArray:
        """Return the other two thirds."""
        return np.array([self.start, *self.get_held_out_intervals()[0], self.end]).reshape(-1, 2)


REAL_LONG_READ_SETS = (
    RealLongReadSet(RealReadSet("hg002_hifi_chr20", "HG002", fold=0), HIFI, "20", 60_000, 605_257),
    RealLongReadSet(
        RealReadSet("giab_parents_ont_chr20", "HG003", fold=0), ONT, "chr20", 4_981_331, 5_157_000
    ),
    RealLongReadSet(
        RealReadSet("giab_parents_ont_chr20", "HG004", fold=0), ONT, "chr20", 4_981_331, 5_157_000
    ),
)


def _realign_reads(input_path: Path, fasta_path: Path, platform_name: str, output_path: Path) -> None:
    """Align a BAM's reads with minimap2, whose errors in repeats are most of the real artifacts."""
    fastq_path = output_path.with_suffix(".fastq")
    sam_path = output_path.with_suffix(".sam")
    pysam.fastq("-0", str(fastq_path), str(input_path))
    preset = _MINIMAP2_PRESETS[platform_name]
    options = ["-a", "-x", preset, "--secondary=no", "-t", "1", "-o", str(sam_path)]
    subprocess.run(["minimap2", *options, fasta_path, fastq_path], check=True)
    pysam.sort("-l", "1", "-o", str(output_path), str(sam_path))
    pysam.index(str(output_path))
    for path in (fastq_path, sam_path):
        path.unlink()


@dataclass(frozen=True)
class SimulatedLongReadSet:
    """The reads of a simulated individual with no mosaics.

    Attributes:
        genome_length: The length of its one contig, in bases.
        uses_human_tandems: Whether the genome is made of human tandem repeats, and aligned with minimap2.
    """

    genome_length: int
    library: LongReadLibrary
    uses_human_tandems: bool = False

    def open_alignments(self, data_directory: Path, cache_directory: Path, seed: int) -> Alignments:
        """Open the reads in `cache_directory`, simulating them first if they are missing."""
        fasta_path = cache_directory / "ref.fa"
        simulated_path = cache_directory / "reads.bam"
        bam_path = cache_directory / "realigned.bam" if self.uses_human_tandems else simulated_path
        if not bam_path.exists():
            cache_directory.mkdir(parents=True, exist_ok=True)
            if self.uses_human_tandems:
                genome = build_tandem_genome(data_directory, fasta_path, self.genome_length, seed)
            else:
                genome = make_genome(fasta_path, {"chr1": self.genome_length}, seed)
            artifacts = Artifacts(paralogs=_PARALOGS_PER_MEGABASE)
            individual = draw_person(genome, seed)
            simulate_long_reads(
                genome, individual, self.library, simulated_path, seed=seed, artifacts=artifacts
            )
            if self.uses_human_tandems:
                _realign_reads(simulated_path, fasta_path, self.library.platform, bam_path)
        return Alignments(bam_path, Reference(fasta_path))


SIMULATED_LONG_READ_SETS = {
    platform.name: (
        SimulatedLongReadSet(tandem_length, LongReadLibrary(platform.name, 33), uses_human_tandems=True),
        SimulatedLongReadSet(800_000, LongReadLibrary(platform.name, 30)),
        SimulatedLongReadSet(150_000, LongReadLibrary(platform.name, 150, read_length=5000)),
    )
    for platform, tandem_length in ((HIFI, 1_000_000), (ONT, 700_000))
}
"""By the platform's name."""
