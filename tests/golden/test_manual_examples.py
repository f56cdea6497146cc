"""The manual's Python examples run as they are printed."""

import re
import shutil
from pathlib import Path

import pytest

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def run_example(page):
    (source,) = re.findall(r"```python\n(.*?)```", (DOCS_DIRECTORY / page).read_text(), re.DOTALL)
    variables = {}
    exec(source, variables)
    return variables


@pytest.fixture
def two_tissues(run_command_line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_command_line(
        "smalti-mosaic simulate --out . --sample blood --contigs chr1=30000 --mosaics 12 --depth 150"
    )
    for suffix in (".bam", ".bam.bai"):
        shutil.copy(f"blood{suffix}", f"skin{suffix}")
    for tissue in ("blood", "skin"):
        run_command_line(
            f"smalti-mosaic call {tissue}.bam --sample {tissue} --fasta ref.fa --out {tissue}.vcf.gz"
        )


def test_simulation_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = run_example("simulation.md")
    assert variables["variants"]["label"].to_pylist().count("mosaic") == 50
    assert Path("s.bam").exists()
    assert Path("cohort.vcf.gz").exists()


def test_spectra_and_tissues_examples(two_tissues, capsys):
    assert run_example("spectra.md")["group"].channels("ann").sum() > 0
    run_example("tissues.md")
    assert "'skin:status': 'present'" in capsys.readouterr().out
