"""Contig aliases: the names that different files use for one contig."""

from collections.abc import Iterable, Iterator

_HUMAN_CHROMOSOMES = (*map(str, range(1, 23)), "X", "Y")
# The RefSeq accession number of chromosome 1 in GRCh37 and GRCh38, and in T2T-CHM13. The others follow it.
_FIRST_REFSEQ_NUMBERS = (1, 60925)
_HUMAN_REFSEQ_ALIASES = {"NC_012920": "MT"} | {
    f"NC_{accession_number:06}": chromosome
    for first_number in _FIRST_REFSEQ_NUMBERS
    for accession_number, chromosome in enumerate(_HUMAN_CHROMOSOMES, first_number)
}


def normalize_contig_name(name: str) -> str:
    """Return the name that all aliases of a contig share.

    `chr1` and `NC_000001.11` become `1`, `chrX` and `x` become `X`, and `chrM` becomes `MT`.
    """
    unprefixed_name = name.upper().removeprefix("CHR")
    if unprefixed_name == "M":
        return "MT"
    unversioned_accession = unprefixed_name.partition(".")[0]
    return _HUMAN_REFSEQ_ALIASES.get(unversioned_accession, unprefixed_name)


class ContigNames:
    """One file's contig names, which can be looked up by any alias."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = dict.fromkeys(names)
        # None marks a normalized name that several contigs share.
        self._names_by_normalized_name: dict[str, str | None] = {}
        for name in self._names:
            normalized_name = normalize_contig_name(name)
            is_ambiguous = normalized_name in self._names_by_normalized_name
            self._names_by_normalized_name[normalized_name] = None if is_ambiguous else name

    def resolve_alias(self, alias: str) -> str | None:
        """Return this file's name for `alias`; None if no contig matches, or several do and none exactly."""
        if alias in self._names:
            return alias
        return self._names_by_normalized_name.get(normalize_contig_name(alias))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)


def format_names(names: Iterable[str], max_count: int = 3) -> str:
    """Join the first `max_count` names for a message, with an ellipsis if there are more."""
    name_list = list(names)
    return ", ".join(name_list[:max_count]) + (", ..." if len(name_list) > max_count else "")
