import pytest

from tests.alignment.bams import BamBuilder
from tests.calling.calls import call_sites, run_mosaic
from tests.report.browser import ReportPage, is_chromium_installed, start_browser


@pytest.fixture(scope="session")
def called_sample(tmp_path_factory):
    """The calls of a sample at 30 sites, with pileup plots, and the sample's BAM."""
    bam = BamBuilder(tmp_path_factory.mktemp("called_sample"), 9500)
    sites = [bam.cover_site(300 * index, 100 + index, 3 + index) for index in range(1, 31)]
    calls = call_sites(bam, sites, sample="blood")
    run_mosaic("pileups", bam.path, fasta=bam.fasta, calls=calls.vcf)
    return calls, bam


@pytest.fixture(scope="session")
def browser():
    if not is_chromium_installed():
        pytest.skip("needs chromium and chromedriver")
    with start_browser() as browser:
        yield browser


@pytest.fixture
def open_report(browser, tmp_path):
    """A function that writes a report and opens it. The test fails if the browser logs any message."""

    def open_report(*input_paths, **options):
        run_mosaic("report", *input_paths, out=tmp_path / "report.html", **options)
        return ReportPage(browser, tmp_path / "report.html")

    yield open_report
    assert browser.get_log("browser") == []
