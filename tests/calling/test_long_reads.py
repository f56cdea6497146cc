"""Calling simulated HiFi and Nanopore reads, alone, in stages and with other platforms."""

from types import SimpleNamespace

import numpy as np
import pysam
import pytest

from smalti.alignment.platforms import HIFI
from smalti.alignment.sites import count_fragments, create_sites
from smalti.calling.genotyping.site_errors import compute_site_errors
from smalti.calling.sample.error_rates import ErrorRates
from smalti.calling.sample.repeat_substitutions import measure_snv_repeats
from smalti.calling.sample.statistics import merge_statistics
from smalti.calling.stage_files import read_profile
from smalti.core.errors import InputError
from smalti.models.model_file import DEFAULT_MODEL_PATH, read_model
from smalti.simulate.genome import make_genome
from smalti.simulate.long_reads import simulate_long_reads
from smalti.simulate.people import draw_person, plant_mosaics
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library, LongReadLibrary
from tests.alignment.bams import BamBuilder, build_full_window
from tests.calling.calls import CallResults, run_call, run_mosaic
from tests.simulate.support import get_mosaic_vafs


@pytest.fixture(scope="module")
def individual(tmp_path_factory):
    """One individual's reads of each platform, and its mosaic variants."""
    directory = tmp_path_factory.mktemp("long_reads")
    genome = make_genome(directory / "ref.fa", {"chr1": 50_000, "chr2": 30_000}, seed=5)
    person = plant_mosaics(genome, draw_person(genome, 5), [0.25] * 20, seed=5, indel_fractions=[0.25] * 10)
    for platform in ("hifi", "ont"):
        library = LongReadLibrary(platform, 36, read_length=8000)
        simulate_long_reads(genome, person, library, directory / f"{platform}.bam", platform, seed=5)
    simulate_reads(genome, person, Library(30), directory / "illumina.bam", "illumina", seed=5)
    mosaics = set(get_mosaic_vafs(genome, person))
    snvs = {site for site in mosaics if len(site[2]) == len(site[3])}
    return SimpleNamespace(directory=directory, fasta=directory / "ref.fa", snvs=snvs, indels=mosaics - snvs)


@pytest.fixture(scope="module")
def calls(individual):
    directory = individual.directory
    return {
        platform: run_call(directory / f"{platform}.bam", individual.fasta, directory / f"{platform}.vcf.gz")
        for platform in ("hifi", "ont")
    }


def test_hifi_reads_give_snvs_and_indels_at_a_vaf_that_counts_alone_cannot_call(individual, calls):
    passing_sites = calls["hifi"].passing_sites
    assert passing_sites <= individual.snvs | individual.indels
    assert len(passing_sites & individual.snvs) >= 15
    assert len(passing_sites & individual.indels) >= 5


def test_nanopore_reads_give_snvs_only(individual, calls):
    assert calls["ont"].passing_sites <= individual.snvs
    assert len(calls["ont"].passing_sites) >= 13
    assert all(len(record.ref) == len(record.alts[0]) == 1 for record in calls["ont"].records)


@pytest.mark.parametrize("platform", ["hifi", "ont"])
def test_outputs_record_the_platform_and_its_sensitivity(calls, platform):
    results = calls[platform]
    assert (results.metrics["platform"], results.metrics["platform_given"]) == (platform, False)
    assert f"##smalti_platform={platform}\n" in str(pysam.VariantFile(results.vcf).header)
    assert 0.05 < results.metrics["detection_limit"] < 0.2


def test_shards_and_threads_give_the_records_of_one_call(individual, calls, tmp_path):
    reads = individual.directory / "hifi.bam"
    profile_path = tmp_path / "profile.parquet"
    run_mosaic("profile", reads, fasta=individual.fasta, out=profile_path, platform="HiFi")
    scored_paths = [tmp_path / f"{number}.scored.parquet" for number in (1, 2)]
    for number, scored_path in enumerate(scored_paths, 1):
        sites_path = tmp_path / f"{number}.sites.parquet"
        options = {"profile": profile_path, "shard": f"{number}/2", "threads": 2}
        run_mosaic("scan", reads, fasta=individual.fasta, out=sites_path, **options)
        run_mosaic("score", sites_path, out=scored_path)
    vcf_path = tmp_path / "calls.vcf.gz"
    run_mosaic("genotype", *scored_paths, profile=profile_path, fasta=individual.fasta, out=vcf_path)
    assert CallResults(vcf_path).format_records() == calls["hifi"].format_records()
    assert "--platform hifi" in str(pysam.VariantFile(vcf_path).header)

    # The profile's statistics give error rates that rise with the length of a homopolymer.
    error_rates = ErrorRates(read_profile(profile_path).statistics, HIFI)
    indel_rates = error_rates.indels.by_class[1, [1, 3, 6], :2].sum(axis=1)
    assert (indel_rates[1:] > 2 * indel_rates[:-1]).all()


def test_snv_errors_follow_the_homopolymer_and_not_an_extreme_base_quality():
    statistics = merge_statistics([])
    statistics.totals["homopolymer_reads"][0, 8] = 10_000
    statistics.totals["homopolymer_errors"][0, 8] = 99
    sites = create_sites(np.arange(4), 1)
    sites["alt_quality"] = 93
    sites["repeat_length"] = [2, 8, 12, 2]
    sites["repeat_unit_length"] = [0, 0, 0, 4]
    errors = compute_site_errors(sites, ErrorRates(statistics, HIFI))
    assert errors.mean == pytest.approx([1e-4, 0.01, 0.01, 0.05])
    assert errors.f1r2 == pytest.approx(errors.mean / 2)


def test_network_of_another_platform_is_refused(individual, tmp_path):
    with pytest.raises(InputError, match="has PacBio HiFi reads, but the network is for Illumina reads"):
        run_call(
            individual.directory / "hifi.bam",
            individual.fasta,
            tmp_path / "x.vcf.gz",
            model=DEFAULT_MODEL_PATH,
        )
    assert not list(tmp_path.iterdir())


def test_joint_calls_one_individual_across_platforms(individual, tmp_path):
    rows = [f"{name},{individual.directory}/{name}.bam,person\n" for name in ("ont", "illumina", "hifi")]
    samplesheet = tmp_path / "samples.csv"
    samplesheet.write_text("sample,reads,individual\n" + "".join(rows))
    run_mosaic("joint", samplesheet, fasta=individual.fasta, out=tmp_path / "joint.vcf.gz")
    records = [record for record in pysam.VariantFile(tmp_path / "joint.vcf.gz") if "PASS" in record.filter]
    passing_sites = {(record.chrom, record.pos, *record.alleles) for record in records}
    assert passing_sites <= individual.snvs | individual.indels
    assert len(passing_sites & individual.snvs) >= 17
    assert len(passing_sites & individual.indels) >= 5
    for record in records:
        assert bool(record.samples["ont"]["DP"]) == (len(record.ref) == len(record.alts[0]))


def test_train_adapts_the_network_of_the_reads_platform(individual, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text(f"sample,reads\nhifi,{individual.directory}/hifi.bam\n")
    regions = tmp_path / "regions.bed"
    regions.write_text("chr1\t0\t30000\n")
    run_mosaic("examples", labels, fasta=individual.fasta, regions=regions, out=tmp_path / "examples.parquet")
    run_mosaic("train", tmp_path / "examples.parquet", out=tmp_path / "run", epochs=1)
    assert read_model(tmp_path / "run" / "best.safetensors").encoder.platform == HIFI


def test_snvs_get_their_homopolymer_and_any_gapped_tandem_repeat(tmp_path):
    bam = BamBuilder(tmp_path)
    for position, bases in ((600, "CAAAAAAAG"), (1200, "AAGA" * 6), (1800, "AAGA" * 6)):
        bam.sequence = bam.sequence[:position] + bases + bam.sequence[position + len(bases) :]
    for index in range(20):
        bam.add_read(0, cigar="1200M4D1200M" if index % 2 else "2404M")
    window = build_full_window(bam)
    sites = create_sites(np.array([604, 608, 1210, 1810]), 1)
    count_fragments(window, sites)
    measure_snv_repeats(window, sites)
    assert sites["repeat_length"].tolist() == [7, 7, 3, 3]
    assert sites["repeat_unit_length"].tolist() == [0, 0, 4, 0]
