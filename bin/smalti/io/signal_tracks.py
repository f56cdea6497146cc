"""Values along a genome, from a bigWig, a bedGraph or a BED, under the reference's contig names."""

import logging
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source
from smalti.genome.assembly import check_declared_lengths, check_shared_contig
from smalti.genome.reference import Reference
from smalti.genome.regions import IntervalArray, merge_intervals
from smalti.io.bedgraph import read_bedgraph_records
from smalti.io.bigwig import NO_VALUES, BigWigReader, ValuedIntervals, is_bigwig

logger = logging.getLogger(__name__)


class SignalTrack(Protocol):
    """A track that any number of threads may read."""

    path: Source
    is_indicator: bool
    """Whether the track is 1 in its intervals and 0 elsewhere. Otherwise other positions have no value."""
    covered_base_count: int

    def fetch_intervals(self, contig: str, start: int, end: int) -> ValuedIntervals:
        """Fetch the finite values in the 0-based range `[start, end)`."""


class _BigWigTrack:
    is_indicator = False

    def __init__(self, path: Source, reference: Reference) -> None:
        self.path = path
        self._reader = BigWigReader(path)
        self.covered_base_count = self._reader.covered_base_count
        check_shared_contig(path, self._reader.lengths, reference.path, reference.lengths)
        check_declared_lengths(path, self._reader.lengths, reference)
        self._aliases = {reference.contigs.resolve_alias(alias): alias for alias in self._reader.lengths}

    def fetch_intervals(self, contig: str, start: int, end: int) -> ValuedIntervals:
        alias = self._aliases.get(contig)
        return self._reader.fetch_intervals(alias, start, end) if alias else NO_VALUES


class _TextTrack:
    """A bedGraph or a BED, held in memory."""

    def __init__(self, path: Source, reference: Reference) -> None:
        self.path = path
        records = read_bedgraph_records(path, reference)
        self.is_indicator = all(values is None for _, values in records.values())
        self._intervals = {
            contig: _merge_indicators(intervals)
            if values is None
            else self._sort_values(contig, intervals, values)
            for contig, (intervals, values) in records.items()
        }
        self.covered_base_count = sum(
            int((ends - starts).sum()) for starts, ends, _ in self._intervals.values()
        )
        if not self.covered_base_count:
            raise InputError(path, "covers no base")
        if self.is_indicator:
            logger.info("%s has no values, so it is read as 1 inside its intervals and 0 outside", path)

    def _sort_values(
        self, contig: str, intervals: IntervalArray, values: NDArray[np.float32]
    ) -> ValuedIntervals:
        rows = np.flatnonzero(np.isfinite(values) & (intervals[:, 0] < intervals[:, 1]))
        rows = rows[np.argsort(intervals[rows, 0], kind="stable")]
        starts, ends = intervals[rows].T.copy()
        if (is_overlapping := starts[1:] < ends[:-1]).any():
            position = starts[1:][is_overlapping.argmax()] + 1
            raise InputError(
                self.path, f"has two values at {contig}:{position}; a bedGraph must not overlap itself"
            )
        return ValuedIntervals(starts, ends, values[rows])

    def fetch_intervals(self, contig: str, start: int, end: int) -> ValuedIntervals:
        return self._intervals.get(contig, NO_VALUES).clip(start, end)


def _merge_indicators(intervals: IntervalArray) -> ValuedIntervals:
    starts, ends = merge_intervals(intervals).T.copy()
    return ValuedIntervals(starts, ends, np.ones(len(starts), np.float32))


def open_signal_track(path: Source, reference: Reference) -> SignalTrack:
    """Open a bigWig, or else read a bedGraph or a BED."""
    return _BigWigTrack(path, reference) if is_bigwig(path) else _TextTrack(path, reference)
