"""Each source of simulated artifacts, and the alignment of the affected reads with bwa."""

import shutil
import subprocess
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pysam
import pytest

from smalti.core.errors import InputError
from smalti.genome.regions import NO_INTERVALS, contains_positions, get_genome_regions
from smalti.simulate.genome import make_genome
from smalti.simulate.people import draw_person
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import NO_ARTIFACTS, Artifacts, Library
from smalti.simulate.variants import find_tandem_repeats
from tests.simulate.support import ERROR_FREE_LIBRARY, create_reference_individual, read_bam, simulate_records

requires_bwa = pytest.mark.skipif(not shutil.which("bwa"), reason="bwa is not on the PATH")


@pytest.fixture(scope="module")
def unique_genome(tmp_path_factory):
    return make_genome(tmp_path_factory.mktemp("unique") / "ref.fa", {"1": 50_000}, repeats=0)


def simulate_artifact(directory, genome, depth=30, **artifact_rates):
    """Return error-free reads of the reference, with only the specified artifacts."""
    library = replace(ERROR_FREE_LIBRARY, depth=depth)
    artifacts = replace(NO_ARTIFACTS, **artifact_rates)
    reads = simulate_records(
        directory, genome, create_reference_individual(genome), library, artifacts=artifacts
    )
    return [read for read in reads if read.reference_name == "1"]


def group_reads_by_mismatch(reads, genome):
    """Return the reads that have each non-reference (position, base)."""
    reference_bases = genome.fetch_bases("1")
    reads_by_mismatch = defaultdict(list)
    for read in reads:
        if not read.is_unmapped and read.get_tag("NM"):
            for offset, position in read.get_aligned_pairs(matches_only=True):
                if read.query_sequence[offset] != "ACGT"[reference_bases[position]]:
                    reads_by_mismatch[position, read.query_sequence[offset]].append(read)
    return reads_by_mismatch


def find_recurrent_mismatches(reads, genome, min_read_count):
    groups = group_reads_by_mismatch(reads, genome)
    return {mismatch: group for mismatch, group in groups.items() if len(group) >= min_read_count}


@requires_bwa
def test_reads_match_the_reference_when_every_rate_is_zero(tmp_path, unique_genome):
    reads = [read for read in simulate_artifact(tmp_path, unique_genome) if abs(read.template_length) >= 150]
    assert {(read.cigarstring, read.get_tag("NM")) for read in reads} == {("150M", 0)}


@requires_bwa
def test_collapsed_paralogs_add_linked_alleles_and_depth(tmp_path, unique_genome):
    reads = simulate_artifact(tmp_path, unique_genome, paralogs=100)
    mismatches = find_recurrent_mismatches(reads, unique_genome, 5)
    assert len(mismatches) > 30
    mismatches_per_fragment = Counter(read.query_name for group in mismatches.values() for read in group)
    assert max(mismatches_per_fragment.values()) >= 3
    depths = np.sum(pysam.AlignmentFile(tmp_path / "reads.bam").count_coverage("1"), axis=0)
    assert np.mean([depths[position] for position, _ in mismatches]) > 1.3 * np.median(depths)


@requires_bwa
def test_most_noisy_sites_have_strand_bias(tmp_path, unique_genome):
    reads = simulate_artifact(tmp_path, unique_genome, 100, noisy_sites=1000)
    mismatches = find_recurrent_mismatches(reads, unique_genome, 5)
    strand_sets = [{read.is_reverse for read in group} for group in mismatches.values()]
    assert len(strand_sets) > 10
    assert sum(len(strands) == 1 for strands in strand_sets) > len(strand_sets) / 2
    assert {True} in strand_sets
    assert {False} in strand_sets


@requires_bwa
def test_duplicates_are_unmarked_and_share_polymerase_errors(tmp_path, unique_genome):
    reads = simulate_artifact(tmp_path, unique_genome, duplicates=0.5, pcr_errors=1e-4)
    duplicate_keys = {(read.reference_start, read.template_length) for read in reads}
    assert len(duplicate_keys) / len(reads) == pytest.approx(0.5, abs=0.04)
    assert len(reads) * 150 / 50_000 == pytest.approx(30, rel=0.08)
    assert not any(read.is_duplicate for read in reads)
    mismatches = find_recurrent_mismatches(reads, unique_genome, 3)
    assert len(mismatches) > 5
    assert all(len({abs(read.template_length) for read in group}) == 1 for group in mismatches.values())


@requires_bwa
def test_chimeras_are_clipped_or_split(tmp_path, unique_genome):
    reads = simulate_artifact(tmp_path, unique_genome, 10, chimeras=0.2)
    clipped_names = {read.query_name for read in reads if "S" in (read.cigarstring or "")}
    assert len(clipped_names) / len({read.query_name for read in reads}) == pytest.approx(0.2, abs=0.05)
    assert sum(read.is_supplementary for read in reads) > 20


@requires_bwa
def test_slippage_causes_deletions_in_tandem_repeats_and_mismatches_at_read_ends(tmp_path):
    genome = make_genome(tmp_path / "ref.fa", {"1": 30_000}, seed=4, repeats=2)
    reads = simulate_artifact(
        tmp_path, replace(genome, low_mappability={"1": NO_INTERVALS}), 900, slippage=0.01
    )
    repeat_starts, _, _ = find_tandem_repeats(genome.fetch_bases("1"), np.array([[0, 30_000]]))
    deletion_starts = [read.get_blocks()[0][1] for read in reads if "D" in read.cigarstring]
    assert len(deletion_starts) > 100
    assert np.isin(deletion_starts, repeat_starts).mean() > 0.95
    end_distances = [
        min(position - read.reference_start, read.reference_end - position)
        for (position, _), group in group_reads_by_mismatch(reads, genome).items()
        for read in group
    ]
    assert len(end_distances) > 10
    assert np.median(end_distances) < 6


@requires_bwa
def test_reads_that_bypass_bwa_have_the_alignments_it_would_give(tmp_path):
    genome = make_genome(tmp_path / "ref.fa", {"1": 150_000, "2": 50_000}, seed=2)
    library = Library(depth=5, instrument="hiseq")
    simulate_reads(genome, draw_person(genome), library, tmp_path / "reads.bam", artifacts=Artifacts())
    pysam.sort("-n", "-o", str(tmp_path / "by_name.bam"), str(tmp_path / "reads.bam"))
    pysam.fastq("-o", str(tmp_path / "reads.fastq"), str(tmp_path / "by_name.bam"))
    subprocess.run(["bwa", "index", "ref.fa"], cwd=tmp_path, check=True, capture_output=True)
    command = ["bwa", "mem", "-p", "-I", "400,90", "-o", "realigned.sam", "ref.fa", "reads.fastq"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    def read_mappable_alignments(file_name):
        return {
            (read.query_name, read.flag, read.reference_name, read.pos, read.cigarstring, read.mapq)
            for read in read_bam(tmp_path / file_name)
            if not read.is_unmapped
            and not contains_positions(genome.low_mappability[read.reference_name], read.pos)
        }

    alignments = read_mappable_alignments("reads.bam")
    assert len(alignments & read_mappable_alignments("realigned.sam")) > 0.99 * len(alignments) > 5000


@requires_bwa
def test_every_pair_is_written_once_at_any_thread_count(tmp_path, genome, individual):
    genome = replace(genome, low_mappability=get_genome_regions(genome.reference))
    artifacts = Artifacts().scale_rates(10)
    for threads in (1, 2):
        pair_count = simulate_reads(
            genome,
            individual,
            Library(depth=3),
            tmp_path / f"{threads}.bam",
            "x",
            artifacts=artifacts,
            threads=threads,
        )
    assert (tmp_path / "1.bam").read_bytes() == (tmp_path / "2.bam").read_bytes()
    mate_counts = Counter(
        read.query_name for read in read_bam(tmp_path / "1.bam") if not read.is_supplementary
    )
    assert list(mate_counts.values()) == [2] * pair_count
    header = pysam.AlignmentFile(tmp_path / "1.bam").header
    assert [read_group["SM"] for read_group in header["RG"]] == ["x"]
    assert [program["ID"] for program in header["PG"]] == ["smalti"]


def test_missing_bwa_is_reported_and_leaves_no_output(tmp_path, unique_genome, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="bwa: is not on the PATH"):
        simulate_artifact(tmp_path, unique_genome)
    assert not list(tmp_path.iterdir())
