"""One VCF of a cohort: where its allele counts come from, and its records as an `AlleleArray`."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import InputError
from smalti.genome.bases import N
from smalti.genome.contigs import format_names
from smalti.io.vcf_parser import ALLELE_COUNT, ALLELE_NUMBER, CARRIER_COUNT, ParsedAlleles, parse_alleles
from smalti.io.vcf_reader import TextChunk, VcfReader
from smalti.rates.counting.indel_alleles import describe_indels
from smalti.rates.counting.selection import ALLELE_DTYPE, AlleleArray, AlleleSelection, FilterReason

type _InfoColumns = Mapping[str, NDArray[np.float64]]

_MAX_CARRIER_COUNT = np.iinfo(ALLELE_DTYPE["carrier_count"]).max
_MAX_DE_NOVO_HOMOZYGOUS_FRACTION = 0.1
"""Of the alleles. A de novo mutation is written as homozygous only on a male's X or Y."""
_MIN_DE_NOVO_SINGLETON_FRACTION = 0.75
"""Of the alleles. About half of a population's are singletons, and nearly all de novo mutations are."""
_MIN_SPECTRUM_ALLELE_COUNT = 20
"""Fewer alleles, such as those of a few genes, say nothing about the fraction of singletons."""


class _AlleleCounts(NamedTuple):
    """AC and AN of each allele in one population; NaN where unknown."""

    allele_counts: NDArray[np.float64]
    allele_numbers: NDArray[np.float64]


def _derive_info_key(count_key: str, statistic: str) -> str:
    """Return the key of `statistic` for the population of `count_key`, such as `AN_nfe` for `AC_nfe`."""
    key, replacement_count = re.subn(r"(?<![A-Za-z])AC(?![a-z])", statistic, count_key, count=1)
    return key if replacement_count else f"{count_key}_{statistic}"


class CohortFile:
    """A VCF or BCF, validated against a selection. Its counts come from INFO, or else from genotypes."""

    def __init__(self, source: str, selection: AlleleSelection) -> None:
        self.reader = VcfReader(source)
        self._selection = selection
        self._count_key = selection.ac or "AC"
        self._number_key = selection.an or _derive_info_key(self._count_key, "AN")
        self._frequency_key = _derive_info_key(self._count_key, "AF")
        # With --private, the other populations' count is the total less the selected population's.
        self._other_count_keys = (
            ("AC",) if selection.private and not selection.samples else selection.absent_from
        )

        threshold_keys = [threshold.key for threshold in selection.thresholds]
        ancestral_key = "AA" if selection.polarise else None
        for key in (selection.ac, selection.an, *self._other_count_keys, *threshold_keys, ancestral_key):
            if key and not self._has_info_key(key):
                raise InputError(source, f"has no INFO/{key}")

        self._sample_groups = self._assign_sample_groups()
        self.reader.decode_genotypes = self._sample_groups is not None
        keys = [*self._other_count_keys, *(_derive_info_key(key, "AN") for key in self._other_count_keys)]
        if self._sample_groups is None:
            if selection.allele_count and not self._has_info_key(self._count_key):
                raise InputError(source, "has neither INFO/AC nor genotypes, which --allele-count requires")
            keys += [self._count_key, self._number_key]
            # The parser stops scanning INFO once it has every key, so an absent key would slow it.
            if self._has_info_key(self._frequency_key):
                keys.append(self._frequency_key)
        self._info_keys = list(dict.fromkeys(keys + threshold_keys))

    @cached_property
    def _first_chunk(self) -> bytes:
        return next(self.reader.read_chunks(), np.empty(0)).tobytes()

    def _has_info_key(self, key: str) -> bool:
        """Return whether the header declares `key` or, as in a handwritten file, the first records use it."""
        return key in self.reader.header.info_fields or self._uses_info_key(key)

    def _uses_info_key(self, key: str) -> bool:
        """Return whether the first records have a value for `key`."""
        return any(f"{separator}{key}=".encode() in self._first_chunk for separator in "\t;")

    @cached_property
    def _has_info_counts(self) -> bool:
        return self._uses_info_key(self._count_key) or self._uses_info_key(self._frequency_key)

    def is_de_novo_list(self) -> bool:
        """Return whether the first records look like independent mutations, not a population's variants.

        They have no AC or AF, and their genotypes, if any, are nearly all heterozygous singletons.
        """
        if self._has_info_counts:
            return False
        runs = self.parse_chunk(np.frombuffer(self._first_chunk, np.uint8).copy())
        alleles = np.concatenate([np.empty(0, ALLELE_DTYPE), *(run for _, run in runs)])
        alleles = alleles[alleles["carrier_count"] > 0]
        homozygous_count = (alleles["allele_count"] > alleles["carrier_count"]).sum()
        singleton_count = (alleles["carrier_count"] == 1).sum()
        return bool(homozygous_count <= _MAX_DE_NOVO_HOMOZYGOUS_FRACTION * len(alleles)) and bool(
            len(alleles) < _MIN_SPECTRUM_ALLELE_COUNT
            or singleton_count >= _MIN_DE_NOVO_SINGLETON_FRACTION * len(alleles)
        )

    def _assign_sample_groups(self) -> NDArray[np.uint8] | None:
        """Return 0 for each selected sample and 1 for each other; None if the counts come from INFO."""
        samples = self.reader.header.samples
        if selected_samples := set(self._selection.samples):
            if missing_samples := sorted(selected_samples.difference(samples)):
                raise InputError(self.reader.source, f"has no sample {format_names(missing_samples)}")
            return np.array([sample not in selected_samples for sample in samples], np.uint8)
        if samples and not self._selection.ac and not self._has_info_counts:
            return np.zeros(len(samples), np.uint8)
        return None

    def parse_chunk(self, text: TextChunk) -> list[tuple[str, AlleleArray]]:
        """Return the alleles of a chunk in runs on one contig, each with the file's name for that contig."""
        parsed, runs = parse_alleles(
            self.reader.source,
            text,
            self._info_keys,
            self._selection.polarise,
            self._sample_groups,
            self.reader.header.info_fields,
        )
        info = dict(zip(self._info_keys, parsed.info_values.T, strict=True))
        (counts, numbers), other_counts = self._get_counts(parsed, info)
        frequencies = np.where(
            np.isnan(counts + numbers), info.get(self._frequency_key, np.nan), counts / np.maximum(numbers, 1)
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            numbers = np.where(np.isnan(numbers) & (frequencies > 0), (counts / frequencies).round(), numbers)
        if self._selection.private and self._sample_groups is None:
            other_counts = _AlleleCounts(
                other_counts.allele_counts - counts, other_counts.allele_numbers - numbers
            )

        alleles = np.zeros(len(parsed.position), ALLELE_DTYPE)
        alleles["position"] = parsed.position
        alleles["frequency"] = frequencies
        alleles["allele_count"] = counts
        alleles["allele_number"] = numbers
        alleles["other_allele_count"] = other_counts.allele_counts
        alleles["other_allele_number"] = other_counts.allele_numbers
        alleles["ref"] = parsed.ref
        alleles["alt"] = parsed.alt
        alleles["ancestral"] = parsed.ancestral_byte
        reasons = self._find_filter_reasons(parsed, info)
        alleles["filter_reason"] = np.where(parsed.alt == N, FilterReason.NOT_AN_SNV.value, reasons)
        indel_rows = np.flatnonzero((parsed.alt == N) & (reasons == FilterReason.KEPT.value))
        describe_indels(text, parsed.allele_bounds, indel_rows, alleles)
        alleles["is_first_alt"] = np.diff(parsed.line_index, prepend=-1) > 0
        alleles["carrier_count"] = (
            0
            if self._sample_groups is None
            else parsed.genotype_counts[:, 0, CARRIER_COUNT].clip(0, _MAX_CARRIER_COUNT)
        )
        return [(contig, alleles[rows]) for contig, rows in runs]

    def _get_counts(self, parsed: ParsedAlleles, info: _InfoColumns) -> tuple[_AlleleCounts, _AlleleCounts]:
        """Return the counts of the selected population, and the sum of those that it is compared with."""
        zeros = np.zeros(len(parsed.position))
        other_counts = _AlleleCounts(
            sum((info[key] for key in self._other_count_keys), zeros),
            sum((info[_derive_info_key(key, "AN")] for key in self._other_count_keys), zeros),
        )
        if self._sample_groups is None:
            return _AlleleCounts(info[self._count_key], info[self._number_key]), other_counts
        genotype_counts = np.where(parsed.genotype_counts < 0, np.nan, parsed.genotype_counts)
        selected_group, other_group = (
            _AlleleCounts(group[ALLELE_COUNT], group[ALLELE_NUMBER])
            for group in np.moveaxis(genotype_counts, 0, -1)
        )
        return selected_group, other_group if self._selection.private else other_counts

    def _find_filter_reasons(self, parsed: ParsedAlleles, info: _InfoColumns) -> NDArray[np.uint8]:
        """Return the first reason that FILTER or INFO gives against each allele, or KEPT."""
        reasons = np.full(len(parsed.position), FilterReason.KEPT, np.uint8)
        for threshold in self._selection.thresholds:
            reasons[~threshold.compare_values(info[threshold.key])] = FilterReason.FAILS_INFO_THRESHOLD
        reasons[~parsed.is_passing] = FilterReason.FILTERED
        return reasons
