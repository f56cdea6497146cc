"""How often an individual's heterozygous alleles are absent from a population file that omits the individual.

Each file's allele counts give the leave-one-out expectation: a heterozygous allele is absent if it is a
singleton. The cutoffs show a file of common alleles alone.
"""

import argparse
from pathlib import Path

import numpy as np

from smalti.genome.bases import N
from smalti.io.vcf_parser import parse_alleles
from smalti.io.vcf_reader import VcfReader

MIN_FREQUENCIES = (0, 0.01, 0.05)


def print_novel_fractions(path: Path) -> None:
    """Print the expected absent fraction of the SNVs and of the other alleles, at each frequency cutoff."""
    reader = VcfReader(path, decode_genotypes=False)
    chunks = [parse_alleles(path, text, ["AC", "AN"])[0] for text in reader.read_chunks()]
    allele_counts, allele_numbers = np.concatenate([chunk.info_values for chunk in chunks]).T
    is_snv = np.concatenate([chunk.alt != N for chunk in chunks])
    # The expected number of heterozygous individuals, under Hardy-Weinberg equilibrium.
    carrier_counts = allele_counts * (allele_numbers - allele_counts) / np.maximum(allele_numbers - 1, 1)
    for name, is_selected in (("SNV", is_snv), ("other", ~is_snv)):
        weights = np.nan_to_num(carrier_counts) * is_selected
        if weights.any():
            fractions = [
                np.average(allele_counts - 1 <= cutoff * allele_numbers, weights=weights)
                for cutoff in MIN_FREQUENCIES
            ]
            individual_count = int(np.nanmedian(allele_numbers)) // 2
            print(path.name, individual_count, name, *(f"{value:.4f}" for value in fractions), sep="\t")


def main() -> None:
    """Print a row for each file and type of allele."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vcfs", nargs="+", type=Path, help="population VCFs with INFO/AC and INFO/AN")
    print("file", "individuals", "type", *(f"AF>{cutoff}" for cutoff in MIN_FREQUENCIES), sep="\t")
    for path in parser.parse_args().vcfs:
        print_novel_fractions(path)


if __name__ == "__main__":
    main()
