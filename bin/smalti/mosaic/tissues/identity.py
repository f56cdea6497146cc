"""Detection of sample swaps from genotype concordance at a few hundred germline sites.

The markers are variants discovered in a sample's own reads, so no SNP list is needed, and any species or
panel works. Unrelated individuals differ at about half of them, and siblings at about a third.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import Alignments
from smalti.alignment.sites import create_sites
from smalti.calling.sample.depth import MIN_CALLABLE_DEPTH
from smalti.calling.sample.sampled_windows import sample_windows
from smalti.core.statistics import compute_wilson_interval
from smalti.genome.ploidy import is_mitochondrion
from smalti.mosaic.tissues.counting import SitesByContig, Tissue, count_tissue_sites

NO_GENOTYPE = -1
_HETEROZYGOUS = 1

# A swap needs this many sites, and a 95% interval of the discordance above this fraction.
_MIN_SWAP_SITE_COUNT = 10
_MIN_SWAP_DISCORDANCE = 0.1
# A match needs this many loci, and a 95% interval of the discordance below this fraction.
_MIN_MATCH_LOCUS_COUNT = 3
_MAX_MATCH_DISCORDANCE = 0.2
# Loss of heterozygosity explains the discordance if it affects this many loci, and this fraction of the
# discordant sites is heterozygous in the same sample. Between individuals about half are, at most.
_MIN_LOH_LOCUS_COUNT = 8
_MIN_LOH_FRACTION = 0.95
# In bases. Sites this close are in linkage, so two individuals may agree at all of them by chance.
_LOCUS_LENGTH = 25_000

# Markers are discovered in this many bases of each of at most this many samples.
_DISCOVERY_BASE_COUNT = 300_000
_MAX_DISCOVERY_SAMPLE_COUNT = 4

# By genotype (the number of non-reference copies): the expected VAF, and the tolerated deviation from it.
_GENOTYPE_VAFS = np.array([0.02, 0.5, 0.98])
_MAX_VAF_DEVIATIONS = np.array([0.08, 0.2, 0.08])
# Of the most likely genotype over the second most likely.
_MIN_GENOTYPE_LOG_ODDS = math.log(100)
_MAX_LOW_MAPQ_FRACTION = 0.05

type Locus = tuple[str, int]
"""A contig, and the index of a window of `_LOCUS_LENGTH` bases."""


@dataclass(frozen=True)
class SamplePair:
    """The genotype concordance of the samples `a` and `b`. The field names are keys of the JSON summary."""

    a: str
    b: str
    sites: int
    """The number of sites with a confident genotype in both samples, and a variant in either."""
    discordant: int
    """The number of those sites at which the genotypes differ."""
    loci: int
    """The number of unlinked loci that contain those sites."""

    @property
    def verdict(self) -> Literal["match", "swap", "unknown"]:
        """Whether the samples are from one individual, from two, or undetermined."""
        lower_bound, upper_bound = compute_wilson_interval(np.array(self.discordant), np.array(self.sites))
        if self.sites >= _MIN_SWAP_SITE_COUNT and lower_bound > _MIN_SWAP_DISCORDANCE:
            return "swap"
        if self.loci >= _MIN_MATCH_LOCUS_COUNT and upper_bound < _MAX_MATCH_DISCORDANCE:
            return "match"
        return "unknown"


class MarkerGenotypes(NamedTuple):
    """The number of non-reference copies, or NO_GENOTYPE, by [sample, marker], and each marker's site."""

    genotypes: NDArray[np.int64]
    sites: Sequence[tuple[str, int]]


def compare_germlines(
    tissues: Sequence[Tissue],
    open_alignments: Callable[[Tissue], Alignments],
    excluded_sites: SitesByContig,
    threads: int = 1,
) -> list[SamplePair]:
    """Compare the germline genotypes of every pair of `tissues`. See `genotype_markers`."""
    names = [tissue.name for tissue in tissues]

    def list_undetermined(markers: MarkerGenotypes) -> list[str]:
        pairs = compare_genotypes(names, markers)
        return [name for pair in pairs if pair.verdict == "unknown" for name in (pair.a, pair.b)]

    return compare_genotypes(
        names, genotype_markers(tissues, open_alignments, excluded_sites, list_undetermined, threads)
    )


def genotype_markers(
    tissues: Sequence[Tissue],
    open_alignments: Callable[[Tissue], Alignments],
    excluded_sites: SitesByContig,
    list_undetermined: Callable[[MarkerGenotypes], list[str]],
    threads: int = 1,
) -> MarkerGenotypes:
    """Discover markers and genotype them in each of `tissues`.

    One sample's markers usually suffice. Those of further samples are added while a verdict is unknown.

    Args:
        excluded_sites: Sites that are never markers, since mosaic variants may differ between tissues.
        list_undetermined: Returns the names of the samples of each verdict that is unknown.
    """
    names = [tissue.name for tissue in tissues]
    used_positions = defaultdict(
        set, {contig: set(sites["pos"].tolist()) for contig, sites in excluded_sites.items()}
    )
    genotypes = np.empty((len(tissues), 0), np.int64)
    marker_sites: list[tuple[str, int]] = []
    discovery_names: set[str] = set()
    while len(discovery_names) < _MAX_DISCOVERY_SAMPLE_COUNT:
        undetermined_names = list_undetermined(MarkerGenotypes(genotypes, marker_sites))
        candidate_names = [name for name in undetermined_names if name not in discovery_names]
        if not candidate_names:
            break
        discovery_tissue = tissues[names.index(statistics.mode(candidate_names))]
        discovery_names.add(discovery_tissue.name)
        markers, discovery_genotypes = _discover_markers(
            open_alignments(discovery_tissue), used_positions, threads
        )
        marker_genotypes = [
            discovery_genotypes
            if tissue is discovery_tissue
            else _genotype_sites(open_alignments(tissue), markers, threads)
            for tissue in tissues
        ]
        genotypes = np.hstack([genotypes, marker_genotypes])
        for contig, sites in markers.items():
            marker_sites += [(contig, position) for position in sites["pos"].tolist()]
    return MarkerGenotypes(genotypes, marker_sites)


def find_swapped_samples(pairs: Sequence[SamplePair]) -> dict[str, list[SamplePair]]:
    """Return samples that explain all swaps, each with its swapped pairs, greedily by the number of pairs."""
    unexplained_swaps = [pair for pair in pairs if pair.verdict == "swap"]
    swaps_by_sample = {}
    while unexplained_swaps:
        sample = statistics.mode(name for pair in unexplained_swaps for name in (pair.a, pair.b))
        swaps_by_sample[sample] = [pair for pair in unexplained_swaps if sample in (pair.a, pair.b)]
        unexplained_swaps = [pair for pair in unexplained_swaps if sample not in (pair.a, pair.b)]
    return swaps_by_sample


def _genotype_sites(
    alignments: Alignments, sites_by_contig: SitesByContig, threads: int
) -> NDArray[np.int64]:
    """Return the number of non-reference copies at each site, or `NO_GENOTYPE` where it is uncertain."""
    sites = count_tissue_sites(alignments, sites_by_contig, threads).sites
    depths = sites["depth"]
    non_ref_counts = depths - sites["ref_count"]
    log_likelihoods = np.outer(non_ref_counts, np.log(_GENOTYPE_VAFS))
    log_likelihoods += np.outer(sites["ref_count"], np.log1p(-_GENOTYPE_VAFS))
    genotypes = log_likelihoods.argmax(axis=1)
    log_odds = np.diff(np.sort(log_likelihoods, axis=1), axis=1)[:, -1]
    vaf_deviations = np.abs(non_ref_counts / np.maximum(depths, 1) - _GENOTYPE_VAFS[genotypes])
    is_confident = (
        (log_odds >= _MIN_GENOTYPE_LOG_ODDS)
        & (vaf_deviations <= _MAX_VAF_DEVIATIONS[genotypes])
        & (depths >= MIN_CALLABLE_DEPTH)
        & (sites["low_mapq"] <= _MAX_LOW_MAPQ_FRACTION * sites["fragments"])
    )
    return np.where(is_confident, genotypes, NO_GENOTYPE)


def _find_variant_positions(alignments: Alignments) -> dict[str, NDArray[np.int64]]:
    """Return each nuclear contig's positions at which sampled windows suggest a germline variant."""
    nuclear_regions = {
        contig: np.array([[0, alignments.reference.lengths[contig]]])
        for contig in alignments.find_contigs_with_reads()
        if not is_mitochondrion(contig)
    }
    position_arrays = defaultdict(list)
    for window in sample_windows(alignments, nuclear_regions, _DISCOVERY_BASE_COUNT):
        offsets = np.flatnonzero((window.depth >= MIN_CALLABLE_DEPTH) & ~window.is_invariant)
        position_arrays[window.contig].append(window.start + offsets)
    return {contig: np.unique(np.concatenate(arrays)) for contig, arrays in position_arrays.items()}


def _discover_markers(
    alignments: Alignments, used_positions: defaultdict[str, set[int]], threads: int
) -> tuple[SitesByContig, NDArray[np.int64]]:
    """Return a sample's germline variants outside `used_positions` and their genotypes; add them to it."""
    markers = {}
    genotype_arrays = [np.empty(0, np.int64)]
    for contig, variant_positions in _find_variant_positions(alignments).items():
        positions = variant_positions[~np.isin(variant_positions, list(used_positions[contig]))]
        sites = create_sites(positions, np.zeros_like(positions))
        genotypes = _genotype_sites(alignments, {contig: sites}, threads)
        is_variant = genotypes > 0
        markers[contig] = sites[is_variant]
        genotype_arrays.append(genotypes[is_variant])
        used_positions[contig].update(positions[is_variant].tolist())
    return markers, np.concatenate(genotype_arrays)


def _find_lost_heterozygosity(
    genotypes: NDArray[np.int64], is_discordant: NDArray[np.bool_], loci: Sequence[Locus]
) -> NDArray[np.bool_]:
    """Return a mask of the discordant sites at which the other sample lost an allele of `genotypes`."""
    is_lost = is_discordant & (genotypes == _HETEROZYGOUS)
    is_widespread = len(set(itertools.compress(loci, is_lost))) >= _MIN_LOH_LOCUS_COUNT
    return is_lost & (is_widespread and is_lost.sum() >= _MIN_LOH_FRACTION * is_discordant.sum())


def compare_genotypes(names: Sequence[str], markers: MarkerGenotypes) -> list[SamplePair]:
    """Compare each pair of the samples with `names`."""
    genotypes = markers.genotypes
    loci = [(contig, position // _LOCUS_LENGTH) for contig, position in markers.sites]
    pairs = []
    for (name_a, genotypes_a), (name_b, genotypes_b) in itertools.combinations(
        zip(names, genotypes, strict=True), 2
    ):
        is_genotyped = (genotypes_a != NO_GENOTYPE) & (genotypes_b != NO_GENOTYPE)
        is_informative = is_genotyped & ((genotypes_a > 0) | (genotypes_b > 0))
        is_discordant = is_informative & (genotypes_a != genotypes_b)
        for sample_genotypes in (genotypes_a, genotypes_b):
            is_informative &= ~_find_lost_heterozygosity(sample_genotypes, is_discordant, loci)
        pairs.append(
            SamplePair(
                a=name_a,
                b=name_b,
                sites=int(is_informative.sum()),
                discordant=int(is_discordant[is_informative].sum()),
                loci=len(set(itertools.compress(loci, is_informative))),
            )
        )
    return pairs
