"""The vector kernels, against numpy."""

import numpy as np

from smalti.core.simd import copy_bytes, count_below, create_nibble_decoder, find_mismatch


def test_find_mismatch_equals_numpy():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        first = rng.integers(0, 256, rng.integers(300), np.uint8)
        start, end = np.sort(rng.integers(0, len(first) + 1, 2)).tolist()
        shift = int(rng.integers(-start, 70))
        second = rng.integers(0, 256, end + shift + rng.integers(70), np.uint8)
        is_changed = rng.random(end - start) < 0.01
        second[start + shift : end + shift] = first[start:end] ^ is_changed
        expected_index = min(start + np.flatnonzero(is_changed), default=end)
        assert find_mismatch(first, second, shift, start, end) == expected_index


def test_count_below_equals_numpy():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        values = rng.integers(0, 256, rng.integers(300), np.uint8)
        start, end = np.sort(rng.integers(0, len(values) + 1, 2)).tolist()
        limit = int(rng.integers(256))
        assert count_below(values, start, end, limit) == np.count_nonzero(values[start:end] < limit)


def test_copy_bytes_writes_only_the_start_of_the_output():
    for length in range(200):
        source = np.arange(1, length + 1, dtype=np.uint8)
        output = np.zeros(length + 70, np.uint8)
        copy_bytes(source, output)
        np.testing.assert_array_equal(output, np.pad(source, (0, 70)))


def test_nibble_decoder_equals_numpy_and_writes_only_the_start_of_the_output():
    rng = np.random.default_rng(0)
    value_by_nibble = rng.integers(1, 9, 16, np.uint8)
    decode_nibbles = create_nibble_decoder(value_by_nibble)
    for length in range(200):
        packed = rng.integers(0, 256, length, np.uint8)
        output = np.zeros(2 * length + 70, np.uint8)
        decode_nibbles(packed, output)
        expected_values = value_by_nibble[np.column_stack([packed >> 4, packed & 0xF]).ravel()]
        np.testing.assert_array_equal(output, np.pad(expected_values, (0, 70)))
