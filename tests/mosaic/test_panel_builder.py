import numpy as np
import pytest

from smalti.alignment.variant_arrays import create_variants
from smalti.annotation.normals import PanelOfNormals
from smalti.core.errors import InputError
from smalti.genome.reference import Reference
from smalti.io.vcf_writer import write_vcf
from smalti.mosaic.panel_builder import build_panel
from tests.support import write_fasta

SEQUENCE = "ACGT" * 10
FORMAT_LINES = [
    '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="">',
    '##FORMAT=<ID=AD,Number=R,Type=Integer,Description="">',
]


def write_calls(directory, sample, calls, contig_length=40):
    path = directory / f"{sample}.vcf.gz"
    records = [("1", position, ref, alt, f".\tDP:AD\t.:{depths}") for position, ref, alt, depths in calls]
    write_vcf(path, {"1": contig_length}, FORMAT_LINES, records, sample)
    return path


def open_panel(path):
    return PanelOfNormals(path, Reference(write_fasta(path.with_name("ref.fa"), {"chr1": SEQUENCE})))


@pytest.mark.parametrize(("min_samples", "expected"), [(None, [3, 0, 0, 0, 2, 2]), (1, [3, 1, 0, 1, 2, 2])])
def test_panel_counts_the_samples_that_support_each_allele(tmp_path, min_samples, expected):
    shared_snv = (0, "A", "C", "90,2")
    indel = (20, "AC", "A", "90,9")
    calls_by_sample = {
        "a": [shared_snv, (0, "A", "G", "90,5"), (4, "A", "T", "90,1"), (11, "T", "G", "9,12"), indel],
        "b": [shared_snv, (4, "A", "T", "."), (8, "A", "T", "9,3"), (8, "A", "T", "9,3"), indel],
        "c": [shared_snv, (10, "GTA", "GGA", "9,2")],
        "d": [],
    }
    paths = [write_calls(tmp_path, sample, calls) for sample, calls in calls_by_sample.items()]

    assert build_panel(paths, tmp_path / "panel.vcf.gz", min_samples) == np.count_nonzero(expected)

    panel = open_panel(tmp_path / "panel.vcf.gz")
    variants = create_variants([0, 0, 4, 8, 11, 20], [*"AAAAT", "AC"], [*"CGTTG", "A"])
    assert panel.look_up_variants("chr1", variants)[:, 0].tolist() == expected


@pytest.mark.parametrize(("error_rate", "cv2"), [(3e-4, 0), (5e-3, 0), (5e-3, 1)])
def test_error_model_is_recovered_without_the_records_of_single_fragments(tmp_path, error_rate, cv2):
    rng = np.random.default_rng(0)
    positions = np.arange(0, 40, 4)
    paths = []
    for sample, depth in enumerate([2000, 6000] * 20):
        rates = error_rate * (rng.gamma(1 / cv2, cv2, len(positions)) if cv2 else np.ones(len(positions)))
        calls = [
            (position, "A", "C", f"{depth - alt_count},{alt_count}")
            for position, alt_count in zip(positions, rng.binomial(depth, rates), strict=True)
            if alt_count >= 2
        ]
        paths.append(write_calls(tmp_path, f"s{sample}", [*calls, (39, "T", "G", f"{depth - 2},2")]))
    build_panel(paths, tmp_path / "panel.vcf.gz")

    variants = create_variants(positions, ["A"] * len(positions), ["C"] * len(positions))
    _, *actual = open_panel(tmp_path / "panel.vcf.gz").look_up_variants("chr1", variants).mean(axis=0)

    assert actual == pytest.approx([error_rate, 0.25 + cv2, 160_000], rel=0.35)
    assert actual[0] == pytest.approx(error_rate, rel=0.12)


def test_empty_panel_is_valid(tmp_path):
    assert build_panel([write_calls(tmp_path, "a", [])], tmp_path / "panel.vcf.gz") == 0
    assert not open_panel(tmp_path / "panel.vcf.gz").has_contig("chr1")


def test_duplicate_sample_is_rejected(tmp_path):
    with pytest.raises(InputError, match="its sample, a, is also that of"):
        build_panel([write_calls(tmp_path, "a", [])] * 2, tmp_path / "panel.vcf.gz")
    assert not (tmp_path / "panel.vcf.gz").exists()


def test_calls_against_different_references_are_rejected(tmp_path):
    paths = [write_calls(tmp_path, "a", []), write_calls(tmp_path, "b", [], contig_length=41)]
    with pytest.raises(InputError, match=r"b\.vcf\.gz: 1 has 41 bases, but 40 in .*a\.vcf\.gz"):
        build_panel(paths, tmp_path / "panel.vcf.gz")
