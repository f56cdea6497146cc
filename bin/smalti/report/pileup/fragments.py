"""The content of a pileup plot: a site's fragments grouped by allele, exactly as the caller counts them.

In this module an offset is a signed distance from the site, in reference bases.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment import cigar
from smalti.alignment.alignments import MARGIN, Alignments
from smalti.alignment.allele_counts import count_alleles
from smalti.alignment.discovery import discover_indels
from smalti.alignment.phasing import is_heterozygous, phase_fragments
from smalti.alignment.pileup import (
    HIGH_QUALITY,
    FragmentArray,
    allocate_pileup,
    find_nearby_mate,
    get_fragment_base,
)
from smalti.alignment.platforms import ILLUMINA, Platform
from smalti.alignment.read_phasing import build_phased_window
from smalti.alignment.realignment import ALT_ALLELE, REF_ALLELE
from smalti.alignment.records import PAIRED, PROPER_PAIR, REVERSE, SECOND_IN_PAIR, ReadBuffer, seek_operation
from smalti.alignment.support import fill_variant_pileup
from smalti.alignment.variant_arrays import create_variants
from smalti.alignment.window import ReadWindow, find_most_common_alt
from smalti.calling.sample.sampled_windows import check_reference_bases
from smalti.core.jit import njit_no_refcount
from smalti.genome.bases import BASE_SYMBOLS, N, decode_bases
from smalti.genome.reference import Reference
from smalti.genome.variants import Variant
from smalti.io.site_notation import RequestedSite

DEFAULT_FLANK_LENGTH = 70
DEFAULT_MAX_ROWS = 20

_MAX_LINKED_SITES = 6
"""The number of columns to the right of the reads."""

_MIN_HETEROZYGOUS_MISMATCH_RATE = 0.1
"""A vectorised prefilter, looser than `is_heterozygous`, which is called for one position at a time."""

type OffsetRange = tuple[int, int]
"""A half-open range of offsets."""


class PlottedInsertion(NamedTuple):
    """An insertion immediately before the reference base at `offset`."""

    offset: int
    length: int


class PlottedMismatch(NamedTuple):
    """A read base that differs from the reference."""

    offset: int
    base: int
    quality: int


@dataclass
class PlottedRead:
    """One read's alignment, in offsets. Mismatches, and a long read's operations, end near the flanks."""

    start: int
    end: int
    is_reverse: bool
    mapq: int
    aligned_blocks: list[OffsetRange] = field(default_factory=list)
    deletions: list[OffsetRange] = field(default_factory=list)
    soft_clips: list[OffsetRange] = field(default_factory=list)
    insertions: list[PlottedInsertion] = field(default_factory=list)
    mismatches: list[PlottedMismatch] = field(default_factory=list)


class PlottedFragment(NamedTuple):
    """One row of the plot.

    Attributes:
        reads: The read whose base is counted, then its mate if that is within MARGIN.
        quality: The quality of the counted base.
        is_improper_pair: Whether the read is paired but lacks the proper-pair flag.
        linked_bases: The high-quality base at each linked site, or N.
        haplotype: 0 or 1 for a long read in the site's phase block, and otherwise None.
    """

    reads: list[PlottedRead]
    quality: int
    is_improper_pair: bool
    linked_bases: list[int]
    haplotype: int | None


class FragmentGroup(NamedTuple):
    """The fragments of one section of the plot. The counts include the fragments that are not plotted.

    Attributes:
        plotted_fragments: A sample of the fragments, in row order.
        state_counts: The number of fragments in each state of `alignment.pileup`.
        linked_counts: The REF count and the ALT count at each linked site.
        haplotype_counts: The number of long reads on each haplotype; None for short reads.
    """

    plotted_fragments: list[PlottedFragment]
    fragment_count: int
    forward_count: int
    f1r2_count: int
    state_counts: list[int]
    linked_counts: list[tuple[int, int]]
    haplotype_counts: tuple[int, int] | None = None


class FragmentGroups(NamedTuple):
    """The sections of the plot. The first three hold high-quality fragments, and `uncounted` the rest."""

    alt: FragmentGroup
    ref: FragmentGroup
    other: FragmentGroup
    uncounted: FragmentGroup


class LinkedSite(NamedTuple):
    """A nearby heterozygous site. `bases` has the high-quality base, or N, of each pileup fragment."""

    offset: int
    ref: int
    alt: int
    bases: NDArray[np.uint8]


class SitePileup(NamedTuple):
    """Everything that a pileup plot shows.

    Attributes:
        position: 0-based.
        ref: The REF allele.
        alt: The ALT allele; empty if none was requested and no high-quality fragment differs from REF.
        reference_bases: The plotted sequence, centred on the site.
        depths: The read depth at each plotted position.
        allele_counts: High-quality mismatches, indexed by plotted position and base code.
    """

    contig: str
    position: int
    ref: str
    alt: str
    reference_bases: NDArray[np.uint8]
    depths: NDArray[np.int32]
    allele_counts: NDArray[np.int32]
    groups: FragmentGroups
    linked_sites: list[LinkedSite]
    is_downsampled: bool
    has_long_reads: bool = False

    @property
    def flank_length(self) -> int:
        """The number of bases plotted on each side of the site."""
        return len(self.reference_bases) // 2


@njit_no_refcount
def _fill_fragment_bases(
    reads: ReadBuffer, pileup: FragmentArray, position: int, bases: NDArray[np.uint8]
) -> None:
    for fragment_index in range(len(pileup)):
        bases[fragment_index] = get_fragment_base(reads, pileup[fragment_index], position)


class _FragmentCollector:
    """Converts the phased pileup of one variant into plot objects."""

    def __init__(self, window: ReadWindow, variant: Variant, flank_length: int) -> None:
        position = variant.start
        self._ref_length = len(variant.ref)
        self._window = window
        self._position = position
        self._flank_length = flank_length
        self._site_index = position - window.start
        pileup_buffer = allocate_pileup(window.reads)
        (record,) = create_variants([position], [variant.ref], [variant.alt or BASE_SYMBOLS[N]])
        self.pileup = pileup_buffer[: fill_variant_pileup(window, record, pileup_buffer)]
        phase_fragments(window, position, self.pileup, len(variant.ref))

    def find_linked_sites(self, is_selected: NDArray[np.bool_]) -> list[LinkedSite]:
        """Find the heterozygous sites that the most selected fragments cover, ordered by offset."""
        radius = self._site_index if self._window.is_phased else MARGIN
        nearby_slice = slice(self._site_index - radius, self._site_index + radius + 1)
        coverage = self._window.coverage[nearby_slice]
        reference_bases = self._window.reference[nearby_slice]
        min_counts = np.maximum(_MIN_HETEROZYGOUS_MISMATCH_RATE * coverage["high_mapq_depth"], 1)
        is_candidate = coverage["mismatches"] > min_counts
        linked_sites = []
        for index in np.flatnonzero(is_candidate).tolist():
            offset = index - radius
            if 0 <= offset < self._ref_length or not is_heterozygous(coverage[index]):
                continue
            bases = np.empty(len(self.pileup), np.uint8)
            _fill_fragment_bases(self._window.reads, self.pileup, self._position + offset, bases)
            if (bases[is_selected] != N).any():
                alt = find_most_common_alt(coverage[index])
                linked_sites.append(LinkedSite(offset, int(reference_bases[index]), alt, bases))
        linked_sites.sort(
            key=lambda site: (-np.count_nonzero(site.bases[is_selected] != N), abs(site.offset))
        )
        return sorted(linked_sites[:_MAX_LINKED_SITES], key=lambda site: site.offset)

    def _sample_fragments(self, is_member: NDArray[np.bool_], max_rows: int) -> list[int]:
        """Return the pileup indexes with the lowest name hashes, ordered by haplotype, strand and start."""
        records = self._window.reads.records
        member_indexes = np.flatnonzero(is_member)
        name_hashes = records["name"][self.pileup["read_index"][member_indexes]]
        sampled_indexes = member_indexes[np.argsort(name_hashes, kind="stable")[:max_rows]]
        sampled_records = records[self.pileup["read_index"][sampled_indexes]]
        # As an unsigned byte, UNPHASED sorts last.
        haplotypes = self.pileup["haplotype"][sampled_indexes].astype(np.uint8)
        row_order = np.lexsort((sampled_records["start"], sampled_records["flag"] & REVERSE, haplotypes))
        return sampled_indexes[row_order].tolist()

    def _find_mismatches(self, block_offset: int, base_index: int, length: int) -> list[PlottedMismatch]:
        reads = self._window.reads
        offsets = np.arange(
            max(block_offset, -self._flank_length), min(block_offset + length, self._flank_length + 1)
        )
        base_indexes = base_index - block_offset + offsets
        reference_bases = self._window.reference[self._site_index + offsets]
        is_mismatch = (reads.bases[base_indexes] != reference_bases) & (reference_bases != N)
        return [
            PlottedMismatch(int(offset), int(reads.bases[index]), int(reads.qualities[index]))
            for offset, index in zip(offsets[is_mismatch], base_indexes[is_mismatch], strict=True)
        ]

    def _build_read(self, read_index: int) -> PlottedRead:
        reads = self._window.reads
        record = reads.records[read_index]
        read = PlottedRead(
            start=int(record["start"]) - self._position,
            end=int(record["end"]) - self._position,
            is_reverse=bool(record["flag"] & REVERSE),
            mapq=int(record["mapq"]),
        )
        # The base before the flank is included, since an insertion or a clip may follow it.
        first_index, position, base_index = seek_operation(
            reads, record, self._position - self._flank_length - 1
        )
        offset = position - self._position
        for operation_index in range(first_index, record["operation_count"]):
            if record["has_cigar_index"] and offset > self._flank_length:
                break
            operation, length = cigar.unpack_operation(
                int(reads.cigars[record["cigar_offset"] + operation_index])
            )
            if cigar.is_alignment_match(operation):
                read.aligned_blocks.append((offset, offset + length))
                read.mismatches += self._find_mismatches(offset, base_index, length)
            elif operation == cigar.DELETION:
                read.deletions.append((offset, offset + length))
            elif operation == cigar.INSERTION:
                read.insertions.append(PlottedInsertion(offset, length))
            elif operation == cigar.SOFT_CLIP:
                clip_start = offset if offset > read.start else offset - length
                read.soft_clips.append((clip_start, clip_start + length))
            offset += length * cigar.consumes_reference(operation)
            base_index += length * cigar.consumes_query(operation)
        return read

    def _build_fragment(self, fragment_index: int, linked_sites: list[LinkedSite]) -> PlottedFragment:
        fragment = self.pileup[fragment_index]
        read_index = int(fragment["read_index"])
        record = self._window.reads.records[read_index]
        haplotype = int(fragment["haplotype"])
        mate_index = find_nearby_mate(self._window.reads, record, self._position)
        return PlottedFragment(
            reads=[self._build_read(index) for index in (read_index, mate_index) if index >= 0],
            quality=int(fragment["quality"]),
            is_improper_pair=bool(record["flag"] & (PAIRED | PROPER_PAIR) == PAIRED),
            linked_bases=[int(site.bases[fragment_index]) for site in linked_sites],
            haplotype=haplotype if self._window.is_phased and haplotype in (0, 1) else None,
        )

    def build_group(
        self, is_member: NDArray[np.bool_], max_rows: int, linked_sites: list[LinkedSite]
    ) -> FragmentGroup:
        """Count the fragments that the mask `is_member` selects, and sample up to `max_rows` to plot."""
        flags = self._window.reads.records["flag"][self.pileup["read_index"][is_member]]
        is_reverse = flags & REVERSE != 0
        is_second_in_pair = flags & SECOND_IN_PAIR != 0
        linked_counts = [
            (int((site.bases[is_member] == site.ref).sum()), int((site.bases[is_member] == site.alt).sum()))
            for site in linked_sites
        ]
        haplotypes = self.pileup["haplotype"][is_member].tolist()
        sampled_indexes = self._sample_fragments(is_member, max_rows)
        return FragmentGroup(
            plotted_fragments=[self._build_fragment(index, linked_sites) for index in sampled_indexes],
            fragment_count=len(flags),
            forward_count=int((~is_reverse).sum()),
            f1r2_count=int((is_reverse == is_second_in_pair).sum()),
            state_counts=np.bincount(self.pileup["state"][is_member]).tolist(),
            linked_counts=linked_counts,
            haplotype_counts=(haplotypes.count(0), haplotypes.count(1)) if self._window.is_phased else None,
        )


def _find_most_common_alt(window: ReadWindow, position: int) -> str:
    """Return the non-reference base of the most high-quality fragments, or nothing if they have none."""
    base_counts = count_alleles(window, np.array([position]))["base_counts"][0]
    base_counts[np.arange(N) == window.reference[position - window.start]] = 0
    return BASE_SYMBOLS[base_counts.argmax()] if base_counts.any() else ""


def _build_site_pileup(
    window: ReadWindow, variant: Variant, flank_length: int, max_rows: int, is_downsampled: bool
) -> SitePileup:
    discover_indels(window, variant.start, variant.start + 1)
    variant = variant._replace(alt=variant.alt or _find_most_common_alt(window, variant.start))
    collector = _FragmentCollector(window, variant, flank_length)
    site_index = variant.start - window.start
    plotted_slice = slice(site_index - flank_length, site_index + flank_length + 1)
    coverage = window.coverage[plotted_slice]
    alleles = collector.pileup["allele"]
    is_high_quality = collector.pileup["state"] == HIGH_QUALITY
    is_non_ref = is_high_quality & (alleles != REF_ALLELE)
    is_alt = is_high_quality & (alleles == ALT_ALLELE)
    linked_sites = collector.find_linked_sites(is_alt if is_alt.any() else is_high_quality)
    max_secondary_rows = max(max_rows // 3, 1)
    groups = FragmentGroups(
        alt=collector.build_group(is_alt, max_rows, linked_sites),
        ref=collector.build_group(is_high_quality & ~is_non_ref, max_rows, linked_sites),
        other=collector.build_group(is_non_ref & ~is_alt, max_secondary_rows, linked_sites),
        uncounted=collector.build_group(~is_high_quality, max_secondary_rows, linked_sites),
    )
    return SitePileup(
        *variant,
        reference_bases=window.reference[plotted_slice],
        depths=coverage["depth"],
        allele_counts=coverage["f1r2_allele_counts"] + coverage["f2r1_allele_counts"],
        groups=groups,
        linked_sites=linked_sites,
        is_downsampled=is_downsampled,
        has_long_reads=window.is_phased,
    )


def _build_empty_pileup(variant: Variant, reference_bases: NDArray[np.uint8]) -> SitePileup:
    empty_group = FragmentGroup([], 0, 0, 0, [], [])
    return SitePileup(
        *variant,
        reference_bases=reference_bases,
        depths=np.zeros(len(reference_bases), np.int32),
        allele_counts=np.zeros((len(reference_bases), N), np.int32),
        groups=FragmentGroups(empty_group, empty_group, empty_group, empty_group),
        linked_sites=[],
        is_downsampled=False,
    )


def _convert_site(site: RequestedSite, reference: Reference) -> Variant:
    ref = decode_bases(reference.fetch(site.contig, site.position, site.position + 1))
    return Variant(site.contig, site.position, ref, "" if site.alt is None else BASE_SYMBOLS[site.alt])


def collect_pileup(
    alignments: Alignments,
    site: RequestedSite | Variant,
    flank_length: int = DEFAULT_FLANK_LENGTH,
    max_rows: int = DEFAULT_MAX_ROWS,
    platform: Platform = ILLUMINA,
) -> SitePileup:
    """Read the fragments at a site and group them by allele.

    Args:
        alignments: The sample's reads.
        site: Without an ALT allele, the most common non-reference base is used.
        flank_length: The number of bases to plot on each side, at most MARGIN.
        max_rows: The maximum number of fragments to plot for each of ALT and REF.
        platform: Long reads are phased, and linked to heterozygous sites anywhere along them.
    """
    variant = site if isinstance(site, Variant) else _convert_site(site, alignments.reference)
    position = variant.start
    for batch in alignments.read_batches(variant.contig, np.array([[position, position + 1]])):
        window = build_phased_window(batch, alignments.reference, platform)
        check_reference_bases(alignments, batch, window)
        return _build_site_pileup(window, variant, flank_length, max_rows, batch.is_downsampled)
    reference_bases = alignments.reference.fetch(
        variant.contig, position - flank_length, position + flank_length + 1
    )
    return _build_empty_pileup(variant, reference_bases)
