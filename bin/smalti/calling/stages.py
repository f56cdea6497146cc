"""Calling a sample in one pass or stage by stage. Both run the same functions and give the same records."""

from typing import Any

from smalti.alignment.alignments import Alignments
from smalti.calling.config import CallingResources
from smalti.calling.decision_rule import CallingModel, is_recorded_rule
from smalti.calling.genotype import genotype_shards, write_call_outputs
from smalti.calling.profile import Profile
from smalti.calling.scan import TileScanner
from smalti.calling.score import TileScorer
from smalti.calling.stage_files import SCORED_FORMAT, SITES_FORMAT, EvidenceFile, write_evidence
from smalti.core.errors import InputError, Source
from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.models.inference import DeviceName

ONLY_SHARD = (1, 1)


def _build_metadata(profile: Profile, model: CallingModel, shard: tuple[int, int]) -> dict[str, Any]:
    shard_number, shard_count = shard
    return {
        "profile": profile.compute_digest(),
        "shard": shard_number,
        "shards": shard_count,
        "encoding": model.classifier.encoder.name,
        "is_snv_only": model.classifier.encoder.is_snv_only,
        **model.decision_rule.metadata,
    }


def _describe_model(model: CallingModel) -> dict[str, Any]:
    return {"model": model.compute_digest(), "model_name": model.file_name}


def _create_scanner(alignments: Alignments, profile: Profile, model: CallingModel) -> TileScanner:
    encoder = model.decision_rule.configure_encoder(model.classifier.encoder, profile.sample.is_scanned)
    return TileScanner(alignments, profile.sample, encoder)


def scan_shard(
    alignments: Alignments,
    profile: Profile,
    model: CallingModel,
    shard: tuple[int, int],
    output_path: Source,
    threads: int = 1,
) -> None:
    """Find and encode one shard's sites, and write them. `shard` is (1-based number, shard count)."""
    profile.sample.fingerprint.check_alignments(alignments)
    shard_tiles = profile.get_shard_tiles(*shard)
    tiles = map_in_order(_create_scanner(alignments, profile, model), shard_tiles, threads)
    tiles = track_progress(tiles, len(shard_tiles), "scanning")
    write_evidence(tiles, output_path, SITES_FORMAT, _build_metadata(profile, model, shard))


def score_shard(
    sites_path: Source,
    model: CallingModel,
    output_path: Source,
    device: DeviceName = "auto",
    threads: int = 1,
) -> None:
    """Score the sites that `scan_shard` wrote, and write them with scores instead of tensors."""
    sites_file = EvidenceFile(sites_path, SITES_FORMAT)
    metadata = sites_file.provenance
    expected_encoding = model.classifier.encoder.name
    if metadata["encoding"] != expected_encoding:
        raise InputError(
            sites_path, f"is encoded as {metadata['encoding']}, but the model needs {expected_encoding}"
        )
    if not is_recorded_rule(model.decision_rule, metadata):
        raise InputError(
            sites_path, "was scanned for another decision rule; specify the same --model for scan and score"
        )
    tiles = TileScorer(model, device).score_tiles(lambda evidence: evidence, sites_file, threads)
    tiles = track_progress(tiles, sites_file.row_count, "scoring")
    write_evidence(tiles, output_path, SCORED_FORMAT, metadata | _describe_model(model))


def call_sample(
    alignments: Alignments,
    profile: Profile,
    model: CallingModel,
    resources: CallingResources,
    vcf_path: Source,
    device: DeviceName = "auto",
    threads: int = 1,
) -> dict[str, Any]:
    """Scan, score and genotype a sample without storing tensors, and return its QC report."""
    scanner = _create_scanner(alignments, profile, model)
    scorer = TileScorer(model, device)
    metadata = _build_metadata(profile, model, ONLY_SHARD) | _describe_model(model)
    with write_call_outputs(vcf_path) as outputs:
        # Genotyping needs the statistics of the whole sample, so scored tiles are buffered on disk.
        scored_path = outputs.vcf.with_name("scored.parquet")
        tiles = scorer.score_tiles(scanner, profile.tiles, threads)
        tiles = track_progress(tiles, len(profile.tiles), "scanning")
        write_evidence(tiles, scored_path, SCORED_FORMAT, metadata)
        report = genotype_shards(profile, [scored_path], resources, outputs.vcf, [model.decision_rule])
        scored_path.unlink()
    return report
