"""The default classifier: an ensemble of small networks over the contrasts between a site's alleles.

The forward pass is written once for numpy and torch; see `FunctionalClassifier`.
"""

__lazy_modules__ = ["torch"]

from collections.abc import Mapping
from types import ModuleType

import numpy as np
import torch

from smalti.features.contrast import ALT_ROW_COUNT, TENSOR_DTYPE
from smalti.features.encoders import CONTRAST_ENCODER
from smalti.features.fragment_rows import ROW_FEATURE_NAMES
from smalti.models.classifier import CalibrationSet, Weights
from smalti.models.functional import Array, Dropout, FunctionalClassifier, skip_dropout

_ROW_WIDTH = len(ROW_FEATURE_NAMES)
_IS_PRESENT_INDEX = ROW_FEATURE_NAMES.index("present")
_BASELINE_OFFSET = ALT_ROW_COUNT * _ROW_WIDTH
_SUMMARY_OFFSET = _BASELINE_OFFSET + _ROW_WIDTH
_INPUT_WIDTH = _ROW_WIDTH + TENSOR_DTYPE.itemsize - _SUMMARY_OFFSET

_BYTE_SCALE = 64
"""Input bytes are divided by this, which gives most features a standard deviation near 1."""

_MEMBER_COUNT = 4
"""The members are fitted separately, so they seldom accept the same unfamiliar artifact."""

_SITE_WIDTH = 32
_HIDDEN_WIDTH = 16
_INPUT_DROPOUT = 0.2

_CENTRE_KEY = "centre"
"""The mean input of the true variants, which dropout substitutes for an input. It is not fitted."""

_MAX_CENTRE_EXAMPLES = 4000

_PARAMETER_SHAPES = {
    _CENTRE_KEY: (_INPUT_WIDTH,),
    "site_weight": (_INPUT_WIDTH, _MEMBER_COUNT * _SITE_WIDTH),
    "site_bias": (_MEMBER_COUNT * _SITE_WIDTH,),
    "hidden_weight": (_MEMBER_COUNT, _SITE_WIDTH, _HIDDEN_WIDTH),
    "hidden_bias": (_MEMBER_COUNT * _HIDDEN_WIDTH,),
    "logit_weight": (_MEMBER_COUNT, _HIDDEN_WIDTH, 1),
    "logit_bias": (_MEMBER_COUNT,),
}


def _compute_inputs(xp: ModuleType, tensors: Array) -> Array:
    """Return the mean ALT row minus the baseline, and then the contrasts and the site features.

    The baseline itself is no input. It identifies the assay, and a network would memorise each one's errors.
    """
    features = tensors * xp.asarray(1 / _BYTE_SCALE, dtype=xp.float32)
    rows = features[:, :_BASELINE_OFFSET].reshape(len(tensors), ALT_ROW_COUNT, _ROW_WIDTH)
    row_counts = xp.asarray(rows[:, :, _IS_PRESENT_INDEX, None] > 0, dtype=xp.float32).sum(1).clip(min=1)
    differences = rows.sum(1) / row_counts - features[:, _BASELINE_OFFSET:_SUMMARY_OFFSET]
    return xp.concatenate([differences, features[:, _SUMMARY_OFFSET:]], axis=1)


def compute_logits(
    xp: ModuleType, weights: Mapping[str, Array], tensors: Array, dropout: Dropout = skip_dropout
) -> Array:
    """Return each member's log odds that each site is a true variant, indexed by [site, member].

    Args:
        xp: The array namespace of the other arguments: numpy or torch.
        weights: The network's parameters.
        tensors: One row of contrast-encoded bytes for each site.
        dropout: The dropout function, during training.
    """

    def apply_member_layer(layer: str, values: Array) -> Array:
        return values @ weights[f"{layer}_weight"] + weights[f"{layer}_bias"].reshape(_MEMBER_COUNT, 1, -1)

    inputs = dropout(_compute_inputs(xp, tensors) - weights[_CENTRE_KEY], _INPUT_DROPOUT)
    hidden = (inputs @ weights["site_weight"] + weights["site_bias"]).clip(min=0)
    hidden = hidden.reshape(len(tensors), _MEMBER_COUNT, _SITE_WIDTH).swapaxes(0, 1)
    hidden = apply_member_layer("hidden", hidden).clip(min=0)
    return apply_member_layer("logit", hidden)[:, :, 0].T


class ContrastClassifier(FunctionalClassifier):
    """The default `Classifier`, for SNVs, MNVs and indels."""

    encoder = CONTRAST_ENCODER
    output_count = _MEMBER_COUNT

    def __init__(self, architecture: str) -> None:
        super().__init__(architecture, compute_logits, _PARAMETER_SHAPES)

    def create_trainable_module(self, weights: Weights) -> torch.nn.Module:
        module = self.create_module(weights)
        module.get_parameter(_CENTRE_KEY).requires_grad_(False)
        return module

    def calibrate_weights(self, mosaics: CalibrationSet, parent_weights: Weights | None) -> Weights:
        if parent_weights:
            return {_CENTRE_KEY: parent_weights[_CENTRE_KEY]}
        tensors = mosaics.sample_tensors(_MAX_CENTRE_EXAMPLES)
        return {_CENTRE_KEY: _compute_inputs(np, tensors).mean(axis=0)}
