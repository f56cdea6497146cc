"""The number of tasks for a genome of 3 Gb in 3,000 contigs, most of them small."""

from dataclasses import replace

import numpy as np
import pysam
import pytest

from smalti.alignment.alignments import Alignments
from smalti.calling.profile import Profile, choose_shard_count, profile_sample
from smalti.calling.sample.depth import DepthModel
from smalti.calling.tiles import plan_tiles
from smalti.genome import regions
from smalti.genome.reference import Reference
from tests.support import invoke_rates

CONTIG_LENGTHS = {f"chr{number}": 120_000_000 for number in range(1, 25)} | {
    f"scaffold{number}": 40_000 for number in range(2976)
}
RECORD_SPACING = 100_000
READ_BASES = "ACGT" * 25


@pytest.fixture(scope="module")
def genome_directory(tmp_path_factory):
    """A reference with one read and one variant every `RECORD_SPACING` bases."""
    directory = tmp_path_factory.mktemp("genome")
    header = {"SQ": [{"SN": name, "LN": length} for name, length in CONTIG_LENGTHS.items()]}
    fai_lines = []
    vcf_lines = ["##fileformat=VCFv4.2", "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO"]
    with pysam.AlignmentFile(directory / "reads.bam", "wb", header=header) as bam:
        for name, length in CONTIG_LENGTHS.items():
            # All contigs share one offset in the FASTA, which limits the file to one chromosome's size.
            fai_lines.append(f"{name}\t{length}\t3\t{length}\t{length + 1}\n")
            for start in range(0, length, RECORD_SPACING):
                line = f"r{start}\t0\t{name}\t{start + 1}\t60\t100M\t*\t0\t0\t{READ_BASES}\t{'I' * 100}"
                bam.write(pysam.AlignedSegment.fromstring(line, bam.header))
                vcf_lines.append(f"{name}\t{start + 1}\t.\tA\tC\t.\t.\t.")
    pysam.index(str(directory / "reads.bam"))
    (directory / "ref.fa").write_text(">c\n" + READ_BASES * 1_200_000 + "\n")
    (directory / "ref.fa.fai").write_text("".join(fai_lines))
    (directory / "cohort.vcf").write_text("\n".join(vcf_lines) + "\n")
    pysam.tabix_index(str(directory / "cohort.vcf"), preset="vcf")
    yield directory
    (directory / "ref.fa").unlink()


@pytest.fixture(scope="module")
def plan_shards(genome_directory):
    """A function that returns the tiles of each shard, for an assumed depth."""
    alignments = Alignments(genome_directory / "reads.bam", Reference(genome_directory / "ref.fa"))
    measured_profile = profile_sample(alignments, depth=30)

    def plan_for_depth(depth, target_regions):
        tiles = plan_tiles(alignments, depth, target_regions, {}, None, None, is_scanned=True)
        profile = Profile(replace(measured_profile.sample, depth=depth), measured_profile.statistics, tiles)
        shard_count = choose_shard_count([profile])
        return [profile.get_shard_tiles(index + 1, shard_count) for index in range(shard_count)]

    return plan_for_depth


@pytest.mark.parametrize(("depth", "min_count", "max_count"), [(30, 2, 10), (200, 10, 50)])
def test_a_genome_has_a_few_shards_of_similar_size(plan_shards, depth, min_count, max_count):
    whole_genome = {name: np.array([[0, length]]) for name, length in CONTIG_LENGTHS.items()}
    shards = plan_shards(DepthModel(depth, depth / 6, is_uniform_coverage=True), whole_genome)
    sizes = [sum(regions.sum_interval_lengths(tile.intervals) for tile in tiles) for tiles in shards]
    assert min_count <= len(sizes) <= max_count
    assert max(sizes) < 1.5 * np.mean(sizes)


def test_an_exome_has_one_shard(plan_shards):
    exons = {
        name: np.arange(0, length, 15_000)[:, None] + [0, 200] for name, length in CONTIG_LENGTHS.items()
    }
    assert len(plan_shards(DepthModel(150, 100, is_uniform_coverage=False), exons)) == 1


def test_a_small_cohort_has_one_shard(genome_directory):
    arguments = ["--fasta", genome_directory / "ref.fa", "--vcf", genome_directory / "cohort.vcf.gz"]
    assert invoke_rates("count", *arguments, "--plan") == "1\n"
