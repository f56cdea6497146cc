"""Call a sample on a one-node Slurm cluster on loopback. `make test-slurm` runs this, as root."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack

import pytest

from tests.pipeline.nextflow import OLDEST_VERSION, Nextflow
from tests.pipeline.results import read_pass_sites

pytestmark = pytest.mark.slurm

SLURM_CONFIG = """
ClusterName=smalti
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}
SlurmdSpoolDir={directory}
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
JobCompType=jobcomp/filetxt
JobCompLoc={directory}/jobs.txt
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES
"""


def find_free_ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


@pytest.fixture
def slurm_directory(tmp_path_factory, monkeypatch):
    """Start the cluster, and yield its state directory."""
    directory = tmp_path_factory.mktemp("slurm")
    host = socket.gethostname().partition(".")[0]
    (directory / "slurm.conf").write_text(
        SLURM_CONFIG.format(host=host, directory=directory, ports=find_free_ports())
    )
    monkeypatch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
    (directory / "munge.key-file").write_bytes(os.urandom(128))
    munge_options = [
        f"--{name}={directory}/munge.{name}" for name in ("socket", "key-file", "pid-file", "seed-file")
    ]
    with ExitStack() as stack:
        for daemon in (
            ["munged", "--foreground", "--force", *munge_options],
            ["slurmctld", "-D"],
            ["slurmd", "-D"],
        ):
            stack.callback(stack.enter_context(subprocess.Popen(daemon)).terminate)
            time.sleep(1)
        yield directory


def test_every_task_except_plan_and_check_is_a_slurm_job(slurm_directory, demo_directory, tmp_path):
    name = "x';$(id)"
    row = f"{name},{demo_directory}/blood.bam,{demo_directory}/targets.bed"
    (tmp_path / "samples.csv").write_text(f"sample,reads,regions\n{row}")
    arguments = ["--input", "samples.csv", "--fasta", demo_directory / "ref.fa"]
    result = Nextflow(OLDEST_VERSION, tmp_path).run_pipeline("-profile", "slurm", *arguments)
    assert len(read_pass_sites(tmp_path / "results" / "mosaic" / f"{name}.vcf.gz")) >= 5
    assert (slurm_directory / "jobs.txt").read_text().count("JobState=COMPLETED") == len(result.tasks) - 2
