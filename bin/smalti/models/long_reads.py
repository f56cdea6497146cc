"""The classifiers of long reads: the default network's layers, with each platform's encoder and weights."""

from smalti.features.encoders import HIFI_ENCODER, ONT_ENCODER
from smalti.models.contrast import ContrastClassifier


class HifiClassifier(ContrastClassifier):
    """The `Classifier` of PacBio HiFi reads, for SNVs, MNVs and indels."""

    encoder = HIFI_ENCODER


class OntClassifier(ContrastClassifier):
    """The `Classifier` of Nanopore R10 reads, for SNVs."""

    encoder = ONT_ENCODER
