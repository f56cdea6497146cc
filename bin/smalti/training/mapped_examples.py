"""Examples whose tensors stay on disk, so that a training set may be larger than memory."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from smalti.core.temporary_files import create_temporary_directory
from smalti.training.example_set import ExampleSet, concatenate_examples

_WRITE_BUFFER_BYTES = 1 << 20


@dataclass(frozen=True)
class MappedExampleSet(ExampleSet):
    """Examples with `tensor_offset` and `tensor_length` columns, in bytes, instead of `tensor`.

    Attributes:
        compressed_tensors: The memory-mapped file that those columns index.
    """

    compressed_tensors: pa.Buffer

    def get_compressed_sizes(self) -> NDArray[np.int64]:
        return self["tensor_length"]

    def get_compressed_tensor(self, row_index: int) -> pa.Buffer:
        return self.compressed_tensors.slice(
            self.table["tensor_offset"][row_index].as_py(), self.table["tensor_length"][row_index].as_py()
        )


def _move_tensors_to_file(examples: ExampleSet, file: pa.NativeFile) -> ExampleSet:
    lengths = examples.get_compressed_sizes()
    offsets = file.tell() + np.cumsum(lengths) - lengths
    file.writelines(examples.table["tensor"].to_pylist())
    table = examples.table.drop_columns("tensor")
    table = table.append_column("tensor_offset", pa.array(offsets))
    table = table.append_column("tensor_length", pa.array(lengths))
    return ExampleSet(table, examples.encoder, examples.excluded_counts)


def map_examples(example_sets: Iterable[ExampleSet]) -> MappedExampleSet:
    """Concatenate one or more sets through a temporary file, holding one set's tensors in memory at a time.

    Parquet cannot be read by row. The temporary file can, and its mapping outlives its name.
    """
    with create_temporary_directory() as directory:
        path = str(directory / "tensors")
        with pa.output_stream(path, buffer_size=_WRITE_BUFFER_BYTES) as file:
            examples = concatenate_examples([_move_tensors_to_file(part, file) for part in example_sets])
        with pa.memory_map(path) as file:
            compressed_tensors = file.read_buffer()
    return MappedExampleSet(examples.table, examples.encoder, examples.excluded_counts, compressed_tensors)
