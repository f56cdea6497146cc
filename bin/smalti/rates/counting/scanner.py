"""Extraction of one window's sites and mutations, both from the same set of positions."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.genome import bases
from smalti.genome.reference import Reference
from smalti.genome.regions import contains_positions
from smalti.rates.counting.ancestor import AncestralGenome
from smalti.rates.counting.coverage import count_gap_sites
from smalti.rates.counting.kmers import ANY_PARITY, NO_SITE, encode_kmers, fold_mutations
from smalti.rates.counting.selection import ALLELE_DTYPE, AlleleArray, AlleleSelection, FilterReason
from smalti.rates.covariates.bins import COVARIATE_FLANK

type AlleleSource = Callable[[str, NDArray[np.int64]], NDArray[np.void]]
"""Maps a contig and intervals to an array of the allele dtype that includes all alleles in the intervals."""

type SnvsByContig = Mapping[str, tuple[NDArray[np.integer], NDArray[np.uint8], NDArray[np.uint8]]]
"""The 0-based positions, REF codes and ALT codes of each contig's SNVs."""

_ALL_BYTE_VALUES = "".join(map(chr, range(256)))
_ZERO_BASED_PARITIES = {None: ANY_PARITY, "odd": 0, "even": 1}


class ScannedWindow(NamedTuple):
    """The sites of a window, and the mutations that passed all filters."""

    start: int
    kmer_codes: NDArray[np.int32]
    """The k-mer code, or `NO_SITE`, of each position from `start`."""
    padded_sequence: NDArray[np.uint8]
    """The bases of those positions and of `COVARIATE_FLANK` more on each side, whatever their case."""
    mutation_positions: NDArray[np.int64]
    """Sorted and 0-based."""
    mutation_indexes: NDArray[np.int64]
    """Flat indexes into (focal base, node, new base)."""
    derived_frequencies: NDArray[np.float64]
    allele_counts_by_reason: NDArray[np.int64]
    """The number of alleles, indexed by filter reason."""
    record_count: int
    occurrence_counts: NDArray[np.int64]
    """For each mutation, its carriers in all records that have it; a record without genotypes has one."""
    gap_sites: NDArray[np.int64]
    """The number of sites in each part of the window, which is split before every site that has a record."""
    indels: AlleleArray
    """The distinct indels that passed the filters. Their REF is taken to be ancestral."""


def _build_alleles(
    positions: NDArray[np.integer], refs: NDArray[np.uint8], alts: NDArray[np.uint8]
) -> NDArray[np.void]:
    """Build biallelic records without allele counts."""
    alleles = np.zeros(len(positions), ALLELE_DTYPE)
    alleles["position"] = positions
    alleles["ref"] = refs
    alleles["alt"] = alts
    alleles["frequency"] = np.nan
    alleles["allele_count"] = np.nan
    alleles["allele_number"] = np.nan
    alleles["filter_reason"][(refs == bases.N) | (alts == bases.N) | (refs == alts)] = FilterReason.NOT_AN_SNV
    alleles["is_first_alt"] = True
    return alleles


def _sort_distinct(offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    # A VCF's offsets are nearly always sorted, which a stable sort exploits and `np.unique` does not.
    offsets = np.sort(offsets, kind="stable")
    return offsets[np.diff(offsets, prepend=-1) > 0]


def _select_indels(alleles: AlleleArray, rejection_masks: Iterable[NDArray[np.bool_]]) -> AlleleArray:
    """Return the first occurrence of each indel that none of the masks rejects."""
    rows = np.flatnonzero(alleles["length_change"])
    for is_rejected in rejection_masks:
        rows = rows[~is_rejected[rows]]
    indels = alleles[rows]
    keys = np.array(
        [indels["indel_bases"], indels["length_change"], indels["position"] + indels["indel_offset"]]
    )
    order = np.lexsort(keys)
    return indels[order[np.diff(keys[:, order], prepend=-1).any(axis=0)]]


def create_allele_source(snvs: SnvsByContig) -> AlleleSource:
    """Create an allele source for SNVs that are in memory."""
    alleles_by_contig = {
        contig: _build_alleles(np.asarray(positions), np.asarray(refs), np.asarray(alts))
        for contig, (positions, refs, alts) in snvs.items()
    }
    return lambda contig, _: alleles_by_contig.get(contig, np.empty(0, ALLELE_DTYPE))


@dataclass(frozen=True)
class WindowScanner:
    """Encodes the sites of a window, and filters and polarises its alleles."""

    reference: Reference
    allele_source: AlleleSource | None
    """If None, the mutations are the differences between the reference and `ancestor`."""
    k: int
    selection: AlleleSelection = field(default_factory=AlleleSelection)
    ancestor: AncestralGenome | None = None
    """If specified, it provides the contexts and the ancestral alleles."""
    parity: Literal["even", "odd"] | None = None
    """The parity of the 1-based positions to count."""
    upper_case_only: bool = False

    def scan_window(self, contig: str, intervals: NDArray[np.int64]) -> ScannedWindow:
        """Scan sorted 0-based `intervals`, which must lie within one window of `split_into_windows`."""
        flank = self.k // 2
        start = int(intervals[0, 0])
        end = int(intervals[-1, 1])
        fetch_contexts = self.ancestor.fetch_bases if self.ancestor else self.reference.fetch
        padded_sequence = fetch_contexts(contig, start - COVARIATE_FLANK, end + COVARIATE_FLANK, False)
        sequence = padded_sequence[COVARIATE_FLANK - flank :]
        if self.upper_case_only:
            sequence = fetch_contexts(contig, start - flank, end + flank, True)
        parity = _ZERO_BASED_PARITIES[self.parity]
        kmer_codes = encode_kmers(sequence, flank, intervals, parity)
        focal_bases = sequence[flank : flank + end - start]
        reference_bases = self.reference.fetch(contig, start, end) if self.ancestor else focal_bases
        if self.allele_source:
            alleles = self.allele_source(contig, intervals)
        else:
            kmer_codes[reference_bases == bases.N] = NO_SITE
            is_known = (reference_bases != bases.N) & (focal_bases != bases.N)
            offsets = np.flatnonzero((reference_bases != focal_bases) & is_known)
            alleles = _build_alleles(offsets + start, reference_bases[offsets], focal_bases[offsets])
        if not (is_in_intervals := contains_positions(intervals, alleles["position"])).all():
            alleles = alleles[is_in_intervals]

        offsets = alleles["position"] - start
        refs = alleles["ref"]
        alts = alleles["alt"]
        ancestral_bases = focal_bases[offsets] if self.ancestor else refs
        if self.selection.polarise:
            ancestral_bases = bases.encode_bases(_ALL_BYTE_VALUES, self.upper_case_only)[alleles["ancestral"]]
        is_ref_derived = (ancestral_bases == alts) & (alts != bases.N)
        rejection_masks, frequencies = self.selection.apply_count_filters(alleles, is_ref_derived)
        fasta_bases = reference_bases[offsets]
        rejection_masks |= {
            FilterReason.OTHER_PARITY: alleles["position"] & 1 == 1 - parity,
            FilterReason.REF_DIFFERS_FROM_FASTA: (refs != fasta_bases) & (fasta_bases != bases.N),
            FilterReason.UNKNOWN_BASE_IN_CONTEXT: kmer_codes[offsets] == NO_SITE,
        }
        indels = _select_indels(alleles, rejection_masks.values())
        rejection_masks |= {
            FilterReason.ANCESTOR_UNKNOWN: ancestral_bases == bases.N,
            FilterReason.ANCESTOR_IS_NEITHER_ALLELE: (ancestral_bases != refs) & ~is_ref_derived,
        }
        reasons = alleles["filter_reason"].copy()
        for reason in sorted(rejection_masks):
            reasons[rejection_masks[reason] & (reasons == FilterReason.KEPT.value)] = reason

        # Of alleles with the same position and derived base, only the first is kept.
        derived_bases = np.where(is_ref_derived, refs, alts)
        passing_rows = np.flatnonzero(reasons == FilterReason.KEPT.value)
        _, first_indexes, mutation_rows = np.unique(
            4 * offsets[passing_rows] + derived_bases[passing_rows], return_index=True, return_inverse=True
        )
        carrier_counts = np.maximum(alleles["carrier_count"][passing_rows], 1)
        kept_rows = passing_rows[first_indexes]
        reasons[passing_rows] = FilterReason.REPEAT
        reasons[kept_rows] = FilterReason.KEPT

        # Where INFO/AA marks the reference base as derived, the site is recoded with its ancestral base.
        kept_offsets = offsets[kept_rows]
        flank_bits = kmer_codes[kept_offsets] & ~(3 << 2 * flank)
        kmer_codes[kept_offsets] = flank_bits | ancestral_bases[kept_rows].astype(np.int32) << 2 * flank
        return ScannedWindow(
            start=start,
            kmer_codes=kmer_codes,
            indels=indels,
            padded_sequence=padded_sequence,
            mutation_positions=kept_offsets + start,
            mutation_indexes=fold_mutations(kmer_codes[kept_offsets], derived_bases[kept_rows], self.k),
            derived_frequencies=frequencies[kept_rows],
            allele_counts_by_reason=np.bincount(reasons, minlength=len(FilterReason)),
            record_count=int(alleles["is_first_alt"].sum()),
            occurrence_counts=np.bincount(mutation_rows, carrier_counts).astype(np.int64),
            gap_sites=count_gap_sites(kmer_codes, _sort_distinct(offsets[kmer_codes[offsets] != NO_SITE])),
        )
