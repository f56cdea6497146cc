"""The contents of a report, read from a run's output files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from smalti.core.errors import InputError
from smalti.report.call_table import CarrierCountsByCall, read_carrier_counts
from smalti.report.formatting import format_list
from smalti.report.plots.figures import Plot
from smalti.report.result_files import ResultIndex
from smalti.report.views.base import PlottedView, Problem
from smalti.report.views.cohort import CohortView, read_cohort_views
from smalti.report.views.comparison import ComparisonView, read_comparison_views
from smalti.report.views.family import FamilyView, read_family_views
from smalti.report.views.genes import GenesView, read_genes_views
from smalti.report.views.individual import IndividualView, read_individual_views
from smalti.report.views.run import RUN_FILE_NAME, RunView, read_run_view
from smalti.report.views.sample import SampleView, read_sample_views
from smalti.report.views.spectrum import SpectrumView, read_spectrum_views
from smalti.report.views.training import TrainingView, read_training_views


@dataclass
class ReportContents:
    """The views of every section. The fields are also the variables of page.html.j2."""

    run: RunView
    samples: list[SampleView]
    carrier_counts: CarrierCountsByCall
    families: list[FamilyView]
    individuals: list[IndividualView]
    groups: list[SpectrumView]
    """The spectra that no sample's panel displays."""
    cohorts: list[CohortView]
    comparisons: list[ComparisonView]
    gene_tables: list[GenesView]
    trainings: list[TrainingView]

    @property
    def plotted_views(self) -> list[PlottedView]:
        """The views whose panels display plots."""
        return [
            *self.samples,
            *self.groups,
            *self.cohorts,
            *self.comparisons,
            *self.gene_tables,
            *self.trainings,
        ]

    def iter_problems(self) -> Iterator[Problem]:
        """Yield the run's failures, then the warnings of every view."""
        yield from self.run.problems
        for family in self.families:
            yield from family.problems
        for individual in self.individuals:
            yield from individual.problems
        for view in self.plotted_views:
            yield from view.problems


def read_contents(input_paths: Sequence[Path], threads: int) -> ReportContents:
    """Read all results under `input_paths`, each of which is a directory or an output file."""
    index = ResultIndex(input_paths)
    spectra = read_spectrum_views(index)
    samples = read_sample_views(index, spectra, threads)
    sample_spectra = {sample.spectrum for sample in samples}
    contents = ReportContents(
        run=read_run_view(index),
        samples=samples,
        carrier_counts=read_carrier_counts(index),
        families=read_family_views(index),
        individuals=read_individual_views(index),
        groups=[spectrum for spectrum in spectra if spectrum not in sample_spectra],
        cohorts=read_cohort_views(index, threads),
        comparisons=read_comparison_views(index, threads),
        gene_tables=read_genes_views(index),
        trainings=read_training_views(index),
    )
    if not (
        contents.plotted_views
        or contents.families
        or contents.individuals
        or index.find_by_name(RUN_FILE_NAME)
    ):
        raise InputError(
            ", ".join(map(str, input_paths)),
            "contains no results: expected a sample's NAME.qc.json, a rate model in Parquet, "
            "or the output of a training run",
        )
    return contents


def build_result_plots(result_path: Path) -> list[Plot]:
    """Return the plots of the one sample, spectrum, model, comparison or training run at `result_path`."""
    views = read_contents([result_path], threads=1).plotted_views
    if len(views) > 1:
        names = format_list([view.name for view in views])
        raise InputError(result_path, f"contains {len(views)} results ({names}); specify the file of one")
    if not (plots := [plot for view in views for plot in view.build_plots()]):
        raise InputError(result_path, "contains no data to plot")
    return plots
