"""The per-site features that DeepMosaic's decision rule reads. They count all reads, not fragments."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.calling.scan import TileEvidence
from smalti.core.statistics import compute_wilson_interval
from smalti.features import rgb
from smalti.features.encoders import TensorBatch
from smalti.genome.ploidy import is_mitochondrion
from smalti.models.classifier import Logits

# What a scored shard stores in place of each image: its read counts and the network's class probabilities.
_RETAINED_DTYPE = np.dtype([("read_counts", rgb.RECORD_COUNTS_DTYPE), ("probabilities", "f4", 3)])


class DeepMosaicFeatures(NamedTuple):
    """One row for each site.

    Attributes:
        vaf: ALT reads over REF and ALT reads.
        vaf_lower: The lower bound of its 95% Wilson interval.
        vaf_upper: The upper bound.
        depth_ratio: Depth over the sample's expected depth, doubled on haploid sex chromosomes.
        probabilities: The network's three class probabilities, mosaic last; NaN where it was not run.
    """

    vaf: NDArray[np.float64]
    vaf_lower: NDArray[np.float64]
    vaf_upper: NDArray[np.float64]
    depth_ratio: NDArray[np.float64]
    probabilities: NDArray[np.float32]

    @property
    def mosaic_probability(self) -> NDArray[np.float32]:
        return self.probabilities[:, -1]


def pack_features(tensors: TensorBatch, logits: Logits) -> TensorBatch:
    """Reduce each RGB tensor and its logits to the row of bytes that `unpack_features` reads."""
    rows = np.empty(len(tensors), _RETAINED_DTYPE)
    rows["read_counts"] = tensors.ravel().view(rgb.TENSOR_DTYPE)["records"]
    rows["probabilities"] = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    return rows.view(np.uint8).reshape(len(rows), _RETAINED_DTYPE.itemsize)


def unpack_features(
    evidence: TileEvidence, site_mask: NDArray[np.bool_], expected_depth: float
) -> DeepMosaicFeatures:
    """Compute the features of the sites that `site_mask` selects from a scored tile."""
    rows = np.zeros(len(evidence.sites), _RETAINED_DTYPE)
    rows["probabilities"] = np.nan
    rows[evidence.sites["is_encoded"]] = evidence.tensors.ravel().view(_RETAINED_DTYPE)
    rows = rows[site_mask]

    read_counts = rows["read_counts"]
    informative_count = read_counts["ref"] + read_counts["alt"]
    vaf_lower, vaf_upper = compute_wilson_interval(read_counts["alt"], informative_count)
    is_hemizygous = (evidence.sites["ploidy"][site_mask] == 1) & (not is_mitochondrion(evidence.contig))
    return DeepMosaicFeatures(
        vaf=read_counts["alt"] / np.maximum(informative_count, 1),
        vaf_lower=vaf_lower,
        vaf_upper=vaf_upper,
        depth_ratio=read_counts["overlapping"] * (1 + is_hemizygous) / expected_depth,
        probabilities=rows["probabilities"],
    )
