import shutil

import pytest

from smalti.cli.pipeline import build_command_registry
from smalti.core.errors import InputError
from smalti.pipeline.checks import RowToCheck, check_rows
from smalti.simulate.genome import make_genome


@pytest.fixture(autouse=True)
def link_demo_files(demo_directory, tmp_path, monkeypatch):
    for path in demo_directory.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)


def check_row(row_type, command_line, **label_fields):
    return check_rows(
        [RowToCheck(row_type, "line 2", command_line, **label_fields)], build_command_registry()
    )


@pytest.mark.parametrize(
    ("row_type", "command_line", "message"),
    [
        ("sample", "blood.bam --fasta=other.fa", "blood.bam: .* is it for another assembly"),
        ("sample", "unindexed.bam --fasta=ref.fa", "unindexed.bam: its index is missing"),
        ("sample", "blood.bam --fasta=ref.fa --sex=both", "sex: "),
        ("sample", "blood.bam --fasta=ref.fa --regions=other.bed", "other.bed: "),
        ("sample", "blood.bam --fasta=ref.fa --model=other.bed", "other.bed: "),
        ("sample", "blood.bam --fasta=ref.fa --population=other.bed", "other.bed: "),
        ("cohort", "--vcf=north.vcf.gz --fasta=other.fa", "north.vcf.gz: REF differs from other.fa"),
        ("cohort", "--vcf=north.vcf.gz --fasta=ref.fa --ac=AC_nfe", "north.vcf.gz: has no INFO/AC_nfe"),
    ],
)
def test_configuration_error_names_its_row(tmp_path, row_type, command_line, message):
    make_genome(tmp_path / "other.fa", {"chr1": 600_000, "chr2": 400_000}, seed=1, repeats=0)
    (tmp_path / "other.bed").write_text("scaffold9\t0\t100\n")
    shutil.copy("blood.bam", "unindexed.bam")
    with pytest.raises(InputError, match=f"^line 2: {message}"):
        check_row(row_type, command_line)


def test_invalid_label_error_names_the_line_in_the_original_sheet():
    labels = [["sample", "reads", "chrom", "pos", "alt", "label"], ["a", "x.bam", "chr1", "5", "A", "maybe"]]
    with pytest.raises(InputError, match=r"^labels.csv: line 70: the label 'maybe'"):
        check_row(
            "labelled", "blood.bam --fasta=ref.fa", labels=labels, sheet_name="labels.csv", line_numbers=[70]
        )


def test_corrupt_reads_pass_the_early_checks(tmp_path):
    (tmp_path / "truncated.bam").write_bytes((tmp_path / "blood.bam").read_bytes()[:100_000])
    assert check_row("sample", "truncated.bam --index=blood.bam.bai --fasta=ref.fa") is None
