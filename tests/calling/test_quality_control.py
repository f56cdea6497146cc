"""QC metrics, and the effect of contamination, DNA damage and depth on the calls."""

import json

import numpy as np
import pysam
import pytest

from smalti.calling.output.qc_warnings import build_warnings
from smalti.calling.sample.depth import DepthModel
from smalti.calling.sample.error_rates import ErrorRates
from smalti.calling.sample.germline import estimate_germline
from smalti.calling.sample.statistics import GERMLINE_SITE, merge_statistics
from smalti.genome.bases import C, T
from tests.alignment.bams import BamBuilder
from tests.calling.calls import run_call, write_sites


def has_warning(calls, text):
    return any(text in warning for warning in calls.metrics["warnings"])


def test_metrics_of_a_clean_sample(donor):
    calls = donor.calls
    metrics = calls.metrics
    assert metrics["depth"] == pytest.approx(120, rel=0.05)
    assert metrics["callable_bases"] == sum(end - start for _, start, end in calls.read_callable_intervals())
    assert metrics["callable_bases"] == pytest.approx(118_000, rel=0.03)
    assert metrics["contamination"] == 0
    assert metrics["oxidation"] < 1e-4
    assert metrics["records"] == sum(metrics["by_filter"].values()) == sum(metrics["by_class"].values())
    assert (metrics["records"], metrics["pass"]) == (len(calls.records), len(calls.passing_sites))
    assert metrics["warnings"] == []
    multiqc = json.loads(calls.get_sidecar_path("_mqc.json").read_text())
    assert multiqc["data"]["donor"]["depth"] == metrics["depth"]
    assert multiqc["data"]["donor"].keys() <= multiqc["headers"].keys()
    assert metrics["settings"]["model"].startswith("bundled, digest ")
    assert (metrics["settings"]["rates"], metrics["settings"]["lod_goal"]) == ("bundled", "0.1")


@pytest.mark.parametrize("depth", [30, 60, 200])
def test_clean_genome_has_no_warning(simulate_sample, depth):
    metrics = simulate_sample({"chr1": 30_000}, depth=depth).calls.metrics
    assert (metrics["assay"], metrics["warnings"]) == ("genome", [])


def test_clean_panel_has_no_warning_and_its_contamination_is_not_assessed(simulate_sample, tmp_path):
    regions_path = tmp_path / "panel.bed"
    regions_path.write_text("chr1\t1000\t4000\tGENE\n")
    metrics = simulate_sample({"chr1": 5000}, depth=400).run_call(regions=regions_path).metrics
    assert (metrics["contamination_assessed"], metrics["warnings"]) == (False, [])


@pytest.mark.parametrize(
    ("overrides", "expected_cause"),
    [
        ({"assay": "targeted", "depth": 30, "callable_depth": 30}, "the depth of 30x: sequence"),
        ({"contamination": 0.2, "contamination_used": 0.2}, "cause is contamination: sequence"),
        ({"error_rate": 0.02}, "a base error rate of 2.00%"),
        ({}, "train a network on this assay"),
    ],
)
def test_warning_of_low_sensitivity_names_its_cause(donor, overrides, expected_cause):
    insensitive = {"detection_limit": None, "sensitivity": [{"fraction": 0.2, "sensitivity": 0.3}]}
    warning = build_warnings(donor.calls.metrics | insensitive | overrides, has_regions=False)[-1]
    assert "at most 30% of the spike-in SNVs pass, at a VAF of 20%" in warning
    assert expected_cause in warning


def test_warning_of_zero_sensitivity_names_no_vaf(donor):
    insensitive = {"detection_limit": None, "sensitivity": [{"fraction": 0.01, "sensitivity": 0.0}]}
    warning = build_warnings(donor.calls.metrics | insensitive, has_regions=False)[-1]
    assert "(no spike-in SNV passes)" in warning


@pytest.fixture(scope="module")
def contaminated_sample(simulate_sample):
    return simulate_sample({"chr1": 60_000}, [0.25] * 10, depth=300, contamination=0.06)


def test_contamination_is_estimated_and_filtered(contaminated_sample):
    calls = contaminated_sample.calls
    assert calls.metrics["contamination"] == pytest.approx(0.06, rel=0.5)
    assert has_warning(calls, "another individual")
    assert len(calls.passing_sites - contaminated_sample.mosaics.keys()) <= 1
    assert len(calls.passing_sites & contaminated_sample.mosaics.keys()) >= 8


def test_contamination_option_of_zero_calls_the_alleles_of_a_mixture(contaminated_sample):
    calls = contaminated_sample.run_call(contamination=0)
    assert len(calls.passing_sites - contaminated_sample.mosaics.keys()) >= 10
    assert calls.metrics["contamination_used"] == 0 < calls.metrics["contamination"]


def test_contamination_is_estimated_with_supplied_candidates(contaminated_sample, tmp_path):
    candidates = write_sites(tmp_path / "sites.vcf", contaminated_sample.mosaics)
    calls = contaminated_sample.run_call(candidates=candidates)
    assert calls.metrics["contamination"] == pytest.approx(0.06, rel=0.5)


def test_two_percent_contamination_is_estimated_in_real_reads(real_data, tmp_path):
    directory = real_data / "reads" / "platinum_three_sv_loci"
    subsampled_bam = str(tmp_path / "subsampled.bam")
    merged_bam = str(tmp_path / "merged.bam")
    mixed_bam = str(tmp_path / "mixed.bam")
    estimates = []
    for sample, contaminant in (("NA12878", "NA12889"), ("NA12890", "NA12878"), ("NA12890", "NA12889")):
        pysam.view(
            "-u",
            "-s",
            "7.02",
            "-o",
            subsampled_bam,
            str(directory / f"{contaminant}.bam"),
            catch_stdout=False,
        )
        pysam.merge("-u", "-f", "-o", merged_bam, str(directory / f"{sample}.bam"), subsampled_bam)
        pysam.addreplacerg("-r", f"ID:1\tSM:{sample}", "-o", mixed_bam, merged_bam, catch_stdout=False)
        pysam.index(mixed_bam)
        calls = run_call(mixed_bam, directory / "ref.fa.gz", tmp_path / "calls.vcf.gz")
        assert len(calls.passing_sites) <= 1
        estimates.append(calls.metrics["contamination"])
    # 110 kb has about 12 contaminant fragments at homozygous sites, so a single estimate is imprecise.
    assert 0.01 < np.median(estimates) < 0.04


@pytest.mark.parametrize(
    ("relative_path", "assay"),
    [("hg002_linked_chr20/HG002.bam", "genome"), ("na12878_exome/NA12878.bam", "targeted")],
)
def test_noise_in_real_reads_is_not_reported_as_contamination(real_data, tmp_path, relative_path, assay):
    reads = real_data / "reads" / relative_path
    metrics = run_call(reads, reads.with_name("ref.fa.gz"), tmp_path / "calls.vcf.gz").metrics
    assert (metrics["contamination"], metrics["assay"]) == (0, assay)


@pytest.mark.parametrize("depth", [30, 500])
@pytest.mark.parametrize("contamination", [0, 0.005, 0.02, 0.1])
def test_contamination_is_recovered_from_many_germline_sites(depth, contamination):
    rng = np.random.default_rng(0)
    site_count = 12_000
    # A neutral frequency spectrum, weighted by the probability that the sample is homozygous.
    allele_frequency = np.sqrt(rng.random(site_count))
    contaminant_ref_fraction = contamination * rng.binomial(2, 1 - allele_frequency) / 2
    is_heterozygous = np.arange(site_count) % 5 < 3
    sites = np.zeros(site_count, GERMLINE_SITE)
    sites["depth"] = rng.poisson(depth, site_count)
    sites["ref"] = C
    sites["alt"] = T
    sites["is_isolated"] = True
    sites["ref_count"] = rng.binomial(
        sites["depth"], np.where(is_heterozygous, 0.5, contaminant_ref_fraction + 1e-4)
    )
    sites["alt_count"] = sites["depth"] - sites["ref_count"]
    statistics = merge_statistics([])._replace(germline_sites=sites[sites["alt_count"] >= sites["ref_count"]])
    estimate = estimate_germline(statistics, ErrorRates(statistics), is_uniform_coverage=True)
    assert estimate.noise.contamination == pytest.approx(contamination, rel=0.35)


def test_one_mosaic_per_kilobase_is_not_reported_as_contamination(simulate_sample):
    sample = simulate_sample({"chr1": 60_000}, [0.05, 0.1] * 30, depth=250)
    assert sample.calls.metrics["contamination"] == 0
    assert len(sample.calls.passing_sites & sample.mosaics.keys()) >= 0.75 * 60


def test_oxidation_is_estimated_and_filtered(simulate_sample):
    sample = simulate_sample({"chr1": 40_000}, [0.15] * 10, depth=200, oxidation=0.01)
    calls = sample.calls
    assert calls.metrics["oxidation"] == pytest.approx(0.01, rel=0.3)
    assert has_warning(calls, "oxidation")
    assert not has_warning(calls, "deamination")
    assert calls.metrics["records"] > 1000
    assert calls.passing_sites <= sample.mosaics.keys()
    assert len(calls.passing_sites) >= 8


@pytest.mark.parametrize("has_both_orientations", [True, False])
def test_orientation_bias_is_damage_only_if_both_orientations_are_sequenced(tmp_path, has_both_orientations):
    bam = BamBuilder(tmp_path, 400)
    damage = {position: "T" for position in range(100, 200, 5) if bam.sequence[position] == "C"}
    for index in range(100):
        bam.add_read(
            100, damage if index % 10 == 0 else {}, is_reverse=has_both_orientations and index % 2 == 1
        )
    deamination_rate = run_call(*bam.write(), tmp_path / "calls.vcf.gz").metrics["deamination"]
    assert deamination_rate > 1e-3 if has_both_orientations else deamination_rate < 1e-4


def test_reported_sensitivity_matches_that_of_true_variants(simulate_sample):
    sample = simulate_sample({"chr1": 100_000}, [0.03, 0.1] * 70, depth=100)
    calls = sample.calls
    reported = {row["fraction"]: row["sensitivity"] for row in calls.metrics["sensitivity"]}
    for vaf in (0.03, 0.1):
        is_detected = [
            site in calls.passing_sites
            for site, true_vaf in sample.mosaics.items()
            if abs(true_vaf - vaf) < 1e-6
        ]
        assert reported[vaf] == pytest.approx(np.mean(is_detected), abs=0.2)
    assert reported[0.01] < 0.1 < 0.7 < reported[0.2]
    assert calls.metrics["detection_limit"] == min(
        vaf for vaf, sensitivity in reported.items() if sensitivity >= 0.5
    )


def test_spike_ins_do_not_affect_the_records(donor, tmp_path):
    calls = donor.run_call(tmp_path / "calls.vcf.gz", seed=1)
    assert calls.metrics["sensitivity"] != donor.calls.metrics["sensitivity"]
    assert calls.format_records() == donor.calls.format_records()


def test_low_depth_gives_a_warning_about_negative_results(simulate_sample):
    calls = simulate_sample({"chr1": 30_000}, depth=15).calls
    assert calls.metrics["detection_limit"] is None
    assert has_warning(calls, "negative result does not exclude mosaicism. The cause is the depth of 1")


@pytest.mark.parametrize(
    ("depth_model", "normal_depths", "abnormal_depths"),
    [(DepthModel(60, 8, True), [45, 60, 80], [10, 120]), (DepthModel(60, 0, False), [10, 120, 250], [400])],
    ids=["genome", "targeted"],
)
def test_abnormal_depth_depends_on_the_assay(depth_model, normal_depths, abnormal_depths):
    coverage = np.array(normal_depths + abnormal_depths)
    is_abnormal = depth_model.is_abnormal("chr1", coverage, np.full(len(coverage), 2))
    assert coverage[is_abnormal].tolist() == abnormal_depths
