"""The layout and the manifest of a directory of resources."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from smalti.core.errors import InputError, translate_read_errors
from smalti.io.json_files import write_json
from smalti.io.tables import FileFormat

MANIFEST_FORMAT = FileFormat("resources", 1)
MANIFEST_NAME = "manifest.json"

FILE_NAMES = {
    "genes": "genes.parquet",
    "repeats": "repeats.bed.gz",
    "population": "population.vcf.gz",
}
"""By the option that each file is the default of. The names are fixed, so that Nextflow can stage them.

Segmental duplications are absent, since `annotation.segdups` has a mask for each assembly.
"""


@dataclass(frozen=True)
class ManifestEntry:
    """The provenance of one prepared file.

    Attributes:
        source: The publisher's URL, or the path of a site's own file.
        date: The day of preparation, in ISO 8601.
        sha256: Of the prepared file.
    """

    version: str
    source: str
    source_sha256: str
    date: str
    sha256: str


@dataclass
class Manifest:
    """The assembly of a directory, and the resources prepared so far by their keys in `FILE_NAMES`."""

    assembly: str
    resources: dict[str, ManifestEntry] = field(default_factory=dict)

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read the manifest of `directory`."""
        path = directory / MANIFEST_NAME
        if not path.is_file():
            raise InputError(directory, f"has no {MANIFEST_NAME}; create it with `smalti-mosaic resources`")
        try:
            with translate_read_errors(path, "JSON"):
                content = MANIFEST_FORMAT.parse_metadata(path, path.read_bytes())
            entries = {name: ManifestEntry(**entry) for name, entry in content["resources"].items()}
            return cls(content["assembly"], entries)
        except (KeyError, TypeError) as error:
            raise InputError(path, "was not written by `smalti-mosaic resources`") from error

    def write(self, directory: Path) -> None:
        """Replace the manifest of `directory` atomically."""
        write_json(json.loads(MANIFEST_FORMAT.build_metadata(asdict(self))), directory / MANIFEST_NAME)


def find_resource_paths(directory: Path) -> dict[str, Path]:
    """Return the files of a complete directory of resources, by option name."""
    manifest = Manifest.read(directory)
    for name, file_name in FILE_NAMES.items():
        if name not in manifest.resources:
            command = f"smalti-mosaic resources {manifest.assembly}"
            raise InputError(directory, f"is incomplete: {file_name} is missing; resume with `{command}`")
    return {name: directory / file_name for name, file_name in FILE_NAMES.items()}
