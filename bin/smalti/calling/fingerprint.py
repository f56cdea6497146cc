"""Digests of a few excerpts of the reads and the FASTA, by which a later stage recognises its inputs.

They depend on content alone, so that a file may be moved, recompressed or converted between the stages.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from smalti.alignment.alignments import Alignments
from smalti.calling.sample.sampled_windows import SampledWindow
from smalti.core.errors import InputError
from smalti.genome.reference import Reference

_REFERENCE_EXCERPT_LENGTH = 1000  # bases
_READ_EXCERPT_COUNT = 2  # each costs every shard an index query
_DIGEST_SIZE = 8  # bytes


class Excerpt(NamedTuple):
    """The digest of the reads or the reference at a 0-based position."""

    contig: str
    position: int
    digest: str


def _digest_reference(reference: Reference, contig: str, position: int) -> str:
    bases = reference.fetch(contig, position, position + _REFERENCE_EXCERPT_LENGTH)
    content = str(reference.lengths[contig]).encode() + bases.tobytes()
    return hashlib.blake2b(content, digest_size=_DIGEST_SIZE).hexdigest()


def _digest_reads(alignments: Alignments, contig: str, position: int) -> str:
    """Digest the coordinates, flags and bases of the counted reads that cover `position`."""
    hasher = hashlib.blake2b(digest_size=_DIGEST_SIZE)
    for batch in alignments.read_batches(contig, np.array([[position, position + 1]])):
        records = batch.reads.records
        records = records[
            records["is_counted"] & (records["start"] <= position) & (position < records["end"])
        ]
        for start, flag, base_offset, length in records[["start", "flag", "base_offset", "length"]].tolist():
            hasher.update(
                f"{start} {flag}".encode() + batch.reads.bases[base_offset : base_offset + length].tobytes()
            )
    return hasher.hexdigest()


@dataclass(frozen=True)
class InputFingerprint:
    """Identifies the inputs of a profile. That of a format-1 profile is empty, and accepts any."""

    reads: tuple[Excerpt, ...] = ()
    reference: tuple[Excerpt, ...] = ()

    @classmethod
    def from_stored_dict(cls, stored: dict[str, Any]) -> Self:
        """Invert `dataclasses.asdict`, after a round trip through JSON."""
        return cls(**{name: tuple(Excerpt(*fields) for fields in rows) for name, rows in stored.items()})

    def check_reference(self, reference: Reference) -> None:
        """Raise an InputError unless `reference` has the contigs and bases of the profile's FASTA."""
        for contig, position, expected_digest in self.reference:
            if contig not in reference.lengths:
                difference = f"it has no contig {contig}"
            elif _digest_reference(reference, contig, position) != expected_digest:
                difference = f"the length of {contig} or its bases from {position + 1:,} differ"
            else:
                continue
            raise InputError(reference.path, f"is not the FASTA that the profile was made with: {difference}")

    def check_alignments(self, alignments: Alignments) -> None:
        """Raise an InputError unless `alignments` has the profile's FASTA and reads."""
        self.check_reference(alignments.reference)
        for contig, position, expected_digest in self.reads:
            if _digest_reads(alignments, contig, position) != expected_digest:
                difference = f"the reads at {contig}:{position + 1} differ"
                raise InputError(
                    alignments.path, f"is not the file that the profile was made from: {difference}"
                )


def compute_fingerprint(alignments: Alignments, windows: Sequence[SampledWindow]) -> InputFingerprint:
    """Digest the reads in the first covered windows, and the reference once on each of their contigs."""
    loci = [
        (window.contig, window.start + int(window.depth.argmax())) for window in windows if window.depth.any()
    ]
    reference = alignments.reference
    return InputFingerprint(
        reads=tuple(
            Excerpt(*locus, _digest_reads(alignments, *locus)) for locus in loci[:_READ_EXCERPT_COUNT]
        ),
        reference=tuple(
            Excerpt(*locus, _digest_reference(reference, *locus)) for locus in dict(loci).items()
        ),
    )
