"""A panel of normals: the alleles that recur in unrelated samples, and their error rates there."""

import numpy as np
from numpy.typing import NDArray

from smalti.annotation.allele_catalog import AlleleCatalog
from smalti.core.errors import Source
from smalti.genome.reference import Reference

SAMPLE_COUNT_KEY = "NORMALS"
"""The INFO key for the number of the panel's samples that have an allele."""

ERROR_RATE_KEY = "NORMAL_AF"
ERROR_VARIANCE_KEY = "NORMAL_AF_CV2"
POOLED_DEPTH_KEY = "NORMAL_POOLED_DP"

PANEL_COLUMNS = ("normals", "normal_af", "normal_af_cv2", "normal_pooled_depth")
"""The annotation columns that hold the values of `PanelOfNormals.info_keys`."""


class PanelOfNormals(AlleleCatalog):
    """Maps each variant to the values of `PANEL_COLUMNS`. Any indexed VCF can serve as the panel."""

    info_keys = (SAMPLE_COUNT_KEY, ERROR_RATE_KEY, ERROR_VARIANCE_KEY, POOLED_DEPTH_KEY)

    def __init__(self, path: Source, reference: Reference) -> None:
        super().__init__(path, reference)
        # A small panel may have no record on the reference's contigs, so declared contigs count too.
        self._check_contigs([*self.reader.record_counts, *self.reader.header.contig_lengths], reference)

    def compute_values(self, info_values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return each allele's values. A missing sample count is 1, and a missing error model is zeros."""
        sample_counts, error_model = np.hsplit(info_values, [1])
        has_error_model = (error_model > 0).all(axis=1, keepdims=True)
        return np.hstack([np.fmax(sample_counts, 1), np.where(has_error_model, error_model, 0)])
