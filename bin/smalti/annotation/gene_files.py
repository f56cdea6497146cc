"""Gene models as a table of transcripts, read from a GTF, a GFF3, or the Parquet file prepared from one."""

import functools
import re
from array import array
from collections.abc import Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.core import limits
from smalti.core.errors import InputError, Source
from smalti.genome.regions import IntervalArray, merge_intervals
from smalti.io.delimited import open_text
from smalti.io.tables import FileFormat, read_parquet

GENE_MODELS_FORMAT = FileFormat("gene_models", 1)

TRANSCRIPT_SCHEMA = pa.schema(
    {
        "contig": pa.string(),
        "gene_id": pa.string(),
        "gene": pa.string(),
        "transcript": pa.string(),
        "rank": pa.uint8(),  # a TranscriptRank
        "is_reverse": pa.bool_(),
        "start": pa.int64(),
        "end": pa.int64(),
        "exon_starts": pa.list_(pa.int64()),  # ascending
        "exon_ends": pa.list_(pa.int64()),
        "coding_start": pa.int64(),  # with the stop codon; both bounds are 0 in a non-coding transcript
        "coding_end": pa.int64(),
        "coding_length": pa.int64(),
        "phase": pa.uint8(),  # coding bases before the first whole codon
        "has_start_codon": pa.bool_(),
    }
)
"""One row for each transcript, and one without exons for each gene record. Intervals are 0-based."""

COORDINATE_BITS = 40
"""Far beyond any contig's length, and few enough that one int64 holds a row index and a coordinate."""

ESCAPED_COMMA = "%2C"
"""Stands for a comma within one name, as in GFF3 and VCF, where a literal comma separates names."""


class TranscriptRank(IntEnum):
    """The preference among a gene's transcripts, by their tags; the lowest is preferred."""

    MANE_SELECT = 0
    CANONICAL = 1
    MANE_PLUS_CLINICAL = 2
    APPRIS_PRINCIPAL = 3
    UNTAGGED = 4
    INCOMPLETE = 5


# GENCODE and Ensembl write the tags with underscores, and RefSeq with spaces.
_RANK_TAGS = {
    TranscriptRank.MANE_SELECT: ("MANE_Select", "MANE Select"),
    TranscriptRank.CANONICAL: ("Ensembl_canonical", "RefSeq Select"),
    TranscriptRank.MANE_PLUS_CLINICAL: ("MANE_Plus_Clinical", "MANE Plus Clinical"),
    TranscriptRank.INCOMPLETE: ("cds_start_NF", "cds_end_NF"),
    TranscriptRank.APPRIS_PRINCIPAL: ("appris_principal",),
}
# A GTF's CDS excludes the stop codon, which is coding nonetheless.
_CODING_TYPES = frozenset({"CDS", "stop_codon"})
# Some GFF3 files list a transcript's UTRs and CDS, and no exons.
_SEGMENT_TYPES = _CODING_TYPES | {"exon", "five_prime_UTR", "three_prime_UTR"}
_PARENT_TYPE_PATTERN = re.compile(r"(gene|RNA|transcript|gene_segment)$")
# Ensembl and RefSeq make an ID unique by prefixing the type of its feature.
_ID_PREFIX_PATTERN = re.compile(r"^(gene[:-]|transcript:|rna-)")
_GFF_ATTRIBUTES_PATTERN = re.compile(r'\s*[^\s=;"]+=')
_PHASES = {"1": 1, "2": 2}
_COLUMN_COUNT = 9
_MAX_EXCERPT_LENGTH = 60


@functools.cache
def _compile_attribute_pattern(key: str, is_gff: bool) -> re.Pattern[str]:
    # The key precedes the lookbehind for its delimiter, so that `re` can search for a literal prefix.
    value_pattern = r"=([^;\n]+)" if is_gff else r' +"?((?<=")[^"\n]+|[^";\n]+)'
    return re.compile(rf"{key}(?<![^;\s]{key}){value_pattern}")


_GTF_TRANSCRIPT_ID_PATTERN = _compile_attribute_pattern("transcript_id", is_gff=False)
_GFF_PARENT_PATTERN = _compile_attribute_pattern("Parent", is_gff=True)


def _get_attribute(attributes: str, is_gff: bool, *keys: str) -> str:
    """Return the decoded first value of the first of `keys` that `attributes` has, or an empty string."""
    for key in keys:
        if match := _compile_attribute_pattern(key, is_gff).search(attributes):
            # In GFF3, a literal comma separates values, so the value is split before it is decoded.
            return unquote(match[1].partition(",")[0].strip()) if is_gff else match[1].strip()
    return ""


class _Feature(NamedTuple):
    """The attributes of a gene or a transcript. `parent_id` is empty, except for a GFF3 transcript."""

    parent_id: str
    gene_id: str
    gene: str
    transcript: str
    rank: TranscriptRank
    has_start_codon: bool


def _parse_feature(attributes: str, is_gff: bool, feature_id: str) -> _Feature:
    """Parse the attributes of a record whose GFF3 `ID` or GTF `transcript_id` is `feature_id`."""
    parent_id = ""
    transcript = feature_id
    gene_id = _get_attribute(attributes, is_gff, "gene_id")
    if is_gff:
        parent_id = _get_attribute(attributes, is_gff, "Parent")
        unprefixed_id = _ID_PREFIX_PATTERN.sub("", feature_id)
        transcript = _get_attribute(attributes, is_gff, "transcript_id") or unprefixed_id
        gene_id = gene_id or unprefixed_id
    if transcript and "." not in transcript:
        version = _get_attribute(attributes, is_gff, "version" if is_gff else "transcript_version")
        transcript += version and f".{version}"
    gene = _get_attribute(attributes, is_gff, "gene_name", "Name", "gene") or gene_id
    rank = _parse_rank(attributes) if transcript else TranscriptRank.UNTAGGED
    return _Feature(parent_id, gene_id or gene, gene, transcript, rank, "cds_start_NF" not in attributes)


def _parse_rank(attributes: str) -> TranscriptRank:
    for rank, tags in _RANK_TAGS.items():
        for tag in tags:
            if tag in attributes:
                return rank
    return TranscriptRank.UNTAGGED


class _ContigRecords:
    """Collects the records of one contig, in any order."""

    def __init__(self) -> None:
        self._features_by_id: dict[str, _Feature] = {}
        # Of each top-level record: its GTF transcript ID or nothing, its gene's ID and name, and its span.
        self._spans: list[tuple[str, str, str, int, int]] = []
        self._transcript_indexes: dict[str, int] = {}
        self._is_reverse: list[bool] = []
        # Flattened (transcript index, start, end, phase) rows; the phase is -1 outside the CDS.
        self._segments = array("q")
        # Consecutive segments mostly repeat their attributes up to the transcript's ID, which saves a search.
        self._last_attribute_prefix = "\n\n"
        self._last_indexes: list[int] = []

    def add_segment(self, start: int, end: int, strand: str, phase: int, attributes: str) -> None:
        """Add an exon or a part of one to each transcript that `attributes` names."""
        if not attributes.startswith(self._last_attribute_prefix):
            self._select_transcripts(strand, attributes)
        for index in self._last_indexes:
            self._segments.fromlist([index, start, end, phase])

    def _select_transcripts(self, strand: str, attributes: str) -> None:
        if match := _GTF_TRANSCRIPT_ID_PATTERN.search(attributes):
            transcript_ids = [match[1]]
        elif match := _GFF_PARENT_PATTERN.search(attributes):
            transcript_ids = [unquote(parent_id.strip()) for parent_id in match[1].split(",")]
        else:
            is_gff = bool(_GFF_ATTRIBUTES_PATTERN.match(attributes))
            transcript_ids = [_get_attribute(attributes, is_gff, "gene_id", "ID") or attributes]
        self._last_attribute_prefix = f"{attributes}\n"[: match.end() + 1 if match else None]
        for transcript_id in transcript_ids:
            if transcript_id not in self._transcript_indexes:
                self._add_transcript(transcript_id, strand, attributes)
        self._last_indexes = [self._transcript_indexes[transcript_id] for transcript_id in transcript_ids]

    def _add_transcript(self, transcript_id: str, strand: str, attributes: str) -> None:
        self._transcript_indexes[transcript_id] = len(self._is_reverse)
        self._is_reverse.append(strand == "-")
        # A GTF may have no transcript records, but each of its exons names its gene.
        if transcript_id not in self._features_by_id and not _GFF_PARENT_PATTERN.search(attributes):
            is_gff = bool(_GFF_ATTRIBUTES_PATTERN.match(attributes))
            self._features_by_id[transcript_id] = _parse_feature(attributes, is_gff, transcript_id)

    def add_parent(self, start: int, end: int, attributes: str) -> None:
        """Add a gene or transcript record."""
        is_gff = bool(_GFF_ATTRIBUTES_PATTERN.match(attributes))
        feature_id = _get_attribute(attributes, is_gff, "ID" if is_gff else "transcript_id")
        feature = _parse_feature(attributes, is_gff, feature_id)
        if feature_id:
            self._features_by_id[feature_id] = feature
        if feature.gene and not feature.parent_id:
            self._spans.append(("" if is_gff else feature_id, feature.gene_id, feature.gene, start, end))

    def _resolve_transcript(self, transcript_id: str) -> _Feature:
        """Return a transcript's attributes, with the gene of its top-level ancestor."""
        transcript = self._features_by_id.get(transcript_id) or _parse_feature(
            "", True, transcript_id
        )._replace(gene="")
        ancestor = transcript
        visited_ids = {transcript_id}
        while ancestor.parent_id in self._features_by_id and ancestor.parent_id not in visited_ids:
            visited_ids.add(ancestor.parent_id)
            ancestor = self._features_by_id[ancestor.parent_id]
        if ancestor is transcript:
            return transcript
        return transcript._replace(gene_id=ancestor.gene_id, gene=ancestor.gene)

    def build_table(self, contig: str) -> pa.Table:
        """Return the records in TRANSCRIPT_SCHEMA."""
        features = [self._resolve_transcript(transcript_id) for transcript_id in self._transcript_indexes]
        is_reverse = np.array(self._is_reverse, bool)
        segments = np.array(self._segments, np.int64).reshape(-1, 4)
        columns = {
            "contig": [contig] * len(features),
            **_transpose_rows(features, _Feature._fields),
            "is_reverse": is_reverse,
            **_build_exon_columns(segments, len(features)),
            **_build_coding_columns(segments[segments[:, -1] >= 0], is_reverse),
        }
        # A transcript with exons has its span already.
        spans = [span[1:] for span in self._spans if span[0] not in self._transcript_indexes]
        gene_columns = {
            name: [value] * len(spans) for name, value in (_GENE_ROW_DEFAULTS | {"contig": contig}).items()
        } | _transpose_rows(spans, ("gene_id", "gene", "start", "end"))
        return pa.concat_tables(pa.table(item, schema=TRANSCRIPT_SCHEMA) for item in (columns, gene_columns))


_GENE_ROW_DEFAULTS: dict[str, Any] = {
    "transcript": None,
    "rank": TranscriptRank.UNTAGGED,
    **dict.fromkeys(("is_reverse", "has_start_codon"), False),
    **dict.fromkeys(("exon_starts", "exon_ends"), ()),
    **dict.fromkeys(("coding_start", "coding_end", "coding_length", "phase"), 0),
}


def _transpose_rows(rows: Sequence[tuple[Any, ...]], column_names: Sequence[str]) -> dict[str, Any]:
    return {name: [row[index] for row in rows] for index, name in enumerate(column_names)}


def escape_commas(names: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return gene or transcript names as the outputs show them."""
    return pc.replace_substring(names, ",", ESCAPED_COMMA)


def merge_intervals_by_group(
    group_indexes: NDArray[np.integer], intervals: IntervalArray
) -> tuple[NDArray[np.int64], IntervalArray]:
    """Return the union of each group's intervals, sorted by group and position, with their group indexes."""
    keys = merge_intervals((group_indexes.astype(np.int64)[:, None] << COORDINATE_BITS) + intervals)
    return keys[:, 0] >> COORDINATE_BITS, keys & ((1 << COORDINATE_BITS) - 1)


def _compute_spans(indexes: NDArray[np.int64], intervals: IntervalArray, count: int) -> IntervalArray:
    """Return the span of each of `count` groups of sorted intervals; (0, 0) for an empty group."""
    spans = np.zeros((count, 2), np.int64)
    is_boundary = np.diff(indexes, prepend=-1, append=count) != 0
    spans[indexes[is_boundary[:-1]], 0] = intervals[is_boundary[:-1], 0]
    spans[indexes[is_boundary[1:]], 1] = intervals[is_boundary[1:], 1]
    return spans


def _build_exon_columns(segments: NDArray[np.int64], transcript_count: int) -> dict[str, Any]:
    indexes, exons = merge_intervals_by_group(segments[:, 0], segments[:, 1:3])
    offsets = np.searchsorted(indexes, np.arange(transcript_count + 1)).astype(np.int32)
    starts, ends = _compute_spans(indexes, exons, transcript_count).T
    return {
        "start": starts,
        "end": ends,
        "exon_starts": pa.ListArray.from_arrays(offsets, exons[:, 0]),
        "exon_ends": pa.ListArray.from_arrays(offsets, exons[:, 1]),
    }


def _build_coding_columns(segments: NDArray[np.int64], is_reverse: NDArray[np.bool_]) -> dict[str, Any]:
    transcript_count = len(is_reverse)
    merged_indexes, intervals = merge_intervals_by_group(segments[:, 0], segments[:, 1:3])
    coding_starts, coding_ends = _compute_spans(merged_indexes, intervals, transcript_count).T
    indexes, starts, ends, segment_phases = segments.T
    is_first = np.where(is_reverse[indexes], ends == coding_ends[indexes], starts == coding_starts[indexes])
    phases = np.zeros(transcript_count, np.uint8)
    phases[indexes[is_first]] = segment_phases[is_first]
    coding_lengths = np.bincount(merged_indexes, np.diff(intervals).ravel(), transcript_count)
    return {
        "coding_start": coding_starts,
        "coding_end": coding_ends,
        "coding_length": coding_lengths.astype(np.int64),
        "phase": phases,
    }


def _parse_gene_file(path: Source) -> Iterator[pa.Table]:
    """Yield the table of each contig of a plain or gzipped GTF or GFF3, whose lines may be in any order."""
    records_by_contig: dict[str, _ContigRecords] = {}
    is_parent_type = functools.cache(_PARENT_TYPE_PATTERN.search)
    with open_text(path, "a GTF or GFF3") as file:
        for line_number, line in enumerate(file, 1):
            if line.startswith(("#", ">", "track ", "browser ")) or line.isspace():
                if line.startswith(("##FASTA", ">")):
                    break
                continue
            try:
                fields = line.split("\t", _COLUMN_COUNT - 1)
                contig, _, feature_type, start_field, end_field, _, strand, phase_field, attributes = fields
                start = int(start_field) - 1
                end = int(end_field)
            except ValueError:
                excerpt = line.strip()[:_MAX_EXCERPT_LENGTH]
                message = f"expected the nine tab-separated columns of a GTF or GFF3, found {excerpt!r}"
                raise InputError(path, f"line {line_number}: {message}") from None
            if not -1 <= start <= end < 1 << COORDINATE_BITS:
                message = f"{start_field} to {end_field} is not a valid interval"
                raise InputError(path, f"line {line_number}: {message}")
            if start < 0:
                start = 0
            records = records_by_contig.get(contig) or records_by_contig.setdefault(contig, _ContigRecords())
            if feature_type in _SEGMENT_TYPES:
                phase = _PHASES.get(phase_field, 0) if feature_type in _CODING_TYPES else -1
                records.add_segment(start, end, strand, phase, attributes)
            elif is_parent_type(feature_type):
                records.add_parent(start, end, attributes)
    for contig in list(records_by_contig):
        yield records_by_contig.pop(contig).build_table(unquote(contig))


def read_transcripts(path: Source) -> pa.Table:
    """Return the gene models of a file in TRANSCRIPT_SCHEMA, with the rows of each contig adjacent."""
    limits.GENE_FILE_SIZE.check_file_size(path)
    if Path(path).suffix.lower() != ".parquet":
        return pa.concat_tables([TRANSCRIPT_SCHEMA.empty_table(), *_parse_gene_file(path)])
    transcripts, metadata = read_parquet(path, GENE_MODELS_FORMAT)
    if not metadata:
        raise InputError(path, "is not a file of gene models that `smalti-mosaic resources` prepared")
    return transcripts
