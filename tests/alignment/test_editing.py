"""The in-memory read editor."""

import numpy as np
import pytest

from smalti.alignment.alignments import MARGIN, ReadBatch
from smalti.alignment.editing import apply_spike_ins, group_independent_sites, select_carrier_reads
from smalti.alignment.random_variants import draw_variants
from smalti.alignment.sites import convert_to_sites, count_fragments
from smalti.alignment.variant_arrays import create_variants
from smalti.alignment.window import build_window
from smalti.genome.reference import Reference
from smalti.genome.variants import VariantType
from tests.alignment.bams import BamBuilder, build_full_window, build_random_bam

SITE_POSITION = 1000
HETEROZYGOUS_POSITION = 985
F1R2_FLAGS = (99, 147)
VARIANT_NAMES = ["snv", "mnv", "insertion", "deletion"]


def create_spike_in(bam, vaf, name="snv", ploidy=2):
    base = bam.sequence[SITE_POSITION]
    ref, alt = {
        "snv": (base, bam.get_alt(SITE_POSITION)),
        "mnv": (
            bam.sequence[SITE_POSITION:][:2],
            bam.get_alt(SITE_POSITION) + bam.get_alt(SITE_POSITION + 1),
        ),
        "insertion": (base, base + "GATC" + bam.get_alt(SITE_POSITION)),
        "deletion": (bam.sequence[SITE_POSITION:][:13], base),
    }[name]
    sites = convert_to_sites(create_variants([SITE_POSITION], [ref], [alt]))
    sites["spike_in_vaf"] = vaf
    sites["ploidy"] = ploidy
    return sites


def measure_vaf(window, sites, seed):
    with apply_spike_ins(window, sites, seed) as edited_window:
        count_fragments(edited_window, sites)
    return sites["alt_count"][0] / sites["depth"][0]


def get_molecule(read):
    return min(read.reference_start, read.next_reference_start), abs(read.template_length)


def build_phased_reads(directory, marked_copy_count=0):
    """Build molecules with distinct ends, some duplicated. Those with odd starts have the germline ALT."""
    bam = BamBuilder(directory)
    for start in range(890, 980):
        substitutions = {HETEROZYGOUS_POSITION: bam.get_alt(HETEROZYGOUS_POSITION)} if start % 2 else {}
        for mate_offset in range(20, 60, 4):
            copy_count = 2 if mate_offset == 20 else 1
            for copy_index in range(copy_count + marked_copy_count):
                reads = bam.add_pair(start, start + mate_offset, substitutions)
                for read, flag in zip(reads, F1R2_FLAGS, strict=True):
                    read.flag = flag
                    read.is_duplicate = copy_index >= copy_count
    return bam, build_full_window(bam)


@pytest.fixture(scope="module")
def phased_reads(tmp_path_factory):
    return build_phased_reads(tmp_path_factory.mktemp("phased"))


@pytest.mark.parametrize("name", VARIANT_NAMES)
@pytest.mark.parametrize("marked_copy_count", [0, 2])
def test_carriers_are_whole_molecules_of_one_haplotype(tmp_path, name, marked_copy_count):
    bam, window = build_phased_reads(tmp_path, marked_copy_count)
    sites = create_spike_in(bam, 0.2, name)
    first_changed_position = SITE_POSITION + (name in ("insertion", "deletion"))
    for seed in range(3):
        read_indexes, _ = select_carrier_reads(window, sites, seed)
        molecules = {get_molecule(bam.reads[read_index]) for read_index in read_indexes}
        assert len({start % 2 for start, _ in molecules}) == 1
        assert read_indexes.tolist() == [
            read_index
            for read_index, read in enumerate(bam.reads)
            if get_molecule(read) in molecules
            and read.reference_start < SITE_POSITION + int(sites["ref_length"][0])
            and read.reference_end > first_changed_position
        ]


@pytest.mark.parametrize("name", VARIANT_NAMES)
@pytest.mark.parametrize("ploidy", [1, 2])
def test_mean_edited_vaf_equals_requested_vaf(phased_reads, name, ploidy):
    bam, window = phased_reads
    vafs = [measure_vaf(window, create_spike_in(bam, 0.05, name, ploidy), seed) for seed in range(30)]
    assert np.mean(vafs) == pytest.approx(0.05, rel=0.1)


def test_amplicon_fragments_are_edited_independently(tmp_path):
    bam = BamBuilder(tmp_path)
    for _ in range(500):
        bam.add_pair(950, 980)
    assert 0.06 < measure_vaf(build_full_window(bam), create_spike_in(bam, 0.1), 0) < 0.14


@pytest.mark.parametrize("variant_type", [VariantType.SNV, VariantType.MNV, None])
@pytest.mark.parametrize("seed", range(4))
def test_edited_window_is_consistent_and_original_is_restored(tmp_path, variant_type, seed):
    bam = build_random_bam(tmp_path, seed, fragment_count=400)
    window = build_full_window(bam)
    base_count = (window.reads.records["base_offset"] + window.reads.records["length"]).max()
    arrays = (
        window.coverage,
        window.reads.records,
        window.reads.bases[:base_count],
        window.reads.qualities[:base_count],
    )
    original_arrays = [array.copy() for array in arrays]
    rng = np.random.default_rng(seed)
    is_eligible = np.ones(len(window.reference), bool)
    sites = convert_to_sites(
        draw_variants(window.reference, window.start, is_eligible, 25, variant_type, rng)
    )
    sites["spike_in_vaf"] = 0.4
    sites["ploidy"] = 2

    with apply_spike_ins(window, sites, seed) as edited_window:
        reads = edited_window.reads
        batch_bounds = (window.start + MARGIN, window.start + len(window.reference) - MARGIN - 1)
        rebuilt_window = build_window(
            ReadBatch(bam.contig, *batch_bounds, reads, False), Reference(bam.fasta)
        )
        assert (edited_window.coverage == rebuilt_window.coverage).all()
        assert (edited_window.coverage != original_arrays[0]).any()
        records = reads.records
        assert (np.diff(records["start"]) >= 0).all()
        assert (records["max_end"] == np.maximum.accumulate(records["end"])).all()
        paired_records = records[records["mate"] >= 0]
        assert (records["name"][paired_records["mate"]] == paired_records["name"]).all()
    for array, original_array in zip(arrays, original_arrays, strict=True):
        assert (array == original_array).all()


def test_indel_edit_copies_only_the_nearby_records(tmp_path):
    bam = BamBuilder(tmp_path)
    for start in range(100, len(bam.sequence) - 200, 5):
        bam.add_pair(start, start + 40)
    window = build_full_window(bam)
    records = window.reads.records
    with apply_spike_ins(window, create_spike_in(bam, 0.3, "deletion"), 0) as edited_window:
        names = set(edited_window.reads.records["name"])
    is_near = (records["end"] > SITE_POSITION - MARGIN) & (records["start"] <= SITE_POSITION + MARGIN)
    assert set(records["name"][is_near]) <= names < set(records["name"])


def test_sites_in_one_group_are_more_than_margin_apart():
    positions = np.sort(np.random.default_rng(0).integers(0, 20_000, 200))
    groups = list(group_independent_sites(positions))
    assert sorted(np.concatenate(groups)) == list(range(200))
    assert all((np.diff(positions[group]) > MARGIN).all() for group in groups)
