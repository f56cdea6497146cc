"""A reader for the format of torch before 1.6, in which DeepMosaic's checkpoints are saved.

torch's restricted unpickler refuses this format. A file is five pickles followed by the storages' bytes.
Here the globals that a pickle names resolve to plain containers and are never imported, so it runs no code.
"""

import pickle
from collections import OrderedDict
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_DTYPE_BY_STORAGE = {
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "DoubleStorage": "<f8",
    "LongStorage": "<i8",
}
_LENGTH_PREFIX_BYTES = 8


class _TensorView(NamedTuple):
    """A tensor's location in a storage. `offset` and `strides` count elements."""

    storage_key: str
    dtype: np.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: _TensorView._make(
                (*storage, offset, shape, strides)
            )
        if module == "torch" and name in _DTYPE_BY_STORAGE:
            return name
        raise pickle.UnpicklingError(f"{module}.{name} is not an allowed global")

    def persistent_load(self, persistent_id: Any) -> tuple[str, np.dtype]:
        _, storage_type, storage_key, *_ = persistent_id
        return storage_key, np.dtype(_DTYPE_BY_STORAGE[storage_type])


def read_legacy_state_dict(file: BinaryIO) -> dict[str, NDArray[Any]]:
    """Read a `state_dict` as arrays of the stored dtypes."""
    magic_number, _version, _system_info, views, storage_keys = (
        _DataUnpickler(file).load() for _ in range(5)
    )
    if magic_number != _MAGIC_NUMBER:
        raise ValueError(f"expected torch's magic number {_MAGIC_NUMBER}, found {magic_number!r}")
    item_sizes = {view.storage_key: view.dtype.itemsize for view in views.values()}
    storages = {}
    for storage_key in storage_keys:
        element_count = int.from_bytes(file.read(_LENGTH_PREFIX_BYTES), "little")
        storages[storage_key] = file.read(element_count * item_sizes[storage_key])
    # numpy checks that each view lies within its storage.
    return {
        name: np.ndarray(
            view.shape,
            view.dtype,
            buffer=storages[view.storage_key],
            offset=view.offset * view.dtype.itemsize,
            strides=[stride * view.dtype.itemsize for stride in view.strides],
        )
        for name, view in views.items()
    }
