"""The view of a pipeline run: its failed samples, parameters and software versions."""

import json
import re
from dataclasses import dataclass, field
from datetime import date

from smalti.report.result_files import ResultIndex, read_json
from smalti.report.views.base import Problem

RUN_FILE_NAME = "run.json"

_URL_PATTERN = re.compile(r"(?P<scheme>\w://)(?:[^\s/]*@)?(?P<location>[^\s?]*)(?:\?[^\s'\"]*)?")


@dataclass
class RunView:
    """The date of the results, and the merged contents of the run.json files."""

    result_date: date | None
    problems: list[Problem] = field(default_factory=list)
    parameters: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, str] = field(default_factory=dict)
    """The defaults of the parameters that were not specified."""
    versions: dict[str, str] = field(default_factory=dict)


def _redact_credentials(value: object) -> str:
    """Format `value` without the user info and query of its URLs, which can hold passwords or signatures."""
    return _URL_PATTERN.sub(r"\g<scheme>\g<location>", value if isinstance(value, str) else json.dumps(value))


def read_run_view(index: ResultIndex) -> RunView:
    """Read every run.json in `index`."""
    view = RunView(index.find_latest_date())
    for path in index.find_by_name(RUN_FILE_NAME):
        run = read_json(path, ("failures", "parameters", "versions"))
        for name, message in run["failures"].items():
            view.problems.append(Problem(name, f"Failed: {_redact_credentials(message)}", is_critical=True))
        view.parameters |= {name: _redact_credentials(value) for name, value in run["parameters"].items()}
        view.defaults |= run.get("defaults", {})
        view.versions |= run["versions"]
    return view
