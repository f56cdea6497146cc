"""Children of simulated individuals."""

import numpy as np

from smalti.genome.contigs import normalize_contig_name
from smalti.genome.ploidy import Sex
from smalti.simulate.people import Individual
from smalti.simulate.variants import SimulatedVariantArray, merge_variants

# Values of `haplotype_mask`. In a child's diploid contigs, the first haplotype is the paternal one.
FIRST_HAPLOTYPE = 0b01
SECOND_HAPLOTYPE = 0b10


def _select_haplotype(
    parent: Individual, contig: str, haplotype: int, child_haplotype: int
) -> SimulatedVariantArray:
    variants = parent.germline[contig][parent.germline[contig]["haplotype_mask"] & haplotype > 0]
    variants["haplotype_mask"] = child_haplotype
    return variants


def create_child(
    father: Individual, mother: Individual, sex: Sex, maternal_haplotype: int = FIRST_HAPLOTYPE
) -> Individual:
    """Return a child with no new variant, no recombination and no pseudoautosomal region.

    It inherits the father's first haplotype, and the mother's `maternal_haplotype`.
    """
    germline = {}
    for contig in father.germline:
        contig_name = normalize_contig_name(contig)
        paternal = _select_haplotype(father, contig, FIRST_HAPLOTYPE, FIRST_HAPLOTYPE)
        if contig_name == "Y":
            germline[contig] = paternal if sex == "male" else paternal[:0]
        elif contig_name == "X" and sex == "male":
            germline[contig] = _select_haplotype(mother, contig, maternal_haplotype, FIRST_HAPLOTYPE)
        else:
            maternal = _select_haplotype(mother, contig, maternal_haplotype, SECOND_HAPLOTYPE)
            paternal["haplotype_mask"][np.isin(paternal["pos"], maternal["pos"])] |= SECOND_HAPLOTYPE
            germline[contig] = merge_variants(paternal, maternal[~np.isin(maternal["pos"], paternal["pos"])])
    return Individual(sex, germline)
