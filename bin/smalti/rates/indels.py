"""Indels by type, repeat context and length: their classes, their counts and their fitted rates.

An indel's *unit* is the shortest sequence that its inserted or deleted bases are copies of, and its *tract*
is the run of that unit in the reference. An indel in a long enough tract has a repeat context, whose sites
are tracts and whose lengths are in units. Any other has context 0, whose sites and lengths are bases.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from smalti.core.statistics import Z_95
from smalti.genome.variants import MAX_INDEL_LENGTH
from smalti.rates.attachments import NamedArrays

INDEL_TYPES = ("deletion", "insertion")

# Stored tables depend on these bins. Each number is the inclusive lower bound of a bin.
MIN_TRACT_LENGTHS_BY_UNIT = {
    1: (4, 5, 6, 7, 8, 10, 12, 16, 24),
    **dict.fromkeys((2, 3, 4), (8, 10, 12, 16, 24)),
}
"""In bases, by the length of the unit."""
MIN_LENGTHS = np.array([1, 2, 3, 4, 5, 9, 17])

LENGTH_BIN_WIDTHS = np.diff(MIN_LENGTHS, append=MAX_INDEL_LENGTH + 1)
NON_REPEAT_CONTEXT = 0
CONTEXT_UNIT_LENGTHS, CONTEXT_MIN_TRACT_LENGTHS = np.array(
    [(0, 0), *((unit, tract) for unit, tracts in MIN_TRACT_LENGTHS_BY_UNIT.items() for tract in tracts)]
).T
INDEL_CLASS_SHAPE = (len(INDEL_TYPES), len(CONTEXT_UNIT_LENGTHS), len(MIN_LENGTHS))
"""An *indel class* is a flat index into (type, context, length bin)."""


def _tabulate_contexts() -> NDArray[np.int64]:
    """Return the context by unit length and tract length. The last of each stands for all longer ones."""
    contexts = np.full(
        (CONTEXT_UNIT_LENGTHS.max() + 2, CONTEXT_MIN_TRACT_LENGTHS.max() + 1), NON_REPEAT_CONTEXT
    )
    for context, unit_length in enumerate(CONTEXT_UNIT_LENGTHS):
        contexts[unit_length, CONTEXT_MIN_TRACT_LENGTHS[context] :] = context
    return contexts


_CONTEXT_TABLE = _tabulate_contexts()


def classify_tracts(unit_lengths: ArrayLike, tract_lengths: ArrayLike) -> NDArray[np.int64]:
    """Return the context of each tract. Both lengths are in bases."""
    unit_count, tract_count = _CONTEXT_TABLE.shape
    return _CONTEXT_TABLE[
        np.minimum(unit_lengths, unit_count - 1), np.minimum(tract_lengths, tract_count - 1)
    ]


def classify_indels(
    length_changes: NDArray[np.integer], unit_lengths: NDArray[np.integer], tract_lengths: NDArray[np.integer]
) -> NDArray[np.int64]:
    """Return the class of each indel.

    Args:
        length_changes: In bases: positive for an insertion and negative for a deletion.
        unit_lengths: In bases.
        tract_lengths: In bases, including those that a deletion removes.
    """
    contexts = classify_tracts(unit_lengths, tract_lengths)
    lengths = np.abs(length_changes.astype(np.int64)) // np.maximum(CONTEXT_UNIT_LENGTHS[contexts], 1)
    length_bins = np.searchsorted(MIN_LENGTHS[1:], lengths, "right")
    return np.ravel_multi_index(
        ((length_changes > 0).astype(np.int64), contexts, length_bins), INDEL_CLASS_SHAPE
    )


def _get_max_tract_lengths() -> NDArray[np.float64]:
    is_last_bin = np.diff(CONTEXT_UNIT_LENGTHS, append=0) != 0
    return np.where(is_last_bin, np.inf, np.roll(CONTEXT_MIN_TRACT_LENGTHS, -1) - 1)


def find_possible_classes() -> NDArray[np.bool_]:
    """Return a mask, of `INDEL_CLASS_SHAPE`, without the deletions that are longer than their tract."""
    min_base_counts = np.outer(np.maximum(CONTEXT_UNIT_LENGTHS, 1), MIN_LENGTHS)
    is_short_enough = min_base_counts <= MAX_INDEL_LENGTH
    return np.array(
        [is_short_enough & (min_base_counts <= _get_max_tract_lengths()[:, None]), is_short_enough]
    )


@dataclass(frozen=True)
class IndelCounts:
    """The sites of each context, and the distinct alleles of each class."""

    sites: NDArray[np.int64]
    """(context)."""
    mutations: NDArray[np.int64]
    """Of `INDEL_CLASS_SHAPE`."""

    @classmethod
    def zeros(cls) -> "IndelCounts":
        """Create counts with no sites."""
        return cls(np.zeros(len(CONTEXT_UNIT_LENGTHS), np.int64), np.zeros(INDEL_CLASS_SHAPE, np.int64))

    def __add__(self, other: "IndelCounts") -> "IndelCounts":
        return IndelCounts(self.sites + other.sites, self.mutations + other.mutations)

    def to_arrays(self) -> NamedArrays:
        """Convert to an attachment, whose names are the constructor's arguments."""
        return {"sites": self.sites, "mutations": self.mutations}

    def to_table(self) -> pa.Table:
        """Convert to an Arrow table with one row per possible class. A null bound is unbounded."""
        types, contexts, length_bins = np.nonzero(find_possible_classes())
        is_non_repeat = contexts == NON_REPEAT_CONTEXT
        max_tract_lengths = _get_max_tract_lengths()[contexts]
        return pa.table(
            {
                "type": np.array(INDEL_TYPES)[types],
                "unit_length": pa.array(CONTEXT_UNIT_LENGTHS[contexts], mask=is_non_repeat),
                "tract_min": pa.array(CONTEXT_MIN_TRACT_LENGTHS[contexts], mask=is_non_repeat),
                "tract_max": pa.array(max_tract_lengths, mask=np.isinf(max_tract_lengths)).cast(pa.int64()),
                "length_min": MIN_LENGTHS[length_bins],
                "length_max": (MIN_LENGTHS + LENGTH_BIN_WIDTHS - 1)[length_bins],
                "n_sites": self.sites[contexts],
                "n_mutations": self.mutations[types, contexts, length_bins],
            }
        )


@dataclass(frozen=True)
class IndelRates:
    """A log-normal posterior of the number of alleles of each class per site, in the fitted cohort."""

    counts: IndelCounts
    log_means: NDArray[np.float64]
    """Of `INDEL_CLASS_SHAPE`."""
    log_sds: NDArray[np.float64]

    @classmethod
    def from_arrays(cls, arrays: NamedArrays) -> "IndelRates":
        """Invert `to_arrays`."""
        return cls(IndelCounts(arrays["sites"], arrays["mutations"]), arrays["log_means"], arrays["log_sds"])

    def to_arrays(self) -> NamedArrays:
        """Convert to an attachment."""
        return {**self.counts.to_arrays(), "log_means": self.log_means, "log_sds": self.log_sds}

    def scale_by(self, factor: float) -> "IndelRates":
        """Return the rates multiplied by `factor`."""
        return IndelRates(self.counts, self.log_means + np.log(factor), self.log_sds)

    def get_allele_rates(self, classes: NDArray[np.int64], z_score: float = 0) -> NDArray[np.float64]:
        """Return the rate of the indels of one exact length in each of `classes`.

        Args:
            z_score: Selects a quantile of the posterior. The default is the median.
        """
        return (np.exp(self.log_means + z_score * self.log_sds) / LENGTH_BIN_WIDTHS).ravel()[classes]

    def compute_context_rates(self) -> NDArray[np.float64]:
        """Compute each context's expected number of indels of any type and length per site.

        The modes sum to the observed total. Log-normal means would exceed it, by a fifth for 40 indels.
        """
        return np.exp(self.log_means).sum(axis=(0, 2), where=find_possible_classes())

    def to_table(self) -> pa.Table:
        """Convert to the table of the counts, with each class's median rate and its 95% interval."""
        table = self.counts.to_table()
        for name, z_score in (("rate", 0), ("rate_lo", -Z_95), ("rate_hi", Z_95)):
            rates = np.exp(self.log_means + z_score * self.log_sds)[find_possible_classes()]
            table = table.append_column(name, pa.array(rates, pa.float32()))
        return table
