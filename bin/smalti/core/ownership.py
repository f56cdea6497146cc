"""Recognition of the files that Smalti wrote, which are the only ones that it replaces."""

import gzip
import os
import zlib
from collections.abc import Collection
from pathlib import Path

from smalti.core.errors import InputError

_VCF_SUFFIXES = (".vcf", ".vcf.gz", ".vcf.bgz")
_VCF_MARKERS = (b"##source=smalti", b"from a Smalti rate model")
"""`annotate` keeps its input's header, and adds the second in the description of a field."""
_METADATA_MARKER = b'"smalti_version"'
_PARQUET_TRAILER_BYTES = 8
"""The footer's length as four bytes, and the magic number."""
_MAX_SEARCHED_BYTES = 1 << 24


def _has_vcf_marker(path: Path) -> bool:
    with (open if path.suffix.lower() == ".vcf" else gzip.open)(path, "rb") as file:
        while (line := file.readline(_MAX_SEARCHED_BYTES)).startswith(b"##"):
            if any(marker in line for marker in _VCF_MARKERS):
                return True
    return False


def _has_parquet_marker(path: Path) -> bool:
    with path.open("rb") as file:
        footer_end = file.seek(-_PARQUET_TRAILER_BYTES, os.SEEK_END)
        footer_length = int.from_bytes(file.read(4), "little")
        file.seek(footer_end - footer_length)
        return _METADATA_MARKER in file.read(footer_length)


def _is_own_file(path: Path) -> bool | None:
    """Return whether Smalti wrote a file; None if its format, such as TSV, does not record that."""
    name = path.name.lower()
    try:
        if name.endswith(_VCF_SUFFIXES):
            return _has_vcf_marker(path)
        if name.endswith(".parquet"):
            return _has_parquet_marker(path)
        if name.endswith(".json"):
            with path.open("rb") as file:
                return _METADATA_MARKER in file.read(_MAX_SEARCHED_BYTES) or None
    except (OSError, EOFError, zlib.error):
        return False
    return None


def check_ownership(output_paths: Collection[Path]) -> None:
    """Raise an InputError if one of a command's outputs would replace another program's file.

    A sidecar that records no writer is Smalti's if another output of the set exists, and is. Such a file
    that is the only output was named by the user, and is replaced.
    """
    ownership = {path: _is_own_file(path) for path in output_paths if path.is_file() and path.stat().st_size}
    has_sidecars = len({path.suffix for path in output_paths}) > 1
    may_replace_unmarked = not has_sidecars or any(ownership.values())
    for path, is_own in ownership.items():
        if is_own is False or (is_own is None and not may_replace_unmarked):
            raise InputError(path, "exists, and is not a Smalti output; remove it or specify another --out")
