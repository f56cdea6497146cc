"""A temporary BAM copy of a small CRAM, for a command that reads its input several times.

Each pass over a targeted CRAM loads and checksums the reference between the targets, which is up to a whole
genome. That takes longer than all other work on a small file, and is negligible for a large one.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pysam

from smalti.alignment.alignments import Alignments
from smalti.core.errors import InputError
from smalti.core.temporary_files import create_temporary_directory
from smalti.io.remote import raise_network_errors, to_htslib_path

_MAX_TRANSCODED_CRAM_SIZE = 1 << 30
"""In bytes. The copy is about three times as large."""


@contextmanager
def transcode_small_cram(alignments: Alignments) -> Iterator[Alignments]:
    """Yield the reads of a small CRAM from a temporary BAM, and any other `alignments` unchanged."""
    if not alignments.cram_reference or alignments.get_cram_size() > _MAX_TRANSCODED_CRAM_SIZE:
        yield alignments
        return
    with create_temporary_directory() as directory:
        bam_path = directory / "reads.bam"
        _write_bam(alignments, alignments.cram_reference, bam_path)
        try:
            yield alignments.open_bam_copy(bam_path)
        except InputError as error:
            if os.fspath(error.source) == str(bam_path):
                error.source = alignments.path
            raise


def _write_bam(alignments: Alignments, cram_reference: str, bam_path: Path) -> None:
    options = ("-1", "--no-PG", "--write-index", "-T", cram_reference, "-o", str(bam_path))
    with raise_network_errors():
        try:
            pysam.view(*options, os.fsdecode(to_htslib_path(alignments.path)), catch_stdout=False)
        except pysam.SamtoolsError as error:
            message = f"cannot be read: it is corrupt, or it was not created with {alignments.reference.path}"
            raise InputError(alignments.path, message) from error
