"""Bare image-network weights from other programs: DeepMosaic checkpoints and local ImageNet files."""

import re
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from smalti.core.errors import InputError, Source
from smalti.models.classifier import Weights
from smalti.models.image_backbones import matches_backbone
from smalti.models.legacy_torch import read_legacy_state_dict
from smalti.models.model_file import ZIP_MAGIC, is_torch_file
from smalti.models.registry import IMAGE_ARCHITECTURES

_HEAD_PATTERN = re.compile(r"(_fc|fc|classifier)\.(weight|bias)")

# The first layer identifies the family, so that only its members need to be constructed and compared.
_FIRST_LAYER_BY_FAMILY = {
    "efficientnet": "_conv_stem.weight",
    "resnet": "conv1.weight",
    "densenet": "features.conv0.weight",
    "inception": "Conv2d_1a_3x3.conv.weight",
}


def _read_torch_file(path: Source) -> Weights:
    with Path(path).open("rb") as file:
        if not file.peek().startswith(ZIP_MAGIC):
            return read_legacy_state_dict(file)
        # The restricted unpickler builds tensors and containers, and calls nothing else.
        state_dict = torch.load(file, map_location="cpu", weights_only=True)
    return {name: weight.detach().float().numpy() for name, weight in state_dict.items()}


def read_state_dict(path: Source) -> Weights:
    """Read a bare `state_dict` that torch or safetensors saved, as float32 arrays."""
    read_file = _read_torch_file if is_torch_file(path) else safetensors.numpy.load_file
    try:
        state_dict = read_file(path)
    except Exception as error:  # unpickling a corrupt file can raise any exception
        message = "is corrupt, or is not a bare state_dict; other objects could run code, and are refused"
        raise InputError(path, message) from error
    # DataParallel adds the prefix. Inception's auxiliary head does not affect its output.
    weights = {str(name).removeprefix("module."): weight for name, weight in state_dict.items()}
    return {
        name: weight.astype(np.float32)
        for name, weight in weights.items()
        if not name.startswith("AuxLogits.")
    }


def remove_head(weights: Weights) -> Weights:
    """Return `weights` without the classification layer."""
    return {name: weight for name, weight in weights.items() if not _HEAD_PATTERN.fullmatch(name)}


def count_outputs(weights: Weights) -> int:
    """Return the size of the classification layer, or 0 if there is none."""
    return next((len(weight) for name, weight in weights.items() if _HEAD_PATTERN.fullmatch(name)), 0)


def identify_architecture(path: Source, weights: Weights) -> str:
    """Return the image architecture with these parameter names and shapes. `path` is named in errors."""
    families = tuple(family for family, layer in _FIRST_LAYER_BY_FAMILY.items() if layer in weights)
    for architecture in IMAGE_ARCHITECTURES:
        if architecture.startswith(families) and matches_backbone(
            weights, architecture, count_outputs(weights)
        ):
            return architecture
    raise InputError(path, f"its layers match none of {', '.join(IMAGE_ARCHITECTURES)}")
