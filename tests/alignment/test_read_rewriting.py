"""The rewriting of single reads, against the haplotype's sequence and against bwa mem."""

import copy
import random
import shutil

import numpy as np
import pytest

from smalti.alignment.random_variants import draw_variants
from smalti.alignment.variant_arrays import create_variants, format_alleles
from smalti.genome.bases import encode_bases
from smalti.genome.reference import Reference
from smalti.genome.variants import VariantType
from smalti.simulate.spike.record_editing import edit_record, realign_records
from tests.alignment.bams import READ_LENGTH, BamBuilder

ANCHOR = 1000
SEQUENCE_AT_ANCHOR = "GACTGATCCGTAGCTTAACGGATCTAGCATTGACCGTA"


@pytest.fixture(scope="module")
def bam(tmp_path_factory):
    """A contig with SEQUENCE_AT_ANCHOR, and with tandem repeats from 2000 on."""
    bam = BamBuilder(tmp_path_factory.mktemp("rewriting"), length=20_000)
    bases = list(bam.sequence)
    bases[ANCHOR : ANCHOR + len(SEQUENCE_AT_ANCHOR)] = SEQUENCE_AT_ANCHOR
    for start in range(2000, 19_000, 500):
        bases[start : start + 24] = (bases[start : start + bam.rng.randint(1, 4)] * 24)[:24]
    bam.sequence = "".join(bases)
    bam.write()
    bam.reference = Reference(bam.fasta)
    return bam


def edit(bam, read, position, ref, alt):
    return edit_record(read, create_variants([position], [ref], [alt]), bam.reference, bam.contig)


@pytest.mark.parametrize(
    ("start", "is_reverse", "cigar", "ref", "alt", "expected_start", "expected_cigar"),
    [
        (950, False, "100M", "GACT", "G", 950, "51M3D49M"),
        (950, True, "100M", "GACT", "G", 947, "54M3D46M"),
        (950, False, "100M", "G", "GTTTT", 950, "51M4I45M"),
        (950, True, "100M", "G", "GTTTT", 954, "47M4I49M"),
        (950, False, "100M", "GA", "CT", 950, "100M"),
        (902, False, "100M", "GA", "CT", 902, "98M2S"),
        (902, False, "100M", "GACT", "G", 902, "100M"),
        (906, False, "100M", "G", "GTTTTTT", 906, "95M5S"),
        (1002, False, "100M", "GACT", "G", 1004, "100M"),
        (900, False, "3H10S20M2D20M40N60M", "GACT", "G", 900, "3H10S20M2D20M40N19M3D41M"),
    ],
)
def test_cigar_has_gap_clip_or_mismatch(
    bam, start, is_reverse, cigar, ref, alt, expected_start, expected_cigar
):
    read = bam.add_read(start, cigar=cigar, is_reverse=is_reverse)
    assert edit(bam, read, ANCHOR, ref, alt)
    assert (read.reference_start, read.cigarstring) == (expected_start, expected_cigar)


def test_sequencing_error_keeps_its_quality(bam):
    read = bam.add_read(950, {1030: bam.get_alt(1030)})
    read.query_qualities = [2 if offset == 80 else 35 for offset in range(READ_LENGTH)]
    edit(bam, read, ANCHOR, "GACT", "G")
    offset = read.get_reference_positions().index(1030)
    assert (read.query_sequence[offset], read.query_qualities[offset]) == (bam.get_alt(1030), 2)


@pytest.fixture(scope="module")
def edited_reads(bam):
    """Error-free reads with random variants, each with the sequence that its molecule should give."""
    rng = random.Random(0)
    reference_bases = encode_bases(bam.sequence)
    is_eligible = np.zeros(len(reference_bases), bool)
    is_eligible[500:-500] = True
    reads = []
    for variant_type in (VariantType.MNV, VariantType.INSERTION, VariantType.DELETION):
        variants = draw_variants(reference_bases, 0, is_eligible, 300, variant_type, np.random.default_rng(0))
        refs, alts = (alleles.to_pylist() for alleles in format_alleles(variants))
        for position, ref, alt in zip(variants["pos"].tolist(), refs, alts, strict=True):
            haplotype = bam.sequence[:position] + alt + bam.sequence[position + len(ref) :]
            is_reverse = rng.random() < 0.5
            if is_reverse:
                start = rng.randrange(position + len(ref) + 1, position + READ_LENGTH) - READ_LENGTH
                haplotype_start = start + len(alt) - len(ref)
            else:
                start = haplotype_start = position - rng.randrange(READ_LENGTH - 1)
            read = bam.add_read(start, is_reverse=is_reverse)
            assert edit(bam, read, position, ref, alt)
            reads.append((read, haplotype[haplotype_start : haplotype_start + READ_LENGTH]))
    return reads


def test_edited_read_is_the_haplotype_from_its_five_prime_end(edited_reads):
    assert [read.query_sequence for read, _ in edited_reads] == [sequence for _, sequence in edited_reads]
    assert {read.infer_query_length() for read, _ in edited_reads} == {READ_LENGTH}


@pytest.mark.skipif(not shutil.which("bwa"), reason="requires bwa")
def test_alignments_agree_with_bwa(bam, edited_reads):
    reads = [read for read, _ in edited_reads]
    realigned_reads = [copy.copy(read) for read in reads]
    for read in realigned_reads:
        read.cigarstring = f"{READ_LENGTH}M"
    realign_records(realigned_reads, bam.reference, bam.contig)
    is_equal = [
        (read.reference_start, read.cigarstring) == (realigned.reference_start, realigned.cigarstring)
        for read, realigned in zip(reads, realigned_reads, strict=True)
    ]
    assert np.mean(is_equal) > 0.96
