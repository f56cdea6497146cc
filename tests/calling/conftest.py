from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest

from smalti.simulate.genome import Genome, make_genome
from smalti.simulate.people import draw_person, plant_mosaics, truth
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library
from tests.calling.calls import run_call


@dataclass
class SimulatedSample:
    """Simulated reads. `mosaics` and `germline` map the site of each true SNV to its VAF."""

    reads: Path
    fasta: Path
    genome: Genome
    mosaics: dict
    germline: dict

    def run_call(self, out=None, **options):
        return run_call(self.reads, self.fasta, out or self.reads.with_name("calls.vcf.gz"), **options)

    @cached_property
    def calls(self):
        """The results of a call with default options."""
        return self.run_call(self.reads.with_name("default.vcf.gz"))


@pytest.fixture(scope="session")
def simulate_sample(tmp_path_factory):
    def create_sample(contig_lengths, vafs=(), sex="female", seed=1, **library_options):
        directory = tmp_path_factory.mktemp("sample")
        genome = make_genome(directory / "ref.fa", contig_lengths, seed)
        individual = plant_mosaics(genome, draw_person(genome, seed, sex), vafs, seed)
        sample = SimulatedSample(directory / "reads.bam", directory / "ref.fa", genome, {}, {})
        simulate_reads(genome, individual, Library(**library_options), sample.reads, "donor", seed)
        for variant in truth(genome, individual).to_pylist():
            if len(variant["ref"]) == len(variant["alt"]):
                vaf_by_site = sample.mosaics if variant["label"] == "mosaic" else sample.germline
                site = (variant["contig"], variant["pos"] + 1, variant["ref"], variant["alt"])
                vaf_by_site[site] = variant["fraction"]
        return sample

    return create_sample


@pytest.fixture(scope="session")
def donor(simulate_sample):
    """A male sample at 120x, with 60 mosaic SNVs."""
    contig_lengths = {"chr1": 70_000, "chr2": 20_000, "chrX": 20_000, "chrY": 5000, "chrM": 3000}
    return simulate_sample(contig_lengths, [0.1, 0.15, 0.2] * 20, "male", depth=120)
