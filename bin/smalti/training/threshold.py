"""Choosing a model's PASS threshold on held-out examples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.models.model_file import read_model
from smalti.training.example_set import ExampleSet

DEFAULT_FALSE_PASS_RATE = 0.001
"""The fraction of passable artifacts that the network may accept."""

_MIN_MISS_RATE = 0.01
# With too few passable artifacts, the threshold also rejects this fraction of all scorable artifacts.
_SCORABLE_ARTIFACT_QUANTILE = 0.9
# In log odds; larger than the rounding differences between batches or devices.
_ROUNDING_MARGIN = 1e-3
_MIN_ACCEPTABLE_SENSITIVITY = 0.5


class Threshold(NamedTuple):
    """The lowest log odds that pass, with the held-out counts behind it and the sensitivity on them."""

    log_odds: float
    artifact_count: int
    mosaic_count: int
    sensitivity: float

    def get_warnings(self, false_pass_rate: float) -> list[str]:
        """Return the reasons, if any, to distrust this threshold."""
        messages = []
        if self.artifact_count * false_pass_rate < 1:
            messages.append(
                f"The threshold rests on {self.artifact_count:,} held-out artifacts, too few to show "
                f"that only {false_pass_rate:.2%} pass. It is set conservatively; more reads or labels "
                "would determine it."
            )
        if self.sensitivity < _MIN_ACCEPTABLE_SENSITIVITY:
            messages.append(
                f"At its threshold the network keeps {self.sensitivity:.0%} of the held-out mosaics: it is "
                "underfitted, or some sites labelled as artifacts are true variants."
            )
        return messages


def _select_mosaics(held_out: ExampleSet) -> NDArray[np.bool_]:
    """Return a mask of the passable mosaics, or of all mosaics if none is passable."""
    is_mosaic = held_out.is_mosaic
    is_passable_mosaic = is_mosaic & held_out["passable"]
    return is_passable_mosaic if is_passable_mosaic.any() else is_mosaic


def has_scorable_artifacts(held_out: ExampleSet) -> bool:
    """Return whether a call would score any of the artifacts with the network."""
    return bool(np.any(held_out.is_artifact & held_out["scorable"]))


def read_default_miss_rate() -> float:
    """Return the fraction of mosaics that the default model's threshold rejected in cross-validation."""
    return max(read_model().provenance["miss_rate"], _MIN_MISS_RATE)


def choose_miss_rate(held_out: ExampleSet, parent_passed: NDArray[np.bool_]) -> float:
    """Return the miss rate for a fine-tuned model: that of its parent, which passed `parent_passed`."""
    # Only artifacts can justify a threshold more lenient than the parent's.
    max_miss_rate = read_default_miss_rate() if has_scorable_artifacts(held_out) else 1
    return float(np.clip(1 - parent_passed[_select_mosaics(held_out)].mean(), _MIN_MISS_RATE, max_miss_rate))


def choose_threshold(
    held_out: ExampleSet,
    log_odds: NDArray[np.floating],
    false_pass_rate: float = DEFAULT_FALSE_PASS_RATE,
    miss_rate: float = _MIN_MISS_RATE,
) -> Threshold:
    """Return the lowest threshold that accepts at most `false_pass_rate` of the passable artifacts.

    If those are too few to measure that rate, the threshold rejects all of them, most of the other
    scorable artifacts, and the lowest-scoring `miss_rate` of the mosaics.

    Args:
        held_out: Examples that the network was not trained on.
        log_odds: The network's log odds for each example.
        false_pass_rate: The tolerated false positive rate among artifacts that only the network can reject.
        miss_rate: The false negative rate to fall back on.
    """
    is_passable = held_out["passable"]
    is_artifact = held_out.is_artifact
    mosaic_log_odds = log_odds[_select_mosaics(held_out)]
    artifact_log_odds = np.sort(log_odds[is_artifact & is_passable])[::-1]
    artifact_count = len(artifact_log_odds)
    # Self-labelled artifacts include the sample's true mosaics, which are not false positives.
    allowed_count = int(false_pass_rate * artifact_count + held_out["stands_for"][is_passable].sum())

    lower_bounds = []
    if allowed_count < artifact_count:
        lower_bounds.append(artifact_log_odds[allowed_count] + _ROUNDING_MARGIN)
    if false_pass_rate * artifact_count < 1 or not lower_bounds:
        lower_bounds.append(np.quantile(mosaic_log_odds, miss_rate, method="lower") - _ROUNDING_MARGIN)
        scorable_log_odds = log_odds[is_artifact & held_out["scorable"]]
        if len(scorable_log_odds):
            quantile = np.quantile(scorable_log_odds, _SCORABLE_ARTIFACT_QUANTILE, method="lower")
            lower_bounds.append(quantile + _ROUNDING_MARGIN)
    threshold = float(max(lower_bounds))
    sensitivity = float(np.mean(mosaic_log_odds >= threshold))
    return Threshold(threshold, artifact_count, len(mosaic_log_odds), sensitivity)
