"""Conversion of the options of `smalti-rates count`, which are also pipeline parameters, to a count job."""

from collections.abc import Sequence
from typing import Literal

from smalti.core.errors import InputError, Source
from smalti.io.vcf_reader import expand_globs
from smalti.rates.counting.count import CountJob, CountOptions
from smalti.rates.counting.selection import (
    AlleleSelection,
    parse_allele_count,
    parse_list,
    parse_samples,
    parse_thresholds,
)


def create_count_job(
    *,
    fasta: Source,
    vcf: Sequence[Source] | None = None,
    k: int = CountOptions.k,
    regions: Source | None = None,
    exclude: Sequence[Source] | None = None,
    parity: Literal["even", "odd"] | None = None,
    upper_case_only: bool = False,
    any_case: bool = False,
    ancestral: Sequence[Source] | None = None,
    polarise: bool = False,
    substitutions: bool = False,
    ac: str | None = None,
    an: str | None = None,
    samples: str | None = None,
    allele_count: str | None = None,
    max_frequency: float = AlleleSelection.max_frequency,
    info: str | None = None,
    private: bool = False,
    absent_from: str | None = None,
    downsample: int | None = None,
    spectrum: bool = False,
    seed: int = 0,
    covariate: Sequence[str] | None = None,
    no_covariates: bool = False,
) -> CountJob:
    """Parse and validate the options, and open the input files.

    Each argument has the meaning and the syntax of the command-line option of the same name.
    """
    if bool(vcf) == substitutions:
        raise InputError("--vcf", "specify either --vcf or --substitutions")
    if upper_case_only and any_case:
        raise InputError("--any-case", "cannot be combined with --upper-case-only")
    selection = AlleleSelection(
        ac=ac,
        an=an,
        samples=parse_samples(samples) if samples else (),
        allele_count=parse_allele_count(allele_count) if allele_count else None,
        max_frequency=max_frequency,
        thresholds=parse_thresholds(info or ""),
        private=private,
        absent_from=parse_list(absent_from or ""),
        polarise=polarise,
    )
    options = CountOptions(
        k=k,
        selection=selection,
        parity=parity,
        upper_case_only=upper_case_only if upper_case_only or any_case else None,
        spectrum=spectrum,
        downsample=downsample,
        seed=seed,
        covariates=not no_covariates,
    )
    return CountJob(
        fasta, vcf or (), options, regions, expand_globs(exclude or ()), ancestral or (), covariate or ()
    )
