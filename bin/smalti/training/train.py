"""The training loop: epochs, validation, selection of the best epoch, and resumable state."""

import hashlib
import json
import logging
import math
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from smalti import __version__
from smalti.calling.decision_rule import CallingModel
from smalti.compat.loader import load_model
from smalti.core.errors import InputError
from smalti.core.files import write_atomically
from smalti.core.progress import track_progress
from smalti.io.json_files import write_json
from smalti.io.tables import write_tsv
from smalti.models.classifier import CalibrationSet, Hyperparameters, Logits, Weights
from smalti.models.inference import DeviceName, should_use_gpu
from smalti.models.model_file import save_model
from smalti.training.batch_loader import GPU_WORKER_COUNT, create_batch_loader
from smalti.training.evaluate import classify_examples, predict_logits
from smalti.training.example_set import ExampleSet
from smalti.training.initialization import Initialization
from smalti.training.labels import SPLITS, TEST, VALIDATION
from smalti.training.metrics import METRIC_NAMES, Evaluation, Predictions, compute_metrics, write_evaluations
from smalti.training.optimizer import ModuleOptimizer, TrainingBatch
from smalti.training.splits import split_examples
from smalti.training.threshold import (
    DEFAULT_FALSE_PASS_RATE,
    Threshold,
    choose_miss_rate,
    choose_threshold,
    has_scorable_artifacts,
    read_default_miss_rate,
)

BEST_MODEL_NAME = "best.safetensors"

_FORMAT_VERSION = 1
# With weighted sampling, an epoch on a small training set still takes this many steps.
_MIN_SAMPLED_STEPS = 20

type _HistoryRow = dict[str, Any]
"""One epoch's columns of `history.tsv`, with the fields of its `Threshold` under `threshold`."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingConfig:
    """Options of a training run. One that is None takes its default from the classifier.

    Attributes:
        epochs: The number of epochs.
        batch_size: Examples in a step.
        learning_rate: The optimiser's learning rate, or its peak.
        selection_metric: `loss`, or one of METRIC_NAMES; it selects the best epoch.
        false_pass_rate: The fraction of passable artifacts that the threshold may accept.
        seed: The seed of the splits, the initial weights and the batches.
        steps_per_epoch: Batches in an epoch. If None, enough to cover the training set once.
    """

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    selection_metric: str | None = None
    false_pass_rate: float = DEFAULT_FALSE_PASS_RATE
    seed: int = 0
    steps_per_epoch: int | None = None

    def resolve_hyperparameters(self, initialization: Initialization) -> Hyperparameters:
        """Fill in the unspecified hyperparameters from the classifier's defaults."""
        policy = initialization.classifier.training_policy
        defaults = policy.fine_tuning if initialization.model else policy.from_scratch
        return replace(
            defaults,
            epochs=self.epochs or defaults.epochs,
            batch_size=self.batch_size or defaults.batch_size,
            learning_rate=self.learning_rate or defaults.learning_rate,
        )


def _check_converged(values: float | Logits) -> None:
    if not np.isfinite(values).all():
        raise InputError("--learning-rate", "the training diverged; specify a lower value")


class _Trainer:
    """One training run. Epoch 0 is the initial weights."""

    def __init__(
        self,
        examples: ExampleSet,
        initialization: Initialization,
        output_directory: Path,
        config: TrainingConfig,
        device: DeviceName,
    ) -> None:
        self._initialization = initialization
        self._classifier = initialization.classifier
        self._policy = initialization.classifier.training_policy
        self._parent = initialization.model
        self._output_directory = output_directory
        self._state_path = output_directory / "epochs" / "state.pt"
        self._config = config
        self._device: DeviceName = device
        self._uses_gpu = should_use_gpu(device, self._classifier)
        self._hyperparameters = config.resolve_hyperparameters(initialization)
        self._selection_metric = config.selection_metric or self._policy.selection_metric
        self._splits = split_examples(examples, config.seed)
        self._steps_per_epoch = config.steps_per_epoch or self._count_default_steps()
        self._optimizer = self._create_optimizer()
        self._miss_rate = self._choose_miss_rate()
        self._fingerprint = self._compute_fingerprint()
        self._history: list[_HistoryRow] = []

    def _count_default_steps(self) -> int:
        step_count = math.ceil(len(self._splits.train) / self._hyperparameters.batch_size)
        return max(step_count, _MIN_SAMPLED_STEPS) if self._policy.balances_classes else step_count

    def _create_optimizer(self) -> ModuleOptimizer:
        torch.manual_seed(self._config.seed)
        weights = {**self._initialization.weights, **self._calibrated_weights}
        return ModuleOptimizer(
            self._classifier.create_trainable_module(weights),
            self._classifier.compute_losses,
            self._hyperparameters,
            total_steps=self._steps_per_epoch * self._hyperparameters.epochs,
            device="cuda" if self._uses_gpu else "cpu",
            use_mixed_precision=self._uses_gpu and self._policy.is_large,
        )

    def _choose_miss_rate(self) -> float:
        # A parent's miss rate is comparable only if its threshold was chosen for use with the count model.
        if self._parent and self._parent.decision_rule.uses_count_model:
            held_out = self._splits.validation
            return choose_miss_rate(held_out, self._classify_examples(self._parent, held_out).is_pass)
        return read_default_miss_rate()

    def _compute_fingerprint(self) -> str:
        """Hash the inputs that saved state must share with this run."""
        hyperparameters = self._hyperparameters
        if hyperparameters.optimiser == "sgd":
            # The learning rate is constant, so a finished run can be extended with more epochs.
            hyperparameters = replace(hyperparameters, epochs=0)
        settings = (
            _FORMAT_VERSION,
            self._classifier.architecture,
            asdict(hyperparameters),
            self._steps_per_epoch,
            self._config.false_pass_rate,
            self._config.seed,
        )
        hasher = hashlib.sha256(json.dumps(settings).encode())
        for name in sorted(self._initialization.weights):
            hasher.update(self._initialization.weights[name].tobytes())
        for examples in (self._splits.train, self._splits.validation):
            compressed_sizes = examples.get_compressed_sizes()
            for array in (examples["pos"], compressed_sizes, self._encode_targets(examples)):
                hasher.update(array.tobytes())
        return hasher.hexdigest()

    def _encode_targets(self, examples: ExampleSet) -> NDArray[np.int64]:
        return self._classifier.encode_targets(examples.is_mosaic, examples.is_artifact)

    def _classify_examples(self, model: CallingModel, examples: ExampleSet) -> Predictions:
        return classify_examples(model, examples, predict_logits(model, examples, self._device))

    def _generate_batches(self, epoch: int) -> Iterator[TrainingBatch]:
        examples = self._splits.train
        step_count = self._steps_per_epoch
        # Each epoch has its own random streams, so that a resumed run repeats an uninterrupted one.
        rng = np.random.default_rng([self._config.seed, epoch])
        torch.manual_seed(rng.integers(2**63))
        if self._policy.balances_classes:
            weights = examples.compute_balanced_weights()
            shape = (step_count, self._hyperparameters.batch_size)
            batches = list(rng.choice(len(examples), shape, p=weights / weights.sum()))
        else:
            batches = np.array_split(rng.permutation(len(examples)), step_count)
        # A small network's batch takes longer to pass between processes than to decompress.
        worker_count = GPU_WORKER_COUNT if self._uses_gpu and self._policy.is_large else 0
        targets = self._encode_targets(examples)
        loader = create_batch_loader(examples, targets, batches, worker_count, pin_memory=self._uses_gpu)
        return track_progress(loader, step_count, f"epoch {epoch}")

    @cached_property
    def _calibrated_weights(self) -> Weights:
        examples = self._splits.train
        mosaics = CalibrationSet(np.flatnonzero(examples.is_mosaic), examples.load_tensors)
        return self._classifier.calibrate_weights(mosaics, self._parent.weights if self._parent else None)

    def _snapshot_model(self, epoch: int) -> CallingModel:
        """Return the current network as a model with a threshold of 0."""
        if self._parent and epoch == 0:
            weights = self._parent.weights
        else:
            weights = {**self._classifier.export_weights(self._optimizer.module), **self._calibrated_weights}
        provenance = {"init": self._initialization.name, "epoch": epoch, "seed": self._config.seed}
        provenance |= asdict(self._hyperparameters)
        del provenance["epochs"]
        slope = self._parent.slope if self._parent else 1.0
        return CallingModel(self._classifier, weights, threshold=0, slope=slope, provenance=provenance)

    def _compute_mean_loss(self, examples: ExampleSet, logits: Logits) -> float:
        targets = self._encode_targets(examples)
        losses = self._classifier.compute_losses(torch.from_numpy(logits), torch.from_numpy(targets))
        weights = (
            examples.compute_balanced_weights() if self._policy.balances_classes else np.ones(len(examples))
        )
        return float(np.average(losses.numpy(), weights=weights))

    def _get_epoch_path(self, epoch: int) -> Path:
        return self._output_directory / "epochs" / f"epoch-{epoch:02}.safetensors"

    def _finish_epoch(self, epoch: int, train_loss: float | None) -> None:
        """Validate the network, choose its threshold, and save it with the state needed to resume."""
        held_out = self._splits.validation
        model = self._snapshot_model(epoch)
        logits = predict_logits(model, held_out, self._device)
        _check_converged(logits)
        log_odds = self._classifier.compute_log_odds(logits)
        threshold = choose_threshold(held_out, log_odds, self._config.false_pass_rate, self._miss_rate)
        model = replace(model, threshold=threshold.log_odds)
        validation_loss = self._compute_mean_loss(held_out, logits)
        metrics = compute_metrics(classify_examples(model, held_out, logits))
        logger.info(
            "epoch %d: validation loss %.4g, ROC AUC %.4f", epoch, validation_loss, metrics["roc_auc"]
        )

        self._history.append(
            {
                "epoch": epoch,
                "train_loss": train_loss,
                "validation_loss": validation_loss,
                **{name: metrics[name] for name in METRIC_NAMES},
                "threshold": threshold._asdict(),
            }
        )
        save_model(model, self._get_epoch_path(epoch))
        state = {
            "fingerprint": self._fingerprint,
            "history": self._history,
            "optimizer": self._optimizer.get_state(),
        }
        with write_atomically(self._state_path) as temporary_path:
            torch.save(state, temporary_path)

    def _restore_state(self) -> None:
        try:
            state = torch.load(self._state_path, map_location="cpu", weights_only=True)
        except Exception as error:  # unpickling a corrupt file can raise any exception
            raise InputError(self._state_path, "is corrupt; delete it to start again") from error
        if state["fingerprint"] != self._fingerprint:
            message = "holds a training run with other examples or settings, or from another release"
            raise InputError(self._output_directory, f"{message}; specify another --out")
        self._optimizer.restore_state(state["optimizer"])
        self._history = state["history"]
        logger.info("Resuming after epoch %d", len(self._history) - 1)

    def run_epochs(self) -> None:
        if self._state_path.exists():
            self._restore_state()
        elif (self._output_directory / BEST_MODEL_NAME).exists():
            raise InputError(
                self._output_directory, "holds a model that training would replace; specify another --out"
            )
        else:
            self._finish_epoch(0, train_loss=None)
        for epoch in range(len(self._history), self._hyperparameters.epochs + 1):
            train_loss = self._optimizer.fit_batches(self._generate_batches(epoch))
            _check_converged(train_loss)
            self._finish_epoch(epoch, train_loss)

    def _select_best_epoch(self) -> _HistoryRow:
        """Return the best epoch's row. Epoch 0 competes if it is a usable model."""
        if self._parent is None:
            candidates = self._history[1:]
        elif self._policy.needs_validation_artifacts and not has_scorable_artifacts(self._splits.validation):
            candidates = self._history[:1]
        else:
            candidates = self._history
        return max(
            candidates, key=lambda row: (row.get(self._selection_metric) or 0, -row["validation_loss"])
        )

    def _evaluate_held_out(self, best_model: CallingModel) -> Iterator[Evaluation]:
        for name, model in (
            (BEST_MODEL_NAME, best_model),
            (f"init: {self._initialization.name}", self._parent),
        ):
            for split, examples in ((VALIDATION, self._splits.validation), (TEST, self._splits.test)):
                if model and len(examples):
                    yield Evaluation(name, split, self._classify_examples(model, examples))

    def _build_summary(self, best_row: _HistoryRow) -> dict[str, Any]:
        threshold = Threshold(**best_row["threshold"])
        warnings = self._splits.warnings + threshold.get_warnings(self._config.false_pass_rate)
        if best_row["epoch"] == 0:
            warnings.append(
                "No epoch was shown to be better on held-out artifacts, so only the threshold is new."
            )
        return {
            "format_version": _FORMAT_VERSION,
            "smalti_version": __version__,
            "architecture": self._classifier.architecture,
            "init": self._initialization.name,
            **asdict(self._hyperparameters),
            "seed": self._config.seed,
            "choose_by": self._selection_metric,
            "best_epoch": best_row["epoch"],
            "threshold": threshold.log_odds,
            "threshold_rests_on": {"artifacts": threshold.artifact_count, "mosaics": threshold.mosaic_count},
            "examples": {split: Counter(getattr(self._splits, split)["label"]) for split in SPLITS},
            "left_out": self._splits.train.excluded_counts,
            "warnings": warnings,
        }

    def write_results(self) -> dict[str, Any]:
        best_row = self._select_best_epoch()
        best_path = self._get_epoch_path(best_row["epoch"])
        summary = self._build_summary(best_row)
        history_rows = [
            row | {"threshold": Threshold(**row["threshold"]).log_odds, "best": str(row is best_row).lower()}
            for row in self._history
        ]
        with write_atomically(self._output_directory / BEST_MODEL_NAME) as temporary_path:
            shutil.copyfile(best_path, temporary_path)
            write_evaluations(list(self._evaluate_held_out(load_model(best_path))), temporary_path.parent)
            write_tsv(pa.Table.from_pylist(history_rows), temporary_path.with_name("history.tsv"))
            write_json(summary, temporary_path.with_name("training.json"))
        return summary


def train_model(
    examples: ExampleSet,
    initialization: Initialization,
    output_directory: Path,
    config: TrainingConfig,
    device: DeviceName = "auto",
    threads: int = 1,
) -> dict[str, Any]:
    """Train a network, or resume the run in `output_directory`, and return the content of `training.json`.

    The best epoch is written there as `BEST_MODEL_NAME`, with its history and held-out evaluation.
    """
    torch.set_num_threads(threads if initialization.classifier.training_policy.is_large else 1)
    trainer = _Trainer(examples, initialization, output_directory, config, device)
    trainer.run_epochs()
    summary = trainer.write_results()
    logger.info("Wrote %s, from epoch %d", output_directory / BEST_MODEL_NAME, summary["best_epoch"])
    for warning in summary["warnings"]:
        logger.warning("%s", warning)
    return summary
