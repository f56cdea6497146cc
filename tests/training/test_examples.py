from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smalti.alignment.alignments import Alignments
from smalti.core.errors import InputError
from smalti.features.contrast import SITE_FEATURE_NAMES
from smalti.features.encoders import CONTRAST_ENCODER, RGB_ENCODER
from smalti.genome.bases import BASE_SYMBOLS
from smalti.models.registry import create_classifier
from smalti.training.collect import CollectionConfig, collect_examples
from smalti.training.example_set import read_examples, write_examples
from smalti.training.labels import read_labels
from smalti.training.resampling import resample_records
from tests.calling.calls import run_mosaic
from tests.training.support import COMPACT_CLASSIFIER

SAMPLESHEET_HEADER = "sample,reads,chrom,pos,ref,alt,label,split\n"
TRANSITIONS = {"A": "G", "G": "A", "C": "T", "T": "C"}


@pytest.fixture
def mosaic_fields(donor):
    """The chrom, pos, ref and alt fields of one true mosaic."""
    variant = donor.mosaics[0]
    return f"{variant['contig']},{variant['pos'] + 1},{variant['ref']},{variant['alt']}"


def collect_from_donor(samplesheet_path, donor, **options):
    config = CollectionConfig(donor.fasta, {"reads": str(donor.reads)}, **options)
    return collect_examples(samplesheet_path, COMPACT_CLASSIFIER, config)


def select_matching(examples, column, value):
    return examples.select_rows(examples.match_rows(column, value))


def test_each_labelled_site_is_an_example_or_is_counted_as_excluded(donor, labels, mosaic_fields, tmp_path):
    ref = BASE_SYMBOLS[donor.reference.fetch("chr1", 40_000, 40_001)[0]]
    extra_rows = [
        f"{mosaic_fields},MOSAIC",
        f"{mosaic_fields},no_call",
        f"1,40001,{ref},{TRANSITIONS[ref]},mosaic",
    ]
    samplesheet_path = tmp_path / "labels.csv"
    samplesheet_path.write_text(labels.read_text() + "".join(f"donor,,{row}\n" for row in extra_rows))
    examples = collect_from_donor(samplesheet_path, donor)

    assert (
        len(examples) + examples.excluded_counts.total() == len(samplesheet_path.read_text().splitlines()) - 1
    )
    for reason in ("repeated", "labelled no_call", "no fragment has the allele"):
        assert examples.excluded_counts[reason]
    true_labels = {(variant["contig"], variant["pos"] + 1): variant["label"] for variant in donor.truth}
    expected_labels = [true_labels[site] for site in zip(examples["chrom"], examples["pos"], strict=True)]
    assert list(examples["label"]) == expected_labels
    heterozygous = select_matching(examples, "label", "heterozygous")
    assert heterozygous["fraction"].mean() == pytest.approx(0.5, abs=0.05)
    assert not heterozygous["passable"].any()
    assert examples["passable"][examples.is_mosaic].mean() > 0.4


def test_labelled_indels_are_encoded_and_explained_unless_the_network_scores_only_snvs(donor, tmp_path):
    indels = [
        variant
        for variant in donor.truth
        if variant["label"] == "heterozygous" and len(variant["ref"]) != len(variant["alt"])
    ]
    sites = [(indel["contig"], indel["pos"] + 1, indel["ref"], indel["alt"]) for indel in indels]
    rows = (f"donor,{donor.reads},{','.join(map(str, site))},heterozygous\n" for site in sites)
    samplesheet_path = tmp_path / "indels.csv"
    samplesheet_path.write_text("".join(["sample,reads,chrom,pos,ref,alt,label\n", *rows]))

    examples = collect_from_donor(samplesheet_path, donor)
    assert len(examples) == len(indels) > 3
    assert set(examples["alt"]) >= {alt for *_, alt in sites if len(alt) == 1}
    assert np.median(examples["fraction"]) == pytest.approx(0.5, abs=0.1)
    snv_examples = collect_examples(
        samplesheet_path, create_classifier("compact-1"), CollectionConfig(donor.fasta)
    )
    assert (len(snv_examples), snv_examples.excluded_counts) == (0, {"not an SNV": len(indels)})

    run_mosaic(
        "explain", donor.reads, fasta=donor.fasta, site=":".join(map(str, sites[0])), out=tmp_path / "why.png"
    )
    site_features = dict(zip(SITE_FEATURE_NAMES, np.load(tmp_path / "why.npz")["site_features"], strict=True))
    assert site_features["insertion"] + site_features["deletion"] == 255


def test_resampling_changes_depth_and_preserves_vaf(donor, labels):
    heterozygous = select_matching(
        collect_from_donor(labels, donor, depths=[20, 150]), "label", "heterozygous"
    )
    original = select_matching(heterozygous, "origin", "labelled")
    resampled = select_matching(heterozygous, "origin", "resampled")
    shallow_rows = slice(-len(original))
    deep_rows = slice(-len(original), None)
    original_depth = original["depth"].mean()
    assert resampled["depth"][shallow_rows].mean() / original_depth == pytest.approx(20 / 60, rel=0.12)
    assert resampled["depth"][deep_rows].mean() / original_depth == pytest.approx(150 / 60, rel=0.12)
    # A site at a contig's end has too few fragments to preserve its VAF.
    vaf_errors = (resampled["fraction"][deep_rows] - original["fraction"])[original["depth"] >= 10]
    assert np.abs(vaf_errors).max() < 0.08


@given(st.floats(0.05, 6), st.integers(0, 2**32 - 1))
def test_resampling_keeps_mates_together(donor, depth_ratio, seed):
    alignments = Alignments(donor.reads, donor.reference)
    records = next(alignments.read_batches("chr1", np.array([[20_000, 24_000]]))).reads.records
    paired = records[records["mate"] >= 0]
    resampled = resample_records(paired, depth_ratio, seed)
    assert abs(len(resampled) - depth_ratio * len(paired)) < 5 * np.sqrt(len(paired) / 2)
    assert set(Counter(resampled["name"].tolist()).values()) == {2}
    assert np.array_equal(resampled["start"][resampled["mate"]], resampled["mate_start"])
    assert (np.diff(resampled["start"]) >= 0).all()


def test_self_labelling_yields_candidates_and_spike_ins(self_labelled_examples):
    counts = Counter(zip(self_labelled_examples["origin"], self_labelled_examples["label"], strict=True))
    assert set(counts) == {
        ("candidate", "artifact"),
        ("biased", "artifact"),
        ("edited", "mosaic"),
        ("thinned", "mosaic"),
    }
    assert counts["edited", "mosaic"] > 1000


def test_self_labelling_is_independent_of_thread_count(donor, unlabelled_samplesheet, self_labelled_examples):
    assert collect_from_donor(unlabelled_samplesheet, donor, threads=3).table == self_labelled_examples.table


def test_self_labelling_stops_at_max_artifacts(donor, unlabelled_samplesheet, self_labelled_examples):
    assert (
        0
        < len(collect_from_donor(unlabelled_samplesheet, donor, max_artifacts=1))
        < len(self_labelled_examples) / 2
    )


def test_labelled_mosaics_are_excluded_from_self_labelled_artifacts(
    donor, labels, self_labelled_examples, tmp_path
):
    def find_mislabelled_mosaics(examples):
        artifacts = select_matching(examples, "label", "artifact")
        mosaic_sites = {(variant["contig"], variant["pos"] + 1) for variant in donor.mosaics}
        return mosaic_sites & set(zip(artifacts["chrom"], artifacts["pos"], strict=True))

    samplesheet_path = tmp_path / "combined.csv"
    samplesheet_path.write_text(labels.read_text() + "donor\n")
    combined_examples = collect_from_donor(samplesheet_path, donor)
    assert find_mislabelled_mosaics(self_labelled_examples)
    assert not find_mislabelled_mosaics(combined_examples)
    assert set(combined_examples["origin"]) == {"labelled", "candidate", "edited", "thinned", "biased"}


def test_examples_round_trip_and_record_their_encoding(self_labelled_examples, tmp_path):
    path = tmp_path / "examples.parquet"
    write_examples(self_labelled_examples, path)
    restored = read_examples(path, CONTRAST_ENCODER)
    assert restored.table == self_labelled_examples.table
    tensors = restored.load_tensors(np.array([7, 0, len(restored) - 1]))
    assert tensors.shape == (3, CONTRAST_ENCODER.size)
    assert tensors.any(axis=1).all()
    with pytest.raises(InputError, match="but the network needs rgb-1"):
        read_examples(path, RGB_ENCODER)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,{reads},{site},somatic", "line 2: the label 'somatic' is not one of"),
        ("a,{reads},{site},", "line 2: a labelled site needs its label"),
        ("a,{reads},,,,,mosaic", "line 2: a labelled site needs its chrom"),
        ("a,{reads},{site},mosaic,holdout", "line 2: the split is"),
        ("a,{reads},{site},mosaic\na,,{site},artifact", "line 3: .* has another label"),
        ("a,{reads}\na,other.bam", "line 3: a has another reads on line 2"),
        ("a,missing.bam", "line 2: there is no file missing.bam"),
        ("a,", "line 2: the column reads is empty"),
        ("a,{reads},chr9,5,A,C,mosaic", "line 2: .* has no contig"),
        ("", "has no rows"),
    ],
)
def test_invalid_labels_sheet_is_rejected(donor, mosaic_fields, tmp_path, rows, message):
    (tmp_path / "labels.csv").write_text(
        SAMPLESHEET_HEADER + rows.format(reads=donor.reads, site=mosaic_fields)
    )
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path / "labels.csv", donor.reference)


def test_misnamed_site_columns_do_not_trigger_self_labelling(donor, mosaic_fields, tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text(f"sample,reads,chr,position,a,b,class\na,{donor.reads},{mosaic_fields},mosaic")
    with pytest.raises(InputError, match="did you mean chrom"):
        read_labels(path, donor.reference)
