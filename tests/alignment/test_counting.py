"""Coverage, pileups and site counts, each against the reference implementation."""

from collections import Counter

import numpy as np
import pytest

from smalti.alignment.alignments import MARGIN
from smalti.alignment.pileup import allocate_pileup, fill_pileup
from smalti.alignment.sites import count_fragments, find_alleles
from smalti.alignment.window import DEPTH_COLUMN, HIGH_MAPQ_DEPTH_COLUMN
from smalti.genome.bases import BASE_SYMBOLS
from tests.alignment.bams import BamBuilder, build_full_window, build_random_bam
from tests.alignment.reference_pileup import STATE_CODES, compute_pileups, get_base_calls, is_counted, is_f1r2


@pytest.fixture(scope="module", params=range(4))
def random_reads(request, tmp_path_factory):
    """A random BamBuilder, its window, and its expected pileups."""
    bam = build_random_bam(tmp_path_factory.mktemp("random"), request.param)
    window = build_full_window(bam)
    return bam, window, compute_pileups(bam.reads)


def test_coverage_matches_reference_implementation(random_reads):
    bam, window, _ = random_reads
    expected_coverage = np.zeros_like(window.coverage)
    for read in filter(is_counted, bam.reads):
        passes_mapq = read.mapping_quality >= 20
        for position, (base, quality) in get_base_calls(read).items():
            coverage = expected_coverage[position - window.start]
            coverage["depth"] += base is not None
            coverage["high_mapq_depth"] += base is not None and passes_mapq
            coverage["f1r2_depth"] += base is not None and passes_mapq and is_f1r2(read)
            if passes_mapq and base not in (None, "N", bam.sequence[position]):
                coverage["mismatches"] += 1
                allele_counts = (
                    coverage["f1r2_allele_counts"] if is_f1r2(read) else coverage["f2r1_allele_counts"]
                )
                allele_counts[BASE_SYMBOLS.index(base)] += quality >= 20
        offset = read.reference_start - window.start
        for operation_code, length in read.cigartuples:
            operation = "MIDNSHP=X"[operation_code]
            expected_coverage[offset]["indels"] += operation in "ID" and passes_mapq
            expected_coverage[offset]["clips"] += operation == "S" and length >= 8
            offset += length * (operation in "MDN=X")
    for field_name in expected_coverage.dtype.names:
        assert expected_coverage[field_name].any()
        np.testing.assert_array_equal(window.coverage[field_name], expected_coverage[field_name], field_name)
    column_names = ("depth", "high_mapq_depth", "mismatches")
    np.testing.assert_array_equal(window.columns, [expected_coverage[name] for name in column_names])


def test_depths_are_exact_across_gaps_in_reused_memory(tmp_path, monkeypatch):
    bam = BamBuilder(tmp_path, 8000)
    for position in bam.rng.sample(range(8000), 12):
        bam.cover_position(position, 5)
    bam.add_read(3000, cigar="50M900N50M")
    allocate = np.empty
    monkeypatch.setattr(np, "empty", lambda shape, dtype: np.full_like(allocate(shape, dtype), 1))
    window = build_full_window(bam, capacity=100)
    expected_depths = np.zeros(len(window.coverage), int)
    for read in bam.reads:
        expected_depths[np.array(read.get_reference_positions()) - window.start] += 1
    for depths in (window.coverage["depth"], *window.columns[[DEPTH_COLUMN, HIGH_MAPQ_DEPTH_COLUMN]]):
        np.testing.assert_array_equal(depths, expected_depths)
    assert not window.coverage["f1r2_allele_counts"].any()


def test_pileups_match_reference_implementation(random_reads):
    bam, window, expected_pileups = random_reads
    pileup_buffer = allocate_pileup(window.reads)
    for position in range(len(bam.sequence)):
        pileup = pileup_buffer[: fill_pileup(window.reads, position, pileup_buffer)]
        actual_fragments = [
            (
                id(bam.reads[fragment["read_index"]]),
                BASE_SYMBOLS[fragment["base"]],
                fragment["quality"],
                fragment["state"],
            )
            for fragment in pileup
        ]
        assert actual_fragments == [
            (id(fragment.read), fragment.base or "N", fragment.quality, STATE_CODES[fragment.state])
            for fragment in expected_pileups[position]
        ]


def test_site_counts_match_reference_implementation(random_reads):
    bam, window, expected_pileups = random_reads
    sites = find_alleles(window, window.start + MARGIN, window.start + len(window.coverage) - MARGIN - 1)
    count_fragments(window, sites)
    allele_counts = Counter(
        (position, fragment.base)
        for position, pileup in expected_pileups.items()
        for fragment in pileup
        if fragment.state == "HIGH_QUALITY" and fragment.base != bam.sequence[position]
    )
    expected_alleles = {allele for allele, count in allele_counts.items() if count >= 2}
    assert len(expected_alleles) > 5
    assert {
        (site["pos"], BASE_SYMBOLS[site["alt"]]) for site in sites if site["alt_count"] >= 2
    } == expected_alleles
    for site in sites:
        pileup = expected_pileups[site["pos"]]
        ref = bam.sequence[site["pos"]]
        counted_fragments = [fragment for fragment in pileup if fragment.state == "HIGH_QUALITY"]
        alt_fragments = [
            fragment for fragment in counted_fragments if fragment.base == BASE_SYMBOLS[site["alt"]]
        ]
        error_sum = sum(10 ** (-fragment.quality / 10) / 3 for fragment in counted_fragments)
        expected_fields = {
            "ref": BASE_SYMBOLS.index(ref),
            "fragments": len(pileup),
            "low_mapq": sum(fragment.state == "LOW_MAPQ" for fragment in pileup),
            "depth": len(counted_fragments),
            "ref_count": sum(fragment.base == ref for fragment in counted_fragments),
            "alt_count": len(alt_fragments),
            "alt_forward": sum(fragment.read.is_forward for fragment in alt_fragments),
            "alt_f1r2": sum(is_f1r2(fragment.read) for fragment in alt_fragments),
            "alt_quality": sum(fragment.quality for fragment in alt_fragments) / max(len(alt_fragments), 1),
            "error": error_sum / max(len(counted_fragments), 1),
        }
        assert {name: site[name] for name in expected_fields} == pytest.approx(expected_fields, rel=1e-5)
