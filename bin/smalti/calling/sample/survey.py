"""A sample's depth, sex and error statistics, estimated from a few windows of its reads."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from smalti.alignment.alignments import Alignments
from smalti.alignment.platforms import Platform
from smalti.calling.sample.depth import DepthModel, estimate_depth
from smalti.calling.sample.sampled_windows import SampledWindow, sample_windows
from smalti.calling.sample.sex import estimate_sex
from smalti.calling.sample.statistics import SampleStatistics, merge_statistics
from smalti.calling.sample.unusable_reads import check_usable_reads
from smalti.core.errors import InputError
from smalti.genome.contigs import normalize_contig_name
from smalti.genome.ploidy import Sex, get_haploid_intervals, get_ploidies, is_mitochondrion
from smalti.genome.regions import Regions, get_genome_regions

# The number of covered bases to sample.
_SAMPLED_GENOME_BASES = 160_000
_SAMPLED_TARGET_BASES = 80_000
_SAMPLED_SEX_CHROMOSOME_BASES = 50_000

_MAX_CHECKED_CONTIGS = 40  # the longest ones: every chromosome, but not thousands of scaffolds


class ReadSurvey(NamedTuple):
    """The estimates from the sampled windows.

    Attributes:
        statistics: Of the autosomes, within and outside any target regions.
        target_windows: Those that represent the target regions.
        all_windows: Every window that was read, other than for the sex.
    """

    depth: DepthModel
    sex: Sex
    statistics: SampleStatistics
    target_windows: list[SampledWindow]
    all_windows: list[SampledWindow]


def _is_autosome(contig: str) -> bool:
    return normalize_contig_name(contig) not in ("X", "Y", "MT")


def _estimate_diploid_depth(
    alignments: Alignments, windows: list[SampledWindow], sex: Sex, specified_depth: float | None
) -> DepthModel | None:
    """Fit a depth model to `windows`, or return None if they have no coverage."""
    if not any(window.depth.any() for window in windows):
        return None
    depth_tracks = []
    for window in windows:
        positions = window.start + np.arange(len(window.depth))
        ploidy = get_ploidies(window.contig, alignments.reference.lengths[window.contig], sex, positions)
        depth_tracks.append(window.depth if is_mitochondrion(window.contig) else window.depth * (2 // ploidy))
    return estimate_depth(
        depth_tracks, sum(window.interior_base_count for window in windows), specified_depth
    )


def _sample_sex_chromosomes(alignments: Alignments, contigs: list[str]) -> list[SampledWindow]:
    windows = []
    for contig in contigs:
        if normalize_contig_name(contig) in ("X", "Y"):
            non_par_intervals = get_haploid_intervals(contig, alignments.reference.lengths[contig], "male")
            windows += sample_windows(alignments, {contig: non_par_intervals}, _SAMPLED_SEX_CHROMOSOME_BASES)
    return windows


def _resolve_sex(alignments: Alignments, specified_sex: Sex, estimated_sex: Sex) -> Sex:
    """Return whichever sex is known, or raise an InputError if they contradict each other."""
    if specified_sex == "unknown":
        return estimated_sex
    if estimated_sex not in ("unknown", specified_sex):
        raise InputError(
            alignments.path,
            f"the sex is specified as {specified_sex}, but the reads on X and Y are {estimated_sex}; "
            "check for a sample swap, or specify --force-sex to call it as specified",
        )
    return specified_sex


def _estimate_depth_and_sex(
    alignments: Alignments,
    platform: Platform,
    contigs: list[str],
    sex: Sex,
    is_sex_forced: bool,
    specified_depth: float | None,
) -> tuple[list[SampledWindow], DepthModel, Sex]:
    """Return the windows that the depth is estimated from, the depth model and the sex.

    Depth comes from the autosomes or, if they have no reads, from the other contigs.
    """
    autosomes = get_genome_regions(alignments.reference, list(filter(_is_autosome, contigs)))
    windows = sample_windows(alignments, autosomes, _SAMPLED_GENOME_BASES, platform)
    check_usable_reads(alignments.path, [window.usability for window in windows])
    depth_model = _estimate_diploid_depth(alignments, windows, sex, specified_depth)
    if sex == "unknown" or not is_sex_forced:
        # A specified depth may be nominal, and must not make X look haploid or diploid.
        observed_depth = (
            _estimate_diploid_depth(alignments, windows, sex, None) if specified_depth else depth_model
        )
        sex = _resolve_sex(
            alignments, sex, estimate_sex(_sample_sex_chromosomes(alignments, contigs), observed_depth)
        )
    if depth_model is None:
        nuclear_contigs = [contig for contig in contigs if not is_mitochondrion(contig)]
        fallback_regions = get_genome_regions(alignments.reference, nuclear_contigs or contigs)
        windows = sample_windows(alignments, fallback_regions, _SAMPLED_GENOME_BASES, platform)
        check_usable_reads(alignments.path, [window.usability for window in windows])
        depth_model = _estimate_diploid_depth(alignments, windows, sex, specified_depth)
    if depth_model is None:
        raise InputError(
            alignments.path,
            f"has no aligned reads, other than duplicates, at the non-N bases of "
            f"{alignments.reference.path}; its index may be stale",
        )
    return windows, depth_model, sex


def _sample_remaining_contigs(
    alignments: Alignments, target_regions: Regions, windows: list[SampledWindow]
) -> list[SampledWindow]:
    """Sample one window from each chromosome that has none, which checks its bases against the reads."""
    sampled_contigs = {window.contig for window in windows}
    longest_contigs = sorted(target_regions, key=alignments.reference.lengths.__getitem__)[
        -_MAX_CHECKED_CONTIGS:
    ]
    new_windows = []
    for contig, intervals in target_regions.items():
        if contig not in sampled_contigs and (contig in longest_contigs or is_mitochondrion(contig)):
            new_windows += sample_windows(alignments, {contig: intervals}, 1)
    return new_windows


def survey_reads(
    alignments: Alignments,
    platform: Platform,
    contigs: list[str],
    bed_regions: Regions | None,
    sex: Sex,
    is_sex_forced: bool,
    specified_depth: float | None,
) -> ReadSurvey:
    """Sample windows across the genome and the target regions, and estimate the sample's properties.

    Args:
        contigs: Those that have reads.
        bed_regions: The user's regions on `contigs`, or None to target the whole of them.
        sex: "unknown" estimates it.
        is_sex_forced: Accept a `sex` that the reads contradict.
        specified_depth: The expected diploid depth; None estimates it.
    """
    genome_windows, depth_model, sex = _estimate_depth_and_sex(
        alignments, platform, contigs, sex, is_sex_forced, specified_depth
    )
    statistics = merge_statistics(
        window.statistics for window in genome_windows if _is_autosome(window.contig)
    )
    windows = (
        sample_windows(alignments, bed_regions, _SAMPLED_TARGET_BASES) if bed_regions else genome_windows
    )
    if bed_regions and not depth_model.is_uniform_coverage:
        # Off-target reads lower the genome-wide estimate of a targeted assay.
        nuclear_windows = [window for window in windows if not is_mitochondrion(window.contig)]
        if on_target_depth := _estimate_diploid_depth(alignments, nuclear_windows, sex, specified_depth):
            expected_depth = max(depth_model.expected_depth, on_target_depth.expected_depth)
            depth_model = replace(depth_model, expected_depth=expected_depth)
    target_regions = bed_regions or get_genome_regions(alignments.reference, contigs)
    remaining_windows = _sample_remaining_contigs(alignments, target_regions, windows)
    return ReadSurvey(depth_model, sex, statistics, windows, [*windows, *remaining_windows, *genome_windows])
