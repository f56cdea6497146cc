"""Builders of small BAM files for tests."""

import itertools
import random
import re

import numpy as np
import pysam

from smalti.alignment.alignments import Alignments
from smalti.alignment.window import build_window
from smalti.genome.reference import Reference
from tests.support import write_fasta

READ_LENGTH = 100

EXCLUDING_FLAGS = [pysam.FSECONDARY, pysam.FQCFAIL, pysam.FDUP, pysam.FSUPPLEMENTARY]


class BamBuilder:
    """Accumulates reads on one random contig. Positions are 0-based."""

    def __init__(self, directory, length=3000, contig="chr1", seed=0):
        self.rng = random.Random(seed)
        self.sequence = "".join(self.rng.choices("ACGT", k=length))
        self.contig = contig
        self.reads = []
        self.path = directory / "reads.bam"
        self.fasta = directory / "ref.fa"
        self.header = pysam.AlignmentHeader.from_references([contig], [length])
        self._read_numbers = itertools.count()

    def add_read(self, start, substitutions=(), cigar=f"{READ_LENGTH}M", quality=35, **attributes):
        """Add a read that matches the reference except for `substitutions`, a base for each position."""
        substitutions = dict(substitutions)
        bases = []
        block_start = start
        for length, operation in re.findall(r"(\d+)(\D)", cigar):
            if operation in "M=X":
                positions = range(block_start, block_start + int(length))
                bases += [substitutions.get(position, self.sequence[position]) for position in positions]
            elif operation in "IS":
                bases += self.rng.choices("ACGT", k=int(length))
            block_start += int(length) * (operation in "MDN=X")
        read = pysam.AlignedSegment(self.header)
        read.query_name = f"read{next(self._read_numbers)}"
        read.reference_id = 0
        read.reference_start = start
        read.cigarstring = cigar
        read.query_sequence = "".join(bases)
        read.mapping_quality = 60
        read.query_qualities = [quality] * len(bases)
        for name, value in attributes.items():
            setattr(read, name, value)
        self.reads.append(read)
        return read

    def add_pair(self, start, mate_start, substitutions=(), mate_substitutions=None, **attributes):
        """Add a proper pair in a random orientation. By default both mates have `substitutions`."""
        if mate_substitutions is None:
            mate_substitutions = substitutions
        left_read = self.add_read(start, substitutions, **attributes)
        right_read = self.add_read(mate_start, mate_substitutions, **attributes)
        return pair_reads(left_read, right_read, self.rng.random() < 0.5)

    def cover_position(self, position, read_count, substitutions=(), **attributes):
        """Add reads on random strands, each extending 20 bases beyond `position` if the contig allows."""
        for _ in range(read_count):
            start = min(max(position - self.rng.randint(20, 79), 0), len(self.sequence) - READ_LENGTH)
            self.add_read(start, substitutions, **{"is_reverse": self.rng.random() < 0.5} | attributes)

    def cover_site(self, position, ref_count, alt_count):
        """Add REF and ALT reads, and return the site's CHROM, POS, REF and ALT as in a VCF."""
        self.cover_position(position, ref_count)
        self.cover_position(position, alt_count, {position: self.get_alt(position)})
        return self.contig, position + 1, self.sequence[position], self.get_alt(position)

    def get_alt(self, position, step=1):
        """Return the base that is `step` after the reference base at `position`, cyclically in ACGT."""
        return "ACGT"[("ACGT".index(self.sequence[position]) + step) % 4]

    def shift_reads(self, offset, length):
        """Shift the sequence and its unpaired reads to `offset` in a longer contig, padded with N."""
        for read in self.reads:
            read.reference_start += offset
        self.sequence = ("N" * offset + self.sequence).ljust(length, "N")
        self.header = pysam.AlignmentHeader.from_references([self.contig], [length])

    def write(self):
        """Sort the reads, write the indexed BAM and FASTA, and return their paths."""
        write_fasta(self.fasta, {self.contig: self.sequence})
        self.reads.sort(key=lambda read: read.reference_start)
        with pysam.AlignmentFile(self.path, "wb", header=self.header) as bam_file:
            for read in self.reads:
                bam_file.write(read)
        pysam.index(str(self.path))
        return self.path, self.fasta

    def open(self, **options):
        """Write the files and open them."""
        self.write()
        return Alignments(self.path, Reference(self.fasta), **options)


def pair_reads(left_read, right_read, is_f1r2=True):
    """Make two reads a proper pair, with the left one on the forward strand."""
    proper_pair_flags = pysam.FPAIRED | pysam.FPROPER_PAIR
    right_read.query_name = left_read.query_name
    left_read.flag |= proper_pair_flags | pysam.FMREVERSE | (pysam.FREAD1 if is_f1r2 else pysam.FREAD2)
    right_read.flag |= proper_pair_flags | pysam.FREVERSE | (pysam.FREAD2 if is_f1r2 else pysam.FREAD1)
    for read, mate, sign in ((left_read, right_read, 1), (right_read, left_read, -1)):
        read.next_reference_id = 0
        read.next_reference_start = mate.reference_start
        read.template_length = sign * (right_read.reference_end - left_read.reference_start)
    return left_read, right_read


def _add_random_read(bam, start, substitutions):
    rng = bam.rng
    gaps = "".join(
        f"{rng.randint(1, 9)}{rng.choice('IDN')}{rng.randint(1, 20)}{rng.choice('M=X')}"
        for _ in range(rng.choice([0, 0, 1, 2]))
    )
    left_clip, right_clip = (rng.choice(["", "", "", "3S", "12S", "5H"]) for _ in range(2))
    errors = {start + rng.randrange(60): rng.choice("ACGTNR") for _ in range(rng.randrange(3))}
    read = bam.add_read(start, substitutions | errors, f"{left_clip}{rng.randint(30, 61)}M{gaps}{right_clip}")
    read.query_qualities = rng.choices([2, 19, 20, 30, 37, 41], k=read.query_length)
    read.mapping_quality = rng.choice([0, 19, 20, 60, 60, 60, 60, 60])
    read.flag = rng.choice([0] * 20 + EXCLUDING_FLAGS)
    read.query_name += "x" * rng.randrange(20)
    return read


def build_random_bam(directory, seed, length=1200, fragment_count=150):
    """Build reads with every CIGAR operation, flag and base code, and with shared alleles at several VAFs."""
    bam = BamBuilder(directory, length, seed=seed)
    rng = bam.rng
    vafs = {position: rng.choice([0.1, 0.2, 0.5, 1]) for position in rng.sample(range(length), length // 40)}
    for _ in range(fragment_count):
        start = max(rng.randrange(-20, length - 300), 0)
        substitutions = {
            position: bam.get_alt(position) for position, vaf in vafs.items() if rng.random() < vaf
        }
        read = _add_random_read(bam, start, substitutions)
        if rng.random() < 0.8:
            mate = _add_random_read(bam, start + rng.randrange(170), substitutions)
            pair_reads(read, mate, rng.random() < 0.5)
        else:
            read.is_reverse = rng.random() < 0.5
    return bam


def convert_to_cram(bam_path, fasta_path, cram_path, *samtools_options):
    """Write an indexed CRAM, and return its path."""
    arguments = ["-C", "-T", str(fasta_path), *samtools_options, "-o", str(cram_path), str(bam_path)]
    pysam.view(*arguments, catch_stdout=False)
    pysam.index(str(cram_path))
    return cram_path


def build_full_window(bam, **options):
    """Return one window over all of a small BamBuilder, with records in the order of `bam.reads`."""
    alignments = bam.open(**options)
    batch = next(alignments.read_batches(bam.contig, np.array([[0, len(bam.sequence)]])))
    return build_window(batch, alignments.reference)
