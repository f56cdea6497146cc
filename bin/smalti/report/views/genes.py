"""The view of a test of genes for an excess of de novo mutations."""

from dataclasses import dataclass

import pyarrow.compute as pc

from smalti.io.tables import read_parquet
from smalti.rates.analysis.gene_enrichment import GENES_FORMAT, check_synonymous_total
from smalti.report.plots.figures import Plot
from smalti.report.result_files import Record, ResultFile, ResultIndex
from smalti.report.views.base import Problem

MAX_FDR = 0.05
_MAX_GENE_ROWS = 25


@dataclass
class GenesView:
    """An output of `smalti-rates annotate --genes`."""

    name: str
    gene_count: int
    trio_count: int | None
    top_genes: list[Record]
    """By ascending p-value if `is_tested`, and otherwise by descending expectation."""
    is_tested: bool
    significant_genes: list[str]
    problems: list[Problem]

    def build_plots(self) -> list[Plot]:
        """Return no plots, since the panel is a table."""
        return []


def _read_genes_view(result_file: ResultFile) -> GenesView:
    genes, provenance = read_parquet(result_file.path, GENES_FORMAT)
    is_tested = "p_value" in genes.column_names
    significant_genes = []
    problems = []
    if is_tested:
        significant_genes = genes.filter(pc.field("fdr") <= MAX_FDR)["gene"].to_pylist()
        if message := check_synonymous_total(genes):
            problems.append(Problem(result_file.stem, f"{message}."))
        top_genes = genes.filter(pc.field("observed_nonsynonymous") > 0)
    else:
        top_genes = genes.sort_by([("expected_nonsynonymous", "descending")])
    return GenesView(
        name=result_file.stem,
        gene_count=len(genes),
        trio_count=provenance["trios"],
        top_genes=top_genes[:_MAX_GENE_ROWS].to_pylist(),
        is_tested=is_tested,
        significant_genes=significant_genes,
        problems=problems,
    )


def read_genes_views(index: ResultIndex) -> list[GenesView]:
    """Read each Parquet table of genes in `index`."""
    return list(map(_read_genes_view, index.find_by_format(GENES_FORMAT)))
