"""A small CRAM's temporary BAM has its records, and errors still name the CRAM."""

from pathlib import Path

import numpy as np
import pysam
import pytest

from smalti.alignment import transcoding
from smalti.alignment.alignments import Alignments
from smalti.alignment.transcoding import transcode_small_cram
from smalti.core.errors import InputError
from smalti.genome.reference import Reference
from tests.alignment.bams import BamBuilder, convert_to_cram
from tests.support import write_fasta


@pytest.fixture
def bam(tmp_path):
    bam = BamBuilder(tmp_path)
    bam.cover_site(1000, 20, 5)
    bam.write()
    return bam


@pytest.fixture
def cram_path(bam):
    return convert_to_cram(bam.path, bam.fasta, bam.path.with_name("donor.cram"))


@pytest.mark.parametrize("contig", ["chr1", "1"])
def test_copy_has_the_records_and_the_sample_name(bam, cram_path, contig):
    fasta_path = write_fasta(bam.fasta.with_name("alias.fa"), {contig: bam.sequence})
    with transcode_small_cram(Alignments(cram_path, Reference(fasta_path))) as copy:
        with pysam.AlignmentFile(copy.path) as bam_file:
            assert bam_file.is_bam
            assert [read.query_sequence for read in bam_file] == [read.query_sequence for read in bam.reads]
        (batch,) = copy.read_batches(contig, np.array([[1000, 1001]]))
        assert len(batch.reads.records) == 25
        assert copy.sample.name == "donor"
    assert not Path(copy.path).exists()


def test_bam_and_large_cram_are_not_copied(bam, cram_path, monkeypatch):
    monkeypatch.setattr(transcoding, "_MAX_TRANSCODED_CRAM_SIZE", 10)
    for path in (bam.path, cram_path):
        alignments = Alignments(path, Reference(bam.fasta))
        with transcode_small_cram(alignments) as copy:
            assert copy is alignments


def test_error_in_the_copy_names_the_cram(bam, cram_path):
    alignments = Alignments(cram_path, Reference(bam.fasta))
    with (
        pytest.raises(InputError, match=r"donor\.cram: is too deep"),
        transcode_small_cram(alignments) as copy,
    ):
        raise InputError(copy.path, "is too deep")


def test_wrong_reference_is_named(bam, cram_path):
    fasta_path = write_fasta(bam.fasta.with_name("other.fa"), {"chr1": bam.sequence[::-1]})
    alignments = Alignments(cram_path, Reference(fasta_path))
    with pytest.raises(InputError, match=r"not created with .*other\.fa"), transcode_small_cram(alignments):
        pass
