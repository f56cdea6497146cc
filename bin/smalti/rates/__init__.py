"""Mutation rates by sequence context and covariates: counting, the Bayesian model, and analyses of it.

The names exported here are the Python API that docs/rates-api.md describes.
"""

__lazy_modules__ = [
    "smalti.rates.analysis.compare",
    "smalti.rates.api",
    "smalti.rates.counts",
    "smalti.rates.inference.fit",
    "smalti.rates.model",
    "smalti.rates.prior",
]

from smalti.rates.analysis.compare import compare_models
from smalti.rates.api import count_mutations, look_up_rates
from smalti.rates.counts import CountTable, read_counts, write_counts
from smalti.rates.inference.fit import FitOptions, fit_model
from smalti.rates.model import RateModel, write_model
from smalti.rates.prior import load_model

__all__ = [
    "CountTable",
    "FitOptions",
    "RateModel",
    "compare_models",
    "count_mutations",
    "fit_model",
    "load_model",
    "look_up_rates",
    "read_counts",
    "write_counts",
    "write_model",
]
