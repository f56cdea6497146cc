"""Pooling of several samples' calls and callable sites, so that each individual's variant counts once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.progress import track_progress
from smalti.genome.assembly import check_contig_length
from smalti.genome.bases import N
from smalti.genome.ploidy import is_mitochondrion
from smalti.genome.reference import Reference
from smalti.genome.regions import (
    NO_INTERVALS,
    Regions,
    contains_positions,
    intersect_regions,
    merge_regions,
    sum_interval_lengths,
)
from smalti.mosaic.call_files import CallFiles
from smalti.mosaic.spectrum.burden import SensitivityCurve
from smalti.mosaic.spectrum.channels import CHANNEL_MUTATION_INDEXES, get_mutation_indexes
from smalti.mosaic.spectrum.contexts import CONTEXT_LENGTH, count_callable_contexts
from smalti.mosaic.spectrum.samples import (
    SPECTRUM_CALL_DTYPE,
    CalledSample,
    CallsByContig,
    SpectrumCallArray,
    exclude_mitochondrion,
    read_called_sample,
)
from smalti.rates.counts import CountTable

# Callable intervals are buffered up to 160 MB, so that many individuals share one pass over the reference.
_MAX_BUFFERED_INTERVALS = 10_000_000


class BurdenInput(NamedTuple):
    """The data from which the burden of a sample with known callable regions is estimated."""

    calls: SpectrumCallArray
    """The calls within the callable regions."""
    callable_base_count: int
    genome_length: int
    sensitivity: SensitivityCurve


@dataclass
class SampleGroup:
    """The pooled calls and callable sites of one or more individuals."""

    samples_by_individual: dict[str, list[str]]
    calls_by_individual: dict[str, CallsByContig] = field(default_factory=dict)
    """The distinct calls that the spectrum counts."""
    outcome_counts: Counter[str] = field(default_factory=Counter)
    """The number of PASS calls that were `counted`, and the number excluded for each reason."""
    burden_inputs: dict[str, BurdenInput] = field(default_factory=dict)
    """By sample."""
    site_counts: NDArray[np.int64] = field(default_factory=lambda: CountTable.zeros(CONTEXT_LENGTH).sites)
    """Callable sites of shape (focal base, node), summed over the individuals."""
    shared_regions: Regions | None = None
    """The regions that are callable in every individual."""
    samples_without_regions: list[str] = field(default_factory=list)
    """Samples with unknown callable regions, which make `site_counts` and `shared_regions` incomplete."""

    def count_mutations(self, *individuals: str) -> NDArray[np.int64]:
        """Return the call counts of `individuals`, of shape (focal base, node, ALT base)."""
        calls = _concatenate_calls(
            contig_calls
            for individual in individuals
            for contig_calls in self.calls_by_individual[individual].values()
        )
        mutation_counts = CountTable.zeros(CONTEXT_LENGTH).mutations
        np.add.at(mutation_counts.ravel(), get_mutation_indexes(calls["context"], calls["alt"]), 1)
        return mutation_counts

    def channels(self, *individuals: str) -> NDArray[np.int64]:
        """Return the call counts of `individuals` in each of the 96 `CHANNELS`."""
        return self.count_mutations(*individuals).ravel()[CHANNEL_MUTATION_INDEXES]


def pool(
    files: CallFiles,
    reference: Reference,
    individuals: Mapping[str, str] | None = None,
    candidate_regions: Regions | None = None,
    threads: int = 1,
) -> SampleGroup:
    """Pool the PASS calls and callable sites of all samples in `files`.

    Args:
        individuals: The individual of each sample. A sample that is absent is its own individual.
        candidate_regions: The callable regions of the samples that were called only at supplied candidates.
    """
    _check_contig_lengths(files, reference)
    group = SampleGroup(_group_samples(files.paths, individuals or {}))
    individual_count = len(group.samples_by_individual)
    buffered_regions = []
    for individual, names in track_progress(
        group.samples_by_individual.items(), individual_count, "reading calls"
    ):
        samples = {name: read_called_sample(files.paths[name], reference) for name in names}
        buffered_regions.append(_add_individual(group, individual, samples, candidate_regions))
        interval_count = sum(len(intervals) for regions in buffered_regions for intervals in regions.values())
        if interval_count > _MAX_BUFFERED_INTERVALS or len(group.calls_by_individual) == individual_count:
            group.site_counts += count_callable_contexts(reference, buffered_regions, threads)
            earlier_regions = [] if group.shared_regions is None else [group.shared_regions]
            group.shared_regions = intersect_regions([*earlier_regions, *buffered_regions])
            buffered_regions = []
    return group


def _check_contig_lengths(files: CallFiles, reference: Reference) -> None:
    for contig_alias, length in files.contig_lengths.items():
        if contig := reference.contigs.resolve_alias(contig_alias):
            check_contig_length(reference.path, contig, reference.lengths[contig], "the calls' VCFs", length)


def _group_samples(samples: Iterable[str], individuals: Mapping[str, str]) -> dict[str, list[str]]:
    samples_by_individual = defaultdict(list)
    for sample in sorted(samples):
        samples_by_individual[individuals.get(sample, sample)].append(sample)
    return dict(sorted(samples_by_individual.items()))


def _add_individual(
    group: SampleGroup,
    individual: str,
    samples: Mapping[str, CalledSample],
    candidate_regions: Regions | None,
) -> Regions:
    """Add an individual's calls to `group`, and return the union of the samples' known callable regions."""
    known_regions = []
    for name, sample in samples.items():
        if sample.callable_regions is not None:
            group.burden_inputs[name] = _build_burden_input(sample, sample.callable_regions)
            known_regions.append(sample.callable_regions)
        elif candidate_regions is not None:
            known_regions.append(exclude_mitochondrion(candidate_regions))
        else:
            group.samples_without_regions.append(name)
    callable_regions = merge_regions(known_regions)
    are_regions_complete = len(known_regions) == len(samples)
    group.calls_by_individual[individual] = _select_distinct_calls(
        list(samples.values()), callable_regions if are_regions_complete else None, group.outcome_counts
    )
    return callable_regions


def _concatenate_calls(call_arrays: Iterable[SpectrumCallArray]) -> SpectrumCallArray:
    return np.concatenate([np.empty(0, SPECTRUM_CALL_DTYPE), *call_arrays])


def _is_callable(
    calls: SpectrumCallArray, contig: str, callable_regions: Regions | None
) -> NDArray[np.bool_]:
    """Return a mask of the calls within `callable_regions`, or of all calls if those are unknown."""
    if callable_regions is None:
        return np.ones(len(calls), bool)
    return contains_positions(callable_regions.get(contig, NO_INTERVALS), calls["pos"])


def _build_burden_input(sample: CalledSample, callable_regions: Regions) -> BurdenInput:
    callable_calls = _concatenate_calls(
        calls[_is_callable(calls, contig, callable_regions)] for contig, calls in sample.calls.items()
    )
    callable_base_count = sum(map(sum_interval_lengths, callable_regions.values()))
    return BurdenInput(callable_calls, callable_base_count, sample.genome_length, sample.sensitivity)


def _select_distinct_calls(
    samples: Sequence[CalledSample], callable_regions: Regions | None, outcome_counts: Counter[str]
) -> CallsByContig:
    """Return one individual's distinct, usable SNVs, and add every call's outcome to `outcome_counts`."""
    other_calls = {
        variant: variant_type for sample in samples for variant, variant_type in sample.other_calls.items()
    }
    outcome_counts.update(variant_type.name.lower() for variant_type in other_calls.values())
    outcome_counts["repeated_in_person"] += sum(len(sample.other_calls) for sample in samples) - len(
        other_calls
    )
    selected_calls = {}
    for contig in dict.fromkeys(contig for sample in samples for contig in sample.calls):
        all_calls = _concatenate_calls(sample.calls[contig] for sample in samples if contig in sample.calls)
        _, first_indexes = np.unique(4 * all_calls["pos"] + all_calls["alt"], return_index=True)
        calls = all_calls[first_indexes]
        outcome_counts["repeated_in_person"] += len(all_calls) - len(calls)
        exclusion_masks = {
            "mitochondrial": np.full(len(calls), is_mitochondrion(contig)),
            "not_callable": ~_is_callable(calls, contig, callable_regions),
            "unknown_context": (calls["context"] == N).any(axis=1),
        }
        is_selected = np.ones(len(calls), bool)
        for reason, is_excluded in exclusion_masks.items():
            outcome_counts[reason] += int((is_selected & is_excluded).sum())
            is_selected &= ~is_excluded
        outcome_counts["counted"] += int(is_selected.sum())
        selected_calls[contig] = calls[is_selected]
    return selected_calls
