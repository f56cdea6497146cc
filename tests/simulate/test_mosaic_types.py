"""Random indels and MNVs, and their simulation as mosaics."""

import numpy as np
import pyarrow as pa
import pytest

from smalti.alignment.alignments import Alignments
from smalti.alignment.random_variants import draw_variants
from smalti.alignment.sites import convert_to_sites, count_fragments
from smalti.alignment.variant_arrays import convert_allele_table, format_alleles, get_length_changes
from smalti.alignment.window import build_window
from smalti.genome.bases import decode_bases
from smalti.genome.variants import VariantType, build_variant_table, left_align_variants
from smalti.simulate.genome import make_genome
from smalti.simulate.people import draw_person, plant_mosaics, truth
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library

LENGTH = 100_000


@pytest.fixture(scope="module")
def genome(tmp_path_factory):
    return make_genome(tmp_path_factory.mktemp("types") / "ref.fa", {"chr1": LENGTH}, seed=2)


def list_mosaics(genome, individual):
    table = truth(genome, individual)
    return table.filter(np.array(table["label"]) == "mosaic")


@pytest.mark.parametrize("variant_type", [VariantType.MNV, VariantType.INSERTION, VariantType.DELETION])
def test_random_variants_are_normalized_eligible_and_disjoint(genome, variant_type):
    bases = genome.fetch_bases("chr1")
    is_eligible = np.arange(LENGTH) % 1000 < 700
    variants = draw_variants(bases, 0, is_eligible, 500, variant_type, np.random.default_rng(0))
    table = build_variant_table(pa.repeat("chr1", 500), variants["pos"], *format_alleles(variants))
    assert table["start"].to_pylist() == variants["pos"].tolist()
    assert left_align_variants(table, genome.reference) == table
    assert set(table["type"].to_pylist()) == {variant_type}
    assert (table["end"].to_numpy()[:-1] <= variants["pos"][1:]).all()
    for row in table.to_pylist():
        assert decode_bases(bases[row["start"] : row["end"]]) == row["ref"]
        assert is_eligible[row["start"] : row["end"]].all()


def test_random_indels_are_mostly_short_deletions(genome):
    indels = draw_variants(
        genome.fetch_bases("chr1"), 0, np.ones(LENGTH, bool), 800, None, np.random.default_rng(0)
    )
    length_changes = get_length_changes(indels)
    assert np.mean(length_changes < 0) == pytest.approx(0.6, abs=0.06)
    assert np.mean(abs(length_changes) <= 4) == pytest.approx(0.77, abs=0.06)
    assert 40 < abs(length_changes).max() <= 50


def test_other_types_leave_the_snvs_unchanged(genome):
    person = draw_person(genome)
    snvs = list_mosaics(genome, plant_mosaics(genome, person, [0.1] * 20)).to_pylist()
    individual = plant_mosaics(
        genome, person, [0.1] * 20, indel_fractions=[0.2] * 30, mnv_fractions=[0.3] * 10
    )
    mosaics = list_mosaics(genome, individual).to_pylist()
    assert [row for row in mosaics if row["fraction"] == 0.1] == snvs
    assert [row["fraction"] for row in mosaics if len(row["ref"]) != len(row["alt"])] == [0.2] * 30
    assert [row["fraction"] for row in mosaics if len(row["ref"]) == len(row["alt"]) > 1] == [0.3] * 10


@pytest.mark.parametrize("keyword", ["indel_fractions", "mnv_fractions"])
def test_simulated_reads_carry_the_true_alleles_at_their_vaf(genome, tmp_path, keyword):
    individual = plant_mosaics(genome, draw_person(genome), [], **{keyword: [0.25] * 100})
    simulate_reads(genome, individual, Library(depth=60), tmp_path / "reads.bam")
    (batch,) = Alignments(tmp_path / "reads.bam", genome.reference).read_batches(
        "chr1", np.array([[0, LENGTH]])
    )
    sites = convert_to_sites(convert_allele_table(list_mosaics(genome, individual)))
    count_fragments(build_window(batch, genome.reference), sites)
    assert sites["alt_count"].sum() / sites["depth"].sum() == pytest.approx(0.25, abs=0.02)
    assert np.mean(sites["alt_count"] >= 3) > 0.95


def test_dense_mosaics_have_distinct_positions_and_a_sorted_truth_set(genome):
    individual = plant_mosaics(genome, draw_person(genome), [0.1] * 2000, indel_fractions=[0.2] * 1000)
    positions = individual.mosaics["chr1"]["pos"]
    assert len(np.unique(positions)) == 3000
    assert np.all(np.diff(truth(genome, individual)["pos"]) >= 0)
