"""The registry of architectures. To add one, implement `Classifier` in a module and list it here.

Command help lists the names, so the implementations are imported only when they are used.
"""

__lazy_modules__ = [
    "smalti.models.classifier",
    "smalti.models.compact",
    "smalti.models.contrast",
    "smalti.models.image",
    "smalti.models.long_reads",
]

from collections.abc import Callable

from smalti.alignment.platforms import HIFI, ILLUMINA, ONT
from smalti.models.classifier import Classifier
from smalti.models.compact import CompactClassifier
from smalti.models.contrast import ContrastClassifier
from smalti.models.image import ImageClassifier
from smalti.models.long_reads import HifiClassifier, OntClassifier

DEFAULT_ARCHITECTURE = ILLUMINA.architecture

SNV_ARCHITECTURE = "compact-1"
"""What release 0.1.0 called `compact`. It is also the name of that network's encoding."""

BUNDLED_ENCODINGS = (SNV_ARCHITECTURE, HIFI.architecture, ONT.architecture)
"""Those with a bundled network besides the default. Each also names its architecture and its file."""

IMAGE_ARCHITECTURES = (
    *(f"efficientnet-b{size}" for size in range(8)),
    "resnet18",
    "densenet121",
    "inception-v3",
)
"""The image networks of the DeepMosaic paper, which can start from ImageNet weights."""

# The lambdas defer each import until its factory is called.
_FACTORIES: dict[str, Callable[[str], "Classifier"]] = {
    DEFAULT_ARCHITECTURE: lambda name: ContrastClassifier(name),
    SNV_ARCHITECTURE: lambda name: CompactClassifier(name),
    HIFI.architecture: lambda name: HifiClassifier(name),
    ONT.architecture: lambda name: OntClassifier(name),
    **dict.fromkeys(IMAGE_ARCHITECTURES, lambda name: ImageClassifier(name)),
}

ARCHITECTURES = tuple(_FACTORIES)


def create_classifier(architecture: str) -> Classifier:
    """Create the classifier for one of `ARCHITECTURES`."""
    return _FACTORIES[architecture](architecture)
