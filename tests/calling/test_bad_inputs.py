"""Invalid input stops the command with an error that names the file and the cause, and writes no output."""

import shutil
from pathlib import Path

import pysam
import pytest

from smalti.core.errors import InputError
from tests.alignment.bams import BamBuilder, convert_to_cram
from tests.calling.calls import run_call, run_mosaic, write_sites
from tests.support import run_command, write_fasta


@pytest.fixture
def assert_rejected(donor, tmp_path):
    def check_call(message_pattern, reads=donor.reads, fasta=donor.fasta, **options):
        with pytest.raises(InputError, match=message_pattern):
            run_call(reads, fasta, tmp_path / "out" / "calls.vcf.gz", **options)
        assert not list(tmp_path.glob("out/*"))

    return check_call


@pytest.fixture(params=["bam", "cram"])
def reads_copy(request, donor, tmp_path):
    """The path of an indexed copy of the donor's reads, in each format."""
    if request.param == "cram":
        return convert_to_cram(donor.reads, donor.fasta, tmp_path / "copy.cram")
    shutil.copy(f"{donor.reads}.bai", tmp_path / "copy.bam.bai")
    return Path(shutil.copy(donor.reads, tmp_path / "copy.bam"))


@pytest.fixture
def index_copy(reads_copy):
    return Path(f"{reads_copy}.{'crai' if reads_copy.suffix == '.cram' else 'bai'}")


@pytest.fixture
def sequences(donor):
    with pysam.FastaFile(donor.fasta) as fasta_file:
        return {contig: fasta_file[contig] for contig in fasta_file.references}


def test_corrupt_or_missing_index_is_rejected(assert_rejected, reads_copy, index_copy):
    index_copy.write_bytes(index_copy.read_bytes()[:30])
    assert_rejected(f"{reads_copy.name}: .*its index", reads_copy)
    index_copy.unlink()
    assert_rejected(f"{reads_copy.name}: its index is missing", reads_copy)


def test_truncated_reads_are_rejected(assert_rejected, reads_copy):
    reads_copy.write_bytes(reads_copy.read_bytes()[:-100_000])
    assert_rejected(f"{reads_copy.name}: is truncated", reads_copy)


@pytest.mark.parametrize("threads", [1, 2])
def test_corrupt_block_is_rejected(assert_rejected, reads_copy, threads):
    with reads_copy.open("r+b") as reads_file:
        reads_file.seek(reads_copy.stat().st_size // 3)
        reads_file.write(bytes(200))
    assert_rejected(f"{reads_copy.name}: cannot be read beyond chr1:.*corrupt", reads_copy, threads=threads)


def test_index_of_another_file_is_rejected(assert_rejected, reads_copy, index_copy, simulate_sample):
    other_sample = simulate_sample({"chr1": 70_000, "chr2": 20_000}, depth=20, seed=2)
    if reads_copy.suffix == ".cram":
        convert_to_cram(other_sample.reads, other_sample.fasta, other_sample.reads.with_suffix(".cram"))
    shutil.copy(next(other_sample.reads.parent.glob(f"*{index_copy.suffix}")), index_copy)
    assert_rejected(f"{reads_copy.name}: .*index", reads_copy)


def test_files_without_aligned_reads_are_rejected(assert_rejected, donor, tmp_path):
    assert_rejected(r"absent\.bam: cannot be opened: no such file", tmp_path / "absent.bam")
    assert_rejected(r"ref\.fa: is not a BAM or CRAM", donor.fasta)
    (tmp_path / "empty.bam").touch()
    assert_rejected(r"empty\.bam: is not a BAM or CRAM", tmp_path / "empty.bam")
    assert_rejected(r"reads\.bam: has no aligned reads", *BamBuilder(tmp_path).write())


@pytest.mark.parametrize("contig", ["chr1", "chrX", "chrM"])
def test_reference_with_different_bases_is_rejected(assert_rejected, reads_copy, sequences, tmp_path, contig):
    fasta = write_fasta(tmp_path / "shifted.fa", sequences | {contig: sequences[contig][1:] + "A"})
    assert_rejected(r"(differ from|not created with) .*shifted\.fa", reads_copy, fasta)


def test_reference_with_different_contigs_is_rejected(assert_rejected, sequences, tmp_path):
    sequences_by_message = {
        r"chr2 has 20,000 bases, but 20,001 in .*other\.fa": sequences | {"chr2": sequences["chr2"] + "A"},
        r"has reads on chr2, chrX.*other\.fa lacks": {"chr1": sequences["chr1"]},
        r"none of its contigs \(chr1.*other\.fa \(scaffold\)": {"scaffold": sequences["chr1"]},
    }
    for message, modified_sequences in sequences_by_message.items():
        fasta = write_fasta(tmp_path / "other.fa", modified_sequences)
        assert_rejected(rf"reads\.bam: {message}", fasta=fasta)


def test_unindexed_reference_is_rejected(assert_rejected, donor, tmp_path):
    assert_rejected(r"ref\.fa: its \.fai index is missing", fasta=shutil.copy(donor.fasta, tmp_path))


def test_cram_is_not_decoded_with_the_reference_in_its_header(donor, sequences, tmp_path):
    cram = convert_to_cram(donor.reads, donor.fasta, tmp_path / "reads.cram")
    assert str(donor.fasta) in pysam.view("-H", str(cram))
    patched_sequence = sequences["chr1"][:30_000] + "ACGT" * 2 + sequences["chr1"][30_008:]
    fasta = write_fasta(tmp_path / "patched.fa", sequences | {"chr1": patched_sequence})
    with pytest.raises(InputError, match=r"not created with .*patched\.fa"):
        run_call(cram, fasta, tmp_path / "calls.vcf.gz")


@pytest.mark.parametrize(
    "option", ["regions", "repeats", "segdups", "genes", "candidates", "population", "normals"]
)
def test_resource_that_is_missing_or_shares_no_contig_is_rejected(assert_rejected, tmp_path, option):
    path = tmp_path / "resource"
    assert_rejected("resource: ", **{option: path})
    if option in ("candidates", "population", "normals"):
        path = pysam.tabix_index(str(write_sites(path, [("scaffold", 5, "A", "C")])), preset="vcf")
    elif option == "genes":
        path.write_text('scaffold\tx\texon\t1\t9\t.\t+\t.\tgene_id "a";\n')
    else:
        path.write_text("scaffold\t1\t9\n")
    assert_rejected(r"resource.*: none of its contigs \(scaffold\)", **{option: path})


@pytest.mark.parametrize("option", ["candidates", "regions", "repeats"])
def test_call_does_not_overwrite_an_input(donor, tmp_path, option):
    (tmp_path / "calls.tsv").write_text("chr1\t0\t100\n")
    with pytest.raises(InputError, match=r"calls\.tsv: is an input"):
        donor.run_call(tmp_path / "calls.vcf.gz", **{option: tmp_path / "calls.tsv"})


def test_profile_does_not_overwrite_the_reads(donor, reads_copy):
    with pytest.raises(InputError, match="is an input"):
        run_mosaic("profile", reads_copy, fasta=donor.fasta, out=reads_copy)


def test_profile_checks_its_output_suffix_before_it_opens_the_reads(donor, tmp_path):
    with pytest.raises(InputError, match=r"profile\.json: cannot be written as \.json"):
        run_mosaic("profile", tmp_path / "missing.bam", fasta=donor.fasta, out=tmp_path / "profile.json")


def test_executable_prints_a_one_line_error(donor, tmp_path):
    arguments = ("call", donor.reads, "--fasta", donor.fasta, "--out", tmp_path / "calls.vcf")
    process = run_command("smalti-mosaic", *arguments, status=1)
    assert process.stderr.startswith("error: ")
    assert process.stderr.endswith("must end in .vcf.gz\n")
