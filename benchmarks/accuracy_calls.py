"""Runs `smalti-mosaic call` for the accuracy benchmark, and reads calls and truth sets."""

import csv
import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam
from numpy.typing import NDArray
from scipy.special import logsumexp
from scipy.stats import binom

from smalti.cli.mosaic import app
from smalti.genome.variants import Variant

VARIANT_CLASSES = ("SNV", "indel", "MNV")

# The ideal caller's priors on one allele, and its rate of errors that give that allele.
_MOSAIC_PRIOR = 1.1e-8
_HETEROZYGOUS_PRIOR = 3e-4
_ERROR_RATE = 3.3e-4
_MOSAIC_VAFS = np.geomspace(0.02, 0.5, 200)

_SPIKE_IN_RADIUS = 10
"""In bases. Another allele this close to a spike-in is taken for a representation of it, and is ignored."""


class Call(NamedTuple):
    """One record of Smalti's output. `count_odds` is a base-10 logarithm."""

    qual: float
    is_pass: bool
    alt_count: int
    depth: int
    count_odds: float


class TrueVariant(NamedTuple):
    """A mosaic variant, with its requested VAF and, for a spike-in, its high-quality fragments."""

    vaf: float
    alt_count: int
    depth: int


type Calls = dict[Variant, Call]
type TruthSet = dict[Variant, TrueVariant]


def classify_variant(variant: Variant) -> str:
    """Return one of VARIANT_CLASSES."""
    if len(variant.ref) != len(variant.alt):
        return "indel"
    return "SNV" if len(variant.ref) == 1 else "MNV"


def read_truth_set(path: Path) -> TruthSet:
    """Read the mosaic variants of a truth VCF of `spike` or `simulate`."""
    truth_set = {}
    with pysam.VariantFile(str(path)) as vcf:
        for record in vcf:
            if record.info["CLASS"] == "mosaic":
                fields = record.samples[0]
                _, alt_count = fields.get("AD", (0, 0))
                truth_set[Variant(record.contig, record.start, *record.alleles)] = TrueVariant(
                    round(fields["AF"][0], 4), alt_count, fields.get("DP", 0)
                )
    return truth_set


def select_false_variants(variants: Sequence[Variant], truth_set: TruthSet) -> list[Variant]:
    """Return the variants that are not next to a true one."""
    true_positions = {
        (variant.contig, position)
        for variant in truth_set
        for position in range(
            variant.start - _SPIKE_IN_RADIUS, variant.start + len(variant.ref) + _SPIKE_IN_RADIUS
        )
    }
    return [variant for variant in variants if (variant.contig, variant.start) not in true_positions]


def is_passed(calls: Calls, variant: Variant) -> bool:
    """Return whether `calls` has a PASS record of exactly this allele."""
    return variant in calls and calls[variant].is_pass


def passes_ideal_caller(variant: TrueVariant) -> bool:
    """Return whether the allele counts alone favor a mosaic over both a heterozygous variant and error."""
    mosaic = logsumexp(binom.logpmf(variant.alt_count, variant.depth, _MOSAIC_VAFS), b=1 / len(_MOSAIC_VAFS))
    alternatives = binom.logpmf(variant.alt_count, variant.depth, [0.5, _ERROR_RATE])
    return bool(np.log(_MOSAIC_PRIOR) + mosaic > logsumexp(alternatives, b=[_HETEROZYGOUS_PRIOR, 1]))


def select_found(
    true_scores: Sequence[float], false_scores: Sequence[float], false_count: int
) -> NDArray[np.bool_]:
    """Return a mask of the true variants that score above all but `false_count` false calls."""
    thresholds = [*sorted(false_scores, reverse=True), -np.inf]
    return np.asarray(true_scores) > thresholds[min(false_count, len(false_scores))]


def run_command(*arguments: object) -> None:
    """Run `smalti-mosaic` in this process, which saves its start-up time, and without its warnings."""
    logging.disable(logging.WARNING)
    app(["--quiet", *map(str, arguments)], standalone_mode=False)


def call_sample(arguments: Sequence[object], vcf_path: Path) -> Calls:
    """Run `call` with `arguments`, and return its records."""
    run_command("call", *arguments, "--out", vcf_path)
    with vcf_path.with_name(vcf_path.name.replace(".vcf.gz", ".tsv")).open() as tsv_file:
        return {
            Variant(row["chrom"], int(row["pos"]) - 1, row["ref"], row["alt"]): Call(
                float(row["qual"]),
                row["filter"] == "PASS",
                int(row["alt_count"]),
                int(row["depth"]),
                float(row["count_odds"]),
            )
            for row in csv.DictReader(tsv_file, delimiter="\t")
            if row["class"] != "no_call"
        }


class PendingCalls(NamedTuple):
    """The runs of one sample: for each contig, the run with the model that holds it out."""

    runs: Mapping[str, Future[Calls]]

    def get_calls(self) -> Calls:
        """Wait for the runs, and merge them."""
        return {
            variant: call
            for run in set(self.runs.values())
            for variant, call in run.result().items()
            if self.runs.get(variant.contig) is run
        }


class Caller:
    """Runs each distinct call once, in a pool of processes.

    Args:
        model_directory: Holds the fold models; None selects the bundled model for every fold.
    """

    def __init__(self, executor: Executor, output_directory: Path, model_directory: Path | None) -> None:
        self._executor = executor
        self._output_directory = output_directory
        self._model_directory = model_directory
        self._runs: dict[tuple[object, ...], Future[Calls]] = {}

    def submit(self, name: str, fold_by_contig: Mapping[str, int | None], *arguments: object) -> PendingCalls:
        """Start `call` with `arguments`, once for each model that a contig needs.

        Args:
            name: The stem of the output files.
            fold_by_contig: None selects the bundled model.
        """
        runs = {}
        for contig, fold in fold_by_contig.items():
            stem = name
            all_arguments = arguments
            if fold is not None and self._model_directory:
                stem = f"{name}.fold-{fold}"
                all_arguments = (*arguments, "--model", self._model_directory / f"fold-{fold}.safetensors")
            if all_arguments not in self._runs:
                vcf_path = self._output_directory / f"{stem}.vcf.gz"
                self._runs[all_arguments] = self._executor.submit(call_sample, all_arguments, vcf_path)
            runs[contig] = self._runs[all_arguments]
        return PendingCalls(runs)
