import gzip
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from smalti.core.errors import InputError
from smalti.genome.reference import Reference
from smalti.io.interval_files import read_interval_records, read_masks, read_regions
from tests.support import write_fasta


@pytest.fixture
def reference(tmp_path):
    return Reference(write_fasta(tmp_path / "ref.fa", {"chr1": "A" * 3000, "chrM": "C" * 50}))


@pytest.mark.parametrize(
    "text",
    [
        "chr1\t10\t2000\nchrM\t0\t5\n",
        "chr1\t10\t2000\nchrM\t0\t5\nchr9\t1e+05\t2.5e+07\n",
        "MT 0  5\n1 10 1500\n1\t1500 2000",
        "\ufeffTargets, version 2\r\n\r\nchrom;start;end\r\nCHR1;10;2000\r\n;;\r\nM;0;5\r\n",
        'track name=x\n# note\n"chr1","10","2,000"\nchrM,0,5,gene\nchr9,1,2\n',
        "chr1\t10.0\t2,000\tmy gene\rchrM\t0\t5\r",
        "chr1\t10\t2 000\nchrM\t0\t5\n",
    ],
)
@pytest.mark.parametrize(("file_name", "compress"), [("a.bed", bytes), ("a.bed.gz", gzip.compress)])
def test_bed_dialects_give_equal_regions(tmp_path, reference, text, file_name, compress):
    path = tmp_path / file_name
    path.write_bytes(compress(text.encode()))
    regions = [(contig, intervals.tolist()) for contig, intervals in read_regions(path, reference).items()]
    assert regions == [("chr1", [[10, 2000]]), ("chrM", [[0, 5]])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("chr1\t20\t10\n", "line 1: the end"),
        ("chr1\t1\t2\nchr1\tten\t20\n", "line 2: expected"),
        ("chr1\t1.5E+03\t2000\nchr1\t1\t2\n", "line 1: expected"),
        ("chr1\tNA\t20\nchr1\t1\t2\n", "line 1: expected"),
        ("chr1\t-5\t20\nchr1\t1\t2\n", "line 1: expected"),
        ("scaffold\t1\t2\n", "none of its contigs"),
        ("chr1\t5000\t6000\n", "another assembly"),
        ("\n", "no intervals"),
    ],
)
def test_invalid_bed_is_rejected(tmp_path, reference, text, message):
    (tmp_path / "a.bed").write_text(text)
    with pytest.raises(InputError, match=f"a.bed: .*{message}"):
        read_regions(tmp_path / "a.bed", reference)


PICARD_HEADER = "@HD\tVN:1.6\n@SQ\tSN:chr1\tLN:3000\n"
REPEAT_MASKER_ROW = "585\t463\t13\t6\t17\tchr1\t10\t2000\t-1000\t+\tfirst\tSimple\tSimple\t1\t463\t0\t1\n"


@pytest.mark.parametrize(
    ("file_name", "text", "name"),
    [
        ("a.interval_list", f"{PICARD_HEADER}chr1\t11\t2000\t+\tfirst\n", "first"),
        ("a.bed", f"{PICARD_HEADER}chr1\t11\t2000\t+\tfirst\n", "first"),
        ("a.interval_list", "chr1 11 2000\n", ""),
        ("a.intervals", "chr1\t11\t2000\t-\tfirst\n", "first"),
        ("a.csv", "@HD,VN:1.6\n@SQ,SN:chr1,LN:3000\nchr1,11,2000,+,first\n", "first"),
        ("a.csv", '"585";"chr1";"10";"2000";"first"\n', "first"),
        ("a.list", "1:11-2,000\n", ""),
        ("a.txt", "Regions\nchr1:11-2000", ""),
        ("pandas.tsv", "\tchrom\tstart\tend\tgene\n0\t1\t10\t2000\tfirst\n", "first"),
        ("a.csv", "Gene,Chromosome,End,Start\nfirst,1,2000,10\n", "first"),
        ("r.tsv", 'chrom\tstart\tend\n"1"\t"chr1"\t10\t2000\n', ""),
        ("granges.csv", '"","seqnames","start","end","width","strand"\n"1","1",11,2000,1990,"*"\n', ""),
        ("a.bed", "# BED format, chrom, start, end\nchr1\t10\t2000\n", ""),
        ("rmsk.txt", REPEAT_MASKER_ROW, "first"),
        ("rmsk.tsv", "#repName\tgenoName\tgenoStart\tgenoEnd\nfirst\tchr1\t10\t2000\n", "first"),
        ("genomicSuperDups.txt", "585\tchr1\t10\t2000\tfirst\t0\t+\tchrM\t1\t40\n", "first"),
        ("a.tsv", "bin\tchrom\tchromStart\tchromEnd\tname\n585\t1\t10\t2000\tfirst\n", "first"),
    ],
)
@pytest.mark.parametrize(("suffix", "compress"), [("", bytes), (".gz", gzip.compress)])
def test_interval_formats_give_equal_positions(tmp_path, reference, file_name, text, name, suffix, compress):
    path = tmp_path / (file_name + suffix)
    path.write_bytes(compress(text.encode()))
    assert read_interval_records(path, reference) == [("chr1", 10, 2000, name)]
    assert read_regions(path, reference)["chr1"].tolist() == [[10, 2000]]


def test_gatk_list_has_contigs_positions_and_open_ranges(tmp_path, reference):
    (tmp_path / "a.list").write_text("chrM\nchr1:7\nchr1:1,000-1,000,000\nchr1:2001+\n")
    intervals = [record[:3] for record in read_interval_records(tmp_path / "a.list", reference)]
    assert intervals == [("chrM", 0, 50), ("chr1", 6, 7), ("chr1", 999, 3000), ("chr1", 2000, 3000)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{PICARD_HEADER}chr1\t0\t20\t+\t.\n", "1-based"),
        ("@SQ\tSN:chr1\tLN:2999\nchr1\t1\t20\t+\t.\n", "another assembly"),
        ("chr1\t1\t2000\tfirst\nchr1\t1\t20", "truncated"),
        (">chr1\n" + "ACGT\n" * 100, "line 21: expected"),
    ],
)
def test_inconsistent_interval_file_is_rejected(tmp_path, reference, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_regions(tmp_path / "a.txt", reference)


def test_masks_are_the_union_of_paths_and_globs(tmp_path, reference):
    texts = {
        "mask.1.bed": "1\t0\t10\n",
        "mask.M.bed": "M\t0\t5\n",
        "mask.Y.bed": "Y\t0\t5\n",
        "a.list": "1:8-20",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    masks = read_masks([tmp_path / "mask.*.bed", tmp_path / "a.list"], reference)
    assert {contig: intervals.tolist() for contig, intervals in masks.items()} == {
        "chr1": [[0, 20]],
        "chrM": [[0, 5]],
    }


@given(
    header=st.sampled_from(["", "#chrom\tstart\tend\n", "track name=x\n\nbrowser y\n", "\ufeff"]),
    rows=st.lists(
        st.tuples(
            st.sampled_from(["chr1", "1", "MT", "chr9", "#1", " 1", '"1"', "NA"]),
            st.sampled_from(["0", "7", "40", "60", "-1", ""]),
            st.sampled_from(["45", "70", "4000"]),
        ),
        max_size=4,
    ),
    line_suffix=st.sampled_from(["\n", "\r\n", '\t"name\n']),
)
@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_arrow_reader_matches_line_parser(tmp_path, reference, header, rows, line_suffix):
    path = tmp_path / "a.bed"
    path.write_bytes((header + "".join("\t".join(row) + line_suffix for row in rows)).encode())
    try:
        records = read_interval_records(path, reference)
    except InputError as error:
        with pytest.raises(InputError, match=re.escape(str(error))):
            read_regions(path, reference)
    else:
        actual_positions = {
            (contig, position)
            for contig, intervals in read_regions(path, reference).items()
            for start, end in intervals
            for position in range(start, end)
        }
        assert actual_positions == {
            (record.contig, position) for record in records for position in range(record.start, record.end)
        }
