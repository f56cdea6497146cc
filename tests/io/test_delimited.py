import pytest

from smalti.core.errors import InputError
from smalti.io.delimited import read_delimited_table


@pytest.mark.parametrize(
    "text",
    [
        "sample,reads\n001,a b.bam\n",
        "\ufeffRun 7;\r\n\r\n Sample ;READS;\r\n;;\r\n001 ; a b.bam;\r\n",
        "#reads\tsample\na b.bam\t001\n#reads\tsample\n",
        'sample  reads\n001   "a b.bam"\n',
    ],
)
def test_table_dialects_give_equal_rows(tmp_path, text):
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode())
    rows = read_delimited_table(path, ["sample", "reads"])
    assert [row.fields for row in rows] == [{"sample": "001", "reads": "a b.bam"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"sample,bam\na,b\n", "the column reads"),
        (b"sample,reads\na,b,c\n", "line 2: expected 2 fields, found 3"),
        (b"sample,reads,reads\n", "line 1: the column reads is duplicated"),
        ("sample,reads\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, content, message):
    path = tmp_path / "table.csv"
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"table.csv: .*{message}"):
        read_delimited_table(path, ["sample", "reads"])
