"""Runs an operator. Checking takes longer than a small kernel, so torch calls like an earlier one skip it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from warpyard.launcher import Kernel, settings

from ..arrays import Array, is_torch

Prepared = tuple[Kernel | None, tuple[Any, ...], Array]
"""The kernel, unless the result is empty; its arguments, of which the arrays come first; and the result."""

_MAX_PLANS = 4096
_PLAIN = (bool, int, float, str, type(None))


class _Plan(NamedTuple):
    kernel: Kernel
    places: list[int]
    """Where each array argument stands in the request, which is followed by the result."""
    scalars: tuple[Any, ...]
    shape: tuple[int, ...]


_plans: dict[Hashable, _Plan] = {}


def run(prepare: Callable[..., Prepared], *request: Any, out: Array | None) -> Array:
    """`request` starts with the array that the result takes after. Only calls without `out` are remembered."""
    key = _likeness(prepare, request) if out is None else None
    if (plan := _plans.get(key)) is not None:
        known = (*request, request[0].new_empty(plan.shape))
        plan.kernel(*[known[place] for place in plan.places], *plan.scalars)
        return known[-1]
    kernel, arguments, out = prepare(*request, out=out)
    if kernel is not None:
        kernel(*arguments)
        if key is not None:
            _remember(key, kernel, arguments, (*request, out))
    return out


def _likeness(prepare: Hashable, request: tuple[Any, ...]) -> Hashable:
    """All that the checks look at, or None unless the arrays are ordinary torch tensors."""
    parts = [prepare, settings.target()]
    for each in request:
        if type(each) in _PLAIN:
            parts.append(each)
        elif is_torch(each) and not each.is_nested and str(each.layout) == "torch.strided":
            parts.append((each.dtype, each.shape, each.stride(), each.device, each.data_ptr() % 16))
        else:
            return None
    return tuple(parts)


def _remember(key: Hashable, kernel: Kernel, arguments: tuple[Any, ...], known: tuple[Any, ...]) -> None:
    """Nothing is kept if an input was copied, or was given twice and so has no one place."""
    places = [[at for at, each in enumerate(known) if each is array] for array in arguments if is_torch(array)]
    if all(len(found) == 1 for found in places):
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
        _plans[key] = _Plan(kernel, [found[0] for found in places], arguments[len(places) :], tuple(known[-1].shape))
