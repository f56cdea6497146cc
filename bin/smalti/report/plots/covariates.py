"""Plots of a rate model's covariate effects and indel rates."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator
from numpy.typing import NDArray

from smalti.core.statistics import Z_95
from smalti.rates.contexts import MUTATION_TYPES
from smalti.rates.covariates.bins import Covariate
from smalti.rates.covariates.classes import CPG_TRANSITION, MUTATION_CLASS_NAMES
from smalti.rates.covariates.effects import CovariateEffects, get_term_starts
from smalti.rates.indels import CONTEXT_MIN_TRACT_LENGTHS, CONTEXT_UNIT_LENGTHS, IndelRates
from smalti.report.plots.channels import SUBSTITUTION_COLORS
from smalti.report.plots.figures import DASHED_LINE, MUTED_COLOR, SERIES_COLORS, Plot

_TITLES = {"cpg_density": "CpG density", "gc_content": "GC content"}
_PLOTTED_CLASSES = (*range(len(MUTATION_TYPES)), CPG_TRANSITION)
"""CpG transversions are too rare to show more than their prior."""


def _set_log_scale(axes: Axes, subdivisions: tuple[float, ...]) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=subdivisions))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter("{x:,g}")


def _draw_effects(
    covariate: Covariate, means: NDArray[np.float64], sds: NDArray[np.float64], axes: Axes
) -> None:
    """Draw each plotted class's curve over the bins that hold values."""
    bins = np.arange(covariate.value_bin_count)
    axes.axhline(1, color=MUTED_COLOR, lw=0.8)
    for mutation_class in _PLOTTED_CLASSES:
        name = MUTATION_CLASS_NAMES[mutation_class]
        color = SUBSTITUTION_COLORS[name.replace("CpG", "C")]
        line_style = DASHED_LINE if mutation_class == CPG_TRANSITION else "solid"
        log_effects = means[mutation_class, bins]
        half_widths = Z_95 * sds[mutation_class, bins]
        axes.plot(bins, np.exp(log_effects), marker=".", color=color, ls=line_style, lw=1.2, label=name)
        axes.fill_between(
            bins,
            np.exp(log_effects - half_widths),
            np.exp(log_effects + half_widths),
            color=color,
            alpha=0.1,
            lw=0,
        )
    _set_log_scale(axes, (1, 2, 5))
    lower_limit, upper_limit = axes.get_ylim()
    axes.set(
        xlabel="Bin boundaries", ylabel="Fold change", ylim=(min(lower_limit, 0.45), max(upper_limit, 2.2))
    )
    axes.set_xticks(bins[1:] - 0.5, [f"{boundary:.3g}" for boundary in covariate.boundaries], fontsize=7)
    axes.legend(ncols=4, loc="lower left", columnspacing=1)


def build_effect_plots(effects: CovariateEffects) -> list[Plot]:
    """Return a plot for each covariate."""
    caption = "The rate relative to that of the same context's average site, with 95% credible intervals."
    term_starts = get_term_starts(effects.covariates)
    sds = effects.compute_sds()
    return [
        Plot(
            f"Effect of {_TITLES.get(covariate.name, covariate.name)}",
            caption,
            partial(_draw_effects, covariate, effects.means[:, start:], sds[:, start:]),
            height=2.8,
        )
        for covariate, start in zip(effects.covariates, term_starts, strict=False)
    ]


def _draw_indel_rates(rates: IndelRates, axes: Axes) -> None:
    for unit_length, color in zip(np.unique(CONTEXT_UNIT_LENGTHS)[1:], SERIES_COLORS, strict=False):
        contexts = np.flatnonzero(unit_length == CONTEXT_UNIT_LENGTHS)
        for type_index, line_style in enumerate(("solid", DASHED_LINE)):
            label = None if type_index else f"{unit_length} bp unit"
            context_rates = 1000 * np.exp(rates.log_means[type_index, contexts, 0])
            axes.plot(
                CONTEXT_MIN_TRACT_LENGTHS[contexts], context_rates, color=color, ls=line_style, label=label
            )
    _set_log_scale(axes, (1,))
    axes.set(xlabel="Minimum tract length (bp)", ylabel="Indels per 1,000 tracts")
    axes.legend(ncols=2)


def build_indel_plot(rates: IndelRates) -> Plot:
    """Return a plot of slippage by the length of the tract."""
    caption = "Changes of one unit in a tandem repeat: deletions (solid) and insertions (dashed)."
    return Plot("Indels in repeats", caption, partial(_draw_indel_rates, rates), height=2.8)
