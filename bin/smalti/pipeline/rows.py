"""Samplesheet rows as the option settings of the pipeline's tasks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from smalti.core.errors import InputError
from smalti.io.delimited import TableRow
from smalti.io.samplesheet import check_file_name, check_unique_names, get_field
from smalti.pipeline.options import Setting


@dataclass(frozen=True)
class StagedSamplesheet:
    """A samplesheet that Nextflow has staged into a task's work directory."""

    path: str
    name: str
    """The file name that error messages cite."""
    search_directories: tuple[str, ...]
    """The directories against which a relative path is resolved, in order."""
    home_directory: str
    """The user's home directory, which replaces `~`."""


@dataclass(frozen=True)
class SettingsRow:
    """One sample or cohort, with the options that its row sets."""

    name: str
    location: str
    """The samplesheet, line and name that error messages cite."""
    settings: dict[str, Setting]
    tags: dict[str, str]
    """The values of the columns that group rows, such as `individual` and `match`."""

    def require_column(self, column: str) -> None:
        """Raise InputError unless `column` has a value."""
        if column not in self.settings:
            raise InputError(self.location, f"the column {column} is empty")

    def is_flag_set(self, flag: str) -> bool:
        """Return whether the boolean option `flag` is true."""
        return flag in self.settings and self.settings[flag].is_true()


def build_settings_rows(
    samplesheet: StagedSamplesheet,
    rows: Sequence[TableRow],
    name_column: str,
    option_columns: Collection[str],
    tag_columns: Collection[str],
) -> list[SettingsRow]:
    """Convert samplesheet rows, whose names and tags must be valid in file names, to settings.

    Args:
        samplesheet: The source of `rows`.
        rows: Rows from `read_samplesheet`, one per name.
        name_column: `sample` or `cohort`.
        option_columns: The columns that set the option of the same name. A missing value sets nothing.
        tag_columns: The columns that group rows.
    """
    check_unique_names(samplesheet.name, rows, name_column)
    settings_rows = []
    for row in rows:
        name = row.fields[name_column]
        location = f"{samplesheet.name}, line {row.line_number}"
        check_file_name(name, location)
        location += f" ({name_column} {name})"
        settings = {
            column: Setting(
                value,
                f"{location}, column {column}",
                samplesheet.search_directories,
                samplesheet.home_directory,
            )
            for column, value in row.fields.items()
            if column in option_columns and (column == name_column or get_field(row, column))
        }
        tags = {column: value for column in tag_columns if (value := get_field(row, column))}
        for column, value in tags.items():
            check_file_name(value, f"{location}, column {column}")
        settings_rows.append(SettingsRow(name, location, settings, tags))
    return settings_rows
