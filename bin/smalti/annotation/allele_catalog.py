"""An indexed VCF or BCF of known alleles, read only at the sites that are looked up."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.alignment.variant_arrays import (
    VARIANT_DTYPE,
    VariantArray,
    convert_variants,
    format_variant_keys,
    get_length_changes,
    get_variant_types,
    is_snv,
    join_variant_keys,
    split_mnvs,
)
from smalti.core.errors import InputError, Source
from smalti.genome.assembly import RefComparison, check_shared_contig
from smalti.genome.bases import N
from smalti.genome.contigs import ContigNames
from smalti.genome.flanks import fetch_flanking_bases
from smalti.genome.reference import Reference
from smalti.genome.variants import VariantType, left_align_variants, pack_snv_keys
from smalti.io.vcf_columns import split_alleles, split_chunk_columns
from smalti.io.vcf_parser import ParsedAlleles, parse_alleles
from smalti.io.vcf_reader import TextChunk, VcfReader

_MIN_SEEK_DISTANCE = 12_000
"""In bases. A query starts at the index's previous 16 kb window, so a shorter seek saves no reading."""
_MIN_PARSED_BYTES = 1 << 20
"""The records of several queries are parsed together, since each call of the parser has a fixed cost."""
_MAX_RIGHT_SHIFT = 256
"""In bases. Short reads cannot show an indel in a tandem repeat of this length."""
_CHECKED_CONTIG_COUNT = 3
_CHECKED_ALLELES_PER_CONTIG = 100


def _count_right_shifts(reference: Reference, contig: str, indels: VariantArray) -> NDArray[np.int64]:
    """Return how many bases each left-aligned indel can move to the right and give the same haplotype."""
    flank_length = _MAX_RIGHT_SHIFT // 2
    centers = indels["pos"] + indels["ref_length"] + flank_length
    following_bases = fetch_flanking_bases(reference, contig, centers, flank_length)
    length_changes = get_length_changes(indels)
    # In `alleles`, deleted bases follow REF's anchor, and inserted bases follow ALT's anchor too.
    gap_offsets = np.where(length_changes > 0, 2, 1)
    offsets = gap_offsets + np.arange(len(following_bases))[:, None] % np.abs(length_changes)
    is_repeated = following_bases == indels["alleles"][np.arange(len(indels)), offsets]
    return np.logical_and.accumulate(is_repeated).sum(axis=0)


def _list_record_positions(reference: Reference, contig: str, variants: VariantArray) -> NDArray[np.int64]:
    """Return sorted positions, of which the REF of any record of one of `variants` covers at least one."""
    is_indel = np.isin(get_variant_types(variants), (VariantType.INSERTION, VariantType.DELETION))
    indels = variants[is_indel]
    shifts = _count_right_shifts(reference, contig, indels)
    # An indel's record may be anchored on the base before its gap, or on the base after it.
    rows, offsets = np.nonzero(np.arange(shifts.max(initial=0) + 1) <= shifts[:, None])
    positions = np.concatenate([variants["pos"], indels["pos"][rows] + offsets + 1])
    return np.unique(positions[positions >= 0])


class AlleleCatalog(ABC):
    """Maps each variant to numbers that a subclass computes from its INFO; zeros if the file lacks it."""

    info_keys: Sequence[str]
    """The numeric INFO keys that `compute_values` receives."""

    def __init__(self, path: Source, reference: Reference) -> None:
        self.reader = VcfReader(path, decode_genotypes=False)
        if not self.reader.is_indexed:
            raise InputError(path, "its index is missing or corrupt; bgzip the file and run `bcftools index`")
        self._reference = reference
        file_contigs = ContigNames(self.reader.record_counts)
        self._contig_aliases = {
            contig: alias for contig in reference.lengths if (alias := file_contigs.resolve_alias(contig))
        }
        self._check_ref_bases(reference)

    @abstractmethod
    def compute_values(self, info_values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return non-negative values of shape (allele, value). Each is higher for a commoner allele.

        Args:
            info_values: Shape (allele, key), in the order of `info_keys`; NaN where missing.
        """

    def has_contig(self, contig: str) -> bool:
        """Return whether the file has records on a contig of the reference."""
        return contig in self._contig_aliases

    def look_up_variants(self, contig: str, variants: VariantArray) -> NDArray[np.float64]:
        """Return values of shape (variant, value), which are the maximums if several records match.

        A record may be padded, multi-allelic or not left-aligned. An MNV also matches the rarest of its SNVs.

        Args:
            contig: A contig of the reference.
            variants: Normalized, in any order.
        """
        components, mnv_indexes = split_mnvs(variants)
        queries = np.concatenate([convert_variants(variants, VARIANT_DTYPE), components])
        values, component_values = np.split(self._match_records(contig, queries), [len(variants)])
        mnv_indexes, first_rows = np.unique(mnv_indexes, return_index=True)
        values[mnv_indexes] = np.maximum(
            values[mnv_indexes], np.minimum.reduceat(component_values, first_rows)
        )
        return values

    def _match_records(self, contig: str, variants: VariantArray) -> NDArray[np.float64]:
        is_snv_row = is_snv(variants)
        snvs = variants[is_snv_row]
        others = variants[~is_snv_row]
        snv_keys, snv_key_indexes = np.unique(
            pack_snv_keys(snvs["pos"], snvs["ref"], snvs["alt"]), return_inverse=True
        )
        other_keys = format_variant_keys(others).dictionary_encode()
        key_indexes = np.empty(len(variants), np.int64)
        key_indexes[is_snv_row] = snv_key_indexes
        key_indexes[~is_snv_row] = len(snv_keys) + other_keys.indices.to_numpy()

        key_count = len(snv_keys) + len(other_keys.dictionary)
        _, value_count = self.compute_values(np.empty((0, len(self.info_keys)))).shape
        values = np.zeros((key_count, value_count))
        for text in self._read_records(contig, variants):
            alleles, _ = parse_alleles(
                self.reader.source, text, self.info_keys, info_fields=self.reader.header.info_fields
            )
            keys = pack_snv_keys(alleles.position, alleles.ref, alleles.alt)
            is_match = np.isin(keys, snv_keys) & (alleles.alt != N)
            matched_indexes = np.where(is_match, np.searchsorted(snv_keys, keys), -1)
            if len(others) and (alleles.alt == N).any():
                indexes = pc.index_in(self._normalize_non_snvs(text, alleles), other_keys.dictionary)
                matched_indexes[alleles.alt == N] = pc.add(indexes, len(snv_keys)).fill_null(-1)
            rows = np.flatnonzero(matched_indexes >= 0)
            np.maximum.at(values, matched_indexes[rows], self.compute_values(alleles.info_values[rows]))
        return values[key_indexes]

    def _normalize_non_snvs(self, text: TextChunk, alleles: ParsedAlleles) -> pa.Array:
        """Return the text key of each of `alleles` that is not an SNV."""
        variants = split_alleles(split_chunk_columns(self.reader.source, text, "alt"))
        variants = left_align_variants(variants.filter(alleles.alt == N), self._reference)
        return join_variant_keys(variants["start"], variants["ref"], variants["alt"])

    def _read_records(self, contig: str, variants: VariantArray) -> Iterator[TextChunk]:
        """Yield every record that may match one of `variants`."""
        if not self.has_contig(contig):
            return
        positions = _list_record_positions(self._reference, contig, variants)
        if not len(positions):
            return
        alias = self._contig_aliases[contig]
        pending_chunks = []
        pending_bytes = 0
        for cluster in np.split(positions, np.flatnonzero(np.diff(positions) > _MIN_SEEK_DISTANCE) + 1):
            for text in self.reader.read_region_chunks(alias, int(cluster[0]), int(cluster[-1]) + 1, cluster):
                pending_chunks.append(text.copy())  # `text` is a view of a far larger buffer
                pending_bytes += len(text)
                if pending_bytes >= _MIN_PARSED_BYTES:
                    yield np.concatenate(pending_chunks)
                    pending_chunks = []
                    pending_bytes = 0
        if pending_chunks:
            yield np.concatenate(pending_chunks)

    def _check_contigs(self, file_contigs: Iterable[str], reference: Reference) -> None:
        names = list(file_contigs)
        if not names:
            raise InputError(self.reader.source, "has no records")
        check_shared_contig(self.reader.source, names, reference.path, reference.lengths)

    def _check_ref_bases(self, reference: Reference) -> None:
        comparison = RefComparison(reference)
        rows = slice(_CHECKED_ALLELES_PER_CONTIG)
        for contig, alias in itertools.islice(self._contig_aliases.items(), _CHECKED_CONTIG_COUNT):
            # Two assemblies often share the start of a contig, and have diverged by its midpoint.
            chunks = itertools.chain(
                self.reader.read_region_chunks(alias, reference.lengths[contig] // 2),
                self.reader.read_region_chunks(alias),
            )
            for text in itertools.islice(chunks, 1):
                alleles, _ = parse_alleles(self.reader.source, text)
                comparison.add_sites(contig, alleles.position[rows], alleles.ref[rows])
        comparison.check_mismatches(self.reader.source)
