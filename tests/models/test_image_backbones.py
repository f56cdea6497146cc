import torch
from efficientnet_pytorch import EfficientNet

from smalti.models.image_backbones import create_backbone


def test_optimized_efficientnet_matches_its_library():
    torch.manual_seed(0)
    library_module = EfficientNet.from_name("efficientnet-b0", num_classes=3, batch_norm_momentum=0)
    backbone = create_backbone("efficientnet-b0", 3)
    images = torch.rand(4, 3, 100, 60)
    with torch.no_grad():
        library_module(images)  # sets the running statistics, without which activations vanish
        backbone.load_state_dict(library_module.state_dict())
        expected = library_module.eval()(images)
        torch.testing.assert_close(backbone.eval()(images), expected, atol=1e-4, rtol=0)
    assert expected.std(dim=0).min() > 0.01
