"""Resampling reads to another depth by dropping or repeating fragments, as in the DeepMosaic paper."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import Alignments, ReadBatch
from smalti.alignment.hashing import hash_to_uniform
from smalti.alignment.records import link_mates
from smalti.core.errors import Source
from smalti.core.jit import njit_no_refcount
from smalti.genome.reference import Reference

# The 64-bit golden-ratio increment, which gives each copy of a fragment a distinct name hash.
_NAME_HASH_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


@njit_no_refcount
def _draw_copy_counts(
    records: NDArray[np.void], depth_ratio: float, seed: int, copy_counts: NDArray[np.int64]
) -> None:
    for index in range(len(records)):
        copy_counts[index] = int(depth_ratio + hash_to_uniform(records[index].name, seed))


def resample_records(records: NDArray[np.void], depth_ratio: float, seed: int) -> NDArray[np.void]:
    """Repeat each alignment record `depth_ratio` times on average.

    The count is rounded up or down by a hash of the read name, so that mates stay together.
    """
    copy_counts = np.empty(len(records), np.int64)
    _draw_copy_counts(records, depth_ratio, seed, copy_counts)
    resampled_records = records.repeat(copy_counts)
    first_copy_indexes = np.cumsum(copy_counts) - copy_counts
    copy_numbers = np.arange(len(resampled_records)) - first_copy_indexes.repeat(copy_counts)
    resampled_records["name"] += copy_numbers.astype(np.uint64) * _NAME_HASH_INCREMENT
    link_mates(resampled_records)
    return resampled_records


class ResampledAlignments(Alignments):
    """Reads at `depth_ratio` times their depth. Copies share their bases, so they cannot take spike-ins."""

    def __init__(
        self,
        path: Source,
        reference: Reference,
        index_path: Source | None,
        depth_ratio: float,
        seed: int,
        sample: str | None = None,
        pool_read_groups: bool = False,
    ) -> None:
        super().__init__(path, reference, index_path, sample=sample, pool_read_groups=pool_read_groups)
        self._depth_ratio = depth_ratio
        self._seed = seed

    def read_batches(self, *arguments: Any, **options: Any) -> Iterator[ReadBatch]:
        for batch in super().read_batches(*arguments, **options):
            records = resample_records(batch.reads.records, self._depth_ratio, self._seed)
            yield batch._replace(reads=batch.reads._replace(records=records))
