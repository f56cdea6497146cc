"""Hotspots: known alleles, which are counted whether or not the scan discovers them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.alignment.sites import SiteArray
from smalti.alignment.variant_arrays import find_variants, split_mnvs
from smalti.calling.genotyping.priors import SitePriors
from smalti.genome.reference import Reference

_MAX_PRIOR = 1e-4
"""For one listed allele. Three high-quality fragments of 100 then outweigh sequencing error; two do not."""

_MAX_EXPECTED_COUNT = 0.1
"""Of the listed alleles, in one sample. A long list lowers the prior, which bounds its false calls."""

_GERMLINE_RATIO = 3
"""To the mosaic prior. A known allele may be inherited, and must not pass at a heterozygous VAF."""

MIN_MNV_FRACTION = 0.8
"""If an MNV has this fraction of an SNV's ALT fragments, the SNV is only a part of it."""


def compute_hotspot_prior(hotspot_count: int) -> float:
    """Return the probability that one allele of a list is mosaic."""
    return min(_MAX_PRIOR, _MAX_EXPECTED_COUNT / max(hotspot_count, 1))


def raise_hotspot_priors(priors: SitePriors, hotspot_priors: NDArray[np.float64]) -> SitePriors:
    """Return `priors` with a mosaic prior of at least `hotspot_priors`, which is 0 at an ordinary site."""
    return priors._replace(
        mosaic=np.maximum(priors.mosaic, hotspot_priors),
        germline=np.maximum(priors.germline, _GERMLINE_RATIO * hotspot_priors),
    )


def merge_hotspots(
    candidates: pa.Table | None, hotspots: pa.Table | None, reference: Reference
) -> pa.Table | None:
    """Return the distinct rows of two results of `read_candidates`, in its order, with `is_hotspot` added."""
    tables = [
        table.append_column("is_hotspot", pa.repeat(is_hotspot, len(table)))
        for table, is_hotspot in ((candidates, False), (hotspots, True))
        if table is not None
    ]
    if len(tables) < 2:
        return tables[0] if tables else None
    key_names = ["contig", "pos", "ref", "alt", "reason"]
    rows = pa.concat_tables(tables).group_by(key_names, use_threads=False).aggregate([("is_hotspot", "any")])
    rows = rows.rename_columns({"is_hotspot_any": "is_hotspot"})
    contigs = pa.array(dict.fromkeys([*reference.lengths, *rows["contig"].unique().to_pylist()]))
    rows = rows.append_column("contig_rank", pc.index_in(rows["contig"], contigs))
    return rows.sort_by([(name, "ascending") for name in ("contig_rank", "pos", "ref", "alt")])


def mark_parts_of_mnvs(targets: SiteArray, sites: SiteArray) -> None:
    """Make each hotspot in `targets` that is only part of an MNV in `sites` fail the Cluster filter.

    BRAF V600K, for example, contains the substitution of V600E.
    """
    components, mnv_indexes = split_mnvs(sites)
    target_indexes = find_variants(targets, components)
    is_listed = (target_indexes >= 0) & targets["is_hotspot"][target_indexes]
    target_indexes = target_indexes[is_listed]
    mnv_counts = sites["alt_count"][mnv_indexes[is_listed]]
    part_indexes = target_indexes[mnv_counts >= MIN_MNV_FRACTION * targets["alt_count"][target_indexes]]
    targets["linked_allele_count"][part_indexes] = np.maximum(targets["linked_allele_count"][part_indexes], 1)
    targets["close_linked_allele_count"][part_indexes] = 0
