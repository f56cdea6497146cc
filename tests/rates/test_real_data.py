"""Counting and fitting on public human data, against Baymer's outputs and published findings."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pysam
import pytest

from smalti.rates.analysis.compare import compare_models
from smalti.rates.analysis.evaluate import compute_log_likelihood, estimate_ml_rates
from smalti.rates.contexts import MUTATION_TYPES
from smalti.rates.counts import read_counts
from smalti.rates.inference.fit import FitOptions, compute_converged_fraction, fit_model
from smalti.rates.model import read_model
from smalti.rates.prior import HUMAN_MODEL_PATH
from tests.rates.plain_counting import SyntheticRecord, count_contexts
from tests.rates.support import convert_to_counters, find_edge, run_rates, write_bed, write_vcf
from tools.fit_human_rates import complete_model, fit_tree


def test_upper_case_site_counts_equal_baymers(real_data, tmp_path):
    directory = real_data / "formats/baymer"
    fasta_path = tmp_path / "ancestor.fa"
    output_path = tmp_path / "counts.parquet"
    shutil.copyfile(directory / "chr1.cpg_islands.ancestral.fa", fasta_path)
    with pysam.FastaFile(str(fasta_path)) as fasta:
        intervals = [(contig, 0, fasta.get_reference_length(contig)) for contig in fasta.references]
    vcf_path = write_vcf(tmp_path / "empty.vcf", [])
    inputs = (
        "--fasta",
        fasta_path,
        "--vcf",
        vcf_path,
        "--regions",
        write_bed(tmp_path / "all.bed", intervals),
    )
    run_rates("count", *inputs, "--k", 7, "--upper-case-only", "--out", output_path)
    with (directory / "context_counts.7mer.tsv").open() as file:
        _, *rows = csv.reader(file, delimiter="\t")
    expected = {context: int(first_half) + int(second_half) for first_half, second_half, context in rows}
    site_counts, _ = convert_to_counters(read_counts(output_path))
    assert site_counts == {context: count for context, count in expected.items() if count}


def test_baymer_count_json_equals_its_tsv(real_data):
    json_counts = read_counts(real_data / "formats/baymer/5mer.ALL.EAS.cpg_islands.folded_count_dict.json")
    assert (
        json_counts.compute_digest()
        == read_counts(real_data / "counts/cpg_islands_EAS_5mer.tsv").compute_digest()
    )


def test_private_polarised_counts_match_reference_implementation(real_data, tmp_path):
    directory = real_data / "population/grch37_chr20"
    region = ("20", 1_000_000, 1_100_000)
    fasta_path = directory / "ref.fa.gz"
    vcf_path = directory / "kg_phase3_all_1-2Mb.vcf.gz"
    with pysam.FastaFile(str(fasta_path)) as fasta, pysam.VariantFile(vcf_path) as vcf:
        genome = {"20": fasta.fetch("20", 0, region[2] + 10)}
        records = [
            SyntheticRecord("20", record.pos, record.ref, record.alts, info=dict(record.info))
            for record in vcf.fetch(*region)
        ]
    inputs = (
        "--fasta",
        fasta_path,
        "--vcf",
        vcf_path,
        "--regions",
        write_bed(tmp_path / "region.bed", [region]),
    )
    options = ("--k", 7, "--ac", "AC_EUR", "--private", "--polarise")
    run_rates("count", *inputs, *options, "--out", tmp_path / "counts.parquet")
    expected_sites, expected_mutations = count_contexts(
        genome, records, 7, [region], polarise=True, population="EUR", private=True
    )
    assert expected_mutations.total() > 100
    assert convert_to_counters(read_counts(tmp_path / "counts.parquet")) == (
        expected_sites,
        expected_mutations,
    )


def test_joint_fit_agrees_with_baymers_posterior(real_data):
    counts = read_counts(real_data / "counts/cpg_islands_EAS_5mer.tsv")
    actual = fit_model(counts, FitOptions("baymer", joint=True))
    expected = read_model(real_data / "counts/cpg_islands_EAS_5mer.baymer_posterior.tsv")
    z_scores = abs(actual.columns["p_mean"] - expected.columns["p_mean"]) / expected.columns["p_sd"]
    assert np.median(z_scores) < 0.25
    assert z_scores.max() < 2
    assert compute_converged_fraction(actual) >= 0.99


@pytest.mark.parametrize(
    ("split", "min_gain"), [("EUR_7mer.sparse", 51_000), ("cpg_islands_EAS_5mer.half", 35)]
)
def test_default_prior_predicts_held_out_sites_better_than_3mers(real_data, split, min_gain):
    training_counts = read_counts(real_data / f"counts/{split}.train.tsv")
    test_counts = read_counts(real_data / f"counts/{split}.test.tsv")
    baseline, _ = compute_log_likelihood(estimate_ml_rates(training_counts, 3), test_counts)
    log_likelihood, _ = compute_log_likelihood(fit_model(training_counts).get_rates(), test_counts)
    assert log_likelihood - baseline > min_gain


def test_tcc_to_t_is_among_the_top_differences_between_eur_and_afr(real_data):
    eur_model = fit_model(read_counts(real_data / "counts/EUR_7mer.tsv").aggregate_to_level(5))
    afr_model = fit_model(read_counts(real_data / "counts/AFR_7mer.tsv").aggregate_to_level(5))
    row = find_edge(compare_models(eur_model, afr_model).slice(0, 3), "TCC", "T")
    assert row["different"]
    assert row["log_ratio"] == pytest.approx(0.44, abs=0.01)


def test_fitting_script_reproduces_the_bundled_model(real_data):
    bundled = read_model(HUMAN_MODEL_PATH)
    # Types are fitted independently, so one stands for all six.
    types = MUTATION_TYPES[-1:]
    actual_rates = fit_tree(real_data / "counts", types).columns["p_mean"]
    ratios = actual_rates / bundled.select_edges(types, bundled.k).columns["p_mean"]
    # Rounding differs between processors, which changes the accepted draws.
    assert np.sqrt(np.mean(np.log(ratios) ** 2)) < 0.005

    refitted = complete_model(
        replace(bundled, effects=None, indels=None), real_data / "population/grch37_chr20"
    )
    np.testing.assert_allclose(refitted.effects.means, bundled.effects.means, atol=0.005)
    np.testing.assert_allclose(refitted.indels.log_means, bundled.indels.log_means, atol=0.01)
    assert refitted.calibration == pytest.approx(bundled.calibration, rel=1e-4)
