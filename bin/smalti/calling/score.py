"""The third stage: scoring the tiles' encoded sites with the network."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from smalti.calling.decision_rule import CallingModel
from smalti.calling.scan import TileEvidence
from smalti.calling.tile_groups import concatenate_tensors, group_tiles
from smalti.core.parallel import map_in_order
from smalti.models.classifier import Logits
from smalti.models.inference import GPU_THREAD_COUNT, DeviceName, Predictor


class TileScorer(Predictor):
    """A predictor that scores whole tiles. It is thread-safe."""

    def __init__(self, model: CallingModel, device: DeviceName = "auto") -> None:
        super().__init__(model, device)
        self._model = model

    def _apply_logits(self, evidence: TileEvidence, logits: Logits) -> TileEvidence:
        sites = evidence.sites.copy()
        sites["score"][sites["is_encoded"]] = self._model.compute_scores(logits)
        retained_features = self._model.decision_rule.retain_features(evidence.tensors, logits)
        return replace(evidence, sites=sites, tensors=retained_features)

    def __call__(self, evidence: TileEvidence) -> TileEvidence:
        """Return the tile with scores, and with its tensors reduced to what the decision rule needs."""
        return self._apply_logits(evidence, self.predict_logits(evidence.tensors))

    def score_group(self, tiles: Sequence[TileEvidence]) -> list[TileEvidence]:
        """Score one or more tiles in shared batches, with the same result as one at a time."""
        logits = self.predict_logits(concatenate_tensors(tiles))
        end_indexes = np.cumsum([len(evidence.tensors) for evidence in tiles])
        return list(map(self._apply_logits, tiles, np.split(logits, end_indexes[:-1])))

    def score_tiles[Item](
        self, load_tile: Callable[[Item], TileEvidence], items: Iterable[Item], threads: int
    ) -> Iterator[TileEvidence]:
        """Yield the scored tile of each item, in order.

        On a CPU, the thread that loads a tile scores it. On a GPU, tiles are grouped to fill its batches.
        """
        if not self.uses_gpu:
            return map_in_order(lambda item: self(load_tile(item)), items, threads)
        groups = group_tiles(
            map_in_order(load_tile, items, threads), lambda tile: len(tile.tensors), self.batch_size
        )
        return itertools.chain.from_iterable(map_in_order(self.score_group, groups, GPU_THREAD_COUNT))
