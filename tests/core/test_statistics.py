import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from smalti.core.statistics import compute_wilson_interval


@given(st.integers(0, 5000), st.integers(0, 5000))
def test_wilson_interval_matches_scipy(success_count, failure_count):
    trial_count = success_count + failure_count
    expected = (
        stats.binomtest(success_count, trial_count).proportion_ci(method="wilson") if trial_count else (0, 1)
    )
    assert compute_wilson_interval(success_count, trial_count) == pytest.approx(tuple(expected), abs=1e-7)
