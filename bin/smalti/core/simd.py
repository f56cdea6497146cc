"""Kernels that process 64 bytes in one step.

LLVM vectorises no loop that exits early, and a loop over one short read ends in a scalar remainder that takes
longer than its vectorised part. So these kernels use LLVM's vector types, which every processor supports.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from smalti.core.jit import as_int64, njit_inline

_LANE_COUNT = 64
_MASK_TYPE = ir.IntType(_LANE_COUNT)
_VECTOR_TYPE = ir.VectorType(ir.IntType(8), _LANE_COUNT)
_LANE_INDEXES_TYPE = ir.VectorType(ir.IntType(32), _LANE_COUNT)
_PACKED_LANE_COUNT = _LANE_COUNT // 2
_PACKED_VECTOR_TYPE = ir.VectorType(ir.IntType(8), _PACKED_LANE_COUNT)


def _load_vector(builder: Any, address: Any, vector_type: Any) -> Any:
    return builder.load(builder.inttoptr(address, vector_type.as_pointer()), align=1)


@intrinsic
def _compare_vectors(typing_context: Any, first_address: Any, second_address: Any) -> Any:
    """Return a mask with one bit for each lane in which the vectors at two addresses differ."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, second = (_load_vector(builder, address, _VECTOR_TYPE) for address in arguments)
        return builder.bitcast(builder.icmp_unsigned("!=", first, second), _MASK_TYPE)

    return types.int64(types.intp, types.intp), generate_code


@intrinsic
def _compare_with_limit(typing_context: Any, address: Any, limit: Any) -> Any:
    """Return a mask with one bit for each lane of the vector at `address` that is below `limit`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first_lane = builder.insert_element(_VECTOR_TYPE(None), arguments[1], ir.IntType(32)(0))
        limits = builder.shuffle_vector(first_lane, first_lane, _LANE_INDEXES_TYPE(None))
        is_below = builder.icmp_unsigned("<", _load_vector(builder, arguments[0], _VECTOR_TYPE), limits)
        return builder.bitcast(is_below, _MASK_TYPE)

    return types.int64(types.intp, types.uint8), generate_code


@intrinsic
def _count_trailing_zeros(typing_context: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit, or 64 for 0."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_zero_undefined = ir.IntType(1)(False)
        return builder.cttz(arguments[0], is_zero_undefined)

    return types.int64(types.int64), generate_code


@intrinsic
def _count_set_bits(typing_context: Any, mask: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate_code


@njit_inline
def find_mismatch(
    first: NDArray[np.uint8], second: NDArray[np.uint8], shift: int, start: int, end: int
) -> int:
    """Return the lowest index in `[start, end)` where `first[index] != second[index + shift]`, else `end`.

    Both arrays are contiguous, and contain that range.
    """
    first_address = as_int64(first.ctypes.data)
    second_address = as_int64(second.ctypes.data) + shift
    vector_end = min(end, min(len(first), len(second) - shift) - _LANE_COUNT + 1)
    index = start
    while index < vector_end:
        mask = _compare_vectors(first_address + index, second_address + index)
        if mask != 0:
            return min(index + _count_trailing_zeros(mask), end)
        index += _LANE_COUNT
    while index < end and first[index] == second[index + shift]:
        index += 1
    return min(index, end)


@njit_inline
def count_below(values: NDArray[np.uint8], start: int, end: int, limit: int) -> int:
    """Count the elements of `values[start:end]` that are below `limit`. The array is contiguous."""
    address = as_int64(values.ctypes.data)
    vector_end = min(end, len(values) - _LANE_COUNT + 1)
    count = 0
    index = start
    while index < vector_end:
        excess_lane_count = max(index + _LANE_COUNT - end, 0)
        count += _count_set_bits(_compare_with_limit(address + index, np.uint8(limit)) << excess_lane_count)
        index += _LANE_COUNT
    for remaining_index in range(index, end):
        count += values[remaining_index] < limit
    return count


@intrinsic
def _copy_memory(typing_context: Any, source_address: Any, output_address: Any, byte_count: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, output = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, output, source, arguments[2], itemsize=1)

    return types.void(types.intp, types.intp, types.intp), generate_code


@njit_inline
def copy_bytes(source: NDArray[np.uint8], output: NDArray[np.uint8]) -> None:
    """Copy `source` to the start of `output`. The arrays are contiguous, and do not overlap."""
    _copy_memory(as_int64(source.ctypes.data), as_int64(output.ctypes.data), len(source))


def create_nibble_decoder(
    value_by_nibble: NDArray[np.uint8],
) -> Callable[[NDArray[np.uint8], NDArray[np.uint8]], None]:
    """Return a kernel that writes the values of each byte's high and low nibble to the start of an array."""

    @intrinsic
    def decode_vector(typing_context: Any, packed_address: Any, output_address: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            packed = _load_vector(builder, arguments[0], _PACKED_VECTOR_TYPE)
            interleaved_indexes = np.arange(_LANE_COUNT).reshape(2, -1).T.ravel()
            nibbles = builder.shuffle_vector(
                builder.lshr(packed, _PACKED_VECTOR_TYPE(4)),
                builder.and_(packed, _PACKED_VECTOR_TYPE(0xF)),
                _LANE_INDEXES_TYPE(interleaved_indexes.tolist()),
            )
            last_value = value_by_nibble[-1]
            values = _VECTOR_TYPE(int(last_value))
            for nibble in np.flatnonzero(value_by_nibble != last_value).tolist():
                is_equal = builder.icmp_unsigned("==", nibbles, _VECTOR_TYPE(nibble))
                values = builder.select(is_equal, _VECTOR_TYPE(int(value_by_nibble[nibble])), values)
            builder.store(values, builder.inttoptr(arguments[1], _VECTOR_TYPE.as_pointer()), align=1)

        return types.void(types.intp, types.intp), generate_code

    @njit_inline
    def decode_nibbles(packed: NDArray[np.uint8], output: NDArray[np.uint8]) -> None:
        if len(packed) < _PACKED_LANE_COUNT:
            for index in range(len(packed)):
                output[2 * index] = value_by_nibble[packed[index] >> 4]
                output[2 * index + 1] = value_by_nibble[packed[index] & 0xF]
            return
        for start in range(0, len(packed), _PACKED_LANE_COUNT):
            # The last vector overlaps the previous one.
            index = min(start, len(packed) - _PACKED_LANE_COUNT)
            decode_vector(as_int64(packed.ctypes.data) + index, as_int64(output.ctypes.data) + 2 * index)

    return decode_nibbles
