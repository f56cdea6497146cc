"""A configuration error stops the run before any row is processed, with a one-line message."""

import pytest

from tests.pipeline.nextflow import OLDEST_VERSION, PROJECT_ROOT, STRICT_VERSION, Nextflow
from tests.support import write_fasta

# Nextflow compiles one module in a fraction of the time that it takes for the whole pipeline.
NORMALIZE_PARAMETERS = f"""
include {{ normalizeParameters }} from '{PROJECT_ROOT}/modules/launch/parameters'
workflow {{
    normalizeParameters(params)
}}
"""


def run_rejected_pipeline(nextflow, *arguments):
    result = nextflow.run_pipeline(*arguments, expect_success=False)
    assert set(result.list_task_names("COMPLETED", "FAILED", "ABORTED")) <= {"PLAN", "CHECK"}
    assert "Command executed" not in result.output
    assert {path.name for path in nextflow.launch_directory.glob("results/*")} <= {"pipeline_info"}
    return result.output


def test_help_lists_the_parameters_of_the_pipeline_and_of_the_commands(tmp_path):
    output = Nextflow(STRICT_VERSION, tmp_path).run_pipeline("--help").output
    assert all(f"  --{name} " in output for name in ("input", "max_memory", "burden", "k", "slab_sd"))
    assert "--default_container" not in output
    markers = (
        "--input SHEET",
        "columns: sample, reads",
        "  --burden ",
        "--cohorts SHEET",
        "cohort, vcf.\nOpt",
    )
    offsets = [output.index(marker) for marker in (*markers, "  --slab_sd ", "--labels SHEET", "  --epochs ")]
    assert offsets == sorted(offsets)


def test_other_spelling_of_a_parameter_that_the_config_reads_is_rejected(tmp_path):
    nextflow = Nextflow(STRICT_VERSION, tmp_path)
    assert "as --max_cpus." in run_rejected_pipeline(nextflow, "-profile", "test", "--max-cpus", 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-params-file params.yaml", "Unknown parameter --burdn. Did you mean --burden?"),
        ("--gnomad-file x", "Unknown parameter --gnomad"),
        ("--repeats a.bed --repeats b.bed", "--repeats is specified twice"),
    ],
)
def test_misspelled_or_repeated_parameter_is_rejected(tmp_path, arguments, message):
    (tmp_path / "params.yaml").write_text("burdn: 5\n")
    (tmp_path / "normalize.nf").write_text(NORMALIZE_PARAMETERS)
    (PROJECT_ROOT / "nextflow_schema.json").copy_into(tmp_path)
    nextflow = Nextflow(OLDEST_VERSION, tmp_path)
    assert message in nextflow.run_command("run", "normalize.nf", *arguments.split(), expect_success=False)


@pytest.mark.slow
def test_default_local_image_is_rejected_on_a_cluster(tmp_path):
    output = run_rejected_pipeline(
        Nextflow(OLDEST_VERSION, tmp_path), "-profile", "test,slurm,docker", "-preview"
    )
    assert "This profile requires --container" in output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "second_row", "message"),
    [
        (STRICT_VERSION, "a,{demo}/skin.bam", "samples.csv: line 3: the sample a is duplicated"),
        (OLDEST_VERSION, "b,lost.bam", "line 3 (sample b), column reads: no such file: {launch}/lost.bam"),
        (OLDEST_VERSION, "", "line 2 (sample a): {demo}/blood.bam: {launch}/other.fa lacks chr2"),
    ],
)
def test_error_in_a_row_names_the_row(demo_directory, tmp_path, version, second_row, message):
    directories = {"demo": demo_directory, "launch": tmp_path}
    write_fasta(tmp_path / "other.fa", {"chr1": "ACGT" * 100})
    samplesheet = f"sample,reads\na,{demo_directory}/blood.bam\n{second_row.format(**directories)}"
    (tmp_path / "samples.csv").write_text(samplesheet)
    output = run_rejected_pipeline(
        Nextflow(version, tmp_path), "--input", "samples.csv", "--fasta", "other.fa"
    )
    assert message.format(**directories) in output
