"""The default model passes true variants in settings that resemble artifacts, and rejects the artifacts."""

from itertools import product
from typing import NamedTuple

import pytest

from smalti.genome.variants import Variant
from tests.alignment.bams import READ_LENGTH, BamBuilder, pair_reads
from tests.calling.calls import run_call

CONTIG_LENGTH = 9000
POSITIONS = range(1000, CONTIG_LENGTH - 900, 1000)
ERROR_RATE = 0.0005


class Clone(NamedTuple):
    """Variants on one haplotype, in the cells whose index is within a range of [0, 1)."""

    variants: list[Variant]
    haplotype: int
    first_cell: float = 0
    end_cell: float = 1


@pytest.fixture
def bam(tmp_path):
    return BamBuilder(tmp_path, CONTIG_LENGTH)


def create_substitution(bam, position, length=1, step=1):
    alt = "".join(bam.get_alt(position + offset, step) for offset in range(length))
    return Variant(bam.contig, position, bam.sequence[position : position + length], alt)


def create_indel(bam, position, length_change):
    """Return an indel at or just after `position`, where it is already left-aligned."""
    if length_change > 0:
        inserted_bases = "".join(bam.rng.choices("ACGT", k=length_change - 1)) + bam.get_alt(position)
        return Variant(bam.contig, position, bam.sequence[position], bam.sequence[position] + inserted_bases)
    while bam.sequence[position] == bam.sequence[position - length_change]:
        position += 1
    return Variant(
        bam.contig, position, bam.sequence[position : position + 1 - length_change], bam.sequence[position]
    )


def add_haplotype_read(bam, start, variants):
    """Add a read with `variants`, aligned with their gaps."""
    cigar = ""
    bases = ""
    position = start
    for _, variant_start, ref, alt in sorted(variants):
        block_length = variant_start - position + min(len(ref), len(alt))
        if (
            variant_start >= position
            and len(bases) + block_length + max(len(alt) - len(ref), 0) < READ_LENGTH
        ):
            cigar += f"{block_length}M"
            cigar += f"{abs(len(alt) - len(ref))}{'I' if len(alt) > len(ref) else 'D'}" * (
                len(alt) != len(ref)
            )
            bases += bam.sequence[position:variant_start] + alt
            position = variant_start + len(ref)
    cigar += f"{READ_LENGTH - len(bases)}M"
    bases += bam.sequence[position : position + READ_LENGTH - len(bases)]
    if bam.rng.random() < ERROR_RATE * READ_LENGTH:
        index = bam.rng.randrange(READ_LENGTH)
        bases = bases[:index] + bam.rng.choice("ACGT") + bases[index + 1 :]
    read = bam.add_read(start, cigar=cigar)
    read.query_sequence = bases
    read.query_qualities = bam.rng.choices([11, 25, 37], [1, 2, 47], k=read.query_length)
    return read


def add_fragment(bam, start, length, clones):
    haplotype = bam.rng.randrange(2)
    cell = bam.rng.random()
    variants = [
        variant
        for clone in clones
        if clone.haplotype == haplotype and clone.first_cell <= cell < clone.end_cell
        for variant in clone.variants
    ]
    reads = (
        add_haplotype_read(bam, position, variants) for position in (start, start + length - READ_LENGTH)
    )
    return pair_reads(*reads, bam.rng.random() < 0.5)


def add_shotgun_reads(bam, clones, depth=200):
    fragment_count = CONTIG_LENGTH * depth // (2 * READ_LENGTH)
    starts = (bam.rng.randrange(CONTIG_LENGTH - 500) for _ in range(fragment_count))
    return [add_fragment(bam, start, bam.rng.randint(220, 400), clones) for start in starts]


def call_passing_variants(bam, **options):
    calls = run_call(*bam.write(), bam.path.with_name("calls.vcf.gz"), **options)
    return {Variant(contig, position - 1, ref, alt) for contig, position, ref, alt in calls.passing_sites}


def create_mosaic(variants, vaf=0.1, haplotype=0):
    return Clone(variants, haplotype, end_cell=2 * vaf)


def test_snvs_pass_in_amplicons_with_identical_fragment_ends(bam):
    snvs = [create_substitution(bam, position + 20 + 20 * index) for index, position in enumerate(POSITIONS)]
    for position, _ in product(POSITIONS, range(400)):
        add_fragment(bam, position, 190, [create_mosaic(snvs)])
    regions = bam.path.with_name("targets.bed")
    regions.write_text("".join(f"{bam.contig}\t{position}\t{position + 190}\n" for position in POSITIONS))
    assert call_passing_variants(bam, regions=regions) == set(snvs)


def test_mnvs_and_linked_snvs_pass(bam):
    variants = [create_substitution(bam, position, length=2) for position in POSITIONS[:4]]
    for position, distance in zip(POSITIONS[4:], (2, 3, 3, 7), strict=True):
        variants += [create_substitution(bam, position), create_substitution(bam, position + distance)]
    add_shotgun_reads(bam, [create_mosaic(variants)])
    assert call_passing_variants(bam) == set(variants)


def test_indels_pass(bam):
    length_changes = (1, -1, 3, -3, 8, -8, 20, -20)
    indels = [create_indel(bam, *arguments) for arguments in zip(POSITIONS, length_changes, strict=True)]
    add_shotgun_reads(bam, [create_mosaic(indels)])
    assert call_passing_variants(bam) == set(indels)


def test_two_clones_and_a_new_allele_at_a_germline_site_pass(bam):
    first_clone = [create_substitution(bam, position) for position in POSITIONS]
    second_clone = [create_substitution(bam, position, step=2) for position in POSITIONS[:4]]
    germline = [create_substitution(bam, position, step=3) for position in POSITIONS[4:]]
    add_shotgun_reads(bam, [create_mosaic(first_clone), Clone(second_clone, 0, 0.5, 0.7), Clone(germline, 1)])
    assert call_passing_variants(bam) == {*first_clone, *second_clone}


@pytest.mark.parametrize("haplotype", [0, 1])
def test_snvs_beside_germline_indels_pass(bam, haplotype):
    indels = [create_indel(bam, *arguments) for arguments in zip(POSITIONS, (1, -2, 4, -4) * 2, strict=True)]
    positions = [indel.start - distance for indel, distance in zip(indels[:4], (3, 4, 6, 8), strict=True)]
    positions += [
        indel.start + len(indel.ref) + gap for indel, gap in zip(indels[4:], (3, 4, 6, 8), strict=True)
    ]
    snvs = [create_substitution(bam, position) for position in positions]
    add_shotgun_reads(bam, [Clone(indels, 0), create_mosaic(snvs, haplotype=haplotype)])
    assert call_passing_variants(bam) == set(snvs)


@pytest.mark.parametrize(
    "is_affected",
    [
        pytest.param(lambda read, offset: read.is_reverse, id="one strand"),
        pytest.param(lambda read, offset: read.is_reverse == read.is_read1, id="one orientation"),
        pytest.param(lambda read, offset: min(offset, READ_LENGTH - offset) < 8, id="read ends"),
    ],
)
def test_alleles_confined_to_one_kind_of_read_do_not_pass(bam, is_affected):
    reads = [read for pair in add_shotgun_reads(bam, []) for read in pair]
    for position in POSITIONS:
        affected_reads = [
            read
            for read in reads
            if read.reference_start <= position < read.reference_end
            and is_affected(read, position - read.reference_start)
        ]
        for read in bam.rng.sample(affected_reads, 16):
            qualities = read.query_qualities
            bases = list(read.query_sequence)
            bases[position - read.reference_start] = bam.get_alt(position)
            read.query_sequence = "".join(bases)
            read.query_qualities = qualities
    calls = run_call(*bam.write(), bam.path.with_name("calls.vcf.gz"))
    assert {position - 1 for _, position, *_ in calls.by_site} >= set(POSITIONS)
    assert not calls.passing_sites
