"""Mutational spectra: substitution rates that depend on the sequence context."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from smalti.genome.bases import BASE_SYMBOLS, N
from smalti.genome.regions import IntervalArray, clip_intervals
from smalti.simulate.draws import draw_different_bases, draw_poisson_positions

HUMAN = {"C>T": 3.5, "A>G": 3.5, "N[C>T]G": 10.0}
"""Factors that resemble the human germline: an excess of transitions, above all at CpG."""

_BLOCK_LENGTH = 1 << 21  # bases; bounds the memory of the proposals


class _Pattern(NamedTuple):
    left_flank: str
    ref: str
    alt: str
    right_flank: str


def _parse_pattern(text: str) -> _Pattern:
    before, after = text.replace("[", "").replace("]", "").split(">")
    return _Pattern(before[:-1], before[-1], after[0], after[1:])


@dataclass(frozen=True)
class Spectrum:
    """Relative substitution rates.

    Attributes:
        rates: One axis for each base of an odd-length context, and a last axis for the ALT base.
    """

    rates: NDArray[np.float64]

    @classmethod
    def of(cls, factors: Mapping[str, float]) -> Self:
        """Build a spectrum from uniform rates, multiplied by a factor for each pattern on both strands.

        Args:
            factors: By pattern, such as `C>T` or `TT[A>T]AA`. N matches any base. Where patterns overlap,
                their factors multiply.
        """
        patterns = [_parse_pattern(text) for text in factors]
        flank = max(
            (max(len(pattern.left_flank), len(pattern.right_flank)) for pattern in patterns), default=0
        )
        rates = np.ones((4,) * (2 * flank + 2))
        for pattern, factor in zip(patterns, factors.values(), strict=True):
            context = (
                pattern.left_flank.rjust(flank, "N") + pattern.ref + pattern.right_flank.ljust(flank, "N")
            )
            index = tuple(
                slice(None) if base == "N" else BASE_SYMBOLS.index(base) for base in context + pattern.alt
            )
            is_forward_match = np.zeros(rates.shape, bool)
            is_forward_match[index] = True
            # Flipping an axis complements its base. Reversing the context's axes reverses the sequence.
            is_reverse_match = np.flip(is_forward_match).transpose(*range(2 * flank, -1, -1), -1)
            rates[is_forward_match | is_reverse_match] *= factor
        is_alt_equal_to_ref = np.eye(4).reshape(4, *(1,) * flank, 4)
        return cls(rates * (1 - is_alt_equal_to_ref))

    def draw_substitutions(
        self,
        bases: NDArray[np.uint8],
        intervals: IntervalArray,
        rate_per_base: float,
        rng: np.random.Generator,
    ) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        """Return the sorted positions and ALT bases of distinct random substitutions.

        Args:
            bases: A whole contig. No substitution is drawn in a context that contains N.
            rate_per_base: The expected density in sequence where all contexts are equally frequent.
        """
        blocks = [
            self._draw_block(
                bases, clip_intervals(intervals, start, start + _BLOCK_LENGTH), rate_per_base, rng
            )
            for start in range(0, len(bases), _BLOCK_LENGTH)
        ]
        position_chunks, alt_chunks = zip(*blocks, strict=True)
        return np.concatenate(position_chunks), np.concatenate(alt_chunks)

    def _draw_block(
        self,
        bases: NDArray[np.uint8],
        intervals: IntervalArray,
        rate_per_base: float,
        rng: np.random.Generator,
    ) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        """Draw by thinning: propose at the maximum rate, and accept in proportion to each context's rate."""
        max_rate = self.rates.max()
        positions = draw_poisson_positions(
            intervals, rate_per_base * 3 * max_rate / (4 * self.rates.mean()), rng
        )
        flank = self.rates.ndim // 2 - 1
        positions = positions[(positions >= flank) & (positions < len(bases) - flank)]
        contexts = bases[positions + np.arange(-flank, flank + 1)[:, None]]
        has_known_context = (contexts < N).all(axis=0)
        positions = positions[has_known_context]
        contexts = contexts[:, has_known_context]
        alts = draw_different_bases(contexts[flank], rng)
        is_accepted = rng.random(len(positions)) * max_rate < self.rates[(*contexts, alts)]
        unique_positions, unique_alts = np.divmod(
            np.unique(positions[is_accepted] * 4 + alts[is_accepted]), 4
        )
        return unique_positions, unique_alts.astype(np.uint8)
