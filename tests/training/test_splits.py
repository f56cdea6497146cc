import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smalti.core.errors import InputError
from smalti.training.labels import SPLITS
from smalti.training.splits import split_examples
from tests.training.support import create_examples

EXAMPLE_COUNT = 2000


def create_cohort(individual_count, seed, **columns):
    rng = np.random.default_rng(seed)
    return create_examples(
        rng.choice(["mosaic", "artifact"], EXAMPLE_COUNT),
        individual=rng.integers(individual_count, size=EXAMPLE_COUNT).astype(str),
        pos=rng.choice(rng.integers(1, 50_000_000, 500), EXAMPLE_COUNT),
        **columns,
    )


@given(st.integers(1, 12), st.integers(0, 1000))
def test_splits_share_no_site_and_given_five_individuals_no_individual(individual_count, seed):
    splits = split_examples(create_cohort(individual_count, seed), seed)
    example_sets = (splits.train, splits.validation, splits.test)
    assert not splits.warnings
    assert len(splits.train) > len(splits.validation) > 0
    assert len(splits.test) > 0
    assert sum(map(len, example_sets)) + splits.train.excluded_counts.total() == EXAMPLE_COUNT
    for column in ("pos", "individual") if individual_count >= 5 else ("pos",):
        value_sets = [set(examples[column]) for examples in example_sets]
        assert sum(map(len, value_sets)) == len(set.union(*value_sets))


def test_spellings_of_one_individual_are_in_one_split():
    spellings = [f"{name} {index}" for name in ("Ann Lee", "ann  lee") for index in range(6)]
    examples = create_examples(
        np.repeat(["mosaic", "artifact"], EXAMPLE_COUNT // 2),
        individual=np.resize(spellings, EXAMPLE_COUNT),
        pos=np.arange(EXAMPLE_COUNT) * 5000,
    )
    splits = split_examples(examples)
    numbers = [{name.split()[-1] for name in getattr(splits, split)["individual"]} for split in SPLITS]
    assert sum(map(len, numbers)) == 6


def test_specified_splits_are_kept_and_leakage_is_reported():
    splits = split_examples(create_cohort(3, 0, split=np.resize(SPLITS, EXAMPLE_COUNT)))
    for split in SPLITS:
        assert set(getattr(splits, split)["split"]) == {split}
    assert "both the training set and a held-out set" in splits.warnings[0]


def test_missing_validation_set_is_taken_from_training_rows():
    splits = split_examples(create_cohort(3, 0, split=np.resize(["train", "test"], EXAMPLE_COUNT)))
    assert set(splits.validation["split"]) == {"train"}
    assert len(splits.test) == EXAMPLE_COUNT // 2


def test_single_class_is_rejected():
    with pytest.raises(InputError, match="needs a mosaic and a non-mosaic site"):
        split_examples(create_examples(["mosaic"] * 100, pos=np.arange(100) * 5000))
