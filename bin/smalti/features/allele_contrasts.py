"""Statistics that compare a site's ALT fragments with its other fragments, in a few cheap properties.

A true allele's fragments are a random sample of the site's, whatever the assay. So a site with one strand,
fixed fragment ends or no proper pairs has the same expected statistics as any other.

Trained networks depend on every constant in this module.
"""

import math

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.pileup import FragmentArray
from smalti.alignment.records import (
    REVERSE,
    SECOND_IN_PAIR,
    Record,
    get_end_distance,
    is_f1r2,
    is_improper_pair,
)
from smalti.alignment.window import ReadWindow
from smalti.core.jit import njit_no_refcount
from smalti.features.fragment_rows import (
    MAX_BASE_QUALITY,
    compute_flank_quality,
    get_cycle_fraction,
    get_fragment_end_distance,
    is_misoriented,
)
from smalti.features.summary import MAX_MAPQ, quantize

# For each property: the floor of its standard deviation, which keeps a z-score finite where all fragments
# have one value, and whether the sign of a difference is arbitrary.
_PROPERTIES = {
    "strand": (0.1, True),
    "orientation": (0.1, True),
    "read_number": (0.1, True),
    "read_offset": (0.05, True),
    "fragment_offset": (0.05, True),
    "quality": (2.0, False),
    "flank_quality": (2.0, False),
    "mapq": (4.0, False),
    "end_distance": (0.3, False),
    "fragment_end_distance": (0.3, False),
    "cycle": (0.05, False),
    "improper_pair": (0.15, False),
    "insert_size": (0.1, False),
}
_PROPERTY_DTYPE = np.dtype([(name, "f4") for name in _PROPERTIES])
_MIN_STANDARD_DEVIATIONS = tuple(deviation for deviation, _ in _PROPERTIES.values())
_IS_UNSIGNED = tuple(is_unsigned for _, is_unsigned in _PROPERTIES.values())

CONTRAST_NAMES = tuple(f"{name}_{statistic}" for name in _PROPERTIES for statistic in ("bias", "clustering"))
"""For each property: the z-score of the ALT fragments' mean, and the improbability of their narrow range."""

_MAX_EFFECTIVE_COUNT = 20
"""ALT fragments. With more, the slight biases of true alleles would be significant in deep reads."""

_MAX_INSERT_SIZE = 1000


def allocate_properties(fragment_count: int) -> tuple[NDArray[np.void], NDArray[np.float32]]:
    """Allocate the buffer of `fill_contrasts`, as records and as a matrix view of the same memory."""
    matrix = np.empty((fragment_count, len(_PROPERTIES)), np.float32)
    return matrix.reshape(-1).view(_PROPERTY_DTYPE), matrix


@njit_no_refcount
def _fill_properties(window: ReadWindow, site: Record, fragment: Record, properties: Record) -> None:
    read = window.reads.records[fragment.read_index]
    insert_size = abs(read.template_length)
    if not 0 < insert_size <= _MAX_INSERT_SIZE:
        insert_size = _MAX_INSERT_SIZE
    fragment_start = read.end - insert_size if read.flag & REVERSE else read.start
    properties.strand = read.flag & REVERSE != 0
    properties.orientation = is_f1r2(read)
    properties.read_number = read.flag & SECOND_IN_PAIR != 0
    properties.read_offset = (fragment.base_index - read.base_offset) / read.length
    properties.fragment_offset = (site.pos - fragment_start) / insert_size
    properties.quality = min(fragment.quality, MAX_BASE_QUALITY)
    properties.flank_quality = compute_flank_quality(window, read, fragment.base_index)
    properties.mapq = min(read.mapq, MAX_MAPQ)
    properties.end_distance = math.log1p(max(get_end_distance(read, site.pos), 0))
    properties.fragment_end_distance = math.log1p(get_fragment_end_distance(read, site.pos))
    properties.cycle = get_cycle_fraction(read, fragment.base_index)
    properties.improper_pair = is_improper_pair(read) or is_misoriented(read)
    properties.insert_size = math.log(insert_size)


@njit_no_refcount
def _compare_values(
    values: NDArray[np.float32], alt_count: int, min_standard_deviation: float
) -> tuple[float, float]:
    """Return the z-score of the first `alt_count` values' mean, and the -log probability of their range."""
    alt_sum = 0.0
    alt_minimum = values[0]
    alt_maximum = values[0]
    for index in range(alt_count):
        alt_sum += values[index]
        alt_minimum = min(alt_minimum, values[index])
        alt_maximum = max(alt_maximum, values[index])
    total = 0.0
    square_total = 0.0
    in_range_count = 0
    for value in values:
        total += value
        square_total += float(value) * value
        in_range_count += alt_minimum <= value <= alt_maximum

    other_count = len(values) - alt_count
    variance = max(square_total / len(values) - (total / len(values)) ** 2, min_standard_deviation**2)
    effective_count = min(alt_count, _MAX_EFFECTIVE_COUNT)
    difference = alt_sum / alt_count - (total - alt_sum) / other_count
    z_score = difference / math.sqrt(variance * (1 / effective_count + 1 / other_count))
    in_range_fraction = (in_range_count - alt_count + 1) / (other_count + 1)
    return z_score, -(effective_count - 1) * math.log(in_range_fraction)


@njit_no_refcount
def fill_contrasts(
    window: ReadWindow,
    site: Record,
    fragments: FragmentArray,
    alt_count: int,
    property_buffer: tuple[NDArray[np.void], NDArray[np.float32]],
    contrasts: NDArray[np.uint8],
) -> None:
    """Compute the statistics of CONTRAST_NAMES. They are neutral unless both groups have a fragment.

    Args:
        fragments: High-quality fragments: first `alt_count` with the ALT allele, and then the others.
        property_buffer: From `allocate_properties`.
        contrasts: The output.
    """
    records, matrix = property_buffer
    for index in range(len(fragments)):
        _fill_properties(window, site, fragments[index], records[index])
    for index in range(len(_MIN_STANDARD_DEVIATIONS)):
        z_score = 0.0
        clustering = 0.0
        if 0 < alt_count < len(fragments):
            values = matrix[: len(fragments), index]
            z_score, clustering = _compare_values(values, alt_count, _MIN_STANDARD_DEVIATIONS[index])
        contrasts[2 * index] = quantize(abs(z_score) / 5 if _IS_UNSIGNED[index] else 0.5 + z_score / 10)
        contrasts[2 * index + 1] = quantize(clustering / 12)
