"""False calls and sensitivity on simulated genomes, and the calibration of the count model.

Neither training nor the tuning of the count model uses these seeds.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from accuracy_calls import (
    VARIANT_CLASSES,
    Caller,
    PendingCalls,
    classify_variant,
    is_passed,
    read_truth_set,
    run_command,
    select_false_variants,
)
from common import print_header, print_row
from scipy.special import expit

from smalti.calling.genotyping.likelihoods import MIN_BURDEN_VAF

_VAFS = (0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.3)
_PRIOR_VAFS = tuple(np.geomspace(0.005, 0.5, 100).round(4).tolist())
_INSTRUMENTS = ("novaseq", "hiseq")
_CONTIG = "chr1"

_STANDARD_DEPTH = 30
_STANDARD_LENGTH = 10_000_000
"""Of one genome at _STANDARD_DEPTH. A deeper genome is shorter, and has as many reads."""

_PROBABILITY_BOUNDS = (0, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1)
_MAX_LISTED_CALLS = 12


class SimulatedGenome(NamedTuple):
    """The options of one run of `simulate`. It has `snv_count` indels too, if it has artifacts."""

    seed: int
    length: int
    depth: int
    snv_count: int = 210
    vafs: tuple[float, ...] = _VAFS
    has_artifacts: bool = True
    cache: Path = Path()

    def get_path(self, name: str) -> Path:
        """Return the path of one of the genome's files."""
        return self.cache / f"genome-{self.seed}" / name

    def submit_call(self, caller: Caller, name: str, *options: object) -> PendingCalls:
        """Start a call with the bundled model."""
        arguments = (self.get_path("sample.bam"), "--fasta", self.get_path("ref.fa"), *options)
        return caller.submit(f"genome-{self.seed}.{name}", {_CONTIG: None}, *arguments)


CALIBRATION_GENOMES = (
    SimulatedGenome(1, 5_000_000, 30, 5000, _PRIOR_VAFS, has_artifacts=False),
    SimulatedGenome(2, 1_500_000, 200, 3000, _PRIOR_VAFS, has_artifacts=False),
)


def list_genomes(cache: Path, depths: Sequence[int], megabases: int) -> list[SimulatedGenome]:
    """Return genomes at each depth, with as many reads as `megabases` have at _STANDARD_DEPTH."""
    return [
        SimulatedGenome(
            1000 * depth + 200 + index, _STANDARD_LENGTH * _STANDARD_DEPTH // depth, depth, cache=cache
        )
        for depth in depths
        for index in range(math.ceil(megabases * 1e6 / _STANDARD_LENGTH))
    ]


def simulate_genome(genome: SimulatedGenome) -> None:
    """Write a genome's files, unless they are cached."""
    if genome.get_path("sample.truth.vcf.gz").exists():
        return
    options = {
        "--out": genome.get_path(""),
        "--contigs": f"{_CONTIG}={genome.length}",
        "--depth": genome.depth,
        "--instrument": _INSTRUMENTS[genome.seed % 2],
        "--artifacts": int(genome.has_artifacts),
        "--mosaics": genome.snv_count,
        "--indels": genome.snv_count * genome.has_artifacts,
        "--mnvs": genome.snv_count // 3 * genome.has_artifacts,
        "--fractions": ",".join(map(str, genome.vafs)),
        "--seed": genome.seed,
        "--genome-seed": genome.seed,
    }
    run_command("simulate", *(f"{name}={value}" for name, value in options.items()))


def report_simulated(caller: Caller, genomes: Sequence[SimulatedGenome]) -> None:
    """Print the false PASS calls with and without each genome's mask, and the sensitivity without it."""
    pending_calls = {
        genome: (
            genome.submit_call(caller, "default"),
            genome.submit_call(caller, "mask", "--segdups", genome.get_path("segdups.bed")),
        )
        for genome in genomes
    }
    outcomes = defaultdict(list)
    print_header(
        "false PASS, simulated", "Mb", "SNV", "other", "SNV, masked", "other, masked", "ALT count / depth"
    )
    for depth, group in groupby(genomes, lambda genome: genome.depth):
        megabases = 0.0
        counts: Counter[tuple[bool, bool]] = Counter()
        descriptions = []
        for genome in group:
            megabases += genome.length / 1e6
            truth_set = read_truth_set(genome.get_path("sample.truth.vcf.gz"))
            calls, masked_calls = (pending.get_calls() for pending in pending_calls[genome])
            for variant, true_variant in truth_set.items():
                outcomes[depth, classify_variant(variant), true_variant.vaf].append(is_passed(calls, variant))
            for is_masked, run_calls in ((False, calls), (True, masked_calls)):
                passed_variants = [variant for variant, call in run_calls.items() if call.is_pass]
                for variant in select_false_variants(passed_variants, truth_set):
                    counts[is_masked, classify_variant(variant) == "SNV"] += 1
                    if not is_masked:
                        descriptions.append(f"{calls[variant].alt_count}/{calls[variant].depth}")
        fields = (counts[is_masked, is_snv] for is_masked in (False, True) for is_snv in (True, False))
        print_row(f"{depth}x", f"{megabases:g}", *fields, ", ".join(descriptions[:_MAX_LISTED_CALLS]))

    print_header("PASS sensitivity, simulated", "type", *(f"{vaf:.0%}" for vaf in _VAFS))
    for depth in dict.fromkeys(genome.depth for genome in genomes):
        for name in VARIANT_CLASSES:
            print_row(f"{depth}x", name, *(f"{np.mean(outcomes[depth, name, vaf]):.0%}" for vaf in _VAFS))


def report_calibration(caller: Caller, genomes: Sequence[SimulatedGenome]) -> None:
    """Print the count model's probability of a mosaic SNV, at the true burden, against its frequency."""
    print_header("depth", "posterior probability", "records", "mosaics expected", "mosaics observed")
    for genome in genomes:
        truth_set = read_truth_set(genome.get_path("sample.truth.vcf.gz"))
        burden = sum(variant.vaf >= MIN_BURDEN_VAF for variant in truth_set.values())
        calls = genome.submit_call(caller, "calibration", "--burden", burden).get_calls()
        snvs = [variant for variant in calls if classify_variant(variant) == "SNV"]
        is_true = np.array([snv in truth_set for snv in snvs])
        probabilities = expit(np.log(10) * np.array([calls[snv].count_odds for snv in snvs]))
        for lower_bound, upper_bound in pairwise(_PROBABILITY_BOUNDS):
            is_in_bin = (lower_bound < probabilities) & (probabilities <= upper_bound)
            counts = (is_in_bin.sum(), f"{probabilities[is_in_bin].sum():.0f}", is_true[is_in_bin].sum())
            print_row(f"{genome.depth}x", f"{lower_bound:g} to {upper_bound:g}", *counts)
