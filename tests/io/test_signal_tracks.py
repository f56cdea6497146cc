"""bigWig, bedGraph and BED as sources of values."""

import struct

import numpy as np
import pytest

from smalti.core.errors import InputError
from smalti.genome.reference import Reference
from smalti.io.bedgraph import write_bedgraph
from smalti.io.bigwig import BigWigReader, ValuedIntervals, _decode_block, open_bigwig_writer
from smalti.io.signal_tracks import open_signal_track
from tests.rates.covariate_simulation import write_fasta

INTERVALS = ValuedIntervals(np.array([5, 10, 40]), np.array([10, 30, 50]), np.array([1.5, -2, 0], np.float32))


@pytest.fixture
def reference(tmp_path):
    return Reference(
        write_fasta(tmp_path / "ref.fa", {"chr1": np.zeros(100, int), "chr2": np.zeros(10, int)})
    )


def write_bigwig(path, lengths, intervals=INTERVALS):
    with open_bigwig_writer(path, lengths, 1) as writer:
        for contig in lengths:
            writer.write_intervals(contig, intervals)
    return path


def convert_to_lists(intervals):
    return [column.tolist() for column in intervals]


@pytest.mark.parametrize(
    "text",
    [
        "track type=bedGraph\n1\t40\t50\t0\n1\t5\t10\t1.5\n1\t10\t30\t-2\n1\t30\t35\tnan\n9\t0\t1\t1\n",
        "chrom;start;end;value\r\nchr1;5;10;1,5\r\nchr1;10;30;-2\r\nchr1;30;35;NA\r\nchr1;40;50;0\r\n",
        "chr1\t5\t10\t150%\nchr1\t10\t30\t-200%\nchr1\t40\t50\t0%\n",
        "chr1\t5\t10\t1,500\nchr1\t10\t30\t-2,0\nchr1\t40\t50\t0\n",
        ",chrom,start,end,value\n0,1,5,10,1.5\n1,1,10,30,-2\n2,1,40,50,0\n",
        "seqnames,start,end,width,strand,score\n1,6,10,5,*,1.5\n1,11,30,20,*,-2\n1,41,50,10,*,0\n",
        None,
    ],
)
def test_formats_give_the_same_values(reference, tmp_path, text):
    path = tmp_path / "track"
    path.write_text(text) if text else write_bigwig(path, {"1": 100})
    track = open_signal_track(path, reference)
    assert convert_to_lists(track.fetch_intervals("chr1", 7, 45)) == [[7, 10, 40], [10, 30, 45], [1.5, -2, 0]]
    assert (track.covered_base_count, track.is_indicator) == (35, False)
    assert not len(track.fetch_intervals("chr2", 0, 10).starts)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("chr1\t0\t10\t1\nchr1\t5\t20\t2\n", "two values at chr1:6"),
        ("chr1\t0\t10\t1\nchr1\t10\t20\thigh\n", "expected a number in the fourth column, found 'high'"),
        ("chr1\t0\t10\t1,200\nchr1\t10\t20\t800\n", "the comma in '1,200' is ambiguous"),
        ("chr1\t0\t10\tNA\n", "covers no base"),
        ("chr1\t500\t510\t1\n", "another assembly"),
    ],
)
def test_invalid_bedgraph_is_refused(reference, tmp_path, text, message):
    (tmp_path / "a.bedgraph").write_text(text)
    with pytest.raises(InputError, match=message):
        open_signal_track(tmp_path / "a.bedgraph", reference)


def test_bigwig_of_another_assembly_or_truncated_is_refused(reference, tmp_path):
    path = write_bigwig(tmp_path / "a.bw", {"chr1": 101})
    with pytest.raises(InputError, match="another assembly"):
        open_signal_track(path, reference)
    content = path.read_bytes()
    for length in (10, 250, 400):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="cannot be read as a bigWig"):
            open_signal_track(path, reference)


def test_bigwig_trees_of_several_levels_are_read_back(tmp_path):
    lengths = {f"scaffold{index}": 50 + index for index in range(300)}
    reader = BigWigReader(write_bigwig(tmp_path / "a.bw", lengths))
    assert reader.lengths == lengths
    assert all(
        convert_to_lists(reader.fetch_intervals(contig, 0, 99)) == convert_to_lists(INTERVALS)
        for contig in lengths
    )


@pytest.mark.parametrize(
    ("block_type", "items"),
    [
        (1, struct.pack("<IIfIIf", 3, 5, 1, 9, 11, 2)),
        (2, struct.pack("<IfIf", 3, 1, 9, 2)),
        (3, struct.pack("<ff", 1, 2)),
    ],
)
def test_each_type_of_bigwig_block_is_decoded(block_type, items):
    block = struct.pack("<IIIIIBBH", 0, 3, 11, 6, 2, block_type, 0, 2) + items
    assert convert_to_lists(_decode_block(block)) == [[3, 9], [5, 11], [1, 2]]


def test_bedgraph_values_have_four_significant_digits(tmp_path):
    values = np.r_[9.9996e-9, 1e-8, 1, 2.5, 10 ** np.random.default_rng(0).uniform(-20, 1, 500)].astype(
        np.float32
    )
    starts = np.arange(len(values)) * 10**7
    write_bedgraph(tmp_path / "a.bg", [("chr1", ValuedIntervals(starts, starts + 1, values))])
    rows = [line.split("\t") for line in (tmp_path / "a.bg").read_text().splitlines()]
    assert [row[:3] for row in rows] == [["chr1", str(start), str(start + 1)] for start in starts]
    assert [float(row[3]) for row in rows] == [float(f"{value:.3e}") for value in values.tolist()]
