"""The classes of sites and of mutations that have their own covariate effects.

Methylation acts on CpGs alone, so they are separated from the other cytosines. A *mutation class* is a flat
index into (site class, ALT slot), where the slots are a folded site's three new bases in alphabetical order.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from smalti.genome.bases import A, C, G
from smalti.rates.contexts import MUTATION_TYPES, count_nodes

SITE_CLASS_COUNT = 3
ADENINE, NON_CPG_CYTOSINE, CPG_CYTOSINE = range(SITE_CLASS_COUNT)

ALT_SLOT_COUNT = 3
SLOT_ALTS = np.array([alt for _, alt in MUTATION_TYPES]).reshape(2, ALT_SLOT_COUNT)
"""(focal base, ALT slot): the code of the new base."""

MUTATION_CLASS_NAMES = (*map(str, MUTATION_TYPES), "CpG>A", "CpG>G", "CpG>T")
MUTATION_CLASS_COUNT = len(MUTATION_CLASS_NAMES)
CPG_TRANSITION = MUTATION_CLASS_NAMES.index("CpG>T")


@cache
def get_site_classes(level: int) -> NDArray[np.uint8]:
    """Return the site class of each context of a level, as (focal base, node). Level 1 has no CpG."""
    site_classes = np.empty((2, count_nodes(level)), np.uint8)
    site_classes[A] = ADENINE
    site_classes[C] = NON_CPG_CYTOSINE
    if level > 1:
        site_classes[C].reshape(4, -1)[G] = CPG_CYTOSINE
    return site_classes


def convert_to_slots[Value: np.generic](values: NDArray[Value]) -> NDArray[Value]:
    """Convert (focal base, node, new base) to (focal base, node, ALT slot)."""
    return np.take_along_axis(values, SLOT_ALTS[:, None, :], axis=2)
