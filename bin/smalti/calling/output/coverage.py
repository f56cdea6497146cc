"""The depths, filtered intervals and spike-in results that the limits of detection are estimated from."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.phasing import MAX_MINOR_VAF, UNLINKED_ALLELE_RADIUS
from smalti.alignment.sites import SiteArray
from smalti.alignment.variant_arrays import is_snv
from smalti.calling.genotyping.genotyper import Genotyper, SiteCalls
from smalti.calling.sample.depth import MIN_CALLABLE_DEPTH
from smalti.calling.sample.sensitivity import (
    SPIKE_IN_RESULT_DTYPE,
    SpikeInResultArray,
)
from smalti.calling.scan import TileEvidence
from smalti.genome.regions import (
    NO_INTERVALS,
    IntervalArray,
    clip_intervals,
    contains_positions,
    intersect_intervals,
    merge_intervals,
    subtract_intervals,
)

# In the bundled mask, a minor allele with this much support fails most variants near it.
_MIN_BLOCKING_VAF = 0.05
_MIN_BLOCKING_ALT_COUNT = 3


class _TileCoverage(NamedTuple):
    intervals: IntervalArray
    block_depths: NDArray[np.uint16]


def _find_blocked_intervals(sites: SiteArray) -> IntervalArray:
    """Return the flanks of the minor alleles, where the bundled mask would filter another variant."""
    vafs = sites["alt_count"] / np.maximum(sites["depth"], 1)
    is_blocking = (vafs >= _MIN_BLOCKING_VAF) & (vafs < MAX_MINOR_VAF) & is_snv(sites)
    is_blocking &= (sites["alt_count"] >= _MIN_BLOCKING_ALT_COUNT) & (sites["spike_in_vaf"] == 0)
    flank_bounds = np.array([-UNLINKED_ALLELE_RADIUS, 0, 1, UNLINKED_ALLELE_RADIUS + 1])
    return (sites["pos"][is_blocking][:, None] + flank_bounds).reshape(-1, 2)


class CoverageCollector:
    """Accumulates a sample's depths and the results of its spike-ins, one tile at a time."""

    def __init__(self, genotyper: Genotyper) -> None:
        self.genotyper = genotyper
        self.tiles_by_contig: dict[str, list[_TileCoverage]] = defaultdict(list)
        self._annotator = genotyper.resources.annotator
        self._filtered_chunks: dict[str, list[IntervalArray]] = defaultdict(lambda: [NO_INTERVALS])
        self._spike_in_chunks: dict[str, list[tuple[NDArray[np.int64], SpikeInResultArray]]] = defaultdict(
            list
        )

    def _add_filtered_intervals(self, contig: str, intervals: IntervalArray) -> None:
        """Record the part of `intervals` that is in the bundled mask."""
        mask = self._annotator.get_bundled_mask(contig)
        if len(mask) and len(intervals):
            intervals = merge_intervals(intervals)
            nearby_mask = clip_intervals(mask, intervals[0, 0], intervals[-1, 1])
            self._filtered_chunks[contig].append(intersect_intervals(intervals, nearby_mask))

    def add_depths(self, evidence: TileEvidence) -> None:
        """Record the depth of a tile's callable bases."""
        if len(evidence.callable_intervals):
            coverage = _TileCoverage(evidence.callable_intervals, evidence.block_depths)
            self.tiles_by_contig[evidence.contig].append(coverage)
            self._add_filtered_intervals(evidence.contig, evidence.low_mapq_intervals)

    def add_calls(self, evidence: TileEvidence, site_calls: SiteCalls) -> None:
        """Record a tile's minor alleles, and its spike-ins at callable bases, or all without a scan."""
        self._add_filtered_intervals(evidence.contig, _find_blocked_intervals(site_calls.sites))
        is_selected = site_calls.sites["spike_in_vaf"] > 0
        if self.genotyper.sample.is_scanned:
            is_selected &= contains_positions(evidence.callable_intervals, site_calls.sites["pos"])
        if is_selected.any():
            results = self._summarize_spike_ins(evidence.contig, site_calls, is_selected)
            self._spike_in_chunks[evidence.contig].append((site_calls.sites["pos"][is_selected], results))

    def _summarize_spike_ins(
        self, contig: str, site_calls: SiteCalls, is_selected: NDArray[np.bool_]
    ) -> SpikeInResultArray:
        sites = site_calls.sites[is_selected]
        results = np.zeros(len(sites), SPIKE_IN_RESULT_DTYPE)
        for name in ("depth", "alt_count", "ploidy"):
            results[name] = sites[name]
        results["vaf"] = sites["spike_in_vaf"]
        low_mapq_fractions = sites["low_mapq"] / np.maximum(sites["fragments"], 1)
        results["read_depth"] = np.maximum(sites["coverage"] * (1 - low_mapq_fractions), MIN_CALLABLE_DEPTH)
        # A spike-in raises its own error rate, but a site's rate must apply at every VAF.
        unspiked_sites = sites.copy()
        unspiked_sites["spike_in_vaf"] = 0
        errors = self.genotyper.count_model.build_evidence(contig, unspiked_sites).errors
        results["error_rate"] = errors.mean
        results["error_shape"] = errors.gamma_shape
        results["is_snv"] = is_snv(sites)
        results["is_pass"] = site_calls.is_pass[is_selected]
        results["is_in_mask"] = contains_positions(self._annotator.get_bundled_mask(contig), sites["pos"])
        # The callable bases of the mask have no reads of low MAPQ.
        sites["low_mapq"] = 0
        annotations = {name: column[is_selected] for name, column in site_calls.annotations.items()}
        annotations["bundled_segdup"][:] = True
        calls_in_mask = self.genotyper.call_annotated_sites(contig, sites, annotations)
        results["passes_in_mask"] = results["is_pass"] & calls_in_mask.is_pass
        return results

    def subtract_filtered(self, contig: str, intervals: IntervalArray) -> IntervalArray:
        """Return `intervals` less the supplied masks, and the filtered parts of the bundled one."""
        filtered_intervals = merge_intervals(np.concatenate(self._filtered_chunks[contig]))
        return subtract_intervals(self._annotator.subtract_masks(contig, intervals), filtered_intervals)

    def collect_spike_ins(self) -> SpikeInResultArray:
        """Return the results of the spike-ins that `subtract_filtered` keeps."""
        chunks = [np.empty(0, SPIKE_IN_RESULT_DTYPE)]
        for contig, contig_chunks in self._spike_in_chunks.items():
            positions, results = map(np.concatenate, zip(*contig_chunks, strict=True))
            intervals = self.subtract_filtered(contig, np.array([[0, positions.max() + 1]]))
            chunks.append(results[contains_positions(intervals, positions)])
        return np.concatenate(chunks)
