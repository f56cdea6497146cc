"""The effect of the mutation rate prior on mosaic variants, germline variants and DNA damage."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.deamination import call_records, simulate_deaminated_reads
from smalti.alignment.alignments import Alignments
from smalti.alignment.sites import create_sites
from smalti.calling.genotyping import priors
from smalti.calling.genotyping.hypotheses import HYPOTHESIS_INDEXES, compute_log_priors
from smalti.genome.bases import C, G, T
from smalti.rates.prior import load_prior
from smalti.simulate.genome import make_genome
from smalti.simulate.people import draw_person, plant_mosaics
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library
from smalti.simulate.spectrum import HUMAN, Spectrum

CPG_SPECTRUM = Spectrum.of({"N[C>T]G": 1e6})


@pytest.fixture(scope="module")
def genome(tmp_path_factory):
    fasta = tmp_path_factory.mktemp("genome") / "ref.fa"
    return make_genome(fasta, {"chr1": 60_000, "chr2": 30_000}, seed=3, repeats=0)


def call_with_both_priors(alignments, directory):
    """Return the records under the flat prior, and those under the human prior."""
    return [call_records(alignments, directory / "calls.vcf.gz", rates=rates) for rates in ("flat", None)]


def simulate_alignments(genome, individual, depth, directory):
    simulate_reads(genome, individual, Library(depth), directory / "reads.bam", compression=0)
    return Alignments(directory / "reads.bam", genome.reference)


def compute_odds_gain(flat_record, human_record):
    return human_record.info["COUNT_ODDS"] - flat_record.info["COUNT_ODDS"]


def count_passing(vcf_records):
    return sum("PASS" in record.filter for record in vcf_records)


def test_tempered_rates_have_a_mean_of_one_and_a_positive_floor(genome):
    bases = genome.fetch_bases("chr2")
    positions = np.arange(len(bases)).repeat(3)
    sites = create_sites(positions, (bases[positions] + np.resize([1, 2, 3], len(positions))) % 4)
    rates = priors.compute_relative_rates(load_prior(), genome.reference, "chr2", sites)
    assert rates.mean() == pytest.approx(1, abs=0.1)
    assert priors.UNIFORM_RATE_WEIGHT < rates.min() < 0.7
    assert rates.max() > 5
    assert set(priors.compute_relative_rates(load_prior("flat"), genome.reference, "chr2", sites)) == {1}


def test_gain_on_a_human_spectrum_exceeds_loss_on_a_uniform_spectrum(genome, tmp_path):
    def compute_mean_gain(spectrum):
        individual = plant_mosaics(genome, draw_person(genome), [0.08] * 400, spectrum=spectrum)
        alignments = simulate_alignments(genome, individual, 100, tmp_path)
        record_pairs = zip(*call_with_both_priors(alignments, tmp_path), strict=True)
        return np.mean(
            [compute_odds_gain(flat, human) for flat, human in record_pairs if flat.samples[0]["AD"][1] >= 4]
        )

    assert compute_mean_gain(Spectrum.of(HUMAN)) > -compute_mean_gain(Spectrum.of({})) > 0


@pytest.mark.parametrize("depth", [60, 200])
def test_prior_does_not_favor_deaminated_cpgs(genome, tmp_path, depth):
    alignments = simulate_deaminated_reads(genome, draw_person(genome), depth, 0.03, tmp_path / "damaged.bam")
    flat_records, human_records = call_with_both_priors(alignments, tmp_path)
    cpg_gains = [
        compute_odds_gain(flat, human)
        for flat, human in zip(flat_records, human_records, strict=True)
        if "CG" in human.info["CONTEXT"] and human.alleles in (("C", "T"), ("G", "A"))
    ]
    assert len(cpg_gains) > 100
    assert np.mean(np.array(cpg_gains) > 0.01) < 0.05
    assert count_passing(human_records) <= count_passing(flat_records) < 0.01 * len(cpg_gains)


def test_cpg_rate_is_capped_only_for_alleles_with_orientation_bias(genome):
    cpg_position = genome.fetch_bases("chr1").tobytes().index(bytes([C, G]), 10)
    sites = create_sites(np.full(4, cpg_position), np.full(4, T))
    sites["alt_count"] = [6, 6, 20, 6]
    sites["alt_f1r2"] = [0, 6, 1, 2]
    *biased_rates, unbiased_rate = priors.compute_relative_rates(
        load_prior(), genome.reference, "chr1", sites
    )
    assert biased_rates == [1, 1, 1]
    assert unbiased_rate > 4


def test_prior_does_not_favor_private_heterozygous_cpgs(genome, tmp_path):
    individual = plant_mosaics(genome, draw_person(genome), [0.5] * 600, spectrum=CPG_SPECTRUM)
    flat_records, human_records = call_with_both_priors(
        simulate_alignments(genome, individual, 40, tmp_path), tmp_path
    )
    cpg_gains = [
        compute_odds_gain(flat, human)
        for flat, human in zip(flat_records, human_records, strict=True)
        if human.info["RATE"] > 4
    ]
    assert len(cpg_gains) > 10
    assert max(cpg_gains) < 0.05
    assert count_passing(human_records) == 0


@given(
    st.floats(priors.UNIFORM_RATE_WEIGHT, 40),
    st.sampled_from([np.nan, 0, 1e-6, 1e-4, 9e-4]),
    st.sampled_from([1, 2]),
)
def test_no_rate_favors_a_mosaic_over_a_germline_variant(relative_rate, allele_frequency, ploidy):
    def compute_log_odds(rate, frequency):
        sites = create_sites(np.zeros(1), np.ones(1))
        sites["ploidy"] = ploidy
        site_priors = priors.compute_site_priors(
            sites, 1e-8, 2e-4, np.array([rate]), np.array([frequency]), np.zeros(1, bool)
        )
        log_priors = dict(zip(HYPOTHESIS_INDEXES, compute_log_priors(site_priors)[0], strict=True))
        return log_priors["mosaic"] - np.logaddexp(log_priors["heterozygous"], log_priors["homozygous"])

    baseline_log_odds = compute_log_odds(1.0, allele_frequency if allele_frequency == 0 else np.nan)
    assert compute_log_odds(relative_rate, allele_frequency) <= baseline_log_odds + 1e-9
