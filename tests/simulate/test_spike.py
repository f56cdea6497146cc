"""Spike-in BAMs and their truth sets."""

import shutil
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pysam
import pytest

from smalti.alignment.alignments import Alignments
from smalti.alignment.sites import convert_to_sites, count_fragments
from smalti.alignment.variant_arrays import create_variants, format_alleles, get_variant_types
from smalti.alignment.window import build_window
from smalti.calling.profile import profile_sample
from smalti.core.errors import InputError
from smalti.genome.reference import Reference
from smalti.genome.variants import VariantType
from smalti.simulate.genome import make_genome
from smalti.simulate.people import draw_person
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library
from smalti.simulate.spike.edit import get_truth_path, write_spike_in_bam
from smalti.simulate.spike.plan import VafDistribution, draw_random_plan, read_plan
from smalti.simulate.spike.record_editing import edit_record
from tests.alignment.bams import BamBuilder, convert_to_cram
from tests.simulate.support import read_bam
from tests.support import invoke_mosaic, write_fasta


def recompute_tags(input_path, fasta_path, output_path):
    """Write a copy whose MD and NM tags are computed by `samtools calmd`."""
    output_path.write_bytes(pysam.calmd("-b", "-Q", str(input_path), str(fasta_path)))
    pysam.index(str(output_path))
    return output_path


def find_edited_reads(original_path, edited_path):
    """Map each edited (contig, position, base) to its reads, asserting that only bases differ."""
    reads_by_edit = defaultdict(list)
    for original, edited in zip(read_bam(original_path), read_bam(edited_path), strict=True):
        for attribute in ("query_name", "flag", "cigarstring", "query_qualities"):
            assert getattr(edited, attribute) == getattr(original, attribute)
        assert [name for name, _ in edited.get_tags()] == [name for name, _ in original.get_tags()]
        if original.query_sequence == edited.query_sequence:
            continue
        for offset, position in edited.get_aligned_pairs():
            if offset is not None and original.query_sequence[offset] != edited.query_sequence[offset]:
                reads_by_edit[edited.reference_name, position, edited.query_sequence[offset]].append(edited)
    return reads_by_edit


@pytest.fixture(scope="module")
def donor(tmp_path_factory):
    """A simulated sample at 60x."""
    directory = tmp_path_factory.mktemp("donor")
    fasta_path = directory / "ref.fa"
    bam_path = directory / "donor.bam"
    genome = make_genome(fasta_path, {"chr1": 90_000, "chr2": 60_000}, seed=1)
    simulate_reads(genome, draw_person(genome, seed=1), Library(depth=60), bam_path, "donor", seed=1)
    return SimpleNamespace(bam_path=bam_path, fasta_path=fasta_path, reference=genome.reference)


@pytest.fixture(scope="module")
def spiked_sample(donor, tmp_path_factory):
    """The donor with MD and NM tags, before and after 400 spike-ins."""
    directory = tmp_path_factory.mktemp("spike")
    input_path = recompute_tags(donor.bam_path, donor.fasta_path, directory / "tagged.bam")
    output_path = directory / "out.bam"
    alignments = Alignments(input_path, donor.reference)
    profile = profile_sample(alignments, seed=3)
    plan = draw_random_plan(alignments, profile, 400, VafDistribution([0.1, 0.3]), min_spacing=100)
    spike_ins = write_spike_in_bam(alignments, profile.sample, plan, output_path)
    return SimpleNamespace(input_path=input_path, output_path=output_path, spike_ins=spike_ins)


def test_edited_fragments_match_truth_set(spiked_sample):
    spike_ins = spiked_sample.spike_ins
    reads_by_edit = find_edited_reads(spiked_sample.input_path, spiked_sample.output_path)
    fragment_counts = {
        edit: len({read.query_name for read in reads if not read.is_duplicate})
        for edit, reads in reads_by_edit.items()
    }
    assert fragment_counts == {
        (spike_in.contig, spike_in.pos, spike_in.alt): spike_in.edited_count
        for spike_in in spike_ins
        if spike_in.edited_count
    }
    with pysam.VariantFile(get_truth_path(spiked_sample.output_path)) as truth_vcf:
        vcf_counts = [(record.start, record.samples[0]["EF"]) for record in truth_vcf]
    assert vcf_counts == [(spike_in.pos, spike_in.edited_count) for spike_in in spike_ins]


def test_vafs_and_spacing_match_plan(spiked_sample):
    spike_ins = spiked_sample.spike_ins
    assert len(spike_ins) == 400
    assert np.abs(np.diff([spike_in.pos for spike_in in spike_ins])).min() >= 100
    for vaf in (0.1, 0.3):
        counts = [(spike_in.alt_count, spike_in.depth) for spike_in in spike_ins if spike_in.vaf == vaf]
        alt_count, depth = np.sum(counts, axis=0)
        assert alt_count / depth == pytest.approx(vaf, rel=0.1)


def test_md_and_nm_tags_match_samtools_calmd(spiked_sample, donor, tmp_path):
    recomputed_path = recompute_tags(spiked_sample.output_path, donor.fasta_path, tmp_path / "recomputed.bam")
    actual_tags, expected_tags = (
        [(read.get_tag("MD"), read.get_tag("NM")) for read in read_bam(path)]
        for path in (spiked_sample.output_path, recomputed_path)
    )
    assert actual_tags == expected_tags


def test_extended_cigar_keeps_its_style(tmp_path):
    bam = BamBuilder(tmp_path)
    read = bam.add_read(100, cigar="3S5=2D40=")
    bam.write()
    assert edit_record(
        read, create_variants([107], [bam.sequence[107]], [bam.get_alt(107)]), Reference(bam.fasta), "chr1"
    )
    assert read.cigarstring == "3S5=2D1X39="


@pytest.fixture(
    scope="module",
    params=[
        [],
        pytest.param(["--realign"], marks=pytest.mark.skipif(not shutil.which("bwa"), reason="requires bwa")),
    ],
)
def mixed_sample(request, spiked_sample, donor, tmp_path_factory):
    """The path of the donor's reads with close spike-ins of every type, and the truth records."""
    output_path = tmp_path_factory.mktemp("mixed") / "out.bam"
    options = ("--mosaics=50", "--indels=150", "--mnvs=50", "--spacing=1", "--fractions=0.25", *request.param)
    arguments = (spiked_sample.input_path, "--fasta", donor.fasta_path, "--out", output_path, *options)
    invoke_mosaic("spike", *arguments)
    with pysam.VariantFile(get_truth_path(output_path)) as truth_vcf:
        return output_path, list(truth_vcf)


def test_spiked_indels_and_mnvs_are_recounted_at_their_vaf(mixed_sample, donor):
    output_path, records = mixed_sample
    counts_by_type = defaultdict(list)
    for contig in donor.reference.lengths:
        rows = [(record.start, *record.alleles) for record in records if record.contig == contig]
        sites = convert_to_sites(create_variants(*map(list, zip(*rows, strict=True))))
        alignments = Alignments(output_path, donor.reference)
        (batch,) = alignments.read_batches(contig, np.array([[0, donor.reference.lengths[contig]]]))
        count_fragments(build_window(batch, donor.reference), sites)
        for variant_type, site in zip(get_variant_types(sites), sites, strict=True):
            counts_by_type[VariantType(variant_type).name].append((site["alt_count"], site["depth"]))
    assert len(counts_by_type["SNV"]) == len(counts_by_type["MNV"]) == 50
    assert len(counts_by_type["INSERTION"]) + len(counts_by_type["DELETION"]) == 150
    for counts in counts_by_type.values():
        alt_count, depth = np.sum(counts, axis=0)
        assert alt_count / depth == pytest.approx(0.25, abs=0.03)


def test_rewritten_records_have_consistent_tags_and_mates(mixed_sample, spiked_sample, donor, tmp_path):
    output_path, _ = mixed_sample
    reads = read_bam(output_path)
    recomputed_reads = read_bam(recompute_tags(output_path, donor.fasta_path, tmp_path / "recomputed.bam"))
    assert [read.get_tags() for read in reads] == [read.get_tags() for read in recomputed_reads]
    reads_by_name = {(read.query_name, read.is_read1): read for read in reads}
    original_reads = {(read.query_name, read.is_read1): read for read in read_bam(spiked_sample.input_path)}
    assert len(reads) == len(original_reads)
    assert (
        sum(
            read.reference_start != original_reads[key].reference_start for key, read in reads_by_name.items()
        )
        > 100
    )
    for (name, is_read1), read in reads_by_name.items():
        mate = reads_by_name[name, not is_read1]
        assert (read.next_reference_start, read.template_length) == (
            mate.reference_start,
            -mate.template_length,
        )
        assert read.query_length == original_reads[name, is_read1].query_length


def test_listed_indel_is_left_aligned_and_overlap_raises(tmp_path):
    fasta_path = tmp_path / "ref.fa"
    write_fasta(fasta_path, {"chr1": "GGTCACACAGT"})
    sites_path = tmp_path / "sites.csv"
    sites_path.write_text("chrom,pos,ref,alt\nchr1,7,aca,a\n")
    (targets,) = read_plan(sites_path, Reference(fasta_path), VafDistribution([0.1])).values()
    assert [targets["pos"][0], *(alleles[0].as_py() for alleles in format_alleles(targets))] == [
        2,
        "TCA",
        "T",
    ]
    sites_path.write_text("chrom,pos,ref,alt\nchr1,7,ACA,A\nchr1,5,A,G\n")
    with pytest.raises(InputError, match="chr1:5 is duplicated, or within"):
        read_plan(sites_path, Reference(fasta_path), VafDistribution([0.1]))


def test_marked_duplicates_are_edited_with_their_molecule(donor, tmp_path):
    input_path = tmp_path / "duplicated.bam"
    output_path = tmp_path / "out.bam"
    with (
        pysam.AlignmentFile(donor.bam_path) as donor_file,
        pysam.AlignmentFile(input_path, "wb0", donor_file) as duplicated_file,
    ):
        for read in donor_file.fetch("chr2", 0, 20_000):
            duplicated_file.write(read)
            read.is_duplicate = True
            for _ in range(2):
                read.query_name += ".copy"
                duplicated_file.write(read)
    pysam.index(str(input_path))
    alignments = Alignments(input_path, donor.reference)
    profile = profile_sample(alignments)
    plan = draw_random_plan(alignments, profile, 8, VafDistribution([0.3]))
    write_spike_in_bam(alignments, profile.sample, plan, output_path)
    reads_by_edit = find_edited_reads(input_path, output_path)
    assert len(reads_by_edit) == 8
    for reads in reads_by_edit.values():
        expected_names = [
            read.query_name + ".copy" * count for read in reads for count in (1, 2) if not read.is_duplicate
        ]
        assert expected_names
        assert sorted(read.query_name for read in reads if read.is_duplicate) == sorted(expected_names)


def test_command_spikes_cram_at_listed_sites(donor, tmp_path):
    cram_path = convert_to_cram(donor.bam_path, donor.fasta_path, tmp_path / "donor.cram")
    alt = "ACGT"[donor.reference.fetch("chr1", 4999, 5000)[0] ^ 2]
    sites_path = tmp_path / "sites.csv"
    sites_path.write_text(f"My sites\nChrom;Pos;Alt;Fraction\n1;5,000;{alt.lower()};40%\n")
    output_path = tmp_path / "out.bam"
    options = ("--fasta", donor.fasta_path, "--out", output_path)
    invoke_mosaic("spike", cram_path, "--sites", sites_path, *options)
    with pysam.AlignmentFile(output_path) as bam_file:
        base_counts = np.ravel(bam_file.count_coverage("chr1", 4999, 5000))
    assert 0.2 < base_counts["ACGT".index(alt)] / base_counts.sum() < 0.6
    with pytest.raises(InputError, match="would replace it"):
        invoke_mosaic("spike", output_path, *options)


def test_infeasible_plans_raise_and_write_nothing(donor, tmp_path):
    alignments = Alignments(donor.bam_path, donor.reference)
    profile = profile_sample(alignments)
    with pytest.raises(InputError, match=r"fit about \d+ sites at a spacing of 1,000, not 500"):
        draw_random_plan(alignments, profile, 500, VafDistribution([0.1]))
    plan = draw_random_plan(alignments, profile, 1, VafDistribution([0.7]))
    with pytest.raises(InputError, match=r"at most 0\.5, found 0\.7"):
        write_spike_in_bam(alignments, profile.sample, plan, tmp_path / "out.bam")
    assert not list(tmp_path.iterdir())


def test_listed_site_with_alt_equal_to_ref_raises(donor, tmp_path):
    ref = "ACGT"[donor.reference.fetch("chr1", 99, 100)[0]]
    sites_path = tmp_path / "sites.tsv"
    sites_path.write_text(f"chrom\tpos\talt\nchr1\t100\t{ref}\n")
    with pytest.raises(InputError, match=r"line 2: .* not a substitution"):
        read_plan(sites_path, donor.reference, VafDistribution([0.1]))
