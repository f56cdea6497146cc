"""Indexing of the tree of sequence contexts.

A context is folded (reverse-complemented if necessary) so that its focal base is A or C, and each of the
two focal bases has a tree. Level 1 is the focal base; even levels add a base on the 3' side and odd levels
one on the 5' side. A node's index within its level has the added bases as base-4 digits, the first added
being the most significant, so the children of node `j` are `4j` to `4j + 3`.
"""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import InputError
from smalti.genome.bases import BASE_SYMBOLS, A, C, G, N

MAX_K = 11
"""The longest context, in bases. Each further base multiplies the size of a table by four."""


class MutationType(NamedTuple):
    """A folded substitution, as base codes."""

    ref: int
    alt: int

    def __str__(self) -> str:
        return f"{BASE_SYMBOLS[self.ref]}>{BASE_SYMBOLS[self.alt]}"


MUTATION_TYPES = tuple(MutationType(ref, alt) for ref in (A, C) for alt in range(4) if alt != ref)


class LevelContexts(NamedTuple):
    """Every context of one level, in alphabetical order."""

    sequences: NDArray[np.bytes_]
    refs: NDArray[np.uint8]
    nodes: NDArray[np.int64]


class TreeLocations(NamedTuple):
    """The folded alleles of substitutions, and their nodes in the trees."""

    ref: NDArray[np.integer]
    alt: NDArray[np.integer]
    level: NDArray[np.int64]
    """The length of the longest context without an N; 0 if the alleles are not those of an SNV."""
    node: NDArray[np.int64]


def parse_mutation_types(text: str) -> tuple[MutationType, ...]:
    """Parse a list such as `C>T,A>G` into sorted, folded types: `G>A` is read as `C>T`."""
    normalised = re.sub(r"\s*>\s*", ">", text.upper()).strip(" ,;")
    mutation_types = set()
    for name in re.split(r"[\s,;]+", normalised):
        if not re.fullmatch(r"([ACGT])>(?!\1)[ACGT]", name):
            raise InputError("--types", f"{name!r} is not one of {', '.join(map(str, MUTATION_TYPES))}")
        ref = BASE_SYMBOLS.index(name[0])
        alt = BASE_SYMBOLS.index(name[2])
        mutation_types.add(MutationType(ref, alt) if ref < G else MutationType(3 - ref, 3 - alt))
    return tuple(sorted(mutation_types))


def count_nodes(level: int) -> int:
    """Return the number of nodes in one level of one tree."""
    return 1 << 2 * (level - 1)


def infer_level(node_count: int) -> int:
    """Return the level that has `node_count` nodes: the inverse of `count_nodes`."""
    return node_count.bit_length() // 2 + 1


def get_level_slice(level: int) -> slice:
    """Return the range of a level among a tree's edges, which are stored level by level."""
    return slice(count_nodes(level) // 3, count_nodes(level + 1) // 3)


def get_level_starts(k: int) -> NDArray[np.int64]:
    """Return the first edge of each level up to `k`, indexed by level. Element 0 is padding."""
    return np.array([0, *(get_level_slice(level).start for level in range(1, k + 1))])


def get_focal_index(level: int) -> int:
    """Return the index of the focal base within a context of `level` bases."""
    return (level - 1) // 2


def get_flank_offsets(level: int) -> list[int]:
    """Return the flanking bases' offsets from the focal base, in the order that the tree adds them."""
    return [length // 2 if length % 2 == 0 else -(length // 2) for length in range(2, level + 1)]


def encode_nodes(contexts: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Return the node index of each context.

    Args:
        contexts: Folded base codes, as (context, base).
    """
    level = contexts.shape[1]
    nodes = np.zeros(len(contexts), np.int64)
    for offset in get_flank_offsets(level):
        nodes = 4 * nodes + contexts[:, get_focal_index(level) + offset]
    return nodes


def list_contexts(level: int) -> LevelContexts:
    """List the folded contexts of `level` bases in alphabetical order."""
    focal_index = get_focal_index(level)
    alphabet_sizes = [2 if index == focal_index else 4 for index in range(level)]
    codes = np.indices(alphabet_sizes, np.uint8).reshape(level, -1).T
    characters = np.ascontiguousarray(np.frombuffer(BASE_SYMBOLS.encode(), np.uint8)[codes])
    return LevelContexts(characters.view(f"S{level}").ravel(), codes[:, focal_index], encode_nodes(codes))


def locate_mutations(
    sequence: NDArray[np.uint8],
    positions: NDArray[np.int64],
    refs: NDArray[np.uint8],
    alts: NDArray[np.uint8],
    k: int,
) -> TreeLocations:
    """Fold substitutions and find the deepest node of each.

    Args:
        sequence: Base codes of the surrounding sequence.
        positions: The index of each substitution in `sequence`.
        refs: The code of each original base.
        alts: The code of each new base.
        k: The maximum context length.
    """
    is_reversed = refs >= G
    direction = np.where(is_reversed, -1, 1)
    is_known = (refs < N) & (alts < N) & (refs != alts)
    levels = is_known.astype(np.int64)
    nodes = np.zeros(len(positions), np.int64)
    for offset in get_flank_offsets(k):
        flank_positions = positions + offset * direction
        flank_bases = sequence.take(flank_positions, mode="clip")
        is_known &= (flank_bases < N) & (flank_positions >= 0) & (flank_positions < len(sequence))
        nodes = np.where(is_known, 4 * nodes + np.where(is_reversed, 3 - flank_bases, flank_bases), nodes)
        levels += is_known
    # The masks keep the codes of an N valid as indexes; its level is 0.
    folded_refs = np.where(is_reversed, 3 - refs, refs) & 1
    folded_alts = np.where(is_reversed, 3 - alts, alts) & 3
    return TreeLocations(folded_refs, folded_alts, levels, nodes)
