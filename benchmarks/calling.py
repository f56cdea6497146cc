"""Time all of `smalti-mosaic call` against a bare bcftools pileup, Mutect2, and decoding alone.

    PYTHONPATH=bin python benchmarks/calling.py DIRECTORY [JOB...]

The jobs' inputs (3 GB for all) are generated in DIRECTORY and reused. `mutect2` runs only if it is named.
"""

# Only the child process that generates the inputs loads this: a command's peak memory includes its parent's.
__lazy_modules__ = ["calling_inputs"]

import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from calling_inputs import generate_input
from common import READS_DIRECTORY, ResourceUsage, measure_command, print_header, print_row, run_smalti_mosaic

MPILEUP = ("bcftools", "mpileup", "-Ou", "-f", "ref.fa", "reads.bam")
SNV_OPTIONS = ("-B", "-I")
"""Without BAQ and without indels: the least work that bcftools can do."""


class ScanJob(NamedTuple):
    """One row of the comparison with bcftools.

    Attributes:
        mpileup_fraction: bcftools reads this fraction of the contig, and its time is scaled by read count.
        mpileup_options: By default bcftools ignores the reads beyond 250 at a position.
    """

    label: str
    mpileup_fraction: float = 0.1
    mpileup_options: tuple[str, ...] = ()


_EVERY_READ = ("-d", "1000000", "-L", "1000000")
SCAN_JOBS = {
    "novaseq": ScanJob("NovaSeq, 33x, 8 Mb"),
    "tenfold": ScanJob("NovaSeq, 33x, 80 Mb", mpileup_fraction=0.03),
    "linked": ScanJob("noisy linked reads, 62x, 8 Mb"),
    "exome": ScanJob("exome, 2.5 Mb of targets"),
    "deep": ScanJob("simulated genome, 500x, 1 Mb", mpileup_options=_EVERY_READ),
    "panel": ScanJob("simulated panel, 2,000x, 120 kb", mpileup_options=_EVERY_READ),
}
"""By the name of the input."""

CANDIDATE_JOBS = (("novaseq", 10_000), ("tenfold", 10_000), ("tenfold", 1000))
"""The name of the input, and the number of supplied sites."""

SMALL_COMMANDS = (
    "--help",
    "profile blood.bam --fasta ref.fa --out profile.parquet",
    "scan blood.bam --fasta ref.fa --profile profile.parquet --out sites.parquet",
    "score sites.parquet --out scored.parquet",
    "genotype scored.parquet --fasta ref.fa --profile profile.parquet --out blood.vcf.gz",
    "call skin.bam --fasta ref.fa --out skin.vcf.gz",
    "table blood.vcf.gz skin.vcf.gz --out calls.tsv",
    "recount blood.bam skin.bam --fasta ref.fa --sites blood.vcf.gz --out donor.vcf.gz",
    "spectrum blood.vcf.gz --fasta ref.fa --out spectrum",
    "pileups blood.bam --fasta ref.fa --calls blood.tsv",
    "report . --out report.html",
)

TRIO_NAME = "giab_trio_five_loci"
TRIO_SAMPLES = ("HG002", "HG003", "HG004")


def prepare_input(input_root: Path, name: str) -> Path:
    """Return the directory of an input, which a child process generates if it is missing."""
    with ProcessPoolExecutor(1) as executor:
        return executor.submit(_generate_input, input_root, name).result()


def _generate_input(input_root: Path, name: str) -> Path:
    return generate_input(input_root, name)


def measure_call(
    directory: Path, *options: object, reads_name: str = "reads.bam", output_name: str = "calls.vcf.gz"
) -> ResourceUsage:
    """Run `call` in the directory of an input, and return its resource usage."""
    arguments = ("call", reads_name, "--fasta=ref.fa", "--out", output_name, *options)
    return run_smalti_mosaic(*arguments, working_directory=directory)


def measure_alternately(
    run_call: Callable[[], ResourceUsage], commands: Sequence[Sequence[object]], directory: Path
) -> tuple[ResourceUsage, list[float]]:
    """Return the mean usage of `run_call` before and after `commands`, and the CPU seconds of each of those.

    A drift in the machine's speed then affects both sides equally.
    """
    first_usage = run_call()
    command_seconds = [measure_command(command, directory).cpu_seconds for command in commands]
    mean_usage = ResourceUsage(*(sum(pair) / 2 for pair in zip(first_usage, run_call(), strict=True)))
    return mean_usage, command_seconds


def count_reads(directory: Path, region: str) -> int:
    """Return the number of an input's reads in a region."""
    return int(subprocess.check_output(("samtools", "view", "-c", "reads.bam", region), cwd=directory))


def format_comparison(other_seconds: float, call_seconds: float) -> str:
    """Return another tool's time, with its ratio to that of `call`."""
    return f"{other_seconds:.1f} ({other_seconds / call_seconds:.1f})"


def time_scans(input_root: Path, names: Sequence[str]) -> None:
    """Print the CPU time of `call`, of `bcftools mpileup` and of decoding the reads."""
    print_header(
        "reads", "call", "peak MB", "mpileup (speed-up)", "with `-B -I`", "decoding", "call / decoding"
    )
    for name in names:
        job = SCAN_JOBS[name]
        directory = prepare_input(input_root, name)
        contig, length, *_ = (directory / "ref.fa.fai").read_text().split()
        region = f"{contig}:1-{int(int(length) * job.mpileup_fraction)}"
        scale = count_reads(directory, contig) / count_reads(directory, region)
        mpileup = (*MPILEUP, *job.mpileup_options, "-r", region)
        commands = (mpileup, (*mpileup, *SNV_OPTIONS), ("samtools", "view", "-c", "reads.bam"))
        usage, (*mpileup_seconds, decoding_seconds) = measure_alternately(
            partial(measure_call, directory), commands, directory
        )
        print_row(
            job.label,
            f"{usage.cpu_seconds:.1f}",
            f"{usage.peak_megabytes:.0f}",
            *(format_comparison(scale * seconds, usage.cpu_seconds) for seconds in mpileup_seconds),
            f"{decoding_seconds:.1f}",
            f"{usage.cpu_seconds / decoding_seconds:.1f}",
        )


def time_candidates(input_root: Path) -> None:
    """Print the CPU time of `call --candidates` and of `bcftools mpileup -R`."""
    print_header("reads", "sites", "call", "peak MB", "mpileup -R (speed-up)", "with `-B -I`")
    for name, site_count in CANDIDATE_JOBS:
        directory = prepare_input(input_root, name)
        sites_name = f"sites.{site_count}.vcf"
        mpileup = (*MPILEUP, "-R", sites_name)
        usage, mpileup_seconds = measure_alternately(
            partial(measure_call, directory, "--candidates", sites_name),
            (mpileup, (*mpileup, *SNV_OPTIONS)),
            directory,
        )
        print_row(
            SCAN_JOBS[name].label,
            f"{site_count:,}",
            f"{usage.cpu_seconds:.1f}",
            f"{usage.peak_megabytes:.0f}",
            *(format_comparison(seconds, usage.cpu_seconds) for seconds in mpileup_seconds),
        )


def time_mutect2(input_root: Path) -> None:
    """Print the CPU time of tumor-only Mutect2, before any filtering, and of `call` and bcftools."""
    directory = prepare_input(input_root, "novaseq")
    measure_command(("samtools", "dict", "-o", "ref.dict", "ref.fa"), directory)
    mutect2 = [
        "gatk",
        "Mutect2",
        "-R",
        "ref.fa",
        "-I",
        "reads.bam",
        "-O",
        "mutect2.vcf",
        "--native-pair-hmm-threads",
        "1",
    ]
    usage, seconds = measure_alternately(partial(measure_call, directory), (MPILEUP, mutect2), directory)
    print_header("reads", "call", "mpileup (speed-up)", "Mutect2 (speed-up)")
    print_row(
        SCAN_JOBS["novaseq"].label,
        f"{usage.cpu_seconds:.1f}",
        *(format_comparison(tool_seconds, usage.cpu_seconds) for tool_seconds in seconds),
    )


def compare_formats(label: str, directory: Path, fasta: Path, samples: Sequence[str], command: str) -> None:
    """Print the CPU time of a command on BAM and on CRAM. `{suffix}` in `command` stands for the format."""
    bam_seconds, cram_seconds = (
        run_smalti_mosaic(
            *command.format(suffix=suffix).split(), "--fasta", fasta, working_directory=directory
        ).cpu_seconds
        for suffix in ("bam", "cram")
    )
    decoding_seconds = sum(
        measure_command(("samtools", "view", "-u", "-T", fasta, f"{sample}.cram"), directory).cpu_seconds
        for sample in samples
    )
    print_row(
        label,
        f"`{command.split()[0]}`",
        *(f"{seconds:.1f}" for seconds in (bam_seconds, decoding_seconds, cram_seconds)),
        f"{cram_seconds / (bam_seconds + decoding_seconds):.2f}",
    )


def time_crams(input_root: Path) -> None:
    """Print what a CRAM costs over its BAM and its own decoding."""
    print_header("reads", "command", "BAM", "decoding the CRAM", "CRAM", "CRAM / (BAM + decoding)")
    directory = prepare_input(input_root, "novaseq")
    call_command = "call reads.{suffix} --out calls.vcf.gz"
    compare_formats(SCAN_JOBS["novaseq"].label, directory, directory / "ref.fa", ["reads"], call_command)
    directory = prepare_input(input_root, TRIO_NAME)
    for samples, command in (
        (TRIO_SAMPLES[:1], "call HG002.{suffix} --out calls.vcf.gz"),
        (TRIO_SAMPLES[:1], "spike HG002.{suffix} --out spiked.bam"),
        (TRIO_SAMPLES, "joint trio.{suffix}.csv --pedigree trio.ped --out trio.vcf.gz"),
    ):
        compare_formats(
            "five loci in 3 Gb", directory, READS_DIRECTORY / TRIO_NAME / "ref.fa.gz", samples, command
        )


def time_scaling(input_root: Path) -> None:
    """Print how `call` scales with input size and threads, and what two processes achieve."""
    print_header("reads and threads", "CPU s", "wall s", "peak MB", "speed-up over one thread")
    for name in ("novaseq", "tenfold"):
        directory = prepare_input(input_root, name)
        serial_usage = measure_call(directory)
        parallel_usage = measure_call(directory, "--threads", 2)
        for thread_label, usage in (("one thread", serial_usage), ("two threads", parallel_usage)):
            print_row(
                f"{SCAN_JOBS[name].label}, {thread_label}",
                f"{usage.cpu_seconds:.1f}",
                f"{usage.wall_seconds:.1f}",
                f"{usage.peak_megabytes:.0f}",
                f"{serial_usage.wall_seconds / usage.wall_seconds:.2f}",
            )
    with ThreadPoolExecutor(2) as executor:
        usages = executor.map(
            lambda name: measure_call(directory, output_name=name), ["a.vcf.gz", "b.vcf.gz"]
        )
        wall_seconds = max(usage.wall_seconds for usage in usages)
    label = "80 Mb twice, as two processes: the machine's limit"
    print_row(label, "", f"{wall_seconds:.1f}", "", f"{2 * serial_usage.wall_seconds / wall_seconds:.2f}")


def time_small_commands(input_root: Path) -> None:
    """Print the CPU time of each command on the demo data, where start-up is most of it."""
    directory = prepare_input(input_root, "demo")
    print_header("command", "CPU s", "peak MB")
    for command in SMALL_COMMANDS:
        # The first run compiles any kernels.
        usage = min(run_smalti_mosaic(*command.split(), working_directory=directory) for _ in range(2))
        print_row(f"`{command.split()[0]}`", f"{usage.cpu_seconds:.2f}", f"{usage.peak_megabytes:.0f}")


TABLE_JOBS = {
    "startup": time_small_commands,
    "candidates": time_candidates,
    "cram": time_crams,
    "scale": time_scaling,
    "mutect2": time_mutect2,
}


def main(input_root: Path, job_names: Sequence[str]) -> None:
    if unknown_names := set(job_names) - SCAN_JOBS.keys() - TABLE_JOBS.keys():
        sys.exit(f"unknown jobs {sorted(unknown_names)}; expected some of {[*SCAN_JOBS, *TABLE_JOBS]}")
    measure_call(prepare_input(input_root, "novaseq"))  # compiles the kernels
    if scan_names := [name for name in job_names if name in SCAN_JOBS]:
        time_scans(input_root, scan_names)
    for name in job_names:
        if name in TABLE_JOBS:
            TABLE_JOBS[name](input_root)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:] or [*SCAN_JOBS, "candidates", "cram", "scale", "startup"])
