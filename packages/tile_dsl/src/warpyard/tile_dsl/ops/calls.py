"""Runs an operator. Checking takes longer than a small kernel, so torch calls like an earlier one skip it.

An operator is a function `prepare(work, *request)` that checks its request, asks `work` for new arrays and for
launches, and returns its result: an array or a tuple of them. It may hand `work` on to other operators' `prepare`.
It looks only at types, shapes, strides and alignment, never at values, and writes only through its launches.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from operator import is_, itemgetter
from typing import Any, NamedTuple

from warpyard.launcher import Kernel
from warpyard.launcher.frontends import build_ahead, settings

from .arrays import Array, empty_like, is_torch, view

_MAX_PLANS = 4096
_PLAIN = frozenset((bool, int, float, str, type(None)))


class Launch(NamedTuple):
    kernel: Kernel
    arguments: tuple[Any, ...]


class Work:
    """The new arrays, the launches and the result of one call."""

    def __init__(self) -> None:
        self.fresh: list[Array] = []
        self.launches: list[Launch] = []
        self.result: Any = None

    def empty(self, like: Array, shape: Sequence[int], dtype: str | None = None) -> Array:
        """A result or a scratch array, in the library and on the device of `like`, by default of its type."""
        self.fresh.append(empty_like(like, shape, dtype))
        return self.fresh[-1]

    def launch(self, kernel: Any, *arguments: Any) -> None:
        """`kernel` is a `Kernel`, which is also what constructing a script gives."""
        self.launches.append(Launch(kernel, arguments))


class Operand:
    """An argument that holds arrays, such as a packed weight."""

    @property
    def call_parts(self) -> tuple[Hashable, Sequence[Array]]:
        """All that an operator's checks look at, and the arrays that kernels are given."""
        raise NotImplementedError


def prepared(prepare: Callable[..., Any], *request: Any, **keywords: Any) -> Work:
    """Checks a call and allocates for it, but launches nothing. It is for tuning and for timing."""
    work = Work()
    work.result = prepare(work, *request, **keywords)
    return work


def run(prepare: Callable[..., Any], *request: Any, out: Array | None = None) -> Any:
    """`request` starts with an array on the call's device. `prepare` gets `out` as a keyword, if there is one."""
    key, arrays = _likeness(prepare, request if out is None else (*request, out))
    plan, rehearsed = _plans.get(key), _rehearsed.get()
    if plan is not None and rehearsed is None and plan.admits(arrays):
        return plan.run(arrays)
    work = prepared(prepare, *request) if out is None else prepared(prepare, *request, out=out)
    if rehearsed is not None:
        rehearsed.setdefault(key or len(rehearsed), work.launches)
        return work.result
    for kernel, arguments in work.launches:
        kernel(*arguments)
    if key is not None and _is_repeatable(work, arrays):
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
        _plans[key] = _Plan(work, arrays, out)
    return work.result


@contextmanager
def rehearsal() -> Iterator[None]:
    """Inside, `run` launches nothing and gives unwritten results. At the end its kernels are built, side by side."""
    rehearsed: dict[Hashable, list[Launch]] = {}
    token = _rehearsed.set(rehearsed)
    try:
        yield
    finally:
        _rehearsed.reset(token)
    build_ahead(kernel.call(*arguments) for launches in rehearsed.values() for kernel, arguments in launches)


class Repeater:
    """`run` for a caller that passes the same objects each time, apart from a first argument that is a torch tensor.

    It then need not look at the others again, as long as `version` stands for all that may have changed in them.
    """

    def __init__(self, prepare: Callable[..., Any]) -> None:
        self._prepare = prepare
        self._last: tuple[Any, tuple[Any, ...], _Plan | None, list[Array]] = (None, (), None, [])

    def __call__(self, version: Hashable, x: Array, *others: Any) -> Any:
        device = x.get_device()  # On a GPU the target is not read again, as in any warm launch.
        facts = x.shape, x.stride(), x.dtype, device, x.data_ptr() % 16, device < 0 and settings.target(), version
        known, same, plan, arrays = self._last
        if plan is not None and facts == known and all(map(is_, others, same)):
            return plan.run([x, *arrays])
        result = run(self._prepare, x, *others)
        key, arrays = _likeness(self._prepare, (x, *others))
        plan = _plans.get(key)
        self._last = facts, others, None if plan is None or plan.twins else plan, arrays[1:]
        return result


def _likeness(prepare: Hashable, request: tuple[Any, ...]) -> tuple[Hashable, list[Array]]:
    """All that the checks look at, and the request's arrays. The first is None unless they are plain torch tensors."""
    torch = sys.modules.get("torch")
    if torch is None:
        return None, []
    parts, arrays = [prepare, settings.target()], []
    for each in request:
        if type(each) in _PLAIN:
            parts.append(each)
        elif isinstance(each, torch.Tensor):
            try:
                parts.append((each.dtype, each.shape, each.stride(), each.get_device(), each.data_ptr() % 16))
            except RuntimeError:  # Sparse and nested tensors, which the checks refuse.
                return None, []
            arrays.append(each)
        elif isinstance(each, Operand):
            form, held = each.call_parts
            parts.append(form)
            arrays += held
        else:
            return None, []
    return tuple(parts), arrays


def _is_repeatable(work: Work, arrays: list[Array]) -> bool:
    """It is not if a kernel reads a copy or a slice that `prepare` made, or if the result is one."""
    known = {id(each) for each in (*arrays, *work.fresh)}
    used = [each for launch in work.launches for each in launch.arguments if type(each) not in _PLAIN]
    results = work.result if isinstance(work.result, tuple) else (work.result,)
    return bool(arrays) and is_torch(arrays[0]) and all(id(each) in known for each in (*used, *results))


class _Plan:
    """A call's work, with each array replaced by its place among the request's arrays and the new ones."""

    def __init__(self, work: Work, arrays: list[Array], out: Array | None) -> None:
        places = {id(each): place for place, each in enumerate((*arrays, *work.fresh))}
        self.fresh = [(tuple(each.shape) or ((),), each.dtype) for each in work.fresh]
        self.scalars: list[Any] = []
        self.launches = []
        for kernel, arguments in work.launches:
            picked = []
            for each in arguments:
                if type(each) in _PLAIN:
                    picked.append(len(arrays) + len(work.fresh) + len(self.scalars))
                    self.scalars.append(each)
                else:
                    picked.append(places[id(each)])
            self.launches.append((kernel, itemgetter(*picked)))
        results = work.result if isinstance(work.result, tuple) else (work.result,)
        self.result = itemgetter(*(places[id(each)] for each in results))
        self.twins = [(place, places[id(each)]) for place, each in enumerate(arrays) if places[id(each)] != place]
        others = [(place, each) for place, each in enumerate(arrays) if each is not out and is_torch(each)]
        self.out_bytes = 0 if out is None else view("out", out).span[1]
        self.apart = [] if out is None else [(place, view("an input", each).span[1]) for place, each in others]

    def admits(self, arrays: list[Array]) -> bool:
        """What was one array given twice must be so again, and `out`, which is last, must overlap no other."""
        for place, other in self.twins:
            if arrays[place] is not arrays[other]:
                return False
        for place, nbytes in self.apart:
            if -self.out_bytes < arrays[-1].data_ptr() - arrays[place].data_ptr() < nbytes:
                return False
        return True

    def run(self, arrays: list[Array]) -> Any:
        first = arrays[0]
        for shape, dtype in self.fresh:
            # torch parses its arguments a microsecond sooner without a keyword or a tuple.
            arrays.append(first.new_empty(*shape) if dtype is first.dtype else first.new_empty(*shape, dtype=dtype))
        arrays += self.scalars
        for kernel, pick in self.launches:
            kernel(*pick(arrays))
        return self.result(arrays)


_plans: dict[Hashable, _Plan] = {}
_rehearsed: ContextVar[dict[Hashable, list[Launch]] | None] = ContextVar("rehearsed", default=None)
