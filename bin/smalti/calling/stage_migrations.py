"""What the stage files of format 1 named differently or lacked."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smalti.alignment.variant_arrays import convert_variants
from smalti.calling.sample.statistics import (
    GERMLINE_SITE,
    REGION_TOTALS,
    GermlineSiteArray,
    RegionTotalsArray,
)
from smalti.calling.tiles import Tile

RENAMED_FIELDS = {
    "alt_top_strand": "alt_f1r2",
    "apart": "is_isolated",
    "companions": "linked_allele_count",
    "encoded": "is_encoded",
    "neighbours": "unlinked_allele_count",
    "planted": "spike_in_vaf",
    "sampled": "is_downsampled",
}
"""The present name of each struct field."""

UNKNOWN_COUNT = -1
_DEFAULT_VALUES = {
    "ref_length": 1,
    "alt_length": 1,
    "ref_forward": UNKNOWN_COUNT,
    "ref_f1r2": UNKNOWN_COUNT,
    "pos": -1,
}
"""The values of the fields that a file may lack, where they are not 0. Format 1 has only SNVs."""

DEFAULT_PROVENANCE = {"is_snv_only": True, "model_name": None}

_FORMAT_1_TARGET = np.dtype([("pos", "i8"), ("ref", "u1"), ("alt", "u1"), ("spike_in_vaf", "f4")])
_FORMAT_1_DIGEST_LENGTH = 16


def create_default_records(count: int, dtype: np.dtype[np.void]) -> NDArray[np.void]:
    """Create records whose fields have the values that stand for a field that a file lacks."""
    records = np.zeros(count, dtype)
    for name in _DEFAULT_VALUES.keys() & set(dtype.names or ()):
        records[name] = _DEFAULT_VALUES[name]
    return records


def decode_totals(sums: ArrayLike) -> RegionTotalsArray:
    """Return stored sums as REGION_TOTALS. Fields are only ever appended, and a missing one is 0."""
    totals = np.zeros(1, REGION_TOTALS)
    totals.view(np.int64)[: np.size(sums)] = sums
    return totals


def decode_germline_rows(rows: Sequence[Sequence[int]]) -> GermlineSiteArray:
    """Return a profile's stored rows as GERMLINE_SITE. Fields are only ever appended."""
    sites = create_default_records(len(rows), GERMLINE_SITE)
    for name, values in zip(GERMLINE_SITE.names or (), zip(*rows, strict=True), strict=False):
        sites[name] = values
    return sites


def compute_format_1_digest(metadata: Mapping[str, Any], tiles: Iterable[Tile]) -> str:
    """Return the digest by which the sites and scored files of format 1 refer to their profile."""
    hasher = hashlib.sha256(
        repr(metadata["sample"]).encode() + np.array(metadata["sums"], np.int64).tobytes()
    )
    for tile in tiles:
        targets = convert_variants(tile.targets, _FORMAT_1_TARGET)
        hasher.update(tile.contig.encode() + tile.intervals.tobytes() + targets.tobytes())
    return hasher.hexdigest()[:_FORMAT_1_DIGEST_LENGTH]
