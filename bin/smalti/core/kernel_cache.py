"""An on-disk cache of compiled kernels, keyed on everything that their machine code depends on.

numba's own cache is keyed on a source file's path and modification time. A staged copy of the package
would compile again, and an edit to a callee or a constant in another file would go unnoticed. Here the key
is a digest of the kernel's bytecode and, recursively, of every global that it refers to. Globals are
followed as objects, so it makes no difference how they were imported.
"""

import atexit
import contextlib
import functools
import hashlib
import logging
import os
import pickle
import sys
import zlib
from collections.abc import Iterator
from enum import EnumType
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite.binding
import numba
import numba.cpython.hashing  # defines symbols that a cached kernel may link to
import numpy as np
from numba.core import caching, compiler, serialize
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.runtime import rtsys

from smalti.core.errors import SmaltiError
from smalti.core.files import write_atomically
from smalti.core.temporary_files import create_temporary_directory

COMPILATION_MESSAGE = "Compiling kernels. This takes up to a minute or two, and later runs reuse them."

_CHECKSUM_BYTES = 4
_LIBRARIES = frozenset({"llvmlite", "numba", "numpy", *sys.stdlib_module_names})
"""Top-level packages whose contents are identified by their version."""


@functools.cache
def get_cache_directory() -> Path:
    """Return `NUMBA_CACHE_DIR`, else the user's cache directory, else one private to this process."""
    if numba.config.CACHE_DIR:
        return Path(numba.config.CACHE_DIR)
    try:
        directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "smalti")
        directory.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        # Cached kernels are executable code, so a predictable name in a shared /tmp is unsafe.
        cleanup = contextlib.ExitStack()
        atexit.register(cleanup.close)
        directory = cleanup.enter_context(create_temporary_directory())
    return directory


def _is_library(module_name: str) -> bool:
    return module_name.partition(".")[0] in _LIBRARIES


def _list_names(code: CodeType) -> list[str]:
    """Return the globals and attributes that `code` and its nested functions refer to."""
    nested_code = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for nested in nested_code for name in _list_names(nested))]


def _find_references(module: ModuleType, names: list[str], visited: set[str]) -> Iterator[object]:
    """Yield the attributes of `module` that are in `names`, and those of the modules among them."""
    visited.add(module.__name__)
    for name in names:
        if name in vars(module):
            value = getattr(module, name)  # resolves a lazy import
            yield value
            if isinstance(value, ModuleType) and not (
                value.__name__ in visited or _is_library(value.__name__)
            ):
                yield from _find_references(value, names, visited)


@functools.cache
def _compute_function_digest(function: FunctionType) -> str:
    references = _find_references(sys.modules[function.__module__], _list_names(function.__code__), set())
    dependencies = (
        function.__module__,
        function.__code__,
        function.__defaults__,
        [cell.cell_contents for cell in function.__closure__ or ()],
        [value for value in references if getattr(value, "py_func", value) is not function],
    )
    return hashlib.sha256(_describe(dependencies).encode()).hexdigest()


def _describe(value: Any) -> str:
    """Return text that is the same in every process, and changes if `value` would compile differently."""
    match value:
        case Dispatcher():
            return _describe((value.py_func, sorted(value.targetoptions.items())))
        case _Intrinsic():
            return _describe(value._defn)
        case FunctionType() if not _is_library(value.__module__):
            return _compute_function_digest(value)
        case CodeType():
            return _describe(
                (value.co_qualname, value.co_code, value.co_consts, value.co_names, value.co_varnames)
            )
        case ModuleType():
            return value.__name__
        case EnumType():
            return repr(list(value))
        case type() | FunctionType():
            return repr((value.__module__, value.__qualname__, getattr(value, "_fields", None)))
        case np.ndarray():
            return repr((value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()))
        case tuple() | list():
            return _describe(type(value)) + f"({', '.join(map(_describe, value))})"
        case set() | frozenset():
            return repr(sorted(map(_describe, value)))
        case numba.types.BaseTuple():
            return _describe((getattr(value, "instance_class", None), *value.types))
        case numba.types.Dispatcher():
            return _describe(value.dispatcher)
        case numba.types.ExternalFunction():
            return f"{value.symbol}{value.sig}"
        case _:
            return repr(value)


@functools.cache
def _announce_compilation() -> None:
    logging.getLogger("smalti").info(COMPILATION_MESSAGE)


class KernelCache(caching.NullCache):
    """The cache of one kernel: a checksummed file for each signature and processor."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def _get_path(self, signature: Any) -> Path:
        processor = self._dispatcher.targetctx.codegen().magic_tuple()
        versions = (sys.version_info[:2], numba.__version__, np.__version__, numba.config.OPT)
        key = _describe((self._dispatcher, tuple(signature), processor, versions))
        digest = hashlib.sha256(key.encode()).hexdigest()[:24]
        return get_cache_directory() / f"{self._dispatcher.py_func.__name__}-{digest}.nbc"

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the compiled kernel, or None if its file is missing or corrupt and it must be compiled."""
        try:
            content = self._get_path(signature).read_bytes()
        except OSError:
            content = b""
        payload = content[_CHECKSUM_BYTES:]
        if not payload or content[:_CHECKSUM_BYTES] != _compute_checksum(payload):
            _announce_compilation()
            return None
        # numba would refresh the whole target context, which imports scipy and takes half a second.
        rtsys.initialize(target_context)
        return _rebuild_kernel(target_context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Store a compiled kernel, unless the cache is read-only, as it is in a container image."""
        if compile_result.library.has_dynamic_globals:  # addresses that are valid in this process only
            return
        *fields, environments = compile_result._reduce()
        # numba's own functions never read theirs, and restoring them would import scipy.linalg.
        environments = [item for item in environments if not _is_library(item.globals["__name__"])]
        payload = serialize.dumps((*fields, environments))
        with contextlib.suppress(OSError, SmaltiError), write_atomically(self._get_path(signature)) as path:
            path.write_bytes(_compute_checksum(payload) + payload)


def _rebuild_kernel(target_context: Any, library_state: Any, descriptor: Any, *other_fields: Any) -> Any:
    """Load a kernel's machine code. Its bitcode is slower to load, and is parsed only to compile a caller."""
    name, state_type, (object_code, bitcode) = library_state
    # numba needs the bitcode at once only to list the symbols that the machine code defines.
    symbols = (
        descriptor.llvm_func_name,
        descriptor.llvm_cpython_wrapper_name,
        descriptor.llvm_cfunc_wrapper_name,
    )
    stub = llvmlite.binding.parse_assembly("".join(f'@"{symbol}" = global i8 0\n' for symbol in symbols))
    library_state = (name, state_type, (object_code, stub.as_bitcode()))
    kernel = compiler.CompileResult._rebuild(target_context, library_state, descriptor, *other_fields)
    kernel.library._get_module_for_linking = functools.cache(lambda: llvmlite.binding.parse_bitcode(bitcode))
    return kernel


def _compute_checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(_CHECKSUM_BYTES)
