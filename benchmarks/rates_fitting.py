"""Time the fitting of 9-mers, and compare the ESS per second with the paper's sampler.

    python benchmarks/rates_fitting.py [JOB...]

A JOB is sparse, dense, saturated, threads or quadrature; the default is all of them.
"""

import sys
import time
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from common import (
    CHR20_DIRECTORY,
    CHR20_FASTA,
    REPOSITORY_ROOT,
    ResourceUsage,
    create_temporary_directory,
    print_header,
    print_row,
    run_smalti_rates,
)
from numpy.typing import NDArray

from smalti.rates.analysis.calibration import draw_counts
from smalti.rates.contexts import MUTATION_TYPES
from smalti.rates.counting.count import CountJob
from smalti.rates.counts import CountTable, write_counts
from smalti.rates.inference.fit import SLAB_SD, SPIKE_SD, FitOptions, compute_converged_fraction, fit_model
from smalti.rates.inference.summaries import SUMMARY_COLUMNS, summarise_draws
from smalti.rates.model import read_model
from smalti.rates.prior import HUMAN_MODEL_PATH

sys.path.append(str(REPOSITORY_ROOT))
from tests.rates.plain_sampler import sample_tree

SUBTREE_COUNT = 64
"""The reference sampler runs on one of this many subtrees, and its time is scaled up."""
REFERENCE_SUBTREE_INDEX = 27
"""The subtree of NACT and NCCT, whose counts are typical: it has no CpG and no homopolymer."""
CHROMOSOME_COPY_COUNT = 35
SLAB_PROBABILITY = 0.02


class SamplerRun(NamedTuple):
    """The effective sample size of each edge, and the CPU time for the whole tree."""

    ess: NDArray[np.floating]
    cpu_seconds: float


def build_count_tables() -> dict[str, CountTable]:
    """Return counts of real Europeans over 3 Mb, and of two cohorts simulated on copies of chromosome 20."""
    prefix = CHR20_DIRECTORY / "kg_phase3_eur_1-4Mb"
    vcf_paths = [f"{prefix}.vcf.gz"]
    rng = np.random.default_rng(0)
    chromosome_counts = CountJob(CHR20_FASTA, [CHR20_DIRECTORY / "denovo_an2018.vcf.gz"]).count_all()
    site_counts = CHROMOSOME_COPY_COUNT * chromosome_counts.sites
    rates = read_model(HUMAN_MODEL_PATH).get_column("p_mean", 7).astype(float)
    for _level in (8, 9):
        rates = rates.repeat(4, axis=1)
        rates *= np.exp(
            rng.normal(0, np.where(rng.random(rates.shape) < SLAB_PROBABILITY, SLAB_SD, SPIKE_SD))
        )
    return {
        "sparse": CountJob(CHR20_FASTA, vcf_paths, regions=f"{prefix}.bed").count_all(),
        "dense": draw_counts(site_counts, -np.expm1(-5 * rates), rng),
        "saturated": draw_counts(site_counts, -np.expm1(-150 * rates), rng),
    }


def run_reference_sampler(counts: CountTable) -> SamplerRun:
    """Run the tests' implementation of the paper's sampler on one subtree."""
    leaf_count = counts.sites.shape[1] // SUBTREE_COUNT
    leaves = slice(REFERENCE_SUBTREE_INDEX * leaf_count, (REFERENCE_SUBTREE_INDEX + 1) * leaf_count)
    subtree_counts = CountTable(counts.sites[:, leaves], counts.mutations[:, leaves])
    start_time = time.process_time()
    draws_by_level = list(sample_tree(subtree_counts, burn_in=1000, draws=4000))
    cpu_seconds = time.process_time() - start_time

    ess_values = []
    edge_summary = np.empty(len(SUMMARY_COLUMNS))
    for rate_draws, shift_draws, _ in draws_by_level:
        draw_count = len(rate_draws)
        log_rate_traces = np.log(rate_draws).reshape(draw_count, -1).T
        shift_traces = shift_draws.reshape(draw_count, -1).T
        for log_rates, shifts in zip(log_rate_traces, shift_traces, strict=True):
            inclusion_trace = np.ones(draw_count, np.float32)
            summarise_draws(
                0.0,
                log_rates.astype(np.float32),
                shifts.astype(np.float32),
                inclusion_trace,
                np.empty(0),
                edge_summary,
            )
            ess_values.append(edge_summary[SUMMARY_COLUMNS.index("ess")])
    return SamplerRun(np.array(ess_values), SUBTREE_COUNT * cpu_seconds)


def measure_fit(counts: CountTable, model_path: Path, *options: object) -> ResourceUsage:
    """Run `smalti-rates fit` on `counts`, and return its resource usage."""
    counts_path = model_path.with_name("counts.parquet")
    write_counts(counts, counts_path)
    return run_smalti_rates("fit", counts_path, "--out", model_path, *options)


def time_fits(count_tables: dict[str, CountTable], model_path: Path) -> dict[str, SamplerRun]:
    """Print the usage and convergence of each table's fit, and return the runs."""
    runs = {}
    print_header(
        "table", "mutations", "contexts with no sites", "highest rate", "CPU s", "peak MB", "converged edges"
    )
    for name, counts in count_tables.items():
        usage = measure_fit(counts, model_path)
        model = read_model(model_path, ["ess", "rhat"])
        runs[name] = SamplerRun(model.columns["ess"], usage.cpu_seconds)
        print_row(
            name,
            f"{counts.mutations.sum():,}",
            f"{(counts.sites == 0).sum():,}",
            f"{model.columns['p_mean'].max():.3f}",
            f"{usage.cpu_seconds:.1f}",
            f"{usage.peak_megabytes:.0f}",
            f"{compute_converged_fraction(model):.2%}",
        )
    return runs


def time_threads(counts: CountTable, model_path: Path) -> None:
    """Print the wall time of a fit on one and two threads."""
    durations = {
        threads: measure_fit(counts, model_path, "--threads", threads).wall_seconds for threads in (1, 2)
    }
    print_header("threads", "wall s", "speed-up")
    for threads, wall_seconds in durations.items():
        print_row(threads, f"{wall_seconds:.1f}", f"{durations[1] / wall_seconds:.2f}")


def compare_quadrature(count_tables: dict[str, CountTable]) -> None:
    """Print how far integrated leaves are from sampled ones, beside the distance between two seeds."""
    names = ("p_mean", "p_sd", "p_lo", "p_hi")
    print_header("table", "leaves", *(f"`{name}`" for name in names), "`pip`")
    for table_name, counts in count_tables.items():
        fit_leaves = partial(fit_model, counts, types=MUTATION_TYPES[-1:])
        integrated = fit_leaves()
        with mock.patch("smalti.rates.inference.fit._MIN_QUADRATURE_LEVEL", counts.k + 1):
            expected = fit_leaves()
            resampled = fit_leaves(FitOptions(seed=1))
        sds = expected.get_column("p_sd", counts.k)
        for label, model in (("integrated", integrated), ("sampled, another seed", resampled)):
            fields = []
            for name, unit in {**dict.fromkeys(names, sds), "pip": 1}.items():
                distances = abs(model.get_column(name, counts.k) - expected.get_column(name, counts.k)) / unit
                fields.append("{:.3f} ({:.3f})".format(*np.quantile(distances, [0.5, 0.99])))
            print_row(table_name, label, *fields)


def print_efficiency_rows(name: str, smalti_run: SamplerRun, reference_run: SamplerRun) -> None:
    """Print both samplers' ESS per second for a typical and a slowly mixing edge."""
    for label, quantile in (("median", 0.5), ("first percentile", 0.01)):
        smalti_rate = np.quantile(smalti_run.ess, quantile) / smalti_run.cpu_seconds
        reference_rate = np.quantile(reference_run.ess, quantile) / reference_run.cpu_seconds
        print_row(
            name, label, f"{smalti_rate:.1f}", f"{reference_rate:.3f}", f"{smalti_rate / reference_rate:,.0f}"
        )


def main(work_directory: Path, job_names: Collection[str]) -> None:
    count_tables = build_count_tables()
    model_path = work_directory / "model.parquet"
    # Compiles the kernels.
    measure_fit(count_tables["sparse"], model_path, "--types", "A>C")
    runs = time_fits({name: counts for name, counts in count_tables.items() if name in job_names}, model_path)
    if "threads" in job_names:
        time_threads(count_tables["dense"], model_path)
    if "quadrature" in job_names:
        compare_quadrature(count_tables)
    if compared_names := [name for name in ("sparse", "dense") if name in runs]:
        print_header("table", "edge", "ESS per second", "reference sampler", "ratio")
    for name in compared_names:
        print_efficiency_rows(name, runs[name], run_reference_sampler(count_tables[name]))


if __name__ == "__main__":
    with create_temporary_directory() as temporary_directory:
        main(temporary_directory, sys.argv[1:] or ("sparse", "dense", "saturated", "threads", "quadrature"))
