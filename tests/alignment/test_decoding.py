"""The decoder against pysam, and the invariants of batches."""

import gzip
from typing import NamedTuple

import numpy as np
import pysam
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pysam.libcbgzf import BGZFile

from smalti.alignment.alignments import MARGIN, Alignments
from smalti.alignment.window import build_window
from smalti.genome import regions
from smalti.genome.bases import decode_bases
from smalti.genome.reference import Reference
from tests.alignment.bams import BamBuilder, build_random_bam, convert_to_cram
from tests.alignment.reference_pileup import is_counted

WHOLE_CONTIG = np.array([[0, 1 << 28]])
LONG_CONTIG_LENGTH = 70_000


class ReadFields(NamedTuple):
    start: int
    end: int
    flag: int
    mapq: int
    mate_start: int
    template_length: int
    is_counted: bool
    cigar: list
    sequence: str
    qualities: list


def get_decoded_fields(reads, record):
    base_slice = slice(record["base_offset"], record["base_offset"] + record["length"])
    cigar = reads.cigars[record["cigar_offset"] :][: record["operation_count"]]
    return ReadFields(
        *record[["start", "end", "flag", "mapq", "mate_start", "template_length", "is_counted"]].item(),
        cigar=[(packed_operation & 15, packed_operation >> 4) for packed_operation in cigar.tolist()],
        sequence=decode_bases(reads.bases[base_slice]),
        qualities=reads.qualities[base_slice].tolist(),
    )


def get_pysam_fields(read):
    is_mate_on_contig = read.next_reference_id == read.reference_id and not read.mate_is_unmapped
    return ReadFields(
        start=read.reference_start,
        end=read.reference_end or read.reference_start + 1,
        flag=read.flag,
        mapq=read.mapping_quality,
        mate_start=read.next_reference_start if is_mate_on_contig else -1,
        template_length=read.template_length,
        is_counted=is_counted(read) and read.query_qualities is not None and read.query_name != "*",
        cigar=read.cigartuples or [],
        sequence="".join(base if base in "ACGT" else "N" for base in read.query_sequence or ""),
        qualities=list(read.query_qualities or [0] * read.query_length),
    )


def read_first_batch(path, fasta_path, contig="chr1"):
    return next(Alignments(path, Reference(fasta_path)).read_batches(contig, WHOLE_CONTIG)).reads


def assert_reads_equal(decoded_reads, pysam_reads):
    actual_fields = [get_decoded_fields(decoded_reads, record) for record in decoded_reads.records]
    assert actual_fields == [get_pysam_fields(read) for read in pysam_reads]


@pytest.mark.parametrize("is_cram", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_decoded_records_match_pysam(tmp_path, seed, is_cram):
    bam = build_random_bam(tmp_path, seed)
    bam.add_read(10, query_sequence=None, is_secondary=True)
    bam.add_read(20, query_qualities=None)
    bam.add_read(25, query_name="*")
    bam.add_read(30, cigar="101M", is_unmapped=True, cigarstring=None, mapping_quality=0)
    path, fasta_path = bam.write()
    if is_cram:
        path = convert_to_cram(path, fasta_path, tmp_path / "reads.cram")
    with pysam.AlignmentFile(path, reference_filename=str(fasta_path)) as pysam_file:
        assert_reads_equal(read_first_batch(path, fasta_path), pysam_file)


@pytest.mark.parametrize("is_cram", [False, True])
def test_cigar_of_over_65535_operations_matches_pysam(tmp_path, is_cram):
    """A BAM stores such a CIGAR in the CG tag."""
    bam = BamBuilder(tmp_path, length=110_000)
    bam.add_read(5, cigar="2M1D" * 33_000 + "5M", tags=[("XA", "before")])
    path, fasta_path = bam.write()
    assert b"CGBI" in gzip.decompress(path.read_bytes())
    if is_cram:
        path = convert_to_cram(path, fasta_path, tmp_path / "reads.cram")
    assert_reads_equal(read_first_batch(path, fasta_path), bam.reads)


def test_name_hashes_are_equal_in_bam_and_cram(tmp_path):
    """htslib pads a CRAM record's name to a multiple of four bytes, and the BAM stream does not."""
    bam = build_random_bam(tmp_path, 0)
    bam_path, fasta_path = bam.write()
    cram_path = convert_to_cram(bam_path, fasta_path, tmp_path / "reads.cram")
    bam_hashes = read_first_batch(bam_path, fasta_path).records["name"].tolist()
    assert read_first_batch(cram_path, fasta_path).records["name"].tolist() == bam_hashes
    assert len(set(bam_hashes)) == len({read.query_name for read in bam.reads})


@pytest.mark.parametrize("block_size", [37, 1000, 65_000])
def test_records_spanning_bgzf_blocks_are_decoded(tmp_path, block_size):
    """Picard, unlike htslib, splits records across blocks."""
    bam = build_random_bam(tmp_path, 0, length=199_000, fragment_count=60)
    bam.add_read(0, cigar="199000M")
    path, fasta_path = bam.write()
    bam_bytes = gzip.decompress(path.read_bytes())
    with BGZFile(str(path), "wb") as bgzf_file:
        for offset in range(0, len(bam_bytes), block_size):
            bgzf_file.write(bam_bytes[offset : offset + block_size])
            bgzf_file.flush()
    pysam.index(str(path))
    assert_reads_equal(read_first_batch(path, fasta_path), bam.reads)


def test_decoded_real_records_match_pysam(real_data):
    directory = real_data / "reads" / "giab_trio_abo"
    with pysam.AlignmentFile(directory / "HG002.bam") as pysam_file:
        assert_reads_equal(
            read_first_batch(directory / "HG002.bam", directory / "ref.fa.gz", "9"), pysam_file
        )


def test_mates_are_linked_by_name(tmp_path):
    bam = build_random_bam(tmp_path, 0)
    records = read_first_batch(*bam.write()).records
    for read, mate_index in zip(bam.reads, records["mate"], strict=True):
        same_name_indexes = [
            index
            for index, other_read in enumerate(bam.reads)
            if other_read is not read and other_read.query_name == read.query_name and is_counted(other_read)
        ]
        assert [mate_index] == (same_name_indexes if same_name_indexes and is_counted(read) else [-1])


@pytest.fixture(scope="module")
def long_contig(tmp_path_factory):
    """The read intervals of a contig with a coverage gap and a spliced read, and its Alignments by format."""
    bam = build_random_bam(tmp_path_factory.mktemp("long"), 1, length=LONG_CONTIG_LENGTH, fragment_count=700)
    bam.reads = [read for read in bam.reads if not 15_000 < read.reference_start < 45_000]
    bam.add_read(2000, cigar="50M9000N50M")
    bam_path, fasta_path = bam.write()
    cram_options = ("--output-fmt-option", "seqs_per_slice=50")
    cram_path = convert_to_cram(bam_path, fasta_path, bam_path.with_suffix(".cram"), *cram_options)
    read_intervals = np.array([(read.reference_start, read.reference_end) for read in bam.reads])
    return read_intervals, {
        path.suffix: Alignments(path, Reference(fasta_path)) for path in (bam_path, cram_path)
    }


@given(
    starts_and_lengths=st.lists(
        st.tuples(st.integers(0, 69_000), st.integers(1, 30_000)), min_size=1, max_size=6
    ),
    target_read_count=st.integers(1, 300),
    max_span=st.integers(1000, 50_000),
    suffix=st.sampled_from([".bam", ".cram"]),
)
@settings(max_examples=60)
def test_each_queried_position_is_in_one_batch_with_all_nearby_reads(
    long_contig, starts_and_lengths, target_read_count, max_span, suffix
):
    read_intervals, alignments_by_suffix = long_contig
    read_starts, read_ends = read_intervals.T
    query_intervals = regions.merge_intervals(
        np.cumsum(starts_and_lengths, axis=1).clip(max=LONG_CONTIG_LENGTH)
    )
    batch_counts = np.zeros(LONG_CONTIG_LENGTH, int)
    for batch in alignments_by_suffix[suffix].read_batches(
        "chr1", query_intervals, target_read_count, max_span
    ):
        batch_counts[batch.start : batch.end] += 1
        buffered_intervals = set(batch.reads.records[["start", "end"]].tolist())
        for start, end in regions.clip_intervals(query_intervals, batch.start, batch.end):
            is_nearby = (read_starts < end + MARGIN) & (read_ends > start - MARGIN)
            assert buffered_intervals >= set(map(tuple, read_intervals[is_nearby].tolist()))
        assert not batch.is_downsampled
    covered_intervals = regions.intersect_intervals(query_intervals, regions.merge_intervals(read_intervals))
    assert batch_counts.max() <= 1
    assert batch_counts[regions.build_interval_mask(covered_intervals, 0, LONG_CONTIG_LENGTH)].all()


def test_downsampling_is_by_fragment_and_limited_to_the_deep_region(tmp_path):
    contig_length = 20_000
    deep_position = 10_000
    bam = BamBuilder(tmp_path, contig_length)
    for start in range(0, 19_800, 40):
        bam.add_pair(start, start + 30)
    for index in range(4000):
        bam.add_pair(
            9950 + index % 20, 9980, {deep_position: bam.get_alt(deep_position)} if index % 4 == 0 else {}
        )
    depths = np.zeros(contig_length, int)
    mismatch_counts = np.zeros(contig_length, int)
    is_downsampled = np.zeros(contig_length, bool)
    alignments = bam.open(capacity=2000)
    for batch in alignments.read_batches("chr1", WHOLE_CONTIG, target_read_count=50):
        coverage = build_window(batch, alignments.reference).coverage[MARGIN:][: batch.end - batch.start]
        depths[batch.start : batch.end] = coverage["depth"]
        mismatch_counts[batch.start : batch.end] = coverage["mismatches"]
        is_downsampled[batch.start : batch.end] = batch.is_downsampled
        if batch.start <= deep_position < batch.end:
            records = batch.reads.records
            assert (records["mate"][records["start"] == 9980] >= 0).all()

    full_depths = np.zeros(contig_length, int)
    for read in bam.reads:
        full_depths[read.reference_start : read.reference_end] += 1
    assert is_downsampled[deep_position]
    assert 500 < depths[deep_position] <= 2000
    assert mismatch_counts[deep_position] / depths[deep_position] == pytest.approx(0.25, abs=0.06)
    assert (depths == full_depths)[~is_downsampled].all()
    assert not is_downsampled[:7000].any()
    assert not is_downsampled[14_000:].any()


def test_equals_sign_in_sequence_is_resolved_to_reference_base(tmp_path):
    bam = BamBuilder(tmp_path)
    bam.add_read(100, query_sequence="=" * 99 + bam.get_alt(199), query_qualities=[30] * 100)
    alignments = bam.open()
    window = build_window(next(alignments.read_batches("chr1", WHOLE_CONTIG)), alignments.reference)
    assert decode_bases(window.reads.bases[:100]) == bam.sequence[100:199] + bam.get_alt(199)
    assert window.coverage["mismatches"].sum() == 1
