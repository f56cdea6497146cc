"""The second stage: decode a tile's reads once, and discover, count and encode its sites."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment import editing
from smalti.alignment.alignments import Alignments, ReadBatch
from smalti.alignment.cropping import crop_long_reads
from smalti.alignment.discovery import discover_indels
from smalti.alignment.distant_linkage import count_distant_linkage
from smalti.alignment.mnvs import merge_adjacent_snvs
from smalti.alignment.phasing import count_linkage, phase_high_vaf_sites
from smalti.alignment.read_phasing import build_phased_window
from smalti.alignment.sites import (
    NO_SITES,
    SiteArray,
    concatenate_sites,
    convert_to_sites,
    count_fragments,
    find_alleles,
    is_clearly_germline,
)
from smalti.alignment.variant_arrays import NO_VARIANTS, VariantArray, argsort_variants, find_variants, is_snv
from smalti.alignment.window import DEPTH_COLUMN, HIGH_MAPQ_DEPTH_COLUMN, ReadWindow
from smalti.calling.genotyping.filters import MAX_LOW_MAPQ_FRACTION, MAX_UNIQUE_LOW_MAPQ_FRACTION
from smalti.calling.hotspots import mark_parts_of_mnvs
from smalti.calling.profile import SampleProperties
from smalti.calling.sample.depth import MIN_CALLABLE_DEPTH
from smalti.calling.sample.depth_track import (
    NO_DEPTH_TRACK,
    BlockDepthArray,
    DepthTrack,
    compute_depth_track,
    concatenate_tracks,
    merge_block_depths,
)
from smalti.calling.sample.repeat_substitutions import measure_snv_repeats
from smalti.calling.sample.statistics import SampleStatistics, collect_window_statistics, merge_statistics
from smalti.calling.tiles import TargetArray, Tile
from smalti.core.errors import InputError
from smalti.features.encoders import Encoder
from smalti.genome import regions
from smalti.genome.bases import N
from smalti.genome.ploidy import get_haploid_intervals


@dataclass(frozen=True)
class TileEvidence:
    """The result of scanning one tile.

    Attributes:
        sites: Sorted by position and ALT allele.
        tensors: Before scoring, one row of bytes for each encoded site.
        callable_intervals: Half-open [start, end) rows.
        block_depths: Of `callable_intervals`; empty in a file of format 1.
        low_mapq_intervals: Where too many reads have low MAPQ for a call in the bundled mask.
    """

    contig: str
    sites: SiteArray
    tensors: NDArray[np.uint8]
    callable_intervals: NDArray[np.int64]
    statistics: SampleStatistics
    block_depths: BlockDepthArray
    low_mapq_intervals: NDArray[np.int64]


class _SiteChunk(NamedTuple):
    """Sites, and one row of `tensors` for each of them that is encoded."""

    sites: SiteArray
    tensors: NDArray[np.uint8]


class _BatchCoverage(NamedTuple):
    """A batch's part of TileEvidence. The track omits the positions that the LowMapQ filter fails."""

    depth_track: DepthTrack = NO_DEPTH_TRACK
    low_mapq_intervals: NDArray[np.int64] = regions.NO_INTERVALS


class DiscoveredBatch(NamedTuple):
    """A batch of reads and its alleles. It is valid until the thread decodes the sample's next batch.

    Attributes:
        sites: Counted, with the germline alleles. Empty if the tile has no intervals to scan.
        target_depths: For each position of the batch.
    """

    reads: ReadBatch
    window: ReadWindow
    sites: SiteArray
    coverage: _BatchCoverage
    target_depths: NDArray[np.float32]
    statistics: SampleStatistics


def _merge_chunks(chunks: list[_SiteChunk]) -> _SiteChunk:
    """Concatenate `chunks`, and sort the sites and their tensors by position and ALT allele."""
    sites = concatenate_sites([chunk.sites for chunk in chunks])
    tensors = np.concatenate([chunk.tensors for chunk in chunks])
    order = argsort_variants(sites)
    tensor_rows = np.cumsum(sites["is_encoded"]) - 1
    sorted_sites = sites[order]
    return _SiteChunk(sorted_sites, tensors[tensor_rows[order][sorted_sites["is_encoded"]]])


class TileScanner:
    """Converts tiles to evidence. It is thread-safe."""

    def __init__(self, alignments: Alignments, sample: SampleProperties, encoder: Encoder) -> None:
        if encoder.platform != sample.platform:
            raise InputError(
                alignments.path,
                f"has {sample.platform.label} reads, but the network is for {encoder.platform.label} reads",
            )
        self._alignments = alignments
        self._sample = sample
        self._encoder = encoder

    @property
    def encoder(self) -> Encoder:
        """The encoder of the sites."""
        return self._encoder

    def get_contig_length(self, contig: str) -> int:
        """Return the length in the reference, or 0 for a contig that it lacks."""
        return self._alignments.reference.lengths.get(contig, 0)

    def _get_haploid_regions(self, contig: str) -> NDArray[np.int64]:
        return get_haploid_intervals(contig, self.get_contig_length(contig), self._sample.sex)

    def select_targets(self, tile: Tile) -> TargetArray:
        """Return the targets of the types that the encoder supports."""
        return tile.targets[is_snv(tile.targets)] if self._encoder.is_snv_only else tile.targets

    def create_sites(self, contig: str, targets: TargetArray) -> SiteArray:
        """Create an uncounted site for each target, with the sample's ploidy."""
        sites = convert_to_sites(targets)
        sites["ploidy"] = 2 - regions.contains_positions(self._get_haploid_regions(contig), sites["pos"])
        return sites

    def discover_batches(self, tile: Tile) -> Iterator[DiscoveredBatch]:
        """Decode the reads of `tile.intervals` and `tile.targets`, and discover the sites in the former."""
        haploid_regions = self._get_haploid_regions(tile.contig)
        target_positions = self.select_targets(tile)["pos"]
        target_intervals = np.column_stack([target_positions, target_positions + 1])
        fetched_intervals = regions.merge_intervals(np.concatenate([tile.intervals, target_intervals]))
        for batch in self._alignments.read_batches(tile.contig, fetched_intervals):
            window = build_phased_window(batch, self._alignments.reference, self._sample.platform)
            indels = (
                NO_VARIANTS if self._encoder.is_snv_only else discover_indels(window, batch.start, batch.end)
            )
            target_depths = self._compute_target_depths(batch, window, tile.intervals)
            if len(tile.intervals):
                sites, coverage, statistics = self._discover_sites(
                    batch, window, indels, tile.intervals, haploid_regions, target_depths
                )
                yield DiscoveredBatch(batch, window, sites, coverage, target_depths, statistics)
            else:
                yield DiscoveredBatch(
                    batch, window, NO_SITES, _BatchCoverage(), target_depths, merge_statistics([])
                )

    def __call__(self, tile: Tile) -> TileEvidence:
        """Discover the sites in `tile.intervals`, and count those and `tile.targets` in one pass."""
        target_sites = self.create_sites(tile.contig, self.select_targets(tile))
        target_positions = target_sites["pos"].copy()
        is_uncovered = np.ones(len(target_sites), bool)

        chunks: list[_SiteChunk] = []
        depth_tracks = []
        low_mapq_chunks = [regions.NO_INTERVALS]
        batch_statistics = []
        for discovered in self.discover_batches(tile):
            batch = discovered.reads
            window = discovered.window
            in_batch = slice(*np.searchsorted(target_positions, [batch.start, batch.end]))
            batch_targets = target_sites[in_batch]
            sites = discovered.sites
            batch_chunks = []
            if len(tile.intervals):
                sites = sites[~is_clearly_germline(sites)]
                sites = sites[find_variants(batch_targets[batch_targets["is_hotspot"]], sites) < 0]
                batch_chunks.append(self.encode_sites(batch, window, sites))
                depth_tracks.append(discovered.coverage.depth_track)
                low_mapq_chunks.append(discovered.coverage.low_mapq_intervals)
                batch_statistics.append(discovered.statistics)
            batch_chunks += self._count_targets(batch, window, batch_targets, sites)
            for chunk in batch_chunks:
                chunk.sites["target_depth"] = discovered.target_depths[chunk.sites["pos"] - batch.start]
            chunks += batch_chunks
            is_uncovered[in_batch] = False
        chunks.append(_SiteChunk(target_sites[is_uncovered], np.empty((0, self._encoder.size), np.uint8)))

        sites, tensors = _merge_chunks(chunks)
        callable_intervals = regions.merge_intervals(concatenate_tracks(depth_tracks).blocks)
        return TileEvidence(
            tile.contig,
            sites,
            tensors,
            callable_intervals,
            merge_statistics(batch_statistics),
            merge_block_depths(depth_tracks, callable_intervals, self._sample.depth.is_uniform_coverage),
            regions.merge_intervals(np.concatenate(low_mapq_chunks)),
        )

    def _summarize_coverage(
        self, batch: ReadBatch, columns: NDArray[np.int32], is_callable: NDArray[np.bool_]
    ) -> _BatchCoverage:
        depths = columns[DEPTH_COLUMN]
        high_mapq_depths = columns[HIGH_MAPQ_DEPTH_COLUMN]
        # Few positions have any read of low MAPQ.
        offsets = np.flatnonzero(is_callable & (high_mapq_depths != depths))
        low_mapq_fractions = 1 - high_mapq_depths[offsets] / depths[offsets]
        is_well_mapped = is_callable.copy()
        is_well_mapped[offsets] = low_mapq_fractions <= MAX_LOW_MAPQ_FRACTION
        has_low_mapq = np.zeros_like(is_callable)
        has_low_mapq[offsets] = low_mapq_fractions > MAX_UNIQUE_LOW_MAPQ_FRACTION
        intervals = regions.find_mask_intervals(is_well_mapped, batch.start)
        return _BatchCoverage(
            compute_depth_track(
                high_mapq_depths, batch.start, intervals, self._sample.depth.is_uniform_coverage
            ),
            regions.find_mask_intervals(has_low_mapq, batch.start),
        )

    def _compute_target_depths(
        self, batch: ReadBatch, window: ReadWindow, intervals: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """Return the target depth at each position of `batch`. Without `intervals`, gaps bound targets."""
        coverage = window.columns[DEPTH_COLUMN, batch.start - window.start : batch.end - window.start]
        target_intervals = intervals if len(intervals) else np.array([[batch.start, batch.end]])
        is_in_regions = regions.build_interval_mask(target_intervals, batch.start, batch.end)
        return self._sample.depth.compute_target_depths(coverage, is_in_regions)

    def _discover_sites(
        self,
        batch: ReadBatch,
        window: ReadWindow,
        indels: VariantArray,
        intervals: NDArray[np.int64],
        haploid_regions: NDArray[np.int64],
        target_depths: NDArray[np.float32],
    ) -> tuple[SiteArray, _BatchCoverage, SampleStatistics]:
        """Return the `sites`, `coverage` and `statistics` of a DiscoveredBatch."""
        span = slice(batch.start - window.start, batch.end - window.start)
        columns = window.columns[:, span]
        is_in_intervals = regions.build_interval_mask(intervals, batch.start, batch.end)
        ploidy = 2 - regions.build_interval_mask(haploid_regions, batch.start, batch.end).view(np.uint8)
        is_callable = (
            is_in_intervals
            & (columns[HIGH_MAPQ_DEPTH_COLUMN] >= MIN_CALLABLE_DEPTH)
            & (window.reference[span] != N)
        )
        is_callable &= ~self._sample.depth.is_abnormal(
            batch.contig, columns[DEPTH_COLUMN], ploidy, target_depths
        )

        def count_sites(sites: SiteArray) -> SiteArray:
            sites = sites[is_in_intervals[sites["pos"] - batch.start]]
            sites["ploidy"] = ploidy[sites["pos"] - batch.start]
            count_fragments(window, sites)
            return sites

        sites = count_sites(find_alleles(window, batch.start, batch.end))
        statistics = collect_window_statistics(window, batch.start, is_callable, sites, self._sample.platform)
        if not self._encoder.is_snv_only:
            sites = concatenate_sites([sites, count_sites(convert_to_sites(indels))])
            sites = merge_adjacent_snvs(window, sites)
        sites = sites[sites["alt_count"] >= self._sample.platform.min_alt_fragments]
        phase_high_vaf_sites(window, sites)
        statistics.totals["germline_alleles"] = is_clearly_germline(sites).sum()
        return sites, self._summarize_coverage(batch, columns, is_callable), statistics

    def _count_targets(
        self, batch: ReadBatch, window: ReadWindow, target_sites: SiteArray, discovered_sites: SiteArray
    ) -> Iterator[_SiteChunk]:
        """Count and encode the supplied candidates, then the spike-ins on temporarily edited reads."""
        supplied_sites = target_sites[target_sites["spike_in_vaf"] == 0]
        spike_in_sites = target_sites[target_sites["spike_in_vaf"] > 0]
        if len(supplied_sites):
            count_fragments(window, supplied_sites)
            chunk = self.encode_sites(batch, window, supplied_sites)
            if supplied_sites["is_hotspot"].any():
                mark_parts_of_mnvs(supplied_sites, concatenate_sites([discovered_sites, supplied_sites]))
            yield chunk
        for site_indexes in editing.group_independent_sites(spike_in_sites["pos"]):
            sites = spike_in_sites[site_indexes]
            cropped_window = crop_long_reads(window, sites["pos"])
            with editing.apply_spike_ins(cropped_window, sites, self._sample.seed) as edited_window:
                count_fragments(edited_window, sites)
                chunk = self.encode_sites(batch, edited_window, sites)
            yield chunk

    def encode_sites(
        self,
        batch: ReadBatch,
        window: ReadWindow,
        sites: SiteArray,
        is_required: NDArray[np.bool_] | bool = False,
    ) -> _SiteChunk:
        """Phase and encode the sites that the encoder or `is_required` selects, and update them in place."""
        sites["is_downsampled"] = batch.is_downsampled
        if window.is_phased:
            measure_snv_repeats(window, sites)
        phase_high_vaf_sites(window, sites)
        sites["is_encoded"] = self._encoder.select_sites(sites) | is_required
        if self._encoder.is_snv_only:
            sites["is_encoded"] &= is_snv(sites)
        selected_indexes = np.flatnonzero(sites["is_encoded"])
        count_linkage(window, sites, selected_indexes)
        if window.is_phased:
            count_distant_linkage(window, sites, selected_indexes)
        expected_depth = self._sample.depth.get_contig_depth(batch.contig)
        return _SiteChunk(sites, self._encoder.encode(window, sites[selected_indexes], expected_depth))
