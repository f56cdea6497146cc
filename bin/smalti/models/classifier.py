"""The interface between a network architecture and the code that stores, runs and trains it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from smalti.features.encoders import Encoder, TensorBatch

if TYPE_CHECKING:
    import torch

type Weights = Mapping[str, NDArray[np.float32]]
"""A network's parameters, by their names in a model file."""

type Logits = NDArray[np.floating]
"""A network's raw outputs, with shape (site count, `Classifier.output_count`)."""


class InferenceBackend(NamedTuple):
    """A network loaded on a device, and the number of sites to pass to it at a time."""

    compute_logits: Callable[[TensorBatch], Logits]
    batch_size: int


@dataclass(frozen=True)
class Hyperparameters:
    """Optimiser settings. The field names are keys of `training.json`.

    AdamW follows a one-cycle schedule that peaks at `learning_rate`; SGD keeps it constant.
    """

    optimiser: Literal["adamw", "sgd"]
    learning_rate: float
    batch_size: int
    epochs: int


@dataclass(frozen=True)
class TrainingPolicy:
    """How the trainer treats an architecture.

    Attributes:
        from_scratch: Default hyperparameters for weights that are not yet a usable model.
        fine_tuning: Default hyperparameters for adapting a usable model.
        default_init: The value of `--init` when it is omitted.
        selection_metric: The value of `--choose-by` when it is omitted.
        balances_classes: Whether batches are sampled by example weight, with artifacts and true variants
            weighted equally. Otherwise an epoch is one unweighted pass over the examples.
        is_large: Whether a step is costly enough to gain from threads, a GPU and mixed precision.
        needs_validation_artifacts: Whether a fine-tuned epoch may replace the initial model only if the
            validation set holds artifacts.
    """

    from_scratch: Hyperparameters
    fine_tuning: Hyperparameters
    default_init: str
    selection_metric: str
    balances_classes: bool
    is_large: bool
    needs_validation_artifacts: bool


@dataclass(frozen=True)
class CalibrationSet:
    """The mosaics of a training set, whose tensors are loaded on demand.

    Attributes:
        indexes: Of the mosaics among the examples.
        load_tensors: Returns the tensors of the examples at some indexes.
    """

    indexes: NDArray[np.intp]
    load_tensors: Callable[[NDArray[np.intp]], TensorBatch]

    def sample_tensors(self, max_count: int) -> TensorBatch:
        """Load the tensors of at most `max_count` evenly spaced mosaics."""
        return self.load_tensors(self.indexes[:: math.ceil(len(self.indexes) / max_count)])


class Classifier(Protocol):
    """A network architecture. It holds no weights; a `Model` pairs it with them.

    Attributes:
        architecture: The name in model files and in `--architecture`.
        encoder: The encoder of its input.
        output_count: The number of logits for each site.
        mosaic_outputs: The logits whose mean rises with the evidence for a mosaic.
        training_policy: Its defaults for training.
    """

    architecture: str
    encoder: Encoder
    output_count: int
    mosaic_outputs: slice
    training_policy: TrainingPolicy

    def accepts_weights(self, weights: Weights) -> bool:
        """Return whether `weights` has exactly this architecture's parameter names and shapes."""

    def create_backend(self, weights: Weights, use_gpu: bool) -> InferenceBackend:
        """Load the network for inference. The backend is thread-safe."""

    def compute_log_odds(self, logits: Logits) -> NDArray[np.floating]:
        """Reduce each site's logits to the log odds that a model's threshold applies to."""

    def create_module(self, weights: Weights) -> "torch.nn.Module":
        """Create a module that maps a batch of tensors to logits.

        Parameters missing from `weights` are initialised from torch's random state.
        """

    def create_trainable_module(self, weights: Weights) -> "torch.nn.Module":
        """Create a module like `create_module`'s, which fits no parameter that `calibrate_weights` sets."""
        return self.create_module(weights)

    def export_weights(self, module: "torch.nn.Module") -> Weights:
        """Copy the parameters out of a module that this classifier created."""

    def calibrate_weights(self, mosaics: CalibrationSet, parent_weights: Weights | None) -> Weights:
        """Estimate the parameters, if any, that gradient descent does not fit.

        Args:
            parent_weights: The weights of the model being fine-tuned, if there is one.
        """
        return {}

    def encode_targets(
        self, is_mosaic: NDArray[np.bool_], is_artifact: NDArray[np.bool_]
    ) -> NDArray[np.int64]:
        """Return each example's class index. An example in neither mask is germline."""

    def compute_losses(self, logits: "torch.Tensor", targets: "torch.Tensor") -> "torch.Tensor":
        """Return each example's loss, given the class indexes from `encode_targets`."""
