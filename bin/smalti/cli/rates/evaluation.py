"""The `evaluate` and `simulate` command groups, which measure fitted models and the method."""

__lazy_modules__ = [
    "pyarrow",
    "smalti.io.tables",
    "smalti.rates.analysis.calibration",
    "smalti.rates.analysis.evaluate",
    "smalti.rates.counts",
    "smalti.rates.inference.fit",
    "smalti.rates.model",
]

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import typer

from smalti.cli.common import Seed, Threads
from smalti.cli.rates.options import (
    JointOption,
    ModelArgument,
    PriorOption,
    ShiftPrior,
    get_cohort_name,
    load_model,
)
from smalti.core.errors import InputError
from smalti.core.files import check_output_paths
from smalti.io.tables import FileFormat, escape_formula, write_table
from smalti.rates.analysis.calibration import MIN_POWER_LEVEL, simulate_coverage, simulate_power
from smalti.rates.analysis.evaluate import count_included_edges, evaluate_agreement, evaluate_held_out
from smalti.rates.counts import read_counts
from smalti.rates.inference.fit import FitOptions
from smalti.rates.model import RateModel

_MAX_ABS_EFFECT = 10
"""As a log ratio: a 22,000-fold change."""

evaluate_app = typer.Typer(help="Evaluate fitted models.", no_args_is_help=True)
simulate_app = typer.Typer(help="Evaluate the method on tables simulated from a model.", no_args_is_help=True)

OutputOption = Annotated[
    Path | None, typer.Option(help="Output table: Parquet, .tsv or .csv. Default: stdout.")
]
RescaleOption = Annotated[bool, typer.Option(help="Match the total number of mutations first.")]
MaxLevelOption = Annotated[
    int, typer.Option(min=1, help="The deepest level to simulate, if the model has it.")
]
ReplicatesOption = Annotated[int, typer.Option(min=1, max=100_000, help="Number of simulated tables.")]


class TrueRateSource(StrEnum):
    """The values of `--truth`."""

    model = "model"
    prior = "prior"


def _format_field(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.1f}" if abs(value) >= 1000 else f"{value:.4g}"
    return escape_formula(value) if isinstance(value, str) else str(value)


def _write_result(table: "pa.Table", output_path: Path | None, format_name: str, **provenance: Any) -> None:
    """Write a table to `output_path`, or if that is None, print it as TSV with rounded numbers."""
    if output_path:
        write_table(table, output_path, FileFormat(format_name, 1), provenance)
        return
    for row in (table.column_names, *(row.values() for row in table.to_pylist())):
        sys.stdout.write("\t".join(map(_format_field, row)) + "\n")


def _load_truncated_model(path: Path, max_level: int, *required_columns: str) -> "RateModel":
    model = load_model(path, ["n_sites", *required_columns], require_all_types=True)
    return model.select_edges(model.types, min(max_level, model.k))


def _parse_effects(text: str) -> list[float]:
    try:
        effects = [float(effect) for effect in text.split(",")]
    except ValueError:
        effects = []
    if not effects or not all(abs(effect) <= _MAX_ABS_EFFECT for effect in effects):
        raise InputError(
            "--effects",
            f"expected log ratios such as 0.1,0.5,-1, of magnitude at most {_MAX_ABS_EFFECT}; found {text!r}",
        )
    return effects


@evaluate_app.command("likelihood")
def run_likelihood(
    models: Annotated[list[Path], typer.Argument(help="Fitted models.")],
    test: Annotated[Path, typer.Option(help="A count table that no model was fitted on.")],
    rescale: RescaleOption = True,
    out: OutputOption = None,
) -> None:
    """Compute the held-out log likelihood by level, of each model and of maximum-likelihood rates."""
    check_output_paths([out] if out else [], test, *models)
    names = [get_cohort_name(path) for path in models]
    if len(set(names)) < len(names):
        names = list(map(str, models))
    models_by_name = {
        name: load_model(path, require_all_types=True) for name, path in zip(names, models, strict=True)
    }
    _write_result(
        evaluate_held_out(models_by_name, read_counts(test), rescale), out, "likelihood", rescale=rescale
    )


@evaluate_app.command("agreement")
def run_agreement(
    model_a: Annotated[Path, typer.Argument(help="The first fitted model.")],
    model_b: Annotated[Path, typer.Argument(help="The second fitted model.")],
    rescale: RescaleOption = True,
    out: OutputOption = None,
) -> None:
    """Compute the Spearman correlation and the RMSPE between two models' rates, by level."""
    check_output_paths([out] if out else [], model_a, model_b)
    table = evaluate_agreement(load_model(model_a), load_model(model_b), rescale)
    _write_result(table, out, "agreement", rescale=rescale)


@evaluate_app.command("inclusion")
def run_inclusion(model: ModelArgument, out: OutputOption = None) -> None:
    """Count the edges with pip above 0.95 by level and type, with and without the sparsity filter."""
    check_output_paths([out] if out else [], model)
    _write_result(
        count_included_edges(load_model(model, ["pip", "n_sites", "n_mutations"])), out, "inclusion"
    )


@simulate_app.command("coverage")
def run_coverage(
    model: ModelArgument,
    truth: Annotated[
        TrueRateSource,
        typer.Option(help="True rates: the model's with random noise, or drawn from the prior."),
    ] = TrueRateSource.model,
    prior: PriorOption = ShiftPrior.shared,
    joint: JointOption = False,
    k: MaxLevelOption = 7,
    replicates: ReplicatesOption = 20,
    seed: Seed = 0,
    threads: Threads = 1,
    out: OutputOption = None,
) -> None:
    """Measure how often the 90, 95 and 99% credible intervals contain the true rate."""
    check_output_paths([out] if out else [], model)
    required_columns = ("pip", "n_mutations") if truth == TrueRateSource.prior else ()
    source_model = _load_truncated_model(model, k, *required_columns)
    options = FitOptions(prior.value, joint, seed=seed)
    table = simulate_coverage(source_model, options, truth.value, replicates, threads)
    _write_result(
        table, out, "coverage", truth=truth, prior=prior, joint=joint, replicates=replicates, seed=seed
    )


@simulate_app.command("power")
def run_power(
    model: ModelArgument,
    effects: Annotated[
        str, typer.Option(help="Comma-separated log ratios to spike in.")
    ] = "0.01,0.1,0.5,1,1.5",
    contexts: Annotated[
        int, typer.Option(min=1, help="Number of CpG edges, and of other edges, to test per level.")
    ] = 12,
    prior: PriorOption = ShiftPrior.shared,
    joint: JointOption = False,
    k: MaxLevelOption = 7,
    replicates: ReplicatesOption = 10,
    seed: Seed = 0,
    threads: Threads = 1,
    out: OutputOption = None,
) -> None:
    """Measure how often `compare` detects a shift spiked into one of two cohorts of the model's size."""
    check_output_paths([out] if out else [], model)
    log_ratios = _parse_effects(effects)
    source_model = _load_truncated_model(model, k)
    if source_model.k < MIN_POWER_LEVEL:
        raise InputError(
            model, f"the model's depth and --k must be at least {MIN_POWER_LEVEL}, found {source_model.k}"
        )
    options = FitOptions(prior.value, joint, seed=seed)
    table = simulate_power(source_model, options, log_ratios, contexts, replicates, threads)
    _write_result(table, out, "power", prior=prior, joint=joint, replicates=replicates, seed=seed)
