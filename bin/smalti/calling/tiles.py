"""Tiles, the units of work. They do not depend on the thread or shard count, so neither do the results."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from smalti.alignment.alignments import INDEX_BIN_OFFSET, INDEX_BIN_SIZE, MARGIN, Alignments
from smalti.alignment.platforms import ILLUMINA, Platform
from smalti.alignment.variant_arrays import (
    VARIANT_FIELDS,
    VariantArray,
    convert_allele_table,
    convert_variants,
    format_alleles,
    is_snv,
)
from smalti.calling.sample.depth import DepthModel
from smalti.genome import regions
from smalti.genome.regions import Regions
from smalti.io.candidates import NOT_SNV

TARGET = np.dtype([*VARIANT_FIELDS, ("spike_in_vaf", "f4"), ("is_hotspot", "?")])
"""A variant to count. `spike_in_vaf` is the VAF at which to spike it in, or 0 for a supplied candidate."""

type TargetArray = NDArray[np.void]
"""An array of dtype TARGET."""

NO_TARGETS = np.empty(0, TARGET)

UNCALLED_SCHEMA = pa.schema(
    {"pos": pa.int64(), "ref": pa.string(), "alt": pa.string(), "reason": pa.string()}
)
"""Supplied candidates that cannot be counted. `pos` is 0-based, and `reason` is a FILTER ID."""

OUTSIDE_REGIONS = "OutsideRegions"

# Tile lengths are multiples of the BAM index's bin length, so that few reads are decoded twice.
_SEQUENCED_BASES_PER_TILE = 20_000_000
_MIN_BINS_PER_GENOME_TILE = 8
_MAX_BINS_PER_TILE = 64
_MIN_CANDIDATES_PER_TILE = 100  # on average, without a scan; a tile's overhead is that of several
_MIN_TILE_COUNT = 16  # so that a small input still occupies several threads


@dataclass(frozen=True)
class Tile:
    """A part of one contig.

    Attributes:
        intervals: Half-open [start, end) rows, in which to discover sites.
        targets: The supplied candidates and spike-ins, sorted by position. All of them are counted.
        uncalled: A table of UNCALLED_SCHEMA.
    """

    contig: str
    intervals: NDArray[np.int64]
    targets: TargetArray
    uncalled: pa.Table

    def estimate_cost(self) -> int:
        """Return the approximate number of positions whose reads must be decoded."""
        return max(regions.sum_interval_lengths(self.intervals), 2 * MARGIN * len(self.targets), 1)


def create_targets(variants: VariantArray, spike_in_vafs: ArrayLike = 0) -> TargetArray:
    """Create a target for each variant: a spike-in at its VAF, or by default a supplied candidate."""
    targets = convert_variants(variants, TARGET)
    targets["spike_in_vaf"] = spike_in_vafs
    return targets


def list_uncalled_non_snvs(tile: Tile) -> pa.Table:
    """Return `tile.uncalled` with the supplied candidates that a model of SNVs alone cannot call."""
    targets = tile.targets[~is_snv(tile.targets) & (tile.targets["spike_in_vaf"] == 0)]
    columns = [targets["pos"], *format_alleles(targets), pa.repeat(NOT_SNV, len(targets))]
    return pa.concat_tables([tile.uncalled, pa.table(columns, schema=UNCALLED_SCHEMA)])


def _choose_tile_length(depth_model: DepthModel, target_regions: Regions, candidate_count: int | None) -> int:
    """Return a length in bases. `candidate_count` is None for a scan."""
    if depth_model.is_uniform_coverage:
        length = max(
            _SEQUENCED_BASES_PER_TILE / depth_model.expected_depth, _MIN_BINS_PER_GENOME_TILE * INDEX_BIN_SIZE
        )
    else:
        length = _MAX_BINS_PER_TILE * INDEX_BIN_SIZE
    total_span = sum(int(np.ptp(intervals)) for intervals in target_regions.values() if len(intervals))
    length = min(length, _MAX_BINS_PER_TILE * INDEX_BIN_SIZE)
    if candidate_count:
        length = max(length, total_span * _MIN_CANDIDATES_PER_TILE / candidate_count)
    bin_count = min(length, total_span / _MIN_TILE_COUNT) // INDEX_BIN_SIZE
    return INDEX_BIN_SIZE * max(int(bin_count), 1)


def _split_candidates(
    candidates: pa.Table, bed_intervals: NDArray[np.int64] | None
) -> tuple[TargetArray, pa.Table]:
    """Split one contig's candidates into targets and a table of UNCALLED_SCHEMA."""
    reasons = candidates["reason"]
    if bed_intervals is not None:
        is_outside = ~regions.contains_positions(bed_intervals, candidates["pos"].to_numpy())
        reasons = pc.if_else(pc.and_(pc.equal(reasons, ""), is_outside), OUTSIDE_REGIONS, reasons)
    rows = pa.table(
        [candidates["pos"], candidates["ref"], candidates["alt"], reasons], schema=UNCALLED_SCHEMA
    )
    counted_rows = candidates.filter(pc.equal(reasons, ""))
    targets = create_targets(convert_allele_table(counted_rows))
    targets["is_hotspot"] = counted_rows["is_hotspot"].to_numpy()
    return targets, rows.filter(pc.not_equal(reasons, ""))


def _group_candidates(
    candidates: pa.Table, bed_regions: Regions | None
) -> dict[str, tuple[TargetArray, pa.Table]]:
    """Return the targets and the uncalled candidates of each contig."""
    contig_runs = pc.run_end_encode(candidates["contig"].combine_chunks())
    candidates_by_contig = {}
    start_row = 0
    for contig, end_row in zip(contig_runs.values.to_pylist(), contig_runs.run_ends.to_pylist(), strict=True):
        bed_intervals = None if bed_regions is None else bed_regions.get(contig, regions.NO_INTERVALS)
        candidates_by_contig[contig] = _split_candidates(candidates[start_row:end_row], bed_intervals)
        start_row = end_row
    return candidates_by_contig


def _partition_contig(
    alignments: Alignments,
    contig: str,
    scan_intervals: NDArray[np.int64],
    targets: TargetArray,
    uncalled: pa.Table,
    tile_length: int,
) -> Iterator[Tile]:
    """Yield the nonempty tiles of one contig."""
    targets = targets[np.argsort(targets["pos"], kind="stable")]
    target_positions = targets["pos"].copy()
    uncalled_positions = uncalled["pos"].to_numpy()
    _, interval_ends = scan_intervals.T
    occupied_positions = np.concatenate(
        [
            target_positions,
            uncalled_positions,
            interval_ends - 1,
            *(np.arange(start, end, tile_length) for start, end in scan_intervals),
        ]
    )
    for tile_index in np.unique(np.maximum(occupied_positions - INDEX_BIN_OFFSET, 0) // tile_length).tolist():
        # The first tile includes position -1, which is a telomere (POS 0) in a VCF.
        start = tile_index * tile_length + INDEX_BIN_OFFSET if tile_index else -1
        end = (tile_index + 1) * tile_length + INDEX_BIN_OFFSET
        intervals = regions.clip_intervals(scan_intervals, start, end)
        if len(intervals) and not alignments.may_have_reads(
            contig, int(intervals.min()), int(intervals.max())
        ):
            intervals = regions.NO_INTERVALS
        tile_targets = targets[slice(*np.searchsorted(target_positions, [start, end]))]
        tile_uncalled = uncalled[slice(*np.searchsorted(uncalled_positions, [start, end]))]
        if len(intervals) or len(tile_targets) or len(tile_uncalled):
            yield Tile(contig, intervals, tile_targets, tile_uncalled)


def plan_tiles(
    alignments: Alignments,
    depth_model: DepthModel,
    target_regions: Regions,
    spike_ins: dict[str, TargetArray],
    candidates: pa.Table | None,
    bed_regions: Regions | None,
    is_scanned: bool,
    platform: Platform = ILLUMINA,
) -> list[Tile]:
    """Partition a sample's work into tiles, in the order of the reference.

    Args:
        target_regions: The regions to scan, on the contigs that have reads.
        spike_ins: By contig.
        candidates: Supplied candidates and hotspots, as `merge_hotspots` returns them.
        bed_regions: The user's regions. Candidates outside them are left uncalled.
        is_scanned: Whether to discover sites in `target_regions` too.
    """
    has_candidates = candidates is not None and len(candidates) > 0
    candidates_by_contig = _group_candidates(candidates, bed_regions) if has_candidates else {}
    no_candidates = (NO_TARGETS, UNCALLED_SCHEMA.empty_table())
    candidate_count = None if is_scanned or candidates is None else len(candidates)
    tile_length = max(
        _choose_tile_length(depth_model, target_regions, candidate_count), platform.min_tile_length
    )
    scan_regions = target_regions if is_scanned else {}
    tiles: list[Tile] = []
    for contig in dict.fromkeys([*alignments.reference.lengths, *candidates_by_contig]):
        if contig in target_regions or contig in candidates_by_contig:
            scan_intervals = scan_regions.get(contig, regions.NO_INTERVALS)
            supplied_targets, uncalled = candidates_by_contig.get(contig, no_candidates)
            targets = np.concatenate([supplied_targets, spike_ins.get(contig, NO_TARGETS)])
            tiles += _partition_contig(alignments, contig, scan_intervals, targets, uncalled, tile_length)
    return tiles
