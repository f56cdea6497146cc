import numpy as np
import pytest

from smalti.io.vcf_columns import (
    extract_format_values,
    extract_info_values,
    parse_floats,
    read_vcf_columns,
    split_alleles,
)


@pytest.fixture
def records(tmp_path):
    lines = [
        "1 10 . CAT cgt,C 5e-1 . XA=1;A=x,y GT:AD 0/1:7,8,9 0/0:1,2,3",
        "1 20 . A G . . A=. AD:GT 4,.:0/1 1,2:0/1",
        "2 30 . A T 30 . A GT:AD 0/1 0/1",
    ]
    (tmp_path / "a.vcf").write_text("\n".join(lines).replace(" ", "\t") + "\n")
    (table,) = read_vcf_columns(tmp_path / "a.vcf", "sample")
    return table


def test_each_alt_allele_gets_a_trimmed_row(records):
    variants = split_alleles(records).select(["start", "ref", "alt", "record_index", "alt_index"])
    assert [tuple(row.values()) for row in variants.to_pylist()] == [
        (10, "A", "G", 0, 0),
        (9, "CAT", "C", 0, 1),
        (19, "A", "G", 1, 0),
        (29, "A", "T", 2, 0),
    ]


def test_format_values_come_from_the_first_sample(records):
    assert extract_format_values(records, "AD", 1).to_pylist() == ["8", None, None]
    assert extract_format_values(records, "AD", np.array([2, 0, 0])).to_pylist() == ["9", "4", None]
    assert extract_format_values(records, "DP").to_pylist() == [None] * 3


def test_info_key_must_match_whole(records):
    assert extract_info_values(records, "A").to_pylist() == ["x,y", None, None]


def test_missing_number_is_nan(records):
    np.testing.assert_equal(parse_floats(records["qual"]), [0.5, np.nan, 30])
