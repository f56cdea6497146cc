"""A slice of real reads, repeated along one contig until it is long enough to time."""

import math
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam

from smalti.genome.regions import merge_intervals

_REGION_PADDING = 1000  # bases; exceeds the fragment length, so that mates stay in one block
_FASTA_LINE_LENGTH = 60
_EXCLUDED_CONTIGS = {"chrM", "X"}


class _BlockRead(NamedTuple):
    """A read, with its start and its mate's start relative to a block."""

    read: pysam.AlignedSegment
    start: int
    mate_start: int


class _Block(NamedTuple):
    """One contiguous autosomal region of the slice."""

    sequence: str
    covered_base_count: int
    reads: list[_BlockRead]


def _iter_blocks(bam: pysam.AlignmentFile, directory: Path) -> Iterator[_Block]:
    intervals_by_contig = defaultdict(list)
    for line in (directory / "regions.bed").read_text().splitlines():
        contig, start, end = line.split()[:3]
        intervals_by_contig[contig].append((int(start), int(end)))
    with pysam.FastaFile(str(directory / "ref.fa.gz")) as fasta:
        for contig in sorted(intervals_by_contig.keys() - _EXCLUDED_CONTIGS):
            intervals = np.array(intervals_by_contig[contig])
            for start, end in merge_intervals(
                intervals + np.array([-_REGION_PADDING, _REGION_PADDING])
            ).tolist():
                reads = [
                    _BlockRead(read, read.reference_start - start, max(read.next_reference_start - start, 0))
                    for read in bam.fetch(contig, start, end)
                    if read.reference_start >= start and (read.reference_end or 0) <= end
                ]
                for read, _, _ in reads:
                    if read.is_paired:
                        read.next_reference_id = int(read.next_reference_id != read.reference_id)
                    read.reference_id = 0
                covered_base_count = int(np.diff(intervals.clip(start, end)).sum())
                yield _Block(fasta.fetch(contig, start, end), covered_base_count, reads)


def _write_reference(sequence: str, path: Path) -> None:
    with path.open("w") as file:
        file.write(">chr1\n")
        for offset in range(0, len(sequence), _FASTA_LINE_LENGTH):
            file.write(f"{sequence[offset : offset + _FASTA_LINE_LENGTH]}\n")
        file.write(">other\nN\n")
    pysam.faidx(str(path))


def write_tiled_reads(source_bam: Path, output_directory: Path, min_covered_bases: int) -> None:
    """Write reads.bam and ref.fa. Mates on another contig are assigned to a second, empty contig.

    Args:
        source_bam: A BAM file in the same directory as its ref.fa.gz and regions.bed.
        output_directory: An existing directory.
        min_covered_bases: The slice is repeated until its regions total this length.
    """
    with pysam.AlignmentFile(source_bam) as bam:
        blocks = list(_iter_blocks(bam, source_bam.parent))
        read_groups = bam.header.to_dict().get("RG", [])
    blocks *= math.ceil(min_covered_bases / sum(block.covered_base_count for block in blocks))
    sequence = "".join(block.sequence for block in blocks)
    _write_reference(sequence, output_directory / "ref.fa")

    contigs = [{"SN": "chr1", "LN": len(sequence)}, {"SN": "other", "LN": 1}]
    header = {"HD": {"VN": "1.6", "SO": "coordinate"}, "SQ": contigs, "RG": read_groups}
    # samtools compresses several times as fast as pysam.
    command = (
        "samtools",
        "view",
        "--no-PG",
        "-b",
        "--write-index",
        "-o",
        "reads.bam##idx##reads.bam.bai",
        "-",
    )
    with (
        subprocess.Popen(command, cwd=output_directory, stdin=subprocess.PIPE) as compressor,
        pysam.AlignmentFile(compressor.stdin, "wbu", header=header) as output_bam,
    ):
        block_start = 0
        for block in blocks:
            for read, start, mate_start in block.reads:
                read.reference_start = block_start + start
                read.next_reference_start = block_start + mate_start
                output_bam.write(read)
            block_start += len(block.sequence)
    if compressor.returncode:
        raise subprocess.CalledProcessError(compressor.returncode, command)
