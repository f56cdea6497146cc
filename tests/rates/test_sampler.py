"""The sampler against numerical integration, and against the Baymer paper's sampler."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, special, stats

from smalti.rates.contexts import MUTATION_TYPES
from smalti.rates.counts import CountTable
from smalti.rates.inference import fit, vector_math
from smalti.rates.inference.alpha import draw_alpha
from smalti.rates.inference.fit import SLAB_SD, SPIKE_SD, FitOptions, fit_model
from smalti.rates.inference.leaves import integrate_leaves
from smalti.rates.inference.level import SLAB, LevelData
from smalti.rates.inference.likelihood import Binomial, compute_log_reference, evaluate_likelihood
from smalti.rates.inference.proposals import draw_random_pool
from smalti.rates.inference.sampler import sample_nodes
from smalti.rates.inference.summaries import (
    SUMMARY_COLUMNS,
    compute_split_rhat,
    estimate_effective_size,
    find_quantile,
)
from tests.rates.plain_sampler import sample_tree
from tests.rates.support import simulate_counts

COMPONENT_VARIANCES = np.square([SPIKE_SD, SLAB_SD])
COLUMNS = (*SUMMARY_COLUMNS, "p_lo", "p_hi")
ALPHA_GRID = (np.arange(2000) + 0.5) / 2000


def build_rate_grid(min_rate, max_rate, point_count):
    """Return probabilities that are evenly spaced in logit, and the width of each in `log p`."""
    logits = np.linspace(special.logit(min_rate), special.logit(max_rate), point_count)
    return special.expit(logits), special.expit(-logits) * (logits[1] - logits[0])


def compute_grid_mass(site_count, mutation_count, prior_means, variances=COMPONENT_VARIANCES):
    """Return a grid of rates, and prior times likelihood on it as (prior mean, component, point)."""
    rates, widths = build_rate_grid(1e-9, 1 - 1e-9, 40_000)
    log_likelihood = stats.binom.logpmf(mutation_count, site_count, rates)
    prior = stats.norm.pdf(np.log(rates), prior_means[:, None, None], np.sqrt(variances)[:, None])
    return rates, prior * np.exp(log_likelihood - log_likelihood.max()) * widths


def compute_alpha_posterior(evidence, sparsity=1):
    """From `evidence` (parent, node, component), return alpha's posterior and each node's likelihood."""
    node_likelihoods = evidence[..., :1] * (1 - ALPHA_GRID) + evidence[..., 1:] * ALPHA_GRID
    log_mass = np.log(node_likelihoods).sum(axis=1) + (sparsity - 1) * np.log1p(-ALPHA_GRID)
    return special.softmax(log_mass, axis=1), node_likelihoods


def assert_matches_posterior(summary, rates, mass, parent_log_rates, expected_pip):
    """Compare `summary` with the exact posterior `mass`, which is (parent, point of `rates`)."""
    mass = mass / mass.sum()
    for name, values in (("p", rates[None]), ("phi", np.log(rates) - parent_log_rates[:, None])):
        mean = (mass * values).sum()
        sd = np.sqrt((mass * (values - mean) ** 2).sum())
        assert summary[f"{name}_mean"] == pytest.approx(mean, abs=0.05 * sd)
        assert summary[f"{name}_sd"] == pytest.approx(sd, rel=0.1)
    bound_probabilities = np.interp([summary["p_lo"], summary["p_hi"]], rates, mass.sum(axis=0).cumsum())
    assert bound_probabilities == pytest.approx([0.025, 0.975], abs=0.007)
    assert summary["pip"] == pytest.approx(expected_pip, abs=0.015)


def sample_level(level, alphas, seed=0):
    """Return summaries by column name, as (type, node)."""
    type_count, node_count = level.mutations.shape
    summaries = np.empty((type_count, node_count, len(COLUMNS)))
    pool = draw_random_pool(node_count, len(alphas), np.random.default_rng(seed))
    no_draws = np.empty((0, 0, 0), np.float32)
    sample_nodes(level, np.arange(node_count), alphas, pool, np.array([0.025, 0.975]), summaries, no_draws)
    return dict(zip(COLUMNS, summaries.transpose(2, 0, 1), strict=True))


def build_level(sites, mutations, parent_draws, centre=0.0, centre_variance=0.0):
    mutations = np.array(mutations, float)
    return LevelData(
        sites=np.array(sites, float),
        mutations=mutations,
        parent_draws=np.ascontiguousarray(parent_draws, np.float32),
        centres=np.full(mutations.shape, centre),
        variances=np.tile(COMPONENT_VARIANCES + centre_variance, (*mutations.shape, 1)),
    )


def standardise_draws(draws):
    return stats.zscore(draws, ddof=1).astype(np.float32)


@pytest.mark.parametrize(
    ("site_count", "mutation_count", "parent_rate", "centre", "centre_variance"),
    [
        pytest.param(0, 0, 1e-3, 0, 0, id="no sites"),
        pytest.param(5000, 0, 1e-3, 0, 0, id="no mutations"),
        pytest.param(30, 1, 1e-3, 0, 0, id="one mutation"),
        pytest.param(20_000, 35, 1e-3, 0, 0, id="bimodal"),
        pytest.param(10**6, 1000, 1e-3, 0, 0, id="no shift"),
        pytest.param(10**5, 5000, 1e-3, 0, 0, id="50-fold shift"),
        pytest.param(200, 197, 0.8, 0, 0, id="nearly saturated"),
        pytest.param(50, 50, 0.9, 0, 0, id="saturated"),
        pytest.param(0, 0, 0.9, 0, 0, id="no sites under a saturated parent"),
        pytest.param(20_000, 35, 1e-3, 0.3, 0.01, id="uncertain centre"),
    ],
)
def test_node_matches_numerical_integration(site_count, mutation_count, parent_rate, centre, centre_variance):
    alpha = 0.2
    parent_log_rates = np.log(parent_rate) + 0.03 * stats.norm.ppf((np.arange(20) + 0.5) / 20)
    parent_draws = np.random.default_rng(0).choice(parent_log_rates, (1, 1, 20_000))
    level = build_level([site_count], [[mutation_count]], parent_draws, centre, centre_variance)
    summary = {name: values[0, 0] for name, values in sample_level(level, np.full(20_000, alpha)).items()}

    variances = COMPONENT_VARIANCES + centre_variance
    rates, mass = compute_grid_mass(site_count, mutation_count, parent_log_rates + centre, variances)
    mass *= np.array([1 - alpha, alpha])[:, None]
    # Children do not update their parent, so each parent value keeps an equal weight.
    mass /= mass.sum(axis=(1, 2), keepdims=True)
    expected_pip = mass[:, SLAB].sum() / len(parent_log_rates)
    assert_matches_posterior(summary, rates, mass.sum(axis=1), parent_log_rates, expected_pip)


def test_leaf_quadrature_matches_numerical_integration_unless_it_declines():
    # Each group of four siblings shares a parent: its rate, then each child's sites and mutations.
    families = [
        (1e-3, [(0, 0), (5000, 0), (30, 1), (20_000, 35)]),
        (1e-3, [(10**6, 1000), (10**5, 5000), (3000, 12), (10**5, 20)]),
        (0.8, [(200, 197), (50, 50), (0, 0), (2000, 1650)]),
    ]
    rng = np.random.default_rng(0)
    # Heavy tails, as under a parent that may be in the slab.
    deviations = 0.04 * stats.t(3).ppf((np.arange(40) + 0.5) / 40)
    parent_log_rates = np.log([rate for rate, _ in families])[:, None] + deviations
    sites, mutations = np.concatenate([children for _, children in families]).T
    level = build_level(
        sites, [mutations], rng.permutation(parent_log_rates.repeat(25, 1), 1)[None], 0.02, 0.001
    )
    alphas = np.repeat([0.05, 0.3], 500)
    summaries = np.empty((len(sites), len(COLUMNS)))
    is_accurate = integrate_leaves(level, slice(0, len(sites)), alphas, np.array([0.025, 0.975]), summaries)

    assert is_accurate.tolist() == [True] * 8 + [False] * 3 + [True]
    for node in np.flatnonzero(is_accurate):
        parent_values = parent_log_rates[node // 4]
        rates, mass = compute_grid_mass(
            sites[node], mutations[node], parent_values + 0.02, COMPONENT_VARIANCES + 0.001
        )
        priors = np.array([[1 - alpha, alpha] for alpha in np.unique(alphas)])
        mass *= ((1 / (mass.sum(axis=2) @ priors.T)) @ priors)[:, :, None]
        summary = dict(zip(COLUMNS, summaries[node], strict=True))
        assert_matches_posterior(
            summary, rates, mass.sum(axis=1), parent_values, mass[:, SLAB].sum() / mass.sum()
        )
        slab_mean = np.average(np.log(rates), weights=mass[:, SLAB].sum(axis=0))
        assert summary["log_p_slab_mean"] == pytest.approx(slab_mean, abs=0.02 * summary["log_p_slab_sd"])


def test_integrated_leaves_agree_with_sampled_ones_and_have_their_parents_diagnostics(monkeypatch):
    counts, _ = simulate_counts(5, sites=20_000)
    counts.mutations[0, :2, 1] = counts.sites[0, :2]
    sampled = fit_model(counts, types=MUTATION_TYPES[:1])
    monkeypatch.setattr(fit, "_MIN_QUADRATURE_LEVEL", 5)
    integrated = fit_model(counts, types=MUTATION_TYPES[:1])

    np.testing.assert_array_equal(integrated.get_column("p_mean", 4), sampled.get_column("p_mean", 4))
    differences = (integrated.get_column("p_mean", 5) - sampled.get_column("p_mean", 5))[0]
    z_scores = differences / sampled.get_column("p_sd", 5)[0]
    # The saturated leaves are still sampled.
    assert not z_scores[:2].any()
    assert 0 < np.median(abs(z_scores)) < 0.04
    for name in ("ess", "rhat"):
        parent_values = integrated.get_column(name, 4)[0].repeat(4)
        np.testing.assert_array_equal(integrated.get_column(name, 5)[0, 4:], parent_values[4:])


@pytest.mark.parametrize(
    ("site_count", "mutation_counts", "parent_rates"),
    [(5000, (3, 20), (1e-3, 2e-3)), (60, (9, 50), (0.1, 0.7))],
)
def test_multinomial_types_match_numerical_integration(site_count, mutation_counts, parent_rates):
    alpha = 0.3
    parent_log_rates = np.log(parent_rates)
    parent_draws = np.tile(parent_log_rates[:, None, None], 200_000)
    level = build_level([site_count], np.array(mutation_counts)[:, None], parent_draws)
    summaries = sample_level(level, np.full(200_000, alpha))

    rates, widths = build_rate_grid(1e-5, 0.999, 2000)
    weights = np.array([1 - alpha, alpha])[:, None]
    component_sds = np.sqrt(COMPONENT_VARIANCES)[:, None]
    type_masses = [
        weights * stats.norm.pdf(np.log(rates), parent_log_rate, component_sds) * rates**count * widths
        for parent_log_rate, count in zip(parent_log_rates, mutation_counts, strict=True)
    ]
    unmutated_likelihood = np.maximum(1 - rates - rates[:, None], 0) ** (site_count - sum(mutation_counts))
    for type_index in range(2):
        mass = type_masses[type_index] * (unmutated_likelihood @ type_masses[1 - type_index].sum(axis=0))
        summary = {name: values[type_index, 0] for name, values in summaries.items()}
        expected_pip = mass[SLAB].sum() / mass.sum()
        assert_matches_posterior(
            summary, rates, mass.sum(axis=0)[None], parent_log_rates[type_index, None], expected_pip
        )


@pytest.mark.parametrize("sparsity", [1, 16])
def test_alpha_matches_numerical_integration_with_empty_contexts(sparsity):
    rng = np.random.default_rng(0)
    parent_log_rates = np.log([1e-3])
    sites = rng.choice([0, 300, 3000, 30_000], 64)
    mutations = rng.binomial(sites, 1e-3 * np.exp(rng.normal(0, SLAB_SD, 64) * (rng.random(64) < 0.3)))
    alphas = draw_alpha(
        [build_level(sites, [mutations], np.full((1, 16, 4000), parent_log_rates))], sparsity, rng
    )

    node_grids = [
        compute_grid_mass(*counts, parent_log_rates) for counts in zip(sites, mutations, strict=True)
    ]
    posterior, _ = compute_alpha_posterior(
        np.stack([mass.sum(axis=2) for _, mass in node_grids], axis=1), sparsity
    )
    cumulative_mass = posterior[0].cumsum()
    assert stats.kstest(alphas, lambda alpha: np.interp(alpha, ALPHA_GRID, cumulative_mass)).statistic < 0.03


def test_two_level_fit_matches_numerical_integration():
    sites = np.array([40_000, 9000, 500, 0])
    mutations = np.array([38, 14, 4, 0])
    counts = CountTable.zeros(2)
    counts.sites[0] = sites
    counts.mutations[0, :, 1] = mutations
    model = fit_model(counts, FitOptions("baymer", draws=20_000), MUTATION_TYPES[:1])

    root_posterior = stats.beta(mutations.sum() + 1, sites.sum() - mutations.sum() + 1)
    assert model.get_column("p_mean", 1) == pytest.approx(root_posterior.mean(), rel=0.005)
    assert model.get_column("p_sd", 1) == pytest.approx(root_posterior.std(), rel=0.03)
    parent_log_rates = np.log(root_posterior.ppf((np.arange(100) + 0.5) / 100))
    node_grids = [
        compute_grid_mass(*node_counts, parent_log_rates)
        for node_counts in zip(sites, mutations, strict=True)
    ]
    evidence = np.stack([mass.sum(axis=2) for _, mass in node_grids], axis=1)
    alpha_posterior, node_likelihoods = compute_alpha_posterior(evidence)
    component_priors = np.column_stack([1 - ALPHA_GRID, ALPHA_GRID])
    for node, (rates, mass) in enumerate(node_grids):
        mass *= ((alpha_posterior / node_likelihoods[:, node]) @ component_priors)[:, :, None]
        summary = {name: model.get_column(name, 2)[0, node] for name in COLUMNS}
        assert_matches_posterior(
            summary, rates, mass.sum(axis=1), parent_log_rates, mass[:, SLAB].sum() / mass.sum()
        )


def test_intervals_are_calibrated_given_the_parent():
    rng = np.random.default_rng(0)
    node_count = 8000
    true_alpha = 0.1
    sites = np.exp(rng.uniform(3, 15, node_count)).round()
    true_rates = 1e-3 * np.exp(
        rng.normal(0, np.where(rng.random(node_count) < true_alpha, SLAB_SD, SPIKE_SD))
    )
    parent_draws = np.full((1, node_count // 4, 1000), np.log(1e-3))
    level = build_level(sites, [rng.binomial(sites.astype(int), true_rates)], parent_draws)
    alphas = draw_alpha([level], 1, rng)
    summaries = sample_level(level, alphas)
    assert alphas.mean() == pytest.approx(true_alpha, abs=3 * alphas.std())
    is_covered = (summaries["p_lo"] <= true_rates) & (true_rates <= summaries["p_hi"])
    assert is_covered.mean() == pytest.approx(0.95, abs=0.008)


def test_joint_fit_matches_reference_sampler():
    counts, _ = simulate_counts(3, sites=40_000, alpha=0.3)
    model = fit_model(counts, FitOptions("baymer", joint=True))
    for level, (rate_draws, _, pips) in enumerate(sample_tree(counts, 1000, 4000), 1):
        expected_means, expected_sds, expected_pips = (
            values.swapaxes(1, 2).reshape(6, -1) for values in (rate_draws.mean(0), rate_draws.std(0), pips)
        )
        z_scores = abs(model.get_column("p_mean", level) - expected_means) / expected_sds
        assert np.median(z_scores) < 0.15
        assert z_scores.max() < 1
        # The reference's shifts lag behind each redrawn parent, which slightly widens its posterior.
        assert 0.8 < np.median(model.get_column("p_sd", level) / expected_sds) < 1.1
        if level > 1:
            assert abs(model.get_column("pip", level) - expected_pips).mean() < 0.06


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_effective_size_matches_theory_for_an_autoregression(correlation):
    draws = signal.lfilter([1], [1, -correlation], np.random.default_rng(0).standard_normal(80_000))
    expected = 80_000 * (1 - correlation) / (1 + correlation)
    assert estimate_effective_size(standardise_draws(draws)) == pytest.approx(expected, rel=0.15)


@given(st.integers(0, 99), st.floats(0, 3))
def test_split_rhat_matches_the_gelman_rubin_formula(seed, offset):
    half_chains = np.random.default_rng(seed).standard_normal((8, 125))
    half_chains[:2] += offset
    within_variance = half_chains.var(axis=1, ddof=1).mean()
    between_variance = half_chains.mean(axis=1).var(ddof=1)
    expected = np.sqrt((124 / 125 * within_variance + between_variance) / within_variance)
    assert compute_split_rhat(standardise_draws(half_chains.ravel())) == pytest.approx(expected, rel=1e-4)


@given(st.integers(0, 99), st.sampled_from([0.005, 0.025, 0.5, 0.975]))
def test_quantile_matches_the_order_statistic(seed, probability):
    z_scores = standardise_draws(np.random.default_rng(seed).gamma(2, size=999))
    expected = np.sort(z_scores)[round(1000 * probability) - 1]
    assert find_quantile(z_scores, probability) == pytest.approx(expected, abs=0.003)


@given(st.floats(-590, 590))
def test_exp_and_log_are_accurate_to_twelve_digits(value):
    assert vector_math.exp(value) == pytest.approx(np.exp(value), rel=1e-12, abs=0)
    assert vector_math.log(np.exp(value)) == pytest.approx(value, abs=1e-12)


@given(st.floats(-79, 79, width=32, allow_subnormal=False))
def test_single_precision_functions_are_accurate_to_six_digits(value):
    power, excess = vector_math.exp_and_expm1(np.float32(value))
    assert (power, excess) == pytest.approx((np.exp(value), np.expm1(value)), rel=1e-6, abs=1e-37)
    if excess > -1:
        assert vector_math.log1p(np.float32(excess)) == pytest.approx(np.log1p(excess), rel=1e-6, abs=1e-37)


COUNTS = st.sampled_from([0, 1, 30, 10**4, 10**7, 10**11])


@given(COUNTS, COUNTS, st.floats(-4, 4))
def test_single_precision_likelihood_matches_double_precision(mutation_count, unmutated_count, z_score):
    reference_logit = np.log((mutation_count + 1) / (unmutated_count + 1))
    rare_count = min(mutation_count, unmutated_count) + 1
    offset = np.float32(z_score / np.sqrt(rare_count))
    point = evaluate_likelihood(Binomial(np.float32(mutation_count), np.float32(unmutated_count)), offset)

    logits = reference_logit + np.array([0, offset], float)
    log_p = special.log_expit(logits)
    log_complements = special.log_expit(-logits)
    log_likelihoods = mutation_count * log_p + (unmutated_count + 1) * log_complements
    assert compute_log_reference(float(mutation_count), float(unmutated_count)) == pytest.approx(log_p[0])
    assert point.log_likelihood == pytest.approx(
        np.diff(log_likelihoods)[0], rel=1e-6, abs=3e-6 * np.sqrt(rare_count)
    )
    assert (point.p, point.complement) == pytest.approx(np.exp([log_p[1], log_complements[1]]), rel=2e-6)
    expected_log_ratios = (np.diff(log_p)[0], np.diff(log_complements)[0])
    assert (point.log_ratio, point.complement_log_ratio) == pytest.approx(expected_log_ratios, rel=1e-5)


@pytest.mark.parametrize("rate", [1e-3, 0.5, 0.999])
def test_narrow_posteriors_keep_their_width_in_single_precision(rate):
    site_count = 10**10
    parent_draws = np.random.default_rng(0).normal(np.log(rate), 1e-4, (1, 1, 4000))
    level = build_level([site_count] * 4, [[rate * site_count] * 4], parent_draws)
    alphas = np.full(4000, 0.1)
    summaries = np.empty((4, len(COLUMNS)))
    assert integrate_leaves(level, slice(0, 4), alphas, np.array([0.025, 0.975]), summaries).all()
    sampled = sample_level(level, alphas)
    assert sampled["ess"].min() > 3000

    sd = np.sqrt(rate * (1 - rate) / site_count)
    for columns in (dict(zip(COLUMNS, summaries.T, strict=True)), sampled):
        np.testing.assert_allclose(columns["p_sd"], sd, rtol=0.05)
        for name, z_score in (("p_lo", -1.96), ("p_mean", 0), ("p_hi", 1.96)):
            np.testing.assert_allclose(columns[name], rate + z_score * sd, rtol=0, atol=0.15 * sd)
