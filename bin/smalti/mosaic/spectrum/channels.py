"""The 96 SBS channels: each substitution of a pyrimidine, with each pair of flanking bases."""

import itertools

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from smalti.genome.bases import encode_bases
from smalti.mosaic.spectrum.contexts import CONTEXT_LENGTH
from smalti.rates.contexts import count_nodes
from smalti.rates.counting.kmers import fold_mutations
from smalti.rates.model import RateModel

MIN_EXCESS_RATIO = 1.5
"""A smaller excess may be due to the caller's prior, or to a germline model fitted on polymorphisms."""

# The family-wise error rate of the excess test, over all channels.
_EXCESS_SIGNIFICANCE_LEVEL = 0.01
# A trinucleotide's k-mer code is its base codes read as a number in base 4.
_KMER_CODE_WEIGHTS = np.array([16, 4, 1])

_CHANNEL_SUBSTITUTIONS = [
    (left + ref + right, alt)
    for left, ref, alt, right in itertools.product("ACGT", "CT", "ACGT", "ACGT")
    if alt != ref
]

CHANNELS = tuple(f"{context[0]}[{context[1]}>{alt}]{context[2]}" for context, alt in _CHANNEL_SUBSTITUTIONS)
"""The channel names, such as `A[C>A]A`, in SigProfiler's order, which is alphabetical."""


def get_mutation_indexes(contexts: NDArray[np.uint8], alt_codes: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Return each substitution's flat index in a count table's array of shape (focal base, node, ALT base).

    Args:
        contexts: Shape (substitution, 3): the base codes of each trinucleotide, on either strand.
    """
    return fold_mutations(contexts @ _KMER_CODE_WEIGHTS, alt_codes, CONTEXT_LENGTH)


CHANNEL_MUTATION_INDEXES = get_mutation_indexes(
    np.array([encode_bases(context) for context, _ in _CHANNEL_SUBSTITUTIONS]),
    encode_bases("".join(alt for _, alt in _CHANNEL_SUBSTITUTIONS)),
)
"""The `get_mutation_indexes` of `CHANNELS`."""


def compute_expected_mutations(
    germline: RateModel, site_counts: NDArray[np.int64], mutation_count: int
) -> NDArray[np.float64]:
    """Distribute `mutation_count` mutations over sites, in proportion to the rates of `germline`.

    Args:
        site_counts: Shape (focal base, node).

    Returns:
        Expected counts of shape (focal base, node, ALT base).
    """
    rates = germline.get_rates(min(germline.k, CONTEXT_LENGTH))
    trinucleotide_rates = rates.repeat(count_nodes(CONTEXT_LENGTH) // rates.shape[1], axis=1)
    expected_counts = trinucleotide_rates * site_counts[:, :, None]
    return expected_counts * mutation_count / expected_counts.sum()


def find_excess_channels(
    call_counts: NDArray[np.int64], expected_counts: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Return a mask of the channels with over `MIN_EXCESS_RATIO` times their expected fraction of the calls.

    Each channel has a one-sided binomial test, with a Bonferroni correction.
    """
    null_fractions = np.minimum(MIN_EXCESS_RATIO * expected_counts / expected_counts.sum(), 1)
    p_values = bdtrc(call_counts - 1, call_counts.sum(), null_fractions)
    return p_values < _EXCESS_SIGNIFICANCE_LEVEL / len(CHANNELS)
