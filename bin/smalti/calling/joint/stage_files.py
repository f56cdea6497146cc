"""The Parquet files that the stages of a joint call exchange."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from smalti.calling import stage_files
from smalti.calling.joint.group import Group
from smalti.calling.joint.imbalance import MARKER_DTYPE, MarkerArray
from smalti.calling.joint.profile import GroupProfile
from smalti.calling.joint.scan import JointEvidence
from smalti.calling.sample.statistics import SampleStatistics
from smalti.calling.stage_files import SITE_CODEC, ShardFile, StructCodec
from smalti.core.errors import Source
from smalti.io.pedigree import PARENT_ROLES
from smalti.io.tables import FileFormat

GROUP_PROFILE_FORMAT = FileFormat("a group's profile", 2)
GROUP_SHARD_FORMAT = FileFormat("a group's scored sites", 2)

type ScannedTile = tuple[JointEvidence, Sequence[SampleStatistics]]
"""A tile's evidence, and the statistics of each sample."""

_MARKER_CODEC = StructCodec(MARKER_DTYPE)
# A tile has one row for each sample.
_SHARD_SCHEMA = pa.schema(
    {
        "contig": pa.string(),
        "sites": SITE_CODEC.arrow_type,
        "parental_counts": pa.list_(pa.int32()),
        "markers": _MARKER_CODEC.arrow_type,
        **stage_files.STATISTICS_COLUMNS,
    }
)


def write_group_profile(group_profile: GroupProfile, path: Source) -> None:
    """Write `group_profile` atomically, in GROUP_PROFILE_FORMAT."""
    metadata = {
        "group": group_profile.group.to_stored_dict(),
        "profiles": list(map(stage_files.encode_profile, group_profile.profiles)),
        "checks": group_profile.checks,
    }
    stage_files.write_tiles(group_profile.tiles, path, GROUP_PROFILE_FORMAT, metadata)


def read_group_profile(path: Source) -> GroupProfile:
    """Read a file that `write_group_profile` wrote."""
    tiles, metadata = stage_files.read_tiles(path, GROUP_PROFILE_FORMAT)
    profiles = [stage_files.decode_profile(stored, tiles) for stored in metadata["profiles"]]
    return GroupProfile(Group.from_stored_dict(metadata["group"]), profiles, metadata["checks"])


def write_group_shard(
    contigs: Iterable[str], tiles: Iterable[ScannedTile], path: Source, provenance: Mapping[str, Any]
) -> None:
    """Stream the evidence of one shard to a file, atomically.

    Args:
        contigs: That of each of `tiles`.
        provenance: JSON values that identify the profile, the shard and the model, and `sample_count`.
    """
    rows = (
        stage_files.build_row(
            _SHARD_SCHEMA,
            contig,
            SITE_CODEC.encode(evidence.sites[index]),
            pa.array(evidence.parental_counts[index].ravel()),
            _MARKER_CODEC.encode(evidence.markers[index]),
            *stage_files.encode_statistics(sample_statistics),
        )
        for contig, (evidence, statistics) in zip(contigs, tiles, strict=True)
        for index, sample_statistics in enumerate(statistics)
    )
    stage_files.write_rows(path, _SHARD_SCHEMA, GROUP_SHARD_FORMAT, {"origin": provenance}, rows)


class GroupShardFile(ShardFile):
    """A file that `write_group_shard` wrote. Iteration yields the evidence of its tiles."""

    def __init__(self, path: Source) -> None:
        super().__init__(path, GROUP_SHARD_FORMAT)

    def _read_tile_rows(self, *column_names: str) -> Iterator[tuple[tuple[pa.Scalar, ...], ...]]:
        return itertools.batched(self._read_rows(column_names), self.provenance["sample_count"])

    def read_markers(self) -> Iterator[MarkerArray]:
        """Yield each tile's markers, indexed by [sample, marker]."""
        for rows in self._read_tile_rows("markers"):
            yield np.array([_MARKER_CODEC.decode(markers) for (markers,) in rows])

    def __iter__(self) -> Iterator[JointEvidence]:
        for rows in self._read_tile_rows("sites", "parental_counts", "markers"):
            sites, parental_counts, markers = zip(*rows, strict=True)
            yield JointEvidence(
                np.array(list(map(SITE_CODEC.decode, sites))),
                np.array([row.values.to_numpy().reshape(-1, len(PARENT_ROLES)) for row in parental_counts]),
                np.array(list(map(_MARKER_CODEC.decode, markers))),
            )
