"""Run Nextflow from tests, and read its trace."""

import csv
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[2]
OLDEST_VERSION = "24.10.0"
STRICT_VERSION = "25.04.4"
TIMEOUT_SECONDS = 900


@dataclass
class RunResult:
    """The console output of a run, and the rows of its trace."""

    output: str
    tasks: list[dict[str, str]]

    def list_task_names(self, *statuses):
        """Return the sorted names, such as `SCAN (blood)`, of the tasks that have one of `statuses`."""
        return sorted(task["name"].split(":")[-1] for task in self.tasks if task["status"] in statuses)

    def list_task_tags(self, *statuses):
        """Return the tags, such as `blood`, of the tasks that have one of `statuses`."""
        return {name.partition(" ")[2][1:-1] for name in self.list_task_names(*statuses)} - {""}


class Nextflow:
    """One version of Nextflow in one launch directory. `STRICT_VERSION` uses the strict parser."""

    def __init__(self, version, launch_directory, user=None, **environment):
        self.launcher = PROJECT_ROOT / ".tools" / f"nextflow-{version}" / "nextflow"
        if not self.launcher.exists():
            pytest.skip(f"Nextflow {version} is not in .tools; `make test` fetches it")
        self.launch_directory = launch_directory
        self.user = user
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "NXF_HOME": str(launch_directory / "nextflow-home"),
            "NXF_ANSI_LOG": "false",
            "NXF_OFFLINE": "true",
            "NXF_SYNTAX_PARSER": "v2" if version == STRICT_VERSION else "v1",
            **environment,
        }

    def start_command(self, *arguments):
        return subprocess.Popen(
            [self.launcher, *map(str, arguments)],
            cwd=self.launch_directory,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            user=self.user,
            start_new_session=True,
        )

    def run_command(self, *arguments, expect_success=True):
        """Run `nextflow` with `arguments`, and return its output."""
        with self.start_command(*arguments) as process:
            try:
                output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
            finally:
                process.terminate()
        assert (process.returncode == 0) == expect_success, output
        return output

    def run_pipeline(self, *arguments, project=PROJECT_ROOT, expect_success=True):
        trace_path = self.launch_directory / "trace.tsv"
        trace_path.unlink(missing_ok=True)
        output = self.run_command(
            "run", project, "-with-trace", trace_path, *arguments, expect_success=expect_success
        )
        return RunResult(output, read_trace(trace_path))

    def read_task_file(self, task, file_name):
        """Return the text of a file in the work directory of `task`, a row of the trace."""
        (path,) = self.launch_directory.glob(f"work/{task['hash']}*/{file_name}")
        return path.read_text()


def get_process_name(task):
    return task["name"].partition(" ")[0].split(":")[-1]


def read_trace(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


def write_mock_executables(directory, scripts_by_name):
    """Write Bash scripts into `directory`, and return a PATH on which they come first."""
    for name, script in scripts_by_name.items():
        (directory / name).write_text(f"#!/bin/bash\n{script}\n")
        (directory / name).chmod(0o755)
    return os.pathsep.join([str(directory), str(Path(sys.executable).parent), os.environ["PATH"]])


def copy_project(destination):
    """Copy the files that a run needs, so that a test may modify them."""
    for name in ("bin", "conf", "modules"):
        shutil.copytree(PROJECT_ROOT / name, destination / name, ignore=shutil.ignore_patterns("*.egg-info"))
    for name in ("main.nf", "nextflow.config", "nextflow_schema.json"):
        shutil.copy(PROJECT_ROOT / name, destination)
    return destination
