"""The view of one cohort's rate model."""

from dataclasses import dataclass

import pyarrow.compute as pc

from smalti.core.parallel import map_in_order
from smalti.core.progress import track_progress
from smalti.io.tables import open_parquet
from smalti.rates.counts import COUNTS_FORMAT
from smalti.rates.inference.fit import MIN_CONVERGED_FRACTION, compute_converged_fraction
from smalti.rates.model import MODEL_FORMAT, read_model
from smalti.report.plots.channels import add_substitution_names
from smalti.report.plots.figures import Plot
from smalti.report.plots.rates import MAX_SHIFT_COUNT, build_model_plots, select_strongest_shifts
from smalti.report.result_files import Record, ResultFile, ResultIndex, disambiguate_names, read_tsv
from smalti.report.views.base import Problem

_MODEL_COLUMNS = (
    *("p_sd", "p_lo", "p_hi", "phi_mean", "phi_sd"),
    *("pip", "rhat", "ess", "n_sites", "n_mutations"),
)
_MIN_MUTATION_COUNT = 1000
"""Below this count a trinucleotide channel averages about ten mutations, so the report warns."""


@dataclass
class CohortView:
    """A fitted rate model. A statistic is None if the model lacks its columns, as the shipped model does."""

    name: str
    k: int
    mutation_count: int | None
    site_count: int | None
    converged_fraction: float | None
    strongest_shift: Record | None
    fit_options: Record
    record_counts: Record
    """The VCF records that were counted and excluded, if the count table is a sidecar of the model."""
    specific_shifts: list[Record]
    """The largest shifts in which this cohort differs from every other."""
    model_plots: list[Plot]

    @property
    def problems(self) -> list[Problem]:
        """Warnings about too few mutations and about convergence."""
        messages = []
        if self.mutation_count == 0:
            messages.append("No mutation was counted, so the rates equal the prior.")
        elif self.mutation_count and self.mutation_count < _MIN_MUTATION_COUNT:
            messages.append(
                f"Fewer than {_MIN_MUTATION_COUNT:,} mutations were counted, "
                "so context effects are poorly estimated."
            )
        if self.converged_fraction is not None and self.converged_fraction < MIN_CONVERGED_FRACTION:
            messages.append(
                f"The sampler converged on only {self.converged_fraction:.1%} of edges. "
                "Fit again with more --draws."
            )
        return [Problem(self.name, message) for message in messages]

    def build_plots(self) -> list[Plot]:
        """Return the model's plots, which were built when it was read."""
        return self.model_plots


def _read_specific_shifts(model_file: ResultFile) -> list[Record]:
    path = model_file.path.with_name("specific_shifts.tsv")
    if not path.exists():
        return []
    table = read_tsv(path, ["cohort", "context", "alt"], ["log_ratio"])
    shifts = table.filter(pc.field("cohort") == model_file.stem).to_pylist()
    shifts.sort(key=lambda shift: -abs(shift["log_ratio"]))
    return add_substitution_names(shifts[:MAX_SHIFT_COUNT])


def _read_cohort_view(model_file: ResultFile, name: str) -> CohortView:
    """Read a model and retain only the displayed values, since a 9-mer model occupies 25 MB."""
    model = read_model(model_file.path, _MODEL_COLUMNS).check_contents(model_file.path, ["p_sd"])
    has_counts = "n_mutations" in model.columns
    shifts = select_strongest_shifts(model).to_pylist() if "phi_sd" in model.columns else []
    record_counts = {}
    if (counts_path := model_file.get_sidecar(".counts.parquet")).exists():
        _, counts_provenance = open_parquet(counts_path, COUNTS_FORMAT)
        record_counts = counts_provenance.get("tally", {})
    return CohortView(
        name=name,
        k=model.k,
        mutation_count=int(model.get_column("n_mutations", 1).sum()) if has_counts else None,
        site_count=int(model.select_edges(model.types, 1).get_leaf_sites().sum()) if has_counts else None,
        converged_fraction=compute_converged_fraction(model) if "rhat" in model.columns else None,
        strongest_shift=next(iter(add_substitution_names(shifts)), None),
        fit_options=model.provenance.get("fit", {}),
        record_counts=record_counts,
        specific_shifts=_read_specific_shifts(model_file),
        model_plots=build_model_plots(model),
    )


def read_cohort_views(index: ResultIndex, threads: int) -> list[CohortView]:
    """Read each rate model in `index`, except those that `spectrum` fitted to mosaic calls."""
    model_files = [
        model_file
        for model_file in index.find_by_format(MODEL_FORMAT)
        if not model_file.get_sidecar(".spectrum.json").exists()
    ]
    names = disambiguate_names([model_file.stem for model_file in model_files], model_files)
    views = map_in_order(lambda job: _read_cohort_view(*job), zip(model_files, names, strict=True), threads)
    return list(track_progress(views, len(names), "reading models"))
