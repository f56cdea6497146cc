import numpy as np
import pysam
import pytest

from smalti.core.errors import InputError
from smalti.genome.reference import Reference
from smalti.training.truth import compare_calls_with_truth
from tests.support import read_tsv, run_command

COLUMN_LINE = "#CHROM POS ID REF ALT QUAL FILTER INFO"


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in ["##fileformat=VCFv4.2", *lines]).replace(" ", "\t"))
    return path


@pytest.fixture
def calls(tmp_path):
    lines = [
        f"{COLUMN_LINE} FORMAT s",
        "chr1 10 . A C 30 PASS . GT:AD:DP 0/1:90,10:100",
        "chr1 20 . AT A,GT 20 . . GT:DP:AF 0/1:40:0.3,0.2",
        "chr1 30 . C t 1e-05 LowQual . GT 0/1",
        "chr1 40 . G A . PASS . DP 7",
        "chr1 10 . A C 3 LowQual . GT 0/1",
    ]
    return write_lines(tmp_path / "calls.vcf", lines)


@pytest.fixture
def truth(tmp_path):
    lines = [
        COLUMN_LINE,
        "1 9 . CAT CCT . . .",
        "1 20 . A G . PASS CLASS=mosaic",
        "1 40 . G A . . CLASS=heterozygous",
        "2 5 . T G . . .",
    ]
    return write_lines(tmp_path / "truth.vcf", lines)


def test_calls_are_matched_to_the_truth_set_by_trimmed_allele(calls, truth):
    predictions = compare_calls_with_truth(calls, truth)
    *numeric_columns, variant_classes = predictions
    # Label, score, passing, depth and VAF.
    expected = [
        [True, 30, True, 100, 0.1],
        [True, 20, True, 40, 0.2],
        [False, 1, True, 7, np.nan],
        [False, 1e-5, False, np.nan, np.nan],
        [True, -np.inf, False, np.nan, np.nan],
    ]
    np.testing.assert_allclose(np.column_stack(numeric_columns)[np.argsort(-predictions.score)], expected)
    assert set(variant_classes) == {"SNV"}


def test_indels_match_after_left_alignment_and_mnvs_by_both_alleles(tmp_path):
    (tmp_path / "ref.fa").write_text(">chr1\nGGCATTTTGCAGTCAGGA\n")
    pysam.faidx(str(tmp_path / "ref.fa"))
    truth = write_lines(tmp_path / "t.vcf", [COLUMN_LINE, "chr1 4 . AT A . . .", "chr1 11 . AG CT . . ."])
    lines = ["chr1 7 . TT T 40 . .", "chr1 4 . ATT A 30 . .", "chr1 11 . AG CT 20 . .", "chr1 15 . A C 9 . ."]
    calls = write_lines(tmp_path / "c.vcf", [COLUMN_LINE, *lines])
    predictions = compare_calls_with_truth(calls, truth, reference=Reference(tmp_path / "ref.fa"))
    # The truth set has no SNV, so the called one is not a negative.
    assert dict(zip(predictions.score, predictions.is_mosaic, strict=True)) == {40: True, 30: False, 20: True}


def test_an_mnv_matches_all_of_its_snvs_in_either_file(tmp_path):
    true_alleles = ["10 . AG CT", "20 . A C", "22 . G T", "30 . AG CT", "40 . A C", "50 . AG CT"]
    truth = write_lines(tmp_path / "t.vcf", [COLUMN_LINE, *(f"1 {allele} . . ." for allele in true_alleles)])
    records = [
        *("10 . A C 11 .", "11 . G T 12 ."),
        "20 . ATG CTT 20 .",
        "30 . A C 30 .",  # half of a true MNV
        "40 . AG CT 40 .",  # a true SNV and a false one
        *("50 . A C 50 .", "51 . G T 51 LowQual"),
    ]
    calls = write_lines(tmp_path / "c.vcf", [COLUMN_LINE, *(f"1 {record} ." for record in records)])
    predictions = compare_calls_with_truth(calls, truth)
    columns = (predictions.score, predictions.variant_class, predictions.is_mosaic, predictions.is_pass)
    assert sorted(zip(*columns, strict=True)) == [
        (-np.inf, "MNV", True, False),
        (-np.inf, "SNV", True, False),
        (11, "MNV", True, True),
        (20, "SNV", True, True),
        (20, "SNV", True, True),
        (30, "SNV", False, True),
        (40, "MNV", False, True),
        (51, "MNV", True, False),
    ]


def test_regions_restrict_the_truth_set(calls, truth):
    assert compare_calls_with_truth(calls, truth, {"chr1": np.array([[15, 35]])}).is_mosaic.sum() == 1
    with pytest.raises(InputError, match="no mosaic variant in the regions"):
        compare_calls_with_truth(calls, truth, {"chr3": np.array([[0, 99]])})


def test_evaluate_command_scores_a_vcf(calls, truth, tmp_path):
    process = run_command("smalti-mosaic", "evaluate", calls, "--truth", truth, "--out", tmp_path / "scores")
    assert process.stdout.splitlines()[1].split("\t")[1:5] == ["3", "2", "2", "1"]
    assert "1 alleles that are not SNVs" in process.stderr
    assert read_tsv(tmp_path / "scores" / "evaluation.tsv")[0]["accuracy"] == "0.6"
