"""The terms of the shared prior's regression, as Walsh functions of a parent's index.

The terms are the added base alone, and its interactions with one earlier base, any two, or three adjacent
ones. The product of two Walsh functions is the one at the XOR of their indexes, so no design matrix is
built: sums over parents are Walsh-Hadamard transforms.
"""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.jit import njit, njit_no_refcount
from smalti.rates.contexts import get_flank_offsets

CONTRAST_COUNT = 3
CONTRASTS = np.array([[1, 1, 1], [-1, 1, -1], [1, -1, -1], [-1, -1, 1]], float)
"""(added base, contrast): the Walsh functions of one base, except the constant."""

_MAX_TERM_ORDER = 3


class RegressionTerms(NamedTuple):
    """Walsh functions of the parent's index. Each multiplies the three contrasts of the added base."""

    walsh_indexes: NDArray[np.int64]
    orders: NDArray[np.int64]
    """The number of earlier bases that each term involves."""
    groups: NDArray[np.bool_]
    """(group, term). There is a group for each order, for each earlier base, and for non-adjacent bases."""


@cache
def list_terms(level: int) -> RegressionTerms:
    """List the terms that predict the shifts of `level`."""
    *earlier_offsets, added_offset = get_flank_offsets(level)
    rank_by_offset = {offset: rank for rank, offset in enumerate(sorted([*earlier_offsets, added_offset]))}

    def are_adjacent(offsets: tuple[int, ...]) -> bool:
        return rank_by_offset[max(offsets)] - rank_by_offset[min(offsets)] < len(offsets)

    digit_weights = {offset: 4**digit for digit, offset in enumerate(reversed(earlier_offsets))}
    walsh_indexes = []
    orders = []
    groups = []
    # A term with every earlier base would be specific to one branch, which the spike and slab model.
    for order in range(min(_MAX_TERM_ORDER + 1, len(earlier_offsets))):
        for offsets in itertools.combinations(earlier_offsets, order):
            if order == _MAX_TERM_ORDER and not are_adjacent(offsets):
                continue
            memberships = [
                *(order == group_order for group_order in range(_MAX_TERM_ORDER + 1)),
                *(offset in offsets for offset in earlier_offsets),
                not are_adjacent((*offsets, added_offset)),
            ]
            for digits in itertools.product((1, 2, 3), repeat=order):
                walsh_indexes.append(
                    sum(digit * digit_weights[offset] for digit, offset in zip(digits, offsets, strict=True))
                )
                orders.append(order)
                groups.append(memberships)
    return RegressionTerms(np.array(walsh_indexes), np.array(orders), np.array(groups).T)


def apply_hadamard_transform(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Apply the Walsh-Hadamard transform along the last axis, whose length must be a power of four."""
    transformed = values.copy()
    _transform_rows(transformed.reshape(-1, values.shape[-1]))
    return transformed


@njit
def _transform_rows(values: NDArray[np.float64]) -> None:
    buffer = np.empty(values.shape[1])
    for row in range(len(values)):
        size = 1
        while size < len(buffer):
            _apply_butterflies(values[row], buffer)
            _apply_butterflies(buffer, values[row])
            size *= 4


@njit_no_refcount
def _apply_butterflies(source: NDArray[np.float64], target: NDArray[np.float64]) -> None:
    """Transform the lowest bit of the index, and rotate it to the highest position."""
    differences = target[len(target) // 2 :]
    for index in range(len(differences)):
        even = source[np.uint64(2 * index)]
        odd = source[np.uint64(2 * index + 1)]
        target[index] = even + odd
        differences[index] = even - odd


@njit_no_refcount
def expand_blocks(
    blocks: NDArray[np.float64], walsh_indexes: NDArray[np.int64], matrix: NDArray[np.float64]
) -> None:
    """Fill the upper triangle of `matrix`: each pair of terms gets the block of their product."""
    for first in range(len(walsh_indexes)):
        for second in range(first, len(walsh_indexes)):
            product = np.uint64(walsh_indexes[first] ^ walsh_indexes[second])
            for row in range(CONTRAST_COUNT):
                for column in range(CONTRAST_COUNT):
                    cell = (CONTRAST_COUNT * first + row, CONTRAST_COUNT * second + column)
                    matrix[cell] = blocks[product, row, column]


@njit_no_refcount
def add_blocks(
    matrix: NDArray[np.float64], walsh_indexes: NDArray[np.int64], blocks: NDArray[np.float64]
) -> None:
    """Add each block above the diagonal of `matrix` to the element of `blocks` for its terms' product."""
    for first in range(len(walsh_indexes)):
        for second in range(first + 1, len(walsh_indexes)):
            product = np.uint64(walsh_indexes[first] ^ walsh_indexes[second])
            for row in range(CONTRAST_COUNT):
                for column in range(CONTRAST_COUNT):
                    cell = (CONTRAST_COUNT * first + row, CONTRAST_COUNT * second + column)
                    blocks[product, row, column] += matrix[cell]
