"""An ancestral sequence in the reference's coordinates, stored in one FASTA or in one per chromosome."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source
from smalti.genome import bases
from smalti.genome.assembly import check_contig_length
from smalti.genome.contigs import format_names
from smalti.genome.reference import Reference
from smalti.io.vcf_reader import expand_globs

_ENSEMBL_SEQUENCE_NAME = re.compile(r"ANCESTOR_for_\w+:[^:]*:(?P<contig>[^:]+):.*")


class AncestralGenome:
    """Ancestral bases under the reference's contig names."""

    def __init__(self, patterns: Iterable[Source], reference: Reference) -> None:
        """Open the FASTAs that match the glob `patterns`, and check them against `reference`."""
        self.sources = expand_globs(patterns)
        self.contigs: dict[str, tuple[Reference, str]] = {}
        """The FASTA and the sequence name of each reference contig that has an ancestral sequence."""
        for source in self.sources:
            fasta = Reference(source)
            for name, length in fasta.lengths.items():
                ensembl_match = _ENSEMBL_SEQUENCE_NAME.fullmatch(name)
                contig = reference.contigs.resolve_alias(ensembl_match["contig"] if ensembl_match else name)
                if contig is None:
                    continue
                check_contig_length(fasta.path, name, length, reference.path, reference.lengths[contig])
                if contig in self.contigs:
                    raise InputError(fasta.path, f"contig {contig} is also in {self.contigs[contig][0].path}")
                self.contigs[contig] = fasta, name
        if not self.contigs:
            raise InputError(format_names(self.sources), f"has none of the contigs of {reference.path}")

    def fetch_bases(self, contig: str, start: int, end: int, upper_case_only: bool) -> NDArray[np.uint8]:
        """Fetch the base codes of a 0-based range, with N where the ancestral base is unknown.

        Args:
            contig: A contig of the reference.
            start: The start of the range, which may be negative.
            end: The end of the range, exclusive.
            upper_case_only: Treat lower-case bases, which mark low confidence, as unknown.
        """
        if contig not in self.contigs:
            return np.full(end - start, bases.N, np.uint8)
        fasta, name = self.contigs[contig]
        return fasta.fetch(name, start, end, upper_case_only)
