import pysam
import pytest

from smalti.core.errors import InputError
from smalti.io.vcf_header import FieldDefinition, format_field_lines, format_header
from smalti.io.vcf_reader import VcfReader
from smalti.io.vcf_writer import get_sidecar_paths, open_vcf_writer, write_vcf


def test_header_round_trips(tmp_path):
    contig_lengths = {"chr1": 100, "decoy": None}
    fields = {"AD": FieldDefinition("R", "Integer", "Depth, where Number=2 <at least>")}
    header = format_header(
        contig_lengths, format_field_lines("FORMAT", fields), ["a b", "c"], [("sex", "male")]
    )
    with open_vcf_writer(tmp_path / "a.vcf", header, contig_lengths):
        pass

    parsed = VcfReader(tmp_path / "a.vcf").header

    assert (parsed.contig_lengths, parsed.format_fields, parsed.info_fields) == (contig_lengths, fields, {})
    assert parsed.samples == list(pysam.VariantFile(tmp_path / "a.vcf").header.samples) == ["a b", "c"]
    assert "##smalti_sex=male" in parsed.lines


@pytest.mark.parametrize(("contig_length", "index_suffix"), [(2**29, ".tbi"), (2**29 + 1, ".csi")])
def test_index_format_holds_the_last_base_of_the_contig(tmp_path, contig_length, index_suffix):
    last_position = contig_length - 1
    write_vcf(tmp_path / "a.vcf.gz", {"1": contig_length}, [], [("1", last_position, "A", "C", ".")])
    assert {path.name for path in tmp_path.iterdir()} == {"a.vcf.gz", f"a.vcf.gz{index_suffix}"}
    records = pysam.VariantFile(tmp_path / "a.vcf.gz").fetch("1", last_position, contig_length)
    assert [record.start for record in records] == [last_position]


def test_failure_leaves_no_file(tmp_path):
    with pytest.raises(KeyError), open_vcf_writer(tmp_path / "a.vcf.gz", format_header({}, []), {}):
        raise KeyError
    assert not list(tmp_path.iterdir())


def test_sidecar_paths_require_the_vcf_gz_suffix(tmp_path):
    assert get_sidecar_paths(tmp_path / "a.b.vcf.gz", ["_qc.json"]) == [tmp_path / "a.b_qc.json"]
    with pytest.raises(InputError, match=r"must end in \.vcf\.gz"):
        get_sidecar_paths("a.vcf", [".tsv"])
