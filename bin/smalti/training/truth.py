"""Any caller's VCF, compared with a truth set."""

import logging
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source
from smalti.core.progress import track_progress
from smalti.genome.contigs import format_names, normalize_contig_name
from smalti.genome.reference import Reference
from smalti.genome.regions import Regions, contains_positions
from smalti.genome.variants import is_small_variant, left_align_variants
from smalti.io.vcf_columns import (
    extract_format_values,
    extract_info_values,
    parse_floats,
    read_vcf_columns,
    select_passing_records,
    split_alleles,
)
from smalti.io.vcf_reader import VcfReader
from smalti.training.metrics import Predictions, classify_alleles

_ALLELE_SCHEMA = pa.schema(
    {
        "contig": pa.string(),
        "start": pa.int64(),
        "ref": pa.string(),
        "alt": pa.string(),
        "variant_class": pa.string(),  # SNV, MNV or indel; null if the allele cannot be called
        "is_passing": pa.bool_(),
        "is_mosaic": pa.bool_(),
        "qual": pa.float64(),
        "depth": pa.float64(),
        "vaf": pa.float64(),
    }
)
"""One row for each ALT allele, under canonical contig names. An unknown number is NaN."""

_KEY_COLUMNS = ["contig", "start", "ref", "alt"]
_VALUE_COLUMNS = ("is_passing", "qual", "depth", "vaf")
_TRUTH_PREFIX = "true_"

type _Allele = dict[str, Any]
"""A row of `_ALLELE_SCHEMA`."""

logger = logging.getLogger(__name__)


def _parse_depths_and_vafs(
    records: pa.Table, alt_indexes: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the first sample's DP, and its AF or else AD / DP, for the ALT allele at each record's index."""
    if "sample" not in records.column_names:
        return np.full(len(records), np.nan), np.full(len(records), np.nan)
    depths = parse_floats(extract_format_values(records, "DP"))
    vafs = parse_floats(extract_format_values(records, "AF", alt_indexes))
    if (is_missing := np.isnan(vafs)).any():
        alt_counts = parse_floats(extract_format_values(records, "AD", alt_indexes + 1))
        vafs = np.where(is_missing, alt_counts / np.maximum(depths, 1), vafs)
    return depths, vafs


def _classify_variants(variants: pa.Table) -> pa.Array:
    has_known_bases = np.array(pc.match_substring_regex(variants["alt"], "^[ACGT]+$"), bool)
    return pa.array(
        classify_alleles(variants), pa.string(), mask=~(is_small_variant(variants) & has_known_bases)
    )


def _list_alleles(records: pa.Table, reference: Reference | None) -> pa.Table:
    """Return the alleles of a batch of records as a table of `_ALLELE_SCHEMA`."""
    variants = split_alleles(records)
    if reference:
        variants = left_align_variants(variants, reference)
    records = records.take(variants["record_index"])
    depths, vafs = _parse_depths_and_vafs(records, variants["alt_index"].to_numpy())
    aliases = pc.unique(variants["contig"])
    columns = {
        "contig": pa.array(map(normalize_contig_name, aliases.to_pylist())).take(
            pc.index_in(variants["contig"], aliases)
        ),
        "start": variants["start"],
        "ref": variants["ref"],
        "alt": variants["alt"],
        "variant_class": _classify_variants(variants),
        "is_passing": select_passing_records(records),
        "is_mosaic": pc.equal(pc.ascii_lower(extract_info_values(records, "CLASS")), "mosaic").fill_null(
            True
        ),
        "qual": parse_floats(records["qual"]),
        "depth": depths,
        "vaf": vafs,
    }
    return pa.table(columns, schema=_ALLELE_SCHEMA)


def _read_alleles(path: Source, regions: Regions | None, reference: Reference | None) -> pa.Table:
    batches = read_vcf_columns(path, "sample" if VcfReader(path).header.samples else "info")
    tables = track_progress((_list_alleles(batch, reference) for batch in batches), None, f"reading {path}")
    alleles = pa.concat_tables([_ALLELE_SCHEMA.empty_table(), *tables])
    if regions is None:
        return alleles
    is_in_regions = np.zeros(len(alleles), bool)
    for contig, intervals in regions.items():
        rows = pc.equal(alleles["contig"], normalize_contig_name(contig)).to_numpy()
        is_in_regions[rows] = contains_positions(intervals, alleles["start"].to_numpy()[rows])
    if not is_in_regions.all():
        logger.info("%s: excluded %d alleles outside the regions", path, np.sum(~is_in_regions))
    return alleles.filter(is_in_regions)


def _select_classes(path: Source, alleles: pa.Table, variant_classes: pa.Array) -> pa.Table:
    selected_alleles = alleles.filter(pc.is_in(alleles["variant_class"], variant_classes))
    if excluded_count := len(alleles) - len(selected_alleles):
        names = " or ".join(f"{name}s" for name in variant_classes.to_pylist())
        logger.info("%s: excluded %d alleles that are not %s", path, excluded_count, names)
    return selected_alleles


def _get_key(allele: _Allele) -> tuple[Any, ...]:
    return tuple(allele[name] for name in _KEY_COLUMNS)


def _split_mnv(mnv: _Allele) -> list[_Allele]:
    return [
        mnv | {"start": mnv["start"] + offset, "ref": ref, "alt": alt, "variant_class": "SNV"}
        for offset, (ref, alt) in enumerate(zip(mnv["ref"], mnv["alt"], strict=True))
        if ref != alt
    ]


def _select_unmatched(alleles: pa.Table, others: pa.Table) -> pa.Table:
    return alleles.join(others.select(_KEY_COLUMNS), _KEY_COLUMNS, join_type="left anti", use_threads=False)


def _find_split_mnvs(alleles: pa.Table, others: pa.Table) -> list[tuple[_Allele, list[_Allele]]]:
    """Return each MNV of `alleles` whose SNVs are all in `others`, with those rows of `others`."""
    mnvs = alleles.filter(pc.field("variant_class") == "MNV").to_pylist()
    starts = pa.array([snv["start"] for mnv in mnvs for snv in _split_mnv(mnv)], pa.int64())
    rows_by_key = {_get_key(row): row for row in others.filter(pc.is_in(others["start"], starts)).to_pylist()}
    return [
        (mnv, [rows_by_key[key] for key in keys])
        for mnv in mnvs
        if set(keys := [_get_key(snv) for snv in _split_mnv(mnv)]) <= rows_by_key.keys()
    ]


def _adopt_true_representations(calls: pa.Table, truth: pa.Table) -> pa.Table:
    """Split each called MNV that `truth` lists as SNVs, and merge the called SNVs of each true MNV.

    A merged call has the values of its weakest SNV, so it passes only if all of them do.
    """
    unmatched_calls = _select_unmatched(calls, truth)
    removed_rows = []
    added_rows = []
    for called_mnv, _ in _find_split_mnvs(unmatched_calls, truth):
        removed_rows.append(called_mnv)
        added_rows += _split_mnv(called_mnv)
    for true_mnv, called_snvs in _find_split_mnvs(_select_unmatched(truth, calls), unmatched_calls):
        weakest_snv = min(called_snvs, key=lambda snv: (snv["is_passing"], snv["qual"]))
        removed_rows += called_snvs
        added_rows.append(true_mnv | {name: weakest_snv[name] for name in _VALUE_COLUMNS})
    removed_calls, added_calls = (
        pa.Table.from_pylist(rows, _ALLELE_SCHEMA) for rows in (removed_rows, added_rows)
    )
    return pa.concat_tables([_select_unmatched(calls, removed_calls), added_calls])


def _merge_duplicates(alleles: pa.Table, column_prefix: str = "") -> pa.Table:
    """Return one row for each allele, with the maximum of each of `_VALUE_COLUMNS`."""
    merged = alleles.group_by(_KEY_COLUMNS, use_threads=False).aggregate(
        [(name, "max") for name in _VALUE_COLUMNS]
    )
    return merged.rename_columns({f"{name}_max": column_prefix + name for name in _VALUE_COLUMNS})


def _prefer_truth_values(joined: pa.Table, column: str) -> NDArray[np.float64]:
    true_values = joined[_TRUTH_PREFIX + column].to_numpy()
    return np.where(np.isnan(true_values), joined[column].to_numpy(), true_values)


def compare_calls_with_truth(
    calls_path: Source, truth_path: Source, regions: Regions | None = None, reference: Reference | None = None
) -> Predictions:
    """Return a label and a score for each variant that is called or true.

    The positives are the truth set's passing alleles whose `CLASS`, if they have one, is `mosaic`. All other
    calls are negatives, except those of a class (SNV, MNV or indel) that has no positive. Calls are ranked by
    QUAL, and pass according to FILTER. An MNV in one file matches all of its SNVs in the other.

    Args:
        regions: If specified, variants that start outside them are ignored.
        reference: If specified, the indels of both files are left-aligned before they are matched.
    """
    truth = _read_alleles(truth_path, regions, reference)
    truth = truth.filter(pc.and_(truth["is_passing"], truth["is_mosaic"]))
    variant_classes = pc.unique(truth["variant_class"]).drop_null().sort()
    if not len(variant_classes):
        raise InputError(
            truth_path, "contains no mosaic variant" + ("" if regions is None else " in the regions")
        )
    truth = _select_classes(truth_path, truth, variant_classes)
    calls = _adopt_true_representations(_read_alleles(calls_path, regions, reference), truth)
    calls = _select_classes(calls_path, calls, variant_classes)
    called_contigs = set(pc.unique(calls["contig"]).to_pylist())
    true_contigs = set(pc.unique(truth["contig"]).to_pylist())
    if called_contigs and called_contigs.isdisjoint(true_contigs):
        logger.warning(
            "%s shares no contig with %s (%s)", calls_path, truth_path, format_names(sorted(true_contigs))
        )

    joined = _merge_duplicates(calls).join(
        _merge_duplicates(truth, _TRUTH_PREFIX), _KEY_COLUMNS, join_type="full outer", use_threads=False
    )
    is_true_variant = pc.is_valid(joined[_TRUTH_PREFIX + "is_passing"]).to_numpy()
    is_called = pc.is_valid(joined["is_passing"]).to_numpy()
    is_passing = joined["is_passing"].fill_null(False).to_numpy()
    qualities = joined["qual"].to_numpy()
    # Some callers write no QUAL, which leaves only FILTER to rank by.
    scores = np.where(np.isnan(qualities), is_passing, qualities)
    scores[~is_called] = -np.inf
    return Predictions(
        is_true_variant,
        scores,
        is_passing,
        _prefer_truth_values(joined, "depth"),
        _prefer_truth_values(joined, "vaf"),
        classify_alleles(joined),
    )
