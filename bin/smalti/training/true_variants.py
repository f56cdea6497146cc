"""True variants for training, made from a sample's own reads.

Spike-ins have the phase of a mosaic but not its alignments. Germline variants, thinned to a mosaic's VAF,
have real alignments but not the phase, which is therefore hidden. Thinned with a bias, they are artifacts.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import Alignments, ReadBatch
from smalti.alignment.cropping import crop_long_reads
from smalti.alignment.discovery import discover_indels
from smalti.alignment.editing import apply_spike_ins, group_independent_sites
from smalti.alignment.mnvs import merge_adjacent_snvs
from smalti.alignment.pileup import HIGH_QUALITY, FragmentArray, allocate_pileup
from smalti.alignment.random_variants import SUBSTITUTION_MASKS, draw_variants
from smalti.alignment.read_phasing import build_phased_window
from smalti.alignment.realignment import ALT_ALLELE
from smalti.alignment.sites import (
    MIN_VAF,
    SiteArray,
    convert_to_sites,
    count_fragments,
    find_alleles,
    is_clearly_germline,
)
from smalti.alignment.support import fill_variant_pileup
from smalti.alignment.variant_arrays import (
    NO_VARIANTS,
    VARIANT_DTYPE,
    VariantArray,
    convert_variants,
    create_snvs,
    create_variants,
    get_length_changes,
    is_snv,
)
from smalti.alignment.window import ReadWindow
from smalti.calling.profile import SampleProperties
from smalti.calling.scan import TileEvidence, TileScanner
from smalti.features.encoders import Encoder, TensorBatch
from smalti.genome import regions
from smalti.genome.bases import N, decode_bases
from smalti.genome.ploidy import get_haploid_intervals
from smalti.genome.variants import VariantType
from smalti.training.biased_sampling import choose_biased_fragments
from smalti.training.example_set import BIASED, EDITED, THINNED

# The number of spike-ins of each kind, relative to the plain SNVs. All but those are rarer in nature, but
# the network must see enough of each not to reject it as unfamiliar.
_INDEL_RATIO = 0.45
_MNV_RATIO = 0.08
_NEAR_CANDIDATE_RATIO = 0.03
_NEAR_GERMLINE_INDEL_RATIO = 0.07
_THIRD_ALLELE_RATIO = 0.03
_SECOND_CLONE_RATIO = 0.04
_LINKED_PAIR_RATIO = 0.04

SPIKE_INS_PER_SNV = 1.7
"""The approximate sum of those ratios and 1."""

# In bases.
_MAX_CANDIDATE_DISTANCE = 100
_MAX_GERMLINE_INDEL_DISTANCE = 20
_MAX_PAIR_DISTANCE = 10

# VAFs are log-uniform, from the VAF that gives this many ALT fragments.
_MIN_EXPECTED_ALT_COUNT = 3
_MAX_MIN_VAF = 0.2
_MAX_VAF = 0.5
_MAX_SECOND_CLONE_VAF = 0.25
_MAX_THINNED_VAF = 0.35

_MIN_GERMLINE_READ_FRACTION = 0.25
_MAX_HETEROZYGOUS_VAF = 0.65
_THINNED_INDEL_COPIES = 3
"""Each germline indel is thinned this many times, since only real reads show how aligners treat indels."""

_PHASE_FIELDS = ("alt_on_first", "alt_on_second", "others_on_first", "others_on_second")


class TrueVariants(NamedTuple):
    """Encoded sites with one tensor each. `origin` is EDITED, THINNED or BIASED."""

    sites: SiteArray
    tensors: TensorBatch
    origin: str


@contextmanager
def hide_fragments(window: ReadWindow, read_indexes: NDArray[np.int32]) -> Iterator[None]:
    """Stop counting some reads and their mates, and restore them on exit.

    `window.coverage` is unchanged, so that the other variants of their haplotype still appear germline.
    """
    records = window.reads.records
    mate_indexes = records["mate"][read_indexes]
    dropped_indexes = np.concatenate([read_indexes, mate_indexes[mate_indexes >= 0]])
    records["is_counted"][dropped_indexes] = False
    try:
        yield
    finally:
        records["is_counted"][dropped_indexes] = True


class _BatchGenerator:
    """Makes the true variants of one batch of reads."""

    def __init__(
        self,
        alignments: Alignments,
        sample: SampleProperties,
        encoder: Encoder,
        batch: ReadBatch,
        callable_intervals: NDArray[np.int64],
        rng: np.random.Generator,
    ) -> None:
        self._scanner = TileScanner(alignments, sample, encoder)
        self._encoder = encoder
        self._expected_depth = sample.depth.get_contig_depth(batch.contig)
        self._batch = batch
        self._rng = rng
        self._window = build_phased_window(batch, alignments.reference, sample.platform)
        batch_intervals = regions.clip_intervals(callable_intervals, batch.start, batch.end)
        self._is_callable = regions.build_interval_mask(
            batch_intervals, self._window.start, self._window.start + len(self._window.reference)
        )
        contig_length = alignments.reference.lengths[batch.contig]
        self._haploid_intervals = get_haploid_intervals(batch.contig, contig_length, sample.sex)
        self._germline_sites = self._find_germline_sites()

    def _create_sites(self, variants: VariantArray) -> SiteArray:
        sites = convert_to_sites(variants)
        sites["ploidy"] = 2 - regions.contains_positions(self._haploid_intervals, sites["pos"])
        return sites

    def _find_germline_sites(self) -> SiteArray:
        window = self._window
        span = (self._batch.start, self._batch.end)
        indels = NO_VARIANTS if self._encoder.is_snv_only else discover_indels(window, *span)
        snvs = convert_variants(find_alleles(window, *span, _MIN_GERMLINE_READ_FRACTION), VARIANT_DTYPE)
        sites = self._create_sites(np.concatenate([snvs, indels]))
        sites = sites[self._is_callable[sites["pos"] - window.start]]
        count_fragments(window, sites)
        if not self._encoder.is_snv_only:
            sites = merge_adjacent_snvs(window, sites)
        return sites[is_clearly_germline(sites)]

    def _draw_vafs(self, positions: NDArray[np.int64], max_vaf: float) -> NDArray[np.float64]:
        depths = self._window.coverage["high_mapq_depth"][positions - self._window.start]
        min_vafs = np.clip(_MIN_EXPECTED_ALT_COUNT / np.maximum(depths, 1), MIN_VAF, _MAX_MIN_VAF)
        return np.exp(self._rng.uniform(np.log(min_vafs), np.log(max_vaf)))

    def _draw_random(self, mean_count: float, variant_type: VariantType | None) -> VariantArray:
        window = self._window
        count = self._rng.poisson(mean_count)
        return draw_variants(
            window.reference, window.start, self._is_callable, count, variant_type, self._rng
        )

    def _draw_snvs_near(
        self, positions: NDArray[np.int64], mean_count: float, max_distance: int
    ) -> VariantArray:
        """Draw SNVs within `max_distance` of any of `positions`, with at most one for each on average."""
        count = self._rng.poisson(min(mean_count, len(positions)))
        offsets = self._rng.choice(positions, count) - self._window.start
        offsets += self._rng.integers(-max_distance, max_distance + 1, count)
        offsets = offsets[self._is_callable[offsets]]
        refs = self._window.reference[offsets]
        return create_snvs(offsets + self._window.start, refs, self._draw_other_bases(refs))

    def _draw_other_bases(self, bases: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return bases ^ self._rng.choice(SUBSTITUTION_MASKS, len(bases)).astype(np.uint8)

    def _draw_third_alleles(self, snvs: VariantArray) -> VariantArray:
        """Return an SNV at the position of each of `snvs`, with neither its REF nor its ALT."""
        bases = np.arange(N)
        is_unused = (bases != snvs["ref"][:, None]) & (bases != snvs["alt"][:, None])
        alts = (is_unused * self._rng.random(is_unused.shape)).argmax(axis=1)
        return create_snvs(snvs["pos"], snvs["ref"], alts)

    def _draw_linked_pairs(self, mean_count: float) -> tuple[VariantArray, VariantArray]:
        """Return substitutions whose first and last bases differ from the reference, and the first SNVs."""
        snvs = self._draw_random(mean_count, VariantType.SNV)
        refs = []
        alts = []
        for position, alt in snvs[["pos", "alt"]].tolist():
            offset = position - self._window.start
            end_offset = offset + self._rng.integers(2, _MAX_PAIR_DISTANCE + 1) + 1
            bases = self._window.reference[offset:end_offset].copy()
            refs.append(decode_bases(bases))
            bases[0] = alt
            bases[-1:] = self._draw_other_bases(bases[-1:]) % N
            alts.append(decode_bases(bases))
        return create_variants(snvs["pos"], refs, alts), snvs

    def _encode_sites(self, window: ReadWindow, sites: SiteArray) -> TrueVariants:
        count_fragments(window, sites)
        sites, tensors = self._scanner.encode_sites(self._batch, window, sites)
        return TrueVariants(sites[sites["is_encoded"]], tensors, EDITED)

    def _spike_in(
        self, variants: VariantArray, encoded_variants: VariantArray, has_second_clone: NDArray[np.bool_]
    ) -> Iterator[TrueVariants]:
        """Edit in each of `variants`, and encode the element of `encoded_variants` at the same index."""
        edits = self._create_sites(variants)
        edits["spike_in_vaf"] = self._draw_vafs(edits["pos"], _MAX_VAF)
        sites = self._create_sites(encoded_variants)
        sites["spike_in_vaf"] = edits["spike_in_vaf"]
        order = np.argsort(edits["pos"], kind="stable")
        for group in group_independent_sites(edits["pos"][order]):
            rows = order[group]
            clones = self._create_sites(self._draw_third_alleles(variants[rows[has_second_clone[rows]]]))
            clones["spike_in_vaf"] = self._draw_vafs(clones["pos"], _MAX_SECOND_CLONE_VAF)
            clone_seed, seed = self._rng.integers(1 << 16, size=2).tolist()
            window = crop_long_reads(self._window, edits["pos"][rows])
            with (
                apply_spike_ins(window, clones, clone_seed) as clone_window,
                apply_spike_ins(clone_window, edits[rows], seed) as edited_window,
            ):
                true_variants = self._encode_sites(edited_window, sites[rows])
            yield true_variants

    def generate_spike_ins(self, snv_density: float, candidates: SiteArray) -> Iterator[TrueVariants]:
        """Yield spike-ins of every kind, given the plain SNVs per callable base and the tile's candidates."""
        snv_count = snv_density * self._is_callable.sum()
        germline_sites = self._germline_sites
        germline_snvs = germline_sites[is_snv(germline_sites)]
        is_in_batch = (candidates["pos"] >= self._batch.start) & (candidates["pos"] < self._batch.end)
        third_allele_count = min(self._rng.poisson(snv_count * _THIRD_ALLELE_RATIO), len(germline_snvs))
        second_clones = self._draw_random(snv_count * _SECOND_CLONE_RATIO, VariantType.SNV)
        chunks = [
            second_clones,
            self._draw_random(snv_count, VariantType.SNV),
            self._draw_snvs_near(
                candidates["pos"][is_in_batch], snv_count * _NEAR_CANDIDATE_RATIO, _MAX_CANDIDATE_DISTANCE
            ),
            self._draw_snvs_near(
                germline_sites["pos"][get_length_changes(germline_sites) != 0],
                snv_count * _NEAR_GERMLINE_INDEL_RATIO,
                _MAX_GERMLINE_INDEL_DISTANCE,
            ),
            self._draw_third_alleles(self._rng.choice(germline_snvs, third_allele_count, replace=False)),
        ]
        if not self._encoder.is_snv_only:
            chunks.append(self._draw_random(snv_count * _INDEL_RATIO, None))
            chunks.append(self._draw_random(snv_count * _MNV_RATIO, VariantType.MNV))
        pairs, paired_snvs = self._draw_linked_pairs(snv_count * _LINKED_PAIR_RATIO)
        variants = np.concatenate([*chunks, pairs])
        has_second_clone = np.arange(len(variants)) < len(second_clones)
        return self._spike_in(variants, np.concatenate([*chunks, paired_snvs]), has_second_clone)

    def _choose_hidden_reads(
        self, window: ReadWindow, site: np.void, vaf: float, is_biased: bool, pileup_buffer: FragmentArray
    ) -> NDArray[np.int32]:
        """Return a read of each ALT fragment to hide, so that the rest have an expected VAF of `vaf`."""
        pileup = pileup_buffer[: fill_variant_pileup(window, site, pileup_buffer)]
        fragments = pileup[pileup["allele"] == ALT_ALLELE]
        keep_fraction = vaf / (1 - vaf) * (site["depth"] - site["alt_count"]) / site["alt_count"]
        is_hidden = self._rng.random(len(fragments)) >= keep_fraction
        if is_biased:
            indexes = np.flatnonzero(fragments["state"] == HIGH_QUALITY)
            kept_count = int(np.count_nonzero(~is_hidden[indexes]))
            is_hidden[indexes] = True
            is_hidden[indexes[choose_biased_fragments(window, fragments[indexes], kept_count, self._rng)]] = (
                False
            )
        return fragments["read_index"][is_hidden]

    def generate_thinned(self, is_biased: bool) -> Iterator[TrueVariants]:
        """Yield the heterozygous variants, each with a random or a biased part of its ALT fragments."""
        sites = self._germline_sites
        sites = sites[(sites["ploidy"] == 2) & (sites["alt_count"] <= _MAX_HETEROZYGOUS_VAF * sites["depth"])]
        sites = sites.repeat(np.where(is_snv(sites), 1, _THINNED_INDEL_COPIES))
        sites = sites[np.argsort(sites["pos"], kind="stable")]
        vafs = self._draw_vafs(sites["pos"], _MAX_THINNED_VAF)
        for rows in group_independent_sites(sites["pos"]):
            window = crop_long_reads(self._window, sites["pos"][rows])
            pileup_buffer = allocate_pileup(window.reads)
            thinned_sites = self._create_sites(convert_variants(sites[rows], VARIANT_DTYPE))
            read_indexes = [
                self._choose_hidden_reads(window, sites[row], vafs[row], is_biased, pileup_buffer)
                for row in rows
            ]
            with hide_fragments(window, np.concatenate(read_indexes)):
                count_fragments(window, thinned_sites)
                thinned_sites, _ = self._scanner.encode_sites(self._batch, window, thinned_sites)
                thinned_sites = thinned_sites[thinned_sites["is_encoded"]]
                for field in _PHASE_FIELDS:
                    thinned_sites[field] = 0
                tensors = self._encoder.encode(window, thinned_sites, self._expected_depth)
            yield TrueVariants(thinned_sites, tensors, BIASED if is_biased else THINNED)


def generate_true_variants(
    alignments: Alignments,
    sample: SampleProperties,
    encoder: Encoder,
    evidence: TileEvidence,
    snv_density: float,
    rng: np.random.Generator,
) -> Iterator[TrueVariants]:
    """Yield encoded true variants in the callable sequence of a scanned tile.

    Args:
        snv_density: The mean number of plain SNV spike-ins per base; other kinds are in proportion.
    """
    candidates = evidence.sites[evidence.sites["is_encoded"]]
    for batch in alignments.read_batches(evidence.contig, evidence.callable_intervals):
        generator = _BatchGenerator(alignments, sample, encoder, batch, evidence.callable_intervals, rng)
        yield from generator.generate_spike_ins(snv_density, candidates)
        # The encoders of short-read SNVs read the flanks from the coverage, which thinning leaves unchanged.
        if not encoder.is_snv_only or sample.platform.has_long_reads:
            yield from generator.generate_thinned(is_biased=False)
            yield from generator.generate_thinned(is_biased=True)
