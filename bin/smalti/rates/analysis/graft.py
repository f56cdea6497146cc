"""Grafting: a tree with the shallow levels of one model and the deep shifts of another."""

import numpy as np

from smalti.core.errors import InputError
from smalti.core.statistics import Z_95
from smalti.rates.contexts import count_nodes, get_level_slice
from smalti.rates.model import RateModel


def graft_models(shallow: RateModel, deep: RateModel, level: int = 3) -> RateModel:
    """Combine two models. A grafted edge's uncertainty includes that of its ancestor in `shallow`.

    The calibration and indels are those of `shallow`; the covariate effects are those of `deep`, if any.

    Args:
        shallow: The model that provides levels 1 to `level`.
        deep: The model whose shifts below `level` multiply the rates of `shallow`.
        level: The last level to take from `shallow`.
    """
    if not 1 <= level <= min(shallow.k, deep.k - 1):
        raise InputError(
            "--level",
            f"must be at most the shallow model's depth ({shallow.k}) and below the deep model's ({deep.k}), "
            f"found {level}",
        )
    if missing_types := [str(required) for required in shallow.types if required not in deep.types]:
        raise InputError("the deep model", f"has no rates for {', '.join(missing_types)}")
    deep = deep.select_edges(shallow.types, deep.k)
    shallow = shallow.select_edges(shallow.types, level)
    grafted_edges = slice(get_level_slice(level).stop, None)
    ancestor_nodes = [
        np.arange(count_nodes(deep_level)) >> 2 * (deep_level - level)
        for deep_level in range(level + 1, deep.k + 1)
    ]
    ancestor_edges = get_level_slice(level).start + np.concatenate(ancestor_nodes)
    scale_factors = shallow.columns["p_mean"][:, ancestor_edges] / deep.columns["p_mean"][:, ancestor_edges]
    _, shallow_log_sds = shallow.compute_log_moments()
    ancestor_log_sds = shallow_log_sds[:, ancestor_edges]
    deep_log_means, deep_log_sds = (values[:, grafted_edges] for values in deep.compute_log_moments())
    log_sds = np.hypot(deep_log_sds, ancestor_log_sds)
    log_means = deep_log_means + np.log(scale_factors) - ancestor_log_sds**2 / 2

    grafted = {name: values[:, grafted_edges] for name, values in deep.columns.items()}
    grafted["p_mean"] = np.minimum(grafted["p_mean"] * scale_factors, 1)
    grafted["p_sd"] = grafted["p_mean"] * np.sqrt(np.expm1(log_sds**2))
    for name, sign, deep_bounds in zip(("p_lo", "p_hi"), (-1, 1), deep.get_credible_interval(), strict=True):
        deep_half_widths = np.log(deep_bounds[:, grafted_edges]) - deep_log_means
        half_widths = np.hypot(deep_half_widths, Z_95 * ancestor_log_sds)
        grafted[name] = np.exp(np.minimum(log_means + sign * half_widths, 0))
    if "log_p_slab_mean" in grafted:
        for component in ("log_p_spike", "log_p_slab"):
            grafted[f"{component}_mean"] = grafted[f"{component}_mean"] + log_means - deep_log_means
            grafted[f"{component}_sd"] = np.hypot(grafted[f"{component}_sd"], ancestor_log_sds)
    columns = {
        name: np.concatenate([values, grafted[name]], axis=1, dtype=values.dtype)
        for name, values in shallow.columns.items()
        if name in grafted
    }
    provenance = {"graft": {"level": level, "shallow": shallow.provenance, "deep": deep.provenance}}
    grafted_model = RateModel(
        shallow.types, columns, provenance, deep.effects or shallow.effects, shallow.indels
    )
    return grafted_model.replace_calibration(shallow.calibration) if shallow.calibration else grafted_model
