import csv
import re
from pathlib import Path

import numpy as np
import pysam
import pysam.bcftools
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smalti.alignment.variant_arrays import convert_allele_table, create_snvs, create_variants, format_alleles
from smalti.annotation.annotator import AnnotationPaths, Annotator
from smalti.annotation.normals import PANEL_COLUMNS
from smalti.core.errors import InputError
from smalti.genome.bases import encode_bases
from smalti.genome.reference import Reference
from smalti.io.candidates import read_candidates
from smalti.io.vcf_writer import write_vcf
from tests.support import write_fasta

SEQUENCE = "ACGT" * 25_000
INFO_LINES = [
    '##INFO=<ID=AF,Number=A,Type=Float,Description="">',
    '##INFO=<ID=AF_afr,Number=A,Type=Float,Description="">',
    '##INFO=<ID=MAF,Number=A,Type=Float,Description="">',
    '##INFO=<ID=AC,Number=A,Type=Integer,Description="">',
    '##INFO=<ID=AN,Number=1,Type=Integer,Description="">',
]
END_OF_FILE_BLOCK_SIZE = 28
SNV_SETS = st.sets(
    st.tuples(st.sampled_from([0, 4, 8, 12, 16_380, 16_384, 40_000, 99_996]), st.sampled_from("CGT")),
    min_size=1,
)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    fasta = tmp_path_factory.mktemp("annotate") / "ref.fa"
    return Reference(write_fasta(fasta, {"chr1": SEQUENCE, "chr2": "ACGT"}))


def write_catalog(path, records, contig="1", info_lines=INFO_LINES):
    write_vcf(path, {contig: len(SEQUENCE)}, info_lines, [(contig, *record) for record in records])
    return path


def annotate_snvs(annotator, snvs, contig="chr1"):
    """Annotate pairs of 0-based position and ALT base."""
    positions = np.array([position for position, _ in snvs], np.int64)
    ref_codes = encode_bases("".join(SEQUENCE[position] for position in positions))
    return annotator.annotate_variants(
        contig, create_snvs(positions, ref_codes, encode_bases("".join(alt for _, alt in snvs)))
    )


@pytest.mark.parametrize("snvs", [[], [(0, "T"), (99_999, "A")]])
def test_columns_are_empty_without_resources(reference, snvs):
    columns = annotate_snvs(Annotator(AnnotationPaths(), reference), snvs)
    assert {name: len(column) for name, column in columns.items()} == dict.fromkeys(
        [
            "population_af",
            "repeat",
            "segdup",
            "bundled_segdup",
            "homopolymer",
            "dinucleotide",
            "gene",
            "region",
            *PANEL_COLUMNS,
        ],
        len(snvs),
    )
    assert np.isnan(columns.pop("population_af")).all()
    assert not any(any(column) for column in columns.values())


@pytest.mark.parametrize("file_format", ["tbi", "csi", "bcf"])
def test_frequency_is_matched_by_allele(tmp_path, reference, file_format):
    records = [
        (0, "A", "C,G", "MAF=0.9,0.9;AF_afr=0.8,0.8;AF=0.25,1e-05"),
        (4, "ACG", "A,TCG", "AF=0.5,0.125"),
        (8, "a", "c", "AC=1;AN=8"),
        (12, "A", "C", "AF=.;AC=0;AN=0"),
        (16, "A", "AC", "AF=0.5"),
        (16, "A", "G", "AF=0.75"),
        (49_999, "TAC", "TGC", "AF=0.375"),
        (90_000, "A", "T", "AF=1"),
    ]
    path = write_catalog(tmp_path / "af.vcf.gz", records)
    if file_format != "tbi":
        Path(f"{path}.tbi").unlink()
        if file_format == "bcf":
            pysam.bcftools.view("-Ob", "-o", str(tmp_path / "af.bcf"), str(path), catch_stdout=False)
            path = tmp_path / "af.bcf"
        pysam.bcftools.index(str(path))
    expected = {(0, "C"): 0.25, (0, "G"): 1e-5, (0, "T"): 0, (4, "T"): 0.125, (5, "T"): 0, (8, "C"): 0.125}
    expected |= {(12, "C"): 0, (16, "C"): 0, (16, "G"): 0.75, (50_000, "G"): 0.375}
    expected |= {(90_000, "T"): 1, (99_999, "A"): 0}

    annotator = Annotator(AnnotationPaths(population=[path]), reference)

    assert annotate_snvs(annotator, expected)["population_af"] == pytest.approx(list(expected.values()))
    assert np.isnan(annotate_snvs(annotator, [(0, "C")], "chr2")["population_af"]).all()


@given(SNV_SETS, SNV_SETS, st.sampled_from([0, 700_000]))
def test_frequencies_match_a_dictionary_at_any_line_length(
    reference, known_snvs, queried_snvs, padding_length
):
    frequencies = {snv: rank / 32 for rank, snv in enumerate(sorted(known_snvs), start=1)}
    records = [
        (position, "A", alt, f"AF={frequency};{'x' * padding_length}")
        for (position, alt), frequency in frequencies.items()
    ]
    path = write_catalog(reference.path.with_name("af.vcf.gz"), records)
    columns = annotate_snvs(Annotator(AnnotationPaths(population=[path]), reference), sorted(queried_snvs))
    assert list(columns["population_af"]) == [frequencies.get(snv, 0) for snv in sorted(queried_snvs)]


@pytest.mark.parametrize("resource", ["population", "normals"])
@pytest.mark.parametrize(
    ("defect", "message"),
    [
        ("missing file", "[Nn]o such file"),
        ("missing index", "index is missing"),
        ("truncated", "is truncated"),
        ("unknown contig", r"none of its contigs \(NC_1"),
        ("shifted positions", "REF differs .* another assembly"),
    ],
)
def test_unusable_vcf_is_rejected_on_construction(tmp_path, reference, resource, defect, message):
    shift = int(defect == "shifted positions")
    records = [(position + shift, "A", "T", "AF=0.1") for position in range(0, 80, 4)]
    path = write_catalog(tmp_path / "known.vcf.gz", records, "NC_1" if defect == "unknown contig" else "1")
    if defect == "truncated":
        path.write_bytes(path.read_bytes()[:-END_OF_FILE_BLOCK_SIZE])
    elif defect == "missing file":
        path.unlink()
    elif defect == "missing index":
        Path(f"{path}.tbi").unlink()
    with pytest.raises(InputError, match=f"known.vcf.gz: .*{message}"):
        Annotator(AnnotationPaths(**{resource: [path] if resource == "population" else path}), reference)


@pytest.mark.parametrize("names", [["a.vcf.gz", "b.vcf.gz", "c.vcf.gz"], ["*.vcf.gz*"]])
def test_population_is_the_union_of_its_files(tmp_path, reference, names):
    write_catalog(tmp_path / "a.vcf.gz", [(0, "A", "C", "AF=0.5"), (4, "A", "C", "AF=0.25")])
    write_catalog(tmp_path / "b.vcf.gz", [(0, "A", "C", "AF=0.125"), (8, "A", "C", "AF=0.75")])
    write_catalog(tmp_path / "c.vcf.gz", [(0, "A", "C", "AF=1")], contig="Y")
    annotator = Annotator(AnnotationPaths(population=[tmp_path / name for name in names]), reference)
    columns = annotate_snvs(annotator, [(position, "C") for position in (0, 4, 8, 12)])
    assert list(columns["population_af"]) == [0.5, 0.25, 0.75, 0]


def test_population_with_more_frequencies_than_alleles_is_malformed(tmp_path, reference):
    path = write_catalog(tmp_path / "a.vcf.gz", [(0, "A", "C", "AF=0.5,0.001")])
    with pytest.raises(InputError, match="malformed record"):
        annotate_snvs(Annotator(AnnotationPaths(population=[path]), reference), [(0, "C")])


def test_population_without_frequencies_is_rejected(tmp_path, reference):
    path = write_catalog(tmp_path / "a.vcf.gz", [(0, "A", "C", ".")], info_lines=[])
    with pytest.raises(InputError, match="neither INFO/AF nor AC and AN"):
        Annotator(AnnotationPaths(population=[path]), reference)


@pytest.mark.parametrize(("records", "expected_count"), [([], 0), ([(0, "A", "C", ".")], 1)])
def test_allele_of_a_panel_without_sample_counts_counts_once(tmp_path, reference, records, expected_count):
    annotator = Annotator(
        AnnotationPaths(normals=write_catalog(tmp_path / "panel.vcf.gz", records)), reference
    )
    assert annotate_snvs(annotator, [(0, "C")])["normals"] == [expected_count]


def test_mask_is_half_open_under_either_contig_alias(tmp_path, reference):
    (tmp_path / "repeats.bed").write_text("1\t10\t20\n")
    (tmp_path / "segdups.bed").write_text("chr1\t19\t21\n")
    resources = AnnotationPaths(repeats=[tmp_path / "repeats.bed"], segdups=[tmp_path / "segdups.bed"])
    columns = annotate_snvs(
        Annotator(resources, reference), [(position, "A") for position in (9, 10, 19, 20, 21)]
    )
    assert list(columns["repeat"]) == [0, 1, 1, 0, 0]
    assert list(columns["segdup"]) == [0, 0, 1, 1, 0]


@pytest.mark.parametrize(
    ("variant", "is_masked"),
    [
        ((7, "TA", "GG"), False),
        ((9, "CG", "TT"), True),
        ((6, "GTAC", "G"), False),
        ((6, "GTACG", "G"), True),
        ((19, "TA", "T"), False),
        ((8, "A", "AT"), False),
        ((9, "C", "CT"), True),
        ((19, "T", "TC"), True),
        ((4, SEQUENCE[4:26], "A"), True),
    ],
)
def test_mask_applies_to_the_changed_bases(tmp_path, reference, variant, is_masked):
    (tmp_path / "repeats.bed").write_text("1\t10\t20\n")
    annotator = Annotator(AnnotationPaths(repeats=[tmp_path / "repeats.bed"]), reference)
    position, ref, alt = variant
    assert annotator.annotate_variants("chr1", create_variants([position], [ref], [alt]))["repeat"] == [
        is_masked
    ]


@given(
    st.text("AC", min_size=8, max_size=30), st.text("AC", min_size=1, max_size=4), st.booleans(), st.data()
)
def test_indel_matches_every_record_of_its_haplotype(reference, repeat, inserted, is_insertion, data):
    sequence = f"GGT{repeat}TGGTG"
    gap_start = data.draw(st.integers(3, len(repeat)))
    gap_end = gap_start + (0 if is_insertion else len(inserted))
    inserted = inserted if is_insertion else ""
    left_padding, right_padding = data.draw(st.sampled_from([(1, 0), (0, 1), (3, 2)]))
    start = gap_start - left_padding
    ref = sequence[start : gap_end + right_padding]
    alt = sequence[start:gap_start] + inserted + sequence[gap_end : gap_end + right_padding]
    short_reference = Reference(write_fasta(reference.path.with_name("repeat.fa"), {"1": sequence}))
    path = reference.path.with_name("indels.vcf.gz")
    write_vcf(path, {"1": len(sequence)}, INFO_LINES, [("1", start, ref, f"{ref}TTT,{alt}", "AF=0.5,0.25")])
    variants = convert_allele_table(read_candidates(path, short_reference))
    absent_variant = create_variants([2], ["T"], ["TG"])

    annotator = Annotator(AnnotationPaths(population=[path]), short_reference)

    for variant in [*np.split(variants, 2), absent_variant]:
        inserted_bases = format_alleles(variant)[1][0].as_py()[1:]
        expected = 0 if variant is absent_variant else 0.5 if "TT" in inserted_bases else 0.25
        assert annotator.annotate_variants("1", variant)["population_af"] == [expected]


def test_mnv_has_the_frequency_of_its_record_or_of_its_rarest_snv(tmp_path, reference):
    records = [
        (0, "A", "T", "AF=0.5"),
        (1, "C", "A", "AF=0.25"),
        (2, "G", "A", "AF=0.375"),
        (7, "TACG", "TGGG", "AF=0.125"),
    ]
    annotator = Annotator(
        AnnotationPaths(population=[write_catalog(tmp_path / "af.vcf.gz", records)]), reference
    )
    variants = create_variants(
        [0, 0, 0, 8, 8], ["AC", "AC", "ACG", "AC", "A"], ["TA", "TT", "TCA", "GG", "G"]
    )
    assert annotator.annotate_variants("chr1", variants)["population_af"].tolist() == [
        0.25,
        0,
        0.375,
        0.125,
        0,
    ]


@given(st.lists(st.sampled_from(["A", "c", "AC", "ACAC", "GGG", "T", "NNNN"]), min_size=1, max_size=20))
def test_short_repeats_match_regular_expressions(reference, motifs):
    sequence = "".join(motifs)
    annotator = Annotator(
        AnnotationPaths(), Reference(write_fasta(reference.path.with_name("short.fa"), {"1": sequence}))
    )
    positions = np.arange(len(sequence))
    columns = annotator.annotate_variants(
        "1", create_snvs(positions, encode_bases(sequence), encode_bases(sequence))
    )
    for name, pattern, flank_length in (
        ("homopolymer", r"([ACGT])\1{3}", 4),
        ("dinucleotide", r"([ACGT]{2})\1{3}", 8),
    ):
        windows = (
            sequence[max(center - flank_length, 0) : center + flank_length + 1] for center in positions
        )
        assert list(columns[name]) == [bool(re.search(pattern, window.upper())) for window in windows]


def test_short_repeats_match_deepmosaic_output(real_data):
    annotator = Annotator(AnnotationPaths(), Reference(real_data / "formats/deepmosaic/ref.fa.gz"))
    with (real_data / "formats/deepmosaic/features.txt").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            positions = np.array([int(row["pos"]) - 1])
            columns = annotator.annotate_variants(
                row["chrom"], create_variants(positions, [row["ref"]], [row["alt"]])
            )
            assert columns["homopolymer"] == [int(row["homopolymer"])]
            assert columns["dinucleotide"] == [int(row["dinucluotide"])]


@pytest.mark.parametrize("name", ["gnomad_r2.1.1_chr22_40kb", "kg30x"])
def test_real_frequencies_match_pysam(real_data, name):
    directory = real_data / "population/kg30x_chr21_22"
    path = directory / f"{name}.vcf.gz"
    expected = {
        (record.start, record.ref, record.alts[0]): record.info.get("AF", [0])[0]
        for record in pysam.VariantFile(path).fetch("chr22")
        if record.alts[0].isalpha()
        and min(map(len, record.alleles)) == 1
        and sum(map(len, record.alleles)) < 50
    }
    positions, refs, alts = zip(*expected, strict=True)
    annotator = Annotator(AnnotationPaths(population=[path]), Reference(directory / "ref.fa.gz"))
    columns = annotator.annotate_variants("chr22", create_variants(positions, refs, alts))
    assert columns["population_af"] == pytest.approx(list(expected.values()))
