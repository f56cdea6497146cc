"""The demo under the oldest Nextflow, killed midway and then resumed."""

import os
import re
import signal
import time
from types import SimpleNamespace

import pytest

from tests.pipeline.nextflow import (
    OLDEST_VERSION,
    PROJECT_ROOT,
    Nextflow,
    RunResult,
    get_process_name,
    read_trace,
)
from tests.pipeline.results import read_pass_sites, read_vcf_lines
from tests.support import invoke_mosaic

pytestmark = pytest.mark.slow

ARGUMENTS = ["-profile", "test", "--joint"]

# The group of commands whose code digest each process takes; see modules/utils/digest.nf.
PROCESSES_BY_COMMAND_GROUP = {
    "rates": {"PLAN_COUNT", "COUNT", "GATHER_COUNTS", "FIT", "GATHER_MODEL", "COMPARE", "SPECIFIC"},
    "mosaic": {
        "PROFILE",
        "SCAN",
        "SCORE",
        "SAMPLE_SPECTRUM",
        "RECOUNT",
        "TABLE",
        "JOINT_PROFILE",
        "JOINT_SCAN",
        "JOINT_TABLE",
    },
    "plots": {"GENOTYPE", "JOINT_GENOTYPE", "REPORT"},
}


def kill_run_at_process(nextflow, process_name):
    """Send SIGKILL to Nextflow and its tasks once a process starts, and return the completed tasks' names."""
    trace_path = nextflow.launch_directory / "killed.tsv"
    with nextflow.start_command("run", PROJECT_ROOT, "-with-trace", trace_path, *ARGUMENTS) as process:
        assert any(process_name in line for line in process.stdout), f"{process_name} never started"
        completed_names = RunResult("", read_trace(trace_path)).list_task_names("COMPLETED")
        # Nextflow writes its trace and its cache from two threads.
        time.sleep(0.3)
        os.killpg(process.pid, signal.SIGKILL)
    return completed_names


@pytest.fixture(scope="module")
def resumed_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("resume")
    # Each task logs its imports to its standard error.
    nextflow = Nextflow(OLDEST_VERSION, directory, PYTHONPROFILEIMPORTTIME="1")
    completed_before_kill = kill_run_at_process(nextflow, "CALL_MOSAICS:SCORE")
    assert "PROFILE (blood)" in completed_before_kill
    assert not (directory / "results" / "calls.tsv").exists()
    result = nextflow.run_pipeline("-resume", *ARGUMENTS)
    return SimpleNamespace(nextflow=nextflow, completed_before_kill=completed_before_kill, result=result)


def test_resume_finishes_a_killed_run_and_repeats_no_completed_task(resumed_run, tmp_path):
    assert set(resumed_run.completed_before_kill) <= set(resumed_run.result.list_task_names("CACHED"))

    output_directory = resumed_run.nextflow.launch_directory / "results"
    data_directory = output_directory / "demo"
    expected_calls = tmp_path / "expected.vcf.gz"
    options = ["--fasta", data_directory / "ref.fa", "--regions", data_directory / "targets.bed"]
    invoke_mosaic("call", data_directory / "blood.bam", *options, "--out", expected_calls)
    assert read_vcf_lines(output_directory / "mosaic" / "blood.vcf.gz") == read_vcf_lines(expected_calls)
    summary = invoke_mosaic("demo-summary", "--data", data_directory, "--results", output_directory)
    assert summary.count("and 0 false") == 2
    joint_sites = read_pass_sites(output_directory / "families" / "donor.vcf.gz")
    assert joint_sites >= read_pass_sites(expected_calls)


@pytest.mark.parametrize("command_group", PROCESSES_BY_COMMAND_GROUP)
def test_no_task_imports_a_package_that_its_code_digest_excludes(resumed_run, command_group):
    digest_source = (PROJECT_ROOT / "modules" / "utils" / "digest.nf").read_text()
    excluded_packages = set(re.findall(r"\w+", re.search(rf"{command_group}: \[(.*)\]", digest_source)[1]))
    for task in resumed_run.result.tasks:
        if get_process_name(task) in PROCESSES_BY_COMMAND_GROUP[command_group]:
            import_log = resumed_run.nextflow.read_task_file(task, ".command.err")
            imported_packages = set(re.findall(r"\| +smalti\.(\w+)", import_log))
            assert "cli" in imported_packages
            assert not imported_packages & excluded_packages, task["name"]
