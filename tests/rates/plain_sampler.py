"""A reference sampler: adaptive Metropolis-within-Gibbs, as the Baymer paper's Methods describe it.

The nodes of a level are independent given alpha, so each step is one array operation over all of them.
"""

import numpy as np

SPIKE_SD = 0.038194
SLAB_SD = 0.8540486
ADAPTATION_INTERVAL = 50
TARGET_ACCEPTANCE_RATE = 0.44


def compute_log_likelihood(rates, sites, mutations):
    """Compute the multinomial log likelihood. `rates` and `mutations` are (focal base, node, type)."""
    unmutated_rates = 1 - rates.sum(axis=2)
    unmutated_counts = sites - mutations.sum(axis=2)
    with np.errstate(invalid="ignore", divide="ignore"):
        log_likelihood = (mutations * np.log(rates)).sum(axis=2) + unmutated_counts * np.log(unmutated_rates)
    return np.where(unmutated_rates > 0, log_likelihood, -np.inf)


def compute_normal_log_density(values, sd):
    return -0.5 * (values / sd) ** 2 - np.log(sd)


def sample_level(sites, mutations, parent_draws, burn_in, draw_count, rng):
    """Return draws of the rates and of the shifts, as (draw, focal base, node, type), and each `pip`.

    If `parent_draws` is None this is the root, whose flat prior on `p` is `exp(phi)` on `phi = log p`.
    """
    shape = mutations.shape
    is_root = parent_draws is None
    shifts = rng.uniform(-0.7, 0.7, shape) - (3 if is_root else 0)
    in_slab = rng.random(shape) < 0.5
    alpha = rng.random()
    log_step_sizes = np.full(shape, np.log(0.1))
    acceptance_counts = np.zeros(shape)
    rate_draws = np.empty((draw_count, *shape), np.float32)
    shift_draws = np.empty((draw_count, *shape), np.float32)
    pips = np.zeros(shape)

    def compute_log_prior(type_shifts, type_index):
        if is_root:
            return type_shifts
        return compute_normal_log_density(type_shifts, np.where(in_slab[..., type_index], SLAB_SD, SPIKE_SD))

    for iteration in range(burn_in + draw_count):
        parent_rates = 1 if is_root else parent_draws[rng.integers(len(parent_draws))].repeat(4, axis=1)
        rates = parent_rates * np.exp(shifts)
        log_likelihood = compute_log_likelihood(rates, sites, mutations)
        for type_index in range(shape[2]):
            steps = np.exp(log_step_sizes[..., type_index]) * rng.standard_normal(sites.shape)
            proposed_rates = rates.copy()
            proposed_rates[..., type_index] *= np.exp(steps)
            proposed_log_likelihood = compute_log_likelihood(proposed_rates, sites, mutations)
            proposed_log_prior = compute_log_prior(shifts[..., type_index] + steps, type_index)
            with np.errstate(invalid="ignore"):
                log_ratio = proposed_log_likelihood - log_likelihood + proposed_log_prior
            log_ratio -= compute_log_prior(shifts[..., type_index], type_index)
            is_accepted = np.log(rng.random(sites.shape)) < log_ratio
            shifts[..., type_index] += steps * is_accepted
            rates[..., type_index] = np.where(
                is_accepted, proposed_rates[..., type_index], rates[..., type_index]
            )
            log_likelihood = np.where(is_accepted, proposed_log_likelihood, log_likelihood)
            acceptance_counts[..., type_index] += is_accepted

        slab_mass = alpha * np.exp(compute_normal_log_density(shifts, SLAB_SD))
        spike_mass = (1 - alpha) * np.exp(compute_normal_log_density(shifts, SPIKE_SD))
        in_slab = rng.random(shape) * (slab_mass + spike_mass) < slab_mass
        alpha = rng.beta(1 + in_slab.sum(), 1 + in_slab.size - in_slab.sum())

        if iteration >= burn_in:
            rate_draws[iteration - burn_in] = rates
            shift_draws[iteration - burn_in] = shifts
            pips += in_slab / draw_count
        elif (iteration + 1) % ADAPTATION_INTERVAL == 0:
            log_step_sizes += 2 * (acceptance_counts / ADAPTATION_INTERVAL - TARGET_ACCEPTANCE_RATE)
            acceptance_counts[:] = 0
    return rate_draws, shift_draws, pips


def get_mutations_by_type(counts):
    """Return a table's mutations as (focal base, node, type)."""
    return np.stack([np.delete(counts.mutations[ref], ref, axis=1) for ref in (0, 1)])


def sample_tree(counts, burn_in, draws, seed=0):
    """Yield the result of `sample_level` for each level."""
    rng = np.random.default_rng(seed)
    rate_draws = None
    for level in range(1, counts.k + 1):
        level_counts = counts.aggregate_to_level(level)
        mutations = get_mutations_by_type(level_counts)
        rate_draws, shift_draws, pips = sample_level(
            level_counts.sites, mutations, rate_draws, burn_in, draws, rng
        )
        yield rate_draws, shift_draws, pips
