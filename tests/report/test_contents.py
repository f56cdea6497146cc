"""The report's input handling and summary text, without a browser."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from smalti.core.errors import InputError
from smalti.report import call_table
from smalti.report.formatting import format_base_count, format_list, format_number
from smalti.report.summary import group_problems
from tests.calling.calls import run_mosaic
from tests.report.support import list_findings, read_results, render_report, write_run_file, write_sample


def test_summary_states_call_counts_vafs_and_sensitivity(tmp_path):
    calls = [
        {"alt_count": 4, "gene": "TSC1", "region": "intronic"},
        {"alt_count": 50},
        {"alt_count": 90, "filter": "LowQual"},
    ]
    write_sample(tmp_path, "a", calls)
    write_sample(tmp_path, "b", [{"alt_count": 10, "gene": "MTOR", "region": "exonic"}], detection_limit=0.02)
    write_sample(tmp_path, "c", detection_limit=None)
    assert list_findings(tmp_path) == [
        "3 mosaic calls in 3 samples. Calls per sample: 0 to 2. VAF: 2% to 25%. "
        "No VAF reaches 95% sensitivity. "
        "At callable bases, SNV sensitivity is 70% at 5% VAF and 100% at 20% VAF.",
        "1 call in coding exons or splice sites. In MTOR.",
    ]


def test_summary_leads_with_lod95_and_names_the_targets_that_fall_short(tmp_path):
    targets = {
        "target_count": 5,
        "target_count_below_goal": 1,
        "targets_below_goal": ["GENE5"],
        "lod_goal": 0.1,
    }
    write_sample(tmp_path, "a", lod95=0.02, max_vaf95=0.35)
    write_sample(tmp_path, "b", **targets)
    (finding,) = list_findings(tmp_path)
    assert (
        "reaches 95% at a VAF of 2%, and at no VAF in 1 sample. In b, mosaicism is not excluded in GENE5."
        in finding
    )
    assert read_results(tmp_path).samples[1].targets_below_goal[0]["name"] == "GENE5"


def test_summary_of_an_empty_call_set_states_low_sensitivity(tmp_path):
    sensitivity_row = {"fraction": 0.2, "sensitivity": 0.12, "sensitivity_lo": 0.1, "sensitivity_hi": 0.2}
    write_sample(tmp_path, "a", detection_limit=None, sensitivity=[sensitivity_row])
    assert list_findings(tmp_path) == [
        "No mosaic call in a. No VAF reaches 95% sensitivity. "
        "At callable bases, SNV sensitivity is 12% at 20% VAF. Sensitivity is at most 12% at any VAF."
    ]


def test_rare_warning_precedes_repeats_of_a_common_warning(tmp_path):
    for index in range(8):
        write_sample(tmp_path, f"S{index}", warnings=[f"{index}.5% contamination."])
    write_sample(tmp_path, "S8", warnings=["Allelic imbalance."])
    subjects = [group.subjects for group in group_problems(read_results(tmp_path))]
    assert subjects[:3] == [["S0"], ["S8"], ["S1"]]


def test_report_is_independent_of_thread_count(tmp_path):
    for call_count in range(5):
        write_sample(tmp_path, f"S{call_count}", [{"alt_count": 3 + index} for index in range(call_count)])
    assert render_report(tmp_path) == render_report(tmp_path, threads=3)


def test_report_of_a_failed_run_redacts_credentials(tmp_path):
    url = "https://me:hunter2@example.org/a.bam?Signature=hunter3"
    write_run_file(tmp_path, failures={"a": f"{url}: cannot be read"}, parameters={"vcf": [url], "k": 5})
    html = render_report(tmp_path)
    assert "No sample or cohort of this run completed" in html
    assert html.count("https://example.org/a.bam") == 2
    assert "hunter" not in html


def test_pileup_file_replaces_the_tsv_unless_it_is_stale(called_sample, tmp_path):
    calls, _ = called_sample
    for suffix in (".qc.json", ".pileups.parquet"):
        shutil.copy(calls.get_sidecar_path(suffix), tmp_path)
    assert all(read_results(tmp_path).samples[0].calls["has_pileup"].to_pylist())
    write_sample(tmp_path, "calls", [{}])
    (sample,) = read_results(tmp_path).samples
    assert sample.calls["has_pileup"].to_pylist() == [False]
    assert "Run pileups again" in sample.problems[0].message


def test_versions_are_written_as_yaml(tmp_path):
    write_run_file(tmp_path, versions={"Nextflow": "25.10"})
    render_report(tmp_path, versions=tmp_path / "versions.yml")
    assert '"Nextflow": "25.10"' in (tmp_path / "versions.yml").read_text().splitlines()


def test_sample_name_may_equal_the_stem_of_another_output(tmp_path):
    for name in ("calls", "evaluation", "run"):
        write_sample(tmp_path, name, [{}])
    headlines = [finding.partition(".")[0] for finding in list_findings(tmp_path)]
    assert headlines == ["3 mosaic calls in 3 samples"]


def test_duplicate_sample_names_are_disambiguated_by_path(tmp_path):
    for run_name in ("old", "new"):
        write_sample(tmp_path / run_name, "a")
    expected_names = [f"a ({tmp_path}/{run_name}/a)" for run_name in ("new", "old")]
    assert [sample.name for sample in read_results(tmp_path).samples] == expected_names


def test_alleles_recurrent_in_unrelated_individuals_are_flagged(called_sample, tmp_path):
    calls, bam = called_sample
    options = {"fasta": bam.fasta, "candidates": bam.path.with_name("sites.vcf")}
    for name in ("=a", "b"):
        run_mosaic("call", bam.path, sample=name, out=tmp_path / f"{name}.vcf.gz", **options)
    run_mosaic("table", *tmp_path.glob("*.vcf.gz"), out=tmp_path / "calls.tsv")
    contents = read_results(tmp_path)
    columns = call_table.build_call_columns(contents.samples, contents.carrier_counts)
    expected_count = 2 * len(calls.passing_sites)
    assert columns["unrelated_carriers"].count(1) == expected_count
    assert (
        f"{expected_count} calls also pass in unrelated individuals" in group_problems(contents)[-1].message
    )


def test_row_limit_truncates_only_the_largest_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(call_table, "MAX_CALL_COUNT", 20)
    write_sample(tmp_path, "a", [{"qual": qual} for qual in range(100)])
    write_sample(tmp_path, "b", [{"qual": 1}] * 3)
    contents = read_results(tmp_path)
    assert call_table.build_call_columns(contents.samples, {})["qual"] == [*range(99, 82, -1), 1, 1, 1]
    assert "limited to 20 records" in group_problems(contents)[0].message


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("a.qc.json", "{", "cannot be read as JSON"),
        ("a.qc.json", "[]", "expected a JSON object, found list"),
        ("a.qc.json", "{}", "missing required key 'sample'"),
        ("a.qc.json", json.dumps({"format_version": 2}), "expected at most 1, found 2"),
        ("a.tsv", "chrom,pos\n1,2\n", "column '?chrom"),
        ("a.tsv", "", "cannot be read as a table of calls"),
        ("a.pileups.parquet", "PAR1", "cannot be read as Parquet"),
    ],
)
def test_corrupt_file_is_named_and_no_report_is_written(tmp_path, file_name, content, expected_message):
    write_sample(tmp_path, "a", [{}])
    (tmp_path / file_name).write_text(content)
    with pytest.raises(InputError, match=f"{file_name}: .*{expected_message}"):
        render_report(tmp_path)
    assert not (tmp_path / "report.html").exists()


def test_missing_or_inconsistent_results_are_rejected(tmp_path):
    with pytest.raises(InputError, match="contains no results"):
        read_results(tmp_path)
    with pytest.raises(InputError, match="no such file or directory"):
        read_results(tmp_path / "missing")
    write_sample(tmp_path, "a", [{}], **{"pass": 2})
    with pytest.raises(InputError, match="PASS call count mismatch: expected 2, found 1"):
        read_results(tmp_path)


@given(st.floats(1e-7, 1e12))
def test_formatted_number_round_trips_to_three_digits(value):
    assert float(format_number(value).replace(",", "")) == pytest.approx(value, rel=0.00501)


@pytest.mark.parametrize(
    ("base_count", "expected"), [(0, "0 bp"), (999, "999 bp"), (999_600, "1 Mb"), (2.7e9, "2.7 Gb")]
)
def test_base_count_uses_the_largest_unit(base_count, expected):
    assert format_base_count(base_count) == expected


@pytest.mark.parametrize(
    ("names", "expected"), [("", ""), ("a", "a"), ("abcd", "a, b, c and d"), ("abcde", "a, b, c and 2 more")]
)
def test_long_list_is_abbreviated(names, expected):
    assert format_list(list(names)) == expected
