import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smalti.genome.reference import Reference
from smalti.genome.variants import (
    VARIANT_SCHEMA,
    Variant,
    VariantType,
    build_variant_table,
    left_align_variants,
    pack_snv_keys,
    standardize_alleles,
)
from tests.genome.plain_variants import classify_alleles, trim_alleles
from tests.support import write_fasta

SEQUENCE = "AAAC" + "G" + "CA" * 50 + "TTTTGAGAGC"
ALLELES = st.text("AC", min_size=1, max_size=5)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return Reference(write_fasta(tmp_path_factory.mktemp("variants") / "ref.fa", {"chr1": SEQUENCE}))


def build_table(variants):
    contigs, starts, refs, alts = zip(*variants, strict=True)
    return build_variant_table(pa.array(contigs), np.array(starts), pa.array(refs), pa.array(alts))


def normalize_variants(variants, reference):
    table = left_align_variants(build_table(variants), reference)
    assert table.schema == VARIANT_SCHEMA
    assert all(row["end"] == row["start"] + len(row["ref"]) for row in table.to_pylist())
    return [Variant(**row) for row in table.select(Variant._fields).to_pylist()]


def apply_variant(variant):
    assert SEQUENCE.startswith(variant.ref, variant.start)
    return SEQUENCE[: variant.start] + variant.alt + SEQUENCE[variant.start + len(variant.ref) :]


@pytest.mark.parametrize(
    ("ref", "alt", "expected"),
    [
        ("A", "G", (10, "A", "G", VariantType.SNV)),
        ("CAT", "CGT", (11, "A", "G", VariantType.SNV)),
        ("GCAT", "GTAC", (11, "CAT", "TAC", VariantType.MNV)),
        ("CT", "CAT", (10, "C", "CA", VariantType.INSERTION)),
        ("T", "AT", (10, "T", "AT", VariantType.INSERTION)),
        ("GCAT", "GC", (11, "CAT", "C", VariantType.DELETION)),
        ("CAT", "GG", (10, "CAT", "GG", VariantType.COMPLEX)),
        ("C", "GG", (10, "C", "GG", VariantType.COMPLEX)),
        ("A", "<DEL>", (10, "A", "<DEL>", VariantType.SYMBOLIC)),
        ("A", "*", (10, "A", "*", VariantType.SYMBOLIC)),
        ("A", "A]chr1:5]", (10, "A", "A]chr1:5]", VariantType.SYMBOLIC)),
        ("A", ".", (10, "A", ".", VariantType.NO_CHANGE)),
        ("CA", "CA", (10, "CA", "CA", VariantType.NO_CHANGE)),
    ],
)
def test_variant_is_trimmed_and_typed(ref, alt, expected):
    (row,) = build_table([("1", 10, ref, alt)]).to_pylist()
    assert (row["start"], row["ref"], row["alt"], row["type"]) == expected


@given(st.lists(st.tuples(ALLELES, ALLELES), min_size=1, max_size=30))
def test_table_matches_the_plain_implementation(pairs):
    rows = build_table([("1", 7, ref, alt) for ref, alt in pairs]).to_pylist()
    expected = [(*trim_alleles(7, ref, alt), classify_alleles(ref, alt)) for ref, alt in pairs]
    assert [(row["start"], row["ref"], row["alt"], row["type"]) for row in rows] == expected


@settings(max_examples=200)
@given(st.integers(0, len(SEQUENCE) - 1), st.integers(1, 5), st.text("ACGT", max_size=4), st.integers(0, 3))
def test_normal_form_keeps_the_haplotype_and_is_unique(reference, start, ref_length, inserted, kept_length):
    ref = SEQUENCE[start : start + ref_length]
    variant = Variant("1", start, ref, ref[:kept_length] + inserted or "T")
    haplotype = apply_variant(variant)
    whole_contig_variant = Variant("1", 0, SEQUENCE, haplotype)

    normalized, expected = normalize_variants([variant, whole_contig_variant], reference)

    assert apply_variant(normalized) == haplotype
    assert normalized == expected or haplotype == SEQUENCE


def test_deletion_moves_to_the_start_of_a_long_repeat(reference):
    assert normalize_variants([("1", 102, "ACA", "A")], reference) == [Variant("1", 4, "GCA", "G")]


def test_indel_that_contradicts_the_reference_is_not_moved(reference):
    variants = [Variant("1", 50, "GG", "G"), Variant("unknown", 2, "AA", "A")]
    assert normalize_variants(variants, reference) == variants


@given(st.lists(st.tuples(st.integers(0, 1 << 40), st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_snv_keys_are_distinct_and_sort_as_the_snvs(snvs):
    positions, ref_codes, alt_codes = np.array(snvs).T
    keys = pack_snv_keys(positions, ref_codes.astype(np.uint8), alt_codes.astype(np.uint8))
    assert [snvs[index] for index in keys.argsort()] == sorted(snvs)
    assert len(set(keys.tolist())) == len(set(snvs))


def test_alleles_are_standardized_except_for_breakends():
    alleles = standardize_alleles(pa.array([" CgT", "", "a[chr1:5["]))
    assert alleles.to_pylist() == ["CGT", ".", "a[chr1:5["]
