"""Edits variants into a long read in one pass.

A long read covers its whole molecule, so an indel changes the read's length and leaves both ends in place.
The flanks are long, so an aligner would report each variant's gap.
"""

from collections import deque
from typing import NamedTuple

import pysam

from smalti.alignment.variant_arrays import VariantArray, format_alleles

type Cigar = list[tuple[int, int]]

MATCH_OPERATIONS = (pysam.CMATCH, pysam.CEQUAL, pysam.CDIFF)
QUERY_OPERATIONS = (*MATCH_OPERATIONS, pysam.CINS, pysam.CSOFT_CLIP)
REFERENCE_OPERATIONS = (*MATCH_OPERATIONS, pysam.CDEL, pysam.CREF_SKIP)


class AlignedSequence(NamedTuple):
    """A read's bases as text, their Phred qualities, and its CIGAR."""

    sequence: str
    qualities: bytes
    cigar: Cigar


class _Substitution(NamedTuple):
    """One base of an SNV or an MNV. With a `ref`, any other base is a sequencing error and is kept."""

    position: int
    ref: str | None
    alt: str


class _Gap(NamedTuple):
    """An insertion before `position`, or a deletion from it."""

    position: int
    inserted_bases: str
    deleted_length: int


def _split_variants(variants: VariantArray) -> tuple[deque[_Substitution], deque[_Gap]]:
    substitutions: deque[_Substitution] = deque()
    gaps: deque[_Gap] = deque()
    refs, alts = (alleles.to_pylist() for alleles in format_alleles(variants))
    for position, ref, alt in zip(variants["pos"].tolist(), refs, alts, strict=True):
        shared_length = min(len(ref), len(alt))
        substitutions += (
            _Substitution(position + index, ref if len(ref) == len(alt) == 1 else None, alt[index])
            for index in range(shared_length)
            if ref[index] != alt[index]
        )
        if len(ref) != len(alt):
            gaps.append(_Gap(position + shared_length, alt[shared_length:], len(ref) - shared_length))
    return substitutions, gaps


def _substitute_bases(read: AlignedSequence, start: int, substitutions: deque[_Substitution]) -> str:
    bases = list(read.sequence)
    position = start
    offset = 0
    for operation, length in read.cigar:
        end = position + length * (operation in REFERENCE_OPERATIONS)
        while substitutions and substitutions[0].position < end:
            substitution = substitutions.popleft()
            index = offset + substitution.position - position
            is_aligned = operation in MATCH_OPERATIONS and substitution.position >= position
            if is_aligned and substitution.ref in (None, bases[index]):
                bases[index] = substitution.alt
        position = end
        offset += length * (operation in QUERY_OPERATIONS)
    return "".join(bases)


def _append_operation(cigar: Cigar, operation: int, length: int) -> None:
    """Append an operation, merged with the last one. An insertion and a deletion cancel each other."""
    if not length:
        return
    last_operation, last_length = cigar[-1] if cigar else (operation, 0)
    if last_operation == operation:
        cigar[-1:] = [(operation, last_length + length)]
    elif {last_operation, operation} == {pysam.CINS, pysam.CDEL}:
        cigar.pop()
        _append_operation(
            cigar, operation if length > last_length else last_operation, abs(length - last_length)
        )
        _append_operation(cigar, pysam.CMATCH, min(length, last_length))
    else:
        cigar.append((operation, length))


class _Splicer:
    """Copies a read from left to right, and omits or adds bases on the way."""

    def __init__(self, read: AlignedSequence, start: int) -> None:
        self._read = read
        self._operations = deque(read.cigar)
        self._position = start
        self._offset = 0
        self._sequence_chunks: list[str] = []
        self._quality_chunks: list[bytes] = []
        self._cigar: Cigar = []

    def advance_to(self, position: float, is_deleted: bool = False) -> None:
        """Copy the read up to a reference position, or delete that part."""
        while self._operations and self._position < position:
            operation, length = self._operations.popleft()
            if operation in REFERENCE_OPERATIONS:
                if (remaining_length := self._position + length - position) > 0:
                    self._operations.appendleft((operation, int(remaining_length)))
                    length -= int(remaining_length)
                self._position += length
            span = slice(self._offset, self._offset + length * (operation in QUERY_OPERATIONS))
            self._offset = span.stop
            if is_deleted:
                _append_operation(self._cigar, pysam.CDEL, length * (operation in REFERENCE_OPERATIONS))
            else:
                self._sequence_chunks.append(self._read.sequence[span])
                self._quality_chunks.append(self._read.qualities[span])
                _append_operation(
                    self._cigar, pysam.CMATCH if operation in MATCH_OPERATIONS else operation, length
                )

    def insert_bases(self, bases: str) -> None:
        """Add an insertion, with the qualities of the read's next bases."""
        qualities = self._read.qualities[self._offset : self._offset + len(bases)]
        self._sequence_chunks.append(bases)
        self._quality_chunks.append(qualities.ljust(len(bases), self._read.qualities[-1:]))
        _append_operation(self._cigar, pysam.CINS, len(bases))

    def finish_read(self) -> AlignedSequence:
        """Copy the rest of the read, and return the result."""
        self.advance_to(float("inf"))
        return AlignedSequence("".join(self._sequence_chunks), b"".join(self._quality_chunks), self._cigar)


def splice_variants(read: AlignedSequence, start: int, end: int, variants: VariantArray) -> AlignedSequence:
    """Return a read with `variants`, less any indel that it does not span. `=` and `X` become `M`.

    Args:
        start: The read's first reference position; `end` is the one after its last.
        variants: Sorted, normalized and not overlapping.
    """
    substitutions, gaps = _split_variants(variants)
    splicer = _Splicer(read._replace(sequence=_substitute_bases(read, start, substitutions)), start)
    for position, inserted_bases, deleted_length in gaps:
        if start < position < end - deleted_length:
            splicer.advance_to(position)
            splicer.insert_bases(inserted_bases)
            splicer.advance_to(position + deleted_length, is_deleted=True)
    return splicer.finish_read()
