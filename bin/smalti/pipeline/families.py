"""The families that the pipeline calls jointly, from the samplesheet's `individual` and `--pedigree`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from smalti.calling.joint.group import SAMPLE_COLUMNS, Family, GroupSample, build_group, list_sample_indexes
from smalti.core.errors import Source
from smalti.genome.contigs import format_names
from smalti.pipeline.options import Command
from smalti.pipeline.rows import SettingsRow

_NETWORK_SUFFIX = ".safetensors"
_FAMILY_ID = "family"
"""The first column of a task's PED file. A name there could start with `#`, as a comment does."""


@dataclass(frozen=True)
class FamilyMembership:
    """A sample's part of its family's tasks.

    Attributes:
        name: The first of the family's individuals in the samplesheet.
        sample_fields: The sample's row of the samplesheet of `joint`, by column, without its files.
        pedigree: The PED rows of this family only, so that editing another family does not rerun it.
    """

    name: str
    sample_fields: dict[str, str]
    pedigree: list[list[str]]


def _format_pedigree(family: Family) -> list[list[str]]:
    rows = []
    for member in family:
        parent_names = [family[index].name or "0" for index in member.parent_indexes] or ["0", "0"]
        if member.name:
            rows.append([_FAMILY_ID, member.name, *parent_names, member.sex])
    return rows


def _list_sample_fields(row: SettingsRow) -> dict[str, str]:
    fields = {name: setting.text for name, setting in row.settings.items()} | row.tags
    return {column: fields.get(column, "") for column in SAMPLE_COLUMNS}


def _list_differing_options(rows: Sequence[SettingsRow], command: Command) -> Iterator[str]:
    for name in command.options:
        if len({row.settings[name].text if name in row.settings else None for row in rows}) > 1:
            yield name


def plan_families(
    rows: Sequence[SettingsRow], pedigree_path: Source | None, command: Command
) -> tuple[dict[str, FamilyMembership], list[str]]:
    """Return the membership of each sample that has a relative or another tissue, by name, and warnings.

    Args:
        command: `joint`, with the options that apply to a whole family.
    """
    samples = [GroupSample(row.name, row.tags.get("individual", row.name), reads="") for row in rows]
    memberships: dict[str, FamilyMembership] = {}
    warnings = []
    for family in build_group(samples, pedigree_path).families:
        indexes = list_sample_indexes(family)
        if len(indexes) < 2:
            continue
        name = samples[indexes[0]].individual
        family_rows = [rows[index] for index in indexes]
        # The model is not staged yet, so only its name shows that it is no DeepMosaic checkpoint.
        model = family_rows[0].settings.get("model")
        if model and not model.text.partition("?")[0].endswith(_NETWORK_SUFFIX):
            warnings.append(f"{name} is not called jointly: its model is not a {_NETWORK_SUFFIX} file")
            continue
        if option_names := list(_list_differing_options(family_rows, command)):
            warnings.append(
                f"The samples of the family {name} differ in {format_names(option_names)}; "
                f"its joint call uses the values of {family_rows[0].name}"
            )
        pedigree = _format_pedigree(family) if pedigree_path else []
        memberships |= {
            row.name: FamilyMembership(name, _list_sample_fields(row), pedigree) for row in family_rows
        }
    return memberships, warnings
