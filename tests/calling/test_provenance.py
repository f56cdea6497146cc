"""The header's command and resources, and each record's counts by strand and orientation."""

import shlex

import pysam
import pytest

from smalti.io.remote import get_file_name
from smalti.models.model_file import get_default_model_path
from tests.calling.calls import write_sites
from tests.support import read_tsv


def read_metadata(vcf, key):
    with pysam.VariantFile(vcf) as variant_file:
        return [record.value for record in variant_file.header.records if record.key == f"smalti_{key}"]


def test_header_has_the_options_that_change_the_results(donor, tmp_path):
    for name in ("a.bed", "b c\n.bed"):
        (tmp_path / name).write_text("chr1\t0\t10\n")
    candidates = write_sites(tmp_path / "sites.vcf", list(donor.mosaics)[:2])
    options = {"repeats": tmp_path / "*.bed", "segdups": "none", "burden": 5, "rates": "flat", "threads": 2}
    calls = donor.run_call(
        tmp_path / "calls.vcf.gz", candidates=candidates, model=get_default_model_path(), **options
    )
    (command,) = read_metadata(calls.vcf, "command")
    assert shlex.split(command) == shlex.split(
        "smalti-mosaic call reads.bam --fasta ref.fa --sample donor --candidates sites.vcf "
        r"--model default.safetensors --burden 5.0 --rates flat --repeats a.bed "
        r"--repeats 'b c\n.bed' --segdups none"
    )
    assert read_metadata(calls.vcf, "resource") == [
        "rates flat",
        "repeats a.bed",
        r"repeats b c\n.bed",
        "segdups none",
    ]
    assert read_metadata(donor.calls.vcf, "resource") == ["rates bundled", "segdups bundled"]
    assert len(read_metadata(calls.vcf, "model")) == 1


@pytest.mark.parametrize(
    "source",
    [
        "https://user:secret@example.org/a/x.bam?token=se/cret#secret",
        "s3://id:se/cret@bucket/x.bam",
        "a/x.bam",
    ],
)
def test_file_name_has_no_credentials(source):
    assert get_file_name(source) == "x.bam"


def test_counts_match_the_reads(donor):
    rows = read_tsv(donor.calls.get_sidecar_path(".tsv"))
    reads = pysam.AlignmentFile(donor.reads)
    for record, row in zip(donor.calls.records, rows, strict=True):
        values = record.samples[0]
        for index, allele in enumerate(("ref", "alt")):
            counts = [values[key][index] for key in ("ADF", "ADR", "F1R2", "F2R1")]
            assert counts == [int(row[f"{allele}_{name}"]) for name in ("forward", "reverse", "f1r2", "f2r1")]
            assert sum(counts[:2]) == sum(counts[2:]) == values["AD"][index]
        assert int(row["raw_depth"]) == values["RAW_DP"]
    for site in donor.calls.passing_sites:
        contig, position, _, _ = site
        read_count = reads.count(contig, position - 1, position, read_callback="all")
        assert donor.calls.by_site[site].samples[0]["RAW_DP"] == pytest.approx(read_count, abs=1)
