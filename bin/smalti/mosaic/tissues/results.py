"""The outputs of a recount: a VCF with a column for each sample, a variant-by-tissue table and a summary."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti import __version__
from smalti.calling.output.records import ALLELE_DEPTH_FIELDS
from smalti.calling.sample.unusable_reads import MIN_REPORTED_FRACTION, describe_unusable_reads
from smalti.core.errors import Source
from smalti.core.files import write_atomically
from smalti.genome.contigs import format_names
from smalti.io.json_files import write_json
from smalti.io.tables import write_tsv
from smalti.io.vcf_header import (
    FieldDefinition,
    encode_lines,
    format_field_lines,
    format_filter_lines,
    format_header,
)
from smalti.io.vcf_writer import get_sidecar_paths, open_vcf_writer
from smalti.mosaic.tissues.counting import MAX_AMPLICON_READS
from smalti.mosaic.tissues.identity import find_swapped_samples
from smalti.mosaic.tissues.presence import ABSENT, MIN_VALIDATED_VAF, PRESENT, STATUSES
from smalti.mosaic.tissues.recount import Recount

FORMAT_VERSION = 1

_FILTER_DESCRIPTIONS = {
    "NoCoverage": "No high-quality fragment covers the site in any sample, or none does in the control",
    "NotSeen": "No sample has the allele",
    "NotValidated": f"No sample's interval is above the control's, at a VAF over {MIN_VALIDATED_VAF}",
}
_INFO_FIELDS = {"PRESENT_IN": FieldDefinition("1", "Integer", "Tissues that have the allele")}
_FORMAT_FIELDS = {
    "GT": FieldDefinition(
        "1", "String", "0/0 if the allele is absent, 0/1 if present, 1/1 if in nearly every fragment"
    ),
    **ALLELE_DEPTH_FIELDS,
    "AF_CI": FieldDefinition("2", "Float", "Exact 95% interval of the VAF"),
    "STATUS": FieldDefinition("1", "String", f"One of {', '.join(STATUSES)}"),
    "VALIDATED": FieldDefinition("1", "Integer", "1 if the allele is validated against the control"),
}
_COLUMNS_BY_FORMAT_KEY = {
    "DP": ("depth",),
    "AD": ("ref_count", "alt_count"),
    "AF": ("af",),
    "AF_CI": ("af_lo", "af_hi"),
    "STATUS": ("status",),
    "VALIDATED": ("validated",),
}
"""The per-sample columns of `tissue_table` that hold each FORMAT field other than GT."""

_CONTROL_INDEX = -1
_MIN_HOMOZYGOUS_VAF = 0.9
_MIN_AMPLICON_DUPLICATE_FRACTION = 0.8
"""Amplicon reads share their coordinates, so duplicate marking flags more than this fraction of them."""
_MIN_GENOTYPING_DEPTH = 20
"""Below this median depth, few germline genotypes are confident enough to compare."""
_VAF_DECIMALS = 6
_ROWS_PER_BATCH = 4096


class RecountPaths(NamedTuple):
    """The paths of a recount's VCF and of its sidecar files."""

    vcf: Path
    tsv: Path
    summary: Path

    @classmethod
    def from_vcf_path(cls, vcf: Source) -> "RecountPaths":
        """Return the paths that share the stem of `vcf`, which must end in `.vcf.gz`."""
        return cls(*get_sidecar_paths(vcf, (".vcf.gz", ".tsv", ".tissues.json")))


def _build_sample_columns(recount: Recount, sample_index: int) -> dict[str, pa.Array]:
    sites, vafs, lower_bounds, upper_bounds, statuses = (values[sample_index] for values in recount.presence)
    is_uncovered = sites["depth"] == 0
    columns = {"status": pa.array(STATUSES).take(statuses)}
    if recount.is_validated is not None and sample_index < recount.tissue_slice.stop:
        is_untested = is_uncovered | (recount.presence.sites[_CONTROL_INDEX]["depth"] == 0)
        columns["validated"] = pa.array(recount.is_validated[sample_index].astype(np.int8), mask=is_untested)
    for name, values in (("af", vafs), ("af_lo", lower_bounds), ("af_hi", upper_bounds)):
        columns[name] = pa.array(values.round(_VAF_DECIMALS), mask=is_uncovered)
    return columns | {name: pa.array(sites[name]) for name in ("ref_count", "alt_count", "depth")}


def _assign_filters(recount: Recount, is_present: NDArray[np.bool_]) -> NDArray[np.str_]:
    """Return the FILTER of each counted allele. `is_present` has the shape (tissue, allele)."""
    is_covered = recount.presence.sites["depth"] > 0
    is_tested = is_covered[recount.tissue_slice].any(axis=0)
    if recount.is_validated is None:
        return np.select([~is_tested, is_present.any(axis=0)], ["NoCoverage", "PASS"], "NotSeen")
    is_tested &= is_covered[_CONTROL_INDEX]
    return np.select([~is_tested, recount.is_validated.any(axis=0)], ["NoCoverage", "PASS"], "NotValidated")


def tissue_table(recount: Recount) -> pa.Table:
    """Return a row for each allele, with columns such as `SAMPLE:af`; they are null for an uncounted one."""
    alleles = recount.alleles.table
    is_present = recount.presence.statuses[recount.tissue_slice] == PRESENT
    counted_columns = {
        "filter": pa.array(_assign_filters(recount, is_present), pa.string()),
        "present_in": pa.array(is_present.sum(axis=0)),
    }
    for sample_index, sample in enumerate(recount.sample_names):
        for name, values in _build_sample_columns(recount, sample_index).items():
            counted_columns[f"{sample}:{name}"] = values

    is_counted = np.array(pc.equal(alleles["reason"], ""), bool)
    counted_indexes = pa.array(is_counted.cumsum() - 1, mask=~is_counted)
    columns = {
        "chrom": alleles["contig"],
        "pos": pc.add(alleles["pos"], 1),
        "ref": alleles["ref"],
        "alt": alleles["alt"],
        **{name: values.take(counted_indexes) for name, values in counted_columns.items()},
    }
    columns["filter"] = pc.coalesce(columns["filter"], alleles["reason"])
    return pa.table(columns)


def _format_genotype(row: Mapping[str, Any], sample: str) -> str:
    status = row[f"{sample}:status"]
    if status == STATUSES[PRESENT]:
        return "1/1" if row[f"{sample}:af"] >= _MIN_HOMOZYGOUS_VAF else "0/1"
    return "0/0" if status == STATUSES[ABSENT] else "./."


def _format_sample_column(row: Mapping[str, Any], sample: str, format_keys: Sequence[str]) -> str:
    fields = []
    for key in format_keys:
        if key == "GT":
            fields.append(_format_genotype(row, sample))
        else:
            values = [row.get(f"{sample}:{column}") for column in _COLUMNS_BY_FORMAT_KEY[key]]
            fields.append(",".join(["." if value is None else str(value) for value in values]))
    return ":".join(fields)


def _format_records(
    batch: pa.RecordBatch, samples: Sequence[str], format_keys: Sequence[str]
) -> Iterator[str]:
    for row in batch.to_pylist():
        site = "{chrom}\t{pos}\t.\t{ref}\t{alt}\t.\t{filter}\tPRESENT_IN={present_in}".format_map(row)
        sample_columns = (_format_sample_column(row, sample, format_keys) for sample in samples)
        yield "\t".join([site, ":".join(format_keys), *sample_columns])


def _write_tissue_vcf(
    path: Path, recount: Recount, table: pa.Table, contig_lengths: Mapping[str, int], warnings: Sequence[str]
) -> None:
    format_fields = dict(_FORMAT_FIELDS)
    if recount.is_validated is None:
        del format_fields["VALIDATED"]
    declaration_lines = [
        *format_filter_lines(_FILTER_DESCRIPTIONS),
        *format_field_lines("INFO", _INFO_FIELDS),
        *format_field_lines("FORMAT", format_fields),
    ]
    metadata = [("warning", warning) for warning in warnings]
    header = format_header(contig_lengths, declaration_lines, recount.sample_names, metadata)
    with open_vcf_writer(path, header, contig_lengths) as file:
        for batch in table.filter(table["present_in"].is_valid()).to_batches(_ROWS_PER_BATCH):
            file.write(encode_lines(_format_records(batch, recount.sample_names, list(format_fields))))


def _generate_identity_warnings(recount: Recount) -> Iterator[str]:
    for sample, pairs in find_swapped_samples(recount.pairs).items():
        other_samples = ", ".join(pair.b if pair.a == sample else pair.a for pair in pairs)
        best_pair = max(pairs, key=lambda pair: pair.sites)
        yield (
            f"Sample swap: {sample} is not from the same individual as {other_samples}. "
            f"Their genotypes differ at {best_pair.discordant} of {best_pair.sites} germline sites, so their "
            "variants cannot be compared as tissues. Check the samplesheet and the labels of the libraries."
        )
    # A small panel has too few sites for any verdict, which alone is no sign of a problem.
    shallow_samples = {
        sample
        for sample, sites in zip(recount.sample_names, recount.presence.sites, strict=True)
        if len(sites) and np.median(sites["depth"]) < _MIN_GENOTYPING_DEPTH
    }
    undecided_pairs = [
        f"{pair.a} with {pair.b} ({pair.discordant} of {pair.sites} differ)"
        for pair in recount.pairs
        if pair.verdict == "unknown" and (pair.discordant or {pair.a, pair.b} & shallow_samples)
    ]
    if undecided_pairs:
        yield (
            f"Too few germline sites are shared to rule out a swap: {format_names(undecided_pairs)}. A "
            "variant could then seem private to one tissue. Confirm the identity with a genotyping assay."
        )


def _generate_coverage_warnings(recount: Recount) -> Iterator[str]:
    for sample, fractions in zip(recount.sample_names, recount.unusable_read_fractions, strict=True):
        for reason, fraction in fractions.items():
            if reason == "duplicate" and fraction > _MIN_AMPLICON_DUPLICATE_FRACTION:
                yield (
                    f"In {sample}, {fraction:.0%} of the reads are marked as duplicates and are not counted, "
                    "so low VAFs are missed. If the reads are amplicons, specify --amplicons."
                )
            elif reason != "duplicate" and fraction >= MIN_REPORTED_FRACTION:
                yield (
                    f"In {sample}, {describe_unusable_reads(reason, fraction)}. They are not counted, so low "
                    "VAFs are missed. Check the steps that processed the alignments."
                )
    for sample, sites in zip(recount.sample_names, recount.presence.sites, strict=True):
        if len(sites) and not sites["depth"].any():
            yield (
                f"{sample} has no high-quality fragment at any of the {len(sites):,} sites, so no variant is "
                "tested in it. Check that its assay covers them."
            )
        if downsampled_count := int(sites["is_downsampled"].sum()):
            yield (
                f"{sample} is too deep at {downsampled_count} of the sites, so its reads were downsampled, "
                f"which widens the intervals. Amplicons may have {MAX_AMPLICON_READS:,} reads: "
                "specify --amplicons."
            )


def write_recount(recount: Recount, contig_lengths: Mapping[str, int], vcf_path: Source) -> dict[str, Any]:
    """Write the files of `RecountPaths`, all or none, and return the summary."""
    table = tissue_table(recount)
    warnings = [
        *_generate_identity_warnings(recount),
        *recount.parentage_warnings,
        *_generate_coverage_warnings(recount),
    ]
    summary = {
        "format_version": FORMAT_VERSION,
        "smalti_version": __version__,
        "individual": Path(vcf_path).name.removesuffix(".vcf.gz"),
        "samples": recount.sample_names[recount.tissue_slice],
        "control": None if recount.is_validated is None else recount.sample_names[_CONTROL_INDEX],
        "sites": len(table),
        "filtered_records": recount.alleles.filtered_record_count,
        "by_filter": dict(sorted(Counter(table["filter"].to_pylist()).items())),
        "pairs": [asdict(pair) | {"verdict": pair.verdict} for pair in recount.pairs],
        "warnings": warnings,
    }
    with write_atomically(vcf_path) as temporary_path:
        paths = RecountPaths.from_vcf_path(temporary_path)
        _write_tissue_vcf(paths.vcf, recount, table, contig_lengths, warnings)
        write_tsv(table, paths.tsv)
        write_json(summary, paths.summary)
    return summary
