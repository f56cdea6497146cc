"""Expected and observed mutation counts in regions or named features."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import gammaincinv

from smalti.core.errors import Source
from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.core.statistics import Z_95
from smalti.genome.assembly import check_ref_mismatches
from smalti.genome.contigs import format_names
from smalti.genome.reference import Reference
from smalti.genome.regions import NO_INTERVALS, Regions, clip_intervals, intersect_intervals, merge_intervals
from smalti.io.interval_files import IntervalRecord
from smalti.io.tables import FileFormat
from smalti.rates.counting.cohort import WINDOW_LENGTH, CohortReader
from smalti.rates.counting.coverage import RecordGaps
from smalti.rates.counting.indels import predict_site_indels
from smalti.rates.counting.kmers import NO_SITE, split_into_windows
from smalti.rates.counting.scanner import AlleleSource, ScannedWindow, WindowScanner, create_allele_source
from smalti.rates.counting.selection import AlleleSelection, FilterReason
from smalti.rates.prediction import RatePredictor
from smalti.rates.rate_sums import RateSum
from smalti.rates.site_rates import SiteFeatures

ENRICHMENT_FORMAT = FileFormat("enrichment", 1)

_MAX_UNCOVERED_FRACTION = 0.1
"""Of the features' sites. Rescaling inflates every other ratio by this much."""
_MAX_SCALE_RATIO = 1.25
"""Observed and expected totals that agree within this factor are taken to be on one scale."""
_RATIO_COLUMNS = ("ratio", "ratio_lo", "ratio_hi")

type _WindowKey = tuple[str, int]
type _RowIntervals = tuple[int, NDArray[np.int64]]
"""A row of the output table, and its intervals within one window."""

logger = logging.getLogger(__name__)


class _RowCounts(NamedTuple):
    """One window's contribution to a row of the output table."""

    row: int
    site_count: int
    rate_sum: RateSum
    expected_indels: float
    mutation_count: int


class _WindowCounts(NamedTuple):
    rows: list[_RowCounts]
    allele_counts_by_reason: NDArray[np.int64]
    expected_total: float
    """Over all scanned sites of the window."""
    observed_total: int
    gap_sites: NDArray[np.int64]


class ObservedVariants(NamedTuple):
    """The variants that are set against a model's expectation."""

    allele_source: AlleleSource
    name: str = "the variants"
    is_de_novo: bool = False
    """Whether each carrier of an allele is a mutation. In a population an allele counts once."""
    record_count: int | None = None
    """The number of records in the VCFs, by which a model recognizes the cohort that it was fitted on."""
    contigs: Sequence[str] = ()
    """The reference's contigs on which the VCFs have records."""


def open_observed_variants(
    vcfs: Sequence[Source], reference: Reference, is_de_novo: bool | None = None, threads: int = 1
) -> ObservedVariants:
    """Open VCFs for `compute_enrichment`. If `is_de_novo` is None, their first records decide it."""
    cohort = CohortReader(vcfs, reference, AlleleSelection())
    cohort.load_unindexed_files(threads)
    if is_de_novo is None:
        is_de_novo = cohort.is_de_novo_list()
    logger.info(
        "Counting %s", "every occurrence (--de-novo)" if is_de_novo else "each allele once (--no-de-novo)"
    )
    record_count = cohort.record_counts.total() + cohort.unknown_contig_record_counts.total()
    return ObservedVariants(
        cohort.read_alleles,
        format_names(cohort.sources),
        is_de_novo,
        record_count,
        list(cohort.record_counts),
    )


def compute_enrichment(
    predictor: RatePredictor,
    reference: Reference,
    features: Sequence[IntervalRecord],
    variants: ObservedVariants | None = None,
    within: Regions | None = None,
    by_name: bool = False,
    rescale: bool | None = None,
    threads: int = 1,
) -> pa.Table:
    """Tabulate the sites, and the expected and observed mutations, of each feature.

    Args:
        predictor: Its model must have `p_sd`.
        reference: The genome of the features.
        features: The intervals to tabulate.
        variants: If None, only expectations are reported.
        within: If specified, only these positions are counted. Otherwise `variants` must cover the features.
        by_name: Merge the features of each name into one row.
        rescale: Scale the model to the total observed in `within`, or else in all features. Use this for
            variants of a cohort other than the model's. If False, the variants are on the model's scale.
            If None, ratios are null unless they evidently are.
        threads: The number of threads, which does not affect the result.
    """
    key_columns, row_regions = _group_features(features, by_name)
    rows_by_window, scanned_regions = _index_rows_by_window(row_regions)
    if within is not None and rescale:
        scanned_regions = within
    elif within is not None:
        scanned_regions = {
            contig: intersect_intervals(intervals, within.get(contig, NO_INTERVALS))
            for contig, intervals in scanned_regions.items()
        }
    allele_source, name, is_de_novo, record_count, _ = variants or ObservedVariants(create_allele_source({}))
    # A proband's own VCF has a frequency of 1 for a hemizygous mutation.
    selection = AlleleSelection(max_frequency=np.inf) if is_de_novo else AlleleSelection()
    scanner = WindowScanner(reference, allele_source, predictor.model.k, selection)

    def count_window(window_region: tuple[str, NDArray[np.int64]]) -> _WindowCounts:
        contig, intervals = window_region
        window = scanner.scan_window(contig, intervals)
        sites = predictor.encode_range(reference, contig, window.start, window.start + len(window.kmer_codes))
        sites.contexts[window.kmer_codes == NO_SITE] = NO_SITE
        indel_rates = predictor.indel_rates
        site_indels = predict_site_indels(window, indel_rates) if indel_rates else np.zeros(len(sites.refs))
        if is_de_novo:
            window = window._replace(
                mutation_positions=window.mutation_positions.repeat(window.occurrence_counts)
            )
        window_rows = rows_by_window.get(_get_window_key(*window_region), ())
        return _WindowCounts(
            rows=[
                _count_row(predictor, window, sites, site_indels, *window_row) for window_row in window_rows
            ],
            allele_counts_by_reason=window.allele_counts_by_reason,
            expected_total=predictor.predict_rates(sites).sum() if variants else 0.0,
            observed_total=len(window.mutation_positions),
            gap_sites=window.gap_sites,
        )

    window_regions = list(split_into_windows(scanned_regions))
    remaining_window_counts = np.zeros(len(row_regions), np.int64)
    for window_region in window_regions:
        remaining_window_counts[
            [row for row, _ in rows_by_window.get(_get_window_key(*window_region), ())]
        ] += 1
    site_counts = np.zeros(len(row_regions), np.int64)
    observed = np.zeros(len(row_regions), np.int64)
    expected = np.zeros(len(row_regions))
    expected_indels = np.zeros(len(row_regions))
    variances = np.zeros(len(row_regions))
    allele_counts = np.zeros(len(FilterReason), np.int64)
    expected_total = 0.0
    observed_total = 0
    gaps = RecordGaps()
    # A row's sum is held only until its last window, which bounds the memory.
    pending_sums: dict[int, RateSum] = {}
    results = map_in_order(count_window, window_regions, threads)
    progress = track_progress(results, len(window_regions), "Annotating")
    for (contig, _), window_counts in zip(window_regions, progress, strict=True):
        gaps.add_window(contig, window_counts.gap_sites)
        observed_total += window_counts.observed_total
        allele_counts += window_counts.allele_counts_by_reason
        expected_total += window_counts.expected_total
        for row, site_count, rate_sum, indel_count, mutation_count in window_counts.rows:
            pending_sums[row] = pending_sums[row] + rate_sum if row in pending_sums else rate_sum
            site_counts[row] += site_count
            expected_indels[row] += indel_count
            observed[row] += mutation_count
            remaining_window_counts[row] -= 1
            if not remaining_window_counts[row]:
                expected[row] = pending_sums[row].mean
                variances[row] = predictor.compute_variance(pending_sums.pop(row))

    if variants:
        report_alleles(name, allele_counts, reference)
    if within is None:
        gaps.check_coverage(name, "--within", _MAX_UNCOVERED_FRACTION, min_contig_fraction=0)
    total_ratio = observed_total / expected_total if expected_total else 1.0
    scale = total_ratio if rescale else 1.0
    estimates = compute_intervals(scale * expected, scale**2 * variances, observed if variants else None)
    is_fitted_cohort = record_count is not None and record_count == predictor.model.provenance.get(
        "cohort_records"
    )
    if (
        rescale is None
        and not is_fitted_cohort
        and not 1 / _MAX_SCALE_RATIO <= total_ratio <= _MAX_SCALE_RATIO
    ):
        estimates |= dict.fromkeys(_RATIO_COLUMNS, np.full(len(row_regions), np.nan))
        logger.warning(
            f"No ratios: {observed_total:,} mutations are observed, and the model's cohort has "
            f"{expected_total:,.1f}. Specify --rescale to match the totals, or --no-rescale if the "
            "variants are on the model's scale"
        )
    if predictor.indel_rates:
        estimates["expected_indels"] = scale * expected_indels
    estimate_columns = {name: pa.array(values, from_pandas=True) for name, values in estimates.items()}
    return pa.table(key_columns | {"n_sites": site_counts} | estimate_columns)


def _group_features(
    features: Sequence[IntervalRecord], by_name: bool
) -> tuple[dict[str, list[Any]], list[Regions]]:
    """Return the columns that identify the output rows, and the positions of each row."""
    if not by_name:
        field_values = map(list, zip(*features, strict=True))
        key_columns = dict(zip(("chrom", "start", "end", "name"), field_values, strict=True))
        return key_columns, [{contig: np.array([[start, end]])} for contig, start, end, _ in features]
    intervals_by_name: dict[str, dict[str, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    for contig, start, end, name in features:
        intervals_by_name[name][contig].append((start, end))
    row_regions = [
        {contig: merge_intervals(np.array(intervals)) for contig, intervals in intervals_by_contig.items()}
        for intervals_by_contig in intervals_by_name.values()
    ]
    return {"name": list(intervals_by_name)}, row_regions


def _get_window_key(contig: str, intervals: NDArray[np.int64]) -> _WindowKey:
    return contig, intervals[0, 0] // WINDOW_LENGTH


def _index_rows_by_window(
    row_regions: Sequence[Regions],
) -> tuple[dict[_WindowKey, list[_RowIntervals]], Regions]:
    """Return the rows that overlap each window, and the union of all rows' positions."""
    rows_by_window = defaultdict(list)
    intervals_by_contig = defaultdict(list)
    for row, regions in enumerate(row_regions):
        for contig, intervals in split_into_windows(regions):
            rows_by_window[_get_window_key(contig, intervals)].append((row, intervals))
            intervals_by_contig[contig].append(intervals)
    return rows_by_window, {
        contig: merge_intervals(np.concatenate(chunks)) for contig, chunks in intervals_by_contig.items()
    }


def _count_row(
    predictor: RatePredictor,
    window: ScannedWindow,
    sites: SiteFeatures,
    site_indels: NDArray[np.float64],
    row: int,
    intervals: NDArray[np.int64],
) -> _RowCounts:
    intervals = clip_intervals(intervals, window.start, window.start + len(window.kmer_codes))
    offsets = np.concatenate(
        [np.arange(0), *(np.arange(start, end) for start, end in intervals - window.start)]
    )
    row_sites = sites.take(offsets[sites.contexts[offsets] != NO_SITE])
    mutation_count = int(np.diff(np.searchsorted(window.mutation_positions, intervals)).sum())
    return _RowCounts(
        row, len(row_sites.refs), predictor.sum_rates(row_sites), site_indels[offsets].sum(), mutation_count
    )


def report_alleles(source: Source, allele_counts: NDArray[np.int64], reference: Reference) -> None:
    """Check that the alleles are for the reference's assembly, and log their counts by filter reason."""
    compared_count = sum(
        int(allele_counts[reason]) for reason in FilterReason if not reason.precedes_ref_comparison
    )
    mismatch_count = int(allele_counts[FilterReason.REF_DIFFERS_FROM_FASTA])
    check_ref_mismatches(source, reference.path, mismatch_count, compared_count)
    summary = ", ".join(
        f"{allele_counts[reason]:,} {reason.name.lower().replace('_', ' ')}"
        for reason in FilterReason
        if allele_counts[reason]
    )
    logger.info("Alleles in the regions: %s", summary or "none")


def compute_intervals(
    expected: NDArray[np.float64], variances: NDArray[np.float64], observed: NDArray[np.int64] | None
) -> dict[str, NDArray[Any]]:
    """Compute 95% intervals. The ratio's combines the exact Poisson one and the model's on the log scale."""
    with np.errstate(divide="ignore", invalid="ignore"):
        log_half_widths = np.nan_to_num(Z_95 * np.sqrt(np.log1p(variances / expected**2)))
        columns = {
            "expected": expected,
            "expected_lo": expected / np.exp(log_half_widths),
            "expected_hi": expected * np.exp(log_half_widths),
        }
        if observed is None:
            return columns
        denominators = np.where(expected > 0, expected, np.nan)
        positive_observed = np.maximum(observed, 1)
        lower_log_ratios = np.log(gammaincinv(positive_observed, 0.025) / positive_observed)
        upper_log_ratios = np.log(gammaincinv(observed + 1, 0.975) / positive_observed)
        return columns | {
            "observed": observed,
            "ratio": observed / denominators,
            "ratio_lo": observed / denominators / np.exp(np.hypot(lower_log_ratios, log_half_widths)),
            "ratio_hi": positive_observed
            / denominators
            * np.exp(np.hypot(upper_log_ratios, log_half_widths)),
        }
