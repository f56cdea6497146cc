"""Arguments and options that several `smalti-rates` commands share."""

__lazy_modules__ = ["smalti.rates.model", "smalti.rates.prior"]

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from smalti.rates.model import RateModel
from smalti.rates.prior import load_model as read_named_model


class ShiftPrior(StrEnum):
    """The values of `--prior`."""

    shared = "shared"
    baymer = "baymer"


CountsArgument = Annotated[
    Path,
    typer.Argument(metavar="COUNTS", help="A count table: Parquet, delimited text, or Baymer's count JSON."),
]
ModelArgument = Annotated[
    Path,
    typer.Argument(metavar="MODEL", help="A fitted model (Parquet or TSV), or `human` for the bundled one."),
]
TableOutputOption = Annotated[Path, typer.Option(help="Output table: Parquet, .tsv or .csv.")]
ModelOutputOption = Annotated[
    Path, typer.Option(help="Output model: Parquet, .tsv, or .json for Baymer's table of leaf rates.")
]
PriorOption = Annotated[
    ShiftPrior,
    typer.Option(help="Centre shifts on effects shared across branches, or on zero as Baymer does."),
]
CovariateOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=TRACK", help="A covariate's NAME=TRACK: a bedGraph, bigWig or BED. Repeatable."
    ),
]
NoCovariatesOption = Annotated[
    bool, typer.Option("--no-covariates", help="Leave out all covariates, even CpG density and GC content.")
]
JointOption = Annotated[
    bool,
    typer.Option("--joint", help="Use a multinomial likelihood and one alpha for all types, as Baymer does."),
]


def load_model(
    path: Path, required_columns: Iterable[str] = (), require_all_types: bool = False
) -> "RateModel":
    """Read and validate the model that an argument names.

    Args:
        path: A model file, or `human` for the bundled model unless a file has that name.
        required_columns: The columns that the command requires.
        require_all_types: Require all six mutation types.
    """
    return read_named_model(path).check_contents(path, required_columns, require_all_types)


def get_cohort_name(model_path: Path) -> str:
    """Return `NAME` for a path such as `NAME.model.parquet`."""
    return model_path.stem.removesuffix(".model")
