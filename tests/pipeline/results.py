"""Read the files that a run published."""

import gzip

import pyarrow.parquet as pq


def read_vcf_lines(path):
    return gzip.decompress(path.read_bytes()).decode().splitlines()


def read_pass_sites(path):
    """Return the contig and position of each PASS record."""
    records = [line.split("\t") for line in read_vcf_lines(path) if not line.startswith("#")]
    return {
        (contig, int(position)) for contig, position, _, _, _, _, status, *_ in records if status == "PASS"
    }


def are_tables_equal(actual_path, expected_path):
    # Unlike Arrow's own comparison, this treats NaN as equal to itself.
    return repr(pq.read_table(actual_path).to_pydict()) == repr(pq.read_table(expected_path).to_pydict())
