"""A cohort's VCFs, read one window of the genome at a time."""

import os
import tempfile
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import Source
from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.genome.assembly import check_shared_contig
from smalti.genome.contigs import format_names
from smalti.genome.reference import Reference
from smalti.genome.regions import merge_intervals
from smalti.io.vcf_reader import expand_globs
from smalti.rates.counting.cohort_file import CohortFile
from smalti.rates.counting.selection import ALLELE_DTYPE, AlleleArray, AlleleSelection

WINDOW_LENGTH = 1 << 20
"""In bases. One request for alleles lies within one window, which starts at a multiple of this."""

_MIN_SEEK_DISTANCE = 1 << 16
"""In bases. Reading through a shorter gap between intervals is faster than another index query."""
_MAX_OPEN_FILES = 32
"""A fragmented assembly may come as more files than a process can keep open."""


class _Extent(NamedTuple):
    offset: int
    byte_count: int


class _AlleleSpool:
    """Alleles in a temporary file, by window, so that an unindexed or unsorted VCF needs little memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._extents: dict[tuple[str, int], list[_Extent]] = defaultdict(list)

    def write_alleles(self, contig: str, alleles: AlleleArray) -> None:
        """Append one or more alleles, in any order."""
        window_indexes = alleles["position"] // WINDOW_LENGTH
        if (np.diff(window_indexes) < 0).any():
            order = np.argsort(window_indexes, kind="stable")
            window_indexes = window_indexes[order]
            alleles = alleles[order]
        for window_alleles in np.split(alleles, np.flatnonzero(np.diff(window_indexes)) + 1):
            window_index = int(window_alleles["position"][0]) // WINDOW_LENGTH
            self._extents[contig, window_index].append(_Extent(self._file.tell(), window_alleles.nbytes))
            self._file.write(window_alleles.view(np.uint8).data)
        self._file.flush()

    def read_window(self, contig: str, window_index: int) -> Iterator[AlleleArray]:
        """Yield a window's alleles in the order that they were written. This is thread-safe."""
        for offset, byte_count in self._extents.get((contig, window_index), ()):
            yield np.frombuffer(os.pread(self._file.fileno(), byte_count, offset), ALLELE_DTYPE)


class CohortReader:
    """The alleles of one or more VCFs, under the reference's contig names.

    Indexed files are read by region. The others are read once, into a temporary file.

    Attributes:
        is_indexed: Whether every file has an index.
        record_counts: The number of records on each of the reference's contigs that has any; 0 where an old
            index does not state it.
        unknown_contig_record_counts: The same for the contigs that the reference lacks.
    """

    def __init__(self, patterns: Iterable[Source], reference: Reference, selection: AlleleSelection) -> None:
        self._reference = reference
        self._files = [CohortFile(source, selection) for source in expand_globs(patterns)]
        self._indexed_files: dict[str, list[tuple[CohortFile, str]]] = defaultdict(list)
        self._spool: _AlleleSpool | None = None
        self.sources = [file.reader.source for file in self._files]
        self.is_indexed = all(file.reader.is_indexed for file in self._files)
        self.record_counts: Counter[str] = Counter()
        self.unknown_contig_record_counts: Counter[str] = Counter()
        for file in self._files:
            for alias, record_count in file.reader.record_counts.items():
                if contig := self._register_records(alias, record_count or 0):
                    self._indexed_files[contig].append((file, alias))
        if self.is_indexed:
            self._check_contigs()

    def is_de_novo_list(self) -> bool:
        """Return whether every file looks like a list of independent mutations."""
        return all(file.is_de_novo_list() for file in self._files)

    def _register_records(self, contig_alias: str, record_count: int) -> str | None:
        """Add to a contig's record count, and return the reference's name for it, if it has one."""
        contig = self._reference.contigs.resolve_alias(contig_alias)
        if contig:
            self.record_counts[contig] += record_count
        else:
            self.unknown_contig_record_counts[contig_alias] += record_count
        return contig

    def _check_contigs(self) -> None:
        contigs = [*self.record_counts, *self.unknown_contig_record_counts]
        check_shared_contig(
            format_names(self.sources), contigs, self._reference.path, self._reference.lengths
        )

    def load_unindexed_files(self, thread_count: int) -> None:
        """Read the files that have no index. A second call does nothing."""
        if self._spool or self.is_indexed:
            return
        self._spool = _AlleleSpool()
        for file in self._files:
            if not file.reader.is_indexed:
                self._spool_file(file, self._spool, thread_count)
        self._check_contigs()

    def _spool_file(self, file: CohortFile, spool: _AlleleSpool, thread_count: int) -> None:
        chunks = map_in_order(file.parse_chunk, file.reader.read_chunks(), thread_count)
        for runs in track_progress(chunks, None, "Reading variants, in 2 MB chunks"):
            runs_by_alias = defaultdict(list)
            for alias, alleles in runs:
                runs_by_alias[alias].append(alleles)
            for alias, contig_runs in runs_by_alias.items():
                alleles = _concatenate_alleles(contig_runs)
                if contig := self._register_records(alias, int(alleles["is_first_alt"].sum())):
                    spool.write_alleles(contig, alleles)

    def read_alleles(self, contig: str, intervals: NDArray[np.int64]) -> AlleleArray:
        """Return the alleles in `intervals`, each once, and possibly others of the same window.

        Args:
            intervals: Sorted, 0-based rows of start and end, all within one window.
        """
        arrays: list[AlleleArray] = []
        if self._spool:
            arrays += self._spool.read_window(contig, int(intervals[0, 0]) // WINDOW_LENGTH)
        for file, alias in self._indexed_files.get(contig, ()):
            for start, end in merge_intervals(intervals, _MIN_SEEK_DISTANCE).tolist():
                arrays += _read_region(file, alias, start, end)
            if len(self._files) > _MAX_OPEN_FILES:
                file.reader.close_idle_handles()
        return _concatenate_alleles(arrays)


def _read_region(file: CohortFile, contig_alias: str, start: int, end: int) -> Iterator[AlleleArray]:
    """Yield the alleles whose own position is in `[start, end)`, wherever their record starts."""
    for text in file.reader.read_region_chunks(contig_alias, start, end):
        for _, alleles in file.parse_chunk(text):
            is_inside = (alleles["position"] >= start) & (alleles["position"] < end)
            yield alleles if is_inside.all() else alleles[is_inside]


def _concatenate_alleles(arrays: list[AlleleArray]) -> AlleleArray:
    # As bytes, because numpy copies a structured array field by field.
    return np.concatenate([np.empty(0, np.uint8), *(array.view(np.uint8) for array in arrays)]).view(
        ALLELE_DTYPE
    )
