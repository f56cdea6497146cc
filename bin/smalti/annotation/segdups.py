"""The bundled masks of segmental duplications for GRCh37 and GRCh38, and the hotspots that they exempt.

`tools/build_segdup_mask.py` writes the masks.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from smalti.genome.bases import encode_bases
from smalti.genome.contigs import normalize_contig_name
from smalti.genome.regions import NO_INTERVALS, IntervalArray, overlaps_spans

NO_SEGDUPS = "none"
"""The value of --segdups that selects no mask."""

MASK_PATH = Path(__file__).with_name("segdups.parquet")
"""Has a row for each chromosome of each assembly: `chromosome`, `length` and `steps`.

`steps` holds the differences between consecutive interval bounds, which compress to half the size.
"""

# Recurrent mosaic SNVs inside the mask: the 1-based position in GRCh37 and in GRCh38, and the ALT base.
# E545A is omitted, since a pseudogene of PIK3CA carries it.
_PIK3CA_HOTSPOTS = (
    (178_936_082, 179_218_294, "A"),  # E542K
    (178_936_091, 179_218_303, "A"),  # E545K
    (178_936_092, 179_218_304, "G"),  # E545G
    (178_936_094, 179_218_306, "A"),  # Q546K
    (178_936_095, 179_218_307, "G"),  # Q546R
)
_HOTSPOTS = {
    ("3", 198_022_430): {position: alt for position, _, alt in _PIK3CA_HOTSPOTS},
    ("3", 198_295_559): {position: alt for _, position, alt in _PIK3CA_HOTSPOTS},
}


class BundledSegdups:
    """The mask of the contigs whose name and length are those of a chromosome of GRCh37 or GRCh38."""

    def __init__(self, contig_lengths: Mapping[str, int]) -> None:
        table = pq.ParquetFile(MASK_PATH).read(use_threads=False)
        chromosome_keys = zip(table["chromosome"].to_pylist(), table["length"].to_pylist(), strict=True)
        steps_by_key = dict(zip(chromosome_keys, table["steps"], strict=True))
        self._intervals_by_contig: dict[str, IntervalArray] = {}
        self._hotspots_by_contig: dict[str, dict[int, str]] = {}
        for contig, length in contig_lengths.items():
            key = (normalize_contig_name(contig), length)
            if key in steps_by_key:
                bounds = np.cumsum(steps_by_key[key].values.to_numpy(), dtype=np.int64)
                self._intervals_by_contig[contig] = bounds.reshape(-1, 2)
                self._hotspots_by_contig[contig] = _HOTSPOTS.get(key, {})

    def get_intervals(self, contig: str) -> IntervalArray:
        """Return the mask of one contig."""
        return self._intervals_by_contig.get(contig, NO_INTERVALS)

    def contains_alleles(
        self, contig: str, spans: IntervalArray, alt_codes: NDArray[np.uint8]
    ) -> NDArray[np.bool_]:
        """Return a mask of the alleles that lie in a segmental duplication and are not hotspots.

        Args:
            spans: The changed bases of each allele.
            alt_codes: The ALT base of each SNV, and N for every other type of variant.
        """
        is_masked = overlaps_spans(self.get_intervals(contig), spans)
        for position, alt in self._hotspots_by_contig.get(contig, {}).items():
            is_masked &= (spans[:, 0] != position - 1) | (alt_codes != encode_bases(alt))
        return is_masked
