"""The header and the records of a group's VCF, and its table of PASS calls."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from smalti.annotation.genes import GeneAnnotation
from smalti.calling.genotyping.genotyper import CLASSES, NO_CALL
from smalti.calling.joint.genotyper import JointCalls
from smalti.calling.joint.group import FATHER, MOTHER, Group, find_inherited_copies
from smalti.calling.joint.metadata import INHERITED, ORIGINS, PARENTAL_MOSAIC, format_identities
from smalti.calling.joint.scan import JointEvidence
from smalti.calling.output import records
from smalti.calling.output.calls import (
    build_called_table,
    build_count_columns,
    round_significant,
)
from smalti.calling.output.records import define_field
from smalti.core.statistics import compute_wilson_interval
from smalti.io.pedigree import PARENT_ROLES, PARENT_SEXES

_PROBABILITY_COLUMNS = [f"{origin}_probability" for origin in ORIGINS]
_PARENT_BOUND_COLUMNS = [f"{role}_af_hi" for role in PARENT_ROLES]
_PARENT_COUNT_COLUMNS = [f"{role}_haplotype_count" for role in PARENT_ROLES]

_INFO_FIELDS = {
    "ORIGIN": define_field("1", "String", f"The likeliest of {', '.join(ORIGINS)}", "origin"),
    "ORIGIN_PROB": define_field(
        str(len(ORIGINS)), "Float", f"Probabilities of {', '.join(ORIGINS)}", *_PROBABILITY_COLUMNS
    ),
    "INDIVIDUAL": define_field("1", "String", "The individual in whom a new allele arose", "individual"),
    "PARENT": define_field(
        "1", "String", "father or mother: whose haplotype a new allele is on, or who is mosaic", "parent"
    ),
    "PARENT_AD": define_field(
        "2",
        "Integer",
        "ALT fragments phased to the father's and the mother's haplotype",
        *_PARENT_COUNT_COLUMNS,
    ),
    "FATHER_AF_MAX": define_field(
        "1", "Float", "Upper end of the 95% interval of the VAF in INDIVIDUAL's father", "father_af_hi"
    ),
    "MOTHER_AF_MAX": define_field(
        "1", "Float", "Upper end of the 95% interval of the VAF in INDIVIDUAL's mother", "mother_af_hi"
    ),
    **{
        key: field
        for key, field in records.INFO_FIELDS.items()
        if key not in ("CLASS", "AF_CI", "ALT_FORWARD")
    },
}
_SAMPLE_FIELDS = {**records.SAMPLE_FIELDS, "AF_CI": records.INFO_FIELDS["AF_CI"]}

# The columns of the table of PASS calls. Those of each sample follow, as SAMPLE:COLUMN.
_PASSING_COLUMNS = (
    *("chrom", "pos", "ref", "alt", "qual", "origin", "individual", "parent"),
    *_PROBABILITY_COLUMNS,
    *_PARENT_BOUND_COLUMNS,
    *_PARENT_COUNT_COLUMNS,
    *("gene", "region", "transcript", "consequence", "hgvs_c", "hgvs_p", "hotspot"),
)
_PASSING_SAMPLE_COLUMNS = ("has_allele", "alt_count", "depth", "af", "af_lo", "af_hi")

# A parent of origin needs this many phased ALT fragments, and this fraction of them.
_MIN_PHASED_FRAGMENTS = 2
_MIN_PHASED_FRACTION = 0.85
_UNKNOWN_PARENT = -1


def format_group_header(
    group: Group, contig_lengths: Mapping[str, int | None], metadata: Iterable[tuple[str, object]]
) -> bytes:
    """Return the header. The arguments are those of `records.format_calls_header`."""
    names = [sample.name for sample in group.samples]
    identities = format_identities(group.list_identities())
    return records.format_calls_header(
        names, contig_lengths, [*metadata, *identities], _INFO_FIELDS, _SAMPLE_FIELDS
    )


def _infer_parents(phased_counts: NDArray[np.int64], has_copies: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return FATHER, MOTHER or _UNKNOWN_PARENT. Both arguments are indexed by [site, parent]."""
    min_counts = np.maximum(_MIN_PHASED_FRAGMENTS, _MIN_PHASED_FRACTION * phased_counts.sum(axis=1))
    is_source = (phased_counts >= min_counts[:, None]) | (has_copies & ~has_copies[:, [MOTHER, FATHER]])
    return np.where(is_source.any(axis=1), is_source.argmax(axis=1), _UNKNOWN_PARENT)


def _build_origin_columns(
    group: Group, contig: str, contig_length: int, evidence: JointEvidence, calls: JointCalls
) -> dict[str, pa.Array]:
    sites = evidence.sites
    site_count = len(calls.origins)
    _, upper_bounds = compute_wilson_interval(sites["alt_count"], sites["depth"])
    individuals = np.full(site_count, None)
    parents = np.full(site_count, _UNKNOWN_PARENT)
    phased_counts = np.zeros((site_count, len(PARENT_ROLES)), np.int64)
    parent_bounds = np.full((len(PARENT_ROLES), site_count), np.nan)
    for family_index, family in enumerate(group.families):
        for member_index, member in enumerate(family):
            is_source = (calls.family_indexes == family_index) & (calls.member_indexes == member_index)
            is_source &= calls.origins < INHERITED
            individuals[is_source] = member.name
            for bounds, parent_index in zip(parent_bounds, member.parent_indexes, strict=False):
                if parent_samples := list(family[parent_index].sample_indexes):
                    bounds[is_source] = upper_bounds[parent_samples].max(axis=0)[is_source]
            if member.parent_indexes:
                counts = evidence.parental_counts[list(member.sample_indexes)].sum(axis=0)
                has_copies = find_inherited_copies(contig, contig_length, member.sex, sites[0]["pos"])
                is_phased = is_source & (calls.origins != PARENTAL_MOSAIC)
                phased_counts[is_phased] = counts[is_phased]
                parents[is_phased] = _infer_parents(counts, has_copies.T)[is_phased]
            if member.sex in PARENT_SEXES:
                parents[is_source & (calls.origins == PARENTAL_MOSAIC)] = PARENT_SEXES.index(member.sex)
    is_no_call = calls.lead_calls.classes == NO_CALL
    is_unphased = ~phased_counts.any(axis=1)
    return {
        "origin": pa.array(ORIGINS).take(pa.array(calls.origins, mask=is_no_call)),
        "individual": pa.array(individuals, pa.string()),
        "parent": pa.array(PARENT_ROLES).take(pa.array(parents, mask=parents == _UNKNOWN_PARENT)),
        **{
            name: round_significant(probabilities.round(6), 4, is_no_call)
            for name, probabilities in zip(_PROBABILITY_COLUMNS, calls.origin_probabilities.T, strict=True)
        },
        **{
            name: pa.array(counts, mask=is_unphased)
            for name, counts in zip(_PARENT_COUNT_COLUMNS, phased_counts.T, strict=True)
        },
        **{
            name: round_significant(bounds, 4)
            for name, bounds in zip(_PARENT_BOUND_COLUMNS, parent_bounds, strict=True)
        },
    }


def _name_sample_column(sample_index: int, name: str = "vcf") -> str:
    return f"{sample_index}:{name}"


def build_group_table(
    group: Group,
    contig: str,
    contig_length: int,
    evidence: JointEvidence,
    calls: JointCalls,
    genes: GeneAnnotation,
) -> pa.Table:
    """Return a table of CALLS_SCHEMA, followed by the origin's columns and those of each sample."""
    columns = _build_origin_columns(group, contig, contig_length, evidence, calls)
    for index, (sites, classes) in enumerate(zip(evidence.sites, calls.sample_classes, strict=True)):
        sample_table = pa.table(build_count_columns(sites) | {"class": pa.array(CLASSES).take(classes)})
        columns[_name_sample_column(index)] = records.format_sample_values(
            records.cast_columns_to_text(sample_table), _SAMPLE_FIELDS
        )
        has_allele = (classes != CLASSES.index("reference_homozygous")) & (classes != NO_CALL)
        sample_table = sample_table.append_column("has_allele", pa.array(has_allele))
        columns |= {_name_sample_column(index, name): sample_table[name] for name in _PASSING_SAMPLE_COLUMNS}
    table = build_called_table(contig, calls.lead_calls, genes)
    for name, column in columns.items():
        table = table.append_column(name, column)
    return table


def format_group_records(group: Group, calls: pa.Table) -> bytes:
    """Return the VCF lines of a nonempty table from `build_group_table`, or from `build_uncalled_table`."""
    columns = records.cast_columns_to_text(calls)
    missing_values = pa.nulls(len(calls), pa.string())
    info_names = [name for field in _INFO_FIELDS.values() for name in field.columns]
    columns = dict.fromkeys(info_names, missing_values) | dict(columns)
    columns["individual"] = records.percent_encode(columns["individual"], ",")
    samples = [columns.get(_name_sample_column(index), missing_values) for index in range(len(group.samples))]
    return records.format_vcf_lines(columns, _INFO_FIELDS, _SAMPLE_FIELDS, samples)


def build_passing_table(group: Group, tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenate PASS rows from `build_group_table`, with the columns of NAME.joint.tsv."""
    output_names = {name: name for name in _PASSING_COLUMNS} | {
        _name_sample_column(index, name): f"{sample.name}:{name}"
        for index, sample in enumerate(group.samples)
        for name in _PASSING_SAMPLE_COLUMNS
    }
    if not tables:
        return pa.table(dict.fromkeys(output_names.values(), pa.nulls(0)))
    return pa.concat_tables(table.select(output_names) for table in tables).rename_columns(output_names)
