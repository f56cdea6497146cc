"""The prior rates of indels and MNVs, relative to the genome-wide mean rate of one specific substitution."""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.sites import SiteArray
from smalti.alignment.variant_arrays import get_length_changes
from smalti.calling.sample.indel_error_rates import compute_repeat_instability
from smalti.calling.sample.indel_statistics import classify_repeats, count_steps
from smalti.rates.prior import RatePrior

# From the heterozygous indels in 3.5 Mb of real genomes, where a substitution has 2.3e-4.
_UNIQUE_INDEL_RATE = 0.05  # of one base, outside tandem repeats
_MAX_REPEAT_INDEL_RATE = 650.0  # of one unit, in a long tract
_HALF_POLYMORPHIC_LENGTH = 10.5  # the equivalent homopolymer length at half of that rate
_STEP_COUNT_EXPONENT = 1.2
_MNV_RATE = 0.005

_MAX_MOSAIC_RATE = 1.0
"""Slippage in a polymerase mimics slippage in a cell, so this caps the rate in a long tract."""


def estimate_germline_rates(sites: SiteArray) -> NDArray[np.float64]:
    """Return the relative rate at which each indel or MNV is heterozygous."""
    unit_classes, tract_classes = classify_repeats(sites["repeat_unit_length"], sites["repeat_length"])
    instability = compute_repeat_instability(unit_classes, tract_classes, _HALF_POLYMORPHIC_LENGTH)
    one_step_rates = np.where(unit_classes, _MAX_REPEAT_INDEL_RATE * instability, _UNIQUE_INDEL_RATE)
    step_counts = np.maximum(count_steps(get_length_changes(sites), unit_classes), 1)
    is_pure_indel = sites["repeat_unit_length"] > 0
    return np.where(is_pure_indel, one_step_rates, _MNV_RATE) / step_counts**_STEP_COUNT_EXPONENT


def estimate_mosaic_rates(rate_prior: RatePrior, sites: SiteArray) -> NDArray[np.float64]:
    """Return the relative rate at which each indel or MNV is mosaic. No other prior depends on it."""
    unit_lengths = sites["repeat_unit_length"]
    rates = rate_prior.get_relative_indel_rates(
        get_length_changes(sites), unit_lengths, sites["repeat_length"]
    )
    return np.where(unit_lengths > 0, np.minimum(rates, _MAX_MOSAIC_RATE), _MNV_RATE)
