from types import SimpleNamespace

import numpy as np
import pytest

from smalti.alignment.sites import create_sites
from smalti.calling.sample.error_rates import ErrorRates
from smalti.calling.sample.statistics import merge_statistics
from smalti.mosaic.tissues.presence import STATUSES, classify_presence


def create_counts(alt_count, depth):
    sites = create_sites(np.array([100]), [1])
    values = {
        "depth": depth,
        "alt_count": alt_count,
        "alt_f1r2": alt_count // 2,
        "alt_quality": 40,
        "error": 3e-5,
    }
    for name, value in values.items():
        sites[name] = value
    return SimpleNamespace(sites=sites, error_rates=ErrorRates(merge_statistics([])))


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([(40, 200), (1, 186)], ["present", "absent"]),
        ([(40, 200), (3, 190), (1, 186)], ["present", "present", "too_shallow"]),
        ([(40, 200), (3, 190), (0, 1000)], ["present", "present", "absent"]),
    ],
)
def test_absence_excludes_every_vaf_at_which_the_allele_is_present(counts, expected):
    presence = classify_presence([create_counts(*pair) for pair in counts])
    assert [STATUSES[status] for status in presence.statuses.ravel()] == expected
