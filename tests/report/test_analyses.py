"""The report of the actual outputs of `recount`, `spectrum`, `fit`, `compare` and training."""

import html
import json
import re
import shutil

import numpy as np
import pytest

from smalti.cli.rates import app as rates_app
from smalti.core.errors import InputError
from smalti.rates.contexts import list_contexts
from smalti.rates.counts import CountTable, write_counts
from smalti.rates.prior import HUMAN_MODEL_PATH
from smalti.report.contents import build_result_plots
from smalti.report.summary import ProblemGroup, group_problems
from smalti.training.metrics import Evaluation, Predictions, write_evaluations
from tests.alignment.bams import BamBuilder
from tests.calling.calls import run_mosaic, write_sites
from tests.report.support import list_findings, read_results, render_report


@pytest.fixture(scope="module")
def tissues(tmp_path_factory):
    """Two BAMs, with one shared variant and one private to the first, and a VCF of both variants."""
    bams = [BamBuilder(tmp_path_factory.mktemp("tissue")) for _ in range(2)]
    for bam, alt_count in zip(bams, (30, 0), strict=True):
        sites = [bam.cover_site(500, 170, 30), bam.cover_site(1500, 200 - alt_count, alt_count)]
        bam.write()
    return *bams, write_sites(bams[0].path.with_name("sites.vcf"), sites)


def test_tissue_table_has_a_column_per_sample(tissues, tmp_path):
    first_bam, second_bam, sites_path = tissues
    arguments = (first_bam.path, second_bam.path, "--sample=-blood", "--sample=skin: left")
    run_mosaic("recount", *arguments, fasta=first_bam.fasta, sites=sites_path, out=tmp_path / "p.vcf.gz")
    assert list_findings(tmp_path) == [
        "1 variant in more than one tissue. Of 2 variants recounted in every sample of p."
    ]
    (individual,) = read_results(tmp_path).individuals
    cells = [[(tissue["status"], tissue["af"]) for tissue in row["tissues"]] for row in individual.variants]
    assert cells == [[("present", 0.15)] * 2, [("present", 0.15), ("absent", 0)]]
    assert "skin: left" in render_report(tmp_path)

    summary_path = tmp_path / "p.tissues.json"
    swap_fields = {
        "pairs": [{"a": "a", "b": "b", "sites": 90, "discordant": 40, "verdict": "swap"}],
        "warnings": ["Swapped"],
    }
    summary_path.write_text(json.dumps(json.loads(summary_path.read_text()) | swap_fields))
    assert group_problems(read_results(tmp_path)) == [ProblemGroup(["p"], "Swapped", is_critical=True)]
    shutil.copy(summary_path, tmp_path / "q.tissues.json")
    shutil.copy(tmp_path / "p.tsv", tmp_path / "q.tsv")
    assert render_report(tmp_path).count(">Swap<") == 4  # each individual's overview row and panel


def test_amplicon_validation_is_summarized(tissues, tmp_path):
    sample_bam, control_bam, sites_path = tissues
    options = {"sample": "a", "control": control_bam.path, "fasta": sample_bam.fasta, "sites": sites_path}
    run_mosaic("recount", sample_bam.path, out=tmp_path / "p.vcf.gz", **options)
    assert list_findings(tmp_path)[0].startswith("1 of 2 variants validated")
    assert render_report(tmp_path).count(">Yes<") == 1


def test_spectrum_is_attached_to_its_sample_and_is_not_a_cohort(called_sample, tmp_path):
    calls, bam = called_sample
    bed_path = tmp_path / "regions.bed"
    bed_path.write_text("chr1\t0\t9500\tall\n")
    for name in ("a group", "blood"):
        run_mosaic(
            "spectrum", calls.vcf, fasta=bam.fasta, regions=bed_path, features=bed_path, out=tmp_path / name
        )
    contents = read_results(calls.vcf, tmp_path)
    assert contents.samples[0].spectrum.name == "blood"
    assert [group.name for group in contents.groups] == ["a group"]
    assert contents.groups[0].enriched_features[0]["observed"] == len(calls.passing_sites)
    assert contents.cohorts == contents.comparisons == []
    plots = build_result_plots(tmp_path / "blood.spectrum.json")
    assert [plot.title for plot in plots] == ["Spectrum", "blood over germline"]
    assert "Calls in genomic features" in render_report(tmp_path)


def test_training_summary_uses_the_trained_model_on_the_test_split(tmp_path):
    def build_evaluation(model_name, split, threshold):
        scores = np.arange(100.0)
        predictions = Predictions(
            scores >= 60, scores, scores >= threshold, 30 + scores, np.full(100, 0.1), np.full(100, "SNV")
        )
        return Evaluation(model_name, split, predictions)

    evaluations = [
        build_evaluation("best.safetensors", "validation", 61),
        build_evaluation("best.safetensors", "test", 50),
        build_evaluation("init: default", "test", 62),
    ]
    write_evaluations(evaluations, tmp_path)
    assert "(test), init: default passes 38 and 0." in list_findings(tmp_path)[0]

    summary = {"architecture": "compact", "init": "default", "epochs": 1, "best_epoch": 1, "warnings": []}
    (tmp_path / "training.json").write_text(json.dumps(summary | {"examples": {"test": {}}, "left_out": {}}))
    header = "epoch train_loss validation_loss accuracy f1 mcc roc_auc average_precision best"
    history_lines = [header, "0  1 1 1 1 1 1 false", "1 1 1 1 1 1 1 1 true", ""]
    (tmp_path / "history.tsv").write_text("\n".join(history_lines).replace(" ", "\t"))
    assert list_findings(tmp_path) == [
        "A trained network: compact. Epoch 1 of 1 was selected. Of 40 mosaics and 60 other sites (test), "
        "best.safetensors passes 40 and 10. The initial model passes 38 and 0."
    ]
    assert render_report(tmp_path).count("<figure") == 6


def build_counts(cpg_multiplier, k=3):
    """Return a million sites per context at a rate of 0.001, times `cpg_multiplier` for `[C>T]G`."""
    counts = CountTable.zeros(k)
    counts.sites[:] = 10**6
    counts.mutations[:] = 1000
    for ref in (0, 1):
        counts.mutations[ref, :, ref] = 0
    contexts, refs, nodes = list_contexts(k)
    is_cpg = np.char.endswith(contexts, b"CG")
    counts.mutations[refs[is_cpg], nodes[is_cpg], "ACGT".index("T")] *= cpg_multiplier
    return counts


def run_rates_command(*arguments):
    rates_app(list(map(str, arguments)), standalone_mode=False)


def test_simulated_shifts_and_differences_are_summarized_and_plotted(tmp_path):
    north_path = tmp_path / "north.parquet"
    south_path = tmp_path / "south.parquet"
    for model_path, cpg_multiplier in ((north_path, 5), (south_path, 1)):
        counts_path = model_path.with_suffix(".counts.parquet")
        write_counts(build_counts(cpg_multiplier), counts_path)
        run_rates_command("fit", counts_path, "--out", model_path, "--plot", model_path.with_suffix(".svg"))
    output_arguments = ("--out", tmp_path / "any name.parquet", "--plot", tmp_path / "ratios.svg")
    run_rates_command("compare", north_path, south_path, *output_arguments)
    cohort_finding, comparison_finding = list_findings(tmp_path)
    assert "The strongest shift is [C>T]G, at 2.5" in cohort_finding
    assert cohort_finding.endswith("in north.")
    assert comparison_finding.startswith("north and south differ")
    assert "No context shifts a rate significantly" in list_findings(south_path)[0]
    assert "north over south" in (tmp_path / "ratios.svg").read_text()
    assert "north versus south" in render_report(tmp_path)
    (comparison,) = read_results(tmp_path).comparisons
    plotted_labels = re.findall(r">(\w*\[\w&gt;\w\]\w*)<", (tmp_path / "ratios.svg").read_text())
    assert list(map(html.unescape, plotted_labels)) == [edge["name"] for edge in comparison.top_edges] != []

    run_mosaic("plot", north_path, out=tmp_path / "replotted.svg")
    assert (tmp_path / "replotted.svg").read_text() == (tmp_path / "north.svg").read_text()
    with pytest.raises(InputError, match=r"contains 3 results .* specify the file of one"):
        build_result_plots(tmp_path)


def test_shipped_rate_model_is_rendered(tmp_path):
    shutil.copy(HUMAN_MODEL_PATH, tmp_path)
    assert "Mutation rates of human" in render_report(tmp_path)
