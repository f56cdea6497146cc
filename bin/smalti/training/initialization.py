"""The initial weights of a training run."""

__lazy_modules__ = ["smalti.models.checkpoints", "smalti.models.imagenet"]

from dataclasses import dataclass
from pathlib import Path

from smalti.calling.decision_rule import CallingModel
from smalti.compat.loader import load_model
from smalti.core.errors import InputError
from smalti.models.checkpoints import count_outputs, identify_architecture, read_state_dict, remove_head
from smalti.models.classifier import Classifier, Weights
from smalti.models.imagenet import REPOSITORIES, convert_timm_weights, fetch_imagenet_weights
from smalti.models.model_file import is_torch_file, read_model_metadata
from smalti.models.registry import (
    BUNDLED_ENCODINGS,
    DEFAULT_ARCHITECTURE,
    SNV_ARCHITECTURE,
    create_classifier,
)


@dataclass(frozen=True)
class Initialization:
    """The starting point of a training run.

    Attributes:
        name: Its name in `training.json`.
        classifier: The architecture to train.
        weights: The initial parameters; any that are missing are initialised at random.
        model: The model to fine-tune, if the weights are already usable for calling.
    """

    name: str
    classifier: Classifier
    weights: Weights
    model: CallingModel | None = None


def _initialize_from_model(name: str, model: CallingModel) -> Initialization:
    return Initialization(name, model.classifier, model.weights, model)


def _initialize_from_file(path: Path) -> Initialization:
    if read_model_metadata(path):
        return _initialize_from_model(path.name, load_model(path))
    weights = convert_timm_weights(read_state_dict(path))
    classifier = create_classifier(identify_architecture(path, weights))
    if count_outputs(weights) != classifier.output_count:
        return Initialization(path.name, classifier, remove_head(weights))
    if is_torch_file(path):
        return _initialize_from_model(path.name, load_model(path))
    return Initialization(path.name, classifier, weights)


def resolve_initialization(
    init: str | None, architecture: str | None, stored_encoding: str | None = None
) -> Initialization:
    """Resolve the `--init` and `--architecture` options.

    Args:
        init: `default`, `imagenet`, `scratch` or a path. If None, the architecture's default.
        architecture: If None, that of the file named by `init`, or else the default architecture.
        stored_encoding: That of the examples. Those of long reads and of release 0.1.0 imply an architecture.
    """
    default_architecture = stored_encoding if stored_encoding in BUNDLED_ENCODINGS else DEFAULT_ARCHITECTURE
    if architecture == DEFAULT_ARCHITECTURE:
        architecture = default_architecture
    classifier = create_classifier(architecture or default_architecture)
    init = init or classifier.training_policy.default_init
    match init.lower():
        case "scratch":
            return Initialization("scratch", classifier, {})
        case "imagenet" if classifier.architecture not in REPOSITORIES:
            raise InputError(
                "--init imagenet", "it is for the image networks; specify one with --architecture"
            )
        case "imagenet":
            weights = remove_head(fetch_imagenet_weights(classifier.architecture))
            return Initialization("imagenet", classifier, weights)
        case "default":
            initialization = _initialize_from_model("default", load_model(None, classifier.encoder.name))
        case _:
            initialization = _initialize_from_file(Path(init))
    actual_architecture = initialization.classifier.architecture
    # `--architecture compact` also describes a file that release 0.1.0 wrote under that name.
    is_renamed = (architecture, actual_architecture) == (DEFAULT_ARCHITECTURE, SNV_ARCHITECTURE)
    if architecture not in (None, actual_architecture) and not is_renamed:
        raise InputError(f"--init {init}", f"its architecture is {actual_architecture}, not {architecture}")
    return initialization
