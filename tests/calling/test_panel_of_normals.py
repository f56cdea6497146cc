"""A panel of deep normals, as an error model."""

from unittest import mock

import pysam
import pytest

from smalti.simulate.genome import make_genome
from smalti.simulate.people import draw_person, plant_mosaics
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library
from tests.calling.calls import run_call, run_mosaic, write_sites
from tests.simulate.support import get_mosaic_vafs
from tests.support import read_tsv

MOSAIC_COUNT = 12
NORMAL_COUNT = 6


@pytest.fixture(scope="module", autouse=True)
def disable_spike_ins():
    """The QC's spike-ins take most of the time at this depth, and change no record."""
    with mock.patch("smalti.calling.profile.choose_spike_ins", return_value={}):
        yield


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Normals and a patient at 4,000x, which all have two recurrent errors at 2%."""
    directory = tmp_path_factory.mktemp("deep_normals")
    genome = make_genome(directory / "ref.fa", {"chr1": 3000}, seed=1, repeats=0)
    individual = draw_person(genome, 1)
    normal = plant_mosaics(genome, individual, [0.02] * 2 + [0] * MOSAIC_COUNT, 1)
    patient = plant_mosaics(genome, individual, [0.02] * 2 + [0.03] * MOSAIC_COUNT, 1)
    for seed, sampled_individual in enumerate([*[normal] * NORMAL_COUNT, patient]):
        library = Library(4000, instrument="constant", quality=30)
        simulate_reads(
            genome, sampled_individual, library, directory / "reads.bam", f"s{seed}", seed, compression=0
        )
        calls = run_call(directory / "reads.bam", directory / "ref.fa", directory / f"s{seed}.vcf.gz")
    normal_vcfs = sorted(directory.glob("s*.vcf.gz"))[:NORMAL_COUNT]
    run_mosaic("normals", *normal_vcfs, out=directory / "panel.vcf.gz")
    errors = set(get_mosaic_vafs(genome, normal))
    return directory, calls, errors & calls.passing_sites, calls.passing_sites - errors


def test_panel_filters_recurrent_errors_and_no_true_variant(cohort):
    directory, _, errors, mosaics = cohort
    calls = run_call(
        directory / "reads.bam",
        directory / "ref.fa",
        directory / "calls.vcf.gz",
        normals=directory / "panel.vcf.gz",
    )
    assert calls.passing_sites == mosaics
    assert sum("NORMALS" in calls.by_site[site].info for site in mosaics) >= 3
    assert errors
    for site in errors:
        assert "PanelOfNormals" in calls.by_site[site].filter
        assert calls.by_site[site].info["NORMAL_AF"] == pytest.approx(0.02, rel=0.2)


def test_panel_without_counts_filters_every_allele_except_hotspots(cohort, tmp_path):
    directory, _, errors, mosaics = cohort
    panel = pysam.tabix_index(str(write_sites(tmp_path / "panel.vcf", sorted(mosaics))), preset="vcf")
    hotspots = write_sites(tmp_path / "hotspots.vcf", [min(mosaics)])
    calls = run_call(
        directory / "reads.bam",
        directory / "ref.fa",
        tmp_path / "calls.vcf.gz",
        normals=panel,
        hotspots=hotspots,
    )
    assert calls.passing_sites == {*errors, min(mosaics)}


def test_table_does_not_count_sequencing_errors_as_reads_of_an_allele(cohort, tmp_path):
    directory, calls, errors, mosaics = cohort
    run_mosaic("table", *directory.glob("s*.vcf.gz"), out=tmp_path / "calls.tsv")
    counts = {
        (row["chrom"], int(row["pos"]), row["ref"], row["alt"]): int(row["unrelated_with_reads"])
        for row in read_tsv(tmp_path / "calls.tsv")
    }
    assert {site: counts[site] for site in calls.passing_sites} == {
        **dict.fromkeys(errors, NORMAL_COUNT),
        **dict.fromkeys(mosaics, 0),
    }
