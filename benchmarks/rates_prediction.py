"""The held-out likelihood of the rate models, and their agreement with the original Baymer, on real data.

python benchmarks/rates_prediction.py
"""

import shutil
from pathlib import Path

import numpy as np
import pysam
from common import COUNTS_DIRECTORY, DATA_DIRECTORY, create_temporary_directory, print_header, print_row

from smalti.rates.analysis.evaluate import compute_log_likelihood, estimate_ml_rates
from smalti.rates.counting.count import CountJob, CountOptions
from smalti.rates.counts import CountTable, read_counts
from smalti.rates.inference.fit import FitOptions, fit_model
from smalti.rates.model import read_model

BAYMER_DIRECTORY = DATA_DIRECTORY / "formats" / "baymer"
PRIORS = ("shared", "baymer")


def split_sites(
    counts: CountTable, training_fraction: float, rng: np.random.Generator
) -> tuple[CountTable, CountTable]:
    """Assign each site to the training table with probability `training_fraction`, or else to the test."""
    mutation_counts = rng.binomial(counts.mutations, training_fraction)
    unmutated_counts = rng.binomial(counts.sites - counts.mutations.sum(axis=2), training_fraction)
    site_counts = mutation_counts.sum(axis=2) + unmutated_counts
    test_counts = CountTable(counts.sites - site_counts, counts.mutations - mutation_counts)
    return CountTable(site_counts, mutation_counts), test_counts


def print_held_out_table() -> None:
    """Print each prior's gain in test log likelihood over maximum-likelihood 3-mer rates."""
    splits = {
        name: tuple(read_counts(COUNTS_DIRECTORY / f"{name}.{split}.tsv") for split in ("train", "test"))
        for name in ("EUR_7mer.sparse", "EUR_7mer.half", "cpg_islands_EAS_5mer.half")
    }
    east_asian_counts = read_counts(COUNTS_DIRECTORY / "EAS_7mer.tsv")
    for fraction in (0.002, 0.05):
        splits[f"EAS_7mer, {fraction:.1%}"] = split_sites(
            east_asian_counts, fraction, np.random.default_rng(0)
        )
    print_header("split", "training mutations", "3-mers, absolute", *PRIORS)
    for label, (training_counts, test_counts) in splits.items():
        baseline_total, _ = compute_log_likelihood(estimate_ml_rates(training_counts, 3), test_counts)
        gains = []
        for prior in PRIORS:
            total, _ = compute_log_likelihood(
                fit_model(training_counts, FitOptions(prior)).get_rates(), test_counts
            )
            gains.append(f"{total - baseline_total:,.0f}")
        print_row(label, f"{training_counts.mutations.sum():,}", f"{baseline_total:,.1f}", *gains)


def print_site_count_agreement(work_directory: Path) -> None:
    """Print the number of 7-mers whose site count equals Baymer's."""
    fasta_path = work_directory / "ancestor.fa"
    shutil.copyfile(BAYMER_DIRECTORY / "chr1.cpg_islands.ancestral.fa", fasta_path)
    bed_path = work_directory / "all.bed"
    with pysam.FastaFile(str(fasta_path)) as fasta:
        bed_path.write_text("".join(map("{}\t0\t{}\n".format, fasta.references, fasta.lengths)))
    vcf_path = work_directory / "empty.vcf"
    vcf_path.write_text("##fileformat=VCFv4.2\n")
    counts = CountJob(fasta_path, [vcf_path], CountOptions(7, upper_case_only=True), bed_path).count_all()
    rows = counts.to_table().to_pylist()
    _, *lines = (BAYMER_DIRECTORY / "context_counts.7mer.tsv").read_text().splitlines()
    expected_counts = {context: int(odd) + int(even) for odd, even, context in map(str.split, lines)}
    match_count = sum(expected_counts.get(row["context"], 0) == row["n_sites"] for row in rows)
    print_row("equal 7-mer site counts", f"{match_count:,} of {len(rows):,}")


def print_posterior_agreement() -> None:
    """Print the distance of the posterior means from Baymer's, in its posterior SDs."""
    counts = read_counts(COUNTS_DIRECTORY / "cpg_islands_EAS_5mer.tsv")
    actual = fit_model(counts, FitOptions("baymer", joint=True)).columns
    expected = read_model(COUNTS_DIRECTORY / "cpg_islands_EAS_5mer.baymer_posterior.tsv").columns
    distances = abs(actual["p_mean"] - expected["p_mean"]) / expected["p_sd"]
    print_row(
        "distance of posterior means, in its SDs",
        f"median {np.median(distances):.2f}, maximum {distances.max():.2f}",
    )


if __name__ == "__main__":
    print_held_out_table()
    print_header("against the original", "result")
    with create_temporary_directory() as temporary_directory:
        print_site_count_agreement(temporary_directory)
    print_posterior_agreement()
