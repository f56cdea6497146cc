"""Sex, and the regions in which an individual is haploid."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from smalti.genome.contigs import normalize_contig_name
from smalti.genome.regions import NO_INTERVALS, IntervalArray, contains_positions, subtract_intervals

Sex = Literal["female", "male", "unknown"]

# 0-based half-open intervals, by chromosome and length. A sex chromosome's length identifies its assembly.
_PSEUDOAUTOSOMAL_REGIONS = {
    ("X", 155_270_560): [(60_000, 2_699_520), (154_931_043, 155_260_560)],  # GRCh37
    ("Y", 59_373_566): [(10_000, 2_649_520), (59_034_049, 59_363_566)],
    ("X", 156_040_895): [(10_000, 2_781_479), (155_701_382, 156_030_895)],  # GRCh38
    ("Y", 57_227_415): [(10_000, 2_781_479), (56_887_902, 57_217_415)],
    ("X", 154_259_566): [(0, 2_394_410), (153_925_834, 154_259_566)],  # T2T-CHM13v2.0
    ("Y", 62_460_029): [(0, 2_458_320), (62_122_809, 62_460_029)],
}

_SEX_ALIASES: dict[str, Sex] = {
    **dict.fromkeys(("f", "female", "xx", "2"), "female"),
    **dict.fromkeys(("m", "male", "xy", "1"), "male"),
    **dict.fromkeys(("", "u", "unknown", "auto", "na", "n/a", ".", "0"), "unknown"),
}


def parse_sex(text: str) -> Sex:
    """Parse a sex from its name, initial, karyotype or PED code, or raise ValueError."""
    try:
        return _SEX_ALIASES[text.strip().lower()]
    except KeyError:
        raise ValueError(f"{text!r} is not a sex; expected male, female or unknown") from None


def is_mitochondrion(contig: str) -> bool:
    """Return whether `contig` is an alias of the mitochondrial genome."""
    return normalize_contig_name(contig) == "MT"


def get_haploid_intervals(contig: str, contig_length: int, sex: Sex) -> IntervalArray:
    """Return a contig's haploid part: MT, Y and a male's X, less the pseudoautosomal regions."""
    chromosome = normalize_contig_name(contig)
    if chromosome not in ("MT", "Y") and (chromosome, sex) != ("X", "male"):
        return NO_INTERVALS
    diploid_intervals = np.array(_PSEUDOAUTOSOMAL_REGIONS.get((chromosome, contig_length), NO_INTERVALS))
    return subtract_intervals(np.array([[0, contig_length]]), diploid_intervals)


def get_ploidies(
    contig: str, contig_length: int, sex: Sex, positions: NDArray[np.integer]
) -> NDArray[np.uint8]:
    """Return the ploidy, 1 or 2, at each 0-based position."""
    is_haploid = contains_positions(get_haploid_intervals(contig, contig_length, sex), positions)
    return 2 - is_haploid.astype(np.uint8)
