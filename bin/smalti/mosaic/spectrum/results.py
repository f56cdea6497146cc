"""The output files of a spectrum."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from smalti import __version__
from smalti.core.errors import InputError, Source
from smalti.core.files import write_atomically
from smalti.genome.contigs import format_names
from smalti.io.json_files import round_to_digits, write_json
from smalti.io.tables import write_table, write_tsv
from smalti.mosaic.spectrum.analysis import GroupBurden, SpectrumFit
from smalti.mosaic.spectrum.burden import MIN_SENSITIVITY, BootstrapEstimate
from smalti.mosaic.spectrum.channels import CHANNEL_MUTATION_INDEXES, CHANNELS
from smalti.mosaic.spectrum.group import SampleGroup
from smalti.rates.analysis.compare import COMPARISON_FORMAT
from smalti.rates.counts import write_counts
from smalti.rates.model import write_model

FORMAT_VERSION = 1
"""Of the JSON summary."""

_round_value = partial(round_to_digits, digit_count=4)


class SpectrumPaths(NamedTuple):
    """The paths of all files that a spectrum may have."""

    summary: Path
    sbs96: Path
    counts: Path
    model: Path
    germline: Path
    enrichment: Path

    @classmethod
    def from_prefix(cls, prefix: Source) -> "SpectrumPaths":
        """Return the paths that start with `prefix`, which must not be a directory."""
        if Path(prefix).is_dir():
            raise InputError(
                prefix, f"is a directory; specify a file name prefix, such as {Path(prefix, 'NAME')}"
            )
        return cls(
            summary=Path(f"{prefix}.spectrum.json"),
            sbs96=Path(f"{prefix}.SBS96.tsv"),
            counts=Path(f"{prefix}.counts.parquet"),
            model=Path(f"{prefix}.model.parquet"),
            germline=Path(f"{prefix}.germline.parquet"),
            enrichment=Path(f"{prefix}.enrichment.tsv"),
        )


def write_spectrum(
    prefix: Source,
    group: SampleGroup,
    spectrum_fit: SpectrumFit | None,
    burden: GroupBurden | None,
    enrichment: pa.Table | None = None,
) -> dict[str, Any]:
    """Write the files for which there are results, atomically, and return the summary.

    Args:
        prefix: The prefix of the `SpectrumPaths`. Its last component is the spectrum's name.
    """
    name = Path(prefix).name
    output_paths = SpectrumPaths.from_prefix(prefix)
    summary = build_summary(name, group, spectrum_fit, burden)
    with write_atomically(prefix) as temporary_prefix:
        paths = SpectrumPaths.from_prefix(temporary_prefix)
        write_json(summary, paths.summary)
        columns = [pa.array(CHANNELS), *map(group.channels, group.samples_by_individual)]
        write_tsv(pa.table(columns, names=["MutationType", *group.samples_by_individual]), paths.sbs96)
        if spectrum_fit:
            write_counts(spectrum_fit.counts, paths.counts)
            write_model(spectrum_fit.model, paths.model)
            write_table(
                spectrum_fit.comparison, paths.germline, COMPARISON_FORMAT, {"a": name, "b": "germline"}
            )
        if enrichment is not None:
            write_tsv(enrichment, paths.enrichment)
        # Stale files of an earlier spectrum with this prefix would be mistaken for this one's.
        if output_paths.summary.exists():
            for temporary_path, output_path in zip(paths, output_paths, strict=True):
                if not temporary_path.exists():
                    output_path.unlink(missing_ok=True)
    return summary


def build_summary(
    name: str, group: SampleGroup, spectrum_fit: SpectrumFit | None, burden: GroupBurden | None
) -> dict[str, Any]:
    """Return the content of `NAME.spectrum.json`."""
    samples = sorted(sample for samples in group.samples_by_individual.values() for sample in samples)
    return {
        "format_version": FORMAT_VERSION,
        "smalti_version": __version__,
        "name": name,
        "samples": samples,
        "individuals": list(group.samples_by_individual),
        "calls": group.outcome_counts["counted"],
        "by_fate": {outcome: count for outcome, count in sorted(group.outcome_counts.items()) if count},
        "excess": [CHANNELS[index] for index in np.flatnonzero(spectrum_fit.excess)] if spectrum_fit else [],
        **_summarize_burden(group, samples, burden),
        "warnings": _collect_warnings(group),
        "notes": _collect_notes(group, burden),
        "channels": _summarize_channels(group, spectrum_fit),
    }


def _summarize_estimate(key: str, estimate: BootstrapEstimate) -> dict[str, float]:
    lower_bound, upper_bound = estimate.interval()
    return {
        key: _round_value(estimate.value),
        f"{key}_lo": _round_value(lower_bound),
        f"{key}_hi": _round_value(upper_bound),
    }


def _summarize_burden(group: SampleGroup, samples: list[str], burden: GroupBurden | None) -> dict[str, Any]:
    sample_summaries: dict[str, Any] = dict.fromkeys(samples)
    if burden is None:
        return {"burden": sample_summaries, "mean_burden": None}
    min_vaf, max_vaf = burden.vaf_range
    range_summary = {"fraction_from": min_vaf, "fraction_to": max_vaf}
    for sample, estimate in burden.mosaics.items():
        burden_input = group.burden_inputs[sample]
        sample_summaries[sample] = {
            **range_summary,
            "calls": len(burden_input.calls),
            "callable_bases": burden_input.callable_base_count,
            **_summarize_estimate("mosaics", estimate),
            **_summarize_estimate("per_genome", burden.per_genome[sample]),
        }
    mean_summary = range_summary | _summarize_estimate("per_genome", burden.mean)
    return {"burden": sample_summaries, "mean_burden": mean_summary}


def _summarize_channels(group: SampleGroup, spectrum_fit: SpectrumFit | None) -> list[dict[str, Any]]:
    call_counts = group.channels(*group.samples_by_individual)
    # The mutation array has a last axis of four ALT bases, which the site array lacks.
    site_counts = group.site_counts.ravel()[CHANNEL_MUTATION_INDEXES // 4]
    return [
        {
            "channel": channel,
            "calls": int(call_counts[index]),
            "sites": None if group.samples_without_regions else int(site_counts[index]),
            "expected": _round_value(spectrum_fit.expected[index]) if spectrum_fit else None,
            "excess": bool(spectrum_fit and spectrum_fit.excess[index]),
        }
        for index, channel in enumerate(CHANNELS)
    ]


def _collect_warnings(group: SampleGroup) -> list[str]:
    warnings = []
    if group.samples_without_regions:
        warnings.append(
            f"The callable sites of {format_names(group.samples_without_regions)} are unknown, since only "
            "supplied candidates were called, so the spectrum is not compared with the germline's. "
            "Specify the regions that were searched for candidates as --regions."
        )
    return warnings


def _collect_notes(group: SampleGroup, burden: GroupBurden | None) -> list[str]:
    """Explain a missing burden. A clean 30x genome has none, so this is not a warning."""
    samples = [sample for sample in group.burden_inputs if burden is None or sample not in burden.mosaics]
    if not samples:
        return []
    return [
        f"No burden is estimated for {format_names(samples)}: that requires a range of VAFs with at least "
        f"{MIN_SENSITIVITY:.0%} sensitivity, common to the group's samples. More depth widens the range."
    ]
