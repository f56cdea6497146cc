import pytest

from smalti.core.errors import InputError
from smalti.genome.bases import decode_bases
from smalti.genome.reference import Reference
from tests.support import write_fasta


def test_fetch_pads_with_n_and_ignores_case(tmp_path):
    reference = Reference(write_fasta(tmp_path / "ref.fa", {"1": "ACgtRN"}))
    assert decode_bases(reference.fetch("1", -2, 8)) == "NNACGTNNNN"
    assert decode_bases(reference.fetch("1", 0, 4, upper_case_only=True)) == "ACNN"


def test_missing_index_is_rejected(tmp_path):
    (tmp_path / "ref.fa").write_text(">1\nACGT\n")
    with pytest.raises(InputError, match=r"ref\.fa: its \.fai index is missing"):
        Reference(tmp_path / "ref.fa")
