"""The values of INFO/REASON, which says why a record is LowQual."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.sites import SiteArray

# In nats. Five ALT fragments on one strand exceed it, if the REF fragments are on both.
_MIN_BIAS_LOG_LIKELIHOOD_RATIO = 3.0


class Reason(IntEnum):
    """A reason. Its value in a VCF is its name in lower case."""

    NONE = 0
    GERMLINE = 1
    WEAK_EVIDENCE = 2
    STRAND_BIAS = 3
    ORIENTATION_BIAS = 4
    PARALOG = 5
    CONTAMINATION = 6
    ARTIFACT = 7


REASON_NAMES = tuple(reason.name.lower() if reason else None for reason in Reason)
"""Indexed by `Reason`."""

REASON_DESCRIPTIONS = {
    "germline": "A germline variant explains the counts at least as well",
    "weak_evidence": "Sequencing error could explain the ALT fragments",
    "strand_bias": "The ALT fragments are mostly on one strand, unlike the REF fragments",
    "orientation_bias": "The ALT fragments are mostly F1R2 or mostly F2R1, as after DNA damage",
    "paralog": "Reads from a collapsed paralog could explain the ALT fragments",
    "contamination": "DNA from another individual could explain the ALT fragments",
    "artifact": "The reads resemble an artifact",
}


def _compute_max_log_likelihood(
    count: NDArray[np.integer], total: NDArray[np.integer]
) -> NDArray[np.float64]:
    """Return the binomial log likelihood at the observed proportion."""
    counts = np.array([count, total - count])
    return (counts * np.log(np.maximum(counts, 1) / np.maximum(total, 1))).sum(axis=0)


def _compute_bias_log_ratio(sites: SiteArray, ref_field: str, alt_field: str) -> NDArray[np.float64]:
    """Return the log likelihood ratio that REF and ALT differ in their fraction of one kind of fragment."""
    return (
        _compute_max_log_likelihood(sites[ref_field], sites["ref_count"])
        + _compute_max_log_likelihood(sites[alt_field], sites["alt_count"])
        - _compute_max_log_likelihood(
            sites[ref_field] + sites[alt_field], sites["ref_count"] + sites["alt_count"]
        )
    )


def refine_reasons(sites: SiteArray, reasons: NDArray[np.int64]) -> NDArray[np.int64]:
    """Replace WEAK_EVIDENCE and ARTIFACT by the stronger of strand and orientation bias, if one is evident.

    Args:
        reasons: A `Reason` for each site.
    """
    strand_log_ratio = _compute_bias_log_ratio(sites, "ref_forward", "alt_forward")
    orientation_log_ratio = _compute_bias_log_ratio(sites, "ref_f1r2", "alt_f1r2")
    is_biased = np.maximum(strand_log_ratio, orientation_log_ratio) > _MIN_BIAS_LOG_LIKELIHOOD_RATIO
    is_biased &= sites["ref_forward"] >= 0  # unknown in files of format 1
    is_unspecific = (reasons == Reason.WEAK_EVIDENCE) | (reasons == Reason.ARTIFACT)
    bias = np.where(strand_log_ratio >= orientation_log_ratio, Reason.STRAND_BIAS, Reason.ORIENTATION_BIAS)
    return np.where(is_biased & is_unspecific, bias, reasons)
