"""The origins and the samples in the files of a joint call, for readers that need not import the caller."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from smalti.io.vcf_header import VcfHeader

ORIGINS = ("postzygotic", "de_novo", "parental_mosaic", "inherited", "artifact")
"""The values of INFO/ORIGIN."""

POSTZYGOTIC, DE_NOVO, PARENTAL_MOSAIC, INHERITED, ARTIFACT = range(len(ORIGINS))

NEW_ORIGINS = ORIGINS[:INHERITED]
"""Those of a PASS record."""

_IDENTITY_KEY = "sample"


class SampleIdentity(NamedTuple):
    """A sample's names. The fields are also keys in the VCF's header and in the JSON summary.

    Attributes:
        family: The first of the related individuals in the samplesheet.
    """

    sample: str
    individual: str
    family: str


def format_identities(identities: Iterable[SampleIdentity]) -> list[tuple[str, str]]:
    """Return the `metadata` of `format_header` that records `identities`."""
    return [(_IDENTITY_KEY, json.dumps(identity._asdict())) for identity in identities]


def parse_identities(header: VcfHeader) -> list[SampleIdentity]:
    """Invert `format_identities`. A header that `joint` did not write has none."""
    prefix = f"##smalti_{_IDENTITY_KEY}="
    values = (line.removeprefix(prefix) for line in header.lines if line.startswith(prefix))
    return [SampleIdentity(**json.loads(value)) for value in values]
