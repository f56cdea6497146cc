"""VCFs that cover a part of the sites, de novo lists, and expectations on another scale."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smalti.core.errors import InputError
from smalti.rates.counting.coverage import RecordGaps, count_gap_sites
from smalti.rates.counting.kmers import NO_SITE
from tests.rates.plain_counting import SyntheticRecord
from tests.rates.support import draw_sequence, run_rates, write_bed, write_vcf
from tests.support import write_fasta

CONTIG_LENGTH = 60_000
SEQUENCES = {contig: draw_sequence(CONTIG_LENGTH, seed) for seed, contig in enumerate("12")}
GENES = [("1", 1000, 3000, "first"), ("1", 5000, 7000, "second"), ("1", 9000, 11_000, "third")]


@pytest.fixture
def fasta(tmp_path):
    return write_fasta(tmp_path / "ref.fa", SEQUENCES)


def make_snv(contig, position, **fields):
    ref = SEQUENCES[contig][position - 1]
    return SyntheticRecord(contig, position, ref, ["C" if ref == "A" else "A"], **fields)


def draw_snvs(contig, end, count):
    positions = np.sort(np.random.default_rng(0).choice(np.arange(5, end - 5), count, replace=False))
    return [make_snv(contig, position, info={"AC": [1], "AN": 100}) for position in positions]


def run_count(fasta, records, *options):
    output_path = fasta.with_name("counts.parquet")
    vcf = write_vcf(fasta.with_name("cohort.vcf.gz"), records)
    run_rates("count", "--fasta", fasta, "--vcf", vcf, "--k", 3, "--out", output_path, *options)
    return output_path


def run_annotate(fasta, records, features, *options, model="human"):
    output_path = fasta.with_name("genes.parquet")
    vcf = write_vcf(fasta.with_name("observed.vcf"), records)
    bed = write_bed(fasta.with_name("genes.bed"), features)
    run_rates(
        "annotate", model, "--fasta", fasta, "--vcf", vcf, "--regions", bed, "--out", output_path, *options
    )
    return pq.read_table(output_path).to_pydict()


@given(st.lists(st.sampled_from(["site", "record", "unknown"]), max_size=60), st.integers(0, 60))
def test_gaps_do_not_depend_on_shards(states, boundary):
    def measure_gaps(shard_states):
        codes = np.array([NO_SITE if state == "unknown" else 0 for state in shard_states], np.int32)
        gaps = RecordGaps()
        gaps.add_window("1", count_gap_sites(codes, np.flatnonzero(np.array(shard_states, str) == "record")))
        return gaps

    merged = measure_gaps(states[:boundary])
    merged.add_shard(measure_gaps(states[boundary:]))
    assert merged == measure_gaps(states)
    assert merged.contig_totals["1"] == [len(states) - states.count("unknown"), states.count("record")]


@pytest.mark.parametrize(
    "records",
    [
        draw_snvs("1", CONTIG_LENGTH // 2, 1000),
        [*draw_snvs("1", CONTIG_LENGTH, 1000), make_snv("2", 500, info={"AC": [1], "AN": 100})],
        [
            make_snv("1", start + offset)
            for start in range(100, CONTIG_LENGTH, 5000)
            for offset in range(0, 200, 8)
        ],
    ],
    ids=["half of a contig", "stray record", "exons"],
)
def test_partial_vcf_requires_regions(fasta, records):
    with pytest.raises(InputError, match=r"covers only a part.*--regions"):
        run_count(fasta, records)
    run_count(fasta, records, "--regions", write_bed(fasta.with_name("regions.bed"), [("1", 1, 30_001)]))
    assert pq.read_table(fasta.with_name("counts.parquet"))["n_sites"].to_numpy().sum() == 30_000


def test_excluded_regions_may_be_a_glob(fasta):
    write_bed(fasta.with_name("mask.1.bed"), [("1", 0, 10_000)])
    write_bed(fasta.with_name("mask.2.bed"), [("1", 50_000, CONTIG_LENGTH)])
    counts = run_count(fasta, draw_snvs("1", CONTIG_LENGTH, 500), "--exclude", fasta.with_name("mask.*.bed"))
    assert pq.read_table(counts)["n_sites"].to_numpy().sum() == 40_000


def test_gather_detects_a_partial_vcf(fasta):
    records = draw_snvs("1", CONTIG_LENGTH // 4, 500)
    shards = [
        run_count(fasta, records, "--shard", f"{number}/3").rename(fasta.with_name(f"{number}.parquet"))
        for number in (3, 1, 2)
    ]
    with pytest.raises(InputError, match="75% of them"):
        run_rates("gather", *shards, "--out", fasta.with_name("all.parquet"))


@pytest.mark.parametrize("record_count", [3, 25, 2000])
def test_uniform_records_of_any_density_are_accepted(fasta, record_count):
    counts = pq.read_table(run_count(fasta, draw_snvs("1", CONTIG_LENGTH, record_count)))
    assert counts["n_sites"].to_numpy().sum() == CONTIG_LENGTH - 2


@pytest.mark.parametrize(
    ("records", "options", "expected"),
    [
        ([make_snv("1", 2000)] * 6, [], 6),
        ([make_snv("1", 2000, genotypes=["0/1"] * 6)], [], 6),
        ([make_snv("1", 2000)] * 6, ["--no-de-novo"], 1),
        ([make_snv("1", 2000, genotypes=["0/1", "1/1", "0/0"])], [], 1),
        ([make_snv("1", 2000, genotypes=["0/1", "1/1", "1/1"])], ["--de-novo"], 3),
        ([make_snv("1", 2000, info={"AC": [6], "AN": 100})] * 2, [], 1),
    ],
)
def test_each_de_novo_occurrence_counts_and_a_population_allele_once(fasta, records, options, expected):
    assert run_annotate(fasta, records, GENES, *options)["observed"] == [expected, 0, 0]


def test_no_ratio_is_reported_across_scales(fasta):
    records = draw_snvs("1", CONTIG_LENGTH, 6000)
    unscaled = run_annotate(fasta, records, GENES)
    assert unscaled["ratio"] == unscaled["ratio_lo"] == unscaled["ratio_hi"] == [None] * 3
    assert run_annotate(fasta, records, GENES, "--rescale")["ratio"] == pytest.approx([1] * 3, rel=0.3)


def test_fitted_cohort_keeps_its_ratios_in_a_depleted_gene(fasta):
    records = [
        record
        for record in draw_snvs("1", CONTIG_LENGTH, 6000)
        if not 1000 < record.position <= 3000 or record.position % 4 == 0
    ]
    model = fasta.with_name("model.parquet")
    run_rates("fit", run_count(fasta, records), "--out", model)
    assert run_annotate(fasta, records, GENES[:1], model=model)["ratio"] == pytest.approx([0.25], abs=0.1)


@pytest.mark.parametrize("outside_gene", [("1", 20_000, 60_000, "outside"), ("2", 0, 3000, "outside")])
def test_region_outside_the_vcf_requires_within(fasta, outside_gene):
    records = draw_snvs("1", 12_000, 1200)
    with pytest.raises(InputError, match=r"covers only a part.*--within"):
        run_annotate(fasta, records, [*GENES, outside_gene], "--rescale")
    within = write_bed(fasta.with_name("within.bed"), [("1", 0, 12_000)])
    *ratios, outside_ratio = run_annotate(
        fasta, records, [*GENES, outside_gene], "--rescale", "--within", within
    )["ratio"]
    assert (ratios, outside_ratio) == (pytest.approx([1] * 3, rel=0.3), None)
