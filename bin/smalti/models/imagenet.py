"""ImageNet weights for the image networks, from timm's repositories on the Hugging Face Hub."""

__lazy_modules__ = ["huggingface_hub", "smalti.models.checkpoints", "smalti.models.image_backbones"]

import re

import numpy as np
import safetensors.numpy
from huggingface_hub import hf_hub_download

from smalti.core.errors import InputError
from smalti.models.checkpoints import count_outputs
from smalti.models.classifier import Weights
from smalti.models.image_backbones import matches_backbone

REPOSITORIES = {
    "efficientnet-b0": "timm/efficientnet_b0.ra_in1k",
    **{f"efficientnet-b{size}": f"timm/tf_efficientnet_b{size}.aa_in1k" for size in range(1, 8)},
    "resnet18": "timm/resnet18.tv_in1k",
    "densenet121": "timm/densenet121.tv_in1k",
    "inception-v3": "timm/inception_v3.tv_in1k",
}
"""The Hub repository of each image architecture."""

# These map timm's EfficientNet layer names to those of efficientnet_pytorch.
_TOP_LEVEL_NAMES = {
    "conv_stem": "_conv_stem",
    "bn1": "_bn0",
    "conv_head": "_conv_head",
    "bn2": "_bn1",
    "classifier": "_fc",
}
_COMMON_BLOCK_NAMES = {
    "conv_dw": "_depthwise_conv",
    "se.conv_reduce": "_se_reduce",
    "se.conv_expand": "_se_expand",
}
_FIRST_STAGE_NAMES = _COMMON_BLOCK_NAMES | {"bn1": "_bn1", "conv_pw": "_project_conv", "bn2": "_bn2"}
_LATER_STAGE_NAMES = _COMMON_BLOCK_NAMES | {
    "conv_pw": "_expand_conv",
    "bn1": "_bn0",
    "bn2": "_bn1",
    "conv_pwl": "_project_conv",
    "bn3": "_bn2",
}
_BLOCK_PATTERN = re.compile(r"blocks\.(?P<stage>\d+)\.(?P<block>\d+)\.(?P<layer>.+)")

_BATCH_NORM_BY_CONVOLUTION = {
    "_conv_stem": "_bn0",
    "_expand_conv": "_bn0",
    "_project_conv": "_bn2",
    "_depthwise_conv": "_bn1",
    "_conv_head": "_bn1",
}
_CONVOLUTION_PATTERN = re.compile(rf"(?P<prefix>.*)(?P<layer>{'|'.join(_BATCH_NORM_BY_CONVOLUTION)})\.weight")

# The batch norm epsilon of timm's efficientnet_b0, and of efficientnet_pytorch.
_TIMM_EPSILON = 1e-5
_TARGET_EPSILON = 1e-3
# A channel with at least this variance is affected by the larger epsilon by under 1%, and is not rescaled.
_MIN_UNSCALED_VARIANCE = 100 * _TARGET_EPSILON


def _get_block_key(match: re.Match[str]) -> tuple[int, int]:
    return int(match["stage"]), int(match["block"])


def _rename_efficientnet_layers(weights: Weights) -> Weights:
    """Rename layers; timm numbers blocks within each stage, and efficientnet_pytorch across all stages."""
    block_keys = sorted({_get_block_key(match) for name in weights if (match := _BLOCK_PATTERN.match(name))})
    renamed_weights = {}
    for name, weight in weights.items():
        layer, _, parameter = name.rpartition(".")
        if match := _BLOCK_PATTERN.match(layer):
            layer_names = _LATER_STAGE_NAMES if int(match["stage"]) else _FIRST_STAGE_NAMES
            block_index = block_keys.index(_get_block_key(match))
            layer = f"_blocks.{block_index}.{layer_names.get(match['layer'], match['layer'])}"
        else:
            layer = _TOP_LEVEL_NAMES.get(layer, layer)
        renamed_weights[f"{layer}.{parameter}"] = weight
    return renamed_weights


def _compensate_batch_norm_epsilon(weights: Weights) -> Weights:
    """Scale up low-variance channels and their statistics, so that the larger epsilon changes no output."""
    scaled_weights = dict(weights)
    for name, weight in weights.items():
        if match := _CONVOLUTION_PATTERN.fullmatch(name):
            batch_norm = match["prefix"] + _BATCH_NORM_BY_CONVOLUTION[match["layer"]]
            variance = weights[f"{batch_norm}.running_var"] + _TIMM_EPSILON
            gain = np.sqrt(np.clip(_MIN_UNSCALED_VARIANCE / variance, 1, _TARGET_EPSILON / _TIMM_EPSILON))
            scaled_weights[name] = weight * gain[:, None, None, None]
            scaled_weights[f"{batch_norm}.running_mean"] = weights[f"{batch_norm}.running_mean"] * gain
            scaled_weights[f"{batch_norm}.running_var"] = np.maximum(variance * gain**2 - _TARGET_EPSILON, 0)
    return scaled_weights


def convert_timm_weights(weights: Weights) -> Weights:
    """Convert timm's EfficientNet weights for efficientnet_pytorch, and return any others unchanged."""
    if "conv_stem.weight" not in weights:
        return weights
    weights = _rename_efficientnet_layers(weights)
    if matches_backbone(weights, "efficientnet-b0", count_outputs(weights)):
        return _compensate_batch_norm_epsilon(weights)
    return weights


def fetch_imagenet_weights(architecture: str) -> Weights:
    """Return ImageNet weights with their 1,000-class head, downloading them once into the Hub's cache."""
    repository = REPOSITORIES[architecture]
    try:
        weights = safetensors.numpy.load_file(hf_hub_download(repository, "model.safetensors"))
    except OSError as error:
        message = f"cannot download {repository} from the Hugging Face Hub; specify a local file, or scratch"
        raise InputError("--init imagenet", message) from error
    return convert_timm_weights(weights)
