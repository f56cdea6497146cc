"""What each profile requests from its scheduler and its container engine."""

import re
from types import SimpleNamespace

import pytest

import smalti
from smalti.compat.loader import load_model
from tests.pipeline.nextflow import (
    OLDEST_VERSION,
    PROJECT_ROOT,
    STRICT_VERSION,
    Nextflow,
    get_process_name,
    write_mock_executables,
)

# The mocks run each task immediately. The first SCAN is killed, as if it were out of memory.
MOCK_CLUSTER = {
    "sbatch": """
        if grep -q 'smalti-mosaic scan' .command.sh && mkdir ../../killed 2>/dev/null; then
            touch .command.begin
            echo 137 > .exitcode
        else
            bash .command.run > .command.log 2>&1
        fi
        echo "Submitted batch job $$"
    """,
    "squeue": "",
    "apptainer": 'until [[ $1 == *.sif ]]; do shift; done; shift; exec "$@"',
}

SITE_CONFIG = """
executor.pollInterval = '100ms'
process.clusterOptions = { "--account=lab${task.attempt}" }
process.containerOptions = '--cleanenv'
process.ext.args = { task.process.endsWith('TRAIN') ? '--epochs=1' : '' }
params.config_profile_description = 'An institutional profile'
params.partition = 'long'
"""

# `exec` tasks run inside Nextflow, and so start no container.
PRINT_DIRECTIVES = """
process CPU {
    label 'scan'
    exec:
    println("cpu: ${task.container} ${task.containerOptions} ${task.accelerator?.request}")
}
process GPU {
    label 'inference'
    label 'gpu'
    exec:
    println("gpu: ${task.container} ${task.containerOptions} ${task.accelerator?.request}")
}
process STREAMING {
    label 'streams'
    exec:
    println("streaming: ${task.containerOptions}")
}
workflow {
    CPU()
    GPU()
    STREAMING()
}
"""


@pytest.fixture(scope="module")
def cluster_run(demo_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    for name in ("cpu.sif", "gpu.sif"):
        (directory / name).touch()
    (directory / "samples.csv").write_text(f"sample,reads\nit's,{demo_directory}/blood.bam\n")
    (directory / "labels.csv").write_text(f"sample,reads\nskin,{demo_directory}/skin.bam\n")
    (directory / "nextflow-home").mkdir()
    (directory / "nextflow-home" / "config").write_text(SITE_CONFIG)
    nextflow = Nextflow(STRICT_VERSION, directory, PATH=write_mock_executables(directory, MOCK_CLUSTER))
    result = nextflow.run_pipeline(
        *("-profile", "slurm,apptainer,gpu", "--device", "cpu"),
        *("--container", "cpu.sif", "--gpu_container", "gpu.sif", "--max_time", "6.h", "--max_cpus", 1),
        *("--input", "samples.csv", "--labels", "labels.csv"),
        *("--fasta", demo_directory / "ref.fa", "--regions", demo_directory / "targets.bed"),
    )
    job_scripts = {}
    for task in result.tasks:
        job_name = get_process_name(task) + (" killed" if task["status"] == "FAILED" else "")
        job_scripts[job_name] = nextflow.read_task_file(task, ".command.run")
    return SimpleNamespace(job_scripts=job_scripts, output=result.output, results=directory / "results")


def find_jobs(cluster_run, text):
    return {name for name, script in cluster_run.job_scripts.items() if text in script}


def parse_resource_requests(job_script):
    return re.findall(r"^#SBATCH (-t \S+|--mem \S+|-c \S+)", job_script, re.MULTILINE)


def test_only_network_tasks_get_a_gpu_and_the_gpu_image(cluster_run):
    for text in ("#SBATCH --gres=gpu:1", " --nv ", "/gpu.sif "):
        assert find_jobs(cluster_run, text) == {"SCORE", "TRAIN"}
    assert find_jobs(cluster_run, ".sif ") == set(cluster_run.job_scripts)


def test_every_task_keeps_the_users_cluster_and_container_options(cluster_run):
    assert find_jobs(cluster_run, "#SBATCH --account=lab") == find_jobs(cluster_run, "#SBATCH")
    assert find_jobs(cluster_run, " --cleanenv ") == set(cluster_run.job_scripts)


def test_institutional_parameters_are_ignored_with_a_warning(cluster_run):
    assert "These parameters are not used: partition\n" in cluster_run.output
    assert "partition" not in (cluster_run.results / "run.json").read_text()


def test_killed_task_is_retried_with_more_resources_up_to_the_limits(cluster_run):
    assert parse_resource_requests(cluster_run.job_scripts["SCAN killed"]) == ["-t 04:00:00", "--mem 3072M"]
    assert parse_resource_requests(cluster_run.job_scripts["SCAN"]) == ["-t 06:00:00", "--mem 6144M"]
    assert (cluster_run.results / "mosaic" / "it's.vcf.gz").exists()


def test_unlabelled_sample_trains_a_model_that_the_report_shows(cluster_run):
    assert load_model(cluster_run.results / "model" / "best.safetensors").architecture == "compact"
    assert "best.safetensors" in (cluster_run.results / "report.html").read_text()


def test_ext_args_reach_the_command(cluster_run):
    epoch_names = {path.stem for path in (cluster_run.results / "model" / "epochs").glob("*.safetensors")}
    assert max(epoch_names) == "epoch-01"


def test_plan_and_check_bypass_the_scheduler(cluster_run):
    assert set(cluster_run.job_scripts) - find_jobs(cluster_run, "#SBATCH") == {"PLAN", "CHECK"}


@pytest.mark.slow
def test_rejected_job_ends_the_run_with_the_schedulers_message(demo_directory, tmp_path):
    search_path = write_mock_executables(tmp_path, {"sbatch": "echo invalid partition; exit 1", "squeue": ""})
    inputs = ["--cohorts", demo_directory / "cohorts.csv", "--fasta", demo_directory / "ref.fa"]
    nextflow = Nextflow(OLDEST_VERSION, tmp_path, PATH=search_path)
    result = nextflow.run_pipeline("-profile", "slurm", "-stub-run", *inputs, expect_success=False)
    assert "invalid partition" in result.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "cpu_directives", "gpu_directives"),
    [
        ("-profile docker", "{default_image} null null", "{default_image} null null"),
        ("-profile docker,gpu --container cpu --gpu_container cuda", "cpu null null", "cuda --gpus all 1"),
        ("-profile gpu,podman --container cpu", "cpu null null", "cpu --device nvidia.com/gpu=all 1"),
    ],
)
def test_container_options_of_each_engine(tmp_path, options, cpu_directives, gpu_directives):
    (tmp_path / "directives.nf").write_text(PRINT_DIRECTIVES)
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws" / "credentials").touch()
    (tmp_path / "my.pem").touch()
    environment = {"HOME": str(tmp_path), "AWS_SHARED_CREDENTIALS_FILE": "", "CURL_CA_BUNDLE": "my.pem"}
    result = Nextflow(OLDEST_VERSION, tmp_path, **environment).run_pipeline(
        "-c", PROJECT_ROOT / "nextflow.config", *options.split(), project="directives.nf"
    )
    mount_options = " ".join(
        f"--volume '{tmp_path}/{name}:/tmp/{variable}:ro' --env {variable}=/tmp/{variable}"
        for variable, name in {
            "CURL_CA_BUNDLE": "my.pem",
            "AWS_SHARED_CREDENTIALS_FILE": ".aws/credentials",
        }.items()
    )
    default_image = f"localhost/smalti:{smalti.__version__}"
    assert {
        f"cpu: {cpu_directives.format(default_image=default_image)}",
        f"gpu: {gpu_directives.format(default_image=default_image)}",
        f"streaming: {mount_options}",
    } <= set(result.output.splitlines())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("profiles", "expected_lines"),
    [
        ("awsbatch", ["process.executor = 'awsbatch'", "aws.batch.maxSpotAttempts = 5"]),
        ("googlebatch", ["process.executor = 'google-batch'", "google.batch.maxSpotAttempts = 5"]),
        (
            "azurebatch,singularity,gpu",
            ["process.executor = 'azurebatch'", "singularity.enabled = true", "params.device = 'cuda'"],
        ),
    ],
)
def test_cloud_profile_sets_its_executor_and_nothing_site_specific(tmp_path, profiles, expected_lines):
    output = Nextflow(OLDEST_VERSION, tmp_path).run_command(
        "config", PROJECT_ROOT, "-flat", "-profile", profiles
    )
    assert set(expected_lines) <= set(output.splitlines())
    assert not re.search(r"queue|region|project =|^workDir|://|beforeScript", output, re.MULTILINE)
    assert ("accelerator" in output) == ("gpu" in profiles)
