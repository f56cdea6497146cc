"""The examples that the default model is trained on, from real and from simulated reads."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from smalti.alignment.alignments import Alignments
from smalti.calling.config import CallingConfig, CallingResources
from smalti.calling.genotyping.genotyper import Genotyper
from smalti.calling.profile import profile_sample
from smalti.calling.tiles import Tile
from smalti.core.progress import track_progress
from smalti.features.encoders import Encoder
from smalti.genome.regions import sum_interval_lengths
from smalti.models.registry import create_classifier
from smalti.training.example_set import (
    CANDIDATE,
    EDITED,
    ExampleSet,
    concatenate_examples,
    read_examples,
    write_examples,
)
from smalti.training.labels import TRAIN
from smalti.training.read_sets import REAL_READ_SETS, SIMULATED_READ_SETS, RealReadSet
from smalti.training.self_labelling import BASES_PER_MEGABASE, SelfLabeller

# The real reads' fraction of the total example weight.
_REAL_WEIGHT_FRACTION = 0.5
_SPIKE_INS_PER_SET = 6000
_MAX_SPIKE_INS_PER_MEGABASE = 50_000
_FIRST_SIMULATION_SEED = 1000

# The part of the tensor, the feature and its minimum byte.
_RARE_SETTINGS = (
    ("baseline", "same_start", 180),  # half of the reads start at one position
    ("site_features", "germline_gap_proximity", 113),  # within 12 bases
    ("site_features", "third_allele_vaf", 57),  # 5%
    ("site_features", "close_linked_allele_count", 1),
)
_MIN_EMPHASIZED_ALT_COUNT = 10
_RARE_SETTING_WEIGHT = 8

# A recurrent error can give a few ALT fragments that no feature tells from a true variant's, and a genome has
# far more such errors than the corpus. So a true variant with fewer weighs less, by this power of its count.
_MIN_FULL_WEIGHT_ALT_COUNT = 6
_FEW_FRAGMENTS_EXPONENT = 2.5


def _is_in_rare_setting(examples: ExampleSet) -> NDArray[np.bool_]:
    """Return a mask of the sites in an amplicon, or near a germline indel, third allele or linked SNV."""
    tensors = examples.load_tensors(np.arange(len(examples))).view(examples.encoder.dtype)[:, 0]
    return np.logical_or.reduce(
        [
            tensors[field][:, examples.encoder.feature_names[field].index(name)] >= minimum
            for field, name, minimum in _RARE_SETTINGS
        ]
    )


def _compute_set_weights(examples: ExampleSet) -> NDArray[np.float64]:
    """Return the weights of one read set's examples.

    Both classes weigh the same, so that recognising a set says nothing of the label. A set weighs as the
    square root of its artifacts' weight, so that neither a noisy nor a small one dominates. Well-supported
    spike-ins in a rare setting then weigh more, or the network would reject the setting itself.
    """
    set_weight = examples["weight"][examples.match_rows("origin", CANDIDATE)].sum() ** 0.5
    alt_counts = np.rint(examples["depth"] * examples["fraction"])
    support_weights = (alt_counts / _MIN_FULL_WEIGHT_ALT_COUNT).clip(max=1) ** _FEW_FRAGMENTS_EXPONENT
    is_emphasized = (
        _is_in_rare_setting(examples)
        & (not examples.encoder.platform.has_long_reads)  # whose artifacts are mostly in those settings
        & examples.match_rows("origin", EDITED)
        & (alt_counts >= _MIN_EMPHASIZED_ALT_COUNT)
    )
    weights = examples.compute_balanced_weights() * set_weight
    weights *= np.where(examples.is_mosaic, support_weights, 1)
    return weights * np.where(is_emphasized, _RARE_SETTING_WEIGHT, 1)


def _combine_sets(example_sets: Iterable[ExampleSet], total_weight: float) -> ExampleSet:
    examples = concatenate_examples(
        [examples.with_weights(_compute_set_weights(examples)) for examples in example_sets]
    )
    return examples.with_weights(examples["weight"] * total_weight / examples["weight"].sum())


@dataclass(frozen=True)
class Corpus:
    """Self-labelled examples of each real read set, and of each simulated one."""

    real_examples: Mapping[RealReadSet, ExampleSet]
    simulated_examples: Sequence[ExampleSet]

    def select_examples(self, read_sets: Iterable[RealReadSet]) -> ExampleSet:
        """Return the weighted examples of `read_sets` and of all simulated sets."""
        return concatenate_examples(
            [
                _combine_sets(
                    (self.real_examples[read_set] for read_set in read_sets), _REAL_WEIGHT_FRACTION
                ),
                _combine_sets(self.simulated_examples, 1 - _REAL_WEIGHT_FRACTION),
            ]
        )


def create_labeller(
    alignments: Alignments, name: str, regions_path: Path | None = None
) -> tuple[SelfLabeller, Sequence[Tile]]:
    """Profile a read set, and return its labeller and its tiles."""
    profile = profile_sample(alignments, regions=regions_path)
    genotyper = Genotyper(profile, [], CallingResources(alignments.reference, CallingConfig(rates="flat")))
    encoder = create_classifier(profile.sample.platform.architecture).encoder
    megabases = sum(sum_interval_lengths(tile.intervals) for tile in profile.tiles) / BASES_PER_MEGABASE
    spike_ins_per_megabase = min(_SPIKE_INS_PER_SET / megabases, _MAX_SPIKE_INS_PER_MEGABASE)
    # The folds are the test sets. The trainer takes its validation loci from these training rows.
    columns = {"sample": name, "individual": name, "split": TRAIN}
    return SelfLabeller(alignments, genotyper, encoder, spike_ins_per_megabase, columns), profile.tiles


def label_tiles(labeller: SelfLabeller, tiles: Sequence[Tile]) -> ExampleSet:
    """Return the examples of all `tiles`."""
    indexed_tiles = track_progress(
        enumerate(tiles), len(tiles), f"{labeller.columns['sample']}: self-labelling"
    )
    table = pa.concat_tables(labeller.label_tile(tile_index, tile) for tile_index, tile in indexed_tiles)
    return ExampleSet(table.combine_chunks(), labeller.encoder, Counter())


def _label_real_set(read_set: RealReadSet, data_directory: Path, examples_path: Path) -> None:
    labeller, tiles = create_labeller(
        read_set.open_alignments(data_directory), str(read_set), read_set.get_regions_path(data_directory)
    )
    set_tiles = [tile for tile in tiles if read_set.includes_contig(tile.contig)]
    write_examples(label_tiles(labeller, set_tiles), examples_path)


def _label_simulated_set(set_index: int, data_directory: Path, examples_path: Path) -> None:
    """Write the examples to `examples_path`, and keep the reads in the directory of the same stem."""
    alignments = SIMULATED_READ_SETS[set_index].open_alignments(
        data_directory, examples_path.with_suffix(""), _FIRST_SIMULATION_SEED + set_index
    )
    write_examples(label_tiles(*create_labeller(alignments, examples_path.stem)), examples_path)


def _get_real_path(work_directory: Path, read_set: RealReadSet) -> Path:
    return work_directory / f"{str(read_set).replace('/', '-')}.parquet"


def _list_simulated_paths(work_directory: Path) -> list[Path]:
    return [work_directory / f"simulated-{index}.parquet" for index in range(len(SIMULATED_READ_SETS))]


def write_corpus(data_directory: Path, work_directory: Path, process_count: int) -> None:
    """Self-label every read set, and write its examples.

    Args:
        data_directory: The directory of public reads.
        work_directory: For the examples, and for the simulated reads, which a later run reuses.
    """
    work_directory.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(process_count) as executor:
        futures = [
            executor.submit(_label_simulated_set, set_index, data_directory, path)
            for set_index, path in enumerate(_list_simulated_paths(work_directory))
        ]
        futures += [
            executor.submit(
                _label_real_set, read_set, data_directory, _get_real_path(work_directory, read_set)
            )
            for read_set in REAL_READ_SETS
        ]
        for future in futures:
            future.result()


def read_corpus(work_directory: Path, encoder: Encoder) -> Corpus:
    """Read the examples that `write_corpus` wrote."""
    return Corpus(
        {
            read_set: read_examples(_get_real_path(work_directory, read_set), encoder)
            for read_set in REAL_READ_SETS
        },
        [read_examples(path, encoder) for path in _list_simulated_paths(work_directory)],
    )
