"""Grouping tiles changes no result."""

from hypothesis import given
from hypothesis import strategies as st

from smalti.calling import tile_groups
from smalti.calling.tile_groups import group_tiles


@given(st.lists(st.integers(0, 15), max_size=30))
def test_groups_keep_the_order_and_are_as_full_as_the_limit_allows(site_counts):
    groups = list(group_tiles(site_counts, int, max_site_count=10))
    assert [count for group in groups for count in group] == site_counts
    for index, group in enumerate(groups):
        assert sum(group) <= 10 or len(group) == 1
        if index + 1 < len(groups):
            assert sum(group) + groups[index + 1][0] > 10


def test_tiles_without_sites_do_not_accumulate():
    assert max(map(len, group_tiles([0] * 1000, int, max_site_count=10))) < 100


def test_merged_tiles_give_the_outputs_of_separate_ones(donor, tmp_path, monkeypatch):
    donor.run_call(tmp_path / "merged.vcf.gz")
    monkeypatch.setattr(tile_groups, "_MAX_GROUP_TILE_COUNT", 1)
    donor.run_call(tmp_path / "separate.vcf.gz")
    for suffix in (".tsv", ".callable.bed.gz", ".qc.json"):
        assert (tmp_path / f"merged{suffix}").read_bytes() == (tmp_path / f"separate{suffix}").read_bytes()
