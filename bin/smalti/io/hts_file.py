"""An open htslib file, local or remote, whose I/O errors are told apart from corrupt content."""

import ctypes
import errno
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from smalti.core.errors import InputError
from smalti.io import htslib
from smalti.io.remote import raise_network_errors, to_htslib_path

_READ_SIZE = 1 << 14
"""In bytes: no more than the buffer of any htslib stream."""

_EOF_UNSEEKABLE = 2
"""The result of `hts_check_EOF` for a pipe, or for a server that ignores range requests."""


def _describe_errno(error_number: int) -> str:
    return os.strerror(error_number).lower()


class HtsFile:
    """An `htsFile` that is open for reading. Its owner calls `close`.

    Args:
        description: The expected format, such as "VCF or BCF".

    Attributes:
        address: Of the `htsFile`.
        stream_address: Of the `hFILE` that it reads.
        format: One of htslib's `FORMAT_` constants.
        compression: Its `COMPRESSION_` constant.
    """

    def __init__(self, source: str, description: str) -> None:
        self.source = source
        path = to_htslib_path(source)
        with raise_network_errors():
            self.stream_address = htslib.hopen(path, b"r")
            self.address = self.stream_address and htslib.hts_hopen(self.stream_address, path, b"r")
            if not self.address:
                error_number = ctypes.get_errno()
                if self.stream_address:
                    htslib.hclose_abruptly(self.stream_address)
                if error_number == errno.ENOEXEC:
                    raise InputError(source, f"is not a {description} file")
                raise InputError(source, f"cannot be opened: {_describe_errno(error_number)}")
        detected_format = htslib.read_struct(htslib.hts_get_format(self.address), htslib.FORMAT_DTYPE)
        self.format = int(detected_format["format"])
        self.compression = int(detected_format["compression"])

    def close(self) -> None:
        """Close the file. Its addresses become invalid."""
        htslib.hts_close(self.address)

    @contextmanager
    def raise_io_errors(self) -> Iterator[None]:
        """Raise the cause of any read that failed in the block, in place of the block's own outcome."""
        with raise_network_errors():
            try:
                yield
            finally:
                if error_number := htslib.read_struct(self.stream_address, htslib.HFILE_DTYPE)["has_errno"]:
                    raise InputError(self.source, f"cannot be read: {_describe_errno(int(error_number))}")

    def check_end_of_file(self) -> bool:
        """Raise an InputError if the end-of-file marker is missing, and return whether the file can seek."""
        with self.raise_io_errors():
            status: int = htslib.hts_check_eof(self.address)
            if status <= 0:
                raise InputError(self.source, "is truncated: its end-of-file marker is missing")
        return status != _EOF_UNSEEKABLE


def list_index_paths(source: str, suffixes: Sequence[str]) -> list[str]:
    """List the conventional paths or URLs of a file's index, such as `x.bam.bai` and then `x.bai`."""
    file_path, separator, query_string = source.partition("?") if htslib.is_url(source) else (source, "", "")
    stems = (file_path, os.path.splitext(file_path)[0])  # noqa: PTH122
    return [stem + suffix + separator + query_string for stem in stems for suffix in suffixes]


def load_first_index[Index](
    paths: Sequence[str], load_index: Callable[[bytes], Index | None]
) -> tuple[Index | None, str]:
    """Return the first index that loads and its path, or None and an empty string.

    Args:
        load_index: Takes a path for htslib, and returns None if that file is missing or corrupt.
    """
    for path in paths:
        with raise_network_errors():
            index = load_index(to_htslib_path(path))
        if index is not None:
            return index, path
    return None, ""


def read_file_bytes(path: bytes) -> bytes | None:
    """Return the content of a path for htslib, or None if it cannot be read."""
    stream_address = htslib.hopen(path, b"r")
    if not stream_address:
        return None
    buffer = ctypes.create_string_buffer(_READ_SIZE)
    content = bytearray()
    while (size := htslib.hpeek(stream_address, buffer, _READ_SIZE)) > 0:
        content += buffer.raw[:size]
        htslib.hseek(stream_address, size, os.SEEK_CUR)
    htslib.hclose_abruptly(stream_address)
    return bytes(content) if size == 0 else None
