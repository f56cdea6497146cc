"""Selection of the variants that are spiked into a sample's reads to measure its limit of detection."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.random_variants import draw_variants
from smalti.alignment.variant_arrays import VariantArray, create_snvs
from smalti.calling.sample.depth import DepthModel
from smalti.calling.sample.sampled_windows import SampledWindow
from smalti.calling.tiles import TargetArray, create_targets
from smalti.genome.bases import N
from smalti.genome.ploidy import Sex, get_ploidies
from smalti.genome.reference import Reference

SPIKE_IN_VAFS = (0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3)
"""The VAFs at which sensitivity is measured."""

_EXTREME_VAFS = (0.005, 0.35, 0.4, 0.45)
"""These only locate the two ends of the callable range."""

_SNV_VAFS = np.append(np.repeat(SPIKE_IN_VAFS, 100), np.repeat(_EXTREME_VAFS, 30))
_INDEL_VAFS = np.append(np.repeat(SPIKE_IN_VAFS, 40), np.repeat(_EXTREME_VAFS, 10))
_MAX_TOTAL_DEPTH = 1_000_000  # reads, summed over the sites; bounds the run time on very deep panels
_MIN_SITE_COUNT = 100  # takes precedence over _MAX_TOTAL_DEPTH


def _find_eligible_offsets(
    window: SampledWindow, depth_model: DepthModel, sex: Sex, reference: Reference
) -> NDArray[np.intp]:
    offsets = np.flatnonzero(window.is_invariant)
    ploidy = get_ploidies(window.contig, reference.lengths[window.contig], sex, window.start + offsets)
    target_depths = depth_model.compute_target_depths(window.depth, window.depth > 0)[offsets]
    return offsets[~depth_model.is_abnormal(window.contig, window.depth[offsets], ploidy, target_depths)]


def _draw_snvs(
    window: SampledWindow, offsets: NDArray[np.intp], count: int, rng: np.random.Generator
) -> VariantArray:
    selected_offsets = rng.choice(offsets, count, replace=False)
    refs = window.reference[selected_offsets]
    return create_snvs(window.start + selected_offsets, refs, (refs + rng.integers(1, N, count)) % N)


def _draw_indels(
    window: SampledWindow, offsets: NDArray[np.intp], count: int, rng: np.random.Generator
) -> VariantArray:
    is_eligible = np.zeros(len(window.reference), bool)
    is_eligible[offsets] = True
    indels = draw_variants(window.reference, window.start, is_eligible, count, None, rng, allows_overlap=True)
    return rng.permutation(indels)


def choose_spike_ins(
    windows: list[SampledWindow], depth_model: DepthModel, sex: Sex, reference: Reference, seed: int
) -> dict[str, TargetArray]:
    """Draw random SNVs and indels at the callable, invariant positions of `windows`, by contig."""
    eligible = [(window, _find_eligible_offsets(window, depth_model, sex, reference)) for window in windows]
    eligible_counts = [len(offsets) for _, offsets in eligible]
    eligible_count = sum(eligible_counts)
    if not eligible_count:
        return {}
    mean_depth = sum(int(window.depth[offsets].sum()) for window, offsets in eligible) / eligible_count
    max_site_count = max(_MAX_TOTAL_DEPTH / mean_depth, _MIN_SITE_COUNT)
    scale = min(1, max_site_count / (len(_SNV_VAFS) + len(_INDEL_VAFS)), eligible_count / len(_SNV_VAFS))

    rng = np.random.default_rng(seed)
    targets_by_contig = defaultdict(list)
    for draw, all_vafs in ((_draw_snvs, _SNV_VAFS), (_draw_indels, _INDEL_VAFS)):
        vafs = rng.permutation(
            all_vafs[np.linspace(0, len(all_vafs) - 1, int(scale * len(all_vafs))).astype(int)]
        )
        counts = rng.multivariate_hypergeometric(eligible_counts, len(vafs))
        for (window, offsets), window_vafs in zip(
            eligible, np.split(vafs, counts.cumsum()[:-1]), strict=True
        ):
            if len(window_vafs):
                variants = draw(window, offsets, len(window_vafs), rng)
                targets_by_contig[window.contig].append(
                    create_targets(variants, window_vafs[: len(variants)])
                )
    return {contig: np.concatenate(chunks) for contig, chunks in targets_by_contig.items()}
