"""Sex inference, and calling on the sex chromosomes, the pseudoautosomal regions and the mitochondrion."""

import numpy as np
import pytest

from smalti.genome.ploidy import get_ploidies
from tests.alignment.bams import BamBuilder
from tests.calling.calls import call_sites, run_call, write_sites

# For GRCh37, GRCh38 and T2T-CHM13: the contig, its length, and PAR1 and PAR2 (1-based, inclusive).
PSEUDOAUTOSOMAL_REGIONS = [
    ("X", 155_270_560, (60_001, 2_699_520), (154_931_044, 155_260_560)),
    ("Y", 59_373_566, (10_001, 2_649_520), (59_034_050, 59_363_566)),
    ("chrX", 156_040_895, (10_001, 2_781_479), (155_701_383, 156_030_895)),
    ("chrY", 57_227_415, (10_001, 2_781_479), (56_887_903, 57_217_415)),
    ("chrX", 154_259_566, (1, 2_394_410), (153_925_835, 154_259_566)),
    ("NC_060948.1", 62_460_029, (1, 2_458_320), (62_122_810, 62_460_029)),
]


@pytest.mark.parametrize(("contig", "length", "par1", "par2"), PSEUDOAUTOSOMAL_REGIONS)
def test_male_is_diploid_exactly_in_the_pars(contig, length, par1, par2):
    par_boundaries = np.array([*par1, *par2])
    flanking_positions = par_boundaries + np.array([-1, 1, -1, 1])
    flanking_positions = flanking_positions[(flanking_positions > 0) & (flanking_positions <= length)]
    assert (get_ploidies(contig, length, "male", par_boundaries - 1) == 2).all()
    assert (get_ploidies(contig, length, "male", flanking_positions - 1) == 1).all()


@pytest.mark.parametrize("sex", ["male", "female"])
def test_vaf_of_half_is_heterozygous_only_where_x_is_diploid(tmp_path, sex):
    contig, length, (_, par1_end), _ = PSEUDOAUTOSOMAL_REGIONS[0]
    offset = par1_end - 1500
    bam = BamBuilder(tmp_path, contig=contig)
    unshifted_sites = [bam.cover_site(position, 30, 30) for position in (1000, 2000)]
    sites = [(contig, position + offset, ref, alt) for _, position, ref, alt in unshifted_sites]
    bam.shift_reads(offset, length)
    par_record, non_par_record = call_sites(bam, sites, sex=sex).records
    assert par_record.info["CLASS"] == "heterozygous"
    if sex == "female":
        assert non_par_record.info["CLASS"] == "heterozygous"
    else:
        assert non_par_record.info["COUNT_ODDS"] > 0


def test_haploid_contigs_of_a_male_have_normal_depth_and_passing_mosaics(donor):
    haploid_sites = [site for site in donor.mosaics if site[0] in ("chrX", "chrY", "chrM")]
    assert {contig for contig, *_ in haploid_sites} == {"chrX", "chrY", "chrM"}
    assert sum("AbnormalDepth" in donor.calls.by_site[site].filter for site in haploid_sites) <= 1
    assert len(donor.calls.passing_sites.intersection(haploid_sites)) >= len(haploid_sites) / 2
    assert (donor.calls.metrics["sex"], donor.calls.metrics["sex_given"]) == ("male", False)


def test_haploid_genotype_has_one_allele(donor, tmp_path):
    sites = [
        (contig, position, ref, alt)
        for contig, position, ref, alt in donor.germline
        if contig == "chrX" and 1000 < position < 19_000
    ]
    calls = donor.run_call(tmp_path / "calls.vcf.gz", candidates=write_sites(tmp_path / "sites.vcf", sites))
    assert {record.samples[0]["GT"] for record in calls.records} == {(1,)}


@pytest.mark.parametrize(
    ("sex", "contig_lengths", "expected_sex", "expected_depth"),
    [
        ("female", {"chr1": 20_000, "chrX": 20_000, "chrY": 5000}, "female", 40),
        ("male", {"1": 20_000, "X": 20_000}, "male", 40),
        ("male", {"chr1": 20_000}, "unknown", 40),
        ("male", {"chrX": 20_000}, "unknown", 20),
    ],
)
def test_sex_and_depth_are_estimated(simulate_sample, sex, contig_lengths, expected_sex, expected_depth):
    metrics = simulate_sample(contig_lengths, sex=sex, depth=40).calls.metrics
    assert (metrics["sex"], metrics["assay"]) == (expected_sex, "genome")
    assert metrics["depth"] == pytest.approx(expected_depth, rel=0.1)


@pytest.mark.parametrize(
    ("individual", "sex"), [("NA12878", "female"), ("NA12889", "male"), ("NA12890", "female")]
)
def test_sex_is_estimated_from_real_reads_around_structural_variants(real_data, tmp_path, individual, sex):
    directory = real_data / "reads" / "platinum_three_sv_loci"
    metrics = run_call(
        directory / f"{individual}.bam", directory / "ref.fa.gz", tmp_path / "calls.vcf.gz"
    ).metrics
    assert (metrics["sex"], metrics["assay"], metrics["contamination"]) == (sex, "genome", 0)


def test_every_y_record_of_a_female_is_filtered(donor, tmp_path):
    calls = donor.run_call(tmp_path / "calls.vcf.gz", sex="female", force_sex=True)
    y_records = [record for record in calls.records if record.chrom == "chrY"]
    assert y_records
    assert all("AbnormalDepth" in record.filter for record in y_records)


def test_mitochondrion_allows_any_depth_and_heteroplasmy_level(tmp_path):
    bam = BamBuilder(tmp_path, contig="MT")
    heteroplasmic_sites = [bam.cover_site(500, 1960, 40), bam.cover_site(1500, 600, 1400)]
    bam.cover_site(2500, 0, 2000)
    calls = run_call(*bam.write(), tmp_path / "calls.vcf.gz", depth=30)
    assert list(calls.by_site) == heteroplasmic_sites
    for record in calls.records:
        assert record.info["COUNT_ODDS"] > 0
        assert "AbnormalDepth" not in record.filter
