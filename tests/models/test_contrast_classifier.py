"""The contrast encoder against a plain reference, and the network's two backends against each other."""

from types import SimpleNamespace

import numpy as np
import pytest

from smalti.features.allele_contrasts import CONTRAST_NAMES
from smalti.features.contrast import ALT_ROW_COUNT, SITE_FEATURE_NAMES
from smalti.features.encoders import CONTRAST_ENCODER
from smalti.features.fragment_rows import ROW_FEATURE_NAMES
from smalti.genome.bases import BASE_SYMBOLS
from smalti.models.inference import Predictor
from smalti.models.model_file import read_model
from smalti.models.torch_backend import run_module
from tests.alignment.bams import BamBuilder, build_random_bam
from tests.alignment.reference_pileup import compute_pileups, is_f1r2
from tests.models.support import encode_bam

SOFT_CLIP = 4
ROUNDING_ERROR = 0.003


def view_fields(tensors):
    return tensors.view(CONTRAST_ENCODER.dtype)[:, 0]


@pytest.fixture(scope="module")
def noisy_sample(tmp_path_factory):
    """Sites with their tensor, and the reads of their high-quality ALT and non-ALT fragments."""
    bam = build_random_bam(tmp_path_factory.mktemp("noisy"), 11, fragment_count=450)
    sites, tensors = encode_bam(CONTRAST_ENCODER, bam)
    pileups = compute_pileups(bam.reads)
    cases = []
    for site, tensor in zip(sites, view_fields(tensors), strict=True):
        fragments = [fragment for fragment in pileups[site["pos"]] if fragment.state == "HIGH_QUALITY"]
        alt = BASE_SYMBOLS[site["alt"]]
        alt_reads = [fragment.read for fragment in fragments if fragment.base == alt]
        other_reads = [fragment.read for fragment in fragments if fragment.base != alt]
        if alt_reads and other_reads:
            cases.append((tensor, alt_reads, other_reads))
    assert len(cases) > 10
    return SimpleNamespace(tensors=tensors, cases=cases)


def describe_read(read):
    """Return a read's `mapq`, `clipped_bases` and `low_quality_bases` features, on a scale of 0 to 1."""
    clipped_count = sum(length for operation, length in read.cigartuples if operation == SOFT_CLIP)
    low_quality_fraction = np.mean(np.array(read.query_qualities) < 20)
    return read.mapping_quality / 60, (clipped_count / read.query_length) ** 0.5, low_quality_fraction**0.5


def test_rows_describe_the_alt_fragments_and_the_baseline_averages_the_others(noisy_sample):
    columns = [ROW_FEATURE_NAMES.index(name) for name in ("mapq", "clipped_bases", "low_quality_bases")]
    averaged_count = 0
    for tensor, alt_reads, other_reads in noisy_sample.cases:
        rows = tensor["read_features"]
        assert rows.any(axis=1).sum() == min(len(alt_reads), ALT_ROW_COUNT)
        expected_rows = np.array([describe_read(read) for read in alt_reads])
        for row in rows[: len(alt_reads), columns] / 255:
            assert np.abs(expected_rows - row).max(axis=1).min() < ROUNDING_ERROR
        if len(other_reads) <= ALT_ROW_COUNT:
            expected_baseline = np.mean([describe_read(read) for read in other_reads], axis=0)
            assert tensor["baseline"][columns] / 255 == pytest.approx(
                expected_baseline, abs=2 * ROUNDING_ERROR
            )
            averaged_count += 1
    assert averaged_count


@pytest.mark.parametrize(
    ("name", "get_value", "min_deviation", "scale_z_score"),
    [
        ("strand", lambda read: read.is_reverse, 0.1, lambda z_score: abs(z_score) / 5),
        ("orientation", is_f1r2, 0.1, lambda z_score: abs(z_score) / 5),
        ("mapq", lambda read: read.mapping_quality, 4, lambda z_score: 0.5 + z_score / 10),
    ],
)
def test_contrasts_match_reference(noisy_sample, name, get_value, min_deviation, scale_z_score):
    for tensor, alt_reads, other_reads in noisy_sample.cases:
        contrasts = dict(zip(CONTRAST_NAMES, tensor["contrasts"] / 255, strict=True))
        alt_values = np.array([get_value(read) for read in alt_reads], float)
        other_values = np.array([get_value(read) for read in other_reads], float)
        alt_count = min(len(alt_values), 20)
        deviation = max(np.std([*alt_values, *other_values]), min_deviation)
        standard_error = deviation * (1 / alt_count + 1 / len(other_values)) ** 0.5
        z_score = (alt_values.mean() - other_values.mean()) / standard_error
        assert contrasts[f"{name}_bias"] == pytest.approx(
            np.clip(scale_z_score(z_score), 0, 1), abs=ROUNDING_ERROR
        )
        in_range_count = np.sum((other_values >= alt_values.min()) & (other_values <= alt_values.max()))
        clustering = -(alt_count - 1) * np.log((in_range_count + 1) / (len(other_values) + 1))
        assert contrasts[f"{name}_clustering"] == pytest.approx(min(clustering / 12, 1), abs=ROUNDING_ERROR)


def test_a_property_of_all_fragments_is_no_contrast(tmp_path):
    bam = BamBuilder(tmp_path)
    for index in range(300):
        substitutions = {1040: bam.get_alt(1040)} if index % 10 == 0 else {}
        bam.add_read(1000, substitutions, flag=1, mapping_quality=30)
    (tensor,) = view_fields(encode_bam(CONTRAST_ENCODER, bam)[1])
    assert set(tensor["contrasts"]) == {0, 128}
    assert (tensor["read_features"] == tensor["baseline"]).all()
    assert tensor["site_features"][SITE_FEATURE_NAMES.index("vaf")] == round(255 * 0.1**0.5)


def test_numpy_and_torch_agree(noisy_sample):
    model = read_model()
    torch_logits = run_module(model.classifier.create_module(model.weights).eval(), noisy_sample.tensors)
    assert np.ptp(torch_logits) > 1
    np.testing.assert_allclose(
        Predictor(model, "cpu").predict_logits(noisy_sample.tensors), torch_logits, atol=1e-3
    )


def test_logits_are_independent_of_row_order(noisy_sample):
    shuffled_tensors = noisy_sample.tensors.copy()
    fields = view_fields(shuffled_tensors)
    fields["read_features"] = fields["read_features"][:, np.random.default_rng(0).permutation(ALT_ROW_COUNT)]
    assert (shuffled_tensors != noisy_sample.tensors).any()
    predictor = Predictor(read_model(), "cpu")
    np.testing.assert_allclose(
        predictor.predict_logits(shuffled_tensors), predictor.predict_logits(noisy_sample.tensors), atol=1e-3
    )
