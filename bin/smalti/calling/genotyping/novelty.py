"""How often the sample's germline alleles are absent from the population files.

It depends on the files' cohort, regions and frequency cutoff, and on the sample's ancestry, so it is measured
in each sample.
"""

from collections.abc import Mapping

import numpy as np

from smalti.alignment.variant_arrays import create_snvs
from smalti.annotation.annotator import Annotator
from smalti.calling.genotyping.priors import DEFAULT_NOVEL_FRACTION
from smalti.calling.sample.statistics import GermlineSiteArray

_PRIOR_SITE_COUNT = 20  # the weight of DEFAULT_NOVEL_FRACTION
_MIN_NOVEL_FRACTION = 0.01  # the measured sites are well mapped, as not every site is
_MAX_HETEROZYGOUS_VAF = 0.75

# Consecutive sites share their reads of a population file. About 1,000 sites resolve the minimum fraction.
_SITES_PER_BLOCK = 32
_MAX_BLOCK_COUNT = 32


def estimate_novel_fraction(sites_by_contig: Mapping[str, GermlineSiteArray], annotator: Annotator) -> float:
    """Return the fraction of heterozygous SNVs with a population frequency of 0, where it has a value."""
    blocks = []
    for contig, sites in sites_by_contig.items():
        if annotator.has_frequencies(contig):
            heterozygous_sites = sites[sites["alt_count"] <= _MAX_HETEROZYGOUS_VAF * sites["depth"]]
            starts = range(0, len(heterozygous_sites), _SITES_PER_BLOCK)
            blocks += [(contig, heterozygous_sites[start : start + _SITES_PER_BLOCK]) for start in starts]
    novel_count = DEFAULT_NOVEL_FRACTION * _PRIOR_SITE_COUNT
    site_count = _PRIOR_SITE_COUNT
    for contig, sites in blocks[:: len(blocks) // _MAX_BLOCK_COUNT + 1]:
        frequencies = annotator.look_up_frequencies(
            contig, create_snvs(sites["pos"], sites["ref"], sites["alt"])
        )
        novel_count += np.count_nonzero(frequencies == 0)
        site_count += len(sites)
    return max(novel_count / site_count, _MIN_NOVEL_FRACTION)
