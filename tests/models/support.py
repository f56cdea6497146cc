"""Encoding of a `BamBuilder`'s reads."""

import numpy as np

from smalti.alignment.alignments import MARGIN
from smalti.alignment.phasing import count_linkage
from smalti.alignment.sites import count_fragments, find_alleles
from tests.alignment.bams import build_full_window


def encode_bam(encoder, bam, expected_depth=0.0):
    """Return every candidate SNV, and its tensor."""
    window = build_full_window(bam)
    sites = find_alleles(window, window.start + MARGIN, window.start + len(window.reference) - MARGIN)
    sites["ploidy"] = 2
    count_fragments(window, sites)
    count_linkage(window, sites, np.arange(len(sites)))
    return sites, encoder.encode(window, sites, expected_depth)
