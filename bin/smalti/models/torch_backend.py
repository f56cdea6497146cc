"""Running torch modules on numpy batches, and moving weights between the two libraries."""

from collections.abc import Callable, Mapping
from functools import partial

import torch

from smalti.features.encoders import TensorBatch
from smalti.models.classifier import InferenceBackend, Logits, Weights


class FunctionalModule(torch.nn.Module):
    """A module around a forward pass that is written for both numpy and torch.

    Args:
        compute_logits: Takes the array namespace, the parameters, a batch and a dropout function.
        parameter_shapes: Matrices, stacked or not, start from LeCun's normal initialisation, and vectors
            from zero.
    """

    def __init__(
        self, compute_logits: Callable[..., torch.Tensor], parameter_shapes: Mapping[str, tuple[int, ...]]
    ) -> None:
        super().__init__()
        self._compute_logits = compute_logits
        for name, shape in parameter_shapes.items():
            initial_value = torch.randn(shape) / shape[-2] ** 0.5 if len(shape) > 1 else torch.zeros(shape)
            self.register_parameter(name, torch.nn.Parameter(initial_value))

    def forward(self, tensors: torch.Tensor) -> torch.Tensor:
        dropout = partial(torch.nn.functional.dropout, training=self.training)
        # Unlike numpy, torch does not promote the operands of a matrix product.
        tensors = tensors.to(next(self.parameters()).dtype)
        return self._compute_logits(torch, dict(self.named_parameters()), tensors, dropout)


def load_weights(module: torch.nn.Module, weights: Weights) -> None:
    """Copy `weights` into `module`, leaving its other parameters unchanged."""
    module.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()}, strict=False)


def copy_state_dict(module: torch.nn.Module) -> Weights:
    """Copy a module's parameters and buffers to numpy arrays."""
    return {name: weight.cpu().numpy().copy() for name, weight in module.state_dict().items()}


@torch.inference_mode()
def run_module(module: torch.nn.Module, tensors: TensorBatch) -> Logits:
    """Return the logits of a module that is in evaluation mode."""
    device = next(module.parameters()).device
    return module(torch.tensor(tensors, device=device)).cpu().numpy()


def create_torch_backend(module: torch.nn.Module, use_gpu: bool, batch_size: int) -> InferenceBackend:
    """Move `module` to its device, and wrap it for inference."""
    return InferenceBackend(partial(run_module, module.to("cuda" if use_gpu else "cpu").eval()), batch_size)
