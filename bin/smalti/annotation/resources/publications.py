"""The public address and version of each resource, by assembly."""

from typing import NamedTuple

_GENCODE_RELEASE = 49
_GENCODE_URL = f"https://ftp.ebi.ac.uk/pub/databases/gencode/Gencode_human/release_{_GENCODE_RELEASE}"
_UCSC_URL = "https://hgdownload.soe.ucsc.edu/goldenPath"
# The bucket s3://ngi-igenomes, in which nf-core/sarek's conf/igenomes.config names its `germline_resource`.
_IGENOMES_URL = "https://ngi-igenomes.s3.amazonaws.com/igenomes/Homo_sapiens/GATK"


class Publication(NamedTuple):
    """A gzipped file that its publisher serves.

    Attributes:
        checksums_url: A file in the format of `md5sum` that lists it, if the publisher has one.
        index_suffix: The suffix that gives the URL of its index, if it has one.
    """

    version: str
    url: str
    checksums_url: str | None = None
    index_suffix: str | None = None


def _list_publications(
    assembly: str, ucsc_assembly: str, gencode_url: str, gencode_version: str, gnomad_name: str
) -> dict[str, Publication]:
    ucsc_url = f"{_UCSC_URL}/{ucsc_assembly}/database"
    return {
        "genes": Publication(
            f"GENCODE {gencode_version}, basic annotation",
            f"{gencode_url}/gencode.{gencode_version}.basic.annotation.gtf.gz",
            checksums_url=f"{gencode_url}/MD5SUMS",
        ),
        "repeats": Publication(
            f"UCSC {ucsc_assembly} rmsk, simple repeats and satellites", f"{ucsc_url}/rmsk.txt.gz"
        ),
        "population": Publication(
            f"gnomAD allele frequencies of the GATK bundle for {assembly}",
            f"{_IGENOMES_URL}/{assembly}/Annotation/GATKBundle/{gnomad_name}",
            index_suffix=".tbi",
        ),
    }


PUBLICATIONS = {
    "GRCh38": _list_publications(
        "GRCh38", "hg38", _GENCODE_URL, f"v{_GENCODE_RELEASE}", "af-only-gnomad.hg38.vcf.gz"
    ),
    "GRCh37": _list_publications(
        "GRCh37",
        "hg19",
        f"{_GENCODE_URL}/GRCh37_mapping",
        f"v{_GENCODE_RELEASE}lift37",
        "af-only-gnomad.raw.sites.vcf.gz",
    ),
}
"""By assembly, and then by the keys of `directory.FILE_NAMES`."""
