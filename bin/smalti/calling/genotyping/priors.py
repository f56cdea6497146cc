"""The quantities that the priors of the count model's hypotheses are built from."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.alignment.sites import SiteArray
from smalti.alignment.variant_arrays import is_snv
from smalti.calling.genotyping.indel_rates import estimate_germline_rates, estimate_mosaic_rates
from smalti.genome.flanks import fetch_neighborhoods
from smalti.genome.reference import Reference
from smalti.rates.prior import RatePrior

UNIFORM_RATE_WEIGHT = 0.5
"""The fraction of mosaic variants assumed not to follow the rate model: a floor on the relative rate."""

HETEROPLASMY_PRIOR = 2e-5
"""Per mitochondrial substitution: about one heteroplasmy per individual."""

DEFAULT_NOVEL_FRACTION = 0.1
"""The fraction of germline alleles that a population file lacks, unless the sample shows another."""

# Heterozygous sites cluster where the haplotypes coalesce long ago. Measured in four real individuals.
_LINKED_HETEROZYGOUS_FACTOR = 2.0
_UNLINKED_HETEROZYGOUS_FACTOR = 0.5

_MAX_MOSAIC_PRIOR = 0.05
# Per substitution, for a paralog's allele that has no linked allele and passes the other hard filters.
_COLLAPSED_PARALOG_PRIOR = 1e-8
_SEGDUP_PARALOG_PRIOR = 1e-7
_UNLINKED_PARALOG_FRACTION = 0.02  # of those alleles, which have no linked alleles along a long read either
_MAX_DAMAGE_MINOR_ORIENTATION_FRACTION = 0.1  # of the ALT fragments


class SitePriors(NamedTuple):
    """Probabilities for one allele at one site. Each array has one element for each site.

    Attributes:
        germline: That of a heterozygous genotype, disregarding the allele's population frequency.
        population_frequency: 0 if it is unknown.
        clustering_factor: On the heterozygous prior, by whether another heterozygous site is linked.
    """

    mosaic: NDArray[np.float64]
    germline: NDArray[np.float64]
    collapsed_paralog: NDArray[np.float64]
    population_frequency: NDArray[np.float64]
    clustering_factor: NDArray[np.float64]
    ploidy: NDArray[np.uint8]


def _has_orientation_bias(sites: SiteArray) -> NDArray[np.bool_]:
    """Return a mask of the alleles that are seen in one pair orientation, as single-strand damage is."""
    alt_count = sites["alt_count"]
    f1r2_count = sites["alt_f1r2"]
    minor_count = np.minimum(f1r2_count, alt_count - f1r2_count)
    return (alt_count > 0) & (minor_count <= _MAX_DAMAGE_MINOR_ORIENTATION_FRACTION * alt_count)


def _compute_snv_rates(
    rate_prior: RatePrior, reference: Reference, contig: str, sites: SiteArray
) -> NDArray[np.float64]:
    """Return each substitution's tempered mutation rate, relative to the genome-wide mean.

    Methylated CpGs deaminate in stored DNA as well as in vivo, so the rate of an allele with orientation
    bias is capped at 1.

    Args:
        sites: Counted sites, sorted by position.
    """
    if not len(sites):
        return np.ones(0)
    bases, indexes = fetch_neighborhoods(reference, contig, sites["pos"], rate_prior.flank)
    model_rates = rate_prior.get_relative_rates(bases, indexes, sites["alt"])
    tempered_rates = UNIFORM_RATE_WEIGHT + (1 - UNIFORM_RATE_WEIGHT) * model_rates.astype(float)
    return np.where(_has_orientation_bias(sites), np.minimum(tempered_rates, 1), tempered_rates)


def compute_relative_rates(
    rate_prior: RatePrior, reference: Reference, contig: str, sites: SiteArray
) -> NDArray[np.float64]:
    """Return each allele's mosaic rate, relative to the genome-wide mean of one specific substitution.

    Args:
        sites: Counted sites of any type, sorted by position.
    """
    is_snv_site = is_snv(sites)
    rates = np.empty(len(sites))
    rates[is_snv_site] = _compute_snv_rates(rate_prior, reference, contig, sites[is_snv_site])
    rates[~is_snv_site] = estimate_mosaic_rates(rate_prior, sites[~is_snv_site])
    return rates


def compute_site_priors(
    sites: SiteArray,
    mosaic_prior: float,
    heterozygous_prior: float,
    relative_rate: NDArray[np.float64],
    population_frequency: NDArray[np.floating],
    is_in_segdup: NDArray[np.bool_],
    novel_fraction: float = DEFAULT_NOVEL_FRACTION,
) -> SitePriors:
    """Scale the genome-wide priors to each of `sites`.

    Germline variants follow the rate model too, so a mutable context does not favor a mosaic over them.

    Args:
        mosaic_prior: The genome-wide mean probability that one substitution at one site is mosaic.
        heterozygous_prior: The same for a heterozygous genotype.
        relative_rate: From `compute_relative_rates`.
        population_frequency: Each allele's frequency: 0 if it is novel, NaN if there are no data.
        novel_fraction: Of the sample's heterozygous SNVs. Other types match a file's records less reliably.
    """
    germline_rate = np.where(is_snv(sites), relative_rate, estimate_germline_rates(sites))
    novel_fractions = np.maximum(novel_fraction, DEFAULT_NOVEL_FRACTION * ~is_snv(sites))
    novelty_factor = np.where(population_frequency == 0, novel_fractions, 1)
    is_linked = sites["others_on_first"] + sites["others_on_second"] > 0
    paralog_prior = np.where(is_in_segdup, _SEGDUP_PARALOG_PRIOR, _COLLAPSED_PARALOG_PRIOR)
    return SitePriors(
        mosaic=np.minimum(mosaic_prior * relative_rate, _MAX_MOSAIC_PRIOR),
        germline=heterozygous_prior * germline_rate * novelty_factor,
        collapsed_paralog=paralog_prior * germline_rate,
        population_frequency=np.nan_to_num(population_frequency.astype(float)),
        clustering_factor=np.where(is_linked, _LINKED_HETEROZYGOUS_FACTOR, _UNLINKED_HETEROZYGOUS_FACTOR),
        ploidy=sites["ploidy"],
    )


def adapt_to_long_reads(site_priors: SitePriors) -> SitePriors:
    """Return the priors given reads that link nearly every site to heterozygous and to paralogous alleles."""
    return site_priors._replace(
        collapsed_paralog=site_priors.collapsed_paralog * _UNLINKED_PARALOG_FRACTION,
        clustering_factor=np.minimum(site_priors.clustering_factor, 1),
    )
