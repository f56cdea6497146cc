"""A sample's indel error rates, by repeat unit, tract length and change in length."""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.platforms import ILLUMINA, Platform
from smalti.calling.sample.indel_statistics import (
    CHANGE_COUNT,
    LONGER_DELETION,
    REPEAT_CLASS_SHAPE,
    classify_changes,
    count_steps,
)

# The prior, between PCR-free and PCR libraries. Rates are per read, for one step in one direction.
_PRIOR_UNIQUE_RATE = 5e-6
_PRIOR_MAX_SLIPPAGE_RATE = 0.03
_PRIOR_HALF_SLIPPAGE_LENGTH = 11.5  # the equivalent homopolymer length at half of that rate
_PRIOR_LONGER_RATIO = 0.5  # all changes of several steps, over those of one step

_UNIT_LENGTH_EXPONENT = 0.6
_SCALE_PSEUDOCOUNT = 2  # errors; the weight of the prior in the sample's overall scale
_CLASS_PSEUDOCOUNT = 2  # errors; the weight of the scaled prior in each class


def compute_repeat_instability(
    unit_classes: NDArray[np.intp], tract_classes: NDArray[np.intp], half_length: float
) -> NDArray[np.float64]:
    """Return a logistic function of tract length, which both slippage and polymorphism follow.

    A tract of a longer unit behaves as a shorter homopolymer.

    Args:
        half_length: The length of a homopolymer at which the result is 0.5.
    """
    equivalent_lengths = tract_classes / np.maximum(unit_classes, 1) ** _UNIT_LENGTH_EXPONENT
    return 1 / (1 + np.exp(half_length - equivalent_lengths))


class IndelErrorRates:
    """Per-read error probabilities, shrunk towards a prior curve that is scaled to the sample.

    Attributes:
        by_class: Indexed by [unit length, tract length, change].
    """

    def __init__(
        self, repeat_reads: NDArray[np.int64], indel_errors: NDArray[np.int64], platform: Platform = ILLUMINA
    ) -> None:
        """Estimate the rates from the counts of `add_indel_statistics`."""
        unit_classes, tract_classes = np.indices(REPEAT_CLASS_SHAPE)
        instability = compute_repeat_instability(unit_classes, tract_classes, _PRIOR_HALF_SLIPPAGE_LENGTH)
        one_step_rates = np.where(unit_classes, _PRIOR_MAX_SLIPPAGE_RATE * instability, _PRIOR_UNIQUE_RATE)
        one_step_rates = one_step_rates.clip(min=platform.min_indel_error_rate)
        change_ratios = np.where(np.arange(CHANGE_COUNT) < LONGER_DELETION, 1, _PRIOR_LONGER_RATIO)
        prior_rates = one_step_rates[..., None] * change_ratios
        read_counts = repeat_reads[..., None]
        # Long reads miscount homopolymers far more often than other repeats, so each has its own scale.
        for units in (slice(1, 2), slice(2, None)) if platform.has_long_reads else (slice(1, None),):
            observed_count = indel_errors[units].sum(axis=(0, 1))
            expected_count = (prior_rates * read_counts)[units].sum(axis=(0, 1))
            prior_rates[units] *= (observed_count + _SCALE_PSEUDOCOUNT) / (
                expected_count + _SCALE_PSEUDOCOUNT
            )
        self._read_counts = read_counts + _CLASS_PSEUDOCOUNT / prior_rates
        self.by_class = (indel_errors + _CLASS_PSEUDOCOUNT) / self._read_counts

    def look_up_rates(
        self,
        unit_classes: NDArray[np.intp],
        tract_classes: NDArray[np.intp],
        length_changes: NDArray[np.int64],
        added_error_counts: NDArray[np.integer] | int = 0,
    ) -> NDArray[np.float64]:
        """Return the probability that a read shows each indel by error.

        Args:
            added_error_counts: For each indel, reads to count as errors of its class in that estimate alone.
        """
        step_counts = count_steps(length_changes, unit_classes)
        # The fractions of 2, 3, 4 and more steps are 1/2, 1/6, 1/12 and so on, which sum to 1.
        fractions = 1 / np.maximum(step_counts * (step_counts - 1), 1)
        changes = classify_changes(length_changes, unit_classes)
        classes = (unit_classes, tract_classes, changes)
        return np.asarray(
            (self.by_class[classes] + added_error_counts / self._read_counts[classes]) * fractions
        )
