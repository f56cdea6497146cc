"""Checks of a group's stated relationships against the genotypes at a few hundred germline sites.

A parent and a child share an allele at every site, so they are never homozygous for opposite alleles.
Unrelated individuals are, at about a fifth of the sites where either is homozygous for ALT.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from smalti.alignment.alignments import Alignments
from smalti.calling.joint.group import Group, GroupSample, build_group, list_sample_indexes
from smalti.core.errors import InputError, Source
from smalti.core.statistics import compute_wilson_interval
from smalti.genome.contigs import normalize_contig_name
from smalti.io.pedigree import PARENT_ROLES
from smalti.mosaic.tissues.counting import SitesByContig, Tissue
from smalti.mosaic.tissues.identity import (
    NO_GENOTYPE,
    MarkerGenotypes,
    SamplePair,
    compare_genotypes,
    genotype_markers,
)

_HOMOZYGOUS_ALT = 2

# A parent is excluded by opposite homozygotes at this many loci, since a deletion gives them at one, and by
# a 95% interval of their fraction above this.
_MIN_EXCLUDING_LOCUS_COUNT = 3
_LOCUS_LENGTH = 10_000  # bases
_MIN_EXCLUDING_FRACTION = 0.02
_MAX_CONSISTENT_FRACTION = 0.1  # for the whole interval; half of that between unrelated individuals
_MIN_CLONAL_LOCUS_COUNT = 5  # at fewer, two individuals may share every homozygous site by chance
_MIN_DUPLICATE_LOCUS_COUNT = 8  # at fewer, a parent and a child may have equal genotypes by chance


@dataclass(frozen=True)
class ParentagePair:
    """The samples of a child and of a stated parent. The field names are keys of the JSON summary.

    Attributes:
        sites: The autosomal markers at which either is homozygous for ALT.
        opposite: Those at which the other is homozygous for REF.
        opposite_loci: The number of loci that contain those.
    """

    child: str
    parent: str
    role: str
    sites: int
    opposite: int
    opposite_loci: int

    @property
    def verdict(self) -> Literal["consistent", "excluded", "unknown"]:
        """Whether the genotypes fit the relationship."""
        lower_bound, upper_bound = compute_wilson_interval(self.opposite, self.sites)
        if self.opposite_loci >= _MIN_EXCLUDING_LOCUS_COUNT and lower_bound > _MIN_EXCLUDING_FRACTION:
            return "excluded"
        return "consistent" if upper_bound < _MAX_CONSISTENT_FRACTION else "unknown"


class RelationshipChecks(NamedTuple):
    """The comparisons of a group's samples.

    Attributes:
        tissue_pairs: Of the samples of one individual.
        duplicate_pairs: Of a parent's and a child's samples that have the same genotypes.
    """

    parentage_pairs: list[ParentagePair]
    tissue_pairs: list[SamplePair]
    duplicate_pairs: list[SamplePair]

    def list_undetermined(self) -> list[str]:
        """Return the names of both samples of each pair whose verdict is unknown."""
        pairs = [(pair.child, pair.parent) for pair in self.parentage_pairs if pair.verdict == "unknown"]
        pairs += [(pair.a, pair.b) for pair in self.tissue_pairs if pair.verdict == "unknown"]
        return list(itertools.chain.from_iterable(pairs))

    def generate_parentage_warnings(self) -> Iterator[str]:
        """Yield a message for each parent that could not be checked."""
        for parentage in self.parentage_pairs:
            if parentage.verdict == "unknown":
                yield (
                    f"Too few germline sites to confirm {parentage.parent} as the {parentage.role} of "
                    f"{parentage.child}: {parentage.opposite} of {parentage.sites} are opposite homozygotes."
                )

    def generate_warnings(self) -> Iterator[str]:
        """Yield a message for each relationship that is contradicted or could not be checked."""
        yield from self.generate_parentage_warnings()
        for pair in self.tissue_pairs:
            if pair.verdict == "swap":
                yield (
                    f"Sample swap: {pair.a} is not from the same individual as {pair.b}. "
                    f"Their genotypes differ at {pair.discordant} of {pair.sites} germline sites."
                )
            elif pair.verdict == "unknown":
                yield f"Too few germline sites are shared to rule out a swap: {pair.a} with {pair.b}."

    def to_summary(self) -> dict[str, Any]:
        """Return the JSON values of the comparisons and the warnings."""
        return {
            "parentage": [asdict(pair) | {"verdict": pair.verdict} for pair in self.parentage_pairs],
            "pairs": [asdict(pair) | {"verdict": pair.verdict} for pair in self.tissue_pairs],
            "warnings": list(self.generate_warnings()),
        }


def compare_parents(group: Group, markers: MarkerGenotypes) -> Iterator[ParentagePair]:
    """Compare each sample of a child with each sample of its parents."""
    genotypes = markers.genotypes
    loci = [(contig, position // _LOCUS_LENGTH) for contig, position in markers.sites]
    is_autosomal = np.array([normalize_contig_name(contig) not in ("X", "Y") for contig, _ in loci], bool)
    for family in group.families:
        for child in family:
            samples_by_parent = [list(family[index].sample_indexes) for index in child.parent_indexes]
            # An allele that both parents lack is new, or an artifact, and is no evidence against either.
            is_absent = np.all(
                [(genotypes[indexes] == 0).any(axis=0) for indexes in samples_by_parent], axis=0
            )
            for role, parent_indexes in zip(PARENT_ROLES, samples_by_parent, strict=False):
                for child_index, parent_index in itertools.product(child.sample_indexes, parent_indexes):
                    pair_genotypes = genotypes[[child_index, parent_index]]
                    is_informative = is_autosomal & ~is_absent & (pair_genotypes != NO_GENOTYPE).all(axis=0)
                    is_informative &= pair_genotypes.max(axis=0) == _HOMOZYGOUS_ALT
                    is_opposite = is_informative & (pair_genotypes.min(axis=0) == 0)
                    yield ParentagePair(
                        child=group.samples[child_index].name,
                        parent=group.samples[parent_index].name,
                        role=role,
                        sites=int(is_informative.sum()),
                        opposite=int(is_opposite.sum()),
                        opposite_loci=len(set(itertools.compress(loci, is_opposite))),
                    )


def _allow_clonal_changes(pair: SamplePair, names: Sequence[str], markers: MarkerGenotypes) -> SamplePair:
    """Replace an apparent swap by the comparison at one sample's homozygous sites, if all of those agree.

    New variants and loss of heterozygosity change only the other sites of the original genome.
    """
    genotypes = markers.genotypes[[names.index(pair.a), names.index(pair.b)]]
    for is_homozygous in (genotypes == _HOMOZYGOUS_ALT) if pair.verdict == "swap" else ():
        sites = list(itertools.compress(markers.sites, is_homozygous))
        (restricted,) = compare_genotypes(
            [pair.a, pair.b], MarkerGenotypes(genotypes[:, is_homozygous], sites)
        )
        is_retained = np.isin(genotypes[:, is_homozygous], (_HOMOZYGOUS_ALT, NO_GENOTYPE))
        if restricted.loci >= _MIN_CLONAL_LOCUS_COUNT and is_retained.all():
            return restricted
    return pair


def _compare_samples(group: Group, markers: MarkerGenotypes) -> RelationshipChecks:
    names = [sample.name for sample in group.samples]
    individuals = {sample.name: sample.individual for sample in group.samples}
    parentage_pairs = list(compare_parents(group, markers))
    related_names = [{pair.child, pair.parent} for pair in parentage_pairs]
    pairs = compare_genotypes(names, markers)
    return RelationshipChecks(
        parentage_pairs,
        [
            _allow_clonal_changes(pair, names, markers)
            for pair in pairs
            if individuals[pair.a] == individuals[pair.b]
        ],
        [
            pair
            for pair in pairs
            if {pair.a, pair.b} in related_names
            and pair.loci >= _MIN_DUPLICATE_LOCUS_COUNT
            and not pair.discordant
        ],
    )


def _compare_as_tissues(group: Group, markers: MarkerGenotypes) -> RelationshipChecks:
    """Compare the samples as tissues of one individual, except for two members of one family."""
    relative_names = [
        {group.samples[index].name for index in list_sample_indexes(family)} for family in group.families
    ]
    pairs = [
        pair
        for pair in compare_genotypes([sample.name for sample in group.samples], markers)
        if not any({pair.a, pair.b} <= names for names in relative_names)
    ]
    return _compare_samples(group, markers)._replace(tissue_pairs=pairs)


def _reject_excluded_parents(checks: RelationshipChecks, pedigree_path: Source | None) -> None:
    messages = [
        f"{pair.parent} is not the {pair.role} of {pair.child}: they are homozygous for opposite alleles at "
        f"{pair.opposite} of {pair.sites} sites"
        for pair in checks.parentage_pairs
        if pair.verdict == "excluded"
    ]
    messages += [
        f"{pair.a} and {pair.b} are not parent and child: they have equal genotypes at all {pair.sites} sites"
        for pair in checks.duplicate_pairs
    ]
    if messages:
        raise InputError(pedigree_path or "pedigree", "; ".join([*messages, "check for a sample swap"]))


def _run_checks(
    compare: Callable[[MarkerGenotypes], RelationshipChecks],
    tissues: Sequence[Tissue],
    open_alignments: Callable[[Tissue], Alignments],
    excluded_sites: SitesByContig,
    pedigree_path: Source | None,
    threads: int,
) -> RelationshipChecks:
    markers = genotype_markers(
        tissues,
        open_alignments,
        excluded_sites,
        lambda markers: compare(markers).list_undetermined(),
        threads,
    )
    checks = compare(markers)
    _reject_excluded_parents(checks, pedigree_path)
    return checks


def check_relationships(
    group: Group,
    open_alignments: Callable[[Tissue], Alignments],
    pedigree_path: Source | None,
    threads: int = 1,
) -> RelationshipChecks:
    """Compare the tissues of each individual, and each child with its parents.

    Raises:
        InputError: The genotypes exclude a parent.
    """
    tissues = [Tissue(sample.name, sample.reads, sample.reads_index) for sample in group.samples]
    return _run_checks(partial(_compare_samples, group), tissues, open_alignments, {}, pedigree_path, threads)


def check_tissues_with_pedigree(
    tissues: Sequence[Tissue],
    open_alignments: Callable[[Tissue], Alignments],
    excluded_sites: SitesByContig,
    pedigree_path: Source,
    threads: int = 1,
) -> RelationshipChecks:
    """Compare each child with its parents, and all samples but relatives as tissues of one individual.

    The pedigree's IDs are the names of `tissues`. See `genotype_markers` for the other arguments.

    Raises:
        InputError: The genotypes exclude a parent.
    """
    samples = [GroupSample(tissue.name, tissue.name, tissue.reads, tissue.index) for tissue in tissues]
    compare = partial(_compare_as_tissues, build_group(samples, pedigree_path))
    return _run_checks(compare, tissues, open_alignments, excluded_sites, pedigree_path, threads)
