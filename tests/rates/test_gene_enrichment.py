from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

from smalti.annotation.genes import GeneAnnotation
from smalti.cli.rates.options import load_model
from smalti.core.errors import InputError
from smalti.genome.bases import BASE_SYMBOLS, reverse_complement
from smalti.genome.reference import Reference
from smalti.io.vcf_writer import write_vcf
from smalti.rates.analysis.gene_enrichment import compute_excess_p_values, compute_false_discovery_rates
from smalti.rates.analysis.gene_expectations import TrioCounts
from smalti.rates.analysis.scaling import calibrate_to_mean
from smalti.rates.model import write_model
from smalti.rates.prediction import RatePredictor
from tests.rates.support import draw_sequence, run_rates, write_bed
from tests.report.support import list_findings, render_report
from tests.support import write_fasta

TRIO_COUNT = 5000
CDS = "ATG" + "CGATGGCTGAAC" * 10 + "TAA"
GENE = CDS[:61] + "GTAAGTCCCCCCTTTTTCAG" + CDS[61:]
FORWARD_START = 1000
REVERSE_START = FORWARD_START + len(GENE) + 500
SEQUENCE = (
    draw_sequence(1000) + GENE + draw_sequence(500, 1) + reverse_complement(GENE) + draw_sequence(1000, 2)
)
GROUPS_BY_TERM = {
    **dict.fromkeys(("synonymous_variant", "stop_retained_variant"), "synonymous"),
    **dict.fromkeys(("missense_variant", "start_lost", "stop_lost"), "missense"),
    **dict.fromkeys(("splice_donor_variant", "splice_acceptor_variant"), "splice"),
    "stop_gained": "nonsense",
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("genes")
    write_fasta(directory / "ref.fa", {"1": SEQUENCE})
    exons = [
        ("PLUS", "+", FORWARD_START, 61),
        ("PLUS", "+", FORWARD_START + 81, len(CDS) - 61),
        ("<MINUS>", "-", REVERSE_START, len(CDS) - 61),
        ("<MINUS>", "-", REVERSE_START + len(GENE) - 61, 61),
    ]
    (directory / "genes.gtf").write_text(
        "".join(
            f'1\tx\tCDS\t{start + 1}\t{start + length}\t.\t{strand}\t0\tgene_id "{gene}";\n'
            for gene, strand, start, length in exons
        )
    )
    write_model(calibrate_to_mean(load_model(Path("human")), 1.2e-8), directory / "rates.parquet")
    return directory


def annotate_genes(directory, output_path, *options):
    inputs = ("--fasta", directory / "ref.fa", "--genes", directory / "genes.gtf")
    run_rates("annotate", directory / "rates.parquet", *inputs, "--out", output_path, *options)
    return {row["gene"]: row for row in pq.read_table(output_path).to_pylist()}


def list_classified_snvs(directory):
    """Return the gene, group and rate per generation of each SNV, from the annotation that calls get."""
    reference = Reference(directory / "ref.fa")
    predictor = RatePredictor(load_model(directory / "rates.parquet"), per_generation=True)
    rates = predictor.predict_rates(predictor.encode_range(reference, "1", 0, len(SEQUENCE)))
    positions, alt_codes = np.nonzero(rates)
    refs = [SEQUENCE[position] for position in positions]
    alts = [BASE_SYMBOLS[code] for code in alt_codes]
    annotation = GeneAnnotation(directory / "genes.gtf", reference)
    rows = annotation.annotate_variants("1", positions, pa.array(refs), pa.array(alts)).to_pylist()
    return [
        (row["transcript_gene"], GROUPS_BY_TERM[term], rate, ("1", position, ref, alt, "."))
        for row, rate, position, ref, alt in zip(
            rows, rates[rates > 0], positions.tolist(), refs, alts, strict=True
        )
        for term in (row["consequence"] or "").split("&")
        if term in GROUPS_BY_TERM
    ]


def test_expected_and_observed_counts_match_the_annotation_of_each_snv(directory, tmp_path):
    snvs = list_classified_snvs(directory)
    # Drawn with replacement, so that some mutations recur.
    de_novos = [snvs[index] for index in sorted(np.random.default_rng(0).integers(len(snvs), size=300))]
    write_vcf(tmp_path / "de_novo.vcf.gz", {"1": len(SEQUENCE)}, [], [snv[-1] for snv in de_novos])
    options = ("--trios", TRIO_COUNT, "--vcf", tmp_path / "de_novo.vcf.gz")
    rows = annotate_genes(directory, tmp_path / "genes.parquet", *options)
    observed = Counter(snv[:2] for snv in de_novos)
    assert len(rows) == 2
    for gene, row in rows.items():
        assert row["n_sites"] == len(CDS) + 4
        for group in set(GROUPS_BY_TERM.values()):
            expected = 2 * TRIO_COUNT * sum(snv[2] for snv in snvs if snv[:2] == (gene, group))
            assert row[f"expected_{group}"] == pytest.approx(expected)
            assert row[f"expected_{group}_lo"] < expected < row[f"expected_{group}_hi"]
            assert row[f"observed_{group}"] == observed[gene, group]
        assert row["observed_lof"] == row["observed_nonsense"] + row["observed_splice"]
    assert rows == annotate_genes(directory, tmp_path / "threads.parquet", *options, "--threads", 3)
    render_report(tmp_path)
    assert "so the p-values are too small" in (tmp_path / "report.html").read_text()


def test_recurrent_nonsense_mutation_is_significant_and_reported(directory, tmp_path):
    record = next(snv[-1] for snv in list_classified_snvs(directory) if snv[:2] == ("<MINUS>", "nonsense"))
    write_vcf(tmp_path / "de_novo.vcf.gz", {"1": len(SEQUENCE)}, [], [record] * 4)
    options = ("--trios", TRIO_COUNT, "--vcf", tmp_path / "de_novo.vcf.gz")
    rows = annotate_genes(directory, tmp_path / "study.parquet", *options)
    assert list(rows) == ["<MINUS>", "PLUS"]
    assert rows["<MINUS>"]["fdr"] == pytest.approx(4 * rows["<MINUS>"]["p_lof"])
    assert rows["<MINUS>"]["fdr"] < 1e-6
    assert rows["PLUS"]["p_value"] == 1
    assert "1 gene with an excess of de novo SNVs" in str(list_findings(tmp_path))
    render_report(tmp_path)
    assert "&lt;MINUS&gt;</th>" in (tmp_path / "report.html").read_text()


def test_within_restricts_the_sites_and_the_genes(directory, tmp_path):
    within = write_bed(tmp_path / "within.bed", [("1", 0, FORWARD_START + 30)])
    rows = annotate_genes(directory, tmp_path / "genes.parquet", "--within", within)
    assert [(gene, row["n_sites"], row["expected_splice"]) for gene, row in rows.items()] == [("PLUS", 30, 0)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--vcf", __file__], "specify the number of --trios"),
        (["--trios", 3, "--males", 4], "at most the number of --trios"),
        (["--by-name"], "cannot be combined"),
    ],
)
def test_inconsistent_options_are_rejected(directory, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        annotate_genes(directory, tmp_path / "genes.parquet", *options)


@pytest.mark.parametrize(
    ("contig", "length", "expected_copies"),
    [("chr1", 10**8, [20, 20]), ("chrX", 156_040_895, [20, 7 * 2 + 3 * 0.4]), ("Y", 10**7, [3 * 1.6] * 2)],
)
def test_sex_chromosomes_have_fewer_transmitted_copies(contig, length, expected_copies):
    copies = TrioCounts(total=10, male=3).count_genomes(contig, length, np.array([20_000, 5_000_000]))
    assert copies == pytest.approx(expected_copies)


def test_p_values_and_false_discovery_rates_match_scipy():
    rng = np.random.default_rng(0)
    observed = rng.integers(0, 12, 200)
    means = rng.uniform(0.01, 5, 200)
    shapes = rng.uniform(1, 500, 200)
    p_values = compute_excess_p_values(observed, means, means**2 / shapes)
    assert p_values == pytest.approx(stats.nbinom.sf(observed - 1, shapes, shapes / (shapes + means)))
    assert compute_excess_p_values(observed, means, 0 * means) == pytest.approx(
        stats.poisson.sf(observed - 1, means)
    )
    assert compute_false_discovery_rates(p_values) == pytest.approx(stats.false_discovery_control(p_values))


def test_type_one_error_is_nominal_although_the_expectation_is_uncertain():
    rng = np.random.default_rng(0)
    means = np.full(200_000, 50.0)
    observed = rng.poisson(rng.gamma(25, means / 25))
    for level in (0.05, 0.001):
        assert (compute_excess_p_values(observed, means, means**2 / 25) <= level).mean() <= 1.1 * level
        assert (compute_excess_p_values(observed, means, 0 * means) <= level).mean() > 2 * level
