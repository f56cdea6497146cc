"""The report of joint calls."""

import shutil

import pytest
from selenium.webdriver import Keys

from tests.alignment.bams import BamBuilder
from tests.calling.calls import run_mosaic, write_sites
from tests.report.support import list_findings, read_results

CHILD = "=<b>son"
# The ALT fragments out of 100, by sample and then by position.
ALT_COUNTS = {
    CHILD: {500: 25, 1000: 15, 1500: 50, 2000: 50, 2500: 50},
    "father": {2500: 50},
    "mother": {2000: 10},
}


@pytest.fixture(scope="module")
def trio_directory(tmp_path_factory):
    """The joint call of a trio, with pileup plots of three of its four new variants."""
    rows = []
    for name, alt_counts in ALT_COUNTS.items():
        bam = BamBuilder(tmp_path_factory.mktemp("member"))
        counts = {position: alt_counts.get(position, 0) for position in ALT_COUNTS[CHILD]}
        sites = [bam.cover_site(position, 100 - count, count) for position, count in counts.items()]
        bam.write()
        rows.append(f"{name},{bam.path}\n")
    samplesheet = bam.path.with_name("samples.csv")
    samplesheet.write_text("sample,reads\n" + "".join(rows))
    pedigree = bam.path.with_name("trio.ped")
    pedigree.write_text(f"f {CHILD} father mother 0\n")
    vcf_path = tmp_path_factory.mktemp("trio") / "trio.vcf.gz"
    candidates = write_sites(bam.path.with_name("sites.vcf"), sites)
    run_mosaic("joint", samplesheet, fasta=bam.fasta, pedigree=pedigree, candidates=candidates, out=vcf_path)
    run_mosaic("joint-pileups", samplesheet, fasta=bam.fasta, calls=vcf_path, best=3)
    return vcf_path.parent


def test_summary_counts_each_origin(trio_directory):
    assert list_findings(trio_directory / "trio.vcf.gz") == [
        f"4 new variants in the joint call of {CHILD}. Post-zygotic: 2. De novo: 1. Parental mosaic: 1."
    ]


def test_each_origin_has_a_table_with_a_column_per_sample(trio_directory, open_report):
    page = open_report(trio_directory)
    assert page.get_texts("#families h4") == ["Post-zygotic", "De novo", "Parental mosaic"]
    cells = page.get_texts("[data-origin=parental_mosaic] td")
    assert cells[:5] == ["mother", "mother", "50.0% 50/100", "0.00% 0/100", "10.0% 10/100"]
    headers, cells = (page.get_texts(f"[data-origin=de_novo] {row} > *") for row in ("thead tr", "tbody tr"))
    de_novo = dict(zip(headers, cells, strict=True))
    assert (de_novo["Arose in"], de_novo[CHILD], de_novo["Father max"]) == (
        CHILD,
        "50.0% 50/100",
        "3.7%",
    )


def test_selecting_a_variant_displays_every_members_pileup(trio_directory, open_report):
    page = open_report(trio_directory)

    def list_image_descriptions():
        return page.evaluate(
            "[...document.querySelectorAll('.member-pileups img')].map((image) => image.alt)"
        )

    assert len(page.get_texts("#families tr[tabindex]")) == 3
    page.click("[data-origin=de_novo] tbody tr")
    page.wait_until(list_image_descriptions)
    page.wait_for_images()
    (variant,) = page.get_texts("[data-origin=de_novo] tbody th")
    assert variant.startswith("chr1:1501 ")
    assert list_image_descriptions() == [f"The pileup of {name} at {variant}" for name in ALT_COUNTS]
    with page.emulate_device(390, 800):
        assert page.evaluate("[...document.images].every((image) => image.width === image.naturalWidth)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.press_key(Keys.ENTER)
    assert not list_image_descriptions()


def test_pileups_of_an_earlier_call_are_omitted(trio_directory, tmp_path):
    tsv_path = shutil.copytree(trio_directory, tmp_path / "results") / "trio.joint.tsv"
    tsv_path.write_text("".join(tsv_path.read_text().splitlines(keepends=True)[:-1]))
    (family,) = read_results(tsv_path.parent).families
    assert "Run joint-pileups again" in family.problems[-1].message
    assert not any(call["has_pileups"] for table in family.origin_tables for call in table.calls)
