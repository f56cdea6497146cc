"""The first stage: estimate a sample's depth and sex, and partition its work into tiles."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from smalti.alignment.alignments import Alignments
from smalti.alignment.platform_detection import resolve_platform
from smalti.alignment.platforms import AUTO_PLATFORM, ILLUMINA, PLATFORMS, Platform
from smalti.calling.fingerprint import InputFingerprint, compute_fingerprint
from smalti.calling.hotspots import merge_hotspots
from smalti.calling.sample.depth import DepthModel
from smalti.calling.sample.detection import choose_spike_ins
from smalti.calling.sample.statistics import SampleStatistics
from smalti.calling.sample.survey import survey_reads
from smalti.calling.sample.unusable_reads import compute_unusable_fractions
from smalti.calling.targets import build_regions, merge_records
from smalti.calling.tiles import Tile, plan_tiles
from smalti.core.errors import InputError, Source
from smalti.genome.assembly import AssemblyMismatchError
from smalti.genome.contigs import format_names
from smalti.genome.ploidy import Sex
from smalti.genome.regions import Regions, get_genome_regions, sum_interval_lengths
from smalti.io.candidates import read_candidates
from smalti.io.interval_files import IntervalRecord, read_interval_records
from smalti.io.remote import get_file_name

_SEQUENCED_BASES_PER_SHARD = 30e9  # about five minutes of scanning
DIGEST_LENGTH = 16  # hexadecimal digits


@dataclass(frozen=True)
class SampleProperties:
    """The sample-wide properties that every stage needs.

    Attributes:
        is_sex_specified: True if the user specified the sex, False if it was estimated.
        is_depth_specified: The same for the depth.
        genome_length: The total length of the contigs in the header of the alignments.
        is_scanned: True if candidates are discovered in the reads, False if they were supplied.
        seed: The seed of the spike-ins.
        fingerprint: Identifies the reads and the FASTA.
        unusable_read_fractions: By key of `unusable_reads.REASON_DESCRIPTIONS`.
        is_pooled: Whether the reads have several `SM` values.
        is_platform_specified: True if the user specified the platform, False if it was detected.
    """

    name: str
    depth: DepthModel
    sex: Sex
    is_sex_specified: bool
    is_depth_specified: bool
    genome_length: int
    is_scanned: bool
    seed: int
    fingerprint: InputFingerprint = field(default_factory=InputFingerprint)
    unusable_read_fractions: dict[str, float] = field(default_factory=dict)
    is_pooled: bool = False
    platform: Platform = ILLUMINA
    is_platform_specified: bool = False

    def to_stored_dict(self) -> dict[str, Any]:
        """Return the JSON object of a profile file. Its keys and their order determine the digest."""
        return {
            "name": self.name,
            "depth": {
                "usual": self.depth.expected_depth,
                "spread": self.depth.standard_deviation,
                "even": self.depth.is_uniform_coverage,
            },
            "sex": self.sex,
            "sex_given": self.is_sex_specified,
            "depth_given": self.is_depth_specified,
            "genome_length": self.genome_length,
            "scanned": self.is_scanned,
            "seed": self.seed,
            "fingerprint": asdict(self.fingerprint),
            "unusable_reads": self.unusable_read_fractions,
            "pooled": self.is_pooled,
            "platform": self.platform.name,
            "platform_given": self.is_platform_specified,
        }

    @classmethod
    def from_stored_dict(cls, stored: dict[str, Any]) -> Self:
        """Invert `to_stored_dict`."""
        stored_depth = stored["depth"]
        return cls(
            name=stored["name"],
            depth=DepthModel(stored_depth["usual"], stored_depth["spread"], stored_depth["even"]),
            sex=stored["sex"],
            is_sex_specified=stored["sex_given"],
            is_depth_specified=stored["depth_given"],
            genome_length=stored["genome_length"],
            is_scanned=stored["scanned"],
            seed=stored["seed"],
            fingerprint=InputFingerprint.from_stored_dict(stored.get("fingerprint", {})),
            unusable_read_fractions=stored.get("unusable_reads", {}),
            is_pooled=stored.get("pooled", False),
            platform=PLATFORMS[stored.get("platform", ILLUMINA.name)],
            is_platform_specified=stored.get("platform_given", False),
        )


@dataclass(frozen=True)
class Profile:
    """The result of the first stage.

    Attributes:
        statistics: From the windows that were sampled on the autosomes.
        tiles: In the order of the reference.
        stored_digest: The digest of a profile that was read from a file.
        region_records: The named intervals of the user's regions, merged within each name.
        input_names: The file name of the reads and of each file option, by parameter name.
    """

    sample: SampleProperties
    statistics: SampleStatistics
    tiles: list[Tile]
    stored_digest: str | None = None
    region_records: Sequence[IntervalRecord] = ()
    input_names: Mapping[str, str] = field(default_factory=dict)

    def compute_digest(self) -> str:
        """Return the hash that identifies this profile in the files of later stages."""
        if self.stored_digest:
            return self.stored_digest
        hasher = hashlib.sha256(
            repr(self.sample.to_stored_dict()).encode() + self.statistics.totals.tobytes()
        )
        for tile in self.tiles:
            hasher.update(tile.contig.encode() + tile.intervals.tobytes() + tile.targets.tobytes())
        return hasher.hexdigest()[:DIGEST_LENGTH]

    def get_shard_tiles(self, shard_number: int, shard_count: int) -> list[Tile]:
        """Return the tiles of one shard. Shards are numbered from 1, and have about equal cost."""
        costs = np.array([tile.estimate_cost() for tile in self.tiles], np.int64)
        shard_numbers = (np.cumsum(costs) - costs) * shard_count // max(costs.sum(), 1) + 1
        return self.tiles[slice(*np.searchsorted(shard_numbers, [shard_number, shard_number + 1]))]

    def count_hotspots(self) -> int:
        """Return the number of listed hotspots that are counted."""
        return sum(int(tile.targets["is_hotspot"].sum()) for tile in self.tiles)


def choose_shard_count(profiles: Sequence[Profile]) -> int:
    """Return the default number of shards for one sample, or for several that share their tiles.

    It is 1 for a targeted assay or supplied candidates.
    """
    tiles = profiles[0].tiles
    depth_models = [profile.sample.depth for profile in profiles]
    total_depth = sum(model.expected_depth for model in depth_models if model.is_uniform_coverage)
    sequenced_bases = sum(sum_interval_lengths(tile.intervals) for tile in tiles) * total_depth
    return max(1, min(math.ceil(sequenced_bases / _SEQUENCED_BASES_PER_SHARD), len(tiles)))


def _check_sample_name(alignments: Alignments) -> None:
    name = alignments.sample.name
    if not name or not name.isprintable():
        raise InputError(alignments.path, f"sample name {name!r} is empty or contains a tab or line break")


def _check_reference_has_all_contigs(alignments: Alignments) -> None:
    if missing_contigs := alignments.find_contigs_without_reference():
        raise AssemblyMismatchError(
            alignments.path,
            f"has reads on {format_names(missing_contigs)}, which {alignments.reference.path} lacks "
            "(specify --regions to call only the other contigs)",
        )


def _select_regions_with_reads(
    alignments: Alignments, contigs: list[str], bed_regions: Regions, bed_path: Source
) -> Regions:
    target_regions = {contig: bed_regions[contig] for contig in contigs if contig in bed_regions}
    if not target_regions:
        raise InputError(
            bed_path,
            f"none of its contigs ({format_names(bed_regions)}) has reads in "
            f"{alignments.path} ({format_names(contigs)})",
        )
    return target_regions


def profile_sample(
    alignments: Alignments,
    *,
    regions: Source | None = None,
    candidates: Source | None = None,
    hotspots: Source | None = None,
    sex: Sex = "unknown",
    force_sex: bool = False,
    depth: float | None = None,
    platform: str = AUTO_PLATFORM,
    seed: int = 0,
) -> Profile:
    """Validate the inputs against each other, estimate depth and sex, and plan the tiles.

    Args:
        regions: A BED file of the regions to call; None calls every contig that has reads.
        candidates: A file of the sites to call; None discovers them in the reads.
        hotspots: A VCF of known alleles, which are called in addition.
        sex: "unknown" estimates it.
        force_sex: Accept a `sex` that the reads contradict.
        depth: The expected diploid depth; None estimates it.
        platform: A value of `--platform`.
        seed: The seed of the spike-ins that measure the limit of detection.
    """
    _check_sample_name(alignments)
    reference = alignments.reference
    contigs = alignments.find_contigs_with_reads()
    region_records = [] if regions is None else merge_records(read_interval_records(regions, reference))
    bed_regions = None if regions is None else build_regions(region_records)
    supplied_candidates = None if candidates is None else read_candidates(candidates, reference)
    known_alleles = None if hotspots is None else read_candidates(hotspots, reference)
    if regions is None and candidates is None:
        _check_reference_has_all_contigs(alignments)
    covered_regions = None
    if regions is not None and bed_regions is not None and contigs:
        covered_regions = _select_regions_with_reads(alignments, contigs, bed_regions, regions)

    resolved_platform = resolve_platform(alignments, platform)
    survey = survey_reads(alignments, resolved_platform, contigs, covered_regions, sex, force_sex, depth)
    properties = SampleProperties(
        name=alignments.sample.name,
        depth=survey.depth,
        sex=survey.sex,
        is_sex_specified=sex != "unknown",
        is_depth_specified=depth is not None,
        genome_length=sum(alignments.contig_lengths.values()),
        is_scanned=supplied_candidates is None,
        seed=seed,
        fingerprint=compute_fingerprint(alignments, survey.all_windows),
        unusable_read_fractions=compute_unusable_fractions(
            window.usability for window in survey.target_windows
        ),
        is_pooled=alignments.sample.is_pooled,
        platform=resolved_platform,
        is_platform_specified=platform != AUTO_PLATFORM,
    )
    tiles = plan_tiles(
        alignments,
        survey.depth,
        covered_regions or get_genome_regions(reference, contigs),
        choose_spike_ins(survey.target_windows, survey.depth, survey.sex, reference, seed),
        merge_hotspots(supplied_candidates, known_alleles, reference),
        bed_regions,
        properties.is_scanned,
        resolved_platform,
    )
    sources = {"reads": alignments.path, "regions": regions, "candidates": candidates, "hotspots": hotspots}
    input_names = {name: get_file_name(source) for name, source in sources.items() if source is not None}
    return Profile(
        properties, survey.statistics, tiles, region_records=region_records, input_names=input_names
    )
