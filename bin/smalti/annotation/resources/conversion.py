"""Conversion of each resource from the form in which it is published to the form that calling reads."""

import gzip
import itertools
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from smalti.annotation.gene_files import GENE_MODELS_FORMAT, read_transcripts
from smalti.annotation.population import check_frequency_fields
from smalti.core.errors import InputError
from smalti.core.files import write_atomically
from smalti.io.delimited import open_text
from smalti.io.interval_layouts import (
    BED,
    COMMENT_OR_EMPTY_PATTERN,
    UCSC_REPEAT_MASKER,
    IntervalLayout,
    detect_layout,
)
from smalti.io.tables import write_table
from smalti.io.vcf_reader import VcfReader

_MASKED_REPEAT_CLASSES = ("Simple_repeat", "Satellite")
"""All of RepeatMasker's classes would mask half of the genome."""
_REPEAT_CLASS_COLUMN = 11
_LAYOUT_LINE_COUNT = 100


def _convert_genes(source: Path, output_path: Path) -> None:
    transcripts = read_transcripts(source)
    if not len(transcripts):
        raise InputError(source, "contains no gene, exon or CDS")
    write_table(transcripts, output_path, GENE_MODELS_FORMAT, {})


def _format_bed_lines(source: Path, lines: Iterable[str], layout: IntervalLayout) -> Iterator[str]:
    """Yield the masked intervals of a table as BED lines."""
    for line_number, line in enumerate(lines, 1):
        if COMMENT_OR_EMPTY_PATTERN.match(line):
            continue
        fields = line.split("\t")
        try:
            if layout == UCSC_REPEAT_MASKER and fields[_REPEAT_CLASS_COLUMN] not in _MASKED_REPEAT_CLASSES:
                continue
            contig = fields[layout.contig_column]
            start = int(fields[layout.start_column]) - layout.first_coordinate
            end = int(fields[layout.end_column])
        except (IndexError, ValueError):
            raise InputError(
                source, f"line {line_number}: expected the columns of the first record"
            ) from None
        # Analysis sets omit UCSC's patches and, as a rule, its alternative haplotypes.
        if not (contig.endswith(("_fix", "_alt")) or "_hap" in contig):
            yield f"{contig}\t{start}\t{end}\n"


def _convert_mask(source: Path, output_path: Path) -> None:
    with (
        open_text(source, "intervals") as file,
        write_atomically(output_path) as temporary_path,
        gzip.GzipFile(temporary_path, "wb", mtime=0) as output_file,
    ):
        first_lines = list(itertools.islice(file, _LAYOUT_LINE_COUNT))
        layout = detect_layout(source, first_lines)
        lines: Iterable[str] = itertools.chain(first_lines, file)
        output_file.writelines(
            map(str.encode, lines if layout == BED else _format_bed_lines(source, lines, layout))
        )
        if not output_file.tell():
            raise InputError(source, "contains no intervals to mask")


def _copy_population(source: Path, output_path: Path) -> None:
    reader = VcfReader(source, decode_genotypes=False)
    check_frequency_fields(reader)
    suffixes = [suffix for suffix in (".csi", ".tbi") if Path(f"{source}{suffix}").is_file()]
    if not reader.is_indexed or not suffixes:
        raise InputError(source, "its index is missing or corrupt; bgzip the file and run `bcftools index`")
    with write_atomically(output_path) as temporary_path:
        for suffix in ("", *suffixes):
            shutil.copyfile(f"{source}{suffix}", f"{temporary_path}{suffix}")


CONVERTERS: dict[str, Callable[[Path, Path], None]] = {
    "genes": _convert_genes,
    "repeats": _convert_mask,
    "population": _copy_population,
}
"""By the keys of `directory.FILE_NAMES`. Each validates a source file, and writes its result atomically."""
