"""The pipeline's overhead beyond the commands that it runs, and its behaviour with many samples.

    python benchmarks/pipeline.py large|many DIRECTORY

The input is generated in DIRECTORY and reused. `make install` must have installed Nextflow.
"""

import csv
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from common import (
    READS_DIRECTORY,
    REPOSITORY_ROOT,
    ResourceUsage,
    create_temporary_directory,
    measure_command,
    print_header,
    print_row,
    run_smalti_mosaic,
)
from tiled_reads import write_tiled_reads

ENVIRONMENT_BIN = Path(sys.executable).parent
LARGE_BASE_COUNT = 80_000_000
LARGE_SAMPLE_COUNT = 6
MANY_SAMPLE_COUNT = 30
TRACE_CONFIG = "trace { enabled = true; file = 'trace.tsv'; raw = true }"


def measure_pipeline(
    work_directory: Path, reads_path: Path, sample_names: Sequence[str], *options: object
) -> ResourceUsage:
    """Run the pipeline on samples that all have the reads at `reads_path`."""
    rows = "".join(f"{name},{reads_path}\n" for name in sample_names)
    (work_directory / "samples.csv").write_text(f"sample,reads\n{rows}")
    parameters = ["--input", "samples.csv", "--fasta", reads_path.with_name("ref.fa"), "--threads", 1]
    command = [ENVIRONMENT_BIN / "nextflow", "run", REPOSITORY_ROOT, *parameters, *options]
    return measure_command(command, work_directory)


def measure_commands(output_directory: Path, reads_path: Path, sample_count: int = 1) -> tuple[float, float]:
    """Return the CPU seconds of `call` alone, and of all the commands that the pipeline would run.

    The samples have identical reads, so one is timed and its time is multiplied by `sample_count`.
    """
    fasta_option = ("--fasta", reads_path.with_name("ref.fa"))
    vcf_path = output_directory / "sample.vcf.gz"
    call_usage = run_smalti_mosaic("call", reads_path, *fasta_option, "--out", vcf_path)
    per_sample_usages = [
        call_usage,
        run_smalti_mosaic("pileups", reads_path, *fasta_option, "--calls", vcf_path),
        run_smalti_mosaic("spectrum", vcf_path, *fasta_option, "--out", output_directory / "sample"),
    ]
    per_run_usages = [
        run_smalti_mosaic("table", vcf_path, "--out", output_directory / "calls.tsv"),
        run_smalti_mosaic("report", output_directory, "--out", output_directory / "report.html"),
    ]
    total_seconds = sum(usage.cpu_seconds for usage in sample_count * per_sample_usages + per_run_usages)
    return sample_count * call_usage.cpu_seconds, total_seconds


def warm_kernel_cache(input_directory: Path, work_directory: Path) -> Path:
    """Run the commands on a small simulated sample, and return the path of its reads."""
    reads_path = input_directory / "small" / "sample.bam"
    if not reads_path.exists():
        run_smalti_mosaic(
            *("simulate", "--out", reads_path.parent, "--contigs", "chr1=10000", "--repeats", 0),
            *("--depth", 100, "--mosaics", 4, "--fractions", 0.2),
        )
    measure_commands(work_directory / "warm_up", reads_path)
    return reads_path


def time_large_samples(input_directory: Path, work_directory: Path) -> None:
    """Print the CPU time of the pipeline and of the same commands run directly."""
    reads_path = input_directory / "reads.bam"
    if not reads_path.with_suffix(".bam.bai").exists():
        source_bam = READS_DIRECTORY / "na12878_novaseq_chr21_22" / "NA12878.bam"
        write_tiled_reads(source_bam, input_directory, LARGE_BASE_COUNT)
    warm_kernel_cache(input_directory, work_directory)
    call_seconds, command_seconds = measure_commands(
        work_directory / "direct", reads_path, LARGE_SAMPLE_COUNT
    )
    sample_names = [f"s{index}" for index in range(LARGE_SAMPLE_COUNT)]
    pipeline_seconds = measure_pipeline(work_directory, reads_path, sample_names).cpu_seconds
    print_header("`call` alone, CPU s", "all commands, CPU s", "pipeline, CPU s", "pipeline / commands")
    print_row(
        *(f"{seconds:.0f}" for seconds in (call_seconds, command_seconds, pipeline_seconds)),
        f"{pipeline_seconds / command_seconds:.2f}",
    )


def time_many_samples(input_directory: Path, work_directory: Path) -> None:
    """Print the resource usage per task of each process, from Nextflow's trace."""
    (work_directory / "trace.config").write_text(TRACE_CONFIG)
    reads_path = warm_kernel_cache(input_directory, work_directory)
    sample_names = [f"{index:03}" for index in range(MANY_SAMPLE_COUNT)]
    usage = measure_pipeline(work_directory, reads_path, sample_names, "-c", "trace.config")
    tasks_by_process = defaultdict(list)
    with (work_directory / "trace.tsv").open() as file:
        for task in csv.DictReader(file, delimiter="\t"):
            qualified_name, *_tag = task["name"].split()
            tasks_by_process[qualified_name.rpartition(":")[-1]].append(task)
    print_header("process", "tasks", "CPU s per task", "peak MB")
    for process_name, tasks in tasks_by_process.items():
        cpu_seconds = sum(float(task["realtime"]) / 1000 * float(task["%cpu"]) / 100 for task in tasks)
        peak_megabytes = max(float(task["peak_rss"]) for task in tasks) / 1e6
        print_row(process_name, len(tasks), f"{cpu_seconds / len(tasks):.1f}", f"{peak_megabytes:.0f}")
    vcf_count = len(list((work_directory / "results" / "mosaic").glob("*.vcf.gz")))
    task_count = sum(map(len, tasks_by_process.values()))
    print(f"\n{vcf_count} samples called in {task_count} tasks; {usage.cpu_seconds:.0f} CPU s with Nextflow.")


def main(job_name: str, input_directory: Path) -> None:
    run_job = {"large": time_large_samples, "many": time_many_samples}[job_name]
    os.environ["PATH"] = f"{ENVIRONMENT_BIN}{os.pathsep}{os.environ['PATH']}"
    input_directory.mkdir(parents=True, exist_ok=True)
    with create_temporary_directory(input_directory) as work_directory:
        run_job(input_directory, work_directory)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve())
