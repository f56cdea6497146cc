import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smalti.core.errors import InputError
from smalti.genome.assembly import AssemblyMismatchError
from smalti.genome.bases import decode_bases
from smalti.genome.reference import Reference
from smalti.genome.variants import VariantType
from smalti.io.vcf_header import FieldDefinition
from smalti.io.vcf_parser import check_vcf_assembly, parse_alleles
from tests.genome.plain_variants import classify_alleles, trim_alleles
from tests.support import write_fasta

ALLELES = st.text("AaCN", min_size=1, max_size=3)


def parse_lines(*lines, **options):
    text = np.frombuffer(bytearray("".join(f"{line}\n" for line in lines), "utf-8"), np.uint8)
    alleles, _ = parse_alleles("test.vcf", text, **options)
    return alleles


@given(
    st.floats(-1e30, 1e30).filter(lambda number: number == 0 or abs(number) > 1e-30),
    st.sampled_from(["", ".3f", "+.2E"]),
)
def test_numbers_match_python_float(number, format_specification):
    text = format(number, format_specification)
    alleles = parse_lines(f"1\t1\t.\tA\tG\t.\t.\tXAF=7;AF_x=8;AF={text};Z=1", info_keys=["AF"])
    assert alleles.info_values.item() == pytest.approx(float(text), rel=1e-14, abs=0)


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        ("X=1,2", [1, 2]),
        ("X=5", [5, 5]),
        ("X=.,2", [np.nan, 2]),
        ("X=NaN,-Inf", [np.nan, -np.inf]),
        ("X=", [np.nan, np.nan]),
        ("X;Y=1", [np.nan, np.nan]),
        (".\tX=1", [np.nan, np.nan]),
    ],
)
def test_info_list_is_distributed_over_the_alleles(info, expected):
    alleles = parse_lines(f"1\t1\t.\tA\tG,T\t.\t.\t{info}", info_keys=["X"])
    np.testing.assert_equal(alleles.info_values.ravel(), expected)


@pytest.mark.parametrize(("number", "values", "expected"), [("R", "9,1,2", [1, 2]), ("A", ".", [np.nan] * 2)])
def test_declared_number_selects_the_values(number, values, expected):
    fields = {"X": FieldDefinition(number, "Float", "")}
    alleles = parse_lines(f"1\t1\t.\tA\tG,T\t.\t.\tX={values}", info_keys=["X"], info_fields=fields)
    np.testing.assert_equal(alleles.info_values.ravel(), expected)


@pytest.mark.parametrize(
    ("number", "values"),
    [("A", "1,2,3"), ("A", "1"), (".", "1,2,3"), (".", "1"), ("R", "1,2"), ("1", "1,2,3,4")],
)
def test_list_of_another_length_is_malformed(number, values):
    fields = {"AF": FieldDefinition(number, "Float", "")}
    with pytest.raises(InputError, match="as many values in INFO/AF"):
        parse_lines(f"1\t1\t.\tA\tG,T\t.\t.\tAF={values}", info_keys=["AF"], info_fields=fields)


def test_only_single_base_substitutions_are_snvs():
    alleles = parse_lines("1\t1\t.\tAT\tGT,A,GC,AT,*,<*>,AC\t.\t.\t.", "1\t2\t.\tc\tt,R,.\t.\t.\t.")
    assert decode_bases(alleles.alt) == "GNNNNNC" + "TNN"


@given(st.lists(st.tuples(ALLELES, st.lists(ALLELES, min_size=1, max_size=8)), min_size=1, max_size=20))
def test_snvs_match_the_plain_normalizer(records):
    expected = []
    for ref, alts in records:
        for alt in alts:
            if classify_alleles(ref.upper(), alt.upper()) == VariantType.SNV:
                position, ref_base, alt_base = trim_alleles(9, ref.upper(), alt.upper())
                expected.append((position, ref_base, "N" if ref_base == "N" else alt_base))
            else:
                expected.append((9, ref[0].upper(), "N"))
    alleles = parse_lines(*(f"1\t10\t.\t{ref}\t{','.join(alts)}\t.\t.\t." for ref, alts in records))
    assert (
        list(zip(alleles.position, decode_bases(alleles.ref), decode_bases(alleles.alt), strict=True))
        == expected
    )


def test_genotypes_of_any_ploidy_are_counted_by_group():
    alts = ",".join(["G"] + ["A" + "T" * length for length in range(1, 11)])
    line = f"1\t1\t.\tA\t{alts}\t.\t.\t.\tGT:AD\t0|1:3,4\t1\t./11\t.\t1/1/11:."
    counts = parse_lines(line, sample_groups=np.array([0, 0, 0, 1, 1])).genotype_counts
    assert counts[[0, 1, 10]].tolist() == [
        [[2, 4, 2], [2, 3, 1]],
        [[0, 4, 0], [0, 3, 0]],
        [[1, 4, 1], [1, 3, 1]],
    ]


@pytest.mark.parametrize(
    "line", ["1\t5\t.\tA\tG", "1 5 . A G . . .", "1\t5e3\t.\tA\tG\t.\t.\t.", "1\t\t.\tA\tG\t.\t.\t."]
)
def test_error_quotes_the_malformed_record(line):
    with pytest.raises(InputError, match=r"test\.vcf: malformed record") as error:
        parse_lines("1\t1\t.\tA\tG\t.\t.\t.", line)
    assert str(error.value).endswith(f"found {line!r}")


@pytest.mark.parametrize("genotypes", ["0/1", "0/1\t0/1\t0/1", "0/1\t0/2"])
def test_record_requires_one_genotype_for_each_sample(genotypes):
    with pytest.raises(InputError, match="genotypes of the record's alleles for 2 samples"):
        parse_lines(f"1\t1\t.\tA\tG\t.\t.\t.\tGT\t{genotypes}", sample_groups=np.zeros(2))


def test_assembly_check_compares_the_first_records(tmp_path):
    path = tmp_path / "cohort.vcf"
    path.write_text("".join(f"1\t{position}\t.\tA\tG\t.\t.\t.\n" for position in range(1, 41)))
    check_vcf_assembly(path, Reference(write_fasta(tmp_path / "same.fa", {"chr1": "A" * 40})))
    with pytest.raises(AssemblyMismatchError, match="at 30 of 40 sites"):
        check_vcf_assembly(path, Reference(write_fasta(tmp_path / "other.fa", {"chr1": "ACGT" * 10})))
