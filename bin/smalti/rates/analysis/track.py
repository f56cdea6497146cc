"""A model's rates along a genome, as a browser track, a table by allele or a map for a simulator."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from smalti.core.errors import InputError
from smalti.core.files import write_atomically
from smalti.core.jit import njit
from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.genome.bases import BASE_SYMBOLS, N
from smalti.genome.contigs import format_names
from smalti.genome.reference import Reference
from smalti.genome.regions import IntervalArray, Regions, build_interval_mask
from smalti.io.bedgraph import BEDGRAPH_SUFFIXES, write_bedgraph
from smalti.io.bigwig import ValuedIntervals, open_bigwig_writer
from smalti.io.tables import FileFormat, open_parquet_writer
from smalti.rates.counting.kmers import split_into_windows
from smalti.rates.prediction import RatePredictor

TRACK_FORMAT = FileFormat("rate_track", 1)

_BIGWIG_SUFFIXES = (".bw", ".bigwig")
_MAP_SUFFIXES = (".hapmap", ".map")
_PARQUET_SUFFIX = ".parquet"
_DEFAULT_MAP_BIN_SIZE = 1000
"""In bases. A simulator holds every bin in memory."""
_CHUNK_LENGTH = 1 << 16
"""In bases. The arrays of a chunk fit in a processor's cache."""
_CHUNKS_PER_ROW_GROUP = 16

_RATE_COLUMNS = tuple(f"rate_{base}" for base in BASE_SYMBOLS[:N])
_ALLELE_SCHEMA = pa.schema(
    {
        "chrom": pa.dictionary(pa.int32(), pa.string()),
        "start": pa.int64(),
        "end": pa.int64(),
        "n_sites": pa.int64(),
    }
    | dict.fromkeys(_RATE_COLUMNS, pa.float32())
)
# The first four columns are HapMap's, whose units treat a mutation as a crossover.
_MAP_SCHEMA = pa.schema(
    {"chrom": pa.string(), "position": pa.int64()} | dict.fromkeys(("cM_per_Mb", "cM", "rate"), pa.float64())
)
_CENTIMORGANS_PER_EVENT = 100
_BASES_PER_MEGABASE = 1_000_000

logger = logging.getLogger(__name__)


class BinnedRates(NamedTuple):
    """Consecutive bins of one contig, without those that have no site."""

    contig: str
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    site_counts: NDArray[np.int64]
    rate_sums: NDArray[np.float64]
    """(new base, bin): the sum over the bin's sites."""

    def take(self, rows: slice) -> "BinnedRates":
        """Return a view of some of the bins."""
        return BinnedRates(
            self.contig, self.starts[rows], self.ends[rows], self.site_counts[rows], self.rate_sums[:, rows]
        )

    def compute_means(self) -> ValuedIntervals:
        """Compute each bin's mean rate per site, summed over the new bases."""
        return ValuedIntervals(
            self.starts, self.ends, (self.rate_sums.sum(axis=0) / self.site_counts).astype(np.float32)
        )


@njit
def _sum_bins(
    rates: NDArray[np.float64], is_site: NDArray[np.bool_], start: int, bin_size: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """Return the starts, site counts and rate sums of the bins that have a site among those from `start`."""
    capacity = len(rates) // bin_size + 2
    bin_starts = np.empty(capacity, np.int64)
    site_counts = np.zeros(capacity, np.int64)
    rate_sums = np.zeros((N, capacity))
    row = -1
    bin_end = -1
    for index in range(len(rates)):
        if not is_site[index]:
            continue
        position = start + index
        if position >= bin_end:
            row += 1
            bin_starts[row] = position if position == bin_end else position // bin_size * bin_size
            bin_end = bin_starts[row] + bin_size
        site_counts[row] += 1
        for alt in range(N):
            rate_sums[alt, row] += rates[index, alt]
    return bin_starts[: row + 1], site_counts[: row + 1], rate_sums[:, : row + 1]


def compute_binned_rates(
    predictor: RatePredictor, reference: Reference, regions: Regions, bin_size: int, threads: int = 1
) -> Iterator[BinnedRates]:
    """Yield the rates of the known bases in `regions`, in bins that start at multiples of `bin_size`."""

    def bin_window(window_region: tuple[str, IntervalArray]) -> list[BinnedRates]:
        contig, intervals = window_region
        start = int(intervals[0, 0])
        end = int(intervals[-1, 1])
        sites = predictor.encode_range(reference, contig, start, end)
        is_site = build_interval_mask(intervals, start, end) & (sites.refs != N)
        chunks = []
        for offset in range(0, end - start, _CHUNK_LENGTH):
            rows = slice(offset, offset + _CHUNK_LENGTH)
            if is_site[rows].any():
                rates = predictor.predict_rates(sites.take(rows))
                starts, site_counts, rate_sums = _sum_bins(rates, is_site[rows], start + offset, bin_size)
                ends = np.minimum(starts + bin_size, reference.lengths[contig])
                chunks.append(BinnedRates(contig, starts, ends, site_counts, rate_sums))
        return chunks

    window_regions = list(split_into_windows(regions))
    windows = track_progress(
        map_in_order(bin_window, window_regions, threads), len(window_regions), "Writing"
    )
    # A chunk's last bin may continue in the next chunk.
    pending = None
    for chunk in (chunk for chunks in windows for chunk in chunks):
        if pending and (pending.contig, pending.starts[-1]) == (chunk.contig, chunk.starts[0]):
            chunk.site_counts[0] += pending.site_counts[-1]
            chunk.rate_sums[:, 0] += pending.rate_sums[:, -1]
            pending = pending.take(slice(-1))
        if pending and len(pending.starts):
            yield pending
        pending = chunk
    if pending:
        yield pending


def _write_alleles(chunks: Iterable[BinnedRates], path: Path, provenance: Mapping[str, object]) -> None:
    with open_parquet_writer(
        path,
        _ALLELE_SCHEMA,
        TRACK_FORMAT,
        provenance,
        use_dictionary=["chrom"],
        column_encoding=dict.fromkeys(("start", "end", "n_sites"), "DELTA_BINARY_PACKED"),
        write_statistics=["chrom", "start", "end"],
    ) as writer:
        for row_group in itertools.batched(chunks, _CHUNKS_PER_ROW_GROUP):
            batches = [
                pa.record_batch(
                    [
                        pa.DictionaryArray.from_arrays(np.zeros(len(starts), np.int32), [contig], safe=False),
                        starts,
                        ends,
                        site_counts,
                        *(rate_sums / site_counts).astype(np.float32),
                    ],
                    schema=_ALLELE_SCHEMA,
                )
                for contig, starts, ends, site_counts, rate_sums in row_group
            ]
            writer.write_table(pa.Table.from_batches(batches))


def _write_map(chunks: Iterable[BinnedRates], path: Path, contig: str, contig_length: int) -> None:
    """Write a row for each change of rate, from position 0 to `contig_length`. Other bases have rate 0."""
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write("\t".join(_MAP_SCHEMA.names).encode() + b"\n")

        def write_rows(
            positions: NDArray[np.int64], rates: NDArray[np.float64], events: NDArray[np.float64]
        ) -> None:
            columns = [
                pa.repeat(contig, len(positions)),
                positions,
                rates * _CENTIMORGANS_PER_EVENT * _BASES_PER_MEGABASE,
                events * _CENTIMORGANS_PER_EVENT,
                rates,
            ]
            pyarrow.csv.write_csv(pa.table(columns, schema=_MAP_SCHEMA), file, options)

        position = 0
        event_count = 0.0
        for chunk in chunks:
            # The chunk consists of gaps, most of them empty, and bins in alternation.
            boundaries = np.r_[position, np.column_stack([chunk.starts, chunk.ends]).ravel()]
            segment_events = np.zeros(len(boundaries) - 1)
            segment_events[1::2] = chunk.rate_sums.sum(axis=0)
            cumulative_events = np.r_[event_count, segment_events].cumsum()
            lengths = np.diff(boundaries)
            rows = np.flatnonzero(lengths)
            write_rows(boundaries[rows], segment_events[rows] / lengths[rows], cumulative_events[rows])
            position = boundaries[-1]
            event_count = cumulative_events[-1]
        last_positions = np.unique([position, contig_length])
        write_rows(last_positions, np.zeros(len(last_positions)), np.full(len(last_positions), event_count))


def write_track(
    predictor: RatePredictor,
    reference: Reference,
    regions: Regions,
    path: Path,
    bin_size: int | None = None,
    threads: int = 1,
) -> None:
    """Write the rates of `regions` in the format that the suffix of `path` names.

    Args:
        regions: In the order of the reference's contigs. A map takes one contig.
        bin_size: In bases. Default: 1, or for a map 1,000.
    """
    name = path.name.lower()
    is_map = name.endswith(_MAP_SUFFIXES)
    bin_size = bin_size or (_DEFAULT_MAP_BIN_SIZE if is_map else 1)
    chunks = compute_binned_rates(predictor, reference, regions, bin_size, threads)
    scale = (
        "mutations per base per generation"
        if predictor.is_per_generation
        else "the fitted cohort's probabilities"
    )
    if is_map:
        if not predictor.is_per_generation:
            raise InputError(path, "a map needs rates per generation; run `smalti-rates calibrate` first")
        if len(regions) != 1:
            raise InputError(
                path, f"a map has one contig; select one of {format_names(regions)} with --contig"
            )
        (contig,) = regions
        _write_map(chunks, path, contig, reference.lengths[contig])
    elif name.endswith(_BIGWIG_SUFFIXES):
        with open_bigwig_writer(path, reference.lengths, bin_size) as writer:
            for chunk in chunks:
                writer.write_intervals(chunk.contig, chunk.compute_means())
    elif name.removesuffix(".gz").endswith(BEDGRAPH_SUFFIXES):
        write_bedgraph(path, ((chunk.contig, chunk.compute_means()) for chunk in chunks))
    elif name.endswith(_PARQUET_SUFFIX):
        _write_alleles(
            chunks, path, {"model": predictor.model.provenance, "scale": scale, "bin_size": bin_size}
        )
    else:
        suffixes = ", ".join([*_BIGWIG_SUFFIXES, *BEDGRAPH_SUFFIXES, _PARQUET_SUFFIX, *_MAP_SUFFIXES])
        raise InputError(path, f"expected a name ending in one of {suffixes}")
    logger.info("%s: %s, in bins of %s bp", path, scale, f"{bin_size:,}")
