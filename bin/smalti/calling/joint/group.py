"""The samples that are called together, and how their individuals are related."""

__lazy_modules__ = ["smalti.alignment.alignments", "smalti.genome.reference"]

import logging
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import Alignments
from smalti.alignment.platforms import AUTO_PLATFORM, PLATFORM_CHOICES
from smalti.calling.joint.metadata import SampleIdentity
from smalti.core.errors import InputError, Source
from smalti.genome.contigs import format_names, normalize_contig_name
from smalti.genome.ploidy import Sex, get_ploidies
from smalti.genome.reference import Reference
from smalti.io import samplesheet as sheets
from smalti.io.delimited import TableRow
from smalti.io.pedigree import PARENT_SEXES, Pedigree, read_pedigree

logger = logging.getLogger(__name__)

# Indexes of a parent axis.
FATHER = 0
MOTHER = 1

MAX_PARENT_COUNT = 8
"""In one family. The genotypes of the parents are enumerated, so the cost triples with each."""

SAMPLE_COLUMNS = (
    "sample",
    "individual",
    "status",
    "sex",
    "depth",
    "contamination",
    "platform",
    "pool_read_groups",
)
"""The columns of the samplesheet, other than `reads` and `index`."""

_CONTROL_STATUS = "0"
_AFFECTED_STATUS = "1"
STATUSES = ("", _CONTROL_STATUS, _AFFECTED_STATUS)


class GroupSample(NamedTuple):
    """One row of the samplesheet.

    Attributes:
        individual: In a group, samples of one individual have the same spelling.
        status: sarek's: "0" for a control, "1" for an affected tissue, or empty.
        contamination: Overrides the option of that name.
    """

    name: str
    individual: str
    reads: str
    reads_index: str | None = None
    sex: Sex = "unknown"
    depth: float | None = None
    status: str = ""
    pool_read_groups: bool = False
    contamination: float | None = None
    platform: str = AUTO_PLATFORM

    def open_alignments(self, reference: Reference) -> Alignments:
        """Open the sample's reads."""
        return Alignments(
            self.reads, reference, self.reads_index, sample=self.name, pool_read_groups=self.pool_read_groups
        )


@dataclass(frozen=True)
class Member:
    """An individual of a family, who may have no sample.

    Attributes:
        parent_indexes: Of the father and the mother in the family; empty for a founder.
        sample_indexes: Of the individual's samples in the group.
    """

    name: str
    sex: Sex
    parent_indexes: tuple[int, ...] = ()
    sample_indexes: tuple[int, ...] = ()


type Family = Sequence[Member]
"""Related individuals, or a single one. Parents precede their children."""


def list_sample_indexes(family: Family) -> list[int]:
    """Return the indexes in the group of the family's samples, in ascending order."""
    return sorted(index for member in family for index in member.sample_indexes)


@dataclass(frozen=True)
class Group:
    """Samples, and the mutually unrelated families of their individuals.

    Attributes:
        regions: The file that the samplesheet names for every sample, if there is one.
    """

    samples: Sequence[GroupSample]
    families: Sequence[Family]
    regions: str | None = None

    def to_stored_dict(self) -> dict[str, Any]:
        """Return the JSON object of a profile file. It omits the paths, which may differ between stages."""
        return {
            "samples": [sample._replace(reads="", reads_index=None)._asdict() for sample in self.samples],
            "families": [list(map(astuple, family)) for family in self.families],
        }

    @classmethod
    def from_stored_dict(cls, stored: dict[str, Any]) -> Self:
        """Invert `to_stored_dict`."""
        families = [
            [Member(name, sex, tuple(parents), tuple(samples)) for name, sex, parents, samples in family]
            for family in stored["families"]
        ]
        return cls([GroupSample(**fields) for fields in stored["samples"]], families)

    def list_identities(self) -> list[SampleIdentity]:
        """Return the names of each sample."""
        family_names: dict[int, str] = {}
        for family in self.families:
            indexes = list_sample_indexes(family)
            family_names |= dict.fromkeys(indexes, self.samples[indexes[0]].individual)
        return [
            SampleIdentity(sample.name, sample.individual, family_names[index])
            for index, sample in enumerate(self.samples)
        ]

    def list_members(self) -> list[Member]:
        """Return the individuals that have a sample."""
        return [member for family in self.families for member in family if member.sample_indexes]

    def list_affected_samples(self) -> list[int]:
        """Return the indexes of the affected samples whose individual also has a control."""
        controlled = {sample.individual for sample in self.samples if sample.status == _CONTROL_STATUS}
        return [
            index
            for index, sample in enumerate(self.samples)
            if sample.status == _AFFECTED_STATUS and sample.individual in controlled
        ]

    def with_sexes(self, sample_sexes: Sequence[Sex]) -> "Group":
        """Return the group with each unknown sex replaced by that of the individual's samples.

        Raises:
            InputError: Two samples of an individual have different sexes.
        """

        def resolve_sex(member: Member) -> Member:
            names_by_sex = {sample_sexes[index]: self.samples[index].name for index in member.sample_indexes}
            names_by_sex.pop("unknown", None)
            if len(names_by_sex) > 1:
                message = f"the sample {names_by_sex['male']} is male, but {names_by_sex['female']} is female"
                raise InputError(member.name, f"{message}; check for a sample swap")
            return replace(member, sex=next(iter(names_by_sex), member.sex))

        return replace(self, families=[list(map(resolve_sex, family)) for family in self.families])


def find_inherited_copies(
    contig: str, contig_length: int, sex: Sex, positions: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Return whether an individual has a copy of each position from each parent, by [parent, position]."""
    is_diploid = get_ploidies(contig, contig_length, sex, positions) == 2
    is_y = normalize_contig_name(contig) == "Y"
    return np.array([is_diploid | (is_y and sex != "female"), is_diploid | (not is_y)])


def _parse_sample(samplesheet: Source, row: TableRow, pool_read_groups: bool, platform: str) -> GroupSample:
    reads = sheets.resolve_path_field(samplesheet, row, "reads")
    if reads is None:
        raise InputError(samplesheet, f"line {row.line_number}: {row.fields['sample']} has no reads")
    status = sheets.get_field(row, "status")
    if status not in STATUSES:
        raise InputError(samplesheet, f"line {row.line_number}: expected a status of 0 or 1, found {status}")
    return GroupSample(
        name=row.fields["sample"],
        individual=sheets.get_individual(row),
        reads=reads,
        reads_index=sheets.resolve_path_field(samplesheet, row, "index"),
        sex=sheets.parse_sex_field(samplesheet, row),
        depth=sheets.parse_depth_field(samplesheet, row),
        status=status,
        pool_read_groups=sheets.parse_flag_field(samplesheet, row, "pool_read_groups", pool_read_groups),
        contamination=sheets.parse_contamination_field(samplesheet, row),
        platform=sheets.parse_choice_field(samplesheet, row, "platform", PLATFORM_CHOICES, platform),
    )


def _split_families(pedigree: Pedigree, sampled_keys: Sequence[str]) -> list[list[str]]:
    """Return the keys of each set of related sampled individuals and their ancestors, parents first."""
    relatives: dict[str, set[str]] = {key: {key} for key in sampled_keys}
    for key in reversed(list(pedigree)):
        for parent in filter(None, pedigree[key].parents if key in relatives else ()):
            merged = relatives[key] | relatives.get(parent, {parent})
            relatives |= dict.fromkeys(merged, merged)
    ordered_keys = list(dict.fromkeys([*pedigree, *sampled_keys]))
    components = dict.fromkeys(frozenset(relatives[key]) for key in sampled_keys)
    return [[key for key in ordered_keys if key in component] for component in components]


def _build_family(keys: Sequence[str], pedigree: Pedigree, samples: Sequence[GroupSample]) -> Family:
    """Return the members with `keys`, and one more for the unknown parent of each child that has only one."""
    members: list[Member] = []
    indexes_by_key: dict[str, int] = {}
    sample_keys = [sheets.normalize_identifier(sample.individual) for sample in samples]
    for key in keys:
        entry = pedigree.get(key)
        parent_indexes = []
        if entry and any(entry.parents):
            for parent, parent_sex in zip(entry.parents, PARENT_SEXES, strict=True):
                if parent is None:
                    members.append(Member("", parent_sex))
                parent_indexes.append(len(members) - 1 if parent is None else indexes_by_key[parent])
        sample_indexes = tuple(index for index, sample_key in enumerate(sample_keys) if sample_key == key)
        name = samples[sample_indexes[0]].individual if sample_indexes else pedigree[key].name
        sexes = {samples[index].sex for index in sample_indexes} | {entry.sex if entry else "unknown"}
        sexes.discard("unknown")
        if len(sexes) > 1:
            raise InputError(name, "is specified as both male and female in the samplesheet and pedigree")
        indexes_by_key[key] = len(members)
        members.append(Member(name, next(iter(sexes), "unknown"), tuple(parent_indexes), sample_indexes))
    return members


def _unify_individuals(samples: Iterable[GroupSample]) -> list[GroupSample]:
    """Give each individual its first spelling, which may be the name of a sample with no `individual`."""
    first_spellings: dict[str, str] = {}
    unified_samples = []
    for sample in samples:
        key = sheets.normalize_identifier(sample.individual)
        unified_samples.append(sample._replace(individual=first_spellings.setdefault(key, sample.individual)))
    return unified_samples


def build_group(samples: Sequence[GroupSample], pedigree_path: Source | None = None) -> Group:
    """Arrange `samples` by individual and family. An individual that the pedigree lacks is unrelated."""
    samples = _unify_individuals(samples)
    keys = list(dict.fromkeys(sheets.normalize_identifier(sample.individual) for sample in samples))
    if pedigree_path is None:
        return Group(samples, [_build_family([key], {}, samples) for key in keys])
    pedigree = read_pedigree(pedigree_path)
    absent_names = list(
        dict.fromkeys(
            sample.individual
            for sample in samples
            if sheets.normalize_identifier(sample.individual) not in pedigree
        )
    )
    if len(absent_names) == len(keys):
        pedigree_names = format_names([entry.name for entry in pedigree.values()])
        message = (
            f"expected the IDs of the individuals ({format_names(absent_names)}), found {pedigree_names}"
        )
        raise InputError(pedigree_path, message)
    if absent_names:
        logger.warning(
            "%s lacks %s, who will be treated as unrelated", pedigree_path, format_names(absent_names)
        )
    families = [
        _build_family(family_keys, pedigree, samples) for family_keys in _split_families(pedigree, keys)
    ]
    for family in families:
        parent_count = len({index for member in family for index in member.parent_indexes})
        if parent_count > MAX_PARENT_COUNT:
            message = f"expected at most {MAX_PARENT_COUNT} parents in a family, found {parent_count}"
            raise InputError(pedigree_path, f"{message} in that of {family[-1].name}")
    return Group(samples, families)


def _read_rows(samplesheet: Source) -> Sequence[TableRow]:
    rows = sheets.read_samplesheet(samplesheet, ["reads"])
    sheets.check_unique_names(samplesheet, rows)
    if unknown_columns := sheets.find_unknown_columns(
        samplesheet, rows[0].fields, (*SAMPLE_COLUMNS, "reads", "index", "regions")
    ):
        logger.warning("%s: ignoring the columns %s", samplesheet, format_names(unknown_columns))
    return rows


def _find_shared_regions(samplesheet: Source, rows: Sequence[TableRow]) -> str | None:
    paths = {sheets.resolve_path_field(samplesheet, row, "regions") for row in rows}
    if len(paths) > 1:
        logger.warning("%s: ignoring the column regions, which differs between the samples", samplesheet)
        return None
    return paths.pop()


def read_group(
    samplesheet: Source,
    pedigree_path: Source | None = None,
    pool_read_groups: bool = False,
    platform: str = AUTO_PLATFORM,
) -> Group:
    """Read the samples of a samplesheet, and their relationships from any pedigree.

    Args:
        pool_read_groups: The default of the column with that name, as is `platform`.
    """
    rows = _read_rows(samplesheet)
    samples = [_parse_sample(samplesheet, row, pool_read_groups, platform) for row in rows]
    return replace(build_group(samples, pedigree_path), regions=_find_shared_regions(samplesheet, rows))


def select_samples(
    samplesheet: Source, names: Sequence[str], pool_read_groups: bool = False, platform: str = AUTO_PLATFORM
) -> list[GroupSample]:
    """Return the samples of a samplesheet that have `names`, in that order. See `read_group`."""
    samples = {
        row.fields["sample"]: _parse_sample(samplesheet, row, pool_read_groups, platform)
        for row in _read_rows(samplesheet)
    }
    if missing_names := [name for name in names if name not in samples]:
        raise InputError(samplesheet, f"has no row for {format_names(missing_names)}")
    return [samples[name] for name in names]
