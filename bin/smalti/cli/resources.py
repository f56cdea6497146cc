"""`smalti-mosaic resources`."""

__lazy_modules__ = ["smalti.annotation.resources.preparation"]

from pathlib import Path
from typing import Annotated, Literal

import typer

from smalti.annotation.resources.preparation import prepare_resources

app = typer.Typer()


@app.command("resources")
def run_resources(
    assembly: Annotated[
        Literal["GRCh38", "GRCh37"], typer.Argument(case_sensitive=False, help="Assembly of the reference.")
    ],
    out: Annotated[Path, typer.Option(help="Output directory. Run the command again to resume.")],
    population: Annotated[
        Path | None,
        typer.Option(help="Indexed VCF to use in place of the download, such as sarek's af-only-gnomad."),
    ] = None,
    repeats: Annotated[
        Path | None, typer.Option(help="BED or UCSC rmsk table to use in place of the download.")
    ] = None,
    genes: Annotated[Path | None, typer.Option(help="GTF or GFF3 to use in place of the download.")] = None,
    mirror: Annotated[
        str | None, typer.Option(help="URL of a mirror that serves each https://HOST/PATH as URL/HOST/PATH.")
    ] = None,
) -> None:
    """Download and prepare the population frequencies, repeat mask and gene models that --resources uses."""
    paths = {"population": population, "repeats": repeats, "genes": genes}
    prepare_resources(assembly, out, {name: path for name, path in paths.items() if path}, mirror)
