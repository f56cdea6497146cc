"""Groups of consecutive tiles, for the steps whose cost for each tile exceeds that of its sites."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from smalti.alignment.sites import concatenate_sites
from smalti.calling.sample.statistics import merge_statistics
from smalti.calling.scan import TileEvidence

_MAX_GROUP_TILE_COUNT = 64
"""Bounds the tiles that wait in memory where there are few sites."""

_MAX_MERGED_RECORD_COUNT = 4096
"""Genotyping and formatting one tile has a fixed cost equal to that of a few hundred records."""


def group_tiles[Item](
    tiles: Iterable[Item], count_sites: Callable[[Item], int], max_site_count: int
) -> Iterator[list[Item]]:
    """Group consecutive tiles up to `max_site_count` sites. A larger tile forms its own group."""
    group: list[Item] = []
    site_count = 0
    for tile in tiles:
        site_count += count_sites(tile)
        if group and (site_count > max_site_count or len(group) == _MAX_GROUP_TILE_COUNT):
            yield group
            group = []
            site_count = count_sites(tile)
        group.append(tile)
    if group:
        yield group


def concatenate_tensors(tiles: Sequence[TileEvidence]) -> NDArray[np.uint8]:
    """Join the tensors of one or more tiles. Those of a stored tile without encoded sites have width 0."""
    return np.concatenate([tile.tensors for tile in tiles if len(tile.tensors)] or [tiles[0].tensors])


def _merge_evidence(tiles: Sequence[TileEvidence]) -> TileEvidence:
    return TileEvidence(
        tiles[0].contig,
        concatenate_sites([tile.sites for tile in tiles]),
        concatenate_tensors(tiles),
        np.concatenate([tile.callable_intervals for tile in tiles]),
        merge_statistics(tile.statistics for tile in tiles),
        np.concatenate([tile.block_depths for tile in tiles]),
        np.concatenate([tile.low_mapq_intervals for tile in tiles]),
    )


def merge_small_tiles(
    tiles: Iterable[tuple[TileEvidence, pa.Table]],
) -> Iterator[tuple[TileEvidence, pa.Table]]:
    """Merge consecutive tiles of one contig, each given as its evidence and its uncalled candidates."""

    def count_records(tile: tuple[TileEvidence, pa.Table]) -> int:
        evidence, uncalled = tile
        return len(evidence.sites) + len(uncalled)

    for _, contig_tiles in itertools.groupby(tiles, lambda tile: tile[0].contig):
        for group in group_tiles(contig_tiles, count_records, _MAX_MERGED_RECORD_COUNT):
            evidence_parts, uncalled_parts = zip(*group, strict=True)
            yield _merge_evidence(evidence_parts), pa.concat_tables(uncalled_parts)
