"""Counting of a cohort's sites and mutations by context, in one run or in shards."""

import logging
from collections.abc import Container, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source
from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.genome.contigs import format_names
from smalti.genome.reference import Reference
from smalti.genome.regions import (
    Regions,
    clip_intervals,
    get_genome_regions,
    subtract_intervals,
    sum_interval_lengths,
)
from smalti.io.interval_files import read_regions
from smalti.rates.counting.ancestor import AncestralGenome
from smalti.rates.counting.cohort import CohortReader
from smalti.rates.counting.coverage import RecordGaps
from smalti.rates.counting.indels import count_indels
from smalti.rates.counting.kmers import add_kmer_counts, fold_sites, split_into_windows
from smalti.rates.counting.scanner import ScannedWindow, WindowScanner
from smalti.rates.counting.selection import AlleleSelection, FilterReason
from smalti.rates.counting.strata import StratumCounter, WindowStrata
from smalti.rates.counts import FREQUENCY_BIN_COUNT, CountTable, FrequencySpectrum
from smalti.rates.covariates.strata import MAX_STRATIFIED_LEVEL
from smalti.rates.covariates.tracks import define_covariates, open_tracks
from smalti.rates.gather import gather_counts
from smalti.rates.indels import IndelCounts

_BASES_PER_SHARD = 4_000_000_000
_RECORDS_PER_SHARD = 20_000_000
"""Either amount takes about a minute to count."""
_MAX_SHARDS = 64
_MAX_PENDING_CELLS = 1 << 22
"""Mutations buffered before they are merged into the spectrum: 32 MiB."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CountOptions:
    """The options of a count. The field names are keys in a stored table's provenance."""

    k: int = 9
    selection: AlleleSelection = field(default_factory=AlleleSelection)
    parity: Literal["even", "odd"] | None = None
    """The parity of the 1-based positions to count, for both sites and mutations."""
    upper_case_only: bool | None = None
    """If None, true only for an ancestral FASTA, in which lower case marks low confidence."""
    spectrum: bool = False
    downsample: int | None = None
    seed: int = 0
    covariates: bool = True
    """Whether to count by covariate too."""


class _CountedWindow(NamedTuple):
    """What a worker thread computes of one window."""

    window: ScannedWindow
    kmer_counts: NDArray[np.int32] | None
    """None if the strata count the sites, or if a short window's cost less than its own histogram would."""
    strata: WindowStrata | None
    indels: IndelCounts


class CountJob:
    """The opened and validated inputs of a count."""

    def __init__(
        self,
        fasta: Source,
        vcfs: Sequence[Source],
        options: CountOptions | None = None,
        regions: Source | Regions | None = None,
        exclude: Sequence[Source] = (),
        ancestral: Sequence[Source] = (),
        tracks: Sequence[str] = (),
    ) -> None:
        """Open the input files.

        Args:
            fasta: The reference.
            vcfs: Paths, globs or URLs. If empty, substitutions between ancestor and reference are counted.
            options: The context length, the filters and the sampling.
            regions: The focal bases to count: a BED file, or intervals by the reference's contig names.
            exclude: BED files of focal bases to exclude.
            ancestral: Paths or globs of the ancestral FASTAs.
            tracks: The track covariates, each as `NAME=PATH`.
        """
        self.options = options or CountOptions()
        if not vcfs and not ancestral:
            raise InputError("--substitutions", "requires --ancestral")
        if ancestral and self.options.selection.polarise:
            raise InputError("--polarise", "reads INFO/AA, but --ancestral also polarises; specify only one")
        if tracks and not self.options.covariates:
            raise InputError("--covariate", "cannot be combined with --no-covariates")
        self.reference = Reference(fasta)
        self.tracks = open_tracks(tracks, self.reference)
        self.ancestor = AncestralGenome(ancestral, self.reference) if ancestral else None
        self.cohort = CohortReader(vcfs, self.reference, self.options.selection) if vcfs else None
        region_paths = [] if regions is None or isinstance(regions, dict) else [regions]
        self.included_regions = regions if isinstance(regions, dict) else None
        if region_paths:
            self.included_regions = read_regions(region_paths[0], self.reference)
        self.excluded_regions = [read_regions(path, self.reference) for path in exclude]
        paths_by_option: dict[str, Sequence[Source]] = {
            "fasta": [fasta],
            "vcf": self.cohort.sources if self.cohort else [],
            "regions": region_paths,
            "exclude": exclude,
            "ancestral": self.ancestor.sources if self.ancestor else [],
            "covariate": [track.path for track in self.tracks.values()],
        }
        self.input_paths = [path for paths in paths_by_option.values() for path in paths]
        # Base names only: shards see the files in different directories, and a URL's query may be a secret.
        self._file_names = {
            option: [Path(str(path).partition("?")[0]).name for path in paths]
            for option, paths in paths_by_option.items()
        }

    def _select_regions(self) -> Regions:
        """Return the positions to count. A contig without records counts only if the regions include it."""
        regions = self.included_regions
        if regions is None:
            contigs_with_data: Container[str] = (
                self.cohort.record_counts if self.cohort else self.ancestor.contigs if self.ancestor else ()
            )
            regions = {
                contig: intervals
                for contig, intervals in get_genome_regions(self.reference).items()
                if contig in contigs_with_data
            }
        for mask in self.excluded_regions:
            regions = {
                contig: subtract_intervals(intervals, mask[contig]) if contig in mask else intervals
                for contig, intervals in regions.items()
            }
        return regions

    def estimate_shard_count(self) -> int:
        """Estimate how many shards take about a minute each; 1 if each would read a whole unindexed VCF."""
        if self.cohort and not self.cohort.is_indexed:
            return 1
        workload = 0.0
        for contig, intervals in self._select_regions().items():
            span = int(intervals[-1, 1] - intervals[0, 0]) if len(intervals) else 0
            contig_record_count = self.cohort.record_counts[contig] if self.cohort else 0
            record_count = contig_record_count * span / self.reference.lengths[contig]
            workload += span / _BASES_PER_SHARD + record_count / _RECORDS_PER_SHARD
        return min(int(workload) + 1, _MAX_SHARDS)

    def count_shard(self, shard_number: int, shard_count: int, threads: int = 1) -> CountTable:
        """Count one shard, numbered from 1, for `gather_counts` to validate and downsample."""
        cohort = self.cohort
        options = self.options
        if cohort:
            cohort.load_unindexed_files(threads)
            if not cohort.record_counts and self.included_regions is None:
                raise InputError(
                    format_names(cohort.sources), "has no records; specify --regions to count only sites"
                )
            empty_contigs = [
                contig for contig in self.included_regions or () if contig not in cohort.record_counts
            ]
            if shard_number == 1 and empty_contigs:
                logger.warning(
                    "--regions adds sites on %s, where the VCF has no record", format_names(empty_contigs)
                )
        upper_case_only = (
            self.ancestor is not None if options.upper_case_only is None else options.upper_case_only
        )
        scanner = WindowScanner(
            reference=self.reference,
            allele_source=cohort.read_alleles if cohort else None,
            k=options.k,
            selection=options.selection,
            ancestor=self.ancestor,
            parity=options.parity,
            upper_case_only=upper_case_only,
        )
        shard_regions = _select_shard_regions(self._select_regions(), shard_number, shard_count)
        gaps = RecordGaps() if cohort and self.included_regions is None else None
        covariates = define_covariates(self.tracks, self.reference) if options.covariates else ()
        stratum_counter = StratumCounter(covariates, self.tracks, options.k) if covariates else None
        counts = _count_regions(scanner, shard_regions, threads, options.spectrum, gaps, stratum_counter)
        job_provenance = {
            "count": self._file_names | asdict(options),
            "records_on_known_contigs": cohort.record_counts.total() if cohort else 0,
            "records_on_other_contigs": cohort.unknown_contig_record_counts.total() if cohort else 0,
            "shards": shard_count,
            "covariate_bins": covariates,
        }
        shard_provenance = {"job": job_provenance, "shard": shard_number, "gaps": gaps and asdict(gaps)}
        return replace(counts, provenance=counts.provenance | shard_provenance)

    def count_all(self, threads: int = 1) -> CountTable:
        """Count all regions as one shard, and validate and downsample the result."""
        return gather_counts([("counts", self.count_shard(1, 1, threads))])


def _count_regions(
    scanner: WindowScanner,
    regions: Regions,
    threads: int,
    with_spectrum: bool = False,
    gaps: RecordGaps | None = None,
    stratum_counter: StratumCounter | None = None,
) -> CountTable:
    """Count `regions`. The provenance has the number of records read, and of alleles by filter reason.

    Args:
        gaps: If specified, every window is added to it.
        stratum_counter: Likewise. Its counts become the table's strata.
    """
    padded_code_count = 4 ** (scanner.k | 1) + 1
    strata_have_sites = stratum_counter is not None and scanner.k <= MAX_STRATIFIED_LEVEL

    def count_window(window_region: tuple[str, NDArray[np.int64]]) -> _CountedWindow:
        contig, intervals = window_region
        window = scanner.scan_window(contig, intervals)
        window_kmer_counts = None
        if len(window.kmer_codes) >= padded_code_count and not strata_have_sites:
            window_kmer_counts = np.zeros(padded_code_count, np.int32)
            add_kmer_counts(window.kmer_codes, window_kmer_counts)
        strata = stratum_counter.stratify_window(contig, window) if stratum_counter else None
        return _CountedWindow(window, window_kmer_counts, strata, count_indels(window))

    indel_counts = IndelCounts.zeros()
    kmer_counts = np.zeros(padded_code_count, np.int64)
    mutations = CountTable.zeros(scanner.k).mutations
    allele_counts = np.zeros(len(FilterReason), np.int64)
    record_count = 0
    spectrum = FrequencySpectrum.from_cells([])
    pending_cells = []
    window_regions = list(split_into_windows(regions))
    results = map_in_order(count_window, window_regions, threads)
    progress = track_progress(results, len(window_regions), "Counting")
    for (contig, _), counted_window in zip(window_regions, progress, strict=True):
        window, window_kmer_counts, window_strata, window_indel_counts = counted_window
        indel_counts += window_indel_counts
        if stratum_counter and window_strata:
            stratum_counter.add_window(window, window_strata)
        if gaps:
            gaps.add_window(contig, window.gap_sites)
        if window_kmer_counts is not None:
            kmer_counts += window_kmer_counts
        elif not strata_have_sites:
            add_kmer_counts(window.kmer_codes, kmer_counts)
        np.add.at(mutations.ravel(), window.mutation_indexes, 1)
        allele_counts += window.allele_counts_by_reason
        record_count += window.record_count
        if with_spectrum:
            pending_cells.append(_compute_spectrum_cells(window))
            if sum(map(len, pending_cells)) > _MAX_PENDING_CELLS:
                spectrum += FrequencySpectrum.from_cells(pending_cells)
                pending_cells.clear()
    read_statistics = {"records": record_count} | {
        reason.name.lower(): int(allele_counts[reason]) for reason in FilterReason
    }
    strata = stratum_counter.build_counts() if stratum_counter else None
    return CountTable(
        sites=strata.context_sites.sum(axis=0)
        if strata and strata_have_sites
        else fold_sites(kmer_counts, scanner.k),
        mutations=mutations,
        spectrum=spectrum + FrequencySpectrum.from_cells(pending_cells) if with_spectrum else None,
        provenance={"read": read_statistics},
        strata=strata,
        indels=indel_counts,
    )


def _compute_spectrum_cells(window: ScannedWindow) -> NDArray[np.int64]:
    """Return each mutation's cell. One of unknown frequency, such as a de novo, is in the lowest bin."""
    # The constant keeps a frequency on a bin's lower bound from being rounded into the previous bin.
    bins = (np.nan_to_num(window.derived_frequencies) * FREQUENCY_BIN_COUNT + 1e-9).astype(np.int64)
    return window.mutation_indexes * FREQUENCY_BIN_COUNT + np.minimum(bins, FREQUENCY_BIN_COUNT - 1)


def _select_shard_regions(regions: Regions, shard_number: int, shard_count: int) -> Regions:
    """Split `regions` into consecutive shards of equal size, and return the one numbered `shard_number`."""
    position_count = sum(map(sum_interval_lengths, regions.values()))
    # A position's rank is the number of positions in `regions` before it.
    start_rank = position_count * (shard_number - 1) // shard_count
    end_rank = position_count * shard_number // shard_count
    shard_regions = {}
    contig_start_rank = 0
    for contig, intervals in regions.items():
        interval_end_ranks = contig_start_rank + np.diff(intervals, axis=1).cumsum()
        if len(intervals) and contig_start_rank < end_rank and interval_end_ranks[-1] > start_rank:
            boundary_ranks = np.clip([start_rank, end_rank], contig_start_rank, interval_end_ranks[-1])
            boundary_intervals = np.searchsorted(interval_end_ranks, boundary_ranks)
            start, end = intervals[boundary_intervals, 1] - (
                interval_end_ranks[boundary_intervals] - boundary_ranks
            )
            shard_regions[contig] = clip_intervals(intervals, start, end)
        contig_start_rank += sum_interval_lengths(intervals)
    return shard_regions
