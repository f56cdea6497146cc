"""Platform detection, the CIGAR index, cropping and the phasing of whole reads."""

import itertools
import re

import numpy as np
import pysam
import pytest

from smalti.alignment.cropping import CROP_RADIUS, crop_long_reads
from smalti.alignment.distant_linkage import count_distant_linkage
from smalti.alignment.phasing import count_linkage
from smalti.alignment.pileup import UNPHASED
from smalti.alignment.platform_detection import UnsupportedPlatformError, resolve_platform
from smalti.alignment.platforms import HIFI, ILLUMINA, ONT
from smalti.alignment.read_phasing import build_phased_window
from smalti.alignment.records import IN_DELETION, NOT_COVERED, find_base_index
from smalti.alignment.sites import count_fragments, create_sites
from smalti.core.errors import InputError
from tests.alignment.bams import BamBuilder, pair_reads


def build_platform_bam(directory, read_groups, cigar, quality=35):
    bam = BamBuilder(directory, 4000)
    lines = [f"@SQ\tSN:{bam.contig}\tLN:4000"]
    lines += [f"@RG\tID:{index}\tSM:sample\t{fields}" for index, fields in enumerate(read_groups)]
    bam.header = pysam.AlignmentHeader.from_text("\n".join(lines))
    for start in range(0, 1000, 100):
        bam.add_read(start, cigar=cigar, quality=quality)
    return bam


def open_phased_window(bam, platform=HIFI):
    alignments = bam.open()
    batch = next(alignments.read_batches(bam.contig, np.array([[0, len(bam.sequence)]])))
    return build_phased_window(batch, alignments.reference, platform)


@pytest.mark.parametrize(
    ("read_groups", "cigar", "quality", "expected"),
    [
        ([], "150M", 35, ILLUMINA),
        (["PL:DNBSEQ"], "150M", 12, ILLUMINA),
        ([], "2000M", 60, HIFI),
        (["PL:ILLUMINA"], "2000M", 60, HIFI),
        ([], "2000M", 15, ONT),
        (["PL:ont"], "400M", 35, ONT),
        (["PL:PacBio\tDS:READTYPE=CCS"], "2000M", 15, HIFI),
    ],
)
def test_platform_is_detected_from_header_and_reads(tmp_path, read_groups, cigar, quality, expected):
    assert resolve_platform(build_platform_bam(tmp_path, read_groups, cigar, quality).open()) == expected


@pytest.mark.parametrize(
    ("read_groups", "cigar", "message"),
    [
        (["PL:IONTORRENT"], "200M", "has Ion Torrent reads"),
        (["PL:ULTIMA"], "300M", "has Ultima reads"),
        (["PL:PACBIO\tDS:READTYPE=SUBREAD;BINDINGKIT=1"], "2000M", "has PacBio CLR reads"),
        (["PL:ONT\tDS:basecall_model=dna_r9.4.1_e8_sup@v3.6"], "2000M", "has Nanopore R9 reads"),
        (["PL:ONT", "PL:ILLUMINA"], "2000M", "a mixture of Nanopore R10 and Illumina"),
        ([], "19M1I" * 100 + "20M", "a gap at 5.0% of their bases, as PacBio CLR and Nanopore R9 have"),
    ],
)
def test_unsupported_platform_is_refused_by_name_unless_overridden(tmp_path, read_groups, cigar, message):
    alignments = build_platform_bam(tmp_path, read_groups, cigar).open()
    with pytest.raises(UnsupportedPlatformError, match=re.escape(message)):
        resolve_platform(alignments)
    assert resolve_platform(alignments, "ont") == ONT


def test_platform_that_the_reads_contradict_is_refused(tmp_path):
    long_reads = build_platform_bam(tmp_path, [], "2000M").open()
    with pytest.raises(InputError, match="specified as illumina, but the reads are long"):
        resolve_platform(long_reads, "illumina")

    bam = build_platform_bam(tmp_path, [], "150M")
    assert resolve_platform(bam.open(), "ont") == ONT
    for read, mate in itertools.batched(bam.reads, 2, strict=True):
        pair_reads(read, mate)
    assert resolve_platform(bam.open(), "illumina") == ILLUMINA
    with pytest.raises(InputError, match="specified as hifi, but the reads are paired"):
        resolve_platform(bam.open(), "hifi")


def build_gapped_bam(directory):
    bam = BamBuilder(directory, 12_000, seed=1)
    rng = bam.rng
    for _ in range(12):
        blocks = (
            f"{rng.choice([1, 2, 3, 70])}{rng.choice('ID')}{rng.randint(1, 130)}M"
            for _ in range(rng.randint(2, 60))
        )
        bam.add_read(rng.randrange(2000), cigar=f"{rng.choice(['', '40S'])}64M{''.join(blocks)}9S")
    return bam


def list_aligned_bases(reads, record, positions):
    indexes = (find_base_index(reads, record, position) for position in positions)
    return [index if index < 0 else "ACGT"[reads.bases[index]] for index in indexes]


def test_indexed_cigars_give_the_aligned_pairs_of_pysam(tmp_path):
    bam = build_gapped_bam(tmp_path)
    reads = open_phased_window(bam).reads
    assert 0 < reads.records["has_cigar_index"].sum() < len(bam.reads)
    for record, read in zip(reads.records, bam.reads, strict=True):
        expected = {read.reference_start - 1: NOT_COVERED, read.reference_end: NOT_COVERED} | {
            position: IN_DELETION if index is None else record["base_offset"] + index
            for index, position in read.get_aligned_pairs()
            if position is not None
        }
        assert {position: find_base_index(reads, record, position) for position in expected} == expected


def test_cropped_reads_keep_their_aligned_bases_within_the_radius(tmp_path):
    window = open_phased_window(build_gapped_bam(tmp_path))
    positions = np.arange(300, 9000, 2 * CROP_RADIUS + 1)
    crops = crop_long_reads(window, positions).reads
    records = window.reads.records
    assert len(crops.records) == sum(
        record["start"] <= position < record["end"] for record in records for position in positions
    )
    for crop in crops.records:
        [record] = records[records["name"] == crop["name"]]
        centre = positions[np.abs(positions - (crop["start"] + crop["end"]) / 2).argmin()]
        span = range(centre - CROP_RADIUS, centre + CROP_RADIUS)
        expected = [base for base in list_aligned_bases(window.reads, record, span) if isinstance(base, str)]
        crop_span = range(crop["start"], crop["end"])
        assert [
            base for base in list_aligned_bases(crops, crop, crop_span) if isinstance(base, str)
        ] == expected


def test_reads_are_phased_in_blocks_despite_mosaic_and_recurrent_alleles(tmp_path):
    bam = BamBuilder(tmp_path, 30_000, seed=2)
    rng = bam.rng
    blocks = (range(1000, 9000, 900), range(20_000, 29_000, 900))
    alt_haplotypes = {position: rng.randrange(2) for block in blocks for position in block}
    haplotypes = {}
    for start in range(0, 27_000, 90):
        haplotype = rng.randrange(2)
        alt_positions = [position for position, value in alt_haplotypes.items() if value == haplotype]
        alt_positions += [position for position in (900, 4000, 19_900) if haplotype and rng.random() < 0.6]
        alt_positions += [position for position in (2500, 2510, 24_000) if rng.random() < 0.45]
        read = bam.add_read(start, {position: bam.get_alt(position) for position in alt_positions}, "3000M")
        haplotypes[read.query_name] = haplotype

    records = open_phased_window(bam).reads.records
    assignments = [set() for _ in blocks]
    for record, read in zip(records, bam.reads, strict=True):
        covers_block = [any(record["start"] <= site < record["end"] for site in block) for block in blocks]
        if any(covers_block):
            assert record["haplotype"] != UNPHASED
            assignments[covers_block.index(True)].add(record["haplotype"] ^ haplotypes[read.query_name])
        else:
            assert record["haplotype"] == UNPHASED
    assert [{value // 2 for value in values} for values in assignments] == [{0}, {1}]
    assert [len(values) for values in assignments] == [1, 1]


def test_cigar_in_a_cg_tag_is_indexed(tmp_path):
    block_count = 35_000  # of two operations each; BAM's CIGAR field holds 65,535
    bam = BamBuilder(tmp_path, 4 * block_count + 100)
    bam.add_read(10, cigar="3M1D" * block_count + "5M")
    reads = open_phased_window(bam, ONT).reads
    [record] = reads.records
    assert record["has_cigar_index"]
    for block in (0, 17_000, block_count - 1):
        assert find_base_index(reads, record, 10 + 4 * block + 2) == 3 * block + 2
        assert find_base_index(reads, record, 10 + 4 * block + 3) == IN_DELETION


@pytest.mark.parametrize(("distant_positions", "expected"), [((1000, 5000), 2), ((1000,), 0)])
def test_two_distant_alleles_on_the_same_reads_are_linked(tmp_path, distant_positions, expected):
    bam = BamBuilder(tmp_path, 6000)
    for index in range(32):
        positions = [2000, 4000] * (index % 2) + [3000, *distant_positions] * (index in (1, 3, 5, 7, 9))
        bam.add_read(0, {position: bam.get_alt(position) for position in positions}, "6000M")
    window = open_phased_window(bam)
    sites = create_sites(np.array([3000]), "ACGT".index(bam.get_alt(3000)))
    count_fragments(window, sites)
    count_linkage(window, sites, np.array([0]))
    count_distant_linkage(window, sites, np.array([0]))
    assert sites["linked_allele_count"].tolist() == [expected]
