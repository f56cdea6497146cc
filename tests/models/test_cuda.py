"""The CUDA paths. They are skipped without a GPU."""

import numpy as np
import pytest
import torch

from smalti.models.cuda_graph import CudaGraphNetwork
from smalti.models.inference import Predictor
from smalti.models.model_file import Model
from smalti.models.registry import ARCHITECTURES, create_classifier
from smalti.models.torch_backend import run_module

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def create_random_model(architecture, tensors):
    torch.manual_seed(0)
    classifier = create_classifier(architecture)
    module = classifier.create_module({}).cuda()
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    run_module(module.train(), tensors)  # sets the running statistics, without which activations vanish
    return Model(classifier, classifier.export_weights(module), threshold=0, slope=1, provenance={})


@pytest.mark.parametrize("architecture", [name for name in ARCHITECTURES if name[-2:] not in ("b6", "b7")])
def test_gpu_logits_match_the_cpu_and_do_not_depend_on_the_batch(architecture):
    rng = np.random.default_rng(0)
    tensors = rng.integers(256, size=(300, create_classifier(architecture).encoder.size), dtype=np.uint8)
    model = create_random_model(architecture, tensors[:8])
    predictor = Predictor(model, "cuda")
    logits = predictor.predict_logits(tensors).astype(np.float32)
    assert len(np.unique(logits, axis=0)) > 100

    order = rng.permutation(len(tensors))
    regrouped_logits = [predictor.predict_logits(tensors[indexes]) for indexes in np.split(order, [1, 8, 45])]
    np.testing.assert_array_equal(np.concatenate(regrouped_logits).astype(np.float32), logits[order])
    tolerance = 0.05 if model.classifier.training_policy.is_large else 1e-5
    np.testing.assert_allclose(
        logits[:3], Predictor(model, "cpu").predict_logits(tensors[:3]), atol=tolerance
    )


def test_site_that_overflows_16_bits_is_repeated_in_32():
    class ScaledSum(torch.nn.Linear):
        def forward(self, tensors):
            return super().forward(tensors.float())

    module = ScaledSum(1, 1, bias=False)
    torch.nn.init.constant_(module.weight, 1024)
    network = CudaGraphNetwork(module, tensor_size=1, batch_size=2)
    logits = network.compute_logits(np.array([[1], [255], [2]], np.uint8))
    assert logits.ravel().tolist() == [1024, 255 * 1024, 2048]
