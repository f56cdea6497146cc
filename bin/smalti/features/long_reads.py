"""The contrast encoding of long reads, cropped around each site so that its cost does not grow with them."""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.cropping import CROP_RADIUS, crop_long_reads
from smalti.alignment.editing import group_independent_sites
from smalti.alignment.sites import SiteArray, select_sites_to_score
from smalti.alignment.variant_arrays import get_length_changes
from smalti.alignment.window import ReadWindow
from smalti.features import contrast
from smalti.genome.variants import MAX_INDEL_LENGTH

_ENCODED_RADIUS = CROP_RADIUS - MAX_INDEL_LENGTH
"""In bases. A spiked indel moves one end of a cropped read, which the network must not see."""

# An optimistic Phred quality of a one-base indel, and its decrease for each base of a homopolymer.
_BEST_INDEL_QUALITY = 36
_QUALITY_PER_HOMOPOLYMER_BASE = 3
_WORST_INDEL_QUALITY = 12


def select_long_read_sites(sites: SiteArray) -> NDArray[np.bool_]:
    """Return `select_sites_to_score`, less the many indels that a miscounted homopolymer explains."""
    qualities = np.maximum(
        _BEST_INDEL_QUALITY - _QUALITY_PER_HOMOPOLYMER_BASE * sites["repeat_length"].astype(int),
        _WORST_INDEL_QUALITY,
    )
    is_one_base_indel = np.abs(get_length_changes(sites)) == 1
    sites = sites.copy()
    sites["alt_quality"] = np.minimum(sites["alt_quality"], np.where(is_one_base_indel, qualities, np.inf))
    return select_sites_to_score(sites)


def encode_sites(window: ReadWindow, sites: SiteArray, expected_depth: float) -> NDArray[np.uint8]:
    """Return `contrast.encode_sites` of sorted sites, from the reads within _ENCODED_RADIUS of each."""
    tensors = np.empty((len(sites), contrast.TENSOR_DTYPE.itemsize), np.uint8)
    for indexes in group_independent_sites(sites["pos"]):
        cropped_window = crop_long_reads(window, sites["pos"][indexes], _ENCODED_RADIUS)
        tensors[indexes] = contrast.encode_sites(cropped_window, sites[indexes], expected_depth)
    return tensors
