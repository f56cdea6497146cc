"""Models and their files: safetensors, which cannot run code, with a header that names the classifier."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source, translate_read_errors
from smalti.core.files import write_atomically
from smalti.features.encoders import Encoder
from smalti.io.tables import FileFormat
from smalti.models.classifier import Classifier, Logits, Weights
from smalti.models.registry import ARCHITECTURES, BUNDLED_ENCODINGS, SNV_ARCHITECTURE, create_classifier

DEFAULT_MODEL_PATH = Path(__file__).with_name("default.safetensors")

MODEL_FORMAT = FileFormat("a mosaic model", 1)

# torch saves a zip archive or, before version 1.6, a pickle.
ZIP_MAGIC = b"PK"
_PICKLE_MAGIC = b"\x80"
# A safetensors file starts with its header's length, in this many bytes, and then a JSON object.
_HEADER_LENGTH_BYTES = 8

_METADATA_KEY = "smalti"
_DIGEST_LENGTH = 16


@dataclass(frozen=True)
class Model:
    """A classifier with its weights. A site's score is `slope * (log_odds - threshold)`; 0 or more passes."""

    classifier: Classifier
    weights: Weights
    threshold: float
    slope: float
    provenance: Mapping[str, Any]

    @property
    def architecture(self) -> str:
        return self.classifier.architecture

    @property
    def encoder(self) -> Encoder:
        return self.classifier.encoder

    def compute_scores(self, logits: Logits, dtype: type[np.floating] | None = None) -> NDArray[np.floating]:
        """Convert the network's logits to scores, in `dtype` or else in the precision of `logits`."""
        log_odds = np.asarray(self.classifier.compute_log_odds(logits), dtype)
        return self.slope * (log_odds - self.threshold)

    def compute_digest(self) -> str:
        """Return a hash of everything that determines a score."""
        hasher = hashlib.sha256(f"{self.threshold} {self.slope}".encode())
        for name in sorted(self.weights):
            hasher.update(self.weights[name].tobytes())
        return hasher.hexdigest()[:_DIGEST_LENGTH]


def get_default_model_path(encoding: str | None = None) -> Path:
    """Return the bundled model for tensors that are stored with `encoding`, or else the default model."""
    return DEFAULT_MODEL_PATH.with_stem(encoding) if encoding in BUNDLED_ENCODINGS else DEFAULT_MODEL_PATH


def save_model(model: Model, path: Source) -> None:
    """Write a model file atomically."""
    header = {
        "architecture": model.architecture,
        "encoding": model.classifier.encoder.name,
        "threshold": model.threshold,
        "slope": model.slope,
        "provenance": model.provenance,
    }
    content = safetensors.numpy.save(
        dict(model.weights), {_METADATA_KEY: MODEL_FORMAT.build_metadata(header)}
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def is_torch_file(path: Source) -> bool:
    """Return whether `torch.save` wrote the file, judging by its first bytes."""
    with translate_read_errors(path, "a model"), Path(path).open("rb") as file:
        prefix = file.read(_HEADER_LENGTH_BYTES + 1)
    return prefix[_HEADER_LENGTH_BYTES:] != b"{" and prefix.startswith((ZIP_MAGIC, _PICKLE_MAGIC))


def read_model_metadata(path: Source) -> str | None:
    """Return a model file's serialised header, or None if the file holds bare weights."""
    if is_torch_file(path):
        return None
    try:
        with safetensors.safe_open(Path(path), "numpy") as file:
            return (file.metadata() or {}).get(_METADATA_KEY)
    except safetensors.SafetensorError as error:
        raise InputError(
            path, f"is neither a safetensors file nor a DeepMosaic checkpoint: {error}"
        ) from error


def check_weights_finite(path: Source, weights: Weights) -> None:
    """Raise an InputError that names `path` if any weight is NaN or infinite."""
    for name, weight in weights.items():
        if not np.isfinite(weight).all():
            raise InputError(path, f"its parameter {name} has values that are not finite")


def read_model(path: Source = DEFAULT_MODEL_PATH) -> Model:
    """Read and validate a file that `save_model` wrote."""
    metadata = read_model_metadata(path)
    if not metadata:
        raise InputError(path, "is not a Smalti model: its header names no architecture or encoding")
    with translate_read_errors(path, "a model"):
        header = MODEL_FORMAT.parse_metadata(path, metadata)
        weights = safetensors.numpy.load_file(path)
    architecture = SNV_ARCHITECTURE if header["encoding"] == SNV_ARCHITECTURE else header["architecture"]
    if architecture not in ARCHITECTURES:
        raise InputError(
            path, f"unknown architecture {architecture}: expected one of {', '.join(ARCHITECTURES)}"
        )
    classifier = create_classifier(architecture)
    if header["encoding"] != classifier.encoder.name:
        message = f"expected {classifier.encoder.name} for {architecture}, found {header['encoding']}"
        raise InputError(path, f"encoding mismatch: {message}")
    if not classifier.accepts_weights(weights):
        raise InputError(path, f"its layers do not match the {architecture} architecture of this release")
    check_weights_finite(path, weights)
    return Model(classifier, weights, header["threshold"], header["slope"], header["provenance"])
