"""`smalti-rates annotate`: a model applied to variants and to regions."""

import pyarrow.parquet as pq
import pysam
import pytest
from scipy import stats

from smalti.core.errors import InputError
from smalti.rates.inference.fit import fit_model
from smalti.rates.model import write_model
from tests.rates.plain_counting import SyntheticRecord, extract_kmer, fold_kmer
from tests.rates.support import draw_sequence, run_rates, simulate_counts, write_bed, write_vcf
from tests.support import write_fasta

CONTEXT_LENGTH = 5
SEQUENCE = draw_sequence(300) + "N" + draw_sequence(299, seed=1)
FEATURES = [("1", 0, 100, "exon"), ("1", 50, 120, "exon"), ("1", 250, 350, "intron"), ("1", 299, 302, "gap")]
MUTATED_POSITIONS = [10, 60, 60, 100, 101, 260, 500]


def list_alt_bases(position):
    return list("ACGT".replace(SEQUENCE[position - 1], ""))


def make_snv(position, alt_count=1):
    alts = list_alt_bases(position)[:alt_count]
    return SyntheticRecord("1", position, SEQUENCE[position - 1], alts, info={"AC": [1] * alt_count})


class AnnotationInputs:
    """A reference and a fitted model on disk. Positions are 1-based."""

    def __init__(self, directory):
        self.directory = directory
        self.fasta = write_fasta(directory / "ref.fa", {"chr1": SEQUENCE})
        self.model_path = directory / "model.parquet"
        counts, _ = simulate_counts(CONTEXT_LENGTH, 5000)
        model = fit_model(counts)
        write_model(model, self.model_path)
        self.edges = {(row["context"], row["alt"]): row for row in model.to_table().to_pylist()}

    def get_edge(self, position, alt):
        return self.edges[
            fold_kmer(extract_kmer(SEQUENCE, position, CONTEXT_LENGTH, False), CONTEXT_LENGTH, alt)
        ]

    def compute_expectation(self, positions):
        """Return the number of sites and of expected mutations, by a plain loop."""
        sites = [
            position for position in positions if extract_kmer(SEQUENCE, position, CONTEXT_LENGTH, False)
        ]
        return len(sites), sum(
            self.get_edge(site, alt)["p_mean"] for site in sites for alt in list_alt_bases(site)
        )

    def run_annotate(self, output_name, *options):
        output_path = self.directory / output_name
        run_rates("annotate", self.model_path, "--fasta", self.fasta, "--out", output_path, *options)
        return output_path

    def annotate_records(self, records):
        """Return the output's record lines."""
        output_path = self.run_annotate(
            "lines.vcf", "--vcf", write_vcf(self.directory / "records.vcf", records)
        )
        return [line for line in output_path.read_text().splitlines() if not line.startswith("#")]

    def annotate_features(self, *options):
        """Return the rows of the table for `FEATURES` and `MUTATED_POSITIONS`."""
        bed = write_bed(self.directory / "features.bed", FEATURES)
        vcf = write_vcf(self.directory / "observed.vcf", list(map(make_snv, MUTATED_POSITIONS)))
        return pq.read_table(
            self.run_annotate("table.parquet", "--regions", bed, "--vcf", vcf, *options)
        ).to_pylist()


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return AnnotationInputs(tmp_path_factory.mktemp("annotate"))


@pytest.mark.parametrize("input_name", ["in.vcf", "in.vcf.gz", "in.bcf"])
def test_each_snv_gets_the_rate_of_its_context(inputs, input_name):
    records = [make_snv(position, 1 + position % 3) for position in range(3, 60)]
    annotated_once = inputs.run_annotate(
        "once.vcf.gz", "--vcf", write_vcf(inputs.directory / input_name, records)
    )
    with pysam.VariantFile(inputs.run_annotate("twice.vcf", "--vcf", annotated_once)) as annotated_records:
        for record, annotated in zip(records, annotated_records, strict=True):
            assert list(annotated.info) == ["AC", "MR", "MR_LO", "MR_HI", "MR_K"]
            for key, column in (("MR", "p_mean"), ("MR_LO", "p_lo"), ("MR_HI", "p_hi")):
                expected = [inputs.get_edge(record.position, alt)[column] for alt in record.alts]
                assert annotated.info[key] == pytest.approx(expected, rel=1e-3)


def test_other_records_are_unchanged_and_an_n_shortens_the_context(inputs):
    alt = list_alt_bases(20)[0]
    mixed_record = SyntheticRecord("1", 20, SEQUENCE[19], ["*", alt])
    others = [
        SyntheticRecord("1", 30, "N", ["<DEL>"]),
        SyntheticRecord("1", 9999, "A", ["C"]),
        SyntheticRecord("decoy", 5, "A", ["C"]),
    ]

    first_base_line, mixed_line, *other_lines = inputs.annotate_records([make_snv(1), mixed_record, *others])

    assert first_base_line.endswith(("MR_K=1", "MR_K=2"))
    assert f"\tMR=.,{inputs.get_edge(20, alt)['p_mean']:.4g};" in mixed_line
    assert other_lines == [record.format_line() for record in others]


def test_padded_snv_gets_the_rate_of_the_substituted_base(inputs):
    alt = list_alt_bases(20)[0]
    (line,) = inputs.annotate_records(
        [SyntheticRecord("1", 19, SEQUENCE[18:21], [SEQUENCE[18] + alt + SEQUENCE[20]])]
    )
    assert f"\tMR={inputs.get_edge(20, alt)['p_mean']:.4g};" in line


@pytest.mark.parametrize(("contig", "message"), [("1", "REF differs"), ("decoy", "none of its contigs")])
def test_nothing_is_written_for_another_assembly(inputs, contig, message):
    records = [SyntheticRecord(contig, position, "A", ["C"]) for position in range(1, 99)]
    with pytest.raises(InputError, match=f"{message}.*another assembly"):
        inputs.run_annotate("absent.vcf", "--vcf", write_vcf(inputs.directory / "other.vcf", records))
    assert not (inputs.directory / "absent.vcf").exists()


def test_each_region_gets_expected_and_observed_mutation_counts(inputs):
    rows = inputs.annotate_features("--no-rescale")
    for row, (_, start, end, _) in zip(rows, FEATURES, strict=True):
        expected = inputs.compute_expectation(range(start + 1, end + 1))
        assert (row["n_sites"], row["expected"]) == pytest.approx(expected)
    assert [row["observed"] for row in rows] == [3, 3, 1, 0]

    exon, *_, gap = rows
    assert exon["expected_lo"] < exon["expected"] < exon["expected_hi"]
    poisson_interval = stats.chi2.ppf([0.025, 0.975], [6, 8]) / 2 / exon["expected"]
    assert [exon["ratio_lo"], exon["ratio_hi"]] == pytest.approx(poisson_interval, rel=0.03)
    assert gap["ratio"] is None


def test_features_with_one_name_are_merged_within_a_mask_and_rescaled(inputs):
    mask = write_bed(inputs.directory / "callable.bed", [("chr1", 20, 600)])
    exon, *_ = inputs.annotate_features("--by-name", "--within", mask, "--rescale")
    _, expected_in_mask = inputs.compute_expectation(range(21, 601))
    _, expected_in_exon = inputs.compute_expectation(range(21, 121))
    observed_in_mask = 5
    assert (exon["name"], exon["n_sites"], exon["observed"]) == ("exon", 100, 3)
    assert exon["expected"] == pytest.approx(expected_in_exon * observed_in_mask / expected_in_mask)
