"""The view of an output directory of `train` or `evaluate`."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from smalti.report.plots.figures import Plot
from smalti.report.plots.training import build_evaluation_plots, build_learning_curves
from smalti.report.result_files import Record, ResultIndex, has_tsv_column, read_json, read_tsv
from smalti.report.views.base import Problem

_SUMMARY_KEYS = ("architecture", "init", "epochs", "best_epoch", "examples", "left_out", "warnings")
_TRAINED_MODEL_NAME = "best.safetensors"
_STRATUM_COLUMNS = ("model", "split", "by", "group")
_METRIC_COLUMNS = ("accuracy", "f1", "mcc", "roc_auc", "average_precision")
_EVALUATION_COLUMNS = ("positives", "negatives", "tp", "fp", "sensitivity", "precision", *_METRIC_COLUMNS)
_HISTORY_COLUMNS = ("epoch", "train_loss", "validation_loss", *_METRIC_COLUMNS)


@dataclass
class TrainingView:
    """A training run, or an evaluation if `summary` is None."""

    name: str
    directory: Path
    summary: Record | None
    evaluation_rows: list[Record]

    @property
    def _unstratified_rows(self) -> list[Record]:
        return [row for row in self.evaluation_rows if row["by"] == "all"]

    @property
    def overall_metrics(self) -> Record | None:
        """The metrics of the trained model, or else of the best by MCC; on the test split if it exists."""
        rows = self._unstratified_rows
        if self.summary:
            rows = [row for row in rows if row["model"] == _TRAINED_MODEL_NAME]
        return max(rows, key=lambda row: (row["split"] == "test", row["mcc"] or 0), default=None)

    @property
    def initial_metrics(self) -> Record | None:
        """The metrics of the model that initialised the training, on the split of `overall_metrics`."""
        if not (self.summary and self.overall_metrics):
            return None
        split = self.overall_metrics["split"]
        split_rows = (row for row in self._unstratified_rows if row["split"] == split)
        return next((row for row in split_rows if row["model"] != _TRAINED_MODEL_NAME), None)

    @property
    def problems(self) -> list[Problem]:
        """The warnings of `train`."""
        return [Problem(self.name, warning) for warning in self.summary["warnings"]] if self.summary else []

    def build_plots(self) -> list[Plot]:
        """Return the learning curves, and the ROC and precision-recall curves of `overall_metrics`."""
        plots = []
        if (history_path := self.directory / "history.tsv").exists():
            plots += build_learning_curves(read_tsv(history_path, ["best"], _HISTORY_COLUMNS))
        if metrics := self.overall_metrics:
            curves = read_tsv(self.directory / "curves.tsv", _STRATUM_COLUMNS, ("tpr", "fpr", "precision"))
            is_selected = (pc.field("model") == metrics["model"]) & (pc.field("split") == metrics["split"])
            caption = f"{metrics['model']}, on the {metrics['split']} split."
            plots += build_evaluation_plots(curves.filter(is_selected), caption)
        return plots


def _read_training_view(evaluation_path: Path) -> TrainingView:
    directory = evaluation_path.parent
    summary_path = directory / "training.json"
    return TrainingView(
        name=directory.absolute().name,
        directory=directory,
        summary=read_json(summary_path, _SUMMARY_KEYS) if summary_path.exists() else None,
        evaluation_rows=read_tsv(evaluation_path, _STRATUM_COLUMNS, _EVALUATION_COLUMNS).to_pylist(),
    )


def read_training_views(index: ResultIndex) -> list[TrainingView]:
    """Read each output directory of `train` or `evaluate` in `index`."""
    # The column check excludes the calls of a sample that is named "evaluation".
    paths = (path for path in index.find_by_name("evaluation.tsv") if has_tsv_column(path, "mcc"))
    return [_read_training_view(path) for path in paths]
