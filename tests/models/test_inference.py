import pytest
import torch

from smalti.core.errors import InputError
from smalti.models import inference
from smalti.models.registry import create_classifier


@pytest.mark.parametrize(
    ("device", "architecture", "expected"),
    [
        ("auto", "compact", False),
        ("auto", "resnet18", True),
        ("cuda", "compact", True),
        ("cpu", "resnet18", False),
    ],
)
def test_auto_selects_an_available_gpu_only_for_a_large_network(
    monkeypatch, tmp_path, device, architecture, expected
):
    monkeypatch.setattr(inference, "_NVIDIA_CONTROL_DEVICE", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert inference.should_use_gpu(device, create_classifier(architecture)) is expected


def test_without_a_gpu_auto_selects_the_cpu_and_cuda_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    classifier = create_classifier("resnet18")
    assert not inference.should_use_gpu("auto", classifier)
    with pytest.raises(InputError, match="finds no GPU"):
        inference.should_use_gpu("cuda", classifier)
