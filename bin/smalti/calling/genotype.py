"""The last stage: merging a sample's scored shards, calling each site, and writing the results."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from pysam.libcbgzf import BGZFile

from smalti.calling.config import CallingResources
from smalti.calling.decision_rule import DecisionRule, is_recorded_rule
from smalti.calling.genotyping.genotyper import Genotyper
from smalti.calling.output.calls import build_calls_table
from smalti.calling.output.coverage import CoverageCollector
from smalti.calling.output.detection_limits import SensitivityProfile
from smalti.calling.output.multiqc import build_multiqc_content
from smalti.calling.output.provenance import list_provenance
from smalti.calling.output.qc_warnings import describe_peak_sensitivity
from smalti.calling.output.quality_control import QualityControlCollector
from smalti.calling.output.records import (
    TSV_HEADER,
    cast_columns_to_text,
    format_tsv_rows,
    format_vcf_header,
    format_vcf_records,
    list_header_contigs,
)
from smalti.calling.output.settings import describe_settings
from smalti.calling.output.target_table import is_target_table, write_target_table
from smalti.calling.profile import Profile
from smalti.calling.scan import TileEvidence
from smalti.calling.stage_files import SCORED_FORMAT, EvidenceFile, sort_shards
from smalti.calling.targets import select_targets
from smalti.calling.tile_groups import merge_small_tiles
from smalti.calling.tiles import list_uncalled_non_snvs
from smalti.core.errors import InputError, Source
from smalti.core.files import write_atomically
from smalti.core.progress import track_progress
from smalti.io.json_files import write_json
from smalti.io.vcf_writer import get_sidecar_paths, open_vcf_writer

logger = logging.getLogger(__name__)


class CallOutputs(NamedTuple):
    """The paths of a sample's VCF and its sidecar files.

    Only some decision rules write `predictions`, and `targets` needs regions or genes.
    """

    vcf: Path
    tsv: Path
    callable_bed: Path
    qc_json: Path
    multiqc: Path
    predictions: Path
    targets: Path

    @classmethod
    def from_vcf_path(cls, vcf_path: Source) -> Self:
        """Derive the paths from that of the VCF, which must end in `.vcf.gz`."""
        suffixes = (
            ".vcf.gz",
            ".tsv",
            ".callable.bed.gz",
            ".qc.json",
            "_mqc.json",
            ".predictions.tsv",
            ".targets.tsv",
        )
        return cls(*get_sidecar_paths(vcf_path, suffixes))


@contextmanager
def write_call_outputs(vcf_path: Source) -> Iterator[CallOutputs]:
    """Yield temporary paths, whose files replace the outputs of `vcf_path` on success."""
    outputs = CallOutputs.from_vcf_path(vcf_path)
    with write_atomically(outputs.vcf) as temporary_path:
        temporary_outputs = CallOutputs.from_vcf_path(temporary_path)
        yield temporary_outputs
        # An earlier run's table would claim limits of detection for these calls.
        if not temporary_outputs.targets.exists() and is_target_table(outputs.targets):
            outputs.targets.unlink()


def _select_decision_rule(shard: EvidenceFile, decision_rules: Iterable[DecisionRule]) -> DecisionRule:
    for rule in decision_rules:
        if is_recorded_rule(rule, shard.provenance):
            return rule
    raise InputError(shard.path, "was scored for an unknown decision rule")


def _format_header(profile: Profile, genotyper: Genotyper, provenance: Mapping[str, Any]) -> bytes:
    sample = profile.sample
    contig_lengths = list_header_contigs(genotyper.resources.reference, profile.tiles)
    metadata = {
        "depth": f"{sample.depth.expected_depth:g}",
        "sex": sample.sex,
        "platform": sample.platform.name,
        "contamination": f"{genotyper.contamination:.3g}",
        "burden": f"{genotyper.burden:g}",
    }
    run_metadata = list_provenance(
        profile, genotyper.resources, provenance["model_name"], provenance["model"]
    )
    return format_vcf_header(sample.name, contig_lengths, [*metadata.items(), *run_metadata])


def _write_exclusions(profile: Profile, coverage: CoverageCollector, outputs: CallOutputs) -> dict[str, Any]:
    """Write the callable regions and any targets, and return the QC's metrics of sensitivity."""
    sensitivity = SensitivityProfile(coverage)
    with BGZFile(str(outputs.callable_bed), "wb", None) as bed_file:
        for contig, intervals in sensitivity.callable_regions.items():
            bed_file.write(
                "".join(f"{contig}\t{start}\t{end}\n" for start, end in intervals.tolist()).encode()
            )
    metrics = sensitivity.build_metrics(profile.region_records)
    resources = coverage.genotyper.resources
    genes = resources.annotator.genes.get_gene_targets()
    if sensitivity.has_depths and (targets := select_targets(profile.region_records, genes)):
        metrics |= write_target_table(
            sensitivity.iterate_targets(targets), resources.config.lod_goal, outputs.targets
        )
    return metrics


def _write_calls(
    profile: Profile,
    scored_tiles: Iterable[TileEvidence],
    genotyper: Genotyper,
    decision_rule: DecisionRule,
    outputs: CallOutputs,
    provenance: Mapping[str, Any],
) -> dict[str, Any]:
    """Write every output but the QC files, and return the QC report."""
    resources = genotyper.resources
    quality_control = QualityControlCollector(genotyper)
    coverage = CoverageCollector(genotyper)
    uncalled_tables = (
        list_uncalled_non_snvs(tile) if provenance["is_snv_only"] else tile.uncalled for tile in profile.tiles
    )
    tiles = track_progress(zip(scored_tiles, uncalled_tables, strict=True), len(profile.tiles), "genotyping")
    with (
        open_vcf_writer(
            outputs.vcf, _format_header(profile, genotyper, provenance), resources.reference.lengths
        ) as vcf_file,
        outputs.tsv.open("wb") as tsv_file,
        decision_rule.open_tile_caller(genotyper, outputs.predictions) as call_tile,
    ):
        tsv_file.write(TSV_HEADER)
        for evidence, uncalled in merge_small_tiles(tiles):
            coverage.add_depths(evidence)
            if not len(evidence.sites) and not len(uncalled):
                continue
            site_calls = call_tile(evidence)
            records = build_calls_table(evidence.contig, site_calls, uncalled, resources.annotator.genes)
            quality_control.add_tile(records)
            coverage.add_calls(evidence, site_calls)
            if len(records):
                text_columns = cast_columns_to_text(records)
                vcf_file.write(format_vcf_records(text_columns))
                tsv_file.write(format_tsv_rows(text_columns))
    settings = describe_settings(profile, resources, provenance["model_name"], provenance["model"])
    return quality_control.build_report(
        _write_exclusions(profile, coverage, outputs), settings, has_regions=bool(profile.region_records)
    )


def genotype_shards(
    profile: Profile,
    scored_paths: Sequence[Source],
    resources: CallingResources,
    vcf_path: Source,
    decision_rules: Iterable[DecisionRule],
) -> dict[str, Any]:
    """Write the VCF, its index and the other `CallOutputs` atomically, and return the QC report.

    Args:
        profile: The profile that the shards were scanned with.
        scored_paths: Every scored shard of the sample, in any order.
        resources: The reference, priors and annotations.
        vcf_path: The output VCF.
        decision_rules: The available rules, of which the shards' metadata selects one.
    """
    profile.sample.fingerprint.check_reference(resources.reference)
    shards = sort_shards(
        (EvidenceFile(path, SCORED_FORMAT) for path in scored_paths), profile.compute_digest()
    )
    decision_rule = _select_decision_rule(shards[0], decision_rules)
    genotyper = Genotyper(
        profile, itertools.chain.from_iterable(shard.read_statistics() for shard in shards), resources
    )
    with write_call_outputs(vcf_path) as outputs:
        scored_tiles = itertools.chain.from_iterable(shards)
        report = _write_calls(profile, scored_tiles, genotyper, decision_rule, outputs, shards[0].provenance)
        write_json(report, outputs.qc_json)
        write_json(build_multiqc_content(report), outputs.multiqc)
    logger.info("%(sample)s: %(pass)d PASS of %(records)d records, at %(depth)gx", report)
    if report["lod95"]:
        logger.info(
            "%s: 95%% of SNVs are called from a VAF of %.3g%%", report["sample"], 100 * report["lod95"]
        )
    elif report["sensitivity"]:
        logger.info(
            "%s: no VAF reaches 95%% sensitivity; %s", report["sample"], describe_peak_sensitivity(report)
        )
    for warning in report["warnings"]:
        logger.warning("%s: %s", report["sample"], warning)
    return report
