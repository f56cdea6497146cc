"""The user's configuration of the genotyping stage, and the resources that are loaded from it."""

import copy
from dataclasses import dataclass, field, replace
from typing import Self

from smalti.annotation.annotator import AnnotationPaths, Annotator
from smalti.genome.reference import Reference
from smalti.rates.prior import load_prior


@dataclass(frozen=True)
class CallingConfig:
    """The options of the genotyping stage.

    Attributes:
        burden: The expected number of mosaic SNVs in the genome; None selects a default by genome length.
        rates: The path of a rate model, or "flat"; None selects the bundled human model.
        contamination: The fraction of DNA from another individual; None estimates it from the reads.
        resources: The paths of the annotation files.
        lod_goal: The QC lists each target whose `lod95` is above this VAF, or that has none.
    """

    burden: float | None = None
    rates: str | None = None
    contamination: float | None = None
    resources: AnnotationPaths = field(default_factory=AnnotationPaths)
    lod_goal: float = 0.1


class CallingResources:
    """The reference, the rate prior and the annotator. Construction validates their files."""

    def __init__(self, reference: Reference, config: CallingConfig) -> None:
        self.reference = reference
        self.config = config
        self.rate_prior = load_prior(config.rates)
        self.annotator = Annotator(config.resources, reference)

    def with_contamination(self, contamination: float | None) -> Self:
        """Return the same resources, with `contamination` as the configured value unless it is None."""
        resources = copy.copy(self)
        if contamination is not None:
            resources.config = replace(self.config, contamination=contamination)
        return resources
