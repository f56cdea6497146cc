"""Downsampling of count tables: to a total, or to the frequency spectrum common to several cohorts.

It is applied to the gathered table, so the result does not depend on how counting was sharded.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source
from smalti.rates.counts import FREQUENCY_BIN_COUNT, CountTable, FrequencySpectrum
from smalti.rates.covariates.classes import (
    ALT_SLOT_COUNT,
    SITE_CLASS_COUNT,
    convert_to_slots,
    get_site_classes,
)
from smalti.rates.covariates.strata import StratumCounts

_MUTATION_COUNT_LIMIT = 10**9
"""numpy's hypergeometric samplers require a smaller population."""

logger = logging.getLogger(__name__)


class _StratifiedCounts(NamedTuple):
    """The cell counts of one table, and the indexes of the cells in each stratum."""

    cell_counts: NDArray[np.int64]
    strata: list[NDArray[np.intp]]


def downsample_counts(counts: CountTable, total: int, seed: int = 0) -> CountTable:
    """Keep all sites and a uniform random sample of `total` mutations."""
    mutation_counts = counts.mutations.ravel()
    if total > mutation_counts.sum():
        raise InputError("--downsample", f"{total:,} exceeds the {mutation_counts.sum():,} mutations counted")
    # Frequency bins are sampled last, so that storing a spectrum does not change the table.
    rng = _create_rng(counts, seed)
    kept_counts = _sample_without_replacement(mutation_counts, total, rng)
    if counts.spectrum is not None:
        kept_counts = _allocate_to_bins(counts.spectrum, mutation_counts, kept_counts, rng)
    return _replace_mutations(counts, kept_counts, "downsampled", seed)


def match_cohorts(cohorts: Sequence[tuple[Source, CountTable]], seed: int = 0) -> list[CountTable]:
    """Downsample tables to the same number of mutations in each frequency bin.

    Args:
        cohorts: The file name and the table of each cohort. If none has a spectrum, only totals are matched.
        seed: The seed of the random sampling.
    """
    sources_without_spectrum = [source for source, counts in cohorts if counts.spectrum is None]
    if len(sources_without_spectrum) == len(cohorts):
        logger.info("These tables were counted without --spectrum, so only their totals are matched")
    elif sources_without_spectrum:
        raise InputError(
            sources_without_spectrum[0],
            "has no frequency spectrum, unlike the other tables; count it with --spectrum",
        )
    stratified_tables = [_stratify_counts(counts) for _, counts in cohorts]
    stratum_totals = [
        [cell_counts[cells].sum() for cells in strata] for cell_counts, strata in stratified_tables
    ]
    target_totals = np.min(stratum_totals, axis=0)
    if len(cohorts) > 1 and not target_totals.any():
        smallest_source, _ = min(cohorts, key=lambda cohort: cohort[1].mutations.sum())
        raise InputError(
            smallest_source,
            "shares no frequency bin with all other tables, so matching would keep no mutation",
        )
    matched_tables = []
    for (_, counts), (cell_counts, strata) in zip(cohorts, stratified_tables, strict=True):
        rng = _create_rng(counts, seed)
        kept_counts = np.zeros_like(cell_counts)
        for cells, total in zip(strata, target_totals.tolist(), strict=True):
            kept_counts[cells] = _sample_without_replacement(cell_counts[cells], total, rng)
        matched = _replace_mutations(counts, kept_counts, "matched_away", seed)
        matched_tables.append(replace(matched, provenance=matched.provenance | {"match": {"seed": seed}}))
    return matched_tables


def _create_rng(counts: CountTable, seed: int) -> np.random.Generator:
    """Seed a generator with the table's content, so that cohorts are sampled independently in any order."""
    return np.random.default_rng([seed, int(counts.compute_digest()[:16], 16)])


def _sample_without_replacement(
    cell_counts: NDArray[np.int64], total: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return how many of each cell's mutations are in a random sample of `total`."""
    population_size = cell_counts.sum()
    if total == population_size:
        return cell_counts
    if population_size >= _MUTATION_COUNT_LIMIT:
        raise InputError(
            "downsampling",
            f"requires fewer than {_MUTATION_COUNT_LIMIT:,} mutations, found {population_size:,}",
        )
    return rng.multivariate_hypergeometric(cell_counts, total)


def _allocate_to_bins(
    spectrum: FrequencySpectrum,
    mutation_counts: NDArray[np.int64],
    sample_sizes: NDArray[np.int64],
    rng: np.random.Generator,
) -> NDArray[np.int64]:
    """Return the count in each spectrum cell of a sample that has `sample_sizes` of each mutation index."""
    remaining_counts = mutation_counts.copy()
    remaining_sizes = sample_sizes.copy()
    kept_counts = np.zeros_like(spectrum.counts)
    for cells in _group_cells_by_bin(spectrum):
        mutation_indexes = spectrum.cells[cells] // FREQUENCY_BIN_COUNT
        remaining_counts[mutation_indexes] -= spectrum.counts[cells]
        kept_counts[cells] = rng.hypergeometric(
            spectrum.counts[cells], remaining_counts[mutation_indexes], remaining_sizes[mutation_indexes]
        )
        remaining_sizes[mutation_indexes] -= kept_counts[cells]
    return kept_counts


def _group_cells_by_bin(spectrum: FrequencySpectrum) -> list[NDArray[np.intp]]:
    """Return the indexes into `spectrum.cells` of each frequency bin."""
    bins = (spectrum.cells % FREQUENCY_BIN_COUNT).astype(np.uint8)
    bin_ends = np.bincount(bins, minlength=FREQUENCY_BIN_COUNT).cumsum()
    return np.split(np.argsort(bins, kind="stable"), bin_ends[:-1])


def _stratify_counts(counts: CountTable) -> _StratifiedCounts:
    """Stratify a table by frequency bin; one without a spectrum has a single stratum."""
    if counts.spectrum is None:
        return _StratifiedCounts(counts.mutations.ravel(), [np.arange(counts.mutations.size)])
    return _StratifiedCounts(counts.spectrum.counts, _group_cells_by_bin(counts.spectrum))


def _downsample_strata(strata: StratumCounts, counts: CountTable, rng: np.random.Generator) -> StratumCounts:
    """Sample the covariate strata's mutations to the total that each mutation class has in `counts`."""
    context_mutations = convert_to_slots(counts.mutations)
    mutations = np.empty_like(strata.mutations)
    for site_class, slot in np.ndindex(SITE_CLASS_COUNT, ALT_SLOT_COUNT):
        total = context_mutations[get_site_classes(counts.k) == site_class, slot].sum()
        class_mutations = strata.mutations[site_class, ..., slot]
        kept_counts = _sample_without_replacement(class_mutations.ravel(), total, rng)
        mutations[site_class, ..., slot] = kept_counts.reshape(class_mutations.shape)
    return replace(strata, mutations=mutations)


def _replace_mutations(
    counts: CountTable, kept_counts: NDArray[np.int64], reason: str, seed: int
) -> CountTable:
    """Return the downsampled table, with the dropped mutations recorded under `reason`.

    `kept_counts` is by spectrum cell, or by mutation index if the table has no spectrum.
    """
    spectrum = None
    if counts.spectrum is not None:
        spectrum = FrequencySpectrum(counts.spectrum.cells[kept_counts > 0], kept_counts[kept_counts > 0])
        kept_counts = np.bincount(
            spectrum.cells // FREQUENCY_BIN_COUNT, spectrum.counts, counts.mutations.size
        ).astype(np.int64)
    mutations = kept_counts.reshape(counts.mutations.shape)
    record_summary = counts.provenance.get("tally", {"dropped": {}})
    dropped_counts = dict(record_summary["dropped"])
    if dropped_count := int(counts.mutations.sum() - mutations.sum()):
        dropped_counts[reason] = dropped_counts.get(reason, 0) + dropped_count
    record_summary = record_summary | {"kept": int(mutations.sum()), "dropped": dropped_counts}
    sample = CountTable(counts.sites, mutations, spectrum, counts.provenance | {"tally": record_summary})
    rng = _create_rng(sample, seed)
    if counts.strata:
        sample = replace(sample, strata=_downsample_strata(counts.strata, sample, rng))
    if counts.indels:
        # Indels are kept in the same proportion as SNVs, so that their rates stay on one scale.
        kept_fraction = mutations.sum() / counts.mutations.sum() if dropped_count else 1
        kept_indels = rng.binomial(counts.indels.mutations, kept_fraction)
        sample = replace(sample, indels=replace(counts.indels, mutations=kept_indels))
    return sample
