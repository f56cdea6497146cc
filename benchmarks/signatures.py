"""How often a channel is reported in excess: in real de novo mutations, alone and with a signature added.

python benchmarks/signatures.py
"""

import numpy as np
from common import CHR20_FASTA, print_header, print_row
from numpy.typing import NDArray
from spike_in import CONTEXT_LENGTH, read_de_novo_indexes

from smalti.genome.reference import Reference
from smalti.genome.regions import get_genome_regions
from smalti.mosaic.spectrum.analysis import load_germline
from smalti.mosaic.spectrum.channels import (
    CHANNEL_MUTATION_INDEXES,
    CHANNELS,
    compute_expected_mutations,
    find_excess_channels,
)
from smalti.mosaic.spectrum.contexts import count_callable_contexts
from smalti.rates.counts import CountTable

IS_APOBEC_CHANNEL = np.isin(CHANNELS, ["T[C>T]A", "T[C>T]T", "T[C>G]A", "T[C>G]T"])
APOBEC_FRACTIONS = (0, 0.05, 0.1, 0.2)
CALL_COUNTS = (50, 200, 1000, 5000)
TRIAL_COUNT = 1000


def estimate_detection_rate(
    de_novo_counts: NDArray[np.int64],
    expected_counts: NDArray[np.float64],
    call_count: int,
    apobec_fraction: float,
    rng: np.random.Generator,
) -> float:
    """Return the fraction of trials with an APOBEC channel in excess, or any if `apobec_fraction` is 0."""
    apobec_count = round(call_count * apobec_fraction)
    spectra = rng.multinomial(apobec_count, IS_APOBEC_CHANNEL / IS_APOBEC_CHANNEL.sum(), TRIAL_COUNT)
    spectra += rng.multivariate_hypergeometric(de_novo_counts, call_count - apobec_count, TRIAL_COUNT)
    is_flagged = np.array([find_excess_channels(spectrum, expected_counts) for spectrum in spectra])
    return (is_flagged[:, IS_APOBEC_CHANNEL] if apobec_fraction else is_flagged).any(axis=1).mean()


def main() -> None:
    reference = Reference(CHR20_FASTA)
    site_counts = count_callable_contexts(reference, [get_genome_regions(reference)])
    expected_counts = compute_expected_mutations(load_germline(), site_counts, 1).ravel()[
        CHANNEL_MUTATION_INDEXES
    ]
    counts = CountTable.zeros(CONTEXT_LENGTH)
    np.add.at(counts.mutations.ravel(), read_de_novo_indexes("denovo_an2018.vcf.gz"), 1)
    de_novo_counts = counts.aggregate_to_level(3).mutations.ravel()[CHANNEL_MUTATION_INDEXES]
    rng = np.random.default_rng(0)
    print_header("calls", *(f"{fraction:.0%} APOBEC" for fraction in APOBEC_FRACTIONS))
    for call_count in CALL_COUNTS:
        detection_rates = [
            estimate_detection_rate(de_novo_counts, expected_counts, call_count, fraction, rng)
            for fraction in APOBEC_FRACTIONS
        ]
        print_row(f"{call_count:,}", *(f"{rate:.1%}" for rate in detection_rates))


if __name__ == "__main__":
    main()
