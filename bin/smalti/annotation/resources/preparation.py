"""Filling a directory of resources, from downloads and from files that a site already has."""

import datetime
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from smalti.annotation.resources.conversion import CONVERTERS
from smalti.annotation.resources.directory import FILE_NAMES, MANIFEST_NAME, Manifest, ManifestEntry
from smalti.annotation.resources.publications import PUBLICATIONS, Publication
from smalti.core.errors import InputError
from smalti.io.download import compute_digest, download_gzip, fetch_url

logger = logging.getLogger(__name__)

_DOWNLOAD_DIRECTORY_NAME = ".smalti-downloads"


def _open_manifest(directory: Path, assembly: str) -> Manifest:
    """Return the manifest of `directory`, which is created unless that would replace other files."""
    if (directory / MANIFEST_NAME).exists():
        manifest = Manifest.read(directory)
        if manifest.assembly != assembly:
            raise InputError(directory, f"holds resources for {manifest.assembly}; specify another --out")
        return manifest
    for file_name in FILE_NAMES.values():
        if (directory / file_name).exists():
            raise InputError(
                directory / file_name, "exists, and is not a Smalti output; specify another --out"
            )
    manifest = Manifest(assembly)
    manifest.write(directory)
    return manifest


def _apply_mirror(url: str, mirror_url: str | None) -> str:
    return f"{mirror_url.rstrip('/')}/{url.partition('://')[2]}" if mirror_url else url


def _fetch_md5(checksums_url: str, path: Path) -> str:
    """Return the checksum that the file at `checksums_url` lists for the name of `path`."""
    checksums_path = path.with_name("checksums.txt")
    checksums_path.unlink(missing_ok=True)
    fetch_url(checksums_url, checksums_path)
    for line in checksums_path.read_text(errors="replace").splitlines():
        checksum, _, listed_path = line.partition(" ")
        if listed_path.strip(" *").removeprefix("./") == path.name:
            return checksum.lower()
    raise InputError(checksums_url, f"lists no checksum for {path.name}")


def _download_publication(publication: Publication, directory: Path, mirror_url: str | None) -> Path:
    """Download a file and its index to `directory`, and return the path of the file."""
    url = _apply_mirror(publication.url, mirror_url)
    path = directory / url.rpartition("/")[2]
    directory.mkdir(parents=True, exist_ok=True)
    logger.info("Downloading %s", url)
    checksums_url = publication.checksums_url
    download_gzip(url, path, checksums_url and _fetch_md5(_apply_mirror(checksums_url, mirror_url), path))
    if suffix := publication.index_suffix:
        download_gzip(url + suffix, Path(f"{path}{suffix}"))
    return path


def prepare_resources(
    assembly: str, directory: Path, local_paths: Mapping[str, Path], mirror_url: str | None = None
) -> None:
    """Prepare each resource that `directory` lacks, or whose checksum differs from its manifest's.

    Args:
        assembly: A key of `PUBLICATIONS`.
        local_paths: Files to use in place of downloads, by the keys of `FILE_NAMES`.
        mirror_url: A server that has the file of each `https://HOST/PATH` at `mirror_url/HOST/PATH`.
    """
    if mirror_url is not None and urlsplit(mirror_url).scheme not in ("http", "https"):
        raise InputError("--mirror", f"expected an http or https URL, found {mirror_url!r}")
    for path in local_paths.values():
        if not path.is_file():
            raise InputError(path, "no such file")
    manifest = _open_manifest(directory, assembly)
    download_directory = directory / _DOWNLOAD_DIRECTORY_NAME
    # Local files are first, so that an invalid one is reported before any download.
    for name in sorted(FILE_NAMES, key=lambda name: name not in local_paths):
        output_path = directory / FILE_NAMES[name]
        entry = manifest.resources.get(name)
        if source_path := local_paths.get(name):
            version = source_path.name
            source = str(source_path.absolute())
        elif entry and output_path.is_file() and compute_digest(output_path) == entry.sha256:
            logger.info("%s is up to date", output_path)
            continue
        else:
            publication = PUBLICATIONS[assembly][name]
            source_path = _download_publication(publication, download_directory, mirror_url)
            version = publication.version
            source = publication.url
        logger.info("Preparing %s", output_path)
        source_digest = compute_digest(source_path)
        CONVERTERS[name](source_path, output_path)
        date = datetime.date.today().isoformat()
        manifest.resources[name] = ManifestEntry(
            version, source, source_digest, date, compute_digest(output_path)
        )
        manifest.write(directory)
    shutil.rmtree(download_directory, ignore_errors=True)
