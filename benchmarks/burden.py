"""The bias of the burden estimate, the coverage of its interval, and the prior's distortion of a spectrum.

    python benchmarks/burden.py

A pool of variants in the contexts of real de novo mutations is spiked into the reads and called. Each trial
draws a sample's mosaic variants from that pool, and its sensitivity curve from a second pool, which has the
VAFs of the spike-ins of `call`.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from common import create_temporary_directory, print_header, print_row
from numpy.typing import NDArray
from spike_in import (
    SpikeInSample,
    SpikeInSites,
    open_real_reads,
    read_de_novo_indexes,
    simulate_background_reads,
)

from smalti.alignment.alignments import Alignments
from smalti.calling.sample.detection import SPIKE_IN_VAFS
from smalti.genome.bases import A, C, G, T
from smalti.mosaic.spectrum.burden import SensitivityCurve, estimate_mosaic_count
from smalti.simulate.draws import draw_log_uniform

type VafDensity = Callable[[NDArray[np.float64]], NDArray[np.float64]]
"""An unnormalised density of variants over log VAF."""

POOL_SIZE = 20_000
POOL_VAF_RANGE = (0.005, 0.45)
TRIAL_COUNT = 100
MOSAIC_COUNT = 200
"""The expected number of variants above MOSAIC_COUNT_MIN_VAF in a trial."""
MOSAIC_COUNT_MIN_VAF = 0.05
SPIKE_INS_PER_VAF = 100
VAF_DENSITIES: dict[str, VafDensity] = {
    "log-uniform": np.ones_like,
    "neutral growth": np.reciprocal,
    "all near 12%": lambda vafs: np.exp(-((np.log(vafs / 0.12) / 0.2) ** 2) / 2),
}


class CalledPool(NamedTuple):
    """The site records of a pool of spike-ins, and whether each passed."""

    sites: NDArray[np.void]
    is_pass: NDArray[np.bool_]

    @property
    def vafs(self) -> NDArray[np.float32]:
        """The VAFs that were spiked in."""
        return self.sites["spike_in_vaf"]


class TrialResult(NamedTuple):
    """The burden estimate of one trial, over the VAF range that it covers."""

    min_vaf: float
    max_vaf: float
    estimate_over_truth: float
    interval_covers_truth: bool


def call_pool(sample: SpikeInSample, sites: SpikeInSites, vafs: NDArray[np.floating]) -> CalledPool:
    """Spike variants into `sample`, and call them."""
    tile_calls = sample.genotype_tiles(sample.score_spike_ins(sites, vafs))
    return CalledPool(
        np.concatenate([calls.sites for calls in tile_calls]),
        np.concatenate([calls.is_pass for calls in tile_calls]),
    )


def iter_trials(
    pool: CalledPool, sensitivities: list[float], density: VafDensity, rng: np.random.Generator
) -> Iterator[TrialResult]:
    """Yield the result of each trial whose sensitivity curve allows an estimate."""
    vafs = pool.vafs.astype(float)
    expected_counts = density(vafs) * MOSAIC_COUNT / density(vafs)[vafs > MOSAIC_COUNT_MIN_VAF].sum()
    spike_in_counts = np.full(len(SPIKE_IN_VAFS), SPIKE_INS_PER_VAF)
    for _ in range(TRIAL_COUNT):
        curve = SensitivityCurve(
            np.array(SPIKE_IN_VAFS), spike_in_counts, rng.binomial(spike_in_counts, sensitivities)
        )
        if not (vaf_range := curve.find_detectable_range()):
            continue
        calls = pool.sites[pool.is_pass].repeat(rng.poisson(expected_counts[pool.is_pass]))
        estimate = estimate_mosaic_count(calls["alt_count"], calls["depth"], curve, vaf_range, rng)
        true_count = expected_counts[np.digitize(vafs, vaf_range) == 1].sum()
        lower_bound, upper_bound = estimate.interval()
        yield TrialResult(*vaf_range, estimate.value / true_count, lower_bound <= true_count <= upper_bound)


def compute_cpg_bias(pool: CalledPool) -> float:
    """Return the fraction of CpG transitions among the calls, over that among all variants."""
    cpg_code = 4 * C + G
    contexts = pool.sites["context"]
    is_cpg_transition = (contexts % 16 == cpg_code) & (pool.sites["alt"] == T)
    is_cpg_transition |= (contexts // 4 == cpg_code) & (pool.sites["alt"] == A)
    return is_cpg_transition[pool.is_pass].mean() / is_cpg_transition.mean()


def print_sample_rows(label: str, alignments: Alignments, mutation_indexes: NDArray[np.integer]) -> None:
    """Print one row for each density of true VAFs."""
    sample = SpikeInSample(alignments)
    rng = np.random.default_rng(0)
    mosaic_sites = sample.draw_matching_sites(mutation_indexes, POOL_SIZE, rng)
    mosaic_pool = call_pool(sample, mosaic_sites, draw_log_uniform(*POOL_VAF_RANGE, POOL_SIZE, rng))
    uniform_sites = sample.draw_uniform_sites(POOL_SIZE // 2, rng)
    uniform_pool = call_pool(sample, uniform_sites, np.resize(SPIKE_IN_VAFS, POOL_SIZE // 2))
    sensitivities = [
        uniform_pool.is_pass[uniform_pool.vafs == np.float32(vaf)].mean() for vaf in SPIKE_IN_VAFS
    ]
    for density_label, density in VAF_DENSITIES.items():
        results = list(iter_trials(mosaic_pool, sensitivities, density, rng))
        min_vaf = np.median([result.min_vaf for result in results])
        max_vaf = np.median([result.max_vaf for result in results])
        print_row(
            label,
            density_label,
            f"{min_vaf:.0%} to {max_vaf:.0%}",
            f"{np.mean([result.estimate_over_truth for result in results]):.2f}",
            f"{sum(result.interval_covers_truth for result in results)} of {len(results)}",
            f"{compute_cpg_bias(mosaic_pool):.2f}",
        )


def main() -> None:
    mutation_indexes = read_de_novo_indexes("denovo_an2018.vcf.gz")
    print_header(
        "reads", "true VAFs", "median VAF range", "estimate / truth", "interval coverage", "CpG bias"
    )
    print_sample_rows("real HG003, 60x", open_real_reads("giab_trio_abo", "HG003"), mutation_indexes)
    with create_temporary_directory() as work_directory:
        alignments = simulate_background_reads(work_directory, 200, 200_000, seed=3000)
        print_sample_rows("simulated, 200x", alignments, mutation_indexes)


if __name__ == "__main__":
    main()
