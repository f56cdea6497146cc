"""A reference implementation of the pileup kernels, in pure Python over pysam's reads."""

from collections import defaultdict
from typing import NamedTuple

import pysam

from smalti.alignment import pileup

MIN_QUALITY = 20
EXCLUDED_FLAGS = pysam.FUNMAP | pysam.FSECONDARY | pysam.FQCFAIL | pysam.FDUP | pysam.FSUPPLEMENTARY

STATE_CODES = {
    "HIGH_QUALITY": pileup.HIGH_QUALITY,
    "LOW_QUALITY": pileup.LOW_BASE_QUALITY,
    "LOW_MAPQ": pileup.LOW_MAPQ,
    "MATES_DISAGREE": pileup.MATES_DISAGREE,
    "DELETED": pileup.DELETED,
}


class ExpectedFragment(NamedTuple):
    read: pysam.AlignedSegment
    base: str | None  # None in a deletion
    quality: int
    state: str  # a key of STATE_CODES
    mates: list


def is_counted(read):
    return not read.flag & EXCLUDED_FLAGS and read.query_sequence is not None


def is_f1r2(read):
    return read.is_reverse == read.is_read2


def get_base_calls(read):
    """Map each aligned or deleted position to the read's base and quality there."""
    sequence = read.query_sequence
    qualities = read.query_qualities
    base_calls = {}
    position = read.reference_start
    query_offset = 0
    for operation_code, length in read.cigartuples:
        operation = "MIDNSHP=X"[operation_code]
        for _ in range(length):
            if operation in "M=X":
                base = sequence[query_offset]
                base_calls[position] = (base if base in "ACGT" else "N", qualities[query_offset])
            elif operation == "D":
                base_calls[position] = (None, 0)
            position += operation in "MDN=X"
            query_offset += operation in "MIS=X"
    return base_calls


def is_high_quality(read, base, quality):
    return read.mapping_quality >= MIN_QUALITY and quality >= MIN_QUALITY and base not in (None, "N")


def get_fragment_base(fragment, position):
    """Return the high-quality base at `position` of the fragment's selected read, else of its mate."""
    for read in (fragment.read, *fragment.mates):
        base, quality = get_base_calls(read).get(position, (None, 0))
        if is_high_quality(read, base, quality):
            return base
    return None


def _rank_observation(observation):
    read, base, quality = observation
    has_base = base is not None
    return (has_base, has_base and read.mapping_quality >= MIN_QUALITY, quality * (base != "N"))


def _merge_mates(observations, mates):
    read, base, quality = max(observations, key=_rank_observation)
    high_quality_bases = {observation[1] for observation in observations if is_high_quality(*observation)}
    if read.mapping_quality < MIN_QUALITY:
        state = "LOW_MAPQ"
    elif base is None:
        state = "DELETED"
    elif len(high_quality_bases) > 1:
        state = "MATES_DISAGREE"
    else:
        state = "HIGH_QUALITY" if is_high_quality(read, base, quality) else "LOW_QUALITY"
    return ExpectedFragment(read, base, quality, state, mates)


def compute_pileups(reads):
    """Map each position to the fragments that cover it."""
    reads_by_name = defaultdict(list)
    observations_by_position = defaultdict(lambda: defaultdict(list))
    for read in filter(is_counted, reads):
        reads_by_name[read.query_name].append(read)
        for position, (base, quality) in get_base_calls(read).items():
            observations_by_position[position][read.query_name].append((read, base, quality))
    fragments_by_position = defaultdict(list)
    for position, observations_by_name in observations_by_position.items():
        for name, observations in observations_by_name.items():
            fragments_by_position[position].append(_merge_mates(observations, reads_by_name[name]))
    return fragments_by_position
