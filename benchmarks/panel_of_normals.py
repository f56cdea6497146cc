"""Sensitivity at a fixed number of false calls, with no panel, a blacklist, and a panel with counts.

python benchmarks/panel_of_normals.py

The simulated assay has recurrent errors that no feature of the reads reveals. Their rates vary among samples
log-normally, which is not the distribution that the caller assumes.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pysam
from common import create_temporary_directory, print_header, print_row
from numpy.typing import NDArray

from smalti.alignment.alignments import Alignments
from smalti.annotation.annotator import AnnotationPaths
from smalti.calling import stages
from smalti.calling.config import CallingConfig, CallingResources
from smalti.calling.profile import profile_sample
from smalti.calling.tiles import NO_TARGETS
from smalti.compat.loader import genotype_with_recorded_rule, load_model
from smalti.io.vcf_writer import write_vcf
from smalti.mosaic.panel_builder import build_panel
from smalti.simulate.draws import draw_log_uniform
from smalti.simulate.genome import Genome, make_genome
from smalti.simulate.people import Individual, draw_person, plant_mosaics
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library
from smalti.simulate.variants import BOTH_HAPLOTYPES, merge_variants

CONTIG = "chr1"
CONTIG_LENGTH = 12_000
DEPTH = 4000
NORMAL_COUNT = 12
PATIENT_COUNT = 4
ERROR_SITE_COUNT = 40
ERROR_RATE_RANGE = (0.001, 0.03)
ERROR_LOG_STANDARD_DEVIATION = 0.5
MOSAICS_PER_PATIENT = 40
VAF_RANGE = (0.005, 0.05)
FALSE_CALL_LIMITS = (0, 4, 16)


def simulate_sample(
    genome: Genome, individual: Individual, error_rates: NDArray[np.float64], seed: int, directory: Path
) -> Alignments:
    """Simulate the reads of `individual`, with the assay's recurrent errors around `error_rates`."""
    rng = np.random.default_rng(seed)
    rates = error_rates * rng.lognormal(0, ERROR_LOG_STANDARD_DEVIATION, len(error_rates))
    errors = plant_mosaics(genome, Individual("female", individual.germline), rates, seed=0).mosaics[CONTIG]
    errors["haplotype_mask"] = BOTH_HAPLOTYPES
    errors["cell_fraction"] /= 2
    mosaics = individual.mosaics.get(CONTIG, errors[:0])
    variants = merge_variants(mosaics, errors[~np.isin(errors["pos"], mosaics["pos"])])
    bam_path = directory / "reads.bam"
    simulate_reads(
        genome,
        replace(individual, mosaics={CONTIG: variants}),
        Library(DEPTH),
        bam_path,
        f"s{seed}",
        seed,
        compression=0,
    )
    return Alignments(bam_path, genome.reference)


def call_with_panels(alignments: Alignments, panels: list[Path | None], directory: Path) -> list[Path]:
    """Scan a sample once, and return its VCF under each of `panels`."""
    profile = profile_sample(alignments)
    # The QC's spike-ins take most of the time, and change no record.
    profile = replace(profile, tiles=[replace(tile, targets=NO_TARGETS) for tile in profile.tiles])
    model = load_model()
    stages.scan_shard(alignments, profile, model, (1, 1), directory / "sites.parquet")
    stages.score_shard(directory / "sites.parquet", model, directory / "scored.parquet")
    vcf_paths = [directory / f"{profile.sample.name}.{index}.vcf.gz" for index in range(len(panels))]
    for panel, vcf_path in zip(panels, vcf_paths, strict=True):
        resources = CallingResources(
            alignments.reference, CallingConfig(resources=AnnotationPaths(normals=panel))
        )
        genotype_with_recorded_rule(profile, [directory / "scored.parquet"], resources, vcf_path)
    return vcf_paths


def write_blacklist(genome: Genome, panel_path: Path, output_path: Path) -> None:
    """Write the alleles of a panel without their counts."""
    with pysam.VariantFile(panel_path) as panel:
        records = [(record.chrom, record.start, *record.alleles, ".") for record in panel]
    write_vcf(output_path, genome.reference.lengths, [], records)


def read_outcomes(vcf_path: Path, patient: Individual) -> list[tuple[float, bool, bool]]:
    """Return each record's QUAL, whether it passes, and whether it is a true mosaic variant."""
    mosaics = {(variant["pos"], "ACGT"[variant["new_bases"][0]]) for variant in patient.mosaics[CONTIG]}
    with pysam.VariantFile(vcf_path) as records:
        return [
            (record.qual, "PASS" in record.filter, (record.start, record.alts[0]) in mosaics)
            for record in records
        ]


def main(directory: Path) -> None:
    rng = np.random.default_rng(0)
    genome = make_genome(directory / "ref.fa", {CONTIG: CONTIG_LENGTH}, seed=0, repeats=0)
    # The samples share a germline, so that each error site has the same position in all of them.
    individual = draw_person(genome, sex="female")
    error_rates = draw_log_uniform(*ERROR_RATE_RANGE, ERROR_SITE_COUNT, rng)
    normal_vcfs = []
    for seed in range(1, NORMAL_COUNT + 1):
        normal_vcfs += call_with_panels(
            simulate_sample(genome, individual, error_rates, seed, directory), [None], directory
        )
    panels = {"none": None, "blacklist": directory / "blacklist.vcf.gz", "counts": directory / "panel.vcf.gz"}
    allele_count = build_panel(normal_vcfs, panels["counts"])
    write_blacklist(genome, panels["counts"], panels["blacklist"])
    print(f"The panel has {allele_count / (3 * CONTIG_LENGTH):.1%} of all SNVs.")

    outcomes = {name: [] for name in panels}
    mosaic_count = 0
    for seed in range(NORMAL_COUNT + 1, NORMAL_COUNT + PATIENT_COUNT + 1):
        patient = plant_mosaics(
            genome, individual, draw_log_uniform(*VAF_RANGE, MOSAICS_PER_PATIENT, rng), seed
        )
        mosaic_count += len(patient.mosaics[CONTIG])
        alignments = simulate_sample(genome, patient, error_rates, seed, directory)
        for name, vcf_path in zip(
            panels, call_with_panels(alignments, list(panels.values()), directory), strict=True
        ):
            outcomes[name] += read_outcomes(vcf_path, patient)

    print_header("panel", "PASS", "false PASS", *(f"at {limit} false calls" for limit in FALSE_CALL_LIMITS))
    for name, rows in outcomes.items():
        quals, is_pass, is_true = (np.array(column) for column in zip(*rows, strict=True))
        thresholds = np.sort(quals[~is_true])[::-1][list(FALSE_CALL_LIMITS)]
        sensitivities = (
            f"{(quals[is_true] > threshold).sum() / mosaic_count:.0%}" for threshold in thresholds
        )
        print_row(
            name,
            f"{(is_pass & is_true).sum() / mosaic_count:.0%}",
            (is_pass & ~is_true).sum(),
            *sensitivities,
        )


if __name__ == "__main__":
    with create_temporary_directory() as temporary_directory:
        main(temporary_directory)
