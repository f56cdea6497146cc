"""`smalti-rates track`, in each format."""

import gzip

import msprime
import numpy as np
import pyarrow.parquet as pq
import pytest

from smalti.core.errors import InputError
from smalti.genome.bases import N
from smalti.genome.reference import Reference
from smalti.io.bigwig import BigWigReader
from smalti.rates import load_model, write_model
from smalti.rates.model import RateModel
from smalti.rates.prediction import RatePredictor
from tests.rates import covariate_simulation as simulation
from tests.rates.support import run_rates, write_bed

LENGTH = 140_003


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    sequence = simulation.draw_island_sequence(LENGTH, np.random.default_rng(0))
    sequence[:1500] = sequence[70_000:73_500] = N
    sequences = {"chr2": sequence, "gap": sequence[:100], "chr1": sequence[5000:5100]}
    return Reference(simulation.write_fasta(tmp_path_factory.mktemp("track") / "ref.fa", sequences))


@pytest.fixture(scope="module")
def rates(reference):
    predictor = RatePredictor(load_model(), per_generation=True)
    return predictor.predict_rates(predictor.encode_range(reference, "chr2", 0, LENGTH))


def write_track(reference, path, *options):
    run_rates("track", "human", "--fasta", reference.path, "--out", path, *options)
    return path


@pytest.mark.parametrize("bin_size", [1, 7, 1000, 100_000])
def test_every_format_has_the_mean_rate_of_each_bin(reference, rates, tmp_path, bin_size):
    all_starts = np.arange(0, LENGTH, bin_size)
    site_counts = np.add.reduceat(rates.any(axis=1).astype(int), all_starts)
    starts = all_starts[site_counts > 0]
    ends = np.minimum(starts + bin_size, LENGTH)
    means = np.add.reduceat(rates, all_starts)[site_counts > 0] / site_counts[site_counts > 0, None]
    options = ["--bin-size", bin_size, "--threads", 2]

    bigwig = BigWigReader(write_track(reference, tmp_path / "a.bw", *options))
    intervals = bigwig.fetch_intervals("chr2", 0, LENGTH)
    np.testing.assert_array_equal(intervals[:2], [starts, ends])
    np.testing.assert_allclose(intervals.values, means.sum(axis=1), rtol=1e-6)
    assert bigwig.covered_base_count == (ends - starts).sum() + 100

    bedgraph = write_track(reference, tmp_path / "a.bedGraph", *options, "--contig", "2")
    fields = np.loadtxt(bedgraph, usecols=(1, 2, 3), ndmin=2).T
    np.testing.assert_array_equal(fields[:2], [starts, ends])
    np.testing.assert_allclose(fields[2], means.sum(axis=1), rtol=5.1e-4)

    table = pq.read_table(
        write_track(reference, tmp_path / "a.parquet", *options), filters=[("chrom", "=", "chr2")]
    )
    np.testing.assert_array_equal([table["start"], table["end"]], [starts, ends])
    np.testing.assert_allclose([table[f"rate_{base}"] for base in "ACGT"], means.T, rtol=1e-6)


def test_regions_select_the_sites_and_gzip_keeps_the_text(reference, rates, tmp_path):
    options = [
        "--regions",
        write_bed(tmp_path / "a.bed", [("chr2", 2010, 2020), ("chr2", 2090, 2101)]),
        "--bin-size",
        100,
    ]
    text = write_track(reference, tmp_path / "a.bg", *options).read_text()
    assert (
        gzip.decompress(write_track(reference, tmp_path / "a.bg.gz", *options).read_bytes()).decode() == text
    )
    rows = [line.split("\t") for line in text.splitlines()]
    assert [row[:3] for row in rows] == [["chr2", "2000", "2100"], ["chr2", "2100", "2200"]]
    expected = [rates[np.r_[2010:2020, 2090:2100]].sum() / 20, rates[2100].sum()]
    assert [float(row[3]) for row in rows] == pytest.approx(expected, rel=1e-3, abs=0)


def test_msprime_loads_the_map_and_mutates_at_its_rates(reference, rates, tmp_path):
    path = write_track(reference, tmp_path / "chr2.hapmap", "--contig", "chr2")
    rate_map = msprime.RateMap.read_hapmap(path)
    assert rate_map.sequence_length == LENGTH and not rate_map.num_missing_intervals
    bin_starts = np.arange(0, LENGTH, 1000)
    expected_rates = np.add.reduceat(rates.sum(axis=1), bin_starts) / np.diff(bin_starts, append=LENGTH)
    np.testing.assert_allclose(rate_map.get_rate(bin_starts), expected_rates, rtol=1e-6)
    np.testing.assert_allclose(msprime.RateMap.read_hapmap(path, rate_col=2).rate, rate_map.rate, rtol=1e-6)
    np.testing.assert_allclose(np.loadtxt(path, skiprows=1, usecols=4)[:-1], rate_map.rate, rtol=1e-6)

    ancestry = msprime.sim_ancestry(5, sequence_length=LENGTH, population_size=2e5, random_seed=1)
    positions = msprime.sim_mutations(
        ancestry, rate=rate_map, random_seed=1, discrete_genome=False
    ).sites_position
    expected_count = ancestry.first().total_branch_length * rates.sum()
    assert len(positions) == pytest.approx(expected_count, abs=4 * expected_count**0.5)
    assert not ((positions < 1000) | ((positions >= 70_000) & (positions < 73_000))).any()


def test_cohort_scale_is_that_of_annotate(reference, tmp_path):
    bed = write_bed(tmp_path / "a.bed", [("chr2", 10_000, 20_000)])
    run_rates(
        "annotate", "human", "--fasta", reference.path, "--regions", bed, "--out", tmp_path / "expected"
    )
    path = write_track(
        reference, tmp_path / "a.bg", "--regions", bed, "--no-per-generation", "--bin-size", 10_000
    )
    expected = pq.read_table(tmp_path / "expected")["expected"][0].as_py()
    assert 10_000 * float(path.read_text().split()[3]) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.txt", [], "expected a name ending"),
        ("a.hapmap", [], "select one of"),
        ("a.bw", ["--contig", "9"], "9 is not in"),
    ],
)
def test_invalid_request_writes_nothing(reference, tmp_path, name, options, message):
    with pytest.raises(InputError, match=message):
        write_track(reference, tmp_path / name, *options)
    assert not list(tmp_path.iterdir())


def test_map_needs_a_calibrated_model(reference, tmp_path):
    human = load_model().select_edges(load_model().types, 2)
    write_model(RateModel(human.types, human.columns), tmp_path / "model.parquet")
    with pytest.raises(InputError, match="calibrate"):
        run_rates(
            "track", tmp_path / "model.parquet", "--fasta", reference.path, "--out", tmp_path / "a.hapmap"
        )
