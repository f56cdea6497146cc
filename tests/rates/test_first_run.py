"""The run that compiles the kernels gives the same result as runs that load them from the cache."""

import itertools

import pytest

from tests.support import run_command


@pytest.mark.slow
def test_cold_and_warm_kernel_caches_give_identical_models(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    lines = ["context\tn_sites\tn_A\tn_C\tn_G\tn_T"]
    for index, context in enumerate(map("".join, itertools.product("ACGT", "AC", "ACGT"))):
        mutation_counts = (0 if base == context[1] else 20 + 7 * index for base in "ACGT")
        lines.append("\t".join(map(str, (context, 100_000, *mutation_counts))))
    (tmp_path / "counts.tsv").write_text("\n".join(lines) + "\n")
    for name in ("cold.parquet", "warm.parquet"):
        run_command("smalti-rates", "fit", tmp_path / "counts.tsv", "--out", tmp_path / name)
    assert list((tmp_path / "kernels").rglob("*.nbc"))
    assert (tmp_path / "cold.parquet").read_bytes() == (tmp_path / "warm.parquet").read_bytes()
