"""Scanning a group's samples side by side, so that each read is decoded once."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.sites import (
    MIN_ALT_FRAGMENTS,
    SiteArray,
    count_fragments,
    is_clearly_germline,
    select_sites_to_score,
)
from smalti.alignment.variant_arrays import (
    argsort_variants,
    convert_variants,
    find_variants,
    get_length_changes,
    split_mnvs,
)
from smalti.calling.hotspots import MIN_MNV_FRACTION, mark_parts_of_mnvs
from smalti.calling.joint.group import Group, Member, find_inherited_copies
from smalti.calling.joint.imbalance import MarkerArray, collect_markers
from smalti.calling.joint.parental_phase import count_parental_haplotypes
from smalti.calling.sample.statistics import SampleStatistics, merge_statistics
from smalti.calling.scan import DiscoveredBatch, TileScanner
from smalti.calling.tiles import TARGET, TargetArray, Tile
from smalti.features.encoders import TensorBatch
from smalti.genome import regions

type SiteMatrix = NDArray[np.void]
"""An array of SITE_DTYPE, indexed by [sample, site]. Every row has the same variants."""


class JointEvidence(NamedTuple):
    """The result of scanning a tile, or a part of one.

    Attributes:
        parental_counts: The ALT fragments on each parent's haplotype, indexed by [sample, site, parent].
        markers: Indexed by [sample, marker].
    """

    sites: SiteMatrix
    parental_counts: NDArray[np.int32]
    markers: MarkerArray


def _find_tile_start(tile: Tile) -> int:
    positions = [tile.intervals.ravel(), tile.targets["pos"], tile.uncalled["pos"].to_numpy()]
    return int(np.concatenate(positions).min())


def merge_tiles(tiles_by_sample: Sequence[Sequence[Tile]], contigs: Sequence[str]) -> list[Tile]:
    """Return tiles that cover those of every sample, without spike-ins.

    Each contig is partitioned as in the sample with the most tiles on it.

    Args:
        tiles_by_sample: From profiles with the same supplied candidates and hotspots.
        contigs: The reference's, in order.
    """
    partitions_by_contig: dict[str, list[list[Tile]]] = defaultdict(list, {contig: [] for contig in contigs})
    for tiles in tiles_by_sample:
        for contig, contig_tiles in itertools.groupby(tiles, lambda tile: tile.contig):
            partitions_by_contig[contig].append(list(contig_tiles))
    merged_tiles = []
    for partitions in filter(None, partitions_by_contig.values()):
        intervals = regions.merge_intervals(
            np.concatenate([tile.intervals for partition in partitions for tile in partition])
        )
        finest_partition = max(partitions, key=len)
        bounds = [0, *map(_find_tile_start, finest_partition[1:]), np.iinfo(np.int64).max]
        for tile, (start, end) in zip(finest_partition, itertools.pairwise(bounds), strict=True):
            targets = tile.targets[tile.targets["spike_in_vaf"] == 0]
            tile_intervals = regions.clip_intervals(intervals, start, end)
            merged_tiles.append(Tile(tile.contig, tile_intervals, targets, tile.uncalled))
    return merged_tiles


def _select_range(variants: NDArray[np.void], start: int, end: int) -> NDArray[np.void]:
    return variants[(variants["pos"] >= start) & (variants["pos"] < end)]


def _pool_counts(sites: SiteMatrix) -> SiteArray:
    """Return the first sample's sites, with the depth, ALT count and ALT quality of all samples together."""
    pooled = sites[0].copy()
    pooled["depth"] = sites["depth"].sum(axis=0)
    pooled["alt_count"] = sites["alt_count"].sum(axis=0)
    quality_sums = (sites["alt_quality"] * sites["alt_count"]).sum(axis=0)
    pooled["alt_quality"] = quality_sums / np.maximum(pooled["alt_count"], 1)
    return pooled


def _find_parts_of_mnvs(sites: SiteMatrix) -> NDArray[np.bool_]:
    """Return a mask of the SNVs that some sample has apart, but that mostly belong to a listed MNV."""
    alt_counts = sites["alt_count"].sum(axis=0)
    components, mnv_indexes = split_mnvs(sites[0])
    snv_indexes = find_variants(sites[0], components)
    is_explained = (snv_indexes >= 0) & (
        alt_counts[mnv_indexes] >= MIN_MNV_FRACTION * alt_counts[snv_indexes]
    )
    return np.isin(np.arange(len(alt_counts)), snv_indexes[is_explained])


class GroupScanner:
    """Discovers candidates in each sample, and counts and scores them in all. It is thread-safe."""

    def __init__(
        self,
        group: Group,
        scanners: Sequence[TileScanner],
        score_tensors: Sequence[Callable[[TensorBatch], NDArray[np.floating]]],
    ) -> None:
        """Take a scanner and a scoring function for each sample."""
        self._group = group
        self._scanners = scanners
        self._score_tensors = score_tensors
        self._multi_tissue_members = [
            member for member in group.list_members() if len(member.sample_indexes) > 1
        ]

    def __call__(self, tile: Tile) -> tuple[JointEvidence, list[SampleStatistics]]:
        """Return the tile's scored evidence, and each sample's statistics."""
        targets = max((scanner.select_targets(tile) for scanner in self._scanners), key=len)
        statistics: list[list[SampleStatistics]] = [[] for _ in self._scanners]
        chunks = []
        tensors_by_chunk = []
        for start, end, batches in self._align_batches(tile, statistics):
            chunk, tensors = self._scan_range(
                tile.contig, _select_range(targets, start, end), batches, start, end
            )
            chunks.append(chunk)
            tensors_by_chunk.append(tensors)
        evidence = JointEvidence(*(np.concatenate(arrays, axis=1) for arrays in zip(*chunks, strict=True)))
        for sites, score, *sample_tensors in zip(
            evidence.sites, self._score_tensors, *tensors_by_chunk, strict=True
        ):
            sites["score"][sites["is_encoded"]] = score(np.concatenate(sample_tensors))
        return evidence, list(map(merge_statistics, statistics))

    def _align_batches(
        self, tile: Tile, statistics: list[list[SampleStatistics]]
    ) -> Iterator[tuple[int, int, list[DiscoveredBatch | None]]]:
        """Yield consecutive ranges that cover the contig, with each sample's batch or None in each.

        A sample's batch is valid only until its next one is decoded, so a range ends wherever any batch does.

        Args:
            statistics: Each sample's list receives those of its batches.
        """
        streams = [scanner.discover_batches(tile) for scanner in self._scanners]
        batches = [next(stream, None) for stream in streams]
        start = 0
        while any(batches):
            end = min(batch.reads.end for batch in batches if batch)
            yield start, end, batches
            for index, batch in enumerate(batches):
                if batch and batch.reads.end == end:
                    statistics[index].append(batch.statistics)
                    batches[index] = next(streams[index], None)
            start = end
        yield start, np.iinfo(np.int64).max, batches

    def _scan_range(
        self,
        contig: str,
        targets: TargetArray,
        batches: Sequence[DiscoveredBatch | None],
        start: int,
        end: int,
    ) -> tuple[JointEvidence, list[TensorBatch]]:
        """Return the evidence in `[start, end)`, which has `targets`, and each sample's tensors."""
        variants = self._merge_candidates(targets, batches, start, end)
        sites = np.array(
            [
                self._count_variants(scanner, contig, batch, variants)
                for scanner, batch in zip(self._scanners, batches, strict=True)
            ]
        )
        markers = collect_markers(sites, self._multi_tissue_members)
        is_supplied = find_variants(targets, variants) >= 0
        is_candidate = self._select_possibly_new(contig, sites) & ~_find_parts_of_mnvs(sites)
        sites = sites.compress(is_supplied | is_candidate, axis=1)
        # Relatives and tissues can make a site pass that no sample would score on its own.
        is_required = np.arange(len(sites))[:, None] == sites["alt_count"].argmax(axis=0)
        is_required &= (sites["alt_count"] >= MIN_ALT_FRAGMENTS) & (len(sites) > 1)
        tensors = []
        for index, (scanner, batch) in enumerate(zip(self._scanners, batches, strict=True)):
            tensors.append(np.empty((0, scanner.encoder.size), np.uint8))
            if batch and sites.size:
                covered = slice(np.searchsorted(sites[index]["pos"], batch.reads.start), None)
                covered_sites = sites[index, covered]
                covered_sites["target_depth"] = batch.target_depths[covered_sites["pos"] - batch.reads.start]
                tensors[-1] = scanner.encode_sites(
                    batch.reads, batch.window, covered_sites, is_required[index, covered]
                ).tensors
            mark_parts_of_mnvs(sites[index], sites[index])
        parental_counts = count_parental_haplotypes(self._group, batches, sites)
        return JointEvidence(sites, parental_counts, markers), tensors

    def _merge_candidates(
        self, targets: TargetArray, batches: Sequence[DiscoveredBatch | None], start: int, end: int
    ) -> TargetArray:
        """Return `targets` and the variants that any sample shows in `[start, end)`, sorted and distinct."""
        pooled_indexes = {index for member in self._multi_tissue_members for index in member.sample_indexes}
        parts = [targets]
        for index, batch in enumerate(batches):
            if batch:
                sites = _select_range(batch.sites, start, end)
                is_candidate = self._scanners[index].encoder.select_sites(sites) | is_clearly_germline(sites)
                parts.append(convert_variants(sites[is_candidate | (index in pooled_indexes)], TARGET))
        variants = np.concatenate(parts)
        variants = variants[find_variants(variants, variants) == np.arange(len(variants))]
        return variants[argsort_variants(variants)]

    @staticmethod
    def _count_variants(
        scanner: TileScanner, contig: str, batch: DiscoveredBatch | None, variants: TargetArray
    ) -> SiteArray:
        """Return one sample's counts of `variants`, reusing those from discovery."""
        sites = scanner.create_sites(contig, variants)
        if batch is None:
            return sites
        discovered_indexes = find_variants(batch.sites, variants)
        is_discovered = discovered_indexes >= 0
        sites[is_discovered] = batch.sites[discovered_indexes[is_discovered]]
        sites["is_hotspot"] = variants["is_hotspot"]
        is_uncounted = ~is_discovered & (variants["pos"] >= batch.reads.start)
        if scanner.encoder.is_snv_only:
            is_uncounted &= get_length_changes(variants) == 0
        uncounted_sites = sites[is_uncounted]
        count_fragments(batch.window, uncounted_sites)
        sites[is_uncounted] = uncounted_sites
        return sites

    def _select_possibly_new(self, contig: str, sites: SiteMatrix) -> NDArray[np.bool_]:
        """Return a mask of the sites that neither sequencing error nor plain inheritance explains."""
        is_selected = select_sites_to_score(sites).any(axis=0)
        for member in self._multi_tissue_members:
            is_selected |= select_sites_to_score(_pool_counts(sites[list(member.sample_indexes)]))
        is_germline = is_clearly_germline(sites)

        def may_transmit(parent: Member) -> NDArray[np.bool_]:
            return is_germline[list(parent.sample_indexes)].all(axis=0)  # true for a parent with no sample

        contig_length = self._scanners[0].get_contig_length(contig)
        for family in self._group.families:
            for member in family:
                is_explained = may_transmit(member)
                if member.parent_indexes:
                    has_copies = find_inherited_copies(contig, contig_length, member.sex, sites[0]["pos"])
                    is_carried = np.array([may_transmit(family[index]) for index in member.parent_indexes])
                    is_explained &= (has_copies & is_carried).any(axis=0)
                is_selected |= is_germline[list(member.sample_indexes)].any(axis=0) & ~is_explained
        return is_selected
