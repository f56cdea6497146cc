"""Time the loading of gene models and the prediction of consequences.

    PYTHONPATH=bin python benchmarks/gene_models.py [COPIES]

The gene file is COPIES copies of a part of GENCODE's chromosome 21. The default is like a whole release.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from common import (
    READS_DIRECTORY,
    create_temporary_directory,
    measure_command,
    measure_cpu_seconds,
    print_header,
    print_row,
)

from smalti.annotation.genes import GeneAnnotation
from smalti.genome.bases import BASE_SYMBOLS, N
from smalti.genome.flanks import fetch_bases
from smalti.genome.reference import Reference
from smalti.genome.regions import IntervalArray, merge_intervals

GTF_PATH = READS_DIRECTORY / "annotation" / "gencode_chr21.GRCh38.gtf.gz"
FASTA_PATH = READS_DIRECTORY / "annotation" / "chr21_genes.GRCh38.fa.gz"
COPIES_PER_CONTIG = 40
VARIANT_COUNT = 200_000
VARIANTS_PER_TILE = 2_000
INDEL_FRACTION = 0.1
LOAD_SCRIPT = """
import sys
from smalti.annotation.gene_files import GENE_MODELS_FORMAT, read_transcripts
from smalti.io.tables import write_table
transcripts = read_transcripts(sys.argv[1])
if sys.argv[2:]:
    write_table(transcripts, sys.argv[2], GENE_MODELS_FORMAT, {})
"""


def time_loading(work_directory: Path, copy_count: int) -> None:
    """Print the time and memory of reading a large GTF, and of reading the file prepared from it."""
    text = gzip.decompress(GTF_PATH.read_bytes())
    gtf_path = work_directory / "genes.gtf.gz"
    with gzip.open(gtf_path, "wb", compresslevel=1) as file:
        for index in range(copy_count):
            copy = text.replace(b"chr21\t", b"chr%d\t" % (index // COPIES_PER_CONTIG))
            file.write(copy.replace(b'_id "ENS', b'_id "%dENS' % index))
    parquet_path = work_directory / "genes.parquet"
    print_header(f"reading {copy_count * text.count(b'\n'):,} lines", "CPU s", "peak MB")
    for label, paths in {"GTF": [gtf_path, parquet_path], "prepared": [parquet_path]}.items():
        usage = measure_command([sys.executable, "-c", LOAD_SCRIPT, *paths])
        print_row(label, f"{usage.cpu_seconds:.1f}", f"{usage.peak_megabytes:.0f}")


def time_consequences(label: str, annotation: GeneAnnotation, intervals: IntervalArray) -> None:
    """Print the time to annotate random SNVs and insertions in `intervals`, a tile at a time."""
    rng = np.random.default_rng(0)
    positions = np.concatenate([np.arange(start, end) for start, end in merge_intervals(intervals)])
    positions = np.sort(rng.choice(positions, VARIANT_COUNT))
    ref_codes = fetch_bases(annotation.reference, "chr21", positions)
    symbols = np.array(list(BASE_SYMBOLS))
    refs = symbols[ref_codes]
    alts = symbols[(ref_codes + rng.integers(1, N, VARIANT_COUNT)) % N]
    alts = np.where(rng.random(VARIANT_COUNT) < INDEL_FRACTION, refs + alts, alts)
    tiles = [
        (positions[rows], pa.array(refs[rows]), pa.array(alts[rows]))
        for rows in np.split(np.arange(VARIANT_COUNT), VARIANT_COUNT // VARIANTS_PER_TILE)
    ]
    cpu_seconds = measure_cpu_seconds(
        lambda: [annotation.annotate_variants("chr21", *tile) for tile in tiles]
    )
    print_row(label, f"{cpu_seconds / VARIANT_COUNT * 1e6:.1f}")


def main(work_directory: Path, copy_count: int) -> None:
    time_loading(work_directory, copy_count)
    annotation = GeneAnnotation(GTF_PATH, Reference(FASTA_PATH))
    (transcripts,) = annotation.iterate_transcript_indexes()
    coding_exons = [transcripts.get_coding_exons(index) for index in np.flatnonzero(transcripts.is_coding)]
    print_header("variants", "CPU s per million")
    time_consequences("in genes", annotation, transcripts.spans)
    time_consequences("in coding exons", annotation, np.concatenate(coding_exons))


if __name__ == "__main__":
    with create_temporary_directory() as temporary_directory:
        main(temporary_directory, int(sys.argv[1]) if sys.argv[1:] else 1000)
