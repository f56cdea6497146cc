"""The command reference is current, and the manual's links and source paths resolve."""

import re
from pathlib import Path

import pytest

from tools.write_command_reference import REFERENCE_PATH, escape_markdown, format_reference, format_table

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/**/*.md")])

for_each_page = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY_ROOT))
)


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def read_anchors(page):
    """Return the anchors that GitHub generates for the page's headings."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_broken_links(page):
    broken_links = []
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", read_prose(page)):
        relative_path, _, anchor = link.partition("#")
        target = page.parent / relative_path if relative_path else page
        if not target.exists() or (anchor and anchor not in read_anchors(target)):
            broken_links.append(link)
    return broken_links


def test_command_reference_is_current():
    assert REFERENCE_PATH.read_text() == format_reference(), "run tools/write_command_reference.py"


def test_help_text_is_not_interpreted_as_markup():
    help_text = escape_markdown("even|odd,\n<name> or `*.vcf`")
    assert format_table(["help"], [[help_text]]).splitlines()[2] == r"| even\|odd, \<name> or `*.vcf` |"


@for_each_page
def test_relative_links_and_anchors_resolve(page):
    assert find_broken_links(page) == []


def test_link_check_reports_missing_files_and_anchors(tmp_path):
    (tmp_path / "other.md").write_text("## QUAL, and `PASS`\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Title\n[a](#title) [b](other.md#qual-and-pass) [c](https://example.org/page) "
        "[d](missing.md) [e](other.md#comment) [f](#missing)"
    )
    assert find_broken_links(page) == ["missing.md", "other.md#comment", "#missing"]


@for_each_page
def test_source_paths_exist(page):
    paths = re.findall(r"(?<=[` ])(?:benchmarks|bin|tests|tools)/[\w./*-]*[\w*]", page.read_text())
    assert [path for path in paths if not any(REPOSITORY_ROOT.glob(path))] == []
