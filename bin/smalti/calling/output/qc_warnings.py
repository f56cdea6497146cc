"""The warnings of a sample's QC. Each states a measurement, its consequence and an action.

A limit that every clean sample of an assay has, such as the low sensitivity of a 30x genome, is a metric of
the QC and not a warning.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from smalti.calling.output.detection_limits import MEDIAN_SENSITIVITY
from smalti.calling.sample.unusable_reads import MIN_REPORTED_FRACTION, describe_unusable_reads
from smalti.genome.contigs import format_names

type QcMetrics = Mapping[str, Any]
"""The content of NAME.qc.json, without its warnings."""

_MIN_REPORTED_CONTAMINATION = 0.005
_MIN_REPORTED_DAMAGE_RATE = 3e-4
_MIN_REPORTED_IMBALANCE_FRACTION = 0.001  # of the genome; germline copy-number variants span less
_MIN_REPORTED_ERROR_RATE = 0.003  # about ten times that of a typical library's high-quality bases
_MAX_PASS_TO_BURDEN_RATIO = 10
_MIN_COMPARED_BURDEN = 100  # so that a few calls on a small reference give no warning
_MIN_GENOME_DEPTH = 25  # a genome that was sequenced to a nominal 30x has at least this
_MIN_SENSITIVE_DEPTH = 60  # from this depth, a clean sample has 50% sensitivity at some VAF

_DAMAGE_TYPES = {
    "oxidation": ("G>T", "check how the DNA was sheared"),
    "deamination": ("C>T", "treat fixed DNA with uracil-DNA glycosylase"),
}
"""Maps a key of the QC to its substitution and to the remedy for later libraries."""


def _is_contaminated(metrics: QcMetrics) -> bool:
    return bool(metrics["contamination"] >= _MIN_REPORTED_CONTAMINATION)


def _list_damage_types(metrics: QcMetrics) -> list[str]:
    return [name for name in _DAMAGE_TYPES if metrics[name] >= _MIN_REPORTED_DAMAGE_RATE]


def _count_imbalanced_bases(metrics: QcMetrics) -> int:
    """Return the total length of the segments of allelic imbalance, or 0 if it is too small to report."""
    base_count = sum(segment["end"] - segment["start"] for segment in metrics["allelic_imbalance"])
    return base_count if base_count >= _MIN_REPORTED_IMBALANCE_FRACTION * metrics["genome_length"] else 0


def _generate_library_warnings(metrics: QcMetrics) -> Iterator[str]:
    for reason, fraction in metrics["unusable_reads"].items():
        if fraction >= MIN_REPORTED_FRACTION:
            yield (
                f"Unusable reads: {describe_unusable_reads(reason, fraction)}. They are not counted, which "
                "lowers the sensitivity. Check the library, and the steps that processed the alignments."
            )
    if _is_contaminated(metrics):
        consequence = (
            "Mosaic variants near that VAF cannot be distinguished from it."
            if metrics["contamination_used"]
            else "With --contamination 0, that individual's alleles can pass as mosaic variants."
        )
        yield (
            f"Contamination: about {metrics['contamination']:.1%} of the DNA is from another individual. "
            f"{consequence} Unless the sample is a known mixture, sequence a new extraction."
        )
    for damage_type in _list_damage_types(metrics):
        substitution, remedy = _DAMAGE_TYPES[damage_type]
        yield (
            f"The DNA shows {damage_type} ({metrics[damage_type]:.2%} {substitution}), so {substitution} "
            f"calls require more supporting fragments. Confirm those of low VAF in a new library, "
            f"and {remedy}."
        )


def _generate_genome_warnings(metrics: QcMetrics) -> Iterator[str]:
    if base_count := _count_imbalanced_bases(metrics):
        yield (
            f"Allelic imbalance, such as LOH or a copy-number change, spans {base_count:,} bases. There, "
            "mosaic variants near either haplotype's fraction cannot be distinguished from germline. "
            "Review the segments under allelic_imbalance, and run a copy-number caller."
        )
    if metrics["pass"] > _MAX_PASS_TO_BURDEN_RATIO * max(metrics["burden"], _MIN_COMPARED_BURDEN):
        yield (
            f"{metrics['pass']:,} PASS calls far exceed the expected burden of {metrics['burden']:g}, so the "
            "sample may be a tumor or a mixture, or the calls may be artifacts. Review their VAFs and "
            "spectrum in the report, and for a tumor raise --burden."
        )


def describe_peak_sensitivity(metrics: QcMetrics) -> str:
    """Return a clause such as "at most 35% of the spike-in SNVs pass, at a VAF of 15%"."""
    peak = max(metrics["sensitivity"], key=lambda row: row["sensitivity"])
    if not peak["sensitivity"]:
        return "no spike-in SNV passes"
    return f"at most {peak['sensitivity']:.0%} of the spike-in SNVs pass, at a VAF of {peak['fraction']:.0%}"


def _explain_low_sensitivity(metrics: QcMetrics) -> str:
    """Return the probable cause of a low sensitivity, and the action to take."""
    depth = metrics["callable_depth"] or metrics["depth"]
    if depth < _MIN_SENSITIVE_DEPTH:
        return f"The cause is the depth of {depth:.0f}x: sequence to at least {_MIN_SENSITIVE_DEPTH}x."
    causes = _list_damage_types(metrics)
    if _is_contaminated(metrics) and metrics["contamination_used"]:
        causes.append("contamination")
    if _count_imbalanced_bases(metrics):
        causes.append("allelic imbalance")
    if metrics["error_rate"] >= _MIN_REPORTED_ERROR_RATE:
        causes.append(f"a base error rate of {metrics['error_rate']:.2%}")
    if causes:
        return f"The probable cause is {' and '.join(causes)}: sequence a new library or another tissue."
    return (
        f"Neither the depth of {depth:.0f}x nor the library explains it. Check whether the coverage is "
        "uneven or the MAPQ is low; if not, train a network on this assay and specify it as --model."
    )


def _generate_sensitivity_warnings(metrics: QcMetrics, has_regions: bool) -> Iterator[str]:
    is_genome = metrics["assay"] == "genome"
    is_standard_genome = is_genome and _MIN_GENOME_DEPTH <= metrics["depth"] < _MIN_SENSITIVE_DEPTH
    if not metrics["sensitivity"]:
        yield (
            "The limit of detection was not measured, since no spike-in lies at a callable base, so a "
            "negative result does not exclude mosaicism. Check that the reads cover unmasked regions."
        )
    elif metrics["detection_limit"] is None and not is_standard_genome:
        yield (
            f"Sensitivity is below {MEDIAN_SENSITIVITY:.0%} at every VAF "
            f"({describe_peak_sensitivity(metrics)}), so a negative result does not exclude mosaicism. "
            f"{_explain_low_sensitivity(metrics)}"
        )
    # Among all the genes of a genome, some are always masked.
    if (uncallable_count := metrics.get("target_count_uncallable")) and (has_regions or not is_genome):
        yield (
            f"Most bases have low coverage or are masked in {uncallable_count:,} of "
            f"{metrics['target_count']:,} targets "
            f"({format_names(metrics['targets_below_goal'][:uncallable_count])}), so a negative result "
            "does not exclude mosaicism there. See the .targets.tsv, and test them another way."
        )


def build_warnings(metrics: QcMetrics, has_regions: bool) -> list[str]:
    """Return the warnings about a sample.

    Args:
        has_regions: Whether --regions was specified.
    """
    return [
        *_generate_library_warnings(metrics),
        *_generate_genome_warnings(metrics),
        *_generate_sensitivity_warnings(metrics, has_regions),
    ]
