"""Time the counting of 9-mers and variants on chromosome 20, against kmer_counter.

    pip install kmer_counter
    python benchmarks/rates_counting.py DIRECTORY [sites] [variants]

The inputs (900 MB) are generated in DIRECTORY unless they exist.
"""

# Only the child process that generates the inputs loads these: a command's peak memory includes its parent's.
__lazy_modules__ = ["numpy", "numpy.typing", "pysam", "smalti.genome.reference", "smalti.genome.regions"]

import struct
import subprocess
import sys
from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pysam
from common import (
    CHR20_DIRECTORY,
    CHR20_FASTA,
    ResourceUsage,
    measure_command,
    print_header,
    print_row,
    run_smalti_rates,
)
from numpy.typing import NDArray

from smalti.genome.reference import Reference
from smalti.genome.regions import find_mask_intervals

VCF_HEADER = """##fileformat=VCFv4.2
##INFO=<ID=AC,Number=A,Type=Integer,Description="Allele count">
##INFO=<ID=AN,Number=1,Type=Integer,Description="Allele number">
##INFO=<ID=AF,Number=A,Type=Float,Description="Allele frequency">
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO
"""
RECORD_COUNTS = {"10M": 10_000_000, "1M": 1_000_000}
RECORDS_PER_CHUNK = 100_000
ALLELE_NUMBER = 152_312
MAX_ALLELE_COUNT = 10_000
N_CODE = 4
TWO_BIT_SIGNATURE = 0x1A412743
TWO_BIT_CODES = (2, 1, 3, 0, 0)  # of A, C, G, T and N


def write_two_bit(sequence: NDArray[np.uint8], path: Path) -> None:
    """Write contig 20 in UCSC's 2bit format, which kmer_counter requires."""
    gap_starts, gap_ends = find_mask_intervals(sequence == N_CODE).T
    index_format = "<4IB2sI"  # signature, version, contig count, reserved, name length, name, record offset
    index = struct.pack(index_format, TWO_BIT_SIGNATURE, 0, 1, 0, 2, b"20", struct.calcsize(index_format))
    record_header = np.r_[len(sequence), len(gap_starts), gap_starts, gap_ends - gap_starts, 0, 0]
    codes = np.array(TWO_BIT_CODES, np.uint8)[np.pad(sequence, (0, -len(sequence) % 4))]
    packed_bases = codes.reshape(-1, 4) @ np.array([64, 16, 4, 1], np.uint8)
    path.write_bytes(index + record_header.astype("<u4").tobytes() + packed_bases.tobytes())


def write_simulated_vcf(
    sequence: NDArray[np.uint8], record_count: int, rng: np.random.Generator, path: Path
) -> None:
    """Write a sites-only VCF of random SNVs, uncompressed and as an indexed .gz."""
    info_by_allele_count = [
        f"AC={count};AN={ALLELE_NUMBER};AF={count / ALLELE_NUMBER:.6g}"
        for count in range(MAX_ALLELE_COUNT + 1)
    ]
    all_positions = np.sort(rng.choice(np.flatnonzero(sequence != N_CODE), record_count, replace=False))
    with path.open("w") as file:
        file.write(VCF_HEADER)
        for positions in np.split(all_positions, record_count // RECORDS_PER_CHUNK):
            refs = sequence[positions]
            alts = (refs + rng.integers(1, 4, len(positions))) % 4
            allele_counts = rng.zipf(1.7, len(positions)).clip(max=MAX_ALLELE_COUNT)
            columns = (column.tolist() for column in (positions + 1, refs, alts, allele_counts))
            file.writelines(
                f"20\t{position}\t.\t{'ACGT'[ref]}\t{'ACGT'[alt]}\t.\tPASS\t{info_by_allele_count[count]}\n"
                for position, ref, alt, count in zip(*columns, strict=True)
            )
    pysam.tabix_index(str(path), preset="vcf", keep_original=True, force=True)


def generate_inputs(directory: Path) -> None:
    """Write the inputs of both programs to `directory`."""
    reference = Reference(CHR20_FASTA)
    sequence = reference.fetch("20", 0, reference.lengths["20"])
    (directory / "20.bed").write_text(f"20\t0\t{len(sequence)}\n")
    write_two_bit(sequence, directory / "20.2bit")
    rng = np.random.default_rng(0)
    for stem in ("1M", "10M"):
        write_simulated_vcf(sequence, RECORD_COUNTS[stem], rng, directory / f"{stem}.vcf")
    # kmer_counter reads contig, position, REF and ALT from the first four columns.
    subprocess.run("grep -v '^#' 10M.vcf | cut -f 1,2,4,5 > 10M.txt", shell=True, cwd=directory, check=True)


def measure_smalti(directory: Path, vcf_path: Path, repeat_count: int = 3) -> ResourceUsage:
    """Return the usage of the run of `count` with the median CPU time."""
    arguments = ("count", "--fasta", CHR20_FASTA, "--vcf", vcf_path, "--out", directory / "counts.parquet")
    return sorted(run_smalti_rates(*arguments) for _ in range(repeat_count))[repeat_count // 2]


def measure_kmer_counter(directory: Path, arguments: str, min_total_count: int) -> ResourceUsage:
    """Return the usage of kmer_counter, after checking that its counts exceed `min_total_count`."""
    usage = measure_command(["sh", "-c", f"kmer_counter {arguments} -r 4 > kmers.txt"], directory)
    with (directory / "kmers.txt").open() as file:
        total_count = sum(int(line.split()[1]) for line in file)
    assert total_count > min_total_count, f"expected over {min_total_count} k-mers, found {total_count}"
    return usage


def time_site_counting(directory: Path) -> None:
    """Print the usage of counting the chromosome's 9-mers."""
    smalti_usage = measure_smalti(directory, CHR20_DIRECTORY / "denovo_an2018.vcf.gz", repeat_count=5)
    baseline_usage = measure_kmer_counter(directory, "background --bed 20.bed 20.2bit", 59_000_000)
    print_header("9-mers of chromosome 20", "CPU s", "peak MB", "speed-up")
    for program, usage in (("kmer_counter", baseline_usage), ("smalti-rates", smalti_usage)):
        speedup = baseline_usage.cpu_seconds / usage.cpu_seconds
        print_row(program, f"{usage.cpu_seconds:.2f}", f"{usage.peak_megabytes:.0f}", f"{speedup:.0f}")


def time_variant_counting(directory: Path) -> None:
    """Print the usage and throughput of counting VCF records."""
    baseline_usage = measure_kmer_counter(directory, "snv 20.2bit 10M.txt", 9_999_000)
    baseline_throughput = RECORD_COUNTS["10M"] / baseline_usage.cpu_seconds
    runs = [("kmer_counter", "10M.txt", RECORD_COUNTS["10M"], baseline_usage)]
    for stem, record_count in RECORD_COUNTS.items():
        for name in (f"{stem}.vcf", f"{stem}.vcf.gz"):
            runs.append(("smalti-rates", name, record_count, measure_smalti(directory, directory / name)))
    print_header("program", "records", "CPU s", "peak MB", "records per second", "speed-up")
    for program, name, record_count, usage in runs:
        throughput = record_count / usage.cpu_seconds
        print_row(
            *(program, name, f"{usage.cpu_seconds:.1f}", f"{usage.peak_megabytes:.0f}"),
            *(f"{round(throughput, -3):,.0f}", f"{throughput / baseline_throughput:.1f}"),
        )


def main(directory: Path, job_names: Collection[str]) -> None:
    if not (directory / "10M.txt").exists():
        directory.mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor(1) as executor:
            executor.submit(generate_inputs, directory).result()
    if "sites" in job_names:
        time_site_counting(directory)
    if "variants" in job_names:
        time_variant_counting(directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:] or ("sites", "variants"))
