import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

from smalti.core.errors import InputError
from smalti.features.encoders import CONTRAST_ENCODER, RGB_ENCODER
from smalti.models.model_file import read_model, save_model
from tests.support import BIN


@pytest.fixture(scope="module")
def default_model():
    return read_model()


def test_model_round_trips(default_model, tmp_path):
    save_model(replace(default_model, threshold=1.5, provenance={"seed": 3}), tmp_path / "model")
    restored = read_model(tmp_path / "model")
    assert (restored.architecture, restored.threshold, restored.provenance) == ("compact", 1.5, {"seed": 3})
    np.testing.assert_equal(restored.weights, default_model.weights)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"classifier": SimpleNamespace(architecture="compact", encoder=RGB_ENCODER)},
            "compact, found rgb-1",
        ),
        (
            {"classifier": SimpleNamespace(architecture="vit", encoder=CONTRAST_ENCODER)},
            "unknown architecture vit",
        ),
        ({"weights": {}}, "layers do not match the compact architecture"),
    ],
)
def test_model_for_another_classifier_is_rejected(default_model, tmp_path, changes, message):
    save_model(replace(default_model, **changes), tmp_path / "model")
    with pytest.raises(InputError, match=message):
        read_model(tmp_path / "model")


def test_nan_weights_are_rejected(default_model, tmp_path):
    weights = default_model.weights | {"centre": default_model.weights["centre"] * np.nan}
    save_model(replace(default_model, weights=weights), tmp_path / "model")
    with pytest.raises(InputError, match="centre has values that are not finite"):
        read_model(tmp_path / "model")


def test_bare_weights_are_rejected(default_model, tmp_path):
    safetensors.numpy.save_file(default_model.weights, tmp_path / "model")
    with pytest.raises(InputError, match="is not a Smalti model"):
        read_model(tmp_path / "model")


def test_text_file_is_rejected(tmp_path):
    (tmp_path / "model").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="neither a safetensors"):
        read_model(tmp_path / "model")


def test_default_model_runs_on_cpu_without_importing_torch():
    script = """
import sys
import numpy as np
from smalti.calling import stages
from smalti.compat.loader import load_model
from smalti.models.inference import Predictor
model = load_model()
logits = Predictor(model, "cpu").predict_logits(np.zeros((2, model.classifier.encoder.size), np.uint8))
print(logits.shape, "torch" in sys.modules)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=BIN, capture_output=True, text=True, check=True
    )
    assert result.stdout == "(2, 4) False\n"
