"""A sample's number of mosaic variants, estimated from its calls and the caller's sensitivity.

Near the limit of detection, a call's observed VAF is biased upward, since only variants that were sampled
above their true VAF are called. But whether a site is called depends on its reads alone, so the calls are a
Poisson process whose likelihood needs only each call's binomial and the sensitivity at each true VAF.
EM estimates the number of variants in each bin of a VAF grid, and a Bayesian bootstrap over the calls and
the spike-ins gives the interval.

In an array with a replicate axis, replicate 0 is the point estimate and the others are bootstrap draws.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from smalti.alignment.sites import MIN_VAF
from smalti.calling.sample.detection import SPIKE_IN_VAFS

MIN_SENSITIVITY = 0.2
"""A burden covers only the VAFs at which at least this fraction of the spike-ins is detected."""

_DRAW_COUNT = 1000
# EM stops early, so that it departs from the power law only where the calls require it.
_EM_STEP_COUNT = 5
_EXPONENTIAL_QUANTILES = -np.log((np.arange(_DRAW_COUNT) + 0.5) / _DRAW_COUNT)
_JEFFREYS_PSEUDOCOUNT = 0.5
# Keeps the probit of a sensitivity finite.
_MIN_PROBABILITY = 1e-9

# The grid divides the range between consecutive spike-in VAFs into bins of equal width on a log scale.
_BINS_PER_RANGE = 4
_HETEROZYGOUS_VAF = 0.5
_KNOT_VAFS = np.array([MIN_VAF, *SPIKE_IN_VAFS, _HETEROZYGOUS_VAF])
_BIN_EDGES = np.geomspace(_KNOT_VAFS[:-1], _KNOT_VAFS[1:], _BINS_PER_RANGE + 1, axis=1)
_BIN_VAFS = np.sqrt(_BIN_EDGES[:, :-1] * _BIN_EDGES[:, 1:]).ravel()
_BIN_LOG_WIDTHS = np.diff(np.log(_BIN_EDGES)).ravel()

# The density over log VAF is proportional to VAF ** -exponent. An exponent of 0 is log-uniform, and neutral
# growth of a tissue gives 1, so the normal prior is centered between them.
_EXPONENTS = np.linspace(-2, 3, 26)
_EXPONENT_PRIOR_MEAN = 0.5
_EXPONENT_PRIOR_SD = 0.7

type VafRange = tuple[float, float]
"""The minimum and the maximum VAF."""


class SensitivityCurve(NamedTuple):
    """At each of several increasing VAFs, the number of spike-ins and the number of them that passed."""

    vafs: NDArray[np.float64]
    spike_in_counts: NDArray[np.int64]
    detected_counts: NDArray[np.int64]

    def find_detectable_range(self) -> VafRange | None:
        """Return the range of the VAFs with at least `MIN_SENSITIVITY`; None if there are fewer than two."""
        vafs = self.vafs[self.detected_counts >= MIN_SENSITIVITY * self.spike_in_counts]
        return (float(vafs[0]), float(vafs[-1])) if len(vafs) > 1 else None

    def sample_bin_sensitivities(self, rng: np.random.Generator) -> NDArray[np.float64]:
        """Return sensitivities of shape (replicate, bin), tapering to 0 at the heterozygous VAF."""
        alpha = self.detected_counts + _JEFFREYS_PSEUDOCOUNT
        beta = self.spike_in_counts - self.detected_counts + _JEFFREYS_PSEUDOCOUNT
        sensitivities = np.vstack([alpha / (alpha + beta), rng.beta(alpha, beta, (_DRAW_COUNT, len(alpha)))])
        probits = ndtri(sensitivities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
        interpolation_weights = [
            np.interp(np.log(_BIN_VAFS), np.log(self.vafs), unit_vector) for unit_vector in np.eye(len(alpha))
        ]
        taper = np.interp(_BIN_VAFS, [self.vafs[-1], _HETEROZYGOUS_VAF], [1, 0])
        return ndtr(probits @ interpolation_weights) * taper


class BootstrapEstimate(NamedTuple):
    """A point estimate and its bootstrap draws."""

    value: float
    draws: NDArray[np.float64]
    max_call_weight: float
    """The most that one additional call could add to `value`."""

    def scale_by(self, factor: float) -> "BootstrapEstimate":
        """Return the estimate of `factor` times this quantity."""
        return BootstrapEstimate(self.value * factor, self.draws * factor, self.max_call_weight * factor)

    def interval(self) -> tuple[float, float]:
        """Return the 95% interval, whose upper bound allows for one more call, like the Poisson one."""
        lower_bound = np.quantile(self.draws, 0.025)
        upper_bound = np.quantile(self.draws + self.max_call_weight * _EXPONENTIAL_QUANTILES, 0.975)
        return min(float(lower_bound), self.value), max(float(upper_bound), self.value)


def intersect_vaf_ranges(vaf_ranges: Iterable[VafRange]) -> VafRange | None:
    """Return the range that all of `vaf_ranges` contain; None if it is empty, or if there are none."""
    min_vafs, max_vafs = np.array([*vaf_ranges]).reshape(-1, 2).T
    if not len(min_vafs) or min_vafs.max() >= max_vafs.min():
        return None
    return float(min_vafs.max()), float(max_vafs.min())


def estimate_mosaic_count(
    alt_counts: NDArray[np.integer],
    depths: NDArray[np.integer],
    sensitivity: SensitivityCurve,
    vaf_range: VafRange,
    rng: np.random.Generator,
) -> BootstrapEstimate:
    """Estimate the number of mosaic variants, called or not, whose true VAF is in `vaf_range`.

    Args:
        alt_counts: The ALT fragment count of each call.
        depths: The fragment depth of each call.
        vaf_range: Two of `sensitivity.vafs`.
    """
    # Calls with the same ALT count and depth are one observation with a weight.
    (alt_counts, depths), call_counts = np.unique([alt_counts, depths], axis=1, return_counts=True)
    log_likelihoods = np.outer(alt_counts, np.log(_BIN_VAFS)) + np.outer(
        depths - alt_counts, np.log1p(-_BIN_VAFS)
    )
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
    weights = np.vstack([call_counts, rng.standard_gamma(call_counts, (_DRAW_COUNT, len(call_counts)))])
    sensitivities = sensitivity.sample_bin_sensitivities(rng)

    bin_counts = _fit_power_law(weights, likelihoods, sensitivities, rng)
    for _ in range(_EM_STEP_COUNT):
        bin_counts *= (weights / (bin_counts @ likelihoods.T)) @ likelihoods / sensitivities
    is_in_range = np.digitize(_BIN_VAFS, vaf_range) == 1
    totals = bin_counts[:, is_in_range].sum(axis=1)
    return BootstrapEstimate(float(totals[0]), totals[1:], 1 / float(sensitivities[0, is_in_range].min()))


def _fit_power_law(
    weights: NDArray[np.float64],
    likelihoods: NDArray[np.float64],
    sensitivities: NDArray[np.float64],
    rng: np.random.Generator,
) -> NDArray[np.float64]:
    """Return each replicate's maximum a posteriori power law, as unnormalized masses by bin.

    Args:
        weights: Shape (replicate, observation).
        likelihoods: Shape (observation, bin).
        sensitivities: Shape (replicate, bin).
    """
    bin_masses = _BIN_LOG_WIDTHS * _BIN_VAFS ** -_EXPONENTS[:, None]
    log_normalizers = weights.sum(axis=1, keepdims=True) * np.log(sensitivities @ bin_masses.T)
    log_likelihoods = weights @ np.log(likelihoods @ bin_masses.T) - log_normalizers
    prior_means = np.r_[
        _EXPONENT_PRIOR_MEAN, rng.normal(_EXPONENT_PRIOR_MEAN, _EXPONENT_PRIOR_SD, _DRAW_COUNT)
    ]
    log_priors = -(((_EXPONENTS - prior_means[:, None]) / _EXPONENT_PRIOR_SD) ** 2) / 2
    return bin_masses[(log_likelihoods + log_priors).argmax(axis=1)]


def average_estimates(
    estimates_by_individual: Sequence[Sequence[BootstrapEstimate]], rng: np.random.Generator
) -> BootstrapEstimate:
    """Return the mean over individuals of the mean over each individual's samples.

    An individual's samples share variants, so their errors are treated as perfectly correlated.
    """
    values = []
    draws = []
    call_weights = []
    for estimates in estimates_by_individual:
        values.append(np.mean([estimate.value for estimate in estimates]))
        draws.append(rng.permutation(np.mean([np.sort(estimate.draws) for estimate in estimates], axis=0)))
        call_weights.append(float(np.mean([estimate.max_call_weight for estimate in estimates])))
    return BootstrapEstimate(float(np.mean(values)), np.mean(draws, axis=0), max(call_weights) / len(values))
