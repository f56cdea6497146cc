"""Update nextflow_schema.json from the commands' options.

The groups in `PIPELINE_GROUPS` hold the pipeline's own parameters, and are edited in the file itself.
"""

import enum
import json
import typing
from pathlib import Path
from typing import Any

from smalti.cli.pipeline import build_command_registry
from smalti.pipeline.file_inputs import FILE_OPTIONS
from smalti.pipeline.options import Command

SCHEMA_PATH = Path(__file__).parent.parent / "nextflow_schema.json"
PIPELINE_GROUPS = ("inputs", "deployment")
_COLUMN_ONLY_OPTIONS = {"sample", "reads", "index", "vcf"}
_GROUP_TITLES = {
    "call": "Calling",
    "spectrum": "Spectra",
    "recount": "Tissues",
    "count": "Counting",
    "fit": "Fitting",
    "train": "Training",
}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number"}


def get_value_type(command: Command, name: str) -> Any:
    """Return the type of one value of the option `name`: the `X` of `X | None` or `list[X]`."""
    annotation = typing.get_type_hints(command.callback)[command.options[name].name]
    while True:
        if isinstance(annotation, typing.TypeAliasType):
            annotation = annotation.__value__
        elif typing.get_args(annotation) and typing.get_origin(annotation) is not typing.Literal:
            annotation = next(member for member in typing.get_args(annotation) if member is not type(None))
        else:
            return annotation


def _describe_option(command: Command, name: str) -> dict[str, Any]:
    option = command.options[name]
    value_type = get_value_type(command, name)
    definition: dict[str, Any] = {"type": _JSON_TYPES.get(value_type, "string"), "description": option.help}
    if name in FILE_OPTIONS:
        definition["format"] = "file-path-pattern" if option.multiple else "file-path"
    elif value_type is Path:
        definition["format"] = "directory-path"
    if typing.get_origin(value_type) is typing.Literal:
        definition["enum"] = list(typing.get_args(value_type))
    elif isinstance(value_type, enum.EnumType):
        definition["enum"] = [member.value for member in value_type]
    if option.default not in (None, "", [], ()) and option.default is not False:
        definition["default"] = option.default
    return definition


def build_schema() -> dict[str, Any]:
    """Return the stored schema with one regenerated group for each command."""
    stored_schema = json.loads(SCHEMA_PATH.read_text())
    groups = {key: stored_schema["$defs"][key] for key in PIPELINE_GROUPS}
    listed_names = {name for group in groups.values() for name in group["properties"]}
    for command_name, command in build_command_registry().parameter_commands.items():
        names = [name for name in command.options if name not in _COLUMN_ONLY_OPTIONS | {"fasta"}]
        shared_flags = ", ".join(f"--{name}" for name in names if name in listed_names)
        groups[command_name] = {
            "title": _GROUP_TITLES[command_name],
            "type": "object",
            "description": f"The options of `{command_name}`"
            + (f", with {shared_flags} above." if shared_flags else "."),
            "properties": {
                name: _describe_option(command, name) for name in names if name not in listed_names
            },
        }
        listed_names.update(names)
    return stored_schema | {"$defs": groups, "allOf": [{"$ref": f"#/$defs/{key}"} for key in groups]}


if __name__ == "__main__":
    SCHEMA_PATH.write_text(json.dumps(build_schema(), indent=2) + "\n")
