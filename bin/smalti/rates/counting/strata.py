"""Counting of sites and mutations by covariate stratum."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit_no_refcount
from smalti.rates.contexts import count_nodes
from smalti.rates.counting.kmers import NO_SITE, get_folding_table
from smalti.rates.counting.scanner import ScannedWindow
from smalti.rates.covariates.bins import (
    GC_CONTENT,
    SEQUENCE_COVARIATES,
    SEQUENCE_STRATUM_COUNT,
    Covariate,
    compute_sequence_bins,
)
from smalti.rates.covariates.classes import ALT_SLOT_COUNT, SITE_CLASS_COUNT, get_site_classes
from smalti.rates.covariates.strata import StratumCounts
from smalti.rates.covariates.tracks import Tracks, fetch_track_bins

_CARRY_COUNT = 1 << 8


class WindowStrata(NamedTuple):
    """The stratum of each position of a window, in two parts."""

    sequence_strata: NDArray[np.uint8]
    track_strata: NDArray[np.uint16]
    """A flat index into the bins of the tracks."""


class StratumCounter:
    """Accumulates the strata of the windows of one count."""

    def __init__(self, covariates: tuple[Covariate, ...], tracks: Tracks, k: int) -> None:
        self._counts = StratumCounts.zeros(covariates, k)
        folding_table = get_folding_table(self._counts.level)
        self._site_classes = get_site_classes(self._counts.level).ravel()[folding_table]
        # (sequence stratum, k-mer code). The lowest byte of each count is apart, so that it stays in cache.
        shape = (SEQUENCE_STRATUM_COUNT, len(folding_table))
        self._low_site_counts = np.zeros(shape, np.uint8)
        self._site_carries = np.zeros(shape, np.uint32)
        self._tracks = tracks
        self._k = k

    def stratify_window(self, contig: str, window: ScannedWindow) -> WindowStrata:
        """Find the stratum of each position. This is thread-safe."""
        cpg_bins, gc_bins = compute_sequence_bins(window.padded_sequence)
        track_covariates = self._counts.covariates[len(SEQUENCE_COVARIATES) :]
        end = window.start + len(window.kmer_codes)
        track_bins = fetch_track_bins(track_covariates, self._tracks, contig, window.start, end)
        track_strata = np.zeros(len(window.kmer_codes), np.uint16)
        for covariate, bins in zip(track_covariates, track_bins, strict=True):
            track_strata = track_strata * covariate.bin_count + bins
        return WindowStrata(cpg_bins * GC_CONTENT.bin_count + gc_bins, track_strata)

    def add_window(self, window: ScannedWindow, strata: WindowStrata) -> None:
        """Add a window's sites and mutations."""
        sites = self._counts.sites.reshape(SITE_CLASS_COUNT, SEQUENCE_STRATUM_COUNT, -1)
        bit_shift = 2 * (self._k // 2 - self._counts.level // 2)
        _add_context_sites(
            window.kmer_codes, bit_shift, strata.sequence_strata, self._low_site_counts, self._site_carries
        )
        if self._tracks:
            _add_track_sites(window.kmer_codes, bit_shift, strata, self._site_classes, sites)
        contexts, alts = np.divmod(window.mutation_indexes, 4)
        offsets = window.mutation_positions - window.start
        cells = (
            get_site_classes(self._k).ravel()[contexts],
            strata.sequence_strata[offsets],
            strata.track_strata[offsets],
            alts - (alts > contexts // count_nodes(self._k)),
        )
        flat_cells = np.ravel_multi_index(cells, (*sites.shape, ALT_SLOT_COUNT))
        np.add.at(self._counts.mutations.ravel(), flat_cells, 1)

    def build_counts(self) -> StratumCounts:
        """Return the counts of the windows that were added."""
        level = self._counts.level
        context_sites = np.array(
            [
                np.bincount(get_folding_table(level), low_counts + float(_CARRY_COUNT) * carries)
                for low_counts, carries in zip(self._low_site_counts, self._site_carries, strict=True)
            ],
            np.int64,
        ).reshape(self._counts.context_sites.shape)
        sites = self._counts.sites
        if not self._tracks:
            class_sites = [
                context_sites[:, get_site_classes(level) == site_class].sum(axis=1)
                for site_class in range(SITE_CLASS_COUNT)
            ]
            sites = np.reshape(class_sites, sites.shape)
        return replace(self._counts, sites=sites, context_sites=context_sites)


@njit_no_refcount
def _add_context_sites(
    kmer_codes: NDArray[np.int32],
    bit_shift: int,
    sequence_strata: NDArray[np.uint8],
    low_counts: NDArray[np.uint8],
    carries: NDArray[np.uint32],
) -> None:
    """Count each site by sequence stratum and k-mer code.

    Args:
        bit_shift: The number of bits to drop from the end of a k-mer code to reach the stratified level.
        low_counts: The counts modulo `_CARRY_COUNT`.
        carries: The counts divided by `_CARRY_COUNT`.
    """
    code_mask = low_counts.shape[1] - 1
    for index in range(len(kmer_codes)):
        # Adding 0 avoids a branch, which `--parity` or a fine mask would make unpredictable.
        cell = (sequence_strata[index], np.uint32(kmer_codes[index] >> bit_shift & code_mask))
        count = low_counts[cell] + np.uint8(kmer_codes[index] != NO_SITE)
        low_counts[cell] = count
        if count == _CARRY_COUNT:
            carries[cell] += 1


@njit_no_refcount
def _add_track_sites(
    kmer_codes: NDArray[np.int32],
    bit_shift: int,
    strata: WindowStrata,
    site_classes: NDArray[np.uint8],
    sites: NDArray[np.int64],
) -> None:
    """Increment `sites` (site class, sequence stratum, track stratum) at each site.

    Args:
        site_classes: The class of each k-mer code of the stratified level.
    """
    code_mask = len(site_classes) - 1
    for index in range(len(kmer_codes)):
        site_class = site_classes[np.uint32(kmer_codes[index] >> bit_shift & code_mask)]
        cell = (site_class, strata.sequence_strata[index], strata.track_strata[index])
        sites[cell] += kmer_codes[index] != NO_SITE
