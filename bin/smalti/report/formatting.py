"""Formatting of numbers and lists, for the summary and as template filters."""

import math
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal

MISSING_VALUE = "\N{EN DASH}"

_BASE_UNITS = ((1e9, "Gb"), (1e6, "Mb"), (1e3, "kb"))
_MAX_ALLELE_LENGTH = 12
_ROUNDS_TO_ONE = 0.9995
"""The smallest value that is printed as 1 at three significant digits."""


def format_number(value: float | None, digits: int = 3) -> str:
    """Format `value` to `digits` significant digits, without rounding its integer part."""
    if value is None or not math.isfinite(value):
        return MISSING_VALUE
    if value == int(value) or abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def format_percent(fraction: float | None, digits: int = 2) -> str:
    """Format `fraction` as a percentage with `digits` significant digits."""
    if fraction is None:
        return MISSING_VALUE
    return f"{format_number(round(100 * fraction, 4), digits)}%"


def format_vaf(vaf: float | None) -> str:
    """Format a VAF as a percentage, with the digits and the rounding of `formatVaf` in calls.js."""
    if vaf is None:
        return MISSING_VALUE
    precision = Decimal("0.01" if vaf < 0.01 else "0.1")
    return f"{Decimal(100 * vaf).quantize(precision, ROUND_HALF_UP)}%"


def format_allele(allele: str) -> str:
    """Abbreviate a long allele to its first bases and its length."""
    if len(allele) <= _MAX_ALLELE_LENGTH:
        return allele
    return f"{allele[: _MAX_ALLELE_LENGTH // 2]}…({len(allele)} bp)"


def format_fold_change(log_ratio: float) -> str:
    """Format a natural-log ratio as a fold change."""
    return f"{format_number(math.exp(log_ratio))}\N{MULTIPLICATION SIGN}"


def format_base_count(base_count: float | None) -> str:
    """Format a length in bp, kb, Mb or Gb."""
    if base_count is None:
        return MISSING_VALUE
    for unit_size, unit in _BASE_UNITS:
        if base_count >= _ROUNDS_TO_ONE * unit_size:
            return f"{format_number(base_count / unit_size)} {unit}"
    return f"{format_number(base_count)} bp"


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Sequence[str], max_items: int = 4) -> str:
    """Join `names` with commas and "and"; beyond `max_items`, the last item counts the omitted names."""
    if len(names) > max_items:
        names = [*names[: max_items - 1], f"{len(names) - max_items + 1:,} more"]
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


TEMPLATE_FILTERS = {
    "number": format_number,
    "percent": format_percent,
    "vaf": format_vaf,
    "allele": format_allele,
    "fold_change": format_fold_change,
    "base_count": format_base_count,
    "count_of": format_count,
    "short_list": format_list,
}
