"""A weight as two arguments of an operator: its tensors, and a text that says what they are."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from torch import Tensor

from ..lowbit.form import parse
from ..lowbit.weight import ARRAYS, QuantizedWeight
from .common import tensor


def flattened(weight: Any) -> tuple[list[Tensor], str]:
    """The text of a weight that is not quantised is empty."""
    if not isinstance(weight, QuantizedWeight):
        return [tensor(weight)], ""
    names = [name for name in ARRAYS if getattr(weight, name) is not None]
    return [tensor(getattr(weight, name)) for name in names], describe(names, weight.settled, weight.form)


def describe(names: list[str], settled: bool, form: str) -> str:
    return ";".join([",".join(names), "settled" if settled else "", form])


@lru_cache(1024)
def _parts(text: str) -> tuple[list[str], bool, str]:
    names, settled, form = text.split(";", 2)
    return names.split(","), bool(settled), form


def rebuilt(tensors: list[Tensor], text: str) -> Any:
    if not text:
        return tensors[0]
    names, settled, form = _parts(text)
    weight = QuantizedWeight.rebuilt(form, dict(zip(names, tensors, strict=True)))
    return weight if settled else replace(weight, settled=False)


def outputs_of(tensors: list[Tensor], text: str) -> int:
    """N, of a weight that is N x K or E x N x K."""
    return (parse(_parts(text)[2]) if text else tensors[0]).shape[-2]
