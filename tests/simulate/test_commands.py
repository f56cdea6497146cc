"""The simulate, demo-data and demo-summary commands."""

import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pysam
import pytest

from smalti.core.errors import InputError
from smalti.io.vcf_writer import write_vcf
from tests.support import invoke_mosaic, run_command

SIMULATE_SMALL_GENOME = ["simulate", "--contigs", "chr1=20000, chrY=5000", "--depth", "5"]


def read_mosaic_records(path):
    return [record for record in pysam.VariantFile(path) if record.info["CLASS"] == "mosaic"]


def read_directory(directory):
    return {path: path.read_bytes() for path in directory.iterdir()}


def test_generated_genome_can_be_reused_as_a_user_fasta(tmp_path):
    first_directory = tmp_path / "first run"
    options = ["--sample", "001", "--sex", "Male", "--mosaics", "4", "--fractions", "5%, 0.25"]
    invoke_mosaic(*SIMULATE_SMALL_GENOME, "--out", first_directory, *options)
    records = read_mosaic_records(first_directory / "001.truth.vcf.gz")
    assert sorted(round(record.samples["001"]["AF"][0], 4) for record in records) == [0.05, 0.05, 0.25, 0.25]
    assert pysam.AlignmentFile(first_directory / "001.bam").count("chrY") > 20

    second_directory = tmp_path / "second"
    (tmp_path / "regions.bed").write_text("1\t5000\t6000\n")
    options = ["--fasta", first_directory / "ref.fa", "--regions", tmp_path / "regions.bed", "--mosaics", "3"]
    invoke_mosaic("simulate", "--out", second_directory, *options)
    records = read_mosaic_records(second_directory / "sample.truth.vcf.gz")
    assert [5000 <= record.start < 6000 for record in records] == [True] * 3
    bam_file = pysam.AlignmentFile(second_directory / "sample.bam")
    assert bam_file.count("chr1", 4000, 7000) == bam_file.mapped > 150


def test_platform_selects_long_reads(tmp_path):
    options = ["--platform", "HiFi", "--read-length", "2000", "--haplotype-tags", "--mosaics", "1"]
    invoke_mosaic(*SIMULATE_SMALL_GENOME, "--out", tmp_path, *options)
    read = next(pysam.AlignmentFile(tmp_path / "sample.bam").fetch("chr1", 10_000, 11_000))
    assert 1200 < read.query_length < 3200
    assert read.get_tag("HP") in (1, 2)


@pytest.mark.parametrize(
    ("options", "exit_status", "message"),
    [
        (["--fractions", "5"], 1, "must be from 0 to 0.5"),
        (["--fractions", "half"], 2, "expected numbers"),
        (["--contigs", "a=3000,a=3000"], 2, "expected unique names"),
        (["--haplotype-tags"], 2, "requires --platform hifi"),
        (["--platform", "ont", "--oxidation", "0.01"], 2, "requires --platform illumina"),
        (["--sample", "../x"], 2, "no slash"),
    ],
)
def test_invalid_option_is_reported_and_leaves_no_output(tmp_path, options, exit_status, message):
    command = ["simulate"] if "--contigs" in options else SIMULATE_SMALL_GENOME
    process = run_command("smalti-mosaic", *command, "--out", tmp_path, *options, status=exit_status)
    assert message in process.stderr
    assert not list(tmp_path.iterdir())


def test_samples_share_a_directory_only_if_they_share_its_genome(tmp_path):
    for sample in "1", "2":
        invoke_mosaic(*SIMULATE_SMALL_GENOME, "--out", tmp_path, "--sample", sample, "--seed", sample)
    original_contents = read_directory(tmp_path)
    assert original_contents[tmp_path / "1.bam"] != original_contents[tmp_path / "2.bam"]
    for command in [*SIMULATE_SMALL_GENOME, "--genome-seed", "1"], ["demo-data"]:
        with pytest.raises(InputError, match="would be overwritten"):
            invoke_mosaic(*command, "--out", tmp_path)
    assert read_directory(tmp_path) == original_contents


def test_demo_summary_compares_results_with_the_truth(tmp_path):
    data_directory = tmp_path / "data"
    results_directory = tmp_path / "results"
    invoke_mosaic("demo-data", "--out", data_directory)
    for samplesheet, column in ("samples.csv", "reads"), ("cohorts.csv", "vcf"):
        with (data_directory / samplesheet).open() as csv_file:
            assert [(data_directory / row[column]).is_file() for row in csv.DictReader(csv_file)] == [
                True,
                True,
            ]
    summary_command = ["demo-summary", "--data", data_directory, "--results", results_directory]
    with pytest.raises(InputError, match=r"blood\.vcf\.gz: cannot be opened: no such file"):
        invoke_mosaic(*summary_command)

    contig_lengths = {"chr1": 600_000, "chr2": 400_000}
    declaration_lines = ['##FORMAT=<ID=AF,Number=A,Type=Float,Description="">']
    for tissue, missed_count, false_sites in ("blood", 2, [("chr1", 0, "A", "C")]), ("skin", 0, []):
        true_records = read_mosaic_records(data_directory / f"{tissue}.truth.vcf.gz")
        true_sites = [(record.contig, record.start, *record.alleles) for record in true_records]
        records = [(*site, ".\tAF\t0.123") for site in false_sites + true_sites[missed_count:]]
        write_vcf(
            results_directory / "mosaic" / f"{tissue}.vcf.gz",
            contig_lengths,
            declaration_lines,
            records,
            tissue,
        )
    model = pa.table(
        {
            "level": [2, 2, 2, 5],
            "context": ["CG", "CA", "AC", "TTAAA"],
            "alt": list("TTTT"),
            "p_mean": [0.19, 0.02, 0.01, 0.07],
        }
    )
    (results_directory / "rates").mkdir()
    for cohort in "north", "south":
        pq.write_table(model, results_directory / "rates" / f"{cohort}.model.parquet")

    lines = [" ".join(line.split()) for line in invoke_mosaic(*summary_command).splitlines()]
    assert "Mosaics in blood: 7 of 9 found, and 1 false" in lines
    assert "Mosaics in skin: 9 of 9 found, and 0 false" in lines
    assert "chr1:1 A>C - 12.3% PASS" in lines
    assert sum(line.endswith("% - no record") for line in lines) == 2
    assert {"north TT[A>T]AA 8.0 7.0", "south N[C>T]G 10.0 9.5"} <= set(lines)
