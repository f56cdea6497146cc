"""Recognition of a sample's platform from its read groups and a sample of its reads.

`PL` is often a pipeline's default, so the reads decide between short and long.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from smalti.alignment.alignments import Alignments, round_down_to_index_bin
from smalti.alignment.cigar import DELETION, INSERTION, OPERATION_MASK
from smalti.alignment.platforms import AUTO_PLATFORM, HIFI, ILLUMINA, ONT, PLATFORMS, Platform
from smalti.alignment.records import MIN_BASE_QUALITY, PAIRED, ReadBuffer
from smalti.core.errors import InputError

_SAMPLED_READ_COUNT = 100
_SAMPLED_BATCH_SPAN = 8000  # bases
_SAMPLING_START_FRACTION = 0.75  # of a contig; far from its telomeres and from most centromeres

# Limits on the median over the sampled reads. In real reads of HiFi and of Nanopore R10, 0.4% and 7% of the
# bases are of low quality, and 0.1% and 0.5% start a gap.
_MAX_SHORT_READ_LENGTH = 700  # bases
_MAX_HIFI_LOW_QUALITY_FRACTION = 0.03
_MAX_GAP_RATE = 0.02

_MIN_CERTAIN_LONG_READ_LENGTH = 1500
"""In bases. Shorter single reads may be of any platform: capillary reads, or Nanopore amplicons."""

# Each is searched for in a read group's `PL`, `PM` and `DS`, as `TAG:value` fields.
_LONG_READ_PATTERNS = {HIFI: r"PL:(PAC_?BIO|HIFI)", ONT: r"PL:(ONT|(OXFORD_?)?NANOPORE)"}
_UNSUPPORTED_PATTERNS = {
    "Ion Torrent": r"PL:ION_?TORRENT",
    "Ultima": r"PL:ULTIMA",
    "454": r"PL:(LS)?454",
    "SOLiD": r"PL:(ABI_?)?SOLID",
    "Helicos": r"PL:HELICOS",
    "capillary": r"PL:CAPILLARY",
    "PacBio CLR": r"READTYPE=SUBREAD",
    "Nanopore R9": r"basecall_model=dna_r9",
}
_PLATFORM_TAGS = ("PL", "PM", "DS")


class UnsupportedPlatformError(InputError):
    """The reads are from a platform whose errors the caller does not model."""

    def __init__(self, path: str, description: str) -> None:
        supported = ", ".join(platform.label for platform in PLATFORMS.values())
        super().__init__(
            path,
            f"has {description}, and the supported platforms are {supported}; "
            f"--platform {'|'.join(PLATFORMS)} overrides the detection",
        )


class _ReadSummary(NamedTuple):
    """The properties of a read that differ among platforms. Rates are per base."""

    is_paired: float
    length: float
    low_quality_fraction: float
    gap_rate: float


def _summarize_read(reads: ReadBuffer, read: np.void) -> _ReadSummary:
    operations = reads.cigars[read["cigar_offset"] :][: read["operation_count"]] & OPERATION_MASK
    qualities = reads.qualities[read["base_offset"] :][: read["length"]]
    return _ReadSummary(
        is_paired=bool(read["flag"] & PAIRED),
        length=len(qualities),
        low_quality_fraction=np.count_nonzero(qualities < MIN_BASE_QUALITY) / len(qualities),
        gap_rate=np.count_nonzero((operations == INSERTION) | (operations == DELETION)) / len(qualities),
    )


def _summarize_reads(alignments: Alignments) -> Iterator[_ReadSummary]:
    for contig, length in alignments.reference.lengths.items():
        split_position = max(round_down_to_index_bin(int(_SAMPLING_START_FRACTION * length)), 0)
        for interval in ([split_position, length], [0, split_position]):
            if not alignments.may_have_reads(contig, *interval):
                continue
            intervals = np.array([interval])
            for batch in alignments.read_batches(contig, intervals, _SAMPLED_READ_COUNT, _SAMPLED_BATCH_SPAN):
                records = batch.reads.records
                for read in records[records["is_counted"]]:
                    yield _summarize_read(batch.reads, read)


def _compute_median_read(alignments: Alignments) -> _ReadSummary | None:
    """Return the median of each property over a sample of the reads, or None if no read is usable."""
    summaries = list(itertools.islice(_summarize_reads(alignments), _SAMPLED_READ_COUNT))
    return _ReadSummary(*np.median(summaries, axis=0)) if summaries else None


def _matches_header(pattern: str, read_groups: Sequence[Mapping[str, str]]) -> bool:
    fields = (f"{tag}:{tags[tag]}" for tags in read_groups for tag in _PLATFORM_TAGS if tag in tags)
    return any(re.search(pattern, field, re.IGNORECASE) for field in fields)


def detect_platform(alignments: Alignments) -> Platform:
    """Return the platform of a sample's reads. Without a usable read, the header alone decides.

    Raises:
        UnsupportedPlatformError: The header names another platform or several, or the reads are too noisy.
    """
    read_groups = alignments.list_read_groups()
    for label, pattern in _UNSUPPORTED_PATTERNS.items():
        if _matches_header(pattern, read_groups):
            raise UnsupportedPlatformError(alignments.path, f"{label} reads")
    declared_platforms = [
        platform for platform, pattern in _LONG_READ_PATTERNS.items() if _matches_header(pattern, read_groups)
    ]
    if declared_platforms and _matches_header("PL:ILLUMINA", read_groups):
        declared_platforms.append(ILLUMINA)
    if len(declared_platforms) > 1:
        labels = " and ".join(platform.label for platform in declared_platforms)
        raise UnsupportedPlatformError(alignments.path, f"a mixture of {labels} read groups in one sample")
    declared_platform = next(iter(declared_platforms), None)

    median = _compute_median_read(alignments)
    if median is None:
        return declared_platform or ILLUMINA
    if median.is_paired or (median.length <= _MAX_SHORT_READ_LENGTH and not declared_platform):
        return ILLUMINA
    if median.gap_rate > _MAX_GAP_RATE:
        description = f"long reads with a gap at {median.gap_rate:.1%} of their bases"
        raise UnsupportedPlatformError(alignments.path, f"{description}, as PacBio CLR and Nanopore R9 have")
    is_accurate = median.low_quality_fraction <= _MAX_HIFI_LOW_QUALITY_FRACTION
    return declared_platform or (HIFI if is_accurate else ONT)


def _check_read_type(alignments: Alignments, platform: Platform) -> None:
    """Raise an InputError if `platform` cannot have produced the reads."""
    median = _compute_median_read(alignments)
    if median is None:
        return
    if platform.has_long_reads and median.is_paired:
        description = "paired"
    elif not platform.has_long_reads and median.length >= _MIN_CERTAIN_LONG_READ_LENGTH:
        description = f"long, with a median of {median.length:,.0f} bases"
    else:
        return
    raise InputError(
        alignments.path,
        f"the platform is specified as {platform.name}, but the reads are {description}; "
        f"specify {AUTO_PLATFORM} or their own platform, in --platform or the samplesheet",
    )


def resolve_platform(alignments: Alignments, name: str = AUTO_PLATFORM) -> Platform:
    """Return the platform that `name`, a value of `--platform`, selects, unless the reads contradict it."""
    if name == AUTO_PLATFORM:
        return detect_platform(alignments)
    _check_read_type(alignments, PLATFORMS[name])
    return PLATFORMS[name]
