"""Small files and commands for tests of any part."""

import csv
import subprocess
import sys
from pathlib import Path

import pysam
from typer.testing import CliRunner

from smalti.cli import mosaic, rates
from smalti.core.kernel_cache import COMPILATION_MESSAGE

BIN = Path(__file__).parent.parent / "bin"


def write_fasta(path, sequences):
    path.write_text("".join(f">{name}\n{sequence}\n" for name, sequence in sequences.items()))
    pysam.faidx(str(path))
    return path


def run_command(executable, *arguments, status=0):
    """Run an executable of `bin/` as a user would, and check its exit status."""
    result = subprocess.run(
        [sys.executable, BIN / executable, *map(str, arguments)], capture_output=True, text=True
    )
    result.stderr = result.stderr.replace(f"{COMPILATION_MESSAGE}\n", "")
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def _invoke_app(app, arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def invoke_mosaic(*arguments):
    """Run `smalti-mosaic` in this process, and return its standard output. Errors propagate."""
    return _invoke_app(mosaic.app, arguments)


def invoke_rates(*arguments):
    """Run `smalti-rates` in this process, and return its standard output. Errors propagate."""
    return _invoke_app(rates.app, arguments)


def read_tsv(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))
