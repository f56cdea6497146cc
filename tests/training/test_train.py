import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from smalti.alignment.alignments import Alignments
from smalti.compat.deepmosaic.decision_rule import DEEPMOSAIC_RULE
from smalti.core.errors import InputError
from smalti.features.encoders import RGB_ENCODER
from smalti.io.site_notation import RequestedSite
from smalti.models.image_backbones import create_backbone
from smalti.models.model_file import read_model
from smalti.models.registry import create_classifier
from smalti.training.collect import CollectionConfig, collect_examples
from smalti.training.evaluate import predict_logits
from smalti.training.example_set import write_examples
from smalti.training.explain import compute_guided_gradient, explain_site
from smalti.training.initialization import resolve_initialization
from smalti.training.optimizer import ModuleOptimizer
from smalti.training.splits import select_split
from smalti.training.threshold import choose_threshold, read_default_miss_rate
from smalti.training.train import BEST_MODEL_NAME, TrainingConfig, train_model
from tests.calling.calls import run_call, run_mosaic
from tests.support import read_tsv

FAST_CONFIG = TrainingConfig(epochs=3, batch_size=64)


@pytest.fixture(scope="module")
def examples(self_labelled_examples):
    """A subset for fast epochs, without the donor's true mosaics among the artifacts."""
    is_spike_in = self_labelled_examples.is_mosaic
    is_sampled = np.arange(len(is_spike_in)) % 4 == 0
    return self_labelled_examples.select_rows(
        np.where(is_spike_in, is_sampled, self_labelled_examples["fraction"] < 0.06)
    )


@pytest.fixture(scope="module")
def run_directory(examples, tmp_path_factory):
    """The output of a finished training run from scratch."""
    directory = tmp_path_factory.mktemp("run")
    train_model(examples, resolve_initialization("scratch", None), directory, FAST_CONFIG)
    return directory


@pytest.fixture(scope="module")
def image_examples(donor, labels):
    """One mosaic and one heterozygous site in each of the training and validation sets."""
    header, *rows = labels.read_text().splitlines()
    lines = [
        f"{row},{split}"
        for label in ("mosaic", "heterozygous")
        for row, split in zip(
            [row for row in rows if row.endswith(label)], ("train", "validation"), strict=False
        )
    ]
    samplesheet_path = labels.with_name("four_sites.csv")
    samplesheet_path.write_text("\n".join([f"{header},split", *lines]))
    return collect_examples(samplesheet_path, create_classifier("resnet18"), CollectionConfig(donor.fasta))


def test_compact_network_learns_and_best_epoch_is_kept(run_directory):
    history = read_tsv(run_directory / "history.tsv")
    summary = json.loads((run_directory / "training.json").read_text())
    losses = [float(row["validation_loss"]) for row in history]
    assert min(losses) < 0.8 * losses[0]
    assert [row["best"] == "true" for row in history] == [loss == min(losses) for loss in losses]
    best_epoch_path = run_directory / "epochs" / f"epoch-{summary['best_epoch']:02}.safetensors"
    assert (run_directory / BEST_MODEL_NAME).read_bytes() == best_epoch_path.read_bytes()
    test_row = next(row for row in read_tsv(run_directory / "evaluation.tsv") if row["split"] == "test")
    assert float(test_row["roc_auc"]) > 0.9


def test_saved_threshold_comes_from_validation_set(run_directory, examples):
    model = read_model(run_directory / BEST_MODEL_NAME)
    held_out = select_split(examples, "validation")
    log_odds = model.classifier.compute_log_odds(predict_logits(model, held_out))
    assert (
        model.threshold == choose_threshold(held_out, log_odds, miss_rate=read_default_miss_rate()).log_odds
    )


def test_interrupted_run_resumes_to_identical_outputs(run_directory, examples, tmp_path, monkeypatch):
    fit_batches = ModuleOptimizer.fit_batches
    epoch_losses = []

    def fit_and_interrupt_second_epoch(optimizer, batches):
        epoch_losses.append(fit_batches(optimizer, batches))
        if len(epoch_losses) == 2:
            raise KeyboardInterrupt
        return epoch_losses[-1]

    monkeypatch.setattr(ModuleOptimizer, "fit_batches", fit_and_interrupt_second_epoch)
    initialization = resolve_initialization("scratch", None)
    with pytest.raises(KeyboardInterrupt):
        train_model(examples, initialization, tmp_path, FAST_CONFIG)
    assert not (tmp_path / BEST_MODEL_NAME).exists()
    train_model(examples, initialization, tmp_path, FAST_CONFIG, threads=2)
    assert len(epoch_losses) == 4
    for name in (BEST_MODEL_NAME, "history.tsv", "evaluation.tsv"):
        assert (tmp_path / name).read_bytes() == (run_directory / name).read_bytes()


def test_different_run_does_not_overwrite_output_directory(run_directory, examples):
    best_path = run_directory / BEST_MODEL_NAME
    original_content = best_path.read_bytes()
    for init, config in (("scratch", replace(FAST_CONFIG, seed=1)), (str(best_path), FAST_CONFIG)):
        with pytest.raises(InputError, match="other examples or settings"):
            train_model(examples, resolve_initialization(init, None), run_directory, config)
    assert best_path.read_bytes() == original_content


def test_harmful_fine_tuning_keeps_initial_weights(run_directory, examples, tmp_path):
    initialization = resolve_initialization(str(run_directory / BEST_MODEL_NAME), None)
    config = TrainingConfig(epochs=1, batch_size=2, learning_rate=0.9)
    summary = train_model(examples, initialization, tmp_path, config)
    assert summary["best_epoch"] == 0
    assert "only the threshold is new" in summary["warnings"][-1]
    np.testing.assert_equal(read_model(tmp_path / BEST_MODEL_NAME).weights, initialization.weights)


def test_labels_without_artifacts_cannot_replace_default_weights(labelled_examples, tmp_path):
    config = TrainingConfig(epochs=1, batch_size=16)
    assert (
        train_model(labelled_examples, resolve_initialization(None, None), tmp_path, config)["best_epoch"]
        == 0
    )


@pytest.mark.parametrize("architecture", ["efficientnet-b0", "resnet18", "densenet121", "inception-v3"])
def test_each_image_family_trains_and_is_saved(architecture, image_examples, tmp_path):
    initialization = resolve_initialization("scratch", architecture)
    summary = train_model(image_examples, initialization, tmp_path, TrainingConfig(epochs=1))
    assert (summary["optimiser"], summary["learning_rate"], summary["batch_size"]) == ("sgd", 0.01, 20)
    initial_weights = read_model(tmp_path / "epochs" / "epoch-00.safetensors").weights
    model = read_model(tmp_path / BEST_MODEL_NAME)
    assert (model.architecture, model.classifier.encoder) == (architecture, RGB_ENCODER)
    is_updated = [
        not np.array_equal(weight, initial_weights[name])
        for name, weight in model.weights.items()
        if name.endswith("weight")
    ]
    assert np.mean(is_updated) > 0.9

    # Saved as DeepMosaic saves them, the same weights are identified by their layers.
    checkpoint_path = tmp_path / "checkpoint.pt"
    torch.save(
        {f"module.{name}": torch.tensor(weight) for name, weight in model.weights.items()}, checkpoint_path
    )
    checkpoint_model = resolve_initialization(str(checkpoint_path), None).model
    assert checkpoint_model.architecture == architecture
    assert checkpoint_model.decision_rule is DEEPMOSAIC_RULE


def test_mixed_precision_loss_is_close_to_full_precision():
    classifier = create_classifier("resnet18")
    batch = (torch.from_numpy(np.random.default_rng(0).random((64, 8), np.float32)), torch.full((64,), 2))

    def fit_two_steps(use_mixed_precision):
        torch.manual_seed(0)
        optimizer = ModuleOptimizer(
            torch.nn.Linear(8, 3),
            classifier.compute_losses,
            classifier.training_policy.from_scratch,
            total_steps=2,
            use_mixed_precision=use_mixed_precision,
        )
        return [optimizer.fit_batches([batch]) for _ in range(2)]

    full_losses = fit_two_steps(False)
    mixed_losses = fit_two_steps(True)
    assert mixed_losses[1] < mixed_losses[0]
    assert mixed_losses != full_losses
    assert mixed_losses == pytest.approx(full_losses, rel=0.01)


def test_local_imagenet_file_initializes_all_but_the_head(tmp_path):
    path = tmp_path / "resnet18.pth"
    state_dict = create_backbone("resnet18", 1000).state_dict()
    torch.save(state_dict, path)
    initialization = resolve_initialization(str(path), None)
    classifier = initialization.classifier
    weights = classifier.export_weights(classifier.create_module(initialization.weights))
    assert initialization.model is None
    assert weights["fc.bias"].shape == (3,)
    assert np.array_equal(weights["layer4.1.conv2.weight"], state_dict["layer4.1.conv2.weight"])
    with pytest.raises(InputError, match="its architecture is resnet18, not densenet121"):
        resolve_initialization(str(path), "densenet121")


def test_guided_backpropagation_drops_negative_gradients():
    inputs = torch.tensor([1.0, 2.0, -1.0], requires_grad=True)
    weights = torch.tensor([3.0, -2.0, 5.0])
    for activation in (torch.relu, lambda values: values.clip(min=0)):
        assert compute_guided_gradient(activation(inputs) @ weights, inputs).tolist() == [3, 0, 0]
    assert compute_guided_gradient(torch.nn.functional.silu(inputs) @ weights, inputs)[1] == 0


@pytest.mark.parametrize(
    ("architecture", "examples_fixture"), [("compact", "labelled_examples"), ("resnet18", "image_examples")]
)
def test_explanation_score_matches_inference(architecture, examples_fixture, donor, request):
    classifier = create_classifier(architecture)
    torch.manual_seed(0)
    weights = classifier.export_weights(classifier.create_module({}))
    model = replace(read_model(), classifier=classifier, weights=weights)
    examples = request.getfixturevalue(examples_fixture)
    example = examples.select_rows(np.arange(len(examples)) == examples.is_mosaic.argmax())
    site = RequestedSite(example["chrom"][0], int(example["pos"][0]) - 1)

    explanation = explain_site(Alignments(donor.reads, donor.reference), model, site)
    assert str(explanation.site).endswith(f">{example['alt'][0]}")
    assert explanation.score == pytest.approx(
        model.compute_scores(predict_logits(model, example))[0], abs=1e-3
    )
    for name, values in explanation.inputs.items():
        assert explanation.gradients[name].shape == values.shape
    assert any(gradient.any() for gradient in explanation.gradients.values())


def test_commands_run_from_labels_sheet_to_calls(donor, labels, examples, tmp_path, capsys):
    model_directory = tmp_path / "model"
    write_examples(examples, tmp_path / "self.parquet")
    run_mosaic("examples", labels, fasta=donor.fasta, depths="30x, 90", out=tmp_path / "labelled.parquet")
    run_mosaic(
        "train", tmp_path / "self.parquet", tmp_path / "labelled.parquet", epochs=1, out=model_directory
    )
    evaluated_models = {row["model"] for row in read_tsv(model_directory / "evaluation.tsv")}
    assert evaluated_models == {BEST_MODEL_NAME, "init: default"}

    run_mosaic(
        "evaluate", labels, fasta=donor.fasta, model=model_directory / "epochs", out=tmp_path / "scores"
    )
    assert len(capsys.readouterr().out.splitlines()) == 3
    calls = run_call(
        donor.reads, donor.fasta, tmp_path / "calls.vcf.gz", model=model_directory / BEST_MODEL_NAME
    )
    passed_sites = {(contig, position) for contig, position, *_ in calls.passing_sites}
    assert len(passed_sites) > 20
    assert passed_sites <= {(variant["contig"], variant["pos"] + 1) for variant in donor.mosaics}

    contig, position = min(passed_sites)
    run_mosaic(
        "explain", donor.reads, fasta=donor.fasta, site=f"{contig}:{position}", out=tmp_path / "saliency.png"
    )
    assert Image.open(tmp_path / "saliency.png").width > 1000
    assert np.load(tmp_path / "saliency.npz")["read_features_gradient"].any()
