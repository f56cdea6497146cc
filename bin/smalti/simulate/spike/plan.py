"""The variants to spike in: read from a file, or drawn at random callable positions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import Alignments
from smalti.alignment.random_variants import SUBSTITUTION_MASKS, draw_variants
from smalti.alignment.variant_arrays import create_variants, format_alleles
from smalti.alignment.window import build_window
from smalti.calling.profile import Profile
from smalti.calling.sample.depth import MIN_CALLABLE_DEPTH
from smalti.calling.tiles import Tile, create_targets
from smalti.core.errors import InputError, Source
from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.genome import regions
from smalti.genome.bases import BASE_SYMBOLS, N
from smalti.genome.ploidy import get_ploidies
from smalti.genome.reference import Reference
from smalti.genome.variants import MAX_ALLELE_BASES, Variant, VariantType
from smalti.io.candidates import UNCALLABLE_REASONS, read_candidates
from smalti.io.delimited import TableRow, read_delimited_table
from smalti.io.interval_layouts import has_suffix
from smalti.io.site_notation import parse_variant_row

type SpikeInPlan = dict[str, NDArray[np.void]]
"""For each contig, its target sites sorted by position, each with its REF, ALT and spike-in VAF."""

DEFAULT_MIN_SPACING = 1000
"""In bases: twice the distance within which one site's reads affect another's features."""

_MAX_BACKGROUND_MISMATCH_RATE = 0.2
"""A position with more mismatches may be a variant of the sample, and is not drawn."""

_MAX_SAMPLING_ROUNDS = 50
"""Rejection sampling gives up after this many draws for each requested site."""

_VARIANT_SEARCH_RADIUS = 1000
"""In bases. An indel or an MNV is drawn from this neighborhood, which usually has several tandem repeats."""


@dataclass(frozen=True)
class VafDistribution:
    """Cycles through `values`, or if `is_range`, is log-uniform between their minimum and maximum."""

    values: Sequence[float]
    is_range: bool = False

    def draw_vafs(self, count: int, rng: np.random.Generator) -> NDArray[np.float64]:
        """Draw `count` VAFs."""
        if self.is_range:
            return np.exp(rng.uniform(np.log(min(self.values)), np.log(max(self.values)), count))
        return np.resize(np.array(self.values, np.float64), count)


def parse_vaf(text: str) -> float:
    """Parse a VAF in (0, 1] written as `0.05` or `5%`, or raise a ValueError."""
    try:
        vaf = float(text.removesuffix("%")) / 100 if text.endswith("%") else float(text)
    except ValueError:
        vaf = np.nan
    if not 0 < vaf <= 1:
        raise ValueError(f"expected a VAF above 0 and at most 1, such as 0.05 or 5%, found {text!r}")
    return vaf


def _build_plan(reference: Reference, variants: Sequence[Variant], vafs: NDArray[np.float64]) -> SpikeInPlan:
    rows_by_contig = defaultdict(list)
    for (contig, *row), vaf in sorted(zip(variants, vafs.tolist(), strict=True)):
        rows_by_contig[contig].append((*row, vaf))
    plan = {}
    for contig in filter(rows_by_contig.__contains__, reference.lengths):
        positions, refs, alts, contig_vafs = map(list, zip(*rows_by_contig[contig], strict=True))
        plan[contig] = create_targets(create_variants(positions, refs, alts), contig_vafs)
    return plan


def _read_vcf_variants(path: Source, reference: Reference) -> list[Variant]:
    variants = []
    for row in read_candidates(path, reference).to_pylist():
        if row["reason"]:
            raise InputError(path, f"{row['contig']}:{row['pos'] + 1}: {UNCALLABLE_REASONS[row['reason']]}")
        variants.append(Variant(row["contig"], row["pos"], row["ref"], row["alt"]))
    return variants


def _parse_row_vaf(path: Source, row: TableRow, default_vaf: float) -> float:
    text = row.fields.get("fraction")
    try:
        return parse_vaf(text) if text else default_vaf
    except ValueError as error:
        raise InputError(path, f"line {row.line_number}: {error}") from None


def read_plan(
    path: Source, reference: Reference, vaf_distribution: VafDistribution, seed: int = 0
) -> SpikeInPlan:
    """Read the variants to spike in.

    Args:
        path: A VCF, or a table with the columns `chrom`, `pos`, `alt` and optionally `ref` and `fraction`.
        reference: The genome that the variants are validated against.
        vaf_distribution: Provides the VAF of each site that has no `fraction`.
        seed: For drawing from `vaf_distribution`.
    """
    is_vcf = has_suffix(path, ".vcf", ".bcf")
    rows = [] if is_vcf else read_delimited_table(path, ("chrom", "pos", "alt"))
    variants = (
        _read_vcf_variants(path, reference)
        if is_vcf
        else [parse_variant_row(path, row, reference) for row in rows]
    )
    if not variants:
        raise InputError(path, "contains no sites")
    vafs = vaf_distribution.draw_vafs(len(variants), np.random.default_rng(seed))
    for row_index, row in enumerate(rows):
        vafs[row_index] = _parse_row_vaf(path, row, vafs[row_index])
    plan = _build_plan(reference, variants, vafs)
    for contig, targets in plan.items():
        is_overlapping = np.diff(targets["pos"]) < targets["ref_length"][:-1]
        if len(duplicated_positions := targets["pos"][1:][is_overlapping]):
            raise InputError(
                path,
                f"{contig}:{duplicated_positions[0] + 1} is duplicated, or within another REF; "
                "specify one ALT for each position",
            )
    return plan


def _find_eligible_intervals(alignments: Alignments, profile: Profile, tile: Tile) -> NDArray[np.int64]:
    """Return the tile's callable positions at which the sample has no variant, as (start, end) rows."""
    reference = alignments.reference
    sample = profile.sample
    batch_intervals = [regions.NO_INTERVALS]
    for batch in alignments.read_batches(tile.contig, tile.intervals):
        window = build_window(batch, reference)
        positions = np.arange(batch.start, batch.end)
        batch_slice = slice(batch.start - window.start, batch.end - window.start)
        coverage = window.coverage[batch_slice]
        ploidy = get_ploidies(tile.contig, reference.lengths[tile.contig], sample.sex, positions)
        is_eligible = (coverage["high_mapq_depth"] >= MIN_CALLABLE_DEPTH) & (
            window.reference[batch_slice] != N
        )
        is_eligible &= coverage["mismatches"] < _MAX_BACKGROUND_MISMATCH_RATE * coverage["high_mapq_depth"]
        is_in_regions = regions.build_interval_mask(tile.intervals, batch.start, batch.end)
        target_depths = sample.depth.compute_target_depths(coverage["depth"], is_in_regions)
        is_eligible &= ~sample.depth.is_abnormal(tile.contig, coverage["depth"], ploidy, target_depths)
        batch_intervals.append(regions.find_mask_intervals(is_eligible, batch.start))
    return regions.intersect_intervals(
        regions.merge_intervals(np.concatenate(batch_intervals)), tile.intervals
    )


class SiteSpacer:
    """A set of positions that are at least `min_spacing` bases apart."""

    def __init__(self, min_spacing: int) -> None:
        self._min_spacing = min_spacing
        # A bin of `min_spacing` bases holds at most one position, so only adjacent bins can conflict.
        self._position_by_bin: dict[tuple[str, int], int] = {}

    def try_add(self, contig: str, position: int) -> bool:
        """Add a position unless it is too close to another, and return whether it was added."""
        bin_index = position // self._min_spacing
        for nearby_index in (bin_index - 1, bin_index, bin_index + 1):
            nearby_position = self._position_by_bin.get((contig, nearby_index), -self._min_spacing)
            if abs(position - nearby_position) < self._min_spacing:
                return False
        self._position_by_bin[contig, bin_index] = position
        return True


def _iterate_positions(
    eligible_regions: regions.Regions, batch_size: int, rng: np.random.Generator
) -> Iterator[tuple[str, int]]:
    """Yield _MAX_SAMPLING_ROUNDS batches of uniform (contig, position) pairs."""
    contigs = [contig for contig, intervals in eligible_regions.items() for _ in range(len(intervals))]
    starts, ends = np.concatenate([regions.NO_INTERVALS, *eligible_regions.values()]).T
    cumulative_lengths = np.cumsum(ends - starts)
    for _ in range(_MAX_SAMPLING_ROUNDS if contigs else 0):
        offsets = rng.integers(cumulative_lengths[-1], size=min(batch_size, cumulative_lengths[-1]))
        interval_indexes = np.searchsorted(cumulative_lengths, offsets, side="right")
        positions = ends[interval_indexes] - (cumulative_lengths[interval_indexes] - offsets)
        yield from zip(map(contigs.__getitem__, interval_indexes.tolist()), positions.tolist(), strict=True)


def _iterate_longer_variants(
    reference: Reference,
    eligible_regions: regions.Regions,
    positions: Iterable[tuple[str, int]],
    variant_type: VariantType | None,
    rng: np.random.Generator,
) -> Iterator[Variant]:
    """Yield a variant of a type that `draw_variants` takes, near each of `positions` that fits one."""
    for contig, position in positions:
        start = position - _VARIANT_SEARCH_RADIUS
        end = position + _VARIANT_SEARCH_RADIUS
        is_eligible = regions.build_interval_mask(eligible_regions[contig], start, end)
        variants = draw_variants(
            reference.fetch(contig, start, end), start, is_eligible, 1, variant_type, rng
        )
        refs, alts = (alleles.to_pylist() for alleles in format_alleles(variants))
        yield from (Variant(contig, *row) for row in zip(variants["pos"].tolist(), refs, alts, strict=True))


def draw_random_plan(
    alignments: Alignments,
    profile: Profile,
    snv_count: int,
    vaf_distribution: VafDistribution,
    min_spacing: int = DEFAULT_MIN_SPACING,
    threads: int = 1,
    indel_count: int = 0,
    mnv_count: int = 0,
) -> SpikeInPlan:
    """Draw random variants at callable positions.

    Args:
        profile: Provides the regions to draw from, the expected depth and the random seed.
        min_spacing: The minimum distance between two variants, in bases. With indels or MNVs it is at
            least the longest REF, so that no two overlap.
    """
    tiles = profile.tiles
    reference = alignments.reference
    rng = np.random.default_rng(profile.sample.seed)
    results = map_in_order(lambda tile: _find_eligible_intervals(alignments, profile, tile), tiles, threads)
    chunks_by_contig = defaultdict(list)
    for tile, intervals in zip(
        tiles, track_progress(results, len(tiles), "finding callable positions"), strict=True
    ):
        chunks_by_contig[tile.contig].append(intervals)
    eligible_regions = {contig: np.concatenate(chunks) for contig, chunks in chunks_by_contig.items()}

    if indel_count or mnv_count:
        min_spacing = max(min_spacing, MAX_ALLELE_BASES)
    spacer = SiteSpacer(min_spacing)
    loci = list(
        islice(
            (
                locus
                for locus in _iterate_positions(eligible_regions, snv_count, rng)
                if spacer.try_add(*locus)
            ),
            snv_count,
        )
    )
    variants = []
    for (contig, position), mask in zip(
        loci, rng.choice(SUBSTITUTION_MASKS, len(loci)).tolist(), strict=True
    ):
        (ref,) = reference.fetch(contig, position, position + 1).tolist()
        variants.append(Variant(contig, position, BASE_SYMBOLS[ref], BASE_SYMBOLS[ref ^ mask]))
    vaf_chunks = [vaf_distribution.draw_vafs(snv_count, rng)]
    for variant_type, count in ((None, indel_count), (VariantType.MNV, mnv_count)):
        positions = _iterate_positions(eligible_regions, count, rng)
        candidates = _iterate_longer_variants(reference, eligible_regions, positions, variant_type, rng)
        variants += islice(
            (variant for variant in candidates if spacer.try_add(variant.contig, variant.start)), count
        )
        vaf_chunks.append(vaf_distribution.draw_vafs(count, rng))
    vafs = np.concatenate(vaf_chunks)
    if len(variants) < len(vafs):
        raise InputError(
            alignments.path,
            f"its callable positions fit about {len(variants):,} sites at a spacing of {min_spacing:,}, "
            f"not {len(vafs):,}; decrease --mosaics, --indels, --mnvs or --spacing",
        )
    return _build_plan(reference, variants, vafs)
