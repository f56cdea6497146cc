"""A cached kernel is reused only while nothing that it depends on has changed."""

import importlib
import shutil
import sys

import numba
import pytest

from smalti.core import kernel_cache
from smalti.core.errors import UnsupportedVersionError
from smalti.core.jit import MAX_NUMBA_VERSION, check_numba_version

CALLEE = """
from smalti.core.jit import njit

OFFSET = {offset}

@njit
def add_offset(value):
    return value {operator} OFFSET
"""
CALLER = """
{import_statement}
from smalti.core.jit import njit

@njit
def run(value):
    return {callee}(value)
"""
IMPORTS = {
    "absolute": ("from example.callee import add_offset", "add_offset"),
    "relative": ("from .callee import add_offset", "add_offset"),
    "re-exported": ("from example import exported", "exported"),
    "lazy": ("lazy from example.callee import add_offset", "add_offset"),
    "module": ("import example.callee", "example.callee.add_offset"),
}


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "get_cache_directory", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def import_kernel(tmp_path, monkeypatch, cache_directory):
    """Write a package to a new path and import its kernel, as a later process would."""
    import_count = 0

    def import_from_new_path(import_style="absolute", offset=1, operator="+"):
        nonlocal import_count
        import_count += 1
        package = tmp_path / str(import_count) / "example"
        package.mkdir(parents=True)
        import_statement, callee = IMPORTS[import_style]
        (package / "__init__.py").write_text("from example.callee import add_offset as exported")
        (package / "callee.py").write_text(CALLEE.format(offset=offset, operator=operator))
        (package / "caller.py").write_text(CALLER.format(import_statement=import_statement, callee=callee))
        for name in ("example", "example.callee", "example.caller"):
            sys.modules.pop(name, None)
        monkeypatch.syspath_prepend(package.parent)
        return importlib.import_module("example.caller").run

    return import_from_new_path


def is_loaded_from_cache(kernel):
    return kernel.stats.cache_hits.total() == 1 and not kernel.stats.cache_misses


@pytest.mark.parametrize("import_style", IMPORTS)
def test_edit_to_callee_or_constant_recompiles_the_caller(import_kernel, import_style):
    assert import_kernel(import_style)(10) == 11
    assert import_kernel(import_style, offset=2)(10) == 12
    assert import_kernel(import_style, operator="-")(10) == 9


def test_copy_at_another_path_loads_from_the_cache(import_kernel):
    import_kernel()(10)
    kernel = import_kernel()
    assert kernel(10) == 11
    assert is_loaded_from_cache(kernel)


def test_new_caller_links_a_cached_callee(import_kernel, cache_directory):
    import_kernel()(10)
    for path in cache_directory.glob("run-*"):
        path.unlink()
    assert import_kernel()(10) == 11
    assert is_loaded_from_cache(sys.modules["example.callee"].add_offset)


@pytest.mark.parametrize("corrupt", [lambda data: b"", lambda data: data[:-9], lambda data: data[::-1]])
def test_corrupt_cache_is_rebuilt(import_kernel, cache_directory, corrupt):
    import_kernel()(10)
    for path in cache_directory.iterdir():
        path.write_bytes(corrupt(path.read_bytes()))
    assert import_kernel()(10) == 11
    kernel = import_kernel()
    assert kernel(10) == 11
    assert is_loaded_from_cache(kernel)


def test_unwritable_cache_does_not_stop_a_kernel(import_kernel, cache_directory):
    shutil.rmtree(cache_directory, ignore_errors=True)
    cache_directory.write_text("a file where the directory should be")
    assert import_kernel()(10) == 11


def test_compilation_is_announced_once(import_kernel, caplog):
    kernel_cache._announce_compilation.cache_clear()
    caplog.set_level("INFO", "smalti")
    import_kernel()(10)
    assert caplog.messages == [kernel_cache.COMPILATION_MESSAGE]


def test_untested_numba_version_is_refused():
    check_numba_version(numba.version_info.short)
    major, minor = MAX_NUMBA_VERSION
    with pytest.raises(UnsupportedVersionError, match=rf"numba {major}\.{minor + 1} is not supported"):
        check_numba_version((major, minor + 1))


def test_key_does_not_depend_on_the_iteration_order_of_a_set():
    first_set = set(range(0, 16, 8))  # 0 and 8 collide, so their order is that of insertion
    second_set = set(range(8, -8, -8))
    assert list(first_set) != list(second_set)
    assert kernel_cache._describe(first_set) == kernel_cache._describe(second_set)
