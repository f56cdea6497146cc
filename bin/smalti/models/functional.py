"""The base of the small classifiers, whose forward pass is one function for both numpy and torch.

torch trains them and runs them on a GPU. numpy runs them on a CPU, where importing torch would cost more
than scoring a small sample.
"""

__lazy_modules__ = ["smalti.models.torch_backend", "torch"]

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from smalti.models.classifier import (
    Classifier,
    Hyperparameters,
    InferenceBackend,
    Logits,
    TrainingPolicy,
    Weights,
)
from smalti.models.torch_backend import FunctionalModule, copy_state_dict, create_torch_backend, load_weights

type Array = Any
"""A numpy array or a torch tensor."""

type Dropout = Callable[[Array, float], Array]
"""Zeroes values with a given probability during training."""

# Sites in a batch. A CPU's batch stays in its cache.
_CPU_BATCH_SIZE = 64
_GPU_BATCH_SIZE = 4096

_ARTIFACT_WEIGHT = 3
"""In the loss. It concentrates the fit on the highest-scoring artifacts, which determine the threshold."""


def skip_dropout(values: Array, _probability: float) -> Array:
    """Return `values` unchanged, as the `Dropout` of inference."""
    return values


class FunctionalClassifier(Classifier):
    """A `Classifier` of a true variant, mosaic or germline, against an artifact.

    A subclass sets `encoder`. An ensemble also sets `output_count`: each member has a logit and a loss of
    its own, and the log odds are their mean.

    Args:
        architecture: The name in model files.
        compute_logits: Takes the array namespace, the parameters, a batch and, optionally, a `Dropout`.
        parameter_shapes: By the parameters' names in a model file.
    """

    output_count = 1
    mosaic_outputs = slice(None)
    training_policy = TrainingPolicy(
        from_scratch=Hyperparameters("adamw", learning_rate=4e-3, batch_size=128, epochs=10),
        fine_tuning=Hyperparameters("adamw", learning_rate=1e-3, batch_size=128, epochs=10),
        default_init="default",
        selection_metric="loss",
        balances_classes=True,
        is_large=False,
        needs_validation_artifacts=True,
    )

    def __init__(
        self,
        architecture: str,
        compute_logits: Callable[..., Array],
        parameter_shapes: Mapping[str, tuple[int, ...]],
    ) -> None:
        self.architecture = architecture
        self._compute_logits = compute_logits
        self._parameter_shapes = parameter_shapes

    def accepts_weights(self, weights: Weights) -> bool:
        return {name: weight.shape for name, weight in weights.items()} == self._parameter_shapes

    def create_backend(self, weights: Weights, use_gpu: bool) -> InferenceBackend:
        # In float32, BLAS rounds a site's logit differently depending on the rest of its batch.
        if use_gpu:
            return create_torch_backend(self.create_module(weights).double(), use_gpu, _GPU_BATCH_SIZE)
        float64_weights = {name: weight.astype(np.float64) for name, weight in weights.items()}
        return InferenceBackend(partial(self._compute_logits, np, float64_weights), _CPU_BATCH_SIZE)

    def compute_log_odds(self, logits: Logits) -> NDArray[np.floating]:
        return logits.mean(axis=1)

    def create_module(self, weights: Weights) -> torch.nn.Module:
        module = FunctionalModule(self._compute_logits, self._parameter_shapes)
        load_weights(module, weights)
        return module

    def export_weights(self, module: torch.nn.Module) -> Weights:
        return copy_state_dict(module)

    def encode_targets(
        self, is_mosaic: NDArray[np.bool_], is_artifact: NDArray[np.bool_]
    ) -> NDArray[np.int64]:
        return (~is_artifact).astype(np.int64)

    def compute_losses(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        # The offset cancels the weight's effect on the optimum, so the logits remain calibrated.
        losses = torch.nn.functional.binary_cross_entropy_with_logits(
            logits - math.log(_ARTIFACT_WEIGHT), targets[:, None].expand_as(logits).float(), reduction="none"
        )
        return losses.mean(dim=1) * torch.where(targets > 0, 1, _ARTIFACT_WEIGHT)
