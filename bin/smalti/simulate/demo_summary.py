"""A comparison of the pipeline's results on the demo data set with its true parameters."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from smalti.core.errors import translate_read_errors
from smalti.io.vcf_columns import extract_format_values, extract_info_values, parse_floats, read_vcf_columns
from smalti.simulate.demo_design import CPG_PATTERN, PENTAMER_PATTERN, RATE_FACTORS_BY_COHORT, VAFS_BY_TISSUE

# For each pattern: its (context, ALT) in a rate model, and a baseline of the same substitution type.
_COMPARED_CONTEXTS = {
    CPG_PATTERN: (("CG", "T"), ("CA", "T")),
    PENTAMER_PATTERN: (("TTAAA", "T"), ("AC", "T")),
}
_MAX_CONTEXT_LENGTH = 5


class _DemoRecord(NamedTuple):
    filter: str
    variant_class: str | None
    vaf: float  # NaN if missing


_MISSING_RECORD = _DemoRecord("no record", None, math.nan)


def summarize_demo(data_directory: Path, results_directory: Path) -> Iterator[str]:
    """Yield the lines of a table of true and estimated VAFs, and of one of true and estimated rates.

    Args:
        data_directory: The output directory of `write_demo`.
        results_directory: The output directory of the pipeline.
    """
    for tissue in VAFS_BY_TISSUE:
        truth_path = data_directory / f"{tissue}.truth.vcf.gz"
        yield from _summarize_tissue(tissue, truth_path, results_directory / "mosaic" / f"{tissue}.vcf.gz")
        yield ""
    yield f"{'Relative mutation rates':<34}{'true':>8}{'fitted':>8}"
    for cohort, factors in RATE_FACTORS_BY_COHORT.items():
        rates = _read_rates(results_directory / "rates" / f"{cohort}.model.parquet")
        for pattern, (context, baseline_context) in _COMPARED_CONTEXTS.items():
            fitted_factor = f"{rates[context] / rates[baseline_context]:.1f}" if context in rates else "-"
            yield f"  {cohort:<8}{pattern:<24}{factors.get(pattern, 1):>8.1f}{fitted_factor:>8}"


def _summarize_tissue(tissue: str, truth_path: Path, calls_path: Path) -> Iterator[str]:
    mosaics = {
        site: record for site, record in _read_records(truth_path).items() if record.variant_class == "mosaic"
    }
    calls = _read_records(calls_path)
    passing_sites = {site for site, record in calls.items() if record.filter == "PASS"}
    false_sites = sorted(passing_sites - mosaics.keys())
    detected_count = len(passing_sites & mosaics.keys())
    yield f"Mosaics in {tissue}: {detected_count} of {len(mosaics)} found, and {len(false_sites)} false"
    yield f"  {'site':<24}{'true VAF':>8}{'VAF':>8}  filter"
    for site in [*mosaics, *false_sites]:
        true_vaf = mosaics.get(site, _MISSING_RECORD).vaf
        call = calls.get(site, _MISSING_RECORD)
        yield f"  {site:<24}{_format_vaf(true_vaf):>8}{_format_vaf(call.vaf):>8}  {call.filter}"


def _read_records(path: Path) -> dict[str, _DemoRecord]:
    """Return the records of a VCF, by a label such as "chr1:100 A>C"."""
    records = {}
    for table in read_vcf_columns(path, "sample"):
        variant_classes = extract_info_values(table, "CLASS").to_pylist()
        vafs = parse_floats(extract_format_values(table, "AF"))
        for row, variant_class, vaf in zip(table.to_pylist(), variant_classes, vafs, strict=True):
            site = f"{row['contig']}:{row['pos'] + 1} {row['ref']}>{row['alt']}"
            records[site] = _DemoRecord(row["filter"], variant_class, vaf)
    return records


def _format_vaf(vaf: float) -> str:
    return "-" if math.isnan(vaf) else f"{vaf:.1%}"


def _read_rates(model_path: Path) -> dict[tuple[str, str], float]:
    """Return the posterior mean rate of each short context, by (context, ALT)."""
    with translate_read_errors(model_path, "a rate model"):
        table = pq.read_table(
            model_path, columns=["context", "alt", "p_mean"], filters=[("level", "<=", _MAX_CONTEXT_LENGTH)]
        )
    return {(row["context"], row["alt"]): row["p_mean"] for row in table.to_pylist()}
