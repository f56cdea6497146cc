"""The commands' options as pipeline parameters and sheet columns.

They are read from the commands' definitions, so a new option becomes a parameter and a column by itself.
"""

import copy
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import typer

from smalti.core.errors import InputError
from smalti.io.samplesheet import BOOLEAN_VALUES
from smalti.pipeline.file_inputs import FILE_OPTIONS, FileInput, list_locations

PIPELINE_MANAGED_OPTIONS = frozenset({"out", "out_dir", "threads", "shard", "plan", "profile", "plot"})
"""Options that the processes set, and users therefore cannot."""


@dataclass(frozen=True)
class Setting:
    """A parameter or a sheet field as the user wrote it.

    Attributes:
        value: The text, or a list from a parameters file.
        origin: The parameter or field, for error messages.
        base_directories: The directories that a path in `value` may be relative to, in order.
        home_directory: The expansion of `~`.
    """

    value: str | list[str]
    origin: str
    base_directories: tuple[str, ...] = ()
    home_directory: str = "~"

    @property
    def text(self) -> str:
        """The value as one string, with a list joined by commas."""
        return ",".join(self.value) if isinstance(self.value, list) else self.value

    def is_true(self) -> bool:
        """Parse the value as a boolean."""
        boolean = BOOLEAN_VALUES.get(self.text.lower())
        if boolean is None:
            raise InputError(self.origin, f"expected true or false, found {self.value!r}")
        return boolean

    def split_values(self) -> list[str]:
        """Split the value at commas, unless it is a glob with braces."""
        if isinstance(self.value, list):
            return self.value
        return [self.value] if "{" in self.value else [item.strip() for item in self.value.split(",")]


type Settings = Mapping[str, Setting]


@dataclass
class Step:
    """The user's part of one command line.

    Attributes:
        arguments: The options that take no file, quoted for a shell.
        file_inputs: The values of the file options.
    """

    arguments: list[str] = field(default_factory=list)
    file_inputs: list[FileInput] = field(default_factory=list)


def _get_parameter_name(option: Any) -> str:
    return option.opts[0].lstrip("-").replace("-", "_")


def _build_file_input(name: str, prefix: str, value: str, setting: Setting, is_repeatable: bool) -> FileInput:
    file_option = FILE_OPTIONS[name]
    label = None
    if file_option.is_labelled:
        label, _, path = (part.strip() for part in value.partition("="))
        if not label or not path:
            raise InputError(setting.origin, f"expected NAME=FILE, found {value!r}")
        prefix += f"{label}="
        value = path
    return FileInput(
        name=name,
        prefix=prefix,
        value=value,
        origin=setting.origin,
        locations=list_locations(value, setting.base_directories, setting.home_directory),
        is_repeatable=is_repeatable and not file_option.is_labelled,
        index_suffixes=file_option.get_index_suffixes(value),
        is_streamable=file_option.is_streamable,
        accepts_literal=file_option.accepts_literal,
        label=label,
    )


class Command:
    """One command of an executable.

    Attributes:
        options: The Click options that users may set, by parameter name.
        callback: The function that implements the command.
    """

    def __init__(self, click_command: Any) -> None:
        self._click_command = click_command
        self.callback = click_command.callback
        self.options: dict[str, Any] = {
            name: option
            for option in click_command.params
            if (name := _get_parameter_name(option)) not in PIPELINE_MANAGED_OPTIONS
            and (option.param_type_name == "option" or name == "reads")
        }

    def parse_arguments(self, command_line: str) -> dict[str, Any]:
        """Return the value of each option by parameter name, with defaults for those not specified."""
        context = self._click_command.make_context(None, [*shlex.split(command_line), "--out=unused"])
        return {name: context.params[option.name] for name, option in self.options.items()}

    def select_options(self, *names: str) -> Self:
        """Return a copy of the command that has only these options."""
        restricted_command = copy.copy(self)
        restricted_command.options = {name: option for name, option in self.options.items() if name in names}
        return restricted_command

    def drop_options(self, *names: str) -> Self:
        """Return a copy of the command that lacks these options."""
        return self.select_options(*self.options.keys() - names)

    def build_step(self, settings: Settings) -> Step:
        """Validate the settings that this command takes, and return them as a command line."""
        step = Step()
        for name, option in self.options.items():
            if setting := settings.get(name):
                self._add_setting(step, name, option, setting)
        return step

    def _add_setting(self, step: Step, name: str, option: Any, setting: Setting) -> None:
        if getattr(option, "is_flag", False):
            step.arguments += (option.opts if setting.is_true() else option.secondary_opts)[:1]
            return
        # `--name=value` prevents a value that starts with a dash from being parsed as an option.
        prefix = f"{option.opts[0]}=" if option.param_type_name == "option" else ""
        values = setting.split_values() if option.multiple else [setting.text]
        if file_option := FILE_OPTIONS.get(name):
            if setting.text.lower() not in file_option.keywords:
                step.file_inputs += [
                    _build_file_input(name, prefix, value, setting, option.multiple) for value in values
                ]
                return
            values = [setting.text.lower()]
        try:
            option.process_value(typer.Context(self._click_command), values if option.multiple else values[0])
        except typer.BadParameter as error:
            raise InputError(setting.origin, error.message) from error
        step.arguments += [shlex.quote(prefix + value) for value in values]


def list_commands(app: typer.Typer) -> dict[str, Command]:
    """Return an executable's commands by name."""
    command_group: Any = typer.main.get_command(app)
    return {name: Command(command) for name, command in command_group.commands.items()}
