"""The bigWig format (Kent and colleagues, 2010): compressed blocks of values, indexed by an R-tree.

Neither pyBigWig nor pybigtools is built for the Python that Smalti requires. Only little-endian files are
supported, which is what every current machine writes.
"""

import itertools
import shutil
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import deflate
import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source, translate_read_errors
from smalti.core.files import write_atomically

_FILE_MAGIC = 0x888FFC26
_CONTIG_TREE_MAGIC = 0x78CA8C91
_INDEX_MAGIC = 0x2468ACE0
_VERSION = 4
_BEDGRAPH_BLOCK, _VARIABLE_STEP_BLOCK, _FIXED_STEP_BLOCK = 1, 2, 3

_FILE_HEADER = struct.Struct("<IHHQQQ12xQI8x")
_ZOOM_HEADER = struct.Struct("<I4xQQ")  # reduction in bases, data offset, index offset
_TOTAL_SUMMARY = struct.Struct("<Qdddd")  # bases, minimum, maximum, sum, sum of squares
_CONTIG_TREE_HEADER = struct.Struct("<IIIIQ8x")  # magic, node size, key size, value size, contigs
_CONTIG_VALUE = struct.Struct("<II")  # id, length
_INDEX_HEADER = struct.Struct("<IIQ16sQI4x")  # magic, node size, blocks, bounds, end of data, block size
_NODE_HEADER = struct.Struct("<?xH")  # is a leaf, items
_BOUNDS = struct.Struct("<IIII")  # first contig, start, last contig, end
_BLOCK_HEADER = struct.Struct("<IIIIIBxH")  # contig, start, end, step, span, block type, items
_OFFSET = struct.Struct("<Q")

_INDEX_ENTRY_DTYPE = np.dtype(
    [
        ("contig", "<u4"),
        ("start", "<u4"),
        ("end_contig", "<u4"),
        ("end", "<u4"),
        ("offset", "<u8"),
        ("size", "<u8"),
    ]
)
_ITEM_DTYPES = {
    _BEDGRAPH_BLOCK: np.dtype([("start", "<u4"), ("end", "<u4"), ("value", "<f4")]),
    _VARIABLE_STEP_BLOCK: np.dtype([("start", "<u4"), ("value", "<f4")]),
    _FIXED_STEP_BLOCK: np.dtype([("value", "<f4")]),
}
_ZOOM_RECORD_DTYPE = np.dtype(
    [(name, "<u4") for name in ("contig", "start", "end", "base_count")]
    + [(name, "<f4") for name in ("minimum", "maximum", "sum", "sum_of_squares")]
)

_NODE_SIZE = 256
_VALUES_PER_BLOCK = 8192
_ZOOM_RECORDS_PER_BLOCK = 1024
_MAX_BLOCK_BYTES = _BLOCK_HEADER.size + 4 * _VALUES_PER_BLOCK
_ZOOM_FACTORS = (1 << 6, 1 << 9, 1 << 12, 1 << 15, 1 << 18)
"""The resolution of each zoom level, as a multiple of the data's."""
_MAX_COORDINATE = (1 << 32) - 1
_COMPRESSION_LEVEL = 1
"""Floats compress about equally at every level."""


class _FileHeader(NamedTuple):
    magic: int
    version: int
    zoom_level_count: int
    contig_tree_offset: int
    data_offset: int
    index_offset: int
    summary_offset: int
    max_block_bytes: int
    """0 if the blocks are not compressed."""


class ValuedIntervals(NamedTuple):
    """Sorted, disjoint, 0-based half-open intervals of one contig, each with a value."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    values: NDArray[np.float32]

    def clip(self, start: int, end: int) -> "ValuedIntervals":
        """Return the part within `[start, end)`."""
        rows = slice(np.searchsorted(self.ends, start, "right"), np.searchsorted(self.starts, end))
        return ValuedIntervals(
            self.starts[rows].clip(start), self.ends[rows].clip(max=end), self.values[rows]
        )


NO_VALUES = ValuedIntervals(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))


def is_bigwig(path: Source) -> bool:
    """Return whether a file starts with bigWig's magic number."""
    with translate_read_errors(path, "a track"), Path(path).open("rb") as file:
        return file.read(4) == _FILE_MAGIC.to_bytes(4, "little")


class BigWigReader:
    """A local bigWig that any number of threads may read.

    Attributes:
        lengths: The length of each contig.
        covered_base_count: The number of bases that have a value.
    """

    def __init__(self, path: Source) -> None:
        self.path = path
        with self._open_file() as file:
            self._header = _FileHeader(*_FILE_HEADER.unpack(file.read(_FILE_HEADER.size)))
            file.seek(self._header.contig_tree_offset)
            _, _, key_size, _, _ = _CONTIG_TREE_HEADER.unpack(file.read(_CONTIG_TREE_HEADER.size))
            contig_dtype = np.dtype([("name", f"S{key_size}"), ("id", "<u4"), ("length", "<u4")])
            contigs = np.concatenate(list(_read_leaves(file, file.tell(), key_size, contig_dtype))).tolist()
            index_root_offset = self._header.index_offset + _INDEX_HEADER.size
            self._blocks = np.concatenate(
                list(_read_leaves(file, index_root_offset, _BOUNDS.size, _INDEX_ENTRY_DTYPE))
            )
            self.lengths: dict[str, int] = {name.decode(): length for name, _, length in contigs}
            self._contig_ids = {name.decode(): contig_id for name, contig_id, _ in contigs}
            self.covered_base_count = sum(self.lengths.values())
            if self._header.summary_offset:
                file.seek(self._header.summary_offset)
                self.covered_base_count = _TOTAL_SUMMARY.unpack(file.read(_TOTAL_SUMMARY.size))[0]
        # Genome-wide coordinates, in which the blocks are sorted.
        self._block_starts = self._blocks["contig"].astype(np.int64) << 32 | self._blocks["start"]
        self._block_ends = self._blocks["end_contig"].astype(np.int64) << 32 | self._blocks["end"]

    @contextmanager
    def _open_file(self) -> Iterator[BinaryIO]:
        with translate_read_errors(self.path, "a bigWig"), Path(self.path).open("rb") as file:
            try:
                yield file
            except (struct.error, KeyError, RecursionError) as error:
                raise InputError(
                    self.path, "cannot be read as a bigWig: it is truncated or corrupt"
                ) from error

    def fetch_intervals(self, contig: str, start: int, end: int) -> ValuedIntervals:
        """Fetch the values in the 0-based range `[start, end)` of one of the file's contigs."""
        contig_offset = self._contig_ids[contig] << 32
        first_block = np.searchsorted(self._block_ends, contig_offset + start, "right")
        end_block = np.searchsorted(self._block_starts, contig_offset + end)
        chunks = [NO_VALUES]
        with self._open_file() as file:
            for offset, size in self._blocks[["offset", "size"]][first_block:end_block].tolist():
                file.seek(offset)
                block = file.read(size)
                chunks.append(
                    _decode_block(zlib.decompress(block) if self._header.max_block_bytes else block)
                )
        starts, ends, values = map(np.concatenate, zip(*chunks, strict=True))
        is_valid = np.isfinite(values)
        return ValuedIntervals(starts[is_valid], ends[is_valid], values[is_valid]).clip(start, end)


def _read_leaves(
    file: BinaryIO, offset: int, key_size: int, leaf_dtype: np.dtype
) -> Iterator[NDArray[np.void]]:
    """Yield the items of each leaf below the tree node at `offset`, in order."""
    file.seek(offset)
    is_leaf, item_count = _NODE_HEADER.unpack(file.read(_NODE_HEADER.size))
    dtype = leaf_dtype if is_leaf else np.dtype([("key", f"V{key_size}"), ("offset", "<u8")])
    items = np.frombuffer(file.read(item_count * dtype.itemsize), dtype, item_count)
    if is_leaf:
        yield items
        return
    for child_offset in items["offset"].tolist():
        yield from _read_leaves(file, child_offset, key_size, leaf_dtype)


def _decode_block(block: bytes) -> ValuedIntervals:
    _, start, _, step, span, block_type, item_count = _BLOCK_HEADER.unpack_from(block)
    items = np.frombuffer(block, _ITEM_DTYPES[block_type], item_count, _BLOCK_HEADER.size)
    is_fixed_step = block_type == _FIXED_STEP_BLOCK
    starts = start + step * np.arange(item_count) if is_fixed_step else items["start"].astype(np.int64)
    ends = items["end"].astype(np.int64) if block_type == _BEDGRAPH_BLOCK else starts + span
    return ValuedIntervals(starts, ends, items["value"])


class _BlockSpool:
    """Compressed blocks in a file, with their index entries."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.item_count = 0
        self._entries = bytearray()

    def write_block(self, contig_id: int, start: int, end: int, block: bytes, item_count: int) -> None:
        compressed_block = deflate.zlib_compress(block, _COMPRESSION_LEVEL)
        entry = (contig_id, start, contig_id, end, self.file.tell(), len(compressed_block))
        self._entries += np.array(entry, _INDEX_ENTRY_DTYPE).tobytes()
        self.file.write(compressed_block)
        self.item_count += item_count

    def write_index(self, output: BinaryIO, offset_shift: int, items_per_block: int) -> int:
        """Append the R-tree to `output`, where the blocks are `offset_shift` later. Return its offset."""
        entries = np.frombuffer(self._entries, _INDEX_ENTRY_DTYPE).copy()
        entries["offset"] += offset_shift
        items = [entry.tobytes() for entry in entries]
        index_offset = output.tell()
        bounds = _merge_bounds(items) if items else bytes(_BOUNDS.size)
        output.write(
            _INDEX_HEADER.pack(_INDEX_MAGIC, _NODE_SIZE, len(items), bounds, index_offset, items_per_block)
        )
        _write_tree(output, items, _merge_bounds)
        return index_offset


def _merge_bounds(items: Sequence[bytes]) -> bytes:
    """Return the bounds from the start of the first index item to the end of the last."""
    return items[0][: _BOUNDS.size // 2] + items[-1][_BOUNDS.size // 2 : _BOUNDS.size]


def _write_tree(file: BinaryIO, items: Sequence[bytes], get_key: Callable[[Sequence[bytes]], bytes]) -> None:
    """Write a tree over `items`, root first.

    Args:
        get_key: Returns the key that stands for a node's items in its parent.
    """
    levels = [list(itertools.batched(items, _NODE_SIZE)) or [()]]
    while len(levels[0]) > 1:
        parent_items = [get_key(node) + bytes(_OFFSET.size) for node in levels[0]]
        levels.insert(0, list(itertools.batched(parent_items, _NODE_SIZE)))
    node_sizes = (_NODE_HEADER.size + sum(map(len, node)) for nodes in levels for node in nodes)
    # In breadth-first order, the nodes after the root are the children of successive inner items.
    child_offsets = itertools.islice(itertools.accumulate(node_sizes, initial=file.tell()), 1, None)
    for nodes in levels:
        is_leaf = nodes is levels[-1]
        for node in nodes:
            file.write(_NODE_HEADER.pack(is_leaf, len(node)))
            for item in node:
                file.write(item if is_leaf else item[: -_OFFSET.size] + _OFFSET.pack(next(child_offsets)))


class BigWigWriter:
    """Writes intervals in the order of the contigs and of their positions; see `open_bigwig_writer`."""

    def __init__(
        self, file: BinaryIO, lengths: Mapping[str, int], zoom_spools: Mapping[int, _BlockSpool]
    ) -> None:
        self._file = file
        self._contig_ids = {contig: contig_id for contig_id, contig in enumerate(lengths)}
        self._zoom_spools = zoom_spools
        self._summary_offset = _FILE_HEADER.size + len(zoom_spools) * _ZOOM_HEADER.size
        self._totals = np.array([0, np.inf, -np.inf, 0, 0])
        self._contig_tree_offset = file.seek(self._summary_offset + _TOTAL_SUMMARY.size)
        key_size = max(len(contig.encode()) for contig in lengths)
        items = sorted(
            contig.encode().ljust(key_size, b"\0") + _CONTIG_VALUE.pack(self._contig_ids[contig], length)
            for contig, length in lengths.items()
        )
        node_size = min(len(items), _NODE_SIZE)
        file.write(
            _CONTIG_TREE_HEADER.pack(_CONTIG_TREE_MAGIC, node_size, key_size, _CONTIG_VALUE.size, len(items))
        )
        _write_tree(file, items, lambda node: node[0][:key_size])
        self._data_offset = file.tell()
        file.write(bytes(_OFFSET.size))
        self._data = _BlockSpool(file)

    def write_intervals(self, contig: str, intervals: ValuedIntervals) -> None:
        """Append intervals. Runs of adjacent intervals of one length are stored compactly."""
        starts, ends, values = intervals
        if not len(starts):
            return
        contig_id = self._contig_ids[contig]
        spans = ends - starts
        run_starts = np.flatnonzero((starts[1:] != ends[:-1]) | (spans[1:] != spans[:-1])) + 1
        for run_start, run_end in itertools.pairwise([0, *run_starts.tolist(), len(starts)]):
            for first in range(run_start, run_end, _VALUES_PER_BLOCK):
                block_values = values[first : min(first + _VALUES_PER_BLOCK, run_end)].astype("<f4")
                start = int(starts[first])
                span = int(spans[first])
                end = start + span * len(block_values)
                header = _BLOCK_HEADER.pack(
                    contig_id, start, end, span, span, _FIXED_STEP_BLOCK, len(block_values)
                )
                self._data.write_block(contig_id, start, end, header + block_values.tobytes(), 1)
        self._write_zoom_records(contig_id, intervals)

    def _write_zoom_records(self, contig_id: int, intervals: ValuedIntervals) -> None:
        starts, ends, values = intervals
        sums = (ends - starts) * values.astype(np.float64)
        columns: dict[str, tuple[np.ufunc, NDArray[Any]]] = {
            "start": (np.minimum, starts),
            "end": (np.maximum, ends),
            "base_count": (np.add, ends - starts),
            "minimum": (np.minimum, values),
            "maximum": (np.maximum, values),
            "sum": (np.add, sums),
            "sum_of_squares": (np.add, sums * values),
        }
        for reduction, spool in self._zoom_spools.items():
            starts = columns["start"][1]
            window_starts = np.arange(starts[0] // reduction * reduction, starts[-1] + 1, reduction)
            first_rows = np.unique(np.searchsorted(starts, window_starts))
            columns = {
                name: (ufunc, ufunc.reduceat(column, first_rows)) for name, (ufunc, column) in columns.items()
            }
            records = np.empty(len(first_rows), _ZOOM_RECORD_DTYPE)
            records["contig"] = contig_id
            for name, (_, column) in columns.items():
                records[name] = column
            for first in range(0, len(records), _ZOOM_RECORDS_PER_BLOCK):
                block = records[first : first + _ZOOM_RECORDS_PER_BLOCK]
                spool.write_block(contig_id, block["start"][0], block["end"][-1], block.tobytes(), len(block))
        for index, name in enumerate(("base_count", "minimum", "maximum", "sum", "sum_of_squares")):
            ufunc, column = columns[name]
            self._totals[index] = ufunc.reduce(column, dtype=np.float64, initial=self._totals[index])

    def write_indexes(self) -> None:
        """Complete the file with its indexes, its zoom levels and its header."""
        file = self._file
        index_offset = self._data.write_index(file, 0, _VALUES_PER_BLOCK)
        zoom_headers = []
        for reduction, spool in self._zoom_spools.items():
            data_offset = file.tell()
            file.write(spool.item_count.to_bytes(4, "little"))
            offset_shift = file.tell()
            spool.file.seek(0)
            shutil.copyfileobj(spool.file, file)
            zoom_index_offset = spool.write_index(file, offset_shift, _ZOOM_RECORDS_PER_BLOCK)
            zoom_headers.append(_ZOOM_HEADER.pack(reduction, data_offset, zoom_index_offset))
        file.write(_FILE_MAGIC.to_bytes(4, "little"))
        file.seek(self._data_offset)
        file.write(_OFFSET.pack(self._data.item_count))
        header = _FileHeader(
            magic=_FILE_MAGIC,
            version=_VERSION,
            zoom_level_count=len(zoom_headers),
            contig_tree_offset=self._contig_tree_offset,
            data_offset=self._data_offset,
            index_offset=index_offset,
            summary_offset=self._summary_offset,
            max_block_bytes=_MAX_BLOCK_BYTES,
        )
        base_count, *statistics = np.nan_to_num(self._totals, posinf=0, neginf=0)
        file.seek(0)
        file.writelines(
            [_FILE_HEADER.pack(*header), *zoom_headers, _TOTAL_SUMMARY.pack(int(base_count), *statistics)]
        )


@contextmanager
def open_bigwig_writer(path: Source, lengths: Mapping[str, int], resolution: int) -> Iterator[BigWigWriter]:
    """Yield a writer whose file appears at `path` only on success.

    Args:
        lengths: The length of each contig, in the order of writing.
        resolution: The typical length of an interval, in bases, from which the zoom levels follow.
    """
    reductions = [resolution * factor for factor in _ZOOM_FACTORS if resolution * factor <= _MAX_COORDINATE]
    with write_atomically(path) as temporary_path, ExitStack() as stack:
        file = stack.enter_context(temporary_path.open("wb"))
        zoom_spools = {
            reduction: _BlockSpool(stack.enter_context(tempfile.TemporaryFile(dir=temporary_path.parent)))
            for reduction in reductions or [_MAX_COORDINATE]
        }
        writer = BigWigWriter(file, lengths, zoom_spools)
        yield writer
        writer.write_indexes()
