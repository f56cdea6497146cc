"""The command that puts a model on the scale of mutations per generation: `calibrate`."""

__lazy_modules__ = [
    "smalti.genome.reference",
    "smalti.io.interval_files",
    "smalti.io.tables",
    "smalti.io.vcf_reader",
    "smalti.rates.analysis.scaling",
    "smalti.rates.covariates.tracks",
    "smalti.rates.model",
]

from pathlib import Path
from typing import Annotated

import typer

from smalti.cli.common import Threads
from smalti.cli.rates.options import CovariateOption, ModelArgument, load_model
from smalti.core.errors import InputError
from smalti.core.files import check_output_paths
from smalti.genome.reference import Reference
from smalti.io.interval_files import read_regions
from smalti.io.tables import is_delimited
from smalti.io.vcf_reader import expand_globs
from smalti.rates.analysis.scaling import calibrate_to_mean, calibrate_to_trios
from smalti.rates.covariates.tracks import open_tracks, parse_track_paths
from smalti.rates.model import write_model


def run_calibrate(
    model: ModelArgument,
    out: Annotated[Path, typer.Option(help="Output model, as Parquet.")],
    mean: Annotated[
        float | None, typer.Option(help="Mean SNVs per base per generation over the model's sites.")
    ] = None,
    vcf: Annotated[list[str] | None, typer.Option(help="De novo mutations. Repeatable.")] = None,
    trios: Annotated[int | None, typer.Option(min=1, help="Number of trios that --vcf comes from.")] = None,
    fasta: Annotated[Path | None, typer.Option(help="The reference of --vcf.")] = None,
    within: Annotated[
        Path | None, typer.Option(help="BED of the callable regions. Default: the contigs of --vcf.")
    ] = None,
    covariate: CovariateOption = None,
    threads: Threads = 1,
) -> None:
    """Calibrate a model to mutations per base per generation, from a mean or from a de novo list."""
    vcfs = expand_globs(vcf or ())
    check_output_paths([out], model, fasta, within, *vcfs, *parse_track_paths(covariate or ()).values())
    if is_delimited(out) or out.suffix.lower() == ".json":
        raise InputError(out, "cannot store a calibration; specify a Parquet file")
    if mean is not None and not (vcfs or trios or fasta or within or covariate):
        calibrated_model = calibrate_to_mean(load_model(model, ["n_sites"], require_all_types=True), mean)
    elif mean is None and vcfs and trios and fasta:
        reference = Reference(fasta)
        calibrated_model = calibrate_to_trios(
            load_model(model, ["p_sd"], require_all_types=True),
            reference,
            vcfs,
            trios,
            read_regions(within, reference) if within else None,
            open_tracks(covariate, reference),
            threads,
        )
    else:
        raise InputError("calibrate", "specify either --mean alone, or --vcf with --trios and --fasta")
    write_model(calibrated_model, out)
