"""The commands give the results that are pinned in format_1/."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.golden.comparisons import (
    assert_same_snv_counts,
    assert_same_table,
    read_records,
    read_tensors,
)


def read_positions(bed_path):
    rows = map(str.split, read_records(bed_path))
    return {(contig, position) for contig, start, end in rows for position in range(int(start), int(end))}


def test_call_gives_the_pinned_counts_and_quality_control(run_command_line):
    run_command_line(
        "smalti-mosaic call reads.bam --fasta ref.fa.gz --model network.safetensors --out actual.vcf.gz"
    )
    assert_same_snv_counts("actual.vcf.gz", "calls.vcf.gz")
    # The positions that LowMapQ fails are no longer callable.
    actual_positions = read_positions("actual.callable.bed.gz")
    expected_positions = read_positions("calls.callable.bed.gz")
    assert actual_positions < expected_positions
    assert len(actual_positions) > 0.9 * len(expected_positions)
    actual = json.loads(Path("actual.qc.json").read_text())
    expected = json.loads(Path("calls.qc.json").read_text())
    assert actual.keys() >= expected.keys()
    assert actual["callable_bases"] == len(actual_positions)
    pinned_keys = ("sample", "assay", "depth", "sex", "callable_depth", "homozygous_sites")
    assert [actual[key] for key in pinned_keys] == [expected[key] for key in pinned_keys]


def test_scan_gives_the_pinned_compact_tensors(run_command_line):
    run_command_line(
        "smalti-mosaic scan reads.bam --fasta ref.fa.gz --profile profile.parquet "
        "--model network.safetensors --out actual.parquet"
    )
    # Sites of high VAF that show a third haplotype are now encoded too.
    actual, expected = (
        {row.tobytes() for row in read_tensors(path)} for path in ("actual.parquet", "sites.parquet")
    )
    assert expected <= actual
    assert len(actual) < 1.02 * len(expected)


@pytest.mark.parametrize(("architecture", "encoding"), [("compact-1", "compact"), ("resnet18", "rgb")])
def test_examples_give_the_pinned_tensors(run_command_line, architecture, encoding):
    run_command_line(
        f"smalti-mosaic examples labels.csv --fasta ref.fa.gz --architecture {architecture} "
        "--out actual.parquet"
    )
    assert_same_table("actual.parquet", f"{encoding}.examples.parquet")


def test_count_gives_the_pinned_table(run_command_line):
    run_command_line(
        "smalti-rates count --fasta ref.fa.gz --vcf population.vcf.gz --regions regions.bed --k 3 --spectrum "
        "--out actual.parquet"
    )
    assert_same_table("actual.parquet", "counts.parquet")


@pytest.mark.parametrize(
    ("prior", "model"), [("shared", "model.parquet"), ("baymer", "baymer.model.parquet")]
)
def test_fit_gives_the_pinned_model(run_command_line, prior, model):
    run_command_line(f"smalti-rates fit counts.parquet --prior {prior} --out actual.parquet")
    actual = pq.read_table("actual.parquet")
    expected = pq.read_table(model)
    for name in expected.column_names:
        if pa.types.is_floating(expected[name].type):
            # Rounding in single precision changes a draw of a few edges.
            assert np.isclose(actual[name], expected[name], rtol=1e-3, atol=1e-5).mean() > 0.9, name
        else:
            assert actual[name].to_pylist() == expected[name].to_pylist(), name
    for name in ("p_mean", "p_sd", "p_lo", "p_hi"):
        assert (abs(np.subtract(actual[name], expected[name])) < 0.05 * np.array(expected["p_sd"])).all(), (
            name
        )
