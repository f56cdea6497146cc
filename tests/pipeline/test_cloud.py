"""A run under cloud conditions: launched from a git URL, with only bin/ on the node, inputs copied to a
scratch directory, and reads and VCFs streamed by byte range from servers that fail one request in five."""

import shutil
import subprocess
from types import SimpleNamespace

import pytest

from smalti.genome.reference import Reference
from smalti.simulate.cohort import write_cohort
from smalti.simulate.genome import load_genome
from smalti.simulate.spectrum import Spectrum
from tests.pipeline.nextflow import OLDEST_VERSION, Nextflow, copy_project
from tests.pipeline.results import are_tables_equal, read_vcf_lines
from tests.pipeline.server import fail_periodically, serve_http, serve_https, serve_s3
from tests.support import invoke_mosaic, invoke_rates

CLOUD_CONFIG = """
process.scratch = true
process.stageInMode = 'copy'
env.PATH = '{node_bin}:$PATH'
env.PYTHONPATH = '{node_bin}'
"""


def create_git_remote(project):
    def run_git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *identity, *arguments], cwd=project, check=True, capture_output=True)

    run_git("init", "--initial-branch=main")
    run_git("add", "--", ".", ":!*.pyc")
    run_git("commit", "--message=Test")
    run_git("clone", "--bare", ".", "../smalti.git")
    return f"file:{project.parent}/smalti.git"


def simulate_inputs(directory):
    invoke_mosaic("simulate", "--out", directory, "--contigs", "chr1=8000000", "--depth", 15, "--repeats", 0)
    genome = load_genome(Reference(directory / "ref.fa"), None, 0)
    write_cohort(genome, directory / "cohort.vcf.gz", Spectrum.of({}), per_base=0.1)
    shutil.copy(directory / "cohort.vcf.gz", directory / "gnomad.vcf.gz")
    shutil.copy(directory / "cohort.vcf.gz.tbi", directory / "gnomad.vcf.gz.tbi")
    (directory / "gene.bed").write_text("chr1\t3000000\t3050000\n")


@pytest.fixture(scope="module")
def cloud_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cloud")
    data_directory = directory / "data"
    project = copy_project(directory / "project")
    simulate_inputs(data_directory)
    node_bin = shutil.copytree(project / "bin", directory / "node" / "nextflow-bin")
    (directory / "cloud.config").write_text(CLOUD_CONFIG.format(node_bin=node_bin))
    # Nextflow itself fetches the FASTA, and Java does not trust the test's certificate.
    with (
        serve_https(data_directory) as server,
        serve_s3(data_directory) as bucket,
        serve_http(data_directory) as fasta_server,
    ):
        for failing_server in (server, bucket, fasta_server):
            failing_server.choose_failure = fail_periodically(5)
        row = f"sample,{server.url}/sample.bam,{bucket.url}/sample.bam.bai,donor"
        (directory / "samples.csv").write_text(f"sample,reads,index,individual\n{row}\n")
        (directory / "cohorts.csv").write_text(f"cohort,vcf\ncohort,{server.url}/cohort.vcf.gz\n")
        environment = server.environment | bucket.environment | {"NXF_OFFLINE": "false"}
        Nextflow(OLDEST_VERSION, directory, **environment).run_pipeline(
            *("-c", "cloud.config", "--input", "samples.csv", "--cohorts", "cohorts.csv"),
            *("--fasta", f"{fasta_server.url}/ref.fa", "--regions", data_directory / "gene.bed"),
            *("--k", 3, "--types", "C>T"),
            *("--population", f"https://user:in-a-url@{server.host}/gnomad.vcf.gz?signature=in-a-url"),
            project=create_git_remote(project),
        )
    return SimpleNamespace(
        directory=directory, data=data_directory, server=server, bucket=bucket, results=directory / "results"
    )


def test_results_equal_those_of_local_files(cloud_run, tmp_path):
    shared_options = ["--fasta", cloud_run.data / "ref.fa", "--regions", cloud_run.data / "gene.bed"]
    expected_calls = tmp_path / "calls.vcf.gz"
    expected_counts = tmp_path / "counts.parquet"
    call_options = ["--population", cloud_run.data / "gnomad.vcf.gz", "--out", expected_calls]
    count_options = ["--vcf", cloud_run.data / "cohort.vcf.gz", "--k", 3, "--out", expected_counts]
    invoke_mosaic("call", cloud_run.data / "sample.bam", *shared_options, *call_options)
    invoke_rates("count", *shared_options, *count_options)
    assert read_vcf_lines(cloud_run.results / "mosaic" / "sample.vcf.gz") == read_vcf_lines(expected_calls)
    assert cloud_run.server.failure_count > 5 and cloud_run.bucket.failure_count > 0
    assert are_tables_equal(cloud_run.results / "rates" / "cohort.counts.parquet", expected_counts)
    assert read_vcf_lines(cloud_run.results / "individuals" / "donor.vcf.gz")[0].startswith("##fileformat")


@pytest.mark.parametrize("file_name", ["sample.bam", "cohort.vcf.gz", "gnomad.vcf.gz"])
def test_all_tasks_together_transfer_less_than_one_download(cloud_run, file_name):
    assert 0 < cloud_run.server.bytes_sent[file_name] < (cloud_run.data / file_name).stat().st_size


def test_reads_in_a_bucket_are_fetched_by_byte_range(cloud_run, tmp_path, monkeypatch):
    sites_path = tmp_path / "sites.vcf"
    sites_path.write_text("\n".join(read_vcf_lines(cloud_run.results / "mosaic" / "sample.vcf.gz")))
    with serve_s3(cloud_run.data) as bucket:
        for name, value in bucket.environment.items():
            monkeypatch.setenv(name, value)
        options = ["--fasta", cloud_run.data / "ref.fa", "--sites", sites_path, "--keep-filtered"]
        invoke_mosaic("recount", f"{bucket.url}/sample.bam", *options, "--out", tmp_path / "out.vcf.gz")
    assert 0 < bucket.bytes_sent["sample.bam"] < (cloud_run.data / "sample.bam").stat().st_size / 4


def test_tasks_sign_requests_with_their_own_credentials_and_store_none(cloud_run):
    headers = cloud_run.bucket.authorization_headers
    assert {"Credential=the-tasks-key/" in header for header in headers} == {True}
    written_paths = [path for name in ("work", "results") for path in (cloud_run.directory / name).rglob("*")]
    assert "in-a-url" not in (cloud_run.results / "run.json").read_text()
    assert not [path for path in written_paths if path.is_file() and b"the-tasks-secret" in path.read_bytes()]
