"""The JSON summaries that commands write."""

import json
from collections.abc import Mapping
from typing import Any

from smalti.core.errors import Source
from smalti.core.files import write_atomically


def round_to_digits(value: float, digit_count: int) -> float:
    """Round `value` to `digit_count` significant digits, so that JSON and TSV print no more."""
    return float(f"{value:.{digit_count}g}")


def write_json(content: Mapping[str, Any], path: Source) -> None:
    """Write an indented JSON object atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
