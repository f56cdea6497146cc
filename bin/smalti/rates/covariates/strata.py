"""Site and mutation counts by covariate stratum: the part of a count table that the effects are fitted to."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from smalti.rates.attachments import NamedArrays
from smalti.rates.contexts import count_nodes, infer_level
from smalti.rates.covariates.bins import (
    SEQUENCE_STRATUM_COUNT,
    Covariate,
    decode_covariates,
    encode_covariates,
)
from smalti.rates.covariates.classes import ALT_SLOT_COUNT, SITE_CLASS_COUNT

MAX_STRATIFIED_LEVEL = 7
"""The longest context whose sites are counted by stratum. 9-mers would take 126 MB."""


@dataclass(frozen=True)
class StratumCounts:
    """Counts by stratum, which is a combination of one bin of each covariate."""

    covariates: tuple[Covariate, ...]
    sites: NDArray[np.int64]
    """(site class, *bin of each covariate)."""
    mutations: NDArray[np.int64]
    """(site class, *bin of each covariate, ALT slot)."""
    context_sites: NDArray[np.int64]
    """(sequence stratum, focal base, node), which separates the effects from those of the context."""

    @classmethod
    def zeros(cls, covariates: tuple[Covariate, ...], k: int) -> "StratumCounts":
        """Create the empty strata of a table of `k`-mers."""
        shape = (SITE_CLASS_COUNT, *(covariate.bin_count for covariate in covariates))
        node_count = count_nodes(min(k, MAX_STRATIFIED_LEVEL))
        return cls(
            covariates,
            np.zeros(shape, np.int64),
            np.zeros((*shape, ALT_SLOT_COUNT), np.int64),
            np.zeros((SEQUENCE_STRATUM_COUNT, 2, node_count), np.int64),
        )

    @classmethod
    def from_arrays(cls, arrays: NamedArrays) -> "StratumCounts":
        """Invert `to_arrays`."""
        covariates = decode_covariates(arrays["covariates"])
        return cls(covariates, arrays["sites"], arrays["mutations"], arrays["context_sites"])

    def to_arrays(self) -> NamedArrays:
        """Convert to an attachment."""
        return {
            "covariates": encode_covariates(self.covariates),
            "sites": self.sites,
            "mutations": self.mutations,
            "context_sites": self.context_sites,
        }

    @property
    def level(self) -> int:
        """The length of the contexts in `context_sites`."""
        return infer_level(self.context_sites.shape[2])

    def __add__(self, other: "StratumCounts") -> "StratumCounts":
        if other.covariates != self.covariates:
            raise ValueError(f"expected the covariates {self.covariates}, found {other.covariates}")
        return replace(
            self,
            sites=self.sites + other.sites,
            mutations=self.mutations + other.mutations,
            context_sites=self.context_sites + other.context_sites,
        )

    def compute_digest(self) -> str:
        """Compute the SHA-256 digest of the covariates and of the counts by stratum."""
        return hashlib.sha256(
            repr(self.covariates).encode() + self.sites.tobytes() + self.mutations.tobytes()
        ).hexdigest()

    def get_context_sites(self) -> NDArray[np.int64]:
        """Return `context_sites` as (focal base, node, sequence stratum)."""
        return np.ascontiguousarray(np.moveaxis(self.context_sites, 0, -1))
