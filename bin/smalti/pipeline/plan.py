"""Turn the parameters and the sheets into the execution plan: each row's command lines."""

__lazy_modules__ = ["smalti.calling.joint.group", "smalti.models.imagenet", "smalti.pipeline.families"]

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from smalti.alignment.platforms import AUTO_PLATFORM
from smalti.annotation.resources.directory import FILE_NAMES
from smalti.calling.joint.group import SAMPLE_COLUMNS, STATUSES
from smalti.compat.deepmosaic.samplesheet import is_input_txt, read_input_txt
from smalti.core.errors import InputError
from smalti.io.delimited import TableRow
from smalti.io.samplesheet import (
    find_unknown_columns,
    get_field,
    group_rows_by_name,
    merge_sample_rows,
    read_samplesheet,
)
from smalti.models.imagenet import REPOSITORIES
from smalti.pipeline.commands import CommandRegistry
from smalti.pipeline.families import FamilyMembership, plan_families
from smalti.pipeline.options import Command, Setting, Settings, Step
from smalti.pipeline.rows import SettingsRow, StagedSamplesheet, build_settings_rows
from smalti.rates.contexts import MUTATION_TYPES, parse_mutation_types

MAX_SHARD_COUNT = 10_000
"""Each shard is a task, so a larger value is a typing error that would flood the scheduler."""

_SAMPLE_STAGES = ("profile", "scan", "score", "genotype", "pileups")
_FAMILY_STAGES = ("joint-profile", "joint-scan", "joint-genotype")
_COHORT_STAGES = ("count", "match", "fit")
_POOLING_OPTION = "pool_read_groups"
_SAMPLE_FILE_COLUMNS = ("reads", "index", "regions", _POOLING_OPTION)


@dataclass(frozen=True)
class LaunchContext:
    """What Nextflow knows of the launch.

    Attributes:
        parameters: The parameters that are set, by name.
        sheet_directories: The original directory of each sheet, by parameter name.
    """

    parameters: Mapping[str, str | list[str]]
    sheet_directories: Mapping[str, str]
    launch_directory: str
    home_directory: str


@dataclass
class PlannedRow:
    """One sample or cohort of a sheet.

    Attributes:
        type: `sample`, `cohort` or `labelled`.
        index: The position among the rows of its sheet.
        origin: The sheet and line, for error messages.
        tags: The fields that group rows, such as `individual`.
        steps: The command lines, by command name; `check` is that of the early checks.
    """

    type: str
    id: str
    index: int
    origin: str
    tags: dict[str, str]
    steps: dict[str, Step]


@dataclass
class PlannedSample(PlannedRow):
    """A sample to call.

    Attributes:
        prior_cohort: The cohort of this run whose rate model is the sample's prior.
        group_sizes: For each tag, the number of samples that have the same value.
        family: Set if the sample is called jointly, as are the tag `family` and the steps of _FAMILY_STAGES.
    """

    prior_cohort: str | None
    group_sizes: dict[str, int]
    family: "FamilyMembership | None"


@dataclass
class PlannedCohort(PlannedRow):
    """A cohort to count and fit.

    Attributes:
        shard_count: The user's `shards`, if specified.
        mutation_types: The value of `--types` for each task of the fit.
        matched_cohorts: The other cohorts that have the same `match`.
    """

    shard_count: int | None
    mutation_types: list[str]
    matched_cohorts: list[str]


@dataclass
class PlannedLabelledSample(PlannedRow):
    """A sample to encode for training.

    Attributes:
        labels: The header and this sample's records only, so that editing another sample does not rerun it.
        line_numbers: The line of each record in the sheet `sheet_name`, for error messages.
    """

    labels: list[list[str]]
    sheet_name: str
    line_numbers: list[int]


@dataclass
class ExecutionPlan:
    """The rows of every sheet, and the warnings for Nextflow to log."""

    rows: list[PlannedRow] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def build_plan(
    context: LaunchContext, sheet_paths: Mapping[str, Path], commands: CommandRegistry
) -> ExecutionPlan:
    """Validate the parameters and the sheets, and return the execution plan.

    Args:
        context: The parameters, and the directories that paths are relative to.
        sheet_paths: The staged sheets, by parameter name: `input`, `cohorts`, `labels` or `pedigree`.
        commands: The commands that define the valid options.
    """
    parameters = {
        name: Setting(value, f"--{name}", (context.launch_directory,), context.home_directory)
        for name, value in context.parameters.items()
    }
    if "fasta" not in parameters:
        raise InputError("--fasta", "the reference is required")
    sheets = {
        name: StagedSamplesheet(
            str(path),
            path.name,
            (context.sheet_directories[name], context.launch_directory),
            context.home_directory,
        )
        for name, path in sheet_paths.items()
    }
    planner = _Planner(commands, parameters)
    rows: list[PlannedRow] = []
    if "cohorts" in sheets:
        rows += planner.plan_cohorts(sheets["cohorts"])
    if "input" in sheets:
        rows += planner.plan_samples(
            sheets["input"], cohort_ids=[row.id for row in rows], pedigree_path=sheet_paths.get("pedigree")
        )
    if "labels" in sheets:
        rows += planner.plan_labelled_samples(sheets["labels"])
    return ExecutionPlan(rows, planner.warnings)


class _Planner:
    def __init__(self, commands: CommandRegistry, parameters: Settings) -> None:
        self._commands = commands
        self._parameters = parameters
        self.warnings: list[str] = []

    def plan_samples(
        self, sheet: StagedSamplesheet, cohort_ids: list[str], pedigree_path: Path | None
    ) -> Iterator[PlannedSample]:
        if is_input_txt(sheet.path):
            records = read_input_txt(sheet.path)
        else:
            records = read_samplesheet(sheet.path, ["reads"])
        sample_commands = self._commands.sample_commands
        recount_command = self._commands.mosaic["recount"].select_options(
            *sample_commands["recount"].options, "platform"
        )
        # A column of this name with other values than sarek's is the user's own, and is reported as unused.
        has_statuses = all(get_field(record, "status") in STATUSES for record in records)
        tag_columns = ["individual", "group", *(["status"] if has_statuses else [])]
        rows = self._parse_rows(sheet, records, "sample", sample_commands, tag_columns)
        _check_pooling(rows)
        families = self._plan_families(rows, pedigree_path)
        for row in rows:
            if row.name in families:
                row.tags["family"] = families[row.name].name
        tag_counts = Counter(tag for row in rows for tag in row.tags.items())
        for index, row in enumerate(rows):
            row.require_column("reads")
            _parse_shard_count(row)
            settings = _expand_resource_directory(row.settings)
            has_cohort_prior = "rates" in settings and settings["rates"].text in cohort_ids
            prior_cohort = settings.pop("rates").text if has_cohort_prior else None
            steps = {stage: self._commands.mosaic[stage].build_step(settings) for stage in _SAMPLE_STAGES}
            steps["check"] = sample_commands["call"].build_step(settings)
            steps["spectrum"] = sample_commands["spectrum"].build_step(settings)
            # The options of an individual's rows are concatenated, so each row must give its platform.
            steps["recount"] = recount_command.build_step(
                {"platform": Setting(AUTO_PLATFORM, row.location)} | settings
            )
            if family := families.get(row.name):
                steps |= {
                    stage: self._get_family_command(stage).build_step(settings) for stage in _FAMILY_STAGES
                }
            group_sizes = {tag: tag_counts[tag, value] for tag, value in row.tags.items()}
            yield PlannedSample(
                "sample", row.name, index, row.location, row.tags, steps, prior_cohort, group_sizes, family
            )

    def _get_family_command(self, name: str) -> Command:
        """Return a command without the options that its process sets, or writes into its samplesheet."""
        return self._commands.mosaic[name].drop_options("pedigree", "device", *SAMPLE_COLUMNS)

    def _plan_families(
        self, rows: Sequence[SettingsRow], pedigree_path: Path | None
    ) -> dict[str, "FamilyMembership"]:
        if (skip_setting := self._parameters.get("skip_joint_calling")) and skip_setting.is_true():
            return {}
        families, warnings = plan_families(rows, pedigree_path, self._get_family_command("joint"))
        self.warnings += warnings
        return families

    def plan_cohorts(self, sheet: StagedSamplesheet) -> Iterator[PlannedCohort]:
        records = read_samplesheet(sheet.path, ["vcf"], name_column="cohort")
        rows = self._parse_rows(sheet, records, "cohort", self._commands.cohort_commands, ["match"])
        for index, row in enumerate(rows):
            if not row.is_flag_set("substitutions"):
                row.require_column("vcf")
            settings = dict(row.settings)
            matched_cohorts = [
                other.name for other in rows if row.tags and other.tags == row.tags and other is not row
            ]
            if matched_cohorts:
                settings["spectrum"] = Setting("true", row.location)
            mutation_types = _parse_mutation_types(settings.pop("types", None))
            if row.is_flag_set("joint"):
                mutation_types = [",".join(mutation_types)]
            steps = {stage: self._commands.rates[stage].build_step(settings) for stage in _COHORT_STAGES}
            steps["check"] = steps["count"]
            yield PlannedCohort(
                "cohort",
                row.name,
                index,
                row.location,
                row.tags,
                steps,
                shard_count=_parse_shard_count(row),
                mutation_types=mutation_types,
                matched_cohorts=matched_cohorts,
            )

    def plan_labelled_samples(self, sheet: StagedSamplesheet) -> Iterator[PlannedLabelledSample]:
        commands = self._commands.mosaic
        check_command = commands["call"].select_options("fasta", *_SAMPLE_FILE_COLUMNS)
        train_command = commands["train"].drop_options("fasta")
        records_by_sample = group_rows_by_name(read_samplesheet(sheet.path, ["reads"]))
        merged_records = [
            merge_sample_rows(sheet.name, records, _SAMPLE_FILE_COLUMNS)
            for records in records_by_sample.values()
        ]
        rows = build_settings_rows(sheet, merged_records, "sample", _SAMPLE_FILE_COLUMNS, [])
        for index, row in enumerate(rows):
            row.require_column("reads")
            settings = {**self._parameters, **row.settings}
            steps = {
                "check": check_command.build_step(settings),
                "examples": commands["examples"].build_step(settings),
                "train": train_command.build_step(_add_imagenet_url(self._parameters)),
            }
            records = records_by_sample[row.name]
            if pooling := settings.get(_POOLING_OPTION):
                for record in records:
                    record.fields[_POOLING_OPTION] = pooling.text
            yield PlannedLabelledSample(
                "labelled",
                row.name,
                index,
                row.location,
                {},
                steps,
                labels=[list(records[0].fields), *(list(record.fields.values()) for record in records)],
                sheet_name=sheet.name,
                line_numbers=[record.line_number for record in records],
            )

    def _parse_rows(
        self,
        sheet: StagedSamplesheet,
        records: list[TableRow],
        id_column: str,
        commands: Mapping[str, Command],
        tag_columns: list[str],
    ) -> list[SettingsRow]:
        """Return a sheet's rows, each with the parameters that its own fields do not override."""
        option_columns = {name for command in commands.values() for name in command.options}
        option_columns = option_columns - {"fasta"} | {"shards"}
        rows = build_settings_rows(sheet, records, id_column, option_columns, tag_columns)
        known_columns = [id_column, *tag_columns, *option_columns]
        if unused_columns := find_unknown_columns(sheet.name, records[0].fields, known_columns):
            self.warnings.append(f"{sheet.name}: these columns are not used: {', '.join(unused_columns)}")
        return [replace(row, settings={**self._parameters, **row.settings}) for row in rows]


def _check_pooling(rows: Sequence[SettingsRow]) -> None:
    """Require one value for all samples of an individual, since `recount` applies it to every file."""
    first_rows: dict[str, SettingsRow] = {}
    for row in (row for row in rows if "individual" in row.tags):
        first_row = first_rows.setdefault(row.tags["individual"], row)
        if row.is_flag_set(_POOLING_OPTION) != first_row.is_flag_set(_POOLING_OPTION):
            message = f"expected the same {_POOLING_OPTION} as for {first_row.name}, of the same individual"
            raise InputError(row.location, f"{message}; it has no effect on a file with one SM value")


def _expand_resource_directory(settings: Settings) -> dict[str, Setting]:
    """Replace `resources` with the options that it is the default of, so that Nextflow stages each file."""
    expanded_settings = dict(settings)
    if directory := expanded_settings.pop("resources", None):
        for name, file_name in FILE_NAMES.items():
            path = f"{directory.text.rstrip('/')}/{file_name}"
            expanded_settings.setdefault(name, replace(directory, value=[path]))
    return expanded_settings


def _add_imagenet_url(parameters: Settings) -> Settings:
    """Replace `--init imagenet` with a URL for Nextflow to stage, since a task may have no network access."""
    values = {name: setting.text.lower() for name, setting in parameters.items()}
    architecture = values.get("architecture", "compact")
    if architecture not in REPOSITORIES or values.get("init", "imagenet") != "imagenet":
        return parameters
    url = f"https://huggingface.co/{REPOSITORIES[architecture]}/resolve/main/model.safetensors"
    return {**parameters, "init": Setting(url, "--init imagenet")}


def _parse_shard_count(row: SettingsRow) -> int | None:
    setting = row.settings.get("shards")
    if setting is None:
        return None
    if not setting.text.isdecimal() or not 1 <= int(setting.text) <= MAX_SHARD_COUNT:
        message = f"expected an integer from 1 to {MAX_SHARD_COUNT}, found {setting.text!r}"
        raise InputError(setting.origin, message)
    return int(setting.text)


def _parse_mutation_types(setting: Setting | None) -> list[str]:
    if setting is None:
        return list(map(str, MUTATION_TYPES))
    try:
        return list(map(str, parse_mutation_types(setting.text)))
    except InputError as error:
        raise InputError(setting.origin, error.message) from error
