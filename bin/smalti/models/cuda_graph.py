"""Inference of a large network on a GPU, in mixed precision and at one batch size."""

import threading

import numpy as np
import torch

from smalti.features.encoders import TensorBatch
from smalti.models.classifier import Logits
from smalti.models.torch_backend import run_module


class CudaGraphNetwork:
    """A forward pass that is recorded once as a CUDA graph, and replayed for each batch. It is thread-safe.

    Every batch runs the same kernels on the same shape, so a site's logits do not depend on its batch.

    Args:
        module: A network whose intermediate shapes do not depend on the values of its input.
        tensor_size: The length of one site's tensor, in bytes.
        batch_size: Sites in one replay.
    """

    def __init__(self, module: torch.nn.Module, tensor_size: int, batch_size: int) -> None:
        self._module = module.to("cuda").eval()
        self._graph = torch.cuda.CUDAGraph()
        self._replay_lock = threading.Lock()
        self._inputs = torch.zeros((batch_size, tensor_size), dtype=torch.uint8, device="cuda")
        with torch.no_grad(), torch.autocast("cuda", torch.float16, cache_enabled=False):
            self._module(self._inputs)  # cuDNN and cuBLAS cannot initialise during a capture
            with torch.cuda.graph(self._graph):
                self._outputs = self._module(self._inputs).float()

    def _replay_graph(self, batch: torch.Tensor) -> torch.Tensor:
        # The rows that remain from the previous batch pad a short one.
        self._inputs[: len(batch)].copy_(batch, non_blocking=True)
        self._graph.replay()
        return self._outputs[: len(batch)].clone()

    def compute_logits(self, tensors: TensorBatch) -> Logits:
        """Return the logits of one or more sites, waiting for the GPU only after the last batch is queued."""
        pinned_tensors = torch.empty(tensors.shape, dtype=torch.uint8, pin_memory=True)
        np.copyto(pinned_tensors.numpy(), tensors)
        with self._replay_lock:
            batch_logits = [self._replay_graph(batch) for batch in pinned_tensors.split(len(self._inputs))]
        logits = torch.cat(batch_logits).cpu().numpy()
        # A site whose activations overflow 16 bits is repeated in 32.
        for index in np.flatnonzero(~np.isfinite(logits).all(axis=1)):
            logits[index] = run_module(self._module, tensors[index : index + 1])[0]
        return logits
