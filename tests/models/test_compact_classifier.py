"""The encoder of release 0.1.0 against a plain reference, and its network's backends against each other."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from smalti.features.compact import QUALITY_CHANNEL, READ_FEATURE_NAMES, ROWS_PER_ALLELE, WIDTH
from smalti.features.encoders import COMPACT_ENCODER
from smalti.features.summary import SITE_FEATURE_NAMES
from smalti.genome.bases import BASE_SYMBOLS
from smalti.models.compact import ARTIFACT_FEATURE_COLUMNS, PENALTY_RANGE_KEY, estimate_penalty_ranges
from smalti.models.inference import Predictor
from smalti.models.model_file import get_default_model_path, read_model
from smalti.models.torch_backend import run_module
from tests.alignment.bams import BamBuilder, build_random_bam
from tests.alignment.reference_pileup import compute_pileups, get_base_calls, is_f1r2
from tests.models.support import encode_bam

INDEL_OPERATIONS = (1, 2)


def view_fields(tensors):
    return tensors.view(COMPACT_ENCODER.dtype)[:, 0]


def predict_logits(model, tensors):
    return Predictor(model, "cpu").predict_logits(tensors)


@pytest.fixture(scope="module")
def noisy_sample(tmp_path_factory):
    bam = build_random_bam(tmp_path_factory.mktemp("noisy"), 11, fragment_count=250)
    sites, tensors = encode_bam(COMPACT_ENCODER, bam)
    assert len(sites) > 10
    return SimpleNamespace(pileups=compute_pileups(bam.reads), sites=sites, tensors=tensors)


def split_reads_by_allele(pileup, site):
    """Return the reads of the high-quality ALT fragments, and those of the other high-quality fragments."""
    fragments = [fragment for fragment in pileup if fragment.state == "HIGH_QUALITY"]
    alt_base = BASE_SYMBOLS[site["alt"]]
    return (
        [fragment.read for fragment in fragments if fragment.base == alt_base],
        [fragment.read for fragment in fragments if fragment.base != alt_base],
    )


def compute_expected_row(read, position):
    """Return a read's quality channel, and its present, reverse, F1R2, MAPQ and indel features."""
    base_calls = get_base_calls(read)
    direction = -1 if read.is_reverse else 1
    columns = (
        base_calls.get(position + direction * (column - WIDTH // 2), (None, 0)) for column in range(WIDTH)
    )
    qualities = tuple(15 + 6 * min(quality, 40) if base else 0 for base, quality in columns)
    indel_count = sum(operation in INDEL_OPERATIONS for operation, _ in read.cigartuples)
    flags = (255, 255 * read.is_reverse, 255 * is_f1r2(read))
    return qualities, (*flags, read.mapping_quality * 255 // 60, 85 * indel_count)


def test_each_row_is_a_fragment_of_its_allele_in_sequencing_direction(noisy_sample):
    feature_indexes = [
        READ_FEATURE_NAMES.index(name) for name in ("present", "reverse", "f1r2", "mapq", "indels")
    ]
    for site, tensor in zip(noisy_sample.sites, view_fields(noisy_sample.tensors), strict=True):
        reads_by_allele = split_reads_by_allele(noisy_sample.pileups[site["pos"]], site)
        for first_row, reads in zip((0, ROWS_PER_ALLELE), reads_by_allele, strict=True):
            expected_rows = {compute_expected_row(read, site["pos"]) for read in reads}
            end_row = first_row + min(len(reads), ROWS_PER_ALLELE)
            assert not tensor["read_features"][end_row : first_row + ROWS_PER_ALLELE].any()
            for row in range(first_row, end_row):
                actual_row = (
                    tuple(tensor["image"][row, :, QUALITY_CHANNEL]),
                    tuple(tensor["read_features"][row, feature_indexes]),
                )
                assert actual_row in expected_rows


def test_summary_fractions_and_strand_bias_match_reference(noisy_sample):
    for site, tensor in zip(noisy_sample.sites, view_fields(noisy_sample.tensors), strict=True):
        pileup = noisy_sample.pileups[site["pos"]]
        summary = dict(zip(SITE_FEATURE_NAMES, tensor["site_features"] / 255, strict=True))
        states = [fragment.state for fragment in pileup]
        for name in ("low_quality", "low_mapq", "deleted"):
            assert summary[name] == pytest.approx(
                (states.count(name.upper()) / len(states)) ** 0.5, abs=0.003
            )
        alt_reads, other_reads = split_reads_by_allele(pileup, site)
        if alt_reads:
            alt_strands = [read.is_reverse for read in alt_reads]
            all_strands = [read.is_reverse for read in alt_reads + other_reads]
            standard_error = max(np.std(all_strands), 0.1) / len(alt_reads) ** 0.5
            z_score = (np.mean(alt_strands) - np.mean(all_strands)) / standard_error
            assert summary["strand_bias"] == pytest.approx(min(abs(z_score) / 5, 1), abs=0.003)


def encode_summary(directory, expected_depth=60, **alt_read_fields):
    directory.mkdir()
    bam = BamBuilder(directory)
    bam.cover_position(1000, 54)
    bam.cover_position(1000, 8, {1000: bam.get_alt(1000)}, **alt_read_fields)
    _, tensors = encode_bam(COMPACT_ENCODER, bam, expected_depth)
    return dict(zip(SITE_FEATURE_NAMES, view_fields(tensors)[0]["site_features"], strict=True))


@pytest.mark.parametrize(
    ("feature", "artifact_options"),
    [
        ("one_strand", {"is_reverse": True}),
        ("mapq_deficit", {"mapping_quality": 30}),
        ("quality_deficit", {"quality": 22}),
        ("collapsed_paralog", {"expected_depth": 40}),
    ],
)
def test_artifact_raises_its_summary_feature(tmp_path, feature, artifact_options):
    clean_value = encode_summary(tmp_path / "clean")[feature]
    assert encode_summary(tmp_path / "artifact", **artifact_options)[feature] > clean_value + 50


def test_numpy_and_torch_agree(noisy_sample):
    model = read_model(get_default_model_path("compact-1"))
    torch_logits = run_module(model.classifier.create_module(model.weights).eval(), noisy_sample.tensors)
    assert np.ptp(torch_logits) > 1
    np.testing.assert_allclose(predict_logits(model, noisy_sample.tensors), torch_logits, atol=1e-3)


def test_logits_are_independent_of_row_order(noisy_sample):
    rng = np.random.default_rng(0)
    row_order = np.r_[rng.permutation(ROWS_PER_ALLELE), ROWS_PER_ALLELE + rng.permutation(ROWS_PER_ALLELE)]
    shuffled_tensors = noisy_sample.tensors.copy()
    fields = view_fields(shuffled_tensors)
    fields["image"] = fields["image"][:, row_order]
    fields["read_features"] = fields["read_features"][:, row_order]
    assert (shuffled_tensors != noisy_sample.tensors).any()
    model = read_model(get_default_model_path("compact-1"))
    expected_logits = predict_logits(model, noisy_sample.tensors)
    np.testing.assert_allclose(predict_logits(model, shuffled_tensors), expected_logits, atol=1e-3)


def test_artifact_feature_penalises_only_its_upper_tail(noisy_sample):
    tensors = np.repeat(noisy_sample.tensors[:1], 100, axis=0)
    tensors[:, ARTIFACT_FEATURE_COLUMNS] = 0
    tensors[:, ARTIFACT_FEATURE_COLUMNS[0]] = np.r_[np.arange(98), 130, 255]
    model = read_model(get_default_model_path("compact-1"))

    def predict_with_ranges(ranges):
        return predict_logits(replace(model, weights=model.weights | {PENALTY_RANGE_KEY: ranges}), tensors)[
            :, 0
        ]

    unpenalised_logits = predict_with_ranges(np.zeros(len(ARTIFACT_FEATURE_COLUMNS), np.float32))
    penalties = unpenalised_logits - predict_with_ranges(estimate_penalty_ranges(tensors, 2 / 99))
    assert penalties == pytest.approx([0] * 98 + [33 / 32, 2], abs=1e-4)
