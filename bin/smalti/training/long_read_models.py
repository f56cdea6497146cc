"""The training of the bundled networks for long reads."""

from dataclasses import replace
from pathlib import Path

from smalti.alignment.platforms import Platform
from smalti.genome.regions import intersect_intervals
from smalti.models.model_file import Model
from smalti.models.registry import create_classifier
from smalti.training.corpus import Corpus, create_labeller, label_tiles
from smalti.training.default_model import train_on_sets
from smalti.training.long_read_sets import REAL_LONG_READ_SETS, SIMULATED_LONG_READ_SETS
from smalti.training.train import TrainingConfig

_TRAINING_CONFIG = TrainingConfig(epochs=1, steps_per_epoch=1200, batch_size=128)
_FIRST_SIMULATION_SEED = 2000

_PASS_LOG_ODDS = 0.0
"""Even odds. The real reads have too few artifacts that pass on counts to calibrate another threshold."""


def build_long_read_corpus(platform: Platform, data_directory: Path, cache_directory: Path) -> Corpus:
    """Self-label a platform's read sets, apart from the held-out thirds."""
    real_examples = {}
    for read_set in REAL_LONG_READ_SETS:
        if read_set.platform == platform:
            files = read_set.files
            labeller, tiles = create_labeller(
                files.open_alignments(data_directory), str(files), files.get_regions_path(data_directory)
            )
            training_intervals = read_set.get_training_intervals()
            tiles = [
                replace(tile, intervals=intersect_intervals(tile.intervals, training_intervals))
                for tile in tiles
            ]
            real_examples[files] = label_tiles(labeller, [tile for tile in tiles if len(tile.intervals)])
    simulated_examples = []
    for set_index, simulated_set in enumerate(SIMULATED_LONG_READ_SETS[platform.name]):
        name = f"{platform.name}-{set_index}"
        seed = _FIRST_SIMULATION_SEED + set_index
        alignments = simulated_set.open_alignments(data_directory, cache_directory / name, seed)
        simulated_examples.append(label_tiles(*create_labeller(alignments, name)))
    return Corpus(real_examples, simulated_examples)


def train_long_read_model(platform: Platform, corpus: Corpus) -> Model:
    """Train a platform's network on the result of `build_long_read_corpus`."""
    classifier = create_classifier(platform.architecture)
    model = train_on_sets(corpus, list(corpus.real_examples), classifier, _TRAINING_CONFIG)
    return replace(model, threshold=_PASS_LOG_ODDS)
