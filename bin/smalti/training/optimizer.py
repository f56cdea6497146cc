"""Gradient descent on a torch module."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from smalti.models.classifier import Hyperparameters

type TrainingBatch = tuple[torch.Tensor, torch.Tensor]
"""Tensors and their class indexes."""

_ADAMW_WEIGHT_DECAY = 0.3
_SGD_MOMENTUM = 0.9


class ModuleOptimizer:
    """A module with its optimiser, learning-rate schedule and gradient scaler.

    Args:
        module: The network to fit.
        compute_losses: Maps logits and targets to each example's loss.
        hyperparameters: The optimiser and its learning rate.
        total_steps: The length of the whole run, which the schedule spans.
        device: The torch device to train on.
        use_mixed_precision: Whether the forward pass uses 16-bit arithmetic.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        compute_losses: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
        hyperparameters: Hyperparameters,
        total_steps: int,
        device: str = "cpu",
        use_mixed_precision: bool = False,
    ) -> None:
        # cuDNN's default gradients add in a varying order, so a seed would not fix the result.
        torch.backends.cudnn.deterministic = True
        self.module = module.to(device)
        self._compute_losses = compute_losses
        self._device = device
        self._use_mixed_precision = use_mixed_precision
        self._scaler = torch.GradScaler(device, enabled=use_mixed_precision)
        self._optimizer: torch.optim.Optimizer
        self._scheduler: torch.optim.lr_scheduler.LRScheduler
        learning_rate = hyperparameters.learning_rate
        if hyperparameters.optimiser == "adamw":
            self._optimizer = torch.optim.AdamW(
                module.parameters(), weight_decay=_ADAMW_WEIGHT_DECAY, fused=True
            )
            self._scheduler = torch.optim.lr_scheduler.OneCycleLR(self._optimizer, learning_rate, total_steps)
        else:
            self._optimizer = torch.optim.SGD(module.parameters(), learning_rate, _SGD_MOMENTUM)
            self._scheduler = torch.optim.lr_scheduler.ConstantLR(self._optimizer, factor=1)

    def fit_batches(self, batches: Iterable[TrainingBatch]) -> float:
        """Take one step on each batch, and return the mean loss."""
        self.module.train()
        batch_losses = []
        for batch in batches:
            tensors, targets = (part.to(self._device, non_blocking=True) for part in batch)
            with torch.autocast(self._device, enabled=self._use_mixed_precision):
                loss = self._compute_losses(self.module(tensors), targets).mean()
            self._optimizer.zero_grad()
            self._scaler.scale(loss).backward()
            self._scaler.step(self._optimizer)
            self._scaler.update()
            self._scheduler.step()
            batch_losses.append(loss.detach())
        return torch.stack(batch_losses).mean().item()

    def _get_components(self) -> list[Any]:
        return [self.module, self._optimizer, self._scheduler, self._scaler]

    def get_state(self) -> list[dict[str, Any]]:
        """Return everything that `restore_state` needs to continue the run."""
        return [component.state_dict() for component in self._get_components()]

    def restore_state(self, state: list[dict[str, Any]]) -> None:
        """Continue from the result of `get_state`."""
        for component, state_dict in zip(self._get_components(), state, strict=True):
            if state_dict:  # a disabled gradient scaler saves an empty state
                component.load_state_dict(state_dict)
