"""Training, validation and test sets that share no locus and, given enough individuals, no individual."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.core.errors import InputError
from smalti.io.samplesheet import normalize_identifier
from smalti.training.example_set import ExampleSet
from smalti.training.labels import SPLITS, TEST, TRAIN, VALIDATION

type _SplitIndexes = NDArray[np.integer]
"""Indexes into SPLITS, or `_UNASSIGNED`."""

_TRAIN_INDEX = SPLITS.index(TRAIN)
_VALIDATION_INDEX = SPLITS.index(VALIDATION)
_TEST_INDEX = SPLITS.index(TEST)
_UNASSIGNED = len(SPLITS)

# Groups are assigned in this cycle, so that even three groups fill all three splits.
_ROUND_ROBIN = np.array([_TRAIN_INDEX, _VALIDATION_INDEX, _TEST_INDEX, *[_TRAIN_INDEX] * 4])
# The relative probability that each of SPLITS keeps a locus that they all contain.
_SHARED_LOCUS_WEIGHTS = (2, 1, 1)
_MIN_INDIVIDUAL_COUNT = 5
# A locus is the longest of these bins, in bases, that leaves at least _MIN_LOCUS_COUNT of them.
_LOCUS_LENGTHS = (100_000, 10_000, 1000, 1)
_MIN_LOCUS_COUNT = 30
_POSITION_BITS = 40


class Splits(NamedTuple):
    """The three sets. `test` may be empty, and each set has the `excluded_counts` of the whole."""

    train: ExampleSet
    validation: ExampleSet
    test: ExampleSet
    warnings: list[str]


def _rank_values(column: pa.ChunkedArray) -> NDArray[np.int64]:
    """Return each value's rank among the distinct values, which does not depend on row order."""
    return pc.index_in(column, pc.unique(column).sort()).to_numpy().astype(np.int64)


def _number_individuals(examples: ExampleSet) -> NDArray[np.int64]:
    """Return each example's individual, whose name the sheets of two example files may spell differently."""
    names = pc.unique(examples.table["individual"])
    keys = pa.chunked_array([list(map(normalize_identifier, names.to_pylist()))], pa.string())
    return _rank_values(keys)[pc.index_in(examples.table["individual"], names).to_numpy()]


def _number_loci(examples: ExampleSet, locus_lengths: tuple[int, ...] = _LOCUS_LENGTHS) -> NDArray[np.intp]:
    contig_offsets = _rank_values(examples.table["chrom"]) << _POSITION_BITS
    for locus_length in locus_lengths:
        loci, locus_indexes = np.unique(contig_offsets + examples["pos"] // locus_length, return_inverse=True)
        if len(loci) >= _MIN_LOCUS_COUNT:
            break
    return locus_indexes


def _assign_groups(
    examples: ExampleSet, group_indexes: NDArray[np.integer], rng: np.random.Generator
) -> _SplitIndexes:
    """Return each example's split, assigning whole groups, stratified by the types of example they hold."""
    is_mosaic = examples.is_mosaic
    type_masks = (is_mosaic, ~is_mosaic, ~is_mosaic & examples["passable"])
    strata = sum((np.bincount(group_indexes, mask) > 0) << bit for bit, mask in enumerate(type_masks))
    group_splits = np.zeros(group_indexes.max() + 1, int)
    for stratum in np.unique(strata):
        groups = rng.permutation(np.flatnonzero(strata == stratum))
        group_splits[groups] = np.resize(_ROUND_ROBIN, len(groups))
    return group_splits[group_indexes]


def _assign_by_individual(
    examples: ExampleSet, individual_indexes: NDArray[np.int64], rng: np.random.Generator
) -> _SplitIndexes:
    """Assign whole individuals. One split keeps each shared locus; its other examples are unassigned."""
    locus_indexes = _number_loci(examples)
    split_indexes = _assign_groups(examples, individual_indexes, rng)
    has_locus = np.zeros((locus_indexes.max() + 1, len(SPLITS)))
    has_locus[locus_indexes, split_indexes] = 1
    # The largest of weight / Exponential(1) is a draw in proportion to the weights.
    locus_splits = (has_locus * _SHARED_LOCUS_WEIGHTS / rng.exponential(size=has_locus.shape)).argmax(axis=1)
    return np.where(locus_splits[locus_indexes] == split_indexes, split_indexes, _UNASSIGNED)


def _has_both_classes(examples: ExampleSet, split_indexes: _SplitIndexes, split: str) -> bool:
    return len(np.unique(examples.is_mosaic[split_indexes == SPLITS.index(split)])) == 2


def _assign_splits(examples: ExampleSet, seed: int) -> _SplitIndexes:
    specified_splits = (
        pc.index_in(examples.table["split"], pa.array(SPLITS)).fill_null(_UNASSIGNED).to_numpy()
    )
    if not len(examples):
        return specified_splits
    rng = np.random.default_rng(seed)
    needs_split = specified_splits == _UNASSIGNED
    individual_indexes = _number_individuals(examples)
    if needs_split.all() and individual_indexes.max() + 1 >= _MIN_INDIVIDUAL_COUNT:
        split_indexes = _assign_by_individual(examples, individual_indexes, rng)
        if all(_has_both_classes(examples, split_indexes, split) for split in SPLITS):
            return split_indexes
    locus_splits = _assign_groups(examples, _number_loci(examples), rng)
    if _VALIDATION_INDEX not in specified_splits:
        # The validation set then comes from the training rows.
        needs_split |= (specified_splits == _TRAIN_INDEX) & (locus_splits == _VALIDATION_INDEX)
    return np.where(needs_split, locus_splits, specified_splits)


def _check_leakage(examples: ExampleSet, split_indexes: _SplitIndexes) -> list[str]:
    site_indexes = _number_loci(examples, locus_lengths=(1,))
    is_training = split_indexes == _TRAIN_INDEX
    is_held_out = ~is_training & (split_indexes != _UNASSIGNED)
    shared_count = len(np.intersect1d(site_indexes[is_training], site_indexes[is_held_out]))
    if not shared_count:
        return []
    return [
        f"The labels sheet puts {shared_count:,} sites in both the training set and a held-out set, "
        "so the scores are optimistically biased."
    ]


def split_examples(examples: ExampleSet, seed: int = 0) -> Splits:
    """Split examples. Rows keep a split that their sheet specifies; 5 in 7 of the rest are for training."""
    split_indexes = _assign_splits(examples, seed)
    for split in (TRAIN, VALIDATION):
        if not _has_both_classes(examples, split_indexes, split):
            mosaic_count = int(examples.is_mosaic.sum())
            raise InputError(
                "too few examples",
                f"the {split} set needs a mosaic and a non-mosaic site at loci of its own; "
                f"there are {mosaic_count:,} mosaic and {len(examples) - mosaic_count:,} other sites",
            )
    unassigned_counts = Counter(
        {"at a locus that another split keeps": int(np.sum(split_indexes == _UNASSIGNED))}
    )
    examples = replace(examples, excluded_counts=examples.excluded_counts + unassigned_counts)
    return Splits(
        train=examples.select_rows(split_indexes == _TRAIN_INDEX),
        validation=examples.select_rows(split_indexes == _VALIDATION_INDEX).drop_synthetic_artifacts(),
        test=examples.select_rows(split_indexes == _TEST_INDEX).drop_synthetic_artifacts(),
        warnings=_check_leakage(examples, split_indexes),
    )


def select_split(examples: ExampleSet, split: str, seed: int = 0) -> ExampleSet:
    """Return the examples to evaluate that `split_examples` assigns to `split`, one of SPLITS."""
    return examples.select_rows(
        _assign_splits(examples, seed) == SPLITS.index(split)
    ).drop_synthetic_artifacts()
