"""Applies the read editor to BAM records, and realigns edited records with bwa mem."""

import tempfile
from array import array
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pysam

from smalti.alignment.alignments import MARGIN
from smalti.alignment.cigar import pack_operation, unpack_operation
from smalti.alignment.read_rewriting import MAX_ADDED_OPERATIONS, rewrite_read
from smalti.alignment.records import READ_DTYPE, ReadBuffer
from smalti.alignment.variant_arrays import VariantArray
from smalti.alignment.window import COVERAGE_DTYPE, ReadWindow
from smalti.genome.bases import decode_bases, encode_bases
from smalti.genome.reference import Reference
from smalti.genome.regions import merge_intervals
from smalti.simulate.aligner import run_bwa
from smalti.simulate.spike.splicing import (
    MATCH_OPERATIONS,
    QUERY_OPERATIONS,
    REFERENCE_OPERATIONS,
    AlignedSequence,
    Cigar,
    splice_variants,
)

_NO_COVERAGE = np.empty(0, COVERAGE_DTYPE)
_NO_COLUMNS = np.empty((0, 0), np.int32)

_PER_BASE_TAGS = ("MM", "ML", "MN", "cs", "fi", "fp", "ri", "rp", "ip", "pw")
"""Base modifications, minimap2's difference string and PacBio's kinetics, which an edit would invalidate."""


def _get_explicit_sequence(read: pysam.AlignedSegment, reference_text: str, origin: int) -> str:
    """Return SEQ with each `=` replaced by its base in `reference_text`, which starts at `origin`."""
    sequence = read.query_sequence or ""
    if "=" not in sequence:
        return sequence
    bases = list(sequence)
    for offset, position in read.get_aligned_pairs(matches_only=True):
        if bases[offset] == "=":
            bases[offset] = reference_text[position - origin]
    return "".join(bases)


def _group_matches(query_block: str, reference_block: str) -> Iterator[tuple[bool, str]]:
    """Yield each run of matches or of mismatches, with its reference bases."""
    if query_block == reference_block and "N" not in reference_block:
        yield True, reference_block
        return
    base_pairs = zip(query_block, reference_block, strict=True)
    for is_match, group in groupby(base_pairs, key=lambda pair: pair[0] == pair[1] != "N"):
        yield is_match, "".join(reference_base for _, reference_base in group)


def _describe_alignment(read: pysam.AlignedSegment, reference_text: str) -> tuple[str, int, Cigar]:
    """Return the MD tag, the NM tag and the CIGAR with `=` and `X`, given the bases that the read spans."""
    sequence = read.query_sequence or ""
    md_tag = ""
    match_length = 0
    edit_distance = 0
    extended_cigar: Cigar = []
    query_offset = 0
    offset = 0
    for operation, length in read.cigartuples or []:
        reference_block = reference_text[offset : offset + length]
        if operation in MATCH_OPERATIONS:
            query_block = sequence[query_offset : query_offset + length]
            for is_match, reference_bases in _group_matches(query_block, reference_block):
                extended_cigar.append((int(pysam.CEQUAL if is_match else pysam.CDIFF), len(reference_bases)))
                if is_match:
                    match_length += len(reference_bases)
                else:
                    md_tag += f"{match_length}{'0'.join(reference_bases)}"
                    match_length = 0
                    edit_distance += len(reference_bases)
        else:
            extended_cigar.append((operation, length))
            edit_distance += length * (operation in (pysam.CINS, pysam.CDEL))
            if operation == pysam.CDEL:
                md_tag += f"{match_length}^{reference_block}"
                match_length = 0
        query_offset += length * (operation in QUERY_OPERATIONS)
        offset += length * (operation in REFERENCE_OPERATIONS)
    return f"{md_tag}{match_length}", edit_distance, extended_cigar


def replace_tags(read: pysam.AlignedSegment, values: dict[str, Any]) -> None:
    """Set the tags of `values` that the read has. Their order is kept, so that it does not reveal an edit."""
    tags: list[Any] = read.get_tags(with_value_type=True)
    # Setting a tag moves it to the end, so all are set.
    for name, value, value_type in tags:
        if name in values:
            read.set_tag(name, values[name], "Z" if value_type == "Z" else None)
        else:
            read.set_tag(name, value, None if value_type == "B" else value_type)


def _set_alignment(
    read: pysam.AlignedSegment, start: int, cigar: Cigar, reference: Reference, contig: str
) -> None:
    """Set POS and CIGAR, and recompute MD and NM. A CIGAR that had `=` operations keeps that style."""
    has_extended_cigar = "=" in (read.cigarstring or "")
    read.reference_start = start
    read.cigartuples = cigar
    reference_text = decode_bases(reference.fetch(contig, start, read.reference_end or start))
    md_tag, edit_distance, extended_cigar = _describe_alignment(read, reference_text)
    if has_extended_cigar:
        read.cigartuples = extended_cigar
    replace_tags(read, {"MD": md_tag, "NM": edit_distance})


def edit_record(
    read: pysam.AlignedSegment, variants: VariantArray, reference: Reference, contig: str
) -> bool:
    """Edit `variants` into the record of a short read in place, and return whether it changed.

    Args:
        contig: The name of the read's contig in `reference`.
    """
    origin = read.reference_start - MARGIN
    reference_bases = reference.fetch(contig, origin, (read.reference_end or 0) + MARGIN)
    bases = encode_bases(_get_explicit_sequence(read, decode_bases(reference_bases), origin)).copy()
    has_qualities = read.query_qualities is not None
    qualities = np.array(read.query_qualities, np.uint8) if has_qualities else np.zeros_like(bases)
    cigar = [pack_operation(int(operation), length) for operation, length in read.cigartuples or []]
    max_operation_count = len(cigar) + MAX_ADDED_OPERATIONS * len(variants)
    cigars = np.resize(np.array(cigar, np.uint32), max_operation_count * (len(variants) + 1))

    records = np.zeros(1, READ_DTYPE)
    record = records[0]
    record["start"] = read.reference_start
    record["end"] = read.reference_end
    record["length"] = len(bases)
    record["operation_count"] = len(cigar)
    record["flag"] = read.flag
    reads = ReadBuffer(records, cigars, bases, qualities)
    window = ReadWindow(origin, reference_bases, _NO_COVERAGE, _NO_COLUMNS, reads)
    is_changed = False
    for number, variant in enumerate(variants, 1):
        is_changed |= rewrite_read(window, record, variant, number * max_operation_count)
    if is_changed:
        # pysam discards the qualities when the sequence is assigned.
        read.query_sequence = decode_bases(bases)
        read.query_qualities = qualities.tolist() if has_qualities else None
        packed_cigar = cigars[record["cigar_offset"] :][: record["operation_count"]].tolist()
        _set_alignment(
            read, int(record["start"]), list(map(unpack_operation, packed_cigar)), reference, contig
        )
    return is_changed


def edit_long_record(
    read: pysam.AlignedSegment, variants: VariantArray, reference: Reference, contig: str
) -> bool:
    """Do as `edit_record` for a long read, in time that is linear in its length."""
    start = read.reference_start
    end = read.reference_end or start
    sequence = _get_explicit_sequence(read, decode_bases(reference.fetch(contig, start, end)), start)
    qualities = read.query_qualities
    original = AlignedSequence(sequence, bytes(qualities or len(sequence)), read.cigartuples or [])
    edited = splice_variants(original, start, end, variants)
    if edited.sequence == sequence:
        return False
    read.query_sequence = edited.sequence
    read.query_qualities = array("B", edited.qualities) if qualities else None
    for name in _PER_BASE_TAGS:
        read.set_tag(name, None)
    _set_alignment(read, start, edited.cigar, reference, contig)
    return True


def realign_records(reads: Sequence[pysam.AlignedSegment], reference: Reference, contig: str) -> None:
    """Give each read, in place, the alignment that bwa mem finds at its own locus.

    MAPQ and the flags are kept, and only the loci are indexed. A read keeps its alignment if bwa finds none
    there, or if it is spliced or hard-clipped.
    """
    reads = [read for read in reads if not set("NH") & set(read.cigarstring or "")]
    if not reads:
        return
    spans = np.array([(read.reference_start, read.reference_end) for read in reads])
    loci = merge_intervals((spans + np.array([-MARGIN, MARGIN])).clip(0, reference.lengths[contig]))
    best_hits: dict[int, tuple[int, int, Cigar]] = {}
    with tempfile.TemporaryDirectory() as directory:
        loci_path = Path(directory, "loci.fa")
        reads_path = Path(directory, "reads.fa")
        sam_path = Path(directory, "aligned.sam")
        loci_path.write_text(
            "".join(f">{start}\n{decode_bases(reference.fetch(contig, start, end))}\n" for start, end in loci)
        )
        reads_path.write_text(
            "".join(f">{index}\n{read.query_sequence}\n" for index, read in enumerate(reads))
        )
        run_bwa(reference.path, "index", loci_path)
        # -a reports the alignments at every copy of a repeat, and -Y soft-clips them all.
        run_bwa(reference.path, "mem", "-a", "-Y", "-o", sam_path, loci_path, reads_path)
        with pysam.AlignmentFile(str(sam_path)) as sam_file:
            for hit in sam_file:
                if hit.is_unmapped or hit.is_reverse:
                    continue
                index = int(hit.query_name or "")
                start = int(hit.reference_name or "") + hit.reference_start
                span_start, span_end = spans[index]
                if start < span_end and start + (hit.reference_length or 0) > span_start:
                    candidate = (int(hit.get_tag("AS")), start, hit.cigartuples or [])
                    best_hits[index] = max(best_hits.get(index, candidate), candidate)
    for index, (_, start, cigar) in best_hits.items():
        _set_alignment(reads[index], start, cigar, reference, contig)
