"""The results do not depend on the stages, shards, threads or input format that produce them."""

import numpy as np
import pysam
import pytest

from smalti.alignment.alignments import Alignments
from smalti.calling.profile import Profile
from smalti.calling.scan import TileScanner
from smalti.calling.tiles import NO_TARGETS, Tile
from smalti.core.errors import InputError
from tests.alignment.bams import convert_to_cram
from tests.calling.calls import (
    CallResults,
    get_allele_depths,
    run_call,
    run_mosaic,
    run_stages,
    write_scored_shards,
    write_sites,
)
from tests.pipeline.server import serve_http
from tests.support import run_command, write_fasta


def test_only_true_mosaics_pass(donor):
    assert donor.calls.passing_sites <= donor.mosaics.keys()
    assert len(donor.calls.passing_sites) >= 0.7 * len(donor.mosaics)
    assert donor.calls.by_site.keys() >= donor.mosaics.keys()
    assert len(donor.calls.by_site.keys() & donor.germline.keys()) < 0.05 * len(donor.germline)


def test_executable_writes_identical_files_with_three_threads(donor, tmp_path):
    vcf = tmp_path / "calls.vcf.gz"
    run_command("smalti-mosaic", "call", donor.reads, "--fasta", donor.fasta, "--out", vcf, "--threads", 3)
    assert CallResults(vcf).read_output_files() == donor.calls.read_output_files()
    assert len(list(tmp_path.iterdir())) == len(donor.calls.read_output_files())


@pytest.mark.parametrize(("shard_count", "threads"), [(1, 1), (3, 2), (14, 1)])
def test_stages_write_the_same_files_as_call(donor, tmp_path, shard_count, threads):
    assert (
        run_stages(donor, tmp_path, shard_count, threads).read_output_files()
        == donor.calls.read_output_files()
    )


def test_stages_write_the_same_files_as_call_with_candidates_and_regions(donor, tmp_path):
    sites = [("chr1", 5, "AT", "A"), ("chr9", 7, "A", "C"), ("chr2", 10**6, "A", "C"), *donor.mosaics]
    (tmp_path / "regions.bed").write_text("chr1\t10000\t50000\nchrX\t0\t9000\n")
    options = {"candidates": write_sites(tmp_path / "sites.vcf", sites), "regions": tmp_path / "regions.bed"}
    calls = donor.run_call(tmp_path / "unstaged.vcf.gz", **options)
    assert run_stages(donor, tmp_path, 3, **options).read_output_files() == calls.read_output_files()
    assert calls.by_site.keys() == set(sites)
    for site in donor.mosaics:
        contig, position, _, _ = site
        is_inside = (contig == "chr1" and 10_000 < position <= 50_000) or (
            contig == "chrX" and position <= 9000
        )
        assert ("OutsideRegions" in calls.by_site[site].filter) != is_inside


def test_shards_are_balanced_despite_many_small_contigs():
    lengths = [1_000_000] * 30 + [2000] * 300
    tiles = [
        Tile(str(index), np.array([[0, length]]), NO_TARGETS, None) for index, length in enumerate(lengths)
    ]
    shards = [Profile(None, None, tiles).get_shard_tiles(number, 3) for number in (1, 2, 3)]
    assert [tile.contig for shard in shards for tile in shard] == [tile.contig for tile in tiles]
    assert [sum(map(Tile.estimate_cost, shard)) for shard in shards] == pytest.approx(
        [10_200_000] * 3, rel=0.1
    )


def test_genotype_requires_every_shard_of_the_same_profile(donor, tmp_path):
    profile, (first_shard, second_shard) = write_scored_shards(donor, tmp_path, 2)
    options = {"profile": profile, "fasta": donor.fasta, "out": tmp_path / "calls.vcf.gz"}
    for shards in ([first_shard], [first_shard, second_shard, first_shard]):
        with pytest.raises(InputError, match="each of its 2 shards is needed once"):
            run_mosaic("genotype", *shards, **options)
    with pytest.raises(InputError, match=r"sites\.parquet"):
        run_mosaic("genotype", tmp_path / "sites.parquet", **options)
    run_mosaic("profile", donor.reads, fasta=donor.fasta, out=profile, seed=1)
    with pytest.raises(InputError, match="another profile"):
        run_mosaic("genotype", first_shard, second_shard, **options)


@pytest.mark.parametrize("threads", [1, 2])
def test_cram_gives_the_same_results_as_bam(donor, tmp_path, threads):
    cram = convert_to_cram(donor.reads, donor.fasta, tmp_path / "reads.cram")
    calls = run_call(cram, donor.fasta, tmp_path / "calls.vcf.gz", threads=threads)
    assert calls.read_results() == donor.calls.read_results()


@pytest.mark.parametrize("is_cram", [False, True])
def test_reference_may_differ_in_contig_aliases_order_and_case(donor, tmp_path, is_cram):
    contig_by_alias = {"MT": "chrM", "X": "chrX", "Y": "chrY", "2": "chr2", "1": "chr1"}
    with pysam.FastaFile(donor.fasta) as fasta_file:
        sequences = {alias: fasta_file[contig].lower() for alias, contig in contig_by_alias.items()}
    fasta = write_fasta(tmp_path / "ref.fa", sequences)
    reads = convert_to_cram(donor.reads, donor.fasta, tmp_path / "reads.cram") if is_cram else donor.reads
    calls = run_call(reads, fasta, tmp_path / "calls.vcf.gz")
    assert list(dict.fromkeys(record.chrom for record in calls.records)) == list(contig_by_alias)
    actual_depths = {
        (contig_by_alias[alias], position, ref, alt): get_allele_depths(record)
        for (alias, position, ref, alt), record in calls.by_site.items()
    }
    assert actual_depths == {site: get_allele_depths(record) for site, record in donor.calls.by_site.items()}


@pytest.mark.parametrize("is_cram", [False, True])
def test_reads_from_a_url_give_the_same_results(donor, tmp_path, is_cram, monkeypatch):
    reads = convert_to_cram(donor.reads, donor.fasta, tmp_path / "reads.cram") if is_cram else donor.reads
    working_directory = tmp_path / "working"
    working_directory.mkdir()
    monkeypatch.chdir(working_directory)
    (working_directory / f"{reads.name}.{'crai' if is_cram else 'bai'}").write_text("another file's index")
    candidates = write_sites(tmp_path / "sites.vcf", donor.mosaics)
    with serve_http(reads.parent) as server:
        url = f"{server.url}/{reads.name}"
        remote_calls = run_call(url, donor.fasta, tmp_path / "remote.vcf.gz", candidates=candidates)
    assert (
        remote_calls.read_results()
        == donor.run_call(tmp_path / "local.vcf.gz", candidates=candidates).read_results()
    )


def test_tags_and_read_groups_are_optional(donor, tmp_path):
    untagged_bam = tmp_path / "untagged.bam"
    with (
        pysam.AlignmentFile(donor.reads) as reader,
        pysam.AlignmentFile(
            untagged_bam, "wb0", reference_names=reader.references, reference_lengths=reader.lengths
        ) as writer,
    ):
        for read in reader:
            read.set_tags([])
            writer.write(read)
    pysam.index("-c", str(untagged_bam), str(tmp_path / "other_name.csi"))
    calls = run_call(untagged_bam, donor.fasta, tmp_path / "calls.vcf.gz", index=tmp_path / "other_name.csi")
    assert calls.format_records() == donor.calls.format_records()
    assert (calls.metrics["sample"], donor.calls.metrics["sample"]) == ("untagged", "donor")


def test_supplied_candidates_are_called_like_discovered_sites(donor, tmp_path):
    calls = donor.run_call(tmp_path / "calls.vcf.gz", candidates=donor.calls.vcf)
    assert list(calls.by_site) == list(donor.calls.by_site)
    for supplied, discovered in zip(calls.records, donor.calls.records, strict=True):
        for key in ("DP", "AD", "AF"):
            assert supplied.samples[0][key] == discovered.samples[0][key]
        # With supplied candidates, the error rates come from the sampled windows only.
        assert supplied.info["COUNT_ODDS"] == pytest.approx(discovered.info["COUNT_ODDS"], rel=0.1, abs=0.5)


def test_supplied_germline_sites_are_classified_by_zygosity(donor, tmp_path):
    candidates = write_sites(tmp_path / "sites.vcf", donor.germline)
    calls = donor.run_call(tmp_path / "calls.vcf.gz", candidates=candidates)
    is_correct = [
        calls.by_site[site].info["CLASS"] == ("alternative_homozygous" if vaf == 1 else "heterozygous")
        for site, vaf in donor.germline.items()
    ]
    assert np.mean(is_correct) > 0.98
    assert not calls.passing_sites


def test_regions_select_exactly_their_positions(donor, tmp_path):
    first, second, *_, last = (position for contig, position, _, _ in donor.mosaics if contig == "chr1")
    (tmp_path / "regions.bed").write_text(f"1\t{first - 1}\t{first}\n1\t{second}\t{last - 1}\n")
    calls = donor.run_call(tmp_path / "calls.vcf.gz", regions=tmp_path / "regions.bed")
    assert {site: get_allele_depths(record) for site, record in calls.by_site.items()} == {
        site: get_allele_depths(record)
        for site, record in donor.calls.by_site.items()
        if record.chrom == "chr1" and (record.pos == first or second < record.pos < last)
    }
    assert (calls.metrics["depth"], calls.metrics["sex"]) == (donor.calls.metrics["depth"], "male")
    assert calls.read_callable_intervals()[0] == ("chr1", first - 1, first)


def test_evidence_does_not_depend_on_batch_boundaries(donor, tmp_path, monkeypatch):
    class SmallBatchAlignments(Alignments):
        def read_batches(self, contig, intervals, *_):
            return super().read_batches(contig, intervals, 100)

    def initialize_with_small_batches(scanner, alignments, *arguments):
        initialize_scanner(scanner, SmallBatchAlignments(alignments.path, alignments.reference), *arguments)

    expected_calls = donor.calls
    initialize_scanner = TileScanner.__init__
    monkeypatch.setattr(TileScanner, "__init__", initialize_with_small_batches)
    calls = donor.run_call(tmp_path / "calls.vcf.gz")
    assert calls.read_callable_intervals() == expected_calls.read_callable_intervals()
    for actual, expected in zip(calls.records, expected_calls.records, strict=True):
        assert (actual.pos, get_allele_depths(actual)) == (expected.pos, get_allele_depths(expected))
        for key in ("NETWORK_ODDS", "HAPLOTYPES", "NEARBY"):
            assert actual.info.get(key) == expected.info.get(key)
