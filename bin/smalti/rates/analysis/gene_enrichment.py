"""A table of genes: expected SNVs by effect and, given a de novo list, a test for an excess of them."""

import functools
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import betainc, gammainc

from smalti.annotation.genes import GeneAnnotation
from smalti.annotation.transcripts import SPLICE_SITE_LENGTH, IndexArray, TranscriptIndex
from smalti.core.errors import InputError
from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.genome.bases import G, N, T
from smalti.genome.regions import NO_INTERVALS, Regions, merge_intervals
from smalti.io.tables import FileFormat
from smalti.rates.analysis.enrichment import ObservedVariants, compute_intervals, report_alleles
from smalti.rates.analysis.gene_expectations import (
    GeneSites,
    MutationGroup,
    TrioCounts,
    compute_gene_expectation,
    find_gene_sites,
)
from smalti.rates.counting.kmers import split_into_windows
from smalti.rates.counting.scanner import WindowScanner
from smalti.rates.counting.selection import AlleleSelection, FilterReason
from smalti.rates.prediction import RatePredictor

GENES_FORMAT = FileFormat("genes", 1)

TESTED_GROUPS = (MutationGroup.LOF, MutationGroup.NONSYNONYMOUS)

_MAX_SYNONYMOUS_RATIO = 1.25
"""Synonymous totals within this factor of their expectation are taken to confirm the scale."""

logger = logging.getLogger(__name__)


class _Mutations(NamedTuple):
    """The distinct SNVs of one contig, sorted by position, and the number of children with each."""

    positions: NDArray[np.int64]
    alt_codes: NDArray[np.int64]
    counts: NDArray[np.int64]

    def count_by_group(self, sites: GeneSites) -> list[int]:
        if not len(sites.positions):
            return [0] * len(MutationGroup)
        rows = slice(*np.searchsorted(self.positions, [sites.positions[0], sites.positions[-1] + 1]))
        site_indexes = np.searchsorted(sites.positions, self.positions[rows])
        counts = self.counts[rows] * (sites.positions[site_indexes] == self.positions[rows])
        return (sites.group_masks[:, site_indexes, self.alt_codes[rows]] @ counts).tolist()


def compute_excess_p_values(
    observed: NDArray[np.integer], means: NDArray[np.float64], variances: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return P(count >= observed) for Poisson counts whose expectations are gamma distributed.

    Args:
        means: The posterior means of the expectations. Where one is 0, the result is 1.
        variances: Their posterior variances.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        negative_binomial_tails = betainc(observed, means**2 / variances, variances / (variances + means))
        tails = np.where(variances > 0, negative_binomial_tails, gammainc(observed, means))
    return np.where((observed > 0) & (means > 0), tails, 1.0)


def combine_p_values(group_p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return Bonferroni's combination along the last axis, which holds under any dependence of the tests."""
    return np.minimum(group_p_values.shape[-1] * group_p_values.min(axis=-1), 1)


def compute_false_discovery_rates(p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the p-values adjusted by Benjamini and Hochberg's method."""
    order = np.argsort(p_values, kind="stable")[::-1]
    rates = np.empty(len(p_values))
    rates[order] = np.minimum.accumulate(p_values[order] * len(order) / np.arange(len(order), 0, -1))
    return rates


def _read_mutations(
    transcripts: TranscriptIndex, indexes: IndexArray, variants: ObservedVariants
) -> tuple[_Mutations, NDArray[np.int64]]:
    """Return the SNVs in and next to the transcripts' CDS, and the allele counts by `FilterReason`."""
    exons = np.concatenate([transcripts.get_coding_exons(index) for index in indexes])
    intervals = merge_intervals((exons + np.array([-SPLICE_SITE_LENGTH, SPLICE_SITE_LENGTH])).clip(0))
    # A proband's own VCF has a frequency of 1 for a hemizygous mutation.
    selection = AlleleSelection(max_frequency=np.inf)
    scanner = WindowScanner(transcripts.reference, variants.allele_source, k=1, selection=selection)
    chunks = []
    allele_counts = np.zeros(len(FilterReason), np.int64)
    for window_region in split_into_windows({transcripts.contig: intervals}):
        window = scanner.scan_window(*window_region)
        counts = window.occurrence_counts if variants.is_de_novo else np.ones_like(window.occurrence_counts)
        # Mutation indexes are folded to the strand on which REF is A or C; a 1-mer's code is its base.
        folded_alts = window.mutation_indexes % N
        is_folded = window.kmer_codes[window.mutation_positions - window.start] >= G
        chunks.append((window.mutation_positions, np.where(is_folded, T - folded_alts, folded_alts), counts))
        allele_counts += window.allele_counts_by_reason
    return _Mutations(*map(np.concatenate, zip(*chunks, strict=True))), allele_counts


class _GeneCounter:
    """Computes one record for each coding gene, and totals the alleles that it reads."""

    def __init__(
        self,
        predictor: RatePredictor,
        variants: ObservedVariants | None,
        trios: TrioCounts | None,
        within: Regions | None,
    ) -> None:
        self._predictor = predictor
        self._variants = variants
        self._trios = trios
        self._within = within
        self.allele_counts = np.zeros(len(FilterReason), np.int64)

    def count_contig(self, transcripts: TranscriptIndex, threads: int) -> Iterator[dict[str, Any]]:
        indexes = transcripts.get_preferred_indexes()
        indexes = indexes[transcripts.is_coding[indexes]]
        indexes = indexes[np.argsort(transcripts.coding_spans[indexes, 0], kind="stable")]
        mutations = None
        if self._variants and len(indexes):
            mutations, allele_counts = _read_mutations(transcripts, indexes, self._variants)
            self.allele_counts += allele_counts
        records = map_in_order(functools.partial(self._count_gene, transcripts, mutations), indexes, threads)
        return (record for record in records if record["n_sites"])

    def _count_gene(
        self, transcripts: TranscriptIndex, mutations: _Mutations | None, index: int
    ) -> dict[str, Any]:
        contig = transcripts.contig
        within = None if self._within is None else self._within.get(contig, NO_INTERVALS)
        sites = find_gene_sites(transcripts, index, within)
        start, end = transcripts.coding_spans[index].tolist()
        return {
            "gene": transcripts.table["gene"][index].as_py(),
            "transcript": transcripts.table["transcript"][index].as_py(),
            "chrom": contig,
            "start": start,
            "end": end,
            "n_sites": len(sites.positions),
            **compute_gene_expectation(self._predictor, transcripts, sites, self._trios)._asdict(),
            "observed": mutations.count_by_group(sites) if mutations else None,
        }


def compute_gene_table(
    predictor: RatePredictor,
    genes: GeneAnnotation,
    trios: TrioCounts | None = None,
    variants: ObservedVariants | None = None,
    within: Regions | None = None,
    threads: int = 1,
) -> pa.Table:
    """Tabulate the expected SNVs of each coding gene and, with `variants`, test it for an excess.

    Args:
        predictor: Its model must have `p_sd`. It must give rates per generation if `trios` is specified.
        genes: The gene models; each gene is represented by its preferred transcript.
        trios: The study that the expectations are for. If None, they are on the predictor's own scale.
        variants: The de novo mutations of those trios. Rows are then sorted by p-value, else by position.
        within: If specified, only these positions are counted, and a gene without any has no row.
        threads: The number of threads, which does not affect the result.
    """
    counter = _GeneCounter(predictor, variants, trios, within)
    contig_records = (counter.count_contig(index, threads) for index in genes.iterate_transcript_indexes())
    records = list(track_progress((record for chunk in contig_records for record in chunk), None, "Genes"))
    if not records:
        raise InputError("--genes", "has no CDS" + ("" if within is None else " in the regions of --within"))
    means, variances, observed = (
        np.array([record.pop(key) for record in records]) for key in ("means", "variances", "observed")
    )
    table = pa.Table.from_pylist(records)
    for group in MutationGroup:
        estimates = compute_intervals(
            means[:, group], variances[:, group], observed[:, group] if variants else None
        )
        for name, values in estimates.items():
            # `expected_lo` becomes `expected_missense_lo`.
            quantity, separator, bound = name.partition("_")
            column_name = f"{quantity}_{group.name.lower()}{separator}{bound}"
            if quantity != "ratio" or group in TESTED_GROUPS:
                table = table.append_column(column_name, pa.array(values, from_pandas=True))
    if not variants:
        return table

    report_alleles(variants.name, counter.allele_counts, genes.reference)
    group_p_values = compute_excess_p_values(observed, means, variances)[:, TESTED_GROUPS]
    for group, p_values in zip(TESTED_GROUPS, group_p_values.T, strict=True):
        table = table.append_column(f"p_{group.name.lower()}", pa.array(p_values))
    p_values = combine_p_values(group_p_values)
    table = table.append_column("p_value", pa.array(p_values))
    table = table.append_column("fdr", pa.array(compute_false_discovery_rates(p_values)))
    if message := check_synonymous_total(table):
        logger.warning(message)
    return table.sort_by("p_value")


def check_synonymous_total(genes: pa.Table) -> str | None:
    """Return a warning if the synonymous mutations of a tested table contradict the scale of the test."""
    observed, expected = (genes[f"{name}_synonymous"].to_numpy().sum() for name in ("observed", "expected"))
    estimates = compute_intervals(np.array([expected]), np.zeros(1), np.array([observed]))
    summary = f"{observed:,} synonymous mutations are observed and {expected:,.1f} are expected"
    if estimates["ratio_lo"][0] > _MAX_SYNONYMOUS_RATIO:
        return (
            f"{summary}, so the p-values are too small. Check --trios, and filter false and inherited calls"
        )
    if estimates["ratio_hi"][0] < 1 / _MAX_SYNONYMOUS_RATIO:
        return (
            f"{summary}, so the test loses power. Check --trios, and specify the callable regions as --within"
        )
    return None
