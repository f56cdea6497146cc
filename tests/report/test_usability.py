"""Export, search, printing and small screens, in headless Chromium. The tests share one report."""

import os
import shutil
from datetime import UTC, datetime

import pytest

from smalti.calling.genotyping.reasons import REASON_DESCRIPTIONS, REASON_NAMES
from tests.calling.calls import run_mosaic
from tests.report.browser import ReportPage
from tests.report.support import write_run_file, write_sample

A4_CONTENT_WIDTH_PIXELS = 718
LONG_ALLELE = "C" + "AGT" * 13
SKIN_CALLS = [
    {"pos": 109263, "ref": "G", "alt": "A", "qual": 2, "filter": "LowQual", "reason": "strand_bias"},
    {"pos": 20, "alt_count": 31, "depth": 222, "gene": "=SUM(1)"},  # a VAF of 13.96%
    {"pos": 30, "ref": "AG", "alt": "CT"},
    {"pos": 40, "alt": LONG_ALLELE},
    {
        "pos": 140753336,
        "ref": LONG_ALLELE,
        "alt": "C",
        "gene": "PIK3CA",
        "consequence": "inframe_deletion",
        "hgvs_p": "p.(Glu545_Lys557del)",
    },
]
SKIN_QC = {
    "records": 900,
    "lod_goal": 0.1,
    "target_count": 2,
    "target_count_below_goal": 1,
    "targets_below_goal": ["SHALLOW"],
    "allelic_imbalance": [
        {"chrom": "chr7", "start": 0, "end": 2_000_000, "minor_fraction": 0.3, "heterozygous_sites": 900}
    ],
    "segdup_only": [{"chrom": "chr3", "pos": 5, "ref": "G", "alt": "A", "alt_count": 10, "depth": 160}],
    "settings": {"fasta": "other.fa"},
}
SKIN_TARGETS = (
    "name\tbases\tcallable_bases\tdepth\tlod95\tlod95_indel\tsensitivity_0.1\n"
    "DEEP\t100\t100\t800\t0.02\t0.03\t0.99\nSHALLOW\t100\t25\t20\t\t\t0.04\n"
)


@pytest.fixture(scope="module")
def report_path(called_sample, tmp_path_factory):
    """A report of the called sample `blood`, its recount, and the written sample `skin`."""
    calls, bam = called_sample
    directory = tmp_path_factory.mktemp("shared_report")
    for suffix in (".qc.json", ".pileups.parquet"):
        shutil.copy(calls.get_sidecar_path(suffix), directory)
    run_mosaic("recount", bam.path, fasta=bam.fasta, sites=calls.vcf, out=directory / "donor.vcf.gz")
    write_sample(directory, "skin", SKIN_CALLS, **SKIN_QC)
    (directory / "skin.targets.tsv").write_text(SKIN_TARGETS)
    write_run_file(directory, defaults={"absent_below": "0.05"})
    timestamp = datetime(2026, 3, 4, 12, tzinfo=UTC).timestamp()
    for path in directory.iterdir():
        os.utime(path, (timestamp, timestamp))
    run_mosaic("report", directory, out=directory / "report.html")
    return directory / "report.html"


@pytest.fixture
def page(browser, report_path):
    yield ReportPage(browser, report_path)
    assert browser.get_log("browser") == []


def test_export_has_the_filtered_rows_in_screen_order_with_flanks(page, called_sample, tmp_path):
    _, bam = called_sample
    match_count = page.count_matches(sample="blood", records="PASS and next best", minVaf="4")
    page.sort_by("Position")
    rows = page.export_rows(tmp_path)
    assert 20 < len(rows) == match_count < 30
    assert [f"{row['chrom']}:{row['pos']}" for row in rows[:20]] == page.get_column("Position")
    for row in rows:
        index = int(row["pos"]) - 1
        assert row["left_flank"] + row["ref"] + row["right_flank"] == bam.sequence[index - 200 : index + 201]


def test_export_has_whole_alleles_and_no_formula(page, tmp_path):
    page.count_matches(sample="skin")
    rows = {row["pos"]: row for row in page.export_rows(tmp_path)}
    assert (rows["20"]["gene"], rows["40"]["alt"], rows["40"]["left_flank"]) == ("'=SUM(1)", LONG_ALLELE, "")


def test_printed_page_has_every_call_sample_and_column(page):
    call_count = page.count_matches()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    with page.emulate_device(A4_CONTENT_WIDTH_PIXELS, 1000, media="print"):
        assert len(page.get_column("QUAL")) == call_count > 20
        assert len(page.get_bounds("#samples .panel")) == 2
        assert len(page.get_bounds("figure img")) == len(page.get_texts("figure"))
        assert max(cell["right"] for cell in page.get_bounds("th, td")) <= A4_CONTENT_WIDTH_PIXELS
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert len(page.get_column("QUAL")) == 20


def test_next_page_stays_in_view_and_keeps_the_focus(page):
    page.click("[name=next]")
    first_row, *_ = page.get_bounds("#calls tr[tabindex]")
    assert 46 <= first_row["top"] < first_row["bottom"] <= page.evaluate("innerHeight")
    assert page.evaluate("document.activeElement.matches('#calls tr[tabindex]')")


def test_show_calls_moves_the_focus_to_the_table(page):
    page.click(".panel:not([hidden]) .show-calls")
    assert page.evaluate("document.activeElement.matches('#calls tbody tr:first-child')")


def test_search_finds_a_filtered_variant_in_each_notation(page):
    for notation in ("1-109263-G-A", "chr1:109263:G:A", "chr1:109,263G>A", "1:109263 G>A", "chr1:109263:A"):
        assert page.count_matches(search=notation) == 1, notation
    assert page.get_column("Filter") == ["LowQual strand bias"]
    assert "other matching records" in page.find_element(".notice").text
    page.click("#calls tbody tr")
    assert REASON_DESCRIPTIONS["strand_bias"] in page.find_element(".detail").text
    assert page.count_matches(search="1-109263-G-T") == 0
    assert "It omits 895 lower-ranked records" in page.find_element(".empty").text


def test_every_reason_has_a_description():
    assert REASON_DESCRIPTIONS.keys() == set(filter(None, REASON_NAMES))


def test_vaf_limit_applies_to_the_displayed_value(page):
    assert page.count_matches(sample="skin", minVaf="14") == 1
    assert page.get_column("VAF") == ["14.0%"]


def test_type_filter_and_search_select_indels_and_mnvs(page):
    for variant_type, expected_changes in (
        ("MNV", ["AG>CT"]),
        ("Insertion", ["C>CAGTAG…(40 bp)"]),
        ("Deletion", ["CAGTAG…(40 bp)>C"]),
        ("C>T", ["C>T"]),
    ):
        page.count_matches(sample="skin", variantType=variant_type)
        assert page.get_column("Change") == expected_changes
    assert page.count_matches(search=f"1-40-C-{LONG_ALLELE}") == 1


def test_call_has_the_same_interval_under_calls_and_tissues(page):
    (locus,) = page.get_texts("#calls [aria-expanded=true] > :nth-child(3)")
    (interval,) = (text for text in page.get_texts(".detail dd") if text.endswith("95% interval"))
    (tissue_row,) = (text for text in page.get_texts(".tissues tr") if text.startswith(f"{locus} "))
    assert f" {interval.removesuffix('95% interval')} · " in tissue_row


def test_pileup_marks_strands_with_arrows(page):
    svg = page.browser.execute_async_script("new CallSet().loadPileupSvg(0).then(arguments[0])")
    assert min(svg.count(">&gt;</text>"), svg.count(">&lt;</text>")) > 5


def test_panel_lists_sensitivity_targets_segments_and_masked_records(page):
    def get_cells(table_class):
        return page.get_texts(f"#samples .panel:last-child .{table_class} tbody tr > *")

    assert get_cells("sensitivity") == ["SNVs", "10%", "70%", "100%"]
    assert get_cells("targets") == ["SHALLOW", "25%", "20", "\N{EN DASH}", "\N{EN DASH}", "4%"]
    assert get_cells("segments") == ["chr7:1-2000000", "2 Mb", "30%", "900"]
    assert get_cells("masked") == ["chr3:5 G>A", "6.3%", "10", "160"]


def test_date_reference_model_and_defaults_are_stated(page, called_sample):
    _, bam = called_sample
    assert page.find_element(".run-line").text.startswith(
        f"Date: 2026-03-04 · Reference: {bam.fasta.name} (blood); other.fa (skin) · Model: bundled, "
    )
    assert {"lod_goal", "absent_below"} <= set(page.get_texts("#versions dt"))


def test_phone_displays_legible_plots_and_centers_the_pileup(page, browser, report_path):
    with page.emulate_device(390, 844):
        page = ReportPage(browser, report_path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert min(image["width"] for image in page.get_bounds("figure img")) >= 360
        assert min(image["width"] for image in page.get_bounds("figure.full-width img")) >= 900
        (image,) = page.get_bounds(".pileup img")
        site_fraction = page.evaluate(
            "calls.dataset.pileupSiteX / document.querySelector('.pileup img').naturalWidth"
        )
        assert image["width"] >= 900
        assert image["left"] + site_fraction * image["width"] == pytest.approx(390 / 2, abs=20)
