"""The image networks of the DeepMosaic paper, as their libraries define them."""

__lazy_modules__ = ["efficientnet_pytorch", "torchvision"]

from collections.abc import Mapping
from typing import Any

import efficientnet_pytorch
import torch
import torchvision

from smalti.models.classifier import Weights

# At the library's default of 0.99, the running statistics lag hundreds of steps behind the weights.
_BATCH_NORM_MOMENTUM = 0.9


def _merge_symmetric_padding(convolution: Any) -> None:
    """Let an EfficientNet convolution pad its own input where it can, which saves a copy of that input."""
    if isinstance(convolution.static_padding, torch.nn.ZeroPad2d):
        left, right, top, bottom = convolution.static_padding.padding
        if (left, top) == (right, bottom):
            convolution.padding = (top, left)
            convolution.static_padding = torch.nn.Identity()


def create_backbone(architecture: str, output_count: int) -> torch.nn.Module:
    """Create the library's own module, whose parameter names match those of published checkpoints."""
    if architecture.startswith("efficientnet"):
        backbone = efficientnet_pytorch.EfficientNet.from_name(
            architecture, num_classes=output_count, batch_norm_momentum=_BATCH_NORM_MOMENTUM
        )
        for module in list(backbone.modules()):
            if hasattr(module, "_swish"):
                module._swish = torch.nn.SiLU()  # the same function as one fused operation
            if hasattr(module, "static_padding"):
                _merge_symmetric_padding(module)
        return backbone
    if architecture == "inception-v3":
        # torchvision sets transform_input when it loads ImageNet weights, as it did for the paper.
        return torchvision.models.inception_v3(
            num_classes=output_count, aux_logits=False, transform_input=True, init_weights=False
        )
    return torchvision.models.get_model(architecture, num_classes=output_count)


def _get_shapes(weights: Weights | Mapping[str, torch.Tensor]) -> dict[str, tuple[int, ...]]:
    # Old checkpoints lack batch norm's num_batches_tracked, which inference does not read.
    return {name: tuple(weight.shape) for name, weight in weights.items() if "num_batches" not in name}


def matches_backbone(weights: Weights, architecture: str, output_count: int) -> bool:
    """Return whether `weights` has exactly the backbone's parameter names and shapes."""
    with torch.device("meta"):
        return _get_shapes(create_backbone(architecture, output_count).state_dict()) == _get_shapes(weights)
