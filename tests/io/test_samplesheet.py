import pytest

from smalti.core.errors import InputError
from smalti.io import samplesheet
from smalti.io.delimited import TableRow


@pytest.fixture
def write_samplesheet(tmp_path):
    def write_text(text):
        path = tmp_path / "samples.csv"
        path.write_text(text)
        return path

    return write_text


@pytest.mark.parametrize("missing_value", ["", "NA", "n/a", "#N/A", "-", "."])
def test_missing_individual_defaults_to_sample(write_samplesheet, missing_value):
    path = write_samplesheet(f"sample,individual\nfirst,{missing_value}\nNA,{missing_value}\n")
    assert samplesheet.read_individuals(path, ["first"]) == {"first": "first", "NA": "NA"}


@pytest.mark.parametrize("column", ["individual", "group", "match"])
def test_grouping_values_ignore_case_and_whitespace(write_samplesheet, column):
    path = write_samplesheet(f"sample,{column}\na,Ann Lee\nb,ann lee\nc,ANN  LEE\nA,Ann Leigh\n")
    rows = samplesheet.read_samplesheet(path)
    assert [row.fields[column] for row in rows] == ["Ann Lee", "Ann Lee", "Ann Lee", "Ann Leigh"]
    assert [row.fields["sample"] for row in rows] == ["a", "b", "c", "A"]


@pytest.mark.parametrize(
    "text",
    [
        "patient,sex,status,sample,cram,crai\np1,XX,1,brain,b.reads,b.index\n",
        "patient,sex,status,sample,cram,crai,table\np1,XX,1,brain,b.reads,b.index,b.recal.table\n",
        "patient,sex,status,sample,bam,bai\np1,XX,1,brain,b.reads,b.index\n",
        "patient,sex,sample,bam,bai,cram,crai\np1,XX,brain,b.reads,b.index,,NA\n",
        "patient,sex,sample,bam,bai,cram,crai\np1,XX,brain,,NA,b.reads,b.index\n",
    ],
)
def test_sarek_columns_are_aliases(write_samplesheet, text):
    path = write_samplesheet(text)
    (row,) = samplesheet.read_samplesheet(path, ["reads"])
    assert (row.fields["reads"], row.fields["index"]) == ("b.reads", "b.index")
    assert samplesheet.parse_sex_field(path, row) == "female"
    assert samplesheet.read_individuals(path, ["brain"]) == {"brain": "p1"}


def test_column_takes_precedence_over_its_alias(write_samplesheet):
    path = write_samplesheet("sample,patient,individual\na,yes,ann\n")
    assert samplesheet.read_individuals(path, []) == {"a": "ann"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sample,reads\n", "has no rows"),
        ("sample,file\na,a.bam\n", "no header line has the column reads"),
        ("sample,reads\n,a.bam\n", "line 2: the sample has no name"),
        ("sample,bam,cram\na,a.bam,a.cram\n", "line 2: expected one value for reads"),
    ],
)
def test_invalid_samplesheet_is_rejected(write_samplesheet, text, message):
    with pytest.raises(InputError, match=f"samples.csv: {message}"):
        samplesheet.read_samplesheet(write_samplesheet(text), ["reads"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [("A,p", "no row for the sample a"), ("a,p\na,q", "line 3: a has another individual on line 2")],
)
def test_each_sample_needs_one_individual(write_samplesheet, rows, message):
    with pytest.raises(InputError, match=message):
        samplesheet.read_individuals(write_samplesheet(f"sample,individual\n{rows}\n"), ["a"])


def test_merged_row_takes_values_from_any_row(write_samplesheet):
    path = write_samplesheet("sample,reads,index\nNA,NA,\nNA,a.bam,\nNA,a.bam,-\n")
    row = samplesheet.merge_sample_rows(
        path, samplesheet.read_samplesheet(path), ["sample", "reads", "index"]
    )
    assert row == TableRow(2, {"sample": "NA", "reads": "a.bam", "index": ""})


def test_duplicate_name_cites_both_lines(write_samplesheet):
    path = write_samplesheet("sample\na\nb\na\n")
    with pytest.raises(InputError, match=r"line 4: the sample a is duplicated.*line 2"):
        samplesheet.check_unique_names(path, samplesheet.read_samplesheet(path))


@pytest.mark.parametrize("name", ["a/b", ".hidden", "a\nb", "é" * 51])
def test_invalid_file_name_is_rejected(name):
    with pytest.raises(InputError, match=r"samples\.csv, line 2: "):
        samplesheet.check_file_name(name, "samples.csv, line 2")


def test_path_resolves_against_samplesheet_then_working_directory(tmp_path, monkeypatch):
    (tmp_path / "sheets").mkdir()
    for relative_path in ("sheets/both.bam", "both.bam", "working.bam"):
        (tmp_path / relative_path).touch()
    monkeypatch.chdir(tmp_path)

    def resolve_reads(value):
        return samplesheet.resolve_path_field("sheets/samples.csv", TableRow(2, {"reads": value}), "reads")

    assert resolve_reads("both.bam") == "sheets/both.bam"
    assert resolve_reads("working.bam") == "working.bam"
    assert resolve_reads("s3://bucket/a.bam") == "s3://bucket/a.bam"
    assert resolve_reads("NA") is None
    with pytest.raises(InputError, match=r"line 2: there is no file absent\.bam"):
        resolve_reads("absent.bam")


@pytest.mark.parametrize(("value", "expected_depth"), [("200X", 200), ("51.3", 51.3), ("NA", None)])
def test_depth_is_parsed(value, expected_depth):
    assert samplesheet.parse_depth_field("samples.csv", TableRow(2, {"depth": value})) == expected_depth


@pytest.mark.parametrize("value", ["deep", "0", "-3", "inf", "nan"])
def test_invalid_depth_is_rejected(value):
    with pytest.raises(InputError, match="is not a depth"):
        samplesheet.parse_depth_field("samples.csv", TableRow(2, {"depth": value}))


def test_unknown_column_is_returned_unless_misspelled():
    known_columns = ["sample", "regions"]
    assert samplesheet.find_unknown_columns("samples.csv", ["sample", "freezer"], known_columns) == [
        "freezer"
    ]
    with pytest.raises(InputError, match="did you mean regions"):
        samplesheet.find_unknown_columns("samples.csv", ["sample", "region"], known_columns)


@pytest.mark.parametrize("character", ["\x00", "\x1b", "\u200b"])
def test_individual_with_an_invisible_character_is_rejected(tmp_path, character):
    (tmp_path / "samples.csv").write_text(f"sample,individual\na,Ann\nb,Ann{character}\n")
    with pytest.raises(InputError, match=r"line 3: the individual .* unprintable"):
        samplesheet.read_samplesheet(tmp_path / "samples.csv")
