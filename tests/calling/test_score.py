from dataclasses import replace
from pathlib import Path

import numpy as np

from smalti.calling.score import TileScorer
from smalti.calling.stage_files import SITES_FORMAT, EvidenceFile
from smalti.compat.loader import load_model

FORMAT_1_DIRECTORY = Path(__file__).parent.parent / "golden" / "format_1"


def test_shared_batches_give_the_scores_of_separate_tiles():
    tiles = list(EvidenceFile(FORMAT_1_DIRECTORY / "sites.parquet", SITES_FORMAT))
    assert sum(len(tile.tensors) > 0 for tile in tiles) > 1
    tiles.insert(1, replace(tiles[0], sites=tiles[0].sites[:0], tensors=np.empty((0, 0), np.uint8)))
    scorer = TileScorer(load_model(FORMAT_1_DIRECTORY / "network.safetensors"), "cpu")
    for actual, expected in zip(scorer.score_group(tiles), map(scorer, tiles), strict=True):
        np.testing.assert_array_equal(actual.sites["score"], expected.sites["score"])
