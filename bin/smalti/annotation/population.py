"""Allele frequencies from a population VCF, such as gnomAD's."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from smalti.annotation.allele_catalog import AlleleCatalog
from smalti.core.errors import InputError, Source
from smalti.genome.assembly import check_shared_contig
from smalti.genome.contigs import format_names
from smalti.genome.reference import Reference
from smalti.io.vcf_reader import VcfReader, expand_globs

_SUFFICIENT_KEY_SETS = ({"AF"}, {"AF_joint"}, {"AC", "AN"})

logger = logging.getLogger(__name__)


def check_frequency_fields(reader: VcfReader) -> None:
    """Raise an InputError unless a VCF's header declares the INFO keys of an allele frequency."""
    if not any(reader.header.info_fields.keys() >= keys for keys in _SUFFICIENT_KEY_SETS):
        message = "its header declares neither INFO/AF nor AC and AN; `bcftools +fill-tags` adds them"
        raise InputError(reader.source, message)


class PopulationFrequencies(AlleleCatalog):
    """Maps each variant to its frequency in the population."""

    # gnomAD's joint release of exomes and genomes has AF_joint in place of AF.
    info_keys = ("AF", "AF_joint", "AC", "AN")

    def compute_values(self, info_values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the first of AF, AF_joint and AC / AN that each allele has, or 0."""
        frequency, joint_frequency, allele_count, allele_number = info_values.T
        return np.select(
            [frequency >= 0, joint_frequency >= 0, allele_count <= allele_number],
            [frequency, joint_frequency, allele_count / np.maximum(allele_number, 1)],
        )[:, None]


def open_population_files(patterns: Sequence[Source], reference: Reference) -> list[PopulationFrequencies]:
    """Open the VCFs that paths, globs and URLs name. One of them must have a contig of `reference`."""
    files = [PopulationFrequencies(source, reference) for source in expand_globs(patterns)]
    if not files:
        return files
    names = format_names(map(str, patterns))
    contigs = [contig for file in files for contig in file.reader.record_counts]
    if not contigs:
        raise InputError(names, "has no records")
    check_shared_contig(names, contigs, reference.path, reference.lengths)
    for file in files:
        check_frequency_fields(file.reader)
        if not any(map(reference.contigs.resolve_alias, file.reader.record_counts)):
            logger.warning("%s: has no record on the reference's contigs", file.reader.source)
    return files
