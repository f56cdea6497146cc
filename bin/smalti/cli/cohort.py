"""The commands of `smalti-mosaic` that combine many samples' calls."""

__lazy_modules__ = [
    "smalti.io.samplesheet",
    "smalti.io.tables",
    "smalti.mosaic.call_files",
    "smalti.mosaic.carriers",
    "smalti.mosaic.panel_builder",
]

import logging
from pathlib import Path
from typing import Annotated

import typer

from smalti.core.files import check_output_paths
from smalti.io.samplesheet import read_individuals
from smalti.io.tables import write_table
from smalti.mosaic.call_files import CallFiles
from smalti.mosaic.carriers import CALL_TABLE_FORMAT, build_call_table
from smalti.mosaic.panel_builder import build_panel

app = typer.Typer()
logger = logging.getLogger("smalti")

CallVcfsArgument = Annotated[list[Path], typer.Argument(help="VCFs that `call` wrote, one per sample.")]
SamplesheetOption = Annotated[
    Path | None,
    typer.Option(help="A samplesheet with `sample` and `individual`. By default, all samples are unrelated."),
]


@app.command("normals")
def run_normals(
    vcfs: CallVcfsArgument,
    out: Annotated[Path, typer.Option(help="The panel to write, as PANEL.vcf.gz.")],
    min_samples: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="The minimum number of samples with an allele.",
            show_default="2, or 1 with one sample",
        ),
    ] = None,
) -> None:
    """Build a panel of normals from the calls of unrelated individuals."""
    check_output_paths([out], *vcfs)
    allele_count = build_panel(vcfs, out, min_samples)
    logger.info("Wrote %s alleles to %s", f"{allele_count:,}", out)


@app.command("table")
def run_table(
    vcfs: Annotated[list[Path], typer.Argument(help="VCFs that `call` or `joint` wrote.")],
    out: Annotated[Path, typer.Option(help="Output table: Parquet, .tsv or .csv.")],
    samples: SamplesheetOption = None,
) -> None:
    """Tabulate every sample's PASS calls, each with its number of unrelated carriers."""
    check_output_paths([out], *vcfs, samples)
    files = CallFiles(vcfs, accepts_joint=True)
    calls = build_call_table(files, read_individuals(samples, files.paths) if samples else None)
    write_table(calls, out, CALL_TABLE_FORMAT, {"samples": sorted(files.paths)})
    logger.info("Wrote %s calls of %d samples to %s", f"{len(calls):,}", len(files.paths), out)
