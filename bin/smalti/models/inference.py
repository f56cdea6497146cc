"""Batched inference with any classifier, on a CPU or a GPU."""

__lazy_modules__ = ["torch"]

from pathlib import Path
from typing import Literal

import numpy as np
import torch

from smalti.core.errors import InputError
from smalti.features.encoders import TensorBatch
from smalti.models.classifier import Classifier, Logits
from smalti.models.model_file import Model

type DeviceName = Literal["auto", "cpu", "cuda"]

# Without this device file there is no NVIDIA driver, which is known without importing torch.
_NVIDIA_CONTROL_DEVICE = Path("/dev/nvidiactl")

GPU_THREAD_COUNT = 2
"""Threads that submit work to a GPU: one prepares its batches while the other waits for results."""


def should_use_gpu(device: DeviceName, classifier: Classifier) -> bool:
    """Resolve the `--device` option. Raises InputError if it is `cuda` and there is no GPU.

    `auto` selects a GPU only for a large network: a small one runs faster on the CPU.
    """
    may_gain_from_gpu = classifier.training_policy.is_large and _NVIDIA_CONTROL_DEVICE.exists()
    if device == "cpu" or (device == "auto" and not may_gain_from_gpu):
        return False
    is_available = torch.cuda.is_available()
    if device == "cuda" and not is_available:
        raise InputError("--device cuda", "torch finds no GPU")
    return is_available


class Predictor:
    """A model loaded on a device. It is thread-safe, and a site's result does not depend on its batch."""

    def __init__(self, model: Model, device: DeviceName = "auto") -> None:
        self._classifier = model.classifier
        self.uses_gpu = should_use_gpu(device, model.classifier)
        self._backend = model.classifier.create_backend(model.weights, self.uses_gpu)

    @property
    def batch_size(self) -> int:
        return self._backend.batch_size

    def predict_logits(self, tensors: TensorBatch) -> Logits:
        """Run the network on any number of sites, `batch_size` at a time."""
        logits: list[Logits] = [np.empty((0, self._classifier.output_count), np.float32)]
        for start in range(0, len(tensors), self.batch_size):
            logits.append(self._backend.compute_logits(tensors[start : start + self.batch_size]))
        return np.concatenate(logits)
