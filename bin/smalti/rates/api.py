"""The functions of `smalti.rates` that take file names and plain values, as the commands do."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from smalti.core.errors import InputError, Source
from smalti.genome.bases import BASE_SYMBOLS, N
from smalti.genome.reference import Reference
from smalti.genome.variants import encode_alleles
from smalti.rates.counting.arguments import create_count_job
from smalti.rates.counts import CountTable
from smalti.rates.covariates.tracks import open_tracks
from smalti.rates.model import RateModel
from smalti.rates.prediction import RatePredictor

_REPEATABLE_OPTIONS = ("exclude", "ancestral")
_VARIANT_COLUMNS = ("chrom", "pos", "alt")
_ESTIMATE_COLUMNS = ("rate", "rate_lo", "rate_hi")


def _list_sources(sources: Source | Sequence[Source] | None) -> Sequence[Source]:
    return [sources] if isinstance(sources, str | PathLike) else sources or ()


def _format_assignments(covariates: Mapping[str, Source] | None) -> list[str]:
    return [f"{name}={Path(path)}" for name, path in (covariates or {}).items()]


def count_mutations(
    fasta: Source,
    vcf: Source | Sequence[Source] | None = None,
    *,
    covariates: Mapping[str, Source] | None = None,
    threads: int = 1,
    **options: Any,
) -> CountTable:
    """Count sites, SNVs and indels, as `smalti-rates count` does.

    Args:
        fasta: The reference.
        vcf: One or more paths, globs or URLs.
        covariates: The track of each covariate besides CpG density and GC content, by name.
        threads: The number of threads, which does not affect the result.
        options: The command's other options, such as `k=7` or `allele_count="2+"`.
    """
    options |= {name: _list_sources(options.get(name)) for name in _REPEATABLE_OPTIONS}
    job = create_count_job(
        fasta=fasta, vcf=_list_sources(vcf), covariate=_format_assignments(covariates), **options
    )
    return job.count_all(threads)


def look_up_rates(
    model: RateModel,
    fasta: Source,
    variants: pa.Table | Mapping[str, Sequence[Any]],
    *,
    covariates: Mapping[str, Source] | None = None,
    per_generation: bool = False,
) -> pa.Table:
    """Return `variants` with each SNV's `rate`, and its 95% interval in `rate_lo` and `rate_hi`.

    They are null where `alt` is not one of the three other bases, or the reference has an N.

    Args:
        model: A model with all six mutation types.
        fasta: The reference.
        variants: The columns `chrom`, `pos` (1-based) and `alt`. A `ref` column, if any, is checked against
            the reference, and a row that differs gets no rate. Without one, `ref` is added.
        covariates: The track of each of the model's track covariates, by name.
        per_generation: Give mutations per haploid genome per generation, not the fitted cohort's probability.
    """
    table = pa.table(variants)
    if missing_columns := [name for name in _VARIANT_COLUMNS if name not in table.column_names]:
        raise InputError("variants", f"has no column {missing_columns[0]}")
    if any(table[name].null_count for name in ("chrom", "pos")):
        raise InputError("variants", "has a null chrom or pos")
    reference = Reference(fasta)
    tracks = open_tracks(_format_assignments(covariates), reference)
    predictor = RatePredictor(model.check_contents("the model", ["p_sd"]), tracks, per_generation)
    aliases = table["chrom"].cast(pa.string()).combine_chunks().dictionary_encode()
    positions = table["pos"].cast(pa.int64()).to_numpy() - 1
    alts = encode_alleles(pc.ascii_upper(table["alt"].cast(pa.string())))
    refs = np.empty(len(table), np.uint8)
    estimates = np.full((len(_ESTIMATE_COLUMNS), len(table)), np.nan)
    for alias_index, alias in enumerate(aliases.dictionary.to_pylist()):
        rows = np.flatnonzero(aliases.indices.to_numpy() == alias_index)
        contig = reference.contigs.resolve_alias(alias)
        if contig is None:
            raise InputError("variants", f"contig {alias} is not in {fasta}")
        if positions[rows].min() < 0 or positions[rows].max() >= reference.lengths[contig]:
            raise InputError(
                "variants", f"every pos on {alias} must be from 1 to {reference.lengths[contig]:,}"
            )
        sites = predictor.encode_positions(reference, contig, positions[rows])
        refs[rows] = sites.refs
        is_snv = (sites.refs != N) & (alts[rows] != N) & (alts[rows] != sites.refs)
        estimates[:, rows[is_snv]] = predictor.predict_intervals(sites.take(is_snv), alts[rows[is_snv]])
    if "ref" in table.column_names:
        estimates[:, encode_alleles(pc.ascii_upper(table["ref"].cast(pa.string()))) != refs] = np.nan
    else:
        table = table.append_column("ref", pa.array(BASE_SYMBOLS).take(refs))
    table = table.drop_columns([name for name in _ESTIMATE_COLUMNS if name in table.column_names])
    for name, values in zip(_ESTIMATE_COLUMNS, estimates, strict=True):
        table = table.append_column(name, pa.array(values, from_pandas=True))
    return table
