"""Exponentials and logarithms that the compiler can vectorise.

A call to the C library prevents a loop from being vectorised. `exp` and `log` are accurate to 13 significant
digits, and the single-precision functions to 6.
"""

import numpy as np

from smalti.core.jit import njit

VECTORISING_FLAGS = dict.fromkeys(("reassoc", "contract", "nsz", "nnan", "ninf"), True)
"""The `fastmath` flags of kernels whose loops must vectorise. Such kernels must only see finite values.

"arcp" is absent: it would allow reciprocal estimates, whose results differ between processors.
"""

ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)
"""For single-precision kernels, in which numba would promote an expression with a literal to float64."""

ORDER_PRESERVING_FLAGS = dict.fromkeys(("contract", "nsz", "nnan", "ninf"), True)
"""For kernels without a sum over a vectorised loop. "reassoc" would undo guards against cancellation."""

_LN2 = 0.6931471805599453
_MAX_EXP_ARGUMENT = 600.0
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_ROUNDING_CONSTANT = 1.5 * 2**_MANTISSA_BITS
"""Adding this to a float64 rounds it to an integer, and leaves that integer in the low bits."""

_MAX_EXP_ARGUMENT_32 = np.float32(80)
_MANTISSA_BITS_32 = 23
_EXPONENT_BIAS_32 = 127
_SQRT_HALF_BITS_32 = 0x3F3504F3
_ROUNDING_CONSTANT_32 = np.float32(1.5 * 2**_MANTISSA_BITS_32)


@njit(fastmath=ORDER_PRESERVING_FLAGS, forceinline=True)
def exp(value: float) -> float:
    """Return `e**value`, with `value` clamped so that the result is finite and non-zero."""
    value = min(max(value, -_MAX_EXP_ARGUMENT), _MAX_EXP_ARGUMENT)
    shifted = value * (1 / _LN2) + _ROUNDING_CONSTANT
    reduced = value - (shifted - _ROUNDING_CONSTANT) * _LN2
    # The Taylor series to the 11th power, by Horner's method.
    series = 1 / 362880 + reduced * (1 / 3628800 + reduced * (1 / 39916800))
    series = 1 / 720 + reduced * (1 / 5040 + reduced * (1 / 40320 + reduced * series))
    series = 1 / 6 + reduced * (1 / 24 + reduced * (1 / 120 + reduced * series))
    series = 1 + reduced * (1 + reduced * (1 / 2 + reduced * series))
    biased_exponent = np.float64(shifted).view(np.int64) + _EXPONENT_BIAS
    return series * np.int64(biased_exponent << _MANTISSA_BITS).view(np.float64)


@njit(fastmath=ORDER_PRESERVING_FLAGS, forceinline=True)
def log(value: float) -> float:
    """Return the natural logarithm of a positive `value` that is not subnormal."""
    bits = np.float64(value).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)
    # log(mantissa) = 2 atanh(ratio), expanded to the 15th power.
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    series = 2 / 7 + square * (2 / 9 + square * (2 / 11 + square * (2 / 13 + square * (2 / 15))))
    return np.int32(exponent) * _LN2 + ratio * (2 + square * (2 / 3 + square * (2 / 5 + square * series)))


@njit(fastmath=ORDER_PRESERVING_FLAGS, forceinline=True)
def exp_and_expm1(value: np.float32) -> tuple[np.float32, np.float32]:
    """Return `e**value` and `e**value - 1` in single precision, with `value` clamped as in `exp`."""
    value = min(max(value, -_MAX_EXP_ARGUMENT_32), _MAX_EXP_ARGUMENT_32)
    shifted = value * np.float32(1 / _LN2) + _ROUNDING_CONSTANT_32
    reduced = value - (shifted - _ROUNDING_CONSTANT_32) * np.float32(_LN2)
    # The Taylor series from the first to the seventh power.
    series = np.float32(1 / 120) + reduced * (np.float32(1 / 720) + reduced * np.float32(1 / 5040))
    series = np.float32(1 / 6) + reduced * (np.float32(1 / 24) + reduced * series)
    series = reduced + reduced * reduced * (HALF + reduced * series)
    power_of_two = _build_power_of_two(np.float32(shifted).view(np.int32))
    return power_of_two * series + power_of_two, power_of_two * series + (power_of_two - ONE)


@njit(fastmath=ORDER_PRESERVING_FLAGS, forceinline=True)
def log1p(value: np.float32) -> np.float32:
    """Return `log(1 + value)` in single precision, for a `value` above -1."""
    exponent = np.int32(np.float32(ONE + value).view(np.int32) - _SQRT_HALF_BITS_32) >> _MANTISSA_BITS_32
    scale = _build_power_of_two(np.int32(-exponent))
    # The mantissa minus 1, which is `value` itself if that is small.
    excess = value * scale + (scale - ONE)
    ratio = excess / (np.float32(2) + excess)
    square = ratio * ratio
    series = np.float32(2 / 3) + square * (np.float32(2 / 5) + square * np.float32(2 / 7))
    return np.float32(np.int32(exponent)) * np.float32(_LN2) + ratio * (np.float32(2) + square * series)


@njit(forceinline=True)
def _build_power_of_two(exponent: np.int32) -> np.float32:
    """Return `2**exponent`. Only the lowest nine bits of `exponent` are read."""
    return np.int32((exponent + _EXPONENT_BIAS_32) << _MANTISSA_BITS_32).view(np.float32)
