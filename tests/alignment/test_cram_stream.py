"""A CRAM gives the results of its BAM, and each container is decoded once."""

from collections import Counter

import numpy as np
import pysam
import pytest

from smalti.alignment import cram_stream
from smalti.alignment.alignments import Alignments
from smalti.calling.sample.sampled_windows import sample_windows
from smalti.genome.reference import Reference
from tests.alignment.bams import BamBuilder, convert_to_cram
from tests.support import write_fasta

CONTIG_LENGTH = 2_000_000
WHOLE_CONTIG = np.array([[0, CONTIG_LENGTH]])


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    """A BAM of a few distant targets, and a CRAM whose containers span the gaps between them."""
    bam = BamBuilder(tmp_path_factory.mktemp("panel"), CONTIG_LENGTH)
    for position in bam.rng.sample(range(500_000, 1_500_000), 30):
        bam.cover_position(position, 20)
    bam_path, fasta_path = bam.write()
    cram_options = (
        "--output-fmt-option",
        "seqs_per_slice=45",
        "--output-fmt-option",
        "slices_per_container=2",
    )
    cram_path = convert_to_cram(bam_path, fasta_path, bam_path.with_suffix(".cram"), *cram_options)
    return bam_path, cram_path, Reference(fasta_path)


def sample_window_depths(path, reference):
    windows = sample_windows(Alignments(path, reference), {"chr1": WHOLE_CONTIG}, covered_base_goal=2000)
    return [(window.start, window.depth.tolist()) for window in windows]


@pytest.mark.parametrize("cache_bytes", [0, 1 << 20])
def test_sampled_windows_equal_those_of_the_bam(panel, monkeypatch, cache_bytes):
    bam_path, cram_path, reference = panel
    monkeypatch.setattr(cram_stream, "_CACHE_BYTES", cache_bytes)
    expected_windows = sample_window_depths(bam_path, reference)
    assert len(expected_windows) > 10
    assert sample_window_depths(cram_path, reference) == expected_windows


def test_sampling_decodes_each_container_once(panel, monkeypatch):
    _, cram_path, reference = panel
    decode_counts = Counter()
    decode_container = cram_stream.CramStream._decode_container

    def count_and_decode(stream, offset):
        decode_counts[offset] += 1
        return decode_container(stream, offset)

    monkeypatch.setattr(cram_stream.CramStream, "_decode_container", count_and_decode)
    sample_window_depths(cram_path, reference)
    assert set(decode_counts.values()) == {1}


def test_cache_retains_a_sparse_container_longer_than_dense_ones(monkeypatch):
    monkeypatch.setattr(cram_stream, "_CACHE_BYTES", 3000)
    index = cram_stream.CramIndex(np.zeros(0, cram_stream._CRAI_DTYPE))
    decode_counts = Counter()

    def decode(offset):
        decode_counts[offset] += 1
        reference_span = 100 if offset else 20_000
        return cram_stream.DecodedContainer(
            np.empty(0), np.empty(0), np.empty(1000, np.uint8), reference_span
        )

    for offset in [*range(8), 0, 1]:
        index.get_container(offset, decode)
    assert (decode_counts[0], decode_counts[1]) == (1, 2)
    for offset in [*range(10, 50), 0]:
        index.get_container(offset, decode)
    assert decode_counts[0] == 2


def test_index_rules_out_the_ends_of_the_contig(panel):
    _, cram_path, reference = panel
    alignments = Alignments(cram_path, reference)
    assert alignments.may_have_reads("chr1", 500_000, 1_500_000)
    assert not alignments.may_have_reads("chr1", 0, 499_000)
    assert not alignments.may_have_reads("chr1", 1_501_000, CONTIG_LENGTH)


def test_gaps_within_a_sparse_slice_are_ruled_out(panel, monkeypatch):
    bam_path, cram_path, reference = panel
    monkeypatch.setattr(cram_stream, "_MIN_SPARSE_SLICE_SPAN", 1)
    alignments = Alignments(cram_path, reference)
    starts = range(499_000, 1_501_000, 3000)
    with pysam.AlignmentFile(bam_path) as bam_file:
        expected = [bam_file.count("chr1", start, start + 3000) > 0 for start in starts]
    assert [alignments.may_have_reads("chr1", start, start + 3000) for start in starts] == expected


def test_container_of_several_contigs_is_split_by_contig(tmp_path):
    bam = BamBuilder(tmp_path)
    contigs = [f"contig{index}" for index in range(6)]
    bam.header = pysam.AlignmentHeader.from_references(contigs, [len(bam.sequence)] * len(contigs))
    with pysam.AlignmentFile(bam.path, "wb", header=bam.header) as bam_file:
        for contig_id in range(len(contigs)):
            for start in (contig_id, 100 + contig_id):
                bam_file.write(bam.add_read(start, reference_id=contig_id))
    fasta_path = write_fasta(bam.fasta, dict.fromkeys(contigs, bam.sequence))
    cram_options = ("--output-fmt-option", "multi_seq_per_slice=1")
    cram_path = convert_to_cram(bam.path, fasta_path, tmp_path / "reads.cram", *cram_options)
    alignments = Alignments(cram_path, Reference(fasta_path))
    for contig_id, contig in reversed(list(enumerate(contigs))):
        (batch,) = alignments.read_batches(contig, WHOLE_CONTIG)
        assert batch.reads.records["start"].tolist() == [contig_id, 100 + contig_id]
