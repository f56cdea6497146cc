"""The selection of the alleles to count, and the reason that each other allele is filtered out."""

import operator
import re
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import InputError
from smalti.io.delimited import read_lines
from smalti.rates.counts import CountTable

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt, "=": operator.eq}
_THRESHOLD_PATTERN = re.compile(
    r"(?:INFO/)?(?P<key>[\w.]+)\s*(?P<comparison>>=|<=|>|<|=)=?\s*(?P<value>[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?)"
)
_ALLELE_COUNT_PATTERN = re.compile(r"(?P<minimum>\d+)(?:(?P<unbounded>\+)|-(?P<maximum>\d+))?")
_FREQUENCY_DECIMALS = 12
"""Rounding to this many keeps 1 - 0.15 from falling below 0.85."""
_MAX_FILE_NAME_LENGTH = 255


class FilterReason(IntEnum):
    """Why an allele is not counted; the first that applies is reported.

    The names, in lower case, are keys in the provenance of stored count tables.
    """

    KEPT = 0
    NOT_AN_SNV = 1
    FILTERED = 2
    FAILS_INFO_THRESHOLD = 3
    OTHER_PARITY = 4
    REF_DIFFERS_FROM_FASTA = 5
    UNKNOWN_BASE_IN_CONTEXT = 6
    ANCESTOR_UNKNOWN = 7
    ANCESTOR_IS_NEITHER_ALLELE = 8
    NO_ALLELE_COUNT = 9
    FREQUENCY_ZERO = 10
    FREQUENCY_TOO_HIGH = 11
    OTHER_ALLELE_COUNT = 12
    NOT_PRIVATE = 13
    REPEAT = 14

    @property
    def precedes_ref_comparison(self) -> bool:
        """Whether this reason applies before an allele's REF is compared with the reference."""
        return FilterReason.KEPT < self < FilterReason.REF_DIFFERS_FROM_FASTA


ALLELE_DTYPE = np.dtype(
    [
        ("position", np.int64),
        ("frequency", np.float64),
        ("allele_count", np.float32),  # AC in the selected population; NaN if unknown.
        ("allele_number", np.float32),  # AN, likewise.
        ("other_allele_count", np.float32),  # AC in the populations that the allele must be absent from.
        ("other_allele_number", np.float32),
        ("ref", np.uint8),
        ("alt", np.uint8),
        ("ancestral", np.uint8),  # The ASCII character in INFO/AA, or 0.
        ("filter_reason", np.uint8),  # A FilterReason.
        ("is_first_alt", np.bool_),  # True for a record's first ALT allele.
        ("carrier_count", np.uint16),  # The selected samples with the allele; 0 unless genotypes are read.
        ("length_change", np.int8),  # Of an indel that passes FILTER and --info; 0 for any other allele.
        ("unit_length", np.uint8),  # That of the shortest sequence that the indel's bases are copies of.
        ("indel_offset", np.uint16),  # From `position` to the first inserted or deleted base.
        ("indel_bases", np.uint32),  # The first 16 of those bases, at two bits each from the lowest.
    ],
    align=True,
)

type AlleleArray = NDArray[np.void]
"""ALT alleles before polarization, with the dtype `ALLELE_DTYPE`."""


class InfoThreshold(NamedTuple):
    """A condition on a numeric INFO key, such as `AS_VQSLOD>5`."""

    key: str
    comparison: str
    value: float

    def compare_values(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return a mask of the values that meet the condition. NaN does not."""
        return np.asarray(_COMPARISONS[self.comparison](values, self.value))


@dataclass(frozen=True)
class AlleleSelection:
    """The options of `count` that select among a VCF's alleles, under the names that count tables store.

    Counts and frequencies are those of the derived allele.
    """

    ac: str | None = None
    """The INFO key of the allele count. By default `AC`, else `AF`, else all genotypes."""
    an: str | None = None
    """The INFO key of the allele number. By default the one that corresponds to `ac`."""
    samples: tuple[str, ...] = ()
    """The samples whose genotypes are counted, in place of INFO."""
    allele_count: tuple[int, float] | None = None
    """An inclusive range."""
    max_frequency: float = 0.85
    """Exclusive."""
    thresholds: tuple[InfoThreshold, ...] = ()
    private: bool = False
    """Whether an allele must be absent outside the selected population."""
    absent_from: tuple[str, ...] = ()
    """The INFO keys of allele counts that must be zero."""
    polarise: bool = False
    """Whether `INFO/AA` gives the ancestral allele."""

    def __post_init__(self) -> None:
        if self.samples and (self.ac or self.an):
            raise InputError("--samples", "counts genotypes, so it cannot be combined with --ac or --an")
        if self.private and not (self.ac or self.samples):
            raise InputError("--private", "requires a population: specify --ac or --samples")
        if self.private and self.absent_from:
            raise InputError("--absent-from", "is implied by --private; specify only one of them")

    def apply_count_filters(
        self, alleles: AlleleArray, is_ref_derived: NDArray[np.bool_]
    ) -> tuple[dict[FilterReason, NDArray[np.bool_]], NDArray[np.float64]]:
        """Return a mask of the alleles that each count filter rejects, and the derived allele frequencies.

        Args:
            is_ref_derived: Where ALT is the ancestral allele, so that the counts are complemented.
        """
        derived_counts = np.where(
            is_ref_derived, alleles["allele_number"] - alleles["allele_count"], alleles["allele_count"]
        )
        frequencies = np.where(is_ref_derived, 1 - alleles["frequency"], alleles["frequency"])
        frequencies = frequencies.round(_FREQUENCY_DECIMALS)
        masks = {
            FilterReason.FREQUENCY_ZERO: (derived_counts <= 0) | (frequencies <= 0),
            FilterReason.FREQUENCY_TOO_HIGH: frequencies >= self.max_frequency,
        }
        if self.ac or self.samples or self.allele_count:
            masks[FilterReason.NO_ALLELE_COUNT] = np.isnan(derived_counts)
        if self.allele_count:
            min_count, max_count = self.allele_count
            masks[FilterReason.OTHER_ALLELE_COUNT] = (derived_counts < min_count) | (
                derived_counts > max_count
            )
        if self.private or self.absent_from:
            other_counts = alleles["other_allele_count"]
            other_counts = np.where(
                is_ref_derived, alleles["other_allele_number"] - other_counts, other_counts
            )
            masks[FilterReason.NOT_PRIVATE] = other_counts != 0
        return masks, frequencies


def get_cohort_record_count(counts: CountTable) -> int | None:
    """Return the number of records in the VCFs of `counts`; None if any option selected among their SNVs.

    It identifies the cohort whose variants are on the scale of a model fitted to `counts`.
    """
    options = counts.provenance.get("count")
    if not options or not options["vcf"] or options["downsample"] or "match" in counts.provenance:
        return None
    set_options = {name: value for name, value in options["selection"].items() if value}
    is_default = set_options == {"max_frequency": AlleleSelection.max_frequency}
    return counts.provenance.get("tally", {}).get("records") if is_default else None


def parse_list(text: str) -> tuple[str, ...]:
    """Return the distinct items of a list that commas or semicolons separate."""
    return tuple(dict.fromkeys(item.strip() for item in re.split("[,;]", text) if item.strip()))


def parse_samples(text: str) -> tuple[str, ...]:
    """Return the sample names in a list, or in the first column of the file that `text` is the path of."""
    if len(text) > _MAX_FILE_NAME_LENGTH or not Path(text).is_file():
        return parse_list(text)
    names = (re.split(r"[\t,;]", line)[0].strip().strip('"') for line in read_lines(text))
    samples = tuple(dict.fromkeys(name for name in names if name and not name.startswith("#")))
    if not samples:
        raise InputError(text, "contains no sample names")
    return samples


def parse_allele_count(text: str) -> tuple[int, float]:
    """Return the inclusive range that `2`, `2+` or `2-5` denotes."""
    if match := _ALLELE_COUNT_PATTERN.fullmatch(text.replace(" ", "")):
        min_count = int(match["minimum"])
        max_count = int(match["maximum"] or min_count)
        if max_count >= max(min_count, 1):
            return min_count, np.inf if match["unbounded"] else max_count
    raise InputError("--allele-count", f"{text!r} is not a count such as 1, 2, 2+ or 2-5")


def parse_thresholds(text: str) -> tuple[InfoThreshold, ...]:
    """Return the conditions in a list such as `AS_VQSLOD>5,AN>=100`."""
    thresholds = []
    for item in parse_list(text):
        match = _THRESHOLD_PATTERN.fullmatch(item)
        if not match:
            raise InputError("--info", f"{item!r} is not a threshold such as AS_VQSLOD>5")
        thresholds.append(InfoThreshold(match["key"], match["comparison"], float(match["value"])))
    return tuple(thresholds)
