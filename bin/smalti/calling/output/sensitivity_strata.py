"""The strata of bases that have equal sensitivity, and the sensitivity in each."""

import math

import numpy as np
from numpy.typing import NDArray

from smalti.calling.sample.sensitivity import (
    DEPTH_CLASS_COUNT,
    MIN_SPIKE_IN_COUNT,
    VAF_GRID,
    FloatArray,
    SensitivityModel,
    SpikeInResultArray,
    classify_depths,
)

_STRATUM_SHAPE = (2, 2, DEPTH_CLASS_COUNT)
"""A stratum is the bases outside or inside the bundled mask, diploid or haploid, in one class of depth."""

STRATUM_COUNT = math.prod(_STRATUM_SHAPE)


def compute_strata(
    depths: NDArray[np.floating], ploidies: NDArray[np.integer], is_in_mask: NDArray[np.bool_] | bool
) -> NDArray[np.intp]:
    """Return the stratum of each base, as an index below STRATUM_COUNT."""
    return np.asarray(
        np.ravel_multi_index((is_in_mask, ploidies == 1, classify_depths(depths)), _STRATUM_SHAPE)
    )


def compute_spike_in_strata(spike_ins: SpikeInResultArray) -> NDArray[np.intp]:
    """Return the stratum of each spike-in."""
    return compute_strata(spike_ins["read_depth"], spike_ins["ploidy"], spike_ins["is_in_mask"])


class SensitivityTable:
    """The sensitivity to one type of variant, by stratum and VAF. It is NaN without enough spike-ins."""

    def __init__(self, spike_ins: SpikeInResultArray) -> None:
        self._spike_ins = spike_ins
        self._models: dict[bool, SensitivityModel] = {}
        self._rows = np.full((STRATUM_COUNT, len(VAF_GRID)), np.nan)

    def _get_model(self, is_in_mask: bool) -> SensitivityModel:
        if is_in_mask not in self._models:
            is_pass = self._spike_ins["passes_in_mask" if is_in_mask else "is_pass"]
            self._models[is_in_mask] = SensitivityModel(self._spike_ins, is_pass)
        return self._models[is_in_mask]

    def compute_rows(self, strata: NDArray[np.integer]) -> FloatArray:
        """Return the whole table, in which at least the rows of `strata` are computed."""
        if len(self._spike_ins) >= MIN_SPIKE_IN_COUNT:
            for stratum in np.unique(strata[np.isnan(self._rows[strata, 0])]).tolist():
                is_in_mask, is_haploid, depth_class = map(int, np.unravel_index(stratum, _STRATUM_SHAPE))
                self._rows[stratum] = self._get_model(bool(is_in_mask)).predict(depth_class, 2 - is_haploid)
        return self._rows
