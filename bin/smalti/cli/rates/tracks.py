"""The command that writes a model's rates along a genome: `track`."""

__lazy_modules__ = [
    "smalti.genome.reference",
    "smalti.genome.regions",
    "smalti.io.interval_files",
    "smalti.rates.analysis.track",
    "smalti.rates.covariates.tracks",
    "smalti.rates.prediction",
]

from pathlib import Path
from typing import Annotated

import typer

from smalti.cli.common import Fasta, Threads
from smalti.cli.rates.options import CovariateOption, ModelArgument, load_model
from smalti.core.errors import InputError
from smalti.core.files import check_output_paths
from smalti.genome.reference import Reference
from smalti.genome.regions import get_genome_regions
from smalti.io.interval_files import read_regions
from smalti.rates.analysis.track import write_track
from smalti.rates.covariates.tracks import open_tracks, parse_track_paths
from smalti.rates.prediction import RatePredictor


def run_track(
    model: ModelArgument,
    fasta: Fasta,
    out: Annotated[
        Path,
        typer.Option(
            help="Output: .bw or .bedgraph by base, .parquet by allele, or .hapmap for a simulator."
        ),
    ],
    bin_size: Annotated[
        int | None,
        typer.Option(min=1, max=1 << 32, help="Bases per bin. Default: 1, or 1,000 for a .hapmap."),
    ] = None,
    contig: Annotated[list[str] | None, typer.Option(help="Write only this contig. Repeatable.")] = None,
    regions: Annotated[Path | None, typer.Option(help="BED of the positions to write.")] = None,
    per_generation: Annotated[
        bool | None,
        typer.Option(
            help="Write mutations per base per generation, not the probabilities of the fitted cohort. "
            "Default: if the model is calibrated."
        ),
    ] = None,
    covariate: CovariateOption = None,
    threads: Threads = 1,
) -> None:
    """Write the mutation rate of each base or allele along a genome, or a map for msprime and SLiM."""
    check_output_paths([out], model, fasta, regions, *parse_track_paths(covariate or ()).values())
    rate_model = load_model(model, require_all_types=True)
    reference = Reference(fasta)
    selected_regions = read_regions(regions, reference) if regions else get_genome_regions(reference)
    if contig:
        selected_contigs = [reference.contigs.resolve_alias(alias) for alias in contig]
        for alias, name in zip(contig, selected_contigs, strict=True):
            if name not in selected_regions:
                raise InputError("--contig", f"{alias} is not in {regions or fasta}")
        selected_regions = {
            name: intervals for name, intervals in selected_regions.items() if name in selected_contigs
        }
    if per_generation is None:
        per_generation = rate_model.calibration is not None
    predictor = RatePredictor(rate_model, open_tracks(covariate, reference), per_generation)
    write_track(predictor, reference, selected_regions, out, bin_size, threads)
