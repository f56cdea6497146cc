"""The demo data set: small inputs for mosaic calling and rate modeling, with a known truth set."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from smalti.core.errors import InputError
from smalti.core.files import write_atomically
from smalti.simulate.cohort import write_cohort
from smalti.simulate.demo_design import INSTRUMENT_BY_TISSUE, RATE_FACTORS_BY_COHORT, VAFS_BY_TISSUE
from smalti.simulate.genome import Genome, make_genome, write_bed
from smalti.simulate.people import draw_person, plant_mosaics, write_population, write_truth
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library
from smalti.simulate.spectrum import Spectrum

_CONTIG_LENGTHS = {"chr1": 600_000, "chr2": 400_000}
_TARGET_REGIONS = {"chr1": np.array([[100_000, 140_000]]), "chr2": np.array([[50_000, 70_000]])}
_DEPTH = 200
_COHORT_SNVS_PER_BASE = 0.05

_MARKER_FILE_NAME = "blood.truth.vcf.gz"  # identifies a directory that holds an earlier demo
_GENERIC_FILE_NAMES = ("ref.fa", "samples.csv", "cohorts.csv", "targets.bed", "population.vcf.gz")


def write_demo(output_directory: Path, seed: int = 0) -> None:
    """Write a reference, two tissues of one donor, two cohorts, their samplesheets and the truth VCFs."""
    if not (output_directory / _MARKER_FILE_NAME).exists():
        for path in (output_directory / name for name in _GENERIC_FILE_NAMES):
            if path.exists():
                raise InputError(path, "is not from the demo and would be overwritten; specify another --out")
    with write_atomically(output_directory / "samples.csv") as temporary_path:
        directory = temporary_path.parent
        genome = make_genome(directory / "ref.fa", _CONTIG_LENGTHS, seed, repeats=0)
        _write_cohorts(genome, directory, seed)
        _write_tissues(replace(genome, target_regions=_TARGET_REGIONS), directory, seed)


def _write_cohorts(genome: Genome, directory: Path, seed: int) -> None:
    samplesheet_lines = ["cohort,vcf\n"]
    for index, (cohort, factors) in enumerate(RATE_FACTORS_BY_COHORT.items()):
        write_cohort(
            genome,
            directory / f"{cohort}.vcf.gz",
            Spectrum.of(factors),
            _COHORT_SNVS_PER_BASE,
            seed=seed + index,
        )
        samplesheet_lines.append(f"{cohort},{cohort}.vcf.gz\n")
    (directory / "cohorts.csv").write_text("".join(samplesheet_lines))


def _write_tissues(genome: Genome, directory: Path, seed: int) -> None:
    write_bed(genome.target_regions, directory / "targets.bed")
    write_population(genome, directory / "population.vcf.gz")
    donor = draw_person(genome, seed)
    samplesheet_lines = ["sample,reads,regions,individual\n"]
    for index, (tissue, instrument) in enumerate(INSTRUMENT_BY_TISSUE.items()):
        individual = plant_mosaics(genome, donor, VAFS_BY_TISSUE[tissue], seed)
        write_truth(genome, individual, tissue, directory / f"{tissue}.truth.vcf.gz")
        library = Library(depth=_DEPTH, instrument=instrument)
        simulate_reads(genome, individual, library, directory / f"{tissue}.bam", tissue, seed + index)
        samplesheet_lines.append(f"{tissue},{tissue}.bam,targets.bed,donor\n")
    (directory / "samples.csv").write_text("".join(samplesheet_lines))
