"""Temporary directories that are removed on a signal, and that tell a full disk from other failures."""

import errno
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from smalti.core.errors import DiskFullError, Source

DISK_FULL_ERRNOS = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EFBIG})

_PROBE_SIZE = 1 << 20
"""In bytes: more than a library frees by deleting an index that it failed to write."""

_TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_SIGNAL_EXIT_STATUS_BASE = 128

termination_lock = threading.RLock()
"""A signal ends the process only while this is free. Hold it to make several file operations indivisible."""

_live_directories: set[Path] = set()


def _check_free_space(directory: Path, description: Source) -> None:
    """Raise a DiskFullError if `directory` takes no more data. Unlike `statvfs`, this sees quotas."""
    try:
        with tempfile.TemporaryFile(dir=directory) as probe_file:
            probe_file.write(os.urandom(_PROBE_SIZE))
            probe_file.flush()
            os.fsync(probe_file.fileno())
    except OSError as error:
        if error.errno in DISK_FULL_ERRNOS:
            raise DiskFullError(description, error) from error


@contextmanager
def create_temporary_directory(
    parent: Path | None = None, output_path: Source | None = None
) -> Iterator[Path]:
    """Yield a new directory, and remove it on exit.

    If the block fails and the disk is full, a DiskFullError replaces its exception, since libraries
    report a failed write in many ways, and often without its cause.

    Args:
        parent: None is the system's temporary directory.
        output_path: The file that a DiskFullError names, if not the directory.
    """
    with termination_lock:
        directory = Path(tempfile.mkdtemp(prefix=".smalti-", dir=parent))
        _live_directories.add(directory)
    try:
        yield directory
    except Exception:
        # This replaces the error of a nested directory too, whose path is a temporary one.
        _check_free_space(directory, output_path or directory.parent)
        raise
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        _live_directories.discard(directory)


def _exit_after_signal(wakeup_descriptor: int) -> None:
    while (signal_number := ord(os.read(wakeup_descriptor, 1))) not in _TERMINATION_SIGNALS:
        pass
    with termination_lock:
        for directory in list(_live_directories):
            # The other threads are still running, and cannot create files in a renamed directory.
            with suppress(OSError):
                shutil.rmtree(directory.rename(f"{directory}-removed"), ignore_errors=True)
        os._exit(_SIGNAL_EXIT_STATUS_BASE + signal_number)


def handle_termination_signals() -> None:
    """Make SIGTERM, SIGINT and SIGHUP remove the temporary directories and end the process at once.

    A thread does so, because Python runs a signal handler only when the main thread leaves its kernel.
    """
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(write_descriptor, False)
    signal.set_wakeup_fd(write_descriptor)
    for signal_number in _TERMINATION_SIGNALS:
        # `nohup` and a shell's background jobs ignore some of them.
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, lambda *_: None)
    threading.Thread(target=_exit_after_signal, args=(read_descriptor,), daemon=True).start()
