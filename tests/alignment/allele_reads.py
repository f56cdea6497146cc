"""Reads of an indel at a fixed position, in each way that an aligner may report it."""

from tests.alignment.bams import READ_LENGTH, BamBuilder

ANCHOR = 1000
CONTIG_LENGTH = 2000


def build_bam(directory, sequence_at_anchor, seed=0):
    bam = BamBuilder(directory, CONTIG_LENGTH, seed=seed)
    bam.sequence = (bam.sequence[:ANCHOR] + sequence_at_anchor + bam.sequence[ANCHOR:])[:CONTIG_LENGTH]
    return bam


def add_allele_read(bam, ref, alt, left_length, alignment="gapped", gap_shift=0):
    """Add a read of the ALT haplotype that has `left_length` bases up to and including the anchor."""
    haplotype = bam.sequence[:ANCHOR] + alt + bam.sequence[ANCHOR + len(ref) :]
    start = ANCHOR + 1 - left_length
    sequence = haplotype[start : start + READ_LENGTH]
    right_length = READ_LENGTH - left_length - (len(alt) - 1)
    gap = f"{len(alt) - 1}I" if len(alt) > 1 else f"{len(ref) - 1}D"
    start, cigar = {
        "gapped": (start, f"{left_length + gap_shift}M{gap}{right_length - gap_shift}M"),
        "right clip": (start, f"{left_length}M{READ_LENGTH - left_length}S"),
        "left clip": (ANCHOR + len(ref), f"{READ_LENGTH - right_length}S{right_length}M"),
        "right mismatches": (start, f"{READ_LENGTH}M"),
        "left mismatches": (start + len(ref) - len(alt), f"{READ_LENGTH}M"),
    }[alignment]
    read = bam.add_read(start, cigar=cigar)
    read.query_sequence = sequence
    read.query_qualities = [35] * READ_LENGTH
