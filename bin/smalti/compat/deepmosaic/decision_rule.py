"""DeepMosaic's decision rule, which replaces the count model when the model is one of its checkpoints."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.sites import select_sites_to_score
from smalti.calling.decision_rule import DecisionRule, TileCaller
from smalti.calling.genotyping.filters import LOW_QUAL, NO_COVERAGE, compute_annotation_filters
from smalti.calling.genotyping.genotyper import ARTIFACT, CLASSES, MOSAIC, NO_CALL, Genotyper, SiteCalls
from smalti.calling.scan import TileEvidence
from smalti.compat.deepmosaic.features import DeepMosaicFeatures, pack_features, unpack_features
from smalti.compat.deepmosaic.predictions import PREDICTIONS_HEADER, format_predictions
from smalti.features.encoders import Encoder, TensorBatch
from smalti.models.classifier import Logits

# DeepMosaic's own thresholds.
_MOSAIC_PROBABILITY_THRESHOLD = 0.6
_MIN_DEPTH_RATIO = 0.6
_MAX_DEPTH_RATIO = 1.7
_HETEROZYGOUS_VAF = 0.5
_HOMOZYGOUS_REF_VAF = 0.01
_HOMOZYGOUS_ALT_VAF = 0.99

MOSAIC_LOG_ODDS_THRESHOLD = math.log(_MOSAIC_PROBABILITY_THRESHOLD / (1 - _MOSAIC_PROBABILITY_THRESHOLD))

# The highest log odds of a site that the network accepts and a rule rejects, so that QUAL ranks it low.
_MAX_OVERRULED_LOG_ODDS = -10


def _has_abnormal_depth(features: DeepMosaicFeatures) -> NDArray[np.bool_]:
    return (features.depth_ratio < _MIN_DEPTH_RATIO) | (features.depth_ratio > _MAX_DEPTH_RATIO)


def classify_sites(features: DeepMosaicFeatures, is_masked: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return each site's index in CLASSES.

    Args:
        features: The sites' features.
        is_masked: Marks repeats, segmental duplications and population alleles.
    """
    vaf_lower = features.vaf_lower
    vaf_upper = features.vaf_upper
    is_accepted = features.mosaic_probability > _MOSAIC_PROBABILITY_THRESHOLD
    # A later condition overrides an earlier one.
    conditions = {
        "mosaic": is_accepted & ~is_masked & ~_has_abnormal_depth(features),
        "heterozygous": ~is_accepted & (vaf_lower <= _HETEROZYGOUS_VAF) & (vaf_upper >= _HETEROZYGOUS_VAF),
        "reference_homozygous": ~is_accepted
        & (vaf_lower < _HOMOZYGOUS_REF_VAF)
        & (vaf_upper < _HETEROZYGOUS_VAF),
        "alternative_homozygous": (vaf_lower > _HETEROZYGOUS_VAF) & (vaf_upper > _HOMOZYGOUS_ALT_VAF),
    }
    classes = np.full(len(is_masked), ARTIFACT)
    for class_name, condition in conditions.items():
        classes[condition] = CLASSES.index(class_name)
    return classes


def _override_calls(count_calls: SiteCalls, features: DeepMosaicFeatures) -> SiteCalls:
    """Apply DeepMosaic's rules to the scored sites. Unscored sites keep the count model's class."""
    is_scored = count_calls.sites["is_encoded"]
    scores = count_calls.sites["score"]
    is_accepted = scores > 0

    hard_filters = compute_annotation_filters(count_calls.annotations)
    hard_filters |= {"AbnormalDepth": is_scored & _has_abnormal_depth(features)}
    is_masked = hard_filters["Population"] | hard_filters["Repeat"] | hard_filters["SegDup"]
    is_filtered = np.logical_or.reduce(list(hard_filters.values()))

    classes = np.where(is_scored, classify_sites(features, is_masked), count_calls.classes)
    is_rejected = (classes != MOSAIC) & (classes != NO_CALL)
    is_rejected_by_filter_only = is_filtered & (classes == ARTIFACT) & is_accepted
    class_filters = {LOW_QUAL: is_rejected & ~is_rejected_by_filter_only, NO_COVERAGE: classes == NO_CALL}

    log_odds = scores + MOSAIC_LOG_ODDS_THRESHOLD
    overruled_log_odds = _MAX_OVERRULED_LOG_ODDS - np.logaddexp(0, -np.nan_to_num(log_odds))
    log_odds = np.where((is_rejected | is_filtered) & is_accepted, overruled_log_odds, log_odds)
    return count_calls._replace(
        log_odds=np.where(is_scored, log_odds, np.minimum(count_calls.log_odds, 0)),
        classes=classes,
        filters=class_filters | hard_filters,
    )


class DeepMosaicRule:
    """The `DecisionRule` that scores every supplied site, germline or not, and measures no sensitivity."""

    uses_count_model = False
    writes_predictions = True

    @property
    def metadata(self) -> Mapping[str, object]:
        return {"deepmosaic": True}

    def configure_encoder(self, encoder: Encoder, is_scan: bool) -> Encoder:
        def select_sites(sites: NDArray[np.void]) -> NDArray[np.bool_]:
            return (sites["spike_in_vaf"] == 0) & (
                select_sites_to_score(sites) if is_scan else sites["depth"] > 0
            )

        return encoder.with_site_selector(select_sites)

    def retain_features(self, tensors: TensorBatch, logits: Logits) -> TensorBatch:
        return pack_features(tensors, logits)

    @contextmanager
    def open_tile_caller(self, genotyper: Genotyper, predictions_path: Path) -> Iterator[TileCaller]:
        with predictions_path.open("w", encoding="utf-8") as predictions_file:
            predictions_file.write(PREDICTIONS_HEADER)

            def call_tile(evidence: TileEvidence) -> SiteCalls:
                is_observed = evidence.sites["spike_in_vaf"] == 0
                features = unpack_features(evidence, is_observed, genotyper.sample.depth.expected_depth)
                calls = _override_calls(genotyper(evidence.contig, evidence.sites[is_observed]), features)
                predictions_file.writelines(
                    format_predictions(genotyper.sample, evidence.contig, calls, features)
                )
                return calls

            yield call_tile


DEEPMOSAIC_RULE: DecisionRule = DeepMosaicRule()
