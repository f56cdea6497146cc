"""Calling with a DeepMosaic checkpoint and its decision rule."""

from types import SimpleNamespace

import numpy as np
import pysam
import pytest
import torch
from efficientnet_pytorch import EfficientNet

from smalti.alignment.alignments import Alignments
from smalti.calling.config import CallingConfig, CallingResources
from smalti.calling.decision_rule import POSTERIOR_RULE
from smalti.calling.genotype import genotype_shards
from smalti.calling.genotyping.genotyper import CLASSES
from smalti.calling.profile import profile_sample
from smalti.calling.stages import call_sample, scan_shard, score_shard
from smalti.compat.deepmosaic.decision_rule import classify_sites
from smalti.compat.deepmosaic.features import DeepMosaicFeatures
from smalti.compat.deepmosaic.samplesheet import is_input_txt, read_input_txt
from smalti.compat.loader import genotype_with_recorded_rule, load_model
from smalti.core.errors import InputError
from smalti.genome.bases import BASE_SYMBOLS
from tests.calling.calls import run_mosaic
from tests.support import read_tsv


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A checkpoint in torch 1.4's format, like DeepMosaic's. It accepts most sites; its scores vary."""
    torch.manual_seed(0)
    module = EfficientNet.from_name("efficientnet-b0", num_classes=3, batch_norm_momentum=0)
    with torch.no_grad():
        module(torch.rand(2, 3, 200, 200) * (torch.rand(2, 1, 200, 1) < 0.5))
        module._fc.weight *= 0.05
        module._fc.bias[2] += 3
    path = tmp_path_factory.mktemp("checkpoint") / "efficientnet-b0_epoch_6.pt"
    torch.save(module.state_dict(), path, _use_new_zipfile_serialization=False)
    return SimpleNamespace(path=path, module=module.eval())


@pytest.mark.parametrize(
    ("probability", "vaf_lower", "vaf_upper", "depth_ratio", "is_masked", "expected_class"),
    [
        (0.61, 0.03, 0.09, 1.0, False, "mosaic"),
        (0.9, 0.4, 0.6, 1.7, False, "mosaic"),
        (0.59, 0.03, 0.09, 1.0, False, "artifact"),
        (0.9, 0.03, 0.09, 1.71, False, "artifact"),
        (0.9, 0.03, 0.09, 0.59, False, "artifact"),
        (0.9, 0.005, 0.09, 1.0, True, "artifact"),
        (0.5, 0.4, 0.6, 1.0, True, "heterozygous"),
        (0.5, 0.005, 0.09, 1.0, False, "reference_homozygous"),
        (0.9, 0.97, 0.995, 1.0, False, "alternative_homozygous"),
    ],
)
def test_decision_rule_classes(probability, vaf_lower, vaf_upper, depth_ratio, is_masked, expected_class):
    values = (0, vaf_lower, vaf_upper, depth_ratio, [1 - probability, 0, probability])
    features = DeepMosaicFeatures(*(np.array([value]) for value in values))
    assert CLASSES[classify_sites(features, np.array([is_masked]))[0]] == expected_class


def test_demo_reproduces_deepmosaic_prediction_table(demo_directory, checkpoint, tmp_path):
    run_mosaic(
        "call",
        demo_directory / "input.txt",
        fasta=demo_directory / "ref.fa.gz",
        model=checkpoint.path,
        out=tmp_path,
    )

    expected_rows = sorted(
        read_tsv(demo_directory / "final_predictions.txt"), key=lambda row: row["#sample_name"]
    )
    actual_rows = read_tsv(tmp_path / "final_predictions.txt")
    assert list(actual_rows[0]) == list(expected_rows[0])
    for actual, expected in zip(actual_rows, expected_rows, strict=True):
        for column in ("#sample_name", "sex", "variant", "homopolymer", "dinucluotide", "depth_fraction"):
            assert actual[column] == expected[column]
        for column in ("maf", "lower_CI", "upper_CI"):
            assert float(actual[column]) == pytest.approx(float(expected[column]), rel=1e-6)
        image = np.load(demo_directory / "matrices" / f"{actual['#sample_name']}-{actual['variant']}.npy")
        with torch.no_grad():
            logits = checkpoint.module(torch.tensor(image).permute(2, 0, 1)[None] / 255)
        actual_probabilities = [float(actual[column]) for column in ("score1", "score2", "score3")]
        assert actual_probabilities == pytest.approx(logits.softmax(1)[0].tolist(), rel=5e-5)
    assert np.ptp(np.log([float(row["score1"]) for row in actual_rows])) > 0.002
    assert [row["prediction"] for row in actual_rows] == [
        "mosaic",
        "alternative_homozygous",
        "mosaic",
        "artifact",
    ]
    records = [next(pysam.VariantFile(tmp_path / f"sample_{number}.vcf.gz")) for number in (1, 2, 3, 4)]
    assert [list(record.filter) for record in records] == [["PASS"], ["LowQual"], ["PASS"], ["AbnormalDepth"]]
    assert min(records[0].qual, records[2].qual) > max(records[1].qual, records[3].qual) > 0


def test_stages_match_single_pass_and_every_site_has_a_record(donor, checkpoint, tmp_path):
    variant = donor.mosaics[0]
    first_base = BASE_SYMBOLS[donor.reference.fetch("chr2", 0, 1)[0]]
    (tmp_path / "sites.vcf").write_text(
        f"{variant['contig']}\t{variant['pos'] + 1}\t.\t{variant['ref']}\t{variant['alt']}\n"
        f"chr2\t1\t.\t{first_base}\t{'C' if first_base == 'A' else 'A'}\n"
        "chr2\t50000\t.\tAC\tA\n"
    )
    alignments = Alignments(donor.reads, donor.reference)
    model = load_model(checkpoint.path)
    profile = profile_sample(alignments, candidates=tmp_path / "sites.vcf")
    resources = CallingResources(donor.reference, CallingConfig(rates="flat"))
    sites_path = tmp_path / "sites.parquet"
    scored_path = tmp_path / "scored.parquet"
    call_sample(alignments, profile, model, resources, tmp_path / "single.vcf.gz")
    scan_shard(alignments, profile, model, (1, 1), sites_path)
    score_shard(sites_path, model, scored_path, threads=2)
    genotype_with_recorded_rule(profile, [scored_path], resources, tmp_path / "staged.vcf.gz")

    for suffix in (".vcf.gz", ".predictions.tsv"):
        assert (tmp_path / f"single{suffix}").read_bytes() == (tmp_path / f"staged{suffix}").read_bytes()
    assert len(list(pysam.VariantFile(tmp_path / "single.vcf.gz"))) == 3
    assert read_tsv(tmp_path / "single.predictions.tsv")[0]["prediction"] == "mosaic"
    with pytest.raises(InputError, match="is encoded as rgb-1, but the model needs contrast-1"):
        score_shard(sites_path, load_model(), tmp_path / "mismatched.parquet")
    with pytest.raises(InputError, match="unknown decision rule"):
        genotype_shards(profile, [scored_path], resources, tmp_path / "mismatched.vcf.gz", [POSTERIOR_RULE])


class FileCreatingPickle:
    """An object that creates a file when an unrestricted unpickler loads it."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("is_zip_format", [True, False])
def test_checkpoint_cannot_run_code(tmp_path, is_zip_format):
    state_dict = {"_fc.weight": FileCreatingPickle(tmp_path / "marker")}
    torch.save(state_dict, tmp_path / "model.pt", _use_new_zipfile_serialization=is_zip_format)
    with pytest.raises(InputError, match="could run code"):
        load_model(tmp_path / "model.pt")
    assert not (tmp_path / "marker").exists()


def test_invalid_checkpoints_are_rejected(checkpoint, tmp_path):
    state_dict = checkpoint.module.state_dict()
    path = tmp_path / "model"
    contents_by_message = {
        "expected 3 outputs in its last layer, found 2": state_dict
        | {name: state_dict[name][:2] for name in ("_fc.weight", "_fc.bias")},
        "layers match none of": {"weight": torch.zeros(1)},
        "not a bare state_dict": {"epoch": 6, "model": state_dict},
        "not finite": state_dict | {"_fc.bias": torch.full((3,), torch.nan)},
    }
    for message, content in contents_by_message.items():
        torch.save(content, path)
        with pytest.raises(InputError, match=message):
            load_model(path)


def test_truncated_checkpoint_is_rejected(checkpoint, tmp_path):
    (tmp_path / "model").write_bytes(checkpoint.path.read_bytes()[:-5000])
    with pytest.raises(InputError, match="is corrupt"):
        load_model(tmp_path / "model")


@pytest.mark.parametrize(
    "text",
    [
        "#sample_name    bam     vcf     depth   sex\n001\tmy reads.bam\ta.vcf\t51.34\tM\n\n",
        'Run 7\r\nsample_name,bam,vcf,depth,sex\r\n,,,,\r\n001,"my reads.bam",a.vcf,51.34,M,\r\n',
    ],
)
def test_input_txt_is_read_in_any_dialect(tmp_path, text):
    (tmp_path / "input.txt").write_text(text)
    assert is_input_txt(tmp_path / "input.txt")
    (row,) = read_input_txt(tmp_path / "input.txt")
    assert list(row.fields.values()) == ["001", "my reads.bam", "a.vcf", "51.34", "M"]


def test_samplesheet_in_place_of_input_txt_names_the_commands_that_read_it(tmp_path):
    (tmp_path / "samples.csv").write_text("sample,reads\na,a.bam\n")
    with pytest.raises(InputError, match=r"is a samplesheet.*--input"):
        read_input_txt(tmp_path / "samples.csv")


def test_samplesheet_is_not_mistaken_for_input_txt(tmp_path):
    (tmp_path / "samples.csv").write_text("sample,reads,candidates,sex,depth\na,a.bam,a.vcf,M,30\n")
    assert not is_input_txt(tmp_path / "samples.csv")
