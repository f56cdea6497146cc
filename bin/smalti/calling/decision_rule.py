"""Decision rules, which turn a tile's counts and network scores into calls."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from smalti.calling.genotyping.genotyper import Genotyper, SiteCalls
from smalti.calling.scan import TileEvidence
from smalti.features.encoders import Encoder, TensorBatch
from smalti.models.classifier import Logits
from smalti.models.model_file import Model

type TileCaller = Callable[[TileEvidence], SiteCalls]
"""Classifies and filters the sites of one scored tile."""


class DecisionRule(Protocol):
    """The steps of a call that depend on how a model's scores are interpreted."""

    @property
    def metadata(self) -> Mapping[str, object]:
        """Return the entries that identify this rule in a stage file's metadata."""

    @property
    def uses_count_model(self) -> bool:
        """Return whether counts must also support a call, so that only plausible mosaics are scored."""

    @property
    def writes_predictions(self) -> bool:
        """Return whether `open_tile_caller` writes a prediction table."""

    def configure_encoder(self, encoder: Encoder, is_scan: bool) -> Encoder:
        """Return `encoder`, set to select the sites that this rule needs scored.

        Args:
            encoder: The model's encoder.
            is_scan: Whether candidates are discovered in the reads, rather than supplied.
        """

    def retain_features(self, tensors: TensorBatch, logits: Logits) -> TensorBatch:
        """Return the rows of bytes that replace a tile's tensors once they are scored."""

    def open_tile_caller(
        self, genotyper: Genotyper, predictions_path: Path
    ) -> AbstractContextManager[TileCaller]:
        """Start calling one sample's tiles, in order."""


class PosteriorRule:
    """The default `DecisionRule`: the count model's posterior, with the network as one more hypothesis."""

    uses_count_model = True
    writes_predictions = False

    @property
    def metadata(self) -> Mapping[str, object]:
        return {"deepmosaic": False}  # format 1 identifies its two rules by this flag

    def configure_encoder(self, encoder: Encoder, is_scan: bool) -> Encoder:
        return encoder

    def retain_features(self, tensors: TensorBatch, logits: Logits) -> TensorBatch:
        return tensors[:0].copy()

    @contextmanager
    def open_tile_caller(self, genotyper: Genotyper, predictions_path: Path) -> Iterator[TileCaller]:
        yield lambda evidence: genotyper(evidence.contig, evidence.sites)


POSTERIOR_RULE: DecisionRule = PosteriorRule()


@dataclass(frozen=True)
class CallingModel(Model):
    """A model with the decision rule that interprets its scores. The bundled one has no `file_name`."""

    decision_rule: DecisionRule = POSTERIOR_RULE
    file_name: str | None = None


def is_recorded_rule(rule: DecisionRule, metadata: Mapping[str, object]) -> bool:
    """Return whether a stage file with this metadata was written for `rule`."""
    return rule.metadata.items() <= metadata.items()
