"""Time the reading of candidates and each annotation against bcftools, on simulated files.

    PYTHONPATH=bin python benchmarks/annotation.py [MEGABASES]

The population VCF has gnomAD's density of one record per four bases, with AF as its only field.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from common import create_temporary_directory, measure_command, measure_cpu_seconds, print_header, print_row
from numpy.typing import NDArray

from smalti.alignment.variant_arrays import create_snvs
from smalti.annotation.annotator import AnnotationPaths, Annotator
from smalti.genome.bases import BASE_SYMBOLS
from smalti.io.candidates import read_candidates
from smalti.io.vcf_writer import write_vcf
from smalti.simulate.draws import MEGABASE, draw_different_bases, draw_poisson_positions
from smalti.simulate.genome import Genome, make_genome

CONTIG = "1"
HEADER_LINES = ['##INFO=<ID=AF,Number=A,Type=Float,Description="Allele frequency">']
POPULATION_DRAWS_PER_BASE = 0.29
"""Gives one record per four bases, after duplicate positions are removed."""
INTERVALS_PER_BASE = 0.02
INTERVAL_LENGTH = 20
EXONS_PER_GENE = 50
EXONS_PER_TRANSCRIPT = 10


def time_job(
    label: str, item_count: int, run_job: Callable[[], object], bcftools_arguments: Sequence[object] = ()
) -> None:
    """Print the CPU time of `run_job`, and that of bcftools if `bcftools_arguments` are specified."""
    cpu_seconds = measure_cpu_seconds(run_job)
    baseline_fields = ("", "")
    if bcftools_arguments:
        baseline_seconds = measure_command(["bcftools", *bcftools_arguments]).cpu_seconds
        baseline_fields = (f"{baseline_seconds:.2f}", f"{baseline_seconds / cpu_seconds:.1f}")
    print_row(label, f"{item_count:,}", f"{cpu_seconds:.2f}", *baseline_fields)


def write_random_snvs(
    genome: Genome, draws_per_base: float, rng: np.random.Generator, path: Path
) -> tuple[NDArray[np.int64], NDArray[np.uint8], NDArray[np.uint8]]:
    """Write a VCF of random SNVs, and return their positions, REF codes and ALT codes."""
    positions = np.unique(draw_poisson_positions(genome.target_regions[CONTIG], draws_per_base, rng))
    refs = genome.fetch_bases(CONTIG)[positions]
    alts = draw_different_bases(refs, rng)
    records = (
        (CONTIG, position, BASE_SYMBOLS[ref], BASE_SYMBOLS[alt], f"AF={1 / (position % 997 + 1):.4g}")
        for position, ref, alt in zip(positions.tolist(), refs.tolist(), alts.tolist(), strict=True)
    )
    write_vcf(path, genome.reference.lengths, HEADER_LINES, records)
    return positions, refs, alts


def time_population(genome: Genome, rng: np.random.Generator, work_directory: Path) -> None:
    """Time reading a population VCF as candidates, and looking up sites in it."""
    reference = genome.reference
    population_path = work_directory / "population.vcf.gz"
    population_positions, _, _ = write_random_snvs(genome, POPULATION_DRAWS_PER_BASE, rng, population_path)
    time_job(
        "read candidates",
        len(population_positions),
        partial(read_candidates, population_path, reference),
        ["norm", "-m-", "-cw", "-Ou", "-f", reference.path, population_path],
    )
    annotator = Annotator(AnnotationPaths(population=[population_path]), reference)
    sites_path = work_directory / "sites.vcf.gz"
    for sites_per_megabase in (10, 300, 3000):
        positions, refs, alts = write_random_snvs(genome, sites_per_megabase / MEGABASE, rng, sites_path)
        time_job(
            f"population, {sites_per_megabase} sites per Mb",
            len(positions),
            partial(annotator.annotate_variants, CONTIG, create_snvs(positions, refs, alts)),
            ["annotate", "-a", population_path, "-c", "INFO/AF", "-Ou", sites_path],
        )


def time_interval_files(genome: Genome, rng: np.random.Generator, work_directory: Path) -> None:
    """Time reading a repeat mask and a gene annotation."""
    starts = draw_poisson_positions(genome.target_regions[CONTIG], INTERVALS_PER_BASE, rng).tolist()
    bed_path = work_directory / "mask.bed"
    bed_path.write_text("".join(f"{CONTIG}\t{start}\t{start + INTERVAL_LENGTH}\tAluY\n" for start in starts))
    time_job(
        "read a BED", len(starts), lambda: Annotator(AnnotationPaths(repeats=[bed_path]), genome.reference)
    )

    attributes = 'gene_id "G{0}"; transcript_id "T{1}"; gene_name "N{0}"; ' + 'tag "basic"; ' * 25
    gtf_path = work_directory / "genes.gtf"
    gtf_path.write_text(
        "".join(
            f"{CONTIG}\tx\texon\t{start + 1}\t{start + INTERVAL_LENGTH}\t.\t+\t.\t"
            f"{attributes.format(index // EXONS_PER_GENE, index // EXONS_PER_TRANSCRIPT)}\n"
            for index, start in enumerate(starts)
        )
    )
    time_job("read a GTF", len(starts), lambda: Annotator(AnnotationPaths(genes=gtf_path), genome.reference))


def main(work_directory: Path, megabase_count: int) -> None:
    genome = make_genome(work_directory / "ref.fa", {CONTIG: megabase_count * MEGABASE}, repeats=0)
    rng = np.random.default_rng(0)
    print_header("job", "items", "CPU s", "bcftools, CPU s", "speed-up")
    time_population(genome, rng, work_directory)
    time_interval_files(genome, rng, work_directory)


if __name__ == "__main__":
    with create_temporary_directory() as temporary_directory:
        main(temporary_directory, int(sys.argv[1]) if sys.argv[1:] else 10)
