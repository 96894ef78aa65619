"""The kernel of an arrangement and an application."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from warpyard.launcher import Kernel

from .compiler.functions import closure_of
from .compiler.plan import Plan
from .errors import ArrangementError, ArrangementTypeError
from .source import ArrangedSource
from .space import Choices
from .symbolic.algebra import Variable
from .symbolic.symbol import Symbol
from .symbolic.tensor import Tensor

Candidates = int | Iterable[int] | None


class ArrangedKernel(Kernel):
    """Called with one argument for each parameter of the application, and then the constexpr symbols."""

    source: ArrangedSource
    application: Callable[..., Any]

    def _launch(self, args: tuple[Any, ...]) -> None:
        args = self.source.unbacked.replace(args) or args
        if not self._warm.attempt(args):  # Stand-ins and the names of types may make it a call like an earlier one.
            super()._launch(args)

    def triton_source(self, /, *args: Any, **kwargs: Any) -> str:
        """The Triton module for these arguments, which may be `ArraySpec`s. Nothing is compiled or launched."""
        call = self.offline_call(*args, **kwargs)
        config = call.space.complete(self.options.config or {}, call.device.attributes)
        return self.source.module(call.specialisation, config).text


def arrange(arrangement: Callable[..., Any], tensors: Iterable[Any]) -> tuple[Any, ...]:
    if not callable(arrangement):
        raise ArrangementTypeError(f"the arrangement must be a function, not {arrangement!r}")
    given = tuple(tensors)
    try:
        inspect.signature(arrangement).bind(*given)
    except TypeError as error:
        raise ArrangementTypeError(f"the arrangement does not take {len(given)} tensors: {error}") from None
    arranged = arrangement(*given)
    if not isinstance(arranged, Tensor | Iterable):
        raise ArrangementTypeError(f"the arrangement must return a Tensor or a tuple of them, not {arranged!r}")
    return (arranged,) if isinstance(arranged, Tensor) else tuple(arranged)


def annotations_of(application: Callable[..., Any]) -> list[Any]:
    if not callable(application):
        raise ArrangementTypeError(f"the application must be a Python function, not {application!r}")
    try:
        parameters = inspect.signature(application, locals=_enclosing(application), eval_str=True).parameters.values()
    except NameError as error:
        raise ArrangementError(
            f"an annotation of {application.__name__} is a string, and cannot be evaluated here ({error}); "
            "use make, or drop `from __future__ import annotations`"
        ) from None
    return [
        None if each.annotation is each.empty else each.annotation
        for each in parameters
        if isinstance(each.annotation, Tensor) or each.default is each.empty
    ]


def _enclosing(application: Any) -> dict[str, Any]:
    """The variables of the function that is defining `application`, which annotations kept as strings may name."""
    frame, code = inspect.currentframe(), getattr(application, "__code__", None)
    while frame is not None and not any(code is each for each in frame.f_code.co_consts):
        frame = frame.f_back
    return {} if frame is None or code is None else dict(frame.f_locals)


def from_arranged(
    application: Callable[..., Any],
    arranged: Iterable[Any],
    name: str | None,
    num_warps: Candidates = None,
    num_stages: Candidates = None,
    max_num_configs: int | None = None,
    arrangement: Callable[..., Any] | None = None,
) -> ArrangedKernel:
    if name is not None and not (isinstance(name, str) and name.isidentifier()):
        raise ArrangementError(f"kernel_name must be an identifier, not {name!r}")
    hints: dict[Variable, str] = {}
    for label, value in _named_values(arrangement or application):
        if isinstance(value, Symbol) and isinstance(value.term.atom, Variable):
            hints.setdefault(value.term.atom, label)
    plan = Plan(application, list(arranged), name, hints)
    kernel = ArrangedKernel(ArrangedSource(plan, Choices(plan, num_warps, num_stages, max_num_configs)))
    kernel.application = application
    return kernel


def _named_values(function: Any) -> Iterator[tuple[str, Any]]:
    """What a function's keywords, defaults, closure and globals hold: where block sizes get their names."""
    while isinstance(function, functools.partial):
        yield from function.keywords.items()
        function = function.func
    if inspect.isfunction(function):
        yield from ((name, each.default) for name, each in inspect.signature(function).parameters.items())
        yield from closure_of(function).items()
        yield from list(function.__globals__.items())
