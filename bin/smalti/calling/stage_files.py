"""The Parquet files that the stages exchange. Each has one row per tile, with list-valued columns.

The fields of a struct are named as those of its dtype. `stage_migrations` upgrades older files on reading.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from smalti.alignment.sites import SITE_DTYPE
from smalti.calling.profile import Profile, SampleProperties
from smalti.calling.sample.depth_track import NO_BLOCK_DEPTHS
from smalti.calling.sample.statistics import GERMLINE_SITE, SampleStatistics
from smalti.calling.scan import TileEvidence
from smalti.calling.stage_migrations import (
    DEFAULT_PROVENANCE,
    RENAMED_FIELDS,
    compute_format_1_digest,
    create_default_records,
    decode_germline_rows,
    decode_totals,
)
from smalti.calling.tiles import TARGET, UNCALLED_SCHEMA, Tile
from smalti.core.errors import InputError, Source, translate_read_errors
from smalti.io.interval_files import IntervalRecord
from smalti.io.tables import FileFormat, open_parquet, open_parquet_writer, read_parquet

PROFILE_FORMAT = FileFormat("a sample's profile", 2)
SITES_FORMAT = FileFormat("encoded sites", 2)
SCORED_FORMAT = FileFormat("scored sites", 2)

_ROW_GROUP_BYTES = 32 << 20  # bounds the memory of the writer and the reader


class StructCodec:
    """Converts between a NumPy structured array and an Arrow list of structs."""

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self._dtype = dtype
        self._field_names = dtype.names or ()
        self.arrow_type = pa.list_(self.encode(np.empty(0, dtype)).type)

    def encode(self, records: NDArray[np.void]) -> pa.StructArray:
        return pa.StructArray.from_arrays(
            [_encode_field(records[name]) for name in self._field_names], self._field_names
        )

    def decode(self, structs: pa.ListScalar) -> NDArray[np.void]:
        records = create_default_records(len(structs), self._dtype)
        for field, values in zip(structs.values.type, structs.values.flatten(), strict=True):
            column = records[RENAMED_FIELDS.get(field.name, field.name)]
            column[:] = _decode_field(values, column)
        return records


def _encode_field(values: NDArray[Any]) -> pa.Array:
    """Return a field's values, with the bytes of an array-valued field as one binary value."""
    if values.ndim == 1:
        return pa.array(values)
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(
        pa.binary(math.prod(values.shape[1:]) * values.itemsize), len(values), [None, data]
    )


def _decode_field(values: pa.Array, column: NDArray[Any]) -> NDArray[Any]:
    if column.ndim == 1:
        return values.to_numpy(zero_copy_only=False)
    byte_offset = values.offset * values.type.byte_width
    return np.frombuffer(values.buffers()[1], column.dtype, column.size, byte_offset).reshape(column.shape)


_TARGET_CODEC = StructCodec(TARGET)
_GERMLINE_CODEC = StructCodec(GERMLINE_SITE)
SITE_CODEC = StructCodec(SITE_DTYPE)

_INTERVALS_TYPE = pa.list_(pa.list_(pa.int64(), 2))
_TILE_SCHEMA = pa.schema(
    {
        "contig": pa.string(),
        "intervals": _INTERVALS_TYPE,
        "targets": _TARGET_CODEC.arrow_type,
        "uncalled": pa.list_(pa.struct(UNCALLED_SCHEMA)),
    }
)
STATISTICS_COLUMNS = {"sums": pa.list_(pa.int64()), "germline": _GERMLINE_CODEC.arrow_type}
_EVIDENCE_SCHEMA = pa.schema(
    {
        "contig": pa.string(),
        "sites": SITE_CODEC.arrow_type,
        "tensors": pa.large_list(pa.large_binary()),
        "callable": _INTERVALS_TYPE,
        **STATISTICS_COLUMNS,
        "block_depths": pa.list_(pa.uint16()),
        "low_mapq": _INTERVALS_TYPE,
    }
)


def _encode_intervals(intervals: NDArray[np.int64]) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(intervals.ravel()), 2)


def _decode_intervals(intervals: pa.ListScalar) -> NDArray[np.int64]:
    return intervals.values.flatten().to_numpy().reshape(-1, 2)


def _encode_tensors(tensors: NDArray[np.uint8]) -> pa.Array:
    tensor_count, tensor_size = tensors.shape
    offsets = np.arange(tensor_count + 1) * tensor_size
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(tensors.ravel())]
    return pa.Array.from_buffers(pa.large_binary(), tensor_count, buffers)


def _decode_tensors(tensors: pa.LargeListScalar) -> NDArray[np.uint8]:
    rows = tensors.as_py()
    return np.frombuffer(b"".join(rows), np.uint8).reshape(len(rows), len(rows[0]) if rows else 0)


def encode_statistics(statistics: SampleStatistics) -> tuple[pa.Array, pa.Array]:
    """Return the values of STATISTICS_COLUMNS."""
    return pa.array(statistics.totals.view(np.int64)), _GERMLINE_CODEC.encode(statistics.germline_sites)


def _decode_statistics(totals: pa.ListScalar, germline_sites: pa.ListScalar) -> SampleStatistics:
    return SampleStatistics(decode_totals(totals.values.to_numpy()), _GERMLINE_CODEC.decode(germline_sites))


def build_row(schema: pa.Schema, contig: str, *list_values: pa.Array) -> pa.RecordBatch:
    """Return one row: `contig`, then each of `list_values` as a single list."""
    columns = [pa.array([contig])]
    for list_type, values in zip(schema.types[1:], list_values, strict=True):
        array_class = pa.LargeListArray if pa.types.is_large_list(list_type) else pa.ListArray
        columns.append(array_class.from_arrays([0, len(values)], values))
    return pa.record_batch(columns, schema=schema)


def _build_tile_row(tile: Tile) -> pa.RecordBatch:
    uncalled_columns = [column.combine_chunks() for column in tile.uncalled.columns]
    return build_row(
        _TILE_SCHEMA,
        tile.contig,
        _encode_intervals(tile.intervals),
        _TARGET_CODEC.encode(tile.targets),
        pa.StructArray.from_arrays(uncalled_columns, fields=UNCALLED_SCHEMA),
    )


def _build_evidence_row(evidence: TileEvidence) -> pa.RecordBatch:
    return build_row(
        _EVIDENCE_SCHEMA,
        evidence.contig,
        SITE_CODEC.encode(evidence.sites),
        _encode_tensors(evidence.tensors),
        _encode_intervals(evidence.callable_intervals),
        *encode_statistics(evidence.statistics),
        pa.array(evidence.block_depths),
        _encode_intervals(evidence.low_mapq_intervals),
    )


def write_rows(
    path: Source,
    schema: pa.Schema,
    file_format: FileFormat,
    metadata: Mapping[str, Any],
    rows: Iterable[pa.RecordBatch],
) -> None:
    """Stream the results of `build_row` to a file, atomically."""
    with open_parquet_writer(
        path, schema, file_format, metadata, use_dictionary=False, write_statistics=False
    ) as writer:
        pending_rows = []
        pending_bytes = 0
        for row in rows:
            pending_rows.append(row)
            pending_bytes += row.get_total_buffer_size()
            if pending_bytes >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(pending_rows).combine_chunks())
                pending_rows = []
                pending_bytes = 0
        if pending_rows:
            writer.write_table(pa.Table.from_batches(pending_rows).combine_chunks())


def encode_profile(profile: Profile) -> dict[str, Any]:
    """Return all of `profile` but its tiles, as JSON values."""
    return {
        "digest": profile.compute_digest(),
        "sample": profile.sample.to_stored_dict(),
        "regions": profile.region_records,
        "inputs": profile.input_names,
        "sums": profile.statistics.totals.view(np.int64).tolist(),
        "germline": profile.statistics.germline_sites.tolist(),
    }


def write_tiles(
    tiles: Iterable[Tile], path: Source, file_format: FileFormat, metadata: Mapping[str, Any]
) -> None:
    """Write `tiles` atomically, with the JSON values of `metadata`."""
    write_rows(path, _TILE_SCHEMA, file_format, metadata, map(_build_tile_row, tiles))


def write_profile(profile: Profile, path: Source) -> None:
    """Write `profile` atomically, in PROFILE_FORMAT."""
    write_tiles(profile.tiles, path, PROFILE_FORMAT, encode_profile(profile))


def read_tiles(path: Source, file_format: FileFormat) -> tuple[list[Tile], dict[str, Any]]:
    """Return the tiles and the metadata of a file that `write_tiles` wrote."""
    table, metadata = read_parquet(path, file_format)
    if not metadata:
        raise InputError(
            path, f"expected {file_format.content_type}, found a Parquet file with no Smalti metadata"
        )
    tiles = [
        Tile(
            contig.as_py(),
            _decode_intervals(intervals),
            _TARGET_CODEC.decode(targets),
            pa.Table.from_arrays(uncalled.values.flatten(), schema=UNCALLED_SCHEMA),
        )
        for contig, intervals, targets, uncalled in zip(*table.columns, strict=True)
    ]
    return tiles, metadata


def decode_profile(metadata: dict[str, Any], tiles: list[Tile]) -> Profile:
    """Invert `encode_profile`."""
    statistics = SampleStatistics(decode_totals(metadata["sums"]), decode_germline_rows(metadata["germline"]))
    digest = metadata.get("digest") or compute_format_1_digest(metadata, tiles)
    region_records = [IntervalRecord(*row) for row in metadata.get("regions", [])]
    return Profile(
        SampleProperties.from_stored_dict(metadata["sample"]),
        statistics,
        tiles,
        digest,
        region_records,
        metadata.get("inputs", {}),
    )


def read_profile(path: Source) -> Profile:
    """Read a file that `write_profile` wrote."""
    tiles, metadata = read_tiles(path, PROFILE_FORMAT)
    return decode_profile(metadata, tiles)


def write_evidence(
    tiles: Iterable[TileEvidence], path: Source, file_format: FileFormat, provenance: Mapping[str, Any]
) -> None:
    """Stream the evidence of one shard to a file, atomically.

    Args:
        file_format: SITES_FORMAT or SCORED_FORMAT.
        provenance: JSON values that identify the profile, the shard, the encoder and the model.
    """
    write_rows(path, _EVIDENCE_SCHEMA, file_format, {"origin": provenance}, map(_build_evidence_row, tiles))


class ShardFile:
    """The file of one shard, which has STATISTICS_COLUMNS. Reading it holds one row group in memory."""

    def __init__(self, path: Source, file_format: FileFormat) -> None:
        self.path = path
        self._file_format = file_format
        parquet_file, metadata = open_parquet(path, file_format)
        if not metadata:
            raise InputError(
                path, f"expected {file_format.content_type}, found a Parquet file with no Smalti metadata"
            )
        self.provenance: dict[str, Any] = DEFAULT_PROVENANCE | metadata["origin"]
        self.row_count: int = parquet_file.metadata.num_rows

    def _read_rows(self, column_names: Sequence[str]) -> Iterator[tuple[pa.Scalar, ...]]:
        parquet_file, _ = open_parquet(self.path, self._file_format)
        with parquet_file:
            for group_index in range(parquet_file.num_row_groups):
                with translate_read_errors(self.path, self._file_format.content_type):
                    table = parquet_file.read_row_group(group_index, column_names, use_threads=False)
                yield from zip(*table.columns, strict=True)

    def read_statistics(self) -> Iterator[SampleStatistics]:
        """Yield each row's statistics, without reading its sites or tensors."""
        return (_decode_statistics(*row) for row in self._read_rows(list(STATISTICS_COLUMNS)))


def sort_shards[Shard: ShardFile](files: Iterable[Shard], expected_digest: str) -> list[Shard]:
    """Return `files` in shard order, checking that they are one complete run on one profile.

    Args:
        expected_digest: That of the profile.
    """
    shards = sorted(files, key=lambda shard: shard.provenance["shard"])
    first_shard = shards[0]
    for shard in shards:
        if shard.provenance["profile"] != expected_digest:
            message = f"expected digest {expected_digest}, found {shard.provenance['profile']}"
            raise InputError(shard.path, f"was made from another profile: {message}")
        if any(shard.provenance[key] != first_shard.provenance[key] for key in ("shards", "model")):
            raise InputError(shard.path, f"does not have the same sharding and model as {first_shard.path}")
    shard_count = first_shard.provenance["shards"]
    shard_numbers = [shard.provenance["shard"] for shard in shards]
    if shard_numbers != list(range(1, shard_count + 1)):
        message = f"each of its {shard_count} shards is needed once, but {shard_numbers} were specified"
        raise InputError(first_shard.path, message)
    return shards


class EvidenceFile(ShardFile):
    """A file that `write_evidence` wrote. Iteration yields its tiles."""

    def __iter__(self) -> Iterator[TileEvidence]:
        for row in self._read_rows(_EVIDENCE_SCHEMA.names):
            contig, sites, tensors, callable_intervals, totals, germline_sites, *added_columns = row
            # Format 1 lacks these columns, which Arrow then omits. Any of its bases may have low MAPQ.
            block_depths, low_mapq_intervals = added_columns or (None, callable_intervals)
            yield TileEvidence(
                contig.as_py(),
                SITE_CODEC.decode(sites),
                _decode_tensors(tensors),
                _decode_intervals(callable_intervals),
                _decode_statistics(totals, germline_sites),
                NO_BLOCK_DEPTHS if block_depths is None else block_depths.values.to_numpy(),
                _decode_intervals(low_mapq_intervals),
            )
