"""The table of calls, from which both the VCF and the TSV are written."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.alignment.sites import SiteArray
from smalti.alignment.variant_arrays import format_alleles
from smalti.annotation.consequences import CONSEQUENCE_SCHEMA
from smalti.annotation.genes import GeneAnnotation
from smalti.calling.genotyping.filters import LOW_QUAL, FilterMasks
from smalti.calling.genotyping.genotyper import CLASSES, NO_CALL, SiteCalls, compute_qual
from smalti.calling.genotyping.reasons import REASON_NAMES
from smalti.calling.stage_migrations import UNKNOWN_COUNT
from smalti.core.statistics import compute_wilson_interval

CALLS_SCHEMA = pa.schema(
    {
        "chrom": pa.string(),
        "pos": pa.int64(),  # 1-based
        "ref": pa.string(),
        "alt": pa.string(),
        "qual": pa.float32(),
        "filter": pa.string(),
        "class": pa.string(),
        "ploidy": pa.uint8(),
        "depth": pa.int32(),
        "ref_count": pa.int32(),
        "alt_count": pa.int32(),
        "alt_forward": pa.int32(),
        "af": pa.float32(),
        "af_lo": pa.float32(),
        "af_hi": pa.float32(),
        "context": pa.string(),
        "rate": pa.float32(),
        "count_odds": pa.float32(),
        "network_odds": pa.float32(),
        "haplotypes": pa.int8(),
        "nearby": pa.int32(),
        "population_af": pa.float32(),
        "normals": pa.int32(),
        "gene": pa.string(),
        "region": pa.string(),
        "homopolymer": pa.bool_(),
        "dinucleotide": pa.bool_(),
        "sampled": pa.bool_(),
        **{field.name: field.type for field in CONSEQUENCE_SCHEMA},
        "reason": pa.string(),
        "ref_forward": pa.int32(),
        "ref_reverse": pa.int32(),
        "alt_reverse": pa.int32(),
        "ref_f1r2": pa.int32(),
        "alt_f1r2": pa.int32(),
        "ref_f2r1": pa.int32(),
        "alt_f2r1": pa.int32(),
        "raw_depth": pa.int32(),
        "normal_af": pa.float32(),
        "hotspot": pa.bool_(),
    }
)

REQUIRED_CALL_COLUMNS = CALLS_SCHEMA.names[: CALLS_SCHEMA.get_field_index("sampled") + 1]
"""The columns that every release has written. Newer ones follow them."""

USER_TEXT_COLUMNS = ("chrom", "ref", "alt", "gene", "transcript", "transcript_gene")
"""The columns whose text comes from the user's files."""

# Indexed by context code. The last element is for UNKNOWN_CONTEXT.
_TRINUCLEOTIDES = pa.array([*map("".join, itertools.product("ACGT", repeat=3)), None])
_CLASS_NAMES = pa.array(CLASSES)
_REASON_NAMES = pa.array(REASON_NAMES)
_MIN_HAPLOTYPE_FRAGMENTS = 2


def round_significant(
    values: NDArray[np.floating], digits: int, is_missing: NDArray[np.bool_] | bool = False
) -> pa.Array:
    """Round to float32 values whose shortest decimal form has at most `digits` significant digits."""
    values = values.astype(float)
    magnitudes = np.where(np.abs(values) > 0, np.abs(values), 1)
    scale = 10.0 ** (digits - 1 - np.floor(np.log10(magnitudes)))
    return pa.array((np.round(values * scale) / scale).astype(np.float32), mask=np.isnan(values) | is_missing)


def _format_filters(filters: FilterMasks) -> pa.Array:
    """Return each site's FILTER value. Each distinct combination of filters is formatted once."""
    bitmasks = sum(mask.astype(np.int32) << bit for bit, mask in enumerate(filters.values()))
    unique_bitmasks, indexes = np.unique(bitmasks, return_inverse=True)
    filter_values = [
        ";".join(name for bit, name in enumerate(filters) if bitmask >> bit & 1) or "PASS"
        for bitmask in unique_bitmasks.tolist()
    ]
    return pa.array(filter_values, pa.string()).take(indexes)


def _count_haplotypes(sites: SiteArray) -> pa.Array:
    """Count the haplotypes formed with the nearest heterozygous sites; null if the ALT allele is unphased."""
    has_alt_haplotype = np.array([sites["alt_on_first"], sites["alt_on_second"]]) >= _MIN_HAPLOTYPE_FRAGMENTS
    has_ref_haplotype = (
        np.array([sites["others_on_first"], sites["others_on_second"]]) >= _MIN_HAPLOTYPE_FRAGMENTS
    )
    haplotype_counts = has_alt_haplotype.sum(axis=0) + has_ref_haplotype.sum(axis=0)
    return pa.array(haplotype_counts, pa.int8(), mask=~has_alt_haplotype.any(axis=0))


def _split_allele_counts(sites: SiteArray) -> dict[str, pa.Array]:
    """Return each allele's counts by strand and by pair orientation; null where a stage file lacks them."""
    columns = {}
    for allele in ("ref", "alt"):
        for counted, complement in (("forward", "reverse"), ("f1r2", "f2r1")):
            counts = sites[f"{allele}_{counted}"]
            is_unknown = counts == UNKNOWN_COUNT
            columns[f"{allele}_{counted}"] = pa.array(counts, mask=is_unknown)
            columns[f"{allele}_{complement}"] = pa.array(sites[f"{allele}_count"] - counts, mask=is_unknown)
    return columns


def _replace_empty_with_null(values: NDArray[Any]) -> pa.Array:
    strings = pa.array(values, pa.string())
    return pc.if_else(pc.equal(strings, ""), None, strings)


def complete_calls_table(calls: pa.Table) -> pa.Table:
    """Return a table of CALLS_SCHEMA, with nulls in the columns that `calls` lacks."""
    columns = dict(zip(calls.column_names, calls.columns, strict=True))
    arrays = [columns.get(field.name, pa.nulls(len(calls), field.type)) for field in CALLS_SCHEMA]
    return pa.table(arrays, schema=CALLS_SCHEMA)


def _build_table(contig: str, columns: dict[str, pa.Array]) -> pa.Table:
    return complete_calls_table(pa.table(columns | {"chrom": pa.repeat(contig, len(columns["pos"]))}))


def build_count_columns(sites: SiteArray) -> dict[str, pa.Array]:
    """Return the columns of CALLS_SCHEMA that depend on one sample's counts alone."""
    is_uncovered = sites["depth"] == 0
    vaf_lower, vaf_upper = compute_wilson_interval(sites["alt_count"], sites["depth"])
    return {
        "ploidy": sites["ploidy"],
        "depth": sites["depth"],
        "ref_count": sites["ref_count"],
        "alt_count": sites["alt_count"],
        **_split_allele_counts(sites),
        "raw_depth": sites["coverage"],
        "af": round_significant(sites["alt_count"] / np.maximum(sites["depth"], 1), 4, is_uncovered),
        # With no ALT fragment, the lower bound is 0 apart from floating-point error.
        "af_lo": round_significant(vaf_lower.round(8), 4, is_uncovered),
        "af_hi": round_significant(vaf_upper, 4, is_uncovered),
    }


def build_called_table(contig: str, site_calls: SiteCalls, genes: GeneAnnotation) -> pa.Table:
    """Return a table of CALLS_SCHEMA with a row for each site."""
    sites = site_calls.sites
    annotations = site_calls.annotations
    is_no_call = site_calls.classes == NO_CALL
    refs, alts = format_alleles(sites)
    consequences = genes.annotate_variants(contig, sites["pos"], refs, alts)
    called_columns = {
        "pos": sites["pos"] + 1,
        "ref": refs,
        "alt": alts,
        "qual": round_significant(compute_qual(site_calls.log_odds), 6, is_no_call),
        "filter": _format_filters(site_calls.filters),
        "class": _CLASS_NAMES.take(site_calls.classes),
        "reason": _REASON_NAMES.take(site_calls.reasons * site_calls.filters[LOW_QUAL]),
        **build_count_columns(sites),
        "context": _TRINUCLEOTIDES.take(sites["context"]),
        "rate": round_significant(site_calls.relative_rate, 3),
        "count_odds": round_significant(site_calls.count_log_odds / np.log(10), 4, is_no_call),
        "network_odds": round_significant(sites["score"] / np.log(10), 4),
        "haplotypes": _count_haplotypes(sites),
        "nearby": pa.array(sites["unlinked_allele_count"], mask=sites["unlinked_allele_count"] == 0),
        "population_af": round_significant(annotations["population_af"], 4),
        "normals": pa.array(annotations["normals"].astype(np.int32), mask=annotations["normals"] == 0),
        "normal_af": round_significant(annotations["normal_af"], 4, annotations["normal_af"] == 0),
        "gene": _replace_empty_with_null(annotations["gene"]),
        "region": _replace_empty_with_null(annotations["region"]),
        "homopolymer": annotations["homopolymer"],
        "dinucleotide": annotations["dinucleotide"],
        "hotspot": sites["is_hotspot"],
        "sampled": sites["is_downsampled"],
        **{name: consequences[name] for name in CONSEQUENCE_SCHEMA.names},
    }
    return _build_table(contig, called_columns)


def build_uncalled_table(contig: str, uncalled: pa.Table) -> pa.Table:
    """Return a table of CALLS_SCHEMA with a row for each candidate of a table of UNCALLED_SCHEMA."""
    uncalled_columns = {
        "pos": pc.add(uncalled["pos"], 1),
        "ref": uncalled["ref"],
        "alt": uncalled["alt"],
        "filter": uncalled["reason"],
        "class": pa.repeat(CLASSES[NO_CALL], len(uncalled)),
    }
    return _build_table(contig, uncalled_columns)


def build_calls_table(
    contig: str, site_calls: SiteCalls, uncalled: pa.Table, genes: GeneAnnotation
) -> pa.Table:
    """Return a tile's calls as a table of CALLS_SCHEMA, sorted by position and without the spike-ins.

    Args:
        uncalled: The tile's supplied candidates that cannot be counted, in UNCALLED_SCHEMA.
    """
    table = build_called_table(contig, site_calls, genes).filter(site_calls.sites["spike_in_vaf"] == 0)
    if not len(uncalled):
        return table
    return pa.concat_tables([table, build_uncalled_table(contig, uncalled)]).sort_by("pos")
