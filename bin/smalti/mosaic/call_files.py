"""The call files of many samples, read together."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from smalti.calling.joint.metadata import SampleIdentity, parse_identities
from smalti.core.errors import InputError, Source
from smalti.genome.assembly import check_contig_length
from smalti.io.vcf_columns import extract_format_values, parse_floats, read_vcf_columns
from smalti.io.vcf_reader import VcfReader

MIN_SUPPORTING_FRAGMENTS = 2
"""A sample supports an allele if at least this many of its fragments have it; one may be an error."""

_SCALAR_NUMBERS = ("0", "1", "A")
"""The values of an INFO key's `Number` that give at most one value in a record with one ALT allele."""


def select_passing_hotspots(records: pa.Table) -> pa.ChunkedArray:
    """Return a mask of the PASS records that have the flag INFO/HOTSPOT."""
    is_hotspot = pc.match_substring_regex(records["info"], "(^|;)HOTSPOT(;|$)")
    return pc.and_(pc.equal(records["filter"], "PASS"), is_hotspot)


class CallFiles:
    """VCFs that `smalti-mosaic call` wrote, one for each sample, all against one reference.

    Args:
        accepts_joint: Whether a VCF may instead be one that `joint` wrote.

    Attributes:
        paths: By sample name.
        identities: By name, for the samples that were called jointly.
        contig_lengths: By contig, as the headers declare them.
        info_types: The VCF type of each INFO key, or String for a list.
        format_keys: The FORMAT keys that any header declares.
    """

    def __init__(self, paths: Sequence[Source], accepts_joint: bool = False) -> None:
        self.paths: dict[str, Source] = {}
        self.identities: dict[str, SampleIdentity] = {}
        self._column_indexes: dict[str, int] = {}
        self.contig_lengths: dict[str, int] = {}
        self.info_types: dict[str, str] = {}
        self.format_keys: set[str] = set()
        declaring_paths: dict[str, Source] = {}
        for path in paths:
            header = VcfReader(path).header
            identities = (
                {identity.sample: identity for identity in parse_identities(header)} if accepts_joint else {}
            )
            is_joint = bool(header.samples) and identities.keys() >= set(header.samples)
            if not (is_joint or len(header.samples) == 1) or "AD" not in header.format_fields:
                raise InputError(
                    path, "is not one sample's calls: expected one sample column, with FORMAT/AD"
                )
            for column_index, sample in enumerate(header.samples):
                if sample in self.paths:
                    raise InputError(path, f"its sample, {sample}, is also that of {self.paths[sample]}")
                self.paths[sample] = path
                self._column_indexes[sample] = column_index
                if is_joint:
                    self.identities[sample] = identities[sample]
            self.format_keys.update(header.format_fields)
            for key, field in header.info_fields.items():
                self.info_types[key] = field.type if field.number in _SCALAR_NUMBERS else "String"
            for contig, length in header.contig_lengths.items():
                if length:
                    first_path = declaring_paths.setdefault(contig, path)
                    check_contig_length(
                        path, contig, length, first_path, self.contig_lengths.setdefault(contig, length)
                    )

    def read_records(self, sample: str) -> Iterator[pa.Table]:
        """Yield a sample's records as `read_vcf_columns` does."""
        return read_vcf_columns(self.paths[sample], "sample", self._column_indexes[sample])

    def read_supported_records(self, sample: str) -> Iterator[pa.Table]:
        """Yield the records whose first ALT allele the reads support, with its `alt_count` and `depth`."""
        for records in self.read_records(sample):
            ref_counts, alt_counts, depths = (
                np.nan_to_num(parse_floats(extract_format_values(records, key, index))).astype(np.int64)
                for key, index in (("AD", 0), ("AD", 1), ("DP", 0))
            )
            depths = np.maximum(depths, ref_counts + alt_counts)
            records = records.append_column("alt_count", pa.array(alt_counts))
            records = records.append_column("depth", pa.array(depths))
            yield records.filter(alt_counts >= MIN_SUPPORTING_FRAGMENTS)
