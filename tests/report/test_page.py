"""The report's behaviour in headless Chromium."""

import json
import random
import shlex

from selenium.webdriver import Keys

from tests.report.support import write_run_file, write_sample


def test_page_displays_plots_and_pileups_without_network_requests(open_report, browser, called_sample):
    calls, _ = called_sample
    browser.get_log("performance")  # discards earlier events
    page = open_report(calls.vcf)
    assert page.find_element("#findings a").text == f"{len(calls.passing_sites)} mosaic calls in blood"
    assert page.get_texts("figcaption b")[-2:] == ["VAF distribution", "Spectrum"]
    top_call = max((calls.by_site[site] for site in calls.passing_sites), key=lambda record: record.qual)
    pileup_image = page.find_element(".detail img")
    assert pileup_image.get_attribute("alt") == f"The pileup of blood at chr1:{top_call.pos}"
    assert pileup_image.size["height"] > 300
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    urls = [
        event["params"]["request"]["url"]
        for event in events
        if event["method"] == "Network.requestWillBeSent"
    ]
    assert [url for url in urls if not url.startswith(("blob:", "data:"))] == [browser.current_url]


def test_row_expands_to_its_pileup_by_mouse_and_keyboard(open_report, browser, called_sample):
    calls, _ = called_sample
    browser.get("about:blank")
    page = open_report(calls.vcf)
    browser.execute_script(
        "const original = showSvg; showSvg = (image, svg) => original(image, window.lastSvg = svg)"
    )
    page.sort_by("Position")
    positions = [int(locus.removeprefix("chr1:")) for locus in page.get_column("Position")]
    page.click("#calls tbody tr")
    for position in positions[:3]:
        assert f">chr1:{position:,} " in browser.execute_script("return window.lastSvg")
        assert page.get_texts("[aria-expanded=true] > :nth-child(2)") == [f"chr1:{position}"]
        page.press_key(Keys.DOWN)
    page.press_key(Keys.ENTER)
    assert not page.get_texts(".detail")


def generate_call(rng, index):
    ref, alt = rng.choice(["CT", "GA", "CA"])
    return {
        "chrom": rng.choice(["chr1", "chr2", "chr10"]),
        "pos": rng.randrange(1, 10 ** rng.randint(2, 8)),
        "ref": ref,
        "alt": alt,
        "context": f"A{ref}G",
        "qual": rng.choice([0.5, 9, 80, 700]) + index,
        "alt_count": rng.choice([4, 14, 40]),
        "gene": rng.choice([None, "MTOR", "PIK3CA"]),
        "filter": "PASS" if index < 30 else "LowQual",
    }


def test_call_table_sorts_filters_and_paginates(open_report, tmp_path):
    rng = random.Random(0)
    calls = []
    for sample in ("S2", "S10"):
        sample_calls = [generate_call(rng, index) for index in range(40)]
        write_sample(tmp_path, sample, sample_calls)
        calls += [call | {"sample": sample} for call in sample_calls]
    passing_calls = [call for call in calls if call["filter"] == "PASS"]
    page = open_report(tmp_path)

    quals = sorted(call["qual"] for call in passing_calls)
    assert list(map(float, page.get_column("QUAL"))) == quals[::-1][:20]
    page.sort_by("QUAL")
    page.click("[name=next]")
    assert list(map(float, page.get_column("QUAL"))) == quals[20:40]
    page.sort_by("Position")
    sorted_calls = sorted(
        passing_calls, key=lambda call: (int(call["chrom"].removeprefix("chr")), call["pos"])
    )
    assert page.get_column("Position") == [f"{call['chrom']}:{call['pos']}" for call in sorted_calls[:20]]
    for first_gene in ("MTOR", "PIK3CA"):  # calls without a gene sort last in both directions
        page.sort_by("Gene")
        assert page.get_column("Gene")[0] == first_gene

    for filters, is_expected in (
        ({"search": "mtor s10"}, lambda call: (call["gene"], call["sample"]) == ("MTOR", "S10")),
        ({"search": "chr1"}, lambda call: call["chrom"] == "chr1"),
        ({"search": "1:1-10,000"}, lambda call: call["chrom"] == "chr1" and call["pos"] <= 10_000),
        ({"sample": "S2", "minQual": "80"}, lambda call: call["sample"] == "S2" and call["qual"] >= 80),
        ({"variantType": "C>T"}, lambda call: call["ref"] + call["alt"] in ("CT", "GA")),
        ({"minVaf": "7", "maxVaf": "7"}, lambda call: call["alt_count"] == 14),
    ):
        expected_count = sum(map(is_expected, passing_calls))
        assert 0 < page.count_matches(**filters) == expected_count < len(passing_calls), filters
    assert page.count_matches(records="PASS and next best") == len(calls)
    assert page.count_matches(search="no such gene") == 0


def test_sample_table_sorts_and_displays_one_panel(open_report, tmp_path):
    for name, call_count in (("S10", 9), ("S2", 11), ("S1", 0)):
        write_sample(tmp_path, name, [{"count_odds": float("inf")}] * call_count)
    page = open_report(tmp_path)
    assert page.get_column("Sample", "samples") == ["S1", "S2", "S10"]
    page.sort_by("PASS calls", "samples")
    assert page.get_column("PASS calls", "samples") == ["11", "9", "0"]
    page.click("#samples tbody tr:nth-child(2)")
    assert page.get_texts(".panel:not([hidden]) h3") == ["S10"]
    page.click(".panel:not([hidden]) .show-calls")
    assert page.get_column("Sample") == ["S10"] * 9


def test_user_supplied_text_is_escaped(open_report, tmp_path):
    text = "</script><img src=x><b>\"é'&amp;{{7*7}}$x$<!--"
    write_sample(tmp_path, "a", [{"chrom": text, "gene": text}], sample=text, warnings=[text])
    write_sample(tmp_path, "b")
    write_run_file(tmp_path, failures={text: text}, parameters={text: text})
    page = open_report(tmp_path, title=text)
    page.click("#calls tbody tr")
    assert page.browser.title == page.find_element("h1").text == text
    assert page.get_texts("#problems b") == [text, text]
    assert page.get_column("Sample", "samples") == [text, "b"]
    assert page.get_column("Sample") == page.get_column("Gene") == [text]
    assert page.get_column("Position") == [f"{text}:1"]
    assert shlex.split(page.find_element(".detail code").text)[6] == f"{text}:1:C:T"
    assert text in page.get_texts("#versions dd")
    assert not page.get_texts("img[src=x]")


def test_failures_precede_warnings_on_the_first_screen(open_report, tmp_path):
    for index in range(12):
        write_sample(tmp_path / "mosaic", f"S{index}", warnings=["Low depth.", f"{index}% contamination."])
    write_run_file(tmp_path, failures={"S99": "S99.bam: is corrupt"})
    page = open_report(tmp_path)
    assert page.find_element("#findings a").text == "No mosaic call in 12 samples"
    assert page.get_texts("#problems b")[:2] == ["S99", "S0, S1, S2 and 9 more"]
    assert page.find_element("#problems .critical p").text == "Failed: S99.bam: is corrupt"
    summary_bounds = page.find_element("#summary").rect
    assert summary_bounds["y"] + summary_bounds["height"] < 720
    assert page.find_element("#calls tbody").text == "There are no records."
