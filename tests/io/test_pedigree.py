import pytest

from smalti.core.errors import InputError
from smalti.io.pedigree import PedigreeEntry, read_pedigree


def read_text(tmp_path, text):
    path = tmp_path / "family.ped"
    path.write_bytes(text.encode())
    return read_pedigree(path)


@pytest.mark.parametrize(
    "text",
    [
        "f Kid Dad Mum 2 2\nf Dad 0 0 1 1\nf Mum 0 0 2 1\n",
        "Family 7,,,,\n,,,,\nf,Kid,Dad,Mum,2\n",
        "#family\tid\tfather\tmother\tsex\r\n\r\nf\tKid\tDad\tMum\tfemale\r\n",
        "\ufeffFID,IID,PAT,MAT,SEX,PHENOTYPE\nf,Kid,DAD,mum,2,-9\nf,Dad,,,0,-9\nf,Mum,.,NA,-9,-9\n,,,,,\n",
    ],
)
def test_spellings_give_one_pedigree_with_parents_first(tmp_path, text):
    assert list(read_text(tmp_path, text).items()) == [
        ("dad", PedigreeEntry("Dad", (None, None), "male")),
        ("mum", PedigreeEntry("Mum", (None, None), "female")),
        ("kid", PedigreeEntry("Kid", ("dad", "mum"), "female")),
    ]


@pytest.mark.parametrize("text", ['f,"Lee, Al",0,0,1\n', "f;Lee, Al;0;0;1\n", "f\tLee, Al\t0\t0\t1\n"])
def test_name_may_contain_a_comma(tmp_path, text):
    assert list(read_text(tmp_path, text).values()) == [PedigreeEntry("Lee, Al", (None, None), "male")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no individuals"),
        ("f kid dad\n", "line 1: expected family, individual"),
        ("f,,dad,mum,1\n", "line 1: .* found '' as the individual"),
        ("kid dad mum 1 2\ndad 0 0 1 1\n", "line 2: .* found '0' as the individual"),
        ("#FID IID Mother Father Sex\nf kid mum dad 1\n", "line 1: .* found Mother as column 3"),
        ("f kid dad mum 3\n", "line 1: '3' is not a sex"),
        ("f kid dad mum 1\ng kid 0 0 1\n", "line 2: the individual kid is duplicated"),
        ("f kid mum dad 1\nf mum 0 0 2\n", "mum is the father of kid, but is female"),
        ("f kid dad dad 1\n", "dad is the mother of kid, but is male"),
        ("f kid dad 0 1\nf dad kid 0 1\n", "own ancestor"),
    ],
)
def test_invalid_pedigree_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)
