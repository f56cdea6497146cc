"""The samples of a BAM or CRAM, and the read groups that belong to each."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from smalti.core.errors import InputError
from smalti.genome.contigs import format_names


class SampleSelectionError(InputError):
    """A file has several samples, and none of them was specified."""


class SampleSelection(NamedTuple):
    """The reads of a file that make up one sample.

    Attributes:
        name: The specified name, or else the only `SM` value, or else the file's stem.
        header_sample: The `SM` value of these reads; None if they have none, or several.
        read_group_ids: The read groups to keep; empty to keep every record.
        is_pooled: Whether the reads have several `SM` values.
    """

    name: str
    header_sample: str | None
    read_group_ids: tuple[str, ...]
    is_pooled: bool = False


def parse_read_groups(header_lines: Iterable[str]) -> list[dict[str, str]]:
    """Return the tags of each `@RG` line."""
    return [
        {tag: value for tag, _, value in (field.partition(":") for field in line.split("\t"))}
        for line in header_lines
        if line.startswith("@RG\t")
    ]


def _group_read_groups(header_lines: Iterable[str]) -> dict[str, list[str]]:
    """Return the read group IDs of each `SM` value."""
    ids_by_sample: dict[str, list[str]] = {}
    for tags in parse_read_groups(header_lines):
        if tags.get("SM"):
            ids_by_sample.setdefault(tags["SM"], []).append(tags.get("ID", ""))
    return ids_by_sample


def select_sample(
    path: str, header_lines: Iterable[str], sample: str | None, pool_read_groups: bool = False
) -> SampleSelection:
    """Select a sample's reads. In a file with at most one `SM` value, `sample` only names them.

    With `pool_read_groups`, all reads are one sample whatever their `SM`, and `sample` only names them too.
    """
    ids_by_sample = _group_read_groups(header_lines)
    is_pooled = pool_read_groups and len(ids_by_sample) > 1
    if is_pooled or len(ids_by_sample) <= 1:
        header_sample = None if is_pooled else next(iter(ids_by_sample), None)
        default_name = header_sample or Path(path.partition("?")[0]).stem
        return SampleSelection(default_name if sample is None else sample, header_sample, (), is_pooled)
    if sample not in ids_by_sample:
        specified = "" if sample is None else f", not {sample!r}"
        raise SampleSelectionError(
            path,
            f"has the reads of {len(ids_by_sample)} samples ({format_names(ids_by_sample)}); "
            f"--sample, or the name in a samplesheet, must be one of them{specified}. "
            "If they are one sample, specify --pool-read-groups",
        )
    return SampleSelection(sample, sample, tuple(ids_by_sample[sample]))
