"""DeepMosaic's prediction table, with its own spelling of the columns."""

from collections.abc import Iterator

import numpy as np

from smalti.calling.genotyping.genotyper import CLASSES, SiteCalls
from smalti.calling.profile import SampleProperties
from smalti.compat.deepmosaic.features import DeepMosaicFeatures
from smalti.genome.bases import BASE_SYMBOLS
from smalti.io.tables import escape_formula

_COLUMNS = (
    *("#sample_name", "sex", "chrom", "pos", "ref", "alt", "variant", "maf", "lower_CI", "upper_CI"),
    *("variant_type", "gene_id", "gnomad", "all_repeat", "segdup", "homopolymer", "dinucluotide"),
    *("depth_fraction", "score1", "score2", "score3", "prediction", "image_filepath"),
)
PREDICTIONS_HEADER = "\t".join(_COLUMNS) + "\n"

_SEX_CODES = {"male": "M", "female": "F"}
_MISSING_VALUE = "."


def format_predictions(
    sample: SampleProperties, contig: str, calls: SiteCalls, features: DeepMosaicFeatures
) -> Iterator[str]:
    """Yield a table line for each supplied SNV or, after a scan, for each scored site."""
    sites = calls.sites
    annotations = calls.annotations
    for index in np.flatnonzero(sites["is_encoded"] | (not sample.is_scanned)):
        site = sites[index]
        is_scored = site["is_encoded"]
        variant = [
            escape_formula(contig),
            str(site["pos"] + 1),
            BASE_SYMBOLS[site["ref"]],
            BASE_SYMBOLS[site["alt"]],
        ]
        vaf_values = (features.vaf[index], features.vaf_lower[index], features.vaf_upper[index])
        score_values = (features.depth_ratio[index], *features.probabilities[index])
        fields = [
            escape_formula(sample.name),
            _SEX_CODES.get(sample.sex, _MISSING_VALUE),
            *variant,
            "_".join(variant),
            *(value if is_scored else "" for value in vaf_values),
            *(escape_formula(annotations[name][index] or _MISSING_VALUE) for name in ("region", "gene")),
            np.nan_to_num(annotations["population_af"][index]),
            *(int(annotations[name][index]) for name in ("repeat", "segdup", "homopolymer", "dinucleotide")),
            *(value if is_scored else "" for value in score_values),
            CLASSES[calls.classes[index]],
            _MISSING_VALUE,
        ]
        yield "\t".join(map(str, fields)) + "\n"
