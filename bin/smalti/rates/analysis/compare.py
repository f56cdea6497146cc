"""The edges on which two models differ, and those on which one cohort differs from all others."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source
from smalti.io.tables import FileFormat
from smalti.rates.analysis.overlap import MEAN, SD, build_mixtures, compute_overlap
from smalti.rates.columns import read_context_table
from smalti.rates.contexts import get_level_slice
from smalti.rates.model import (
    EDGE_KEY_COLUMNS,
    EdgeArray,
    RateModel,
    build_edge_table,
    compute_log_total_ratio,
    intersect_models,
)

COMPARISON_FORMAT = FileFormat("comparison", 1)
SPECIFIC_SHIFTS_FORMAT = FileFormat("specific shifts", 1)

REQUIRED_MODEL_COLUMNS = ("p_sd", "phi_mean", "phi_sd")
OVERLAP_THRESHOLD = 0.01
"""An edge is `different` if the overlaps of both `p` and `phi` are below this."""

_MAX_UNCORRECTED_SIZE_RATIO = 10
_OVERLAP_COLUMNS = ("p_overlap", "phi_overlap")
_SPECIFIC_KEY_COLUMNS = ("cohort", *EDGE_KEY_COLUMNS)
_SPECIFIC_SHIFTS_SCHEMA = pa.schema(
    [
        *((name, pa.int64() if name == "level" else pa.string()) for name in _SPECIFIC_KEY_COLUMNS),
        *((name, pa.float64()) for name in ("log_ratio", *_OVERLAP_COLUMNS)),
    ]
)


class CohortDifferences(NamedTuple):
    """The rows of a comparison that are `different`. Ratios are `cohort_a` over `cohort_b`."""

    cohort_a: str
    cohort_b: str
    edges: pa.Table


def _compute_size_correction(
    model: RateModel, root_sds_a: NDArray[np.float32], root_sds_b: NDArray[np.float32]
) -> EdgeArray:
    """Compute the SD to add to both posteriors of `log p` when the cohorts differ greatly in size.

    A large cohort's posterior barely overlaps a small one's even if their rates are equal: it is much
    narrower, and includes shifts that the small one cannot detect. The correction is the smaller cohort's
    sampling error, beyond the tolerated size ratio. A root's variance is the inverse of its mutation count.
    """
    max_variances = np.maximum(root_sds_a, root_sds_b) ** 2
    min_variances = np.minimum(root_sds_a, root_sds_b) ** 2
    excess_variances = np.maximum(max_variances - _MAX_UNCORRECTED_SIZE_RATIO * min_variances, 0)
    mutation_fractions = model.columns["p_mean"] * (model.columns.get("n_sites", 0) + 1.0)
    for level in range(1, model.k + 1):
        edges = get_level_slice(level)
        mutation_fractions[:, edges] /= mutation_fractions[:, edges].sum(axis=1, keepdims=True)
    return np.sqrt(excess_variances / mutation_fractions)


def compute_differences(model_a: RateModel, model_b: RateModel, log_scale: float) -> dict[str, EdgeArray]:
    """Compute the columns of a comparison.

    Args:
        model_a: The numerator of each ratio.
        model_b: The denominator, with the same types and levels.
        log_scale: The log of the factor that `model_a`'s rates are divided by.
    """
    mixtures_a = build_mixtures(model_a, "log_p")
    mixtures_b = build_mixtures(model_b, "log_p")
    mixtures_a[..., MEAN] -= log_scale
    _, log_sds_a = model_a.compute_log_moments()
    _, log_sds_b = model_b.compute_log_moments()
    size_correction = _compute_size_correction(model_a, log_sds_a[:, :1], log_sds_b[:, :1])[..., None]
    for mixtures in (mixtures_a, mixtures_b):
        mixtures[..., SD] = np.hypot(mixtures[..., SD], size_correction)
    p_overlap = compute_overlap(mixtures_a, mixtures_b)
    phi_overlap = compute_overlap(build_mixtures(model_a, "phi"), build_mixtures(model_b, "phi"))
    phi_difference = model_a.columns["phi_mean"] - model_b.columns["phi_mean"]
    log_ratio = np.log(model_a.columns["p_mean"] / model_b.columns["p_mean"], dtype=np.float64) - log_scale
    # A root has no parent, so its shift is its probability.
    phi_overlap[:, 0] = p_overlap[:, 0]
    phi_difference[:, 0] = log_ratio[:, 0]
    return {
        "log_ratio": log_ratio,
        "p_overlap": p_overlap,
        "phi_overlap": phi_overlap,
        "different": np.maximum(p_overlap, phi_overlap) < OVERLAP_THRESHOLD,
        "log_ratio_sd": np.hypot(log_sds_a, log_sds_b),
        "phi_difference": phi_difference,
    }


def compare_models(model_a: RateModel, model_b: RateModel) -> pa.Table:
    """Compare two models after matching their totals: one row per shared edge, by increasing overlap."""
    model_a, model_b = intersect_models(model_a, model_b)
    differences = compute_differences(model_a, model_b, compute_log_total_ratio(model_a, model_b))
    table = build_edge_table(model_a.types, model_a.k, differences)
    max_overlaps = np.maximum(table["p_overlap"].to_numpy(), table["phi_overlap"].to_numpy())
    z_scores = abs(table["log_ratio"].to_numpy()) / (table["log_ratio_sd"].to_numpy() + 1e-12)
    return table.take(np.lexsort((-z_scores, max_overlaps)))


def read_differences(path: Source) -> CohortDifferences:
    """Read the cohort names of a stored comparison, and its rows that are `different`."""
    required_columns = (*EDGE_KEY_COLUMNS, "log_ratio", *_OVERLAP_COLUMNS, "different")
    table, provenance = read_context_table(path, COMPARISON_FORMAT, required_columns)
    if "a" not in provenance:
        raise InputError(path, "has no cohort names; expected a Parquet file from `compare`")
    return CohortDifferences(provenance["a"], provenance["b"], table.filter(table["different"]))


def find_specific_shifts(comparisons: Sequence[CohortDifferences]) -> pa.Table:
    """Find the edges on which a cohort is above, or below, all of the two or more it was compared with.

    Each row has the cohort's `log_ratio` that is closest to zero, and its largest overlaps.
    """
    compared_cohorts = defaultdict(set)
    # For each (cohort, *edge key, direction), the row of each other cohort that it differs from.
    rows_by_shift: dict[tuple[Any, ...], dict[str, dict[str, float]]] = defaultdict(dict)
    for cohort_a, cohort_b, edges in comparisons:
        rows = edges.to_pylist()
        for cohort, other_cohort, sign in ((cohort_a, cohort_b, 1), (cohort_b, cohort_a, -1)):
            compared_cohorts[cohort].add(other_cohort)
            for row in rows:
                log_ratio = sign * row["log_ratio"]
                shift_key = (cohort, *(row[name] for name in EDGE_KEY_COLUMNS), log_ratio > 0)
                rows_by_shift[shift_key][other_cohort] = row | {"log_ratio": log_ratio}
    specific_shifts = [
        dict(zip(_SPECIFIC_KEY_COLUMNS, (cohort, *edge_key), strict=True))
        | {"log_ratio": min((row["log_ratio"] for row in rows_by_cohort.values()), key=abs)}
        | {name: max(row[name] for row in rows_by_cohort.values()) for name in _OVERLAP_COLUMNS}
        for (cohort, *edge_key, _), rows_by_cohort in rows_by_shift.items()
        if len(rows_by_cohort) == len(compared_cohorts[cohort]) > 1
    ]
    table = pa.Table.from_pylist(specific_shifts, _SPECIFIC_SHIFTS_SCHEMA)
    return table.sort_by([(name, "ascending") for name in _SPECIFIC_KEY_COLUMNS])
