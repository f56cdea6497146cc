"""The true variants and the synthetic artifacts of self-labelling."""

import numpy as np
import pytest

from smalti.features.allele_contrasts import CONTRAST_NAMES
from smalti.features.contrast import SITE_FEATURE_NAMES
from smalti.training.splits import split_examples


def load_fields(examples, origin):
    row_indexes = np.flatnonzero(examples.match_rows("origin", origin))
    return examples.load_tensors(row_indexes).view(examples.encoder.dtype)[:, 0]


def get_site_feature(fields, name):
    return fields["site_features"][:, SITE_FEATURE_NAMES.index(name)]


def test_spike_ins_include_every_type_and_setting(self_labelled_examples):
    fields = load_fields(self_labelled_examples, "edited")
    for name in ("insertion", "deletion", "mnv", "close_linked_allele_count"):
        assert 0.01 < np.mean(get_site_feature(fields, name) > 0) < 0.3, name
    assert np.mean(get_site_feature(fields, "third_allele_vaf") > 70) > 0.005


def test_thinned_variants_are_germline_with_their_phase_hidden(self_labelled_examples, donor):
    thinned = self_labelled_examples.select_rows(self_labelled_examples.match_rows("origin", "thinned"))
    germline = {
        (variant["contig"], variant["pos"] + 1)
        for variant in donor.truth
        if variant["label"] == "heterozygous"
    }
    assert len(thinned) > 30
    assert thinned.is_mosaic.all()
    assert np.mean([site in germline for site in zip(thinned["chrom"], thinned["pos"], strict=True)]) > 0.9
    assert np.median(thinned["fraction"]) < 0.25
    assert not get_site_feature(load_fields(thinned, "thinned"), "one_haplotype").any()


def test_biased_thinning_gives_artifacts_with_stronger_contrasts(self_labelled_examples):
    columns = [index for index, name in enumerate(CONTRAST_NAMES) if name.endswith("clustering")]
    biased, thinned = (
        load_fields(self_labelled_examples, origin)["contrasts"][:, columns].max(axis=1)
        for origin in ("biased", "thinned")
    )
    assert np.median(biased) > 1.3 * np.median(thinned)
    assert self_labelled_examples.is_artifact[self_labelled_examples.match_rows("origin", "biased")].all()


def test_thinning_does_not_reveal_the_label_and_is_not_evaluated_as_an_artifact(self_labelled_examples):
    weights = self_labelled_examples.compute_balanced_weights()
    biased_weight, thinned_weight = (
        weights[self_labelled_examples.match_rows("origin", origin)].sum() for origin in ("biased", "thinned")
    )
    assert 0 < biased_weight == pytest.approx(thinned_weight)
    splits = split_examples(self_labelled_examples)
    assert splits.train.match_rows("origin", "biased").any()
    assert not any(part.match_rows("origin", "biased").any() for part in (splits.validation, splits.test))
