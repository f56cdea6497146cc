"""Files of format 1 open, whole, in this release."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.golden.comparisons import (
    assert_same_snv_counts,
    assert_same_table,
    read_records,
    read_scores,
)
from tests.support import read_tsv


def test_scored_file_and_profile_are_genotyped(run_command_line):
    run_command_line(
        "smalti-mosaic genotype scored.parquet --profile profile.parquet --fasta ref.fa.gz "
        "--out actual.vcf.gz"
    )
    assert_same_snv_counts("actual.vcf.gz", "calls.vcf.gz")


def test_sites_file_is_scored_by_a_trained_network(run_command_line):
    run_command_line("smalti-mosaic score sites.parquet --model network.safetensors --out actual.parquet")
    expected = read_scores("network.scored.parquet")
    assert np.isfinite(expected).sum() > 100
    np.testing.assert_allclose(read_scores("actual.parquet"), expected, rtol=1e-4, atol=1e-4)


def test_stored_tensors_are_scored_by_default_with_the_network_of_their_release(run_command_line):
    run_command_line("smalti-mosaic score sites.parquet --out actual.parquet")
    np.testing.assert_allclose(
        read_scores("actual.parquet"), read_scores("scored.parquet"), rtol=1e-4, atol=1e-4
    )
    run_command_line("smalti-mosaic evaluate compact.examples.parquet --out evaluation")


def test_examples_are_evaluated(run_command_line):
    run_command_line(
        "smalti-mosaic evaluate compact.examples.parquet --model network.safetensors --out evaluation"
    )
    overall = read_tsv(Path("evaluation/evaluation.tsv"))[0]
    assert (
        int(overall["positives"]) + int(overall["negatives"])
        == pq.read_metadata("compact.examples.parquet").num_rows
    )


def test_panel_of_normals_filters_its_alleles(run_command_line):
    run_command_line(
        "smalti-mosaic call reads.bam --fasta ref.fa.gz --normals normals.vcf.gz --out actual.vcf.gz"
    )
    passed_positions = {record.split()[1] for record in read_records("calls.vcf.gz") if "\tPASS\t" in record}
    records = [record for record in read_records("actual.vcf.gz") if record.split()[1] in passed_positions]
    assert len(records) >= len(passed_positions) > 0
    assert all("NORMALS=1" in record and "\tPASS\t" not in record for record in records)


@pytest.mark.parametrize("model", ["model.parquet", "baymer.model.parquet"])
def test_rate_model_is_exported_whole(run_command_line, model):
    run_command_line(f"smalti-rates export {model} --out actual.parquet")
    assert_same_table("actual.parquet", model)


def test_count_table_is_matched_whole(run_command_line):
    Path("copy.parquet").write_bytes(Path("counts.parquet").read_bytes())
    run_command_line("smalti-rates match counts.parquet copy.parquet --out-dir matched")
    assert_same_table("matched/counts.parquet", "counts.parquet")
