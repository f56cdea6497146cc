"""The header's record of how a sample was called.

It describes one `call` command, whether that command, the stages or the pipeline ran. So it omits the options
that do not change the results, and names each file without its directory, which differs in a pipeline's task.
"""

import shlex
from collections.abc import Iterator
from dataclasses import fields

from smalti.annotation.annotator import AnnotationPaths
from smalti.annotation.segdups import NO_SEGDUPS
from smalti.calling.config import CallingConfig, CallingResources
from smalti.calling.profile import Profile
from smalti.io.remote import get_file_name
from smalti.io.vcf_reader import expand_globs

_BUNDLED = "bundled"

type Option = tuple[str, object]
"""An option's name, with underscores and no leading dashes, and one value."""


def _list_resource_files(paths: AnnotationPaths) -> Iterator[Option]:
    for field in fields(paths):
        value = getattr(paths, field.name) or []
        for pattern in value if isinstance(value, list | tuple) else [value]:
            sources = [pattern] if str(pattern).lower() == NO_SEGDUPS else expand_globs([pattern])
            yield from ((field.name, get_file_name(source)) for source in sources)


def _list_config_options(config: CallingConfig) -> Iterator[Option]:
    for field in fields(config):
        value = getattr(config, field.name)
        if isinstance(value, AnnotationPaths):
            yield from _list_resource_files(value)
        elif value != field.default:
            yield field.name, get_file_name(value) if isinstance(value, str) else value


def _format_command(profile: Profile, resources: CallingResources, model_name: str | None) -> str:
    sample = profile.sample
    input_names = dict(profile.input_names)
    arguments = ["smalti-mosaic", "call", input_names.pop("reads", "READS")]
    if sample.is_pooled:
        arguments.append("--pool-read-groups")
    options: list[Option] = [
        ("fasta", get_file_name(resources.reference.path)),
        ("sample", sample.name),
        *sorted(input_names.items()),
        ("sex", sample.sex if sample.is_sex_specified else None),
        ("depth", sample.depth.expected_depth if sample.is_depth_specified else None),
        ("platform", sample.platform.name if sample.is_platform_specified else None),
        ("seed", sample.seed or None),
        ("model", model_name),
        *_list_config_options(resources.config),
    ]
    for name, value in options:
        if value is not None:
            arguments += [f"--{name.replace('_', '-')}", str(value)]
    return shlex.join(arguments)


def list_resources(config: CallingConfig) -> list[tuple[str, str]]:
    """Return the header's key and value for each resource."""
    resource_files = [
        ("rates", get_file_name(config.rates or _BUNDLED)),
        *([] if config.resources.segdups else [("segdups", _BUNDLED)]),
        *_list_resource_files(config.resources),
    ]
    return [("resource", f"{option} {name}") for option, name in resource_files]


def list_provenance(
    profile: Profile, resources: CallingResources, model_name: str | None, model_digest: str
) -> list[tuple[str, str]]:
    """Return the header's keys and values for the command, the model and each resource.

    Args:
        model_name: The file name of --model; None for the bundled network, or if it is unknown.
    """
    return [
        ("command", _format_command(profile, resources, model_name)),
        ("model", model_digest),
        *list_resources(resources.config),
    ]
