"""Reading URLs through htslib, with retries.

htslib's S3 client never retries, and its HTTP client does not retry a seek. This module registers the URL
scheme `retry:` with htslib, whose streams reconnect at the current offset after any failure. Since it works
beneath htslib's parsers, it covers headers, indexes and records in every format, and pysam too.
"""

import ctypes
import errno
import itertools
import logging
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_void_p
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from smalti.core.errors import InputError, NetworkError, Source
from smalti.io import htslib

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 10
FIRST_RETRY_DELAY = 0.1
"""In seconds. It doubles with each attempt, so that an outage of about 50 seconds is survived."""

_DELAY_JITTER_RANGE = (0.75, 1.25)
"""Keeps the shards of a run from retrying in step."""

_MAX_UNSEEKABLE_ATTEMPTS = 6
"""htslib reports any failure of a first range request as ESPIPE. After this many it is believed."""

_READ_SIZE = 1 << 16
"""In bytes. A connection's buffer is twice this, since libcurl needs room for a whole chunk of its own."""

_PERMANENT_ERRNOS = frozenset(
    {errno.ENOENT, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSYS, errno.EPROTONOSUPPORT, errno.ELOOP}
)
"""htslib's codes for HTTP 401, 403, 404, 405, 410 and 501, an unknown scheme, and a redirect loop."""

_ERRNO_DESCRIPTIONS = {
    errno.EBUSY: "the server is unavailable (HTTP 503)",
    errno.EDESTADDRREQ: "the host name cannot be resolved",
    errno.EINVAL: "the server rejects the request, or limits its rate",
    errno.EIO: "the server fails, or its TLS certificate is not trusted",
    errno.EPIPE: "the connection closes early",
}

_SCHEME = "retry"
_FAILURE = -1

# htslib's own retries would multiply the delays here.
os.environ["HTS_RETRY_MAX"] = "0"


class _PendingError(threading.local):
    """The first exception of this thread's callbacks, which cannot propagate through htslib."""

    error: BaseException | None = None


_pending = _PendingError()


def get_file_name(source: Source) -> str:
    """Return the last component of a path or URL. It has none of a URL's credentials or query."""
    return PurePath(urlsplit(str(source)).path if htslib.is_url(source) else source).name


def to_htslib_path(source: Source) -> bytes:
    """Return the name under which htslib or pysam opens `source`: with retries, if it is a URL.

    Read it within `raise_network_errors`.
    """
    return os.fsencode(f"{_SCHEME}:{source}" if htslib.is_url(source) else source)


@contextmanager
def raise_network_errors() -> Iterator[None]:
    """Raise the error of a remote read that failed in the block, in place of the block's own outcome.

    htslib reports a failed read as corruption or as the end of the file, so that outcome is meaningless.
    """
    try:
        yield
    finally:
        if error := _pending.error:
            _pending.error = None
            raise error


def _check_result(result: int | None) -> int:
    """Return the result of an htslib function, or raise its `errno` if it is NULL or negative."""
    if result is None or result < 0:
        error_number = ctypes.get_errno() or errno.EIO
        raise OSError(error_number, os.strerror(error_number).lower())
    return result


class _RetryingStream:
    """A connection to a URL and an offset into it, which outlives the connection."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._offset = 0
        self._connection: int | None = None

    def connect(self) -> None:
        """Open the URL, or raise an OSError if it is missing or forbidden."""
        self._retry(lambda _connection: 0)

    def disconnect(self) -> None:
        if self._connection:
            htslib.hclose_abruptly(self._connection)
            self._connection = None

    def read(self, buffer_address: int, max_size: int) -> int:
        def read_at_offset(connection: int) -> int:
            # A seek within the connection's buffer is free. It consumes what the previous call peeked at.
            if _seek_connection(connection, self._offset, os.SEEK_SET) < 0:
                return 0
            return _check_result(htslib.hpeek(connection, buffer_address, min(max_size, _READ_SIZE)))

        size = self._retry(read_at_offset)
        self._offset += size
        return size

    def seek(self, offset: int, whence: int) -> int:
        if whence != os.SEEK_SET:
            offset = self._retry(lambda connection: _seek_connection(connection, offset, whence))
        if offset >= 0:
            self._offset = offset
        return offset

    def _retry(self, operation: Callable[[int], int]) -> int:
        """Apply `operation` to the connection, and reconnect with exponential backoff until it succeeds."""
        unseekable_count = 0
        for attempt in itertools.count(1):
            try:
                if not self._connection:
                    self._connection = _check_result(htslib.hopen(os.fsencode(self.url), b"r"))
                    htslib.hfile_set_blksize(self._connection, 2 * _READ_SIZE)
                return operation(self._connection)
            except OSError as error:
                # Credentials may have expired, and a new connection reloads them.
                is_permanent = not self._connection and error.errno in _PERMANENT_ERRNOS
                self.disconnect()
                unseekable_count += error.errno == errno.ESPIPE
                if is_permanent or unseekable_count == _MAX_UNSEEKABLE_ATTEMPTS:
                    raise
                error_message = _ERRNO_DESCRIPTIONS.get(error.errno or 0, error.strerror)
                if attempt == MAX_ATTEMPTS:
                    raise NetworkError(self.url, f"{error_message}, in {attempt} attempts") from error
            logger.debug("%s: %s; retrying", self.url, error_message)
            time.sleep(FIRST_RETRY_DELAY * 2 ** (attempt - 1) * random.uniform(*_DELAY_JITTER_RANGE))
        raise AssertionError


def _seek_connection(connection: int, offset: int, whence: int) -> int:
    """Return the new offset, or -1 with `errno` set to EINVAL if it is outside the file."""
    result: int = htslib.hseek(connection, offset, whence)
    return result if result < 0 and ctypes.get_errno() == errno.EINVAL else _check_result(result)


_streams_by_address: dict[int, _RetryingStream] = {}


def _define_callback(failure_result: int | None, return_type: Any, *argument_types: Any) -> Any:
    """Return a decorator that makes a C callback, which turns an exception into `failure_result`."""

    def decorate(function: Callable[..., int]) -> Any:
        def call_function(*arguments: Any) -> int | None:
            try:
                if _pending.error is None:
                    return function(*arguments)
                error_number = errno.EIO
            except OSError as error:
                error_number = error.errno or errno.EIO
            except BaseException as error:
                _pending.error = error
                error_number = errno.EIO
            ctypes.set_errno(error_number)
            return failure_result

        return ctypes.CFUNCTYPE(return_type, *argument_types, use_errno=True)(call_function)

    return decorate


@_define_callback(None, c_void_p, c_char_p, c_char_p)
def _open_stream(path: bytes, _mode: bytes) -> int:
    stream = _RetryingStream(os.fsdecode(path).removeprefix(f"{_SCHEME}:"))
    stream.connect()
    address = _check_result(htslib.hfile_init(htslib.HFILE_SIZE, b"r", _READ_SIZE))
    htslib.view_struct(address, htslib.HFILE_DTYPE)["backend"] = _BACKEND.ctypes.data
    _streams_by_address[address] = stream
    return address


@_define_callback(_FAILURE, c_ssize_t, c_void_p, c_void_p, c_size_t)
def _read_stream(address: int, buffer_address: int, max_size: int) -> int:
    stream = _streams_by_address[address]
    try:
        return stream.read(buffer_address, max_size)
    except OSError as error:
        if error.errno == errno.ESPIPE:
            raise NetworkError(stream.url, "the server does not answer range requests") from error
        raise InputError(stream.url, f"can no longer be read: {error.strerror}") from error


@_define_callback(_FAILURE, c_int64, c_void_p, c_int64, c_int)
def _seek_stream(address: int, offset: int, whence: int) -> int:
    return _streams_by_address[address].seek(offset, whence)


@ctypes.CFUNCTYPE(c_int, c_void_p)
def _close_stream(address: int) -> int:
    _streams_by_address.pop(address).disconnect()
    return 0


def _build_struct(dtype: np.dtype[np.void], **members: Any) -> Any:
    """Return one C struct whose members are the addresses of `members`."""
    struct = np.zeros(1, dtype)
    for name, member in members.items():
        struct[name] = ctypes.cast(member, c_void_p).value
    return struct


_BACKEND = _build_struct(htslib.BACKEND_DTYPE, read=_read_stream, seek=_seek_stream, close=_close_stream)
_PROVIDER_NAME = c_char_p(b"smalti")
# Declared local, since htslib would look for a remote file's index in the working directory.
_SCHEME_HANDLER = _build_struct(
    htslib.SCHEME_HANDLER_DTYPE,
    open=_open_stream,
    isremote=htslib.hfile_always_local,
    provider=_PROVIDER_NAME,
)
_SCHEME_NAME = _SCHEME.encode()
htslib.hfile_has_plugin(b"libcurl")  # Creates htslib's table of schemes.
htslib.hfile_add_scheme_handler(_SCHEME_NAME, _SCHEME_HANDLER.ctypes.data)
