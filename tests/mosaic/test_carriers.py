import pytest

from smalti.core.errors import InputError
from smalti.mosaic.call_files import CallFiles
from smalti.mosaic.carriers import build_call_table
from tests.support import invoke_mosaic, read_tsv

HEADER_TEMPLATE = """##fileformat=VCFv4.2
##contig=<ID=2,length={contig_length}>
##contig=<ID=10,length=1000>
##INFO=<ID=AF_CI,Number=2,Type=Float,Description="">
##INFO=<ID=GENE,Number=.,Type=String,Description="">
##INFO=<ID=ODDS,Number=1,Type=Float,Description="">
##INFO=<ID=HOMOPOLYMER,Number=0,Type=Flag,Description="">
##FORMAT=<ID=AD,Number=R,Type=Integer,Description="">
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{sample}
"""


def format_record(contig, position, alt="T", filter_value="PASS", alt_count=10, info=".", depth=100):
    site_columns = f"{contig}\t{position}\t.\tA\t{alt}\t12.5\t{filter_value}\t{info}"
    return f"{site_columns}\tGT:DP:AD:AF\t0/1:{depth}:{depth - alt_count},{alt_count}:0.1\n"


def write_vcfs(directory, records_by_sample, contig_length=1000):
    paths = []
    for index, (sample, records) in enumerate(records_by_sample.items()):
        path = directory / f"{contig_length}.{index}.vcf"
        path.write_text(HEADER_TEMPLATE.format(sample=sample, contig_length=contig_length) + "".join(records))
        paths.append(path)
    return paths


def test_each_unrelated_individual_counts_once(tmp_path):
    records_by_sample = {
        "ann blood": [format_record(2, 5), format_record(2, 9), format_record(10, 1)],
        "ann skin": [format_record(2, 5), format_record(2, 9)],
        "bob": [
            format_record(2, 5),
            format_record(2, 9, alt="G", filter_value="LowQual"),
            format_record(10, 1, filter_value="LowQual", alt_count=2),
        ],
        "cy": [
            format_record(2, 5, filter_value="Repeat"),
            format_record(10, 1, filter_value="LowQual", alt_count=1),
        ],
        "dee": [],
    }
    paths = write_vcfs(tmp_path, records_by_sample)
    individuals = {"ann blood": "ann", "ann skin": "ann"}
    table = build_call_table(CallFiles(paths), individuals)
    columns = ["chrom", "pos", "sample", "individual", "unrelated_carriers", "unrelated_with_reads"]
    assert [tuple(row.values()) for row in table.select(columns).to_pylist()] == [
        ("2", 5, "ann blood", "ann", 1, 2),
        ("2", 5, "ann skin", "ann", 1, 2),
        ("2", 5, "bob", "bob", 1, 2),
        ("2", 9, "ann blood", "ann", 0, 0),
        ("2", 9, "ann skin", "ann", 0, 0),
        ("10", 1, "ann blood", "ann", 0, 1),
    ]
    assert build_call_table(CallFiles(paths[::-1]), individuals) == table


def test_other_info_columns_follow_the_leading_ones(tmp_path):
    table = build_call_table(CallFiles(write_vcfs(tmp_path, {"ann": [format_record(2, 5)]})))
    assert table.column_names[-3:] == ["gene", "homopolymer", "odds"]


@pytest.mark.parametrize(("other_alt_count", "expected_count"), [(3, 0), (30, 1), (2000, 1)])
def test_reads_count_only_at_a_rate_that_could_explain_the_call(tmp_path, other_alt_count, expected_count):
    records_by_sample = {
        "patient": [format_record(2, 5, alt_count=100, depth=4000)],
        "other": [format_record(2, 5, filter_value="LowQual", alt_count=other_alt_count, depth=4000)],
    }
    table = build_call_table(CallFiles(write_vcfs(tmp_path, records_by_sample)))
    assert table["unrelated_with_reads"].to_pylist() == [expected_count]


@pytest.mark.parametrize(
    ("samplesheet_text", "expected_carrier_count"),
    [
        ("sample,individual\na,NA\nb,NA\n", "1"),
        ("sample,individual\na,Ann Lee\nb,ann lee\n", "0"),
        ("patient,sex,status,sample,cram,crai\np1,XX,0,a,a.cram,a.crai\np1,XX,1,b,b.cram,b.crai\n", "0"),
    ],
)
def test_samplesheet_determines_relatedness(tmp_path, samplesheet_text, expected_carrier_count):
    paths = write_vcfs(tmp_path, {"a": [format_record(2, 5)], "b": [format_record(2, 5)]})
    (tmp_path / "samples.csv").write_text(samplesheet_text)
    invoke_mosaic("table", *paths, "--samples", tmp_path / "samples.csv", "--out", tmp_path / "calls.tsv")
    carrier_counts = [row["unrelated_carriers"] for row in read_tsv(tmp_path / "calls.tsv")]
    assert carrier_counts == [expected_carrier_count] * 2


def test_table_preserves_text_and_numbers(tmp_path):
    info = "AF_CI=0.05,0.17;GENE=%3Da%3Bb,c;ODDS=-1.5;HOMOPOLYMER"
    paths = write_vcfs(
        tmp_path, {"001": [format_record(2, 5, info=info)], "=x": [format_record(2, 5)], "3": []}
    )
    (tmp_path / "samples.csv").write_text("Sample;Individual\n001;007\n=x;007\n3;\nfailed;\n")
    invoke_mosaic("table", *paths, "--samples", tmp_path / "samples.csv", "--out", tmp_path / "calls.tsv")
    first_row, second_row = read_tsv(tmp_path / "calls.tsv")
    expected_values = "001 007 2 5 a t 0 0 12.5 100 90 10 0.1 0.05 0.17 '=a;b,c true -1.5"
    assert " ".join(first_row.values()).lower() == expected_values
    assert (second_row["sample"], second_row["odds"], second_row["homopolymer"].lower()) == (
        "'=x",
        "",
        "false",
    )


def test_empty_table_has_columns(tmp_path):
    table = build_call_table(
        CallFiles(write_vcfs(tmp_path, {"a": [format_record(2, 5, filter_value="LowQual")]}))
    )
    assert len(table) == 0
    assert "unrelated_carriers" in table.column_names


@pytest.mark.parametrize("command", ["table", "normals"])
def test_input_is_not_overwritten(tmp_path, command):
    (path,) = write_vcfs(tmp_path, {"a": [format_record(2, 5)]})
    with pytest.raises(InputError, match="is an input"):
        invoke_mosaic(command, path, "--out", path)
    assert path.read_text().endswith(format_record(2, 5))


def test_different_references_are_rejected(tmp_path):
    paths = write_vcfs(tmp_path, {"a": []}) + write_vcfs(tmp_path, {"b": []}, contig_length=999)
    with pytest.raises(InputError, match=r"999\.0\.vcf: .*another assembly"):
        CallFiles(paths)
