"""The recipe of `make model`, on a small simulated corpus that stands in for the public reads."""

from dataclasses import replace

import numpy as np
import pytest

from smalti.models.model_file import read_model, save_model
from smalti.training.corpus import Corpus
from smalti.training.default_model import DEFAULT_TRAINING_CONFIG, train_default_model
from smalti.training.evaluate import predict_logits
from smalti.training.read_sets import REAL_READ_SETS, RealReadSet, find_fold, select_training_sets
from tests.training.support import COMPACT_CLASSIFIER

FOLDS = sorted({read_set.fold for read_set in REAL_READ_SETS})
READ_SETS = (RealReadSet("first", "A", fold=0), RealReadSet("second", "B", fold=1))


@pytest.fixture(scope="module")
def corpus(self_labelled_examples):
    part_indexes = self_labelled_examples["pos"] // 1000 % 6
    first, second, simulated = (
        self_labelled_examples.select_rows(part_indexes == index) for index in range(3)
    )
    return Corpus(dict(zip(READ_SETS, (first, second), strict=True)), [simulated])


def test_real_reads_have_half_of_the_weight(corpus):
    examples = corpus.select_examples(READ_SETS)
    real_count = sum(map(len, corpus.real_examples.values()))
    for weights in np.split(examples["weight"], [real_count]):
        assert weights.sum() == pytest.approx(0.5, rel=1e-4)


def test_spike_ins_weigh_less_with_few_alt_fragments_and_more_in_a_rare_setting(corpus):
    (examples,) = corpus.simulated_examples
    weights = corpus.select_examples(READ_SETS)["weight"][-len(examples) :]
    factors = weights / examples.compute_balanced_weights()
    factors = (factors / factors[examples.is_artifact][0]).round(2)
    alt_counts = np.rint(examples["depth"] * examples["fraction"])
    is_spike_in = examples.match_rows("origin", "edited")
    assert set(factors[examples.is_artifact]) == {1}
    assert set(factors[is_spike_in & (alt_counts == 4)]) == {0.36}
    assert set(factors[is_spike_in & (alt_counts == 6)]) == {1}
    assert set(factors[is_spike_in & (alt_counts >= 10)]) == {1, 8}


def test_miss_rate_is_cross_validated(corpus, tmp_path):
    config = replace(DEFAULT_TRAINING_CONFIG, epochs=1, steps_per_epoch=150, batch_size=32)
    model, fold_models = train_default_model(corpus, COMPACT_CLASSIFIER, config)

    held_out_logits = []
    for read_set, examples in corpus.real_examples.items():
        fold_model = fold_models[read_set.fold]
        assert str(read_set) not in fold_model.provenance["real"]
        member_logits = predict_logits(fold_model, examples)
        held_out_logits.append(member_logits.mean(axis=1)[examples.is_mosaic & examples["passable"]])
    assert np.mean(np.concatenate(held_out_logits) < model.threshold) == pytest.approx(
        model.provenance["miss_rate"], abs=0.001
    )
    assert model.provenance["real"] == ["first/A", "second/B"]
    assert (model.threshold, model.slope) == (read_model().threshold, read_model().slope)
    save_model(model, tmp_path / "default.safetensors")
    assert read_model(tmp_path / "default.safetensors").compute_digest() == model.compute_digest()


@pytest.mark.parametrize("fold", FOLDS)
def test_training_sets_share_no_individual_or_dataset_with_their_fold(fold):
    training_sets = select_training_sets(fold)
    assert training_sets
    for held_out in (read_set for read_set in REAL_READ_SETS if read_set.fold == fold):
        assert held_out not in training_sets
        if held_out.contigs:
            siblings = [read_set for read_set in training_sets if read_set.dataset == held_out.dataset]
            assert not any(
                sibling.includes_contig(contig) for sibling in siblings for contig in held_out.contigs
            )
        else:
            assert held_out.individual not in {read_set.individual for read_set in training_sets}
            assert held_out.dataset not in {read_set.dataset for read_set in training_sets}


def test_reads_are_mapped_to_the_fold_that_holds_them_out():
    assert find_fold("na12878_haloplex", "NA12878", "chr1") != find_fold(
        "na12878_haloplex", "NA12878", "chr3"
    )
    assert find_fold("hg005_2x250_chr1", "HG005", "1") in FOLDS
    for dataset in ("giab_trio_five_loci", "giab_trio_abo"):
        assert find_fold(dataset, "HG002", "9") is None
