"""Interval coverage and power, on tables simulated from models of the European 7-mer counts.

python benchmarks/rates_calibration.py
"""

import numpy as np
from common import COUNTS_DIRECTORY, print_header, print_row

from smalti.rates.analysis.calibration import simulate_coverage, simulate_power
from smalti.rates.counts import read_counts
from smalti.rates.inference.fit import FitOptions, fit_model
from smalti.rates.model import RateModel

REPLICATE_COUNT = 10
INTERVAL_PERCENTS = (90, 95, 99)
EFFECT_SIZES = (0.01, 0.1, 0.5, 1.0, 1.5)  # log ratios
POWER_LEVELS = range(3, 7)
TRUTH_LABELS = {"prior": "from the prior", "model": "the paper's"}


def print_coverage_table(models_by_prior: dict[str, RateModel]) -> None:
    """Print the coverage of the credible intervals by level, for each prior and source of true rates."""
    columns = {
        f"{label}, `{prior}`": simulate_coverage(model, FitOptions(prior), truth, REPLICATE_COUNT).to_pylist()
        for truth, label in TRUTH_LABELS.items()
        for prior, model in models_by_prior.items()
    }
    print_header("level", "intervals", *columns)
    for level_rows in zip(*columns.values(), strict=True):
        fields = (
            ", ".join(f"{row[f'within_{percent}']:.1f}" for percent in INTERVAL_PERCENTS)
            for row in level_rows
        )
        print_row(level_rows[0]["level"], f"{level_rows[0]['intervals']:,}", *fields)


def print_power_table(model: RateModel) -> None:
    """Print the power to detect a simulated shift, by effect size and level."""
    truncated_model = model.select_edges(model.types, POWER_LEVELS[-1])
    power_rows = simulate_power(
        truncated_model, FitOptions(), EFFECT_SIZES, contexts=8, replicates=3
    ).to_pylist()
    print_header("simulated log ratio", *(f"level {level}" for level in POWER_LEVELS))
    for effect_size in EFFECT_SIZES:
        fields = []
        for level in POWER_LEVELS:
            rows = [row for row in power_rows if (row["effect"], row["level"]) == (effect_size, level)]
            mean_power = np.average([row["power"] for row in rows], weights=[row["edges"] for row in rows])
            fields.append(f"{mean_power:.0%}")
        print_row(effect_size, *fields)


def main() -> None:
    counts = read_counts(COUNTS_DIRECTORY / "EUR_7mer.tsv")
    models_by_prior = {prior: fit_model(counts, FitOptions(prior)) for prior in ("shared", "baymer")}
    print_coverage_table(models_by_prior)
    print_power_table(models_by_prior["shared"])


if __name__ == "__main__":
    main()
