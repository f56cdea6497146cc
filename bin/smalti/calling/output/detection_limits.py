"""The callable bases, and the limits of detection of the sample and of each target."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.calling.output.coverage import CoverageCollector
from smalti.calling.output.sensitivity_strata import (
    STRATUM_COUNT,
    SensitivityTable,
    compute_spike_in_strata,
    compute_strata,
)
from smalti.calling.sample.depth_track import DepthTrack, concatenate_tracks, split_into_blocks
from smalti.calling.sample.detection import SPIKE_IN_VAFS
from smalti.calling.sample.sensitivity import (
    MIN_SPIKE_IN_COUNT,
    FloatArray,
    SpikeInResultArray,
    find_vaf_range,
)
from smalti.calling.targets import merge_records
from smalti.core.statistics import compute_wilson_interval
from smalti.genome.ploidy import get_ploidies
from smalti.genome.regions import (
    NO_INTERVALS,
    IntervalArray,
    Regions,
    intersect_intervals,
    merge_intervals,
    subtract_intervals,
    sum_interval_lengths,
)
from smalti.io.interval_files import IntervalRecord

_LOD_SENSITIVITY = 0.95
MEDIAN_SENSITIVITY = 0.5

_MIN_RELATIVE_SENSITIVITY = 0.5
"""A base of a targeted assay is undercovered, and not callable, if its peak sensitivity is below this
fraction of that at the median depth."""

_TARGETS_PER_BATCH = 4096


class DetectionLimits(NamedTuple):
    """VAFs, each None if no VAF reaches the sensitivity. The names are keys of the QC and columns of the TSV.

    Attributes:
        lod95: The lowest VAF at which an SNV is called 95% of the time.
        max_vaf95: The highest such VAF, up to 0.5.
        max_callable_vaf: The highest VAF at which an SNV is called half of the time, up to 0.5.
    """

    lod95: float | None
    max_vaf95: float | None
    lod95_indel: float | None
    max_vaf95_indel: float | None
    max_callable_vaf: float | None


def find_limits(snv_sensitivities: FloatArray, indel_sensitivities: FloatArray) -> DetectionLimits:
    """Return the limits, given the sensitivities at each VAF of VAF_GRID."""
    _, max_callable_vaf = find_vaf_range(snv_sensitivities, MEDIAN_SENSITIVITY)
    return DetectionLimits(
        *find_vaf_range(snv_sensitivities, _LOD_SENSITIVITY),
        *find_vaf_range(indel_sensitivities, _LOD_SENSITIVITY),
        max_callable_vaf,
    )


class TargetSensitivity(NamedTuple):
    """One target's bases, and its mean sensitivity at each VAF of VAF_GRID."""

    name: str
    base_count: int
    callable_base_count: int
    mean_depth: float
    snv_sensitivities: FloatArray
    indel_sensitivities: FloatArray


def _count_passes(spike_ins: SpikeInResultArray) -> list[dict[str, float]]:
    """Return the QC's row for each of SPIKE_IN_VAFS that has spike-ins."""
    is_at_vaf = spike_ins["vaf"][:, None] == np.array(SPIKE_IN_VAFS, np.float32)
    counts = is_at_vaf.sum(axis=0)
    pass_counts = is_at_vaf[spike_ins["is_pass"]].sum(axis=0)
    lower_bounds, upper_bounds = compute_wilson_interval(pass_counts, counts)
    return [
        {
            "fraction": vaf,
            "planted": int(counts[index]),
            "found": int(pass_counts[index]),
            "sensitivity": round(pass_counts[index] / counts[index], 4),
            "sensitivity_lo": round(lower_bounds[index], 4),
            "sensitivity_hi": round(upper_bounds[index], 4),
        }
        for index, vaf in enumerate(SPIKE_IN_VAFS)
        if counts[index]
    ]


class _StratumCounts(NamedTuple):
    """The number of callable bases in each pair of a target and a stratum that has any, sorted by target."""

    target_indexes: NDArray[np.intp]
    strata: NDArray[np.intp]
    counts: FloatArray

    def select_targets(self, targets: range) -> tuple[NDArray[np.intp], FloatArray]:
        """Return the strata of some targets, and their counts, indexed by [target, stratum]."""
        span = slice(*np.searchsorted(self.target_indexes, [targets.start, targets.stop]))
        strata, columns = np.unique(self.strata[span], return_inverse=True)
        counts = np.zeros((len(targets), len(strata)))
        counts[self.target_indexes[span] - targets.start, columns] = self.counts[span]
        return strata, counts


def _sum_by_key(
    keys: NDArray[np.intp], values: NDArray[np.int64] | FloatArray
) -> tuple[NDArray[np.intp], FloatArray]:
    unique_keys, key_indexes = np.unique(keys, return_inverse=True)
    return unique_keys, np.bincount(key_indexes, values).astype(np.float64)


class _TargetCoverage(NamedTuple):
    """The bases of each target: all of them, and the callable ones by stratum."""

    names: list[str]
    base_counts: NDArray[np.int64]
    depth_sums: FloatArray
    stratum_counts: _StratumCounts


class SensitivityProfile:
    """A sample's sensitivity at each of its bases.

    Attributes:
        callable_regions: The bases that the scan found callable, unless filtered or undercovered.
    """

    def __init__(self, coverage: CoverageCollector) -> None:
        self._sample = coverage.genotyper.sample
        self._resources = coverage.genotyper.resources
        self._tiles_by_contig = coverage.tiles_by_contig
        spike_ins = coverage.collect_spike_ins()
        snvs = spike_ins[spike_ins["is_snv"]]
        self._snv_table = SensitivityTable(snvs)
        self._indel_table = SensitivityTable(spike_ins[~spike_ins["is_snv"]])
        tiles = [tile for tiles in self._tiles_by_contig.values() for tile in tiles]
        # Scored files of format 1 have no depths.
        self.has_depths = self._sample.is_scanned and all(len(tile.block_depths) for tile in tiles)
        self._min_sensitivity = 0.0
        if self.has_depths and len(snvs) >= MIN_SPIKE_IN_COUNT and not self._sample.depth.is_uniform_coverage:
            peaks = self._compute_peak_sensitivities(compute_spike_in_strata(snvs))
            self._min_sensitivity = _MIN_RELATIVE_SENSITIVITY * float(np.median(peaks))
        self._spike_ins = spike_ins[~self._is_undercovered(compute_spike_in_strata(spike_ins))]
        self.callable_regions: Regions = {
            contig: coverage.subtract_filtered(contig, self._find_deep_intervals(contig))
            for contig in self._tiles_by_contig
        }

    def _compute_peak_sensitivities(self, strata: NDArray[np.intp]) -> FloatArray:
        return np.asarray(self._snv_table.compute_rows(strata).max(axis=1)[strata])

    def _is_undercovered(self, strata: NDArray[np.intp]) -> NDArray[np.bool_]:
        if not self._min_sensitivity:
            return np.zeros(len(strata), bool)
        return self._compute_peak_sensitivities(strata) < self._min_sensitivity

    def _build_track(self, contig: str) -> DepthTrack:
        is_uniform_coverage = self._sample.depth.is_uniform_coverage
        return concatenate_tracks(
            [
                DepthTrack(split_into_blocks(intervals, is_uniform_coverage), depths.astype(np.float32))
                for intervals, depths in self._tiles_by_contig.get(contig, [])
            ]
        )

    def _get_track_strata(self, contig: str, track: DepthTrack, is_in_mask: bool) -> NDArray[np.intp]:
        contig_length = self._resources.reference.lengths[contig]
        ploidies = get_ploidies(contig, contig_length, self._sample.sex, track.blocks[:, 0])
        return compute_strata(track.depths, ploidies, is_in_mask)

    def _find_deep_intervals(self, contig: str) -> IntervalArray:
        """Return the bases that the scan found callable, less the undercovered ones."""
        if self._min_sensitivity:
            track = self._build_track(contig)
            return merge_intervals(
                track.blocks[~self._is_undercovered(self._get_track_strata(contig, track, False))]
            )
        return merge_intervals(np.concatenate([tile.intervals for tile in self._tiles_by_contig[contig]]))

    def _iterate_callable_tracks(self, contig: str, track: DepthTrack) -> Iterator[tuple[DepthTrack, bool]]:
        """Yield the callable part of `track` outside the bundled mask and inside it, and which each is."""
        intervals = self.callable_regions.get(contig, NO_INTERVALS)
        mask = self._resources.annotator.get_bundled_mask(contig)
        yield track.select(subtract_intervals(intervals, mask))[0], False
        yield track.select(intersect_intervals(intervals, mask))[0], True

    def _measure_targets(self, records: Sequence[IntervalRecord]) -> _TargetCoverage:
        """Measure each name of `records`, which do not overlap within a name."""
        index_by_name = {
            name: index for index, name in enumerate(dict.fromkeys(record.name for record in records))
        }
        rows_by_contig = defaultdict(list)
        for record in records:
            rows_by_contig[record.contig].append((index_by_name[record.name], record.start, record.end))
        target_count = len(index_by_name)
        base_counts = np.zeros(target_count, np.int64)
        depth_sums = np.zeros(target_count)
        count_chunks = [(np.empty(0, np.intp), np.empty(0))]
        for contig, rows in rows_by_contig.items():
            target_indexes, starts, ends = np.array(rows).T
            intervals = np.column_stack([starts, ends])
            np.add.at(base_counts, target_indexes, ends - starts)
            track = self._build_track(contig)
            parts, interval_indexes = track.select(intervals)
            np.add.at(depth_sums, target_indexes[interval_indexes], parts.depths * parts.get_lengths())
            for callable_track, is_in_mask in self._iterate_callable_tracks(contig, track):
                parts, interval_indexes = callable_track.select(intervals)
                strata = self._get_track_strata(contig, parts, is_in_mask)
                keys = target_indexes[interval_indexes] * STRATUM_COUNT + strata
                count_chunks.append(_sum_by_key(keys, parts.get_lengths()))
        keys, counts = _sum_by_key(*map(np.concatenate, zip(*count_chunks, strict=True)))
        stratum_counts = _StratumCounts(*np.divmod(keys, STRATUM_COUNT), counts)
        return _TargetCoverage(list(index_by_name), base_counts, depth_sums, stratum_counts)

    def _compute_sensitivities(
        self, strata: NDArray[np.intp], stratum_counts: NDArray[np.number], base_counts: NDArray[np.int64]
    ) -> list[FloatArray]:
        """Return the mean sensitivity to SNVs and to indels, by row of `stratum_counts` and by VAF."""
        sensitivities = [
            stratum_counts @ table.compute_rows(strata)[strata] / np.maximum(base_counts, 1)[:, None]
            for table in (self._snv_table, self._indel_table)
        ]
        # A row with no callable base is 0, even where too few spike-ins leave the table NaN.
        return [np.where(stratum_counts.any(axis=1, keepdims=True), rows, 0) for rows in sensitivities]

    def _find_pooled_limits(
        self, strata: NDArray[np.intp], stratum_counts: NDArray[np.number], base_count: int
    ) -> DetectionLimits:
        snv_rows, indel_rows = self._compute_sensitivities(
            strata, stratum_counts[None], np.array([base_count])
        )
        return find_limits(snv_rows[0], indel_rows[0])

    def iterate_targets(self, records: Sequence[IntervalRecord]) -> Iterator[TargetSensitivity]:
        """Yield the sensitivity of each name of `records`, which do not overlap within a name."""
        targets = self._measure_targets(records)
        target_indexes = range(len(targets.names))
        for first_index in target_indexes[::_TARGETS_PER_BATCH]:
            batch = target_indexes[first_index : first_index + _TARGETS_PER_BATCH]
            strata, counts = targets.stratum_counts.select_targets(batch)
            base_counts = targets.base_counts[batch]
            yield from map(
                TargetSensitivity,
                targets.names[batch.start : batch.stop],
                base_counts.tolist(),
                counts.sum(axis=1).astype(np.int64).tolist(),
                (targets.depth_sums[batch] / base_counts).tolist(),
                *self._compute_sensitivities(strata, counts, base_counts),
            )

    def build_metrics(self, region_records: Sequence[IntervalRecord]) -> dict[str, Any]:
        """Return the QC's metrics of sensitivity.

        Args:
            region_records: The regions that the limits refer to, with their uncallable bases as misses. If
                there are none, the limits refer to the callable bases.
        """
        snvs = self._spike_ins[self._spike_ins["is_snv"]]
        if region_records and self.has_depths:
            regions = self._measure_targets(
                merge_records(record._replace(name="") for record in region_records)
            )
            _, strata, counts = regions.stratum_counts
            limits = self._find_pooled_limits(strata, counts, regions.base_counts[0])
        else:
            limits = self._find_pooled_limits(
                *np.unique(compute_spike_in_strata(snvs), return_counts=True), len(snvs)
            )
        sensitivity = _count_passes(snvs)
        detected_vafs = [row["fraction"] for row in sensitivity if row["sensitivity"] >= MEDIAN_SENSITIVITY]
        callable_count = sum(map(sum_interval_lengths, self.callable_regions.values()))
        return {
            "callable_bases": callable_count if self._sample.is_scanned else None,
            **limits._asdict(),
            "detection_limit": min(detected_vafs, default=None),
            "sensitivity": sensitivity,
            "sensitivity_indel": _count_passes(self._spike_ins[~self._spike_ins["is_snv"]]),
        }
