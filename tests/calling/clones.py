"""Reads of a mixture of clones, for a `BamBuilder`."""

from tests.alignment.bams import READ_LENGTH


def add_fragments(bam, start, end, depth, clones):
    """Cover `[start, end)` with pairs from `clones`: (fraction, ALT base by position) for each haplotype."""
    fractions, substitutions = zip(*clones, strict=True)
    for _ in range((end - start) * depth // (2 * READ_LENGTH)):
        fragment_start = bam.rng.randrange(start, end) - 150
        mate_start = fragment_start + bam.rng.randint(110, 250)
        (alleles,) = bam.rng.choices(substitutions, fractions)
        if fragment_start >= 0 and mate_start + READ_LENGTH <= len(bam.sequence):
            bam.add_pair(fragment_start, mate_start, alleles)


def choose_alts(bam, positions, step=1):
    return {position: bam.get_alt(position, step) for position in positions}


def get_sites(bam, alts):
    return {(bam.contig, position + 1, bam.sequence[position], alt) for position, alt in alts.items()}
