"""The whole pipeline in the image, with no privileges. `make test-containers` builds it and runs these."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.pipeline.nextflow import OLDEST_VERSION, Nextflow
from tests.pipeline.server import serve_https
from tests.support import invoke_mosaic

pytestmark = pytest.mark.containers

UNPRIVILEGED_OPTIONS = "--user 4321:4321 --read-only --network none --env HOME=/nowhere"


@pytest.fixture
def launch_directory():
    """A temporary directory that, unlike `tmp_path`, other users can access."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        yield Path(name)


def run_demo(launch_directory, profile, image, config, user=None):
    (launch_directory / "test.config").write_text(config)
    arguments = ["-profile", f"test,{profile}", "--container", image, "-c", "test.config"]
    Nextflow(OLDEST_VERSION, launch_directory, user).run_pipeline(*arguments, "--joint")
    output_directory = launch_directory / "results"
    summary = invoke_mosaic(
        "demo-summary", "--data", output_directory / "demo", "--results", output_directory
    )
    assert summary.count("and 0 false") == 2
    assert " 0 of " not in summary


def test_no_task_compiles_a_kernel_as_an_unprivileged_user(launch_directory):
    engine = os.environ["SMALTI_ENGINE"]
    image = os.environ["SMALTI_IMAGE"]
    cache_directory = launch_directory / "kernels"
    # Tasks get a writable copy of the image's kernel cache, so that any compilation adds a file.
    cache_directory.mkdir()
    copy_command = "cp -r $NUMBA_CACHE_DIR/* /copy && chmod -R a+rwX /copy"
    subprocess.run(
        [engine, "run", "--rm", "-v", f"{cache_directory}:/copy", image, "sh", "-c", copy_command], check=True
    )
    initial_files = set(cache_directory.rglob("*"))
    config = f"""
        {engine}.runOptions = '{UNPRIVILEGED_OPTIONS} -v {cache_directory}:/opt/smalti/kernels'
        process.beforeScript = 'chmod a+rwx .'
    """
    run_demo(launch_directory, engine, image, config)
    assert set(cache_directory.rglob("*")) == initial_files


def test_the_image_opens_urls(demo_directory):
    engine = [
        os.environ["SMALTI_ENGINE"],
        "run",
        "--rm",
        "--network",
        "host",
        "-v",
        f"{demo_directory}:{demo_directory}",
    ]
    with serve_https(demo_directory) as server:
        certificate_options = [f"--env={name}={value}" for name, value in server.environment.items()]
        count_arguments = [
            "count",
            "--fasta",
            demo_directory / "ref.fa",
            "--vcf",
            f"{server.url}/north.vcf.gz",
            "--plan",
        ]
        subprocess.run(
            [*engine, *certificate_options, os.environ["SMALTI_IMAGE"], "smalti-rates", *count_arguments],
            check=True,
        )
    assert server.bytes_sent["north.vcf.gz.tbi"]


def test_demo_runs_under_apptainer_as_an_unprivileged_user(launch_directory):
    config = "apptainer.runOptions = '--net --network none'"
    user = "nobody" if os.getuid() == 0 else None
    run_demo(launch_directory, "apptainer", os.environ["SMALTI_SIF"], config, user)
