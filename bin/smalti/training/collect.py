"""Collecting examples from the samples of a labels sheet."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.alignment.alignments import Alignments
from smalti.alignment.platform_detection import resolve_platform
from smalti.alignment.variant_arrays import format_alleles
from smalti.calling.config import CallingConfig, CallingResources
from smalti.calling.genotyping.genotyper import Genotyper
from smalti.calling.profile import Profile, profile_sample
from smalti.calling.tiles import NO_TARGETS, Tile
from smalti.core.errors import InputError, Source
from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.genome import regions
from smalti.genome.reference import Reference
from smalti.genome.variants import Variant
from smalti.models.classifier import Classifier
from smalti.training.example_set import (
    ARTIFACT_LABELS,
    EXAMPLES_SCHEMA,
    ExampleSet,
    build_example_table,
    call_unscored,
    compress_tensors,
    concatenate_examples,
    is_example_file,
    read_stored_encoding,
    stream_examples,
)
from smalti.training.labels import LabelledSample, read_labels
from smalti.training.mapped_examples import map_examples
from smalti.training.resampling import ResampledAlignments
from smalti.training.self_labelling import BASES_PER_MEGABASE, SelfLabeller
from smalti.training.supplied_sites import (
    can_encode,
    create_exhaustive_scanner,
    create_variant_tiles,
    profile_variants,
)

# The approximate density of artifacts. Spike-ins are at least this dense, and denser in small targets.
_ARTIFACTS_PER_MEGABASE = 2000
_MAX_SPIKE_INS_PER_MEGABASE = 50_000
_TARGET_SPIKE_IN_COUNT = 20_000

_MAX_SITES_PER_TILE = 1000
# The limit on uncompressed tensors in one thread.
_MAX_TENSOR_BYTES = 100e6

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CollectionConfig:
    """Options for collecting examples.

    Attributes:
        fasta: The reference, which a labels sheet requires.
        path_overrides: Paths that replace fields of a one-sample labels sheet, by column.
        depths: Depths to which labelled sites are also resampled.
        max_artifacts: Self-labelling of a sample stops once it has yielded this many artifacts.
        seed: The seed of every random choice.
        threads: The number of threads, which does not affect the result.
    """

    fasta: Source | None = None
    path_overrides: Mapping[str, str] = field(default_factory=dict)
    depths: Sequence[float] = ()
    max_artifacts: int = 100_000
    seed: int = 0
    threads: int = 1


class _SampleCollector:
    """Collects one sample's examples."""

    def __init__(
        self,
        sample: LabelledSample,
        resources: CallingResources,
        classifier: Classifier,
        config: CollectionConfig,
    ) -> None:
        self._sample = sample
        self._resources = resources
        self._classifier = classifier
        self._config = config
        self._alignments = sample.open_alignments(resources.reference)
        self._excluded_counts = Counter(sample.excluded_counts)
        self._variants = [variant for variant in sample.sites if can_encode(classifier.encoder, variant)]
        self._excluded_counts["not an SNV"] += len(sample.sites) - len(self._variants)
        self._sample_columns = {"sample": sample.name, "individual": sample.individual}
        self._max_tensor_count = _MAX_TENSOR_BYTES / classifier.encoder.size
        profile_options: dict[str, Any] = {
            "regions": sample.regions,
            "sex": sample.sex,
            "force_sex": sample.force_sex,
            "depth": sample.depth,
            "platform": sample.platform,
            "seed": config.seed,
        }
        if sample.self_labelling_split is None:
            self._profile = profile_variants(self._alignments, sample.sites, **profile_options)
        else:
            self._profile = profile_sample(self._alignments, **profile_options)

    def collect_examples(self) -> ExampleSet:
        tables = [EXAMPLES_SCHEMA.empty_table()]
        if self._variants:
            tables += self._encode_labelled_sites(self._alignments, self._profile, "labelled")
            for depth in self._config.depths:
                tables += self._encode_labelled_sites(*self._resample_reads(depth), "resampled")
        if self._sample.self_labelling_split is not None:
            tables += self._generate_self_labelled(self._sample.self_labelling_split)
        table = pa.concat_tables(tables).combine_chunks()
        return ExampleSet(table, self._classifier.encoder, +self._excluded_counts)

    def _resample_reads(self, depth: float) -> tuple[Alignments, Profile]:
        sample = self._profile.sample
        depth_ratio = depth / sample.depth.expected_depth
        alignments = ResampledAlignments(
            self._sample.reads,
            self._resources.reference,
            self._sample.index,
            depth_ratio,
            self._config.seed,
            sample.name,
            sample.is_pooled,
        )
        scaled_depth = replace(
            sample.depth,
            expected_depth=depth,
            standard_deviation=sample.depth.standard_deviation * depth_ratio,
        )
        return alignments, replace(self._profile, sample=replace(sample, depth=scaled_depth))

    def _encode_labelled_sites(
        self, alignments: Alignments, profile: Profile, origin: str
    ) -> Iterator[pa.Table]:
        scanner = create_exhaustive_scanner(alignments, profile.sample, self._classifier.encoder)
        genotyper = Genotyper(profile, [], self._resources)

        def encode_tile(tile: Tile) -> tuple[str, NDArray[np.void], pa.Array]:
            evidence = scanner(tile)
            return tile.contig, evidence.sites, compress_tensors(evidence.tensors)

        tiles = list(
            create_variant_tiles(self._variants, min(int(self._max_tensor_count), _MAX_SITES_PER_TILE))
        )
        encoded_tiles = map_in_order(encode_tile, tiles, self._config.threads)
        reason_suffix = " once resampled" if origin == "resampled" else ""
        for contig, all_sites, tensors in track_progress(
            encoded_tiles, len(tiles), f"{self._sample.name}: labelled sites"
        ):
            sites = all_sites[all_sites["is_encoded"]]
            self._excluded_counts[f"no good fragment{reason_suffix}"] += len(all_sites) - len(sites)
            if not len(sites):
                continue
            refs, alts = (alleles.to_pylist() for alleles in format_alleles(sites))
            site_labels = [
                self._sample.sites[Variant(contig, *fields)]
                for fields in zip(sites["pos"].tolist(), refs, alts, strict=True)
            ]
            labels, splits = np.array(site_labels).T
            # A variant with no supporting fragment could only teach the network to guess.
            is_unsupported = (sites["alt_count"] == 0) & ~np.isin(labels, ARTIFACT_LABELS)
            self._excluded_counts[f"no fragment has the allele{reason_suffix}"] += int(is_unsupported.sum())
            columns = {
                **self._sample_columns,
                "label": labels,
                "split": splits,
                "origin": origin,
                "weight": 1.0,
                "stands_for": 0.0,
                "tensor": tensors,
            }
            yield build_example_table(contig, call_unscored(genotyper, contig, sites), columns).filter(
                ~is_unsupported
            )

    def _choose_spike_in_density(self) -> float:
        """Return spike-ins per megabase. Unweighted training needs classes of similar sizes."""
        if not self._classifier.training_policy.balances_classes:
            return _ARTIFACTS_PER_MEGABASE
        target_length = sum(regions.sum_interval_lengths(tile.intervals) for tile in self._profile.tiles)
        density = _TARGET_SPIKE_IN_COUNT / (max(target_length, 1) / BASES_PER_MEGABASE)
        return float(np.clip(density, _ARTIFACTS_PER_MEGABASE, _MAX_SPIKE_INS_PER_MEGABASE))

    def _split_tiles(self, spike_ins_per_megabase: float) -> list[Tile]:
        """Return tiles whose tensors fit in memory, shuffled so that any prefix is a random sample."""
        sites_per_megabase = spike_ins_per_megabase + _ARTIFACTS_PER_MEGABASE
        chunk_length = int(self._max_tensor_count / sites_per_megabase * BASES_PER_MEGABASE)
        chunks = [
            replace(tile, intervals=intervals, targets=NO_TARGETS)
            for tile in self._profile.tiles
            if len(tile.intervals)
            for start in range(tile.intervals.min(), tile.intervals.max(), chunk_length)
            if len(intervals := regions.clip_intervals(tile.intervals, start, start + chunk_length))
        ]
        return [chunks[index] for index in np.random.default_rng(self._config.seed).permutation(len(chunks))]

    def _generate_self_labelled(self, split: str) -> Iterator[pa.Table]:
        sample_name = self._sample.name
        labeller = SelfLabeller(
            self._alignments,
            Genotyper(self._profile, [], self._resources),
            self._classifier.encoder,
            self._choose_spike_in_density(),
            columns=self._sample_columns | {"split": split},
            excluded_positions={(variant.contig, variant.start) for variant in self._sample.sites},
        )
        tiles = self._split_tiles(labeller.spike_ins_per_megabase)
        tables = map_in_order(lambda item: labeller.label_tile(*item), enumerate(tiles), self._config.threads)
        artifact_count = 0
        for table in track_progress(tables, len(tiles), f"{sample_name}: self-labelling"):
            yield table
            artifact_count += pc.sum(pc.equal(table["label"], "artifact"), min_count=0).as_py()
            if artifact_count >= self._config.max_artifacts:
                logger.info(
                    "%s: stopped at %s artifacts; raise --max-artifacts for more",
                    sample_name,
                    f"{artifact_count:,}",
                )
                break


def collect_examples(
    samplesheet_path: Source, classifier: Classifier, config: CollectionConfig
) -> ExampleSet:
    """Collect the examples of every sample in a labels sheet, as `classifier` needs them."""
    if config.fasta is None:
        raise InputError(samplesheet_path, "is read as a labels sheet, which needs --fasta")
    resources = CallingResources(Reference(config.fasta), CallingConfig())
    samples = read_labels(samplesheet_path, resources.reference, config.path_overrides)
    # Open every file first, so that an error in the last sample is reported at once.
    for sample in samples:
        sample.open_alignments(resources.reference)
    return concatenate_examples(
        [_SampleCollector(sample, resources, classifier, config).collect_examples() for sample in samples]
    )


def find_default_encoding(paths: Sequence[Source], config: CollectionConfig) -> str | None:
    """Return the encoding that selects the default network for some example files or labels sheets.

    It is that of the first example file, or else that of the first sample if it has long reads.
    """
    if (stored_encoding := read_stored_encoding(paths)) or config.fasta is None:
        return stored_encoding
    reference = Reference(config.fasta)
    sample = read_labels(paths[0], reference, config.path_overrides)[0]
    platform = resolve_platform(sample.open_alignments(reference), sample.platform)
    return platform.architecture if platform.has_long_reads else None


def load_examples(paths: Sequence[Source], classifier: Classifier, config: CollectionConfig) -> ExampleSet:
    """Read the Parquet files among `paths`, and collect the examples of the others as labels sheets."""
    return map_examples(
        itertools.chain.from_iterable(
            stream_examples(path, classifier.encoder)
            if is_example_file(path)
            else [collect_examples(path, classifier, config)]
            for path in paths
        )
    )
