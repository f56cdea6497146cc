"""The last stage of a joint call: merging the scanned shards, calling each site, and writing the results."""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from smalti import __version__
from smalti.calling.config import CallingResources
from smalti.calling.genotyping.genotyper import Genotyper
from smalti.calling.joint import records
from smalti.calling.joint.genotyper import GroupGenotyper
from smalti.calling.joint.imbalance import ImbalanceMap, MarkerArray
from smalti.calling.joint.metadata import NEW_ORIGINS
from smalti.calling.joint.profile import GroupProfile
from smalti.calling.joint.stage_files import GroupShardFile
from smalti.calling.output.calls import build_uncalled_table
from smalti.calling.output.provenance import list_resources
from smalti.calling.output.records import list_header_contigs
from smalti.calling.stage_files import sort_shards
from smalti.calling.tiles import list_uncalled_non_snvs
from smalti.core.errors import Source
from smalti.core.files import write_atomically
from smalti.core.progress import track_progress
from smalti.io.json_files import write_json
from smalti.io.tables import write_tsv
from smalti.io.vcf_writer import get_sidecar_paths, open_vcf_writer

_SUMMARY_FORMAT_VERSION = 1

logger = logging.getLogger(__name__)


class JointOutputs(NamedTuple):
    """The paths of a group's VCF, its table of PASS calls and its summary."""

    vcf: Path
    tsv: Path
    summary: Path

    @classmethod
    def from_vcf_path(cls, vcf_path: Source) -> Self:
        """Derive the paths from that of the VCF, which must end in `.vcf.gz`."""
        return cls(*get_sidecar_paths(vcf_path, (".vcf.gz", ".joint.tsv", ".joint.json")))


def _create_genotypers(
    group_profile: GroupProfile, shards: Sequence[GroupShardFile], resources: CallingResources
) -> list[Genotyper]:
    samples = group_profile.group.samples
    statistics = [row for shard in shards for row in shard.read_statistics()]
    return [
        Genotyper(
            profile, statistics[index :: len(samples)], resources.with_contamination(sample.contamination)
        )
        for index, (sample, profile) in enumerate(zip(samples, group_profile.profiles, strict=True))
    ]


def _create_imbalance_maps(
    group_profile: GroupProfile, shards: Sequence[GroupShardFile]
) -> list[ImbalanceMap]:
    chunks_by_contig: dict[str, list[MarkerArray]] = defaultdict(list)
    tile_markers = itertools.chain.from_iterable(shard.read_markers() for shard in shards)
    for tile, chunk in zip(group_profile.tiles, tile_markers, strict=True):
        chunks_by_contig[tile.contig].append(chunk)
    markers = {contig: np.concatenate(chunks, axis=1) for contig, chunks in chunks_by_contig.items()}
    affected_indexes = group_profile.group.list_affected_samples()
    return [
        ImbalanceMap({contig: rows[index] for contig, rows in markers.items()}, index in affected_indexes)
        for index in range(len(group_profile.profiles))
    ]


def _call_tiles(
    group_profile: GroupProfile, shards: Sequence[GroupShardFile], genotypers: Sequence[Genotyper]
) -> Iterator[pa.Table]:
    """Yield the records of each tile that has any."""
    group = group_profile.group
    resources = genotypers[0].resources
    group_genotyper = GroupGenotyper(group, genotypers, _create_imbalance_maps(group_profile, shards))
    tiles = zip(group_profile.tiles, itertools.chain.from_iterable(shards), strict=True)
    for tile, evidence in track_progress(tiles, len(group_profile.tiles), "genotyping"):
        uncalled = list_uncalled_non_snvs(tile) if shards[0].provenance["is_snv_only"] else tile.uncalled
        tables = [build_uncalled_table(tile.contig, uncalled)] if len(uncalled) else []
        if evidence.sites.size:
            calls = group_genotyper(tile.contig, evidence.sites)
            contig_length = resources.reference.lengths[tile.contig]
            genes = resources.annotator.genes
            tables.append(
                records.build_group_table(group, tile.contig, contig_length, evidence, calls, genes)
            )
        if tables:
            yield pa.concat_tables(tables, promote_options="default").sort_by("pos")


def _describe_samples(group_profile: GroupProfile, genotypers: Sequence[Genotyper]) -> list[dict[str, Any]]:
    return [
        {
            **identity._asdict(),
            "sex": genotyper.sample.sex,
            "platform": genotyper.sample.platform.name,
            "depth": round(genotyper.sample.depth.expected_depth, 1),
            "contamination": round(genotyper.contamination, 4),
        }
        for identity, genotyper in zip(group_profile.group.list_identities(), genotypers, strict=True)
    ]


def genotype_group(
    group_profile: GroupProfile, shard_paths: Sequence[Source], resources: CallingResources, vcf_path: Source
) -> dict[str, Any]:
    """Write the `JointOutputs` atomically, and return the summary.

    Args:
        shard_paths: Every scanned shard of the group, in any order.
    """
    group = group_profile.group
    for profile in group_profile.profiles:
        profile.sample.fingerprint.check_reference(resources.reference)
    shards = sort_shards(map(GroupShardFile, shard_paths), group_profile.compute_digest())
    genotypers = _create_genotypers(group_profile, shards, resources)
    contig_lengths = list_header_contigs(resources.reference, group_profile.tiles)
    metadata = [("model", shards[0].provenance["model"]), *list_resources(resources.config)]
    header = records.format_group_header(group, contig_lengths, metadata)
    record_count = 0
    passing_tables = []
    with write_atomically(JointOutputs.from_vcf_path(vcf_path).vcf) as temporary_path:
        outputs = JointOutputs.from_vcf_path(temporary_path)
        with open_vcf_writer(outputs.vcf, header, contig_lengths) as vcf_file:
            for table in _call_tiles(group_profile, shards, genotypers):
                vcf_file.write(records.format_group_records(group, table))
                record_count += len(table)
                if len(passing_table := table.filter(pc.equal(table["filter"], "PASS"))):
                    passing_tables.append(passing_table)
        passing_calls = records.build_passing_table(group, passing_tables)
        write_tsv(passing_calls, outputs.tsv)
        origin_counts = Counter(passing_calls["origin"].to_pylist())
        summary = {
            "format_version": _SUMMARY_FORMAT_VERSION,
            "smalti_version": __version__,
            "samples": _describe_samples(group_profile, genotypers),
            "records": record_count,
            "pass": len(passing_calls),
            "pass_by_origin": {origin: origin_counts[origin] for origin in NEW_ORIGINS},
            **group_profile.checks,
        }
        write_json(summary, outputs.summary)
    logger.info("%s: %d PASS of %d records", outputs.vcf.name, summary["pass"], record_count)
    return summary
