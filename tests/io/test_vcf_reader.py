import gzip

import numpy as np
import pysam.bcftools
import pytest

from smalti.core.errors import InputError
from smalti.genome.bases import decode_bases
from smalti.io.vcf_parser import parse_alleles
from smalti.io.vcf_reader import VcfReader, expand_globs
from smalti.io.vcf_writer import write_vcf

HEADER = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
RECORDS = "1\t5\t.\tA\tG\t.\tPASS\tAC=3\n1\t9\trs1\tC\tT\t50\t.\tDB;AC=4\n"


def read_alleles(path):
    """Return the contig, position, REF, ALT, filter status and AC of every allele."""
    rows = []
    for text in VcfReader(path).read_chunks():
        alleles, runs = parse_alleles(path, text, ["AC"])
        columns = (alleles.position, decode_bases(alleles.ref), decode_bases(alleles.alt), alleles.is_passing)
        values = list(zip(*columns, alleles.info_values.ravel(), strict=True))
        rows += [(run.contig, *row) for run in runs for row in values[run.rows]]
    return rows


def write_indexed_file(path, variants):
    """Write 0-based positions, REFs and ALTs on contig 1 as a `.vcf.gz` or a `.bcf`."""
    vcf_path = path.with_suffix(".vcf.gz") if path.suffix == ".bcf" else path
    write_vcf(vcf_path, {"1": 100_000, "2": 10}, [], [("1", *variant, ".") for variant in variants])
    if path != vcf_path:
        pysam.bcftools.view("-Ob", "--write-index", "-o", str(path), str(vcf_path), catch_stdout=False)
    return path


@pytest.mark.parametrize(
    "text",
    [
        pytest.param((HEADER + RECORDS).replace("\n", "\r\n"), id="crlf"),
        pytest.param((HEADER + RECORDS).replace("\n", "\n\n"), id="empty lines"),
        pytest.param((HEADER + RECORDS).rstrip(), id="no final line feed"),
        pytest.param(HEADER + RECORDS + "\t\t\t\n  \n", id="blank rows"),
        pytest.param(HEADER + RECORDS.replace("PASS", "pass").replace("A\tG", "a\tg"), id="lower case"),
        pytest.param("\ufeff" + HEADER + RECORDS, id="byte order mark"),
        pytest.param(HEADER.splitlines(keepends=True)[1] + RECORDS, id="column line only"),
        pytest.param(RECORDS, id="no header"),
        pytest.param(RECORDS.replace("5\t.", "5\t77"), id="no header and a numeric id"),
    ],
)
@pytest.mark.parametrize("open_file", [open, gzip.open])
def test_formatting_differences_do_not_change_the_alleles(tmp_path, text, open_file):
    with open_file(tmp_path / "saved.vcf", "wb") as file:
        file.write(text.encode())
    assert read_alleles(tmp_path / "saved.vcf") == [("1", 4, "A", "G", True, 3), ("1", 8, "C", "T", True, 4)]


def test_carriage_return_line_endings_are_rejected(tmp_path):
    (tmp_path / "mac.vcf").write_bytes((HEADER + RECORDS).replace("\n", "\r").encode())
    with pytest.raises(InputError, match="carriage return"):
        read_alleles(tmp_path / "mac.vcf")


def test_record_may_be_longer_than_a_chunk(tmp_path):
    (tmp_path / "long.vcf").write_text(HEADER + RECORDS.replace("DB;", "CSQ=" + "x" * 5_000_000 + ";"))
    assert [allele_count for *_, allele_count in read_alleles(tmp_path / "long.vcf")] == [3, 4]


@pytest.mark.parametrize("name", ["broken.vcf.gz", "broken.bcf"])
def test_truncated_or_corrupt_file_is_rejected(tmp_path, name):
    path = write_indexed_file(tmp_path / name, [(position, "A", "G") for position in range(30_000)])
    content = path.read_bytes()
    middle = len(content) // 2
    for broken_content in (content[:middle], content[:middle] + bytes(50) + content[middle + 50 :]):
        path.write_bytes(broken_content)
        with pytest.raises(InputError, match="truncated"):
            read_alleles(path)


@pytest.mark.parametrize("content", [b"", b">1\nACGT\n", bytes(range(256))])
def test_other_file_format_is_rejected(tmp_path, content):
    (tmp_path / "other.vcf").write_bytes(content)
    with pytest.raises(InputError, match=r"other\.vcf: .*VCF"):
        read_alleles(tmp_path / "other.vcf")


@pytest.mark.parametrize("name", ["indexed.vcf.gz", "indexed.bcf"])
def test_region_query_yields_overlapping_records(tmp_path, name):
    variants = [(5, "A", "G"), (8, "ACGT", "A"), (12, "A", "G"), (13, "A", "G"), (20, "A", "G")]
    reader = VcfReader(write_indexed_file(tmp_path / name, variants))

    def read_positions(*region):
        (text,) = reader.read_region_chunks("1", *region)
        return parse_alleles(name, text)[0].position.tolist()

    assert reader.record_counts == {"1": len(variants)}
    assert read_positions(10, 20) == [8, 12, 13]
    assert read_positions(0, 30, np.array([6, 11, 13])) == [8, 13]


def test_glob_skips_indexes_and_lists_each_file_once(tmp_path):
    paths = [str(write_indexed_file(tmp_path / f"{name}.vcf.gz", [(0, "A", "G")])) for name in "ab"]
    assert expand_globs([tmp_path / "*", paths[0]]) == paths
