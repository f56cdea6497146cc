"""The probability that a fragment shows a site's ALT allele by error."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.sites import SiteArray, count_other_fragments
from smalti.alignment.variant_arrays import get_length_changes, is_snv
from smalti.calling.sample.error_rates import ErrorRates
from smalti.calling.sample.indel_statistics import (
    MIN_MISCOUNTED_LENGTH,
    classify_repeats,
    count_steps,
    is_indel_error,
)
from smalti.calling.sample.statistics import F1R2, F2R1

# Shapes of the gamma distribution of a site's error rate, relative to its context's. Damage varies more.
_ERROR_GAMMA_SHAPE = 2.0
_DAMAGE_GAMMA_SHAPE = 0.7
_REALIGNED_GAMMA_SHAPE = 0.7
_MAX_OTHER_ERROR_COUNT = 4  # fragments with neither REF nor ALT; any more may be a third allele
_MIN_DAMAGE_RATIO = 3  # between the error rates of the two orientations
_MIN_ERROR_SCALE = 0.25  # recalibration lowers a base quality's error probability to this fraction at most
_MIN_REPORTED_ERROR = 1e-10  # for a site with no depth
_TYPICAL_BASE_QUALITY = 30  # for an indel or MNV with no ALT fragment, as in a parent of its carrier

# Where many fragments match neither allele, there is another germline allele. If ALT or its tract is long,
# stutter and misalignment make some of that allele's fragments resemble ALT.
_MIN_TEMPLATE_VAF = 0.2
_MIN_COMPLEX_LENGTH = 5
_MISALIGNED_FRACTION = 0.05
_MAX_ERROR_RATE = 0.25

# The errors of long reads cluster at few sites. In real reads of both platforms, the SNVs with two ALT reads
# are 2 to 5% of those with one, over ten times as many as a uniform rate gives.
_LONG_READ_SNV_GAMMA_SHAPE = 0.1
_LONG_READ_MULTIBASE_GAMMA_SHAPE = 0.3
# With these floors, three ALT reads of 30 never pass.
_MIN_LONG_READ_SNV_ERROR = 3e-5
_MIN_LONG_READ_REALIGNED_ERROR = 1e-5
_MIN_LONG_READ_ERROR_SCALE = 0.5  # of the sample's rate, at the highest base qualities
_REVERSE_ERROR_RATIO = 2  # of the errors that turn ALT into REF, to the mean rate of the opposite


class SiteErrors(NamedTuple):
    """Error probabilities per fragment. Each array has one element for each site.

    Attributes:
        f1r2: For the ALT fragments in F1R2 orientation; `f2r1` likewise.
        mean: The probability that another fragment would have been misread as ALT.
        gamma_shape: Of the distribution of the site's true rate around these; lower is more variable.
        phase: The probability that a fragment contradicts the haplotype of a heterozygous allele.
        false_phase: The probability that the haplotypes carry no information at all.
    """

    f1r2: NDArray[np.float64]
    f2r1: NDArray[np.float64]
    mean: NDArray[np.float64]
    gamma_shape: NDArray[np.float64]
    phase: NDArray[np.float64]
    false_phase: NDArray[np.float64]

    def select_sites(self, mask: NDArray[np.bool_]) -> "SiteErrors":
        """Return the errors of the sites that `mask` selects."""
        return SiteErrors._make(values[mask] for values in self)


class _AlleleErrors(NamedTuple):
    """The fields of `SiteErrors` that depend on the type of the variant."""

    f1r2: NDArray[np.float64]
    f2r1: NDArray[np.float64]
    mean: NDArray[np.float64]
    gamma_shape: NDArray[np.float64]


def _compute_snv_errors(sites: SiteArray, error_rates: ErrorRates) -> _AlleleErrors:
    """Recalibrate the base qualities of SNVs by the sample's empirical rate in each context.

    A rate below the mean that the base qualities report scales the probability down. An excess is DNA
    damage, which is independent of base quality and is therefore added.
    """
    reported_mean = np.maximum(sites["error"].astype(float), _MIN_REPORTED_ERROR)
    reported_error = 10 ** (-sites["alt_quality"].astype(float) / 10) / 3
    empirical_rates = error_rates.look_up_rates(sites)
    scale = np.clip(empirical_rates / reported_mean, _MIN_ERROR_SCALE, 1)
    errors = reported_error * scale + np.maximum(empirical_rates - reported_mean, 0)
    is_damaged = errors.max(axis=0) > _MIN_DAMAGE_RATIO * errors.min(axis=0)
    context_errors = _AlleleErrors(
        f1r2=errors[F1R2],
        f2r1=errors[F2R1],
        mean=np.maximum(
            error_rates.orientation_fractions @ empirical_rates, _MIN_ERROR_SCALE * reported_mean
        ),
        gamma_shape=np.where(is_damaged, _DAMAGE_GAMMA_SHAPE, _ERROR_GAMMA_SHAPE),
    )
    return _condition_on_other_bases(context_errors, sites, error_rates)


def _condition_on_other_bases(
    errors: _AlleleErrors, sites: SiteArray, error_rates: ErrorRates
) -> _AlleleErrors:
    """Update the gamma distribution of each SNV's error rate by the excess of the two other non-REF bases."""
    expected_count = sites["depth"] * error_rates.sum_other_rates(sites)
    other_count = count_other_fragments(sites)
    excess_count = np.clip(other_count - expected_count, 0, _MAX_OTHER_ERROR_COUNT)
    scale = 1 + excess_count / (errors.gamma_shape + expected_count)
    return _AlleleErrors(
        scale * errors.f1r2, scale * errors.f2r1, scale * errors.mean, errors.gamma_shape + excess_count
    )


def _compute_long_read_snv_errors(sites: SiteArray, error_rates: ErrorRates) -> _AlleleErrors:
    """Return the sample's rates by strand, context and homopolymer length, which base qualities barely lower.

    Long reads report qualities of up to 93, which misalignment makes meaningless. In a tandem repeat where
    many reads have a gap, misalignment gives part of one haplotype the same substitution.
    """
    empirical_rates = np.maximum(
        error_rates.look_up_rates(sites), error_rates.by_homopolymer[sites["repeat_length"]]
    )
    empirical_rates = np.maximum(empirical_rates, _MISALIGNED_FRACTION * (sites["repeat_unit_length"] > 0))
    reported_error = 10 ** (-sites["alt_quality"].astype(float) / 10) / 3
    errors = np.maximum(_MIN_LONG_READ_ERROR_SCALE * empirical_rates, reported_error).clip(
        min=_MIN_LONG_READ_SNV_ERROR
    )
    return _AlleleErrors(
        f1r2=errors[F1R2],
        f2r1=errors[F2R1],
        mean=(error_rates.orientation_fractions @ empirical_rates).clip(min=_MIN_LONG_READ_SNV_ERROR),
        gamma_shape=np.full(len(sites), _LONG_READ_SNV_GAMMA_SHAPE),
    )


def _compute_realigned_errors(sites: SiteArray, error_rates: ErrorRates) -> _AlleleErrors:
    """Return the errors of indels and MNVs: the sample's indel rate, plus miscalls that mimic the allele."""
    platform = error_rates.platform
    unit_classes, tract_classes = classify_repeats(
        sites["repeat_unit_length"], sites["repeat_length"], platform
    )
    length_changes = get_length_changes(sites)
    third_allele_vaf = count_other_fragments(sites) / np.maximum(sites["depth"], 1)
    has_other_template = third_allele_vaf >= _MIN_TEMPLATE_VAF
    is_complex = has_other_template & (
        np.maximum(np.abs(length_changes), sites["repeat_length"]) >= _MIN_COMPLEX_LENGTH
    )
    misalignment_rates = _MISALIGNED_FRACTION * third_allele_vaf * is_complex
    # A real variant's reads are among the errors that its rate is estimated from, so a spike-in's must be.
    is_uncounted_error = (sites["spike_in_vaf"] > 0) & is_indel_error(
        sites["alt_count"], sites["depth"], unit_classes, tract_classes, error_rates.platform
    )
    indel_rates = error_rates.indels.look_up_rates(
        unit_classes, tract_classes, length_changes, sites["alt_count"] * is_uncounted_error
    )
    alt_qualities = np.where(
        sites["alt_count"] > 0, sites["alt_quality"].astype(float), _TYPICAL_BASE_QUALITY
    )
    miscall_rates = _MIN_ERROR_SCALE * 10 ** (-alt_qualities / 10) / 3
    # One miscall at a read's end can mimic a change of one step, but rarely a longer one.
    miscall_rates /= np.sqrt(np.maximum(count_steps(length_changes, unit_classes), 1))
    rates = np.minimum(
        indel_rates * (length_changes != 0) + miscall_rates + misalignment_rates, _MAX_ERROR_RATE
    )
    shapes = np.full(len(sites), _REALIGNED_GAMMA_SHAPE)
    if platform.has_long_reads:
        # Errors in a short tract have low qualities, by which the network rejects nearly all of them.
        is_short_tract = sites["repeat_length"] < MIN_MISCOUNTED_LENGTH
        rates *= np.where(is_short_tract, _MIN_LONG_READ_ERROR_SCALE, 1)
        rates = np.maximum(rates, _MIN_LONG_READ_REALIGNED_ERROR)
        shapes[np.abs(length_changes) != 1] = _LONG_READ_MULTIBASE_GAMMA_SHAPE
    return _AlleleErrors(rates, rates, rates, shapes)


def compute_site_errors(sites: SiteArray, error_rates: ErrorRates) -> SiteErrors:
    """Return the error probabilities of counted sites of any type."""
    is_snv_site = is_snv(sites)
    platform = error_rates.platform
    compute_snv_errors = _compute_long_read_snv_errors if platform.has_long_reads else _compute_snv_errors
    errors = np.empty((len(_AlleleErrors._fields), len(sites)))
    errors[:, is_snv_site] = compute_snv_errors(sites[is_snv_site], error_rates)
    errors[:, ~is_snv_site] = _compute_realigned_errors(sites[~is_snv_site], error_rates)
    allele_errors = _AlleleErrors(*errors)
    # In a repeat, a long read has the wrong allele more often than the wrong haplotype.
    reverse_errors = _REVERSE_ERROR_RATIO * allele_errors.mean * platform.has_long_reads
    return SiteErrors(
        *allele_errors,
        phase=np.minimum(platform.phase_error_rate + reverse_errors, _MAX_ERROR_RATE),
        false_phase=np.full(len(sites), platform.false_phase_probability),
    )
