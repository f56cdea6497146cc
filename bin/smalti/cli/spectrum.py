"""`smalti-mosaic spectrum`."""

__lazy_modules__ = [
    "smalti.genome.reference",
    "smalti.io.interval_files",
    "smalti.io.samplesheet",
    "smalti.mosaic.call_files",
    "smalti.mosaic.spectrum.analysis",
    "smalti.mosaic.spectrum.group",
    "smalti.mosaic.spectrum.results",
]

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from smalti.cli.cohort import CallVcfsArgument, SamplesheetOption
from smalti.cli.common import Fasta, Seed, Threads
from smalti.cli.plots import PlotFile, plot_results
from smalti.core.files import check_output_paths
from smalti.genome.reference import Reference
from smalti.io.interval_files import read_interval_records, read_regions
from smalti.io.samplesheet import read_individuals
from smalti.mosaic.call_files import CallFiles
from smalti.mosaic.spectrum.analysis import (
    compute_feature_enrichment,
    estimate_burdens,
    fit_rates,
    load_germline,
)
from smalti.mosaic.spectrum.group import pool
from smalti.mosaic.spectrum.results import SpectrumPaths, write_spectrum

app = typer.Typer()
logger = logging.getLogger("smalti")


def _log_summary(summary: Mapping[str, Any]) -> None:
    outcome_counts = ", ".join(
        f"{count:,} {name.replace('_', ' ')}" for name, count in summary["by_fate"].items()
    )
    logger.info("%s: PASS calls: %s", summary["name"], outcome_counts or "none")
    if summary["excess"]:
        logger.info("Channels in excess of the germline spectrum: %s", " ".join(summary["excess"]))
    if burden := summary["mean_burden"]:
        logger.info(
            "Mosaic variants per genome at a VAF of {fraction_from:.0%} to {fraction_to:.0%}: "
            "{per_genome:,g} (95% interval {per_genome_lo:,g} to {per_genome_hi:,g})".format_map(burden)
        )
    for note in summary["notes"]:
        logger.info(note)
    for warning in summary["warnings"]:
        logger.warning(warning)


@app.command("spectrum")
def run_spectrum(
    vcfs: CallVcfsArgument,
    fasta: Fasta,
    out: Annotated[Path, typer.Option(help="The prefix of the output files, such as spectra/brain.")],
    samples: SamplesheetOption = None,
    rates: Annotated[
        str | None, typer.Option(help="The germline rate model. By default, or if `flat`, the human model.")
    ] = None,
    regions: Annotated[
        Path | None,
        typer.Option(help="For samples called at --candidates: a BED of the regions searched for those."),
    ] = None,
    features: Annotated[
        Path | None, typer.Option(help="A BED of named features to test for enrichment of calls.")
    ] = None,
    plot: PlotFile = None,
    seed: Seed = 0,
    threads: Threads = 1,
) -> None:
    """Estimate the mutational spectrum, rate model and burden of the mosaic calls of a sample or a group."""
    output_paths = SpectrumPaths.from_prefix(out)
    check_output_paths(output_paths, samples, rates, regions, features)
    reference = Reference(fasta)
    files = CallFiles(vcfs)
    germline = load_germline(rates)
    individuals = read_individuals(samples, files.paths) if samples else None
    feature_records = read_interval_records(features, reference) if features else None
    candidate_regions = read_regions(regions, reference) if regions else None

    group = pool(files, reference, individuals, candidate_regions, threads)
    spectrum_fit = fit_rates(group, germline, seed)
    enrichment = None
    if spectrum_fit and feature_records:
        enrichment = compute_feature_enrichment(
            group, spectrum_fit.model, reference, feature_records, threads
        )
    _log_summary(write_spectrum(out, group, spectrum_fit, estimate_burdens(group, seed), enrichment))
    plot_results(output_paths.summary, plot)
