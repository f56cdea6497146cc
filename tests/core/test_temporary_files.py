"""A full disk gives one line that blames it, and a signal leaves no file behind."""

import signal
import subprocess
import sys

import pytest

APPLICATION = """
import resource, sys
from pathlib import Path
import numpy as np
import typer
from smalti.cli.common import run_app
from smalti.core.files import write_atomically
{imports}
app = typer.Typer(pretty_exceptions_enable=False)
data = np.random.default_rng(0).random(50_000)

@app.command()
def write_output():
    with write_atomically(Path(sys.argv[0]).with_name("out") / "{name}") as path:
        {statements}

run_app(app)
"""

FILE_SIZE_LIMIT = "resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))"

WRITERS = {
    "text.tsv": ("", "path.write_bytes(data.tobytes())"),
    "table.parquet": (
        "import pyarrow as pa, pyarrow.parquet as pq",
        "pq.write_table(pa.table({'x': data}), path)",
    ),
    "calls.vcf.gz": (
        "from smalti.io.vcf_writer import write_vcf",
        "write_vcf(path, {'1': 10**6}, [], [('1', index, 'A', 'C', str(x)) for index, x in enumerate(data)])",
    ),
    "plot.png": ("from matplotlib.image import imsave", "imsave(path, data.reshape(200, -1))"),
    "weights.pt": ("import torch", "torch.save(torch.from_numpy(data), path)"),
}

ENDLESS_KERNEL = """
import signal
from numba import njit
from smalti.core.parallel import map_in_order

signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup

@njit("float64(float64)", nogil=True)
def spin(value):
    while value < 2:
        value = np.sin(value)
    return value
"""


def start_application(directory, **fields):
    script = directory / "application.py"
    script.write_text(APPLICATION.format(**fields))
    return subprocess.Popen(
        [sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize("name", WRITERS)
def test_full_disk_gives_one_line_and_no_file(tmp_path, name):
    """A limit on file size stands in for the full disk, since mounting one needs privileges."""
    imports, statement = WRITERS[name]
    with start_application(
        tmp_path, name=name, imports=imports, statements=f"{FILE_SIZE_LIMIT}; {statement}"
    ) as process:
        _, stderr = process.communicate()
    assert stderr == f"error: {tmp_path}/out/{name}: cannot be written: the disk is full (file too large)\n"
    assert process.returncode == 1
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize(
    ("signal_number", "threads"), [(signal.SIGTERM, 1), (signal.SIGTERM, 2), (signal.SIGHUP, 1)]
)
def test_signal_during_a_kernel_ends_the_process_and_leaves_no_file(tmp_path, signal_number, threads):
    statements = (
        "path.write_text('partial'); "
        f"list(map_in_order(lambda value: print(flush=True) or spin(value), [1.0, 1.0], {threads}))"
    )
    with start_application(
        tmp_path, name="calls.tsv", imports=ENDLESS_KERNEL, statements=statements
    ) as process:
        try:
            process.stdout.readline()
            assert len(list(tmp_path.glob("out/*/calls.tsv"))) == 1
            process.send_signal(signal_number)
            assert process.wait(timeout=10) == 128 + signal_number
        finally:
            process.kill()
    assert not list(tmp_path.glob("out/*"))
