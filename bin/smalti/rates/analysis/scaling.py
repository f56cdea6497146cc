"""Calibration of a model to mutations per base per generation."""

import logging
from collections.abc import Sequence

import numpy as np

from smalti.core.errors import InputError, Source
from smalti.genome.reference import Reference
from smalti.genome.regions import Regions
from smalti.io.interval_files import IntervalRecord
from smalti.rates.analysis.enrichment import compute_enrichment, open_observed_variants
from smalti.rates.covariates.tracks import Tracks
from smalti.rates.model import MAX_PROBABILITY, Calibration, RateModel
from smalti.rates.prediction import RatePredictor

_MAX_MEAN_RATE = 1e-3
"""Per base per generation: above that of any RNA virus."""

logger = logging.getLogger(__name__)


def calibrate_to_mean(model: RateModel, mean_rate: float) -> RateModel:
    """Calibrate a model that has all six types to `mean_rate` SNVs per base, over its training sites."""
    if not 0 < mean_rate <= _MAX_MEAN_RATE:
        raise InputError(
            "--mean", f"expected mutations per base per generation, such as 1.2e-8, found {mean_rate}"
        )
    event_counts = -np.log1p(-np.minimum(model.get_rates(), MAX_PROBABILITY)).sum(axis=2)
    scale = mean_rate / np.average(event_counts, weights=model.get_leaf_sites())
    return model.replace_calibration(Calibration(float(scale), log_sd=0.0))


def calibrate_to_trios(
    model: RateModel,
    reference: Reference,
    vcfs: Sequence[Source],
    trio_count: int,
    regions: Regions | None = None,
    tracks: Tracks | None = None,
    threads: int = 1,
) -> RateModel:
    """Calibrate a model so that it expects as many de novo SNVs as a study found.

    Args:
        model: A model with all six mutation types and `p_sd`.
        reference: The genome of the study.
        vcfs: The study's de novo mutations. Each carrier of an allele counts.
        trio_count: The number of children in the study, each of whom has two copies of every position.
        regions: Where mutations could be called. Default: every contig that has one.
        tracks: The model's track covariates.
        threads: The number of threads, which does not affect the result.
    """
    variants = open_observed_variants(vcfs, reference, is_de_novo=True, threads=threads)
    contigs = regions or variants.contigs
    features = [IntervalRecord(contig, 0, reference.lengths[contig], "") for contig in contigs]
    if not features:
        raise InputError(variants.name, "has no records")
    unit_model = model.replace_calibration(Calibration(scale=1.0, log_sd=0.0))
    predictor = RatePredictor(unit_model, tracks, per_generation=True)
    (totals,) = compute_enrichment(
        predictor, reference, features, variants, regions, by_name=True, rescale=False, threads=threads
    ).to_pylist()
    if not totals["observed"]:
        raise InputError(variants.name, "has no SNV in the regions, so it cannot calibrate a model")
    logger.info(
        "The list has %.2g SNVs per base per generation, over %s sites",
        totals["observed"] / (2 * trio_count * totals["n_sites"]),
        f"{totals['n_sites']:,}",
    )
    scale = totals["observed"] / (2 * trio_count * totals["expected"])
    return model.replace_calibration(Calibration(scale, log_sd=totals["observed"] ** -0.5))
