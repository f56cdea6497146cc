"""The simulator's HiFi and Nanopore reads."""

from dataclasses import replace

import numpy as np
import pysam
import pytest

from smalti.core.errors import InputError
from smalti.genome.bases import decode_bases, encode_bases
from smalti.genome.reference import Reference
from smalti.simulate.genome import load_genome
from smalti.simulate.long_read_errors import HIFI_ERRORS, NANOPORE_ERRORS, LongRead, LongReadSequencer
from smalti.simulate.long_read_records import build_record
from smalti.simulate.long_reads import simulate_long_reads
from smalti.simulate.molecules import NO_POSITION
from smalti.simulate.people import draw_person
from smalti.simulate.settings import NO_ARTIFACTS, LongReadLibrary
from tests.simulate.support import create_reference_individual, list_true_snvs, read_bam


def simulate_records(directory, genome, individual, library, **options):
    simulate_long_reads(genome, individual, library, directory / "reads.bam", **options)
    return read_bam(directory / "reads.bam")


@pytest.mark.parametrize(("platform", "platform_name"), [("hifi", "PACBIO"), ("ont", "ONT")])
def test_records_are_valid_and_cover_the_genome_evenly(tmp_path, genome, individual, platform, platform_name):
    library = LongReadLibrary(platform, depth=20, read_length=3000)
    records = simulate_records(tmp_path, genome, individual, library)
    assert records[0].header["RG"][0]["PL"] == platform_name
    assert len({record.query_name for record in records}) == len(records)
    assert not any(record.is_paired or record.has_tag("HP") for record in records)
    assert sum(record.reference_length for record in records) / 60_000 == pytest.approx(20, rel=0.2)
    assert sum(record.reference_start == 0 for record in records) > 20
    recomputed_sam = pysam.calmd(str(tmp_path / "reads.bam"), str(genome.reference.path))
    edit_distances = [int(part.split()[0]) for part in recomputed_sam.split("NM:i:")[1:]]
    assert edit_distances == [record.get_tag("NM") for record in records]


def test_haplotype_tags_match_the_truth(tmp_path, genome, individual):
    library = LongReadLibrary(depth=5, read_length=5000, haplotype_tags=True)
    snvs = {(row["contig"], row["pos"]): row for row in list_true_snvs(genome, individual)}
    matches = []
    for record in simulate_records(tmp_path, genome, individual, library):
        for offset, position in record.get_aligned_pairs(matches_only=True):
            row = snvs.get((record.reference_name, position))
            if row and row["label"] == "heterozygous":
                is_carrier = row["genotype"].split("|")[record.get_tag("HP") - 1] == "1"
                matches.append((record.query_sequence[offset] == row["alt"]) == is_carrier)
    assert len(matches) > 100
    assert np.mean(matches) > 0.99


@pytest.mark.parametrize(("profile", "expected_rate"), [(HIFI_ERRORS, 0.0048), (NANOPORE_ERRORS, 0.0055)])
def test_insertions_increase_with_homopolymer_length(profile, expected_rate):
    rng = np.random.default_rng(0)
    sequencer = LongReadSequencer(replace(profile, random_insertion_rate=0, indel_read_log_sd=0), rng)
    rates = {}
    for run_length in (3, 8):
        bases = np.repeat(np.cumsum(rng.integers(1, 4, 40_000)) % 4, run_length).astype(np.uint8)
        read = sequencer.sequence_molecule(bases, np.arange(len(bases), dtype=np.int32), False, rng)
        rates[run_length] = (
            np.count_nonzero(np.diff((read.positions == NO_POSITION).astype(int)) == 1) / 40_000
        )
    assert rates[3] == pytest.approx(expected_rate, rel=0.4)
    assert rates[8] > 8 * rates[3]


def test_nanopore_substitutions_depend_on_the_strand():
    rng = np.random.default_rng(0)
    sequencer = LongReadSequencer(NANOPORE_ERRORS, rng)
    bases = rng.integers(4, size=3000).astype(np.uint8)
    error_counts = np.zeros((4, len(bases)))
    for index in range(800):
        read = sequencer.sequence_molecule(bases, np.arange(len(bases), dtype=np.int32), index % 2 == 1, rng)
        is_error = (read.positions != NO_POSITION) & (read.bases != bases[read.positions])
        error_counts[index % 4, read.positions[is_error]] += 1
    correlations = np.corrcoef(error_counts)
    assert correlations[0, 2] > correlations[0, 1] + 0.15


@pytest.mark.parametrize(
    ("sequence", "positions", "expected_cigar"),
    [
        ("GCAAATC", [0, 1, 2, 3, 4, 6, 7], "2M1D5M"),
        ("GCAAAAATC", [0, 1, 2, 3, 4, 5, -1, 6, 7], "2M1I6M"),
        ("GCAAGATC", [0, 1, 2, 3, -1, 5, 6, 7], "8M"),
        ("TTCAAAATG", [-1, -1, 1, 2, 3, 4, 5, 6, -1], "2S6M1S"),
    ],
)
def test_gaps_are_left_aligned_and_cancel_each_other(sequence, positions, expected_cigar):
    read = LongRead(encode_bases(sequence), np.zeros(len(sequence), np.uint8), np.array(positions, np.int32))
    assert build_record(read, encode_bases("GCAAAATC"), pysam.AlignmentHeader()).cigarstring == expected_cigar


def test_reads_end_at_assembly_gaps(tmp_path, genome):
    sequence = decode_bases(genome.fetch_bases("chr1"))
    (tmp_path / "ref.fa").write_text(f">chr1\n{sequence[:8000]}{'N' * 50}{sequence[8050:12_000]}\n")
    pysam.faidx(str(tmp_path / "ref.fa"))
    gapped_genome = load_genome(Reference(tmp_path / "ref.fa"))
    records = simulate_records(tmp_path, gapped_genome, draw_person(gapped_genome), LongReadLibrary(depth=10))
    assert {record.reference_end <= 8000 for record in records} == {True, False}
    assert all(record.reference_end <= 8000 or record.reference_start >= 8050 for record in records)


def test_paralogs_add_clipped_reads_and_the_seed_determines_the_file(tmp_path, genome):
    arguments = (tmp_path, genome, create_reference_individual(genome), LongReadLibrary(depth=4))
    artifacts = replace(NO_ARTIFACTS, paralogs=50)
    plain_records = simulate_records(*arguments)
    records = simulate_records(*arguments, artifacts=artifacts)
    assert max(record.query_length - record.query_alignment_length for record in plain_records) < 10
    assert max(record.query_length - record.query_alignment_length for record in records) > 1000
    first_bytes = (tmp_path / "reads.bam").read_bytes()
    simulate_records(*arguments, artifacts=artifacts)
    assert (tmp_path / "reads.bam").read_bytes() == first_bytes


@pytest.mark.parametrize(
    ("options", "message"), [({"platform": "clr"}, "hifi, ont"), ({"read_length": 150}, "from 500")]
)
def test_invalid_library_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        LongReadLibrary(**options)
