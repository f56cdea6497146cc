"""The CPU time of `recount` against bcftools at the same sites, and of `spectrum` by group size.

python benchmarks/recount_and_spectrum.py
"""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pysam
from common import (
    CHR20_FASTA,
    create_temporary_directory,
    measure_command,
    print_header,
    print_row,
    run_smalti_mosaic,
)
from numpy.typing import NDArray

from smalti.calling.sample.detection import SPIKE_IN_VAFS
from smalti.genome.bases import BASE_SYMBOLS, N
from smalti.genome.reference import Reference
from smalti.io.vcf_writer import write_vcf
from smalti.simulate.genome import load_genome
from smalti.simulate.people import draw_person
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library

CONTIG = "20"
CALLS_PER_SAMPLE = 100
CALLABLE_INTERVALS_PER_SAMPLE = 20_000
GROUP_SIZES = (1, 10, 100)


def build_snv_records(
    sequence: NDArray[np.uint8], positions: Iterable[int], trailing_fields: str
) -> list[tuple]:
    """Return an SNV record at each position, with `trailing_fields` as the columns from INFO onward."""
    return [
        (
            CONTIG,
            position,
            BASE_SYMBOLS[sequence[position]],
            BASE_SYMBOLS[(sequence[position] + 1) % 4],
            trailing_fields,
        )
        for position in positions
    ]


def time_recount(work_directory: Path, reference: Reference, sequence: NDArray[np.uint8]) -> None:
    """Print the CPU time of `recount` and of `bcftools mpileup`, on a genome and on amplicons."""
    genome_site_lists = [np.arange(1_000_000, 3_000_000, spacing) for spacing in (20_000, 100)]
    amplicon_positions = np.arange(1_000_000, 2_000_000, 100_000)
    amplicon_intervals = np.column_stack([amplicon_positions, amplicon_positions + 1])
    assays = [
        ("2 Mb at 60x", 60, np.array([[1_000_000, 3_000_000]]), genome_site_lists),
        ("amplicons at 30,000x", 30_000, amplicon_intervals, [amplicon_positions]),
    ]
    bam_path = work_directory / "reads.bam"
    sites_path = work_directory / "sites.vcf.gz"
    recount_arguments = (
        *("recount", bam_path, "--fasta", CHR20_FASTA, "--sites", sites_path),
        *("--out", work_directory / "recount.vcf.gz", "--amplicons"),
    )
    mpileup_command = (
        *("bcftools", "mpileup", "-B", "-I", "-d", 10**7, "-a", "AD"),
        *("-f", CHR20_FASTA, "-R", sites_path, bam_path),
    )
    print_header("reads", "sites", "recount, CPU s", "bcftools mpileup, CPU s", "speed-up")
    for label, depth, intervals, site_lists in assays:
        genome = load_genome(reference, {CONTIG: intervals})
        simulate_reads(genome, draw_person(genome), Library(depth), bam_path)
        for positions in site_lists:
            write_vcf(sites_path, reference.lengths, [], build_snv_records(sequence, positions, "."))
            recount_seconds = min(run_smalti_mosaic(*recount_arguments).cpu_seconds for _ in range(2))
            mpileup_seconds = measure_command(mpileup_command).cpu_seconds
            values = (recount_seconds, mpileup_seconds, mpileup_seconds / recount_seconds)
            print_row(label, f"{len(positions):,}", *(f"{value:.1f}" for value in values))


def write_call_outputs(
    prefix: Path, reference: Reference, sequence: NDArray[np.uint8], rng: np.random.Generator
) -> Path:
    """Write a random sample's PASS calls, callable regions and QC, and return the path of the VCF."""
    vcf_path = Path(f"{prefix}.vcf.gz")
    positions = np.unique(rng.integers(len(sequence), size=CALLS_PER_SAMPLE))
    records = build_snv_records(sequence, positions[sequence[positions] != N], ".\tDP:AD\t200:190,10")
    header_lines = ['##FORMAT=<ID=AD,Number=R,Type=Integer,Description="">']
    write_vcf(vcf_path, reference.lengths, header_lines, records, prefix.name)

    gap_starts = np.unique(rng.integers(1, len(sequence) // 100, size=CALLABLE_INTERVALS_PER_SAMPLE)) * 100
    lines = map(f"{CONTIG}\t{{}}\t{{}}\n".format, gap_starts[:-1] + 20, gap_starts[1:])
    with pysam.BGZFile(f"{prefix}.callable.bed.gz", "wb") as bed_file:
        bed_file.write("".join(lines).encode())

    qc = {
        "format_version": 1,
        "callable_bases": len(sequence),
        "genome_length": len(sequence),
        "sensitivity": [
            {"fraction": vaf, "planted": 100, "found": min(int(vaf * 1500), 95)} for vaf in SPIKE_IN_VAFS
        ],
    }
    Path(f"{prefix}.qc.json").write_text(json.dumps(qc))
    return vcf_path


def time_spectrum(work_directory: Path, reference: Reference, sequence: NDArray[np.uint8]) -> None:
    """Print the CPU time of `spectrum` for each group size."""
    rng = np.random.default_rng(0)
    vcf_paths = [
        write_call_outputs(work_directory / f"S{index}", reference, sequence, rng)
        for index in range(max(GROUP_SIZES))
    ]
    options = ("--fasta", CHR20_FASTA, "--out", work_directory / "all")
    run_smalti_mosaic("spectrum", vcf_paths[0], *options)  # compiles the kernels
    print_header("individuals", "spectrum, CPU s")
    for group_size in GROUP_SIZES:
        usage = run_smalti_mosaic("spectrum", *vcf_paths[:group_size], *options)
        print_row(group_size, f"{usage.cpu_seconds:.1f}")


def main() -> None:
    reference = Reference(CHR20_FASTA)
    sequence = reference.fetch(CONTIG, 0, reference.lengths[CONTIG])
    with create_temporary_directory() as work_directory:
        time_recount(work_directory, reference, sequence)
        time_spectrum(work_directory, reference, sequence)


if __name__ == "__main__":
    main()
