"""Counting of known alleles in each of an individual's samples, with a check for sample swaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.alignment.platform_detection import detect_platform
from smalti.alignment.sites import convert_to_sites
from smalti.alignment.variant_arrays import convert_allele_table
from smalti.core.errors import Source
from smalti.genome.reference import Reference
from smalti.io.candidates import read_candidates
from smalti.mosaic.tissues.counting import SitesByContig, Tissue, count_tissue_sites
from smalti.mosaic.tissues.identity import SamplePair, compare_germlines
from smalti.mosaic.tissues.presence import (
    DEFAULT_ABSENT_BELOW,
    AllelePresence,
    classify_presence,
    validate_against_control,
)
from smalti.mosaic.tissues.relationships import RelationshipChecks, check_tissues_with_pedigree


class RecountAlleles(NamedTuple):
    """The alleles to count."""

    table: pa.Table
    """With the columns of `read_candidates`. An allele with a non-empty `reason` cannot be counted."""
    filtered_record_count: int
    """The number of VCF records that were omitted because of their FILTER."""


@dataclass(frozen=True)
class Recount:
    """The counts of a set of alleles in several samples."""

    sample_names: list[str]
    """The sample names. A control is the last sample."""
    alleles: RecountAlleles
    presence: AllelePresence
    """A row for each of `sample_names`, and a column for each countable allele."""
    is_validated: NDArray[np.bool_] | None
    """With the shape of `presence`; None if there is no control."""
    pairs: list[SamplePair]
    """The genotype concordance of each pair of samples other than the control."""
    parentage_warnings: list[str]
    """One for each parent in the pedigree that too few germline sites confirm."""
    unusable_read_fractions: list[dict[str, float]]
    """For each sample, the fraction of its reads that give no evidence, by reason."""

    @property
    def tissue_slice(self) -> slice:
        """The indexes of the samples other than the control."""
        has_control = self.is_validated is not None
        return slice(len(self.sample_names) - has_control)


def read_alleles(vcfs: Sequence[Source], reference: Reference, keep_filtered: bool = False) -> RecountAlleles:
    """Return the distinct alleles of several VCFs, in the reference's order.

    Args:
        keep_filtered: Include the records whose FILTER is neither `PASS` nor missing.
    """
    tables = [read_candidates(path, reference, passing_only=not keep_filtered) for path in vcfs]
    filtered_record_count = sum(int(table.schema.metadata[b"filtered"]) for table in tables)
    alleles = pa.concat_tables(tables)
    alleles = alleles.group_by(alleles.column_names, use_threads=False).aggregate([])
    alleles = alleles.append_column(
        "contig_rank", pc.index_in(alleles["contig"], pa.array(reference.lengths))
    )
    sort_keys = [(column, "ascending") for column in ("contig_rank", "contig", "pos", "ref", "alt")]
    return RecountAlleles(alleles.sort_by(sort_keys).drop_columns("contig_rank"), filtered_record_count)


def recount(
    reference: Reference,
    tissues: Sequence[Tissue],
    alleles: RecountAlleles,
    control: Tissue | None = None,
    amplicons: bool = False,
    absent_below: float = DEFAULT_ABSENT_BELOW,
    threads: int = 1,
    pedigree: Source | None = None,
) -> Recount:
    """Count and classify `alleles` in each of `tissues`, and compare the tissues' germline genotypes.

    Args:
        control: Another individual's amplicons, against which alleles are validated. Implies `amplicons`.
        amplicons: Also count the reads that are marked as duplicates.
        absent_below: The VAF that must be excluded for an allele to be absent.
        pedigree: A PED file of the samples. Parents are checked, and relatives are not compared for identity.
    """
    amplicons = amplicons or control is not None
    open_alignments = partial(Tissue.open_alignments, reference=reference, amplicons=amplicons)
    samples = [*tissues, control] if control else tissues
    sites_by_contig = _build_sites(alleles.table)
    if pedigree:
        checks = check_tissues_with_pedigree(tissues, open_alignments, sites_by_contig, pedigree, threads)
    else:
        checks = RelationshipChecks(
            [], compare_germlines(tissues, open_alignments, sites_by_contig, threads), []
        )
    sample_counts = []
    for sample in samples:
        alignments = open_alignments(sample)
        platform = sample.platform or detect_platform(alignments)
        sample_counts.append(count_tissue_sites(alignments, sites_by_contig, threads, platform))
    presence = classify_presence(sample_counts, absent_below)
    return Recount(
        [sample.name for sample in samples],
        alleles,
        presence,
        validate_against_control(presence) if control else None,
        checks.tissue_pairs,
        list(checks.generate_parentage_warnings()),
        [counts.unusable_read_fractions for counts in sample_counts],
    )


def _build_sites(alleles: pa.Table) -> SitesByContig:
    variants = alleles.filter(pc.equal(alleles["reason"], ""))
    sites = convert_to_sites(convert_allele_table(variants))
    contig_counts = pc.value_counts(variants["contig"])
    site_arrays = np.split(sites, contig_counts.field("counts").to_numpy().cumsum())
    return dict(zip(contig_counts.field("values").to_pylist(), site_arrays, strict=False))
