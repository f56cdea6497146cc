"""The option --hotspots."""

import pytest

from smalti.calling.hotspots import compute_hotspot_prior
from smalti.mosaic.panel_builder import build_panel
from tests.alignment.bams import BamBuilder
from tests.calling.calls import get_allele_depths, run_call, run_mosaic, run_stages, write_sites
from tests.calling.clones import add_fragments, choose_alts, get_sites
from tests.report.support import read_results


@pytest.fixture(scope="module")
def listed_sites(donor):
    """A mosaic SNV that passes anyway, two germline SNVs, an absent allele and an allele of no contig."""
    mosaic = min(donor.calls.passing_sites & donor.mosaics.keys())
    contig, position, ref, alt = mosaic
    absent = (contig, position, ref, next(base for base in "ACGT" if base not in (ref, alt)))
    return [mosaic, absent, ("chr9", 7, "A", "C"), *sorted(donor.germline)[10:50]]


@pytest.fixture(scope="module")
def hotspots(listed_sites, tmp_path_factory):
    return write_sites(tmp_path_factory.mktemp("hotspots") / "hotspots.vcf", listed_sites)


@pytest.fixture(scope="module")
def hotspot_calls(donor, hotspots):
    return donor.run_call(hotspots.with_name("calls.vcf.gz"), hotspots=hotspots)


def test_each_listed_allele_has_one_record_and_the_scan_is_unchanged(donor, listed_sites, hotspot_calls):
    mosaic, absent, unknown, *germline = listed_sites
    assert hotspot_calls.by_site.keys() == donor.calls.by_site.keys() | set(listed_sites)
    assert len(hotspot_calls.records) == len(hotspot_calls.by_site)
    flagged_sites = {site for site, record in hotspot_calls.by_site.items() if record.info.get("HOTSPOT")}
    assert flagged_sites == {mosaic, absent, *germline}
    assert hotspot_calls.passing_sites == donor.calls.passing_sites
    assert get_allele_depths(hotspot_calls.by_site[mosaic]) == get_allele_depths(donor.calls.by_site[mosaic])
    assert list(hotspot_calls.by_site[unknown].filter) == ["UnknownContig"]
    absent_record = hotspot_calls.by_site[absent]
    assert 3 < absent_record.info["AF_CI"][1] * absent_record.samples[0]["DP"] < 6


def test_stages_write_the_same_files_as_call(donor, hotspots, hotspot_calls, tmp_path):
    assert (
        run_stages(donor, tmp_path, 3, hotspots=hotspots).read_output_files()
        == hotspot_calls.read_output_files()
    )


def test_hotspots_are_added_to_candidates(donor, listed_sites, hotspots, tmp_path):
    calls = donor.run_call(
        tmp_path / "calls.vcf.gz",
        hotspots=hotspots,
        candidates=write_sites(tmp_path / "sites.vcf", donor.mosaics),
    )
    assert len(calls.records) == len(calls.by_site)
    assert calls.by_site.keys() == {*listed_sites, *donor.mosaics}
    assert calls.by_site[listed_sites[0]].info["HOTSPOT"]


def test_recurrence_is_not_held_against_a_hotspot(donor, listed_sites, hotspots, hotspot_calls, tmp_path):
    hotspot = listed_sites[0]
    build_panel([hotspot_calls.vcf], tmp_path / "panel.vcf.gz")
    calls = donor.run_call(
        tmp_path / "other.vcf.gz", hotspots=hotspots, sample="other", normals=tmp_path / "panel.vcf.gz"
    )
    assert calls.passing_sites == {hotspot}

    run_mosaic("table", hotspot_calls.vcf, calls.vcf, out=tmp_path / "calls.tsv")
    assert read_results(tmp_path).carrier_counts.keys() == {
        ("donor", *site) for site in hotspot_calls.passing_sites - {hotspot}
    }


def test_prior_passes_weak_evidence_but_not_part_of_an_mnv(tmp_path):
    bam = BamBuilder(tmp_path, 3000)
    mnv = choose_alts(bam, [2000, 2001])
    add_fragments(bam, 0, 3000, 200, [(0.15, mnv), (0.85, {})])
    weak = choose_alts(bam, [1000])
    for offset in (30, 50, 70):
        bam.add_pair(1000 - offset, 1100, weak)
        bam.add_pair(780, 1000 - offset + 5, weak)
    paths = bam.write()
    (weak_site,) = get_sites(bam, weak)
    part_site = min(get_sites(bam, mnv))
    mnv_site = (bam.contig, 2001, bam.sequence[2000:2002], "".join(mnv.values()))
    hotspots = write_sites(tmp_path / "hotspots.vcf", [weak_site, part_site])

    plain_calls = run_call(*paths, tmp_path / "plain.vcf.gz")
    calls = run_call(*paths, tmp_path / "calls.vcf.gz", hotspots=hotspots)

    assert calls.by_site[weak_site].info["COUNT_ODDS"] > plain_calls.by_site[weak_site].info["COUNT_ODDS"] + 3
    assert mnv_site in calls.by_site
    assert "Cluster" in calls.by_site[part_site].filter


def test_long_list_has_a_bounded_expected_count():
    assert compute_hotspot_prior(1) == compute_hotspot_prior(100)
    assert 100_000 * compute_hotspot_prior(100_000) == pytest.approx(0.1)
