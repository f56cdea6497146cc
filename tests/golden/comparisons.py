"""Comparisons of output files that allow for the rounding differences between processors."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pysam


def read_records(path):
    with gzip.open(path, "rt") as file:
        return [line for line in file if not line.startswith("##")]


def read_snv_counts(path):
    """Return FORMAT/DP and FORMAT/AD of each SNV record, by its position and alleles."""
    with pysam.VariantFile(path) as records:
        return {
            (record.chrom, record.pos, record.alleles): (record.samples[0]["DP"], record.samples[0]["AD"])
            for record in records
            if all(len(allele) == 1 for allele in record.alleles)
        }


def assert_same_snv_counts(actual_path, expected_path):
    """Require every expected SNV record with its counts. Scores and filters depend on the release."""
    actual = read_snv_counts(actual_path)
    expected = read_snv_counts(expected_path)
    assert expected
    assert {site: actual.get(site) for site in expected} == expected


def assert_same_table(actual_path, expected_path):
    """Require every column of the expected Parquet file."""
    actual = pq.read_table(actual_path)
    expected = pq.read_table(expected_path)
    for name in expected.column_names:
        if pa.types.is_floating(expected[name].type):
            np.testing.assert_allclose(actual[name], expected[name], rtol=1e-4, atol=1e-6, err_msg=name)
        else:
            assert actual[name].to_pylist() == expected[name].to_pylist(), name


def read_tensors(path):
    """Return the tensors of a sites file, as one row of bytes each."""
    tensors = [tensor for tile in pq.read_table(path)["tensors"].to_pylist() for tensor in tile]
    return np.frombuffer(b"".join(tensors), np.uint8).reshape(len(tensors), -1)


def read_scores(path):
    return np.array([site["score"] for tile in pq.read_table(path)["sites"].to_pylist() for site in tile])
