"""The parameters of library preparation, sequencing and artifacts."""

from dataclasses import asdict, dataclass
from typing import Self

from smalti.core.errors import InputError

MIN_READ_LENGTH = 50
INSTRUMENTS = ("novaseq", "hiseq", "constant")
LONG_READ_PLATFORMS = ("hifi", "ont")

_LIBRARY_RANGES = {
    "depth": (0.01, 100_000),
    "read_length": (MIN_READ_LENGTH, 300),
    "insert_size": (MIN_READ_LENGTH, 1000),
    "insert_sd": (0, 300),
    "quality": (2, 93),
    "contamination": (0, 0.5),
    "oxidation": (0, 0.1),
    "amplicon_spacing": (0, 10_000),
}
_LONG_READ_LENGTH_RANGE = (500, 1_000_000)
_MAX_ARTIFACT_FRACTION = 0.9  # of the read pairs, for duplicates and for chimeras


def _check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise InputError(name.replace("_", " "), f"must be from {minimum} to {maximum}, found {value}")


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(name, f"must be one of {', '.join(choices)}, found {value!r}")


@dataclass(frozen=True)
class Library:
    """A paired-end sequencing library.

    Attributes:
        depth: Mean depth in reads, so overlapping mates count twice.
        instrument: The model of base qualities: one of INSTRUMENTS.
        quality: The Phred quality of every base on the "constant" instrument.
        contamination: The fraction of fragments from a second individual.
        oxidation: The probability that a G of the template strand is read as T, by both mates.
        amplicon_spacing: If above 0, fragments start only at its multiples. With an `insert_sd` of 0 they
            are then amplicons.
    """

    depth: float = 30
    read_length: int = 150
    insert_size: int = 400
    insert_sd: int = 90
    instrument: str = "novaseq"
    quality: int = 35
    contamination: float = 0
    oxidation: float = 0
    amplicon_spacing: int = 0

    def __post_init__(self) -> None:
        for name, limits in _LIBRARY_RANGES.items():
            _check_range(name, getattr(self, name), *limits)
        _check_choice("instrument", self.instrument, INSTRUMENTS)


@dataclass(frozen=True)
class LongReadLibrary:
    """A library of single long reads.

    Attributes:
        platform: One of LONG_READ_PLATFORMS.
        read_length: The mean, in bases. None selects the platform's typical length.
        contamination: The fraction of reads from a second individual.
        haplotype_tags: Whether to write each read's true haplotype as HP and PS tags.
    """

    platform: str = "hifi"
    depth: float = 30
    read_length: int | None = None
    contamination: float = 0
    haplotype_tags: bool = False

    def __post_init__(self) -> None:
        _check_choice("platform", self.platform, LONG_READ_PLATFORMS)
        for name in ("depth", "contamination"):
            _check_range(name, getattr(self, name), *_LIBRARY_RANGES[name])
        if self.read_length is not None:
            _check_range("read_length", self.read_length, *_LONG_READ_LENGTH_RANGE)


@dataclass(frozen=True)
class Artifacts:
    """The rates of the sources of false alleles. The defaults resemble a PCR-free human genome.

    Attributes:
        paralogs: Loci per megabase with a diverged copy that the reference lacks.
        slippage: The probability that a molecule gains or loses a unit of an eight-unit tandem repeat.
        chimeras: The fraction of molecules that end in foreign sequence or in a hairpin.
        duplicates: The fraction of read pairs that are unmarked duplicates.
        pcr_errors: Polymerase errors per base, which all duplicates of a molecule share.
        noisy_sites: Sites per megabase with recurrent sequencing errors, mostly with strand bias.
    """

    paralogs: float = 2
    slippage: float = 0.002
    chimeras: float = 0.003
    duplicates: float = 0.02
    pcr_errors: float = 2e-5
    noisy_sites: float = 100

    def __post_init__(self) -> None:
        for name, rate in asdict(self).items():
            if not rate >= 0:
                raise InputError("artifacts", f"{name} must be 0 or more, found {rate:g}")
            if name in ("chimeras", "duplicates") and rate > _MAX_ARTIFACT_FRACTION:
                raise InputError(
                    "artifacts", f"{name} must be at most {_MAX_ARTIFACT_FRACTION}, found {rate:g}"
                )

    def scale_rates(self, factor: float) -> Self:
        """Return a copy with every rate multiplied by `factor`."""
        return type(self)(**{name: rate * factor for name, rate in asdict(self).items()})


NO_ARTIFACTS = Artifacts().scale_rates(0)
