"""Biased choices of fragments, which turn a true allele into a synthetic artifact.

A true allele's fragments are a random sample of the site's. The real artifacts of a few samples break that
rule in only some of the possible ways, and these examples teach a network the others.
"""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.pileup import FragmentArray
from smalti.alignment.records import PAIRED, PROPER_PAIR, REVERSE, SECOND_IN_PAIR
from smalti.alignment.window import ReadWindow

_MIN_Z_SCORE = 2.5
"""A choice that is closer to the mean than this many standard errors is too often random."""

_MAX_NOISE = 0.5
"""In standard deviations of the property. An artifact's bias is not always complete."""


def _list_properties(
    window: ReadWindow, fragments: FragmentArray, rng: np.random.Generator
) -> list[NDArray[np.generic]]:
    """Return properties of the fragments in which artifacts have high values."""
    reads = window.reads.records[fragments["read_index"]]
    is_reverse = reads["flag"] & REVERSE != 0
    if window.is_phased:  # the ends of a cropped read are not its own
        return [
            is_reverse == rng.choice(is_reverse),
            -reads["mapq"].astype(int),
            -fragments["quality"].astype(int),
        ]
    is_second = reads["flag"] & SECOND_IN_PAIR != 0
    left_lengths = (fragments["base_index"] - reads["base_offset"]).clip(0, reads["length"] - 1)
    right_lengths = reads["length"] - 1 - left_lengths
    read_starts = np.where(is_reverse, -reads["end"], reads["start"])
    return [
        is_reverse == rng.choice(is_reverse),
        (is_reverse == is_second) == rng.choice(is_reverse == is_second),
        -np.log1p(np.minimum(left_lengths, right_lengths)),
        -np.log1p(np.where(is_reverse, right_lengths, left_lengths)),
        -np.log1p(np.where(is_reverse, left_lengths, right_lengths)),
        -np.log1p(np.abs(read_starts - rng.choice(read_starts)).clip(max=reads["length"])),
        left_lengths * rng.choice([-1, 1]),
        -reads["mapq"].astype(int),
        -fragments["quality"].astype(int),
        reads["flag"] & (PAIRED | PROPER_PAIR) == PAIRED,
        np.log1p(np.abs(reads["template_length"])) * rng.choice([-1, 1]),
        np.sqrt((reads["length"] - (reads["end"] - reads["start"])).clip(min=0)),
    ]


def choose_biased_fragments(
    window: ReadWindow, fragments: FragmentArray, count: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Return the indexes of `count` fragments that are extreme in a random property, or none if none is.

    Args:
        fragments: The high-quality fragments of one allele.
    """
    if not 0 < count < len(fragments):
        return np.empty(0, np.intp)
    properties = np.array(_list_properties(window, fragments, rng), float)
    properties -= properties.mean(axis=1, keepdims=True)
    properties /= properties.std(axis=1, keepdims=True).clip(min=1e-3)
    noise = rng.normal(scale=rng.uniform(0.01, _MAX_NOISE), size=properties.shape)
    choices = np.argsort(-(properties + noise), axis=1)[:, :count]
    z_scores = np.take_along_axis(properties, choices, axis=1).sum(axis=1) / np.sqrt(count)
    biased_choices = choices[z_scores >= _MIN_Z_SCORE]
    return rng.choice(biased_choices) if len(biased_choices) else np.empty(0, np.intp)
