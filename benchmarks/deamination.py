"""Whether the prior's high rate at CpG sites lets deamination damage pass as mosaic variants.

python benchmarks/deamination.py
"""

# The tests import this module as benchmarks.deamination, where `common` is not on the path.
__lazy_modules__ = ["common"]

from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pysam
from common import create_temporary_directory, print_header, print_row

from smalti.alignment.alignments import Alignments
from smalti.calling import stages
from smalti.calling.config import CallingConfig, CallingResources
from smalti.calling.profile import profile_sample
from smalti.compat.loader import load_model
from smalti.genome.bases import A, C, G, T
from smalti.simulate import molecules
from smalti.simulate.genome import Genome, make_genome
from smalti.simulate.people import Individual, draw_person
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library

METHYLATION_PERIOD = 3
"""One CpG in this many is methylated, as in an exome, so damaged sites far exceed their context's mean."""
GENOME_LENGTHS_BY_DEPTH = {60: 1_000_000, 200: 400_000}
DAMAGE_RATES = (0.01, 0.03, 0.1)


def add_deamination(templates: molecules.Molecules, damage_rate: float, rng: np.random.Generator) -> None:
    """Convert methylated C to T on the template strand, which UDG treatment does not repair."""
    offsets = np.flatnonzero((templates.bases[:-1] == C) & (templates.bases[1:] == G))
    is_methylated = templates.origins[offsets] % METHYLATION_PERIOD == 0
    offsets = offsets[is_methylated & (rng.random(len(offsets)) < damage_rate)]
    is_f2r1 = templates.is_f2r1[np.searchsorted(templates.bounds, offsets, side="right") - 1]
    templates.bases[offsets + is_f2r1] = np.where(is_f2r1, A, T)


def simulate_deaminated_reads(
    genome: Genome, individual: Individual, depth: float, damage_rate: float, bam_path: Path
) -> Alignments:
    """Simulate reads with deamination in place of the simulator's oxidation, and open them."""
    with mock.patch.object(molecules, "add_oxidation", add_deamination):
        simulate_reads(genome, individual, Library(depth, oxidation=damage_rate), bam_path, compression=0)
    return Alignments(bam_path, genome.reference)


def call_records(alignments: Alignments, vcf_path: Path, **config_options: Any) -> list[pysam.VariantRecord]:
    """Call a sample with the default model, and return the records of its VCF."""
    resources = CallingResources(alignments.reference, CallingConfig(**config_options))
    stages.call_sample(alignments, profile_sample(alignments), load_model(None), resources, vcf_path)
    with pysam.VariantFile(vcf_path) as vcf:
        return list(vcf)


def main(work_directory: Path) -> None:
    bam_path = work_directory / "reads.bam"
    vcf_path = work_directory / "calls.vcf.gz"
    print_header("depth", "damage", "records", "false PASS, flat", "false PASS, human")
    for depth, length in GENOME_LENGTHS_BY_DEPTH.items():
        genome = make_genome(work_directory / f"{depth}.fa", {"chr1": length}, seed=depth, repeats=0)
        for damage_rate in DAMAGE_RATES:
            alignments = simulate_deaminated_reads(genome, draw_person(genome), depth, damage_rate, bam_path)
            flat_records = call_records(alignments, vcf_path, rates="flat")
            human_records = call_records(alignments, vcf_path)
            pass_counts = [
                sum("PASS" in record.filter for record in records)
                for records in (flat_records, human_records)
            ]
            print_row(f"{depth}x", f"{damage_rate:.0%}", len(flat_records), *pass_counts)


if __name__ == "__main__":
    with create_temporary_directory() as temporary_directory:
        main(temporary_directory)
