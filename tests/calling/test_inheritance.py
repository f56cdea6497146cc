"""The family model, against plain enumeration."""

import itertools
import math

import numpy as np
import pytest

from smalti.calling.genotyping.hypotheses import HYPOTHESES, compute_log_priors
from smalti.calling.genotyping.priors import SitePriors
from smalti.calling.joint.group import Member, find_inherited_copies
from smalti.calling.joint.inheritance import DE_NOVO_RATE, MemberEvidence, compute_family_terms
from smalti.calling.joint.tissues import HETEROZYGOUS, HOMOZYGOUS, MOSAIC, compute_log_any

THREE_GENERATIONS = [
    Member("grandfather", "male", (), (0,)),
    Member("grandmother", "female", (), (1,)),
    Member("mother", "female", (0, 1), (2,)),
    Member("father", "male", (), (3,)),
    Member("son", "male", (3, 2), (4,)),
    Member("daughter", "female", (3, 2), (5,)),
]
MOTHER_INDEX = 2
# At this frequency, the founders' priors are independent.
PRIORS = SitePriors(*(np.array([value]) for value in (1e-8, 0.4, 1e-9, 0.0, 1.0, np.uint8(2))))


def build_members(contig, log_ratios):
    return [
        MemberEvidence(
            ratios[None], find_inherited_copies(contig, 1000, member.sex, np.array([5])), np.array([0.1])
        )
        for member, ratios in zip(THREE_GENERATIONS, log_ratios, strict=True)
    ]


def select_by_genotype(values, genotype, ploidy):
    if genotype > ploidy:
        return 0
    return math.exp(values[HOMOZYGOUS if genotype == ploidy else HETEROZYGOUS]) if genotype else 1


def compute_transmission(members, genotypes, index):
    probabilities = [
        has_copy * genotypes[parent] / max(members[parent].ploidy[0], 1)
        for parent, has_copy in zip(
            THREE_GENERATIONS[index].parent_indexes, members[index].has_copies[:, 0], strict=True
        )
    ]
    return sum(
        math.prod(
            probability if allele else 1 - probability
            for allele, probability in zip(alleles, probabilities, strict=True)
        )
        for alleles in itertools.product((0, 1), repeat=2)
        if sum(alleles) == genotypes[index]
    )


@pytest.mark.parametrize("contig", ["chr1", "chrX", "chrY", "chrM"])
@pytest.mark.parametrize("seed", range(3))
def test_terms_equal_sums_over_all_genotypes(contig, seed):
    log_ratios = np.random.default_rng(seed).normal(size=(len(THREE_GENERATIONS), len(HYPOTHESES)))
    members = build_members(contig, log_ratios)
    log_priors = {
        ploidy: compute_log_priors(PRIORS._replace(ploidy=np.array([ploidy])))[0] for ploidy in range(3)
    }
    inherited = 0
    de_novo = 0
    for genotypes in itertools.product(range(3), repeat=len(members)):
        likelihood = 1
        probabilities = []
        has_founder_allele = False
        for index, member in enumerate(members):
            ploidy = member.ploidy[0]
            likelihood *= select_by_genotype(log_ratios[index], genotypes[index], ploidy)
            if THREE_GENERATIONS[index].parent_indexes:
                probabilities.append(compute_transmission(members, genotypes, index))
            else:
                probabilities.append(select_by_genotype(log_priors[ploidy], genotypes[index], ploidy))
                has_founder_allele |= genotypes[index] > 0
        if has_founder_allele:
            inherited += likelihood * math.prod(probabilities)
        elif genotypes[MOTHER_INDEX] == 1:
            probabilities[MOTHER_INDEX] = DE_NOVO_RATE * members[MOTHER_INDEX].ploidy[0]
            de_novo += likelihood * math.prod(probabilities)
    terms = compute_family_terms(THREE_GENERATIONS, members, PRIORS, np.ones(1))
    assert math.exp(terms.inherited[0]) == pytest.approx(inherited, rel=0.01)
    assert math.exp(terms.de_novo[MOTHER_INDEX, 0]) == pytest.approx(de_novo, rel=0.01, abs=0)


def test_two_carrier_siblings_imply_a_mosaic_parent():
    log_ratios = np.full((len(THREE_GENERATIONS), len(HYPOTHESES)), -40.0)
    log_ratios[:, MOSAIC] = -1
    log_ratios[-2:, HETEROZYGOUS] = 200
    terms = compute_family_terms(THREE_GENERATIONS, build_members("chr1", log_ratios), PRIORS, np.ones(1))
    assert terms.parental_mosaic.max() > max(terms.de_novo.max(), terms.inherited[0]) + 10


def test_odds_of_any_event():
    odds = np.array([[0.5, 1e-30], [3, 1e-30], [0.1, 1e-30]])
    assert np.exp(compute_log_any(np.log(odds))) == pytest.approx([1.5 * 4 * 1.1 - 1, 3e-30], rel=1e-9, abs=0)
