"""Genotype concordance tells a tumor's loss of heterozygosity from another individual."""

import numpy as np
import pytest

from smalti.mosaic.tissues.identity import MarkerGenotypes, compare_genotypes

SITE_COUNT = 400
SITES = [("chr1", 2500 * index) for index in range(SITE_COUNT)]


@pytest.mark.parametrize("seed", range(10))
def test_loss_of_heterozygosity_is_a_match_and_a_relative_is_a_swap(seed):
    rng = np.random.default_rng(seed)
    maternal, paternal, unrelated = (rng.random((3, SITE_COUNT)) < rng.beta(0.5, 1, SITE_COUNT)).astype(int)
    normal = maternal + paternal
    tumor = np.where(np.arange(SITE_COUNT) < 0.6 * SITE_COUNT, 2 * maternal, normal)
    parent = maternal + unrelated
    pairs = compare_genotypes(
        ["tumor", "normal", "parent"], MarkerGenotypes(np.array([tumor, normal, parent]), SITES)
    )
    assert [pair.verdict for pair in pairs] == ["match", "swap", "swap"]
