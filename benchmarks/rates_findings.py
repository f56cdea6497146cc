"""Reproduce two findings of the Baymer paper on real data: the European TCC>T excess, and grafting.

python benchmarks/rates_findings.py
"""

from typing import Literal

import numpy as np
from common import CHR20_DIRECTORY, CHR20_FASTA, COUNTS_DIRECTORY, print_header, print_row
from numpy.typing import NDArray

from smalti.rates.analysis.compare import compare_models
from smalti.rates.analysis.evaluate import compute_log_likelihood
from smalti.rates.analysis.graft import graft_models
from smalti.rates.counting.count import CountJob, CountOptions
from smalti.rates.counting.downsampling import downsample_counts
from smalti.rates.counts import CountTable, read_counts
from smalti.rates.inference.fit import fit_model
from smalti.rates.model import RateModel, read_model
from smalti.rates.prior import HUMAN_MODEL_PATH


def print_comparison_table(population_counts: dict[str, CountTable], models: dict[str, RateModel]) -> None:
    """Compare the two populations and, as negative controls, each with a subsample of itself."""
    model_pairs = {"EUR versus AFR": (models["EUR"], models["AFR"])}
    for name, counts in population_counts.items():
        subsample_model = fit_model(downsample_counts(counts, int(counts.mutations.sum()) // 5))
        model_pairs[f"{name} versus a fifth of itself"] = (models[name], subsample_model)
    print_header("comparison", "edges that differ", "top edge", "its log ratio")
    for label, model_pair in model_pairs.items():
        edges = compare_models(*model_pair)
        (top_edge,) = edges[:1].to_pylist()
        print_row(
            label,
            f"{edges['different'].to_numpy().sum()} of {len(edges):,}",
            f"{top_edge['context']}>{top_edge['alt']}",
            f"{top_edge['log_ratio']:.2f}",
        )


def count_de_novo_mutations(study: str, parity: Literal["even", "odd"] | None = None) -> CountTable:
    """Count one study's de novo mutations on chromosome 20 by 7-mer, optionally at even or odd positions."""
    vcf_path = CHR20_DIRECTORY / f"denovo_{study}.vcf.gz"
    return CountJob(CHR20_FASTA, [vcf_path], CountOptions(7, parity=parity)).count_all()


def score_held_out(model: RateModel, test_counts: CountTable) -> tuple[float, NDArray[np.float64]]:
    """Return the log likelihood after scaling to equal totals, and each mutation's term of it."""
    total, scale = compute_log_likelihood(model.get_rates(), test_counts, rescale=True)
    is_mutated = test_counts.mutations > 0
    return total, np.log(scale * model.get_rates()[is_mutated]).repeat(test_counts.mutations[is_mutated])


def print_grafting_table(population_model: RateModel) -> None:
    """Print the held-out gain, with its standard error, of a grafted model over each alternative."""
    even_counts = count_de_novo_mutations("an2018", "even")
    odd_counts = count_de_novo_mutations("an2018", "odd")
    splits = {
        "An 2018: even, then odd": (even_counts, odd_counts),
        "An 2018: odd, then even": (odd_counts, even_counts),
        "An 2018, then Sasani 2019": (even_counts + odd_counts, count_de_novo_mutations("sasani2019")),
    }
    shipped_model = read_model(HUMAN_MODEL_PATH)
    print_header(
        "training, then test", "test mutations", "graft over de novo", "graft over EUR", "graft over `human`"
    )
    for label, (training_counts, test_counts) in splits.items():
        de_novo_model = fit_model(training_counts)
        grafted_total, grafted_terms = score_held_out(
            graft_models(de_novo_model, population_model), test_counts
        )
        fields = []
        for baseline_model in (de_novo_model, population_model, shipped_model):
            baseline_total, baseline_terms = score_held_out(baseline_model, test_counts)
            standard_error = np.sqrt(len(grafted_terms)) * np.std(grafted_terms - baseline_terms)
            fields.append(f"{grafted_total - baseline_total:+.1f} ({standard_error:.1f})")
        print_row(label, f"{test_counts.mutations.sum():,}", *fields)


def main() -> None:
    population_counts = {name: read_counts(COUNTS_DIRECTORY / f"{name}_7mer.tsv") for name in ("EUR", "AFR")}
    models = {name: fit_model(counts) for name, counts in population_counts.items()}
    print_comparison_table(population_counts, models)
    print_grafting_table(models["EUR"])


if __name__ == "__main__":
    main()
