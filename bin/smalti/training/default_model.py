"""The training of the default model, and of the models that cross-validate it."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from smalti.models.classifier import Classifier
from smalti.models.model_file import Model, read_model
from smalti.training.corpus import Corpus
from smalti.training.evaluate import predict_logits
from smalti.training.example_set import ExampleSet
from smalti.training.initialization import Initialization
from smalti.training.read_sets import RealReadSet, select_training_sets
from smalti.training.train import BEST_MODEL_NAME, TrainingConfig, train_model

DEFAULT_TRAINING_CONFIG = TrainingConfig(epochs=1, steps_per_epoch=1200, batch_size=128)

PASS_LOG_ODDS = 1.3
"""The threshold, chosen for few false calls in the cross-validation folds."""

# Scales the log odds to the score that is combined with the count model. It gave QUAL its best ranking.
_SCORE_SLOPE = 6.0


def train_on_sets(
    corpus: Corpus, read_sets: Sequence[RealReadSet], classifier: Classifier, config: TrainingConfig
) -> Model:
    """Train from scratch on `read_sets` and on all simulated sets."""
    initialization = Initialization("scratch", classifier, {})
    with tempfile.TemporaryDirectory() as directory:
        train_model(corpus.select_examples(read_sets), initialization, Path(directory), config, "cpu")
        model = read_model(Path(directory, BEST_MODEL_NAME))
    provenance = {"real": sorted(map(str, read_sets)), "simulated": len(corpus.simulated_examples)}
    return replace(
        model, threshold=PASS_LOG_ODDS, slope=_SCORE_SLOPE, provenance={**model.provenance, **provenance}
    )


def _find_missed_mosaics(model: Model, examples: ExampleSet) -> NDArray[np.bool_]:
    """Return, for each true variant that only the network can reject, whether it does."""
    mosaics = examples.select_rows(examples.is_mosaic & examples["passable"])
    return model.compute_scores(predict_logits(model, mosaics, "cpu")) < 0


def train_default_model(
    corpus: Corpus, classifier: Classifier, config: TrainingConfig = DEFAULT_TRAINING_CONFIG
) -> tuple[Model, dict[int, Model]]:
    """Return the default model, and for each fold a model that was trained without it.

    The default model's provenance has the folds' `miss_rate` on their held-out true variants.
    """
    all_sets = tuple(corpus.real_examples)
    fold_models = {
        fold: train_on_sets(corpus, select_training_sets(fold, all_sets), classifier, config)
        for fold in sorted({read_set.fold for read_set in all_sets})
    }
    is_missed = np.concatenate(
        [
            _find_missed_mosaics(fold_models[read_set.fold], examples)
            for read_set, examples in corpus.real_examples.items()
        ]
    )
    model = train_on_sets(corpus, all_sets, classifier, config)
    provenance = {**model.provenance, "miss_rate": round(float(is_missed.mean()), 3)}
    return replace(model, provenance=provenance), fold_models
