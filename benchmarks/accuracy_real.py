"""Sensitivity, false calls and the value of the rate prior, in real reads."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from accuracy_calls import (
    VARIANT_CLASSES,
    Caller,
    classify_variant,
    is_passed,
    passes_ideal_caller,
    read_truth_set,
    select_false_variants,
    select_found,
)
from accuracy_samples import VAFS, RealSample, SpikedCopy, count_bases, is_unmasked, load_regions
from common import print_header, print_row

_ALL_GENOMES = "all genomes"
_FALSE_CALLS_PER_MEGABASE = (3, 10, 30)
_MAX_LISTED_CALLS = 30


def report_sensitivity(caller: Caller, copies: Sequence[SpikedCopy]) -> None:
    """Print the spike-ins outside the mask that PASS, relative to those that the ideal caller passes."""
    counts_by_row: dict[str, Counter[tuple[object, ...]]] = defaultdict(Counter)
    for copy, pending_calls in [(copy, copy.submit_call(caller)) for copy in copies]:
        sample = copy.sample
        calls = pending_calls.get_calls()
        for variant, true_variant in read_truth_set(copy.get_path(".truth.vcf.gz")).items():
            if not is_unmasked(sample, variant):
                continue
            row_names = [sample.dataset]
            if sample.assay != "exome":
                row_names.append(
                    _ALL_GENOMES if sample.assay == "genome" else f"{sample.dataset}, {variant.contig}"
                )
            outcomes = {
                "all": 1,
                "Smalti": is_passed(calls, variant),
                "ideal": passes_ideal_caller(true_variant),
            }
            for row_name in row_names:
                for name, outcome in outcomes.items():
                    counts_by_row[row_name][classify_variant(variant), name] += outcome
                    counts_by_row[row_name][classify_variant(variant), name, true_variant.vaf] += outcome

    print_header("PASS / ideal, outside the mask", *VARIANT_CLASSES, "indel and MNV")
    for row_name, counts in sorted(counts_by_row.items()):
        fields = []
        for class_names in (["SNV"], ["indel"], ["MNV"], ["indel", "MNV"]):
            pass_count = sum(counts[name, "Smalti"] for name in class_names)
            ideal_count = sum(counts[name, "ideal"] for name in class_names)
            fields.append(
                f"{pass_count / ideal_count:.2f} ({pass_count}/{ideal_count})" if ideal_count else ""
            )
        print_row(row_name, *fields)
    if counts := counts_by_row.get(_ALL_GENOMES, Counter()):
        print_header("sensitivity in all genomes, by VAF", "caller", *(f"{vaf:.0%}" for vaf in VAFS))
        for class_name in VARIANT_CLASSES:
            for name in ("Smalti", "ideal"):
                fractions = (
                    counts[class_name, name, vaf] / max(counts[class_name, "all", vaf], 1) for vaf in VAFS
                )
                print_row(class_name, name, *(f"{fraction:.0%}" for fraction in fractions))


def report_false_calls(caller: Caller, samples: Sequence[RealSample]) -> None:
    """Print the PASS calls in the unaltered reads, by default and without the mask."""
    settings = {"default": (), "no-mask": ("--segdups", "none")}
    pending_calls = {
        (sample, name): sample.submit_call(caller, name, sample.get_reads_path(), *options)
        for sample in samples
        for name, options in settings.items()
    }
    base_counts: Counter[str] = Counter()
    for sample in samples:
        base_counts.update(dict.fromkeys((sample.dataset, "all"), count_bases(load_regions(sample))))
    pass_counts: Counter[tuple[str, str, bool]] = Counter()
    descriptions = []
    for (sample, name), pending in pending_calls.items():
        for variant, call in pending.get_calls().items():
            if call.is_pass:
                is_snv = classify_variant(variant) == "SNV"
                pass_counts.update((row_name, name, is_snv) for row_name in (sample.dataset, "all"))
                if name == "default":
                    descriptions.append(
                        f"- {sample} {variant}: {call.alt_count}/{call.depth}, QUAL {call.qual:.0f}"
                    )
    print_header("false PASS, unaltered reads", "kb", "SNV", "other", "SNV, no mask", "other, no mask")
    for row_name, base_count in sorted(base_counts.items()):
        counts = (pass_counts[row_name, name, is_snv] for name in settings for is_snv in (True, False))
        print_row(row_name, base_count // 1000, *counts)
    print("", *descriptions[:_MAX_LISTED_CALLS], sep="\n")


def report_prior(caller: Caller, copies: Sequence[SpikedCopy]) -> None:
    """Print the sensitivity to SNVs of a real spectrum, with the default rate prior and with a flat one."""
    settings = {"default": (), "flat": ("--rates", "flat")}
    pending_calls = {
        (copy, name): copy.submit_call(caller, *options)
        for copy in copies
        for name, options in settings.items()
    }
    true_scores = defaultdict(list)
    false_scores = defaultdict(list)
    passes = defaultdict(list)
    false_pass_counts: Counter[str] = Counter()
    for (copy, name), pending in pending_calls.items():
        calls = pending.get_calls()
        truth_set = read_truth_set(copy.get_path(".truth.vcf.gz"))
        true_scores[name] += [calls[variant].qual if variant in calls else -np.inf for variant in truth_set]
        passes[name] += [is_passed(calls, variant) for variant in truth_set]
        for variant in select_false_variants(list(calls), truth_set):
            if classify_variant(variant) == "SNV":
                false_scores[name].append(calls[variant].qual)
                false_pass_counts[name] += calls[variant].is_pass

    megabases = sum(count_bases(load_regions(copy.sample)) for copy in copies) / 1e6
    outcomes_by_row = {"PASS": [np.array(passes[name]) for name in settings]}
    for rate in _FALSE_CALLS_PER_MEGABASE:
        outcomes_by_row[f"at {rate} false calls per Mb"] = [
            select_found(true_scores[name], false_scores[name], round(rate * megabases)) for name in settings
        ]
    title = f"{len(passes['flat']):,} de novo SNVs in {megabases:.1f} Mb"
    print_header(title, "rate prior", "flat prior", "only with the rate prior", "only with the flat prior")
    for row_name, (with_rates, with_flat) in outcomes_by_row.items():
        gains = (np.sum(with_rates & ~with_flat), np.sum(with_flat & ~with_rates))
        print_row(row_name, f"{with_rates.mean():.1%}", f"{with_flat.mean():.1%}", *gains)
    print_row("false PASS", *(false_pass_counts[name] for name in settings), "", "")
