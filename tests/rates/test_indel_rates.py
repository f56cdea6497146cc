"""Indels, from counting to the caller's prior."""

import re

import numpy as np
import pyarrow.parquet as pq
import pysam
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smalti.genome.bases import encode_bases
from smalti.rates import load_model, read_counts
from smalti.rates.counting.indels import find_tracts, pack_bit_planes
from smalti.rates.indels import (
    CONTEXT_MIN_TRACT_LENGTHS,
    INDEL_CLASS_SHAPE,
    MIN_LENGTHS,
    MIN_TRACT_LENGTHS_BY_UNIT,
    IndelCounts,
    classify_indels,
    classify_tracts,
    find_possible_classes,
)
from smalti.rates.inference.indels import fit_indel_rates
from smalti.rates.prior import load_prior
from tests.rates.covariate_simulation import write_fasta
from tests.rates.support import run_rates, write_bed

#           1        10        20        30        40
SEQUENCE = "GCTAGCAAAAAAGTCGACACACACACGTGCATCGGATCGTAGCTAGTCCGA"
RECORDS = [
    "6 CA C . .",
    "6 CA C . .",  # a duplicate
    "12 A AAA . .",  # not left-aligned
    "16 GAC G,GACACAC . AC=1,2;AN=10",
    "31 ATCG A . .",
    "40 T TGGCAT . .",
    "40 T TG LowQual .",
    "42 G GA . AC=0;AN=10",
    "44 C CA . .",  # REF differs from the FASTA
    "45 A ANN . .",
    "46 GT AAA . .",
    "30 C T . .",
]
# Length change, unit length and tract length.
EXPECTED_INDELS = [(-1, 1, 6), (2, 1, 6), (-2, 2, 10), (4, 2, 10), (-3, 3, 3), (5, 5, 0)]


@pytest.fixture
def inputs(tmp_path):
    lines = ["1\t{}\t.\t{}\t{}\t.\t{}\t{}\n".format(*record.split()) for record in RECORDS]
    vcf = tmp_path / "indels.vcf"
    vcf.write_text(
        "##fileformat=VCFv4.2\n##contig=<ID=1>\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
        + "".join(lines)
    )
    return ["--fasta", write_fasta(tmp_path / "ref.fa", {"1": encode_bases(SEQUENCE)}), "--vcf", vcf]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.text("ACN", min_size=1, max_size=4), st.sampled_from([1, 2, 3, 4, 6, 70])), max_size=8
    )
)
def test_tracts_match_a_plain_search(repeats):
    sequence = "N" * 10 + "".join(unit * copy_count for unit, copy_count in repeats) + "N" * 10
    for unit_length, (min_length, *_) in MIN_TRACT_LENGTHS_BY_UNIT.items():
        expected = []
        for start in range(1, len(sequence) - unit_length):
            unit = sequence[start : start + unit_length]
            end = start
            while end < len(sequence) and sequence[end] == unit[(end - start) % unit_length]:
                end += 1
            is_primitive = "N" not in unit and not re.fullmatch(r"(.+)\1+", unit)
            if is_primitive and sequence[start - 1] != unit[-1] and end - start >= min_length:
                expected.append([start, end])
        codes = encode_bases(sequence)
        assert find_tracts(codes, pack_bit_planes(codes), unit_length, min_length).tolist() == expected


@pytest.mark.parametrize("shard_count", [1, 4])
def test_count_classifies_each_passing_indel_once(inputs, tmp_path, shard_count):
    for shard in range(1, shard_count + 1):
        run_rates(
            "count",
            *inputs,
            "--k",
            3,
            "--shard",
            f"{shard}/{shard_count}",
            "--out",
            tmp_path / f"shard{shard}",
        )
    run_rates("gather", *tmp_path.glob("shard*"), "--out", tmp_path / "counts.parquet")
    counts = read_counts(tmp_path / "counts.parquet")
    assert counts.mutations.sum() == 1
    rows = [row for row in counts.indels.to_table().to_pylist() if row["n_mutations"]]
    names = ("type", "unit_length", "tract_min", "length_min", "n_sites", "n_mutations")
    assert [tuple(row[name] for name in names) for row in rows] == [
        ("deletion", None, None, 3, len(SEQUENCE) - 2, 1),
        ("deletion", 1, 6, 1, 1, 1),
        ("deletion", 2, 10, 1, 1, 1),
        ("insertion", None, None, 5, len(SEQUENCE) - 2, 1),
        ("insertion", 1, 6, 2, 1, 1),
        ("insertion", 2, 10, 2, 1, 1),
    ]
    run_rates("fit", tmp_path / "counts.parquet", "--out", tmp_path / "model.parquet")
    table = load_model(tmp_path / "model.parquet").indels.to_table()
    assert table["rate"].to_numpy() @ table["n_sites"].to_numpy() == pytest.approx(len(rows), rel=0.3)


def test_annotate_gives_indels_their_own_fields(inputs, tmp_path):
    run_rates("annotate", "human", *inputs, "--out", tmp_path / "rated.vcf")
    infos = [dict(record.info) for record in pysam.VariantFile(tmp_path / "rated.vcf")]
    indel_rates = load_model().indels
    expected = indel_rates.get_allele_rates(classify_indels(*np.array(EXPECTED_INDELS).T))
    assert [rate for info in infos[1:6] for rate in info["MR_INDEL"]] == pytest.approx(expected, rel=1e-3)
    assert infos[0]["MR_INDEL_LO"] < infos[0]["MR_INDEL"] < infos[0]["MR_INDEL_HI"]
    assert ["MR" in info for info in infos] == [False] * 11 + [True]
    assert not any("MR_INDEL" in info for info in infos[8:])

    bed = write_bed(tmp_path / "a.bed", [("1", 4, 14)])
    run_rates("annotate", "human", *inputs[:2], "--regions", bed, "--out", tmp_path / "table")
    context_rates = indel_rates.compute_context_rates()
    expected_count = 10 * context_rates[0] + context_rates[classify_tracts(1, 6)]
    assert pq.read_table(tmp_path / "table")["expected_indels"].to_pylist() == pytest.approx([expected_count])


def test_fit_recovers_simulated_rates_with_calibrated_intervals():
    rng = np.random.default_rng(0)
    _, contexts, length_bins = np.indices(INDEL_CLASS_SHAPE)
    true_rates = 1e-5 * (1 + CONTEXT_MIN_TRACT_LENGTHS[contexts]) ** 2.5 / MIN_LENGTHS[length_bins] ** 2
    true_rates *= rng.lognormal(0, 0.2, INDEL_CLASS_SHAPE)
    is_possible = find_possible_classes()
    sites = (1e7 / (1 + CONTEXT_MIN_TRACT_LENGTHS) ** 2.5).astype(np.int64)
    fitted = fit_indel_rates(IndelCounts(sites, rng.poisson(sites[contexts] * true_rates) * is_possible))
    errors = (fitted.log_means - np.log(true_rates))[is_possible]
    assert errors.std() < 0.25
    assert 0.9 < np.mean(np.abs(errors) < 1.96 * fitted.log_sds[is_possible]) < 0.99


@pytest.mark.parametrize("source", [None, "flat"])
def test_prior_of_an_indel_rises_in_a_tract_and_falls_with_its_length(source):
    indels = np.array([(-1, 1, 8), (-1, 1, 1), (-10, 10, 10)], np.int8).T
    tract_rate, unique_rate, long_rate = load_prior(source).get_relative_indel_rates(*indels)
    assert tract_rate > 1 > 0.1 > unique_rate > 5 * long_rate > 0
