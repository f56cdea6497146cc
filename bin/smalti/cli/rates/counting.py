"""The commands that write count tables: `count` and `match`."""

__lazy_modules__ = [
    "smalti.io.tables",
    "smalti.rates.counting.arguments",
    "smalti.rates.counting.downsampling",
    "smalti.rates.counts",
]

import logging
import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from smalti.cli.common import Fasta, Seed, Threads
from smalti.cli.rates.options import CovariateOption, NoCovariatesOption
from smalti.core.errors import InputError
from smalti.core.files import check_output_paths
from smalti.io.tables import check_table_suffix, is_delimited
from smalti.rates.counting.arguments import create_count_job
from smalti.rates.counting.downsampling import match_cohorts
from smalti.rates.counts import CountTable, read_counts, write_counts

logger = logging.getLogger(__name__)


class PositionParity(StrEnum):
    """The values of `--parity`."""

    even = "even"
    odd = "odd"


def _declare_option(panel: str, help_text: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, help=help_text, rich_help_panel=panel, **settings)


def log_count_summary(path: Path, counts: "CountTable") -> None:
    """Log the totals of the table at `path`, and how many alleles were dropped for each reason."""
    record_summary = counts.provenance.get("tally", {})
    headline = f"{path}: {counts.mutations.sum():,} mutations at {counts.sites.sum():,} sites"
    if "records" in record_summary:
        headline += f", kept from {record_summary['records']:,} records"
        if record_summary["extra_alleles"]:
            headline += f" and {record_summary['extra_alleles']:,} additional ALT alleles"
    dropped_counts = record_summary.get("dropped", {})
    reason_lines = [f"  {count:>11,} {reason.replace('_', ' ')}" for reason, count in dropped_counts.items()]
    if counts.indels and (indel_count := counts.indels.mutations.sum()):
        reason_lines.append(f"Of those that are not SNVs, {indel_count:,} are counted as indels")
    logger.log(
        logging.INFO if counts.mutations.any() else logging.WARNING, "\n".join([headline, *reason_lines])
    )


def _parse_shard(text: str) -> tuple[int, int]:
    """Parse `I/N` into the shard number and the shard count."""
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError("--shard", f"expected I/N with I from 1 to N, found {text!r}")
    return int(match[1]), int(match[2])


def run_count(
    fasta: Fasta,
    vcf: Annotated[
        list[str] | None, typer.Option(help="A VCF or BCF: a file, a quoted glob or a URL. Repeatable.")
    ] = None,
    more_vcfs: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    out: Annotated[Path | None, typer.Option(help="Output count table: Parquet, .tsv or .csv.")] = None,
    k: Annotated[int, typer.Option(min=1, max=11, help="Context length, in bases.")] = 9,
    regions: Annotated[Path | None, _declare_option("Sites", "BED of the focal bases to count.")] = None,
    exclude: Annotated[
        list[Path] | None, _declare_option("Sites", "BED of focal bases to exclude. Repeatable.")
    ] = None,
    parity: Annotated[
        PositionParity | None, _declare_option("Sites", "Count only even or only odd 1-based positions.")
    ] = None,
    upper_case_only: Annotated[
        bool,
        _declare_option(
            "Sites", "Treat lower-case bases as unknown. The default with --ancestral.", "--upper-case-only"
        ),
    ] = False,
    any_case: Annotated[
        bool, _declare_option("Sites", "Also use the lower-case bases of --ancestral.", "--any-case")
    ] = False,
    ancestral: Annotated[
        list[str] | None,
        _declare_option("Polarising", "Ancestral FASTA or quoted glob; also defines contexts and sites."),
    ] = None,
    polarise: Annotated[
        bool, _declare_option("Polarising", "Read the ancestral allele from INFO/AA.", "--polarise")
    ] = False,
    substitutions: Annotated[
        bool,
        _declare_option(
            "Polarising", "Count differences of --fasta from --ancestral instead of a VCF.", "--substitutions"
        ),
    ] = False,
    ac: Annotated[
        str | None, _declare_option("Variants", "INFO key of the allele count, such as AC_nfe.")
    ] = None,
    an: Annotated[
        str | None, _declare_option("Variants", "INFO key of the allele number. Default: derived from --ac.")
    ] = None,
    samples: Annotated[
        str | None,
        _declare_option("Variants", "Samples whose genotypes to count: a comma-separated list or a file."),
    ] = None,
    allele_count: Annotated[
        str | None, _declare_option("Variants", "Derived allele count to keep: 1, 2, 2+ or 2-5.")
    ] = None,
    max_frequency: Annotated[
        float,
        _declare_option(
            "Variants", "Drop derived frequencies of at least this; 1 drops only fixed alleles.", min=0
        ),
    ] = 0.85,
    info: Annotated[
        str | None, _declare_option("Variants", "INFO thresholds, such as 'AS_VQSLOD>5,QD>=2'.")
    ] = None,
    private: Annotated[
        bool,
        _declare_option(
            "Variants", "Keep only alleles private to the population of --ac or --samples.", "--private"
        ),
    ] = False,
    absent_from: Annotated[
        str | None,
        _declare_option(
            "Variants", "Keep only alleles absent from these populations, such as AC_afr,AC_eas."
        ),
    ] = None,
    downsample: Annotated[
        int | None, _declare_option("Sampling", "Keep a random sample of this many mutations.", min=1)
    ] = None,
    spectrum: Annotated[
        bool, _declare_option("Sampling", "Store the allele frequency spectrum, for `match`.", "--spectrum")
    ] = False,
    covariate: CovariateOption = None,
    no_covariates: NoCovariatesOption = False,
    seed: Seed = 0,
    threads: Threads = 1,
    shard: Annotated[str | None, _declare_option("Shards", "Count only shard I/N, for `gather`.")] = None,
    plan: Annotated[
        bool,
        _declare_option("Shards", "Validate the inputs and print the number of shards to run.", "--plan"),
    ] = False,
) -> None:
    """Count sites, SNVs and indels by sequence context and covariates."""
    # The shell expands an unquoted glob after --vcf into positional arguments.
    if more_vcfs and not vcf:
        raise InputError(more_vcfs[0], "is not the value of an option; put a glob in quotes")
    if out is None and not plan:
        raise InputError("--out", "is required")
    shard_selector = _parse_shard(shard) if shard else None
    if out and (shard_selector or spectrum or covariate) and is_delimited(out):
        raise InputError(out, "--covariate, --shard and --spectrum require Parquet output, not TSV or CSV")
    job = create_count_job(
        fasta=fasta,
        vcf=[*(vcf or ()), *(more_vcfs or ())],
        k=k,
        regions=regions,
        exclude=exclude,
        parity=parity.value if parity else None,
        upper_case_only=upper_case_only,
        any_case=any_case,
        ancestral=ancestral,
        polarise=polarise,
        substitutions=substitutions,
        ac=ac,
        an=an,
        samples=samples,
        allele_count=allele_count,
        max_frequency=max_frequency,
        info=info,
        private=private,
        absent_from=absent_from,
        downsample=downsample,
        spectrum=spectrum,
        seed=seed,
        covariate=covariate,
        no_covariates=no_covariates,
    )
    if plan or out is None:
        print(job.estimate_shard_count())
        return
    check_output_paths([out], samples, *job.input_paths)
    check_table_suffix(out)
    counts = job.count_shard(*shard_selector, threads) if shard_selector else job.count_all(threads)
    write_counts(counts, out)
    if not shard_selector:
        log_count_summary(out, counts)


def run_match(
    tables: Annotated[list[Path], typer.Argument(metavar="COUNTS...", help="The cohorts' count tables.")],
    out_dir: Annotated[Path, typer.Option(help="Output directory. The tables keep their file names.")],
    seed: Seed = 0,
) -> None:
    """Downsample cohorts to the same total and, if counted with --spectrum, the same frequency spectrum."""
    output_paths = [
        out_dir / (path.name if path.suffix in (".parquet", ".tsv") else f"{path.stem}.tsv")
        for path in tables
    ]
    check_output_paths(output_paths, *tables)
    for input_path, output_path in zip(tables, output_paths, strict=True):
        if output_paths.count(output_path) > 1:
            raise InputError(input_path, "has the same file name as another table")
    matched_tables = match_cohorts([(path, read_counts(path)) for path in tables], seed)
    for output_path, counts in zip(output_paths, matched_tables, strict=True):
        write_counts(counts, output_path)
        log_count_summary(output_path, counts)
