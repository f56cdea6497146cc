"""Progress of long jobs."""

__lazy_modules__ = ["rich.console", "rich.progress"]

import logging
import sys
import time
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import track

_LOG_INTERVAL_SECONDS = 30

logger = logging.getLogger("smalti")


def track_progress[Item](items: Iterable[Item], total: int | None, label: str) -> Iterator[Item]:
    """Yield `items`, with a progress bar on a terminal and log lines elsewhere, unless the log is quiet.

    Args:
        total: The number of items, or None if it is unknown.
    """
    if sys.stderr.isatty() and logger.isEnabledFor(logging.INFO):
        yield from track(items, label, total, console=Console(stderr=True), transient=True)
        return
    last_log_time = time.monotonic()
    for completed_count, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last_log_time >= _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            logger.info("%s: %d%s", label, completed_count, f" of {total}" if total else "")
