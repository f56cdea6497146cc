import json
import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import smalti
from smalti.cli.pipeline import build_command_registry
from smalti.pipeline.file_inputs import FILE_OPTIONS
from tests.pipeline.nextflow import PROJECT_ROOT
from tools import write_schema

STORED_SCHEMA = json.loads(write_schema.SCHEMA_PATH.read_text())
CONFIG_TEXT = (PROJECT_ROOT / "nextflow.config").read_text()
PARAMETER_COMMANDS = build_command_registry().parameter_commands


def test_schema_has_every_option_of_the_commands():
    assert write_schema.build_schema() == STORED_SCHEMA, "run `make schema`"


def test_schema_has_the_keys_that_nf_schema_requires():
    assert {"$schema", "$id", "title", "description", "type"} <= STORED_SCHEMA.keys()


def test_schema_has_every_parameter_of_the_config_with_its_default():
    params_block = re.search(r"^params \{\n(.*?)^\}", CONFIG_TEXT, re.MULTILINE | re.DOTALL)[1]
    config_defaults = {
        name: json.loads(value.replace("'", '"')) for name, value in re.findall(r"(\w+) = (.*)", params_block)
    }
    schema_defaults = {
        name: definition.get("default", False if definition["type"] == "boolean" else None)
        for group in write_schema.PIPELINE_GROUPS
        for name, definition in STORED_SCHEMA["$defs"][group]["properties"].items()
    }
    assert config_defaults == schema_defaults


@pytest.mark.parametrize("command_name", PARAMETER_COMMANDS)
def test_every_option_that_takes_a_path_is_a_file_option(command_name):
    command = PARAMETER_COMMANDS[command_name]
    path_options = {name for name in command.options if write_schema.get_value_type(command, name) is Path}
    # The plan replaces --resources with the files of its directory.
    assert path_options - {"resources"} <= set(FILE_OPTIONS)


def test_image_pins_every_dependency_at_a_version_that_the_package_allows():
    lines = (PROJECT_ROOT / "containers" / "requirements.txt").read_text().splitlines()
    pinned_versions = dict(line.split("==") for line in lines)
    project = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["dependencies"]):
        pinned_version = pinned_versions[canonicalize_name(requirement.name)]
        assert pinned_version in requirement.specifier, "run `make requirements`"


def test_pipeline_and_image_have_the_version_of_the_package():
    assert set(re.findall(r"(?:version = '|smalti:)([\d.]+)", CONFIG_TEXT)) == {smalti.__version__}
