import matplotlib.cbook
import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from torchvision.models import ResNet18_Weights

from smalti.core.errors import InputError
from smalti.models.image_backbones import create_backbone
from smalti.models.imagenet import REPOSITORIES, fetch_imagenet_weights
from smalti.training.initialization import resolve_initialization

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STANDARD_DEVIATION = (0.229, 0.224, 0.225)


@pytest.mark.parametrize("architecture", ["efficientnet-b0", "resnet18"])
def test_imagenet_weights_classify_a_photograph(architecture):
    try:
        weights = fetch_imagenet_weights(architecture)
    except InputError as error:
        pytest.skip(str(error))
    from_file = resolve_initialization(hf_hub_download(REPOSITORIES[architecture], "model.safetensors"), None)
    assert from_file.classifier.architecture == architecture
    assert all(
        np.array_equal(weight, weights[name]) for name, weight in from_file.weights.items() if weight.ndim
    )

    backbone = create_backbone(architecture, 1000).eval()
    backbone.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})
    photograph = Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg", False)).resize((224, 224))
    pixels = (np.array(photograph) / 255 - IMAGENET_MEAN) / IMAGENET_STANDARD_DEVIATION
    top_indexes = backbone(torch.tensor(pixels).float().permute(2, 0, 1)[None])[0].topk(3).indices
    assert "military uniform" in [ResNet18_Weights.DEFAULT.meta["categories"][index] for index in top_indexes]
