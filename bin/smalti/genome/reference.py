"""The reference genome, as an indexed FASTA."""

import threading
from pathlib import Path

import numpy as np
import pysam
from numpy.typing import NDArray

from smalti.core import limits
from smalti.core.errors import InputError, Source, translate_read_errors
from smalti.genome.bases import N, encode_bases
from smalti.genome.contigs import ContigNames


class Reference:
    """A plain or bgzipped FASTA that any number of threads may read.

    Attributes:
        lengths: The length of each contig, in the FASTA's order.
        contigs: The contig names, for lookup by alias.
    """

    def __init__(self, path: Source) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise InputError(path, "no such file")
        # htslib would build a missing index beside the FASTA, which is a race between concurrent shards.
        index_suffixes = (".fai", ".gzi") if self.path.suffix in (".gz", ".bgz") else (".fai",)
        for suffix in index_suffixes:
            if not Path(f"{path}{suffix}").is_file():
                raise InputError(path, f"its {suffix} index is missing; create it with `samtools faidx`")
        self._thread_state = threading.local()
        fasta = self._get_thread_fasta()
        limits.CONTIG_COUNT.check_size(path, len(fasta))
        limits.CONTIG_LENGTH.check_size(path, max(fasta.lengths, default=0))
        self.lengths: dict[str, int] = dict(zip(fasta.references, fasta.lengths, strict=True))
        self.contigs = ContigNames(self.lengths)

    def _get_thread_fasta(self) -> pysam.FastaFile:
        """Return the calling thread's own file handle, which is opened on first use."""
        if not hasattr(self._thread_state, "fasta"):
            with translate_read_errors(self.path, "a FASTA"):
                self._thread_state.fasta = pysam.FastaFile(str(self.path))
        return self._thread_state.fasta

    def fetch(self, contig: str, start: int, end: int, upper_case_only: bool = False) -> NDArray[np.uint8]:
        """Return the base codes of the 0-based interval `[start, end)`, padded with N outside the contig.

        Args:
            upper_case_only: Encode lower-case bases as N.
        """
        base_codes = np.full(end - start, N, np.uint8)
        clipped_start = max(start, 0)
        clipped_end = min(end, self.lengths[contig])
        if clipped_start < clipped_end:
            try:
                sequence = self._get_thread_fasta().fetch(contig, clipped_start, clipped_end)
                base_codes[clipped_start - start : clipped_end - start] = encode_bases(
                    sequence, upper_case_only
                )
            except (OSError, ValueError) as error:
                region = f"{contig}:{clipped_start + 1}-{clipped_end}"
                message = f"cannot read {region}; the file is corrupt or its index is stale"
                raise InputError(self.path, message) from error
        return base_codes
