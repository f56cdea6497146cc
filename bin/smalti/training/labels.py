"""The labels samplesheet: each row is a labelled site, or requests self-labelling of a sample."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from smalti.alignment.alignments import Alignments
from smalti.alignment.platforms import AUTO_PLATFORM, PLATFORM_CHOICES
from smalti.calling.genotyping.genotyper import CLASSES
from smalti.core.errors import InputError, Source
from smalti.genome.ploidy import Sex
from smalti.genome.reference import Reference
from smalti.genome.variants import Variant
from smalti.io.delimited import TableRow
from smalti.io.samplesheet import (
    find_defining_row,
    get_field,
    get_individual,
    group_rows_by_name,
    parse_choice_field,
    parse_depth_field,
    parse_flag_field,
    parse_sex_field,
    read_samplesheet,
    resolve_path_field,
)
from smalti.io.site_notation import parse_variant_row

TRAIN = "train"
VALIDATION = "validation"
TEST = "test"
SPLITS = (TRAIN, VALIDATION, TEST)

_SPLIT_ALIASES = {"training": TRAIN, "val": VALIDATION, "valid": VALIDATION}
_PATH_COLUMNS = ("reads", "index", "regions")
_SAMPLE_COLUMNS = (*_PATH_COLUMNS, "individual", "sex", "force_sex", "depth", "platform", "pool_read_groups")
_REQUIRED_SITE_COLUMNS = ("chrom", "pos", "alt", "label")
_SITE_COLUMNS = (*_REQUIRED_SITE_COLUMNS, "ref")
# If these columns were ignored, rows of labelled sites would be read as requests for self-labelling.
_MISNAMED_COLUMNS = {
    "position": "pos",
    "start": "pos",
    "chr": "chrom",
    "chromosome": "chrom",
    "contig": "chrom",
}


class SiteLabel(NamedTuple):
    """A site's class name and its split, which is empty if the samplesheet does not specify one."""

    name: str
    split: str


@dataclass
class LabelledSample:
    """One sample of a labels samplesheet."""

    name: str
    individual: str
    reads: str
    index: str | None = None
    regions: str | None = None
    sex: Sex = "unknown"
    depth: float | None = None
    platform: str = AUTO_PLATFORM
    pool_read_groups: bool = False
    force_sex: bool = False
    sites: dict[Variant, SiteLabel] = field(default_factory=dict)
    self_labelling_split: str | None = None
    """The split of the self-labelled examples: None if no row requests them, and empty if unspecified."""
    excluded_counts: Counter[str] = field(default_factory=Counter)
    """The number of rows that are not in `sites`, by reason."""

    def open_alignments(self, reference: Reference) -> Alignments:
        """Open the sample's reads."""
        return Alignments(
            self.reads, reference, self.index, sample=self.name, pool_read_groups=self.pool_read_groups
        )


def read_labels(
    path: Source, reference: Reference, path_overrides: Mapping[str, str] | None = None
) -> list[LabelledSample]:
    """Read the samples of a labels samplesheet.

    Args:
        path: The samplesheet.
        reference: The reference against which each site is validated.
        path_overrides: Paths that replace `reads`, `index` or `regions`; valid only with a single sample.
    """
    rows_by_sample = group_rows_by_name(read_samplesheet(path, ["reads"]))
    if path_overrides and len(rows_by_sample) > 1:
        column = next(iter(path_overrides))
        raise InputError(path, f"has several samples, so --{column} cannot replace the column {column}")
    return [
        parse_labelled_sample(path, name, sample_rows, reference, path_overrides or {})
        for name, sample_rows in rows_by_sample.items()
    ]


def parse_labelled_sample(
    path: Source,
    name: str,
    sample_rows: Sequence[TableRow],
    reference: Reference,
    path_overrides: Mapping[str, str],
) -> LabelledSample:
    """Build the sample `name` from its rows of the samplesheet at `path`; see `read_labels`."""
    _check_site_columns(path, sample_rows[0])
    defining_rows = {column: find_defining_row(path, sample_rows, column) for column in _SAMPLE_COLUMNS}
    reads, index, regions = (
        path_overrides.get(column) or resolve_path_field(path, defining_rows[column], column)
        for column in _PATH_COLUMNS
    )
    if not reads:
        raise InputError(path, f"line {sample_rows[0].line_number}: the column reads is empty")
    sample = LabelledSample(
        name=name,
        individual=get_individual(defining_rows["individual"]),
        reads=reads,
        index=index,
        regions=regions,
        sex=parse_sex_field(path, defining_rows["sex"]),
        depth=parse_depth_field(path, defining_rows["depth"]),
        platform=parse_choice_field(
            path, defining_rows["platform"], "platform", PLATFORM_CHOICES, AUTO_PLATFORM
        ),
        force_sex=parse_flag_field(path, defining_rows["force_sex"], "force_sex"),
        pool_read_groups=parse_flag_field(path, defining_rows["pool_read_groups"], "pool_read_groups"),
    )
    for row in sample_rows:
        if any(get_field(row, column) for column in _SITE_COLUMNS):
            _add_site(path, row, sample, reference)
        else:
            _request_self_labelling(path, row, sample)
    return sample


def _check_site_columns(path: Source, row: TableRow) -> None:
    misnamed_columns = row.fields.keys() & _MISNAMED_COLUMNS
    if misnamed_columns and "pos" not in row.fields:
        column = min(misnamed_columns)
        raise InputError(path, f"unknown column {column}; did you mean {_MISNAMED_COLUMNS[column]}?")


def _parse_split(path: Source, row: TableRow) -> str:
    value = get_field(row, "split")
    split = _SPLIT_ALIASES.get(value.lower(), value.lower())
    if split and split not in SPLITS:
        raise InputError(
            path, f"line {row.line_number}: the split is {value!r}; expected {', '.join(SPLITS)} or no value"
        )
    return split


def _request_self_labelling(path: Source, row: TableRow, sample: LabelledSample) -> None:
    split = _parse_split(path, row)
    if sample.self_labelling_split not in (None, split):
        raise InputError(
            path, f"line {row.line_number}: {sample.name} is in another split on an earlier line"
        )
    sample.self_labelling_split = split


def _add_site(path: Source, row: TableRow, sample: LabelledSample, reference: Reference) -> None:
    split = _parse_split(path, row)
    for column in _REQUIRED_SITE_COLUMNS:
        if not get_field(row, column):
            raise InputError(path, f"line {row.line_number}: a labelled site needs its {column}")
    label = SiteLabel(re.sub(r"[\s-]+", "_", row.fields["label"].lower()), split)
    if label.name not in CLASSES:
        message = f"the label {row.fields['label']!r} is not one of {', '.join(CLASSES)}"
        raise InputError(path, f"line {row.line_number}: {message}")
    if label.name == "no_call":
        sample.excluded_counts["labelled no_call"] += 1
        return
    variant = parse_variant_row(path, row, reference)
    if variant not in sample.sites:
        sample.sites[variant] = label
    elif sample.sites[variant] == label:
        sample.excluded_counts["repeated"] += 1
    else:
        raise InputError(
            path, f"line {row.line_number}: {variant} has another label or split on an earlier line"
        )
