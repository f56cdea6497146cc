"""The sampler's input for one level of the trees that share a focal base."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SPIKE, SLAB = range(2)
"""The indexes of the two components of a shift's prior."""


class LevelData(NamedTuple):
    """The counts and priors of a level's edges. Its mutation types share one multinomial likelihood."""

    sites: NDArray[np.float64]
    """(node)."""
    mutations: NDArray[np.float64]
    """(type, node)."""
    parent_draws: NDArray[np.float32]
    """(type, parent node, draw): posterior draws of the previous level's `log p`."""
    centres: NDArray[np.float64]
    """(type, node): the prior mean of each shift."""
    variances: NDArray[np.float64]
    """(type, node, component): the prior variance of each shift in the spike and in the slab."""
