"""The commands of `smalti-mosaic` that visualise results."""

__lazy_modules__ = [
    "smalti.alignment.alignments",
    "smalti.alignment.platform_detection",
    "smalti.calling.joint.genotype",
    "smalti.calling.joint.group",
    "smalti.core.files",
    "smalti.genome.reference",
    "smalti.io.site_notation",
    "smalti.report.formatting",
    "smalti.report.page",
    "smalti.report.pileup.drawing",
    "smalti.report.pileup.fragments",
    "smalti.report.pileup.joint_calls",
    "smalti.report.pileup.layout",
    "smalti.report.pileup.top_calls",
    "smalti.report.plots.pileup",
    "smalti.report.result_files",
]

import logging
from pathlib import Path
from typing import Annotated

import typer

from smalti.alignment.alignments import Alignments
from smalti.alignment.platform_detection import resolve_platform
from smalti.calling.joint.genotype import JointOutputs
from smalti.calling.joint.group import select_samples
from smalti.cli import options
from smalti.cli.common import Fasta, Threads
from smalti.cli.plots import check_image_path, plot_results
from smalti.core.errors import InputError
from smalti.core.files import check_output_paths, write_atomically
from smalti.genome.reference import Reference
from smalti.io.site_notation import parse_site
from smalti.report.formatting import format_count
from smalti.report.page import write_report
from smalti.report.pileup.drawing import render_svg
from smalti.report.pileup.fragments import collect_pileup
from smalti.report.pileup.joint_calls import write_joint_pileups
from smalti.report.pileup.layout import draw_pileup
from smalti.report.pileup.top_calls import write_pileups
from smalti.report.plots.pileup import save_drawing
from smalti.report.result_files import read_json

app = typer.Typer()
logger = logging.getLogger(__name__)

_HELP_PANEL = "Reports and plots"

BestOption = Annotated[int, typer.Option(min=1, max=10_000, help="Number of records to plot.")]
ImagePath = Annotated[Path, typer.Option(callback=check_image_path, help="Output image: .png, .svg or .pdf.")]


def _check_output_suffix(output_path: Path, *suffixes: str, option: str = "--out") -> None:
    """Require one of `suffixes`. No input has them, so the output cannot overwrite an input."""
    if not output_path.name.lower().endswith(suffixes):
        raise InputError(output_path, f"the name of {option} must end in {suffixes[0]}")


@app.command("report", rich_help_panel=_HELP_PANEL)
def create_report(
    results: Annotated[list[Path], typer.Argument(help="Directories of results, or single output files.")],
    out: Annotated[Path, typer.Option(help="Output page, NAME.html.")],
    title: Annotated[str, typer.Option(help="Title of the page.")] = "Smalti report",
    versions: Annotated[
        Path | None, typer.Option(help="Also write the software versions to NAME.yml.")
    ] = None,
    threads: Threads = 1,
) -> None:
    """Write a self-contained HTML report of calls, rate models and training runs."""
    _check_output_suffix(out, ".html", ".htm")
    if versions:
        _check_output_suffix(versions, ".yml", ".yaml", option="--versions")
    problem_count = write_report(results, out, title, threads, versions)
    logger.info("Wrote %s, which lists %s", out, format_count(problem_count, "problem"))


@app.command("plot", rich_help_panel=_HELP_PANEL)
def plot_result(
    result: Annotated[
        Path,
        typer.Argument(
            help="A sample's VCF, a .spectrum.json, a rate model, a comparison or a training directory."
        ),
    ],
    out: ImagePath,
) -> None:
    """Save the report's plots of one result."""
    plot_results(result, out)


@app.command("pileups", rich_help_panel=_HELP_PANEL)
def plot_top_pileups(
    reads: options.ReadsArgument,
    fasta: Fasta,
    calls: Annotated[Path, typer.Option(help="The sample's NAME.vcf.gz, or its sidecar NAME.tsv.")],
    out: Annotated[
        Path | None, typer.Option(help="Output file. Default: NAME.pileups.parquet, which `report` reads.")
    ] = None,
    index: options.IndexOption = None,
    sample: options.SampleNameOption = None,
    pool_read_groups: options.PoolReadGroupsOption = False,
    platform: options.PlatformOption = "auto",
    best: BestOption = 50,
) -> None:
    """Plot the pileups of a sample's top calls, for the report."""
    prefix = str(calls).removesuffix(".vcf.gz").removesuffix(".tsv")
    if prefix == str(calls):
        raise InputError(calls, "--calls must be a sample's NAME.vcf.gz or NAME.tsv")
    if Path(f"{prefix}.joint.tsv").exists() and not Path(f"{prefix}.tsv").exists():
        raise InputError(calls, "is a joint call; plot it with `smalti-mosaic joint-pileups`")
    output_path = out or Path(f"{prefix}.pileups.parquet")
    _check_output_suffix(output_path, ".pileups.parquet")
    check_output_paths([output_path])
    alignments = options.open_alignments(reads, fasta, index, sample, pool_read_groups)
    plot_count = write_pileups(
        alignments, resolve_platform(alignments, platform), f"{prefix}.tsv", output_path, best
    )
    logger.info("Wrote %s to %s", format_count(plot_count, "pileup plot"), output_path)


@app.command("joint-pileups", rich_help_panel=_HELP_PANEL)
def plot_joint_pileups(
    samplesheet: Annotated[Path, typer.Argument(help="The samplesheet of the joint call.")],
    fasta: Fasta,
    calls: Annotated[Path, typer.Option(help="The NAME.vcf.gz that joint wrote.")],
    pool_read_groups: options.PoolReadGroupsOption = False,
    platform: options.PlatformOption = "auto",
    best: BestOption = 50,
) -> None:
    """Plot every sample's pileups of a joint call's top variants, into NAME.joint.pileups.parquet."""
    outputs = JointOutputs.from_vcf_path(calls)
    output_path = outputs.tsv.with_suffix(".pileups.parquet")
    check_output_paths([output_path])
    names = [sample["sample"] for sample in read_json(outputs.summary, ["samples"])["samples"]]
    reference = Reference(fasta)
    samples = select_samples(samplesheet, names, pool_read_groups, platform)
    alignments = [sample.open_alignments(reference) for sample in samples]
    platforms = list(map(resolve_platform, alignments, (sample.platform for sample in samples)))
    plot_count = write_joint_pileups(alignments, platforms, outputs.tsv, output_path, best)
    logger.info("Wrote %s to %s", format_count(plot_count, "pileup plot"), output_path)


@app.command("draw", rich_help_panel=_HELP_PANEL)
def plot_site_pileup(
    reads: options.ReadsArgument,
    fasta: Fasta,
    site: Annotated[str, typer.Option(help="Position, as chr1:12345, or variant, as chr1:12345:C:T.")],
    out: ImagePath,
    index: options.IndexOption = None,
    sample: options.SampleNameOption = None,
    pool_read_groups: options.PoolReadGroupsOption = False,
    platform: options.PlatformOption = "auto",
    flank: Annotated[int, typer.Option(min=10, max=500, help="Bases plotted on each side.")] = 70,
    rows: Annotated[int, typer.Option(min=1, max=500, help="Maximum fragments plotted per allele.")] = 20,
    amplicons: Annotated[bool, typer.Option("--amplicons", help="Include duplicate reads.")] = False,
) -> None:
    """Plot the pileup at any site, with fragments grouped by allele."""
    alignments = Alignments(
        reads,
        Reference(fasta),
        index,
        keep_duplicates=amplicons,
        sample=sample,
        pool_read_groups=pool_read_groups,
    )
    requested_site = parse_site(site, alignments.reference)
    pileup = collect_pileup(alignments, requested_site, flank, rows, resolve_platform(alignments, platform))
    drawing = draw_pileup(pileup, alignments.sample.name)
    if out.suffix.lower() == ".svg":
        with write_atomically(out) as temporary_path:
            temporary_path.write_text(render_svg(drawing), encoding="utf-8")
    else:
        save_drawing(drawing, out)
