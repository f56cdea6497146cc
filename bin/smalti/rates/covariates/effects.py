"""Fitted covariate effects: the part of a model that varies a context's rate along the genome.

At a site, `logit p = logit p_mean + offset + the sum of one effect for each covariate`. The offset of a
context makes its sites' rates average to its `p_mean`, so the tree means the same with or without effects.
A *term* is one bin of one covariate; the terms of all covariates are numbered consecutively.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from smalti.core.statistics import Z_95
from smalti.rates.attachments import NamedArrays
from smalti.rates.covariates.bins import Covariate, decode_covariates, encode_covariates
from smalti.rates.covariates.classes import ALT_SLOT_COUNT, MUTATION_CLASS_COUNT, MUTATION_CLASS_NAMES

_ARRAY_FIELDS = ("means", "covariance", "sites", "mutations", "offsets")


def get_term_starts(covariates: Sequence[Covariate]) -> NDArray[np.int64]:
    """Return the first term of each covariate, followed by the number of terms."""
    return np.cumsum([0, *(covariate.bin_count for covariate in covariates)])


@dataclass(frozen=True)
class CovariateEffects:
    """A normal posterior of log odds ratios, each relative to the mean over its class's training sites."""

    covariates: tuple[Covariate, ...]
    means: NDArray[np.float64]
    """(mutation class, term)."""
    covariance: NDArray[np.float32]
    """(mutation class, term, mutation class, term)."""
    sites: NDArray[np.int64]
    """(site class, term): the training sites."""
    mutations: NDArray[np.int64]
    """(mutation class, term): the training mutations."""
    offsets: NDArray[np.float32]
    """(mutation type, edge), for all six types, down to the stratified level. A deeper edge inherits one."""

    @classmethod
    def from_arrays(cls, arrays: NamedArrays) -> "CovariateEffects":
        """Invert `to_arrays`."""
        return cls(decode_covariates(arrays["covariates"]), *(arrays[name] for name in _ARRAY_FIELDS))

    def to_arrays(self) -> NamedArrays:
        """Convert to an attachment."""
        arrays = {name: getattr(self, name) for name in _ARRAY_FIELDS}
        return {"covariates": encode_covariates(self.covariates)} | arrays

    @property
    def track_names(self) -> list[str]:
        """The names of the covariates that come from files."""
        return [covariate.name for covariate in self.covariates if covariate.is_track]

    def select_tracks(self, names: Collection[str]) -> "CovariateEffects":
        """Return the effects without the tracks that are not in `names`, which are thereby at their mean."""
        is_selected = [not covariate.is_track or covariate.name in names for covariate in self.covariates]
        terms = np.flatnonzero(np.repeat(is_selected, [covariate.bin_count for covariate in self.covariates]))
        return replace(
            self,
            covariates=tuple(
                covariate for covariate, keep in zip(self.covariates, is_selected, strict=True) if keep
            ),
            means=self.means[:, terms],
            covariance=self.covariance[:, terms][..., terms],
            sites=self.sites[:, terms],
            mutations=self.mutations[:, terms],
        )

    def compute_sds(self) -> NDArray[np.float64]:
        """Compute each effect's posterior SD, as (mutation class, term)."""
        return np.sqrt(np.einsum("ctct->ct", self.covariance).astype(np.float64).clip(0))

    def to_table(self) -> pa.Table:
        """Convert to an Arrow table with one row per covariate, bin and mutation class.

        A bin holds the values in `[bin_start, bin_end)`. Both bounds are null for missing values.
        """
        names: list[str] = []
        starts: list[float | None] = []
        ends: list[float | None] = []
        for covariate in self.covariates:
            missing_bin = [None] * covariate.is_track
            names += [covariate.name] * covariate.bin_count
            starts += [-np.inf, *covariate.boundaries, *missing_bin]
            ends += [*covariate.boundaries, np.inf, *missing_bin]
        terms = pa.table({"covariate": names, "bin_start": starts, "bin_end": ends})
        table = terms.take(np.arange(len(terms)).repeat(MUTATION_CLASS_COUNT))
        table = table.append_column("mutation", pa.array(MUTATION_CLASS_NAMES * len(terms)))
        half_widths = Z_95 * self.compute_sds()
        columns: NamedArrays = {
            "n_sites": self.sites.repeat(ALT_SLOT_COUNT, axis=0),
            "n_mutations": self.mutations,
            "effect": np.exp(self.means).astype(np.float32),
            "effect_lo": np.exp(self.means - half_widths).astype(np.float32),
            "effect_hi": np.exp(self.means + half_widths).astype(np.float32),
        }
        for name, values in columns.items():
            table = table.append_column(name, pa.array(values.T.ravel()))
        return table
