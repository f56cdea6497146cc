"""The origins of an allele in one family, summed over who transmitted it to whom.

Every term is the log of a prior times a likelihood, relative to the likelihood that no member has the allele.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.calling.genotyping.hypotheses import compute_log_priors
from smalti.calling.genotyping.priors import SitePriors
from smalti.calling.joint.group import FATHER, MOTHER, Family
from smalti.calling.joint.tissues import HETEROZYGOUS, HOMOZYGOUS, MOSAIC, PARALOG, compute_log_any

DE_NOVO_RATE = 1.2e-8 / 3
"""Per specific substitution and transmitted haplotype (Kong et al. 2012)."""

_COPY_COUNTS = np.arange(3)  # the genotypes, as numbers of ALT copies
_MAX_TRANSMISSION_PROBABILITY = 1 - 1e-4  # a deletion or uniparental disomy breaks Mendel's rules
_MAX_CARRIER_PRIOR = 0.2  # for a founder, given that another has the allele, which is then likely common


class MemberEvidence(NamedTuple):
    """One individual's evidence at each site.

    Attributes:
        log_ratios: From `combine_tissues`.
        has_copies: From `find_inherited_copies`.
        vafs: The estimated VAF, if the allele is mosaic.
    """

    log_ratios: NDArray[np.float64]
    has_copies: NDArray[np.bool_]
    vafs: NDArray[np.float64]

    @property
    def ploidy(self) -> NDArray[np.int64]:
        """0, 1 or 2."""
        return self.has_copies.sum(axis=0)


class FamilyTerms(NamedTuple):
    """A family's terms. The first three are indexed by [member in whom the allele arose, site].

    Attributes:
        inherited_if_known: `inherited`, given that an unrelated individual has the allele.
    """

    postzygotic: NDArray[np.float64]
    de_novo: NDArray[np.float64]
    parental_mosaic: NDArray[np.float64]
    inherited: NDArray[np.float64]
    inherited_if_known: NDArray[np.float64]
    paralog: NDArray[np.float64]

    @property
    def new(self) -> NDArray[np.float64]:
        """The first three terms, indexed by [origin, member, site]."""
        return np.array([self.postzygotic, self.de_novo, self.parental_mosaic])


def _order_by_copy_count(values: NDArray[np.float64], ploidy: NDArray[np.int64]) -> NDArray[np.float64]:
    """Convert log values by [site, hypothesis] to [site, ALT copy count], with 0 for no copy."""
    one_copy = np.select(
        [ploidy == 2, ploidy == 1], [values[:, HETEROZYGOUS], values[:, HOMOZYGOUS]], -np.inf
    )
    two_copies = np.where(ploidy == 2, values[:, HOMOZYGOUS], -np.inf)
    return np.column_stack([np.zeros(len(values)), one_copy, two_copies])


def _compute_log_transmission(
    child: MemberEvidence, parents: Sequence[MemberEvidence]
) -> NDArray[np.float64]:
    """Return the log probability of the child's genotype, indexed by [site, father's, mother's, child's]."""
    probabilities = [
        np.minimum(_COPY_COUNTS / np.maximum(parent.ploidy, 1)[:, None], _MAX_TRANSMISSION_PROBABILITY)
        * has_copy[:, None]
        for parent, has_copy in zip(parents, child.has_copies, strict=True)
    ]
    paternal = probabilities[FATHER][:, :, None]
    maternal = probabilities[MOTHER][:, None, :]
    one_copy = paternal * (1 - maternal) + maternal * (1 - paternal)
    return np.log(np.stack([(1 - paternal) * (1 - maternal), one_copy, paternal * maternal], axis=-1))


def _sum_inherited(
    family: Family, members: Sequence[MemberEvidence], priors: SitePriors
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the terms `inherited` and `inherited_if_known`: sums over the genotypes with a carrier founder.

    The genotypes of founders and parents are enumerated. Other children are independent given those.
    """
    parent_indexes = {index for member in family for index in member.parent_indexes}
    enumerated = [
        index for index, member in enumerate(family) if index in parent_indexes or not member.parent_indexes
    ]
    grid = np.indices([len(_COPY_COUNTS)] * len(enumerated)).reshape(len(enumerated), -1)
    is_founder = [not family[index].parent_indexes for index in enumerated]
    genotypes = dict(zip(enumerated, grid[:, grid[is_founder].any(axis=0)], strict=True))
    # The prior of a rare allele is applied once, not once for each founder.
    log_rarity = np.minimum(compute_log_priors(priors)[:, [HOMOZYGOUS]] - np.log(_MAX_CARRIER_PRIOR), 0)

    total = np.zeros((len(log_rarity), 1))
    for index, (member, evidence) in enumerate(zip(family, members, strict=True)):
        log_ratios = _order_by_copy_count(evidence.log_ratios, evidence.ploidy)
        if not member.parent_indexes:
            log_priors = compute_log_priors(priors._replace(ploidy=evidence.ploidy.astype(np.uint8)))
            log_priors = _order_by_copy_count(log_priors - log_rarity, evidence.ploidy)
            total = total + (log_priors + log_ratios)[:, genotypes[index]]
            continue
        father, mother = member.parent_indexes
        terms = _compute_log_transmission(evidence, [members[father], members[mother]])
        terms += log_ratios[:, None, None, :]
        if index in genotypes:
            total = total + terms[:, genotypes[father], genotypes[mother], genotypes[index]]
        else:
            total = total + np.logaddexp.reduce(terms, axis=-1)[:, genotypes[father], genotypes[mother]]
    inherited_if_known = np.logaddexp.reduce(total, axis=1)
    return inherited_if_known + log_rarity[:, 0], inherited_if_known


def list_children(family: Family, parent_index: int) -> list[tuple[int, int]]:
    """Return the index of each child, and FATHER or MOTHER for the parent's role."""
    return [
        (index, member.parent_indexes.index(parent_index))
        for index, member in enumerate(family)
        if parent_index in member.parent_indexes
    ]


def _sum_descendants(
    family: Family, members: Sequence[MemberEvidence], carrier_log_ratios: Sequence[NDArray[np.float64]]
) -> NDArray[np.float64]:
    """Return the log ratio of each member and its descendants, if it has one copy of a rare allele.

    Args:
        carrier_log_ratios: That of each member alone.
    """
    totals = np.array(carrier_log_ratios)
    for index in reversed(range(len(family))):
        for child_index, role in list_children(family, index):
            probability = members[child_index].has_copies[role] / np.maximum(members[index].ploidy, 1)
            probability = np.minimum(probability, _MAX_TRANSMISSION_PROBABILITY)
            totals[index] += np.logaddexp(np.log1p(-probability), np.log(probability) + totals[child_index])
    return totals


@np.errstate(divide="ignore")
def compute_family_terms(
    family: Family, members: Sequence[MemberEvidence], priors: SitePriors, relative_rate: NDArray[np.float64]
) -> FamilyTerms:
    """Return the term of each origin. For one sample they are those of its own hypotheses.

    Args:
        members: In the order of `family`.
        relative_rate: From `compute_relative_rates`.
    """
    carriers = _sum_descendants(
        family, members, [_order_by_copy_count(member.log_ratios, member.ploidy)[:, 1] for member in members]
    )
    paralog_carriers = _sum_descendants(
        family, members, [member.log_ratios[:, PARALOG] for member in members]
    )
    is_founder = np.array([not member.parent_indexes for member in family])
    is_sampled = np.array([bool(member.sample_indexes) for member in family])

    mosaic = np.log(priors.mosaic) + np.array([member.log_ratios[:, MOSAIC] for member in members])
    mosaic[~is_sampled] = -np.inf
    de_novo = (
        np.log(DE_NOVO_RATE * relative_rate * np.array([member.ploidy for member in members])) + carriers
    )
    de_novo[is_founder | ~is_sampled] = -np.inf
    parental_mosaic = np.full_like(mosaic, -np.inf)
    for index, parent in enumerate(members):
        # The fraction of gametes with the allele is taken to be its VAF in the parent's samples.
        transmissions = [
            np.log(parent.vafs * members[child_index].has_copies[role]) + carriers[child_index]
            for child_index, role in list_children(family, index)
        ]
        if transmissions:
            parental_mosaic[index] = mosaic[index] + compute_log_any(np.array(transmissions))
    return FamilyTerms(
        mosaic,
        de_novo,
        parental_mosaic,
        *_sum_inherited(family, members, priors),
        paralog=np.log(priors.collapsed_paralog) + np.logaddexp.reduce(paralog_carriers[is_founder]),
    )
