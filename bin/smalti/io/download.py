"""Downloads of gzipped files that resume after a failure, and are verified before they are used."""

import gzip
import hashlib
import http.client
import logging
import time
import urllib.error
import urllib.request
import zlib
from http import HTTPStatus
from pathlib import Path

from smalti.core.errors import InputError, NetworkError
from smalti.core.progress import track_progress
from smalti.io import remote

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 20
_TIMEOUT_SECONDS = 60
_TRANSIENT_CLIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_NETWORK_ERRORS = (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError)


def compute_digest(path: Path, algorithm: str = "sha256") -> str:
    """Return the hexadecimal digest of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()


def _get_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _append_remainder(url: str, path: Path) -> None:
    """Request the bytes of `url` that `path` lacks, and append them."""
    offset = _get_size(path)
    request = urllib.request.Request(url, headers={"Range": f"bytes={offset}-"} if offset else {})
    with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
        chunk_count = -(-response.length // _CHUNK_BYTES) if response.length else None
        chunks = iter(lambda: response.read(_CHUNK_BYTES), b"")
        # A server that ignores the range sends the whole file.
        with path.open("ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
            file.writelines(track_progress(chunks, chunk_count, f"{url.rpartition('/')[2]}, MiB"))
        if response.length:
            raise ConnectionError(f"the connection closes {response.length:,} bytes early")


def fetch_url(url: str, path: Path) -> None:
    """Complete the file at `path` from an HTTP URL, with exponential backoff while no bytes arrive."""
    max_size = _get_size(path)
    failure_count = 0
    while True:
        try:
            return _append_remainder(url, path)
        except urllib.error.HTTPError as error:
            error.close()
            error_message = f"HTTP {error.code} {error.reason}"
            if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and path.exists():
                return None
            if error.code < HTTPStatus.INTERNAL_SERVER_ERROR and error.code not in _TRANSIENT_CLIENT_STATUSES:
                raise InputError(url, f"cannot be downloaded: {error_message}") from error
        except _NETWORK_ERRORS as error:
            error_message = str(getattr(error, "reason", error))
        failure_count = 1 if _get_size(path) > max_size else failure_count + 1
        max_size = max(max_size, _get_size(path))
        if failure_count == remote.MAX_ATTEMPTS:
            raise NetworkError(
                url, f"{error_message}, in {failure_count} attempts; run the command again to resume"
            )
        logger.debug("%s: %s; retrying", url, error_message)
        time.sleep(remote.FIRST_RETRY_DELAY * 2 ** (failure_count - 1))


def _find_corruption(path: Path, expected_md5: str | None) -> str | None:
    """Describe how a download fails its MD5, or without one its gzip CRCs; return None if it is intact."""
    if expected_md5:
        md5 = compute_digest(path, "md5")
        return None if md5 == expected_md5 else f"MD5 mismatch: expected {expected_md5}, found {md5}"
    try:
        with gzip.open(path) as file:
            while file.read(_CHUNK_BYTES):
                pass
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        return f"invalid gzip data: {error}"
    return None if _get_size(path) else "it is empty"


def download_gzip(url: str, path: Path, expected_md5: str | None = None) -> None:
    """Download a gzipped file, resuming from any bytes at `path`, and verify it.

    Args:
        expected_md5: The publisher's checksum, if there is one.
    """
    # The bytes of an earlier run may be from another version of the file, so they get a second attempt.
    for _ in range(2 if path.exists() else 1):
        fetch_url(url, path)
        corruption = _find_corruption(path, expected_md5)
        if corruption is None:
            return
        path.unlink()
    raise InputError(url, f"the download is corrupt: {corruption}")
