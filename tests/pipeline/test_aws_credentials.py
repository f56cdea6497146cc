"""bin/smalti-aws-credentials, with a mock AWS CLI and a mock bucket."""

import subprocess
import sys
from pathlib import Path

from tests.pipeline.nextflow import PROJECT_ROOT, write_mock_executables
from tests.pipeline.server import serve_s3

# The key is the content of the file `key`, and it has always expired, so htslib reloads it for each request.
MOCK_AWS = """
echo "AWS_ACCESS_KEY_ID=$(< key)"
echo AWS_SECRET_ACCESS_KEY=secret
echo AWS_SESSION_TOKEN=token==
echo AWS_CREDENTIAL_EXPIRATION=2020-01-01T00:00:00+00:00
"""

READ_ACROSS_ROTATION = """
import os, pathlib, time, pysam

with pysam.HFile("s3+http://bucket/data") as remote_file:
    remote_file.read(1)
    pathlib.Path("key").write_text("second-key")
    while "second-key" not in pathlib.Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).read_text():
        time.sleep(0.02)
    remote_file.seek(7_000_000)
    remote_file.read(1)
"""


def run_task(directory, mock_aws, command, **environment):
    environment |= {
        "PATH": write_mock_executables(directory, {"aws": mock_aws}),
        "HOME": str(directory),
        "SMALTI_AWS_REFRESH_SECONDS": "0.05",
    }
    script = f"source {PROJECT_ROOT}/bin/smalti-aws-credentials\n{command}"
    return subprocess.run(
        ["bash", "-uec", script],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def test_an_open_file_uses_renewed_credentials_which_are_deleted_on_exit(tmp_path):
    (tmp_path / "key").write_text("first-key")
    (tmp_path / "data").write_bytes(bytes(8_000_000))
    (tmp_path / "read.py").write_text(READ_ACROSS_ROTATION)
    with serve_s3(tmp_path) as bucket:
        endpoint = {name: value for name, value in bucket.environment.items() if name.startswith("HTS_")}
        command = f'{sys.executable} read.py; echo "$AWS_SHARED_CREDENTIALS_FILE"'
        task = run_task(tmp_path, MOCK_AWS, command, **endpoint)
    assert task.returncode == 0, task.stderr
    assert "Credential=first-key/" in bucket.authorization_headers[0]
    assert "Credential=second-key/" in bucket.authorization_headers[-1]
    assert not Path(task.stdout.strip()).exists()


def test_a_task_without_a_role_runs_and_keeps_its_exit_status(tmp_path):
    task = run_task(tmp_path, "exit 253", 'echo "${AWS_SHARED_CREDENTIALS_FILE-unset}"; exit 75')
    assert (task.returncode, task.stdout) == (75, "unset\n")
