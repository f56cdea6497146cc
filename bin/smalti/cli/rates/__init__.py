"""The `smalti-rates` executable."""

from smalti.cli.common import create_app, run_app
from smalti.cli.rates import analyses, counting, evaluation, fitting, scaling, tracks

app = create_app("Mutation rates by sequence context: count, fit a Bayesian tree, and compare or apply it.")

app.command("count")(counting.run_count)
app.command("match")(counting.run_match)
app.command("fit")(fitting.run_fit)
app.command("gather")(fitting.run_gather)
app.command("compare")(analyses.run_compare)
app.command("specific")(analyses.run_specific)
app.command("graft")(analyses.run_graft)
app.command("calibrate")(scaling.run_calibrate)
app.command("annotate")(analyses.run_annotate)
app.command("track")(tracks.run_track)
app.command("export")(analyses.run_export)
app.add_typer(evaluation.evaluate_app, name="evaluate")
app.add_typer(evaluation.simulate_app, name="simulate")


def main() -> None:
    """Run `smalti-rates` with the process's arguments."""
    run_app(app)
