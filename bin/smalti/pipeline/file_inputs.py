"""The options that take files, which Nextflow must stage for a task.

A task may have no shared file system, so Nextflow resolves the paths. A `FileInput` tells it which
locations to try and which indexes to stage with the file.

To add a file option, list it in `FILE_OPTIONS` and declare it as an input of the processes that use it.
"""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

type IndexSuffixes = Mapping[str, tuple[str, ...]]
"""For each index of a file, its possible suffixes in order of preference.

The key completes the name of a process input: `fai` of the option `fasta` is the input `fasta_fai`.
"""

_URL_PATTERN = re.compile(r"(?P<authority>[a-z][a-z0-9+]*://[^/]*)(?P<path>.*)", re.IGNORECASE | re.DOTALL)
_BAM_INDEXES = {"index": (".csi", ".bai", ".crai")}
_CRAM_INDEXES = {"index": (".crai", ".csi", ".bai")}
_VCF_INDEXES = {"index": (".csi", ".tbi")}
_FASTA_INDEXES = {"fai": (".fai",), "gzi": (".gzi",)}


@dataclass(frozen=True)
class FileOption:
    """How the value of a file option reaches a task.

    Attributes:
        index_suffixes: The indexes to look for in the file's directory.
        is_streamable: Whether htslib reads a URL by byte range, so that it need not be downloaded.
        keywords: Values that the command accepts instead of a file.
        accepts_literal: Whether a value that matches no file is passed on as text, such as a list of names.
        is_labelled: Whether each value has the form `LABEL=PATH`.
    """

    index_suffixes: IndexSuffixes = field(default_factory=dict)
    is_streamable: bool = False
    keywords: tuple[str, ...] = ()
    accepts_literal: bool = False
    is_labelled: bool = False

    def get_index_suffixes(self, path: str) -> IndexSuffixes:
        """Return the indexes of `path`. A CRAM must not get the `.bai` of a BAM with the same stem."""
        return _CRAM_INDEXES if path.lower().endswith(".cram") else self.index_suffixes


FILE_OPTIONS = {
    "reads": FileOption(_BAM_INDEXES, is_streamable=True),
    "index": FileOption(is_streamable=True),
    "fasta": FileOption(_FASTA_INDEXES),
    "ancestral": FileOption(_FASTA_INDEXES),
    "vcf": FileOption(_VCF_INDEXES, is_streamable=True),
    "candidates": FileOption(_VCF_INDEXES, is_streamable=True),
    "hotspots": FileOption(),
    "population": FileOption(_VCF_INDEXES, is_streamable=True),
    "normals": FileOption(_VCF_INDEXES),
    "samples": FileOption(accepts_literal=True),
    "rates": FileOption(keywords=("flat",)),
    "init": FileOption(keywords=("default", "imagenet", "scratch")),
    "covariate": FileOption(is_labelled=True),
    "regions": FileOption(),
    "exclude": FileOption(),
    "model": FileOption(),
    "repeats": FileOption(),
    "segdups": FileOption(keywords=("none",)),
    "genes": FileOption(),
    "features": FileOption(),
}


@dataclass(frozen=True)
class FileInput:
    """One value of a file option, as modules/launch/resolve.nf reads it.

    Attributes:
        name: The option's parameter name, which is also the name of the process input.
        prefix: What precedes the value on a command line: `--regions=`, or nothing for an argument.
        value: The value as the user wrote it.
        origin: The parameter or sheet field that holds the value, for error messages.
        locations: The absolute paths or URLs to try, in order.
        is_repeatable: Whether the option takes several files, and so accepts a glob.
        label: The text before `=` in the value of a labelled option, which `prefix` also ends with.
    """

    name: str
    prefix: str
    value: str
    origin: str
    locations: list[str]
    is_repeatable: bool
    index_suffixes: IndexSuffixes
    is_streamable: bool
    accepts_literal: bool
    label: str | None


def list_locations(path: str, base_directories: Sequence[str], home_directory: str) -> list[str]:
    """List the absolute paths or URLs that `path` may refer to.

    Args:
        path: A path or URL as the user wrote it.
        base_directories: The local or remote directories that it may be relative to, in order.
        home_directory: The expansion of `~`.
    """
    path = path.removeprefix("file://")
    if _URL_PATTERN.match(path):
        return [path]
    if path.startswith("~/"):
        path = home_directory + path.removeprefix("~")
    return list(dict.fromkeys(_join_path(directory, path) for directory in base_directories))


def _join_path(directory: str, path: str) -> str:
    url_match = None if path.startswith("/") else _URL_PATTERN.match(directory)
    if url_match:
        return url_match["authority"] + _join_path(url_match["path"], path)
    return posixpath.normpath(posixpath.join(directory or "/", path))
