"""`smalti-mosaic examples` and `train`."""

__lazy_modules__ = [
    "smalti.training.collect",
    "smalti.training.example_set",
    "smalti.training.initialization",
    "smalti.training.train",
]

import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from smalti.cli import options
from smalti.cli.common import Fasta, Seed, Threads
from smalti.cli.plots import PlotFile, plot_results
from smalti.core.errors import InputError
from smalti.models.registry import ARCHITECTURES, DEFAULT_ARCHITECTURE, create_classifier
from smalti.training.collect import CollectionConfig, collect_examples, find_default_encoding, load_examples
from smalti.training.example_set import write_examples
from smalti.training.initialization import resolve_initialization
from smalti.training.train import TrainingConfig, train_model

if TYPE_CHECKING:
    ArchitectureName = str
else:
    ArchitectureName = Literal[*ARCHITECTURES]  # Typer takes an option's choices from a Literal

app = typer.Typer()
logger = logging.getLogger("smalti")

HELP_PANEL = "Training"
DEFAULT_MAX_ARTIFACTS = 100_000
_MAX_RESAMPLED_DEPTH = 5000


def _check_fraction(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1:
        raise typer.BadParameter(f"expected a value between 0 and 1, found {value}")
    return value


DepthsOption = Annotated[
    str | None, typer.Option(help="Depths to which labelled sites are also resampled, such as 30,100,250.")
]
MaxArtifactsOption = Annotated[
    int, typer.Option(min=1, help="Stop self-labelling a sample once it has yielded this many artifacts.")
]
ArchitectureOption = Annotated[
    ArchitectureName | None,
    typer.Option(
        case_sensitive=False,
        help="The network architecture. Default: that of --init, or of the reads' platform.",
    ),
]
InitOption = Annotated[
    str | None,
    typer.Option(
        help="The initial weights: default, imagenet, scratch, or a model or checkpoint file. "
        "Default: the default model, or imagenet for an image network."
    ),
]


def parse_depths(depths: str | None) -> list[int]:
    """Parse the `--depths` option, such as `30x, 100`, into sorted distinct depths."""
    tokens = [token.removesuffix("x") for token in re.split(r"[,;\s]+", (depths or "").lower()) if token]
    if not all(token.isdecimal() and 1 <= int(token) <= _MAX_RESAMPLED_DEPTH for token in tokens):
        message = f"expected integers from 1 to {_MAX_RESAMPLED_DEPTH}, such as 30,100,250; found {depths!r}"
        raise typer.BadParameter(message, param_hint="--depths")
    return sorted(set(map(int, tokens)))


@app.command("examples", rich_help_panel=HELP_PANEL)
def run_examples(
    labels: Annotated[
        Path,
        typer.Argument(
            help="A labels samplesheet: the columns sample and reads, and optionally labelled sites."
        ),
    ],
    fasta: Fasta,
    out: Annotated[Path, typer.Option(help="The output examples, as NAME.parquet.")],
    architecture: ArchitectureOption = None,
    init: InitOption = None,
    depths: DepthsOption = None,
    max_artifacts: MaxArtifactsOption = DEFAULT_MAX_ARTIFACTS,
    reads: Annotated[
        str | None,
        typer.Option(help="The reads of a one-sample labels samplesheet, overriding its reads column."),
    ] = None,
    index: Annotated[
        str | None, typer.Option(help="The index of --reads, overriding the index column.")
    ] = None,
    regions: Annotated[
        Path | None, typer.Option(help="A BED file of regions to self-label, overriding the regions column.")
    ] = None,
    seed: Seed = 0,
    threads: Threads = 1,
) -> None:
    """Encode the sites of a labels samplesheet as training examples for an architecture."""
    if out.suffix.lower() != ".parquet":
        raise InputError(out, "examples are written as Parquet, so the name must end in .parquet")
    paths = {"reads": reads, "index": index, "regions": regions}
    path_overrides = {column: str(path) for column, path in paths.items() if path}
    config = CollectionConfig(fasta, path_overrides, parse_depths(depths), max_artifacts, seed, threads)
    if architecture not in (None, DEFAULT_ARCHITECTURE):
        classifier = create_classifier(architecture)
    elif init and Path(init).is_file():
        classifier = resolve_initialization(init, architecture).classifier
    else:
        classifier = create_classifier(find_default_encoding([labels], config) or DEFAULT_ARCHITECTURE)
    examples = collect_examples(labels, classifier, config)
    write_examples(examples, out)
    logger.info("Wrote %s: %s", out, examples.format_summary())


@app.command("train", rich_help_panel=HELP_PANEL)
def run_train(
    sources: Annotated[list[Path], typer.Argument(help="Labels samplesheets, or files written by examples.")],
    out: Annotated[Path, typer.Option(help="The output directory. A training run in it is resumed.")],
    fasta: Annotated[
        Path | None, typer.Option(help="The reference FASTA; required for a labels samplesheet.")
    ] = None,
    architecture: ArchitectureOption = None,
    init: InitOption = None,
    epochs: Annotated[
        int | None,
        typer.Option(
            min=1, max=10_000, help="The number of epochs. Default: 10, or 15 for an image network."
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        typer.Option(
            min=1, max=65_536, help="Examples in a batch. Default: 128, or 20 for an image network."
        ),
    ] = None,
    learning_rate: Annotated[
        float | None,
        typer.Option(
            callback=_check_fraction, help="The learning rate. The default depends on the architecture."
        ),
    ] = None,
    choose_by: Annotated[
        Literal["loss", "accuracy", "f1", "mcc", "roc_auc", "average_precision"] | None,
        typer.Option(
            help="The metric that selects the best epoch. Default: loss, or mcc for an image network."
        ),
    ] = None,
    false_pass: Annotated[
        float,
        typer.Option(
            callback=_check_fraction,
            help="The tolerated false positive rate among artifacts that only the network can reject.",
        ),
    ] = 0.001,
    depths: DepthsOption = None,
    max_artifacts: MaxArtifactsOption = DEFAULT_MAX_ARTIFACTS,
    device: options.DeviceOption = "auto",
    seed: Seed = 0,
    threads: Annotated[
        int,
        typer.Option(min=1, max=1024, help="The number of threads. It affects an image network's rounding."),
    ] = 1,
    plot: PlotFile = None,
) -> None:
    """Train a network, select its best epoch and threshold, and evaluate it on held-out sites."""
    collection_config = CollectionConfig(fasta, {}, parse_depths(depths), max_artifacts, seed, threads)
    initialization = resolve_initialization(
        init, architecture, find_default_encoding(sources, collection_config)
    )
    examples = load_examples(sources, initialization.classifier, collection_config)
    logger.info("Training %s on %s", initialization.classifier.architecture, examples.format_summary())
    training_config = TrainingConfig(epochs, batch_size, learning_rate, choose_by, false_pass, seed)
    train_model(examples, initialization, out, training_config, device, threads)
    plot_results(out, plot)
