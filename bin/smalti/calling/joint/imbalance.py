"""Allelic imbalance in one tissue, at the SNVs that are heterozygous in any tissue of its individual.

A tissue that has lost a haplotype lacks germline alleles, which must not then pass as mosaic in the others.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.variant_arrays import convert_variants, is_snv
from smalti.calling.joint.group import Member

MARKER_DTYPE = np.dtype([("pos", "i8"), ("is_informative", "?"), ("is_imbalanced", "?"), ("is_gained", "?")])

type MarkerArray = NDArray[np.void]
"""An array of MARKER_DTYPE, sorted by position along its last axis."""

_MIN_DEPTH = 15  # fragments; the fewest at which a lost allele is over three standard deviations off
_MAX_Z_SCORE = 3
_MIN_HETEROZYGOUS_VAF = 0.3

# A site is in a segment of imbalance if this many of the markers on either side of it are imbalanced.
_NEIGHBOR_COUNT = 6
_MIN_IMBALANCED_COUNT = 5

# A tissue is aneuploid if ALT is in excess at this many markers. A new variant could explain only a deficit.
_MIN_GAINED_COUNT = 5
_MIN_GAINED_FRACTION = 0.05

# The probability of imbalance at a site in a segment, and at any site of an aneuploid or affected tissue.
_SEGMENT_PROBABILITY = 0.5
_BACKGROUND_PROBABILITY = 0.05


def collect_markers(sites: NDArray[np.void], members: Sequence[Member]) -> MarkerArray:
    """Return the markers among `sites`. Both are indexed by [sample, site].

    Args:
        members: The individuals with several samples.
    """
    depths = sites["depth"]
    minor_counts = np.minimum(sites["alt_count"], depths - sites["alt_count"])
    is_deep = (depths >= _MIN_DEPTH) & (sites["ploidy"] == 2) & is_snv(sites)
    markers = np.array([convert_variants(row, MARKER_DTYPE) for row in sites])
    markers["is_imbalanced"] = depths - 2 * minor_counts > _MAX_Z_SCORE * np.sqrt(depths)
    markers["is_gained"] = markers["is_imbalanced"] & (sites["alt_count"] > minor_counts)
    is_heterozygous = is_deep & (minor_counts >= _MIN_HETEROZYGOUS_VAF * depths) & ~markers["is_imbalanced"]
    for member in members:
        indexes = list(member.sample_indexes)
        markers["is_informative"][indexes] = is_deep[indexes] & is_heterozygous[indexes].any(axis=0)
    return markers[:, markers["is_informative"].any(axis=0)]


class ImbalanceMap:
    """The probability that one sample has lost or gained a haplotype, along the genome."""

    def __init__(self, markers_by_contig: Mapping[str, MarkerArray], is_affected: bool) -> None:
        """Index the sample's markers. `is_affected` is true for an affected tissue that has a control."""
        informative_markers = {
            contig: markers[markers["is_informative"]] for contig, markers in markers_by_contig.items()
        }
        marker_count = sum(map(len, informative_markers.values()))
        gained_count = sum(markers["is_gained"].sum() for markers in informative_markers.values())
        is_aneuploid = gained_count >= max(_MIN_GAINED_COUNT, _MIN_GAINED_FRACTION * marker_count)
        self._background_probability = _BACKGROUND_PROBABILITY if is_affected or is_aneuploid else 0.0
        self._indexes_by_contig = {
            contig: (markers["pos"].copy(), np.cumulative_sum(markers["is_imbalanced"], include_initial=True))
            for contig, markers in informative_markers.items()
        }

    def look_up_probabilities(self, contig: str, positions: NDArray[np.int64]) -> NDArray[np.float64]:
        """Return the probability at each position, which a marker at that position does not affect."""
        marker_positions, cumulative_counts = self._indexes_by_contig[contig]
        left_ends = np.searchsorted(marker_positions, positions)
        right_starts = np.searchsorted(marker_positions, positions, side="right")
        starts = np.array([left_ends - _NEIGHBOR_COUNT, right_starts])
        counts = cumulative_counts.take(starts + _NEIGHBOR_COUNT, mode="clip")
        counts -= cumulative_counts.take(starts, mode="clip")
        is_in_segment = (counts >= _MIN_IMBALANCED_COUNT).any(axis=0)
        return np.where(is_in_segment, _SEGMENT_PROBABILITY, self._background_probability)
