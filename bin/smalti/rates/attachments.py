"""Arrays stored in the footer of a Parquet file, apart from its rows.

The rows of a count table or a model are its contexts. Covariate strata, their effects and indels have other
shapes, so each is a compressed NumPy archive in the key-value metadata, which other readers ignore.
"""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from smalti.core.errors import Source, translate_read_errors
from smalti.io.tables import FileFormat, open_parquet_writer
from smalti.rates.columns import is_parquet

type NamedArrays = Mapping[str, NDArray[Any]]
"""The arrays of one attachment."""

_KEY_PREFIX = "smalti."


def _encode_arrays(arrays: NamedArrays) -> bytes:
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **arrays)
    return base64.b64encode(pa.compress(archive.getbuffer(), "zstd", asbytes=True))


def _decode_arrays(text: bytes) -> NamedArrays:
    with pa.input_stream(pa.py_buffer(base64.b64decode(text)), "zstd") as stream:
        return dict(np.load(io.BytesIO(stream.read()), allow_pickle=False))


def write_with_attachments(
    table: pa.Table,
    path: Source,
    file_format: FileFormat,
    provenance: Mapping[str, Any],
    attachments: Mapping[str, NamedArrays],
    **options: Any,
) -> None:
    """Write `table` as Parquet, with `attachments` in its footer.

    Args:
        options: Passed to `pyarrow.parquet.ParquetWriter`.
    """
    with open_parquet_writer(path, table.schema, file_format, provenance, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(
            {_KEY_PREFIX + name: _encode_arrays(arrays) for name, arrays in attachments.items()}
        )


def read_attachments(path: Source) -> dict[str, NamedArrays]:
    """Read a table's attachments, by name. Delimited text and files of format 1 have none."""
    if not is_parquet(path):
        return {}
    with translate_read_errors(path, "Parquet"):
        return {
            key.decode().removeprefix(_KEY_PREFIX): _decode_arrays(text)
            for key, text in (pq.read_metadata(path).metadata or {}).items()
            if key.startswith(_KEY_PREFIX.encode())
        }
