"""Compare the errors of simulated HiFi and Nanopore reads with those of the real reads that they imitate.

The middle third of each real set is held out for the calling benchmarks, and is not read.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pysam
from common import READS_DIRECTORY, create_temporary_directory, print_header, print_row
from numpy.typing import NDArray

from smalti.genome.bases import N, encode_bases
from smalti.genome.reference import Reference
from smalti.genome.regions import build_interval_mask
from smalti.simulate.genome import make_genome
from smalti.simulate.long_reads import simulate_long_reads
from smalti.simulate.people import draw_person
from smalti.simulate.settings import LongReadLibrary

# The file, the contig, the intervals and the depth of each platform's real reads.
REAL_SETS = {
    "hifi": ("hg002_hifi_chr20/HG002.cram", "20", [(60_000, 241_752), (423_505, 605_000)], 33),
    "ont": (
        "giab_parents_ont_chr20/HG003.cram",
        "chr20",
        [(4_981_000, 5_039_887), (5_098_444, 5_157_000)],
        44,
    ),
}
SIMULATED_LENGTH = 300_000
MIN_DEPTH = 15
MAX_ERROR_FRACTION = 0.3  # of the reads; a position with more is a germline variant
HOMOPOLYMER_LENGTHS = (1, 2, 3, 4, 6, 8)
LOW_QUALITY = 20
RECURRENT_READ_COUNT = 4


def count_events(
    path: Path, fasta: Path, contig: str, start: int, end: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Return by position the counts of each base, of insertions and deletions, and of low qualities."""
    base_counts = np.zeros((end - start, N + 1), np.int64)
    indel_counts = np.zeros((end - start, 2), np.int64)
    low_quality_counts = np.zeros(end - start, np.int64)
    for read in pysam.AlignmentFile(str(path), reference_filename=str(fasta)).fetch(contig, start, end):
        if read.is_secondary or read.is_supplementary or read.mapping_quality < 30:
            continue
        bases = encode_bases(read.query_sequence or "")
        is_low_quality = np.array(read.query_qualities) < LOW_QUALITY
        offset = read.reference_start - start
        base_index = 0
        for operation, length in read.cigartuples or []:
            if operation == pysam.CMATCH:
                offsets = np.arange(max(offset, 0), min(offset + length, end - start))
                base_counts[offsets, bases[offsets - offset + base_index]] += 1
                low_quality_counts[offsets] += is_low_quality[offsets - offset + base_index]
            elif operation in (pysam.CINS, pysam.CDEL) and 0 <= offset < end - start:
                indel_counts[offset, int(operation == pysam.CDEL)] += 1
            offset += length * (operation in (pysam.CMATCH, pysam.CDEL))
            base_index += length * (operation in (pysam.CMATCH, pysam.CINS, pysam.CSOFT_CLIP))
    return base_counts, indel_counts, low_quality_counts


def summarize_errors(path: Path, fasta: Path, contig: str, intervals: Sequence[tuple[int, int]]) -> list[str]:
    """Return the fields of one row of the table."""
    start = intervals[0][0]
    end = intervals[-1][1]
    reference_bases = Reference(fasta).fetch(contig, start, end)
    base_counts, indel_counts, low_quality_counts = count_events(path, fasta, contig, start, end)
    depths = base_counts.sum(axis=1) + indel_counts[:, 1]
    base_counts[np.arange(end - start), reference_bases] = 0
    is_used = build_interval_mask(np.array(intervals), start, end) & (depths >= MIN_DEPTH)
    is_used &= np.maximum(base_counts.max(axis=1), indel_counts.max(axis=1)) < MAX_ERROR_FRACTION * depths
    run_starts = np.flatnonzero(np.r_[True, reference_bases[1:] != reference_bases[:-1]])
    run_lengths = np.zeros(end - start, np.int64)
    run_lengths[run_starts] = np.diff(run_starts, append=end - start)

    base_count = depths[is_used].sum()
    fields = [
        f"{low_quality_counts[is_used].sum() / base_count:.1%}",
        f"{base_counts[is_used].sum() / base_count:.3%}",
        f"{(base_counts[is_used] >= RECURRENT_READ_COUNT).sum() / is_used.sum() * 1e6:,.0f}",
    ]
    for length in HOMOPOLYMER_LENGTHS:
        is_selected = is_used & (run_lengths == length)
        rates = 100 * indel_counts[is_selected].sum(axis=0) / depths[is_selected].sum()
        fields.append("{:.2g}, {:.2g}".format(*rates))
    return fields


def main() -> None:
    """Print the table."""
    print_header(
        "reads",
        f"bases under Q{LOW_QUALITY}",
        "substitutions",
        f"false SNVs per Mb in {RECURRENT_READ_COUNT} or more reads",
        *(f"% insertions, deletions in a homopolymer of {length}" for length in HOMOPOLYMER_LENGTHS),
    )
    with create_temporary_directory() as directory:
        genome = make_genome(directory / "ref.fa", {"chr1": SIMULATED_LENGTH})
        for platform, (name, contig, intervals, depth) in REAL_SETS.items():
            path = READS_DIRECTORY / name
            print_row(
                f"{platform}, real", *summarize_errors(path, path.with_name("ref.fa.gz"), contig, intervals)
            )
            path = directory / f"{platform}.bam"
            simulate_long_reads(genome, draw_person(genome), LongReadLibrary(platform, depth), path)
            fields = summarize_errors(path, directory / "ref.fa", "chr1", [(0, SIMULATED_LENGTH)])
            print_row(f"{platform}, simulated", *fields)


if __name__ == "__main__":
    main()
