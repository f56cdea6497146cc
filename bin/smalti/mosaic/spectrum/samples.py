"""The outputs of `call` that a spectrum uses: a sample's PASS calls, callable regions and sensitivity."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from smalti.calling.genotype import CallOutputs
from smalti.calling.output.quality_control import QC_FORMAT_VERSION
from smalti.core.errors import InputError, Source, translate_read_errors
from smalti.genome.assembly import AssemblyMismatchError
from smalti.genome.bases import encode_bases
from smalti.genome.flanks import fetch_flanking_bases
from smalti.genome.ploidy import is_mitochondrion
from smalti.genome.reference import Reference
from smalti.genome.regions import Regions
from smalti.genome.variants import Variant, VariantType
from smalti.io.interval_files import read_regions
from smalti.io.vcf_columns import extract_format_values, read_vcf_columns, split_alleles
from smalti.mosaic.spectrum.burden import SensitivityCurve
from smalti.mosaic.spectrum.contexts import CONTEXT_LENGTH

SPECTRUM_CALL_DTYPE = np.dtype(
    [
        ("pos", "i8"),  # 0-based
        ("ref", "u1"),
        ("alt", "u1"),
        ("alt_count", "i4"),
        ("depth", "i4"),
        ("context", "u1", CONTEXT_LENGTH),  # the reference's base codes, centered on pos
    ]
)

type SpectrumCallArray = NDArray[np.void]
"""Rows of `SPECTRUM_CALL_DTYPE`."""

type CallsByContig = dict[str, SpectrumCallArray]
"""Each contig's calls, sorted by position."""

type _SnvRows = dict[str, list[tuple[int, ...]]]
"""(pos, ref, alt, alt_count, depth) of each SNV, by the VCF's contig names."""

_FLANK_LENGTH = CONTEXT_LENGTH // 2
# The keys of a sensitivity row in the QC file, in the order of the fields of `SensitivityCurve`.
_SENSITIVITY_KEYS = ("fraction", "planted", "found")


@dataclass(frozen=True)
class CalledSample:
    """One sample's results."""

    calls: CallsByContig
    """The PASS SNVs."""
    other_calls: dict[Variant, VariantType]
    """The PASS indels and MNVs, which have no channel in a spectrum of substitutions."""
    callable_regions: Regions | None
    """Without the mitochondrion. None if the sample was called only at supplied candidates."""
    sensitivity: SensitivityCurve
    genome_length: int


def exclude_mitochondrion(regions: Regions) -> Regions:
    """Return the nuclear regions; heteroplasmies arise by other processes, at hundreds of times the rate."""
    return {contig: intervals for contig, intervals in regions.items() if not is_mitochondrion(contig)}


def read_called_sample(vcf: Source, reference: Reference) -> CalledSample:
    """Read a VCF that `call` wrote, with its QC and callable-region sidecar files."""
    outputs = CallOutputs.from_vcf_path(vcf)
    for path in (outputs.qc_json, outputs.callable_bed):
        if not path.is_file():
            raise InputError(path, f"no such file; `call` writes it to the directory of {outputs.vcf.name}")
    callable_base_count, sensitivity, genome_length = _read_qc(outputs.qc_json)
    if callable_base_count is None:
        callable_regions = None
    elif callable_base_count == 0:
        callable_regions = {}
    else:
        callable_regions = exclude_mitochondrion(read_regions(outputs.callable_bed, reference))
    snv_rows, other_calls = _parse_passing_records(vcf)
    return CalledSample(
        _build_snv_calls(vcf, snv_rows, reference), other_calls, callable_regions, sensitivity, genome_length
    )


def _read_qc(path: Path) -> tuple[int | None, SensitivityCurve, int]:
    """Return the number of callable bases, the sensitivity and the genome length."""
    with translate_read_errors(path, "JSON"):
        qc = json.loads(path.read_text(encoding="utf-8-sig"))
    try:
        if qc["format_version"] > QC_FORMAT_VERSION:
            raise InputError(path, "was written by a later smalti in a newer format; upgrade to read it")
        columns = (np.array([row[key] for row in qc["sensitivity"]]) for key in _SENSITIVITY_KEYS)
        return qc["callable_bases"], SensitivityCurve(*columns), qc["genome_length"]
    except (KeyError, TypeError):
        raise InputError(path, "is not a QC file that `call` wrote") from None


def _build_snv_calls(vcf: Source, snv_rows: _SnvRows, reference: Reference) -> CallsByContig:
    calls_by_contig = {}
    for contig_alias, rows in snv_rows.items():
        contig = reference.contigs.resolve_alias(contig_alias)
        if contig is None:
            raise AssemblyMismatchError(vcf, f"its contig {contig_alias} is not in {reference.path}")
        calls = np.empty(len(rows), SPECTRUM_CALL_DTYPE)
        calls["pos"], calls["ref"], calls["alt"], calls["alt_count"], calls["depth"] = np.array(
            sorted(rows)
        ).T
        calls["context"] = fetch_flanking_bases(reference, contig, calls["pos"], _FLANK_LENGTH).T
        # `call` copies REF from its FASTA, so a single mismatch proves that this FASTA is a different one.
        mismatch_positions = calls["pos"][calls["context"][:, _FLANK_LENGTH] != calls["ref"]]
        if len(mismatch_positions):
            site = f"{contig_alias}:{mismatch_positions[0] + 1}"
            raise AssemblyMismatchError(vcf, f"REF at {site} differs from {reference.path}")
        calls_by_contig[contig] = calls
    return calls_by_contig


def _parse_passing_records(vcf: Source) -> tuple[_SnvRows, dict[Variant, VariantType]]:
    """Return the PASS SNVs, and the PASS variants of other types."""
    snv_rows: _SnvRows = defaultdict(list)
    other_calls = {}
    for batch in read_vcf_columns(vcf, "sample"):
        records = batch.filter(pc.equal(batch["filter"], "PASS"))
        alt_counts = extract_format_values(records, "AD", index=1).to_pylist()
        depths = extract_format_values(records, "DP").to_pylist()
        for row in split_alleles(records).to_pylist():
            variant = Variant(*(row[name] for name in Variant._fields))
            counts = (alt_counts[row["record_index"]] or "", depths[row["record_index"]] or "")
            if row["alt_index"] or row["type"] >= VariantType.SYMBOLIC or not all(map(str.isdecimal, counts)):
                site = f"{variant.contig}:{variant.start + 1}"
                raise InputError(vcf, f"the call at {site} is not a biallelic variant with AD and DP")
            if row["type"] == VariantType.SNV:
                allele_codes = encode_bases(variant.ref + variant.alt).tolist()
                snv_rows[variant.contig].append((variant.start, *allele_codes, *map(int, counts)))
            else:
                other_calls[variant] = VariantType(row["type"])
    return snv_rows, other_calls
