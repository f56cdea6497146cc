"""Time `pileups`, `report` on up to 1,000 samples, and the page in headless Chromium.

python benchmarks/report.py

One simulated sample with 100 calls is copied under many names. If `create_report` of igv-reports is on the
PATH, it is timed on the same 50 sites as `pileups`.
"""

import csv
import json
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import (
    REPOSITORY_ROOT,
    create_temporary_directory,
    measure_command,
    print_header,
    print_row,
    run_smalti_mosaic,
)

sys.path.append(str(REPOSITORY_ROOT))
from tests.report.browser import ReportPage, start_browser

CALL_COUNT = 100
PILEUP_COUNT = 50
COMMAND_REPEAT_COUNT = 3
ACTION_REPEAT_COUNT = 5
DISPLAYED_IMAGES_ARE_DECODED = (
    "[...document.images].every((image) => image.naturalWidth || !image.checkVisibility())"
)
PAGE_ACTION_SCRIPTS = {
    "sort by VAF": "document.querySelector('#calls th[title*=interval]').click()",
    "search": "document.forms[0].search.value = 's' + arguments[0];"
    "document.forms[0].dispatchEvent(new Event('input'))",
    "open a pileup plot": "document.querySelectorAll('.show-calls')[arguments[0]].click()",
    "select a sample": "document.querySelectorAll('#samples .overview tbody tr')[arguments[0]].click()",
}


def simulate_and_call(work_directory: Path) -> None:
    """Write ref.fa, sample.bam and the outputs of `call` to `work_directory`."""
    run_smalti_mosaic(
        *("simulate", "--out", work_directory, "--depth", "200", "--mosaics", CALL_COUNT + 2),
        *("--contigs", "chr1=200000", "--repeats", "0", "--fractions", "0.05,0.08,0.1,0.15"),
    )
    run_smalti_mosaic(
        *("call", "sample.bam", "--fasta", "ref.fa", "--burden", CALL_COUNT, "--out", "sample.vcf.gz"),
        working_directory=work_directory,
    )


def write_top_sites(tsv_path: Path, bed_path: Path) -> None:
    """Write the sites that `pileups` plots as a BED file."""
    with tsv_path.open() as file:
        calls = sorted(csv.DictReader(file, delimiter="\t"), key=lambda call: -float(call["qual"]))
    lines = (f"{call['chrom']}\t{int(call['pos']) - 1}\t{call['pos']}\n" for call in calls[:PILEUP_COUNT])
    bed_path.write_text("".join(lines))


def time_pileups(work_directory: Path) -> None:
    """Print the resource usage of `pileups`, and of igv-reports if it is installed."""
    run_pileups = partial(
        run_smalti_mosaic,
        *("pileups", "sample.bam", "--fasta", "ref.fa", "--calls", "sample.vcf.gz"),
        working_directory=work_directory,
    )
    run_pileups()  # compiles the kernels
    jobs = [("`pileups`", run_pileups, "sample.pileups.parquet")]
    if shutil.which("create_report"):
        write_top_sites(work_directory / "sample.tsv", work_directory / "top.bed")
        command = ["create_report", "top.bed", "--fasta=ref.fa", "--tracks=sample.bam", "--output=igv.html"]
        for label, options in (("igv-reports", []), ("igv-reports, `--flanking 140`", ["--flanking=140"])):
            jobs.append((label, partial(measure_command, [*command, *options], work_directory), "igv.html"))
    print_header(f"{PILEUP_COUNT} sites at 200x", "CPU s", "peak MB", "output MB")
    for label, run_job, output_name in jobs:
        usage = min(run_job() for _ in range(COMMAND_REPEAT_COUNT))
        output_megabytes = (work_directory / output_name).stat().st_size / 1e6
        print_row(label, f"{usage.cpu_seconds:.1f}", f"{usage.peak_megabytes:.0f}", f"{output_megabytes:.2f}")


def time_reports(work_directory: Path) -> None:
    """Write SAMPLE_COUNT.html for 1, 100 and 1,000 copies of the sample, and print the resource usage."""
    qc = json.loads((work_directory / "sample.qc.json").read_text())
    print_header("samples", "PASS calls", "CPU s", "peak MB", "page MB")
    for sample_count in (1, 100, 1000):
        results_directory = work_directory / str(sample_count)
        results_directory.mkdir()
        for name in (f"S{index}" for index in range(sample_count)):
            (results_directory / f"{name}.qc.json").write_text(json.dumps(qc | {"sample": name}))
            (results_directory / f"{name}.pileups.parquet").symlink_to(
                work_directory / "sample.pileups.parquet"
            )
        html_path = work_directory / f"{sample_count}.html"
        usage = run_smalti_mosaic("report", results_directory, "--out", html_path)
        print_row(
            f"{sample_count:,}",
            f"{sample_count * qc['pass']:,}",
            f"{usage.cpu_seconds:.1f}",
            f"{usage.peak_megabytes:.0f}",
            f"{html_path.stat().st_size / 1e6:.1f}",
        )


def time_page_action(page: ReportPage, label: str, perform_action: Callable[[int], object]) -> None:
    """Print the median time from `perform_action(repeat_number)` to the next rendered frame."""
    durations = []
    for repeat_number in range(1, ACTION_REPEAT_COUNT + 1):
        start_time = time.perf_counter()
        perform_action(repeat_number)
        page.wait_until(lambda: page.evaluate(DISPLAYED_IMAGES_ARE_DECODED))
        page.browser.execute_async_script("requestAnimationFrame(arguments[0])")
        durations.append(time.perf_counter() - start_time)
    print_row(label, f"{1000 * statistics.median(durations):.0f}")


def time_page(html_path: Path) -> None:
    """Print the latency of loading the page and of each action in it."""
    print_header("in Chromium, 100 samples", f"ms, median of {ACTION_REPEAT_COUNT}")
    with start_browser() as browser:
        page = ReportPage(browser, html_path)
        time_page_action(page, "load", lambda number: browser.get(f"{html_path.as_uri()}?{number}"))
        start_time = time.perf_counter()
        page.wait_for_images()
        print_row("then the hidden plots, for printing", f"{1000 * (time.perf_counter() - start_time):.0f}")
        for label, script in PAGE_ACTION_SCRIPTS.items():
            time_page_action(page, label, partial(browser.execute_script, script))


if __name__ == "__main__":
    with create_temporary_directory() as temporary_directory:
        simulate_and_call(temporary_directory)
        time_pileups(temporary_directory)
        time_reports(temporary_directory)
        time_page(temporary_directory / "100.html")
