"""Loading training batches ahead of the steps that use them."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from smalti.training.example_set import ExampleSet
from smalti.training.optimizer import TrainingBatch

GPU_WORKER_COUNT = 2
"""Enough to decompress images faster than a GPU trains on them."""

# With more, the default batches of images exceed the 64 MB of shared memory that a container has by default.
_PREFETCHED_BATCHES_PER_WORKER = 1


class _BatchDataset(Dataset[TrainingBatch]):
    """Maps an array of row indexes to the batch of those examples."""

    def __init__(self, examples: ExampleSet, targets: NDArray[np.int64]) -> None:
        self._examples = examples
        self._targets = targets

    def __getitem__(self, row_indexes: NDArray[np.integer]) -> TrainingBatch:
        tensors = self._examples.load_tensors(row_indexes)
        return torch.from_numpy(tensors), torch.from_numpy(self._targets[row_indexes])


def create_batch_loader(
    examples: ExampleSet,
    targets: NDArray[np.int64],
    batches: Sequence[NDArray[np.integer]],
    worker_count: int,
    pin_memory: bool,
) -> DataLoader[TrainingBatch]:
    """Create a loader that yields `batches` in order, whatever the number of workers.

    Args:
        targets: Each example's class index.
        batches: The row indexes of each batch.
        worker_count: Processes that decompress tensors. With 0, the calling thread does.
        pin_memory: Whether batches are page-locked, so that their copy to a GPU is asynchronous.
    """
    return DataLoader(
        _BatchDataset(examples, targets),
        batch_size=None,
        sampler=batches,
        num_workers=worker_count,
        pin_memory=pin_memory,
        prefetch_factor=_PREFETCHED_BATCHES_PER_WORKER if worker_count else None,
        # A forked worker shares the memory-mapped examples; any other would receive a copy of them.
        multiprocessing_context="fork" if worker_count else None,
        # Otherwise the loader draws a seed from the random stream that dropout uses.
        generator=torch.Generator(),
    )
