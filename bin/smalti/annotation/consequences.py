"""The consequences of variants for the transcripts of one contig."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from smalti.annotation.consequence_terms import SPLICE_SITE_TERMS, Consequence, format_consequence
from smalti.annotation.dna_changes import (
    Edits,
    compute_max_shifts,
    create_edits,
    format_dna_changes,
    orient_bases,
)
from smalti.annotation.gene_files import escape_commas
from smalti.annotation.protein_changes import UNKNOWN_CHANGE
from smalti.annotation.transcripts import SPLICE_SITE_LENGTH, IndexArray, KeyArray, TranscriptIndex
from smalti.genome.bases import N
from smalti.genome.regions import IntervalArray

CONSEQUENCE_SCHEMA = pa.schema(
    dict.fromkeys(("transcript", "transcript_gene", "consequence", "hgvs_c", "hgvs_p"), pa.string())
)
"""One row for each variant; null outside transcripts, and `hgvs_p` is null outside the CDS."""

# In bases from an exon's boundary, as the Sequence Ontology defines splice_region_variant.
_EXONIC_SPLICE_REGION_LENGTH = 3
_INTRONIC_SPLICE_REGION_LENGTH = 8

type ConsequenceArray = NDArray[np.int32]
"""`Consequence` values."""


class _Placements(NamedTuple):
    """Where edits lie in their transcripts."""

    terms: ConsequenceArray
    """CODING_SEQUENCE_VARIANT stands for whatever the protein's change turns out to be."""
    coding_intervals: IntervalArray
    """From the first base of the CDS; valid where `terms` has CODING_SEQUENCE_VARIANT."""


def _has_terms(terms: ConsequenceArray, expected_terms: Consequence) -> NDArray[np.bool_]:
    return terms & expected_terms.value != 0


def _overlaps_window(boundary_keys: KeyArray, keys: KeyArray, start: int, end: int) -> NDArray[np.bool_]:
    """Return a mask of the intervals that overlap `[boundary + start, boundary + end)` of any boundary."""
    first_boundaries = np.searchsorted(boundary_keys, keys[:, 0] - end, side="right")
    return first_boundaries < np.searchsorted(boundary_keys, keys[:, 1] - start)


def _locate_edits(transcripts: TranscriptIndex, indexes: IndexArray, intervals: IntervalArray) -> _Placements:
    """Classify the replaced intervals by the parts of their transcripts that they overlap."""
    keys = transcripts.compute_keys(indexes, intervals)
    lengths = keys[:, 1] - keys[:, 0]
    # For an insertion, `first` is the base after it and `last` the base before it.
    first = transcripts.locate_keys(keys[:, 0])
    last = transcripts.locate_keys(keys[:, 1] - 1)
    is_first_exonic = first.intronic_offsets == 0
    is_last_exonic = last.intronic_offsets == 0
    start_offsets = first.exonic_offsets + (first.intronic_offsets > 0)
    end_offsets = last.exonic_offsets + (last.intronic_offsets >= 0)
    is_exonic = np.where(
        lengths > 0, end_offsets - start_offsets == lengths, is_first_exonic | is_last_exonic
    )

    donors = transcripts.donor_keys
    acceptors = transcripts.acceptor_keys
    is_donor = _overlaps_window(donors, keys, 0, SPLICE_SITE_LENGTH)
    is_acceptor = _overlaps_window(acceptors, keys, -SPLICE_SITE_LENGTH, 0)
    is_splice_site = is_donor | is_acceptor
    is_splice_region = _overlaps_window(
        donors, keys, -_EXONIC_SPLICE_REGION_LENGTH, _INTRONIC_SPLICE_REGION_LENGTH
    ) | _overlaps_window(acceptors, keys, -_INTRONIC_SPLICE_REGION_LENGTH, _EXONIC_SPLICE_REGION_LENGTH)

    coding_starts, coding_ends = transcripts.coding_offsets[indexes].T
    is_mrna = is_exonic & transcripts.is_coding[indexes]
    masks_by_term = {
        Consequence.SPLICE_ACCEPTOR_VARIANT: is_acceptor,
        Consequence.SPLICE_DONOR_VARIANT: is_donor,
        Consequence.SPLICE_REGION_VARIANT: is_splice_region & ~is_splice_site,
        Consequence.CODING_SEQUENCE_VARIANT: (
            is_mrna & (start_offsets < coding_ends) & (end_offsets > coding_starts)
        ),
        Consequence.FIVE_PRIME_UTR_VARIANT: is_mrna & (end_offsets <= coding_starts),
        Consequence.THREE_PRIME_UTR_VARIANT: is_mrna & (start_offsets >= coding_ends),
        Consequence.NON_CODING_TRANSCRIPT_EXON_VARIANT: is_exonic & ~is_mrna,
        Consequence.INTRON_VARIANT: ~is_exonic & ~is_splice_site,
    }
    terms = np.zeros(len(indexes), np.int32)
    for term, mask in masks_by_term.items():
        terms[mask] |= term.value
    return _Placements(terms, np.column_stack([start_offsets, end_offsets]) - coding_starts[:, None])


def _rank_placements(terms: ConsequenceArray) -> NDArray[np.int64]:
    """Rank equivalent placements of an indel; the lowest describes the haplotype best.

    A splice site or start codon that some placement leaves intact is still in the haplotype. An exonic
    placement precedes an intronic one, so that a possible change of the protein is reported.
    """
    descending_terms = (SPLICE_SITE_TERMS, Consequence.INTRON_VARIANT, Consequence.CODING_SEQUENCE_VARIANT)
    masks = [_has_terms(terms, ranked_terms) for ranked_terms in descending_terms]
    return np.select(masks, range(len(masks), 0, -1))


def _classify_edits(
    transcripts: TranscriptIndex, indexes: IndexArray, edits: Edits, max_shifts: NDArray[np.int64]
) -> tuple[ConsequenceArray, pa.StringArray]:
    """Return the consequence and the `p.` description of each edit on its transcript."""
    terms, coding_intervals = _locate_edits(transcripts, indexes, edits.intervals)
    rows = np.flatnonzero(max_shifts)
    shifted = _locate_edits(transcripts, indexes[rows], edits.intervals[rows] + max_shifts[rows, None])
    rank_changes = _rank_placements(shifted.terms) - _rank_placements(terms[rows])
    is_shifted = (rank_changes < 0) | ((rank_changes == 0) & ~transcripts.is_reverse[indexes[rows]])
    rows = rows[is_shifted]
    terms[rows] = shifted.terms[is_shifted]
    coding_intervals[rows] = shifted.coding_intervals[is_shifted]
    shifts = np.zeros_like(max_shifts)
    shifts[rows] = max_shifts[rows]

    protein_changes = np.full(len(indexes), None, object)
    protein_changes[_has_terms(terms, SPLICE_SITE_TERMS) & transcripts.is_coding[indexes]] = "p.?"
    rows = np.flatnonzero(_has_terms(terms, Consequence.CODING_SEQUENCE_VARIANT))
    changes = []
    for index, (start, end), bases, shift in zip(
        indexes[rows].tolist(),
        (coding_intervals[rows] + transcripts.codon_paddings[indexes[rows], None]).tolist(),
        edits.inserted_bases.take(rows).to_pylist(),
        shifts[rows].tolist(),
        strict=True,
    ):
        sequence = transcripts.get_coding_sequence(index)
        inserted_bases = orient_bases(bases, shift, transcripts.is_reverse[index])
        changes.append(sequence.predict_change(start, end, inserted_bases) if sequence else UNKNOWN_CHANGE)
    terms[rows] ^= Consequence.CODING_SEQUENCE_VARIANT.value
    terms[rows] |= np.array([change.consequence for change in changes], np.int32)
    protein_changes[rows] = [change.hgvs for change in changes]
    return terms, pa.array(protein_changes, pa.string())


def _select_reported_pairs(
    transcripts: TranscriptIndex, rows: NDArray[np.int64], indexes: IndexArray, terms: ConsequenceArray
) -> NDArray[np.int64]:
    """Return the pair with the most severe consequence for each variant, and the best rank among equals."""
    severities = terms & -terms
    # Any effect on a non-coding transcript is less severe than one on the exons of a coding transcript.
    is_non_coding = ~transcripts.is_coding[indexes]
    severities[is_non_coding] = severities[is_non_coding].clip(Consequence.NON_CODING_TRANSCRIPT_EXON_VARIANT)
    order = np.lexsort((transcripts.ranks[indexes], is_non_coding, severities, rows))
    return order[np.diff(rows[order], prepend=-1) != 0]


def predict_consequences(
    transcripts: TranscriptIndex, starts: NDArray[np.int64], refs: pa.StringArray, alts: pa.StringArray
) -> pa.Table:
    """Return a table of CONSEQUENCE_SCHEMA for one or more normalized variants, in the order given.

    Args:
        starts: The 0-based position of each REF.
    """
    edits = create_edits(starts, refs, alts)
    max_shifts = compute_max_shifts(edits, transcripts.reference, transcripts.contig)
    # An indel overlaps a transcript if any of its equivalent placements does.
    rows, indexes = transcripts.find_overlaps(edits.intervals + np.outer(max_shifts, [0, 1]))
    edits = edits.take(rows)
    max_shifts = max_shifts[rows]
    terms, protein_changes = _classify_edits(transcripts, indexes, edits, max_shifts)

    pairs = _select_reported_pairs(transcripts, rows, indexes, terms)
    indexes = indexes[pairs]
    unique_terms, term_indexes = np.unique(terms[pairs], return_inverse=True)
    columns = [
        escape_commas(transcripts.table["transcript"].take(indexes)),
        escape_commas(transcripts.table["gene"].take(indexes)),
        pa.array(map(format_consequence, unique_terms.tolist()), pa.string()).take(term_indexes),
        format_dna_changes(transcripts, indexes, edits.take(pairs), max_shifts[pairs]),
        protein_changes.take(pairs),
    ]
    table_rows = np.full(len(starts), -1)
    table_rows[rows[pairs]] = np.arange(len(pairs))
    return pa.table(columns, schema=CONSEQUENCE_SCHEMA).take(pa.array(table_rows, mask=table_rows < 0))


def classify_possible_snvs(
    transcripts: TranscriptIndex, index: int
) -> tuple[NDArray[np.int64], ConsequenceArray]:
    """Return the consequence of every SNV in a coding transcript's CDS and the splice sites within it.

    The terms are those of `predict_consequences`, without splice_region_variant.

    Returns:
        The ascending 0-based positions, and the consequences of shape (position, ALT code on the forward
        strand). The entry for the reference's own base is meaningless.
    """
    exons = transcripts.get_coding_exons(index)
    coding_positions = np.concatenate([np.arange(start, end) for start, end in exons.tolist()])
    if sequence := transcripts.get_coding_sequence(index):
        coding_terms = sequence.classify_all_snvs()[transcripts.codon_paddings[index] :]
    else:
        coding_terms = np.full((len(coding_positions), N), UNKNOWN_CHANGE.consequence, np.int32)
    left_term = Consequence.SPLICE_DONOR_VARIANT
    right_term = Consequence.SPLICE_ACCEPTOR_VARIANT
    if transcripts.is_reverse[index]:
        coding_terms = coding_terms[::-1, ::-1]
        left_term, right_term = right_term, left_term
    site_starts = np.concatenate([exons[:-1, 1], exons[1:, 0] - SPLICE_SITE_LENGTH])
    site_positions = (site_starts[:, None] + np.arange(SPLICE_SITE_LENGTH)).ravel()
    site_terms = np.repeat(
        np.array([[left_term] * N, [right_term] * N], np.int32), len(site_positions) // 2, 0
    )
    positions, rows = np.unique(np.concatenate([coding_positions, site_positions]), return_index=True)
    return positions, np.concatenate([coding_terms, site_terms])[rows]
