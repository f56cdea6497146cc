"""The processes' interfaces, their stubs, and the error strategy."""

import json
import re

import pytest

from smalti.cli.pipeline import build_command_registry
from smalti.pipeline.file_inputs import FILE_OPTIONS
from tests.pipeline.nextflow import OLDEST_VERSION, PROJECT_ROOT, Nextflow, get_process_name

PROCESS_SOURCES = {
    match["name"]: match.string
    for path in (PROJECT_ROOT / "modules").rglob("*.nf")
    if (match := re.search(r"^process (?P<name>\w+)", path.read_text(), re.MULTILINE))
}

# The command of each process that takes a user's options.
PROCESS_COMMANDS = [
    *[(name.upper(), name) for name in ("profile", "scan", "score", "genotype", "spectrum", "examples")],
    *[(name.upper(), name) for name in ("train", "count", "match", "fit")],
    *[(f"JOINT_{name.upper()}", f"joint-{name}") for name in ("profile", "scan", "genotype")],
    ("PLAN_COUNT", "count"),
]

# Azure's disk requests, on the local executor.
AZURE_DISK_CONFIG = f"""
includeConfig '{PROJECT_ROOT}/conf/azurebatch.config'
process.executor = 'local'
trace.fields = 'name,status,hash,disk'
trace.raw = true
"""

PRINT_RETRIED_STATUSES = f"""
include {{ isRetryable }} from '{PROJECT_ROOT}/modules/utils/errors'
workflow {{
    [1, 2, 3].each {{ attempt ->
        def statuses = [1, 2, 75, 127, 137, 50001, 50006]
        println(statuses.findAll {{ status -> isRetryable(exitStatus: status, attempt: attempt) }})
    }}
}}
"""


@pytest.mark.parametrize("process_name", sorted(PROCESS_SOURCES))
def test_process_follows_the_module_conventions(process_name):
    source = PROCESS_SOURCES[process_name]
    assert re.search(r"input:\n +(tuple val\(meta\)|val meta)", source)
    assert all(text in source for text in ("val code_digest", "task.ext.args", "${args}", "stub:"))
    assert ("label 'streams'" in source) == ("${task.ext.prelude" in source)
    output_lines = source.partition("output:")[2].partition("script:")[0].strip().splitlines()
    assert all("emit: " in line for line in output_lines)


@pytest.mark.parametrize(("process_name", "command_name"), PROCESS_COMMANDS)
def test_process_stages_and_passes_every_file_option_of_its_command(process_name, command_name):
    registry = build_command_registry()
    command = {**registry.mosaic, **registry.rates, **registry.sample_commands}[command_name]
    if command_name == "train":
        command = command.drop_options("fasta")
    declarations, _, script = PROCESS_SOURCES[process_name].partition("script:")
    for name in command.options.keys() & FILE_OPTIONS.keys():
        file_option = FILE_OPTIONS[name]
        staging_pattern = f"{name}?/*" if command.options[name].multiple else f"{name}/*"
        for input_name in (name, *(f"{name}_{index_name}" for index_name in file_option.index_suffixes)):
            assert f"path({input_name}, stageAs: '{staging_pattern}')" in declarations
        assert (f"{name}, meta.urls?.{name})" if file_option.is_streamable else f", {name})") in script


def test_only_transient_failures_are_retried_and_only_twice(tmp_path):
    (tmp_path / "retry.nf").write_text(PRINT_RETRIED_STATUSES)
    output = Nextflow(OLDEST_VERSION, tmp_path).run_command("-quiet", "run", "retry.nf")
    assert re.findall(r"^\[.*", output, re.MULTILINE) == ["[75, 137, 50001, 50006]"] * 2 + ["[]"]


@pytest.fixture(scope="module")
def stub_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stub")
    (directory / "ref.fa").write_bytes(bytes(5))
    (directory / "a.bam").write_bytes(bytes(1000))
    (directory / "a.vcf").touch()
    (directory / "samples.csv").write_text("sample,reads,individual,group\ns,a.bam,donor,g\nt,a.bam,donor,\n")
    (directory / "cohorts.csv").write_text("cohort,vcf,match\nx,a.vcf,m\ny,a.vcf,m\n")
    (directory / "labels.csv").write_text("sample,reads\ns,a.bam\n")
    (directory / "azure.config").write_text(AZURE_DISK_CONFIG)
    result = Nextflow(OLDEST_VERSION, directory).run_pipeline(
        *("-stub-run", "-c", "azure.config", "--fasta", "ref.fa", "--joint", "--shards", 1),
        *("--input", "samples.csv", "--cohorts", "cohorts.csv", "--labels", "labels.csv"),
    )
    return result, directory / "results"


def test_stub_run_publishes_the_documented_paths(stub_run):
    _, output_directory = stub_run
    spectrum_suffixes = ".SBS96.tsv .spectrum.json .counts.parquet .model.parquet .germline.parquet"
    suffixes_by_prefix = {
        "": "report.html run.json calls.tsv joint_calls.tsv",
        # The trace is at the path of -with-trace.
        "pipeline_info/": "execution_timeline.html params.json software_mqc_versions.yml",
        **dict.fromkeys(
            ["mosaic/s", "mosaic/t"],
            ".vcf.gz .vcf.gz.tbi .tsv .qc.json _mqc.json .callable.bed.gz .pileups.parquet",
        ),
        "families/donor": ".vcf.gz .vcf.gz.tbi .joint.tsv .joint.json .joint.pileups.parquet",
        "individuals/donor": ".vcf.gz .vcf.gz.tbi .tsv .tissues.json",
        **dict.fromkeys(["spectra/s", "spectra/t", "groups/g"], spectrum_suffixes),
        "rates/x": ".counts.parquet .model.parquet _vs_y.comparison.parquet",
        "rates/y": ".counts.parquet .model.parquet",
        "rates/": "specific_shifts.tsv",
        "model/": "best.safetensors history.tsv evaluation.tsv",
    }
    expected_paths = {
        prefix + suffix for prefix, suffixes in suffixes_by_prefix.items() for suffix in suffixes.split()
    }
    actual_paths = {str(path.relative_to(output_directory)) for path in output_directory.rglob("*.*")}
    assert actual_paths == expected_paths


def test_parameter_file_has_specified_and_default_values(stub_run):
    _, output_directory = stub_run
    parameters = json.loads((output_directory / "pipeline_info" / "params.json").read_text())
    assert [parameters[name] for name in ("joint", "k", "lod_goal")] == ["true", "9", "0.1"]


def test_azure_tasks_request_disk_for_their_staged_inputs(stub_run):
    result, _ = stub_run
    extra_bytes = {get_process_name(task): int(task["disk"]) - 10 * 2**30 for task in result.tasks}
    assert (extra_bytes["SCAN"], extra_bytes["RECOUNT"], extra_bytes["FIT"]) == (1005, 2005, 0)
