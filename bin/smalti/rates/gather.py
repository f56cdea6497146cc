"""Merging of count shards, or of per-type fits, into the result of an unsharded run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from smalti.core.errors import InputError, Source
from smalti.genome.assembly import check_ref_mismatches
from smalti.genome.contigs import format_names
from smalti.rates.contexts import MutationType
from smalti.rates.counting.coverage import RecordGaps
from smalti.rates.counting.downsampling import downsample_counts
from smalti.rates.counting.selection import FilterReason
from smalti.rates.counts import CountTable
from smalti.rates.model import RateModel, merge_models

_MAX_UNCOVERED_FRACTION = 1 / 3
"""Of the sites. A whole chromosome's centromere and acrocentric arm have few records, and are less."""
_MIN_CONTIG_FRACTION = 0.01
"""Of the sites. A stray record on a smaller contig lowers no rate by more than this."""


def gather_counts(shards: Iterable[tuple[Source, CountTable]]) -> CountTable:
    """Sum all shards of one count job, validate the total, and downsample it if the job specified that.

    Args:
        shards: The file name and the table of each shard, in any order.
    """
    total = None
    job: dict[str, Any] = {}
    first_source: Source = ""
    read_statistics: Counter[str] = Counter()
    shard_numbers: set[int] = set()
    gaps_by_shard: dict[int, RecordGaps] = {}
    for source, shard in shards:
        if "shard" not in shard.provenance:
            raise InputError(source, "is not a shard; expected a Parquet file from `count --shard`")
        if total is None:
            job = shard.provenance["job"]
            first_source = source
        elif shard.provenance["job"] != job:
            raise InputError(source, f"was counted with different input files or options than {first_source}")
        if shard.provenance["shard"] in shard_numbers:
            raise InputError(source, f"shard {shard.provenance['shard']} is duplicated")
        shard_numbers.add(shard.provenance["shard"])
        if gap_fields := shard.provenance.get("gaps"):
            gaps_by_shard[shard.provenance["shard"]] = RecordGaps(**gap_fields)
        read_statistics.update(shard.provenance["read"])
        total = shard if total is None else total + shard
    if total is None:
        raise InputError("gather", "requires at least one shard")
    if missing := [str(number) for number in range(1, job["shards"] + 1) if number not in shard_numbers]:
        raise InputError(first_source, f"shard {format_names(missing)} of {job['shards']} is missing")

    options = job["count"]
    total = replace(total, provenance={"count": options, "tally": _summarise_records(job, read_statistics)})
    if not total.sites.any():
        raise InputError(options["fasta"][0], "has no site to count: every position is masked or unknown")
    gaps = RecordGaps()
    for shard_number in sorted(gaps_by_shard):
        gaps.add_shard(gaps_by_shard[shard_number])
    gaps.check_coverage(
        format_names(options["vcf"]), "--regions", _MAX_UNCOVERED_FRACTION, _MIN_CONTIG_FRACTION
    )
    if options["downsample"] is not None:
        total = downsample_counts(total, options["downsample"], options["seed"])
    return total


def _summarise_records(job: dict[str, Any], read_statistics: Counter[str]) -> dict[str, Any]:
    """Account for every input record. A record that was read counts once for each ALT allele.

    Args:
        job: The provenance that all shards have in common.
        read_statistics: The number of records read, under "records", and of alleles by filter reason.
    """
    allele_counts = read_statistics.copy()
    read_record_count = allele_counts.pop("records")
    allele_count = allele_counts.total()
    uncompared_count = sum(
        allele_counts[reason.name.lower()] for reason in FilterReason if reason.precedes_ref_comparison
    )
    check_ref_mismatches(
        format_names(job["count"]["vcf"]),
        job["count"]["fasta"][0],
        allele_counts["ref_differs_from_fasta"],
        allele_count - uncompared_count,
    )
    # An index may not store record counts, in which case the job's count is 0.
    known_contig_record_count = max(job["records_on_known_contigs"], read_record_count)
    unread_counts = {
        "contig_not_in_fasta": job["records_on_other_contigs"],
        "outside_regions": known_contig_record_count - read_record_count,
    }
    kept_count = allele_counts.pop("kept")
    return {
        "records": known_contig_record_count + job["records_on_other_contigs"],
        "extra_alleles": allele_count - read_record_count,
        "kept": kept_count,
        "dropped": {reason: count for reason, count in (unread_counts | allele_counts).items() if count},
    }


def gather_models(shards: Sequence[tuple[Source, RateModel]]) -> RateModel:
    """Merge fits of one count table for different mutation types.

    Args:
        shards: The file name and the model of each fit, in any order.
    """
    first_source, first_model = shards[0]
    expected_signature = (first_model.provenance, first_model.k, first_model.columns.keys())
    fitted_types: set[MutationType] = set()
    for source, model in shards:
        if (model.provenance, model.k, model.columns.keys()) != expected_signature:
            raise InputError(source, f"was fitted with different counts or options than {first_source}")
        if duplicated_types := fitted_types & set(model.types):
            raise InputError(source, f"{format_names(map(str, duplicated_types))} is duplicated")
        fitted_types |= set(model.types)
    return merge_models([model for _, model in shards])
