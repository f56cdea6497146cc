"""Truncated files and stale indexes are errors, not fewer records."""

import gzip

import pysam
import pysam.bcftools
import pytest

from smalti.core.errors import InputError
from smalti.io.delimited import read_lines
from smalti.io.vcf_reader import VcfReader

BGZF_END_BLOCK_LENGTH = 28


def format_vcf(record_count, has_samples=True, contig_lines="##contig=<ID=1>\n"):
    header = (
        f"##fileformat=VCFv4.2\n{contig_lines}"
        '##INFO=<ID=AC,Number=A,Type=Integer,Description="">\n'
        '##INFO=<ID=AN,Number=1,Type=Integer,Description="">\n'
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n'
        "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO" + "\tFORMAT\ta\tb" * has_samples
    )
    genotypes = "\tGT\t0/1\t0/0" * has_samples
    records = [f"1\t{7 * index + 1}\t.\tA\tG\t.\t.\tAC=1;AN=4000{genotypes}" for index in range(record_count)]
    return "".join(f"{line}\n" for line in [header, *records]).encode()


def write_compressed(path, text):
    if path.suffix == ".bcf":
        path.with_suffix(".vcf").write_bytes(text)
        pysam.bcftools.view("-Ob", "-o", str(path), str(path.with_suffix(".vcf")), catch_stdout=False)
    else:
        with pysam.BGZFile(str(path), "wb") as file:
            file.write(text)
    return path


def count_records(path):
    return sum(chunk.tobytes().count(b"\n") for chunk in VcfReader(path).read_chunks())


@pytest.mark.parametrize("name", ["cohort.vcf.gz", "cohort.bcf"])
@pytest.mark.parametrize(("indexed_count", "actual_count"), [(5, 6), (2000, 4000), (4000, 2000)])
def test_index_of_another_version_is_stale(tmp_path, name, indexed_count, actual_count):
    path = write_compressed(tmp_path / name, format_vcf(indexed_count))
    pysam.bcftools.index(str(path))
    assert VcfReader(path).record_counts == {"1": indexed_count}
    write_compressed(path, format_vcf(actual_count))
    with pytest.raises(InputError, match="index is stale"):
        VcfReader(path)


def test_index_is_stale_after_blocks_are_appended(tmp_path):
    path = write_compressed(tmp_path / "cohort.vcf.gz", format_vcf(5))
    pysam.tabix_index(str(path), preset="vcf")
    appended = write_compressed(tmp_path / "more.gz", b"2\t1\t.\tA\tG\t.\t.\t.\n")
    path.write_bytes(path.read_bytes() + appended.read_bytes())
    with pytest.raises(InputError, match="index is stale"):
        VcfReader(path)


@pytest.mark.parametrize("has_samples", [True, False])
@pytest.mark.parametrize(("record_count", "removed_bytes"), [(5, 9), (5, 14), (2000, 2)])
def test_plain_vcf_that_ends_within_a_record_is_truncated(tmp_path, has_samples, record_count, removed_bytes):
    path = tmp_path / "cohort.vcf"
    path.write_bytes(format_vcf(record_count, has_samples)[:-removed_bytes])
    with pytest.raises(InputError, match="truncated"):
        count_records(path)


def test_typed_vcf_needs_no_final_line_feed(tmp_path):
    path = tmp_path / "cohort.vcf"
    path.write_bytes(format_vcf(5).rstrip())
    assert count_records(path) == 5


def test_vcf_that_was_truncated_before_compression_is_detected(tmp_path):
    with pytest.raises(InputError, match="8 of 11 columns"):
        count_records(write_compressed(tmp_path / "cohort.vcf.gz", format_vcf(50)[:-14]))


@pytest.mark.parametrize("read_file", [count_records, read_lines])
@pytest.mark.parametrize("compression", ["gzip", "bgzf"])
@pytest.mark.parametrize("removed_bytes", [4, BGZF_END_BLOCK_LENGTH, 3000])
def test_compressed_text_without_its_end_is_refused(tmp_path, read_file, compression, removed_bytes):
    text = format_vcf(5000)
    path = write_compressed(tmp_path / "cohort.vcf.gz", text)
    path.write_bytes((gzip.compress(text) if compression == "gzip" else path.read_bytes())[:-removed_bytes])
    with pytest.raises(InputError, match=r"truncated|ended before"):
        read_file(path)


def test_bcf_contig_ids_may_have_gaps(tmp_path):
    text = format_vcf(5, contig_lines="##contig=<ID=2,IDX=0>\n##contig=<ID=1,IDX=4>\n")
    path = write_compressed(tmp_path / "cohort.bcf", text)
    pysam.bcftools.index(str(path))
    reader = VcfReader(path)
    assert reader.record_counts == {"1": 5}
    assert b"".join(reader.read_region_chunks("1")).count(b"\n") == 5
