"""A model of the probability that a variant is called, by depth and VAF, fitted to a sample's spike-ins.

A variant passes if its ALT count is far enough above sequencing error, far enough below a heterozygous
variant's, and nothing else rejects it. Both distances are z-scores, which carry over between depths. So a few
hundred spike-ins give the sensitivity of every target, including those that none of them fell in.

Sites differ in their error rate and in the fraction of their reads that count. A prediction averages over all
of the spike-ins' sites, so that the few hard ones count at every VAF.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]

VAF_GRID = np.concatenate([np.arange(3, 30), np.arange(30, 100, 2), np.arange(100, 501, 5)]) / 1000
"""The VAFs at which sensitivity is computed, and so the values that a limit of detection can take."""

_DEPTH_CLASSES_PER_DOUBLING = 16
DEPTH_CLASS_COUNT = 20 * _DEPTH_CLASSES_PER_DOUBLING
"""Depths up to a million reads, in steps of 4%."""

MIN_SPIKE_IN_COUNT = 20
"""With fewer, the fit would reflect its prior and not the sample."""

SPIKE_IN_RESULT_DTYPE = np.dtype(
    [
        ("vaf", "f4"),  # as requested
        ("read_depth", "f4"),  # well-mapped reads, as in the depth track
        ("depth", "i4"),  # high-quality fragments
        ("alt_count", "i4"),
        ("error_rate", "f4"),  # of the ALT allele, according to the count model
        ("error_shape", "f4"),  # of the gamma distribution of that rate
        ("ploidy", "u1"),
        ("is_snv", "?"),
        ("is_pass", "?"),
        ("is_in_mask", "?"),  # the bundled mask
        ("passes_in_mask", "?"),  # whether it would pass there
    ]
)

type SpikeInResultArray = NDArray[np.void]
"""An array of SPIKE_IN_RESULT_DTYPE."""

_MIN_ERROR_RATE = 1e-7
_ERROR_CLASSES_PER_DOUBLING = 2

_HETEROZYGOUS_VAF = 0.5
_HAPLOID_Z_SCORE = 100.0
"""Takes the place of the distance from a heterozygous variant, where there can be none."""

_ALT_COUNTS = np.unique(np.append(0, 1.01 ** np.arange(1400)).astype(int))
"""The nodes of a sum over ALT counts: every count to 100, and then steps of 1%."""

_LOG_STEPS = np.log(np.gradient(_ALT_COUNTS))

_MAX_ITERATIONS = 60
_MIN_STEP_SIZE = 1e-3
_MIN_IMPROVEMENT = 1e-3  # nats
_DERIVATIVE_STEP = 1e-5
_MIN_PROBABILITY = 1e-3
"""Bounds the influence of one spike-in that the model cannot explain."""


class _Parameters[Value](NamedTuple):
    """Each criterion is a mixture of two logistic steps in a z-score, as sites differ in noise and phase."""

    plateau_logit: Value  # of passing where the counts are decisive
    error_threshold: Value
    error_log_width: Value
    noisy_threshold: Value
    noisy_fraction_logit: Value
    heterozygous_threshold: Value
    heterozygous_log_width: Value
    phased_threshold: Value
    phased_fraction_logit: Value


def _compute_logit(probabilities: FloatArray | float) -> FloatArray:
    return np.asarray(np.log(probabilities / (1 - probabilities)))


def _compute_logistic(values: FloatArray) -> FloatArray:
    return (1 + np.tanh(values / 2)) / 2


# The normal prior. Its main thresholds are where the default priors of the count model put them.
_PRIOR_MEANS = np.array(
    _Parameters(
        _compute_logit(0.9),
        6.3,
        np.log(0.4),
        9.0,
        _compute_logit(0.1),
        4.8,
        np.log(0.4),
        3.0,
        _compute_logit(0.2),
    )
)
_PRIOR_DEVIATIONS = np.array(_Parameters(2.0, 2.0, 0.7, 3.0, 1.5, 2.0, 0.7, 2.0, 1.5))


def classify_depths(depths: NDArray[np.floating]) -> NDArray[np.intp]:
    """Return the class of each depth, below DEPTH_CLASS_COUNT."""
    return np.minimum(
        _round_logarithms(np.maximum(depths, 1), _DEPTH_CLASSES_PER_DOUBLING), DEPTH_CLASS_COUNT - 1
    )


def _compute_relative_entropy(counts: NDArray[np.number], means: NDArray[np.number]) -> FloatArray:
    """Return `counts * log(counts / means)`, which is 0 for a count of 0."""
    return np.asarray(counts * np.log(np.where(counts > 0, counts, means) / means))


def _compute_signed_root(deviances: FloatArray, differences: NDArray[np.number]) -> FloatArray:
    return np.asarray(np.sign(differences) * np.sqrt(np.maximum(deviances, 0)))


def _compute_distances(
    alt_counts: NDArray[np.number],
    depths: NDArray[np.number],
    error_rates: NDArray[np.floating],
    error_shapes: NDArray[np.floating],
    ploidy: NDArray[np.integer] | int,
) -> tuple[FloatArray, FloatArray]:
    """Return the z-scores above sequencing error and below a heterozygous variant. The arguments broadcast.

    Each is the signed root of a deviance: from a negative binomial, and from a binomial distribution.
    """
    depths = np.maximum(depths, 1.0)
    error_means = depths * np.maximum(error_rates, _MIN_ERROR_RATE)
    error_deviances = 2 * (
        _compute_relative_entropy(alt_counts, error_means)
        - _compute_relative_entropy(alt_counts + error_shapes, error_means + error_shapes)
    )
    heterozygous_means = depths * _HETEROZYGOUS_VAF
    heterozygous_deviances = 2 * (
        _compute_relative_entropy(alt_counts, heterozygous_means)
        + _compute_relative_entropy(depths - alt_counts, depths - heterozygous_means)
    )
    heterozygous_distances = _compute_signed_root(heterozygous_deviances, heterozygous_means - alt_counts)
    return (
        _compute_signed_root(error_deviances, alt_counts - error_means),
        np.where(ploidy == 1, _HAPLOID_Z_SCORE, heterozygous_distances),
    )


def _compute_pass_probabilities(values: FloatArray, distances: tuple[FloatArray, FloatArray]) -> FloatArray:
    """Evaluate the model. The first axis of `values` is the parameter, and any others broadcast."""
    parameters = _Parameters(*values)
    error_distances, heterozygous_distances = distances
    error_width = np.exp(parameters.error_log_width)
    heterozygous_width = np.exp(parameters.heterozygous_log_width)
    noisy_fraction = _compute_logistic(parameters.noisy_fraction_logit)
    phased_fraction = _compute_logistic(parameters.phased_fraction_logit)
    exceeds_error = (1 - noisy_fraction) * _compute_logistic(
        (error_distances - parameters.error_threshold) / error_width
    )
    exceeds_error += noisy_fraction * _compute_logistic(error_distances - parameters.noisy_threshold)
    is_subclonal = (1 - phased_fraction) * _compute_logistic(
        (heterozygous_distances - parameters.heterozygous_threshold) / heterozygous_width
    )
    is_subclonal += phased_fraction * _compute_logistic(
        (heterozygous_distances - parameters.phased_threshold) / heterozygous_width
    )
    return np.asarray(_compute_logistic(parameters.plateau_logit) * exceeds_error * is_subclonal)


def _fit_parameters(spike_ins: SpikeInResultArray, is_pass: NDArray[np.bool_]) -> FloatArray:
    """Return the posterior mode, by Fisher scoring with step halving."""
    distances = _compute_distances(
        *(spike_ins[name] for name in ("alt_count", "depth", "error_rate", "error_shape", "ploidy"))
    )
    prior_precisions = _PRIOR_DEVIATIONS**-2

    def predict(values: FloatArray) -> FloatArray:
        return _MIN_PROBABILITY + (1 - 2 * _MIN_PROBABILITY) * _compute_pass_probabilities(values, distances)

    def compute_log_posterior(values: FloatArray) -> float:
        probabilities = predict(values)
        log_likelihood = np.log(np.where(is_pass, probabilities, 1 - probabilities)).sum()
        return float(log_likelihood - prior_precisions @ (values - _PRIOR_MEANS) ** 2 / 2)

    values = _PRIOR_MEANS
    for _ in range(_MAX_ITERATIONS):
        probabilities = predict(values)
        displaced_values = values[:, None] + _DERIVATIVE_STEP * np.eye(len(values))
        jacobian = (predict(displaced_values[..., None]) - probabilities) / _DERIVATIVE_STEP
        weighted_jacobian = jacobian / (probabilities * (1 - probabilities))
        gradient = weighted_jacobian @ (is_pass - probabilities) - prior_precisions * (values - _PRIOR_MEANS)
        step = np.linalg.solve(weighted_jacobian @ jacobian.T + np.diag(prior_precisions), gradient)
        log_posterior = compute_log_posterior(values)
        while (improvement := compute_log_posterior(values + step) - log_posterior) < 0:
            step /= 2
            if np.abs(step).max() < _MIN_STEP_SIZE:
                return values
        values = values + step
        if improvement < _MIN_IMPROVEMENT:
            break
    return values


def _round_logarithms(values: NDArray[np.floating], steps_per_doubling: int) -> NDArray[np.intp]:
    return np.rint(steps_per_doubling * np.log2(values)).astype(np.intp)


class SensitivityModel:
    """The sensitivity to one type of variant in one sample."""

    def __init__(self, spike_ins: SpikeInResultArray, is_pass: NDArray[np.bool_]) -> None:
        """Fit the model to the outcomes of at least MIN_SPIKE_IN_COUNT spike-ins at callable bases."""
        self._values = _fit_parameters(spike_ins, is_pass)
        expected_alt_count = (spike_ins["vaf"] * spike_ins["depth"]).sum()
        self._alt_yield = min((spike_ins["alt_count"].sum() + 1) / (expected_alt_count + 1), 1.0)
        # Overlapping mates, low qualities and long repeats make fragments fewer than reads.
        depth_ratios = np.maximum(spike_ins["depth"], 1) / spike_ins["read_depth"]
        self._class_offsets, offset_indexes = np.unique(
            _round_logarithms(depth_ratios, _DEPTH_CLASSES_PER_DOUBLING), return_inverse=True
        )
        errors = np.column_stack(
            [np.maximum(spike_ins["error_rate"], _MIN_ERROR_RATE), spike_ins["error_shape"]]
        )
        error_classes, error_indexes = np.unique(
            _round_logarithms(errors, _ERROR_CLASSES_PER_DOUBLING), axis=0, return_inverse=True
        )
        self._error_rates, self._error_shapes = 2 ** (error_classes.T / _ERROR_CLASSES_PER_DOUBLING)
        # The fraction of the sites in each pair of a class of depth ratio and a class of error.
        self._site_weights = np.zeros((len(self._class_offsets), len(error_classes)))
        np.add.at(self._site_weights, (offset_indexes, error_indexes), 1 / len(spike_ins))
        self._curves: dict[tuple[int, int], FloatArray] = {}

    def _compute_curves(self, fragment_count: int, ploidy: int) -> FloatArray:
        """Return the sensitivity by VAF_GRID and class of error, averaged over the binomial ALT count."""
        if (fragment_count, ploidy) not in self._curves:
            count_indexes = slice(np.searchsorted(_ALT_COUNTS, fragment_count, side="right"))
            alt_counts = _ALT_COUNTS[count_indexes]
            log_weights = np.outer(_compute_logit(self._alt_yield * VAF_GRID), alt_counts)
            log_weights += _LOG_STEPS[count_indexes] - [
                math.lgamma(count + 1) + math.lgamma(fragment_count - count + 1)
                for count in alt_counts.tolist()
            ]
            weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
            weights /= weights.sum(axis=1, keepdims=True)
            distances = _compute_distances(
                alt_counts[1:, None], np.array(fragment_count), self._error_rates, self._error_shapes, ploidy
            )
            pass_probabilities = _compute_pass_probabilities(self._values, distances)
            self._curves[fragment_count, ploidy] = weights[:, 1:] @ pass_probabilities
        return self._curves[fragment_count, ploidy]

    def predict(self, depth_class: int, ploidy: int) -> FloatArray:
        """Return the sensitivity at each of VAF_GRID, for a class from `classify_depths`."""
        # Rounding to the depth classes lets neighbouring classes share curves.
        fragment_classes = np.clip(depth_class + self._class_offsets, 0, DEPTH_CLASS_COUNT - 1)
        fragment_counts = np.rint(2 ** (fragment_classes / _DEPTH_CLASSES_PER_DOUBLING)).astype(int)
        curves = [
            self._compute_curves(count, ploidy) @ weights
            for count, weights in zip(fragment_counts.tolist(), self._site_weights, strict=True)
        ]
        return np.asarray(np.sum(curves, axis=0))


def find_vaf_range(sensitivities: FloatArray, min_sensitivity: float) -> tuple[float | None, float | None]:
    """Return the lowest and the highest VAF of VAF_GRID that reach `min_sensitivity`; None if none does."""
    vafs = VAF_GRID[sensitivities >= min_sensitivity].tolist()
    return min(vafs, default=None), max(vafs, default=None)
