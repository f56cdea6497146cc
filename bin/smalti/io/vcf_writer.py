"""The VCF writer: header, BGZF compression and index, written atomically."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

import pysam

from smalti.core.errors import InputError, Source
from smalti.core.files import write_atomically
from smalti.io import htslib  # noqa: F401 (configures the logging of htslib)
from smalti.io.vcf_header import format_header

MAX_BINNED_CONTIG_LENGTH = 2**29
"""In bases: the longest contig that a TBI or BAI index can hold."""

type SiteRecord = tuple[str, int, str, str, str]
"""Contig, 0-based position, REF, ALT, and the tab-separated columns from INFO on."""


def requires_csi_index(contig_lengths: Mapping[str, int | None]) -> bool:
    """Return whether a contig is too long for a TBI or BAI index."""
    return any((length or 0) > MAX_BINNED_CONTIG_LENGTH for length in contig_lengths.values())


def get_sidecar_paths(vcf: Source, suffixes: Sequence[str]) -> list[Path]:
    """Return the path of `vcf` with each of `suffixes` in place of `.vcf.gz`, which it must end in."""
    stem = str(vcf).removesuffix(".vcf.gz")
    if stem == str(vcf):
        raise InputError(vcf, "the output is a compressed, indexed VCF, so its name must end in .vcf.gz")
    return [Path(stem + suffix) for suffix in suffixes]


@contextmanager
def open_vcf_writer(
    path: Source, header: bytes, contig_lengths: Mapping[str, int | None], build_index: bool = True
) -> Iterator[BinaryIO]:
    """Yield a file to write record lines to. It appears at `path`, with its index, only on success.

    Args:
        path: The file is plain text if this ends in `.vcf`, and BGZF otherwise.
        header: As `format_header` returns it.
        contig_lengths: They decide between a TBI and a CSI index.
        build_index: Whether to index a BGZF file. Its records must then be sorted.
    """
    if not str(path).endswith((".vcf", ".vcf.gz", ".vcf.bgz")):
        raise InputError(path, "the output is a VCF, so its name must end in .vcf or .vcf.gz")
    is_compressed = Path(path).suffix != ".vcf"
    with write_atomically(path) as temporary_path:
        file = pysam.BGZFile(str(temporary_path), "wb", None) if is_compressed else temporary_path.open("wb")
        with file:
            file.write(header)
            yield cast("BinaryIO", file)
        if is_compressed and build_index:
            pysam.tabix_index(str(temporary_path), preset="vcf", csi=requires_csi_index(contig_lengths))


def write_vcf(
    path: Path,
    contig_lengths: Mapping[str, int],
    declaration_lines: Sequence[str],
    records: Iterable[SiteRecord],
    sample: str | None = None,
) -> None:
    """Write sorted records, with no ID or QUAL and with FILTER PASS, as an indexed VCF.

    Args:
        declaration_lines: The header's INFO and FORMAT lines.
        sample: The name of the one sample column, if the records have one.
    """
    header = format_header(contig_lengths, declaration_lines, [] if sample is None else [sample])
    with open_vcf_writer(path, header, contig_lengths) as file:
        for contig, position, ref, alt, remaining_columns in records:
            file.write(f"{contig}\t{position + 1}\t.\t{ref}\t{alt}\t.\tPASS\t{remaining_columns}\n".encode())
