"""What a group's other samples show about artifacts: those that they share, and those that they lack.

Unless they have one element for each site, arrays are indexed by [sample, site].
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from smalti.calling.genotyping.panel_errors import compute_recurrent_error_log_likelihood
from smalti.calling.joint.group import Family, Group, list_sample_indexes
from smalti.calling.joint.inheritance import list_children
from smalti.calling.joint.scan import SiteMatrix
from smalti.calling.joint.tissues import compute_log_any

_VAF_CV2 = np.array(0.25)  # the squared coefficient of variation of an artifact's VAF between samples
_SHARED_VAFS = np.geomspace(0.001, 0.4, 12)

# Priors per substitution of an error that the network does not recognize: one in every library, and one in
# some libraries of several families, by the fraction of the libraries that have it.
_UNIVERSAL_PRIOR = 1e-7
_SPORADIC_PRIORS = {0.1: 1.5e-8, 0.5: 1.5e-8}

# The fraction of artifacts that no other sample shows falls logistically with the number of ALT fragments.
# In a real trio at 55x it is 0.84 with 3, 0.55 with 4 or 5, 0.25 with 6 to 8, and under 0.02 with more.
_CALIBRATION_DEPTH = 55
_HALF_PRIVATE_ALT_COUNT = 6
_PRIVATE_ALT_COUNT_SCALE = 1.2
_MIN_PRIVATE_FRACTION = 0.002

# Of the other artifacts: those from a paralog or a structural variant, which only its carriers show.
_HERITABLE_FRACTION = 0.3


def sum_sporadic_errors(
    log_ratios: NDArray[np.float64], families: Sequence[Family], fraction: float
) -> NDArray[np.float64]:
    """Return the log ratio of an error in `fraction` of the samples, and in several families.

    Args:
        log_ratios: Of each sample if it has the error, with the sample as the first axis.
    """
    log_absent = math.log1p(-fraction)
    log_odds = log_ratios + math.log(fraction) - log_absent
    in_one_family = np.full(log_ratios.shape[1:], -np.inf)
    in_several_families = in_one_family
    for family in families:
        in_family = compute_log_any(log_odds[list_sample_indexes(family)])
        in_several_families = np.logaddexp(
            in_several_families + np.logaddexp(0, in_family), in_one_family + in_family
        )
        in_one_family = np.logaddexp(in_one_family, in_family)
    return in_several_families + len(log_ratios) * log_absent


def weigh_shared_artifact(
    group: Group,
    sites: SiteMatrix,
    error_log_likelihoods: NDArray[np.float64],
    relative_rate: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return the log weight of an error that individuals share; -inf for one individual, and at a hotspot."""
    if len(group.list_members()) < 2:
        return np.full(len(relative_rate), -np.inf)
    log_likelihoods = compute_recurrent_error_log_likelihood(
        sites["alt_count"][:, None], sites["depth"][:, None], _SHARED_VAFS[:, None], _VAF_CV2
    )
    log_ratios = log_likelihoods - error_log_likelihoods[:, None]
    terms = [math.log(_UNIVERSAL_PRIOR) + log_ratios.sum(axis=0)]
    if len(group.families) > 1:
        terms += [
            math.log(prior) + sum_sporadic_errors(log_ratios, group.families, fraction)
            for fraction, prior in _SPORADIC_PRIORS.items()
        ]
    log_weights = np.logaddexp.reduce(np.concatenate(terms)) + np.log(relative_rate / len(_SHARED_VAFS))
    return np.where(sites[0]["is_hotspot"], -np.inf, log_weights)


def _compute_heritable_ratios(family: Family, log_ratios: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Return the likelihood ratio that each member, one of its parents and half of its children are carriers.

    Args:
        log_ratios: That each sample of the group shows the artifact.
    """
    carrier_ratios = np.exp(
        [np.minimum(log_ratios[list(member.sample_indexes)].sum(axis=0), 0) for member in family]
    )
    ratios = []
    for index, member in enumerate(family):
        child_indexes = [child_index for child_index, _ in list_children(family, index)]
        ratio = carrier_ratios[index] * ((1 + carrier_ratios[child_indexes]) / 2).prod(axis=0)
        ratios.append(
            ratio * carrier_ratios[list(member.parent_indexes)].mean(axis=0)
            if member.parent_indexes
            else ratio
        )
    return ratios


def compute_specificity_log_ratio(
    group: Group,
    sites: SiteMatrix,
    true_log_likelihoods: NDArray[np.float64],
    lead_indexes: NDArray[np.intp],
) -> NDArray[np.float64]:
    """Return the log of the factor by which the other samples lower the odds of an artifact.

    The network's odds are for a sample on its own, but an artifact with many ALT fragments recurs in others.

    Args:
        true_log_likelihoods: Of each sample's counts if the allele is a true variant of the lead sample.
        lead_indexes: For each site, the sample with the most evidence.
    """
    is_lead = np.arange(len(sites))[:, None] == lead_indexes
    alt_counts = sites["alt_count"].sum(axis=0, where=is_lead)
    depths = np.maximum(sites["depth"].sum(axis=0, where=is_lead), 1)
    lead_vafs = np.maximum(alt_counts / depths, _SHARED_VAFS[0])
    log_likelihoods = compute_recurrent_error_log_likelihood(
        sites["alt_count"], sites["depth"], lead_vafs, _VAF_CV2
    )
    log_ratios = np.where(is_lead, 0, log_likelihoods - true_log_likelihoods)

    universal_ratio = np.exp(np.minimum(log_ratios.sum(axis=0), 0))
    heritable_ratio = np.ones(len(lead_indexes))
    for family in group.families:
        for member, ratio in zip(family, _compute_heritable_ratios(family, log_ratios), strict=True):
            heritable_ratio = np.where(np.isin(lead_indexes, member.sample_indexes), ratio, heritable_ratio)
    recurrence_ratio = universal_ratio + _HERITABLE_FRACTION * (heritable_ratio - universal_ratio)

    # In a deeper sample, an error of its own library reaches more fragments, but no higher VAF.
    scaled_counts = alt_counts * np.minimum(_CALIBRATION_DEPTH / depths, 1)
    private_odds = np.exp((_HALF_PRIVATE_ALT_COUNT - scaled_counts) / _PRIVATE_ALT_COUNT_SCALE)
    private_fraction = np.maximum(private_odds / (1 + private_odds), _MIN_PRIVATE_FRACTION)
    return -np.log1p((1 - private_fraction) * (recurrence_ratio - 1))
