"""The VCF and the TSV, with every optional resource."""

import math
import subprocess

import pysam
import pytest

from smalti.simulate.people import write_population
from tests.calling.calls import run_call, run_mosaic, write_sites
from tests.support import read_tsv


def assert_bcftools_accepts(calls):
    for options in ([], ["-Ou"], ["-r", calls.records[0].chrom]):
        process = subprocess.run(["bcftools", "view", *options, calls.vcf], capture_output=True)
        assert (process.returncode, process.stderr) == (0, b"")


@pytest.fixture(scope="module")
def site_by_filter(donor):
    """Five sites that pass without resources, by the FILTER that they should have with them."""
    filter_names = ["Population", "Repeat", "SegDup", "PanelOfNormals", "PASS"]
    return dict(zip(filter_names, sorted(donor.calls.passing_sites), strict=False))


@pytest.fixture(scope="module")
def annotated_calls(donor, site_by_filter, tmp_path_factory):
    directory = tmp_path_factory.mktemp("annotated")
    population_lines = [
        "##fileformat=VCFv4.2",
        '##INFO=<ID=AF,Number=A,Type=Float,Description="">',
        "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO",
    ]
    for filter_name, frequency in (("Population", 0.02), ("PASS", 1e-5)):
        _, position, ref, alt = site_by_filter[filter_name]
        population_lines.append(f"1\t{position}\t.\t{ref}\t{alt}\t.\t.\tAF={frequency}")
    (directory / "population.vcf").write_text("\n".join(population_lines) + "\n")
    positions = {filter_name: position for filter_name, (_, position, _, _) in site_by_filter.items()}
    (directory / "repeats.bed").write_text(
        f"chr1\t{positions['Repeat'] - 1}\t{positions['Repeat']}\nchr2\t0\t20000\n"
    )
    (directory / "segdups.bed").write_text(f"1\t{positions['SegDup'] - 1}\t{positions['SegDup']}\n")
    (directory / "genes.gtf").write_text(
        f"1\tx\tCDS\t{positions['PASS']}\t{positions['PASS'] + 2}\t.\t+\t0\t"
        'gene_id "g"; gene_name "=A B,C";\n'
    )
    normal_sites = write_sites(directory / "normal_sites.vcf", [site_by_filter["PanelOfNormals"]])
    normal_calls = donor.run_call(directory / "normal.vcf.gz", candidates=normal_sites)
    run_mosaic("normals", normal_calls.vcf, out=directory / "panel.vcf.gz")
    return donor.run_call(
        directory / "calls.vcf.gz",
        population=pysam.tabix_index(str(directory / "population.vcf"), preset="vcf"),
        repeats=directory / "repeats.bed",
        segdups=directory / "segdups.bed",
        genes=directory / "genes.gtf",
        normals=directory / "panel.vcf.gz",
    )


def test_each_resource_filters_or_annotates_its_site(annotated_calls, site_by_filter):
    for filter_name, site in site_by_filter.items():
        assert filter_name in annotated_calls.by_site[site].filter
    info = annotated_calls.by_site[site_by_filter["PASS"]].info
    assert (info["GENE"], info["REGION"]) == (("%3DA%20B%2CC",), "exonic")
    assert (info["TRANSCRIPT"], info["CONSEQUENCE"], info["HGVS_P"]) == ("g", "start_lost", "p.(Met1?)")
    assert info["HGVS_C"].startswith("c.1")
    assert info["POPULATION_AF"] == pytest.approx(1e-5)
    assert_bcftools_accepts(annotated_calls)


def test_masked_bases_are_excluded_from_callable_regions_and_sensitivity(annotated_calls, donor):
    callable_intervals = annotated_calls.read_callable_intervals()
    assert {contig for contig, _, _ in callable_intervals} == {"chr1", "chrX", "chrY", "chrM"}
    assert annotated_calls.metrics["callable_bases"] == sum(
        end - start for _, start, end in callable_intervals
    )
    masked_row = annotated_calls.metrics["sensitivity"][-2]
    unmasked_row = donor.calls.metrics["sensitivity"][-2]
    assert masked_row["planted"] < unmasked_row["planted"]
    assert masked_row["sensitivity"] == pytest.approx(unmasked_row["sensitivity"], abs=0.08)


def test_tsv_matches_the_vcf(annotated_calls):
    rows = read_tsv(annotated_calls.get_sidecar_path(".tsv"))
    numeric_columns = ("qual", "depth", "ref_count", "alt_count", "af", "af_lo", "af_hi")
    for row, record in zip(rows, annotated_calls.records, strict=True):
        genotype = record.samples[0]
        assert (row["chrom"], int(row["pos"])) == (record.chrom, record.pos)
        assert (row["ref"], row["alt"]) == record.alleles
        assert (row["filter"].split(";"), row["class"]) == (list(record.filter), record.info["CLASS"])
        expected_values = [
            record.qual,
            genotype["DP"],
            *genotype["AD"],
            *genotype["AF"],
            *record.info["AF_CI"],
        ]
        assert [float(row[column]) for column in numeric_columns] == pytest.approx(expected_values)
    assert {row["gene"] for row in rows} == {"", "'=A B%2CC"}
    assert {row["transcript_gene"] for row in rows} == {"", "'=A B%2CC"}


def test_qual_ranks_germline_sites_below_passing_sites(donor, tmp_path):
    candidates = write_sites(tmp_path / "sites.vcf", [*donor.germline, *donor.calls.by_site])
    calls = donor.run_call(tmp_path / "calls.vcf.gz", candidates=candidates)
    assert all(0 < record.qual < math.inf for record in calls.records)
    germline_quals = [calls.by_site[site].qual for site in donor.germline]
    assert len(set(germline_quals)) > 0.9 * len(germline_quals)
    assert max(germline_quals) < min(calls.by_site[site].qual for site in calls.passing_sites)
    for record in calls.records:
        vaf_lower, vaf_upper = record.info["AF_CI"]
        assert vaf_lower <= record.samples[0]["AF"][0] <= vaf_upper
        assert record.info["CLASS"] == "mosaic" or "LowQual" in record.filter


def test_bcftools_accepts_every_type_of_uncalled_record(donor, tmp_path):
    sites = [
        ("chr1", 100, "A", "<DEL>,A]chr2:5],*"),
        ("chr1", 200, "ACGT", "A"),
        ("chr1", 300, "N", "."),
        ("chr1", 10**7, "A", "C"),
        ("chrUn", 5, "A", "C"),
    ]
    calls = donor.run_call(tmp_path / "calls.vcf.gz", candidates=write_sites(tmp_path / "sites.vcf", sites))
    assert len(calls.records) == calls.metrics["by_class"]["no_call"] == 7
    assert_bcftools_accepts(calls)


def test_population_frequencies_filter_contaminant_alleles(simulate_sample, tmp_path):
    sample = simulate_sample({"chr1": 20_000}, depth=200, contamination=0.1)
    write_population(sample.genome, tmp_path / "population.vcf.gz")
    assert len(sample.run_call(contamination=0).passing_sites) >= 4
    assert len(sample.run_call(contamination=0, population=tmp_path / "population.vcf.gz").passing_sites) <= 1


def test_real_reads_are_annotated_with_real_resources(real_data, tmp_path):
    sample_directory = real_data / "reads" / "na12878_novaseq_chr21_22"
    annotation_directory = real_data / "reads" / "annotation"
    calls = run_call(
        sample_directory / "NA12878.bam",
        sample_directory / "ref.fa.gz",
        tmp_path / "calls.vcf.gz",
        regions=sample_directory / "regions.bed",
        population=sample_directory / "population_af.vcf.gz",
        segdups=annotation_directory / "segdup_and_clustered.GRCh38.bed.gz",
        genes=annotation_directory / "gencode_chr21.GRCh38.gtf.gz",
    )
    assert {"Population", "SegDup"} <= {name for record in calls.records for name in record.filter}
    assert all("REGION" in record.info for record in calls.records if record.chrom == "chr21")
    assert_bcftools_accepts(calls)


@pytest.mark.parametrize("caller", ["mutect2_filtered", "strelka_somatic_snvs"])
def test_every_allele_from_another_caller_gets_a_record(real_data, tmp_path, caller):
    directory = real_data / "reads" / "na12878_novaseq_chr21_22"
    candidates = real_data / "reads" / "caller_outputs" / f"{caller}.vcf.gz"
    calls = run_call(
        directory / "NA12878.bam", directory / "ref.fa.gz", tmp_path / "calls.vcf.gz", candidates=candidates
    )
    with pysam.VariantFile(candidates) as variant_file:
        alleles = {
            (record.chrom, record.pos, record.ref, alt)
            for record in variant_file
            for alt in record.alts or "."
        }
    assert len(calls.records) == len(alleles)
    assert_bcftools_accepts(calls)
