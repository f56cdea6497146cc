"""Phasing of whole long reads from the heterozygous SNVs that they share.

A batch is phased from its own reads alone, so the result depends neither on threads nor on shards. Each
round orients the sites from left to right, and then removes those that disagree with the other sites of their
reads: mosaic variants, recurrent errors and the alleles of paralogs.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import MARGIN, ReadBatch
from smalti.alignment.pileup import UNPHASED
from smalti.alignment.platforms import Platform
from smalti.alignment.records import MIN_MAPQ, ReadArray, find_base_index
from smalti.alignment.window import ReadWindow, build_window, count_allele_reads, find_most_common_alt
from smalti.core.jit import as_int64, njit_no_refcount
from smalti.genome.reference import Reference

# A possible heterozygous site has this many reads of each allele, and this fraction of all reads.
_MIN_ALLELE_READS = 3
_MIN_ALLELE_FRACTION = 0.2

_MIN_ALLELE_ERROR = 0.01
"""Misalignment limits the accuracy of a base, whatever its quality."""

_MIN_PHASING_QUALITY = 7
_ALLELE_ERRORS = np.clip(10 ** (-np.arange(256) / 10), _MIN_ALLELE_ERROR, 0.5)
_LOG_ODDS_BY_QUALITY = np.log((1 - _ALLELE_ERRORS) / _ALLELE_ERRORS)

_HETEROZYGOUS_LOG_PRIOR_ODDS = 4.0
"""In nats. A site is removed if its best-fitting allele fractions explain it better by more than this."""

_MIN_READ_LOG_ODDS = 2.5
"""In nats. One base of quality 12 or more assigns a read."""

_ROUND_COUNT = 3
_MAX_BLOCK_COUNT = 1 << 14  # block numbers are reused beyond it, so that a haplotype fits in 16 bits


class _AlleleMatrix(NamedTuple):
    """A sparse matrix of sites and reads. Site `i` has the entries from `offsets[i]` to `offsets[i + 1]`.

    Attributes:
        log_odds: That the read has ALT and not REF.
    """

    offsets: NDArray[np.int64]
    read_indexes: NDArray[np.int32]
    log_odds: NDArray[np.float64]


@njit_no_refcount
def _find_balanced_sites(window: ReadWindow, offsets: NDArray[np.int64]) -> int:
    """Write the window offsets of the possible heterozygous SNVs, and return their count."""
    site_count = 0
    for offset in range(len(window.coverage)):
        coverage = window.coverage[offset]
        if coverage.mismatches >= _MIN_ALLELE_READS:
            alt_count = count_allele_reads(coverage, find_most_common_alt(coverage))
            minor_count = min(alt_count, coverage.high_mapq_depth - coverage.mismatches)
            if minor_count >= max(_MIN_ALLELE_READS, _MIN_ALLELE_FRACTION * coverage.high_mapq_depth):
                offsets[site_count] = offset
                site_count += 1
    return site_count


@njit_no_refcount
def _fill_matrix(window: ReadWindow, site_offsets: NDArray[np.int64], matrix: _AlleleMatrix) -> None:
    reads = window.reads
    entry_count = 0
    first_read_index = 0
    for site_index, offset in enumerate(site_offsets):
        position = window.start + offset
        alt = find_most_common_alt(window.coverage[offset])
        while reads.records[first_read_index].max_end <= position:
            first_read_index += 1
        for read_index in range(first_read_index, len(reads.records)):
            read = reads.records[read_index]
            if read.start > position:
                break
            base_index = find_base_index(reads, read, position) if read.is_counted else -1
            if base_index < 0 or read.mapq < MIN_MAPQ or reads.qualities[base_index] < _MIN_PHASING_QUALITY:
                continue
            base = as_int64(reads.bases[base_index])
            if base in (alt, as_int64(window.reference[offset])):
                sign = 1 if base == alt else -1
                matrix.read_indexes[entry_count] = read_index
                matrix.log_odds[entry_count] = sign * _LOG_ODDS_BY_QUALITY[reads.qualities[base_index]]
                entry_count += 1
        matrix.offsets[site_index + 1] = entry_count


@njit_no_refcount
def _add_site(matrix: _AlleleMatrix, site_index: int, weight: int, scores: NDArray[np.float64]) -> None:
    for entry in range(matrix.offsets[site_index], matrix.offsets[site_index + 1]):
        scores[matrix.read_indexes[entry]] += weight * matrix.log_odds[entry]


@njit_no_refcount
def _compute_log_likelihood(
    matrix: _AlleleMatrix,
    site_index: int,
    scores: NDArray[np.float64],
    second_alt_fraction: float,
    first_alt_fraction: float,
) -> float:
    """Return that of a site's alleles, if these fractions of the two haplotypes' molecules have ALT."""
    log_likelihood = 0.0
    for entry in range(matrix.offsets[site_index], matrix.offsets[site_index + 1]):
        second_probability = _convert_to_probability(scores[matrix.read_indexes[entry]])
        expected = first_alt_fraction + second_probability * (second_alt_fraction - first_alt_fraction)
        observed = _convert_to_probability(matrix.log_odds[entry])
        log_likelihood += math.log(expected * observed + (1 - expected) * (1 - observed))
    return log_likelihood


@njit_no_refcount
def _convert_to_probability(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))


@njit_no_refcount
def _choose_orientation(matrix: _AlleleMatrix, site_index: int, scores: NDArray[np.float64]) -> int:
    """Return 1 if ALT is on the second haplotype, and -1 if it is on the first."""
    on_second = _compute_log_likelihood(matrix, site_index, scores, 1.0, 0.0)
    return 1 if on_second >= _compute_log_likelihood(matrix, site_index, scores, 0.0, 1.0) else -1


@njit_no_refcount
def _is_concordant(matrix: _AlleleMatrix, site_index: int, scores: NDArray[np.float64]) -> bool:
    """Return whether a site's alleles follow the haplotypes, given `scores` that exclude the site."""
    start = matrix.offsets[site_index]
    end = matrix.offsets[site_index + 1]
    second_count = 0.0
    second_alt_count = 0.0
    alt_count = 0
    for entry in range(start, end):
        second_probability = _convert_to_probability(scores[matrix.read_indexes[entry]])
        second_count += second_probability
        second_alt_count += second_probability * (matrix.log_odds[entry] > 0)
        alt_count += matrix.log_odds[entry] > 0
    # The half counts keep both fractions defined where a haplotype has no read.
    second_fraction = (second_alt_count + 0.5) / (second_count + 1)
    first_fraction = (alt_count - second_alt_count + 0.5) / (end - start - second_count + 1)
    heterozygous = max(
        _compute_log_likelihood(matrix, site_index, scores, 1.0, 0.0),
        _compute_log_likelihood(matrix, site_index, scores, 0.0, 1.0),
    )
    unconstrained = _compute_log_likelihood(matrix, site_index, scores, second_fraction, first_fraction)
    return heterozygous + _HETEROZYGOUS_LOG_PRIOR_ODDS > unconstrained


@njit_no_refcount
def _orient_sites(
    matrix: _AlleleMatrix, orientations: NDArray[np.int64], scores: NDArray[np.float64]
) -> None:
    """Orient each site whose orientation is not 0 by the sites before it, and recompute `scores`."""
    scores[:] = 0
    for site_index in range(len(orientations)):
        if orientations[site_index]:
            orientations[site_index] = _choose_orientation(matrix, site_index, scores)
            _add_site(matrix, site_index, orientations[site_index], scores)


@njit_no_refcount
def _review_sites(
    matrix: _AlleleMatrix,
    site_indexes: NDArray[np.intp],
    orientations: NDArray[np.int64],
    scores: NDArray[np.float64],
) -> None:
    """Orient each of `site_indexes` in turn by all other sites, or set its orientation to 0."""
    for site_index in site_indexes:
        _add_site(matrix, site_index, -orientations[site_index], scores)
        is_concordant = _is_concordant(matrix, site_index, scores)
        orientations[site_index] = _choose_orientation(matrix, site_index, scores) * is_concordant
        _add_site(matrix, site_index, orientations[site_index], scores)


@njit_no_refcount
def _assign_haplotypes(
    matrix: _AlleleMatrix, orientations: NDArray[np.int64], scores: NDArray[np.float64], records: ReadArray
) -> None:
    """Set each read's haplotype. A block ends where no assigned read links two sites."""
    block_number = -1
    for site_index in range(len(orientations)):
        if not orientations[site_index]:
            continue
        read_indexes = matrix.read_indexes[matrix.offsets[site_index] : matrix.offsets[site_index + 1]]
        is_linked = False
        for read_index in read_indexes:
            is_linked |= records[read_index].haplotype // 2 == block_number % _MAX_BLOCK_COUNT
        block_number += not is_linked
        for read_index in read_indexes:
            if abs(scores[read_index]) >= _MIN_READ_LOG_ODDS and records[read_index].haplotype == UNPHASED:
                records[read_index].haplotype = 2 * (block_number % _MAX_BLOCK_COUNT) + (
                    scores[read_index] > 0
                )


def phase_reads(window: ReadWindow) -> ReadWindow:
    """Set `haplotype` in the records of `window`, in place, and return the window marked as phased."""
    site_offsets = np.empty(len(window.coverage), np.int64)
    site_offsets = site_offsets[: _find_balanced_sites(window, site_offsets)]
    coverage = window.coverage[site_offsets]
    entry_count = coverage["high_mapq_depth"].sum()
    matrix = _AlleleMatrix(
        np.zeros(len(site_offsets) + 1, np.int64), np.empty(entry_count, np.int32), np.empty(entry_count)
    )
    _fill_matrix(window, site_offsets, matrix)

    # Of two sites that contradict each other, the one that is reviewed first is removed.
    imbalances = np.abs(coverage["mismatches"] / coverage["high_mapq_depth"] - 0.5)
    review_order = np.argsort(-imbalances, kind="stable")
    orientations = np.ones(len(site_offsets), np.int64)
    records = window.reads.records
    scores = np.empty(len(records))  # the log odds that each read is on the second haplotype
    for _ in range(_ROUND_COUNT):
        _orient_sites(matrix, orientations, scores)
        _review_sites(matrix, review_order, orientations, scores)
    records["haplotype"] = UNPHASED
    _assign_haplotypes(matrix, orientations, scores, records)
    return window._replace(is_phased=True)


def build_phased_window(batch: ReadBatch, reference: Reference, platform: Platform) -> ReadWindow:
    """Return `build_window` of a batch. With long reads, the window extends over them and they are phased."""
    if not platform.has_long_reads:
        return build_window(batch, reference)
    records = batch.reads.records
    overhang = max(batch.start - records["start"].min(), records["end"].max() - batch.end)
    return phase_reads(
        build_window(batch, reference, int(np.clip(overhang, MARGIN, platform.phasing_distance)))
    )
