"""The QC's record of how a sample was called. Unlike the VCF's command line, it includes the defaults."""

from collections import defaultdict
from dataclasses import fields

from smalti.calling.config import CallingResources
from smalti.calling.output.provenance import list_provenance
from smalti.calling.profile import Profile
from smalti.io.remote import get_file_name


def describe_settings(
    profile: Profile, resources: CallingResources, model_name: str | None, model_digest: str
) -> dict[str, str]:
    """Return the reference, the model, each numeric genotyping option and each resource, by option name.

    Args:
        model_name: The file name of --model; None for the bundled network, or if it is unknown.
    """
    settings = {
        "fasta": get_file_name(resources.reference.path),
        "model": f"{model_name or 'bundled'}, digest {model_digest}",
        "seed": str(profile.sample.seed),
    }
    for field in fields(resources.config):
        if isinstance(value := getattr(resources.config, field.name), int | float):
            settings[field.name] = f"{value:g}"
    file_names_by_option = defaultdict(list)
    for key, resource in list_provenance(profile, resources, model_name, model_digest):
        if key == "resource":
            option, _, file_name = resource.partition(" ")
            file_names_by_option[option].append(file_name)
    return settings | {option: ", ".join(file_names) for option, file_names in file_names_by_option.items()}
