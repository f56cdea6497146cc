"""The shipped human rate model, as the caller's prior."""

from dataclasses import replace

import numpy as np
import pytest

from smalti.genome.bases import encode_bases
from smalti.rates.analysis.calibration import draw_counts
from smalti.rates.contexts import list_contexts
from smalti.rates.inference.fit import fit_model
from smalti.rates.model import read_model
from smalti.rates.prior import HUMAN_MODEL_PATH, RatePrior, load_prior
from tools.fit_human_rates import build_consensus_model


def test_human_prior_has_mean_one_and_is_strand_symmetric():
    prior = load_prior()
    model = read_model(HUMAN_MODEL_PATH)
    model = replace(model, effects=None)
    sequences, refs, nodes = list_contexts(model.k)
    sequence = encode_bases(b"".join(sequences).decode())
    positions = np.arange(model.k // 2, len(sequence), model.k)
    context_prior = RatePrior(model)
    rates_per_site = sum(
        context_prior.get_relative_rates(sequence, positions, (refs + step) % 4) for step in (1, 2, 3)
    )
    assert np.average(rates_per_site, weights=model.get_leaf_sites()[refs, nodes]) == pytest.approx(3)

    rates = prior.get_relative_rates(
        encode_bases("TTTACGTAAACAAA" + "CA" * 200), [4, 5, 10], encode_bases("TAT")
    )
    cpg_rate, reverse_strand_cpg_rate, non_cpg_rate = rates
    assert cpg_rate == reverse_strand_cpg_rate > 8 * non_cpg_rate
    assert load_prior("flat").get_relative_rates(encode_bases("ACG"), [1], encode_bases("T")) == np.ones(1)


def test_consensus_keeps_only_the_leaf_shifts_that_all_populations_share():
    generator = np.random.default_rng(0)
    substitution_type = 5
    shifted_leaves = np.array([0, 20, 40])
    tables = []
    for rate_ratios in ([2, 2, 3], [2, 2, 2], [2, 1, 0.5]):
        true_rates = np.full((6, 64), 1e-3)
        true_rates[substitution_type, shifted_leaves] *= rate_ratios
        tables.append(draw_counts(np.full((2, 64), 10**7), true_rates, generator))

    model = build_consensus_model(
        fit_model(sum(tables[1:], tables[0])), [fit_model(table) for table in tables]
    )

    leaf_rates = model.get_column("p_mean", 4)[substitution_type]
    assert leaf_rates[shifted_leaves] / leaf_rates[shifted_leaves + 1] == pytest.approx([2, 1, 1], rel=0.05)
