from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from smalti.training import example_set
from smalti.training.batch_loader import create_batch_loader
from smalti.training.example_set import compress_tensors, stream_examples, write_examples
from smalti.training.mapped_examples import map_examples
from tests.training.support import create_examples


def create_random_examples(count):
    examples = create_examples(["mosaic"] * count, pos=np.arange(count))
    tensors = np.random.default_rng(0).integers(256, size=(count, examples.encoder.size), dtype=np.uint8)
    tensors[::3, 100:] = 0  # so that the compressed lengths differ
    table = examples.table.drop_columns("tensor").append_column("tensor", compress_tensors(tensors))
    return replace(examples, table=table, excluded_counts=Counter({"no reads": 2})), tensors


def test_mapped_examples_keep_their_tensors_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(example_set, "_ROW_GROUP_SIZE", 64)
    examples, tensors = create_random_examples(500)
    write_examples(examples, tmp_path / "examples.parquet")

    initial_bytes = pa.total_allocated_bytes()
    mapped_examples = map_examples(stream_examples(tmp_path / "examples.parquet", examples.encoder))
    mask = np.arange(500) % 7 > 0
    selected_examples = mapped_examples.select_rows(mask)
    assert pa.total_allocated_bytes() - initial_bytes < examples.get_compressed_sizes().sum() / 2

    assert mapped_examples.excluded_counts == examples.excluded_counts
    np.testing.assert_array_equal(mapped_examples.get_compressed_sizes(), examples.get_compressed_sizes())
    np.testing.assert_array_equal(selected_examples.load_tensors(np.arange(mask.sum())), tensors[mask])


def test_file_without_rows_maps_to_an_empty_set(tmp_path):
    examples, _ = create_random_examples(0)
    write_examples(examples, tmp_path / "examples.parquet")
    mapped_examples = map_examples(stream_examples(tmp_path / "examples.parquet", examples.encoder))
    assert mapped_examples.format_summary() == "0 examples; 2 excluded (no reads)"


@pytest.mark.parametrize("worker_count", [0, 2])
def test_loader_yields_the_batches_in_order_and_draws_no_random_number(worker_count):
    examples, tensors = create_random_examples(23)
    batches = np.array_split(np.random.default_rng(0).permutation(23), 5)
    random_state = torch.get_rng_state()
    loader = create_batch_loader(
        map_examples([examples]), np.arange(23), batches, worker_count, pin_memory=False
    )
    for (batch_tensors, targets), row_indexes in zip(loader, batches, strict=True):
        np.testing.assert_array_equal(batch_tensors, tensors[row_indexes])
        np.testing.assert_array_equal(targets, row_indexes)
    assert torch.equal(torch.get_rng_state(), random_state)
