from functools import reduce

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from smalti.genome import regions

MAX_POSITION = 60
coordinates = st.integers(0, MAX_POSITION)
unmerged_intervals = st.lists(st.tuples(coordinates, coordinates), max_size=8).map(
    lambda pairs: np.array(pairs, np.int64).reshape(-1, 2)
)
merged_intervals = unmerged_intervals.map(regions.merge_intervals)


def get_positions(intervals):
    return {position for start, end in intervals for position in range(start, end)}


@given(unmerged_intervals)
def test_merged_intervals_are_sorted_and_disjoint(intervals):
    merged = regions.merge_intervals(intervals)
    assert get_positions(merged) == get_positions(intervals)
    assert (np.diff(merged.ravel()) > 0).all()
    assert regions.sum_interval_lengths(merged) == len(get_positions(intervals))


@given(merged_intervals, merged_intervals)
def test_interval_operations_match_set_operations(intervals, other):
    positions = get_positions(intervals)
    assert get_positions(regions.intersect_intervals(intervals, other)) == positions & get_positions(other)
    assert get_positions(regions.subtract_intervals(intervals, other)) == positions - get_positions(other)
    assert get_positions(regions.clip_intervals(intervals, 20, 40)) == positions & set(range(20, 40))


@given(merged_intervals)
def test_mask_conversion_round_trips(intervals):
    mask = regions.contains_positions(intervals, np.arange(MAX_POSITION + 1))
    assert np.array_equal(regions.find_mask_intervals(mask), intervals)
    assert np.array_equal(regions.build_interval_mask(intervals, 20, 40), mask[20:40])


@given(st.lists(merged_intervals, min_size=1, max_size=4))
def test_region_operations_match_pairwise_operations(interval_sets):
    region_sets = [{"chr1": intervals} for intervals in interval_sets]
    expected_intersection = reduce(regions.intersect_intervals, interval_sets)
    expected_union = set().union(*map(get_positions, interval_sets))
    assert np.array_equal(regions.intersect_regions(region_sets)["chr1"], expected_intersection)
    assert get_positions(regions.merge_regions(region_sets)["chr1"]) == expected_union
