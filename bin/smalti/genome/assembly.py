"""Checks that two files are for the same genome assembly: by contig names, contig lengths and REF bases."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source
from smalti.genome.bases import N
from smalti.genome.contigs import ContigNames, format_names
from smalti.genome.flanks import fetch_bases
from smalti.genome.ploidy import is_mitochondrion
from smalti.genome.reference import Reference

ASSEMBLY_HINT = "is it for another assembly?"
"""The last clause of every message about an assembly mismatch."""

_MAX_MISMATCH_FRACTION = 0.1
"""Of a whole file's REF bases. Fewer mismatches are errors of single records, as a liftover leaves."""

_MAX_SUBSET_MISMATCH_FRACTION = 0.5
"""Of a few consecutive records, whose errors may cluster. Another assembly differs at about 75%."""

_TOLERATED_MISMATCH_COUNT = 5
"""Allowed beyond `_MAX_MISMATCH_FRACTION`, so that a few wrong records never reject a short file."""


class AssemblyMismatchError(InputError):
    """A file's contigs, coordinates or REF bases contradict another file's."""

    def __str__(self) -> str:
        return f"{super().__str__()}; {ASSEMBLY_HINT}"


def check_shared_contig(
    source: Source, contigs: Iterable[str], other_source: Source, other_contigs: Iterable[str]
) -> None:
    """Raise an AssemblyMismatchError if `source` has contigs and none is among `other_contigs`.

    Aliases such as `chr1` and `1` count as the same contig.

    Args:
        other_source: The file that `other_contigs` come from, usually the FASTA.
    """
    names = list(contigs)
    other_names = ContigNames(other_contigs)
    if names and not any(map(other_names.resolve_alias, names)):
        raise AssemblyMismatchError(
            source,
            f"none of its contigs ({format_names(names)}) is in {other_source} ({format_names(other_names)})",
        )


def check_contig_length(
    source: Source, contig: str, length: int, other_source: Source, expected_length: int
) -> None:
    """Raise an AssemblyMismatchError unless a contig has the length that `other_source` states."""
    if length != expected_length:
        raise AssemblyMismatchError(
            source, f"{contig} has {length:,} bases, but {expected_length:,} in {other_source}"
        )


def check_declared_lengths(source: Source, lengths: Mapping[str, int], reference: Reference) -> None:
    """Apply `check_contig_length` to each nuclear contig of `reference` that `source` declares, by any alias.

    The mitochondrion is exempt, since hg19 and GRCh37 differ in it alone.
    """
    for alias, length in lengths.items():
        if (contig := reference.contigs.resolve_alias(alias)) and not is_mitochondrion(contig):
            check_contig_length(source, contig, length, reference.path, reference.lengths[contig])


def check_ref_mismatches(source: Source, fasta: Source, mismatch_count: int, compared_count: int) -> None:
    """Raise an AssemblyMismatchError if too many of the REF bases of `source` differ from `fasta`."""
    if mismatch_count > _TOLERATED_MISMATCH_COUNT + _MAX_MISMATCH_FRACTION * compared_count:
        raise AssemblyMismatchError(
            source, f"REF differs from {fasta} at {mismatch_count:,} of {compared_count:,} sites"
        )


@dataclass
class RefComparison:
    """Running counts of a subset of a file's REF bases, compared with the reference."""

    reference: Reference
    mismatch_count: int = 0
    compared_count: int = 0

    def add_sites(self, contig: str, positions: NDArray[np.int64], ref_codes: NDArray[np.uint8]) -> None:
        """Count sites, except those with an N in either file and those on a contig that the FASTA lacks."""
        if (reference_contig := self.reference.contigs.resolve_alias(contig)) is None:
            return
        reference_codes = fetch_bases(self.reference, reference_contig, positions)
        is_compared = (ref_codes != N) & (reference_codes != N)
        self.compared_count += int(is_compared.sum())
        self.mismatch_count += int((ref_codes != reference_codes)[is_compared].sum())

    def check_mismatches(self, source: Source) -> None:
        """Raise an AssemblyMismatchError if most of the sites from `source` differ from the reference."""
        if self.mismatch_count > _MAX_SUBSET_MISMATCH_FRACTION * self.compared_count:
            check_ref_mismatches(source, self.reference.path, self.mismatch_count, self.compared_count)
