"""Whole calls on samples in which a sample-wide assumption of the count model would fail."""

import itertools

import pysam
import pytest

from tests.alignment.bams import READ_LENGTH, BamBuilder
from tests.calling.calls import run_call
from tests.calling.clones import add_fragments, choose_alts, get_sites
from tests.support import read_tsv, write_fasta

GRCH38_CHR3_LENGTH = 198_295_559
PIK3CA_E545K_POSITION = 179_218_302  # 0-based


def call_bam(bam, **options):
    return run_call(*bam.write(), bam.path.with_name("calls.vcf.gz"), **options)


def call_contigs(directory, bams, **options):
    """Call one BAM that has the contig of each builder."""
    sequences = {bam.contig: bam.sequence for bam in bams}
    header = pysam.AlignmentHeader.from_references(list(sequences), list(map(len, sequences.values())))
    write_fasta(directory / "ref.fa", sequences)
    with pysam.AlignmentFile(directory / "reads.bam", "wb", header=header) as bam_file:
        for bam in bams:
            for read in sorted(bam.reads, key=lambda read: read.reference_start):
                read.query_name += bam.contig
                fields = read.to_dict() | {"ref_name": bam.contig}
                bam_file.write(pysam.AlignedSegment.from_dict(fields, header))
    pysam.index(str(directory / "reads.bam"))
    return run_call(directory / "reads.bam", directory / "ref.fa", directory / "calls.vcf.gz", **options)


def test_high_vaf_passes_by_depth_or_by_phase_and_germline_does_not(tmp_path):
    bam = BamBuilder(tmp_path, 6000)
    unphased = choose_alts(bam, [700])
    in_cis = choose_alts(bam, [2000])
    in_trans = choose_alts(bam, [3500])
    germline = choose_alts(bam, [2040, 3450, 4500, 4600, 5400])
    add_fragments(bam, 0, 1300, 500, [(0.3, unphased), (0.7, {})])
    add_fragments(bam, 1300, 2700, 500, [(0.44, in_cis | germline), (0.06, germline), (0.5, {})])
    add_fragments(bam, 2700, 6000, 500, [(0.4, in_trans), (0.1, {}), (0.5, germline)])
    assert call_bam(bam).passing_sites == get_sites(bam, unphased | in_cis | in_trans)


def test_loh_is_reported_and_is_neither_mosaic_nor_contamination(tmp_path):
    bam = BamBuilder(tmp_path, 30_000)
    homozygous = choose_alts(bam, range(820, 29_500, 1000))
    first = homozygous | choose_alts(bam, range(200, 29_500, 500))
    second = homozygous | choose_alts(bam, range(450, 29_500, 500))
    mosaics = choose_alts(bam, [2330, 27_330])
    for start, end in ((0, 8000), (22_000, 30_000)):
        add_fragments(bam, start, end, 150, [(0.1, first | mosaics), (0.4, first), (0.5, second)])
    add_fragments(bam, 8000, 15_000, 150, [(0.1, first), (0.9, second)])
    add_fragments(bam, 15_000, 22_000, 150, [(0.25, first), (0.75, second)])
    calls = call_bam(bam)
    assert calls.passing_sites == get_sites(bam, mosaics)
    assert calls.metrics["contamination"] == 0
    segments = calls.metrics["allelic_imbalance"]
    assert [segment["minor_fraction"] for segment in segments] == pytest.approx([0.1, 0.25], abs=0.03)
    assert (segments[0]["start"], segments[1]["end"]) == pytest.approx((8000, 22_000), abs=1500)
    loh_records = [record for record in calls.records if 8500 < record.pos < 21_500]
    assert {record.info["REASON"] for record in loh_records} == {"germline"}


def add_exons(bam, depths, clones):
    """Add an exon of 200 bases every 1,500, and return their intervals."""
    exons = [(start, start + 200) for start in range(1000, 1500 * len(depths), 1500)]
    for (start, end), depth in zip(exons, depths, strict=True):
        add_fragments(bam, start, end, depth, clones)
    return exons


@pytest.mark.parametrize(("x_depth", "expected_sex"), [(100, "male"), (200, "unknown")])
def test_male_panel_with_no_y_reads_is_haploid_on_x(tmp_path, x_depth, expected_sex):
    autosome = BamBuilder(tmp_path, 16_000)
    chromosome_x = BamBuilder(tmp_path, 25_000, "chrX", seed=1)
    mosaic = choose_alts(chromosome_x, [4100])
    add_exons(autosome, [200] * 10, [(1, {})])
    add_exons(chromosome_x, [x_depth] * 16, [(0.48, mosaic), (0.52, {})])
    calls = call_contigs(tmp_path, [autosome, chromosome_x])
    assert calls.metrics["sex"] == expected_sex
    assert calls.passing_sites == (get_sites(chromosome_x, mosaic) if expected_sex == "male" else set())


def test_depth_in_a_panel_is_compared_with_its_own_target(tmp_path):
    bam = BamBuilder(tmp_path, 53_000)
    mosaics = choose_alts(bam, [1100, 2600])
    in_pileup = choose_alts(bam, [49_000])
    exons = add_exons(bam, [1000] + [120] * 30, [(0.15, mosaics), (0.85, {})])
    add_fragments(bam, 47_500, 51_000, 60, [(1, {})])
    add_fragments(bam, 48_950, 49_050, 4000, [(0.15, in_pileup), (0.85, {})])
    bed_path = tmp_path / "targets.bed"
    bed_path.write_text("".join(f"chr1\t{start}\t{end}\n" for start, end in [*exons, (47_500, 51_000)]))
    calls = call_bam(bam, regions=bed_path)
    assert calls.metrics["assay"] == "targeted"
    assert calls.passing_sites == get_sites(bam, mosaics)
    assert "AbnormalDepth" in calls.by_site[get_sites(bam, in_pileup).pop()].filter


def test_heteroplasmy_passes_from_half_a_percent_to_95_percent(tmp_path):
    bam = BamBuilder(tmp_path, 4000, "chrM")
    homoplasmy = choose_alts(bam, [3600])
    heteroplasmies = {}
    for start, vaf in zip(itertools.count(0, 800), [0.005, 0.05, 0.5, 0.92, 0.945]):
        alts = choose_alts(bam, [start + 350])
        heteroplasmies |= alts
        depth = 4000 if vaf < 0.01 else 2000
        add_fragments(bam, start, start + 800, depth, [(vaf, homoplasmy | alts), (1 - vaf, homoplasmy)])
    assert call_bam(bam).passing_sites == get_sites(bam, heteroplasmies)


def test_two_clones_and_a_new_allele_at_a_germline_site_pass(tmp_path):
    bam = BamBuilder(tmp_path, 5000)
    first_clone = choose_alts(bam, [1000])
    second_clone = choose_alts(bam, [1000, 2500], step=2)
    germline = choose_alts(bam, [2500, 4000])
    replacement = choose_alts(bam, [4000], step=2)
    clones = [(0.15, first_clone), (0.1, second_clone), (0.25, {}), (0.2, germline | replacement)]
    add_fragments(bam, 0, 5000, 500, [*clones, (0.3, germline)])
    expected = get_sites(bam, first_clone) | get_sites(bam, second_clone) | get_sites(bam, replacement)
    assert call_bam(bam).passing_sites == expected


def test_only_close_linked_substitutions_escape_the_cluster_filter(tmp_path):
    bam = BamBuilder(tmp_path, 6000)
    adjacent = choose_alts(bam, [1000, 1001])
    close = choose_alts(bam, [2500, 2503])
    distant = choose_alts(bam, [4000, 4040])
    add_fragments(bam, 0, 6000, 150, [(0.15, adjacent | close | distant), (0.85, {})])
    calls = call_bam(bam)
    mnv = (bam.contig, 1001, bam.sequence[1000:1002], "".join(adjacent.values()))
    assert calls.passing_sites == {mnv} | get_sites(bam, close)
    assert all("Cluster" in calls.by_site[site].filter for site in get_sites(bam, distant))


@pytest.mark.parametrize(
    ("minor_allele_count", "low_mapq_count", "is_filtered"), [(8, 10, True), (8, 0, False), (2, 10, False)]
)
def test_many_minor_alleles_with_low_mapq_set_the_cluster_filter(
    tmp_path, minor_allele_count, low_mapq_count, is_filtered
):
    bam = BamBuilder(tmp_path)
    mosaic = choose_alts(bam, [1000])
    bam.cover_position(1000, 20, mosaic)
    for position in range(1002, 1002 + 2 * minor_allele_count, 2):
        bam.cover_position(1000, 12, choose_alts(bam, [position]))
    bam.cover_position(1000, 80)
    bam.cover_position(1000, low_mapq_count, mapping_quality=0)
    (site,) = get_sites(bam, mosaic)
    assert ("Cluster" in call_bam(bam).by_site[site].filter) == is_filtered


def test_reasons_separate_weak_evidence_and_both_biases(tmp_path):
    bam = BamBuilder(tmp_path, 4000)
    add_fragments(bam, 0, 4000, 200, [(1, {})])
    for position, count, is_selected in (
        (1000, 2, lambda read: True),
        (2000, 6, lambda read: read.is_reverse),
        (3000, 6, lambda read: read.is_reverse == read.is_read2),
    ):
        covering = [read for read in bam.reads if read.reference_start <= position < read.reference_end]
        for read in list(filter(is_selected, covering))[:count]:
            offset = position - read.reference_start
            bases = read.query_sequence
            read.query_sequence = bases[:offset] + bam.get_alt(position) + bases[offset + 1 :]
            read.query_qualities = [20] * READ_LENGTH
    reasons = [record.info["REASON"] for record in call_bam(bam, burden=1e-9).records]
    assert reasons == ["weak_evidence", "strand_bias", "orientation_bias"]


@pytest.fixture(scope="module")
def pik3ca_bam(tmp_path_factory):
    """Reads on chromosome 3 of GRCh38, with E545K and two more mosaic SNVs in the same duplication.

    Some reads have low MAPQ at the first two sites.
    """
    directory = tmp_path_factory.mktemp("pik3ca")
    bam = BamBuilder(directory, 4000, "chr3")
    bam.sequence = bam.sequence[:1000] + "G" + bam.sequence[1001:]
    alts = {1000: "A"} | choose_alts(bam, [2000, 3000])
    add_fragments(bam, 0, 4000, 200, [(0.1, alts), (0.9, {})])
    for position in (1000, 2000):
        bam.cover_position(position, 10, mapping_quality=0)
    offset = PIK3CA_E545K_POSITION - 1000
    sites = [
        (bam.contig, offset + position + 1, bam.sequence[position], alt) for position, alt in alts.items()
    ]
    for read in bam.reads:
        read.next_reference_start += offset * read.is_paired
    bam.shift_reads(offset, GRCH38_CHR3_LENGTH)
    paths = bam.write()
    yield paths, sites
    bam.fasta.unlink()


def test_bundled_mask_passes_pik3ca_e545k_and_uniquely_mapped_sites(pik3ca_bam, tmp_path):
    paths, (hotspot, ambiguous, unique) = pik3ca_bam
    calls = run_call(*paths, tmp_path / "calls.vcf.gz")
    assert hotspot == ("chr3", 179_218_303, "G", "A")
    assert calls.passing_sites == {hotspot, unique}
    assert list(calls.by_site[ambiguous].filter) == ["SegDup"]
    assert [record["pos"] for record in calls.metrics["segdup_only"]] == [ambiguous[1]]


def test_bundled_mask_is_callable_where_its_reads_map_uniquely(pik3ca_bam, tmp_path):
    paths, (_, ambiguous, unique) = pik3ca_bam
    bed_path = tmp_path / "targets.bed"
    bed_path.write_text(
        f"chr3\t{ambiguous[1] - 1}\t{ambiguous[1] + 1}\tAMBIGUOUS\n"
        f"chr3\t{unique[1] - 800}\t{unique[1] - 200}\tUNIQUE\n"
        f"chr3\t{unique[1] - 50}\t{unique[1] + 200}\tMOSAIC\n"
    )
    calls = run_call(*paths, tmp_path / "calls.vcf.gz", regions=bed_path)
    assert calls.passing_sites == {unique}
    # A second variant near the mosaic one would have an unlinked minor allele.
    assert [(start - unique[1], end - unique[1]) for _, start, end in calls.read_callable_intervals()] == [
        (-800, -200),
        (-1, 0),
        (100, 200),
    ]
    ambiguous_row, unique_row, _ = read_tsv(calls.get_sidecar_path(".targets.tsv"))
    assert (ambiguous_row["lod95"], float(ambiguous_row["sensitivity_0.1"])) == ("", 0)
    assert 0.02 < float(unique_row["lod95"]) <= 0.1


def test_segdups_option_replaces_the_bundled_mask(pik3ca_bam, tmp_path):
    paths, sites = pik3ca_bam
    assert run_call(*paths, tmp_path / "none.vcf.gz", segdups="none").passing_sites == set(sites)
    bed_path = tmp_path / "segdups.bed"
    bed_path.write_text(f"chr3\t{PIK3CA_E545K_POSITION}\t{PIK3CA_E545K_POSITION + 1}\n")
    assert run_call(*paths, tmp_path / "bed.vcf.gz", segdups=bed_path).passing_sites == set(sites[1:])
