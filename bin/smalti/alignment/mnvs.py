"""MNVs, from SNVs at adjacent positions that are on the same fragments."""

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.pileup import HIGH_QUALITY, FragmentArray, allocate_pileup, get_fragment_base
from smalti.alignment.realignment import ALT_ALLELE
from smalti.alignment.records import Record
from smalti.alignment.sites import (
    SiteArray,
    concatenate_sites,
    convert_to_sites,
    count_fragments,
    is_clearly_germline,
    select_sites_to_score,
)
from smalti.alignment.support import fill_variant_pileup
from smalti.alignment.variant_arrays import argsort_variants, create_variants, is_snv
from smalti.alignment.window import ReadWindow
from smalti.core.jit import njit_no_refcount
from smalti.genome.bases import N, decode_bases
from smalti.genome.variants import MAX_ALLELE_BASES

_MAX_MNV_LENGTH = MAX_ALLELE_BASES // 2
_MIN_SHARED_FRACTION = 0.7
"""Of the ALT fragments of each SNV. Below it the SNVs are in different clones, or one is germline."""

_NO_SUCCESSOR = -1


@njit_no_refcount
def _is_same_event(window: ReadWindow, snv: Record, next_snv: Record, pileup_buffer: FragmentArray) -> bool:
    min_count = min(snv.alt_count, next_snv.alt_count)
    max_count = max(snv.alt_count, next_snv.alt_count)
    if 2 * min_count < max_count:
        return False
    shared_count = 0
    discordant_count = 0
    for fragment in pileup_buffer[: fill_variant_pileup(window, snv, pileup_buffer)]:
        next_base = get_fragment_base(window.reads, fragment, next_snv.pos)
        if fragment.state == HIGH_QUALITY and next_base != N:
            alt_count = (fragment.allele == ALT_ALLELE) + (next_base == next_snv.alt)
            shared_count += alt_count == 2
            discordant_count += alt_count == 1
    return shared_count >= max(2, _MIN_SHARED_FRACTION * (shared_count + discordant_count))


@njit_no_refcount
def _link_adjacent_snvs(
    window: ReadWindow, snvs: SiteArray, successors: NDArray[np.int64], pileup_buffer: FragmentArray
) -> None:
    for index in range(len(snvs)):
        for next_index in range(index + 1, len(snvs)):
            distance = snvs[next_index].pos - snvs[index].pos
            if distance > 1:
                break
            if distance == 1 and _is_same_event(window, snvs[index], snvs[next_index], pileup_buffer):
                successors[index] = next_index


def merge_adjacent_snvs(window: ReadWindow, sites: SiteArray) -> SiteArray:
    """Sort counted `sites`, and replace each run of SNVs on the same fragments by a counted MNV."""
    sites = sites[argsort_variants(sites)]
    snv_indexes = np.flatnonzero(is_snv(sites) & (select_sites_to_score(sites) | is_clearly_germline(sites)))
    snvs = sites[snv_indexes]
    successors = np.full(len(snvs), _NO_SUCCESSOR)
    _link_adjacent_snvs(window, snvs, successors, allocate_pileup(window.reads))
    is_merged = np.zeros(len(snvs), bool)
    runs = []
    for index in np.flatnonzero(successors != _NO_SUCCESSOR).tolist():
        if is_merged[index]:
            continue
        run = [index]
        while successors[run[-1]] != _NO_SUCCESSOR and len(run) < _MAX_MNV_LENGTH:
            run.append(successors[run[-1]])
        is_merged[run] = True
        runs.append(snvs[run])
    mnvs = create_variants(
        [run["pos"][0] for run in runs],
        [decode_bases(run["ref"]) for run in runs],
        [decode_bases(run["alt"]) for run in runs],
    )
    mnv_sites = convert_to_sites(mnvs)
    mnv_sites["ploidy"] = [run["ploidy"][0] for run in runs]
    count_fragments(window, mnv_sites)
    sites = concatenate_sites([np.delete(sites, snv_indexes[is_merged]), mnv_sites])
    return sites[argsort_variants(sites)]
