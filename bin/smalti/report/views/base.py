"""The interface between the views and the page."""

from typing import NamedTuple, Protocol

from smalti.report.plots.figures import Plot


class Problem(NamedTuple):
    """A failure or a warning about one result."""

    subject: str
    message: str
    is_critical: bool = False
    """Whether results are missing, or may belong to another individual."""


class PlottedView(Protocol):
    """One result, which the page renders as a panel with plots."""

    name: str

    @property
    def problems(self) -> list[Problem]:
        """The failures and warnings to list in the summary and at the top of the panel."""

    def build_plots(self) -> list[Plot]:
        """Return the panel's plots, in display order."""
