"""Simulated genomes, spectra, cohorts and individuals."""

import re

import numpy as np
import pysam
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smalti.core.errors import InputError
from smalti.genome.bases import decode_bases, encode_bases, reverse_complement
from smalti.simulate.cohort import write_cohort
from smalti.simulate.genome import make_genome
from smalti.simulate.people import draw_person, plant_mosaics, truth, write_population
from smalti.simulate.spectrum import Spectrum
from smalti.simulate.variants import create_indels, find_tandem_repeats
from tests.simulate.support import list_true_snvs

REPETITIVE_SEQUENCES = st.lists(
    st.tuples(st.text("ACGTN", min_size=1, max_size=9), st.integers(1, 9)), min_size=1, max_size=6
).map(lambda repeats: "".join(unit * copy_count for unit, copy_count in repeats))


@pytest.fixture(scope="module")
def megabase_genome(tmp_path_factory):
    return make_genome(tmp_path_factory.mktemp("megabase") / "ref.fa", {"1": 1_000_000}, seed=3)


@given(REPETITIVE_SEQUENCES)
def test_tandem_repeats_match_a_brute_force_search(sequence):
    expected = {}
    for period in range(40, 0, -1):
        base_pairs = zip(sequence, sequence[period:], strict=False)
        match_string = "".join(
            "=" if base == shifted_base != "N" else " " for base, shifted_base in base_pairs
        )
        for run in re.finditer("=" * max(7, period) + "+", match_string):
            expected[run.start()] = period, len(run[0]) + period
    repeats = find_tandem_repeats(encode_bases(sequence), np.array([[0, len(sequence)]]))
    assert {start: (period, length) for start, period, length in zip(*repeats, strict=True)} == expected


@given(REPETITIVE_SEQUENCES.map(lambda sequence: sequence.replace("N", "A") + "CGT"), st.data())
def test_deletion_is_left_aligned_and_records_its_equivalent_positions(sequence, data):
    length = data.draw(st.integers(1, 3))
    position = data.draw(st.integers(0, len(sequence) - length))
    haplotypes = [
        sequence[:start] + sequence[start + length :] for start in range(len(sequence) - length + 1)
    ]
    equivalent_positions = [
        start for start, haplotype in enumerate(haplotypes) if haplotype == haplotypes[position]
    ]
    (deletion,) = create_indels(encode_bases(sequence), np.array([position]), np.array([-length]))
    assert deletion["pos"] == min(equivalent_positions)
    assert deletion["pos"] + deletion["max_shift"] == max(equivalent_positions)


def test_spectrum_patterns_apply_to_both_strands_and_multiply():
    rates = Spectrum.of({"C>T": 2, "GT[C>T]A": 3}).rates

    def get_rate(context, alt):
        return rates[(*encode_bases(context), *encode_bases(alt))]

    assert get_rate("GTCAC", "T") == get_rate(reverse_complement("GTCAC"), "A") == 6
    assert get_rate("ATCAC", "T") == get_rate("TTGTT", "A") == 2
    assert (get_rate("GTCAC", "A"), get_rate("GTCAC", "C")) == (1, 0)


def test_cohort_has_the_rates_of_its_spectrum(tmp_path, megabase_genome):
    vcf = tmp_path / "cohort.vcf.gz"
    write_cohort(megabase_genome, vcf, Spectrum.of({"N[C>T]G": 10, "TT[A>T]AA": 5}), per_base=0.04)
    sequence = decode_bases(megabase_genome.fetch_bases("1"))
    records = list(pysam.VariantFile(vcf).fetch("1"))
    assert all(sequence[record.start] == record.ref == record.info["AA"] for record in records)
    assert all(0 < record.info["AF"][0] <= 0.5 for record in records)
    alleles = {(record.start, record.alts[0]) for record in records}
    assert len(alleles) == len(records)

    def measure_rate(pattern, alt):
        return np.mean([(match.start(), alt) in alleles for match in re.finditer(pattern, sequence)])

    assert measure_rate("C(?=G)", "T") / measure_rate("C(?=A)", "T") == pytest.approx(10, rel=0.15)
    assert measure_rate("(?<=TT)T(?=AA)", "A") / measure_rate("A(?=C)", "T") == pytest.approx(5, rel=0.3)


def test_composition_and_variation_resemble_the_human_genome(megabase_genome):
    sequence = decode_bases(megabase_genome.fetch_bases("1"))
    assert (sequence.count("C") + sequence.count("G")) / len(sequence) == pytest.approx(0.41, abs=0.02)
    assert sequence.count("CG") / len(sequence) == pytest.approx(0.01, abs=0.004)
    individual = draw_person(megabase_genome)
    snvs = list_true_snvs(megabase_genome, individual)
    transition_fraction = np.mean([{snv["ref"], snv["alt"]} in ({"A", "G"}, {"C", "T"}) for snv in snvs])
    indel_fraction = 1 - len(snvs) / len(truth(megabase_genome, individual))
    assert sum(snv["label"] == "heterozygous" for snv in snvs) == pytest.approx(1000, rel=0.2)
    assert transition_fraction / (1 - transition_fraction) == pytest.approx(2.2, abs=0.4)
    assert 0.08 < indel_fraction < 0.2


def test_population_vcf_lists_germline_variants_but_not_mosaics(tmp_path, genome, individual):
    vcf = tmp_path / "population.vcf.gz"
    write_population(genome, vcf)
    alleles = {(record.contig, record.start, *record.alleles) for record in pysam.VariantFile(vcf)}
    rows = truth(genome, individual).to_pylist()
    is_listed = np.array([(row["contig"], row["pos"], row["ref"], row["alt"]) in alleles for row in rows])
    is_mosaic = np.array([row["label"] == "mosaic" for row in rows])
    assert is_listed[~is_mosaic].mean() > 0.95
    assert is_listed[is_mosaic].mean() < 0.05


def test_tissues_share_mosaic_sites_that_follow_the_spectrum(genome):
    def draw_mosaic_sites(vafs):
        tissue = plant_mosaics(genome, draw_person(genome), vafs, spectrum=Spectrum.of({"T[C>G]A": 1e6}))
        return {
            (snv["contig"], snv["pos"]) for snv in list_true_snvs(genome, tissue) if snv["label"] == "mosaic"
        }

    first_sites = draw_mosaic_sites([0.1] * 20)
    second_sites = draw_mosaic_sites([0.3, 0] * 10)
    assert (len(first_sites), len(second_sites)) == (20, 10)
    assert second_sites < first_sites
    contexts = {
        decode_bases(genome.fetch_bases(contig)[position - 1 : position + 2])
        for contig, position in first_sites
    }
    assert contexts == {"TCA", "TGA"}


@pytest.mark.parametrize(("vafs", "message"), [([0.6], "0.5"), ([np.nan], "0.5"), ([0.1] * 9000, "too few")])
def test_invalid_mosaics_are_rejected(genome, individual, vafs, message):
    with pytest.raises(InputError, match=message):
        plant_mosaics(genome, individual, vafs)
