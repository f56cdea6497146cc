"""A writer of coordinate-sorted BAM files, for batches of records that are almost sorted."""

import struct
from pathlib import Path
from typing import Self

import numpy as np
import pysam

from smalti import __version__
from smalti.core.errors import InputError
from smalti.genome.reference import Reference
from smalti.io.vcf_writer import requires_csi_index
from smalti.simulate.records import NO_RECORDS, READ_GROUP_ID, EncodedRecords


class SortedBamWriter:
    """Buffers the records of one contig until no later batch can precede them."""

    def __init__(self, path: Path, reference: Reference, sample: str, compression: int) -> None:
        header = _encode_header(reference, sample)
        self._bgzf_file = pysam.BGZFile(str(path), f"wb{compression}", None)  # type: ignore[arg-type]
        self._bgzf_file.write(header)
        self._pending_batches = [NO_RECORDS]

    def add_records(self, records: EncodedRecords) -> None:
        """Buffer `records`, which may be in any order."""
        self._pending_batches.append(records)

    def flush_records(self, end_position: float = np.inf) -> None:
        """Write the buffered records that start before `end_position`. The default finishes the contig."""
        records = EncodedRecords(*map(np.concatenate, zip(*self._pending_batches, strict=True)))
        order = np.argsort(records.positions, kind="stable")
        ready_count = np.count_nonzero(records.positions < end_position)
        self._bgzf_file.write(records.select_records(order[:ready_count]).buffer.tobytes())
        self._pending_batches = [records.select_records(order[ready_count:])]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._bgzf_file.close()


def _encode_int32(value: int) -> bytes:
    return struct.pack("<i", value)


def _encode_length_prefixed(text: str) -> bytes:
    encoded_text = text.encode()
    return _encode_int32(len(encoded_text)) + encoded_text


def format_header(reference: Reference, sample: str, read_group_fields: str) -> str:
    """Return the text of a header, whose @RG line ends with `read_group_fields`."""
    if not sample.isprintable() or not sample:
        raise InputError(repr(sample), "a sample name must be nonempty, printable text")
    lines = [
        "@HD\tVN:1.6\tSO:coordinate",
        *(f"@SQ\tSN:{contig}\tLN:{length}" for contig, length in reference.lengths.items()),
        f"@RG\tID:{READ_GROUP_ID}\tSM:{sample}\t{read_group_fields}",
        f"@PG\tID:smalti\tPN:smalti\tVN:{__version__}",
    ]
    return "".join(f"{line}\n" for line in lines)


def _encode_header(reference: Reference, sample: str) -> bytes:
    """Return the binary header of Illumina reads (SAM specification, section 4.2)."""
    header_text = _encode_length_prefixed(format_header(reference, sample, "PL:ILLUMINA"))
    contig_entries = [
        _encode_length_prefixed(f"{contig}\0") + _encode_int32(length)
        for contig, length in reference.lengths.items()
    ]
    return b"BAM\1" + header_text + _encode_int32(len(contig_entries)) + b"".join(contig_entries)


def index_bam(path: Path, reference: Reference) -> None:
    """Write a BAI index for the BAM at `path`, or a CSI index if a contig is too long for BAI."""
    pysam.index("-c" if requires_csi_index(reference.lengths) else "-b", str(path))
