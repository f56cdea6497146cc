"""Training examples from unlabelled reads.

An individual's true mosaics are a few among hundreds of thousands of candidates, so the non-germline
candidates serve as artifacts. True variants are made from the same reads.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from smalti.alignment.alignments import Alignments
from smalti.alignment.sites import SiteArray
from smalti.calling.genotyping.filters import LOW_QUAL
from smalti.calling.genotyping.genotyper import Genotyper, SiteCalls
from smalti.calling.genotyping.reasons import Reason
from smalti.calling.scan import TileScanner
from smalti.calling.tiles import Tile
from smalti.features.encoders import Encoder, TensorBatch
from smalti.training.example_set import (
    BIASED,
    CANDIDATE,
    EDITED,
    EXAMPLES_SCHEMA,
    build_example_table,
    call_unscored,
    compress_tensors,
)
from smalti.training.true_variants import SPIKE_INS_PER_SNV, generate_true_variants

BASES_PER_MEGABASE = 1e6

# A site that the count model or a hard filter rejects anyway has less weight. That holds for both classes,
# so it does not bias the network's log odds. The weight falls by a factor of e for this many nats.
_WEIGHT_DECAY_LOG_ODDS = 5
_MIN_WEIGHT = 0.03
_FILTERED_WEIGHT = 0.3
# Artifacts within one bin of this many bases are down-weighted as correlated.
_LOCUS_LENGTH = 2000


class EncodedSites(NamedTuple):
    """Sites of one contig, sorted by position, with one tensor and one origin each."""

    sites: SiteArray
    tensors: TensorBatch
    origins: NDArray[np.str_]

    def select_rows(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> "EncodedSites":
        """Return the rows that a mask or an array of indexes selects."""
        return EncodedSites._make(array[rows] for array in self)


def _compute_locus_weights(positions: NDArray[np.int64], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Down-weight crowded loci, such as a collapsed repeat with hundreds of similar artifacts."""
    _, locus_indexes = np.unique(positions // _LOCUS_LENGTH, return_inverse=True)
    return weights / np.sqrt(np.bincount(locus_indexes, weights).clip(min=1))[locus_indexes]


def _fails_hard_filter(calls: SiteCalls) -> NDArray[np.bool_]:
    return np.logical_or.reduce([mask for name, mask in calls.filters.items() if name != LOW_QUAL])


@dataclass(frozen=True)
class SelfLabeller:
    """Generates the examples of one sample, a tile at a time. It is thread-safe.

    Attributes:
        alignments: The sample's reads.
        genotyper: The sample's genotyper.
        encoder: The encoder of the network to train.
        spike_ins_per_megabase: The mean density of spike-ins in callable sequence.
        columns: The `sample`, `individual` and `split` of every example.
        excluded_positions: Contigs and 0-based positions that yield no example.
    """

    alignments: Alignments
    genotyper: Genotyper
    encoder: Encoder
    spike_ins_per_megabase: float
    columns: Mapping[str, str]
    excluded_positions: Set[tuple[str, int]] = field(default_factory=frozenset)

    def label_tile(self, tile_index: int, tile: Tile) -> pa.Table:
        """Return a tile's artifacts and true variants, sorted by position. `tile_index` seeds the latter."""
        return self.build_table(tile.contig, self.encode_tile(tile_index, tile))

    def encode_tile(self, tile_index: int, tile: Tile) -> EncodedSites:
        """Return the candidates that a call would score in a tile, and the true variants made in it."""
        sample = self.genotyper.sample
        evidence = TileScanner(self.alignments, sample, self.encoder)(replace(tile, targets=tile.targets[:0]))
        snv_density = self.spike_ins_per_megabase / BASES_PER_MEGABASE / SPIKE_INS_PER_SNV
        rng = np.random.default_rng([sample.seed, tile_index])
        parts = [
            (evidence.sites[evidence.sites["is_encoded"]], evidence.tensors, CANDIDATE),
            *generate_true_variants(self.alignments, sample, self.encoder, evidence, snv_density, rng),
        ]
        columns = [(sites, tensors, np.full(len(sites), origin)) for sites, tensors, origin in parts]
        encoded = EncodedSites._make(map(np.concatenate, zip(*columns, strict=True)))
        encoded = encoded.select_rows(np.argsort(encoded.sites["pos"], kind="stable"))
        is_excluded = [(tile.contig, pos) in self.excluded_positions for pos in encoded.sites["pos"].tolist()]
        return encoded.select_rows(~np.array(is_excluded, bool))

    def build_table(self, contig: str, encoded: EncodedSites) -> pa.Table:
        """Label and weight the sites of `encode_tile`. Candidates that may be germline have no label."""
        if not len(encoded.sites):
            return EXAMPLES_SCHEMA.empty_table()
        calls = call_unscored(self.genotyper, contig, encoded.sites)
        is_candidate = encoded.origins == CANDIDATE
        is_filtered = _fails_hard_filter(calls)
        weights = np.exp(calls.count_log_odds.clip(max=0) / _WEIGHT_DECAY_LOG_ODDS).clip(min=_MIN_WEIGHT)
        weights *= np.where(is_filtered, _FILTERED_WEIGHT, 1)
        weights[is_candidate] = _compute_locus_weights(
            encoded.sites["pos"][is_candidate], weights[is_candidate]
        )
        spike_ins_per_genome = (
            self.spike_ins_per_megabase * self.genotyper.sample.genome_length / BASES_PER_MEGABASE
        )
        columns = {
            **self.columns,
            "label": np.where(is_candidate | (encoded.origins == BIASED), "artifact", "mosaic"),
            "origin": encoded.origins,
            "weight": weights,
            "stands_for": (encoded.origins == EDITED) * (self.genotyper.burden / spike_ins_per_genome),
            "tensor": compress_tensors(encoded.tensors),
        }
        may_be_germline = is_candidate & ~is_filtered & (calls.reasons == Reason.GERMLINE)
        return build_example_table(contig, calls, columns).filter(~may_be_germline)
