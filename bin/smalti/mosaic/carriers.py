"""All samples' PASS calls in one table, with the number of unrelated carriers of each.

A true mosaic variant arose in one individual, so an allele that recurs in others is probably an artifact.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.annotation.gene_files import ESCAPED_COMMA
from smalti.calling.genotyping.panel_errors import compute_recurrent_error_log_likelihood, estimate_cv2
from smalti.calling.output.records import READ_COUNT_FIELDS
from smalti.core.errors import translate_read_errors
from smalti.core.progress import track_progress
from smalti.io.tables import FileFormat
from smalti.io.vcf_columns import extract_format_values
from smalti.mosaic.call_files import CallFiles

CALL_TABLE_FORMAT = FileFormat("calls", 1)

_MAX_EXPLAINED_LOG_RATIO = math.log(1e6)
"""An error distribution explains a call, unless the call's own VAF is more likely by this ratio."""

_FIXED_COLUMN_TYPES = {
    "sample": pa.string(),
    "individual": pa.string(),
    "chrom": pa.string(),
    "pos": pa.int64(),  # 1-based
    "ref": pa.string(),
    "alt": pa.string(),
    "unrelated_carriers": pa.int32(),
    "unrelated_with_reads": pa.int32(),
    "qual": pa.float32(),
    "depth": pa.int32(),
    "ref_count": pa.int32(),
    "alt_count": pa.int32(),
    "af": pa.float32(),
    "af_lo": pa.float32(),
    "af_hi": pa.float32(),
}
_LEADING_INFO_COLUMNS = (
    *("class", "alt_forward", "context", "rate", "count_odds", "network_odds", "haplotypes", "nearby"),
    *("population_af", "normals", "gene", "region", "homopolymer", "dinucleotide", "sampled"),
)
"""They precede the other INFO columns, so that a new key shifts no column that scripts select by number."""
_ARROW_TYPES = {"Integer": pa.int32(), "Float": pa.float32(), "Flag": pa.bool_()}
# The key that is split into the columns af_lo and af_hi: in INFO, or in the FORMAT of a joint call.
_VAF_INTERVAL_KEY = "AF_CI"
_INDIVIDUAL_KEY = "INDIVIDUAL"
# The columns that are not named after their INFO key.
_INFO_COLUMNS = {_INDIVIDUAL_KEY: "origin_individual"}
# The FORMAT key of each column, and the index in its list of values.
_FORMAT_COLUMNS = {
    "depth": ("DP", 0),
    "ref_count": ("AD", 0),
    "alt_count": ("AD", 1),
    "af": ("AF", 0),
    "af_lo": (_VAF_INTERVAL_KEY, 0),
    "af_hi": (_VAF_INTERVAL_KEY, 1),
    **{
        column: (key, index)
        for key, field in READ_COUNT_FIELDS.items()
        for index, column in enumerate(field.columns)
    },
}

type AlleleKey = tuple[str, int, str, str]
"""The contig, 0-based position, REF and ALT."""


class _PassingCall(NamedTuple):
    allele: AlleleKey
    sample: str
    record: Mapping[str, Any]


class _Support(NamedTuple):
    """One sample's counts of an allele."""

    sample: str
    alt_count: int
    depth: int


def build_call_table(files: CallFiles, individuals: Mapping[str, str] | None = None) -> pa.Table:
    """Return one row per PASS call, sorted by position and sample, with a column for each INFO key.

    `unrelated_carriers` counts the unrelated individuals in whom the allele passed, and
    `unrelated_with_reads` those and the ones whose reads show it at a rate that could explain this call,
    whatever their filter. A joint call has a row for each sample whose genotype has the allele.

    Args:
        individuals: The individual of each sample. By default, that of its joint call, or the sample itself.
    """
    individuals = {
        **{sample: sample for sample in files.paths},
        **{sample: identity.individual for sample, identity in files.identities.items()},
        **(individuals or {}),
    }
    families = {individuals[sample]: identity.family for sample, identity in files.identities.items()}
    calls = list(_read_passing_calls(files))
    carriers = defaultdict(set)
    for call in calls:
        carriers[call.allele].add(individuals[call.sample])
    supports = _read_supports(files, calls)

    contig_ranks = {contig: rank for rank, contig in enumerate(files.contig_lengths)}
    calls.sort(
        key=lambda call: (
            contig_ranks.get(call.record["contig"], len(contig_ranks)),
            call.allele,
            call.sample,
        )
    )
    rows = []
    for allele, sample, record in calls:
        individual = individuals[sample]
        with_reads = {individuals[name] for name in _find_explaining_samples(supports[allele], sample)}
        carrier_fields = {
            "sample": sample,
            "individual": individual,
            "unrelated_carriers": str(_count_unrelated(carriers[allele], individual, families)),
            "unrelated_with_reads": str(
                _count_unrelated(with_reads | carriers[allele], individual, families)
            ),
        }
        rows.append(_parse_record_fields(record, files.info_types) | carrier_fields)

    schema = _build_schema(files)
    text_schema = pa.schema(dict.fromkeys(schema.names, pa.string()))
    with translate_read_errors(", ".join(map(str, files.paths.values())), "calls"):
        return pa.Table.from_pylist(rows, text_schema).cast(schema)


def _get_allele_key(record: Mapping[str, Any]) -> AlleleKey:
    return record["contig"], record["pos"], record["ref"], record["alt"]


def _count_unrelated(individuals: set[str], individual: str, families: Mapping[str, str]) -> int:
    family = families.get(individual, individual)
    return sum(families.get(other, other) != family for other in individuals)


def _read_passing_calls(files: CallFiles) -> Iterator[_PassingCall]:
    for sample in track_progress(files.paths, len(files.paths), "reading calls"):
        for batch in files.read_records(sample):
            records = batch.filter(pc.equal(batch["filter"], "PASS"))
            if sample in files.identities:
                records = records.filter(pc.match_substring(extract_format_values(records, "GT"), "1"))
            for column, (key, index) in _FORMAT_COLUMNS.items():
                records = records.append_column(column, extract_format_values(records, key, index))
            for record in records.to_pylist():
                yield _PassingCall(_get_allele_key(record), sample, record)


def _read_supports(files: CallFiles, calls: Sequence[_PassingCall]) -> defaultdict[AlleleKey, list[_Support]]:
    """Return the counts of each sample whose reads support an allele at a position of `calls`."""
    positions = pa.array({call.record["pos"] for call in calls}, pa.int64())
    supports = defaultdict(list)
    for sample in track_progress(files.paths, len(files.paths), "counting carriers"):
        for batch in files.read_supported_records(sample):
            for record in batch.filter(pc.is_in(batch["pos"], positions)).to_pylist():
                supports[_get_allele_key(record)].append(
                    _Support(sample, record["alt_count"], record["depth"])
                )
    return supports


def _is_explained(
    call: _Support, alt_counts: NDArray[np.int64], depths: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Return a mask of the samples that would explain `call` as an error, each as a panel of one normal."""
    vaf = call.alt_count / call.depth
    max_log_likelihood = sum(
        count * math.log(count / call.depth)
        for count in (call.alt_count, call.depth - call.alt_count)
        if count
    )
    log_likelihoods = compute_recurrent_error_log_likelihood(
        np.array(call.alt_count), np.array(call.depth), alt_counts / depths, estimate_cv2(0, alt_counts)
    )
    return (alt_counts / depths >= vaf) | (max_log_likelihood - log_likelihoods < _MAX_EXPLAINED_LOG_RATIO)


def _find_explaining_samples(supports: Sequence[_Support], called_sample: str) -> list[str]:
    """Return the samples whose counts of one allele could explain its call in `called_sample`."""
    call = next((support for support in supports if support.sample == called_sample), None)
    if call is None or len(supports) == 1:
        return [support.sample for support in supports]
    samples, alt_counts, depths = zip(*supports, strict=True)
    return list(itertools.compress(samples, _is_explained(call, np.array(alt_counts), np.array(depths))))


def _get_info_column(key: str) -> str:
    return _INFO_COLUMNS.get(key, key.lower())


def _build_schema(files: CallFiles) -> pa.Schema:
    info_column_types = {
        _get_info_column(key): _ARROW_TYPES.get(vcf_type, pa.string())
        for key, vcf_type in files.info_types.items()
        if _get_info_column(key) not in (*_FIXED_COLUMN_TYPES, _VAF_INTERVAL_KEY.lower())
    }
    leading_column_types = {
        column: info_column_types[column] for column in _LEADING_INFO_COLUMNS if column in info_column_types
    }
    count_columns = [
        column
        for key, field in READ_COUNT_FIELDS.items()
        if key in files.format_keys
        for column in field.columns
    ]
    count_column_types = dict.fromkeys(count_columns, pa.int32())
    return pa.schema(_FIXED_COLUMN_TYPES | leading_column_types | info_column_types | count_column_types)


def _decode_info_value(key: str, value: str) -> str:
    """Decode a value's percent escapes, except those of commas that would split a name in a list."""
    if key == _INDIVIDUAL_KEY:
        return unquote(value)
    return ESCAPED_COMMA.join(map(unquote, value.split(ESCAPED_COMMA)))


def _parse_record_fields(record: Mapping[str, Any], info_types: Mapping[str, str]) -> dict[str, str]:
    """Return a record's non-missing values as text, under the column names of a sample's own TSV."""
    fields = {key.lower(): "false" for key, vcf_type in info_types.items() if vcf_type == "Flag"}
    for info_entry in record["info"].split(";"):
        key, separator, value = info_entry.partition("=")
        if key == _VAF_INTERVAL_KEY:
            fields["af_lo"], _, fields["af_hi"] = value.partition(",")
        else:
            fields[_get_info_column(key)] = _decode_info_value(key, value) if separator else "true"
    fields |= {
        "chrom": record["contig"],
        "pos": str(record["pos"] + 1),
        **{column: record[column] for column in ("ref", "alt", "qual", *_FORMAT_COLUMNS) if record[column]},
    }
    return {column: value for column, value in fields.items() if value not in (None, "", ".")}
