"""`smalti-mosaic recount`."""

__lazy_modules__ = [
    "smalti.genome.reference",
    "smalti.mosaic.tissues.counting",
    "smalti.mosaic.tissues.recount",
    "smalti.mosaic.tissues.results",
]

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from smalti.alignment.platforms import AUTO_PLATFORM, PLATFORM_CHOICES
from smalti.cli import options
from smalti.cli.common import Fasta, Threads
from smalti.core.files import check_output_paths
from smalti.genome.reference import Reference
from smalti.mosaic.tissues.counting import build_tissues
from smalti.mosaic.tissues.recount import read_alleles, recount
from smalti.mosaic.tissues.results import RecountPaths, write_recount

app = typer.Typer()
logger = logging.getLogger("smalti")


def _check_mosaic_vaf(vaf: float) -> float:
    if not 0 < vaf <= 0.5:
        raise typer.BadParameter(f"expected a fraction above 0 and up to 0.5, found {vaf:g}; 5% is 0.05")
    return vaf


def _expand_per_file_option(values: list[str] | None, file_count: int, option_name: str) -> list[str]:
    """Return one value per file of reads; an empty string stands for the default."""
    if values and len(values) != file_count:
        message = (
            f"expected no value, or one for each of the {file_count} files of reads; found {len(values)}"
        )
        raise typer.BadParameter(message, param_hint=option_name)
    return values or [""] * file_count


def _check_platforms(values: list[str] | None) -> list[str]:
    names = [value.lower() for value in values or ()]
    for name in names:
        if name not in PLATFORM_CHOICES:
            raise typer.BadParameter(f"expected one of {', '.join(PLATFORM_CHOICES)}, found {name!r}")
    return names


def _log_summary(output_path: Path, summary: Mapping[str, Any]) -> None:
    filter_counts = ", ".join(f"{count:,} {name}" for name, count in summary["by_filter"].items())
    logger.info("%s: %s", output_path, filter_counts or "no sites")
    if summary["filtered_records"]:
        logger.info("Skipped %s filtered records; see --keep-filtered", f"{summary['filtered_records']:,}")
    for warning in summary["warnings"]:
        logger.warning(warning)


@app.command("recount")
def run_recount(
    reads: Annotated[
        list[str], typer.Argument(help="Indexed BAMs or CRAMs of one individual: paths or URLs.")
    ],
    fasta: Fasta,
    sites: Annotated[list[str], typer.Option(help="A VCF of the sites to count. May be repeated.")],
    out: Annotated[
        Path,
        typer.Option(help="The VCF to write, as NAME.vcf.gz. The table is written to the same directory."),
    ],
    sample: Annotated[
        list[str] | None,
        typer.Option(help="A sample name for each file of reads. By default its SM tag, else its file stem."),
    ] = None,
    index: Annotated[
        list[str] | None,
        typer.Option(help="An index for each file of reads; empty if it is in the same directory."),
    ] = None,
    pool_read_groups: options.PoolReadGroupsOption = False,
    platform: Annotated[
        list[str] | None,
        typer.Option(
            callback=_check_platforms,
            help="auto, illumina, hifi or ont: once for all files of reads, or once for each. Default: auto.",
        ),
    ] = None,
    keep_filtered: Annotated[
        bool, typer.Option("--keep-filtered", help="Also count the sites that failed a filter.")
    ] = False,
    absent_below: Annotated[
        float,
        typer.Option(
            callback=_check_mosaic_vaf,
            help="An allele is absent only if its VAF's 95% interval is below this.",
        ),
    ] = 0.05,
    amplicons: Annotated[
        bool, typer.Option("--amplicons", help="Also count duplicates, and up to 8 million reads per site.")
    ] = False,
    control: Annotated[
        str | None,
        typer.Option(help="Another individual's amplicons, to validate against. Implies --amplicons."),
    ] = None,
    control_index: Annotated[str | None, typer.Option(help="The index of --control.")] = None,
    pedigree: Annotated[
        Path | None,
        typer.Option(help="A PED file whose IDs are sample names. Relatives are not reported as swaps."),
    ] = None,
    threads: Threads = 1,
) -> None:
    """Genotype known sites in an individual's tissues, or validate them in amplicons against a control."""
    names = _expand_per_file_option(sample, len(reads), "--sample")
    index_paths = _expand_per_file_option(index, len(reads), "--index")
    platforms = platform or [AUTO_PLATFORM]
    platforms = _expand_per_file_option(
        platforms * (len(reads) if len(platforms) == 1 else 1), len(reads), "--platform"
    )
    check_output_paths(RecountPaths.from_vcf_path(out), *sites)
    reference = Reference(fasta)
    if control:
        *tissues, control_tissue = build_tissues(
            reference,
            [*reads, control],
            [*names, "control"],
            [*index_paths, control_index or ""],
            # A control is sequenced with the samples that it validates.
            [*platforms, platforms[-1]],
            pool_read_groups,
        )
    else:
        tissues = build_tissues(reference, reads, names, index_paths, platforms, pool_read_groups)
        control_tissue = None
    alleles = read_alleles(sites, reference, keep_filtered)
    result = recount(reference, tissues, alleles, control_tissue, amplicons, absent_below, threads, pedigree)
    _log_summary(out, write_recount(result, reference.lengths, out))
