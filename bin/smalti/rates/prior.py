"""A rate model as the variant caller's prior: each substitution's rate relative to the mean rate."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from smalti.core.errors import Source
from smalti.genome.bases import N
from smalti.rates.contexts import MUTATION_TYPES
from smalti.rates.indels import IndelRates, classify_indels
from smalti.rates.model import RateModel, read_model
from smalti.rates.prediction import RatePredictor

HUMAN_MODEL_PATH = Path(__file__).with_name("human.model.parquet")


def load_model(source: Source = "human") -> RateModel:
    """Read a model file, or the bundled model if `source` is `human` and no file has that name."""
    is_bundled = str(source) == "human" and not Path(source).is_file()
    return read_model(HUMAN_MODEL_PATH if is_bundled else source)


class RatePrior:
    """Substitution rates with mean 1 over all possible substitutions at the model's training sites.

    Attributes:
        flank: The number of bases required on each side of a site.
    """

    def __init__(self, model: RateModel) -> None:
        """Normalise a model that has all six mutation types. Its track covariates are held at their mean."""
        self._predictor = RatePredictor(
            replace(model, effects=model.effects and model.effects.select_tracks(()))
        )
        self._mean_rate = np.average(model.get_rates().sum(axis=2), weights=model.get_leaf_sites()) / 3
        self.flank = self._predictor.flank

    @cached_property
    def _relative_indel_rates(self) -> IndelRates:
        indels = self._predictor.model.indels
        return indels.scale_by(1 / self._mean_rate) if indels else load_prior()._relative_indel_rates

    def get_relative_indel_rates(
        self,
        length_changes: NDArray[np.integer],
        unit_lengths: NDArray[np.integer],
        tract_lengths: NDArray[np.integer],
    ) -> NDArray[np.float64]:
        """Look up indels' rates relative to the mean substitution's. A model without any uses the human ones.

        The arguments are those of `classify_indels`.
        """
        return self._relative_indel_rates.get_allele_rates(
            classify_indels(length_changes, unit_lengths, tract_lengths)
        )

    def get_relative_rates(
        self, sequence: NDArray[np.uint8], positions: NDArray[np.integer], alts: NDArray[np.uint8]
    ) -> NDArray[np.float64]:
        """Look up the relative rate of each substitution. One from or to N has rate 1.

        Args:
            sequence: Base codes. Near an N or either end, a shorter context is used.
            positions: The index of each substitution in `sequence`.
            alts: The code of each new base.
        """
        sites = self._predictor.encode_sequence(np.pad(sequence, self.flank, constant_values=N))
        rates = self._predictor.predict_rates(sites.take(np.asarray(positions, np.int64)))
        allele_rates = np.pad(rates, ((0, 0), (0, 1)))[np.arange(len(rates)), alts]
        return np.where(allele_rates > 0, allele_rates / self._mean_rate, 1.0)


def load_prior(source: Source | None = None) -> RatePrior:
    """Load a rate prior.

    Args:
        source: A model file, `flat` for a uniform rate, or None for the bundled human model.
    """
    if source == "flat":
        return RatePrior(
            RateModel(MUTATION_TYPES, {"p_mean": np.full((len(MUTATION_TYPES), 1), 0.5, np.float32)})
        )
    path = HUMAN_MODEL_PATH if source is None else source
    return RatePrior(read_model(path, extra_columns=["n_sites"]).check_contents(path, all_types=True))
