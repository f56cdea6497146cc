"""Detection of a VCF that covers only a part of the counted sites, from the gaps between its records.

A VCF does not say where variants were looked for. Where they were, its records are roughly a Poisson
process along the sites, so a gap of dozens of times the median lies outside it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source
from smalti.core.jit import njit
from smalti.genome.contigs import format_names
from smalti.rates.counting.kmers import NO_SITE

_BIN_COUNT = 48
"""A gap's bin is the bit length of its number of sites."""
_MIN_GAP_COUNT = 20
"""Fewer gaps do not determine their median."""
_MEDIAN_MULTIPLE_BITS = 5
"""An uncovered gap is over 32 times the median, which has a probability under 2**-32 by chance."""
_MIN_UNCOVERED_BITS = 10
"""A gap of under 1,024 sites is never uncovered, however dense the records."""


@njit
def count_gap_sites(kmer_codes: NDArray[np.int32], record_offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the number of sites before, between and after the sorted offsets into `kmer_codes`."""
    site_counts = np.empty(len(record_offsets) + 1, np.int64)
    start = 0
    for gap in range(len(site_counts)):
        end = record_offsets[gap] if gap < len(record_offsets) else len(kmer_codes)
        gap_codes = kmer_codes[start:end]
        site_count = 0
        for index in range(len(gap_codes)):
            site_count += gap_codes[index] != NO_SITE
        site_counts[gap] = site_count
        start = end
    return site_counts


@dataclass
class RecordGaps:
    """The gaps, in sites, between a VCF's records along consecutive windows. All fields are JSON values.

    Attributes:
        leading_sites: The sites before the first record; None until there is one.
        trailing_sites: The sites after the last record.
        gap_counts: The number of gaps between records, by bin.
        site_counts: Their total length, by bin.
        contig_totals: For each contig, its sites and its positions that have a record.
    """

    leading_sites: int | None = None
    trailing_sites: int = 0
    gap_counts: list[int] = field(default_factory=lambda: [0] * _BIN_COUNT)
    site_counts: list[int] = field(default_factory=lambda: [0] * _BIN_COUNT)
    contig_totals: dict[str, list[int]] = field(default_factory=dict)

    def add_window(self, contig: str, gap_sites: NDArray[np.int64]) -> None:
        """Append the next window, whose gaps are as `count_gap_sites` returns them."""
        self._add_contig_totals({contig: [int(gap_sites.sum()), len(gap_sites) - 1]})
        self.trailing_sites += int(gap_sites[0])
        if len(gap_sites) > 1:
            self._close_trailing_gap(int(gap_sites[-1]))
            inner_gaps = gap_sites[1:-1]
            _, bins = np.frexp(inner_gaps)
            self._add_histograms(np.bincount(bins), np.bincount(bins, inner_gaps))

    def add_shard(self, shard: "RecordGaps") -> None:
        """Append the gaps of the windows that follow."""
        self._add_contig_totals(shard.contig_totals)
        if shard.leading_sites is None:
            self.trailing_sites += shard.trailing_sites
            return
        self.trailing_sites += shard.leading_sites
        self._close_trailing_gap(shard.trailing_sites)
        self._add_histograms(np.array(shard.gap_counts), np.array(shard.site_counts))

    def _add_contig_totals(self, contig_totals: Mapping[str, list[int]]) -> None:
        for contig, (site_count, record_count) in contig_totals.items():
            previous_site_count, previous_record_count = self.contig_totals.get(contig, (0, 0))
            self.contig_totals[contig] = [
                previous_site_count + site_count,
                previous_record_count + record_count,
            ]

    def _close_trailing_gap(self, next_trailing_sites: int) -> None:
        if self.leading_sites is None:
            self.leading_sites = self.trailing_sites
        else:
            self.gap_counts[self.trailing_sites.bit_length()] += 1
            self.site_counts[self.trailing_sites.bit_length()] += self.trailing_sites
        self.trailing_sites = next_trailing_sites

    def _add_histograms(self, gap_counts: NDArray[np.number], site_counts: NDArray[np.number]) -> None:
        for gap_bin in np.flatnonzero(gap_counts).tolist():
            self.gap_counts[gap_bin] += int(gap_counts[gap_bin])
            self.site_counts[gap_bin] += int(site_counts[gap_bin])

    def check_coverage(
        self, source: Source, option: str, max_uncovered_fraction: float, min_contig_fraction: float
    ) -> None:
        """Raise an InputError if the records plainly cover only a part of the sites.

        Args:
            source: The VCFs.
            option: The option with which the user states the covered regions.
            max_uncovered_fraction: The fraction of all sites that may lie in uncovered gaps.
            min_contig_fraction: A contig with at least this fraction of the sites must be mostly covered.
        """
        cumulative_counts = np.cumsum(self.gap_counts)
        if cumulative_counts[-1] < _MIN_GAP_COUNT:
            return
        median_bin = int(np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2))
        max_covered_bin = max(median_bin + _MEDIAN_MULTIPLE_BITS, _MIN_UNCOVERED_BITS)
        max_gap = 1 << max_covered_bin
        end_gaps = (self.leading_sites or 0, self.trailing_sites)
        total_sites = sum(self.site_counts) + sum(end_gaps)
        uncovered_sites = sum(self.site_counts[max_covered_bin + 1 :])
        uncovered_sites += sum(gap for gap in end_gaps if gap >= max_gap)
        uncovered_contigs = [
            contig
            for contig, (site_count, record_count) in self.contig_totals.items()
            if site_count >= max((2 * record_count + 1) * max_gap, min_contig_fraction * total_sites)
        ]
        if uncovered_contigs:
            evidence = f"it has few or no records on most of {format_names(uncovered_contigs)}"
        elif uncovered_sites > max_uncovered_fraction * total_sites:
            fraction = uncovered_sites / total_sites
            evidence = f"{fraction:.0%} of them are in gaps of over {max_gap:,} without a record"
        else:
            return
        raise InputError(
            source,
            f"covers only a part of the {total_sites:,} sites: {evidence}; "
            f"specify the regions in which variants were called with {option}",
        )
