"""Calling a profiled group in one pass or by shard. Both run the same functions and give the same records."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.alignments import Alignments
from smalti.calling.config import CallingResources
from smalti.calling.decision_rule import CallingModel
from smalti.calling.joint.genotype import genotype_group
from smalti.calling.joint.profile import GroupProfile
from smalti.calling.joint.scan import GroupScanner
from smalti.calling.joint.stage_files import write_group_shard
from smalti.calling.scan import TileScanner
from smalti.calling.stages import ONLY_SHARD
from smalti.core.errors import Source
from smalti.core.files import write_atomically
from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.features.encoders import TensorBatch
from smalti.models.inference import DeviceName, Predictor


def _create_scorer(model: CallingModel, device: DeviceName) -> Callable[[TensorBatch], NDArray[np.floating]]:
    predictor = Predictor(model, device)
    return lambda tensors: model.compute_scores(predictor.predict_logits(tensors))


def scan_group_shard(
    alignments: Sequence[Alignments],
    group_profile: GroupProfile,
    models: Sequence[CallingModel],
    shard: tuple[int, int],
    output_path: Source,
    device: DeviceName = "auto",
    threads: int = 1,
) -> None:
    """Discover, count and score one shard's sites in all samples, and write them.

    Args:
        alignments: In the order of the group's samples, as are `models`.
        shard: The 1-based number, and the shard count.
    """
    scanners = []
    for sample_alignments, profile, model in zip(alignments, group_profile.profiles, models, strict=True):
        profile.sample.fingerprint.check_alignments(sample_alignments)
        scanners.append(TileScanner(sample_alignments, profile.sample, model.encoder))
    scanner = GroupScanner(group_profile.group, scanners, [_create_scorer(model, device) for model in models])
    shard_number, shard_count = shard
    provenance = {
        "profile": group_profile.compute_digest(),
        "shard": shard_number,
        "shards": shard_count,
        "sample_count": len(scanners),
        "model": ",".join(dict.fromkeys(model.compute_digest() for model in models)),
        "is_snv_only": all(model.encoder.is_snv_only for model in models),
    }
    tiles = group_profile.profiles[0].get_shard_tiles(*shard)
    scanned_tiles = track_progress(map_in_order(scanner, tiles, threads), len(tiles), "scanning")
    write_group_shard((tile.contig for tile in tiles), scanned_tiles, output_path, provenance)


def call_group(
    alignments: Sequence[Alignments],
    group_profile: GroupProfile,
    models: Sequence[CallingModel],
    resources: CallingResources,
    vcf_path: Source,
    device: DeviceName = "auto",
    threads: int = 1,
) -> dict[str, Any]:
    """Scan and genotype a group, write its `JointOutputs` atomically, and return the summary."""
    with write_atomically(vcf_path) as temporary_path:
        # Genotyping needs the statistics of each whole sample, so the scanned tiles are buffered on disk.
        shard_path = temporary_path.with_name("scored.parquet")
        scan_group_shard(alignments, group_profile, models, ONLY_SHARD, shard_path, device, threads)
        summary = genotype_group(group_profile, [shard_path], resources, temporary_path)
        shard_path.unlink()
    return summary
