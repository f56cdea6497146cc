"""The classifiers of the DeepMosaic paper: an image network over the RGB pileup image."""

import numpy as np
import torch
from numpy.typing import NDArray

from smalti.core.memory import retain_freed_memory
from smalti.features.encoders import RGB_ENCODER
from smalti.models.classifier import (
    Classifier,
    Hyperparameters,
    InferenceBackend,
    Logits,
    TrainingPolicy,
    Weights,
)
from smalti.models.cuda_graph import CudaGraphNetwork
from smalti.models.image_backbones import create_backbone, matches_backbone
from smalti.models.torch_backend import copy_state_dict, create_torch_backend, load_weights

_GERMLINE_INDEX = 0
_ARTIFACT_INDEX = 1
_MOSAIC_INDEX = 2
OUTPUT_COUNT = 3

_IMAGE_DTYPE = RGB_ENCODER.dtype["image"]
_MAX_PIXEL_VALUE = 255

# Sites in a batch. A CPU's batch stays in its cache.
_CPU_BATCH_SIZE = 1
_GPU_BATCH_SIZE = 32
# Sites that are queued on a GPU at a time. Their tensors take 115 MB.
_GPU_QUEUE_SIZE = 8 * _GPU_BATCH_SIZE

_PAPER_HYPERPARAMETERS = Hyperparameters("sgd", learning_rate=0.01, batch_size=20, epochs=15)


class ImageModule(torch.nn.Module):
    """Maps a batch of RGB-encoded sites to three logits each: germline, artifact and mosaic."""

    def __init__(self, architecture: str, weights: Weights) -> None:
        super().__init__()
        retain_freed_memory()  # otherwise the activations' page faults take half of a run
        backbone = create_backbone(architecture, OUTPUT_COUNT)
        self.backbone = backbone.to(memory_format=torch.channels_last)
        load_weights(self.backbone, weights)

    def forward(self, tensors: torch.Tensor) -> torch.Tensor:
        images = tensors[:, : _IMAGE_DTYPE.itemsize].reshape(-1, *_IMAGE_DTYPE.shape).permute(0, 3, 1, 2)
        return self.backbone((images / _MAX_PIXEL_VALUE).contiguous(memory_format=torch.channels_last))


class ImageClassifier(Classifier):
    """The `Classifier` for any of the image architectures."""

    encoder = RGB_ENCODER
    output_count = OUTPUT_COUNT
    mosaic_outputs = slice(_MOSAIC_INDEX, _MOSAIC_INDEX + 1)
    training_policy = TrainingPolicy(
        from_scratch=_PAPER_HYPERPARAMETERS,
        fine_tuning=_PAPER_HYPERPARAMETERS,
        default_init="imagenet",
        selection_metric="mcc",
        balances_classes=False,
        is_large=True,
        needs_validation_artifacts=False,
    )

    def __init__(self, architecture: str) -> None:
        self.architecture = architecture

    def accepts_weights(self, weights: Weights) -> bool:
        return matches_backbone(weights, self.architecture, OUTPUT_COUNT)

    def create_backend(self, weights: Weights, use_gpu: bool) -> InferenceBackend:
        module = self.create_module(weights)
        if not use_gpu:
            return create_torch_backend(module, use_gpu, _CPU_BATCH_SIZE)
        network = CudaGraphNetwork(module, self.encoder.size, _GPU_BATCH_SIZE)
        return InferenceBackend(network.compute_logits, _GPU_QUEUE_SIZE)

    def compute_log_odds(self, logits: Logits) -> NDArray[np.floating]:
        return logits[:, _MOSAIC_INDEX] - np.logaddexp(logits[:, _GERMLINE_INDEX], logits[:, _ARTIFACT_INDEX])

    def create_module(self, weights: Weights) -> torch.nn.Module:
        return ImageModule(self.architecture, weights)

    def export_weights(self, module: torch.nn.Module) -> Weights:
        return copy_state_dict(module.get_submodule("backbone"))

    def encode_targets(
        self, is_mosaic: NDArray[np.bool_], is_artifact: NDArray[np.bool_]
    ) -> NDArray[np.int64]:
        return np.select([is_mosaic, is_artifact], [_MOSAIC_INDEX, _ARTIFACT_INDEX], _GERMLINE_INDEX)

    def compute_losses(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(logits, targets, reduction="none")
