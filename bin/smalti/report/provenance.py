"""The report's record of how its results were made: the date, settings and software versions."""

import itertools
import json
import platform
from collections import defaultdict
from collections.abc import Mapping
from importlib import metadata

from pysam.version import __htslib_version__

from smalti import __version__
from smalti.core.errors import Source
from smalti.core.files import write_atomically
from smalti.report.contents import ReportContents
from smalti.report.formatting import format_list

_REPORTED_LIBRARIES = ("numba", "numpy", "pyarrow", "pysam", "scipy", "torch")


def collect_versions(contents: ReportContents) -> dict[str, str]:
    """Return the version of each program and library, by name."""
    smalti_versions = {__version__, *(sample.qc["smalti_version"] for sample in contents.samples)}
    libraries = itertools.chain.from_iterable(
        metadata.distributions(name=name) for name in _REPORTED_LIBRARIES
    )
    return {
        "Smalti": ", ".join(sorted(smalti_versions)),
        **contents.run.versions,
        "Python": platform.python_version(),
        "htslib": __htslib_version__,
        **{library.name: library.version for library in libraries},
    }


def write_versions(versions: Mapping[str, str], path: Source) -> None:
    """Write `versions` as a YAML mapping. A JSON string is also a YAML string."""
    lines = [f"{json.dumps(name)}: {json.dumps(version)}\n" for name, version in versions.items()]
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("".join(lines), encoding="utf-8")


def collect_calling_settings(contents: ReportContents) -> dict[str, str]:
    """Return each setting of `call`, defaults included. A value that differs names its samples."""
    samples_by_setting: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for sample in contents.samples:
        for name, value in sample.qc["settings"].items():
            samples_by_setting[name][value].append(sample.name)
    return {
        name: "; ".join(
            value if len(sample_names) == len(contents.samples) else f"{value} ({format_list(sample_names)})"
            for value, sample_names in samples_by_value.items()
        )
        for name, samples_by_value in samples_by_setting.items()
    }


def summarize_provenance(contents: ReportContents) -> dict[str, object]:
    """Return the run's date, reference and model, by label, as far as they are known."""
    settings = collect_calling_settings(contents)
    values = {
        "Date": contents.run.result_date,
        "Reference": settings.get("fasta") or contents.run.parameters.get("fasta"),
        "Model": settings.get("model"),
    }
    return {label: value for label, value in values.items() if value}
