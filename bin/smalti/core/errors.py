"""Errors that commands print as one line, without a traceback."""

import errno
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

Source = str | PathLike[str]
"""A path or a URL. URLs must stay `str`, since `pathlib` collapses their double slash."""


class SmaltiError(Exception):
    """An error whose cause lies outside the program."""

    exit_status = 1


class InputError(SmaltiError):
    """An invalid file or option. `source` names it, and `message` says what is wrong with it."""

    def __init__(self, source: Source, message: str) -> None:
        super().__init__(source, message)
        self.source = source
        self.message = message

    def __str__(self) -> str:
        return f"{self.source}: {self.message}"


class NetworkError(SmaltiError):
    """A URL that stays unreachable. The file may be sound, so the pipeline retries this exit status."""

    exit_status = os.EX_TEMPFAIL

    def __init__(self, url: str, reason: str) -> None:
        super().__init__(f"{url}: network failure: {reason}")


class DiskFullError(SmaltiError):
    """A write that failed for lack of space, or at a quota or a limit on file size."""

    def __init__(self, destination: Source, error: OSError) -> None:
        reason = os.strerror(error.errno or errno.ENOSPC).lower()
        super().__init__(f"{destination}: cannot be written: the disk is full ({reason})")


class UnsupportedVersionError(SmaltiError):
    """A library whose internals Smalti depends on is installed at an untested version."""

    def __init__(self, library: str, installed_version: str, supported_versions: str) -> None:
        super().__init__(f"{library} {installed_version} is not supported; install {supported_versions}")


@contextmanager
def translate_read_errors(source: Source, description: str) -> Iterator[None]:
    """Raise an `InputError` that names `source` when a library fails to read it.

    Args:
        description: What the file was read as, such as "a FASTA".
    """
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(source, "no such file") from error
    except UnicodeDecodeError as error:
        raise InputError(source, f"cannot be read as {description}: it is not UTF-8 text") from error
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise InputError(source, f"cannot be read as {description}: {error}") from error
