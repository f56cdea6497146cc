"""Annotation of sites from the resources that the user supplied."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.variant_arrays import VariantArray, get_changed_spans, get_length_changes
from smalti.annotation.genes import GeneAnnotation
from smalti.annotation.normals import PANEL_COLUMNS, PanelOfNormals
from smalti.annotation.population import open_population_files
from smalti.annotation.resources.directory import find_resource_paths
from smalti.annotation.segdups import NO_SEGDUPS, BundledSegdups
from smalti.annotation.tandem_repeats import find_short_repeats
from smalti.core.errors import Source
from smalti.genome.reference import Reference
from smalti.genome.regions import (
    NO_INTERVALS,
    IntervalArray,
    clip_intervals,
    overlaps_spans,
    subtract_intervals,
)
from smalti.io.interval_files import read_masks


@dataclass(frozen=True)
class AnnotationPaths:
    """The annotation resources, each optional and named as its command-line option."""

    population: Sequence[Source] | None = None
    """Paths, globs or URLs, as are the two masks."""
    repeats: Sequence[Source] | None = None
    segdups: Sequence[Source] | None = None
    genes: Source | None = None
    normals: Source | None = None

    def fill_from_directory(self, directory: Path | None) -> Self:
        """Return these paths, with the file of the `--resources` directory for each one not specified."""
        if directory is None:
            return self
        paths = find_resource_paths(directory)
        return replace(
            self,
            population=self.population or [paths["population"]],
            repeats=self.repeats or [paths["repeats"]],
            genes=self.genes or paths["genes"],
        )

    def list_sources(self) -> list[Source | None]:
        """Return every value, with None for an option that is not specified."""
        return [
            *(self.population or ()),
            *(self.repeats or ()),
            *(self.segdups or ()),
            self.genes,
            self.normals,
        ]


class Annotator:
    """Annotates variants. The constructor opens and validates every resource. Not thread-safe."""

    def __init__(self, paths: AnnotationPaths, reference: Reference) -> None:
        self._reference = reference
        self._population_files = open_population_files(paths.population or (), reference)
        self._panel = PanelOfNormals(paths.normals, reference) if paths.normals else None
        segdup_patterns = [pattern for pattern in paths.segdups or () if str(pattern).lower() != NO_SEGDUPS]
        self._bundled_segdups = BundledSegdups({} if paths.segdups else reference.lengths)
        self._masks_by_column = {
            "repeat": read_masks(paths.repeats or (), reference),
            "segdup": read_masks(segdup_patterns, reference),
        }
        self.genes = GeneAnnotation(paths.genes, reference)

    def subtract_masks(self, contig: str, intervals: IntervalArray) -> IntervalArray:
        """Return the part of `intervals` outside the supplied masks."""
        for mask in (masks.get(contig, NO_INTERVALS) for masks in self._masks_by_column.values()):
            if len(mask) and len(intervals):
                intervals = subtract_intervals(
                    intervals, clip_intervals(mask, intervals[0, 0], intervals[-1, 1])
                )
        return intervals

    def get_bundled_mask(self, contig: str) -> IntervalArray:
        """Return the bundled segmental duplications of `contig`, or none if --segdups replaces them."""
        return self._bundled_segdups.get_intervals(contig)

    def has_frequencies(self, contig: str) -> bool:
        """Return whether a population file has records on `contig`."""
        return any(population.has_contig(contig) for population in self._population_files)

    def look_up_frequencies(self, contig: str, variants: VariantArray) -> NDArray[np.float32]:
        """Return each variant's highest frequency in any file, else 0, or NaN if no file has the contig."""
        frequencies = np.full(len(variants), np.nan, np.float32)
        for population in self._population_files:
            if population.has_contig(contig):
                frequencies[:] = np.fmax(frequencies, population.look_up_variants(contig, variants).ravel())
        return frequencies

    def annotate_variants(self, contig: str, variants: VariantArray) -> dict[str, NDArray[Any]]:
        """Return the annotation columns of normalized variants on one contig of the reference.

        Returns:
            population_af: From `look_up_frequencies`.
            PANEL_COLUMNS: float64; 0 where the panel of normals has no value.
            repeat, segdup: bool; the mask has one of the changed bases.
            bundled_segdup: bool; likewise for the bundled mask, which applies unless --segdups is specified.
            homopolymer, dinucleotide: bool; at the first changed base, as are the next two.
            gene, region: `str` objects, empty where unknown.
        """
        spans = get_changed_spans(variants)
        starts = variants["pos"] + (get_length_changes(variants) != 0)
        columns: dict[str, NDArray[Any]] = {
            column: overlaps_spans(mask.get(contig, NO_INTERVALS), spans)
            for column, mask in self._masks_by_column.items()
        }
        columns["bundled_segdup"] = self._bundled_segdups.contains_alleles(contig, spans, variants["alt"])
        columns["homopolymer"], columns["dinucleotide"] = find_short_repeats(self._reference, contig, starts)
        columns["population_af"] = self.look_up_frequencies(contig, variants)
        panel_values = np.zeros((len(variants), len(PANEL_COLUMNS)))
        if self._panel and self._panel.has_contig(contig):
            panel_values = self._panel.look_up_variants(contig, variants)
        columns.update(zip(PANEL_COLUMNS, panel_values.T, strict=True))
        columns["gene"], columns["region"] = self.genes.annotate_positions(contig, starts)
        return columns
