"""Inputs on which DeepMosaic gives a wrong answer or none, each with its expected result."""

import random
import socket

import pytest

from smalti.simulate.genome import make_genome
from smalti.simulate.people import draw_person, plant_mosaics
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library
from tests.alignment.bams import BamBuilder
from tests.calling.calls import call_sites, get_allele_depths, run_call, write_sites
from tests.simulate.support import get_mosaic_vafs
from tests.support import write_fasta


@pytest.fixture
def bam(tmp_path):
    return BamBuilder(tmp_path)


@pytest.mark.parametrize(
    "read_fields",
    [
        {"is_duplicate": True},
        {"is_secondary": True},
        {"is_supplementary": True},
        {"is_qcfail": True},
        {"mapping_quality": 0},
        {"query_sequence": None},
        {"query_qualities": None},
    ],
    ids=str,
)
def test_filtered_reads_are_not_counted(bam, read_fields):
    site = bam.cover_site(1000, 30, 5)
    bam.cover_position(1000, 10, {1000: bam.get_alt(1000)}, **read_fields)
    counts = call_sites(bam, [site]).records[0].samples[0]
    assert (counts["DP"], counts["AD"]) == (35, (30, 5))
    assert counts["AF"][0] == pytest.approx(1 / 7, abs=1e-4)


def test_overlapping_mates_count_once_and_not_at_all_if_they_disagree(bam):
    alt = {1000: bam.get_alt(1000)}
    pair_edits = [({}, {})] * 20 + [(alt, alt)] * 4 + [(alt, {}), ({}, alt)]
    for index, (left_edits, right_edits) in enumerate(pair_edits):
        bam.add_pair(920 + index, 960 + index, left_edits, right_edits)
    assert get_allele_depths(call_sites(bam, [bam.cover_site(1000, 0, 0)]).records[0]) == (20, 4)


def test_vaf_at_2000x_is_exact_for_any_seed(bam):
    site = bam.cover_site(1000, 1980, 20)
    vcf_lines = set()
    for seed in range(2):
        calls = call_sites(bam, [site], seed=seed)
        vcf_lines.update(calls.format_records())
        assert get_allele_depths(calls.records[0]) == (1980, 20)
        # The 95% Wilson interval of 20 in 2000.
        assert calls.records[0].info["AF_CI"] == pytest.approx((0.006483, 0.0154), rel=1e-3)
    assert len(vcf_lines) == 1


@pytest.mark.parametrize(("contig", "sex"), [("X", "M"), ("chrX", "male"), ("chrX", "Male")])
@pytest.mark.parametrize(("simulated_sex", "is_abnormal"), [("male", False), ("female", True)])
def test_half_depth_is_normal_on_male_x(tmp_path, contig, sex, simulated_sex, is_abnormal):
    genome = make_genome(tmp_path / "ref.fa", {contig: 6000}, seed=1)
    individual = plant_mosaics(genome, draw_person(genome, 1, simulated_sex), [0.15] * 5, seed=1)
    simulate_reads(genome, individual, Library(depth=200), tmp_path / "reads.bam", "donor", seed=1)
    mosaic_sites = list(get_mosaic_vafs(genome, individual))
    calls = run_call(
        tmp_path / "reads.bam",
        tmp_path / "ref.fa",
        tmp_path / "calls.vcf.gz",
        sex=sex,
        depth=200,
        force_sex=True,
    )
    assert any("AbnormalDepth" in calls.by_site[site].filter for site in mosaic_sites) == is_abnormal


def test_mask_without_chr_prefix_covers_its_first_and_last_bases(bam, tmp_path):
    sites = [bam.cover_site(position, 20, 4) for position in (999, 1000, 1999, 2000)]
    (tmp_path / "repeats.bed").write_text("1\t1000\t2000\n")
    calls = call_sites(bam, sites, repeats=tmp_path / "repeats.bed")
    assert ["Repeat" in record.filter for record in calls.records] == [False, True, True, False]


def test_each_allele_of_a_record_is_called_or_filtered(bam):
    contig, position, ref, first_alt = bam.cover_site(1000, 30, 6)
    second_alt = bam.get_alt(1000, 2)
    bam.cover_position(1000, 3, {1000: second_alt})
    calls = call_sites(bam, [(contig, position, ref.lower(), f"{first_alt.lower()},{second_alt},*,<INS>")])
    records_by_alt = {record.alts[0]: record for record in calls.records}
    assert records_by_alt.keys() == {first_alt, second_alt, "*", "<INS>"}
    assert (get_allele_depths(records_by_alt[first_alt]), get_allele_depths(records_by_alt[second_alt])) == (
        (30, 6),
        (30, 3),
    )
    assert records_by_alt[first_alt].samples[0]["DP"] == 39
    assert list(records_by_alt["*"].filter) == list(records_by_alt["<INS>"].filter) == ["NotSNV"]


def test_ref_mismatch_and_no_coverage_are_no_calls(bam):
    contig, position, _, alt = bam.cover_site(1000, 30, 6)
    calls = call_sites(bam, [(contig, position, bam.get_alt(1000, 2), alt), bam.cover_site(2000, 0, 0)])
    assert [(*record.filter, record.info["CLASS"]) for record in calls.records] == [
        ("RefMismatch", "no_call"),
        ("NoCoverage", "no_call"),
    ]


def test_records_are_sorted_and_numeric_sample_name_is_preserved(bam):
    sites = [bam.cover_site(position, 20, 3) for position in range(200, 2800, 200)]
    calls = call_sites(bam, random.Random(0).sample(sites, len(sites)), sample="001")
    assert list(calls.by_site) == sites
    assert list(calls.records[0].samples) == [calls.metrics["sample"]] == ["001"]


def test_iupac_base_in_read_or_reference_affects_only_its_site(bam):
    sites = [bam.cover_site(position, 30, 6) for position in (1000, 2000)]
    bam.cover_position(1000, 4, {1000: "R", 1001: "Y"})
    bam.sequence = bam.sequence[:1005] + "M" + bam.sequence[1006:2000] + "R" + bam.sequence[2001:]
    first_record, second_record = call_sites(bam, sites).records
    assert (get_allele_depths(first_record), first_record.samples[0]["DP"]) == ((30, 6), 36)
    assert list(second_record.filter) == ["UnknownBase"]


@pytest.mark.parametrize(
    ("reads_contig", "fasta_contig", "vcf_contig"),
    [
        ("chr1_KI270706v1_random",) * 3,
        ("HLA-A*01:01:01:01",) * 3,
        ("chrM", "chrM", "MT"),
        ("MT", "chrM", "MT"),
        ("7", "chr7", "NC_000007.14"),
    ],
)
def test_contig_aliases_are_resolved(tmp_path, reads_contig, fasta_contig, vcf_contig):
    bam = BamBuilder(tmp_path, contig=reads_contig)
    _, *site = bam.cover_site(1000, 30, 6)
    reads, _ = bam.write()
    fasta = write_fasta(tmp_path / "other.fa", {fasta_contig: bam.sequence})
    candidates = write_sites(tmp_path / "sites.vcf", [(vcf_contig, *site)])
    calls = run_call(reads, fasta, tmp_path / "calls.vcf.gz", candidates=candidates)
    assert get_allele_depths(calls.by_site[fasta_contig, *site]) == (30, 6)


def test_first_and_last_bases_of_a_contig_are_called(bam, tmp_path):
    sites = [bam.cover_site(position, 30, 6) for position in (0, len(bam.sequence) - 1)]
    for calls in (call_sites(bam, sites), run_call(*bam.write(), tmp_path / "scanned.vcf.gz")):
        assert {site: get_allele_depths(record) for site, record in calls.by_site.items()} == dict.fromkeys(
            sites, (30, 6)
        )


def test_call_works_offline_with_fractional_depth_blank_lines_and_spaces_in_paths(tmp_path, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    (tmp_path / "my data").mkdir()
    bam = BamBuilder(tmp_path / "my data")
    candidates = write_sites(tmp_path / "my sites.vcf", [bam.cover_site(1000, 30, 6)])
    candidates.write_text(candidates.read_text().replace("\n", "\n\n"))
    calls = run_call(*bam.write(), tmp_path / "my results" / "a b.vcf.gz", candidates=candidates, depth=51.34)
    assert (get_allele_depths(calls.records[0]), calls.metrics["depth"]) == ((30, 6), 51.34)


def test_empty_candidates_give_empty_vcf(bam):
    bam.cover_site(1000, 30, 6)
    calls = call_sites(bam, [])
    assert (calls.records, calls.metrics["records"]) == ([], 0)
