"""The report's summary: the main findings and all problems, on one screen for a run of any size."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pyarrow.compute as pc

from smalti.report import call_table
from smalti.report.contents import ReportContents
from smalti.report.formatting import (
    format_count,
    format_fold_change,
    format_list,
    format_number,
    format_percent,
)
from smalti.report.views.base import Problem
from smalti.report.views.cohort import CohortView
from smalti.report.views.comparison import ComparisonView
from smalti.report.views.family import ORIGIN_LABELS, FamilyView
from smalti.report.views.genes import MAX_FDR, GenesView
from smalti.report.views.individual import IndividualView
from smalti.report.views.sample import SampleView
from smalti.report.views.training import TrainingView

_MIN_PEAK_SENSITIVITY = 0.9
"""A lower peak sensitivity is stated, so that an empty call set is not read as a negative result."""
_SUMMARIZED_VAFS = (0.05, 0.1, 0.2)
_MIN_VALUES_FOR_MEDIAN = 5
_MAX_GENE_NAMES = 8
_MAX_SPECTRUM_NAMES = 3
_MAX_TRAINING_FINDINGS = 2


class Finding(NamedTuple):
    """One item of the summary, which links to the section with the HTML id `section_id`."""

    section_id: str
    headline: str
    detail: str


class ProblemGroup(NamedTuple):
    """One problem, with all the subjects that have it."""

    subjects: list[str]
    message: str
    is_critical: bool


def _format_range(values: Sequence[float], format_value: Callable[[float], str]) -> str:
    minimum = format_value(min(values))
    maximum = format_value(max(values))
    if minimum == maximum:
        return minimum
    if len(values) < _MIN_VALUES_FOR_MEDIAN:
        return f"{minimum} to {maximum}"
    return f"{minimum} to {maximum} (median {format_value(statistics.median(values))})"


def _format_subject(names: Sequence[str], noun: str) -> str:
    """Return the only name, or else the count of `noun`."""
    return names[0] if len(names) == 1 else format_count(len(names), noun)


def _describe_targets_below_goal(samples: Sequence[SampleView]) -> Iterator[str]:
    """Name the targets that miss their goal, unless all of a sample's do, which its sensitivity shows."""
    affected_samples = [
        sample for sample in samples if 0 < sample.qc["target_count_below_goal"] < sample.qc["target_count"]
    ]
    if affected_samples:
        names = list(
            dict.fromkeys(name for sample in affected_samples for name in sample.qc["targets_below_goal"])
        )
        listed_names = ", ".join(names[:_MAX_GENE_NAMES]) + (
            " and others" if len(names) > _MAX_GENE_NAMES else ""
        )
        subject = _format_subject([sample.name for sample in affected_samples], "sample")
        yield f"In {subject}, mosaicism is not excluded in {listed_names}."


def _describe_sensitivity_by_vaf(samples: Sequence[SampleView]) -> Iterator[str]:
    rows = [row for sample in samples for row in sample.qc["sensitivity"]]
    clauses = [
        f"{_format_range(sensitivities, format_percent)} at {format_percent(vaf)} VAF"
        for vaf in _SUMMARIZED_VAFS
        if (sensitivities := [row["sensitivity"] for row in rows if row["fraction"] == vaf])
    ]
    if clauses:
        yield f"At callable bases, SNV sensitivity is {format_list(clauses)}."


def _describe_sensitivity(samples: Sequence[SampleView]) -> Iterator[str]:
    peak_sensitivities = [peak["sensitivity"] for sample in samples if (peak := sample.peak_sensitivity)]
    if limits := [limit for sample in samples if (limit := sample.qc["lod95"])]:
        sentence = f"SNV sensitivity reaches 95% at a VAF of {_format_range(limits, format_percent)}"
        if insensitive_count := len(peak_sensitivities) - len(limits):
            sentence += f", and at no VAF in {format_count(insensitive_count, 'sample')}"
        yield f"{sentence}."
    elif peak_sensitivities:
        yield "No VAF reaches 95% sensitivity."
        yield from _describe_sensitivity_by_vaf(samples)
    yield from _describe_targets_below_goal(samples)
    if not peak_sensitivities:
        yield "Sensitivity was not measured."
    elif max(peak_sensitivities) < _MIN_PEAK_SENSITIVITY:
        yield f"Sensitivity is at most {format_percent(max(peak_sensitivities))} at any VAF."


def _summarize_calls(samples: Sequence[SampleView]) -> Finding:
    call_counts = [sample.qc["pass"] for sample in samples]
    vafs = [vaf for sample in samples for vaf in sample.passing_calls["af"].to_pylist()]
    subject = _format_subject([sample.name for sample in samples], "sample")
    sentences = []
    if vafs and len(samples) > 1:
        sentences.append(f"Calls per sample: {_format_range(call_counts, format_number)}.")
    if vafs:
        sentences.append(f"VAF: {_format_range(vafs, format_percent)}.")
    sentences += _describe_sensitivity(samples)
    if masked_count := sum(len(sample.qc["segdup_only"]) for sample in samples):
        sentences.append(f"Only the SegDup mask filtered {format_count(masked_count, 'other record')}.")
    total = format_count(sum(call_counts), "mosaic call") if vafs else "No mosaic call"
    return Finding("calls", f"{total} in {subject}", " ".join(sentences))


def _summarize_coding_calls(samples: Sequence[SampleView]) -> Iterator[Finding]:
    is_coding = pc.field("region").isin(["exonic", "splicing"])
    gene_counts = Counter(
        gene or "an unnamed gene"
        for sample in samples
        for gene in sample.passing_calls.filter(is_coding)["gene"].to_pylist()
    )
    if gene_counts:
        labels = [f"{gene} ({count:,})" if count > 1 else gene for gene, count in gene_counts.most_common()]
        headline = f"{format_count(gene_counts.total(), 'call')} in coding exons or splice sites"
        yield Finding("calls", headline, f"In {format_list(labels, _MAX_GENE_NAMES)}.")


def _summarize_families(families: Sequence[FamilyView]) -> Finding:
    counts_by_label = {
        label: sum(family.summary["pass_by_origin"][origin] for family in families)
        for origin, label in ORIGIN_LABELS.items()
    }
    call_count = sum(counts_by_label.values())
    total = format_count(call_count, "new variant") if call_count else "No new variant"
    subject = (
        f"the joint call of {families[0].name}" if len(families) == 1 else f"{len(families):,} joint calls"
    )
    sentences = [f"{label}: {count:,}." for label, count in counts_by_label.items() if count]
    return Finding("families", f"{total} in {subject}", " ".join(sentences))


def _summarize_validation(individuals: Sequence[IndividualView]) -> Finding:
    variant_count = sum(individual.variant_count for individual in individuals)
    validated_count = sum(individual.summary["by_filter"].get("PASS", 0) for individual in individuals)
    names = format_list([individual.name for individual in individuals])
    headline = f"{validated_count:,} of {format_count(variant_count, 'variant')} validated"
    return Finding("tissues", headline, f"In amplicons of {names}, against a control.")


def _summarize_tissues(individuals: Sequence[IndividualView]) -> Finding:
    variant_count = sum(individual.variant_count for individual in individuals)
    shared_count = sum(individual.shared_variant_count for individual in individuals)
    subject = _format_subject([individual.name for individual in individuals], "individual")
    detail = f"Of {format_count(variant_count, 'variant')} recounted in every sample of {subject}."
    if {pair["verdict"] for individual in individuals for pair in individual.summary["pairs"]} == {"match"}:
        detail += " Germline genotypes show no sample swap."
    return Finding("tissues", f"{format_count(shared_count, 'variant')} in more than one tissue", detail)


def _summarize_spectra(contents: ReportContents) -> Iterator[Finding]:
    spectra = [*contents.groups, *(sample.spectrum for sample in contents.samples if sample.spectrum)]
    if atypical_spectra := [spectrum for spectrum in spectra if spectrum.summary["excess"]]:
        names = format_list([spectrum.name for spectrum in atypical_spectra], _MAX_SPECTRUM_NAMES)
        example = atypical_spectra[0]
        yield Finding(
            "groups" if example in contents.groups else "samples",
            f"An atypical mutation spectrum in {names}",
            f"{example.name} has more {format_list(example.summary['excess'])} than germline rates predict.",
        )


def _summarize_cohorts(cohorts: Sequence[CohortView]) -> Finding:
    sentences = []
    if mutation_count := sum(cohort.mutation_count or 0 for cohort in cohorts):
        sentences.append(f"From {format_count(mutation_count, 'mutation')}.")
    if shifts := [(cohort.strongest_shift, cohort.name) for cohort in cohorts if cohort.strongest_shift]:
        shift, cohort_name = max(shifts, key=lambda pair: pair[0]["min_effect"])
        location = f" in {cohort_name}" if len(cohorts) > 1 else ""
        sentences.append(
            f"The strongest shift is {shift['name']}, "
            f"at {format_fold_change(shift['phi_mean'])} its parent context's rate{location}."
        )
    else:
        sentences.append("No context shifts a rate significantly.")
    subject = _format_subject([cohort.name for cohort in cohorts], "cohort")
    max_k = max(cohort.k for cohort in cohorts)
    return Finding("cohorts", f"Mutation rates of {subject}, up to {max_k}-mers", " ".join(sentences))


def _summarize_comparisons(comparisons: Sequence[ComparisonView]) -> Finding:
    top_comparison = max(comparisons, key=lambda comparison: comparison.different_edge_count)
    if not top_comparison.different_edge_count:
        subject = _format_subject([comparison.name for comparison in comparisons], "comparison")
        return Finding(
            "comparisons", "No difference in rates", f"In {subject}, after scaling to equal totals."
        )
    first_name = top_comparison.first_name
    second_name = top_comparison.second_name
    top_edge = top_comparison.top_edges[0]
    context_count = format_count(top_comparison.different_edge_count, "context")
    detail = (
        f"The most significant is {top_edge['name']}, whose rate in {first_name} is "
        f"{format_fold_change(top_edge['log_ratio'])} that in {second_name}."
    )
    if len(comparisons) > 1:
        different_pair_count = sum(comparison.different_edge_count > 0 for comparison in comparisons)
        detail += f" Of {len(comparisons):,} pairs, {different_pair_count:,} differ."
    return Finding("comparisons", f"{first_name} and {second_name} differ in {context_count}", detail)


def _summarize_genes(view: GenesView) -> Finding:
    names = view.significant_genes
    headline = f"{format_count(len(names), 'gene') if names else 'No gene'} with an excess of de novo SNVs"
    scope = f"of {view.gene_count:,} tested in {view.name}, at an FDR of {format_percent(MAX_FDR)}"
    return Finding("genes", headline, f"{format_list(names, _MAX_GENE_NAMES) or 'None'}, {scope}.")


def _summarize_training(training: TrainingView) -> Finding:
    headline = f"An evaluation, in {training.name}"
    sentences = []
    if summary := training.summary:
        headline = f"A trained network: {summary['architecture']}"
        sentences.append(f"Epoch {summary['best_epoch']} of {summary['epochs']} was selected.")
    if metrics := training.overall_metrics:
        positives = format_count(int(metrics["positives"]), "mosaic")
        negatives = format_count(int(metrics["negatives"]), "other site")
        sentences.append(
            f"Of {positives} and {negatives} ({metrics['split']}), {metrics['model']} passes "
            f"{format_number(metrics['tp'])} and {format_number(metrics['fp'])}."
        )
    if metrics := training.initial_metrics:
        sentences.append(
            f"The initial model passes {format_number(metrics['tp'])} and {format_number(metrics['fp'])}."
        )
    return Finding("training", headline, " ".join(sentences))


def iter_findings(contents: ReportContents) -> Iterator[Finding]:
    """Yield the findings of each section that has results, in the order of the sections."""
    if contents.samples:
        yield _summarize_calls(contents.samples)
        yield from _summarize_coding_calls(contents.samples)
    if contents.families:
        yield _summarize_families(contents.families)
    if without_control := [view for view in contents.individuals if not view.summary["control"]]:
        yield _summarize_tissues(without_control)
    if with_control := [view for view in contents.individuals if view.summary["control"]]:
        yield _summarize_validation(with_control)
    yield from _summarize_spectra(contents)
    if contents.cohorts:
        yield _summarize_cohorts(contents.cohorts)
    if contents.comparisons:
        yield _summarize_comparisons(contents.comparisons)
    yield from (_summarize_genes(view) for view in contents.gene_tables if view.is_tested)
    yield from map(_summarize_training, contents.trainings[:_MAX_TRAINING_FINDINGS])


def _iter_call_table_problems(contents: ReportContents) -> Iterator[Problem]:
    if recurrent_count := sum(counts.unrelated_carriers > 0 for counts in contents.carrier_counts.values()):
        yield Problem(
            "Calls",
            f"The alleles of {format_count(recurrent_count, 'call')} also pass in unrelated individuals, "
            "so they are probably artifacts, unless the samples are from one individual. "
            "Sort by Others to see them.",
        )
    if sum(len(sample.calls) for sample in contents.samples) > call_table.MAX_CALL_COUNT:
        yield Problem(
            "Calls",
            f"The table is limited to {call_table.MAX_CALL_COUNT:,} records, the top of each sample by QUAL. "
            "The VCFs contain all records.",
        )


def group_problems(contents: ReportContents) -> list[ProblemGroup]:
    """Merge the problems that have the same message, and sort them for display.

    Critical problems come first. Messages that differ only in their numbers have the same template, and the
    first message of every template precedes the second of any, so that a rare warning stays visible.
    """
    subjects_by_message = defaultdict(list)
    for problem in dict.fromkeys((*contents.iter_problems(), *_iter_call_table_problems(contents))):
        subjects_by_message[problem.message, problem.is_critical].append(problem.subject)
    template_counts: Counter[str] = Counter()
    sort_keys = {}
    for message, is_critical in subjects_by_message:
        template = re.sub(r"[\d.,]+", "", message)
        template_counts[template] += 1
        sort_keys[message, is_critical] = (not is_critical, template_counts[template])
    return [
        ProblemGroup(subjects_by_message[key], *key) for key in sorted(sort_keys, key=sort_keys.__getitem__)
    ]
