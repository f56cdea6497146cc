"""The evidence of a group's other samples about artifacts."""

import itertools
import math

import numpy as np
import pytest

from smalti.alignment.sites import SITE_DTYPE
from smalti.calling.joint.artifacts import (
    compute_specificity_log_ratio,
    sum_sporadic_errors,
    weigh_shared_artifact,
)
from smalti.calling.joint.group import Group, GroupSample, Member

SAMPLES = [GroupSample(name, name, "") for name in "abc"]
TRIO = [[Member("b", "male", (), (1,)), Member("c", "female", (), (2,)), Member("a", "male", (0, 1), (0,))]]
TISSUES = [[Member("a", "male", (), (0, 1, 2))]]
UNRELATED = [[Member(sample.name, "male", (), (index,))] for index, sample in enumerate(SAMPLES)]
ERROR_RATE = 1e-4


def build_sites(alt_counts, depth=55):
    """Return one site with each sample's ALT count, and the log likelihoods of sequencing error."""
    sites = np.zeros((len(alt_counts), 1), SITE_DTYPE)
    sites["alt_count"][:, 0] = alt_counts
    sites["depth"] = depth
    return sites, sites["alt_count"] * math.log(ERROR_RATE)


def compute_log10_factor(families, alt_counts, depth=55):
    lead_indexes = np.argmax(alt_counts, keepdims=True)
    log_ratio = compute_specificity_log_ratio(
        Group(SAMPLES, families), *build_sites(alt_counts, depth), lead_indexes
    )
    return log_ratio.item() / math.log(10)


def test_absence_counts_for_more_with_more_alt_fragments():
    factors = [compute_log10_factor(TRIO, [alt_count, 0, 0]) for alt_count in (3, 6, 10, 20)]
    assert factors == sorted(factors)
    assert factors[0] < 0.1
    assert 2.4 < factors[-1] < 2.7
    assert compute_log10_factor(TRIO, [20, 0, 0], depth=1000) < 0.1


def test_only_relatives_who_must_share_a_paralog_rule_it_out():
    assert compute_log10_factor(TISSUES, [20, 0, 0]) > 2.5
    assert compute_log10_factor(TRIO, [0, 20, 0]) == pytest.approx(-math.log10(0.3 / 2), abs=0.02)
    assert compute_log10_factor(UNRELATED, [20, 0, 0]) == pytest.approx(-math.log10(0.3), abs=0.02)
    assert compute_log10_factor(TRIO, [20, 12, 0]) < 0.6


def test_sporadic_error_is_summed_over_the_sets_in_several_families():
    families = [
        [Member("a", "male", (), (0, 3))],
        [Member("b", "male", (), (1,))],
        [Member("c", "male", (), (2, 4))],
    ]
    family_indexes = np.array([0, 1, 2, 0, 2])
    ratios = np.random.default_rng(0).lognormal(0, 3, len(family_indexes))
    expected = sum(
        np.where(has_error, 0.1 * ratios, 0.9).prod()
        for has_error in map(np.array, itertools.product([False, True], repeat=len(ratios)))
        if len(set(family_indexes[has_error])) > 1
    )
    assert sum_sporadic_errors(np.log(ratios)[:, None], families, 0.1).item() == pytest.approx(
        math.log(expected)
    )


def test_recurrence_is_not_held_against_a_hotspot():
    sites, error_log_likelihoods = build_sites([8, 8, 0])
    arguments = (Group(SAMPLES, UNRELATED), sites, error_log_likelihoods, np.ones(1))
    assert weigh_shared_artifact(*arguments) > 0
    sites["is_hotspot"] = True
    assert weigh_shared_artifact(*arguments) == -np.inf
