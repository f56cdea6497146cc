import pytest

from smalti.genome.reference import Reference
from smalti.io.site_notation import parse_variant
from tests.support import write_fasta


@pytest.fixture
def reference(tmp_path):
    return Reference(write_fasta(tmp_path / "ref.fa", {"chr1": "GCATN"}))


@pytest.mark.parametrize("fields", [("3", "A", "G"), ("3.0", "", "g"), ("2", "CAT", "CGT")])
def test_equivalent_notations_give_one_snv(reference, fields):
    assert str(parse_variant(reference, "1", *fields)) == "chr1:3 A>G"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (("2", "3", "A", "G"), "has no contig '2'"),
        (("1", "3e0", "A", "G"), "is not a position"),
        (("1", "6", "A", "G"), "has no position 6"),
        (("1", "2", "A", "G"), "has C at chr1:2, not A"),
        (("1", "5", "", "G"), "has N at chr1:5"),
        (("1", "3", "A", "<DEL>"), "<DEL>"),
    ],
)
def test_invalid_variant_is_rejected(reference, fields, message):
    with pytest.raises(ValueError, match=message):
        parse_variant(reference, *fields)
