"""One run with many edge cases under the strict parser, and then -resume after changes."""

import json
import shutil
from types import SimpleNamespace

import pyarrow.parquet as pq
import pysam
import pytest

from smalti.rates import load_model
from tests.calling.calls import write_sites
from tests.pipeline.nextflow import STRICT_VERSION, Nextflow, copy_project
from tests.pipeline.results import are_tables_equal, read_pass_sites, read_vcf_lines
from tests.support import invoke_mosaic, invoke_rates, read_tsv

SHELL_NAME = "x';$(id)"
SAMPLE_HEADER = "Sample;Reads;Regions;Individual;Group;Shards;Rates;Freezer;Status"
VALID_SAMPLE_ROWS = [
    "001;../data/blood.bam;../data/targets.bed;<i> 1;left;2;;7;0",
    f'"{SHELL_NAME}";"../data/{SHELL_NAME}.cram";../data/targets.bed;<i> 1;right;;<b>;;1',
]
CORRUPT_SAMPLE_ROWS = [
    f"{name};../data/corrupt.bam;../data/targets.bed;other;left;;;;" for name in ("a b", "a c")
]
PEDIGREE = "f\t<i> 1\t0\tmother\t0\ng\tnew\t0\t0\t0\n"
HOTSPOT_POSITION = 120_000
TRACKS = {
    "timing": ("my timing.bg", "chr1\t0\t300000\t0.5\nchr1\t300000\t600000\t1.5\nchr2\t0\t400000\t1\n"),
    "first": ("first.bed", "chr1\t0\t90000\n"),
}
"""The file name and the content of each covariate."""
COHORT_LINES = [
    "cohort,vcf,match,shards,joint",
    "<b>,../data/chr*/north.vcf.gz,m,3,",
    "007,../data/sou*.gz*,m,,TRUE",
]


def write_excel_csv(path, lines):
    path.write_text("\r\n".join(lines) + "\r\n", encoding="utf-8-sig", newline="")


def split_vcf_by_contig(path):
    """Write CONTIG/NAME for each contig, so that the files and their indexes have the same names."""
    with pysam.TabixFile(str(path)) as vcf:
        for contig in vcf.contigs:
            contig_path = path.parent / contig / path.stem
            contig_path.parent.mkdir()
            contig_path.write_text("\n".join([*vcf.header, *vcf.fetch(contig)]) + "\n")
            pysam.tabix_index(str(contig_path), preset="vcf")


def prepare_inputs(demo_directory, directory):
    shutil.copytree(demo_directory, directory)
    cram_path = str(directory / f"{SHELL_NAME}.cram")
    pysam.view(
        "-C",
        "-T",
        str(directory / "ref.fa"),
        "-o",
        cram_path,
        str(directory / "skin.bam"),
        catch_stdout=False,
    )
    pysam.index(cram_path)
    bam_bytes = bytearray((directory / "blood.bam").read_bytes())
    midpoint = len(bam_bytes) // 2
    bam_bytes[midpoint : midpoint + 1000] = bytes(1000)
    (directory / "corrupt.bam").write_bytes(bam_bytes)
    shutil.copy(directory / "blood.bam.bai", directory / "corrupt.bai")
    split_vcf_by_contig(directory / "north.vcf.gz")
    for file_name, content in TRACKS.values():
        (directory / file_name).write_text(content)
    (directory / "family.ped").write_text(PEDIGREE)
    ref = pysam.FastaFile(directory / "ref.fa").fetch("chr1", HOTSPOT_POSITION - 1, HOTSPOT_POSITION)
    write_sites(directory / "hotspots.vcf", [("chr1", HOTSPOT_POSITION, ref, "C" if ref == "A" else "A")])


@pytest.fixture(scope="module")
def first_run(demo_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    sheet_directory = directory / "my sheets"
    sheet_directory.mkdir()
    project = copy_project(directory / "project")
    prepare_inputs(demo_directory, directory / "data")
    write_excel_csv(sheet_directory / "cohorts.csv", COHORT_LINES)
    nextflow = Nextflow(STRICT_VERSION, directory)

    def run_samples(sample_rows, outdir, expect_success=True):
        write_excel_csv(sheet_directory / "samples.csv", [SAMPLE_HEADER, *sample_rows])
        return nextflow.run_pipeline(
            *("-resume", "--input", "my sheets/samples.csv", "--cohorts", "my sheets/cohorts.csv"),
            *("--outdir", outdir, "--fasta", "data/ref.fa", "--threads", 1),
            *("--pedigree", "data/family.ped", "--hotspots", "data/hotspots.vcf"),
            *("--k", 3, "--slab-sd", 0.5, "--joint", "false"),
            *("--covariate", "timing=data/my timing.bg,first=data/first.bed"),
            project=project,
            expect_success=expect_success,
        )

    result = run_samples(
        [*VALID_SAMPLE_ROWS, *CORRUPT_SAMPLE_ROWS, ";;;;;;;;"], "results", expect_success=False
    )
    return SimpleNamespace(
        result=result,
        run_samples=run_samples,
        data=directory / "data",
        project=project,
        results=directory / "results",
    )


def read_sample_sites(first_run, sample):
    return read_pass_sites(first_run.results / "mosaic" / f"{sample}.vcf.gz")


def list_completed_tasks(first_run, process_name):
    return [name for name in first_run.result.list_task_names("COMPLETED") if name.startswith(process_name)]


def list_calling_options(first_run):
    file_names = {"fasta": "ref.fa", "regions": "targets.bed", "hotspots": "hotspots.vcf"}
    return [f"--{option}={first_run.data / name}" for option, name in file_names.items()]


def list_hotspot_positions(vcf_path):
    return [record.pos for record in pysam.VariantFile(vcf_path) if record.info["HOTSPOT"]]


def test_calls_equal_those_of_the_command_for_any_shard_count(first_run, tmp_path):
    shared_options = list_calling_options(first_run)
    cohort_model = first_run.results / "rates" / "<b>.model.parquet"
    arguments_by_sample = {
        "001": [first_run.data / "blood.bam"],
        SHELL_NAME: [first_run.data / f"{SHELL_NAME}.cram", "--rates", cohort_model],
    }
    for sample, arguments in arguments_by_sample.items():
        expected_path = tmp_path / f"{sample}.vcf.gz"
        actual_path = first_run.results / "mosaic" / f"{sample}.vcf.gz"
        invoke_mosaic("call", *arguments, *shared_options, "--sample", sample, "--out", expected_path)
        assert read_vcf_lines(actual_path) == read_vcf_lines(expected_path)
        assert len(read_pass_sites(actual_path)) >= 5
        assert list(pysam.VariantFile(actual_path).header.samples) == [sample]
        assert list_hotspot_positions(actual_path) == [HOTSPOT_POSITION]
    assert list_completed_tasks(first_run, "SCAN") == ["SCAN (001)"] * 2 + [f"SCAN ({SHELL_NAME})"]


def test_sharded_joint_call_equals_that_of_the_command(first_run, tmp_path):
    samplesheet = tmp_path / "samples.tsv"
    samplesheet.write_text(
        "sample\tpatient\tstatus\treads\n"
        f"001\t<i> 1\t0\t{first_run.data}/blood.bam\n"
        f"{SHELL_NAME}\t<i> 1\t1\t{first_run.data / SHELL_NAME}.cram\n"
    )
    options = [*list_calling_options(first_run), "--pedigree", first_run.data / "family.ped"]
    invoke_mosaic("joint", samplesheet, *options, "--out", tmp_path / "expected.vcf.gz")
    actual_path = first_run.results / "families" / "<i> 1.vcf.gz"
    assert read_vcf_lines(actual_path) == read_vcf_lines(tmp_path / "expected.vcf.gz")
    assert list_hotspot_positions(actual_path) == [HOTSPOT_POSITION]
    assert list_completed_tasks(first_run, "JOINT_SCAN") == ["JOINT_SCAN (<i> 1)"] * 2
    table_sites = {(row["chrom"], int(row["pos"])) for row in read_tsv(first_run.results / "joint_calls.tsv")}
    assert table_sites == read_pass_sites(actual_path) >= read_sample_sites(first_run, "001")
    assert 'data-rank="0"' in (first_run.results / "report.html").read_text()


def test_counts_and_models_equal_those_of_the_commands(first_run, tmp_path):
    for cohort, vcf_name in {"<b>": "north.vcf.gz", "007": "south.vcf.gz"}.items():
        inputs = ["--fasta", first_run.data / "ref.fa", "--vcf", first_run.data / vcf_name]
        inputs += [f"--covariate={name}={first_run.data / track[0]}" for name, track in TRACKS.items()]
        invoke_rates("count", *inputs, "--k", 3, "--spectrum", "--out", tmp_path / f"{cohort}.parquet")
    invoke_rates("match", *tmp_path.glob("*.parquet"), "--out-dir", tmp_path / "matched")
    for cohort, fit_options in {"<b>": [], "007": ["--joint"]}.items():
        expected_counts = tmp_path / "matched" / f"{cohort}.parquet"
        expected_model = tmp_path / f"{cohort}.model.parquet"
        invoke_rates("fit", expected_counts, "--slab-sd", 0.5, *fit_options, "--out", expected_model)
        assert are_tables_equal(first_run.results / "rates" / f"{cohort}.counts.parquet", expected_counts)
        assert are_tables_equal(first_run.results / "rates" / f"{cohort}.model.parquet", expected_model)
        effects = load_model(first_run.results / "rates" / f"{cohort}.model.parquet").effects.to_table()
        assert effects.equals(load_model(expected_model).effects.to_table())
        assert set(effects["covariate"].to_pylist()) > TRACKS.keys()
    assert list_completed_tasks(first_run, "FIT") == ["FIT (007)"] + ["FIT (<b>)"] * 6
    comparison_path = first_run.results / "rates" / "<b>_vs_007.comparison.parquet"
    assert pq.read_table(comparison_path).num_rows == pq.read_table(expected_model).num_rows


def test_corrupt_reads_fail_only_their_own_sample_and_family(first_run):
    assert first_run.result.list_task_tags("FAILED") == {"a b", "a c", "other"}
    message = f"{first_run.data}/corrupt.bam: cannot be read beyond chr1"
    assert f"a b has no results: {message}" in first_run.result.output
    assert f"Family other has no results: {message}" in first_run.result.output
    assert not [*first_run.results.rglob("a b*"), *first_run.results.rglob("other*")]
    assert message in (first_run.results / "report.html").read_text()


def test_calls_table_has_every_call_with_its_sample(first_run):
    rows = read_tsv(first_run.results / "calls.tsv")
    assert {(row["sample"], row["chrom"], int(row["pos"])) for row in rows} == {
        (sample, *site) for sample in ("001", SHELL_NAME) for site in read_sample_sites(first_run, sample)
    }


def test_individual_vcf_has_every_tissue_and_call(first_run):
    vcf = pysam.VariantFile(first_run.results / "individuals" / "<i> 1.vcf.gz")
    assert list(vcf.header.samples) == ["001", SHELL_NAME]
    expected_sites = read_sample_sites(first_run, "001") | read_sample_sites(first_run, SHELL_NAME)
    assert {(record.chrom, record.pos) for record in vcf} == expected_sites


def test_each_sample_and_group_has_a_spectrum_and_groups_are_compared(first_run):
    for prefix, sample in {"spectra/001": "001", "groups/left": "001", "groups/right": SHELL_NAME}.items():
        summary = json.loads((first_run.results / f"{prefix}.spectrum.json").read_text())
        assert (summary["name"], summary["samples"]) == (prefix.partition("/")[2], [sample])
        assert summary["calls"] == len(read_sample_sites(first_run, sample))
    assert pq.read_table(first_run.results / "groups" / "left_vs_right.comparison.parquet").num_rows


def test_unused_column_is_reported(first_run):
    assert "these columns are not used: freezer" in first_run.result.output


def test_resume_reruns_only_new_rows_and_tasks_whose_code_changed(first_run):
    new_row = "new;../data/skin.bam;../data/targets.bed;;;;;;"
    second_result = first_run.run_samples([new_row, *VALID_SAMPLE_ROWS], "second")
    assert second_result.list_task_tags("COMPLETED") == {"new"}

    with (first_run.project / "bin" / "smalti" / "calling" / "__init__.py").open("a") as source_file:
        source_file.write("# changed\n")
    third_result = first_run.run_samples([new_row], "third")
    assert third_result.list_task_tags("COMPLETED") == {"new"}
    assert third_result.list_task_tags("CACHED") == {"<b>", "007", "<b> vs 007"}
