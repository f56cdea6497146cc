"""The commands that take known variants handle indels."""

import pytest

from smalti.genome.reference import Reference
from smalti.genome.variants import Variant
from smalti.io.site_notation import parse_site
from tests.alignment.allele_reads import ANCHOR, add_allele_read, build_bam
from tests.calling.calls import run_mosaic
from tests.support import read_tsv

REF = "GCA"
ALT = "G"


@pytest.fixture
def bam(tmp_path):
    """Return 60 REF reads and 12 with the deletion of one CA from three, a third of which are clipped."""
    bam = build_bam(tmp_path, "GCACACATTG")
    for index in range(60):
        bam.add_read(ANCHOR - 10 - index)
    for index in range(12):
        add_allele_read(bam, REF, ALT, 30 + index, "gapped" if index % 3 else "right clip")
    bam.write()
    return bam


def test_site_notation_is_normalized(bam):
    expected = Variant(bam.contig, ANCHOR, REF, ALT)
    for text in (f"chr1:{ANCHOR + 1}:GCA:G", f"1-{ANCHOR + 5}-acat-at", f"chr1:{ANCHOR + 3} ACA>A"):
        assert parse_site(text, Reference(bam.fasta)) == expected


def test_draw_groups_fragments_by_indel_allele(bam, tmp_path):
    run_mosaic("draw", bam.path, fasta=bam.fasta, site=f"chr1:{ANCHOR + 1}:GCA:G", out=tmp_path / "site.svg")
    svg = (tmp_path / "site.svg").read_text()
    assert f"chr1:{ANCHOR + 1:,} GCA&gt;G" in svg
    assert "12 of 72 fragments" in svg


def test_recount_finds_an_indel_that_is_not_left_aligned(bam, tmp_path):
    sites_path = tmp_path / "sites.vcf"
    sites_path.write_text(f"##fileformat=VCFv4.2\nchr1\t{ANCHOR + 5}\t.\tACA\tA\t.\tPASS\t.\n")
    run_mosaic(
        "recount", bam.path, fasta=bam.fasta, sites=sites_path, sample="skin", out=tmp_path / "out.vcf.gz"
    )
    (row,) = read_tsv(tmp_path / "out.tsv")
    assert (row["pos"], row["ref"], row["alt"]) == (str(ANCHOR + 1), REF, ALT)
    assert (row["skin:ref_count"], row["skin:alt_count"], row["skin:status"]) == ("60", "12", "present")
