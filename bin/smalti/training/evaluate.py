"""Running models on labelled examples."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from smalti.calling.decision_rule import CallingModel
from smalti.compat.loader import load_model
from smalti.core.errors import InputError, Source
from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.models.classifier import Classifier, Logits
from smalti.models.inference import GPU_THREAD_COUNT, DeviceName, Predictor
from smalti.models.model_file import Model
from smalti.training.collect import CollectionConfig, find_default_encoding, load_examples
from smalti.training.example_set import ExampleSet
from smalti.training.metrics import Evaluation, Predictions, classify_alleles
from smalti.training.splits import select_split

logger = logging.getLogger(__name__)


def predict_logits(
    model: Model, examples: ExampleSet, device: DeviceName = "auto", threads: int = 1
) -> Logits:
    """Run the network on one or more examples, through the same code as a call."""
    predictor = Predictor(model, device)
    batches = [np.array(batch) for batch in itertools.batched(range(len(examples)), predictor.batch_size)]
    threads = GPU_THREAD_COUNT if predictor.uses_gpu else threads
    logits = map_in_order(
        lambda batch: predictor.predict_logits(examples.load_tensors(batch)), batches, threads
    )
    return np.concatenate(list(track_progress(logits, len(batches), "scoring")))


def classify_examples(model: CallingModel, examples: ExampleSet, logits: Logits) -> Predictions:
    """Apply the model's threshold to `logits`. A site that a call would not score cannot pass."""
    scores = model.compute_scores(logits, np.float64)
    if model.decision_rule.uses_count_model:
        scores[~examples["scorable"]] = -np.inf
    return Predictions(
        examples.is_mosaic,
        scores,
        scores >= 0,
        examples["depth"],
        examples["fraction"],
        classify_alleles(examples.table),
    )


def _expand_model_paths(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
        elif model_paths := sorted(path.glob("*.safetensors")):
            yield from model_paths
        else:
            raise InputError(path, "contains no .safetensors file")


def _load_split(
    example_paths: Sequence[Source], classifier: Classifier, config: CollectionConfig, split: str
) -> ExampleSet:
    examples = load_examples(example_paths, classifier, config)
    examples = (
        examples.drop_synthetic_artifacts() if split == "all" else select_split(examples, split, config.seed)
    )
    if not len(examples):
        raise InputError(example_paths[0], f"there is nothing to evaluate: {examples.format_summary()}")
    logger.info("Evaluating on %s", examples.format_summary())
    return examples


def evaluate_models(
    model_paths: Sequence[Path],
    example_paths: Sequence[Source],
    config: CollectionConfig,
    split: str = "all",
    device: DeviceName = "auto",
) -> list[Evaluation]:
    """Evaluate each model on the same sites.

    Args:
        model_paths: Model files, or directories of them. If empty, the default model is evaluated.
        example_paths: Labels sheets, or Parquet files of examples.
        config: How to collect the examples of a labels sheet.
        split: `all`, or the split of the examples to use.
        device: Where to run the networks.
    """
    examples_by_encoding: dict[str, ExampleSet] = {}
    evaluations = []
    expanded_paths: list[Path | None] = [*_expand_model_paths(model_paths)]
    for model_path in expanded_paths or [None]:
        model = load_model(model_path, find_default_encoding(example_paths, config))
        encoding = model.classifier.encoder.name
        if encoding not in examples_by_encoding:
            examples_by_encoding[encoding] = _load_split(example_paths, model.classifier, config, split)
        examples = examples_by_encoding[encoding]
        predictions = classify_examples(
            model, examples, predict_logits(model, examples, device, config.threads)
        )
        evaluations.append(Evaluation(str(model_path or "default"), split, predictions))
    return evaluations
