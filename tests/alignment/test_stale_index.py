"""An index of an earlier version of a BAM or CRAM is an error, and a current one never is."""

from pathlib import Path

import pysam
import pytest

from smalti.alignment.alignments import Alignments
from smalti.core.errors import InputError
from smalti.genome.reference import Reference
from tests.alignment.bams import BamBuilder, convert_to_cram

CRAM_OPTIONS = {
    "cram": ["--output-fmt-option", "seqs_per_slice=100"],
    "cram 2.1": ["--output-fmt-option", "version=2.1"],
    "cram with slices": [
        "--output-fmt-option=seqs_per_slice=50",
        "--output-fmt-option=slices_per_container=3",
    ],
}


def write_reads(directory, read_count, file_format, unplaced_count=0):
    """Return the paths of the reads, their index and the FASTA."""
    bam = BamBuilder(directory)
    for index in range(read_count):
        bam.add_read(2 * index)
    path, fasta = bam.write()
    with pysam.AlignmentFile(path, "wb", header=bam.header) as file:
        for read in bam.reads:
            file.write(read)
        for index in range(unplaced_count):
            file.write(
                pysam.AlignedSegment.fromstring(f"u{index}\t4\t*\t0\t0\t*\t*\t0\t0\tAC\tII", bam.header)
            )
    pysam.index(str(path))
    if file_format == "bam":
        return path, Path(f"{path}.bai"), fasta
    path = convert_to_cram(path, fasta, directory / "reads.cram", *CRAM_OPTIONS[file_format])
    return path, Path(f"{path}.crai"), fasta


@pytest.mark.parametrize("file_format", ["bam", *CRAM_OPTIONS])
@pytest.mark.parametrize("unplaced_count", [0, 500])
def test_current_index_is_accepted(tmp_path, file_format, unplaced_count):
    path, _, fasta = write_reads(tmp_path, 600, file_format, unplaced_count)
    assert Alignments(path, Reference(fasta)).may_have_reads("chr1", 0, 10)


@pytest.mark.parametrize("file_format", ["bam", "cram", "cram with slices"])
@pytest.mark.parametrize(("indexed_count", "actual_count"), [(600, 1200), (1200, 600)])
def test_index_of_another_version_is_stale(tmp_path, file_format, indexed_count, actual_count):
    _, index_path, _ = write_reads(tmp_path, indexed_count, file_format)
    old_index = index_path.read_bytes()
    path, _, fasta = write_reads(tmp_path, actual_count, file_format)
    index_path.write_bytes(old_index)
    with pytest.raises(InputError, match="index is stale"):
        Alignments(path, Reference(fasta))
