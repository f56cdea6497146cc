"""Helpers that the simulator's tests share."""

import pysam

from smalti.simulate.people import Individual, truth
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library
from smalti.simulate.variants import NO_VARIANTS

ERROR_FREE_LIBRARY = Library(instrument="constant", quality=93)


def read_bam(path):
    with pysam.AlignmentFile(path) as bam_file:
        return list(bam_file)


def simulate_records(directory, genome, individual, library, **options):
    """Write `directory`/reads.bam, and return its records."""
    simulate_reads(genome, individual, library, directory / "reads.bam", **options)
    return read_bam(directory / "reads.bam")


def create_reference_individual(genome):
    return Individual("female", dict.fromkeys(genome.reference.lengths, NO_VARIANTS))


def list_true_snvs(genome, individual):
    return [row for row in truth(genome, individual).to_pylist() if len(row["ref"]) == len(row["alt"])]


def get_mosaic_vafs(genome, individual):
    """Return the VAF of each mosaic variant, by (contig, 1-based position, REF, ALT)."""
    rows = [row for row in truth(genome, individual).to_pylist() if row["label"] == "mosaic"]
    return {(row["contig"], row["pos"] + 1, row["ref"], row["alt"]): row["fraction"] for row in rows}
