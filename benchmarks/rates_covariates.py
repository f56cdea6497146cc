"""Covariates on chromosome 20: held-out prediction of de novo SNVs, interval coverage, and cost.

python -m benchmarks.rates_covariates [prediction] [indels] [coverage] [cost] [track]
"""

import gzip
import itertools
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pysam
from numpy.typing import NDArray
from scipy.special import expit, gammaincinv, logit
from scipy.stats import sem

from benchmarks.common import (
    CHR20_DIRECTORY,
    CHR20_FASTA,
    create_temporary_directory,
    print_header,
    print_row,
    run_smalti_rates,
)
from smalti.core.statistics import Z_95
from smalti.genome.bases import A, C, G, N, T
from smalti.genome.reference import Reference
from smalti.rates import CountTable, RateModel, fit_model, load_model
from smalti.rates.analysis.enrichment import open_observed_variants
from smalti.rates.analysis.scaling import calibrate_to_mean
from smalti.rates.counting.count import CountJob, CountOptions
from smalti.rates.covariates.bins import CPG_DENSITY, GC_CONTENT
from smalti.rates.covariates.classes import ALT_SLOT_COUNT, MUTATION_CLASS_COUNT, SLOT_ALTS, get_site_classes
from smalti.rates.indels import (
    CONTEXT_MIN_TRACT_LENGTHS,
    CONTEXT_UNIT_LENGTHS,
    NON_REPEAT_CONTEXT,
    IndelCounts,
    IndelRates,
)
from smalti.rates.inference.covariates import build_prior_components, fit_effects
from smalti.rates.inference.indels import fit_indel_rates
from smalti.rates.prediction import RatePredictor
from tools.fit_human_rates import (
    CONTIG,
    DE_NOVO_NAME,
    MEAN_RATE_PER_GENERATION,
    add_chr20_effects,
    count_chr20_cohorts,
)

DE_NOVO_VCF = CHR20_DIRECTORY / f"{DE_NOVO_NAME}.vcf.gz"
K = 7
BLOCK_LENGTH = 1 << 20
FOLD_COUNT = 5
BOOTSTRAP_COUNT = 10_000
REPLICATE_COUNT = 50
CHROMOSOME_COPY_COUNT = 8

# Takai and Jones's criteria for a CpG island, applied to the window around each base.
ISLAND_WINDOW_LENGTH = 501
MIN_ISLAND_GC_CONTENT = 0.55
MIN_ISLAND_CPG_RATIO = 0.65


def find_islands(sequence: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return a mask of the positions in a CpG island, except half a window at each end of `sequence`."""

    def sum_windows(mask: NDArray[np.bool_]) -> NDArray[np.int64]:
        totals = np.r_[0, mask.cumsum()]
        return totals[ISLAND_WINDOW_LENGTH:] - totals[:-ISLAND_WINDOW_LENGTH]

    c_counts = sum_windows(sequence == C)
    g_counts = sum_windows(sequence == G)
    cpg_counts = sum_windows((sequence == C) & (np.roll(sequence, -1) == G))
    is_gc_rich = c_counts + g_counts >= MIN_ISLAND_GC_CONTENT * ISLAND_WINDOW_LENGTH
    return is_gc_rich & (cpg_counts * ISLAND_WINDOW_LENGTH >= MIN_ISLAND_CPG_RATIO * c_counts * g_counts)


def fit_fold_predictors(tables: list[CountTable]) -> dict[tuple[str, bool], tuple[RatePredictor, float]]:
    """Return each model, without and with covariates, and its factor from a generation to the study."""
    de_novo_counts = tables[0]
    human_tree = replace(load_model(), effects=None)
    models: dict[tuple[str, bool], RateModel] = {
        ("`human`", False): human_tree,
        ("`human`", True): add_chr20_effects(human_tree, tables),
        ("de novo", False): fit_model(replace(de_novo_counts, strata=None, indels=None)),
        ("de novo", True): fit_model(replace(de_novo_counts, indels=None)),
    }
    predictors = {}
    for key, model in models.items():
        model = calibrate_to_mean(model, MEAN_RATE_PER_GENERATION)
        assert model.calibration
        rates = -model.calibration.scale * np.log1p(-model.get_rates()).sum(axis=2)
        scale = de_novo_counts.mutations.sum() / (rates * de_novo_counts.sites).sum()
        predictors[key] = RatePredictor(model, per_generation=True), scale
    return predictors


def format_ratio(observed: float, expected: float) -> str:
    """Format observed over expected, with the exact Poisson 95% interval."""
    bounds = (
        np.array([gammaincinv(observed, 0.025) if observed else 0, gammaincinv(observed + 1, 0.975)])
        / expected
    )
    return f"{observed / expected:.2f} ({bounds[0]:.2f} to {bounds[1]:.2f})"


def split_into_blocks(length: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the intervals of a contig's blocks, and the fold of each."""
    starts = np.arange(0, length, BLOCK_LENGTH)
    return np.column_stack([starts, np.minimum(starts + BLOCK_LENGTH, length)]), np.arange(
        len(starts)
    ) % FOLD_COUNT


def measure_prediction() -> None:
    """Cross-validate over blocks. The human tree is fixed, and nothing else is fitted on a tested block."""
    reference = Reference(CHR20_FASTA)
    blocks, folds = split_into_blocks(reference.lengths[CONTIG])
    read_alleles = open_observed_variants([DE_NOVO_VCF], reference).allele_source
    log_likelihoods = defaultdict(list)
    mutation_counts = []
    # By model, and by whether in an island.
    expected_transitions = defaultdict(lambda: np.zeros(2))
    observed_transitions = np.zeros(2)
    for fold in range(FOLD_COUNT):
        predictors = fit_fold_predictors(count_chr20_cohorts(CHR20_DIRECTORY, blocks[folds != fold], K))
        for start, end in blocks[folds == fold].tolist():
            alleles = read_alleles(CONTIG, np.array([[start, end]]))
            is_mutated = np.zeros((end - start, N), bool)
            is_mutated[
                alleles["position"][alleles["alt"] != N] - start, alleles["alt"][alleles["alt"] != N]
            ] = True
            mutation_cells = np.flatnonzero(is_mutated)
            flank = ISLAND_WINDOW_LENGTH // 2
            sequence = reference.fetch(CONTIG, start - flank, end + flank)
            cpg_starts = np.flatnonzero((sequence[:-1] == C) & (sequence[1:] == G)) - flank
            transition_cells = np.r_[N * cpg_starts + T, N * (cpg_starts + 1) + A]
            transition_cells = transition_cells[
                (transition_cells >= 0) & (transition_cells < is_mutated.size)
            ]
            is_in_island = find_islands(sequence)[transition_cells // N]
            observed_transitions += np.bincount(is_in_island, is_mutated.ravel()[transition_cells], 2)
            mutation_counts.append(len(mutation_cells))
            for key, (predictor, scale) in predictors.items():
                padding = flank - predictor.flank
                rates = predictor.predict_rates(
                    predictor.encode_sequence(sequence[padding : len(sequence) - padding])
                ).ravel()
                log_likelihoods[key].append(np.log(scale * rates[mutation_cells]).sum() - scale * rates.sum())
                expected_transitions[key] += scale * np.bincount(is_in_island, rates[transition_cells], 2)

    resamples = np.random.default_rng(0).integers(len(blocks), size=(BOOTSTRAP_COUNT, len(blocks)))
    print(
        f"{sum(mutation_counts):,} SNVs in {len(blocks)} blocks; CpG transitions outside and inside islands:"
    )
    print(observed_transitions)
    print_header(
        "tree", "covariates", "gain, nats per 1,000 SNVs", "observed / expected in islands", "outside"
    )
    for name, has_covariates in log_likelihoods:
        gains = 1000 * np.subtract(log_likelihoods[name, has_covariates], log_likelihoods[name, False])
        resampled_gains = gains[resamples].sum(axis=1) / np.array(mutation_counts)[resamples].sum(axis=1)
        lower_bound, upper_bound = np.quantile(resampled_gains, [0.025, 0.975])
        gain = f"{gains.sum() / sum(mutation_counts):.1f} ({lower_bound:.1f} to {upper_bound:.1f})"
        outside, inside = map(format_ratio, observed_transitions, expected_transitions[name, has_covariates])
        print_row(name, "yes" if has_covariates else "no", gain if has_covariates else "", inside, outside)


def measure_indels() -> None:
    """Compare predicted indel counts with held-out de novo indels, and with those of 1000 Genomes."""
    length = Reference(CHR20_FASTA).lengths[CONTIG]
    blocks, folds = split_into_blocks(length)
    fold_counts = []
    for fold in range(FOLD_COUNT):
        job = CountJob(CHR20_FASTA, [DE_NOVO_VCF], CountOptions(1), {CONTIG: blocks[folds == fold]})
        fold_counts.append(job.count_all().indels or IndelCounts.zeros())
    total_counts = sum(fold_counts, IndelCounts.zeros())

    def predict_counts(rates: IndelRates, sites: NDArray[np.int64]) -> NDArray[np.float64]:
        return rates.compute_context_rates() * sites

    # By context. The baseline gives every base the same rate, so a tract has that of its own bases.
    expected_counts = np.zeros(len(total_counts.sites))
    gains = []
    for counts in fold_counts:
        training_counts = IndelCounts(
            total_counts.sites - counts.sites, total_counts.mutations - counts.mutations
        )
        predictions = predict_counts(fit_indel_rates(training_counts), counts.sites)
        expected_counts += predictions
        baseline = counts.sites * CONTEXT_MIN_TRACT_LENGTHS
        baseline[NON_REPEAT_CONTEXT] = counts.sites[NON_REPEAT_CONTEXT] - baseline.sum()
        log_ratios = np.log(predictions / predictions.sum() / (baseline / baseline.sum()))
        gains += log_ratios.repeat(counts.mutations.sum(axis=(0, 2))).tolist()
    print(
        f"{len(gains):,} indels; gain over a uniform rate: {np.mean(gains):.3f} ({sem(gains):.3f}) nats each"
    )

    prefix = CHR20_DIRECTORY / "kg_phase3_all_1-2Mb"
    population = (
        CountJob(CHR20_FASTA, [f"{prefix}.vcf.gz"], CountOptions(1), f"{prefix}.bed").count_all().indels
    )
    human_rates = load_model().indels
    assert population and human_rates
    population_counts = population.mutations.sum(axis=(0, 2))
    human_counts = predict_counts(human_rates, population.sites)
    human_counts *= population_counts[NON_REPEAT_CONTEXT] / human_counts[NON_REPEAT_CONTEXT]
    is_homopolymer = CONTEXT_UNIT_LENGTHS == 1
    masks = {
        "no repeat": CONTEXT_UNIT_LENGTHS == 0,
        "homopolymer of 4 to 9": is_homopolymer & (CONTEXT_MIN_TRACT_LENGTHS < 10),
        "homopolymer of 10 or more": is_homopolymer & (CONTEXT_MIN_TRACT_LENGTHS >= 10),
        "other tract of 8 to 23": (CONTEXT_UNIT_LENGTHS > 1) & (CONTEXT_MIN_TRACT_LENGTHS < 24),
        "other tract of 24 or more": (CONTEXT_UNIT_LENGTHS > 1) & (CONTEXT_MIN_TRACT_LENGTHS >= 24),
    }
    print_header(
        "context", "de novo indels", "observed / expected", "1000 Genomes indels", "observed / `human`"
    )
    for label, mask in masks.items():
        observed = total_counts.mutations[:, mask].sum()
        print_row(
            label,
            observed,
            format_ratio(observed, expected_counts[mask].sum()),
            population_counts[mask].sum(),
            format_ratio(population_counts[mask].sum(), human_counts[mask].sum()),
        )


def simulate_strata(
    template: CountTable,
    context_rates: NDArray[np.float64],
    effects: NDArray[np.float64],
    rng: np.random.Generator,
) -> CountTable:
    """Draw mutations at the sites of `template`, with these true context rates and effects."""
    strata = template.strata
    assert strata
    sites = strata.get_context_sites()
    cpg_effects, gc_effects = np.split(effects, [CPG_DENSITY.bin_count], axis=1)
    stratum_effects = (cpg_effects[:, :, None] + gc_effects[:, None]).reshape(MUTATION_CLASS_COUNT, -1)
    mutations = np.zeros_like(template.mutations)
    stratum_mutations = np.zeros_like(strata.mutations)
    for mutation_class in range(MUTATION_CLASS_COUNT):
        site_class, slot = divmod(mutation_class, ALT_SLOT_COUNT)
        refs, nodes = np.nonzero(get_site_classes(template.k) == site_class)
        alts = SLOT_ALTS[refs, slot]
        rates = expit(logit(context_rates[refs, nodes, alts])[:, None] + stratum_effects[mutation_class])
        cell_counts = rng.binomial(sites[refs, nodes], rates)
        mutations[refs, nodes, alts] = cell_counts.sum(axis=1)
        stratum_mutations[site_class, ..., slot] = cell_counts.sum(axis=0).reshape(-1, GC_CONTENT.bin_count)
    return replace(template, mutations=mutations, strata=replace(strata, mutations=stratum_mutations))


def measure_coverage() -> None:
    """Measure how often the effects' intervals contain the truth, on tables simulated at real sites."""
    template = CountJob(CHR20_FASTA, [DE_NOVO_VCF], CountOptions(k=3)).count_all()
    human = load_model()
    human_effects = human.effects
    assert human_effects
    relative_rates = human.get_rates(template.k)
    relative_rates /= (relative_rates.sum(axis=2) * template.sites).sum()
    components = build_prior_components(human_effects.covariates)
    site_counts = fit_effects([template]).sites.repeat(ALT_SLOT_COUNT, axis=0)

    def draw_random_effects(rng: np.random.Generator) -> NDArray[np.float64]:
        """Draw curves from the prior, each scale log-uniform within a factor of 4 of its default."""
        summands = [
            np.hypot(default_scale * 4 ** rng.uniform(-1, 1), min_scale)
            * basis
            @ rng.standard_normal(basis.shape[1])
            for basis, default_scale, min_scale in components
        ]
        return np.sum(summands, axis=0).reshape(MUTATION_CLASS_COUNT, -1)

    def simulate_z_scores(is_human: bool, mutation_count: int, replicate: int) -> NDArray[np.float64]:
        rng = np.random.default_rng([is_human, replicate, mutation_count])
        effects = human_effects.means.copy() if is_human else draw_random_effects(rng)
        for terms in (slice(CPG_DENSITY.bin_count), slice(CPG_DENSITY.bin_count, None)):
            means = np.average(np.exp(effects[:, terms]), 1, site_counts[:, terms], keepdims=True)
            effects[:, terms] -= np.log(means)
        fitted = fit_effects([simulate_strata(template, mutation_count * relative_rates, effects, rng)])
        return (np.abs(fitted.means - effects) / fitted.compute_sds()).ravel()

    print_header("true effects", "mutations", "90%", "95%", "99%")
    for is_human, mutation_count in itertools.product((True, False), (10_000, 100_000, 1_000_000)):
        z_scores = np.array(
            [simulate_z_scores(is_human, mutation_count, replicate) for replicate in range(REPLICATE_COUNT)]
        )
        # The effects of one table are correlated, so the standard error is over tables.
        coverages = [100 * np.mean(z_scores < limit, axis=1) for limit in (1.644854, Z_95, 2.575829)]
        print_row(
            "those of `human`" if is_human else "random curves",
            f"{mutation_count:,}",
            *(f"{coverage.mean():.1f} ({sem(coverage):.1f})" for coverage in coverages),
        )


def write_chromosome_copies(directory: Path) -> tuple[Path, Path]:
    """Write an uncompressed FASTA and a VCF with copies of the chromosome and of its de novo list."""
    fasta_path = directory / "copies.fa"
    vcf_path = directory / "copies.vcf"
    _, sequence_lines = gzip.decompress(CHR20_FASTA.read_bytes()).split(b"\n", 1)
    with gzip.open(DE_NOVO_VCF, "rt") as file:
        lines = [line for line in file if not line.startswith("##contig")]
    with fasta_path.open("wb") as fasta, vcf_path.open("w") as vcf:
        vcf.writelines(line for line in lines if line.startswith("#"))
        for copy in range(CHROMOSOME_COPY_COUNT):
            fasta.writelines([f">copy{copy}\n".encode(), sequence_lines])
            vcf.writelines(f"copy{copy}{line.removeprefix(CONTIG)}" for line in lines if line[0] != "#")
    pysam.faidx(str(fasta_path))
    return fasta_path, vcf_path


def measure_cost() -> None:
    """Measure `count` and then `fit` of the de novo list, without and with the default covariates."""
    print_header("reference", "k", "covariates", "`count`, CPU s", "`fit`, CPU s", "ratio of the sums")
    with create_temporary_directory() as directory:
        counts = directory / "counts.parquet"
        for label, (fasta, vcf), k, repeat_count in (
            ("the chromosome", (CHR20_FASTA, DE_NOVO_VCF), 7, 3),
            ("the chromosome", (CHR20_FASTA, DE_NOVO_VCF), 9, 1),
            (f"{CHROMOSOME_COPY_COUNT} copies", write_chromosome_copies(directory), 7, 1),
        ):
            # The two settings alternate, so that a change in the machine's load affects both.
            seconds = np.zeros((2, repeat_count, 2))
            for repeat, has_covariates in np.ndindex(repeat_count, 2):
                count_arguments = ["count", "--fasta", fasta, "--vcf", vcf, "--k", k]
                count_arguments += [] if has_covariates else ["--no-covariates"]
                seconds[has_covariates, repeat] = [
                    run_smalti_rates(*count_arguments, "--out", counts).cpu_seconds,
                    run_smalti_rates("fit", counts, "--out", directory / "model.parquet").cpu_seconds,
                ]
            medians = np.median(seconds, axis=1)
            ratios = ("", f"{medians[1].sum() / medians[0].sum():.2f}")
            for setting, row, ratio in zip(("no", "yes"), medians, ratios, strict=True):
                print_row(label, k, setting, *(f"{value:.1f}" for value in row), ratio)


def measure_track() -> None:
    """Measure per-base tracks of `human`, and for the memory also one of a tenth of the chromosome."""
    print_header("format", "Mb", "CPU s", "MB of memory", "MB on disk")
    with create_temporary_directory() as directory:
        regions = directory / "regions.bed"
        for suffix, megabases in (("bw", 6), ("bw", 63), ("bedgraph", 63), ("parquet", 63), ("hapmap", 63)):
            regions.write_text(f"{CONTIG}\t0\t{megabases}025520\n")
            path = directory / f"track.{suffix}"
            usage = run_smalti_rates(
                "track", "human", "--fasta", CHR20_FASTA, "--regions", regions, "--out", path
            )
            print_row(
                suffix,
                megabases,
                f"{usage.cpu_seconds:.1f}",
                f"{usage.peak_megabytes:.0f}",
                f"{path.stat().st_size / 1e6:.0f}",
            )
            path.unlink()


def main() -> None:
    """Run the named measurements, or all. Memory is measured first, before this process grows."""
    measurements = {
        "track": measure_track,
        "cost": measure_cost,
        "prediction": measure_prediction,
        "indels": measure_indels,
        "coverage": measure_coverage,
    }
    for name in sys.argv[1:] or measurements:
        measurements[name]()


if __name__ == "__main__":
    main()
