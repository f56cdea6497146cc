"""Simulated reads without artifacts: their BAM encoding, their alleles and their errors."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pysam
import pytest

from smalti.core.errors import InputError
from smalti.genome.bases import decode_bases, reverse_complement
from smalti.genome.reference import Reference
from smalti.simulate.genome import load_genome, make_genome
from smalti.simulate.people import draw_person, plant_mosaics, truth
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library
from tests.simulate.support import (
    ERROR_FREE_LIBRARY,
    create_reference_individual,
    list_true_snvs,
    read_bam,
    simulate_records,
)
from tests.support import write_fasta


def count_bases(path, contig):
    """Return the read counts of a BAM, indexed by [base code, position]."""
    with pysam.AlignmentFile(path) as bam_file:
        return np.array(bam_file.count_coverage(contig, quality_threshold=0))


@pytest.fixture(scope="module")
def sequences(genome):
    return {contig: decode_bases(genome.fetch_bases(contig)) for contig in genome.reference.lengths}


@pytest.fixture(scope="module")
def deep_bam(genome, individual, tmp_path_factory):
    path = tmp_path_factory.mktemp("deep") / "deep.bam"
    simulate_reads(
        genome, individual, replace(ERROR_FREE_LIBRARY, depth=200, read_length=101), path, sample="a b"
    )
    return path


def test_pairs_are_sorted_and_consistent(deep_bam):
    reads = read_bam(deep_bam)
    coordinates = [(read.reference_id, read.reference_start) for read in reads]
    assert coordinates == sorted(coordinates)
    assert len(reads) * 101 / 60_000 == pytest.approx(200, rel=0.03)
    mates_by_name = defaultdict(list)
    for read in reads:
        mates_by_name[read.query_name].append(read)
    insert_sizes = []
    for mates in mates_by_name.values():
        forward, reverse = sorted(mates, key=lambda read: read.is_reverse)
        assert (forward.flag, reverse.flag) in ((99, 147), (163, 83))
        assert forward.next_reference_start == reverse.reference_start
        assert reverse.next_reference_start == forward.reference_start
        assert (
            forward.template_length
            == -reverse.template_length
            == reverse.reference_end - forward.reference_start
        )
        insert_sizes.append(forward.template_length)
    assert (np.mean(insert_sizes), np.std(insert_sizes)) == pytest.approx((400, 90), rel=0.03)
    assert pysam.AlignmentFile(deep_bam).header["RG"][0]["SM"] == "a b"


def test_records_are_byte_identical_to_those_of_htslib(tmp_path, genome, individual):
    bam = tmp_path / "reads.bam"
    sam = str(tmp_path / "reads.sam")
    reencoded_bam = str(tmp_path / "reencoded.bam")
    simulate_reads(genome, individual, Library(depth=10, read_length=75, instrument="hiseq"), bam)
    pysam.view("--no-PG", "-h", "-o", sam, str(bam), catch_stdout=False)
    pysam.view("--no-PG", "-b", "-o", reencoded_bam, sam, catch_stdout=False)
    assert pysam.BGZFile(reencoded_bam).read() == pysam.BGZFile(str(bam)).read()


def test_edit_distances_match_samtools_calmd(tmp_path, genome, individual):
    reads = simulate_records(tmp_path, genome, individual, Library(depth=20, instrument="hiseq"))
    lines = pysam.calmd("-Q", str(tmp_path / "reads.bam"), str(genome.reference.path)).splitlines()
    expected = [int(line.split("NM:i:")[1].split()[0]) for line in lines if not line.startswith("@")]
    assert [read.get_tag("NM") for read in reads] == expected
    operations = {operation for read in reads for operation, _ in read.cigartuples}
    assert operations == {pysam.CMATCH, pysam.CINS, pysam.CDEL, pysam.CSOFT_CLIP}


def test_every_read_is_a_substring_of_a_true_haplotype(tmp_path, genome, sequences):
    individual = draw_person(genome, seed=2)
    haplotypes = {contig: [sequence, sequence] for contig, sequence in sequences.items()}
    variants = truth(genome, individual).to_pylist()
    for variant in reversed(variants):
        start = variant["pos"]
        end = start + len(variant["ref"])
        for haplotype_index, allele in enumerate(variant["genotype"].split("|")):
            haplotype = haplotypes[variant["contig"]][haplotype_index]
            assert haplotype[start:end] == variant["ref"]
            if allele == "1":
                haplotypes[variant["contig"]][haplotype_index] = (
                    haplotype[:start] + variant["alt"] + haplotype[end:]
                )
    assert {np.sign(len(variant["ref"]) - len(variant["alt"])) for variant in variants} == {-1, 0, 1}
    for read in simulate_records(tmp_path, genome, individual, replace(ERROR_FREE_LIBRARY, insert_sd=20)):
        window = slice(max(read.reference_start - 300, 0), read.reference_start + 500)
        assert any(read.query_sequence in haplotype[window] for haplotype in haplotypes[read.reference_name])


def test_only_true_alleles_occur_and_at_their_vafs(deep_bam, genome, individual):
    observed_vafs = defaultdict(list)
    for contig in genome.reference.lengths:
        base_counts = count_bases(deep_bam, contig)
        depths = base_counts.sum(axis=0)
        base_counts[genome.fetch_bases(contig), np.arange(len(depths))] = 0
        for snv in list_true_snvs(genome, individual):
            if snv["contig"] == contig:
                index = "ACGT".index(snv["alt"]), snv["pos"]
                observed_vafs[snv["label"], snv["fraction"]].append(base_counts[index] / depths[snv["pos"]])
                base_counts[index] = 0
        assert not base_counts.any()
    assert set(observed_vafs) == {
        ("mosaic", 0.05),
        ("mosaic", 0.2),
        ("heterozygous", 0.5),
        ("alternative_homozygous", 1),
    }
    for (_, expected_vaf), vafs in observed_vafs.items():
        assert np.mean(vafs) == pytest.approx(expected_vaf, abs=0.015)


def test_mosaic_variant_lies_on_one_haplotype(deep_bam, genome, individual):
    snvs_by_fragment = defaultdict(dict)
    with pysam.AlignmentFile(deep_bam) as bam_file:
        for snv in list_true_snvs(genome, individual):
            if snv["genotype"] == "1|1":
                continue
            for read in bam_file.fetch(snv["contig"], snv["pos"], snv["pos"] + 1):
                for offset, position in read.get_aligned_pairs(matches_only=True):
                    if position == snv["pos"] and read.query_sequence[offset] == snv["alt"]:
                        snvs_by_fragment[read.query_name][position] = snv
    linked_groups = [list(snvs.values()) for snvs in snvs_by_fragment.values() if len(snvs) > 1]
    assert sum(any(snv["label"] == "mosaic" for snv in group) for group in linked_groups) > 20
    assert all(len({snv["genotype"] for snv in group}) == 1 for group in linked_groups)


@pytest.mark.parametrize("instrument", ["novaseq", "hiseq", "constant"])
def test_base_qualities_are_calibrated(tmp_path, genome, sequences, instrument):
    library = Library(depth=60, insert_sd=20, instrument=instrument, quality=25)
    reads = simulate_records(tmp_path, genome, create_reference_individual(genome), library)
    errors_by_cycle = []
    for read in reads:
        start = read.reference_start - read.query_alignment_start
        expected_bases = np.frombuffer(sequences[read.reference_name][start : start + 150].encode(), np.uint8)
        is_mismatch = np.frombuffer(read.query_sequence.encode(), np.uint8) != expected_bases
        errors_by_cycle.append(is_mismatch[::-1] if read.is_reverse else is_mismatch)
    is_error = np.array(errors_by_cycle)
    qualities = np.array([read.get_forward_qualities() for read in reads], float)
    for quality_bin in np.unique(qualities // 10):
        is_in_bin = qualities // 10 == quality_bin
        expected_count = (10 ** (-qualities[is_in_bin] / 10)).sum()
        assert abs(is_error[is_in_bin].sum() - expected_count) < 4 * expected_count**0.5
    if instrument == "novaseq":
        assert set(np.unique(qualities)) == {2, 12, 23, 37}
    if instrument != "constant":
        is_read2 = np.array([read.is_read2 for read in reads])
        assert is_error[:, -30:].mean() > 2 * is_error[:, 10:40].mean()
        assert is_error[is_read2].mean() > 1.2 * is_error[~is_read2].mean()


def test_oxidation_is_g_to_t_in_read_1_and_shared_by_overlapping_mates(tmp_path, genome, sequences):
    library = replace(ERROR_FREE_LIBRARY, depth=10, insert_size=150, insert_sd=0, oxidation=0.002)
    substitution_counts = Counter()
    sequences_by_name = defaultdict(set)
    for read in simulate_records(tmp_path, genome, create_reference_individual(genome), library):
        sequences_by_name[read.query_name].add(read.query_sequence)
        reference_sequence = sequences[read.reference_name][read.reference_start : read.reference_end]
        for ref, alt in zip(reference_sequence, read.query_alignment_sequence, strict=True):
            if ref != alt:
                substitution = reverse_complement(alt + ref) if read.is_reverse else ref + alt
                substitution_counts[read.is_read1, substitution] += 1
    assert set(substitution_counts) == {(True, "GT"), (False, "CA")}
    guanine_count = 0.205 * library.read_length * len(sequences_by_name)
    assert substitution_counts[True, "GT"] == pytest.approx(library.oxidation * guanine_count, rel=0.3)
    assert all(len(mate_sequences) == 1 for mate_sequences in sequences_by_name.values())


def test_short_insert_reads_into_soft_clipped_adapter(tmp_path, genome):
    library = replace(ERROR_FREE_LIBRARY, depth=1, insert_size=120, insert_sd=0)
    reads = simulate_records(tmp_path, genome, create_reference_individual(genome), library)
    assert {(read.is_reverse, read.cigarstring) for read in reads} == {(False, "120M30S"), (True, "30S120M")}
    assert {read.get_forward_sequence()[120:133] for read in reads} == {"AGATCGGAAGAGC"}


def test_contamination_adds_alleles_of_a_second_individual(tmp_path, genome):
    library = replace(ERROR_FREE_LIBRARY, depth=200, contamination=0.2)
    simulate_reads(genome, create_reference_individual(genome), library, tmp_path / "mixed.bam")
    base_counts = count_bases(tmp_path / "mixed.bam", "chr1")[:, 500:-500]
    minor_vafs = 1 - base_counts.max(axis=0) / base_counts.sum(axis=0)
    assert 30 < np.count_nonzero(minor_vafs) < 120
    assert 0.1 < minor_vafs[minor_vafs > 0].mean() < 0.17


@pytest.mark.parametrize(
    ("sex", "ploidy_by_contig"),
    [("female", {"1": 2, "X": 2, "Y": 0, "MT": 1}), ("male", {"1": 2, "X": 1, "Y": 1, "MT": 1})],
)
def test_depth_and_genotypes_follow_the_ploidy(tmp_path, sex, ploidy_by_contig):
    genome = make_genome(tmp_path / "ref.fa", dict.fromkeys(ploidy_by_contig, 30_000))
    individual = plant_mosaics(genome, draw_person(genome, sex=sex), [0.2] * 40)
    reads = simulate_records(tmp_path, genome, individual, Library(depth=40))
    read_counts = Counter(read.reference_name for read in reads)
    reads_per_haplotype = 20 * 30_000 / 150
    assert {
        contig: round(read_counts[contig] / reads_per_haplotype) for contig in ploidy_by_contig
    } == ploidy_by_contig
    variants = truth(genome, individual).to_pylist()
    assert all(
        len(variant["genotype"].split("|")) == ploidy_by_contig[variant["contig"]] for variant in variants
    )
    assert [variant["fraction"] for variant in variants if variant["label"] == "mosaic"] == [0.2] * 40


def test_user_fasta_is_covered_only_in_its_regions_and_outside_n_runs(tmp_path, sequences):
    fasta = write_fasta(
        tmp_path / "user.fa",
        {"unused": sequences["chr1"][:3000], "x_1": "N" * 5000 + sequences["chr1"].lower()},
    )
    genome = load_genome(Reference(fasta), {"x_1": np.array([[0, 9000], [20_000, 20_100]])})
    individual = plant_mosaics(genome, draw_person(genome), [0.1] * 20)
    simulate_reads(genome, individual, Library(depth=300), tmp_path / "reads.bam")
    depths = count_bases(tmp_path / "reads.bam", "x_1").sum(axis=0)
    assert not depths[:5000].any()
    assert not depths[10_000:19_000].any()
    assert depths[6000:9000].mean() == pytest.approx(300, rel=0.05)
    assert depths[20_000:20_100].mean() == pytest.approx(300, rel=0.15)
    assert all(
        5000 <= position < 9000 or 20_000 <= position < 20_100
        for position in individual.mosaics["x_1"]["pos"]
    )


def test_seed_determines_the_output_bytes(tmp_path, genome, individual):
    def simulate_bytes(seed):
        simulate_reads(genome, individual, Library(depth=3), tmp_path / "reads.bam", seed=seed)
        return (tmp_path / "reads.bam").read_bytes()

    assert simulate_bytes(1) == simulate_bytes(1) != simulate_bytes(2)


def test_depth_too_low_for_one_pair_gives_a_valid_empty_bam(tmp_path):
    genome = make_genome(tmp_path / "ref.fa", {"1": 2000})
    assert simulate_records(tmp_path, genome, draw_person(genome), Library(depth=0.01)) == []


@pytest.mark.parametrize(
    ("name", "value"), [("depth", 0), ("depth", np.nan), ("read_length", 9), ("instrument", "x")]
)
def test_invalid_library_parameter_is_named_in_the_error(name, value):
    with pytest.raises(InputError, match=name.replace("_", " ")):
        Library(**{name: value})
