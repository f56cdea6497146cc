"""`smalti-pipeline`: the Nextflow pipeline's internal steps. Each reads JSON from standard input."""

__lazy_modules__ = ["smalti.pipeline.checks"]

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from smalti.cli import mosaic, rates
from smalti.cli.common import create_app, run_app
from smalti.pipeline.checks import RowToCheck, check_rows
from smalti.pipeline.commands import CommandRegistry
from smalti.pipeline.options import list_commands
from smalti.pipeline.plan import LaunchContext, build_plan

app = create_app("Internal steps of the Nextflow pipeline.")


def build_command_registry() -> CommandRegistry:
    """Collect the commands of both executables."""
    return CommandRegistry(list_commands(mosaic.app), list_commands(rates.app))


@app.command("plan")
def print_plan(
    samplesheet: Annotated[Path | None, typer.Option("--input", help="The samples to call.")] = None,
    cohort_sheet: Annotated[Path | None, typer.Option("--cohorts", help="The cohorts to model.")] = None,
    label_sheet: Annotated[Path | None, typer.Option("--labels", help="The labelled sites.")] = None,
    pedigree: Annotated[Path | None, typer.Option(help="The relationships of the samples.")] = None,
) -> None:
    """Validate the parameters and the sheets, and print each row's command lines as JSON."""
    context = LaunchContext(**json.load(sys.stdin))
    all_sheets = {"input": samplesheet, "cohorts": cohort_sheet, "labels": label_sheet, "pedigree": pedigree}
    sheet_paths = {name: path for name, path in all_sheets.items() if path}
    json.dump(asdict(build_plan(context, sheet_paths, build_command_registry())), sys.stdout)


@app.command("check")
def check_inputs() -> None:
    """Check each row's files against the reference."""
    check_rows([RowToCheck(**row) for row in json.load(sys.stdin)], build_command_registry())


def main() -> None:
    """Run the executable."""
    run_app(app)
