import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smalti.genome.assembly import (
    AssemblyMismatchError,
    RefComparison,
    check_contig_length,
    check_ref_mismatches,
    check_shared_contig,
)
from smalti.genome.bases import decode_bases, encode_bases
from smalti.genome.flanks import fetch_flanking_bases, fetch_neighborhoods
from smalti.genome.reference import Reference
from tests.support import write_fasta

SEQUENCE = "ACGTN" * 20_000


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return Reference(write_fasta(tmp_path_factory.mktemp("assembly") / "ref.fa", {"chr1": SEQUENCE}))


def test_one_shared_contig_under_any_alias_is_enough():
    check_shared_contig("a.vcf", ["decoy", "1"], "ref.fa", ["chr1"])
    check_shared_contig("a.vcf", [], "ref.fa", ["chr1"])
    with pytest.raises(AssemblyMismatchError) as error:
        check_shared_contig("a.vcf", ["decoy"], "ref.fa", ["chr1"])
    assert (
        str(error.value)
        == "a.vcf: none of its contigs (decoy) is in ref.fa (chr1); is it for another assembly?"
    )


def test_contig_lengths_must_be_equal():
    check_contig_length("a.vcf", "1", 1000, "ref.fa", 1000)
    with pytest.raises(AssemblyMismatchError, match=r"1 has 1,001 bases, but 1,000 in ref\.fa"):
        check_contig_length("a.vcf", "1", 1001, "ref.fa", 1000)


def test_a_few_ref_mismatches_are_tolerated():
    check_ref_mismatches("a.vcf", "ref.fa", 15, 100)
    with pytest.raises(AssemblyMismatchError, match="at 16 of 100 sites"):
        check_ref_mismatches("a.vcf", "ref.fa", 16, 100)


def test_a_subset_is_rejected_only_if_most_known_bases_differ(reference):
    comparison = RefComparison(reference)
    comparison.add_sites("1", np.arange(50), encode_bases("ACAAA" * 10))
    comparison.add_sites("decoy", np.arange(50), encode_bases("T" * 50))
    comparison.check_mismatches("a.vcf")
    comparison.add_sites("1", np.array([0, 1]), encode_bases("TN"))
    with pytest.raises(AssemblyMismatchError, match="at 21 of 41 sites"):
        comparison.check_mismatches("a.vcf")


@given(st.lists(st.integers(-2, len(SEQUENCE) + 1), max_size=20), st.integers(0, 3))
def test_flanking_bases_match_string_slices(reference, positions, flank_length):
    padded = "N" * 5 + SEQUENCE + "N" * 5
    windows = fetch_flanking_bases(reference, "chr1", np.array(positions, np.int64), flank_length)
    expected = [padded[5 + position - flank_length : 6 + position + flank_length] for position in positions]
    assert list(map(decode_bases, windows.T)) == expected


@given(st.lists(st.integers(-700, 700), min_size=1, max_size=6), st.integers(0, 3))
def test_neighborhoods_have_the_flanks_of_each_position(reference, positions, flank_length):
    sequence, indexes = fetch_neighborhoods(reference, "chr1", np.array([*positions, 5]), flank_length)
    for position, index in zip([*positions, 5], indexes, strict=True):
        expected = reference.fetch("chr1", position - flank_length, position + flank_length + 1)
        assert sequence[index - flank_length : index + flank_length + 1].tolist() == expected.tolist()
