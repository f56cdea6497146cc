"""Type I error and power of the gene test, on de novo mutations simulated in the genes of chromosome 21.

    PYTHONPATH=bin python benchmarks/gene_enrichment.py

The true rates are those of the human model's 5-mers. The test does not know them: each replicate fits its own
model to a small cohort drawn from them, so that the model's error is large enough to matter.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from common import READS_DIRECTORY, print_header, print_row
from numpy.typing import NDArray

from smalti.annotation.genes import GeneAnnotation
from smalti.cli.rates.options import load_model
from smalti.genome.reference import Reference
from smalti.rates.analysis.gene_enrichment import (
    TESTED_GROUPS,
    combine_p_values,
    compute_excess_p_values,
)
from smalti.rates.analysis.gene_expectations import (
    GeneExpectation,
    MutationGroup,
    TrioCounts,
    compute_gene_expectation,
    find_gene_sites,
)
from smalti.rates.analysis.scaling import calibrate_to_mean
from smalti.rates.contexts import MUTATION_TYPES
from smalti.rates.counts import CountTable
from smalti.rates.inference.fit import fit_model
from smalti.rates.model import Calibration, RateModel
from smalti.rates.prediction import RatePredictor

CONTEXT_LENGTH = 5
MEAN_RATE = 1.2e-8
COHORT_MUTATION_COUNT = 300
MODEL_COUNT = 40
STUDIES_PER_MODEL = 250
TRIO_COUNTS = (3_000, 30_000, 300_000, 3_000_000)
SIGNIFICANCE_LEVELS = (0.05, 0.001)
GENOME_WIDE_LEVEL = 0.05 / 20_000
POWER_TRIO_COUNT = 30_000
RELATIVE_RISKS = (2, 5, 10, 20, 50)
BASIC_GROUPS = slice(MutationGroup.LOF)


class GeneSet:
    """The coding genes of chromosome 21."""

    def __init__(self) -> None:
        directory = READS_DIRECTORY / "annotation"
        reference = Reference(directory / "chr21_genes.GRCh38.fa.gz")
        annotation = GeneAnnotation(directory / "gencode_chr21.GRCh38.gtf.gz", reference)
        (self._transcripts,) = annotation.iterate_transcript_indexes()
        indexes = self._transcripts.get_preferred_indexes()
        coding_indexes = indexes[self._transcripts.is_coding[indexes]]
        self._sites = [find_gene_sites(self._transcripts, index) for index in coding_indexes]

    def compute_expectations(self, model: RateModel) -> NDArray[np.float64]:
        """Return the means and the variances for one trio, each of shape (gene, MutationGroup)."""
        predictor = RatePredictor(model, per_generation=True)
        expectations: list[GeneExpectation] = [
            compute_gene_expectation(predictor, self._transcripts, sites, TrioCounts(1, 0))
            for sites in self._sites
        ]
        return np.array(expectations).swapaxes(0, 1)


def fit_small_cohort(true_model: RateModel, rng: np.random.Generator) -> RateModel:
    """Fit a model to about COHORT_MUTATION_COUNT mutations, whose number of generations is known."""
    sites = true_model.get_leaf_sites().astype(np.int64)
    rates = -np.log1p(-true_model.get_rates()) * true_model.calibration.scale
    generation_count = COHORT_MUTATION_COUNT / (sites[..., None] * rates).sum()
    mutations = rng.binomial(sites[..., None], generation_count * rates)
    model = fit_model(CountTable(sites, mutations))
    return model.replace_calibration(Calibration(1 / generation_count, log_sd=0.0))


def simulate_p_values(
    true_means: NDArray[np.float64], estimates: NDArray[np.float64], trio_count: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return the p-values of shape (study, gene), given true and estimated expectations for one trio."""
    basic_counts = rng.poisson(
        trio_count * true_means[:, BASIC_GROUPS], (STUDIES_PER_MODEL, len(true_means), 4)
    )
    _, missense, nonsense, splice = np.moveaxis(basic_counts, -1, 0)
    observed = np.stack([nonsense + splice, missense + nonsense + splice], axis=-1)
    means, variances = estimates[:, :, TESTED_GROUPS]
    return combine_p_values(compute_excess_p_values(observed, trio_count * means, trio_count**2 * variances))


def main() -> None:
    rng = np.random.default_rng(0)
    genes = GeneSet()
    human_model = load_model(Path("human"), ["p_sd"])
    true_model = replace(human_model.select_edges(MUTATION_TYPES, CONTEXT_LENGTH), effects=None)
    true_model = calibrate_to_mean(true_model, MEAN_RATE)
    true_means, _ = genes.compute_expectations(true_model)
    model_estimates = [
        genes.compute_expectations(fit_small_cohort(true_model, rng)) for _ in range(MODEL_COUNT)
    ]
    certain_estimates = [estimates * np.array([1, 0])[:, None, None] for estimates in model_estimates]

    def compute_rejection_rates(means, estimates_by_model, trio_count, levels):
        p_values = np.array([simulate_p_values(means, item, trio_count, rng) for item in estimates_by_model])
        return [(p_values <= level).mean() for level in levels]

    print(
        f"{len(true_means)} genes, {len(true_means) * MODEL_COUNT * STUDIES_PER_MODEL:,} tests for each entry"
    )
    level_names = [f"at {level}" for level in SIGNIFICANCE_LEVELS]
    print_header(
        "trios", *level_names, *(f"{name}, ignoring the model's uncertainty" for name in level_names)
    )
    for trio_count in TRIO_COUNTS:
        rates = [
            rate
            for estimates in (model_estimates, certain_estimates)
            for rate in compute_rejection_rates(true_means, estimates, trio_count, SIGNIFICANCE_LEVELS)
        ]
        print_row(f"{trio_count:,}", *(f"{rate:.2g}" for rate in rates))

    print_header(
        f"power in {POWER_TRIO_COUNT:,} trios, at 0.001 and {GENOME_WIDE_LEVEL:g}",
        *(f"{risk}x" for risk in RELATIVE_RISKS),
    )
    enriched_groups = {
        "nonsense and splice": [MutationGroup.NONSENSE, MutationGroup.SPLICE],
        "missense": [MutationGroup.MISSENSE],
    }
    for name, groups in enriched_groups.items():
        fields = []
        for relative_risk in RELATIVE_RISKS:
            means = true_means.copy()
            means[:, groups] *= relative_risk
            levels = (SIGNIFICANCE_LEVELS[-1], GENOME_WIDE_LEVEL)
            powers = compute_rejection_rates(means, model_estimates, POWER_TRIO_COUNT, levels)
            fields.append(", ".join(f"{power:.0%}" for power in powers))
        print_row(name, *fields)


if __name__ == "__main__":
    main()
