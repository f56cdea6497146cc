"""Read-backed phasing and allele linkage: the kernels against known haplotypes, and their effect on calls."""

import random

import numpy as np
import pytest

from smalti.alignment.phasing import count_linkage
from smalti.alignment.sites import count_fragments, find_alleles
from smalti.genome.bases import BASE_SYMBOLS
from tests.alignment.bams import BamBuilder, build_full_window
from tests.alignment.reference_pileup import compute_pileups, get_fragment_base
from tests.calling.calls import call_sites

SITE_POSITION = 1000


def count_site_linkage(bam):
    window = build_full_window(bam)
    sites = find_alleles(window, SITE_POSITION, SITE_POSITION + 1)
    sites["ploidy"] = 2
    count_fragments(window, sites)
    count_linkage(window, sites, np.arange(len(sites)))
    return sites[0]


@pytest.mark.parametrize("seed", range(8))
def test_haplotype_counts_match_true_haplotypes(tmp_path, seed):
    rng = random.Random(seed)
    bam = BamBuilder(tmp_path, seed=seed)
    nearest_position = SITE_POSITION + rng.choice([-1, 1]) * rng.randint(10, 40)
    heterozygous_positions = (nearest_position, SITE_POSITION - 55, SITE_POSITION + 60)
    alt_haplotypes = {position: rng.randrange(2) for position in heterozygous_positions}
    haplotype_by_name = {}
    for index, start in enumerate(range(600, 1300)):
        haplotype = index % 2
        substitutions = {
            position: bam.get_alt(position)
            for position in alt_haplotypes
            if alt_haplotypes[position] == haplotype
        }
        if rng.random() < (0.3, 0.03)[haplotype]:
            substitutions[SITE_POSITION] = bam.get_alt(SITE_POSITION)
        read, _ = bam.add_pair(start, start + rng.randint(20, 200), substitutions)
        haplotype_by_name[read.query_name] = int(alt_haplotypes[nearest_position] == haplotype)
    site = count_site_linkage(bam)

    alt_counts = [0, 0]
    other_counts = [0, 0]
    for fragment in compute_pileups(bam.reads)[SITE_POSITION]:
        if any(get_fragment_base(fragment, position) for position in heterozygous_positions):
            counts = alt_counts if fragment.base == BASE_SYMBOLS[site["alt"]] else other_counts
            counts[haplotype_by_name[fragment.read.query_name]] += 1
    assert [site["alt_on_first"], site["alt_on_second"]] == alt_counts
    assert [site["others_on_first"], site["others_on_second"]] == other_counts


def call_site(directory, *read_groups):
    """Return the site's VCF record. Each group is a read count and the offsets of those reads' ALT bases."""
    directory.mkdir(exist_ok=True)
    bam = BamBuilder(directory)
    for read_count, offsets in read_groups:
        positions = [SITE_POSITION + offset for offset in offsets]
        bam.cover_position(
            SITE_POSITION, read_count, {position: bam.get_alt(position) for position in positions}
        )
    candidate = ("chr1", SITE_POSITION + 1, bam.sequence[SITE_POSITION], bam.get_alt(SITE_POSITION))
    return call_sites(bam, [candidate]).records[0]


def test_three_haplotypes_support_mosaic_and_two_support_heterozygous(tmp_path):
    unphased = call_site(tmp_path / "unphased", (18, [0]), (54, []))
    three_haplotypes = call_site(tmp_path / "three", (18, [0, 15]), (18, [15]), (36, []))
    two_haplotypes = call_site(tmp_path / "two", (25, [0, 15]), (47, []))
    unphased_skewed = call_site(tmp_path / "skewed", (25, [0]), (47, []))
    assert "HAPLOTYPES" not in unphased.info
    assert three_haplotypes.info["HAPLOTYPES"] == 3
    assert two_haplotypes.info["HAPLOTYPES"] == 2
    assert three_haplotypes.info["COUNT_ODDS"] > unphased.info["COUNT_ODDS"] + 2
    assert two_haplotypes.info["CLASS"] == "heterozygous"
    assert two_haplotypes.info["COUNT_ODDS"] < unphased_skewed.info["COUNT_ODDS"]


def test_allele_on_both_haplotypes_has_lower_mosaic_odds(tmp_path):
    one_haplotype = call_site(tmp_path / "one", (12, [0, 15]), (38, [15]), (50, []))
    both_haplotypes = call_site(tmp_path / "both", (6, [0, 15]), (44, [15]), (6, [0]), (44, []))
    assert both_haplotypes.info["HAPLOTYPES"] == 4
    assert both_haplotypes.info["COUNT_ODDS"] < one_haplotype.info["COUNT_ODDS"] - 2


def test_cluster_filter_requires_linked_alleles(tmp_path):
    linked = call_site(tmp_path / "linked", (12, [0, 15]), (88, []))
    unlinked = call_site(tmp_path / "unlinked", (12, [0]), (12, [15]), (76, []))
    isolated = call_site(tmp_path / "isolated", (12, [0]), (88, []))
    assert "Cluster" in linked.filter
    assert "Cluster" not in unlinked.filter
    assert unlinked.info["NEARBY"] == 1
    assert "Cluster" not in isolated.filter
    assert "NEARBY" not in isolated.info


def test_cluster_filter_ignores_linked_heterozygous_site(tmp_path):
    assert "Cluster" not in call_site(tmp_path, (12, [0, 15]), (38, [15]), (50, [])).filter
