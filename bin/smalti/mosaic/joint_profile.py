"""The profile of a joint call, with the checks of its samples' relationships."""

import logging
from dataclasses import replace

from smalti.alignment.alignments import Alignments
from smalti.calling.joint.group import Group
from smalti.calling.joint.profile import GroupProfile, ProfileOptions, profile_group
from smalti.core.errors import Source
from smalti.genome.reference import Reference
from smalti.mosaic.tissues.relationships import check_relationships

logger = logging.getLogger(__name__)


def profile_and_check_group(
    group: Group,
    reference: Reference,
    options: ProfileOptions,
    pedigree_path: Source | None = None,
    threads: int = 1,
) -> tuple[GroupProfile, list[Alignments]]:
    """Open and profile a group's samples, check their relationships, and log the warnings.

    Args:
        pedigree_path: The file that `group` was read with, for error messages.

    Returns:
        The profile with its `checks`, and the open reads in the order of `group.samples`.
    """
    alignments_by_name = {sample.name: sample.open_alignments(reference) for sample in group.samples}
    alignments = list(alignments_by_name.values())
    group_profile = profile_group(group, alignments, options)
    checks = check_relationships(
        group_profile.group, lambda tissue: alignments_by_name[tissue.name], pedigree_path, threads
    )
    for warning in checks.generate_warnings():
        logger.warning(warning)
    return replace(group_profile, checks=checks.to_summary()), alignments
