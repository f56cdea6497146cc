import gzip

import pysam
import pysam.bcftools
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smalti.core.errors import InputError
from smalti.genome.reference import Reference
from smalti.io.candidates import UNCALLABLE_REASONS, read_candidates
from tests.support import write_fasta

SEQUENCES = {"chr2": "ACGTacgtNRACGT", "chr1": "GGGGCCCC", "chrM": "TTTT", "un_1": "AC"}
HEADER = (
    "##fileformat=VCFv4.2\n##contig=<ID=1>\n##contig=<ID=2>\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
)
VALID_VCF = HEADER + "2\t2\t.\tC\tA,T\t.\t.\t.\n1\t1\t.\tG\tC\t.\t.\t.\n"
EXPECTED_ROWS = [("chr2", 1, "C", "A", ""), ("chr2", 1, "C", "T", ""), ("chr1", 0, "G", "C", "")]
BASES = st.sampled_from("ACGT")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return Reference(write_fasta(tmp_path_factory.mktemp("candidates") / "ref.fa", SEQUENCES))


def read_rows(path, reference):
    return [tuple(row.values()) for row in read_candidates(path, reference).to_pylist()]


def parse_content(content, reference):
    path = reference.path.with_name("my candidates.vcf")
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_rows(path, reference)


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ("2 5 . a g", [("chr2", 4, "A", "G", "")]),
        ("MT 4 . T C", [("chrM", 3, "T", "C", "")]),
        ("un_1 1 . A C", [("un_1", 0, "A", "C", "")]),
        ("2 1 . ACG A,ATG", [("chr2", 0, "ACG", "A", ""), ("chr2", 1, "C", "T", "")]),
        ("2 1 . AC GT", [("chr2", 0, "AC", "GT", "")]),
        ("2 1 . ACGT ACT", [("chr2", 1, "CG", "C", "")]),
        ("2 1 . A T,*", [("chr2", 0, "A", "*", "NotSNV"), ("chr2", 0, "A", "T", "")]),
        ("2 1 . A A]chr1:5]", [("chr2", 0, "A", "A]chr1:5]", "NotSNV")]),
        ("2 1 . A T,<NON_REF>", [("chr2", 0, "A", "T", "")]),
        ("2 1 . A <NON_REF>", [("chr2", 0, "A", "<NON_REF>", "NoAlt")]),
        ("2 1 . A .", [("chr2", 0, "A", ".", "NoAlt")]),
        ("2 1 . A a", [("chr2", 0, "A", "A", "NoAlt")]),
        ("2 1 . C T", [("chr2", 0, "C", "T", "RefMismatch")]),
        ("2 1 . A Y", [("chr2", 0, "A", "Y", "UnknownBase")]),
        ("2 10 . A T", [("chr2", 9, "A", "T", "UnknownBase")]),
        ("2 15 . A T", [("chr2", 14, "A", "T", "OutsideContig")]),
        ("2 0 . A T", [("chr2", -1, "A", "T", "OutsideContig")]),
        ("Z 1 . A T\n1 1 . G A", [("chr1", 0, "G", "A", ""), ("Z", 0, "A", "T", "UnknownContig")]),
        ("2 1 . A T\nchr2 1 x a t\n2 1 . AC TC", [("chr2", 0, "A", "T", "")]),
    ],
)
def test_each_allele_is_callable_or_has_a_reason(reference, records, expected):
    assert parse_content(HEADER + records.replace(" ", "\t"), reference) == expected
    assert all(reason in UNCALLABLE_REASONS for *_, reason in expected if reason)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(VALID_VCF, id="unchanged"),
        pytest.param(VALID_VCF.replace("\n", "\r\n"), id="crlf"),
        pytest.param(VALID_VCF.replace("\n", "\n\t\t\n\n"), id="blank rows"),
        pytest.param(VALID_VCF.replace("\t", "   "), id="spaces"),
        pytest.param(VALID_VCF.replace("\t.\tC", "\t\tC"), id="empty id"),
        pytest.param(
            VALID_VCF.replace("A,T", '"A,T"').replace("##contig=<ID=1>", '"##contig=<ID=1,length=8>"'),
            id="quoted fields",
        ),
        pytest.param(VALID_VCF.replace("#CHROM", "CHROM"), id="uncommented column line"),
        pytest.param(VALID_VCF.removeprefix(HEADER), id="no header"),
        pytest.param("\ufeff" + VALID_VCF.rstrip(), id="byte order mark"),
        pytest.param(VALID_VCF.replace(".\n", "NOTE=é\n").encode("latin-1"), id="latin-1"),
        pytest.param(gzip.compress(VALID_VCF.encode()), id="gzip"),
    ],
)
def test_formatting_differences_do_not_change_the_rows(reference, content):
    assert parse_content(content, reference) == EXPECTED_ROWS


@pytest.mark.parametrize("output_type", ["z", "b", "u"])
def test_bgzipped_vcf_and_bcf_give_the_same_rows(tmp_path, reference, output_type):
    (tmp_path / "a.vcf").write_text(VALID_VCF)
    path = tmp_path / "converted"
    pysam.bcftools.view(f"-O{output_type}", "-o", str(path), str(tmp_path / "a.vcf"), catch_stdout=False)
    assert read_rows(path, reference) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("filters", "expected_positions"), [(["PASS", "LowQual", "."], [0, 2]), (["q10;PASS"], [])]
)
def test_passing_only_omits_filtered_records(tmp_path, reference, filters, expected_positions):
    path = tmp_path / "a.vcf"
    records = (f"1\t{position}\t.\tG\tC\t.\t{name}\t.\n" for position, name in enumerate(filters, start=1))
    path.write_text(HEADER + "".join(records))
    assert read_candidates(path, reference, passing_only=True)["pos"].to_pylist() == expected_positions
    assert len(read_candidates(path, reference)) == len(filters)


def test_duplicates_are_removed_across_chunks(reference):
    long_records = f"2\t2\t.\tC\tA\t.\t.\t{'x' * 1000}\n" * 5000
    assert parse_content(VALID_VCF + long_records + VALID_VCF, reference) == EXPECTED_ROWS


@pytest.mark.parametrize(("content", "has_warning"), [("1\t1\tG\tC\tMTOR\n", True), (VALID_VCF, False)])
def test_table_without_an_id_column_gets_a_warning(reference, caplog, content, has_warning):
    parse_content(content, reference)
    assert ("expected the columns CHROM, POS, ID, REF and ALT" in caplog.text) == has_warning


@pytest.mark.parametrize("content", ["", "\n", HEADER])
def test_empty_file_has_no_rows(reference, content):
    assert parse_content(content, reference) == []


@given(st.lists(st.tuples(st.sampled_from(["1", "chr1", "2"]), st.integers(1, 8), BASES, BASES), max_size=30))
def test_rows_match_a_plain_loop(reference, records):
    text = HEADER + "".join(
        f"{alias}\t{position}\t.\t{ref}\t{alt}\n" for alias, position, ref, alt in records
    )
    expected = set()
    for alias, position, ref, alt in records:
        contig = f"chr{alias[-1]}"
        reason = "NoAlt" if ref == alt else "RefMismatch" * (SEQUENCES[contig][position - 1].upper() != ref)
        expected.add((contig, position - 1, ref, alt, reason))
    assert parse_content(text, reference) == sorted(expected, key=lambda row: (row[0] == "chr1", row))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Z\t1\t.\tA\tT\n", r"none of its contigs \(Z\)"),
        (VALID_VCF + "2\t1e3\t.\tA\tT\n", "expected a VCF record, found '2.*1e3"),
        (VALID_VCF + "2\t3\t.\tG\n", "expected a VCF record"),
        (VALID_VCF.encode("utf-16"), "is not a VCF or BCF file"),
        (VALID_VCF.replace("\n", "\r"), "its lines end in a bare carriage return"),
        (b"\xff\t1\t.\tA\tT\n", "cannot be read as a VCF"),
        (gzip.compress(VALID_VCF.encode())[:-20], "is corrupt"),
    ],
    ids=["unknown contig", "float pos", "missing alt", "utf-16", "cr", "invalid utf-8", "truncated gzip"],
)
def test_error_names_the_invalid_file(reference, content, message):
    with pytest.raises(InputError, match=f"my candidates.vcf: {message}"):
        parse_content(content, reference)


def test_missing_or_truncated_file_is_rejected(tmp_path, reference):
    path = tmp_path / "truncated.vcf.gz"
    with pytest.raises(InputError, match=r"[Nn]o such file"):
        read_rows(path, reference)
    (tmp_path / "a.vcf").write_text(VALID_VCF)
    pysam.tabix_compress(str(tmp_path / "a.vcf"), str(path))
    end_of_file_block_size = 28
    path.write_bytes(path.read_bytes()[:-end_of_file_block_size])
    with pytest.raises(InputError, match="is truncated"):
        read_rows(path, reference)


@pytest.mark.parametrize("name", ["mutect2_filtered", "strelka_somatic_snvs"])
def test_every_allele_of_a_real_caller_has_a_row(real_data, name):
    path = real_data / f"reads/caller_outputs/{name}.vcf.gz"
    candidates = read_candidates(path, Reference(real_data / "reads/na12878_novaseq_chr21_22/ref.fa.gz"))
    alleles = {
        (record.contig, record.start, alt) for record in pysam.VariantFile(path) for alt in record.alts or "."
    }
    assert len(candidates) == len(alleles) > 10


def test_deepmosaic_candidate_files_are_read(real_data):
    directory = real_data / "formats/deepmosaic"
    reference = Reference(directory / "ref.fa.gz")
    assert read_rows(directory / "vcfs/sample_1.vcf", reference) == [("10", 25509498, "A", "G", "")]
    assert read_rows(directory / "vcfs/sample_2.vcf", reference) == [("14", 37531673, "A", "T", "")]
