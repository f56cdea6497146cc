"""Shared by the benchmarks: the data directory, resource measurement, and Markdown table output."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
DATA_DIRECTORY = Path(os.environ.get("SMALTI_DATA", REPOSITORY_ROOT.parent / "shared" / "data")).resolve()
READS_DIRECTORY = DATA_DIRECTORY / "reads"
COUNTS_DIRECTORY = DATA_DIRECTORY / "counts"
CHR20_DIRECTORY = DATA_DIRECTORY / "population" / "grch37_chr20"
CHR20_FASTA = CHR20_DIRECTORY / "ref.fa.gz"


class ResourceUsage(NamedTuple):
    """The resources that one process used. Tuple order sorts by CPU time."""

    cpu_seconds: float
    wall_seconds: float
    peak_megabytes: float


def measure_command(command: Sequence[object], working_directory: Path | None = None) -> ResourceUsage:
    """Run `command`, discarding its output, and exit with its stderr if it fails.

    The peak memory of a child process is never less than that of this process.
    """
    arguments = list(map(str, command))
    with tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(arguments, cwd=working_directory, stdout=subprocess.DEVNULL, stderr=stderr)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start_time
        if process.returncode:
            stderr.seek(0)
            sys.exit(f"{' '.join(arguments)} failed:\n{stderr.read()}")
    return ResourceUsage(usage.ru_utime + usage.ru_stime, wall_seconds, usage.ru_maxrss / 1024)


def _run_executable(name: str, arguments: Sequence[object], working_directory: Path | None) -> ResourceUsage:
    command = [sys.executable, REPOSITORY_ROOT / "bin" / name, "--quiet", *arguments]
    return measure_command(command, working_directory)


def run_smalti_mosaic(*arguments: object, working_directory: Path | None = None) -> ResourceUsage:
    """Run this checkout's `smalti-mosaic`, and return its resource usage."""
    return _run_executable("smalti-mosaic", arguments, working_directory)


def run_smalti_rates(*arguments: object) -> ResourceUsage:
    """Run this checkout's `smalti-rates`, and return its resource usage."""
    return _run_executable("smalti-rates", arguments, None)


def _get_total_cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    """Return the CPU time of one call, including the child processes that it waits for."""
    start_seconds = _get_total_cpu_seconds()
    function()
    return _get_total_cpu_seconds() - start_seconds


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new directory, and delete it on exit."""
    with tempfile.TemporaryDirectory(dir=parent) as name:
        yield Path(name)


def print_header(*column_names: object) -> None:
    """Start a Markdown table."""
    print()
    print_row(*column_names)
    print("|---" * len(column_names) + "|")


def print_row(*fields: object) -> None:
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(str, fields)), "|", flush=True)
