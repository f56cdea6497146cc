"""The classifier of release 0.1.0, for SNVs only: convolutions along each fragment, pooled by allele."""

__lazy_modules__ = ["torch"]

from collections.abc import Mapping
from types import ModuleType

import numpy as np
import torch
from numpy.typing import NDArray

from smalti.features.compact import CHANNEL_COUNT, READ_FEATURE_NAMES, ROWS_PER_ALLELE, WIDTH
from smalti.features.encoders import COMPACT_ENCODER, TensorBatch
from smalti.features.summary import SITE_FEATURE_NAMES
from smalti.models.classifier import CalibrationSet, Weights
from smalti.models.functional import Array, Dropout, FunctionalClassifier, skip_dropout

_ROW_COUNT = 2 * ROWS_PER_ALLELE
_ALT_ROWS = slice(ROWS_PER_ALLELE)
_OTHER_ROWS = slice(ROWS_PER_ALLELE, _ROW_COUNT)
_READ_FEATURE_COUNT = len(READ_FEATURE_NAMES)
_IS_PRESENT_INDEX = READ_FEATURE_NAMES.index("present")
_READ_FEATURES_OFFSET = _ROW_COUNT * WIDTH * CHANNEL_COUNT
_SUMMARY_OFFSET = _READ_FEATURES_OFFSET + _ROW_COUNT * _READ_FEATURE_COUNT
_EMBEDDING_SIZE = 16
_POOLED_SIZE = 3 * _EMBEDDING_SIZE + 2 * _READ_FEATURE_COUNT + len(SITE_FEATURE_NAMES)

# Input bytes are divided by this, so that features lie in [0, _MAX_FEATURE_VALUE).
_BYTE_SCALE = 128
_MAX_FEATURE_VALUE = 2

# Each layer's input and output sizes. The names are keys in model files.
_LAYER_SHAPES = {
    "near": (4 * CHANNEL_COUNT, 8),  # kernel size 4, stride 2: 15 positions
    "far": (6 * 8, 12),  # kernel size 6, stride 3: 4 positions
    "fragment": (4 * 12 + _READ_FEATURE_COUNT, _EMBEDDING_SIZE),
    "site": (_POOLED_SIZE, 64),
    "hidden": (64, 32),
    "logit": (32, 1),
}

_HIDDEN_DROPOUT = 0.2
# Heavy dropout of the pooled features keeps the network from memorising the few real training loci.
_POOLED_DROPOUT = 0.35

ARTIFACT_FEATURES = (
    *("strand_bias", "orientation_bias", "quality_deficit", "mapq_deficit", "end_bias", "low_quality_alt"),
    *("low_mapq_alt", "low_mapq", "third_allele", "both_haplotypes", "unlinked_allele_count", "excess_depth"),
    *("indels_within_10", "clips_within_10", "nearby_run", "tandem_repeat", "one_strand"),
)
"""Summary features of a site, not of its sample, that are high in some type of artifact."""

ARTIFACT_FEATURE_COLUMNS = [_SUMMARY_OFFSET + SITE_FEATURE_NAMES.index(name) for name in ARTIFACT_FEATURES]

PENALTY_RANGE_KEY = "suspect_range"
"""The parameter that holds, for each artifact feature, the width of the penalised top of its scale."""

# The fraction of true variants that each artifact feature penalises.
_PENALISED_FRACTION = 0.01
# The commonest artifact is single-stranded, but so is one in eight true variants with four ALT fragments.
_PENALISED_FRACTION_MULTIPLIERS = {"one_strand": 7}
# Log odds per unit of a scaled feature, and the limit for one feature.
_PENALTY_SLOPE = 4
_MAX_PENALTY = 2
# Mosaics used to estimate the ranges, and the number that must fall inside a range to estimate it anew.
_MAX_CALIBRATION_EXAMPLES = 10_000
_MIN_PENALISED_EXAMPLES = 5

_PARAMETER_SHAPES = {
    **{f"{layer}_weight": shape for layer, shape in _LAYER_SHAPES.items()},
    **{f"{layer}_bias": shape[1:] for layer, shape in _LAYER_SHAPES.items()},
    "centre": (_POOLED_SIZE,),  # the value that dropout substitutes for a pooled feature
    PENALTY_RANGE_KEY: (len(ARTIFACT_FEATURES),),
}


def estimate_penalty_ranges(variant_tensors: TensorBatch, penalised_fraction: float) -> NDArray[np.float32]:
    """Return the ranges at which each artifact feature penalises `penalised_fraction` of true variants."""
    limits = [
        np.quantile(
            variant_tensors[:, column], 1 - penalised_fraction * _PENALISED_FRACTION_MULTIPLIERS.get(name, 1)
        )
        for name, column in zip(ARTIFACT_FEATURES, ARTIFACT_FEATURE_COLUMNS, strict=True)
    ]
    return np.subtract(_MAX_FEATURE_VALUE, np.array(limits, np.float32) / _BYTE_SCALE, dtype=np.float32)


def compute_logits(
    xp: ModuleType, weights: Mapping[str, Array], tensors: Array, dropout: Dropout = skip_dropout
) -> Array:
    """Return the log odds that each site is a true variant, with shape (site count, 1).

    Args:
        xp: The array namespace of the other arguments: numpy or torch.
        weights: The network's parameters.
        tensors: One row of compact-encoded bytes for each site.
        dropout: The dropout function, during training.
    """

    def scale_bytes(values: Array) -> Array:
        return values * xp.asarray(1 / _BYTE_SCALE, dtype=xp.float32)

    def apply_linear(layer: str, inputs: Array) -> Array:
        return inputs @ weights[f"{layer}_weight"] + weights[f"{layer}_bias"]

    def apply_dense(layer: str, inputs: Array) -> Array:
        return apply_linear(layer, inputs).clip(min=0)

    def apply_convolution(layer: str, rows: Array, stride: int) -> Array:
        row_count, width, channel_count = rows.shape
        strides = rows.reshape(row_count, width // stride, stride * channel_count)
        patches = xp.concatenate([strides[:, :-1], strides[:, 1:]], axis=2)
        outputs = apply_dense(layer, patches.reshape(-1, patches.shape[2]))
        return outputs.reshape(row_count, patches.shape[1], outputs.shape[1])

    site_count = len(tensors)
    read_features = scale_bytes(tensors[:, _READ_FEATURES_OFFSET:_SUMMARY_OFFSET])
    read_features = read_features.reshape(site_count, _ROW_COUNT, _READ_FEATURE_COUNT)
    is_present = read_features[:, :, _IS_PRESENT_INDEX] > 0

    images = tensors[:, :_READ_FEATURES_OFFSET].reshape(site_count, _ROW_COUNT, WIDTH, CHANNEL_COUNT)
    rows = apply_convolution("near", scale_bytes(images[is_present]), stride=2)
    rows = apply_convolution("far", rows, stride=3)
    rows = dropout(rows.reshape(len(rows), rows.shape[1] * rows.shape[2]), _HIDDEN_DROPOUT)
    embeddings = xp.zeros((site_count, _ROW_COUNT, _EMBEDDING_SIZE), dtype=rows.dtype, device=tensors.device)
    embeddings[is_present] = apply_dense(
        "fragment", xp.concatenate([rows, read_features[is_present]], axis=1)
    )

    pooled = [xp.amax(embeddings[:, _ALT_ROWS], 1), scale_bytes(tensors[:, _SUMMARY_OFFSET:])]
    for allele_rows in (_ALT_ROWS, _OTHER_ROWS):
        fragment_count = xp.asarray(is_present[:, allele_rows], dtype=xp.float32).sum(1).clip(min=1)[:, None]
        pooled.append(embeddings[:, allele_rows].sum(1) / fragment_count)
        pooled.append(read_features[:, allele_rows].sum(1) / fragment_count)
    site_features = dropout(xp.concatenate(pooled, axis=1) - weights["centre"], _POOLED_DROPOUT)
    hidden = apply_dense("site", site_features)
    hidden = apply_dense("hidden", dropout(hidden, _HIDDEN_DROPOUT))
    logits = apply_linear("logit", hidden)

    # The penalty catches artifact types that the training set lacks, since they still differ from variants.
    excess = (
        scale_bytes(tensors[:, ARTIFACT_FEATURE_COLUMNS]) + weights[PENALTY_RANGE_KEY] - _MAX_FEATURE_VALUE
    )
    return logits - (_PENALTY_SLOPE * excess).clip(min=0, max=_MAX_PENALTY).sum(1)[:, None]


class CompactClassifier(FunctionalClassifier):
    """The `Classifier` of the `compact-1` encoding, whose penalties are calibrated after training."""

    encoder = COMPACT_ENCODER

    def __init__(self, architecture: str) -> None:
        super().__init__(architecture, compute_logits, _PARAMETER_SHAPES)

    def create_trainable_module(self, weights: Weights) -> torch.nn.Module:
        # With the penalty active, the layers would learn to cancel it.
        return self.create_module({name: weights[name] for name in weights if name != PENALTY_RANGE_KEY})

    def calibrate_weights(self, mosaics: CalibrationSet, parent_weights: Weights | None) -> Weights:
        if parent_weights and len(mosaics.indexes) * _PENALISED_FRACTION < _MIN_PENALISED_EXAMPLES:
            return {PENALTY_RANGE_KEY: parent_weights[PENALTY_RANGE_KEY]}
        tensors = mosaics.sample_tensors(_MAX_CALIBRATION_EXAMPLES)
        return {PENALTY_RANGE_KEY: estimate_penalty_ranges(tensors, _PENALISED_FRACTION)}
