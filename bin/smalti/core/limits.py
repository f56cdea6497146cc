"""The largest inputs that are accepted. docs/inputs.md lists them."""

from pathlib import Path
from typing import NamedTuple

from smalti.core.errors import InputError, Source


class SizeLimit(NamedTuple):
    """The maximum number of some unit, such as contigs, in one input."""

    maximum: int
    unit: str

    def check_size(self, source: Source, size: int) -> None:
        """Raise an InputError if `size`, which may be a running total, exceeds the limit."""
        if size > self.maximum:
            raise InputError(source, f"is too large: the limit is {self.maximum:,} {self.unit}")

    def check_file_size(self, path: Source) -> None:
        """Check the bytes of a local file. A missing one is left for its reader to report."""
        if Path(path).is_file():
            self.check_size(path, Path(path).stat().st_size)


CONTIG_COUNT = SizeLimit(1_000_000, "contigs")
"""Each costs about a kilobyte of Python objects. The most fragmented public assemblies have this many."""
CONTIG_LENGTH = SizeLimit(2**31 - 1, "bases in a contig")
"""The largest position in BAM and BCF."""
TEXT_TABLE_SIZE = SizeLimit(2**28, "characters of text")
"""Of a file that is parsed line by line in memory, at about ten times its size."""
INTERVAL_COUNT = SizeLimit(200_000_000, "intervals")
"""At 16 bytes each. RepeatMasker has 6 million for a human genome."""
VCF_HEADER_SIZE = SizeLimit(2**28, "characters in a header")
"""Enough for `CONTIG_COUNT` contig lines, or for millions of samples."""
GENE_FILE_SIZE = SizeLimit(2**34, "bytes in a gene file")
"""GENCODE's uncompressed human GTF has a few billion."""
NETWORK_FILE_SIZE = SizeLimit(2**32, "bytes in a network file")
"""EfficientNet-b7, the largest supported architecture, has under 300 million."""
CONTEXT_TABLE_SIZE = SizeLimit(2**32, "bytes in a count table or a rate model")
