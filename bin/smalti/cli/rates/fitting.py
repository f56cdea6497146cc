"""The commands that fit a model and merge shards: `fit` and `gather`."""

__lazy_modules__ = [
    "smalti.core.memory",
    "smalti.io.tables",
    "smalti.rates.columns",
    "smalti.rates.contexts",
    "smalti.rates.counts",
    "smalti.rates.gather",
    "smalti.rates.inference.fit",
    "smalti.rates.model",
    "smalti.report.plots.figures",
    "smalti.report.plots.rates",
]

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from smalti.cli.common import Seed, Threads
from smalti.cli.plots import PlotFile
from smalti.cli.rates.counting import log_count_summary
from smalti.cli.rates.options import (
    CountsArgument,
    JointOption,
    ModelOutputOption,
    NoCovariatesOption,
    PriorOption,
    ShiftPrior,
)
from smalti.core.errors import InputError
from smalti.core.files import check_output_paths
from smalti.core.memory import retain_freed_memory
from smalti.io.tables import check_table_suffix
from smalti.rates.columns import is_parquet_count_table
from smalti.rates.contexts import MUTATION_TYPES, parse_mutation_types
from smalti.rates.counts import read_counts, write_counts
from smalti.rates.gather import gather_counts, gather_models
from smalti.rates.inference.fit import FitOptions, compute_converged_fraction, fit_model
from smalti.rates.model import INCLUSION_THRESHOLD, read_model, write_model
from smalti.report.plots.figures import save_plots
from smalti.report.plots.rates import build_model_plots

logger = logging.getLogger(__name__)


def run_fit(
    counts: CountsArgument,
    out: ModelOutputOption,
    prior: PriorOption = ShiftPrior.shared,
    joint: JointOption = False,
    types: Annotated[
        str | None, typer.Option(help="Mutation types to fit, such as 'C>T,A>G'. Default: all six.")
    ] = None,
    slab_sd: Annotated[float, typer.Option(help="Prior SD of a shift in the slab.")] = 0.8540486,
    spike_sd: Annotated[float, typer.Option(help="Prior SD of a shift in the spike.")] = 0.038194,
    draws: Annotated[
        int,
        typer.Option(
            min=100, max=20_000, help="Posterior draws per edge; doubled until the chains converge."
        ),
    ] = 1000,
    no_covariates: NoCovariatesOption = False,
    seed: Seed = 0,
    plot: PlotFile = None,
    threads: Threads = 1,
) -> None:
    """Fit the Bayesian context tree to a count table."""
    check_table_suffix(out, (".tsv", ".csv", ".json"))
    check_output_paths([out], counts)
    options = FitOptions(prior.value, joint, slab_sd, spike_sd, draws, seed)
    mutation_types = MUTATION_TYPES if types is None else parse_mutation_types(types)
    retain_freed_memory()
    count_table = read_counts(counts)
    if "shard" in count_table.provenance and count_table.provenance["job"]["shards"] > 1:
        raise InputError(counts, "is one shard of a count; merge the shards with `gather` first")
    if not count_table.sites.any():
        raise InputError(counts, "has no sites")
    if no_covariates:
        count_table = replace(count_table, strata=None)
    elif count_table.strata and prior == ShiftPrior.baymer:
        logger.info("--prior baymer fits the paper's model, which has no covariates")
    model = fit_model(count_table, options, mutation_types, threads, show_progress=True)
    write_model(model, out)
    pips = model.columns["pip"]
    # Edge 0 is the root, which is not a shift.
    included_count = (pips[:, 1:] > INCLUSION_THRESHOLD).sum()
    logger.info(
        f"{out}: {pips.size:,} edges to level {model.k}, "
        f"{included_count:,} with pip > {INCLUSION_THRESHOLD}; "
        f"{compute_converged_fraction(model):.1%} converged"
    )
    if plot:
        save_plots(build_model_plots(model), plot)


def run_gather(
    parts: Annotated[list[Path], typer.Argument(help="Shards from `count --shard`, or from `fit --types`.")],
    out: Annotated[Path, typer.Option(help="Output count table or model: Parquet, .tsv or .csv.")],
) -> None:
    """Merge the shards of a count or of a fit."""
    check_output_paths([out], *parts)
    if is_parquet_count_table(parts[0]):
        counts = gather_counts((path, read_counts(path)) for path in parts)
        write_counts(counts, out)
        log_count_summary(out, counts)
    else:
        write_model(gather_models([(path, read_model(path)) for path in parts]), out)
