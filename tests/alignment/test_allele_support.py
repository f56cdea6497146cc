"""Indels and MNVs are discovered, and reads are assigned to their alleles, however they were aligned."""

import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smalti.alignment.discovery import discover_indels
from smalti.alignment.mnvs import merge_adjacent_snvs
from smalti.alignment.sites import convert_to_sites, count_fragments, find_alleles
from smalti.alignment.variant_arrays import create_variants, format_alleles, get_variant_types
from smalti.genome.variants import VariantType, build_variant_table
from tests.alignment.allele_reads import ANCHOR, CONTIG_LENGTH, add_allele_read, build_bam
from tests.alignment.bams import READ_LENGTH, build_full_window


def list_variants(variants):
    refs, alts = format_alleles(variants)
    return list(zip(variants["pos"].tolist(), refs.to_pylist(), alts.to_pylist(), strict=True))


def count_variant(window, ref, alt):
    sites = convert_to_sites(create_variants([ANCHOR], [ref], [alt]))
    count_fragments(window, sites)
    return sites[0]


def draw_indel(directory, length_change, seed):
    """Return a builder and a left-aligned indel that cannot be shifted either way."""
    gap_bases = "".join(random.Random(seed).choices("AC", k=abs(length_change)))
    bam = build_bam(directory, f"G{gap_bases}T" if length_change < 0 else "GT", seed)
    return (bam, f"G{gap_bases}", "G") if length_change < 0 else (bam, "G", f"G{gap_bases}")


LENGTH_CHANGES = st.integers(-50, 50).filter(bool)
ALIGNMENTS = st.sampled_from(["gapped", "right clip", "left clip", "right mismatches", "left mismatches"])


@settings(max_examples=40)
@given(LENGTH_CHANGES, st.lists(ALIGNMENTS, min_size=1, max_size=6), st.integers(0, 1000))
def test_every_alignment_of_an_allele_counts_for_it(tmp_path_factory, length_change, alignments, seed):
    bam, ref, alt = draw_indel(tmp_path_factory.mktemp("reads"), length_change, seed)
    bam.cover_position(ANCHOR, 9)
    for alignment in alignments:
        add_allele_read(bam, ref, alt, 25, alignment)
    site = count_variant(build_full_window(bam), ref, alt)
    assert (site["ref_count"], site["alt_count"], site["depth"]) == (9, len(alignments), 9 + len(alignments))


@settings(max_examples=40)
@given(LENGTH_CHANGES, st.sampled_from(["gapped", "right clip", "left clip"]), st.integers(0, 1000))
def test_indel_is_discovered_from_a_gap_or_a_clip(tmp_path_factory, length_change, alignment, seed):
    bam, ref, alt = draw_indel(tmp_path_factory.mktemp("reads"), length_change, seed)
    bam.cover_position(ANCHOR, 5)
    for left_length in (24, 26):
        add_allele_read(bam, ref, alt, left_length, alignment)
    assert list_variants(discover_indels(build_full_window(bam), 0, CONTIG_LENGTH)) == [(ANCHOR, ref, alt)]


@pytest.mark.parametrize(("unit", "copy_count"), [("A", 9), ("CA", 6), ("CAT", 4)])
def test_repeat_alleles_are_left_aligned_and_told_apart(tmp_path, unit, copy_count):
    bam = build_bam(tmp_path, f"G{unit * copy_count}GGTCGGTC")
    for gap_shift in (0, len(unit), len(unit) + 1):
        add_allele_read(bam, "G" + unit, "G", 40, gap_shift=gap_shift)
        add_allele_read(bam, "G", "G" + unit, 40, gap_shift=gap_shift)
    add_allele_read(bam, "G" + 2 * unit, "G", 40)
    for _ in range(4):
        bam.add_read(ANCHOR - 40)
    bam.add_read(ANCHOR + 6 - READ_LENGTH)  # ends inside the repeat
    window = build_full_window(bam)

    expected = {(ANCHOR, "G" + unit, "G"), (ANCHOR, "G", "G" + unit)}
    assert set(list_variants(discover_indels(window, 0, CONTIG_LENGTH))) == expected
    for _, ref, alt in expected:
        site = count_variant(window, ref, alt)
        assert (site["ref_count"], site["alt_count"], site["depth"]) == (4, 3, 11)
        assert (site["repeat_unit_length"], site["repeat_length"]) == (len(unit), len(unit) * copy_count)


@pytest.mark.parametrize("length_change", [-30, -3, 2, 30])
def test_heterozygous_indel_has_an_unbiased_vaf(tmp_path, length_change):
    bam, ref, alt = draw_indel(tmp_path, length_change, seed=1)
    for left_length in range(1, READ_LENGTH):
        bam.add_read(ANCHOR + 1 - left_length)
        add_allele_read(bam, ref, alt, left_length, "right clip")
    site = count_variant(build_full_window(bam), ref, alt)
    assert site["alt_count"] == site["ref_count"] > 80


@pytest.mark.parametrize(("alignment", "left_length"), [("right mismatches", 92), ("left mismatches", 8)])
def test_misaligned_read_ends_are_not_snvs(tmp_path, alignment, left_length):
    bam, ref, alt = draw_indel(tmp_path, -4, seed=2)
    bam.cover_position(ANCHOR, 10)
    for _ in range(3):
        add_allele_read(bam, ref, alt, 50)
        add_allele_read(bam, ref, alt, left_length, alignment)
    window = build_full_window(bam)
    snvs = find_alleles(window, ANCHOR - 20, ANCHOR + 20)
    assert len(snvs) > 2

    discover_indels(window, 0, CONTIG_LENGTH)
    count_fragments(window, snvs)
    assert not snvs["alt_count"].any()


def test_miscalled_base_in_a_long_insertion_is_not_a_second_allele(tmp_path):
    bam, ref, alt = draw_indel(tmp_path, 20, seed=3)
    bam.cover_position(ANCHOR, 10)
    for left_length in range(30, 36):
        add_allele_read(bam, ref, alt, left_length)
    add_allele_read(bam, ref, alt[:-1] + "T", 40)
    assert list_variants(discover_indels(build_full_window(bam), 0, CONTIG_LENGTH)) == [(ANCHOR, ref, alt)]


def test_overlapping_mates_are_one_fragment(tmp_path):
    bam = build_bam(tmp_path, "GC")
    substitutions = {ANCHOR: "T", ANCHOR + 1: "T"}
    bam.add_pair(ANCHOR - 60, ANCHOR - 30, substitutions)
    bam.add_pair(ANCHOR - 60, ANCHOR - 30, substitutions, mate_substitutions={})
    bam.add_pair(ANCHOR - 60, ANCHOR - 30, {ANCHOR: "T"})
    site = count_variant(build_full_window(bam), "GC", "TT")
    assert (site["fragments"], site["depth"], site["alt_count"], site["ref_count"]) == (3, 2, 1, 0)


@pytest.mark.parametrize(
    ("clones", "expected"),
    [
        ([{0: "T", 1: "T", 2: "T"}], [(ANCHOR, "GCA", "TTT")]),
        ([{0: "T"}, {1: "T"}], [(ANCHOR, "G", "T"), (ANCHOR + 1, "C", "T")]),
        ([{0: "T", 2: "T"}], [(ANCHOR, "G", "T"), (ANCHOR + 2, "A", "T")]),
    ],
)
def test_adjacent_snvs_are_one_mnv_only_on_the_same_fragments(tmp_path, clones, expected):
    bam = build_bam(tmp_path, "GCA")
    bam.cover_position(ANCHOR, 40)
    for clone in clones:
        bam.cover_position(ANCHOR, 6, {ANCHOR + offset: base for offset, base in clone.items()})
    window = build_full_window(bam)
    snvs = find_alleles(window, ANCHOR - 20, ANCHOR + 20)
    snvs["ploidy"] = 2
    count_fragments(window, snvs)
    sites = merge_adjacent_snvs(window, snvs)
    assert list_variants(sites) == expected
    assert set(sites["alt_count"]) == {6}


ALLELES = st.text("ACGT", min_size=1, max_size=6)


@given(st.lists(st.tuples(ALLELES, ALLELES), min_size=1, max_size=8))
def test_variant_arrays_keep_the_alleles_and_types_of_the_variant_table(pairs):
    refs, alts = (pa.array(["G" + allele for allele in alleles]) for alleles in zip(*pairs, strict=True))
    table = build_variant_table(pa.repeat("chr1", len(pairs)), np.arange(len(pairs)), refs, alts)
    rows = [row for row in table.to_pylist() if row["type"] != VariantType.NO_CHANGE]
    variants = create_variants(*([row[name] for row in rows] for name in ("start", "ref", "alt")))
    assert list_variants(variants) == [(row["start"], row["ref"], row["alt"]) for row in rows]
    assert get_variant_types(variants).tolist() == [row["type"] for row in rows]
