"""Add each SNV's and indel's mutation rate to the INFO column of a VCF."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import InputError, Source
from smalti.core.progress import track_progress
from smalti.core.statistics import Z_95
from smalti.genome.assembly import check_ref_mismatches, check_shared_contig
from smalti.genome.bases import N
from smalti.genome.flanks import fetch_flanking_bases
from smalti.genome.reference import Reference
from smalti.io.vcf_header import FILE_FORMAT_LINE, FieldDefinition, encode_lines, format_field_lines
from smalti.io.vcf_parser import parse_alleles
from smalti.io.vcf_reader import TextChunk, VcfReader
from smalti.io.vcf_writer import open_vcf_writer
from smalti.rates.counting.indel_alleles import describe_indels
from smalti.rates.counting.indels import classify_alleles
from smalti.rates.counting.selection import ALLELE_DTYPE, AlleleArray
from smalti.rates.prediction import RatePredictor

_SNV_FIELDS = {
    "MR": FieldDefinition(
        "A", "Float", "Probability of this substitution at this position, from a Smalti rate model"
    ),
    "MR_LO": FieldDefinition("A", "Float", "Lower bound of the 95% interval of MR"),
    "MR_HI": FieldDefinition("A", "Float", "Upper bound of the 95% interval of MR"),
    "MR_K": FieldDefinition(
        "A", "Integer", "Length of the context that gave MR; shorter near an unknown base"
    ),
}
_INDEL_FIELDS = {
    "MR_INDEL": FieldDefinition(
        "A", "Float", "Rate of indels of this type and length in this repeat context, on the scale of MR"
    ),
    "MR_INDEL_LO": FieldDefinition("A", "Float", "Lower bound of the 95% interval of MR_INDEL"),
    "MR_INDEL_HI": FieldDefinition("A", "Float", "Upper bound of the 95% interval of MR_INDEL"),
}
_INFO_FIELDS = _SNV_FIELDS | _INDEL_FIELDS
_SNV_TEMPLATE, _INDEL_TEMPLATE = (
    ";".join(f"{key}=%s" for key in fields).encode() for fields in (_SNV_FIELDS, _INDEL_FIELDS)
)
_PREVIOUS_ANNOTATION = re.compile(f"(?:^|;)(?:{'|'.join(_INFO_FIELDS)})=[^;]*".encode())
_MISSING_SNV_VALUES = (b".",) * len(_SNV_FIELDS)
_MISSING_INDEL_VALUES = (b".",) * len(_INDEL_FIELDS)
_TRACT_FLANK = 100
"""In bases: more than an indel and the shortest tract of the last repeat context."""
_INFO_COLUMN = 7

# The outcomes of an allele, as the log shows them.
_ANNOTATED = "annotated"
_ANNOTATED_INDEL = "annotated as indels"
_REF_MISMATCH = "ref differs from fasta"
_NOT_SNV = "not an snv"
_UNKNOWN_CONTIG = "contig not in fasta"


class _AlleleRates(NamedTuple):
    """For each allele: its record, its rate and two bounds or else zeros, and an SNV's context length."""

    line_indexes: NDArray[np.int64]
    estimates: NDArray[np.float64]
    context_lengths: NDArray[np.int64]


class _RateAnnotator:
    """Rewrites the header and the records of one VCF, and counts the outcomes of its alleles."""

    def __init__(self, predictor: RatePredictor, reference: Reference, reader: VcfReader) -> None:
        self._predictor = predictor
        self._reference = reference
        self._reader = reader
        self.outcome_counts: Counter[str] = Counter()
        self.observed_contigs: set[str] = set()

    def format_header(self) -> bytes:
        """Return the input's header, with the rate fields declared once."""
        header = self._reader.header
        replaced_prefixes = tuple(f"##INFO=<ID={key}," for key in _INFO_FIELDS)
        lines = [
            line for line in header.lines if line.startswith("##") and not line.startswith(replaced_prefixes)
        ]
        if not lines or not lines[0].startswith("##fileformat"):
            lines.insert(0, FILE_FORMAT_LINE)
        return encode_lines([*lines, *format_field_lines("INFO", _INFO_FIELDS), header.column_line])

    def annotate_chunk(self, text: TextChunk) -> bytes:
        """Return the records with rate fields, which replace any that they had."""
        allele_rates = self._predict_rates(text)
        allele_values = self._format_values(allele_rates)
        was_annotated = not self._reader.header.info_fields.keys().isdisjoint(_INFO_FIELDS)
        lines = text.tobytes().split(b"\n")
        for line_index, alt_count in enumerate(np.bincount(allele_rates.line_indexes).tolist()):
            if alt_count == 1:
                values = next(allele_values)
            else:
                values = tuple(map(b",".join, zip(*itertools.islice(allele_values, alt_count), strict=True)))
            columns = lines[line_index].split(b"\t", _INFO_COLUMN + 1)
            info = columns[_INFO_COLUMN]
            if was_annotated:
                info = _PREVIOUS_ANNOTATION.sub(b"", info).lstrip(b";")
            for template, field_values in (
                (_SNV_TEMPLATE, values[: len(_SNV_FIELDS)]),
                (_INDEL_TEMPLATE, values[len(_SNV_FIELDS) :]),
            ):
                if field_values[0].strip(b".,"):
                    info = (b"" if info in (b".", b"") else info + b";") + template % field_values
            columns[_INFO_COLUMN] = info or b"."
            lines[line_index] = b"\t".join(columns)
        return b"\n".join(lines)

    def _predict_rates(self, text: TextChunk) -> _AlleleRates:
        alleles, runs = parse_alleles(self._reader.source, text)
        estimates = np.zeros((len(alleles.position), 3))
        context_lengths = np.zeros(len(estimates), np.int64)
        indels = np.zeros(len(estimates), ALLELE_DTYPE)
        indels["position"] = alleles.position
        describe_indels(text, alleles.allele_bounds, np.flatnonzero(alleles.alt == N), indels)
        for alias, rows in runs:
            self.observed_contigs.add(alias)
            if (contig := self._reference.contigs.resolve_alias(alias)) is None:
                self.outcome_counts[_UNKNOWN_CONTIG] += rows.stop - rows.start
                continue
            sites = self._predictor.encode_positions(self._reference, contig, alleles.position[rows])
            is_snv = alleles.alt[rows] != N
            has_rate = is_snv & (sites.refs == alleles.ref[rows])
            has_indel_rate = np.zeros_like(has_rate)
            if indel_rates := self._predictor.indel_rates:
                has_indel_rate = (indels["length_change"][rows] != 0) & (sites.refs == alleles.ref[rows])
                classes = self._classify_indels(contig, indels[rows][has_indel_rate])
                estimates[rows][has_indel_rate] = np.column_stack(
                    [indel_rates.get_allele_rates(classes, z_score) for z_score in (0, -Z_95, Z_95)]
                )
            sites = sites.take(has_rate)
            estimates[rows][has_rate] = self._predictor.predict_intervals(
                sites, alleles.alt[rows][has_rate]
            ).T
            context_lengths[rows][has_rate] = self._predictor.get_context_lengths(sites)
            self.outcome_counts[_ANNOTATED] += int(has_rate.sum())
            self.outcome_counts[_REF_MISMATCH] += int((is_snv & ~has_rate).sum())
            self.outcome_counts[_ANNOTATED_INDEL] += int(has_indel_rate.sum())
            self.outcome_counts[_NOT_SNV] += int((~is_snv & ~has_indel_rate).sum())
        return _AlleleRates(alleles.line_index, estimates, context_lengths)

    def _classify_indels(self, contig: str, indels: AlleleArray) -> NDArray[np.int64]:
        windows = fetch_flanking_bases(self._reference, contig, indels["position"], _TRACT_FLANK)
        centers = _TRACT_FLANK + len(windows) * np.arange(len(indels))
        return classify_alleles(windows.ravel(order="F"), centers, indels)

    def _format_values(self, allele_rates: _AlleleRates) -> Iterator[tuple[bytes, ...]]:
        """Yield each allele's values, in the order of `_INFO_FIELDS`."""
        _, estimates, context_lengths = allele_rates
        for rates, context_length in zip(estimates.tolist(), context_lengths.tolist(), strict=True):
            if context_length:
                yield (*(b"%.4g %.4g %.4g %d" % (*rates, context_length)).split(), *_MISSING_INDEL_VALUES)
            elif rates[0]:
                yield (*_MISSING_SNV_VALUES, *(b"%.4g %.4g %.4g" % tuple(rates)).split())
            else:
                yield _MISSING_SNV_VALUES + _MISSING_INDEL_VALUES


def annotate_vcf(
    predictor: RatePredictor, reference: Reference, vcf: Source, output_path: Path
) -> Counter[str]:
    """Copy every record of `vcf`, adding its alleles' rates. Return the number of alleles with each outcome.

    Args:
        output_path: A `.vcf`, or a `.vcf.gz`, which is indexed if the input is.
    """
    if not output_path.name.endswith((".vcf", ".vcf.gz", ".vcf.bgz")):
        raise InputError(
            output_path, "expected a name ending in .vcf or .vcf.gz; for a table, specify --regions"
        )
    reader = VcfReader(vcf)
    annotator = _RateAnnotator(predictor, reference, reader)
    counts = annotator.outcome_counts
    with open_vcf_writer(
        output_path, annotator.format_header(), reference.lengths, reader.is_indexed
    ) as file:
        for text in track_progress(reader.read_chunks(), None, "Annotating, in 2 MB chunks"):
            file.write(annotator.annotate_chunk(text))
        check_shared_contig(vcf, sorted(annotator.observed_contigs), reference.path, reference.lengths)
        check_ref_mismatches(
            vcf, reference.path, counts[_REF_MISMATCH], counts[_REF_MISMATCH] + counts[_ANNOTATED]
        )
    return +counts
