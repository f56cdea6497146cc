"""Cholesky factorisation by SciPy's LAPACK, with the GIL released.

`scipy.linalg` holds the GIL, which would serialise the mutation types that are fitted on separate threads,
and `numpy.linalg.inv` does not exploit symmetry and takes twice as long. SciPy also exports LAPACK as C
function pointers, and ctypes releases the GIL while it calls them.

Matrices are C-contiguous and symmetric, and only their upper triangles are read and written.
"""

import ctypes

import numpy as np
from numba.extending import get_cython_function_address
from numpy.typing import NDArray

from smalti.core.jit import njit
from smalti.rates.inference.vector_math import VECTORISING_FLAGS


def _call_lapack(name: str, *arguments: int | NDArray[np.float64]) -> None:
    """Call a routine whose parameters are `uplo`, then `arguments`, then `info`."""
    status = ctypes.c_int()
    pointers = [
        ctypes.byref(
            ctypes.c_int(argument) if isinstance(argument, int) else ctypes.c_double.from_buffer(argument)
        )
        for argument in arguments
    ]
    routine = ctypes.CFUNCTYPE(None)(get_cython_function_address("scipy.linalg.cython_lapack", name))
    # LAPACK is column-major, so its lower triangle is the array's upper one.
    routine(b"L", *pointers, ctypes.byref(status))
    if status.value:
        raise np.linalg.LinAlgError(f"matrix is not positive definite: {name} returned {status.value}")


def solve_by_cholesky(matrix: NDArray[np.float64], vector: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the solution of a linear system, and overwrite `matrix` with its Cholesky factor.

    Raises:
        numpy.linalg.LinAlgError: If `matrix` is not positive definite.
    """
    size = len(matrix)
    solution = vector.astype(np.float64)
    _call_lapack("dposv", size, 1, matrix, size, solution, size)
    return solution


def invert_from_cholesky(factor: NDArray[np.float64]) -> None:
    """Overwrite a matrix's Cholesky factor with the matrix's inverse, at twice the cost of factorising."""
    _call_lapack("dpotri", len(factor), factor, len(factor))


@njit(fastmath=VECTORISING_FLAGS)
def estimate_inverse_diagonal(factor: NDArray[np.float64]) -> NDArray[np.float64]:
    """Estimate the diagonal of a matrix's inverse from its Cholesky factor, in quadratic time.

    The factor is inverted to first order in its off-diagonal elements.
    """
    squared_reciprocals = np.empty(len(factor))
    for row in range(len(factor)):
        squared_reciprocals[row] = 1 / factor[row, row] ** 2
    diagonal = np.empty(len(factor))
    for row in range(len(factor)):
        elements = factor[row, row:]
        weights = squared_reciprocals[row:]
        total = 0.0
        for column in range(len(elements)):
            total += elements[column] * elements[column] * weights[column]
        diagonal[row] = total * squared_reciprocals[row]
    return diagonal
