"""Time `smalti-mosaic simulate`, including start-up, against wgsim with and without alignment.

python benchmarks/simulation.py
"""

from pathlib import Path

import pysam
from common import (
    ResourceUsage,
    create_temporary_directory,
    measure_command,
    print_header,
    print_row,
    run_smalti_mosaic,
)

SIMULATION_OPTIONS = {
    "1 Mb at 150x": ["--depth", "150"],
    "10 Mb at 150x": ["--depth", "150", "--contigs", "1=10000000"],
    "1 Mb at 150x, HiSeq": ["--depth", "150", "--instrument", "hiseq"],
    "4 Mb at 30x, artifacts": ["--contigs", "1=4000000", "--artifacts", "1"],
}
WGSIM_PAIR_COUNT = 100_000
WGSIM_COMMAND = f"wgsim -N {WGSIM_PAIR_COUNT} -1 150 -2 150 -e 0.002 ref.fa 1.fq 2.fq"
BASELINE_SCRIPTS = {
    "wgsim, to FASTQ": WGSIM_COMMAND,
    "wgsim, bwa mem and samtools sort": f"{WGSIM_COMMAND}; bwa index ref.fa; "
    "bwa mem ref.fa 1.fq 2.fq | samtools sort -l 1 --write-index -o baseline.bam",
}


def print_usage_row(label: str, read_count: int, usage: ResourceUsage) -> None:
    """Print a job's CPU time, in total and per read, and its peak memory."""
    microseconds_per_read = usage.cpu_seconds / read_count * 1e6
    print_row(
        label,
        f"{read_count:,}",
        f"{usage.cpu_seconds:.1f}",
        f"{microseconds_per_read:.1f}",
        f"{usage.peak_megabytes:.0f}",
    )


def main(work_directory: Path) -> None:
    # Compiles the kernels, and writes the reference that wgsim reads.
    run_smalti_mosaic("simulate", "--out", work_directory, "--depth", "1", "--artifacts", "1")
    print_header("job", "reads", "CPU s", "µs per read", "peak MB")
    for label, options in SIMULATION_OPTIONS.items():
        usage = run_smalti_mosaic("simulate", "--out", work_directory / label, *options)
        with pysam.AlignmentFile(work_directory / label / "sample.bam") as bam:
            print_usage_row(label, bam.mapped, usage)
    for label, script in BASELINE_SCRIPTS.items():
        print_usage_row(label, 2 * WGSIM_PAIR_COUNT, measure_command(["sh", "-ec", script], work_directory))


if __name__ == "__main__":
    with create_temporary_directory() as temporary_directory:
        main(temporary_directory)
