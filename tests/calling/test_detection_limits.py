"""The limits of detection of a panel's targets, and their check by independent spike-ins."""

import numpy as np
import pysam
import pytest

from smalti.genome.reference import Reference
from smalti.simulate.genome import load_genome, make_genome
from smalti.simulate.people import draw_person
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library
from tests.calling.calls import run_call, run_mosaic
from tests.support import read_tsv

GENE_LENGTH = 3000
GENE_STARTS = {"DEEP1": 2000, "DEEP2": 8000, "=MASKED": 14_000, "SHALLOW": 20_000, "MISSING": 26_000}
DEPTHS = {"DEEP1": 800, "DEEP2": 800, "=MASKED": 800, "SHALLOW": 20}


def format_bed(names):
    return "".join(
        f"chr1\t{GENE_STARTS[name]}\t{GENE_STARTS[name] + GENE_LENGTH}\t{name}\n" for name in names
    )


def read_targets(calls):
    return {row["name"]: row for row in read_tsv(calls.get_sidecar_path(".targets.tsv"))}


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    """The directory of a panel with genes at 800x, one at 20x and one with no reads."""
    directory = tmp_path_factory.mktemp("panel")
    individual = draw_person(make_genome(directory / "ref.fa", {"chr1": 32_000}, repeats=0))
    for name, depth in DEPTHS.items():
        intervals = np.array([[GENE_STARTS[name] - 500, GENE_STARTS[name] + GENE_LENGTH + 500]])
        genome = load_genome(Reference(directory / "ref.fa"), {"chr1": intervals})
        simulate_reads(genome, individual, Library(depth), directory / f"{name}.bam", seed=GENE_STARTS[name])
    bam_paths = (str(directory / f"{name}.bam") for name in DEPTHS)
    pysam.merge("-c", "-p", "-1", str(directory / "reads.bam"), *bam_paths)
    pysam.index(str(directory / "reads.bam"))
    (directory / "panel.bed").write_text(format_bed(GENE_STARTS))
    (directory / "deep.bed").write_text(format_bed(["DEEP1", "DEEP2", "=MASKED"]))
    (directory / "mask.bed").write_text("chr1\t14000\t15000\n")
    return directory


@pytest.fixture(scope="module")
def panel_calls(panel):
    options = {"regions": panel / "panel.bed", "repeats": panel / "mask.bed"}
    return run_call(panel / "reads.bam", panel / "ref.fa", panel / "panel.vcf.gz", **options)


def test_each_target_has_its_own_limit_with_masked_and_shallow_bases_as_misses(panel_calls):
    rows = read_targets(panel_calls)
    assert list(rows) == ["DEEP1", "DEEP2", "'=MASKED", "SHALLOW", "MISSING"]
    assert {row["bases"] for row in rows.values()} == {str(GENE_LENGTH)}
    assert [int(row["callable_bases"]) for row in rows.values()] == [3000, 3000, 2000, 0, 0]
    assert [float(row["depth"]) for row in rows.values()] == pytest.approx([800, 800, 800, 20, 0], rel=0.15)
    for name in ("DEEP1", "DEEP2"):
        assert 0.01 < float(rows[name]["lod95"]) <= 0.05
        assert 0.3 < float(rows[name]["max_vaf95"]) < float(rows[name]["max_callable_vaf"])
    assert [rows[name]["lod95"] for name in ("'=MASKED", "SHALLOW", "MISSING")] == ["", "", ""]
    assert float(rows["'=MASKED"]["sensitivity_0.1"]) == pytest.approx(2 / 3, abs=0.03)
    assert float(rows["SHALLOW"]["sensitivity_0.1"]) == 0


def test_sample_claims_no_limit_that_a_target_misses(panel_calls):
    metrics = panel_calls.metrics
    assert metrics["lod95"] is None
    assert metrics["targets_below_goal"] == ["MISSING", "SHALLOW", "=MASKED"]
    assert any("2 of 5 targets (MISSING, SHALLOW)" in warning for warning in metrics["warnings"])
    assert panel_calls.read_callable_intervals() == [
        ("chr1", 2000, 5000),
        ("chr1", 8000, 11_000),
        ("chr1", 15_000, 17_000),
    ]


def test_independent_spike_ins_at_the_limit_are_found_at_the_claimed_rate(panel, tmp_path):
    options = {"fasta": panel / "ref.fa", "regions": panel / "deep.bed"}
    limit = run_call(panel / "reads.bam", out=tmp_path / "clean.vcf.gz", **options).metrics["lod95"]
    outcomes = []
    for seed in (1, 2):
        bam_path = tmp_path / "spiked.bam"
        spike_options = {"fractions": limit, "mosaics": 60, "spacing": 100, "seed": seed}
        run_mosaic("spike", panel / "reads.bam", out=bam_path, **spike_options, **options)
        calls = run_call(bam_path, out=tmp_path / "spiked.vcf.gz", **options)
        with pysam.VariantFile(tmp_path / "spiked.truth.vcf.gz") as truth_vcf:
            outcomes += [
                (record.chrom, record.pos, *record.alleles) in calls.passing_sites for record in truth_vcf
            ]
    # The bounds are three binomial standard deviations below 95%, and any miss at all.
    assert 0.89 < np.mean(outcomes) < 1


def test_call_without_regions_removes_an_earlier_table_of_targets(panel, tmp_path):
    paths = (panel / "SHALLOW.bam", panel / "ref.fa", tmp_path / "calls.vcf.gz")
    assert "SHALLOW" in read_targets(run_call(*paths, regions=panel / "panel.bed"))
    calls = run_call(*paths)
    assert not calls.get_sidecar_path(".targets.tsv").exists()
    assert calls.metrics["lod95"] is None
