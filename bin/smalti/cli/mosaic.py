"""The `smalti-mosaic` executable."""

from smalti.cli import (
    calling,
    cohort,
    evaluation,
    joint,
    recount,
    report,
    resources,
    simulate,
    spectrum,
    spike,
    training,
)
from smalti.cli.common import create_app, run_app

app = create_app("Call mosaic variants in a sample or a family, analyze the calls, and train networks.")
for module in (
    calling,
    joint,
    resources,
    report,
    recount,
    cohort,
    simulate,
    spectrum,
    spike,
    training,
    evaluation,
):
    app.add_typer(module.app)


def main() -> None:
    run_app(app)
