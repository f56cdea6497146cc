"""The decorators that compile kernels with numba."""

import warnings
from collections.abc import Callable
from typing import Any, cast, overload

import numba
import numpy as np

from smalti.core.errors import UnsupportedVersionError

# The kernel cache uses numba's private classes, so each minor version is tested before it is accepted.
MIN_NUMBA_VERSION = (0, 62)
MAX_NUMBA_VERSION = (0, 68)


as_int64 = cast(Callable[[Any], int], np.int64)
"""Widens any integer in a kernel. There `int` keeps a type's width and sign, and mixed signs give a float."""


def check_numba_version(version: tuple[int, int]) -> None:
    """Refuse a (major, minor) version of numba whose private classes the kernel cache does not know."""
    if not MIN_NUMBA_VERSION <= version <= MAX_NUMBA_VERSION:
        supported = "{}.{} to {}.{}".format(*MIN_NUMBA_VERSION, *MAX_NUMBA_VERSION)
        raise UnsupportedVersionError("numba", "{}.{}".format(*version), supported)


check_numba_version(numba.version_info.short)
# A site's record starts with a variant's fields. numba warns whenever a kernel takes one for the other.
warnings.filterwarnings("ignore", r"Record\(", numba.NumbaExperimentalFeatureWarning)

from smalti.core.kernel_cache import KernelCache  # noqa: E402


@overload
def njit[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def njit[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]: ...
def njit(function: Any = None, /, **options: Any) -> Any:
    """Compile a function with numba, cached on disk and with the GIL released.

    Args:
        options: Passed to `numba.njit`.
    """
    # A callee is optimised both alone and in its caller, and a run that compiles calls a different copy from
    # a run that loads the cache. Under fastmath the two copies round differently, so keep only one.
    options.setdefault("forceinline", "fastmath" in options)

    def compile_kernel(function: Any) -> Any:
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        dispatcher._cache = KernelCache(dispatcher)
        return dispatcher

    return compile_kernel if function is None else compile_kernel(function)


def njit_no_refcount[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that allocates nothing, and so needs no reference counting of its arrays."""
    return njit(_nrt=False)(function)


def njit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that allocates nothing into its callers. A call copies seven words for each array."""
    return njit(_nrt=False, forceinline=True)(function)
