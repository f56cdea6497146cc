import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from smalti.cli import mosaic, rates

FORMAT_1_DIRECTORY = Path(__file__).with_name("format_1")
APPS = {"smalti-mosaic": mosaic.app, "smalti-rates": rates.app}


@pytest.fixture
def run_command_line(tmp_path, monkeypatch):
    """Run command lines in this process, in a copy of the files that release 0.1.0 wrote."""
    monkeypatch.chdir(shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "files"))

    def run(command_line):
        executable, *arguments = command_line.split()
        result = CliRunner().invoke(APPS[executable], arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output

    return run
