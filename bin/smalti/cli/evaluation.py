"""`smalti-mosaic evaluate` and `explain`."""

__lazy_modules__ = [
    "smalti.alignment.platform_detection",
    "smalti.compat.loader",
    "smalti.genome.reference",
    "smalti.genome.regions",
    "smalti.io.interval_files",
    "smalti.io.site_notation",
    "smalti.report.plots.saliency",
    "smalti.training.collect",
    "smalti.training.evaluate",
    "smalti.training.explain",
    "smalti.training.metrics",
    "smalti.training.truth",
]

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from smalti.alignment.platform_detection import resolve_platform
from smalti.cli import options
from smalti.cli.common import Fasta, Seed, Threads
from smalti.cli.plots import PlotFile, check_image_path, plot_results
from smalti.cli.training import (
    DEFAULT_MAX_ARTIFACTS,
    HELP_PANEL,
    DepthsOption,
    MaxArtifactsOption,
    parse_depths,
)
from smalti.compat.loader import load_model
from smalti.core.errors import InputError
from smalti.core.files import write_atomically
from smalti.genome.reference import Reference
from smalti.io.interval_files import read_regions
from smalti.io.site_notation import parse_site
from smalti.report.plots.saliency import save_explanation
from smalti.training.collect import CollectionConfig
from smalti.training.evaluate import evaluate_models
from smalti.training.explain import explain_site
from smalti.training.metrics import Evaluation, format_ranking, write_evaluations
from smalti.training.truth import compare_calls_with_truth

app = typer.Typer()
logger = logging.getLogger("smalti")


def _evaluate_vcfs(
    vcf_paths: list[Path], truth_path: Path, fasta_path: Path | None, regions_path: Path | None
) -> list[Evaluation]:
    reference = Reference(fasta_path) if fasta_path else None
    regions = None
    if regions_path:
        if not reference:
            raise InputError("--regions", "it needs --fasta")
        regions = read_regions(regions_path, reference)
    return [
        Evaluation(str(path), "all", compare_calls_with_truth(path, truth_path, regions, reference))
        for path in vcf_paths
    ]


@app.command("evaluate", rich_help_panel=HELP_PANEL)
def run_evaluate(
    sources: Annotated[
        list[Path],
        typer.Argument(help="Labels samplesheets or examples; or, with --truth, VCFs from any caller."),
    ],
    out: Annotated[Path, typer.Option(help="The output directory for evaluation.tsv and curves.tsv.")],
    model: Annotated[
        list[Path] | None,
        typer.Option(
            help="A model, a checkpoint or a directory of models; repeat it to compare. "
            "Default: the default model."
        ),
    ] = None,
    truth: Annotated[Path | None, typer.Option(help="A VCF of the true mosaics.")] = None,
    fasta: Annotated[
        Path | None, typer.Option(help="The reference FASTA; required for a labels samplesheet or --regions.")
    ] = None,
    regions: Annotated[
        Path | None, typer.Option(help="With --truth, a BED file of the regions to compare.")
    ] = None,
    split: Annotated[
        Literal["all", "train", "validation", "test"],
        typer.Option(help="The examples to use, as train splits them with this --seed."),
    ] = "all",
    depths: DepthsOption = None,
    max_artifacts: MaxArtifactsOption = DEFAULT_MAX_ARTIFACTS,
    device: options.DeviceOption = "auto",
    seed: Seed = 0,
    threads: Threads = 1,
    plot: PlotFile = None,
) -> None:
    """Evaluate models on labelled sites, or calls against a truth set, and print them ranked by MCC."""
    if (out / "training.json").exists():
        raise InputError(
            out, "holds a training run, whose evaluation this would replace; specify another --out"
        )
    if truth:
        if model or depths or split != "all":
            raise InputError(
                "--truth", "it evaluates existing calls, so --model, --split and --depths do not apply"
            )
        evaluations = _evaluate_vcfs(sources, truth, fasta, regions)
    else:
        if regions or any(".vcf" in path.suffixes or path.suffix == ".bcf" for path in sources):
            raise InputError("--truth", "it is needed to evaluate a VCF, and for --regions")
        config = CollectionConfig(fasta, {}, parse_depths(depths), max_artifacts, seed, threads)
        evaluations = evaluate_models(model or [], sources, config, split, device)
    with write_atomically(out / "evaluation.tsv") as temporary_path:
        write_evaluations(evaluations, temporary_path.parent)
    print(format_ranking(evaluations))
    plot_results(out, plot)


@app.command("explain", rich_help_panel=HELP_PANEL)
def run_explain(
    reads: options.ReadsArgument,
    fasta: Fasta,
    site: Annotated[str, typer.Option(help="The site, as chr1:12345 or with its alleles as chr1:12345:C:T.")],
    out: Annotated[
        Path,
        typer.Option(
            callback=check_image_path,
            help="The output plot: .png, .svg or .pdf. Its arrays are written to the same name with .npz.",
        ),
    ],
    model: options.ModelOption = None,
    index: options.IndexOption = None,
    sample: options.SampleNameOption = None,
    pool_read_groups: options.PoolReadGroupsOption = False,
    sex: options.SexOption = None,
    force_sex: options.ForceSexOption = False,
    depth: options.DepthOption = None,
    platform: options.PlatformOption = "auto",
) -> None:
    """Plot the inputs that support a mosaic call at one site, by guided backpropagation."""
    alignments = options.open_alignments(reads, fasta, index, sample, pool_read_groups)
    calling_model = load_model(model, resolve_platform(alignments, platform).architecture)
    parsed_site = parse_site(site, alignments.reference)
    explanation = explain_site(
        alignments, calling_model, parsed_site, options.parse_sex_option(sex), depth, platform, force_sex
    )
    save_explanation(explanation, out)
    logger.info(
        "Wrote %s: %s has a network score of %.3g; 0 or more passes", out, explanation.site, explanation.score
    )
