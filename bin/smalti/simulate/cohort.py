"""A cohort's variant sites, drawn at known context-dependent rates."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from smalti.genome.bases import BASE_SYMBOLS
from smalti.io.vcf_writer import write_vcf
from smalti.simulate.draws import create_rng, draw_log_uniform
from smalti.simulate.genome import Genome
from smalti.simulate.spectrum import Spectrum

_INFO_LINES = [
    '##INFO=<ID=AC,Number=A,Type=Integer,Description="Chromosomes with the allele">',
    '##INFO=<ID=AN,Number=1,Type=Integer,Description="Chromosomes called">',
    '##INFO=<ID=AF,Number=A,Type=Float,Description="Allele frequency">',
    '##INFO=<ID=AA,Number=1,Type=String,Description="Ancestral allele">',
]


def write_cohort(
    genome: Genome, path: Path, spectrum: Spectrum, per_base: float = 0.03, people: int = 1000, seed: int = 0
) -> None:
    """Write a sites-only VCF of SNVs, with log-uniform allele counts and no frequency above 50%.

    Args:
        per_base: The approximate number of SNVs per base.
        people: The number of diploid individuals in the cohort.
    """
    allele_number = 2 * people

    def generate_records() -> Iterator[tuple[str, int, str, str, str]]:
        for contig, intervals in genome.target_regions.items():
            rng = create_rng(seed, "cohort", contig)
            bases = genome.fetch_bases(contig)
            positions, alts = spectrum.draw_substitutions(bases, intervals, per_base, rng)
            allele_counts = draw_log_uniform(1, people, len(positions), rng).astype(np.int64)
            rows = np.column_stack([positions, bases[positions], alts, allele_counts])
            for position, ref_code, alt_code, allele_count in rows.tolist():
                ref = BASE_SYMBOLS[ref_code]
                info = f"AC={allele_count};AN={allele_number};AF={allele_count / allele_number:g};AA={ref}"
                yield contig, position, ref, BASE_SYMBOLS[alt_code], info

    write_vcf(path, genome.reference.lengths, _INFO_LINES, generate_records())
