"""Gives an operator's script its candidates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..surface import autotune


def tunable(base: type, names: str, candidates: Sequence[Any], suffix: object = "") -> Any:
    """A script with a tuning space whose first candidate is the default. Users' wisdom is filed under its name."""
    return autotune(names, candidates)(type(f"{base.__name__}{suffix}", (base,), {}))
