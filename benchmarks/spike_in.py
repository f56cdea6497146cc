"""In-memory spike-ins into a sample's reads, at uniform sites or in the contexts of real mutations."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import CHR20_DIRECTORY, CHR20_FASTA, READS_DIRECTORY
from numpy.typing import NDArray

from smalti.alignment.alignments import Alignments
from smalti.alignment.variant_arrays import create_snvs
from smalti.calling.config import CallingConfig, CallingResources
from smalti.calling.genotyping.genotyper import Genotyper, SiteCalls
from smalti.calling.profile import profile_sample
from smalti.calling.scan import TileEvidence, TileScanner
from smalti.calling.score import TileScorer
from smalti.calling.tiles import NO_TARGETS, Tile, create_targets
from smalti.compat.loader import load_model
from smalti.genome.bases import G, T, encode_bases
from smalti.genome.flanks import fetch_flanking_bases
from smalti.genome.reference import Reference
from smalti.genome.regions import NO_INTERVALS
from smalti.io.candidates import read_candidates
from smalti.rates.counting.kmers import ANY_PARITY, NO_SITE, encode_kmers, fold_mutations, get_folding_table
from smalti.simulate.genome import make_genome
from smalti.simulate.people import draw_person
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Artifacts, Library

CONTEXT_LENGTH = 7
_FLANK_LENGTH = CONTEXT_LENGTH // 2


class SpikeInSites(NamedTuple):
    """Indexes into a SpikeInSample's callable sites, and the ALT code for each."""

    site_indexes: NDArray[np.intp]
    alts: NDArray[np.integer]


def read_de_novo_indexes(vcf_name: str) -> NDArray[np.integer]:
    """Return each de novo SNV's flat index into a table of shape (focal base, 7-mer context, ALT)."""
    reference = Reference(CHR20_FASTA)
    candidates = read_candidates(CHR20_DIRECTORY / vcf_name, reference).to_pylist()
    snvs = [row for row in candidates if not row["reason"] and len(row["ref"]) == len(row["alt"]) == 1]
    positions = np.array([snv["pos"] for snv in snvs])
    contexts = fetch_flanking_bases(reference, snvs[0]["contig"], positions, _FLANK_LENGTH)
    kmer_codes = 4 ** np.arange(CONTEXT_LENGTH)[::-1] @ contexts
    return fold_mutations(kmer_codes, encode_bases("".join(snv["alt"] for snv in snvs)), CONTEXT_LENGTH)


class SpikeInSample:
    """A sample that is scanned once, and then receives any number of spike-ins.

    Attributes:
        background_evidence: The scored tiles of the unedited reads.
    """

    def __init__(self, alignments: Alignments) -> None:
        model = load_model(None)
        self._reference = alignments.reference
        self._profile = profile_sample(alignments)
        self._scanner = TileScanner(alignments, self._profile.sample, model.encoder)
        self._scorer = TileScorer(model)
        self.background_evidence = [
            self._score_tile(replace(tile, targets=NO_TARGETS)) for tile in self._profile.tiles
        ]
        tile_statistics = [evidence.statistics for evidence in self.background_evidence]
        self._genotyper = Genotyper(
            self._profile, tile_statistics, CallingResources(self._reference, CallingConfig())
        )
        self._tile_indexes, self._positions, self._kmer_codes = np.hstack([*self._iter_callable_sites()])

    @property
    def callable_site_count(self) -> int:
        """The number of sites that can receive a spike-in."""
        return len(self._positions)

    def _score_tile(self, tile: Tile) -> TileEvidence:
        return self._scorer(self._scanner(tile))

    def _iter_callable_sites(self) -> Iterator[tuple[NDArray[np.integer], ...]]:
        """Yield the tile index, position and 7-mer code of each tile's callable sites."""
        for tile_index, evidence in enumerate(self.background_evidence):
            if not len(intervals := evidence.callable_intervals):
                continue
            start = intervals.min()
            sequence = self._reference.fetch(
                evidence.contig, start - _FLANK_LENGTH, intervals.max() + _FLANK_LENGTH
            )
            kmer_codes = encode_kmers(sequence, _FLANK_LENGTH, intervals, ANY_PARITY)
            offsets = np.flatnonzero(kmer_codes != NO_SITE)
            yield np.full(len(offsets), tile_index), start + offsets, kmer_codes[offsets]

    def _get_refs(self, site_indexes: NDArray[np.intp]) -> NDArray[np.integer]:
        return self._kmer_codes[site_indexes] // 4**_FLANK_LENGTH % 4

    def draw_matching_sites(
        self, mutation_indexes: NDArray[np.integer], site_count: int, rng: np.random.Generator
    ) -> SpikeInSites:
        """Draw sites with the contexts of `mutation_indexes`, or else the nearest contexts in the tree."""
        leaves, folded_alts = np.divmod(rng.permutation(np.resize(mutation_indexes, site_count)), 4)
        site_leaves = get_folding_table(CONTEXT_LENGTH)[self._kmer_codes]
        order = np.argsort(site_leaves, kind="stable")
        starts = np.searchsorted(site_leaves[order], leaves, "left")
        ends = np.searchsorted(site_leaves[order], leaves, "right")
        site_indexes = order[np.minimum(rng.integers(starts, np.maximum(ends, starts + 1)), len(order) - 1)]
        is_reverse_complement = self._get_refs(site_indexes) >= G
        return SpikeInSites(site_indexes, np.where(is_reverse_complement, T - folded_alts, folded_alts))

    def draw_uniform_sites(self, site_count: int, rng: np.random.Generator) -> SpikeInSites:
        """Draw sites and ALT alleles uniformly."""
        site_indexes = rng.integers(self.callable_site_count, size=site_count)
        return SpikeInSites(site_indexes, (self._get_refs(site_indexes) + rng.integers(1, 4, site_count)) % 4)

    def score_spike_ins(self, sites: SpikeInSites, vafs: NDArray[np.floating]) -> list[TileEvidence]:
        """Edit each variant into the reads at its VAF, and return the scored tiles."""
        positions = self._positions[sites.site_indexes]
        targets = create_targets(create_snvs(positions, self._get_refs(sites.site_indexes), sites.alts), vafs)
        tile_indexes = self._tile_indexes[sites.site_indexes]
        is_variant = targets["ref"] != sites.alts
        return [
            self._score_tile(
                replace(tile, intervals=NO_INTERVALS, targets=np.sort(tile_targets, order="pos"))
            )
            for tile_index, tile in enumerate(self._profile.tiles)
            if len(tile_targets := targets[(tile_indexes == tile_index) & is_variant])
        ]

    def genotype_tiles(self, tiles: Sequence[TileEvidence]) -> list[SiteCalls]:
        """Return the calls of each scored tile that has sites."""
        return [self._genotyper(evidence.contig, evidence.sites) for evidence in tiles if len(evidence.sites)]


def open_real_reads(dataset_name: str, individual: str) -> Alignments:
    """Open one individual's BAM in a real dataset."""
    directory = READS_DIRECTORY / dataset_name
    return Alignments(directory / f"{individual}.bam", Reference(directory / "ref.fa.gz"))


def simulate_background_reads(directory: Path, depth: float, genome_length: int, seed: int) -> Alignments:
    """Simulate an individual with the default artifacts and no mosaic variants."""
    genome = make_genome(directory / "ref.fa", {"chr1": genome_length}, seed)
    individual = draw_person(genome, seed)
    bam_path = directory / "reads.bam"
    simulate_reads(
        genome, individual, Library(depth), bam_path, seed=seed, artifacts=Artifacts(), compression=0
    )
    return Alignments(bam_path, genome.reference)
