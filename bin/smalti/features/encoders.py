"""Encoders, which turn a counted site into a network's input tensor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.platforms import HIFI, ILLUMINA, ONT, Platform
from smalti.alignment.sites import select_sites_to_score
from smalti.alignment.window import ReadWindow
from smalti.features import compact, contrast, long_reads, rgb

type TensorBatch = NDArray[np.uint8]
"""One row of `Encoder.size` bytes for each site."""

type SiteSelector = Callable[[NDArray[np.void]], NDArray[np.bool_]]
"""Maps counted sites, of the site dtype, to a mask of those to encode."""


class Encoder(Protocol):
    """Encodes sites as fixed-size rows of bytes. Implementations are thread-safe."""

    @property
    def name(self) -> str:
        """Return the identifier that stored files record. Any change to the bytes requires a new name."""

    @property
    def dtype(self) -> np.dtype[np.void]:
        """Return the structured dtype that names the parts of one row."""

    @property
    def size(self) -> int:
        """Return the length of one row, in bytes."""

    @property
    def feature_names(self) -> Mapping[str, Sequence[str]]:
        """Return the names along the last axis of each part of a row that is not an image."""

    @property
    def is_snv_only(self) -> bool:
        """Return whether it encodes only SNVs, in reads as they were aligned. If so, only SNVs are called."""

    @property
    def platform(self) -> Platform:
        """Return the platform whose reads it encodes."""

    def select_sites(self, sites: NDArray[np.void]) -> NDArray[np.bool_]:
        """Return a mask of the counted sites to encode."""

    def encode(self, window: ReadWindow, sites: NDArray[np.void], expected_depth: float) -> TensorBatch:
        """Encode counted and phased sites.

        Args:
            window: Decoded reads that cover every site.
            sites: Sites sorted by position.
            expected_depth: The sample's typical depth on this contig, or 0 if it has none.
        """

    def with_site_selector(self, site_selector: SiteSelector) -> "Encoder":
        """Return an encoder that writes the same bytes, for the sites that `site_selector` marks."""


@dataclass(frozen=True)
class KernelEncoder:
    """An `Encoder` defined by a row dtype and the function that fills the rows."""

    name: str
    dtype: np.dtype[np.void]
    encode_sites: Callable[[ReadWindow, NDArray[np.void], float], TensorBatch]
    feature_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    is_snv_only: bool = False
    site_selector: SiteSelector = select_sites_to_score
    platform: Platform = ILLUMINA

    @property
    def size(self) -> int:
        return self.dtype.itemsize

    def select_sites(self, sites: NDArray[np.void]) -> NDArray[np.bool_]:
        return self.site_selector(sites)

    def encode(self, window: ReadWindow, sites: NDArray[np.void], expected_depth: float) -> TensorBatch:
        return self.encode_sites(window, sites, expected_depth)

    def with_site_selector(self, site_selector: SiteSelector) -> Self:
        return replace(self, site_selector=site_selector)


CONTRAST_ENCODER: Encoder = KernelEncoder(
    "contrast-1", contrast.TENSOR_DTYPE, contrast.encode_sites, contrast.FEATURE_NAMES
)
HIFI_ENCODER, ONT_ENCODER = (
    KernelEncoder(
        platform.architecture,
        contrast.TENSOR_DTYPE,
        long_reads.encode_sites,
        contrast.FEATURE_NAMES,
        is_snv_only=not platform.calls_indels,
        site_selector=long_reads.select_long_read_sites,
        platform=platform,
    )
    for platform in (HIFI, ONT)
)
COMPACT_ENCODER: Encoder = KernelEncoder(
    "compact-1", compact.TENSOR_DTYPE, compact.encode_sites, compact.FEATURE_NAMES, is_snv_only=True
)
RGB_ENCODER: Encoder = KernelEncoder("rgb-1", rgb.TENSOR_DTYPE, rgb.encode_sites, is_snv_only=True)
