"""NAME.targets.tsv: the depth, the sensitivity and the limits of detection of each target."""

import csv
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from smalti.calling.output.detection_limits import DetectionLimits, TargetSensitivity, find_limits
from smalti.calling.sample.detection import SPIKE_IN_VAFS
from smalti.calling.sample.sensitivity import VAF_GRID
from smalti.io.tables import escape_formula

_MIN_CALLABLE_FRACTION = 0.5
"""Of a target's bases. A target with less gives a warning."""

_MAX_LISTED_TARGETS = 100
_REPORTED_VAF_INDEXES = np.searchsorted(VAF_GRID, SPIKE_IN_VAFS)

_TARGET_COLUMNS = (
    "name",
    "bases",
    "callable_bases",
    "depth",
    *DetectionLimits._fields,
    *(f"{prefix}_{vaf:g}" for prefix in ("sensitivity", "sensitivity_indel") for vaf in SPIKE_IN_VAFS),
)


class _TargetBelowGoal(NamedTuple):
    """A target whose limit of detection exceeds the goal. The least covered sorts first."""

    callable_fraction: float
    mean_depth: float
    name: str


def is_target_table(path: Path) -> bool:
    """Return whether `path` is a file that `write_target_table` wrote."""
    return path.is_file() and path.read_bytes().startswith("\t".join(_TARGET_COLUMNS).encode())


def _format_row(target: TargetSensitivity, limits: DetectionLimits) -> list[object]:
    curves = (target.snv_sensitivities, target.indel_sensitivities)
    sensitivities = np.concatenate([curve[_REPORTED_VAF_INDEXES] for curve in curves])
    return [
        escape_formula(target.name),
        target.base_count,
        target.callable_base_count,
        f"{target.mean_depth:.1f}",
        *limits,
        *(None if math.isnan(value) else f"{value:.3f}" for value in sensitivities.tolist()),
    ]


def write_target_table(targets: Iterable[TargetSensitivity], lod_goal: float, path: Path) -> dict[str, Any]:
    """Write a row for each target, and return the QC's metrics of those whose `lod95` exceeds `lod_goal`."""
    target_count = 0
    targets_below_goal = []
    with path.open("w", encoding="utf-8", newline="") as tsv_file:
        writer = csv.writer(tsv_file, delimiter="\t", lineterminator="\n")
        writer.writerow(_TARGET_COLUMNS)
        for target in targets:
            limits = find_limits(target.snv_sensitivities, target.indel_sensitivities)
            writer.writerow(_format_row(target, limits))
            target_count += 1
            if limits.lod95 is None or limits.lod95 > lod_goal:
                callable_fraction = target.callable_base_count / target.base_count
                targets_below_goal.append(
                    _TargetBelowGoal(callable_fraction, round(target.mean_depth, 1), target.name)
                )
    return {
        "lod_goal": lod_goal,
        "target_count": target_count,
        "target_count_below_goal": len(targets_below_goal),
        "target_count_uncallable": sum(
            target.callable_fraction < _MIN_CALLABLE_FRACTION for target in targets_below_goal
        ),
        "targets_below_goal": [target.name for target in sorted(targets_below_goal)[:_MAX_LISTED_TARGETS]],
    }
