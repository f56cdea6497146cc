"""The commands whose options are the pipeline's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass

from smalti.pipeline.options import Command


@dataclass(frozen=True)
class CommandRegistry:
    """The commands of `smalti-mosaic` and `smalti-rates`, by name."""

    mosaic: Mapping[str, Command]
    rates: Mapping[str, Command]

    @property
    def sample_commands(self) -> dict[str, Command]:
        """The commands whose options are also columns of the samplesheet."""
        return {
            "call": self.mosaic["call"],
            "spectrum": self.mosaic["spectrum"].drop_options("samples"),
            "recount": self.mosaic["recount"].select_options("absent_below", "pool_read_groups"),
        }

    @property
    def cohort_commands(self) -> dict[str, Command]:
        """The commands whose options are also columns of the cohort sheet."""
        return {name: self.rates[name] for name in ("count", "fit")}

    @property
    def parameter_commands(self) -> dict[str, Command]:
        """Every command whose options are parameters."""
        return self.sample_commands | self.cohort_commands | {"train": self.mosaic["train"]}
