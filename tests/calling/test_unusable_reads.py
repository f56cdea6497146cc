"""Reads that can give no evidence are named as such, and are not callable."""

import json

import pytest

from smalti.core.errors import InputError
from tests.alignment.bams import READ_LENGTH, BamBuilder
from tests.calling.calls import run_call, run_mosaic, write_sites

DEFECTS = {
    "no_name": ({"query_name": "*"}, "have no name"),
    "no_qualities": ({"query_qualities": None}, "no base qualities"),
    "low_qualities": ({"quality": 12}, "no base of quality 20"),
    "duplicate": ({"is_duplicate": True}, "marked as duplicates"),
    "failed_qc": ({"is_qcfail": True}, "failing quality control"),
}


def cover_region(bam, start, end, depth, **attributes):
    for read_start in range(start, end - READ_LENGTH, READ_LENGTH // depth):
        bam.add_read(read_start, **attributes)


@pytest.mark.parametrize("contig", ["chr1", "chrX"])
@pytest.mark.parametrize("cause", DEFECTS)
def test_sample_of_nearly_only_unusable_reads_is_rejected(tmp_path, cause, contig):
    attributes, description = DEFECTS[cause]
    bam = BamBuilder(tmp_path, contig=contig)
    cover_region(bam, 0, 3000, 50, **attributes)
    cover_region(bam, 0, 3000, 2)
    with pytest.raises(InputError, match=f"has too few usable reads: 96% of the reads .*{description}"):
        run_call(*bam.write(), tmp_path / "calls.vcf.gz")


@pytest.mark.parametrize("cause", ["no_name", "no_qualities", "duplicate"])
def test_unusable_reads_are_reported_and_not_callable(tmp_path, cause):
    attributes, description = DEFECTS[cause]
    bam = BamBuilder(tmp_path)
    cover_region(bam, 0, 1000, 50)
    cover_region(bam, 1000, 3000, 50, **attributes)
    calls = run_call(*bam.write(), tmp_path / "calls.vcf.gz")
    ((_, _, callable_end),) = calls.read_callable_intervals()
    assert 900 < callable_end <= 1000
    assert calls.metrics["unusable_reads"] == {cause: pytest.approx(19 / 28, abs=0.001)}
    assert any(description in warning for warning in calls.metrics["warnings"])


@pytest.mark.parametrize("cause", DEFECTS)
def test_recount_names_the_cause_and_counts_nothing(tmp_path, cause):
    attributes, description = DEFECTS[cause]
    bam = BamBuilder(tmp_path)
    cover_region(bam, 0, 1000, 50, **attributes)
    sites = write_sites(tmp_path / "sites.vcf", [bam.cover_site(500, 0, 0)])
    reads, fasta = bam.write()
    run_mosaic("recount", reads, fasta=fasta, sites=sites, out=tmp_path / "donor.vcf.gz")
    assert description in json.loads((tmp_path / "donor.tissues.json").read_text())["warnings"][0]
    assert "\tNoCoverage\t" in (tmp_path / "donor.tsv").read_text()


def test_deep_sample_of_mostly_duplicates_is_called(tmp_path):
    bam = BamBuilder(tmp_path, length=1000)
    cover_region(bam, 0, 1000, 20)
    for _ in range(3):
        cover_region(bam, 0, 1000, 100, is_duplicate=True)
    assert run_call(*bam.write(), tmp_path / "calls.vcf.gz").metrics["callable_bases"] > 700
