"""A group's rate model, its comparison with the germline, its burden and its enrichment in features."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from smalti.core.errors import Source
from smalti.genome.reference import Reference
from smalti.io.interval_files import IntervalRecord
from smalti.mosaic.spectrum.burden import (
    BootstrapEstimate,
    VafRange,
    average_estimates,
    estimate_mosaic_count,
    intersect_vaf_ranges,
)
from smalti.mosaic.spectrum.channels import (
    CHANNEL_MUTATION_INDEXES,
    compute_expected_mutations,
    find_excess_channels,
)
from smalti.mosaic.spectrum.contexts import CONTEXT_LENGTH
from smalti.mosaic.spectrum.group import SampleGroup
from smalti.rates.analysis.compare import compare_models
from smalti.rates.analysis.enrichment import ObservedVariants, compute_enrichment
from smalti.rates.analysis.graft import graft_models
from smalti.rates.counting.scanner import create_allele_source
from smalti.rates.counts import CountTable
from smalti.rates.inference.fit import FitOptions, fit_model
from smalti.rates.model import RateModel, read_model
from smalti.rates.prediction import RatePredictor
from smalti.rates.prior import HUMAN_MODEL_PATH


@dataclass(frozen=True)
class SpectrumFit:
    """The rate model of a group's calls, and its comparison with the germline."""

    counts: CountTable
    model: RateModel
    comparison: pa.Table
    """The ratios of the group's rates to the germline's."""
    expected: NDArray[np.float64]
    """The call count that the germline model predicts for each channel."""
    excess: NDArray[np.bool_]
    """Whether each channel has significantly more calls than that."""


class GroupBurden(NamedTuple):
    """Estimated numbers of mosaic variants whose VAF is in `vaf_range`."""

    vaf_range: VafRange
    mosaics: dict[str, BootstrapEstimate]
    """By sample, within its callable regions."""
    per_genome: dict[str, BootstrapEstimate]
    """By sample, scaled to the whole genome."""
    mean: BootstrapEstimate
    """The mean of `per_genome` over the individuals."""


def load_germline(rates: Source | None = None) -> RateModel:
    """Read the germline rate model.

    Args:
        rates: A model file. None selects the shipped human model, and so does `flat`, which has no spectrum.
    """
    path = HUMAN_MODEL_PATH if rates is None or rates == "flat" else rates
    return read_model(path).check_contents(path, ["p_sd"], all_types=True)


def fit_rates(group: SampleGroup, germline: RateModel, seed: int = 0) -> SpectrumFit | None:
    """Fit trinucleotide rates to a group's calls, and take the deeper levels from `germline`.

    Returns:
        None if the group has no calls, or a sample's callable regions are unknown.
    """
    mutation_counts = group.count_mutations(*group.samples_by_individual)
    call_counts = mutation_counts.ravel()[CHANNEL_MUTATION_INDEXES]
    if group.samples_without_regions or not call_counts.any():
        return None
    counts = CountTable(
        group.site_counts, mutation_counts, provenance={"people": group.samples_by_individual}
    )
    options = FitOptions(seed=seed)
    trinucleotide_model = fit_model(counts, options)
    # With few calls the prior shrinks the rates strongly, so the germline is refitted with as few.
    expected_mutations = compute_expected_mutations(germline, group.site_counts, int(call_counts.sum()))
    shrunken_germline = fit_model(CountTable(group.site_counts, expected_mutations), options)
    expected_counts = expected_mutations.ravel()[CHANNEL_MUTATION_INDEXES]
    has_deeper_levels = germline.k > CONTEXT_LENGTH
    return SpectrumFit(
        counts=counts,
        model=graft_models(trinucleotide_model, germline, CONTEXT_LENGTH)
        if has_deeper_levels
        else trinucleotide_model,
        comparison=compare_models(trinucleotide_model, shrunken_germline),
        expected=expected_counts,
        excess=find_excess_channels(call_counts, expected_counts),
    )


def estimate_burdens(group: SampleGroup, seed: int = 0) -> GroupBurden | None:
    """Estimate each sample's burden over one shared VAF range, so that the burdens are comparable.

    A sample with no detectable VAF range is omitted.

    Returns:
        None if the remaining samples share no VAF range.
    """
    detectable_ranges = {
        name: detectable_range
        for name, burden_input in group.burden_inputs.items()
        if burden_input.callable_base_count
        and (detectable_range := burden_input.sensitivity.find_detectable_range())
    }
    vaf_range = intersect_vaf_ranges(detectable_ranges.values())
    if vaf_range is None:
        return None
    mosaics = {}
    per_genome = {}
    for name in detectable_ranges:
        calls, callable_base_count, genome_length, sensitivity = group.burden_inputs[name]
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        mosaics[name] = estimate_mosaic_count(calls["alt_count"], calls["depth"], sensitivity, vaf_range, rng)
        per_genome[name] = mosaics[name].scale_by(genome_length / callable_base_count)
    estimates_by_individual = [
        estimates
        for names in group.samples_by_individual.values()
        if (estimates := [per_genome[name] for name in names if name in per_genome])
    ]
    mean = average_estimates(estimates_by_individual, np.random.default_rng(seed))
    return GroupBurden(vaf_range, mosaics, per_genome, mean)


def compute_feature_enrichment(
    group: SampleGroup,
    model: RateModel,
    reference: Reference,
    features: Sequence[IntervalRecord],
    threads: int = 1,
) -> pa.Table:
    """Return the observed and expected calls of each feature name, where every individual is callable."""
    snvs_by_contig = {}
    for contig in group.shared_regions or ():
        if call_arrays := [calls[contig] for calls in group.calls_by_individual.values() if contig in calls]:
            calls = np.concatenate(call_arrays)
            snvs_by_contig[contig] = (calls["pos"], calls["ref"], calls["alt"])
    return compute_enrichment(
        RatePredictor(model),
        reference,
        features,
        ObservedVariants(create_allele_source(snvs_by_contig), is_de_novo=True),
        group.shared_regions,
        by_name=True,
        rescale=True,
        threads=threads,
    )
