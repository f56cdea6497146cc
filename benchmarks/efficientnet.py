"""Train EfficientNet-b0 on real reads, from ImageNet's weights and with the paper's hyperparameters.

    PYTHONPATH=bin python benchmarks/efficientnet.py

The negatives are the candidates in the unedited linked reads, and the positives are spike-ins.
It takes about four CPU-minutes and 10 GB of memory.
"""

import csv
from pathlib import Path

import numpy as np
from common import READS_DIRECTORY, create_temporary_directory, print_header, print_row, run_smalti_mosaic

from smalti.features.encoders import RGB_ENCODER
from smalti.training.example_set import ExampleSet, read_examples
from smalti.training.metrics import METRIC_NAMES, Predictions, classify_alleles, compute_metrics
from smalti.training.splits import select_split

DATASET_DIRECTORY = READS_DIRECTORY / "hg002_linked_chr20"
ARCHITECTURE_OPTION = ("--architecture", "efficientnet-b0")
EPOCH_COUNT = 2
MAX_ARTIFACT_COUNT = 280


def read_tsv_rows(path: Path) -> list[dict[str, str]]:
    """Return the rows of a TSV file with a header."""
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def format_metric(value: str | float | None) -> str:
    """Format a metric to three decimals, or return an empty string if it is undefined."""
    return "" if value in ("", None) else f"{float(value):.3f}"


def print_history_table(model_directory: Path) -> None:
    """Print the losses and the validation metrics of each epoch."""
    column_names = ("train_loss", "validation_loss", *METRIC_NAMES)
    print_header("epoch", *column_names, "best")
    for row in read_tsv_rows(model_directory / "history.tsv"):
        print_row(row["epoch"], *(format_metric(row[name]) for name in column_names), row["best"])


def print_test_table(model_directory: Path, test_examples: ExampleSet) -> None:
    """Print the network's ROC AUC in each VAF stratum, and that of ranking by VAF alone."""
    vafs = test_examples["fraction"]
    vaf_percents = np.round(100 * vafs, 4)
    is_mosaic = test_examples.is_mosaic
    vaf_predictions = Predictions(
        is_mosaic,
        vafs.astype(float),
        is_mosaic,
        test_examples["depth"],
        vafs,
        classify_alleles(test_examples.table),
    )
    print_header("test sites", "spike-ins", "artifacts", "ROC AUC", "ROC AUC of the VAF alone")
    for row in read_tsv_rows(model_directory / "evaluation.tsv"):
        if row["split"] != "test" or row["by"] not in ("all", "fraction") or not row["roc_auc"]:
            continue
        predictions = vaf_predictions
        if row["by"] != "all":
            min_percent, max_percent = map(int, row["group"].removesuffix("%").split("-"))
            predictions = vaf_predictions.select_rows(
                (min_percent <= vaf_percents) & (vaf_percents < max_percent)
            )
        roc_aucs = (row["roc_auc"], compute_metrics(predictions)["roc_auc"])
        print_row(row["group"], row["positives"], row["negatives"], *map(format_metric, roc_aucs))


def main(work_directory: Path) -> None:
    samplesheet_path = work_directory / "labels.csv"
    examples_path = work_directory / "examples.parquet"
    model_directory = work_directory / "model"
    samplesheet_path.write_text(
        f"sample,reads,regions\nHG002,{DATASET_DIRECTORY / 'HG002.bam'},{DATASET_DIRECTORY / 'regions.bed'}\n"
    )
    run_smalti_mosaic(
        *("examples", samplesheet_path, *ARCHITECTURE_OPTION, "--fasta", DATASET_DIRECTORY / "ref.fa.gz"),
        *("--max-artifacts", MAX_ARTIFACT_COUNT, "--out", examples_path),
    )
    usage = run_smalti_mosaic(
        "train", examples_path, *ARCHITECTURE_OPTION, "--epochs", EPOCH_COUNT, "--out", model_directory
    )
    examples = read_examples(examples_path, RGB_ENCODER)
    print_history_table(model_directory)
    print_test_table(model_directory, select_split(examples, "test"))
    print(
        f"\n{EPOCH_COUNT} epochs of {len(select_split(examples, 'train'))} images: "
        f"{usage.cpu_seconds:.0f} CPU s, {usage.peak_megabytes:.0f} MB"
    )
    print(f"{len(examples)} examples take {examples_path.stat().st_size / len(examples) / 1000:.1f} kB each")


if __name__ == "__main__":
    with create_temporary_directory() as temporary_directory:
        main(temporary_directory)
