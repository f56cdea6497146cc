"""The first stage of a joint call: profile each sample, and partition their work into shared tiles."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from smalti.alignment.alignments import Alignments
from smalti.calling.joint.group import Group
from smalti.calling.joint.scan import merge_tiles
from smalti.calling.profile import DIGEST_LENGTH, Profile, profile_sample
from smalti.calling.tiles import Tile
from smalti.core.errors import Source


@dataclass(frozen=True)
class GroupProfile:
    """A group with its sexes resolved, and the profile of each sample. The profiles share their tiles.

    Attributes:
        checks: JSON values for the summary, from the checks of the samples' relationships.
    """

    group: Group
    profiles: Sequence[Profile]
    checks: Mapping[str, Any] = field(default_factory=dict)

    @property
    def tiles(self) -> list[Tile]:
        """In the order of the reference."""
        return self.profiles[0].tiles

    def compute_digest(self) -> str:
        """Return the hash that identifies this profile in the scanned shards."""
        content = [self.group.to_stored_dict(), *(profile.compute_digest() for profile in self.profiles)]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:DIGEST_LENGTH]


class ProfileOptions(NamedTuple):
    """The options of `profile_sample` that apply to every sample of a group."""

    regions: Source | None = None
    candidates: Source | None = None
    hotspots: Source | None = None
    force_sex: bool = False
    seed: int = 0


def profile_group(group: Group, alignments: Sequence[Alignments], options: ProfileOptions) -> GroupProfile:
    """Profile each sample, resolve the individuals' sexes, and merge the samples' tiles.

    Args:
        alignments: In the order of `group.samples`.
    """
    sexes = {index: member.sex for member in group.list_members() for index in member.sample_indexes}
    profiles = [
        profile_sample(
            alignments[index],
            sex=sexes[index],
            depth=sample.depth,
            platform=sample.platform,
            **options._asdict(),
        )
        for index, sample in enumerate(group.samples)
    ]
    group = group.with_sexes([profile.sample.sex for profile in profiles])
    tiles = merge_tiles([profile.tiles for profile in profiles], list(alignments[0].reference.lengths))
    for member in group.list_members():
        for index in member.sample_indexes:
            profile = profiles[index]
            profiles[index] = replace(
                profile, sample=replace(profile.sample, sex=member.sex), tiles=tiles, region_records=()
            )
    return GroupProfile(group, profiles)
