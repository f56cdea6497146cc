"""Hash functions for kernels. They make sampling independent of read order, threads and shards."""

import numpy as np

from smalti.core.jit import njit_no_refcount

_MANTISSA_BITS = 53
"""The precision of a float64."""


@njit_no_refcount
def hash_integer(value: int | np.uint64) -> np.uint64:
    """Hash a 64-bit integer with the SplitMix64 finaliser."""
    bits = np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@njit_no_refcount
def hash_to_uniform(key: int | np.uint64, seed: int) -> float:
    """Return a pseudorandom number in [0, 1) that depends only on `key` and `seed`."""
    bits = hash_integer(np.uint64(key) ^ hash_integer(seed))
    return float(bits >> np.uint64(64 - _MANTISSA_BITS)) / 2.0**_MANTISSA_BITS
