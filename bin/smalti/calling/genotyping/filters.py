"""Hard filters, which fail a site regardless of its allele counts and network score."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.sites import SiteArray
from smalti.calling.profile import SampleProperties
from smalti.calling.tiles import OUTSIDE_REGIONS
from smalti.genome.contigs import normalize_contig_name
from smalti.io.candidates import UNCALLABLE_REASONS

type FilterMasks = dict[str, NDArray[np.bool_]]
"""For each FILTER ID, a mask of the sites that fail it."""

LOW_QUAL = "LowQual"
NO_COVERAGE = "NoCoverage"
PANEL_OF_NORMALS = "PanelOfNormals"

_MIN_COMMON_ALLELE_FREQUENCY = 0.001
_MAX_SAME_EVENT_ALLELES = 2  # close linked alleles; more suggest a misalignment
MAX_LOW_MAPQ_FRACTION = 0.25
MAX_UNIQUE_LOW_MAPQ_FRACTION = 0.005
# A repeat of many copies that the reference has once gives both. Noise alone rarely lowers MAPQ.
_MIN_COLLAPSED_REPEAT_ALLELES = 6  # unlinked minor alleles
_MIN_COLLAPSED_REPEAT_LOW_MAPQ_FRACTION = 0.02

FILTER_DESCRIPTIONS = {
    LOW_QUAL: "The allele counts, the prior or the network do not support a mosaic variant",
    NO_COVERAGE: "No high-quality fragment covers the site",
    "AbnormalDepth": "Depth is outside the expected range for the assay and the ploidy",
    "LowMapQ": f"Over {MAX_LOW_MAPQ_FRACTION:.0%} of the fragments have low MAPQ",
    "Cluster": "Other minor alleles on the same fragments, or many nearby with low MAPQ, suggest paralogs",
    "Population": f"Population allele frequency is at least {_MIN_COMMON_ALLELE_FREQUENCY}",
    "Repeat": "In the repeat mask",
    "SegDup": "In --segdups, or in the bundled segmental duplications with no evidence of unique mapping",
    PANEL_OF_NORMALS: "The panel of normals explains the counts, or lists the allele with no counts",
    OUTSIDE_REGIONS: "A supplied candidate outside the target regions",
    **UNCALLABLE_REASONS,
}


def compute_read_filters(sample: SampleProperties, contig: str, sites: SiteArray) -> FilterMasks:
    """Return the filters that detect mismapped reads."""
    has_abnormal_depth = sample.depth.is_abnormal(
        contig, sites["coverage"], sites["ploidy"], sites["target_depth"]
    )
    is_female_y = normalize_contig_name(contig) == "Y" and sample.sex == "female"
    same_event_allele_count = np.minimum(sites["close_linked_allele_count"], _MAX_SAME_EVENT_ALLELES)
    is_collapsed_repeat = (sites["unlinked_allele_count"] >= _MIN_COLLAPSED_REPEAT_ALLELES) & (
        sites["low_mapq"] > _MIN_COLLAPSED_REPEAT_LOW_MAPQ_FRACTION * sites["fragments"]
    )
    return {
        "AbnormalDepth": (sites["depth"] > 0) & (has_abnormal_depth | is_female_y),
        "LowMapQ": sites["low_mapq"] > MAX_LOW_MAPQ_FRACTION * sites["fragments"],
        "Cluster": (sites["linked_allele_count"] > same_event_allele_count) | is_collapsed_repeat,
    }


def is_uniquely_mapped(sites: SiteArray) -> NDArray[np.bool_]:
    """Return a mask of the sites with no sign of a paralog's reads, as the bundled mask requires.

    A paralog that is similar enough to contribute reads lowers some MAPQs, or adds other minor alleles.
    """
    has_high_mapq = sites["low_mapq"] <= MAX_UNIQUE_LOW_MAPQ_FRACTION * sites["fragments"]
    return has_high_mapq & (sites["unlinked_allele_count"] == 0)


def compute_annotation_filters(annotations: Mapping[str, NDArray[Any]]) -> FilterMasks:
    """Return the filters from the population frequencies, the masks and the panel of normals.

    Args:
        annotations: The annotator's columns, with one element for each site.
    """
    return {
        "Population": annotations["population_af"] >= _MIN_COMMON_ALLELE_FREQUENCY,
        "Repeat": annotations["repeat"],
        "SegDup": annotations["segdup"],
        PANEL_OF_NORMALS: annotations["normals"] > 0,
    }
