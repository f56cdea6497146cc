"""The commands that compare, combine, convert and apply models."""

__lazy_modules__ = [
    "smalti.annotation.genes",
    "smalti.genome.reference",
    "smalti.genome.regions",
    "smalti.io.interval_files",
    "smalti.io.tables",
    "smalti.io.vcf_reader",
    "smalti.rates.analysis.annotate",
    "smalti.rates.analysis.compare",
    "smalti.rates.analysis.enrichment",
    "smalti.rates.analysis.gene_enrichment",
    "smalti.rates.analysis.gene_expectations",
    "smalti.rates.analysis.graft",
    "smalti.rates.covariates.tracks",
    "smalti.rates.model",
    "smalti.rates.prediction",
    "smalti.report.plots.figures",
    "smalti.report.plots.rates",
]

import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from smalti.annotation.genes import GeneAnnotation
from smalti.cli.common import Fasta, Threads
from smalti.cli.plots import PlotFile
from smalti.cli.rates.options import (
    CovariateOption,
    ModelArgument,
    ModelOutputOption,
    TableOutputOption,
    get_cohort_name,
    load_model,
)
from smalti.core.errors import InputError
from smalti.core.files import check_output_paths
from smalti.genome.reference import Reference
from smalti.io.interval_files import read_interval_records, read_regions
from smalti.io.tables import FileFormat, write_table
from smalti.io.vcf_reader import expand_globs
from smalti.rates.analysis.annotate import annotate_vcf
from smalti.rates.analysis.compare import (
    COMPARISON_FORMAT,
    REQUIRED_MODEL_COLUMNS,
    SPECIFIC_SHIFTS_FORMAT,
    compare_models,
    find_specific_shifts,
    read_differences,
)
from smalti.rates.analysis.enrichment import ENRICHMENT_FORMAT, compute_enrichment, open_observed_variants
from smalti.rates.analysis.gene_enrichment import GENES_FORMAT, compute_gene_table
from smalti.rates.analysis.gene_expectations import TrioCounts
from smalti.rates.analysis.graft import graft_models
from smalti.rates.covariates.tracks import open_tracks, parse_track_paths
from smalti.rates.model import write_model
from smalti.rates.prediction import RatePredictor
from smalti.report.plots.figures import save_plots
from smalti.report.plots.rates import build_comparison_plots

logger = logging.getLogger(__name__)


class ModelTable(StrEnum):
    """The values of `export --table`."""

    contexts = "contexts"
    effects = "effects"
    indels = "indels"


def run_compare(
    model_a: Annotated[Path, typer.Argument(help="The model in the numerator of each ratio.")],
    model_b: Annotated[Path, typer.Argument(help="The model in the denominator.")],
    out: TableOutputOption,
    name_a: Annotated[
        str | None, typer.Option(help="Name of the first cohort. Default: from its file name.")
    ] = None,
    name_b: Annotated[
        str | None, typer.Option(help="Name of the second cohort. Default: from its file name.")
    ] = None,
    plot: PlotFile = None,
) -> None:
    """List the edges of two models by increasing posterior overlap, after matching their totals."""
    check_output_paths([out], model_a, model_b)
    table = compare_models(
        load_model(model_a, REQUIRED_MODEL_COLUMNS), load_model(model_b, REQUIRED_MODEL_COLUMNS)
    )
    name_a = name_a or get_cohort_name(model_a)
    name_b = name_b or get_cohort_name(model_b)
    write_table(table, out, COMPARISON_FORMAT, {"a": name_a, "b": name_b})
    logger.info(f"{out}: {table['different'].to_numpy().sum():,} of {len(table):,} edges differ")
    if plot:
        save_plots(build_comparison_plots(table, name_a, name_b), plot)


def run_specific(
    comparisons: Annotated[
        list[Path], typer.Argument(help="Parquet tables from `compare`, one for each pair of cohorts.")
    ],
    out: TableOutputOption,
) -> None:
    """List the shifts on which one cohort differs from all others in the same direction."""
    check_output_paths([out], *comparisons)
    table = find_specific_shifts([read_differences(path) for path in comparisons])
    write_table(table, out, SPECIFIC_SHIFTS_FORMAT, {})
    logger.info(f"{out}: {len(table):,} shifts are specific to one of three or more cohorts")


def run_graft(
    shallow: Annotated[Path, typer.Argument(help="The model that provides the first levels.")],
    deep: Annotated[Path, typer.Argument(help="The model that provides the deeper shifts, or `human`.")],
    out: ModelOutputOption,
    level: Annotated[int, typer.Option(min=1, help="The last level to take from SHALLOW.")] = 3,
) -> None:
    """Combine the shallow levels of one model with the deep shifts of another."""
    check_output_paths([out], shallow, deep)
    write_model(graft_models(load_model(shallow, ["p_sd"]), load_model(deep, ["p_sd"]), level), out)


def run_export(
    model: ModelArgument,
    out: ModelOutputOption,
    table: Annotated[
        ModelTable, typer.Option(help="The contexts' rates, the covariate effects or the indel rates.")
    ] = ModelTable.contexts,
) -> None:
    """Convert a model to another format, such as Baymer's rate JSON, or write one of its tables."""
    check_output_paths([out], model)
    rate_model = load_model(model)
    if table == ModelTable.contexts:
        write_model(rate_model, out)
        return
    part = rate_model.effects if table == ModelTable.effects else rate_model.indels
    if part is None:
        raise InputError(model, f"has no {table} to export")
    if out.suffix.lower() == ".json":
        raise InputError(out, f"--table {table} requires Parquet or .tsv output")
    write_table(part.to_table(), out, FileFormat(f"rate_{table}", 1), {"model": rate_model.provenance})


def _parse_trio_counts(trios: int | None, males: int | None) -> "TrioCounts | None":
    if males is not None and males > (trios or 0):
        raise InputError("--males", f"expected at most the number of --trios, found {males}")
    return TrioCounts(trios, trios / 2 if males is None else males) if trios else None


def run_annotate(
    model: ModelArgument,
    fasta: Fasta,
    out: Annotated[
        Path, typer.Option(help="Output .vcf or .vcf.gz; with --regions or --genes, Parquet, .tsv or .csv.")
    ],
    vcf: Annotated[
        list[str] | None, typer.Option(help="The variants to annotate or, for a table, to count.")
    ] = None,
    regions: Annotated[Path | None, typer.Option(help="BED; the table has one row per record.")] = None,
    by_name: Annotated[bool, typer.Option("--by-name", help="Write one row per name in --regions.")] = False,
    genes: Annotated[
        Path | None, typer.Option(help="GTF, GFF3 or genes.parquet; the table has one row per coding gene.")
    ] = None,
    trios: Annotated[
        int | None,
        typer.Option(min=1, help="With --genes, the number of trios whose de novo mutations are expected."),
    ] = None,
    males: Annotated[
        int | None, typer.Option(min=0, help="The number of --trios with a male child. Default: half.")
    ] = None,
    within: Annotated[
        Path | None, typer.Option(help="BED of the positions to count, such as callable regions.")
    ] = None,
    rescale: Annotated[
        bool | None,
        typer.Option(
            help="Scale the model to the total observed in --within, or else in --regions. "
            "Default: no scaling, and no ratios if the variants are on another scale."
        ),
    ] = None,
    de_novo: Annotated[
        bool | None,
        typer.Option(
            help="Count every record and carrier of an allele, instead of each allele once. "
            "Default: if the VCF looks like a de novo list."
        ),
    ] = None,
    covariate: CovariateOption = None,
    threads: Threads = 1,
) -> None:
    """Annotate a VCF's variants with their rates, or tabulate the mutations of regions or genes."""
    vcfs = expand_globs(vcf or ())
    check_output_paths(
        [out], model, fasta, regions, genes, within, *vcfs, *parse_track_paths(covariate or ()).values()
    )
    trio_counts = _parse_trio_counts(trios, males)
    if genes and (regions or by_name or rescale):
        raise InputError("--genes", "cannot be combined with --regions, --by-name or --rescale")
    if genes and vcfs and not trios:
        raise InputError("--genes", "with --vcf, specify the number of --trios that the de novo list is from")
    if trios and not genes:
        raise InputError("--trios", "requires --genes")
    if not (regions or genes) and (len(vcfs) != 1 or by_name or within or rescale):
        raise InputError(
            "annotate", "specify either one --vcf alone, to annotate it, or --regions or --genes for a table"
        )
    if rescale and not vcfs:
        raise InputError("--rescale", "requires --vcf")
    rate_model = load_model(model, ["p_sd"], require_all_types=True)
    reference = Reference(fasta)
    predictor = RatePredictor(rate_model, open_tracks(covariate, reference), per_generation=bool(trios))
    included_regions = read_regions(within, reference) if within else None
    if genes:
        variants = open_observed_variants(vcfs, reference, de_novo is not False, threads) if vcfs else None
        annotation = GeneAnnotation(genes, reference)
        table = compute_gene_table(predictor, annotation, trio_counts, variants, included_regions, threads)
        write_table(table, out, GENES_FORMAT, {"model": rate_model.provenance, "trios": trios})
        logger.info("%s: %s coding genes", out, f"{len(table):,}")
        return
    if regions is None:
        allele_counts = annotate_vcf(predictor, reference, vcfs[0], out)
        outcome_lines = [f"  {count:>11,} {outcome}" for outcome, count in allele_counts.items()]
        logger.info("\n".join([f"{out}: {allele_counts.total():,} alleles", *outcome_lines]))
        return
    features = read_interval_records(regions, reference)
    variants = open_observed_variants(vcfs, reference, de_novo, threads) if vcfs else None
    table = compute_enrichment(
        predictor, reference, features, variants, included_regions, by_name, rescale, threads
    )
    write_table(table, out, ENRICHMENT_FORMAT, {"model": rate_model.provenance, "rescale": bool(rescale)})
