"""The named regions whose limits of detection are reported: those of the BED file, or else the genes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from smalti.genome.regions import IntervalArray, Regions, merge_intervals, overlaps_spans
from smalti.io.interval_files import IntervalRecord

_MISSING_NAMES = ("", ".")

_MAX_UNNAMED_TARGETS = 50_000
"""More unnamed intervals than this are a genome's mask and not a panel, and are pooled by contig."""


def merge_records(records: Iterable[IntervalRecord]) -> list[IntervalRecord]:
    """Merge the overlapping records of each name, and drop the empty ones. Names keep their order."""
    intervals_by_target = defaultdict(list)
    for contig, start, end, name in records:
        if start < end:
            intervals_by_target["" if name in _MISSING_NAMES else name, contig].append((start, end))
    merged_records: list[IntervalRecord] = []
    for (name, contig), intervals in intervals_by_target.items():
        merged_intervals = merge_intervals(np.array(intervals)).tolist() if len(intervals) > 1 else intervals
        merged_records += (IntervalRecord(contig, start, end, name) for start, end in merged_intervals)
    return merged_records


def build_regions(records: Iterable[IntervalRecord]) -> Regions:
    """Return the union of `records`."""
    intervals_by_contig = defaultdict(list)
    for record in records:
        intervals_by_contig[record.contig].append((record.start, record.end))
    return {contig: merge_intervals(np.array(intervals)) for contig, intervals in intervals_by_contig.items()}


def select_targets(
    region_records: Sequence[IntervalRecord], genes: Iterable[tuple[str, str, IntervalArray]]
) -> list[IntervalRecord]:
    """Return the BED's records if any has a name, or else the genes that they overlap, or else themselves.

    Args:
        region_records: From `merge_records`; empty if the whole genome is called.
        genes: The contig, the name and the merged intervals of each gene.
    """
    if not any(record.name for record in region_records):
        regions = build_regions(region_records)
        gene_records = merge_records(
            IntervalRecord(contig, start, end, name)
            for contig, name, intervals in genes
            if not regions or (contig in regions and overlaps_spans(regions[contig], intervals).any())
            for start, end in intervals.tolist()
        )
        if gene_records:
            return gene_records
    is_pooled = sum(not record.name for record in region_records) > _MAX_UNNAMED_TARGETS
    return [
        record._replace(name=record.name or (record.contig if is_pooled else _format_region(record)))
        for record in region_records
    ]


def _format_region(record: IntervalRecord) -> str:
    return f"{record.contig}:{record.start + 1}-{record.end}"
