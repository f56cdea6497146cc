"""Fit the human rate model that is bundled with the package.

    python tools/fit_human_rates.py DIRECTORY [--chr20 DIRECTORY]

DIRECTORY contains AFR_7mer.tsv, EAS_7mer.tsv and EUR_7mer.tsv: variants private to three continental
groups of 1000 Genomes phase 3, as counted by Aikens, Johnson and Voight (2019). Those calls have a
sequencing batch effect that differs between the groups. So levels 1 to 3 are fitted to the pooled counts,
and a deeper shift is kept only if it has the same sign in all three groups, at its smallest magnitude.

The covariate effects are fitted to the de novo SNVs of GRCh37's chromosome 20 together with two samples of
its 1000 Genomes variants, and the indel rates to the de novo indels.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from smalti.genome.reference import Reference
from smalti.genome.regions import NO_INTERVALS, IntervalArray, intersect_intervals, subtract_intervals
from smalti.io.interval_files import read_regions
from smalti.rates.analysis.scaling import calibrate_to_mean
from smalti.rates.attachments import write_with_attachments
from smalti.rates.contexts import MUTATION_TYPES, MutationType, get_level_slice
from smalti.rates.counting.count import CountJob, CountOptions
from smalti.rates.counts import CountTable, read_counts
from smalti.rates.inference.adjustment import ContextAdjustment
from smalti.rates.inference.covariates import fit_effects
from smalti.rates.inference.fit import fit_model
from smalti.rates.inference.indels import fit_indel_rates
from smalti.rates.model import MODEL_FORMAT, RateModel, build_edge_table
from smalti.rates.prior import HUMAN_MODEL_PATH

POPULATIONS = ("AFR", "EAS", "EUR")
MAX_POOLED_LEVEL = 3
DATA_SOURCE = "1000 Genomes phase 3, as counted by Aikens, Johnson and Voight (2019)"
CHR20_SOURCE = "de novo mutations of An (2018), Halldorsson (2019) and Yuen (2017); 1000 Genomes phase 3"
CONTIG = "20"
DE_NOVO_NAME = "denovo_three_studies"
POPULATION_NAMES = ("kg_phase3_all_1-2Mb", "kg_phase3_eur_1-4Mb")
MEAN_RATE_PER_GENERATION = 1.2e-8
"""SNVs per base, as trio studies estimate it."""
STORED_COLUMNS = ("p_mean", "p_sd", "phi_mean", "phi_sd", "n_sites")

# Values are quantized so that the file compresses well.
MANTISSA_BITS_BY_COLUMN = {"p_mean": 9, "p_sd": 4, "phi_sd": 4}
SHIFT_STEPS_PER_UNIT = 256


def round_mantissas(values: NDArray[np.float32], bit_count: int) -> NDArray[np.float32]:
    """Round each value to `bit_count` significant bits."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.round(mantissas * 2**bit_count) / 2**bit_count, exponents).astype(np.float32)


def build_consensus_model(pooled_model: RateModel, population_models: Sequence[RateModel]) -> RateModel:
    """Combine the shallow levels of `pooled_model` with the deeper shifts that all populations share."""
    columns = {name: pooled_model.columns[name].copy() for name in STORED_COLUMNS}
    for level in range(MAX_POOLED_LEVEL + 1, pooled_model.k + 1):
        population_shifts = np.array([model.get_column("phi_mean", level) for model in population_models])
        shifts = np.maximum(population_shifts.min(axis=0), 0) + np.minimum(population_shifts.max(axis=0), 0)
        # Siblings' rates must still average to their parent's.
        sites = pooled_model.get_column("n_sites", level).reshape(len(pooled_model.types), -1, 4)
        mean_factors = (sites * np.exp(shifts).reshape(sites.shape)).sum(axis=2) / sites.sum(axis=2)
        shifts -= np.log(mean_factors).repeat(4, axis=1)
        rates = columns["p_mean"][:, get_level_slice(level - 1)].repeat(4, axis=1) * np.exp(shifts)
        relative_sds = [
            model.get_column("p_sd", level) / model.get_column("p_mean", level) for model in population_models
        ]
        edges = get_level_slice(level)
        columns["p_mean"][:, edges] = rates
        columns["p_sd"][:, edges] = rates * np.max(relative_sds, axis=0)
        columns["phi_mean"][:, edges] = np.round(shifts * SHIFT_STEPS_PER_UNIT) / SHIFT_STEPS_PER_UNIT
        columns["phi_sd"][:, edges] = np.max(
            [model.get_column("phi_sd", level) for model in population_models], axis=0
        )
    for name, bit_count in MANTISSA_BITS_BY_COLUMN.items():
        columns[name] = round_mantissas(columns[name], bit_count)
    return RateModel(pooled_model.types, columns)


def count_chr20_cohorts(directory: Path, intervals: IntervalArray, k: int) -> list[CountTable]:
    """Count the de novo list and then the population samples in `intervals`. No two samples share a site."""
    reference = Reference(directory / "ref.fa.gz")
    intervals_by_name = {DE_NOVO_NAME: intervals}
    for name in POPULATION_NAMES:
        span = read_regions(directory / f"{name}.bed", reference).get(CONTIG, NO_INTERVALS)
        intervals_by_name[name] = intersect_intervals(intervals, span)
        intervals = subtract_intervals(intervals, span)
    return [
        CountJob(
            reference.path, [directory / f"{name}.vcf.gz"], CountOptions(k), {CONTIG: cohort_intervals}
        ).count_all()
        for name, cohort_intervals in intervals_by_name.items()
    ]


def add_chr20_effects(tree: RateModel, tables: Sequence[CountTable]) -> RateModel:
    """Add covariate effects and indel rates to `tree`, from the tables of `count_chr20_cohorts`."""
    de_novo_counts = tables[0]
    model = ContextAdjustment(de_novo_counts, fit_effects(tables)).attach_effects(tree)
    assert model.effects and de_novo_counts.indels
    offsets = np.round(model.effects.offsets * SHIFT_STEPS_PER_UNIT) / SHIFT_STEPS_PER_UNIT
    # The indels keep their proportion to the de novo SNVs on the tree's scale.
    tree_event_count = de_novo_counts.sites.ravel() @ -np.log1p(-tree.get_rates()).sum(axis=2).ravel()
    indels = fit_indel_rates(de_novo_counts.indels).scale_by(
        tree_event_count / de_novo_counts.mutations.sum()
    )
    return replace(model, effects=replace(model.effects, offsets=offsets), indels=indels)


def fit_tree(directory: Path, types: Sequence[MutationType] = MUTATION_TYPES) -> RateModel:
    """Fit the consensus tree to the populations' count tables in `directory`."""
    tables = [read_counts(directory / f"{population}_7mer.tsv") for population in POPULATIONS]
    pooled_counts = CountTable(tables[0].sites, np.sum([counts.mutations for counts in tables], axis=0))
    pooled_model, *population_models = (fit_model(counts, types=types) for counts in (pooled_counts, *tables))
    return build_consensus_model(pooled_model, population_models)


def complete_model(tree: RateModel, chr20_directory: Path) -> RateModel:
    """Add the effects and indel rates of the whole chromosome, the provenance and the calibration."""
    contig_length = Reference(chr20_directory / "ref.fa.gz").lengths[CONTIG]
    model = add_chr20_effects(
        tree, count_chr20_cohorts(chr20_directory, np.array([[0, contig_length]]), tree.k)
    )
    model = replace(model, provenance={"source": DATA_SOURCE, "covariate_source": CHR20_SOURCE})
    return calibrate_to_mean(model, MEAN_RATE_PER_GENERATION)


def main() -> None:
    """Fit the model and write it."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--chr20", type=Path, help="Default: DIRECTORY/../population/grch37_chr20.")
    parser.add_argument("--out", type=Path, default=HUMAN_MODEL_PATH)
    arguments = parser.parse_args()
    chr20_directory = arguments.chr20 or arguments.directory / ".." / "population" / "grch37_chr20"
    model = complete_model(fit_tree(arguments.directory), chr20_directory)
    write_with_attachments(
        build_edge_table(model.types, model.k, model.columns),
        arguments.out,
        MODEL_FORMAT,
        model.provenance,
        model.get_attachments(),
        compression_level=19,
    )


if __name__ == "__main__":
    main()
