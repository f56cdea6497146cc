"""A model's gain from adapting to unlabelled reads, on regions that neither it nor its parent trained on.

    PYTHONPATH=bin python benchmarks/adaptation.py DIRECTORY

DIRECTORY contains the cross-validation models that `make model` writes. Each read set's regions are split
into three blocks; in turn, its fold's model is adapted on two and evaluated on the third.
"""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from common import DATA_DIRECTORY, READS_DIRECTORY, create_temporary_directory, print_header, print_row
from numpy.typing import NDArray

from smalti.compat.loader import load_model
from smalti.training.collect import CollectionConfig, collect_examples
from smalti.training.evaluate import classify_examples, predict_logits
from smalti.training.example_set import ExampleSet
from smalti.training.initialization import resolve_initialization
from smalti.training.metrics import Predictions, compute_metrics
from smalti.training.read_sets import REAL_READ_SETS, RealReadSet
from smalti.training.train import BEST_MODEL_NAME, TrainingConfig, train_model

DATASET_NAMES = ("hg002_linked_chr20", "na12878_exome")
BLOCK_COUNT = 3
SPECIFICITY = 0.99


def assign_blocks(examples: ExampleSet) -> NDArray[np.intp]:
    """Return each example's block index. The blocks are contiguous, with equal numbers of examples."""
    order = np.lexsort((examples["pos"], examples["chrom"].astype(str)))
    return np.argsort(order) * BLOCK_COUNT // len(examples)


def compute_sensitivity_at_specificity(predictions: Predictions) -> float:
    """Return the sensitivity for spike-ins at the threshold that rejects SPECIFICITY of the artifacts."""
    threshold = np.quantile(predictions.score[~predictions.is_mosaic], SPECIFICITY)
    return np.mean(predictions.score[predictions.is_mosaic] > threshold)


def print_model_row(
    labels: Sequence[str], block_predictions: Sequence[Predictions], is_passable: NDArray[np.bool_]
) -> None:
    """Print one model's metrics.

    Args:
        labels: The row's first fields.
        block_predictions: The held-out predictions of each block.
        is_passable: For the concatenated predictions, whether the count model would pass the site.
    """
    pooled_predictions = Predictions(*map(np.concatenate, zip(*block_predictions, strict=True)))
    overall_metrics = compute_metrics(pooled_predictions)
    passable_metrics = compute_metrics(pooled_predictions.select_rows(is_passable))
    # Each adapted model has its own scale, so rank metrics are computed within a block.
    roc_auc = np.mean([compute_metrics(predictions)["roc_auc"] for predictions in block_predictions])
    sensitivity = np.mean(list(map(compute_sensitivity_at_specificity, block_predictions)))
    print_row(
        *labels,
        overall_metrics["positives"],
        overall_metrics["negatives"],
        f"{roc_auc:.4f}",
        f"{sensitivity:.1%}",
        f"{passable_metrics['sensitivity']:.1%} of {passable_metrics['positives']}",
        f"{passable_metrics['fp']} of {passable_metrics['negatives']}",
    )


def evaluate_adaptation(read_set: RealReadSet, model_directory: Path, work_directory: Path) -> None:
    """Print the rows of the parent model and of its adaptations to `read_set`."""
    samplesheet_path = work_directory / "labels.csv"
    bam_path = READS_DIRECTORY / read_set.dataset / f"{read_set.individual}.bam"
    samplesheet_path.write_text(
        f"sample,reads,regions\n{read_set.individual},{bam_path},{read_set.get_regions_path(DATA_DIRECTORY)}\n"
    )
    initialization = resolve_initialization(str(model_directory / f"fold-{read_set.fold}.safetensors"), None)
    examples = collect_examples(
        samplesheet_path, initialization.classifier, CollectionConfig(read_set.get_fasta_path(DATA_DIRECTORY))
    )
    block_indexes = assign_blocks(examples)
    predictions_by_model: dict[str, list[Predictions]] = {"parent": [], "adapted": []}
    is_passable = []
    for block_index in range(BLOCK_COUNT):
        output_directory = work_directory / f"{read_set.dataset}-{block_index}"
        train_model(
            examples.select_rows(block_indexes != block_index),
            initialization,
            output_directory,
            TrainingConfig(),
        )
        held_out = examples.select_rows(block_indexes == block_index)
        is_passable.append(held_out["passable"])
        for name, model in (
            ("parent", initialization.model),
            ("adapted", load_model(output_directory / BEST_MODEL_NAME)),
        ):
            predictions_by_model[name].append(
                classify_examples(model, held_out, predict_logits(model, held_out))
            )
    for name, block_predictions in predictions_by_model.items():
        print_model_row((read_set.dataset, name), block_predictions, np.concatenate(is_passable))


def main(model_directory: Path, work_directory: Path) -> None:
    logging.disable(logging.WARNING)
    print_header(
        *(
            "reads",
            "model",
            "spike-ins",
            "artifacts",
            "ROC AUC",
            f"sensitivity at {SPECIFICITY:.0%} specificity",
        ),
        *("spike-ins that PASS", "artifacts that PASS"),
    )
    for read_set in REAL_READ_SETS:
        if read_set.dataset in DATASET_NAMES:
            evaluate_adaptation(read_set, model_directory, work_directory)


if __name__ == "__main__":
    with create_temporary_directory() as temporary_directory:
        main(Path(sys.argv[1]), temporary_directory)
