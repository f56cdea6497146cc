"""The supported sequencing platforms, and every setting of a call that depends on the platform."""

from typing import NamedTuple


class Platform(NamedTuple):
    """The configuration of one platform.

    Attributes:
        name: The value of `--platform`, which the outputs record.
        label: The name in messages.
        architecture: That of the platform's network, a key of `smalti.models.registry`.
        phasing_distance: How far beyond a batch its whole reads are phased, in bases. It is 0 for short
            reads, which are phased at each site.
        min_tile_length: In bases. A read that spans two tiles is decoded twice.
        min_alt_fragments: Of a candidate. Fewer are too often errors to be worth a record.
        phase_error_rate: The probability that a phased fragment is on the other haplotype.
        false_phase_probability: That the sites that phase a heterozygous allele's fragments are themselves
            errors. Long reads have many, which must agree.
        calls_indels: Whether indels and MNVs are called, as well as SNVs.
        min_homopolymer_length: Of a homopolymer whose indel errors are estimated apart from other sequence.
        min_indel_error_rate: The lowest prior rate of a one-base indel error.
    """

    name: str
    label: str
    architecture: str
    phasing_distance: int
    min_tile_length: int
    min_alt_fragments: int
    phase_error_rate: float
    false_phase_probability: float
    calls_indels: bool
    min_homopolymer_length: int
    min_indel_error_rate: float

    @property
    def has_long_reads(self) -> bool:
        """Whether a read spans many heterozygous sites."""
        return self.phasing_distance > 0


ILLUMINA = Platform(
    name="illumina",
    label="Illumina",
    architecture="compact",
    phasing_distance=0,
    min_tile_length=0,
    min_alt_fragments=2,
    phase_error_rate=0.01,
    false_phase_probability=1e-3,
    calls_indels=True,
    min_homopolymer_length=5,
    min_indel_error_rate=0,
)
HIFI = Platform(
    name="hifi",
    label="PacBio HiFi",
    architecture="hifi-1",
    phasing_distance=30_000,
    min_tile_length=1 << 18,
    min_alt_fragments=3,
    phase_error_rate=0.003,
    false_phase_probability=1e-5,
    calls_indels=True,
    min_homopolymer_length=1,
    min_indel_error_rate=1e-4,
)
ONT = Platform(
    name="ont",
    label="Nanopore R10",
    architecture="ont-1",
    phasing_distance=100_000,
    min_tile_length=1 << 20,
    min_alt_fragments=3,
    phase_error_rate=0.005,
    false_phase_probability=1e-5,
    calls_indels=False,
    min_homopolymer_length=1,
    min_indel_error_rate=1e-3,
)
PLATFORMS = {platform.name: platform for platform in (ILLUMINA, HIFI, ONT)}

AUTO_PLATFORM = "auto"
"""The value of `--platform` that selects detection."""

PLATFORM_CHOICES = (AUTO_PLATFORM, *PLATFORMS)
